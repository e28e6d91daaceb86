//! A connection's settings: the engine's, which affect results, and PostgreSQL's, which drivers expect.

use std::collections::BTreeMap;
use std::sync::Arc;

use cdfsql_engine::{Dialect, SERIES_SCHEMA, SETTINGS, Session, quote_identifier};
use parking_lot::Mutex;

use crate::error::{SqlError, SqlResult, code};

pub(crate) const SERVER_VERSION: &str = concat!("16.0 (cdfsql ", env!("CARGO_PKG_VERSION"), ")");
/// The `application_name` of Power BI, which has no lists and shifts times by the viewer's zone.
const POWER_BI: &str = "Mashup Engine";
const MAX_SETTINGS: usize = 1000;
const MAX_SETTING_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
enum SettingPolicy {
    /// Any value is stored, and has no effect.
    Any,
    /// Only these aliases of the current value are accepted, in lower case without punctuation.
    Only(&'static [&'static str]),
    /// SET succeeds, but SHOW still returns the actual value.
    Ignored,
    Fixed,
}

const POSTGRES_SETTINGS: [(&str, &str, SettingPolicy); 31] = [
    ("application_name", "", SettingPolicy::Any),
    ("bytea_output", "hex", SettingPolicy::Only(&["hex"])),
    // Both mean that nothing is converted. psql asks for the second in the C locale.
    ("client_encoding", "UTF8", SettingPolicy::Only(&["utf8", "unicode", "sqlascii"])),
    ("client_min_messages", "notice", SettingPolicy::Any),
    ("DateStyle", "ISO, MDY", SettingPolicy::Only(&["iso", "isomdy", "isodmy", "isoymd"])),
    ("default_transaction_isolation", "read committed", SettingPolicy::Ignored),
    ("default_transaction_read_only", "off", SettingPolicy::Any),
    ("extra_float_digits", "1", SettingPolicy::Any),
    ("idle_in_transaction_session_timeout", "0", SettingPolicy::Ignored),
    ("in_hot_standby", "off", SettingPolicy::Fixed),
    ("integer_datetimes", "on", SettingPolicy::Fixed),
    ("IntervalStyle", "postgres", SettingPolicy::Only(&["postgres"])),
    ("jit", "off", SettingPolicy::Ignored),
    ("lc_collate", "C", SettingPolicy::Fixed),
    ("lc_ctype", "C", SettingPolicy::Fixed),
    ("lc_messages", "C", SettingPolicy::Ignored),
    ("lc_monetary", "C", SettingPolicy::Ignored),
    ("lock_timeout", "0", SettingPolicy::Any),
    ("max_identifier_length", "255", SettingPolicy::Fixed),
    ("max_index_keys", "32", SettingPolicy::Fixed),
    ("row_security", "on", SettingPolicy::Any),
    ("server_encoding", "UTF8", SettingPolicy::Fixed),
    ("server_version", SERVER_VERSION, SettingPolicy::Fixed),
    ("server_version_num", "160000", SettingPolicy::Fixed),
    ("ssl_renegotiation_limit", "0", SettingPolicy::Ignored),
    ("standard_conforming_strings", "on", SettingPolicy::Only(&["on", "true"])),
    ("synchronize_seqscans", "on", SettingPolicy::Any),
    ("synchronous_commit", "on", SettingPolicy::Any),
    ("transaction_isolation", "read committed", SettingPolicy::Ignored),
    ("transaction_read_only", "off", SettingPolicy::Any),
    ("work_mem", "4MB", SettingPolicy::Any),
];

/// The settings sent in ParameterStatus messages at startup and whenever they change.
pub(crate) const REPORTED: [&str; 11] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "server_encoding",
    "server_version",
    "standard_conforming_strings",
    "TimeZone",
];

pub(crate) struct Settings {
    /// The values in the startup packet, which RESET restores.
    startup_values: Vec<(String, String)>,
    /// By name in lower case. Names with a dot are the client's own.
    values: Mutex<Arc<BTreeMap<String, String>>>,
    pending: Mutex<BTreeMap<String, PendingSetting>>,
}

/// A call of `set_config`. It takes effect after its statement, as a SET would.
pub(crate) struct PendingSetting {
    pub value: Option<String>,
    pub is_local: bool,
}

/// The values of all settings, for a rollback to restore.
pub(crate) struct SettingsSnapshot {
    values: Arc<BTreeMap<String, String>>,
    /// In the order of `SETTINGS`, where `catalog` precedes `schema`, which it resets.
    engine_values: Vec<(&'static str, Option<String>)>,
}

impl Settings {
    pub fn new(
        session: &Session,
        catalog: Option<String>,
        requested: Vec<(String, String)>,
    ) -> SqlResult<Self> {
        let mut startup_values = vec![("dialect".to_owned(), "postgres".to_owned())];
        startup_values.extend(catalog.map(|name| ("catalog".to_owned(), name)));
        if requested.iter().any(|(name, value)| name == "application_name" && value == POWER_BI) {
            startup_values.push(("flat_types".to_owned(), "on".to_owned()));
        }
        startup_values.extend(requested.into_iter().map(|(name, value)| (name.to_lowercase(), value)));
        let settings = Self { startup_values, values: Mutex::default(), pending: Mutex::default() };
        settings.reset_all(session)?;
        Ok(settings)
    }

