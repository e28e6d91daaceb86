//! Datapoints of time series.

mod columns;
mod converted_sums;
pub(crate) mod fetch;
pub(crate) mod granularity;
pub(crate) mod latest;
pub(crate) mod protobuf;
pub(crate) mod read;
mod read_state;
mod scheduler;
mod split_points;
mod time_range;

use std::sync::Arc;

use async_stream::try_stream;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, Stream, StreamExt};
use itertools::Itertools;

use self::fetch::MAX_ITEMS_PER_REQUEST;
use self::read_state::MAX_POINTS_PER_REQUEST;
use self::scheduler::RequestScheduler;
use crate::tasks::{Task, prefetch_stream, spawn_abortable};
use crate::{DatapointBatch, ReadMode, Reader, Result, SeriesRead};

/// A caller that consumes more than `limit_hint` is filtering points, so pages grow by this factor.
const PAGE_GROWTH_FACTOR: usize = 10;
/// The memory that one point takes in a response or a batch, for a numeric series.
const BYTES_PER_POINT: usize = 24;
/// The page size while there is no memory to read ahead.
const LOW_MEMORY_PAGE_POINTS: usize = 10_000;
/// Requests queued for a permit, so that no permit is idle while a response is decoded.
const QUEUED_REQUESTS: usize = 3;

impl Reader {
    /// Reads all points of `reads`, ascending within each. An unknown series has no points.
    /// With `limit_hint`, about that many are fetched until the caller polls for more.
    pub fn read_datapoints(
        &self,
        reads: Vec<SeriesRead>,
        limit_hint: Option<usize>,
    ) -> BoxStream<'static, Result<Vec<DatapointBatch>>> {
        stream_datapoints(self.clone(), reads, limit_hint)
    }

    /// Returns the time from which CDF's aggregates of datapoints may lack points that this reader must see.
    pub fn get_aggregated_until_ms(&self) -> i64 {
        if self.accepts_index_lag() { i64::MAX } else { self.get_indexed_until_ms() }
    }

    /// Returns the series that reads have found not to exist since the last call, in order.
    pub fn take_unknown_series(&self) -> Vec<crate::SeriesId> {
        std::mem::take(&mut *self.unknown_series.lock()).into_iter().collect()
    }

    /// Returns ascending times that divide the points of `reads` into at most `split_count` similar splits.
    pub async fn find_time_split_points(&self, reads: &[SeriesRead], split_count: usize) -> Result<Vec<i64>> {
        split_points::find_split_points(self, reads, split_count).await
    }
}

fn stream_datapoints(
    reader: Reader,
    reads: Vec<SeriesRead>,
    limit_hint: Option<usize>,
) -> BoxStream<'static, Result<Vec<DatapointBatch>>> {
    try_stream! {
        let max_concurrency = reader.get_max_concurrency(fetch::DATAPOINTS);
        let buffers = reader.metrics.buffers().clone();
        let reads: Arc<[SeriesRead]> = reads.into();
        let latest = stream_latest_points(reader.clone(), Arc::clone(&reads), limit_hint, max_concurrency);
        let all = stream::select(latest, stream_time_ranges(reader, reads, limit_hint, max_concurrency));
        let all = match limit_hint {
            Some(_) => all.boxed(),
            None => prefetch_stream(all, max_concurrency, buffers, |batches: &Vec<DatapointBatch>| {
                batches.iter().map(|batch| batch.timestamps.len() * BYTES_PER_POINT).sum()
            }),
        };
        for await points in all {
            let points = points?;
            if !points.is_empty() {
                yield points;
            }
        }
    }
    .boxed()
}

fn stream_latest_points(
    reader: Reader,
    reads: Arc<[SeriesRead]>,
    limit_hint: Option<usize>,
    max_concurrency: usize,
) -> impl Stream<Item = Result<Vec<DatapointBatch>>> {
    let is_latest_read = |read: &SeriesRead| {
        let (start, end) = time_range::clamp_time_range(read);
        read.mode == ReadMode::Latest && start < end && read.id.is_valid()
    };
    let read_indexes = reads.iter().positions(is_latest_read).collect_vec();
    let mut first = read_indexes.chunks(MAX_ITEMS_PER_REQUEST).map(<[usize]>::to_vec).collect_vec();
    let rest = first.split_off(
        limit_hint
            .map_or(usize::MAX, |limit_hint| limit_hint.div_ceil(MAX_ITEMS_PER_REQUEST))
            .min(first.len()),
    );
    let fetch = move |read_indexes| {
        let (reader, reads) = (reader.clone(), Arc::clone(&reads));
        async move { latest::fetch_latest(&reader, &reads, read_indexes).await }
    };
    let fetch_all = |batches| stream::iter(batches).map(fetch.clone()).buffer_unordered(max_concurrency);
    fetch_all(first).chain(fetch_all(rest))
}

fn stream_time_ranges(
    reader: Reader,
    reads: Arc<[SeriesRead]>,
    limit_hint: Option<usize>,
    max_concurrency: usize,
) -> impl Stream<Item = Result<Vec<DatapointBatch>>> {
    try_stream! {
        let mut scheduler = RequestScheduler::new(Arc::clone(&reads), max_concurrency, reader.get_aggregated_until_ms())?;
        let mut max_rows = limit_hint.unwrap_or(usize::MAX).max(1);
        let mut window = max_rows.div_ceil(MAX_POINTS_PER_REQUEST).min(max_concurrency);
        let buffers = reader.metrics.buffers().clone();
        let mut _out_of_order_reservation;
        let mut in_flight = FuturesUnordered::new();
        let mut latest: Option<Task<Vec<DatapointBatch>>> = None;
        loop {
            // The latest timestamps are only an optimization, so this task is polled but never awaited.
            if let Some(found) = latest.as_mut().map_or(Some(Ok(Vec::new())), FutureExt::now_or_never) {
                scheduler.record_latest_timestamps(&found.unwrap_or_default());
                let (reader, reads, long_read_indexes) = (reader.clone(), Arc::clone(&reads), scheduler.take_long_series_indexes());
                latest = (!long_read_indexes.is_empty()).then(|| spawn_abortable(async move { latest::fetch_latest(&reader, &reads, long_read_indexes).await }));
            }
            while in_flight.len() < window {
                let can_read_ahead = buffers.can_read_ahead();
                if !can_read_ahead && !in_flight.is_empty() {
                    break;
                }
                let page_rows = if can_read_ahead { max_rows } else { max_rows.min(LOW_MEMORY_PAGE_POINTS) };
                let page_requests = scheduler.build_next_request(page_rows, can_read_ahead);
                if page_requests.is_empty() {
                    break;
                }
                let (reader, reads) = (&reader, &reads);
                let reservation = buffers.reserve_bytes(page_requests.iter().map(|page| page.limit * BYTES_PER_POINT).sum());
                in_flight.push(async move {
                    let _reservation = reservation;
                    converted_sums::fetch_converted_pages(reader, reads, &page_requests).await.map(|results| (page_requests, results))
                });
            }
            let Some(response) = in_flight.next().await else { break };
            let (page_requests, results) = response?;
            let mut points = Vec::new();
            for (page_request, result) in page_requests.iter().zip(results) {
                scheduler.record_result(page_request, result, &mut points)?;
            }
            _out_of_order_reservation = buffers.reserve_bytes(scheduler.buffered_points() * BYTES_PER_POINT);
            yield points;
            max_rows = max_rows.saturating_mul(PAGE_GROWTH_FACTOR);
            window = (window + 1).min(max_concurrency + QUEUED_REQUESTS);
        }
    }
}
