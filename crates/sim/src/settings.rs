//! Parses `key=value` settings.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, Result};

pub(crate) fn parse_settings(text: &str) -> impl Iterator<Item = (String, &str)> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|pair| !pair.is_empty()).map(|pair| {
        let (key, value) = pair.split_once('=').unwrap_or((pair, "on"));
        (key.to_lowercase().replace('-', "_"), value)
    })
}

pub(crate) fn build_unknown_setting_error(key: &str, known_keys: &[&str]) -> Error {
    Error::Invalid(format!("unknown setting '{key}': use one of {}", known_keys.join(", ")))
}

pub(crate) fn build_invalid_value_error(key: &str, value: &str, expected: &str) -> Error {
    Error::Invalid(format!("{key} must be {expected}, not '{value}'"))
}

pub(crate) fn parse_count(key: &str, value: &str) -> Result<usize> {
    parse_value::<u32>(key, value, "a whole number below 4 billion").map(|count| count as usize)
}

pub(crate) fn parse_fraction(key: &str, value: &str) -> Result<f64> {
    let fraction = value.parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction));
    fraction.ok_or_else(|| build_invalid_value_error(key, value, "a number from 0 to 1"))
}

pub(crate) fn parse_switch(key: &str, value: &str) -> Result<bool> {
    match value.to_lowercase().as_str() {
        "on" | "true" | "1" => Ok(true),
        "off" | "false" | "0" => Ok(false),
        _ => Err(build_invalid_value_error(key, value, "on or off")),
    }
}

pub(crate) fn parse_value<T: FromStr>(key: &str, value: &str, expected: &str) -> Result<T> {
    value.replace('_', "").parse().map_err(|_| build_invalid_value_error(key, value, expected))
}

pub(crate) fn parse_spaces(value: &str) -> BTreeSet<String> {
    value.split('+').filter(|space| !space.is_empty()).map(String::from).collect()
}

pub(crate) fn parse_duration(key: &str, value: &str, unit_seconds: f64) -> Result<Duration> {
    let amount = value.parse::<f64>().ok().filter(|amount| (0.0..=1e9).contains(amount));
    let amount =
        amount.ok_or_else(|| build_invalid_value_error(key, value, "a number from 0 to a billion"))?;
    Ok(Duration::from_secs_f64(amount * unit_seconds))
}
