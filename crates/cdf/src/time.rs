//! Time expressions, and calendars in a time zone. All instants are milliseconds since 1970.

use std::fmt;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone};

use crate::error::format_excerpt;
use crate::{Error, Result};

/// 1900-01-01, the first instant at which CDF stores a datapoint.
pub const MIN_TIMESTAMP_MS: i64 = -2_208_988_800_000;
/// 2100-01-01, the exclusive upper bound of datapoint timestamps.
pub const END_TIMESTAMP_MS: i64 = 4_102_444_800_000;

/// Milliseconds in a second.
pub const SECOND_MS: i64 = 1000;
/// Milliseconds in a minute.
pub const MINUTE_MS: i64 = 60 * SECOND_MS;
/// Milliseconds in an hour.
pub const HOUR_MS: i64 = 60 * MINUTE_MS;
/// Milliseconds in a UTC day.
pub const DAY_MS: i64 = 24 * HOUR_MS;

/// Smaller numbers are more likely a year, a date without dashes or seconds than a time before March 1973.
const MIN_PLAUSIBLE_EPOCH_MS: u64 = 100_000_000_000;
/// Larger numbers are microseconds or nanoseconds.
const MAX_PLAUSIBLE_EPOCH_MS: u64 = 253_402_300_800_000;

/// Reads `now`, `2w-ago`, `1h-ahead`, an ISO date or time, or epoch milliseconds.
/// A time without an offset is in `time_zone`.
pub fn parse_time(text: &str, now_ms: i64, time_zone: &str) -> Result<i64> {
    let build_error = |reason: &str| {
        Error::invalid_input(format!("'{}' is not a time: {reason}", format_excerpt(text, 60))).with_hint(
            "write 'now', '2w-ago', '1h-ahead', '2025-01-31', '2025-01-31T12:00:00Z' or epoch milliseconds",
        )
    };
    let normalized = text.trim().to_ascii_uppercase();
    if normalized == "NOW" {
        return Ok(now_ms);
    }
    for (suffix, sign) in [("AGO", -1), ("AHEAD", 1)] {
        if let Some(duration) = normalized.strip_suffix(suffix) {
            return parse_duration(duration.trim_end_matches(['-', ' ']))
                .and_then(|ms| now_ms.checked_add(sign * ms))
                .ok_or_else(|| build_error("expected a whole number of s, m (minutes), h, d or w"));
        }
    }
    if let Ok(ms) = normalized.parse::<i64>() {
        let plausible =
            ms == 0 || (MIN_PLAUSIBLE_EPOCH_MS..=MAX_PLAUSIBLE_EPOCH_MS).contains(&ms.unsigned_abs());
        return plausible.then_some(ms).ok_or_else(|| {
            build_error("a number counts milliseconds since 1970, and this looks like another unit or a date")
        });
    }
    let (local, offset) =
        parse_iso(&normalized).ok_or_else(|| build_error("dates are written year-month-day"))?;
    let zone = offset.map_or_else(|| Zone::parse(time_zone), |offset| Ok(Zone::Fixed(offset)))?;
    // Points lie on whole milliseconds, so rounding up keeps both an inclusive start and an exclusive end.
    let fraction = i64::from(local.and_utc().timestamp_subsec_nanos() % 1_000_000 != 0);
    Ok(zone.resolve_local_time(local.and_utc().timestamp_millis()) + fraction)
}

fn parse_duration(duration: &str) -> Option<i64> {
    let (digits, unit) = duration.split_at(duration.find(|c: char| !c.is_ascii_digit())?);
    let unit = match unit.trim() {
        "S" | "SECOND" | "SECONDS" => SECOND_MS,
        "M" | "MIN" | "MINUTE" | "MINUTES" => MINUTE_MS,
        "H" | "HOUR" | "HOURS" => HOUR_MS,
        "D" | "DAY" | "DAYS" => DAY_MS,
        "W" | "WEEK" | "WEEKS" => 7 * DAY_MS,
        _ => return None,
    };
    digits.parse::<i64>().ok()?.checked_mul(unit)
}

/// An ISO date with an optional time of day, and its offset if it has one.
pub(crate) fn parse_iso(text: &str) -> Option<(NaiveDateTime, Option<FixedOffset>)> {
    // A year of fewer digits would let 01-02-03 pass.
    if !text.get(..4)?.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (date, rest) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?;
    if rest.is_empty() {
        return Some((date.and_time(NaiveTime::MIN), None));
    }
    let rest = rest.strip_prefix(['T', ' '])?;
    let (time, offset) = NaiveTime::parse_and_remainder(rest, "%H:%M:%S%.f")
        .or_else(|_| NaiveTime::parse_and_remainder(rest, "%H:%M"))
        .ok()?;
    let offset = if offset.is_empty() { None } else { Some(parse_offset(offset.trim())?) };
    Some((date.and_time(time), offset))
}

