//! Errors as HTTP responses.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::error::{SqlError, code};

pub(super) const MAX_REQUEST_BYTES: usize = 4 << 20;

pub(super) type ApiResult<T> = Result<T, ApiError>;
pub(super) type JsonBody<T> = Result<Json<T>, JsonRejection>;

/// The body of an error response, and of an `error` event.
#[derive(Debug, Serialize, thiserror::Error)]
#[error("{message}")]
pub(super) struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    message: String,
    hint: Option<String>,
    sqlstate: Option<String>,
    /// The UTF-16 offset of the error in the request's `sql`.
    pub offset: Option<usize>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), hint: None, sqlstate: None, offset: None }
    }
}

impl From<SqlError> for ApiError {
    fn from(error: SqlError) -> Self {
        let status = match error.code.as_str() {
            code::INTERNAL | code::IO_ERROR => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self { hint: error.hint, sqlstate: Some(error.code), ..Self::new(status, error.message) }
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Self::new(status, format!("the request exceeds the limit of {MAX_REQUEST_BYTES} bytes"))
            }
            status => Self::new(status, rejection.body_text()),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
