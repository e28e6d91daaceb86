//! Caches the tokens of interactive flows between runs, in an encrypted, owner-only file.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cdfsql_common::owner_only::PendingFile;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use super::token_set::TokenSet;
use crate::Config;
use crate::config::{OAuthClient, OAuthEndpoints, TokenCipher};

pub(super) struct TokenCache {
    directory: PathBuf,
    file_name: String,
    cipher: Arc<dyn TokenCipher>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum CacheFile {
    /// `ciphertext` decrypts to the JSON of [`CachedTokens`].
    Encrypted { ciphertext: String },
    /// The format of version 0.1.0, which is encrypted when it is first read.
    Plaintext(CachedTokens),
}

#[derive(Serialize, Deserialize)]
struct CachedTokens {
    access_token: String,
    refresh_token: Option<String>,
    renew_at: SystemTime,
}

impl TokenCache {
    /// Returns `None` if `config` has no token cache.
    ///
    /// The file name hashes every setting that determines where tokens are sent, so that no other
    /// connection can read them.
    pub fn new(config: &Config, oauth_client: &OAuthClient, endpoints: &OAuthEndpoints) -> Option<Self> {
        let (directory, cipher) = config.token_cache.clone()?;
        let issuer = match endpoints {
            OAuthEndpoints::Resolved(resolved) => &resolved.token,
            OAuthEndpoints::Discovered { url, .. } => url,
        };
        let OAuthClient { client_id, scopes, audience } = oauth_client;
        let identity = serde_json::json!([config.base_url(), issuer.as_str(), client_id, scopes, audience]);
        let digest = ring::digest::digest(&ring::digest::SHA256, identity.to_string().as_bytes());
        let file_name = format!("login-{}.json", BASE64_URL_SAFE_NO_PAD.encode(digest));
        Some(Self { directory, file_name, cipher })
    }

    /// Returns `None` for a file that is missing, corrupt or encrypted under another key, which causes a new
    /// authentication.
    pub fn load_tokens(&self) -> Option<TokenSet> {
        let contents = std::fs::read(self.directory.join(&self.file_name)).ok()?;
        let CachedTokens { access_token, refresh_token, renew_at } =
            match serde_json::from_slice(&contents).ok()? {
                CacheFile::Encrypted { ciphertext } => {
                    let json = self.cipher.decrypt_tokens(&self.file_name, &ciphertext).ok()?;
                    serde_json::from_str(json.expose_secret()).ok()?
                }
                CacheFile::Plaintext(cached) => {
                    self.store_cached_tokens(&cached);
                    cached
                }
            };
        Some(TokenSet { access: access_token.into(), refresh: refresh_token.map(Into::into), renew_at })
    }

    pub fn store_tokens(&self, tokens: &TokenSet) {
        self.store_cached_tokens(&CachedTokens {
            access_token: tokens.access.expose_secret().to_owned(),
            refresh_token: tokens.refresh.as_ref().map(|token| token.expose_secret().to_owned()),
            renew_at: tokens.renew_at,
        });
    }

    fn store_cached_tokens(&self, cached: &CachedTokens) {
        let path = self.directory.join(&self.file_name);
        let write_file = || -> io::Result<()> {
            let ciphertext =
                self.cipher.encrypt_tokens(&self.file_name, &serde_json::to_string(cached)?.into())?;
            let file = PendingFile::new(&path)?;
            file.as_file().write_all(&serde_json::to_vec(&CacheFile::Encrypted { ciphertext })?)?;
            file.commit_replacing()
        };
        if let Err(error) = write_file() {
            tracing::warn!(%error, path = %path.display(), "cannot write the token cache");
        }
    }
}
