//! The crate's one error type.

use std::fmt;

/// A result whose error defaults to this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an error, which determines how a caller can handle it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The connection settings are missing or wrong.
    Config,
    /// A value from the user, such as a time or an instance id, is malformed.
    Input,
    /// No token was issued, or CDF did not accept it.
    Authentication,
    /// The token lacks a capability (HTTP 403).
    Forbidden,
    /// CDF found the request invalid (400).
    Rejected,
    /// A table that a read names does not exist.
    NotFound,
    /// CDF timed out even with the smallest page size (HTTP 408).
    TimedOut,
    /// CDF could not be reached, or kept failing.
    Unavailable,
    /// A response was malformed, too large, or inconsistent with the view definition.
    Decode,
    /// The statement has reached its limit of requests.
    RequestLimit,
}

/// An error with a kind, a message and an optional hint.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    is_missing_resource: bool,
}

impl Error {
    /// Creates an error without a hint.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), hint: None, is_missing_resource: false }
    }

    /// Adds advice on how to fix the error.
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the user can do about it.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// Whether CDF rejected or timed out on this particular request, so that a simpler one may succeed.
    pub fn is_rejection(&self) -> bool {
        matches!(self.kind, ErrorKind::Rejected | ErrorKind::TimedOut)
    }

    /// Whether CDF responded with HTTP 404, or with a list of `missing` items.
    pub(crate) fn is_missing_resource(&self) -> bool {
        self.is_missing_resource
    }

    pub(crate) fn with_missing_resource(self, is_missing_resource: bool) -> Self {
        Self { is_missing_resource, ..self }
    }

    pub(crate) fn invalid_config(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn invalid_input(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn with_note(mut self, note: impl fmt::Display) -> Self {
        self.message = format!("{} ({note})", self.message);
        self
    }

    pub(crate) fn with_context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::new(ErrorKind::Decode, error)
    }
}

/// Maps a rejection to `None`, for requests that have a fallback.
pub(crate) fn none_if_rejected<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_rejection() => Ok(None),
        other => other.map(Some),
    }
}

/// Truncates untrusted `text` to `max_chars` and replaces control characters, for a one-line message.
pub(crate) fn format_excerpt(text: &str, max_chars: usize) -> String {
    let mut excerpt: String =
        text.trim().chars().take(max_chars).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.trim().chars().nth(max_chars).is_some() {
        excerpt.push('…');
    }
    excerpt
}
