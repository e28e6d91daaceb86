//! The bucket boundaries of an aggregate request.

use chrono::{
    DateTime, Datelike, Days, FixedOffset, Months, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone,
};
use chrono_tz::Tz;

use super::{ApiError, ApiResult};

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

#[derive(Clone, Copy)]
pub enum Zone {
    Named(Tz),
    Fixed(FixedOffset),
}

impl Zone {
    pub fn parse_name(name: &str) -> ApiResult<Self> {
        let offset = name.strip_prefix("UTC").unwrap_or(name);
        let offset = offset.parse::<FixedOffset>().or_else(|_| format!("{offset}:00").parse()).ok();
        let fixed = offset.filter(|offset| offset.local_minus_utc() % 900 == 0).map(Self::Fixed);
        let zone = name.parse().ok().map(Self::Named).or(fixed);
        zone.ok_or_else(|| ApiError::bad_request(format!("Invalid time zone: '{name}'")))
    }

    fn to_local_ms(self, ms: i64) -> i64 {
        let offset = match self {
            Self::Named(zone) => zone.offset_from_utc_datetime(&to_naive_datetime(ms)).fix(),
            Self::Fixed(offset) => offset,
        };
        ms + i64::from(offset.local_minus_utc()) * 1000
    }

    fn to_local_date(self, ms: i64) -> NaiveDate {
        to_naive_datetime(self.to_local_ms(ms)).date()
    }

    fn get_day_start_ms(self, date: NaiveDate) -> i64 {
        let midnight = date.and_time(NaiveTime::MIN).and_utc().timestamp_millis();
        let Self::Named(zone) = self else { return midnight - self.to_local_ms(0) };
        // Daylight saving can skip midnight, and a change of zone a whole day.
        let mut times = (0..=96).map(|quarter| to_naive_datetime(midnight + quarter * 15 * MINUTE_MS));
        times
            .find_map(|time| zone.from_local_datetime(&time).earliest())
            .map_or(midnight, |time| time.timestamp_millis())
    }
}

fn to_naive_datetime(ms: i64) -> NaiveDateTime {
    DateTime::from_timestamp_millis(ms).unwrap_or_default().naive_utc()
}

/// Buckets step from the read's start, rounded down to one whole unit and not to the whole step.
pub enum BucketAlignment {
    Fixed { origin: i64, step: i64 },
    Days { origin: NaiveDate, step: i64, zone: Zone },
    Months { origin: NaiveDate, step: i64, zone: Zone },
}

impl BucketAlignment {
    pub fn new(granularity: &str, start: i64, zone: Zone) -> ApiResult<Self> {
        let unit = granularity.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &granularity[..granularity.len() - unit.len()];
        let step = if digits.is_empty() { 1 } else { digits.parse().unwrap_or(0) };
        let fixed = |unit_ms: i64, local: i64| Self::Fixed {
            origin: start - local.rem_euclid(unit_ms),
            step: step * unit_ms,
        };
        let date = zone.to_local_date(start);
        Ok(match (unit, step) {
            ("s" | "second", 1..=120) => fixed(1000, start),
            ("m" | "minute", 1..=120) => fixed(MINUTE_MS, start),
            ("h" | "hour", 1..=100_000) => fixed(HOUR_MS, zone.to_local_ms(start)),
            ("d" | "day", 1..=100_000) => Self::Days { origin: date, step, zone },
            ("mo" | "month", 1..=100_000) => {
                Self::Months { origin: date.with_day(1).unwrap_or(date), step, zone }
            }
            _ => return Err(ApiError::bad_request(format!("Invalid granularity: '{granularity}'"))),
        })
    }

    /// Returns the index of the bucket that contains `ms`, which must not precede the origin.
    pub fn get_bucket_index(&self, ms: i64) -> i64 {
        let months = |date: NaiveDate| i64::from(date.year()) * 12 + i64::from(date.month());
        let estimate = match *self {
            Self::Fixed { origin, step } => return (ms - origin) / step,
            Self::Days { origin, step, zone } => (zone.to_local_date(ms) - origin).num_days() / step,
            Self::Months { origin, step, zone } => (months(zone.to_local_date(ms)) - months(origin)) / step,
        };
        // Clocks that are set back across midnight show a date again after the next one has begun.
        estimate + i64::from(self.get_bucket_start(estimate + 1) <= ms)
    }

    pub fn get_bucket_start(&self, bucket: i64) -> i64 {
        let (date, zone) = match *self {
            Self::Fixed { origin, step } => return origin + bucket * step,
            Self::Days { origin, step, zone } => {
                (origin.checked_add_days(Days::new((bucket * step) as u64)), zone)
            }
            Self::Months { origin, step, zone } => {
                (origin.checked_add_months(Months::new((bucket * step) as u32)), zone)
            }
        };
        date.map_or(i64::MAX, |date| zone.get_day_start_ms(date))
    }
}
