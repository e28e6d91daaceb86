//! Chooses the time ranges and read modes of a datapoint scan.

use std::ops::Range;

use cdfsql_cdf::{Aggregate, DAY_MS, PointOptions, ReadMode, SeriesRead, is_utc};
use datafusion::common::Result;
use futures::TryStreamExt;
use itertools::Itertools;

use super::constraints::{SeriesRequest, compute_covering_range};
use super::local_buckets::LocalBuckets;
use super::read_modes::DatapointPushdown;
use super::read_options::{ALL_TIME, ReadOptions};
use super::scan::DatapointScanExec;
use super::tables::{ClassicSeriesTable, SeriesTable};
use crate::metrics::to_datafusion_error;

/// Up to this length, the reads of local buckets cost less than finding a series' first and last points.
const MAX_UNCLIPPED_RANGE_MS: i64 = 5 * 365 * DAY_MS;

impl DatapointScanExec {
    /// The requests for one call. Where CDF makes the buckets or picks the point, the arguments alone decide
    /// which they are: a predicate only selects among them.
    pub(super) fn plan_read_ranges(
        &self,
        ranges: &[Range<i64>],
        read_options: &ReadOptions,
        aggregates: &[Aggregate],
    ) -> Vec<(Range<i64>, ReadMode)> {
        let within = |range: &Range<i64>, bounds: &Range<i64>| {
            range.start.max(bounds.start)..range.end.min(bounds.end)
        };
        let zone = Some(self.source.query_properties.time_zone.clone()).filter(|zone| !is_utc(zone));
        let modes = match (self.source.table, read_options.aggregate, read_options.granularity) {
            (SeriesTable::Latest, ..) => vec![(read_options.range.clone(), ReadMode::Latest)],
            (SeriesTable::Aggregates, _, Some(granularity)) => {
                let align = |time: i64| granularity.align_timestamp(time, zone.as_deref());
                let first_whole = align(ALL_TIME.start + granularity.max_duration_ms());
                let range = within(
                    &compute_covering_range(ranges),
                    &(align(read_options.range.start.max(first_whole))..read_options.range.end),
                );
                let to_mode = |granularity, time_zone| ReadMode::Aggregates {
                    names: aggregates.to_vec(),
                    granularity,
                    time_zone,
                };
                match self.get_local_buckets(read_options) {
                    Some(buckets) => {
                        // `start` is not aligned here: the bucket that contains it is part of the result.
                        let start = compute_covering_range(ranges).start.max(read_options.range.start);
                        let reads = buckets
                            .split_range(start.max(ALL_TIME.start + 2 * DAY_MS)..range.end)
                            .into_iter();
                        reads
                            .map(|read| (read.range, to_mode(read.granularity, Some(read.time_zone))))
                            .collect()
                    }
                    None => {
                        let time_zone = zone.as_deref().map(|zone| granularity.get_alignment_zone(zone));
                        vec![(align(range.start)..range.end, to_mode(granularity, time_zone))]
                    }
                }
            }
            // It has no range arguments, so its buckets have a fixed origin, and the predicates select among them.
            (_, Some(aggregate), Some(granularity))
                if self.source.classic == Some(ClassicSeriesTable::Datapoints) =>
            {
                let range = compute_covering_range(ranges);
                let start = range.start.max(ALL_TIME.start + granularity.max_duration_ms());
                let names = vec![aggregate, Aggregate::Count];
                vec![(
                    granularity.align_timestamp(start, None)..range.end,
                    ReadMode::Aggregates { names, granularity, time_zone: None },
                )]
            }
            (_, Some(aggregate), Some(granularity)) => {
                let (Range { start, end }, needed) =
                    (read_options.range.clone(), compute_covering_range(ranges));
                // The first bucket is one that the predicates reject, since CDF can add a bucket at the start.
                let start = granularity.advance_start(start, (needed.start - 1).max(start), zone.as_deref());
                vec![(
                    start..end.min(needed.end.max(start + 1)),
                    ReadMode::Aggregates { names: vec![aggregate], granularity, time_zone: zone },
                )]
            }
            _ => {
                let ranges = ranges
                    .iter()
                    .map(|range| within(&within(range, &read_options.range), &self.split.get_time_range()));
                ranges
                    .flat_map(|range| {
                        DatapointPushdown::plan_reads(
                            self.source.pushdown.as_ref(),
                            range,
                            &read_options.options,
                        )
                    })
                    .collect()
            }
        };
        modes.into_iter().filter(|(range, _)| !range.is_empty()).collect()
    }

    fn get_local_buckets(&self, read_options: &ReadOptions) -> Option<LocalBuckets> {
        let time_zone = &self.source.query_properties.time_zone;
        let is_local = self.source.table == SeriesTable::Aggregates && !is_utc(time_zone);
        LocalBuckets::new(read_options.granularity.filter(|_| is_local)?, time_zone)
    }

    /// Restricts each long read of local buckets to the times of its series' first and last points, since it takes
    /// four reads for each year.
    pub(super) async fn clip_to_stored_points(&self, calls: &mut [SeriesRequest]) -> Result<()> {
        if self.source.table != SeriesTable::Aggregates {
            return Ok(());
        }
        let (mut long_calls, mut reads) = (Vec::new(), Vec::new());
        for call in calls {
            let read_options = self.source.parse_read_options(&call.arguments)?;
            let range = compute_covering_range(&call.ranges);
            let length = range.end.min(read_options.range.end) - range.start.max(read_options.range.start);
            if length > MAX_UNCLIPPED_RANGE_MS && self.get_local_buckets(&read_options).is_some() {
                let options = PointOptions { include_bad: true, ..PointOptions::default() };
                let Range { start, end } = ALL_TIME;
                let build_read =
                    |mode| SeriesRead { id: call.id.clone(), start, end, mode, options: options.clone() };
                reads.extend([ReadMode::Raw { first: Some(1) }, ReadMode::Latest].map(build_read));
                long_calls.push(call);
            }
        }
        if reads.is_empty() {
            return Ok(());
        }
        let mut times = vec![None; reads.len()];
        let batches =
            self.reader.read_datapoints(reads, None).try_concat().await.map_err(to_datafusion_error)?;
        for batch in batches.iter().filter(|batch| !batch.timestamps.is_empty()) {
            times[batch.read_index] = Some(batch.timestamps.value(0) / 1_000);
        }
        for (call, (first, last)) in long_calls.into_iter().zip(times.into_iter().tuples()) {
            let range = compute_covering_range(&call.ranges);
            let clipped = first.zip(last).map(|(first, last): (i64, i64)| {
                range.start.max(first - 2 * DAY_MS)..range.end.min(last + 2 * DAY_MS)
            });
            call.ranges = clipped.into_iter().filter(|range| !range.is_empty()).collect();
        }
        Ok(())
    }
}
