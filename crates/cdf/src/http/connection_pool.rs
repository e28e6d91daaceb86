//! HTTP connection pools, compression and response size limits.

use std::io::{Read, Write};
use std::sync::OnceLock;
use std::time::Duration;

use flate2::Compression;
use itertools::Itertools;
use url::Url;

use super::request_error::{RequestError, RetryClass};
use crate::config::is_loopback;
use crate::{Error, ErrorKind};

/// Applies after decompression too. The largest page of text datapoints is about 100 MB.
const MAX_RESPONSE_BYTES: usize = 256 << 20;
/// The total timeout of a slowly streaming response, as a multiple of the read timeout.
const TOTAL_TIMEOUT_FACTOR: u32 = 10;
const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Connection pools, built on first use since loading the system's certificates takes time.
pub(crate) struct HttpClients {
    timeout: Duration,
    remote: OnceLock<Result<reqwest::Client, Error>>,
    local_tls: OnceLock<Result<reqwest::Client, Error>>,
    local_plain: OnceLock<Result<reqwest::Client, Error>>,
}

impl HttpClients {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, remote: OnceLock::new(), local_tls: OnceLock::new(), local_plain: OnceLock::new() }
    }

    pub fn build_request(&self, method: reqwest::Method, url: Url) -> Result<reqwest::RequestBuilder, Error> {
        let client = match (is_loopback(&url), url.scheme()) {
            (false, _) => self.remote.get_or_init(|| self.build_client(|builder| builder)),
            (true, "https") => self.local_tls.get_or_init(|| self.build_client(|builder| builder.no_proxy())),
            (true, _) => self
                .local_plain
                .get_or_init(|| self.build_client(|builder| builder.no_proxy().tls_certs_only([]))),
        };
        Ok(client.as_ref().map_err(Error::clone)?.request(method, url))
    }

    fn build_client(
        &self,
        configure: impl FnOnce(reqwest::ClientBuilder) -> reqwest::ClientBuilder,
    ) -> Result<reqwest::Client, Error> {
        // Fails only if the process has chosen a provider already, which serves as well.
        #[allow(deprecated, reason = "the post-quantum provider needs a C toolchain that ring does not")]
        drop(rustls::crypto::ring::default_provider().install_default());
        let builder = reqwest::Client::builder()
            .user_agent(concat!("cdfsql/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(self.timeout.min(MAX_CONNECT_TIMEOUT))
            .read_timeout(self.timeout)
            .timeout(self.timeout * TOTAL_TIMEOUT_FACTOR);
        configure(builder).build().map_err(|error| {
            Error::invalid_config(format!("cannot set up HTTPS: {}", format_root_causes(&error)))
                .with_hint("install the system's CA certificates, or name a bundle in SSL_CERT_FILE")
        })
    }
}

/// Sends a request and buffers the complete response.
pub(crate) async fn send_request(
    request: reqwest::RequestBuilder,
) -> Result<oauth2::HttpResponse, RequestError> {
    let mut response = request.send().await.map_err(classify_transport_error)?;
    let expected = usize::try_from(response.content_length().unwrap_or(0)).unwrap_or(usize::MAX);
    let mut body = Vec::with_capacity(check_response_size(expected)?);
    while let Some(chunk) = response.chunk().await.map_err(classify_transport_error)? {
        check_response_size(body.len() + chunk.len())?;
        body.extend_from_slice(&chunk);
    }
    let mut buffered_response = oauth2::HttpResponse::new(body);
    *buffered_response.status_mut() = response.status();
    *buffered_response.headers_mut() = std::mem::take(response.headers_mut());
    Ok(buffered_response)
}

/// Returns the response body, decompressed if it is gzip-encoded.
pub(crate) fn decompress_body(buffered_response: oauth2::HttpResponse) -> Result<Vec<u8>, RequestError> {
    if !get_header(&buffered_response, "content-encoding")
        .is_some_and(|name| name.eq_ignore_ascii_case("gzip"))
    {
        return Ok(buffered_response.into_body());
    }
    let mut decompressed = Vec::new();
    flate2::bufread::MultiGzDecoder::new(buffered_response.body().as_slice())
        .take(MAX_RESPONSE_BYTES as u64 + 1)
        .read_to_end(&mut decompressed)
        .map_err(RequestError::from_malformed_response)?;
    check_response_size(decompressed.len())?;
    Ok(decompressed)
}

pub(crate) fn compress_gzip(body: &[u8]) -> Option<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body).and_then(|()| encoder.finish()).ok()
}

pub(crate) fn get_header<'a>(buffered_response: &'a oauth2::HttpResponse, name: &str) -> Option<&'a str> {
    buffered_response.headers().get(name)?.to_str().ok()
}

fn check_response_size(bytes: usize) -> Result<usize, RequestError> {
    if bytes <= MAX_RESPONSE_BYTES {
        return Ok(bytes);
    }
    let error =
        Error::new(ErrorKind::Decode, format!("the response is larger than {} MB", MAX_RESPONSE_BYTES >> 20));
    Err(RequestError::new(RetryClass::Oversized, error.with_hint("select fewer columns")))
}

fn classify_transport_error(error: reqwest::Error) -> RequestError {
    let server =
        error.url().map_or_else(|| "the server".to_owned(), |url| url.origin().ascii_serialization());
    let error = error.without_url();
    let (retry_class, message, hint) = if error.is_builder() {
        let error = Error::new(
            ErrorKind::Authentication,
            "the token contains characters that are invalid in an HTTP header",
        );
        return error.with_hint("look for a line break or stray characters in it").into();
    } else if error.is_connect() {
        let hint = "check cdf_cluster, base_url and token_url, the network, and HTTPS_PROXY; behind a proxy that \
                    inspects TLS, add its certificate to the system's store or name it in SSL_CERT_FILE";
        (RetryClass::Unreachable, format!("no connection to {server}: {}", format_root_causes(&error)), hint)
    } else if error.is_timeout() {
        (
            RetryClass::ReadTimeout,
            format!("{server} did not answer in time"),
            "try again later, or raise the timeout setting",
        )
    } else {
        (
            RetryClass::Outage,
            format!("the connection to {server} broke: {}", format_root_causes(&error)),
            "try again later",
        )
    };
    RequestError::new(retry_class, Error::new(ErrorKind::Unavailable, message).with_hint(hint))
}

/// Formats the two innermost sources of `error`; the outer ones only wrap them.
fn format_root_causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).tail(2).join(": ")
}
