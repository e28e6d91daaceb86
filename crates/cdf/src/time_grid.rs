//! Equally spaced times, whose days and months follow a time zone's calendar.

use std::ops::Range;

use chrono::{DateTime, Months};

use crate::Result;
use crate::time::{DAY_MS, Zone};

/// The distance between the times of a [`TimeGrid`]. Months and days are added in local time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GridStep {
    pub months: u32,
    pub days: u32,
    pub milliseconds: i64,
}

/// The times `start + index * step` that precede the end of a range.
#[derive(Clone, Debug)]
pub struct TimeGrid {
    range: Range<i64>,
    step: Option<GridStep>,
    zone: Zone,
    time_count: u64,
}

impl TimeGrid {
    /// Creates the grid of `range`, in milliseconds. `step` must be positive. Without one, the start is the only time.
    pub fn new(range: Range<i64>, step: Option<GridStep>, time_zone: &str) -> Result<Self> {
        let max_count = step.map_or(1, |_| range.end.abs_diff(range.start));
        let mut grid = Self { range, step, zone: Zone::parse(time_zone)?, time_count: max_count };
        if step.is_some() {
            grid.time_count = grid.find_index(grid.range.end);
        }
        Ok(grid)
    }

    /// The number of times.
    pub fn time_count(&self) -> u64 {
        self.time_count
    }

    /// Returns the time at `index`, or the end of the range if `index` is past the last time.
    pub fn get_time(&self, index: u64) -> i64 {
        match self.step {
            _ if index == 0 => self.range.start,
            Some(step) => self.add_steps(step, index).map_or(self.range.end, |time| time.min(self.range.end)),
            None => self.range.end,
        }
    }

    /// Returns the index of the first time at or after `time`, or the number of times if there is none.
    pub fn find_index(&self, time: i64) -> u64 {
        let mut candidates = 0..self.time_count;
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            if self.get_time(middle) < time {
                candidates.start = middle + 1;
            } else {
                candidates.end = middle;
            }
        }
        candidates.start
    }

    /// Each time is computed from the start, so that a short month or a clock change does not shift later ones.
    fn add_steps(&self, step: GridStep, step_count: u64) -> Option<i64> {
        let (mut time, step_count) = (self.range.start, i64::try_from(step_count).ok()?);
        if step.months > 0 || step.days > 0 {
            let months = Months::new(step_count.checked_mul(step.months.into())?.try_into().ok()?);
            let local = DateTime::from_timestamp_millis(time.checked_add(self.zone.get_offset_ms(time))?)?;
            let day_ms = step_count.checked_mul(step.days.into())?.checked_mul(DAY_MS)?;
            let local_ms = local.checked_add_months(months)?.timestamp_millis().checked_add(day_ms)?;
            time = self.zone.resolve_local_time(local_ms);
        }
        time.checked_add(step_count.checked_mul(step.milliseconds)?)
    }
}
