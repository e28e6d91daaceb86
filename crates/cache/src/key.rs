//! Identifies copies. The credentials are part of every key, so no copy is served to other credentials.

use cdfsql_cdf::{Config, ExposeSecret, InstanceSource};
use itertools::Itertools;
use serde_json::json;

use crate::{Error, Result};

/// Settings that do not affect which rows are returned.
const IGNORED_SETTINGS: [&str; 2] = ["timeout", "retry_time"];

/// A digest of the credentials, then one of the view and the instance kind.
/// It also names the copy's directory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CopyKey(pub String);

impl CopyKey {
    pub fn new(config: &Config, source: &InstanceSource) -> Result<Self> {
        let view = source.view.as_ref().ok_or(Error::NotAView)?;
        let view_digest = compute_scoped_digest(config, &json!([view.id, source.kind]).to_string());
        Ok(Self(Self::format_prefix(config) + &view_digest))
    }

    /// Returns the key of the decoded base file of this copy, in the memory cache.
    pub fn to_file_key(&self) -> Self {
        Self(format!("{}/file", self.0))
    }

    /// Returns the start of every key of `config`.
    pub fn format_prefix(config: &Config) -> String {
        compute_scoped_digest(config, "") + "-"
    }
}

/// Returns a digest of `subject` that differs between projects and between credentials.
pub(crate) fn compute_scoped_digest(config: &Config, subject: &str) -> String {
    let settings = config.to_keys();
    let settings = settings.iter().filter(|(name, _)| !IGNORED_SETTINGS.contains(&name.as_str()));
    let settings = settings.map(|(name, value)| (name, value.expose_secret())).collect_vec();
    let input = json!([config.base_url(), config.project(), settings, subject]).to_string();
    let digest = ring::digest::digest(&ring::digest::SHA256, input.as_bytes());
    digest.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).join("")
}

/// Returns whether `config` alone determines the caller. A callback or an interactive flow can yield anyone.
pub(crate) fn determines_identity(config: &Config) -> bool {
    matches!(config.login_flow(), "token" | "client_credentials")
}
