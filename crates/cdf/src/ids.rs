//! CDF's identifiers.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::format_excerpt;
use crate::{Error, Result};

const MAX_SPACE_BYTES: usize = 43;
/// The API's schemas disagree between 255 and 256. The larger loses no instance.
const MAX_EXTERNAL_ID_CHARS: usize = 256;

/// Names a node or an edge. Its space is unrelated to the space of any view.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceId {
    pub space: String,
    pub external_id: String,
}

impl InstanceId {
    /// Creates an id without validating it.
    pub fn new(space: impl Into<String>, external_id: impl Into<String>) -> Self {
        Self { space: space.into(), external_id: external_id.into() }
    }

    /// Parses `space:external_id`, splitting at the first colon because external ids may contain more.
    pub fn parse(text: &str) -> Result<Self> {
        match text.split_once(':').map(|(space, id)| (space.trim(), id.trim())) {
            Some((space, id)) if !space.is_empty() && !id.is_empty() => Ok(Self::new(space, id)),
            _ => Err(Error::invalid_input(format!("'{}' is not an instance id", format_excerpt(text, 100)))
                .with_hint("write it as 'space:external_id', or use the instance_id column")),
        }
    }

    /// Whether this id satisfies CDF's syntax rules. CDF rejects requests with an invalid id.
    pub fn is_valid(&self) -> bool {
        is_valid_space(&self.space) && is_valid_external_id(&self.external_id)
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.space, self.external_id)
    }
}

/// Whether `space` satisfies CDF's syntax rules for space names.
pub fn is_valid_space(space: &str) -> bool {
    space.starts_with(|c: char| c.is_ascii_alphabetic())
        && space.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
        && (space.len() < MAX_SPACE_BYTES
            || space.len() == MAX_SPACE_BYTES && space.ends_with(|c: char| c.is_ascii_alphanumeric()))
}

/// Whether `id` satisfies CDF's syntax rules for external ids.
pub fn is_valid_external_id(id: &str) -> bool {
    !id.is_empty() && !id.contains('\0') && id.chars().nth(MAX_EXTERNAL_ID_CHARS).is_none()
}

macro_rules! versioned_id {
    ($name:ident) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            pub space: String,
            pub external_id: String,
            /// Opaque: versions have no order.
            pub version: String,
        }

        impl $name {
            pub fn new(
                space: impl Into<String>,
                external_id: impl Into<String>,
                version: impl Into<String>,
            ) -> Self {
                Self { space: space.into(), external_id: external_id.into(), version: version.into() }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}:{}/{}", self.space, self.external_id, self.version)
            }
        }
    };
}

versioned_id!(ViewId);
versioned_id!(DataModelId);

impl ViewId {
    pub(crate) fn to_reference(&self) -> serde_json::Value {
        serde_json::json!({
            "type": "view", "space": self.space, "externalId": self.external_id, "version": self.version
        })
    }

    /// The view's name in property paths and responses.
    pub(crate) fn to_path_segment(&self) -> String {
        format!("{}/{}", self.external_id, self.version)
    }
}
