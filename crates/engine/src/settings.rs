//! Session settings, which `SET` changes.

use std::time::Duration;

use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::Dialect;

use crate::{EngineOptions, Error, ErrorKind, Result};

/// The name and description of each setting, for `SHOW ALL` and docs/settings.md.
pub const SETTINGS: [(&str, &str); 12] = [
    (
        "aggregate_pushdown",
        "Whether CDF may compute aggregates. If off, they are computed from rows and raw points",
    ),
    ("cache", "Whether copies of views, in memory and on disk, and shared reads may be used"),
    ("catalog", "The catalog that names are looked up in, as USE sets it"),
    (
        "dialect",
        "How later statements are read: databricks or postgres. Server connections start with postgres",
    ),
    ("flat_types", "Whether lists and JSON are returned as strings, and timestamps in UTC without a zone"),
    ("instance_space", "The space of a node_reference or type_reference that names none"),
    ("max_staleness", "How old the data may be, such as '5m'. With 0, a statement sees every earlier write"),
    ("pushdown", "Whether CDF does any optional filtering, sorting and aggregating"),
    ("raw_inference", "Which rows the columns of a RAW table are inferred from: sample or all_rows"),
    ("schema", "The schema that unqualified names are looked up in first, as USE sets it"),
    (
        "statement_timeout",
        "The longest duration of a statement, in milliseconds or such as '30s'. It cannot exceed the limit of the server or the user, which 0 leaves in force",
    ),
    ("timezone", "The zone that timestamps are read and shown in: a name, or an offset such as +01:00"),
];

/// The settings of `ALTER USER ... SET`.
pub(crate) const USER_SETTING_NAMES: [&str; 5] =
    ["max_cdf_requests", "max_connections", "max_staleness", "statement_timeout", "timezone"];

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub dialect: Dialect,
    pub time_zone: String,
    pub pushdown: bool,
    pub aggregate_pushdown: bool,
    pub cache: bool,
    pub flat_types: bool,
    pub instance_space: Option<String>,
    pub infers_from_all_raw_rows: bool,
    pub max_staleness: Duration,
    pub catalog: String,
    pub schema: Option<String>,
    pub statement_timeout: Duration,
}

impl Settings {
    pub fn new(options: &EngineOptions) -> Self {
        Self {
            dialect: Dialect::default(),
            time_zone: "UTC".to_owned(),
            pushdown: true,
            aggregate_pushdown: true,
            cache: true,
            flat_types: false,
            instance_space: None,
            infers_from_all_raw_rows: false,
            max_staleness: options.limits.max_staleness,
            catalog: options.catalog.clone(),
            schema: options.schema.clone(),
            statement_timeout: Duration::ZERO,
        }
    }

    /// An unset schema is empty.
    pub fn get_value(&self, name: &str) -> Result<String> {
        let convert_boolean = |on| if on { "on" } else { "off" }.to_owned();
        Ok(match normalize_setting_name(name).as_str() {
            "aggregate_pushdown" => convert_boolean(self.aggregate_pushdown),
            "cache" => convert_boolean(self.cache),
            "catalog" => self.catalog.clone(),
            "dialect" => self.dialect.to_string(),
            "flat_types" => convert_boolean(self.flat_types),
            "instance_space" => self.instance_space.clone().unwrap_or_default(),
            "max_staleness" => format_duration(self.max_staleness),
            "pushdown" => convert_boolean(self.pushdown),
            "raw_inference" => if self.infers_from_all_raw_rows { "all_rows" } else { "sample" }.to_owned(),
            "schema" => self.schema.clone().unwrap_or_default(),
            "statement_timeout" => format_duration(self.statement_timeout),
            "timezone" => self.time_zone.clone(),
            _ => return Err(build_unknown_setting_error(name)),
        })
    }

