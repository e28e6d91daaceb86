//! Clients of CDF projects, each with its cached data models.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use cdfsql_cdf::{Client, Config, ExposeSecret, SecretString};
use cdfsql_store::Snapshot;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;

use crate::schema_source::{DataModelSource, RawCache};
use crate::shared_future::{SharedFuture, has_failed, spawn_shared};
use crate::{Error, ErrorKind, Result};

/// Clients are cached for their tokens and data models. This bounds the entries of rotated secrets.
const MAX_CACHED_CLIENTS: u64 = 256;

pub(crate) type ConnectionSettings = BTreeMap<String, SecretString>;

/// A client for one project with one set of credentials.
pub(crate) struct Project {
    pub client: Client,
    /// The values of the secret scope that the credentials came from, to redact from error messages.
    pub secrets: Vec<SecretString>,
    pub raw_cache: Arc<RawCache>,
    models: Mutex<Option<(Instant, SharedFuture<DataModelSource>)>>,
}

impl Project {
    pub fn new(config: Config, secrets: Vec<SecretString>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            client: Client::new(config)?,
            secrets,
            raw_cache: Arc::default(),
            models: Mutex::default(),
        }))
    }

    /// Returns the models and the time of their request. Reloads them if `is_usable` rejects that time.
    pub async fn load_models(
        &self,
        is_usable: impl FnOnce(Instant) -> bool,
    ) -> Result<(Instant, Arc<DataModelSource>)> {
        let (requested_at, models) = {
            let mut cache = self.models.lock();
            cache.take_if(|(requested_at, models)| !is_usable(*requested_at) || has_failed(models));
            let request_models = || {
                let client = self.client.clone();
                (
                    Instant::now(),
                    spawn_shared(async move {
                        Ok(DataModelSource::new(client.list_data_models().await?, client))
                    }),
                )
            };
            cache.get_or_insert_with(request_models).clone()
        };
        Ok((requested_at, models.await?))
    }

    pub fn invalidate_models(&self) {
        *self.models.lock() = None;
    }
}

/// The projects of secret scopes and connection arguments, by their settings and secrets.
pub(crate) struct ClientCache(Cache<Vec<(String, String)>, Arc<Project>>);

impl Default for ClientCache {
    fn default() -> Self {
        Self(Cache::builder().max_capacity(MAX_CACHED_CLIENTS).eviction_policy(EvictionPolicy::lru()).build())
    }
}

impl ClientCache {
    pub fn get_or_create_project(
        &self,
        settings: ConnectionSettings,
        secrets: Vec<SecretString>,
    ) -> Result<Arc<Project>> {
        let exposed = settings.iter().map(|(key, value)| (key.as_str(), value));
        let cache_key = (exposed.chain(secrets.iter().map(|value| ("", value))))
            .map(|(key, value)| (key.to_owned(), value.expose_secret().to_owned()))
            .collect();
        let create_project = || {
            // Incomplete stored credentials fail the statement; they are no configuration error of the process.
            let to_credentials_error =
                |error| redact_secrets(Error::from(error), &secrets).with_kind(ErrorKind::CdfAuthentication);
            Project::new(Config::from_keys(settings).map_err(to_credentials_error)?, secrets)
        };
        self.0.try_get_with(cache_key, create_project).map_err(Arc::unwrap_or_clone)
    }
}

/// Redacts `secrets` where CDF, an identity provider or a DNS resolver has echoed them in `error`.
pub(crate) fn redact_secrets(error: Error, secrets: &[SecretString]) -> Error {
    error.map_message(|text| {
        cdfsql_common::redact_secrets(text, secrets.iter().map(ExposeSecret::expose_secret))
    })
}

/// Decrypts the connection settings in the secret scope `scope`, without checking privileges.
pub(crate) fn read_scope_settings(snapshot: &Snapshot, scope: &str) -> Result<ConnectionSettings> {
    Ok(snapshot
        .decrypt_secrets(scope)?
        .into_iter()
        .map(|(key, value)| (normalize_key(&key), value))
        .collect())
}

/// Azure Key Vault allows hyphens in a key name, but no underscores.
pub(crate) fn normalize_key(key: &str) -> String {
    key.trim().to_lowercase().replace('-', "_")
}
