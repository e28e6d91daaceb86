//! Endpoints and requests, as values.

use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use url::Url;

use super::concurrency_limiter::EndpointClass;
use super::request_error::RequestError;
use super::retry::RetryPolicy;
use crate::{Config, Error, Result};

pub(crate) const JSON_MEDIA_TYPE: &str = "application/json";

/// One endpoint of CDF's API. The module that calls an endpoint defines it as a constant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Endpoint {
    /// Relative to `/api/v1/`. `{project}` is replaced with the project name, and each `{}` with a path parameter.
    pub path: &'static str,
    /// Selects the concurrency limiter.
    pub class: EndpointClass,
    /// Completes "the login needs ..." in the hint for HTTP 403.
    pub required_capabilities: &'static str,
    /// The media type of the response.
    pub accept: &'static str,
}

/// Builds the body from the number of overload errors so far, and reports whether it can shrink further.
type BodyBuilder = Box<dyn FnMut(u32) -> (Json, bool) + Send>;
/// As [`BodyBuilder`], but builds the entire request, whose page size may be in the query string.
type RequestBuilder = Box<dyn FnMut(u32) -> (ApiRequest, bool) + Send>;

pub(crate) struct ApiRequest {
    pub endpoint: Endpoint,
    /// Not yet percent-encoded.
    pub path_parameters: Vec<String>,
    pub query: Vec<(&'static str, String)>,
    /// Completes "cannot ..." in an error message.
    pub action: String,
    /// `None` for a GET request.
    pub body: Option<BodyBuilder>,
    /// Replaces this request before each attempt.
    pub rebuild: Option<RequestBuilder>,
    pub retry_policy: RetryPolicy,
    /// Whether it adds to the request, byte and retry counters of its statement.
    pub is_counted: bool,
}

impl ApiRequest {
    pub fn new_get(endpoint: Endpoint, action: impl Into<String>) -> Self {
        let (action, retry_policy) = (action.into(), RetryPolicy::Required);
        Self {
            endpoint,
            path_parameters: Vec::new(),
            query: Vec::new(),
            action,
            body: None,
            rebuild: None,
            retry_policy,
            is_counted: true,
        }
    }

    pub fn new_post(endpoint: Endpoint, action: impl Into<String>, body: Json) -> Self {
        Self { body: Some(Box::new(move |_| (body.clone(), false))), ..Self::new_get(endpoint, action) }
    }

    pub fn with_query<V: Into<String>>(mut self, pairs: impl IntoIterator<Item = (&'static str, V)>) -> Self {
        self.query.extend(pairs.into_iter().map(|(name, value)| (name, value.into())));
        self
    }

    pub fn with_retry_policy(self, retry_policy: RetryPolicy) -> Self {
        Self { retry_policy, ..self }
    }

    pub fn build_url(&self, config: &Config) -> Result<Url> {
        let mut path = self.endpoint.path.replace("{project}", config.project());
        for parameter in &self.path_parameters {
            // A form encodes a space as a plus sign, which a path does not.
            let encoded = url::form_urlencoded::byte_serialize(parameter.as_bytes()).collect::<String>();
            path = path.replacen("{}", &encoded.replace('+', "%20"), 1);
        }
        let mut url =
            Url::parse(&format!("{}/api/v1/{path}", config.base_url())).map_err(Error::invalid_config)?;
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        Ok(url)
    }
}

pub(crate) fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, RequestError> {
    Ok(serde_json::from_slice(body)?)
}
