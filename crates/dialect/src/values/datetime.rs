//! Conversions between instants, local times and strings.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::{DateTime, Datelike, Months, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::common::{DataFusionError, exec_datafusion_err};

use super::ExprBuilder;
use super::time_zone::parse_zone;

pub(crate) fn build_out_of_range_error() -> DataFusionError {
    exec_datafusion_err!("a date, time or interval is out of range")
}

/// Returns `date` if its year is from 1 to 9999.
pub(crate) fn check_year<T: Datelike>(date: T) -> Option<T> {
    (1..=9999).contains(&date.year()).then_some(date)
}

/// Interprets the microseconds of a timestamp: in `zone`, or as a local time if `zone` is `None`.
#[derive(Clone, Copy)]
pub(crate) struct TimeZoneRules {
    pub zone: Option<Tz>,
    /// For an ambiguous local time, PostgreSQL chooses the later instant and Spark the earlier.
    pub prefers_later_instant: bool,
}

impl TimeZoneRules {
    pub fn new(zone: Option<Tz>) -> Self {
        Self { zone, prefers_later_instant: false }
    }

    pub fn get_offset_seconds(self, micros: i64) -> Option<i32> {
        let utc = DateTime::from_timestamp_micros(micros)?.naive_utc();
        Some(self.zone.map_or(0, |zone| zone.offset_from_utc_datetime(&utc).fix().local_minus_utc()))
    }

    pub fn to_local(self, micros: i64) -> Option<NaiveDateTime> {
        let shifted = micros.checked_add(i64::from(self.get_offset_seconds(micros)?) * 1_000_000)?;
        Some(DateTime::from_timestamp_micros(shifted)?.naive_utc())
    }

    /// A local time in a daylight saving gap moves forward by the length of the gap. Returns `None`
    /// outside the years 1 to 9999.
    pub fn to_instant(self, local: NaiveDateTime) -> Option<i64> {
        let as_utc = check_year(local)?.and_utc().timestamp_micros();
        let Some(zone) = self.zone else { return Some(as_utc) };
        let candidates = zone.from_local_datetime(&local);
        match if self.prefers_later_instant { candidates.latest() } else { candidates.earliest() } {
            Some(time) => Some(time.timestamp_micros()),
            None => Some(as_utc - i64::from(self.get_offset_seconds(as_utc - 86_400_000_000)?) * 1_000_000),
        }
    }

    /// Months and days are added in local time; nanoseconds are elapsed time.
    pub fn add_interval(self, micros: i64, interval: IntervalMonthDayNano) -> Option<i64> {
        let mut shifted = micros;
        if interval.months != 0 || interval.days != 0 {
            let (local, months) = (self.to_local(micros)?, Months::new(interval.months.unsigned_abs()));
            let local = if interval.months < 0 {
                local.checked_sub_months(months)
            } else {
                local.checked_add_months(months)
            };
            shifted =
                self.to_instant(local?.checked_add_signed(TimeDelta::try_days(interval.days.into())?)?)?;
        }
        shifted
            .checked_add(interval.nanoseconds / 1000)
            .filter(|sum| self.to_local(*sum).and_then(check_year).is_some())
    }

    /// Like [`Self::to_instant`], but `zone` overrides `self.zone`. It is ignored if `self.zone` is `None`.
    pub fn to_instant_in(self, local: NaiveDateTime, zone: Option<Tz>) -> Option<i64> {
        Self { zone: self.zone.map(|default_zone| zone.unwrap_or(default_zone)), ..self }.to_instant(local)
    }
}

impl ExprBuilder {
    pub fn get_zone_rules(&self, data_type: &DataType) -> TimeZoneRules {
        let zone = match data_type {
            DataType::Timestamp(_, Some(zone)) => {
                // A fixed offset needs no search of the zone's transitions.
                Some(parse_zone(if &**zone == "UTC" { "+00:00" } else { zone }).unwrap_or(self.tz))
            }
            _ => None,
        };
        TimeZoneRules { zone, prefers_later_instant: !self.is_databricks() }
    }
}
