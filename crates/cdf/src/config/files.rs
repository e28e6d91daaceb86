//! Finds settings in `config.toml`, `.env` and the environment, as the keys of the `[cognite]` table.
//!
//! The parsers' own messages quote the offending text, which may be a secret, so only positions are passed on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cdfsql_common::{EncodingError, decode_text};
use itertools::Itertools;
use secrecy::SecretString;

use super::dotenv;
use crate::{Error, Result};

pub(super) type Settings = BTreeMap<String, SecretString>;

/// Each key, and the Cognite Toolkit's variable for it.
pub(super) const SETTING_VARIABLES: [(&str, &str); 16] = [
    ("project", "CDF_PROJECT"),
    ("cdf_cluster", "CDF_CLUSTER"),
    ("base_url", "CDF_URL"),
    ("login_flow", "LOGIN_FLOW"),
    ("provider", "PROVIDER"),
    ("token", "CDF_TOKEN"),
    ("tenant_id", "IDP_TENANT_ID"),
    ("client_id", "IDP_CLIENT_ID"),
    ("client_secret", "IDP_CLIENT_SECRET"),
    ("token_url", "IDP_TOKEN_URL"),
    ("scopes", "IDP_SCOPES"),
    ("audience", "IDP_AUDIENCE"),
    ("authority_url", "IDP_AUTHORITY_URL"),
    ("discovery_url", "IDP_DISCOVERY_URL"),
    ("timeout", "CDF_CLIENT_TIMEOUT"),
    ("retry_time", "CDFSQL_RETRY_TIME"),
];

pub(super) fn read_environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// Finds `.env` in `directory` or, with `search_parent`, in its parent, as the Toolkit does.
pub(super) fn find_dotenv_file(directory: &Path, search_parent: bool) -> Option<PathBuf> {
    // Another user could redirect the credentials with a file in a shared parent such as /tmp.
    let parent = Some(directory.join("..")).filter(|parent| search_parent && !is_world_writable(parent));
    // Python virtual environments are often directories named .env.
    [directory.to_owned()]
        .into_iter()
        .chain(parent)
        .map(|directory| directory.join(".env"))
        .find(|path| path.is_file())
}

#[cfg(unix)]
fn is_world_writable(directory: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    directory.metadata().is_ok_and(|metadata| metadata.mode() & 0o002 != 0)
}

#[cfg(not(unix))]
fn is_world_writable(_directory: &Path) -> bool {
    false
}

/// Whether `path` is named like `.env`, `prod.env` or `.env.local`.
fn has_dotenv_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    !name.ends_with(".toml") && name.split(['.', '-', '_']).any(|segment| segment == "env")
}

/// Reads a file with the parser that its name selects. `environment` is for `${NAME}` in a `.env` file.
pub(super) fn read_settings_file(path: &Path, environment: &BTreeMap<String, String>) -> Result<Settings> {
    let decode = |bytes: Vec<u8>| {
        decode_text(&bytes).map_err(|error| Error::invalid_config(error).with_hint(EncodingError::HINT))
    };
    let text = (std::fs::read(path).map_err(Error::invalid_config).and_then(decode))
        .map_err(|error| error.with_context(format_args!("cannot read {}", path.display())))?;
    if text.lines().any(|line| line.trim_end().contains('\r')) {
        return Err(Error::invalid_config("a line ends in a lone carriage return")
            .with_hint("save the file with LF or CRLF line ends")
            .with_context(path.display()));
    }
    let settings = if has_dotenv_name(path) {
        parse_dotenv(&text, environment)
    } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        parse_toml(&text)
    } else {
        parse_toml(&text).map_err(|error| {
            error.with_note("the file is read as TOML; name it NAME.env to read it as a .env file")
        })
    };
    settings.map_err(|error| error.with_context(path.display()))
}

pub(super) fn parse_toml(text: &str) -> Result<Settings> {
    let document: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = get_line_number(text, error.span().map_or(0, |span| span.start));
        Error::invalid_config(format!("line {line} is not valid TOML")).with_hint(
            "write each setting once, as key = \"value\" in straight quotes, or key = 'value' if it has a \
             backslash; retype the line if it was pasted, since it may hold invisible characters",
        )
    })?;
    let table = document
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case("cognite"))
        .and_then(|(_, table)| table.as_table())
        .ok_or_else(|| {
            Error::invalid_config("there is no [cognite] table")
                .with_hint("put the line [cognite] above the settings")
        })?;
    let setting = |(key, value): (&String, &toml::Value)| {
        let text = match value {
            toml::Value::String(text) => text.clone(),
            toml::Value::Array(items) => items.iter().filter_map(toml::Value::as_str).join(","),
            other => other.to_string(),
        };
        (key.clone(), text.into())
    };
    Ok(table.iter().map(setting).collect())
}

fn parse_dotenv(text: &str, environment: &BTreeMap<String, String>) -> Result<Settings> {
    let (variables, invalid_ranges) = dotenv::parse_variables(text, environment);
    // Other programs share the file, so only an invalid entry that names one of our variables is an error.
    for range in invalid_ranges {
        let entry = text[range.clone()].to_uppercase();
        if SETTING_VARIABLES.iter().any(|(_, variable)| entry.contains(variable)) {
            let message = format!("line {} cannot be read", get_line_number(text, range.start));
            return Err(Error::invalid_config(message)
                .with_hint("write NAME=value, and close each quote that starts a value"));
        }
    }
    Ok(from_variables(variables))
}

pub(super) fn from_variables(variables: impl IntoIterator<Item = (String, String)>) -> Settings {
    let setting = |(name, value): (String, String)| {
        let (key, _) = SETTING_VARIABLES.iter().find(|(_, variable)| variable.eq_ignore_ascii_case(&name))?;
        (!value.trim().is_empty()).then(|| (key.to_string(), value.into()))
    };
    variables.into_iter().filter_map(setting).collect()
}

fn get_line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
