//! The length of an aggregate's buckets.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::error::format_excerpt;
use crate::time::{DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, Zone};

/// An instant at which every zone had its present offset, give or take whole hours.
const REFERENCE_INSTANT_MS: i64 = 1_577_836_800_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Month,
}

impl Unit {
    /// The units of constant length, longest first. A day is one of them in UTC only.
    pub const FIXED: [Unit; 4] = [Unit::Day, Unit::Hour, Unit::Minute, Unit::Second];

    pub fn duration_ms(self) -> i64 {
        match self {
            Unit::Second => SECOND_MS,
            Unit::Minute => MINUTE_MS,
            Unit::Hour => HOUR_MS,
            Unit::Day => DAY_MS,
            Unit::Month => 31 * DAY_MS,
        }
    }

    /// The largest multiple that CDF accepts.
    pub fn max_multiple(self) -> i64 {
        if matches!(self, Unit::Second | Unit::Minute) { 120 } else { 100_000 }
    }
}

/// The bucket length of a datapoint aggregate, such as `15m` or `3mo`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Granularity {
    pub(crate) count: i64,
    pub(crate) unit: Unit,
}

impl Granularity {
    /// The shortest of constant length that is at least `ms` long, or else the longest there is.
    pub(crate) fn from_min_duration(ms: i64) -> Self {
        let covering = |unit: Unit| Self { count: (ms - 1).max(0) / unit.duration_ms() + 1, unit };
        let accepted =
            Unit::FIXED.into_iter().rev().map(covering).find(|it| it.count <= it.unit.max_multiple());
        accepted.unwrap_or(Self { count: Unit::Day.max_multiple(), unit: Unit::Day })
    }

    /// An upper bound on a bucket's length, in any time zone.
    pub fn max_duration_ms(&self) -> i64 {
        let clock_changes = if matches!(self.unit, Unit::Day | Unit::Month) { 2 * HOUR_MS } else { 0 };
        self.nominal_ms() + clock_changes
    }

    /// The start of the bucket that holds `ms`, on the one grid that is anchored at 1970.
    /// A zone that cannot be read counts as UTC here; the read itself reports it.
    pub fn align_timestamp(&self, ms: i64, time_zone: Option<&str>) -> i64 {
        let zone = time_zone.and_then(|name| Zone::parse(name).ok()).unwrap_or(Zone::UTC);
        let floor = |value: i64, step: i64| value.saturating_sub(value.rem_euclid(step));
        match self.unit {
            Unit::Second | Unit::Minute => floor(ms, self.nominal_ms()),
            Unit::Hour => {
                let offset = zone.get_offset_ms(REFERENCE_INSTANT_MS);
                floor(ms.saturating_add(offset), self.nominal_ms()).saturating_sub(offset)
            }
            Unit::Day => zone.get_day_start(floor(zone.to_epoch_day(ms), self.count)),
            Unit::Month => zone.get_month_start(floor(zone.to_epoch_month(ms), self.count)),
        }
    }

    /// Returns a start, at or before `target`, from which CDF makes the same buckets as from `start`. It is the latest
    /// such time, unless the zone's offset has changed by a fraction of an hour.
    pub fn advance_start(&self, start: i64, target: i64, time_zone: Option<&str>) -> i64 {
        let zone = time_zone.and_then(|name| Zone::parse(name).ok()).unwrap_or(Zone::UTC);
        let advance = |origin: i64, target: i64, step: i64| target - (target - origin).rem_euclid(step);
        let advanced = match self.unit {
            Unit::Day => {
                zone.get_day_start(advance(zone.to_epoch_day(start), zone.to_epoch_day(target), self.count))
            }
            Unit::Month => zone.get_month_start(advance(
                zone.to_epoch_month(start),
                zone.to_epoch_month(target),
                self.count,
            )),
            unit => {
                let get_offset = |time| if unit == Unit::Hour { zone.get_offset_ms(time) } else { 0 };
                let get_remainder = |time: i64| (time + get_offset(time)).rem_euclid(unit.duration_ms());
                let advanced = advance(start - get_remainder(start), target, self.nominal_ms());
                if get_remainder(advanced) == 0 { advanced } else { start }
            }
        };
        advanced.max(start)
    }

    /// Returns the zone to request so that CDF's buckets match [`Self::align_timestamp`]. CDF aligns hours
    /// to the offset at the start of the range, so hours use a fixed offset.
    pub fn get_alignment_zone(&self, time_zone: &str) -> String {
        let offset = |zone: Zone| {
            chrono::FixedOffset::east_opt((zone.get_offset_ms(REFERENCE_INSTANT_MS) / SECOND_MS) as i32)
        };
        match Zone::parse(time_zone).ok().filter(|_| self.unit == Unit::Hour).and_then(offset) {
            Some(offset) => Zone::Fixed(offset).to_string(),
            None => time_zone.to_owned(),
        }
    }

    pub(crate) fn nominal_ms(&self) -> i64 {
        self.count * self.unit.duration_ms()
    }
}

impl FromStr for Granularity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let build_error = |reason: &str| {
            Error::invalid_input(format!("'{}' is not a granularity: {reason}", format_excerpt(text, 60)))
                .with_hint("write a number and a unit, such as '30s', '5m', '1h', '1d', '1w' or '3mo'")
        };
        let trimmed = text.trim();
        let (digits, name) =
            trimmed.split_at(trimmed.find(|c: char| !c.is_ascii_digit()).unwrap_or(trimmed.len()));
        if name.trim() == "M" {
            return Err(build_error("M could mean minutes ('m') or months ('mo')"));
        }
        let (multiple, unit) = match name.trim().to_ascii_lowercase().as_str() {
            "s" | "sec" | "second" | "seconds" => (1, Unit::Second),
            "m" | "min" | "minute" | "minutes" => (1, Unit::Minute),
            "h" | "hour" | "hours" => (1, Unit::Hour),
            "d" | "day" | "days" => (1, Unit::Day),
            "w" | "week" | "weeks" => (7, Unit::Day),
            "mo" | "month" | "months" => (1, Unit::Month),
            "q" | "quarter" | "quarters" => (3, Unit::Month),
            "y" | "year" | "years" => (12, Unit::Month),
            _ => return Err(build_error("the unit is unknown")),
        };
        let count = if digits.is_empty() { Some(1) } else { digits.parse::<i64>().ok() };
        match count.and_then(|count| count.checked_mul(multiple)) {
            Some(count) if (1..=unit.max_multiple()).contains(&count) => Ok(Self { count, unit }),
            _ => Err(build_error(&format!("CDF takes 1 to {} of that unit", unit.max_multiple() / multiple))),
        }
    }
}

impl fmt::Display for Granularity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.unit {
            Unit::Second => "s",
            Unit::Minute => "m",
            Unit::Hour => "h",
            Unit::Day => "d",
            Unit::Month => "mo",
        };
        write!(f, "{}{unit}", self.count)
    }
}
