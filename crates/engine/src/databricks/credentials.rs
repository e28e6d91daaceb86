//! Which connection settings a Databricks secret scope holds, and whose credentials a UDF call uses.

use std::collections::BTreeMap;

use crate::{Error, ErrorKind, Result};

/// Connection settings by their key in the `[cognite]` table.
pub type Settings = BTreeMap<String, String>;

const SECRET_SETTINGS: [&str; 2] = ["client_secret", "token"];
const PUBLIC_SETTINGS: [&str; 10] = [
    "client_id",
    "tenant_id",
    "cdf_cluster",
    "project",
    "base_url",
    "token_url",
    "scopes",
    "audience",
    "provider",
    "authority_url",
];
/// What the caller of a `_udtf` function must pass.
pub const CALLER_SETTINGS: [&str; 2] = ["client_id", "client_secret"];
/// Saved queries pass the first key of each pair to `SECRET()`, which fails if it is missing. Any of the
/// other keys makes its value irrelevant.
const OVERRIDDEN_SETTINGS: [(&str, &[&str]); 2] =
    [("tenant_id", &["token_url", "provider"]), ("cdf_cluster", &["scopes", "provider"])];
/// Databricks redacts secret values in results, so this must not be a word that data may contain.
const PLACEHOLDER: &str = "cdfsql-placeholder";

/// Returns the setting that the scope key `key` holds. Azure Key Vault allows `-` but not `_` in a key.
pub fn get_scope_setting(key: &str) -> Option<&'static str> {
    let key = key.to_lowercase().replace('-', "_");
    SECRET_SETTINGS.into_iter().chain(PUBLIC_SETTINGS).find(|setting| *setting == key)
}

/// Returns whether `setting` must reach a UDF only through `SECRET()`.
pub fn is_secret_setting(setting: &str) -> bool {
    SECRET_SETTINGS.contains(&setting)
}

/// Returns the contents of a new scope for a connection's `settings`, or `None` if its credentials expire.
pub fn build_scope_contents(mut settings: Settings) -> Option<Settings> {
    settings.retain(|key, _| get_scope_setting(key).is_some());
    for (key, overriding_keys) in OVERRIDDEN_SETTINGS {
        if overriding_keys.iter().any(|key| settings.contains_key(*key)) {
            settings.entry(key.to_owned()).or_insert_with(|| PLACEHOLDER.to_owned());
        }
    }
    settings.contains_key("client_secret").then_some(settings)
}

/// Returns the `settings` that may be written into a definition: no secret and no placeholder.
pub fn select_public_settings(mut settings: Settings) -> Settings {
    settings.retain(|key, value| PUBLIC_SETTINGS.contains(&key.as_str()) && !is_placeholder(key, value));
    settings
}

/// Returns the settings of one UDF call. `owner` has those of the registered object, and `caller` the
/// connection arguments of a `_udtf` function, which never uses the owner's credentials.
pub fn resolve_udf_settings(owner: Settings, caller: Option<Settings>) -> Result<Settings> {
    let Some(mut caller) = caller else { return Ok(owner) };
    caller.retain(|key, value| !value.trim().is_empty() && !is_placeholder(key, value));
    if let Some(missing) = CALLER_SETTINGS.iter().find(|key| !caller.contains_key(**key)) {
        let message =
            format!("a _udtf function needs the caller's credentials, but {missing} is NULL or empty");
        return Err(Error::new(ErrorKind::Configuration, message).with_hint(
            "pass client_id => SECRET(scope, 'client_id') and client_secret => SECRET(scope, 'client_secret'), \
             or query the view",
        ));
    }
    let mut defaults = select_public_settings(owner);
    defaults.retain(|key, _| !CALLER_SETTINGS.contains(&key.as_str()));
    // A caller who names another project or tenant must not authenticate at the owner's token URL.
    if caller.iter().any(|(key, value)| defaults.get(key).is_some_and(|default| default != value)) {
        return Ok(caller);
    }
    defaults.extend(caller);
    Ok(defaults)
}

/// Scopes that version 0.1 filled have the value `unused`.
fn is_placeholder(key: &str, value: &str) -> bool {
    OVERRIDDEN_SETTINGS.iter().any(|(name, _)| *name == key) && [PLACEHOLDER, "unused"].contains(&value)
}
