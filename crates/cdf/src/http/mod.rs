//! The building blocks of a request: endpoints, connections, concurrency limits, retries and pagination.

pub(crate) mod concurrency_limiter;
pub(crate) mod connection_pool;
pub(crate) mod error_response;
pub(crate) mod page_size;
mod paginator;
mod request;
pub(crate) mod request_error;
pub(crate) mod retry;

pub(crate) use self::concurrency_limiter::EndpointClass;
pub(crate) use self::paginator::{CursorPage, Paginator};
pub(crate) use self::request::{ApiRequest, Endpoint, JSON_MEDIA_TYPE, from_json};
pub(crate) use self::retry::RetryPolicy;
