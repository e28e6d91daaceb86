//! The OAuth flows: client credentials, authorization code and device code.

use std::time::Duration;

use oauth2::basic::{BasicClient, BasicTokenResponse};
use oauth2::{
    AuthType, AuthUrl, ClientId, ClientSecret, CsrfToken, DeviceAuthorizationUrl, EndpointNotSet,
    EndpointSet, PkceCodeChallenge, RedirectUrl, RefreshToken, Scope, StandardDeviceAuthorizationResponse,
    TokenResponse, TokenUrl,
};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::browser::{self, RedirectListener};
use super::provider::{ProviderHttpClient, convert_oauth_error, discover_endpoints};
use super::token_cache::TokenCache;
use super::token_set::TokenSet;
use crate::config::{Credentials, OAuthClient, OAuthEndpoints, ResolvedEndpoints};
use crate::http::connection_pool::HttpClients;
use crate::http::request_error::{RequestError, RetryClass};
use crate::{Config, Error, LoginPrompt};

/// Used if the provider omits `expires_in`. A token that expires sooner is replaced on its first 401.
const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_secs(3600);

type Client = BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

fn build_client(oauth_client: &OAuthClient, token_url: &Url) -> Client {
    BasicClient::new(ClientId::new(oauth_client.client_id.clone()))
        .set_auth_type(AuthType::RequestBody)
        .set_token_uri(TokenUrl::from_url(token_url.clone()))
}

fn to_token_set(response: BasicTokenResponse) -> TokenSet {
    let refresh = response.refresh_token().map(|token| token.secret().as_str().into());
    TokenSet::new(
        response.access_token().secret().as_str().into(),
        refresh,
        response.expires_in().unwrap_or(DEFAULT_TOKEN_LIFETIME),
    )
}

pub(super) async fn run_client_credentials_flow(
    http_clients: &HttpClients,
    oauth_client: &OAuthClient,
    secret: &SecretString,
    token_url: &Url,
) -> Result<TokenSet, RequestError> {
    let secret = secret.expose_secret();
    let client =
        build_client(oauth_client, token_url).set_client_secret(ClientSecret::new(secret.to_owned()));
    let mut request =
        client.exchange_client_credentials().add_scopes(oauth_client.scopes.iter().cloned().map(Scope::new));
    if let Some(audience) = &oauth_client.audience {
        request = request.add_extra_param("audience", audience);
    }
    request
        .request_async(&ProviderHttpClient(http_clients))
        .await
        .map(to_token_set)
        .map_err(|error| convert_oauth_error(error, token_url, secret))
}

/// Prompts the user only if neither a cached access token nor a refresh token is usable.
pub(super) async fn authenticate_interactively(
    http_clients: &HttpClients,
    config: &Config,
    oauth_client: &OAuthClient,
    endpoints: &OAuthEndpoints,
    previous: Option<&TokenSet>,
) -> Result<TokenSet, RequestError> {
    let token_cache = TokenCache::new(config, oauth_client, endpoints);
    // Another process may have refreshed the tokens, so the cache takes precedence over `previous`.
    let refresh = match token_cache.as_ref().and_then(TokenCache::load_tokens) {
        Some(tokens)
            if tokens.is_valid()
                && previous
                    .is_none_or(|used| used.access.expose_secret() != tokens.access.expose_secret()) =>
        {
            return Ok(tokens);
        }
        Some(tokens) => tokens.refresh,
        None => previous.and_then(|tokens| tokens.refresh.clone()),
    };
    let flow = InteractiveFlow {
        http_clients,
        config,
        oauth_client,
        endpoints: discover_endpoints(http_clients, endpoints).await?,
    };
    let tokens = match flow.refresh_tokens(refresh).await? {
        Some(tokens) => tokens,
        None if matches!(config.credentials, Credentials::DeviceCode(..)) => {
            flow.run_device_code_flow().await?
        }
        None => flow.run_authorization_code_flow().await?,
    };
    if let Some(token_cache) = token_cache {
        token_cache.store_tokens(&tokens);
    }
    Ok(tokens)
}

