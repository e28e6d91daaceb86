//! Acquires and renews bearer tokens.

mod browser;
mod flows;
mod provider;
mod token_cache;
mod token_set;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use self::token_set::TokenSet;
use crate::config::Credentials;
use crate::http::connection_pool::HttpClients;
use crate::http::request_error::{RequestError, RetryClass};
use crate::{Config, Error, ErrorKind, TokenCallback, tasks};

/// A callback does not say how long its token lasts, but renews it itself before it expires.
const CALLBACK_LIFETIME: Duration = Duration::from_secs(20);
/// Requests within this time of a rejected authentication share its error instead of retrying.
const ERROR_CACHE_DURATION: Duration = Duration::from_secs(1);

pub(crate) struct TokenProvider {
    config: Config,
    http_clients: Arc<HttpClients>,
    state: Mutex<ProviderState>,
}

#[derive(Default)]
struct ProviderState {
    tokens: Option<TokenSet>,
    /// The last error, and the time until which callers share it.
    last_error: Option<(Instant, RequestError)>,
}

impl TokenProvider {
    pub fn new(config: Config, http_clients: Arc<HttpClients>) -> Self {
        Self { config, http_clients, state: Mutex::default() }
    }

    /// Returns a valid token, authenticating if necessary. Concurrent callers share one authentication.
    pub async fn get_token(&self) -> Result<SecretString, RequestError> {
        let requested_at = Instant::now();
        let mut state = self.state.lock().await;
        if let Some(tokens) = state.tokens.as_ref().filter(|tokens| tokens.is_valid()) {
            return Ok(tokens.access.clone());
        }
        if let Some((_, error)) = state.last_error.as_ref().filter(|(until, _)| requested_at < *until) {
            return Err(error.clone());
        }
        match self.acquire_tokens(state.tokens.as_ref()).await {
            Ok(tokens) => Ok(state.tokens.insert(tokens).access.clone()),
            Err(error) => {
                let cache_duration = if error.retry_class == RetryClass::Permanent {
                    ERROR_CACHE_DURATION
                } else {
                    Duration::ZERO
                };
                state.last_error = Some((Instant::now() + cache_duration, error.clone()));
                Err(error)
            }
        }
    }

    /// Invalidates a token that CDF rejected. Returns whether another one can be acquired.
    pub async fn invalidate_token(&self, token: &SecretString) -> bool {
        let mut state = self.state.lock().await;
        if let Some(tokens) =
            state.tokens.as_mut().filter(|tokens| tokens.access.expose_secret() == token.expose_secret())
        {
            tokens.renew_at = SystemTime::UNIX_EPOCH;
        }
        !matches!(self.config.credentials, Credentials::Token(_))
    }

    async fn acquire_tokens(&self, previous: Option<&TokenSet>) -> Result<TokenSet, RequestError> {
        match &self.config.credentials {
            Credentials::Token(token) => Ok(TokenSet::new(token.clone(), None, CALLBACK_LIFETIME)),
            Credentials::Callback(callback) => Ok(call_token_callback(Arc::clone(callback)).await?),
            Credentials::ClientSecret { oauth_client, secret, token_url } => {
                flows::run_client_credentials_flow(&self.http_clients, oauth_client, secret, token_url).await
            }
            Credentials::Interactive(oauth_client, endpoints)
            | Credentials::DeviceCode(oauth_client, endpoints) => {
                flows::authenticate_interactively(
                    &self.http_clients,
                    &self.config,
                    oauth_client,
                    endpoints,
                    previous,
                )
                .await
            }
        }
    }
}

async fn call_token_callback(callback: TokenCallback) -> Result<TokenSet, Error> {
    let token = tasks::run_blocking(move || callback()).await?.map_err(|reason| {
        Error::new(ErrorKind::Authentication, format!("the given client has no token: {reason}"))
    })?;
    Ok(TokenSet::new(token.strip_prefix("Bearer ").unwrap_or(&token).into(), None, CALLBACK_LIFETIME))
}
