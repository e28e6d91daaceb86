//! Classifies unsuccessful responses by their status and headers.

use std::time::Duration;

use cdfsql_common::redact_secrets;
use chrono::{DateTime, Utc};
use serde_json::Value as Json;

use super::connection_pool::{decompress_body, get_header};
use super::request_error::{RequestError, RetryClass};
use crate::error::format_excerpt;
use crate::{Error, ErrorKind};

impl RequestError {
    /// Classifies an unsuccessful response. `required_capabilities` goes into the hint for HTTP 403.
    pub fn from_response(response: oauth2::HttpResponse, required_capabilities: &str, token: &str) -> Self {
        let status = response.status();
        let request = get_request_id(&response).map(|id| format!(", request id {id}")).unwrap_or_default();
        let retry_after = parse_retry_after(&response);
        let is_auto_retryable = get_header(&response, "cdf-is-auto-retryable") == Some("true");
        let body = decompress_body(response).unwrap_or_default();
        let json: Json = serde_json::from_slice(&body).unwrap_or_default();
        let is_auto_retryable = is_auto_retryable || json["error"]["isAutoRetryable"] == true;
        let text = String::from_utf8_lossy(&body);
        let server_message =
            match json["error"]["message"].as_str().or(json["error"].as_str()).unwrap_or(text.trim()) {
                server_message if server_message.is_empty() || server_message.starts_with('<') => {
                    status.canonical_reason().unwrap_or("no message")
                }
                server_message => server_message,
            };

        let capability_hint =
            format!("the login needs {required_capabilities}; `cdfsql check` shows what it has");
        let (retry_class, kind, hint) = match status.as_u16() {
            300..400 => (
                RetryClass::Permanent,
                ErrorKind::Config,
                "credentials never follow a redirect: set base_url to the final address",
            ),
            401 => (
                RetryClass::Unauthorized,
                ErrorKind::Authentication,
                "check project and cdf_cluster, that the token has not expired, and that the login \
                 belongs to a group in the project",
            ),
            403 => (RetryClass::Permanent, ErrorKind::Forbidden, capability_hint.as_str()),
            404 | 405 => {
                (RetryClass::Permanent, ErrorKind::Config, "check project, cdf_cluster and base_url")
            }
            407 => (
                RetryClass::Permanent,
                ErrorKind::Config,
                "the proxy requires credentials: put them in HTTPS_PROXY",
            ),
            408 => (
                RetryClass::TimedOut,
                ErrorKind::TimedOut,
                "filter on space or on an indexed property, or try again when CDF is less busy",
            ),
            429 => (
                RetryClass::Throttled,
                ErrorKind::Unavailable,
                "other clients are exhausting the project's concurrency limit; try again later",
            ),
            400..500 => (
                RetryClass::Permanent,
                ErrorKind::Rejected,
                "check the arguments; if the data model has changed since it was loaded, connect again",
            ),
            502..=504 => (RetryClass::Outage, ErrorKind::Unavailable, "try again later"),
            _ => (
                RetryClass::ServerError,
                ErrorKind::Unavailable,
                "try again later; if the error persists, give Cognite's support the request id",
            ),
        };
        let retry_class =
            if is_auto_retryable && matches!(retry_class, RetryClass::Permanent | RetryClass::ServerError) {
                RetryClass::Outage
            } else {
                retry_class
            };
        let message = format!(
            "{} (status {}{request})",
            format_excerpt(&redact_secrets(server_message, [token]), 500),
            status.as_u16()
        );
        let is_missing_resource = status.as_u16() == 404 || json["error"]["missing"].is_array();
        let error = Error::new(kind, message).with_hint(hint).with_missing_resource(is_missing_resource);
        Self { retry_class, error, retry_after }
    }
}

pub(crate) fn get_request_id(response: &oauth2::HttpResponse) -> Option<String> {
    get_header(response, "x-request-id").map(|id| format_excerpt(id, 80))
}

fn parse_retry_after(response: &oauth2::HttpResponse) -> Option<Duration> {
    let text = get_header(response, "retry-after")?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok(),
    }
}