    pub fn get_value(&self, session: &Session, name: &str) -> Option<String> {
        let name = name.to_lowercase();
        if name == "search_path" {
            return Some(
                get_search_path(session)
                    .iter()
                    .map(|name| quote_identifier(name))
                    .collect::<Vec<_>>()
                    .join(", "),
            );
        }
        let stored = self.values.lock().get(&name).cloned();
        stored
            .or_else(|| find_postgres_setting(&name).map(|(value, _)| value.to_owned()))
            .or_else(|| session.get_setting(&name))
    }

    /// Like `get_value`, but an unknown `name` is an error, and an unset value is empty.
    pub fn require_value(&self, session: &Session, name: &str) -> SqlResult<String> {
        let values = self.list_values(session);
        let is_listed = values.iter().any(|(candidate, _)| candidate == name);
        self.get_value(session, name).or_else(|| is_listed.then(String::new)).ok_or_else(|| {
            let closest =
                cdfsql_common::find_closest_name(name, values.iter().map(|(name, _)| name.as_str()));
            let message = format!("unrecognized configuration parameter \"{name}\"");
            SqlError {
                hint: closest.map(|name| format!("did you mean {name}?")),
                ..SqlError::new(code::UNKNOWN_OBJECT, message)
            }
        })
    }

    /// Whether the current transaction rejects DDL.
    pub fn is_read_only(&self) -> bool {
        let values = self.values.lock();
        let value =
            values.get("transaction_read_only").or_else(|| values.get("default_transaction_read_only"));
        value.is_some_and(|value| ["on", "true", "yes", "1"].contains(&normalize_value(value).as_str()))
    }

    pub fn get_startup_dialect(&self) -> Dialect {
        self.get_startup_value("dialect").and_then(|name| name.parse().ok()).unwrap_or(Dialect::Postgres)
    }

    /// Returns the settings that setting `name` changes, with values that `set_value` restores.
    pub fn get_affected_values(&self, session: &Session, name: &str) -> Vec<(String, Option<String>)> {
        let get_engine_value =
            |name: &str| (name.to_owned(), Some(session.get_setting(name).unwrap_or_default()));
        match name {
            "catalog" => vec![get_engine_value("catalog"), get_engine_value("schema")],
            "search_path" | "schema" => vec![get_engine_value("schema")],
            _ => vec![(
                name.to_owned(),
                self.values.lock().get(name).cloned().or_else(|| session.get_setting(name)),
            )],
        }
    }

    pub fn take_snapshot(&self, session: &Session) -> SettingsSnapshot {
        let engine_values = SETTINGS.iter().map(|(name, _)| (*name, session.get_setting(name))).collect();
        SettingsSnapshot { values: self.values.lock().clone(), engine_values }
    }

    pub fn restore_snapshot(&self, session: &Session, snapshot: &SettingsSnapshot) -> SqlResult<()> {
        *self.values.lock() = snapshot.values.clone();
        for (name, value) in &snapshot.engine_values {
            if session.get_setting(name) != *value {
                session.set_setting(name, value.as_deref().unwrap_or_default())?;
            }
        }
        Ok(())
    }

    pub fn list_values(&self, session: &Session) -> Vec<(String, String)> {
        let builtin_names = POSTGRES_SETTINGS
            .iter()
            .map(|(name, ..)| *name)
            .chain(["search_path"])
            .chain(SETTINGS.map(|(name, _)| name));
        let mut names: Vec<String> = builtin_names.map(|name| get_display_name(name).to_owned()).collect();
        names.extend(self.values.lock().keys().filter(|name| name.contains('.')).cloned());
        names.sort_by_key(|name| name.to_lowercase());
        names
            .into_iter()
            .map(|name| (name.clone(), self.get_value(session, &name).unwrap_or_default()))
            .collect()
    }

