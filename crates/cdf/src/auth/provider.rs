//! Requests to the identity provider.

use cdfsql_common::redact_secrets;
use futures::FutureExt;
use futures::future::BoxFuture;
use oauth2::{
    AsyncHttpClient, ErrorResponseType, HttpRequest, HttpResponse, RequestTokenError, StandardErrorResponse,
};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value as Json;
use url::Url;

use crate::config::{OAuthEndpoints, ResolvedEndpoints, parse_url};
use crate::error::format_excerpt;
use crate::http::connection_pool::{HttpClients, send_request};
use crate::http::request_error::{RequestError, RetryClass};
use crate::{Error, ErrorKind};

pub(super) struct ProviderHttpClient<'a>(pub &'a HttpClients);

impl<'c> AsyncHttpClient<'c> for ProviderHttpClient<'_> {
    type Error = RequestError;
    type Future = BoxFuture<'c, Result<HttpResponse, RequestError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        let (head, body) = request.into_parts();
        let request = Url::parse(&head.uri.to_string())
            .map_err(Error::invalid_config)
            .and_then(|url| self.0.build_request(head.method, url))
            .map(|request| request.headers(head.headers).body(body));
        async move { send_to_provider(request?).await.map(normalize_token_response) }.boxed()
    }
}

/// Converts a retryable status into an error. Any other response is returned to the caller.
async fn send_to_provider(request: reqwest::RequestBuilder) -> Result<HttpResponse, RequestError> {
    let response = send_request(request).await?;
    if !response.status().is_server_error() && !matches!(response.status().as_u16(), 408 | 429) {
        return Ok(response);
    }
    // Without the body, which might echo a secret.
    let request_error = RequestError::from_response(response.map(|_| Vec::new()), "", "");
    let error = Error::new(ErrorKind::Unavailable, format!("the identity provider failed: {request_error}"));
    Err(RequestError {
        retry_class: RetryClass::Outage,
        error: error.with_hint("try again later"),
        ..request_error
    })
}

/// Some providers send numbers as text, or leave out the token's type.
fn normalize_token_response(mut response: HttpResponse) -> HttpResponse {
    if let Ok(Json::Object(mut fields)) = serde_json::from_slice(response.body()) {
        for name in ["expires_in", "interval"] {
            if let Some(value) = fields.get_mut(name) {
                let seconds = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
                *value = seconds.map_or(Json::Null, |seconds| (seconds as u64).into());
            }
        }
        fields.entry("token_type").or_insert("Bearer".into());
        *response.body_mut() = Json::Object(fields).to_string().into_bytes();
        response.headers_mut().remove("content-type");
    }
    response
}

/// Converts the error of a request to `url`, with `secret` redacted.
pub(super) fn convert_oauth_error<T>(
    error: RequestTokenError<RequestError, StandardErrorResponse<T>>,
    url: &Url,
    secret: &str,
) -> RequestError
where
    T: ErrorResponseType + std::fmt::Display + 'static,
{
    match error {
        RequestTokenError::Request(request_error) => request_error,
        RequestTokenError::ServerResponse(response) => {
            let description = format_excerpt(&redact_secrets(&response.to_string(), [secret]), 400);
            let hint = if secret.is_empty() {
                "check client_id, tenant_id and scopes, and that the application allows this login_flow"
            } else {
                "check client_id, client_secret (its value, not its id; secrets also expire), tenant_id and scopes"
            };
            Error::new(ErrorKind::Authentication, format!("the login was refused: {description}"))
                .with_hint(hint)
                .into()
        }
        // The token response was truncated in transit.
        RequestTokenError::Parse(cause, _) if cause.inner().is_eof() => {
            RequestError::from_malformed_response("the token is incomplete")
        }
        RequestTokenError::Parse(..) | RequestTokenError::Other(_) => {
            let address = format!("{}{}", url.origin().ascii_serialization(), url.path());
            Error::new(
                ErrorKind::Authentication,
                format!("{address} did not answer as an OAuth endpoint does"),
            )
            .with_hint("check token_url and tenant_id; redirects are not followed")
            .into()
        }
    }
}

pub(super) async fn discover_endpoints(
    http_clients: &HttpClients,
    endpoints: &OAuthEndpoints,
) -> Result<ResolvedEndpoints, RequestError> {
    #[derive(Deserialize)]
    struct OpenIdConfiguration {
        token_endpoint: String,
        authorization_endpoint: Option<String>,
        device_authorization_endpoint: Option<String>,
    }

    let (url, fallback_url) = match endpoints {
        OAuthEndpoints::Resolved(resolved) => return Ok(ResolvedEndpoints::clone(resolved)),
        OAuthEndpoints::Discovered { url, fallback_url } => (url, fallback_url),
    };
    let mut document: Option<OpenIdConfiguration> = None;
    for url in [url].into_iter().chain(fallback_url.as_deref()) {
        let response = send_to_provider(http_clients.build_request(Method::GET, url.clone())?).await?;
        document = serde_json::from_slice(response.body()).ok();
        if document.is_some() {
            break;
        }
    }
    let document = document.ok_or_else(|| {
        let key = if fallback_url.is_some() { "authority_url" } else { "discovery_url" };
        Error::invalid_config(format!("{key} does not lead to an OpenID configuration"))
            .with_hint("set discovery_url to the URL of the provider's /.well-known/openid-configuration")
    })?;
    let parse_endpoint = |url: String| parse_url("an endpoint of the identity provider", &url);
    Ok(ResolvedEndpoints {
        token: parse_endpoint(document.token_endpoint)?,
        authorize: document.authorization_endpoint.map(parse_endpoint).transpose()?,
        device: document.device_authorization_endpoint.map(parse_endpoint).transpose()?,
    })
}
