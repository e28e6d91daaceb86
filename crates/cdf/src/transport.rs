//! Sends requests to CDF: concurrency limits, authentication, retries and decoding.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::Value as Json;

use crate::auth::TokenProvider;
use crate::http::concurrency_limiter::ProjectLimiters;
use crate::http::connection_pool::{self, HttpClients};
use crate::http::error_response::get_request_id;
use crate::http::request_error::{RequestError, RetryClass};
use crate::http::retry::RetryState;
use crate::http::{ApiRequest, JSON_MEDIA_TYPE, RetryPolicy};
use crate::tasks::{self, Task};
use crate::{Config, ReadMetrics, Result};

/// Below this, compressing a request saves no packet worth the time.
const MIN_COMPRESSED_REQUEST_BYTES: usize = 8 << 10;
/// Below this, decoding costs less than moving the response to a blocking thread.
const MIN_BLOCKING_DECODE_BYTES: usize = 4 << 10;
const BEST_EFFORT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Transport {
    pub config: Config,
    pub limiters: Arc<ProjectLimiters>,
    http_clients: Arc<HttpClients>,
    token_provider: TokenProvider,
    has_succeeded: AtomicBool,
    /// The last `Date` header in epoch milliseconds, and when it was received.
    server_time: Mutex<Option<(i64, Instant)>>,
}

impl Transport {
    pub fn new(config: Config) -> Self {
        let http_clients = Arc::new(HttpClients::new(config.timeout));
        Self {
            limiters: ProjectLimiters::get_or_create(config.project_address(), config.max_concurrency),
            token_provider: TokenProvider::new(config.clone(), Arc::clone(&http_clients)),
            http_clients,
            config,
            has_succeeded: AtomicBool::new(false),
            server_time: Mutex::default(),
        }
    }

    /// Returns a lower bound of CDF's clock in epoch milliseconds, or the local time before any response.
    pub fn get_server_time_ms(&self) -> i64 {
        match *self.server_time.lock() {
            Some((time_ms, received_at)) => time_ms + received_at.elapsed().as_millis() as i64,
            None => Utc::now().timestamp_millis(),
        }
    }

    fn record_server_time(&self, response: &oauth2::HttpResponse) {
        if let Some(Ok(time)) =
            connection_pool::get_header(response, "date").map(DateTime::parse_from_rfc2822)
        {
            *self.server_time.lock() = Some((time.timestamp_millis(), Instant::now()));
        }
    }

    /// Starts the request immediately in its own task, so that a paused caller does not retain a permit.
    pub fn spawn_request<T, D>(
        self: &Arc<Self>,
        api_request: ApiRequest,
        metrics: ReadMetrics,
        decode: D,
    ) -> Task<T>
    where
        T: Send + 'static,
        D: Fn(&[u8]) -> Result<T, RequestError> + Send + Sync + 'static,
    {
        let transport = Arc::clone(self);
        tasks::spawn_abortable(async move {
            transport.send_with_retry(api_request, &metrics, Arc::new(decode)).await
        })
    }

    async fn send_with_retry<T, D>(
        &self,
        mut api_request: ApiRequest,
        metrics: &ReadMetrics,
        decode: Arc<D>,
    ) -> Result<T>
    where
        T: Send + 'static,
        D: Fn(&[u8]) -> Result<T, RequestError> + Send + Sync + 'static,
    {
        let mut retry_state = RetryState::new(api_request.retry_policy, self.config.retry_time);
        let counters = if api_request.is_counted { metrics.clone() } else { ReadMetrics::default() };
        counters.count_request()?;
        let mut rebuild = api_request.rebuild.take();
        loop {
            let mut can_shrink = false;
            if let Some(rebuild) = &mut rebuild {
                (api_request, can_shrink) = rebuild(retry_state.count_overloads());
            }
            let (body, can_shrink_body) =
                api_request.body.as_mut().map(|body| body(retry_state.count_overloads())).unzip();
            can_shrink |= can_shrink_body == Some(true);
            let result = match self.send_once(&mut api_request, metrics, body).await {
                Ok(response) => decode_response(response, Arc::clone(&decode)).await,
                Err(request_error) => Err(request_error),
            };
            let request_error = match result {
                Ok(value) => return Ok(value),
                Err(request_error) => request_error,
            };
            let has_succeeded = self.has_succeeded.load(Ordering::Relaxed);
            let Some(delay) = retry_state.get_next_delay(&request_error, has_succeeded, can_shrink) else {
                return Err(match retry_state.count_attempts() {
                    1 => request_error.error.with_context(format_args!("cannot {}", api_request.action)),
                    attempts => request_error.error.with_context(format_args!(
                        "cannot {} after {attempts} attempts",
                        api_request.action
                    )),
                });
            };
            tracing::debug!(action = api_request.action, error = %request_error, ?delay, "retrying a CDF request");
            counters.update_counters(|snapshot| {
                snapshot.retries += 1;
                snapshot.throttled +=
                    if request_error.retry_class == RetryClass::Throttled { delay } else { Duration::ZERO };
            });
            let _wait_timer = metrics.start_wait_timer();
            tokio::time::sleep(delay).await;
        }
    }

