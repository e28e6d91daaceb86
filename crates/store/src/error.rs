use std::path::PathBuf;

/// A `Result` whose default error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from reading or changing the store.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{kind} {name} already exists")]
    AlreadyExists { kind: &'static str, name: String },
    #[error("{kind} {name} does not exist")]
    NotFound { kind: &'static str, name: String },
    #[error("{kind} {name} is not empty: it contains {example}")]
    NotEmpty { kind: &'static str, name: String, example: String },
    #[error("{principal} still owns {example}")]
    OwnsObjects { principal: String, example: String },
    /// A name, password or grant that the store does not accept.
    #[error("{0}")]
    Invalid(String),
    /// The master key is missing, exposed, or not the one that the secrets were stored under.
    #[error("{0}")]
    MasterKey(String),
    #[error("the store {path} is damaged: {cause}")]
    Corrupt { path: PathBuf, cause: String },
    #[error("the store {path} has format {found}, and this version of cdfsql reads up to format {supported}")]
    UnsupportedFormat { path: PathBuf, found: i64, supported: i64 },
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: String },
    #[error("cannot find the current user's data directory")]
    NoHomeDirectory,
    #[error("the operating system supplied no random numbers")]
    NoRandomness,
}

impl Error {
    /// Returns advice on how to resolve the error.
    pub fn get_hint(&self) -> Option<&'static str> {
        match self {
            Self::NotEmpty { .. } => Some("drop its contents first, or add CASCADE"),
            Self::OwnsObjects { .. } => Some("drop the objects that it owns, or change their owner, first"),
            Self::MasterKey(_) => Some(
                "supply the key that the secrets were stored under, in CDFSQL_MASTER_KEY or in an \
                 owner-only master.key in the home directory; if it is lost, delete the scopes and import \
                 them again",
            ),
            Self::Corrupt { .. } => Some(
                "it was left untouched: restore it from a backup, or move it away to create an empty store",
            ),
            Self::UnsupportedFormat { .. } => {
                Some("it was left untouched: upgrade cdfsql, or choose another --home")
            }
            Self::Io { .. } | Self::NoHomeDirectory => Some("--home or CDFSQL_HOME sets the home directory"),
            _ => None,
        }
    }

    /// Returns whether the cause is the home directory or the master key, and not the requested change.
    pub fn is_configuration(&self) -> bool {
        matches!(
            self,
            Self::MasterKey(_)
                | Self::Corrupt { .. }
                | Self::UnsupportedFormat { .. }
                | Self::Io { .. }
                | Self::NoHomeDirectory
        )
    }

    pub(crate) fn not_found(kind: &'static str, name: impl ToString) -> Self {
        Self::NotFound { kind, name: name.to_string() }
    }

    pub(crate) fn from_io(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::Io { path: path.into(), cause: cause.to_string() }
    }
}
