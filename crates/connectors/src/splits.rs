//! The splits of a CDF scan, which separate processes read in parallel.

use std::ops::Range;

use cdfsql_cdf::{END_TIMESTAMP_MS, Filter, MIN_TIMESTAMP_MS, SeriesId};
use cdfsql_planner::Split;
use cdfsql_planner::connector::PlanningContext;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

/// A disjoint share of a scan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum CdfSplit {
    Whole,
    Instances(Filter),
    /// The series whose ids hash to `index` modulo `of`.
    Series {
        index: usize,
        of: usize,
    },
    /// One of CDF's partitions of a classic list, by 0-based `index`.
    Partition {
        index: usize,
        of: usize,
    },
    Times {
        start: i64,
        end: i64,
    },
}

impl CdfSplit {
    /// Returns the split that the statement is restricted to.
    pub(crate) fn from_context(context: PlanningContext) -> Result<Self> {
        Ok(context.options.decode_split()?.unwrap_or(Self::Whole))
    }

    pub(crate) fn encode_all(splits: impl IntoIterator<Item = Self>) -> Result<Vec<Split>> {
        splits.into_iter().map(|split| Split::encode_description(&split)).collect()
    }

    pub(crate) fn to_filter(&self) -> Filter {
        match self {
            Self::Instances(filter) => filter.clone(),
            _ => Filter::All,
        }
    }

    pub(crate) fn get_time_range(&self) -> Range<i64> {
        match self {
            Self::Times { start, end } => *start..*end,
            _ => MIN_TIMESTAMP_MS..END_TIMESTAMP_MS,
        }
    }

    pub(crate) fn contains_series(&self, id: &SeriesId) -> bool {
        let Self::Series { index, of } = self else { return true };
        // Every process must agree, so this cannot be the standard library's seeded hash.
        let hash =
            id.to_string().bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        (hash as usize).checked_rem(*of) == Some(*index)
    }
}
