//! The errors of reading a file.

use std::fmt::Display;
use std::path::Path;

/// A result whose error defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The file does not exist or cannot be read.
    Io,
    /// An option is invalid, or does not apply to the file.
    InvalidOption,
    /// The file is malformed or ambiguous.
    Data,
    /// The file exceeds a limit.
    TooLarge,
    /// The statement that reads the file was cancelled.
    Cancelled,
}

/// An error with a message that names the file, and optionally the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), hint: None }
    }

    /// Reports malformed content at `location`, which begins with the file's path.
    pub(crate) fn from_data(location: impl Display, message: impl Display) -> Self {
        Self::new(ErrorKind::Data, format!("{location}: {message}"))
    }

    pub(crate) fn from_io(path: &Path, cause: impl Display) -> Self {
        Self::new(ErrorKind::Io, format!("cannot read {}: {cause}", path.display()))
    }

    pub(crate) fn with_hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }
}

pub(crate) fn check_cancellation() -> Result<()> {
    cdfsql_common::check_cancellation().map_err(|cause| Error::new(ErrorKind::Cancelled, cause))
}
