//! Reads the points that calls need: one on each side of the range, and inside it either all of them or only the
//! neighbours of the grid's times.
//!
//! The second way starts with a page of points, which completes a short series and shows the density of a long
//! one. It measures the density again after each run of lookups, so a burst of points misleads it only briefly.

use std::collections::BTreeSet;
use std::ops::Range;

use async_stream::try_stream;
use cdfsql_cache::StatementCache;
use cdfsql_cdf::{DatapointBatch, PointValues, ReadMode, Reader, Result, SeriesId, SeriesRead};
use cdfsql_planner::NoticeSink;
use futures::future::try_join;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use itertools::Itertools;

use super::call::CallOptions;
use crate::notices::report_unknown_series;
use crate::series::read_options::ALL_TIME;
use crate::state::{read_shared_datapoints, share_result};

/// A request holds 100 lookups or 100,000 points, and a full one of points takes several times as long.
const POINTS_PER_LOOKUP: f64 = 250.0;
/// The first page has this many points for each time of the grid, within `PROBE_POINTS`.
const PROBE_POINTS_PER_TIME: u64 = 10;
const PROBE_POINTS: Range<u64> = 1_000..100_000;
/// The most times of one call that are looked up before its density is measured again.
const MAX_TIMES_PER_RUN: u64 = 1_000;
/// The results of this many runs are buffered, to put them in order.
const MAX_CONCURRENT_RUNS: usize = 20;
const FIRST_POINT: ReadMode = ReadMode::Raw { first: Some(1) };

pub(super) struct Call {
    pub(super) id: SeriesId,
    pub(super) options: CallOptions,
}

/// The next points of the call at an index, or `None` after its last. An unknown series has no such item.
pub(super) type CallPoints = (usize, Option<DatapointBatch>);

/// Which of the points inside the range determine the result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequiredPoints {
    All,
    /// The neighbours of each time of the grid.
    GridNeighbours,
    /// Those, and the neighbours of the end of the range.
    BoundaryNeighbours,
}

#[derive(Clone)]
pub(super) struct PointReader {
    pub(super) reader: Reader,
    pub(super) cache: Option<StatementCache>,
    pub(super) notices: NoticeSink,
    pub(super) required_points: RequiredPoints,
    pub(super) limit_hint: Option<usize>,
}

/// The part of a call's range from `start` on, which has not been read.
#[derive(Clone, Copy)]
struct Remainder {
    call_index: usize,
    start: i64,
    /// Whether the point after a time is irrelevant.
    is_step: bool,
}

/// The points of a probe's page.
#[derive(Clone, Default)]
struct PageStatistics {
    point_count: usize,
    last_time: i64,
    is_step: bool,
}

impl Call {
    fn build_read(&self, Range { start, end }: Range<i64>, mode: ReadMode) -> SeriesRead {
        SeriesRead { id: self.id.clone(), start, end, mode, options: self.options.point_options.clone() }
    }

    fn get_probe_size(&self) -> usize {
        (self.options.grid.time_count() * PROBE_POINTS_PER_TIME).clamp(PROBE_POINTS.start, PROBE_POINTS.end)
            as usize
    }
}

