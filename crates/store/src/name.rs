use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MAX_NAME_CHARS: usize = 255;

/// The name of a stored object. It preserves case and compares case-insensitively.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Name {
    original: String,
    folded: String,
}

impl Name {
    /// Returns the name in its original case.
    pub fn as_str(&self) -> &str {
        &self.original
    }

    pub(crate) fn folded(&self) -> &str {
        &self.folded
    }
}

/// Rejects a `name` that is empty, too long, padded with white space or contains control characters.
pub(crate) fn validate_name(kind: &str, name: &str) -> Result<()> {
    let violation = if name.is_empty() {
        "be empty".to_owned()
    } else if name.trim() != name {
        "begin or end with a space".to_owned()
    } else if name.chars().any(char::is_control) {
        "contain control characters".to_owned()
    } else if name.chars().count() > MAX_NAME_CHARS {
        format!("be longer than {MAX_NAME_CHARS} characters")
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!("the name of a {kind} cannot {violation}")))
}

impl From<String> for Name {
    fn from(original: String) -> Self {
        Self { folded: original.to_lowercase(), original }
    }
}

impl From<&str> for Name {
    fn from(original: &str) -> Self {
        original.to_owned().into()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.original
    }
}

impl std::ops::Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.original
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.folded == other.folded
    }
}

impl Eq for Name {}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        self.folded.cmp(&other.folded)
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.folded.hash(state);
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.original.fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.original.fmt(f)
    }
}
