//! The address of a CDF project and the credentials for it.

mod credentials;
mod dotenv;
mod files;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use url::Url;

pub(crate) use self::credentials::{Credentials, OAuthClient, OAuthEndpoints, ResolvedEndpoints};
pub use self::credentials::{TokenCallback, TokenCipher};
use self::files::{SETTING_VARIABLES, Settings};
use self::settings::{NormalizedSettings, find_cluster_host};
pub(crate) use self::settings::{is_loopback, parse_url};
use crate::{Error, Result};

/// The settings that a table function accepts as arguments, in positional order. The last is optional.
pub const CONNECTION_PARAMETERS: [&str; 6] =
    ["client_id", "client_secret", "tenant_id", "cdf_cluster", "project", "base_url"];

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_RETRY_TIME: Duration = Duration::from_secs(30);

/// Shows the user how to authenticate. It must not block.
pub type PromptCallback = Arc<dyn Fn(&LoginPrompt) + Send + Sync>;

/// What the user must do to complete an interactive flow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoginPrompt {
    /// The URL to open in a browser.
    pub url: String,
    /// The user code to enter at `url`, in the device code flow.
    pub code: Option<String>,
}

/// Validated connection settings for one project.
#[derive(Clone)]
pub struct Config {
    project: String,
    project_key: Option<String>,
    /// The public host of the project's cluster.
    cluster_host: Option<String>,
    pub(crate) base_url: Url,
    pub(crate) credentials: Credentials,
    /// The connect and read timeout of one request.
    pub(crate) timeout: Duration,
    /// How long a failing request is retried.
    pub(crate) retry_time: Duration,
    pub(crate) token_cache: Option<(PathBuf, Arc<dyn TokenCipher>)>,
    pub(crate) prompt: Option<PromptCallback>,
    pub(crate) max_concurrency: Option<usize>,
    settings: Settings,
}

impl Config {
    /// Uses the first of: `explicit`, the file that `CDFSQL_CONFIG` names, the Cognite Toolkit's variables
    /// (the environment overrides `./.env`), `./config.toml`, and `../.env`.
    pub fn discover_required(explicit: Option<&Path>) -> Result<Config> {
        Self::discover_optional(explicit)?.ok_or_else(|| {
            Error::invalid_config("no connection to CDF is configured").with_hint(
                "pass --config FILE, put a config.toml or .env in this directory, or set CDF_PROJECT and the \
                 Toolkit's other variables; `cdfsql demo` needs none",
            )
        })
    }

    /// Like [`Config::discover_required`], but returns `None` if there are no settings.
    pub fn discover_optional(explicit: Option<&Path>) -> Result<Option<Config>> {
        Self::discover_in(explicit, Path::new(""), files::read_environment())
    }

    /// Like [`Config::discover_optional`], in `directory` and with the environment `variables`.
    fn discover_in(
        explicit: Option<&Path>,
        directory: &Path,
        variables: BTreeMap<String, String>,
    ) -> Result<Option<Config>> {
        let configured_path = variables.get("CDFSQL_CONFIG").filter(|path| !path.is_empty()).map(Path::new);
        if let Some(path) = explicit.or(configured_path) {
            return Self::from_file(&directory.join(path)).map(Some);
        }
        let toml = directory.join("config.toml");
        let mut settings = match files::find_dotenv_file(directory, !toml.is_file()) {
            Some(path) => files::read_settings_file(&path, &variables)?,
            None => Settings::new(),
        };
        settings.extend(files::from_variables(variables));
        if settings.contains_key("project") {
            return Self::from_keys(settings)
                .map(Some)
                .map_err(|error| error.with_context("the environment and .env"));
        }
        if toml.is_file() {
            return Self::from_file(&toml).map(Some);
        }
        let is_partially_configured =
            settings.contains_key("cdf_cluster") || settings.contains_key("base_url");
        is_partially_configured.then(|| Self::from_keys(settings)).transpose()
    }

    /// Reads a file in the `.env` format if its name says so, and otherwise as TOML.
    pub fn from_file(path: &Path) -> Result<Config> {
        Self::from_keys(files::read_settings_file(path, &files::read_environment())?)
            .map_err(|error| error.with_context(path.display()))
    }

    /// Parses a TOML document that has a `[cognite]` table.
    pub fn from_toml(text: &str) -> Result<Config> {
        Self::from_keys(files::parse_toml(text)?)
    }

    /// Builds a configuration from the keys of the `[cognite]` table. Unknown keys are ignored.
    pub fn from_keys(keys: BTreeMap<String, SecretString>) -> Result<Config> {
        Self::from_settings(NormalizedSettings::new(keys), NormalizedSettings::build_credentials)
    }

    /// A connection whose tokens come from the caller, such as a Python `CogniteClient`.
    pub fn from_callback(base_url: &str, project: &str, token: TokenCallback) -> Result<Config> {
        let keys = [("base_url", base_url), ("project", project)];
        let keys = keys.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect();
        Self::from_settings(NormalizedSettings::new(keys), |_| Ok(Credentials::Callback(token)))
    }