struct InteractiveFlow<'a> {
    http_clients: &'a HttpClients,
    config: &'a Config,
    oauth_client: &'a OAuthClient,
    endpoints: ResolvedEndpoints,
}

impl InteractiveFlow<'_> {
    fn build_client(&self) -> Client {
        build_client(self.oauth_client, &self.endpoints.token)
    }

    /// `offline_access` asks for a refresh token.
    fn get_scopes(&self) -> Vec<Scope> {
        let others =
            self.oauth_client.scopes.iter().map(String::as_str).filter(|scope| *scope != "offline_access");
        others.chain(["offline_access"]).map(|scope| Scope::new(scope.to_owned())).collect()
    }

    fn require_endpoint(&self, url: &Option<Url>) -> Result<Url, Error> {
        url.clone().ok_or_else(|| {
            Error::invalid_config(format!(
                "the identity provider does not offer the {} login",
                self.config.login_flow()
            ))
        })
    }

    fn show_prompt(&self, url: &str, code: Option<&str>) {
        let prompt = LoginPrompt { url: url.to_owned(), code: code.map(str::to_owned) };
        match &self.config.prompt {
            Some(show) => show(&prompt),
            None => browser::show_prompt(&prompt),
        }
    }

    /// Returns `None` if there is no refresh token, or the provider rejects it.
    async fn refresh_tokens(&self, token: Option<SecretString>) -> Result<Option<TokenSet>, RequestError> {
        let Some(token) = token else { return Ok(None) };
        let (client, refresh) = (self.build_client(), RefreshToken::new(token.expose_secret().to_owned()));
        let request = client.exchange_refresh_token(&refresh).add_scopes(self.get_scopes());
        match request.request_async(&ProviderHttpClient(self.http_clients)).await.map(to_token_set) {
            Ok(tokens) => Ok(Some(TokenSet { refresh: tokens.refresh.or(Some(token)), ..tokens })),
            Err(error) => match convert_oauth_error(error, &self.endpoints.token, token.expose_secret()) {
                request_error if request_error.retry_class == RetryClass::Permanent => Ok(None),
                request_error => Err(request_error),
            },
        }
    }

    async fn run_authorization_code_flow(&self) -> Result<TokenSet, RequestError> {
        let redirect = RedirectListener::bind_loopback().await?;
        let client = self
            .build_client()
            .set_auth_uri(AuthUrl::from_url(self.require_endpoint(&self.endpoints.authorize)?))
            .set_redirect_uri(RedirectUrl::new(redirect.get_redirect_url()).map_err(Error::invalid_config)?);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let mut request = client
            .authorize_url(CsrfToken::new_random)
            .add_scopes(self.get_scopes())
            .set_pkce_challenge(challenge);
        if let Some(audience) = &self.oauth_client.audience {
            request = request.add_extra_param("audience", audience);
        }
        let (url, state) = request.url();
        self.show_prompt(url.as_str(), None);
        let code = redirect.wait_for_code(&state).await?;
        let provider = ProviderHttpClient(self.http_clients);
        let response = client.exchange_code(code).set_pkce_verifier(verifier).request_async(&provider).await;
        response.map(to_token_set).map_err(|error| convert_oauth_error(error, &self.endpoints.token, ""))
    }

    async fn run_device_code_flow(&self) -> Result<TokenSet, RequestError> {
        let url = self.require_endpoint(&self.endpoints.device)?;
        let client =
            self.build_client().set_device_authorization_url(DeviceAuthorizationUrl::from_url(url.clone()));
        let mut request = client.exchange_device_code().add_scopes(self.get_scopes());
        if let Some(audience) = &self.oauth_client.audience {
            request = request.add_extra_param("audience", audience);
        }
        let provider = ProviderHttpClient(self.http_clients);
        let device: StandardDeviceAuthorizationResponse =
            request.request_async(&provider).await.map_err(|error| convert_oauth_error(error, &url, ""))?;
        self.show_prompt(device.verification_uri().url().as_str(), Some(device.user_code().secret()));
        let response = client
            .exchange_device_access_token(&device)
            .request_async(&provider, tokio::time::sleep, None)
            .await;
        response.map(to_token_set).map_err(|error| convert_oauth_error(error, &self.endpoints.token, ""))
    }
}
