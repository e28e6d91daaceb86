//! Keeps the tokens of interactive flows in the home directory, encrypted under the store's master key.

use std::io;
use std::sync::Arc;

use cdfsql_cdf::{Config, SecretString, TokenCipher};
use cdfsql_store::Store;

const TOKEN_CACHE_DIRECTORY: &str = "logins";

/// Returns `config` with a token cache in the home directory of `store`.
pub fn enable_token_cache(config: Config, store: &Store) -> Config {
    let directory = store.home_directory().join(TOKEN_CACHE_DIRECTORY);
    config.with_token_cache(directory, Arc::new(MasterKeyCipher(store.clone())))
}

struct MasterKeyCipher(Store);

impl TokenCipher for MasterKeyCipher {
    fn encrypt_tokens(&self, file_name: &str, plaintext: &SecretString) -> io::Result<String> {
        self.0.encrypt_value(file_name, plaintext).map_err(io::Error::other)
    }

    fn decrypt_tokens(&self, file_name: &str, ciphertext: &str) -> io::Result<SecretString> {
        self.0.decrypt_value(file_name, ciphertext).map_err(io::Error::other)
    }
}