    async fn send_once(
        &self,
        api_request: &mut ApiRequest,
        metrics: &ReadMetrics,
        body: Option<Json>,
    ) -> Result<oauth2::HttpResponse, RequestError> {
        let ApiRequest { endpoint, retry_policy, .. } = *api_request;
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let url = api_request.build_url(&self.config)?;
        // A path parameter can be a row's key, which must not be logged.
        let path = if api_request.path_parameters.is_empty() { url.path() } else { endpoint.path }.to_owned();
        let mut request = self
            .http_clients
            .build_request(method.clone(), url)?
            .header("accept", endpoint.accept)
            .header("accept-encoding", "gzip")
            .header("cdf-version", "20230101")
            .header("x-cdp-app", "cdfsql")
            .header("x-cdp-sdk", concat!("cdfsql:", env!("CARGO_PKG_VERSION")));
        if retry_policy == RetryPolicy::BestEffort {
            request = request.timeout(BEST_EFFORT_TIMEOUT.min(self.config.timeout));
        }
        if let Some(body) = body {
            let body = serde_json::to_vec(&body)?;
            request = match (body.len() >= MIN_COMPRESSED_REQUEST_BYTES)
                .then(|| connection_pool::compress_gzip(&body))
                .flatten()
            {
                Some(compressed) => request.header("content-encoding", "gzip").body(compressed),
                None => request.body(body),
            }
            .header("content-type", JSON_MEDIA_TYPE);
        }

        let _wait_timer = metrics.start_wait_timer();
        let permit =
            self.limiters.get_limiter(endpoint.class).acquire_permit(metrics.get_statement_id()).await;
        let token = self.token_provider.get_token().await?;
        let sent_at = Instant::now();
        let result = connection_pool::send_request(request.bearer_auth(token.expose_secret())).await;
        log_request(&method, &path, sent_at.elapsed(), result.as_ref().ok());
        let response = result?;
        if api_request.is_counted {
            metrics.update_counters(|snapshot| snapshot.bytes += response.body().len() as u64);
        }
        self.record_server_time(&response);
        if response.status().is_success() {
            self.has_succeeded.store(true, Ordering::Relaxed);
            permit.record_success();
            return Ok(response);
        }
        let mut request_error =
            RequestError::from_response(response, endpoint.required_capabilities, token.expose_secret());
        match request_error.retry_class {
            RetryClass::Throttled => permit.record_throttling(),
            RetryClass::Unauthorized if !self.token_provider.invalidate_token(&token).await => {
                request_error.retry_class = RetryClass::Permanent
            }
            _ => {}
        }
        Err(request_error)
    }
}

/// Logs no header, query string or body, because they can contain tokens and data.
fn log_request(method: &Method, path: &str, duration: Duration, response: Option<&oauth2::HttpResponse>) {
    tracing::debug!(
        %method,
        %path,
        status = response.map(|response| response.status().as_u16()),
        duration_ms = duration.as_millis() as u64,
        bytes = response.map(|response| response.body().len()),
        request_id = response.and_then(get_request_id),
        "CDF request"
    );
}

async fn decode_response<T, D>(response: oauth2::HttpResponse, decode: Arc<D>) -> Result<T, RequestError>
where
    T: Send + 'static,
    D: Fn(&[u8]) -> Result<T, RequestError> + Send + Sync + 'static,
{
    let is_large = response.body().len() >= MIN_BLOCKING_DECODE_BYTES;
    let work = move || {
        let id = get_request_id(&response);
        connection_pool::decompress_body(response).and_then(|body| decode(&body)).map_err(|request_error| {
            match id {
                Some(id) => RequestError {
                    error: request_error.error.with_note(format_args!("request id {id}")),
                    ..request_error
                },
                None => request_error,
            }
        })
    };
    if is_large { tasks::run_blocking(work).await? } else { work() }
}
