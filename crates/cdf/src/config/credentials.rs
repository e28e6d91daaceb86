//! The ways to authenticate, with their parameters.

use std::io;
use std::sync::Arc;

use secrecy::SecretString;
use url::Url;

/// Returns a current bearer token or an error message. It may block, and is called every few seconds.
pub type TokenCallback = Arc<dyn Fn() -> Result<String, String> + Send + Sync>;

/// Encrypts the token cache. `file_name` must be authenticated, so that a ciphertext cannot be copied to
/// the cache of a connection with another host.
pub trait TokenCipher: Send + Sync {
    /// Returns the ciphertext of `plaintext`.
    fn encrypt_tokens(&self, file_name: &str, plaintext: &SecretString) -> io::Result<String>;
    /// Reverses [`Self::encrypt_tokens`].
    fn decrypt_tokens(&self, file_name: &str, ciphertext: &str) -> io::Result<SecretString>;
}

#[derive(Clone)]
pub(crate) enum Credentials {
    Token(SecretString),
    Callback(TokenCallback),
    ClientSecret { oauth_client: OAuthClient, secret: SecretString, token_url: Url },
    Interactive(OAuthClient, OAuthEndpoints),
    DeviceCode(OAuthClient, OAuthEndpoints),
}

#[derive(Clone)]
pub(crate) struct OAuthClient {
    pub client_id: String,
    pub scopes: Vec<String>,
    pub audience: Option<String>,
}

#[derive(Clone)]
pub(crate) enum OAuthEndpoints {
    Resolved(Box<ResolvedEndpoints>),
    /// Listed in the OpenID configuration at `url`, or else in the one at `fallback_url`.
    Discovered {
        url: Url,
        fallback_url: Option<Box<Url>>,
    },
}

#[derive(Clone)]
pub(crate) struct ResolvedEndpoints {
    pub token: Url,
    pub authorize: Option<Url>,
    pub device: Option<Url>,
}