/// `Z`, `UTC`, or `+05`, `+0530` or `+05:30` with or without `UTC` before it.
fn parse_offset(text: &str) -> Option<FixedOffset> {
    let offset = match text.strip_prefix("UTC").or(text.strip_prefix("GMT")).unwrap_or(text) {
        "Z" => "+00",
        "" if !text.is_empty() => "+00",
        offset => offset,
    };
    let mut parsed = chrono::format::Parsed::new();
    chrono::format::parse(&mut parsed, offset, chrono::format::StrftimeItems::new("%#z")).ok()?;
    parsed.to_fixed_offset().ok()
}

/// Whether `time_zone` names UTC or a zero offset.
pub fn is_utc(time_zone: &str) -> bool {
    Zone::parse(time_zone).is_ok_and(Zone::is_utc)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Zone {
    Fixed(FixedOffset),
    Named(chrono_tz::Tz),
}

impl Zone {
    pub const UTC: Zone = Zone::Named(chrono_tz::UTC);

    pub fn parse(name: &str) -> Result<Zone> {
        let name = name.trim();
        let named = name.parse().ok().or_else(|| {
            chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name))
        });
        named.map(Zone::Named).or_else(|| parse_offset(name).map(Zone::Fixed)).ok_or_else(|| {
            Error::invalid_input(format!("'{}' is not a time zone", format_excerpt(name, 60)))
                .with_hint("write a name such as 'Europe/Oslo', or an offset such as '+05:30'")
        })
    }

    pub fn is_utc(self) -> bool {
        match self {
            Zone::Fixed(offset) => offset.local_minus_utc() == 0,
            Zone::Named(zone) => matches!(zone.name(), "UTC" | "Etc/UTC" | "GMT"),
        }
    }

    pub fn get_offset_ms(self, ms: i64) -> i64 {
        let offset = match self {
            Zone::Fixed(offset) => offset,
            Zone::Named(zone) => {
                let time = DateTime::from_timestamp_millis(ms).unwrap_or_default();
                zone.offset_from_utc_datetime(&time.naive_utc()).fix()
            }
        };
        i64::from(offset.local_minus_utc()) * SECOND_MS
    }

    /// Converts a local time to an instant. An ambiguous time resolves to the earlier instant, and a time in
    /// a gap uses the offset before the transition.
    pub fn resolve_local_time(self, local: i64) -> i64 {
        let before = self.get_offset_ms(local.saturating_sub(DAY_MS));
        let after = self.get_offset_ms(local.saturating_add(DAY_MS));
        let is_consistent = |offset: &i64| self.get_offset_ms(local.saturating_sub(*offset)) == *offset;
        local.saturating_sub([before, after].into_iter().find(is_consistent).unwrap_or(before))
    }

    /// The local date at an instant, in days since 1970.
    pub fn to_epoch_day(self, ms: i64) -> i64 {
        ms.saturating_add(self.get_offset_ms(ms)).div_euclid(DAY_MS)
    }

    pub fn get_day_start(self, day: i64) -> i64 {
        self.resolve_local_time(day.saturating_mul(DAY_MS))
    }

    /// The local month at an instant, in months since 1970.
    pub fn to_epoch_month(self, ms: i64) -> i64 {
        let day = self.to_epoch_day(ms).clamp(-90_000_000, 90_000_000);
        let date = NaiveDate::from_epoch_days(day as i32).unwrap_or_default();
        i64::from(date.year() - 1970) * 12 + i64::from(date.month0())
    }

    pub fn get_month_start(self, month: i64) -> i64 {
        let year = (1970 + month.div_euclid(12)).clamp(-260_000, 260_000);
        let date =
            NaiveDate::from_ymd_opt(year as i32, month.rem_euclid(12) as u32 + 1, 1).unwrap_or_default();
        self.get_day_start(date.to_epoch_days().into())
    }
}

/// Formats the zone as CDF's `timeZone` parameter.
impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Zone::Fixed(offset) => write!(f, "UTC{offset}"),
            Zone::Named(zone) => f.write_str(zone.name()),
        }
    }
}