    pub fn set_value(
        &mut self,
        name: &str,
        value: &str,
        catalogs: impl Fn() -> Result<Vec<String>>,
    ) -> Result<()> {
        let value = value.trim();
        let convert_boolean = || match value.to_lowercase().as_str() {
            "on" | "true" | "yes" | "1" => Ok(true),
            "off" | "false" | "no" | "0" => Ok(false),
            _ => Err(build_value_error(name, value, "on or off")),
        };
        match normalize_setting_name(name).as_str() {
            "aggregate_pushdown" => self.aggregate_pushdown = convert_boolean()?,
            "cache" => self.cache = convert_boolean()?,
            "catalog" => {
                let catalog =
                    catalogs()?.into_iter().find(|catalog_name| equals_ignore_case(catalog_name, value));
                let message = || format!("catalog {value} does not exist");
                let catalog = catalog.ok_or_else(|| Error::new(ErrorKind::UnknownCatalog, message()))?;
                if catalog != self.catalog {
                    (self.catalog, self.schema) = (catalog, None);
                }
            }
            "dialect" => {
                self.dialect =
                    value.parse().map_err(|_| build_value_error(name, value, "databricks or postgres"))?
            }
            "flat_types" => self.flat_types = convert_boolean()?,
            "instance_space" if value.is_empty() || cdfsql_cdf::is_valid_space(value) => {
                self.instance_space = Some(value.to_owned()).filter(|space| !space.is_empty())
            }
            "instance_space" => return Err(build_value_error(name, value, "the name of a space")),
            "max_staleness" => self.max_staleness = parse_max_staleness(value)?,
            "pushdown" => self.pushdown = convert_boolean()?,
            "raw_inference" => {
                self.infers_from_all_raw_rows = match value.to_lowercase().as_str() {
                    "sample" => false,
                    "all_rows" => true,
                    _ => return Err(build_value_error(name, value, "sample or all_rows")),
                }
            }
            "schema" => self.schema = Some(value.to_owned()).filter(|name| !name.is_empty()),
            "statement_timeout" => self.statement_timeout = parse_timeout(value)?,
            "timezone" => self.time_zone = parse_time_zone(value)?,
            _ => return Err(build_unknown_setting_error(name)),
        }
        Ok(())
    }
}

pub(crate) fn format_duration(duration: Duration) -> String {
    if duration.is_zero() { "0".to_owned() } else { humantime::format_duration(duration).to_string() }
}

pub(crate) fn parse_timeout(value: &str) -> Result<Duration> {
    let value = value.trim();
    (value.parse().map(Duration::from_millis).or_else(|_| humantime::parse_duration(value))).map_err(|_| {
        build_value_error("statement_timeout", value, "milliseconds, or a time such as 30s or 5min")
    })
}

pub(crate) fn parse_max_staleness(value: &str) -> Result<Duration> {
    // The parser reads an upper-case M as months, which is more likely a mistake for minutes.
    humantime::parse_duration(value.trim()).ok().filter(|_| !value.contains('M')).ok_or_else(|| {
        build_value_error("max_staleness", value, "0, or a duration with a unit, such as '30s', '5m' or '1h'")
    })
}

pub(crate) fn parse_time_zone(value: &str) -> Result<String> {
    cdfsql_dialect::normalize_time_zone(value.trim()).map_err(|_| {
        build_value_error("timezone", value, "a name such as Europe/Oslo, or an offset such as +01:00")
    })
}

fn build_value_error(name: &str, value: &str, expected: &str) -> Error {
    Error::new(ErrorKind::InvalidArgument, format!("{name} cannot be '{value}'"))
        .with_hint(format!("it takes {expected}"))
}

pub(crate) fn normalize_setting_name(name: &str) -> String {
    match name.to_lowercase().as_str() {
        "time zone" | "time_zone" | "spark.sql.session.timezone" => "timezone".to_owned(),
        other => other.to_owned(),
    }
}

fn build_unknown_setting_error(name: &str) -> Error {
    let error = Error::from_unknown_name(
        ErrorKind::UnknownObject,
        "the setting",
        name,
        SETTINGS.map(|(name, _)| name),
    );
    match name {
        "spaces" => error.with_hint(
            "SELECT DISTINCT space FROM a view lists the spaces of its instances, and SHOW SCHEMAS lists the data models",
        ),
        _ => error,
    }
}