    fn from_settings(
        mut normalized: NormalizedSettings,
        credentials: impl FnOnce(&NormalizedSettings) -> Result<Credentials>,
    ) -> Result<Config> {
        Ok(Config {
            project: normalized.get_project()?.to_owned(),
            base_url: normalized.get_base_url()?,
            credentials: credentials(&normalized)?,
            timeout: normalized.get_duration("timeout")?.unwrap_or(DEFAULT_TIMEOUT),
            retry_time: normalized.get_duration("retry_time")?.unwrap_or(DEFAULT_RETRY_TIME),
            project_key: None,
            cluster_host: normalized.get_cluster_host(),
            token_cache: None,
            prompt: None,
            max_concurrency: None,
            settings: {
                normalized.0.retain(|key, _| SETTING_VARIABLES.iter().any(|(known_key, _)| known_key == key));
                normalized.0
            },
        })
    }

    /// Reads the keys of a `config.toml` or `.env` file, without requiring them to be complete.
    pub fn read_keys_from_file(path: impl AsRef<Path>) -> Result<BTreeMap<String, SecretString>> {
        Ok(NormalizedSettings::new(files::read_settings_file(path.as_ref(), &files::read_environment())?).0)
    }

    /// Returns the input for [`Config::from_keys`] that reproduces this value. A callback has no key.
    pub fn to_keys(&self) -> BTreeMap<String, SecretString> {
        self.settings.clone()
    }

    /// The project name.
    pub fn project(&self) -> &str {
        &self.project
    }

    /// The base URL of the API, without a trailing slash.
    pub fn base_url(&self) -> &str {
        self.base_url.as_str().trim_end_matches('/')
    }

    /// Identifies the project by its cluster and name, independently of the credentials and of a private link
    /// or proxy. Without a known cluster, the address of `base_url` takes its place.
    pub fn project_key(&self) -> String {
        self.project_key.clone().unwrap_or_else(|| match &self.cluster_host {
            Some(host) => format!("{host}/{}", self.project),
            None => self.project_address(),
        })
    }

    /// Returns whether `key` names a cluster by its public host, and so is no legacy key of any project.
    pub fn is_cluster_project_key(key: &str) -> bool {
        key.split_once('/').is_some_and(|(host, _)| find_cluster_host(host).as_deref() == Some(host))
    }

    /// Returns whether `key` is an address of this project other than [`Config::project_key`]. Format 1 of the
    /// store identified a project by its address.
    pub fn is_legacy_project_key(&self, key: &str) -> bool {
        let project_key = self.project_key();
        let normalized = key
            .split_once('/')
            .and_then(|(host, project)| Some(format!("{}/{project}", find_cluster_host(host)?)));
        self.project_key.is_none()
            && key != project_key
            && (key == self.project_address() || normalized == Some(project_key))
    }

    pub(crate) fn project_address(&self) -> String {
        let address = self.base_url().split_once("://").map_or("", |(_, address)| address);
        format!("{address}/{}", self.project)
    }

    /// The authentication flow, as a value of the `login_flow` setting.
    pub fn login_flow(&self) -> &'static str {
        match self.credentials {
            Credentials::Token(_) => "token",
            Credentials::Callback(_) => "callback",
            Credentials::ClientSecret { .. } => "client_credentials",
            Credentials::Interactive(..) => "interactive",
            Credentials::DeviceCode(..) => "device_code",
        }
    }

    /// Returns the token URL and the scopes of the client credentials flow, with their defaults applied.
    pub fn get_token_endpoint(&self) -> Option<(&str, &[String])> {
        let Credentials::ClientSecret { oauth_client, token_url, .. } = &self.credentials else {
            return None;
        };
        Some((token_url.as_str(), &oauth_client.scopes))
    }

    /// Sets a stable identity for a project whose address changes, as a simulator's does.
    pub fn with_project_key(mut self, key: impl Into<String>) -> Self {
        self.project_key = Some(key.into());
        self
    }

    /// Caches interactive tokens in `directory`. Client credentials tokens are never written to disk.
    pub fn with_token_cache(mut self, directory: impl Into<PathBuf>, cipher: Arc<dyn TokenCipher>) -> Self {
        self.token_cache = Some((directory.into(), cipher));
        self
    }

    /// Replaces the default prompt, which writes to standard error and opens a browser from a terminal.
    pub fn with_login_prompt(mut self, prompt: PromptCallback) -> Self {
        self.prompt = Some(prompt);
        self
    }

    /// Limits concurrent requests per endpoint class, for processes that share a project's limits.
    pub fn with_max_concurrency(mut self, requests: usize) -> Self {
        self.max_concurrency = Some(requests.max(1));
        self
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("project", &self.project)
            .field("base_url", &self.base_url())
            .field("login_flow", &self.login_flow())
            .finish_non_exhaustive()
    }
}
