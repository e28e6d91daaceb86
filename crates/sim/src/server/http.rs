//! Request handling, in order: log, fault injection, concurrency limit, authentication, endpoint, latency.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State as Shared};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures::StreamExt;
use serde_json::Value as Json;
use tokio::time::Instant;

use super::message::{HttpRequest, build_error_response};
use super::{RequestKind, State, control, oauth};
use crate::api::{self, ApiError, ApiRequest, ApiResponse, ApiResult, ResponseCounts, Service};
use crate::datasets::generate_uuid;
use crate::{Costs, Credentials, Fault};

const MAX_BODY_BYTES: usize = 64 << 20;

/// Time for the first half of an aborted response to be sent before the connection closes.
const FLUSH_DELAY: Duration = Duration::from_millis(5);

pub async fn handle_request(Shared(state): Shared<Arc<State>>, request: Request) -> Response {
    let arrival = Instant::now();
    let mut response = match read_request(request).await {
        Err(api_error) => build_error_response(&api_error),
        Ok(request) if request.path().starts_with("/_sim/") => control::handle_request(&state, &request),
        Ok(request) => serve_request(&state, request, arrival).await,
    };
    let now = chrono::DateTime::from_timestamp_millis(state.get_service().options.get_clock_ms())
        .unwrap_or_default();
    if let Ok(date) = HeaderValue::try_from(now.format("%a, %d %b %Y %H:%M:%S GMT").to_string()) {
        response.headers_mut().insert(header::DATE, date);
    }
    let id = generate_uuid(state.request_ids.fetch_add(1, Ordering::Relaxed) as usize);
    if let Ok(id) = HeaderValue::try_from(id) {
        response.headers_mut().insert("x-request-id", id);
    }
    response
}

async fn read_request(request: Request) -> ApiResult<HttpRequest> {
    let (head, body) = request.into_parts();
    let too_large = || ApiError::new(413, "The request is too large");
    let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| too_large())?;
    let mut request = HttpRequest { head, body };
    if request.get_header("content-encoding") == "gzip" && !request.body.is_empty() {
        let mut decompressed = Vec::new();
        let read =
            GzDecoder::new(&request.body[..]).take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut decompressed);
        if read.map_err(|error| ApiError::bad_request(format!("Invalid gzip body: {error}")))?
            > MAX_BODY_BYTES
        {
            return Err(too_large());
        }
        request.body = decompressed.into();
    }
    Ok(request)
}

/// A permit under a concurrency limit. It is also released when the client disconnects.
struct Permit<'a>(&'a State, &'a Service, RequestKind);

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.request_log.lock().release_permit(self.2, &self.1.options);
    }
}

async fn serve_request(state: &Arc<State>, request: HttpRequest, arrival: Instant) -> Response {
    let service = state.get_service();
    let options = &service.options;
    let kind = RequestKind::from_path(request.path());
    let fault = state.faults.lock().select_fault(kind, &options.faults);
    let (log_entry, body) = request.to_log_entry(kind);
    let permit = {
        let mut request_log = state.request_log.lock();
        request_log.record_request(log_entry, body);
        request_log.counters.faults += u64::from(fault.is_some());
        request_log.try_acquire_permit(kind, options).then(|| Permit(state, &service, kind))
    };

    let (response, counts) = match fault {
        _ if permit.is_none() => {
            let api_error =
                ApiError::new(429, "Too many concurrent requests for this project. Try again later.");
            (build_error_response(&api_error), ResponseCounts::default())
        }
        Some(Fault::Status(status)) => {
            (build_injected_error(status, options.faults.retry_after), ResponseCounts::default())
        }
        _ if kind == RequestKind::Token => {
            (oauth::handle_request(state, options, &request), ResponseCounts::default())
        }
        _ => {
            let (state, service) = (state.clone(), service.clone());
            let result =
                tokio::task::spawn_blocking(move || build_api_response(&state, &service, &request, fault))
                    .await;
            let crashed = |error| ApiError::new(500, format!("The simulator failed: {error}"));
            result.unwrap_or_else(|error| (build_error_response(&crashed(error)), ResponseCounts::default()))
        }
    };
    let latency = compute_latency(&options.costs, counts);
    if arrival.elapsed() < latency {
        tokio::time::sleep_until(arrival + latency).await;
    }
    drop(permit);
    match fault {
        Some(Fault::Drop) => abort_response(response, None).await,
        Some(Fault::Cut) => abort_response(response, Some(FLUSH_DELAY)).await,
        Some(Fault::Stall) => abort_response(response, Some(options.faults.stall.max(FLUSH_DELAY))).await,
        _ => response,
    }
}

