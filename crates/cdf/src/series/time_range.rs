//! Divides a read of one series into time ranges that each need one kind of request.
//!
//! CDF widens a bucket to whole units, which would take in points outside the range. So a summary uses buckets
//! only where they lie wholly inside it:
//! ```text
//!   start                                                              end
//!     | raw | minutes | hours |  day  |  day  |  day  | hours | minutes | raw |
//! ```

use super::granularity::Unit;
use crate::time::{HOUR_MS, MINUTE_MS, SECOND_MS, Zone};
use crate::{
    Aggregate, Bucketing, END_TIMESTAMP_MS, Granularity, MIN_TIMESTAMP_MS, ReadMode, Result, SeriesRead,
};

/// A request holds ten times as many raw points as buckets, so shorter buckets save nothing.
const MIN_BUCKET_MS: i64 = 10 * SECOND_MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ReadRange {
    pub start: i64,
    pub end: i64,
    /// `None` for raw points.
    pub buckets: Option<Buckets>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Buckets {
    pub granularity: Granularity,
    pub zone: Option<Zone>,
}

/// How finely raw points are replaced by buckets. Each additional range uses one item of a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BucketResolution {
    Fine,
    Coarse,
}

impl ReadRange {
    pub fn new_raw(start: i64, end: i64) -> ReadRange {
        ReadRange { start, end, buckets: None }
    }

    fn new_bucketed(start: i64, end: i64, count: i64, unit: Unit, zone: Option<Zone>) -> ReadRange {
        ReadRange { start, end, buckets: Some(Buckets { granularity: Granularity { count, unit }, zone }) }
    }

    /// The constant distance between the timestamps that can occur, if there is one.
    pub fn get_fixed_step(&self) -> Option<i64> {
        match self.buckets {
            None => Some(1),
            Some(Buckets { granularity, zone: None }) if granularity.unit != Unit::Month => {
                Some(granularity.nominal_ms())
            }
            Some(_) => None,
        }
    }

    /// Estimates the maximum row count of the range.
    pub fn estimate_max_rows(&self) -> usize {
        let step = self.buckets.map_or(1, |buckets| buckets.granularity.nominal_ms());
        let calendar_slack =
            if self.get_fixed_step().is_some() { 0 } else { 2 + (self.end - self.start) / step / 28 };
        usize::try_from((self.end - self.start - 1) / step + 1 + calendar_slack).unwrap_or(usize::MAX)
    }

    /// Where the row after the one at `timestamp` can start; `None` if no row of a summary can start there.
    pub fn get_next_row_start(&self, timestamp: i64) -> Option<i64> {
        if !(self.start..self.end).contains(&timestamp) {
            return None;
        }
        let (start, next) = match (self.get_fixed_step(), self.buckets) {
            (None, Some(Buckets { granularity, zone })) => {
                get_calendar_bucket(timestamp, granularity.unit, zone.unwrap_or(Zone::UTC))
            }
            (step, _) => get_fixed_bucket(timestamp, step.unwrap_or(1), self.start),
        };
        (start == timestamp).then_some(next)
    }
}

fn get_fixed_bucket(ms: i64, step: i64, origin: i64) -> (i64, i64) {
    let start = ms - (ms - origin).rem_euclid(step);
    (start, start + step)
}

fn get_calendar_bucket(ms: i64, unit: Unit, zone: Zone) -> (i64, i64) {
    match unit {
        Unit::Month => {
            (zone.get_month_start(zone.to_epoch_month(ms)), zone.get_month_start(zone.to_epoch_month(ms) + 1))
        }
        _ => (zone.get_day_start(zone.to_epoch_day(ms)), zone.get_day_start(zone.to_epoch_day(ms) + 1)),
    }
}

/// The part of a read's range in which CDF can hold points.
pub(super) fn clamp_time_range(read: &SeriesRead) -> (i64, i64) {
    (read.start.clamp(MIN_TIMESTAMP_MS, END_TIMESTAMP_MS), read.end.clamp(MIN_TIMESTAMP_MS, END_TIMESTAMP_MS))
}

/// Plans the ranges of `read` from `start` on, in ascending order. A summary reads raw points from
/// `indexed_until_ms` on, because CDF's aggregates may lack them.
pub(super) fn plan_ranges(
    read: &SeriesRead,
    start: i64,
    indexed_until_ms: i64,
    resolution: BucketResolution,
) -> Result<Vec<ReadRange>> {
    let (_, end) = clamp_time_range(read);
    // CDF's aggregates never count Bad points.
    let can_use_aggregates = !read.options.include_bad;
    let mut ranges = match &read.mode {
        _ if start >= end || !read.id.is_valid() => Vec::new(),
        ReadMode::Raw { first: Some(0) } => Vec::new(),
        ReadMode::Aggregates { granularity, time_zone, .. } => {
            vec![plan_aggregate_range(read, *granularity, time_zone.as_deref())?]
        }
        ReadMode::Summary(bucketing) if can_use_aggregates && indexed_until_ms < end => {
            // An aligned boundary needs fewer ranges for the partial bucket before it.
            let alignment_ms = if resolution == BucketResolution::Fine { MINUTE_MS } else { HOUR_MS };
            let mut raw_start = get_fixed_bucket(indexed_until_ms, alignment_ms, 0).0.max(start);
            let mut ranges = plan_summary_ranges(start, raw_start, bucketing, resolution)?;
            while let Some(last) = ranges.pop_if(|last| last.buckets.is_none() || last.start == last.end) {
                raw_start = last.start;
            }
            ranges.push(ReadRange::new_raw(raw_start, end));
            ranges
        }
        ReadMode::Summary(bucketing) if can_use_aggregates => {
            plan_summary_ranges(start, end, bucketing, resolution)?
        }
        _ => vec![ReadRange::new_raw(start, end)],
    };
    ranges.retain(|range| range.start < range.end);
    Ok(ranges)
}

