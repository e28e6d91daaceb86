//! Who may send a request: the token, `Host` and `Origin`.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use ring::digest::{SHA256, digest};

use super::error::ApiError;
use crate::error::SqlResult;
use crate::service::generate_random_bytes;

/// Added to every response that does not set them.
const DEFAULT_HEADERS: [(&str, &str); 7] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// The secrets of one run.
pub(super) struct Tokens {
    token: String,
    /// Is exchanged for `token` once.
    launch_code: String,
    is_launched: AtomicBool,
}

impl Tokens {
    pub fn generate() -> SqlResult<Self> {
        Ok(Self { token: generate_secret()?, launch_code: generate_secret()?, is_launched: false.into() })
    }

    /// Returns the path of the page with the token, and the path that redirects there once.
    pub fn format_paths(&self) -> [String; 2] {
        [format!("/#token={}", self.token), format!("/launch/{}", self.launch_code)]
    }
}

/// Returns 128 random bits in hexadecimal.
pub(super) fn generate_secret() -> SqlResult<String> {
    Ok(format!("{:032x}", u128::from_be_bytes(generate_random_bytes()?)))
}

/// Compares digests, so that the duration does not depend on the length of a common prefix.
fn matches_secret(actual: &str, expected: &str) -> bool {
    digest(&SHA256, actual.as_bytes()).as_ref() == digest(&SHA256, expected.as_bytes()).as_ref()
}

pub(super) async fn require_token(
    State(tokens): State<Arc<Tokens>>,
    request: Request,
    next: Next,
) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = authorization.and_then(|value| value.strip_prefix("Bearer "));
    if token.is_some_and(|token| matches_secret(token, &tokens.token)) {
        return next.run(request).await;
    }
    let message = "the header Authorization must be Bearer and the token in the URL that cdfsql printed";
    ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError::new(StatusCode::UNAUTHORIZED, message)).into_response()
}

pub(super) async fn redeem_launch_code(
    State(tokens): State<Arc<Tokens>>,
    Path(code): Path<String>,
) -> Redirect {
    let is_valid =
        matches_secret(&code, &tokens.launch_code) && !tokens.is_launched.swap(true, Ordering::Relaxed);
    let [page_path, _] = tokens.format_paths();
    Redirect::to(if is_valid { &page_path } else { "/" })
}

/// Rejects requests from other sites, including those whose name resolves to a loopback address.
pub(super) async fn check_origin(request: Request, next: Next) -> Response {
    let mut response = match find_origin_error(request.headers()) {
        Some(message) => ApiError::new(StatusCode::FORBIDDEN, message).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in DEFAULT_HEADERS {
        response
            .headers_mut()
            .entry(HeaderName::from_static(name))
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Accepts any port in `Host`, so that an SSH tunnel can use another one.
fn find_origin_error(headers: &HeaderMap) -> Option<&'static str> {
    let host = headers.get(header::HOST).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_loopback = |authority: Authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    if host.contains('@') || !host.parse().is_ok_and(is_loopback) {
        return Some("the header Host must be localhost or a loopback address");
    }
    let expected_origin = format!("http://{host}");
    let is_foreign = headers.get_all(header::ORIGIN).iter().any(|origin| *origin != *expected_origin);
    is_foreign.then_some("the header Origin must be that of the workbench")
}
