//! The error of one request attempt, with its retry class.

use std::fmt;
use std::time::Duration;

use crate::error::format_excerpt;
use crate::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RetryClass {
    /// Repeating the request cannot help.
    Permanent,
    Unreachable,
    /// A gateway error or a broken connection.
    Outage,
    /// A server error or an undecodable response, which the request itself may cause.
    ServerError,
    Throttled,
    Unauthorized,
    TimedOut,
    ReadTimeout,
    Oversized,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
pub(crate) struct RequestError {
    pub retry_class: RetryClass,
    pub error: Error,
    pub retry_after: Option<Duration>,
}

impl From<Error> for RequestError {
    fn from(error: Error) -> Self {
        Self::new(RetryClass::Permanent, error)
    }
}

impl From<jiter::JiterError> for RequestError {
    fn from(error: jiter::JiterError) -> Self {
        Self::from_malformed_response(error)
    }
}

impl From<serde_json::Error> for RequestError {
    fn from(error: serde_json::Error) -> Self {
        Self::from_malformed_response(error)
    }
}

impl RequestError {
    pub fn new(retry_class: RetryClass, error: Error) -> Self {
        Self { retry_class, error, retry_after: None }
    }

    /// Reports a response that may have been corrupted in transit.
    pub fn from_malformed_response(reason: impl fmt::Display) -> Self {
        let message = format!("the response is malformed: {}", format_excerpt(&reason.to_string(), 200));
        let hint = "check that base_url points to CDF, and that no proxy intercepts the request";
        Self::new(RetryClass::ServerError, Error::new(ErrorKind::Decode, message).with_hint(hint))
    }
}