/// Whether requesting `range` in parts returns the same rows as requesting it at once.
pub(super) fn is_divisible(mode: &ReadMode, range: &ReadRange) -> bool {
    // Interpolations add a bucket at the start of an empty range, and the rest depend on a bucket's neighbours.
    let is_local = |name: &Aggregate| {
        use Aggregate::{Count, CountBad, CountGood, CountUncertain, DiscreteVariance, Max, Min, Sum};
        matches!(name, Count | Sum | Min | Max | DiscreteVariance | CountGood | CountUncertain | CountBad)
    };
    match mode {
        ReadMode::Aggregates { names, .. } => range.get_fixed_step().is_some() && names.iter().all(is_local),
        _ => true,
    }
}

fn plan_aggregate_range(
    read: &SeriesRead,
    granularity: Granularity,
    time_zone: Option<&str>,
) -> Result<ReadRange> {
    let (mut start, end) = clamp_time_range(read);
    // Buckets step from the start, so a start on the common grid must stay on it.
    if start > read.start
        && granularity.count > 1
        && granularity.align_timestamp(read.start, time_zone) == read.start
    {
        start = granularity.align_timestamp(start + granularity.max_duration_ms() - 1, time_zone).max(start);
    }
    let zone = time_zone.map(Zone::parse).transpose()?;
    let zone = zone.filter(|zone| !zone.is_utc() && !matches!(granularity.unit, Unit::Second | Unit::Minute));
    let mut range = ReadRange { start, end, buckets: Some(Buckets { granularity, zone }) };
    if range.get_fixed_step().is_some() {
        range.start = get_fixed_bucket(start, granularity.unit.duration_ms(), 0).0;
    }
    Ok(range)
}

fn plan_summary_ranges(
    start: i64,
    end: i64,
    bucketing: &Bucketing,
    resolution: BucketResolution,
) -> Result<Vec<ReadRange>> {
    let (granularity, zone, origin) = match bucketing {
        Bucketing::SingleBucket => return Ok(plan_within_bucket(start, end, resolution)),
        Bucketing::Fixed { step_ms, origin_ms } => match find_largest_granularity(*step_ms, *origin_ms) {
            Some(granularity) => (granularity, None, origin_ms.rem_euclid(granularity.nominal_ms())),
            None => return Ok(vec![ReadRange::new_raw(start, end)]),
        },
        Bucketing::Days(zone) => (Granularity { count: 1, unit: Unit::Day }, Some(Zone::parse(zone)?), 0),
        Bucketing::Months(zone) => (Granularity { count: 1, unit: Unit::Month }, Some(Zone::parse(zone)?), 0),
    };
    let get_bucket = |ms| match zone {
        Some(zone) => get_calendar_bucket(ms, granularity.unit, zone),
        None => get_fixed_bucket(ms, granularity.nominal_ms(), origin),
    };
    let first = get_bucket(start - 1).1.clamp(start, end);
    let last = get_bucket(end).0.clamp(first, end);
    let interior = ReadRange::new_bucketed(
        first,
        last,
        granularity.count,
        granularity.unit,
        zone.filter(|zone| !zone.is_utc()),
    );
    Ok([
        plan_within_bucket(start, first, resolution),
        vec![interior],
        plan_within_bucket(last, end, resolution),
    ]
    .concat())
}

/// Finds the largest granularity that CDF supports and that tiles each bucket of length `step`.
fn find_largest_granularity(step: i64, origin: i64) -> Option<Granularity> {
    let tiling = Unit::FIXED
        .into_iter()
        .filter(|unit| step > 0 && step % unit.duration_ms() == 0 && origin % unit.duration_ms() == 0);
    let candidates = tiling.filter_map(|unit| {
        let units = step / unit.duration_ms();
        (1..=units.min(unit.max_multiple()))
            .rev()
            .find(|count| units % count == 0)
            .map(|count| Granularity { count, unit })
    });
    candidates.rev().max_by_key(Granularity::nominal_ms).filter(|bucket| bucket.nominal_ms() >= MIN_BUCKET_MS)
}

