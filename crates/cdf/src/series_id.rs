//! The identifiers of classic resources and of time series.

use std::fmt;

use serde_json::{Value as Json, json};

use crate::InstanceId;

/// CDF's internal ids are positive integers that a double can represent.
const MAX_INTERNAL_ID: i64 = (1 << 53) - 1;
const MAX_EXTERNAL_ID_CHARS: usize = 255;

/// Identifies an asset, an event or another classic resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClassicId {
    /// The `id` that CDF assigned.
    Internal(i64),
    /// The optional, unique `externalId`.
    External(String),
}

impl ClassicId {
    /// Whether a resource can have this id. CDF rejects requests with an invalid id.
    pub fn is_valid(&self) -> bool {
        match self {
            Self::Internal(id) => (1..=MAX_INTERNAL_ID).contains(id),
            Self::External(id) => !id.contains('\0') && id.chars().nth(MAX_EXTERNAL_ID_CHARS).is_none(),
        }
    }

    /// Returns the name and the value of the request field that holds this id.
    pub(crate) fn to_request_field(&self) -> (&'static str, Json) {
        match self {
            Self::Internal(id) => ("id", json!(id)),
            Self::External(id) => ("externalId", json!(id)),
        }
    }
}

impl fmt::Display for ClassicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Internal(id) => write!(f, "id {id}"),
            Self::External(id) => write!(f, "'{id}'"),
        }
    }
}

/// Identifies a time series. One series can have an id of each kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SeriesId {
    Instance(InstanceId),
    Classic(ClassicId),
}

impl SeriesId {
    /// Whether a series can have this id. CDF rejects requests with an invalid id.
    pub fn is_valid(&self) -> bool {
        match self {
            Self::Instance(id) => id.is_valid(),
            Self::Classic(id) => id.is_valid(),
        }
    }

    /// Returns the id of a series that is identified by its node.
    pub fn as_instance_id(&self) -> Option<&InstanceId> {
        match self {
            Self::Instance(id) => Some(id),
            Self::Classic(_) => None,
        }
    }

    /// Returns the name and the value of the request field that holds this id.
    pub(crate) fn to_request_field(&self) -> (&'static str, Json) {
        match self {
            Self::Instance(id) => ("instanceId", json!(id)),
            Self::Classic(id) => id.to_request_field(),
        }
    }
}

impl From<InstanceId> for SeriesId {
    fn from(id: InstanceId) -> Self {
        Self::Instance(id)
    }
}

impl From<ClassicId> for SeriesId {
    fn from(id: ClassicId) -> Self {
        Self::Classic(id)
    }
}

impl fmt::Display for SeriesId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Instance(id) => id.fmt(f),
            Self::Classic(id) => id.fmt(f),
        }
    }
}