impl PointReader {
    /// Streams the points of `calls`. Those of one call ascend, except that a point may be repeated.
    pub(super) fn read_points<'a>(
        &'a self,
        calls: &'a [Call],
    ) -> impl Stream<Item = Result<Vec<CallPoints>>> + Send + 'a {
        try_stream! {
            let mut remainders = (calls.iter().enumerate())
                .map(|(call_index, call)| Remainder { call_index, start: call.options.range.start, is_step: false })
                .collect_vec();
            let mut is_probe = self.required_points != RequiredPoints::All;
            let mut responses = self.read_remainders(calls, &remainders, is_probe);
            let ((edges, unknown_ids), mut response) = try_join(self.read_edges(calls), responses.try_next()).await?;
            report_unknown_series(&unknown_ids, &self.notices);
            let unknown_ids = BTreeSet::from_iter(unknown_ids);
            let (before, after): (Vec<_>, Vec<_>) = edges.into_iter().partition(|edge| edge.read_index % 2 == 0);
            let to_call_points = |edge: DatapointBatch| (edge.read_index / 2, Some(edge));
            yield before.into_iter().map(to_call_points).collect_vec();

            let mut sparse_remainders = Vec::new();
            while !remainders.is_empty() {
                let mut pages = vec![PageStatistics::default(); remainders.len()];
                while let Some(batches) = response {
                    batches.iter().for_each(|batch| pages[batch.read_index].add_batch(batch));
                    yield batches.into_iter().map(|batch| (remainders[batch.read_index].call_index, Some(batch))).collect_vec();
                    response = responses.try_next().await?;
                }
                if !is_probe {
                    break;
                }
                let (dense, sparse) = self.classify_remainders(calls, &std::mem::take(&mut remainders), &pages);
                sparse_remainders.extend(sparse);
                for dense in dense.chunks(self.get_concurrent_run_count(calls, &dense)) {
                    let (points, unfinished) = self.look_up_times(calls, dense).await?;
                    remainders.extend(unfinished);
                    yield points;
                }
                if remainders.is_empty() {
                    (remainders, is_probe) = (std::mem::take(&mut sparse_remainders), false);
                }
                responses = self.read_remainders(calls, &remainders, is_probe);
                response = responses.try_next().await?;
            }
            let ends = calls.iter().positions(|call| !unknown_ids.contains(&call.id)).map(|index| (index, None));
            let last_points = after.into_iter().map(to_call_points).chain(ends).collect_vec();
            yield last_points;
        }
    }

    /// Returns the point before each call's range at read index `2 * i`, the point after it at `2 * i + 1`, and the
    /// series that do not exist.
    async fn read_edges(&self, calls: &[Call]) -> Result<(Vec<DatapointBatch>, Vec<SeriesId>)> {
        let build_reads = |call: &Call| {
            let Range { start, end } = call.options.range;
            // This range is never empty, so each series is requested and an unknown one is detected.
            let after = end.min(ALL_TIME.end - 1)..ALL_TIME.end;
            [call.build_read(ALL_TIME.start..start, ReadMode::Latest), call.build_read(after, FIRST_POINT)]
        };
        let reads = calls.iter().flat_map(build_reads).collect_vec();
        let (reader, edges) = (self.reader.clone(), self.reader.read_datapoints(reads.clone(), None));
        let result = async move { Ok((edges.try_concat().await?, reader.take_unknown_series())) };
        share_result(self.cache.as_ref(), &self.reader, &("edges", reads), result, |(edges, _)| {
            edges.iter().map(DatapointBatch::get_memory_size).sum()
        })
        .await
    }

    fn read_remainders(
        &self,
        calls: &[Call],
        remainders: &[Remainder],
        is_probe: bool,
    ) -> BoxStream<'static, Result<Vec<DatapointBatch>>> {
        if remainders.is_empty() {
            return futures::stream::empty().boxed();
        }
        let build_read = |remainder: &Remainder| {
            let call = &calls[remainder.call_index];
            let first = is_probe.then(|| call.get_probe_size());
            call.build_read(remainder.start..call.options.range.end, ReadMode::Raw { first })
        };
        let reads = remainders.iter().map(build_read).collect();
        read_shared_datapoints(self.cache.as_ref(), &self.reader, reads, self.limit_hint)
    }

    /// Returns the indexes of the grid's times that lie in `remainder`. The index after the last is the range's end.
    fn get_time_indexes(&self, calls: &[Call], remainder: &Remainder) -> Range<u64> {
        let grid = &calls[remainder.call_index].options.grid;
        let includes_end = self.required_points == RequiredPoints::BoundaryNeighbours;
        grid.find_index(remainder.start)..grid.time_count() + u64::from(includes_end)
    }

    /// Returns what follows each full page: first where lookups are cheaper, then where a range read is.
    fn classify_remainders(
        &self,
        calls: &[Call],
        probed: &[Remainder],
        pages: &[PageStatistics],
    ) -> (Vec<Remainder>, Vec<Remainder>) {
        let (mut dense, mut sparse) = (Vec::new(), Vec::new());
        for (probe, page) in probed.iter().zip(pages) {
            let call = &calls[probe.call_index];
            let is_step = call.options.is_step.unwrap_or(page.is_step);
            let remainder = Remainder { start: page.last_time + 1, is_step, ..*probe };
            let indexes = self.get_time_indexes(calls, &remainder);
            if page.point_count < call.get_probe_size() || indexes.is_empty() {
                continue;
            }
            let density = page.point_count as f64 / (remainder.start - probe.start) as f64;
            let expected_points = density * (call.options.range.end - remainder.start) as f64;
            let lookup_count = (indexes.end - indexes.start) * if is_step { 1 } else { 2 };
            let is_dense = expected_points > lookup_count as f64 * POINTS_PER_LOOKUP;
            if is_dense { &mut dense } else { &mut sparse }.push(remainder);
        }
        (dense, sparse)
    }

    /// Short runs are combined in greater numbers, so that their requests are full.
    fn get_concurrent_run_count(&self, calls: &[Call], remainders: &[Remainder]) -> usize {
        let indexes = remainders.iter().map(|remainder| self.get_time_indexes(calls, remainder));
        let max_time_count = indexes.map(|indexes| indexes.end - indexes.start).max().unwrap_or(1);
        MAX_CONCURRENT_RUNS * (MAX_TIMES_PER_RUN / max_time_count.clamp(1, MAX_TIMES_PER_RUN)) as usize
    }

    /// Reads the neighbours of the next times in each of `remainders`. Also returns those that have more times.
    async fn look_up_times(
        &self,
        calls: &[Call],
        remainders: &[Remainder],
    ) -> Result<(Vec<CallPoints>, Vec<Remainder>)> {
        let (mut reads, mut call_indexes, mut unfinished) = (Vec::new(), Vec::new(), Vec::new());
        for remainder in remainders {
            let (call, indexes) = (&calls[remainder.call_index], self.get_time_indexes(calls, remainder));
            let (range_end, run_end) =
                (call.options.range.end, indexes.end.min(indexes.start + MAX_TIMES_PER_RUN));
            let mut split_time = remainder.start;
            for index in indexes.start..run_end {
                split_time = (call.options.grid.get_time(index) + 1).min(range_end);
                reads.push(call.build_read(remainder.start..split_time, ReadMode::Latest));
                reads.extend(
                    (!remainder.is_step).then(|| call.build_read(split_time..range_end, FIRST_POINT)),
                );
            }
            call_indexes.resize(reads.len(), remainder.call_index);
            unfinished
                .extend((run_end < indexes.end).then_some(Remainder { start: split_time, ..*remainder }));
        }
        let mut batches =
            read_shared_datapoints(self.cache.as_ref(), &self.reader, reads, None).try_concat().await?;
        batches.sort_by_key(|batch| batch.read_index);
        Ok((
            batches.into_iter().map(|batch| (call_indexes[batch.read_index], Some(batch))).collect(),
            unfinished,
        ))
    }
}

impl PageStatistics {
    fn add_batch(&mut self, batch: &DatapointBatch) {
        self.point_count += batch.timestamps.len();
        self.last_time = batch.timestamps.values().last().map_or(self.last_time, |micros| micros / 1_000);
        self.is_step = matches!(batch.values, PointValues::Raw { is_step: true, .. });
    }
}