/// Covers a range within one output bucket: one aggregate for its middle, then each side recursively.
fn plan_within_bucket(start: i64, end: i64, resolution: BucketResolution) -> Vec<ReadRange> {
    let (units, max_raw_ms) = match resolution {
        BucketResolution::Fine => ([Unit::Minute, Unit::Hour, Unit::Day].as_slice(), 5 * MINUTE_MS),
        BucketResolution::Coarse => ([Unit::Hour, Unit::Day].as_slice(), 2 * HOUR_MS),
    };
    // The finest unit that can span it leaves the least at the sides.
    let middle = units.iter().filter(|_| end - start > max_raw_ms).find_map(|unit| {
        let (first, last) = (
            get_fixed_bucket(start - 1, unit.duration_ms(), 0).1,
            get_fixed_bucket(end, unit.duration_ms(), 0).0,
        );
        let count = (last - first) / unit.duration_ms();
        (1..=unit.max_multiple())
            .contains(&count)
            .then(|| ReadRange::new_bucketed(first, last, count, *unit, None))
    });
    match middle {
        Some(middle) => [
            plan_within_bucket(start, middle.start, resolution),
            vec![middle],
            plan_within_bucket(middle.end, end, resolution),
        ]
        .concat(),
        None => vec![ReadRange::new_raw(start, end)],
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::{build_proptest_config, parse_epoch_ms};
    use crate::{DAY_MS, InstanceId, PointOptions};

    fn build_summary_read(start: i64, end: i64, bucketing: Bucketing) -> SeriesRead {
        let (id, options) = (InstanceId::new("s", "x").into(), PointOptions::default());
        SeriesRead { id, start, end, mode: ReadMode::Summary(bucketing), options }
    }

    fn plan_granularities(read: &SeriesRead, resolution: BucketResolution) -> Vec<String> {
        let format_range = |range: &ReadRange| {
            range.buckets.map_or("raw".to_owned(), |buckets| buckets.granularity.to_string())
        };
        plan_ranges(read, read.start, i64::MAX, resolution).unwrap().iter().map(format_range).collect()
    }

    #[test]
    fn partial_buckets_use_finer_granularities() {
        let (start, end) = (parse_epoch_ms("2024-01-01T03:43:25Z"), parse_epoch_ms("2024-01-09T00:30:01Z"));
        let mut read = build_summary_read(start, end, Bucketing::Days("UTC".into()));
        assert_eq!(
            plan_granularities(&read, BucketResolution::Fine),
            ["raw", "16m", "20h", "1d", "30m", "raw"]
        );
        assert_eq!(plan_granularities(&read, BucketResolution::Coarse), ["raw", "20h", "1d", "raw"]);
        read.options.include_bad = true;
        assert_eq!(plan_granularities(&read, BucketResolution::Fine), ["raw"]);
    }

    #[test]
    fn largest_granularity_tiles_the_step_and_the_origin() {
        let find_granularity =
            |step, origin| find_largest_granularity(step, origin).map(|found| found.to_string());
        assert_eq!(find_granularity(7 * DAY_MS, 4 * DAY_MS).unwrap(), "7d");
        assert_eq!(find_granularity(150 * MINUTE_MS, 0).unwrap(), "75m");
        assert_eq!(find_granularity(DAY_MS, 30 * MINUTE_MS).unwrap(), "120m");
        assert_eq!((find_granularity(HOUR_MS, 500), find_granularity(5 * SECOND_MS, 0)), (None, None));
    }

    proptest! {
        #![proptest_config(build_proptest_config(300))]

        #[test]
        fn summary_ranges_tile_the_read_with_whole_buckets(
            start in -DAY_MS..2_000_000_000_000,
            length in prop_oneof![1..HOUR_MS, 1..400 * DAY_MS],
            bucketing in prop_oneof![
                Just(Bucketing::SingleBucket),
                Just(Bucketing::Days("Europe/Oslo".into())),
                Just(Bucketing::Months("America/Havana".into())),
                (1..3000i64, 0..100i64).prop_map(|(step, origin)| Bucketing::Fixed { step_ms: step * MINUTE_MS, origin_ms: origin * MINUTE_MS }),
            ],
            indexed_fraction in -0.5..2.0f64,
            is_fine: bool,
        ) {
            let resolution = if is_fine { BucketResolution::Fine } else { BucketResolution::Coarse };
            let read = build_summary_read(start, start + length, bucketing);
            let mut covered_until = start;
            let indexed_until_ms = start + (indexed_fraction * length as f64) as i64;
            for range in plan_ranges(&read, start, indexed_until_ms, resolution).unwrap() {
                prop_assert!(range.buckets.is_none() || range.end <= indexed_until_ms);
                prop_assert_eq!(range.start, covered_until);
                prop_assert!(range.get_next_row_start(range.start).is_some_and(|next| next <= range.end));
                prop_assert!(range.get_fixed_step().is_none_or(|step| (range.end - range.start) % step == 0));
                covered_until = range.end;
            }
            prop_assert_eq!(covered_until, read.end);
        }
    }
}
