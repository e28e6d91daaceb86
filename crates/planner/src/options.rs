//! The settings under which a statement is planned.

use datafusion::common::{Result, internal_datafusion_err, plan_datafusion_err};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::notices::NoticeSink;

/// Session values that are fixed for the duration of one statement.
#[derive(Clone, Debug)]
pub struct QueryProperties {
    /// The session's time zone, as an IANA name or an offset.
    pub time_zone: String,
    /// The statement's start, in milliseconds since the Unix epoch.
    pub now_ms: i64,
    pub notices: NoticeSink,
}

/// Settings that control pushdown for one statement.
#[derive(Clone, Debug)]
pub struct PlannerOptions {
    /// Whether filters, limits, sorts and aggregates may be sent to the source.
    pub pushdown: bool,
    /// Whether an eventually consistent aggregate index may be used.
    pub aggregate_pushdown: bool,
    /// Receives the notices of scans.
    pub notices: NoticeSink,
    /// Execute only this split, from [`crate::PreparedPlan::plan_splits`].
    pub split: Option<Split>,
}

impl Default for PlannerOptions {
    fn default() -> Self {
        Self { pushdown: true, aggregate_pushdown: true, notices: NoticeSink::default(), split: None }
    }
}

/// A disjoint share of a statement's scan, which another process can read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Split {
    /// The entire statement.
    Whole,
    /// A share of the scan, in a format that its connector defines.
    Partial(serde_json::Value),
}

impl Split {
    /// Serializes a connector's own `description` of a split.
    pub fn encode_description(description: &impl Serialize) -> Result<Self> {
        serde_json::to_value(description)
            .map(Self::Partial)
            .map_err(|error| internal_datafusion_err!("cannot serialize the split: {error}"))
    }
}

impl PlannerOptions {
    /// Returns the value passed to [`Split::encode_description`], or `None` if the entire scan is to be read.
    pub fn decode_split<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let Some(Split::Partial(description)) = &self.split else { return Ok(None) };
        T::deserialize(description)
            .map(Some)
            .map_err(|error| plan_datafusion_err!("the split does not belong to this statement: {error}"))
    }
}