    /// Takes a name in lower case. No value means the one from the start of the connection.
    pub fn set_value(&self, session: &Session, name: &str, value: Option<&str>) -> SqlResult<()> {
        let value = value.or_else(|| self.get_startup_value(name));
        match (find_postgres_setting(name).map(|(_, policy)| policy), value) {
            (Some(SettingPolicy::Fixed), _) => {
                Err(SqlError::new(code::READ_ONLY_PARAMETER, format!("{name} cannot be changed")))
            }
            (Some(SettingPolicy::Only(accepted_values)), Some(value))
                if !accepted_values.contains(&normalize_value(value).as_str()) =>
            {
                let supported = self.get_value(session, name).unwrap_or_default();
                let error =
                    SqlError::new(code::INVALID_PARAMETER_VALUE, format!("{name} cannot be \"{value}\""));
                Err(error.with_hint(format!("cdfsql supports only \"{supported}\"")))
            }
            (Some(SettingPolicy::Only(_) | SettingPolicy::Ignored), _) => Ok(()),
            (Some(SettingPolicy::Any), _) => self.store_value(name, value),
            (None, _) if name.contains('.') && session.get_setting(name).is_none() => {
                self.store_value(name, value)
            }
            (None, _) => set_in_engine(session, name, value),
        }
    }

    pub fn reset_all(&self, session: &Session) -> SqlResult<()> {
        SETTINGS.iter().try_for_each(|(name, _)| session.reset_setting(name))?;
        *self.values.lock() = Arc::default();
        self.startup_values.iter().try_for_each(|(name, value)| self.set_value(session, name, Some(value)))
    }

    pub fn add_pending(&self, name: &str, setting: PendingSetting) {
        let mut pending = self.pending.lock();
        // One entry above `MAX_SETTINGS` is enough to fail the statement.
        if pending.len() <= MAX_SETTINGS {
            pending.insert(name.to_lowercase(), setting);
        }
    }

    pub fn take_pending(&self) -> BTreeMap<String, PendingSetting> {
        std::mem::take(&mut self.pending.lock())
    }

    fn get_startup_value(&self, name: &str) -> Option<&str> {
        self.startup_values.iter().rfind(|(candidate, _)| candidate == name).map(|(_, value)| value.as_str())
    }

    fn store_value(&self, name: &str, value: Option<&str>) -> SqlResult<()> {
        let mut values = self.values.lock();
        let values = Arc::make_mut(&mut values);
        match value {
            Some(value) if name.len() + value.len() > MAX_SETTING_BYTES => {
                let message =
                    format!("a setting's name and value may have at most {MAX_SETTING_BYTES} bytes");
                return Err(SqlError::new(code::LIMIT_EXCEEDED, message));
            }
            Some(_) if values.len() >= MAX_SETTINGS && !values.contains_key(name) => {
                let message = format!("a connection may have at most {MAX_SETTINGS} settings");
                return Err(SqlError::new(code::LIMIT_EXCEEDED, message));
            }
            Some(value) => values.insert(name.to_owned(), value.to_owned()),
            None => values.remove(name),
        };
        Ok(())
    }
}

/// The name in PostgreSQL's letter case, which drivers match exactly.
pub(crate) fn get_display_name(name: &str) -> &str {
    REPORTED.into_iter().find(|candidate| candidate.eq_ignore_ascii_case(name)).unwrap_or(name)
}

pub(crate) fn get_search_path(session: &Session) -> Vec<String> {
    let current = session.get_setting("schema").filter(|name| name != SERIES_SCHEMA);
    current.into_iter().chain([SERIES_SCHEMA.to_owned()]).collect()
}

fn find_postgres_setting(name: &str) -> Option<(&'static str, SettingPolicy)> {
    POSTGRES_SETTINGS
        .iter()
        .find(|(candidate, ..)| candidate.eq_ignore_ascii_case(name))
        .map(|(_, value, policy)| (*value, *policy))
}

fn normalize_value(value: &str) -> String {
    value.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

fn set_in_engine(session: &Session, name: &str, value: Option<&str>) -> SqlResult<()> {
    let (name, value) = match name {
        "search_path" => ("schema", value.and_then(find_first_schema)),
        "timezone" => (name, value.map(|zone| parse_posix_offset(zone).unwrap_or_else(|| zone.to_owned()))),
        _ => (name, value.map(str::to_owned)),
    };
    match value {
        Some(value) => Ok(session.set_setting(name, &value)?),
        None => Ok(session.reset_setting(name)?),
    }
}

/// The engine has one current schema, and looks in every data model after it.
fn find_first_schema(search_path: &str) -> Option<String> {
    let mut names = search_path.split(',').map(|name| name.trim().trim_matches('"'));
    names.find(|name| !["", "$user", "public", "pg_catalog", "pg_temp"].contains(name)).map(str::to_owned)
}

/// A JVM whose zone is a fixed offset sends it in POSIX's form, where `GMT-01:00` lies east of Greenwich.
fn parse_posix_offset(zone: &str) -> Option<String> {
    let offset = zone.strip_prefix("GMT").or(zone.strip_prefix("UTC"))?;
    let (sign, digits) = offset
        .strip_prefix('-')
        .map(|east| ('+', east))
        .or(offset.strip_prefix('+').map(|west| ('-', west)))?;
    let (hours, minutes) = digits.split_once(':').unwrap_or((digits, "00"));
    Some(format!("{sign}{hours:0>2}:{minutes}"))
}