fn compute_latency(costs: &Costs, counts: ResponseCounts) -> Duration {
    costs.request
        + costs.row.mul_f64((counts.rows + counts.sync_items + counts.groups) as f64)
        + costs.value.mul_f64(counts.values as f64)
        + costs.datapoint.mul_f64((counts.datapoints + counts.buckets) as f64)
}

fn build_injected_error(status: u16, retry_after: u64) -> Response {
    let code = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let api_error = ApiError::new(status, code.canonical_reason().unwrap_or("Error"));
    match status {
        408 => build_error_response(&ApiError::timed_out()),
        429 => ([(header::RETRY_AFTER, retry_after.to_string())], build_error_response(&api_error))
            .into_response(),
        // CDF's gateway sends these errors as HTML.
        502 | 504 => (code, axum::response::Html(format!("<html><h1>{code}</h1></html>"))).into_response(),
        _ => build_error_response(&api_error),
    }
}

fn build_api_response(
    state: &State,
    service: &Service,
    request: &HttpRequest,
    fault: Option<Fault>,
) -> (Response, ResponseCounts) {
    let ApiResponse { mut body, is_protobuf, counts } = match call_endpoint(state, service, request, fault) {
        Ok(response) => response,
        Err(api_error) => {
            state.request_log.lock().counters.rejected += u64::from(api_error.status == 400);
            return (build_error_response(&api_error), ResponseCounts::default());
        }
    };
    state.request_log.lock().record_response(counts, body.len());
    let content_type = if is_protobuf { "application/protobuf" } else { "application/json" };
    let mut headers = header::HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    if request.path().contains("/models/") {
        headers.insert(header::VARY, HeaderValue::from_static("Accept-Encoding"));
    }
    if service.options.gzip && request.get_header("accept-encoding").contains("gzip") {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        if let Ok(compressed) = encoder.write_all(&body).and_then(|()| encoder.finish()) {
            body = compressed;
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
    }
    ((headers, body).into_response(), counts)
}

fn call_endpoint(state: &State, service: &Service, request: &HttpRequest, fault: Option<Fault>) -> ApiResult {
    let credentials = &service.options.credentials;
    let token = request.get_header("authorization").strip_prefix("Bearer ").unwrap_or_default();
    let expires = fault == Some(Fault::ExpiredToken);
    if expires {
        state.token_store.lock().expire_token(token);
    }
    let unauthorized = || ApiError::new(401, "Unauthorized");
    if expires
        || !(token == credentials.token
            || token == Credentials::RESTRICTED_TOKEN
            || state.token_store.lock().is_valid_token(token))
    {
        return Err(unauthorized());
    }
    let service = if token.starts_with("simulated-restricted-") { service.get_restricted() } else { service };
    let endpoint = match request.split_project_path() {
        Some((project, path)) if project == credentials.project => {
            api::require_capability(path, &service.options)?;
            api::route_request(request.method(), path)?
        }
        Some(_) => return Err(unauthorized()),
        None if request.path() == "/api/v1/token/inspect" => api::inspect_token,
        None => return Err(ApiError::new(404, format!("No endpoint {}", request.path()))),
    };
    let body = match request.method() {
        "POST" if request.get_header("content-type").starts_with("application/json") => {
            request.parse_json()?
        }
        "POST" => return Err(ApiError::new(415, "The content type must be application/json")),
        _ => Json::Null,
    };
    let accepts_protobuf = request.get_header("accept").contains("application/protobuf");
    let path = request.split_project_path().map_or(request.path(), |(_, path)| path);
    let api_request =
        ApiRequest { service, path, query: &request.parse_query(), body: &body, accepts_protobuf, fault };
    api::serve_with_violation(endpoint, &api_request)
}

/// Closes the connection: at once, or after half the body and a pause.
async fn abort_response(response: Response, pause: Option<Duration>) -> Response {
    let (mut head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    head.headers.insert(header::CONTENT_LENGTH, body.len().max(1).into());
    let half = futures::stream::iter(pause.map(|_| Ok(body.slice(..body.len() / 2))));
    let end = futures::stream::once(async move {
        if let Some(pause) = pause {
            tokio::time::sleep(pause).await;
        }
        Err(io::Error::from(io::ErrorKind::ConnectionAborted))
    });
    Response::from_parts(head, Body::from_stream(half.chain(end)))
}
