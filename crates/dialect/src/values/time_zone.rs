//! Time zone names, abbreviations and offsets.

use arrow::array::timezone::Tz;
use datafusion::common::{Result, plan_datafusion_err};

use crate::Dialect;

/// Spark resolves these to a region, whose offset changes with daylight saving time.
const SPARK_ABBREVIATIONS: [(&str, &str); 12] = [
    ("AET", "Australia/Sydney"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("ECT", "Europe/Paris"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("NST", "Pacific/Auckland"),
    ("PNT", "America/Phoenix"),
    ("PST", "America/Los_Angeles"),
];

/// In PostgreSQL an abbreviation is a fixed offset, even if a zone has the same name.
const POSTGRES_ABBREVIATIONS: [(&str, &str); 18] = [
    ("AEDT", "+11"),
    ("AEST", "+10"),
    ("BST", "+01"),
    ("CDT", "-05"),
    ("CEST", "+02"),
    ("CET", "+01"),
    ("CST", "-06"),
    ("EDT", "-04"),
    ("EEST", "+03"),
    ("EET", "+02"),
    ("EST", "-05"),
    ("JST", "+09"),
    ("MDT", "-06"),
    ("MET", "+01"),
    ("MST", "-07"),
    ("PDT", "-07"),
    ("PST", "-08"),
    ("WET", "+00"),
];

/// Returns the canonical spelling of a zone name in any case, or of an offset such as `+1:30`. Arrow compares
/// time zones as strings.
pub fn normalize_time_zone(name: &str) -> Result<String> {
    let find_region =
        || chrono_tz::TZ_VARIANTS.iter().copied().find(|zone| zone.name().eq_ignore_ascii_case(name));
    match name.parse::<chrono_tz::Tz>().ok().or_else(find_region) {
        Some(chrono_tz::UTC | chrono_tz::Etc::UTC | chrono_tz::GMT) => Some("UTC".to_owned()),
        Some(region) => Some(region.name().to_owned()),
        None if name.eq_ignore_ascii_case("Z") => Some("UTC".to_owned()),
        None => {
            name.parse::<Tz>().ok().map(|offset| offset.to_string()).or_else(|| normalize_offset(name, false))
        }
    }
    .ok_or_else(|| {
        plan_datafusion_err!(
            "unknown time zone '{name}': use a name such as Europe/Oslo or an offset such as +01:00"
        )
    })
}

/// Rewrites `+h`, `+hmm` or `+h:m` as `+hh:mm`, with the opposite sign if `is_inverted`.
fn normalize_offset(text: &str, is_inverted: bool) -> Option<String> {
    let digits = text.strip_prefix(['+', '-']).filter(|digits| digits.is_ascii())?;
    let (hours, minutes) = digits
        .split_once(':')
        .unwrap_or_else(|| digits.split_at(if digits.len() > 2 { digits.len() - 2 } else { digits.len() }));
    let minutes = minutes.strip_suffix(":00").unwrap_or(minutes);
    let (hours, minutes): (u8, u8) = (hours.parse().ok()?, format!("0{minutes}").parse().ok()?);
    let sign = if text.starts_with('-') == is_inverted { '+' } else { '-' };
    (hours <= 18 && minutes < 60).then(|| format!("{sign}{hours:02}:{minutes:02}"))
}

pub(crate) fn parse_zone(name: &str) -> Result<Tz> {
    name.parse().or_else(|_| Ok(normalize_time_zone(name)?.parse()?))
}

/// Parses the zone in a timestamp literal, where `+02` is east of Greenwich. PostgreSQL follows POSIX
/// in `UTC+2`, which is west.
pub(crate) fn parse_dialect_zone(name: &str, dialect: Dialect) -> Result<Tz> {
    let is_postgres = dialect == Dialect::Postgres;
    let abbreviations = if is_postgres { &POSTGRES_ABBREVIATIONS[..] } else { &SPARK_ABBREVIATIONS };
    if let Some((_, zone)) =
        abbreviations.iter().find(|(abbreviation, _)| abbreviation.eq_ignore_ascii_case(name))
    {
        return parse_zone(zone);
    }
    let offset = name.trim_start_matches(|letter: char| letter.is_ascii_alphabetic());
    let prefix = name[..name.len() - offset.len()].to_ascii_uppercase();
    let has_prefix = ["UTC", "GMT", "UT"].contains(&prefix.as_str()) || (is_postgres && prefix.len() >= 3);
    match normalize_offset(offset, is_postgres && has_prefix).filter(|_| has_prefix || prefix.is_empty()) {
        Some(offset) if is_postgres && prefix.is_empty() && &offset[1..] >= "16" => {
            Err(plan_datafusion_err!("the time zone offset {name} is out of range"))
        }
        Some(offset) => parse_zone(&offset),
        None => parse_zone(name),
    }
}

/// Parses the zone of `AT TIME ZONE`, where PostgreSQL reads even `+02` as west of Greenwich.
pub(crate) fn parse_zone_argument(name: &str, dialect: Dialect) -> Result<Tz> {
    parse_dialect_zone(
        normalize_offset(name, dialect == Dialect::Postgres).as_deref().unwrap_or(name),
        dialect,
    )
}
