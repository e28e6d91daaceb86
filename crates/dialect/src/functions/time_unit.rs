//! The names of time units and fields.

use chrono::{Datelike, NaiveDateTime};
use datafusion::common::{Result, plan_err};

pub(super) const UNITS: [&str; 13] = [
    "millennium",
    "century",
    "decade",
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "hour",
    "minute",
    "second",
    "millisecond",
    "microsecond",
];

/// Returns the canonical name of a unit or field. ODBC prefixes units with `SQL_TSI_`.
pub(super) fn normalize_unit_name(input: &str) -> String {
    let input = input.to_lowercase();
    match input.trim_start_matches("sql_tsi_") {
        "mil" | "mils" | "millennia" => "millennium",
        "c" | "cent" | "centuries" => "century",
        "dec" | "decs" => "decade",
        "y" | "yy" | "yyyy" | "yr" | "yrs" => "year",
        "qtr" => "quarter",
        "mm" | "mon" | "mons" => "month",
        "w" => "week",
        "d" | "dd" => "day",
        "h" | "hr" | "hrs" => "hour",
        "m" | "min" | "mins" => "minute",
        "s" | "sec" | "secs" => "second",
        "ms" | "msec" | "msecs" => "millisecond",
        "us" | "usec" | "usecs" => "microsecond",
        "dayofweek" => "dow",
        "dayofweek_iso" | "dow_iso" => "isodow",
        "dayofyear" => "doy",
        "yearofweek" => "isoyear",
        other => other.strip_suffix('s').unwrap_or(other),
    }
    .to_owned()
}

pub(super) fn parse_unit(input: &str) -> Result<&'static str> {
    let name = normalize_unit_name(input);
    UNITS
        .into_iter()
        .find(|unit| *unit == name)
        .map_or_else(|| plan_err!("'{input}' is not one of {}", UNITS.join(", ")), Ok)
}

/// Returns the length of `unit` in microseconds, or `None` if it is not fixed.
pub(super) fn get_unit_micros(unit: &str) -> Option<i64> {
    match unit {
        "hour" => Some(3_600_000_000),
        "minute" => Some(60_000_000),
        "second" => Some(1_000_000),
        "millisecond" => Some(1000),
        "microsecond" => Some(1),
        _ => None,
    }
}

pub(super) fn get_month_index(time: NaiveDateTime) -> i64 {
    i64::from(time.year()) * 12 + i64::from(time.month0())
}

/// Returns whether the first argument of function `name` is an unquoted unit, as in `dateadd(DAY, 1, t)`.
pub(crate) fn has_unit_argument(name: &str) -> bool {
    ["date_add", "dateadd", "timestampadd", "datediff", "date_diff", "timestampdiff", "timediff"]
        .contains(&name)
}
