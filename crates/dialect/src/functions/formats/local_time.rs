//! What the datetime pattern languages share.

use chrono::{NaiveDateTime, TimeZone};

pub(super) const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const DAY_NAMES: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// A timestamp as a pattern shows it.
pub(crate) struct LocalTime<'a> {
    pub local: NaiveDateTime,
    pub offset_seconds: i32,
    pub zone: Option<&'a str>,
}

impl LocalTime<'_> {
    /// Returns a name such as `CEST`, or the zone itself if it is an offset.
    pub(super) fn format_zone_abbreviation(&self) -> String {
        let zone = self.zone.unwrap_or_default();
        let utc = self.local - chrono::TimeDelta::seconds(self.offset_seconds.into());
        zone.parse::<chrono_tz::Tz>()
            .map_or_else(|_| zone.to_owned(), |zone| zone.offset_from_utc_datetime(&utc).to_string())
    }
}

/// Returns the first `length` characters of the ASCII `name`, or all of it for `None`.
pub(super) fn abbreviate_name(name: &str, length: Option<usize>) -> &str {
    &name[..length.unwrap_or(name.len())]
}

pub(super) fn strip_prefix_ignore_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len())
        .filter(|(head, _)| head.eq_ignore_ascii_case(prefix))
        .map(|(_, rest)| rest)
}

/// Consumes the first of `names` that `input` starts with, and returns its index.
pub(super) fn consume_name<'a>(input: &mut &str, names: impl IntoIterator<Item = &'a str>) -> Option<i64> {
    let (index, rest) =
        (0..).zip(names).find_map(|(index, name)| Some((index, strip_prefix_ignore_case(input, name)?)))?;
    *input = rest;
    Some(index)
}

/// Returns `st`, `nd`, `rd` or `th` for the number `digits`.
pub(super) fn get_ordinal_suffix(digits: &str) -> &'static str {
    match digits.as_bytes() {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    }
}

/// Consumes literal text at the start of a PostgreSQL pattern: a quoted string, `\"` or one character.
pub(super) fn consume_postgres_literal(pattern: &mut &str) -> String {
    let mut characters = pattern.chars();
    let mut text = String::new();
    match characters.next() {
        Some('"') => {
            while let Some(character) = characters.next().filter(|character| *character != '"') {
                text.push(if character == '\\' { characters.next().unwrap_or('\\') } else { character });
            }
        }
        Some('\\') if characters.as_str().starts_with('"') => text.extend(characters.next()),
        other => text.extend(other),
    }
    *pattern = characters.as_str();
    text
}
