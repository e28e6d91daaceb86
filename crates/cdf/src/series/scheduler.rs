//! Packs the time ranges of many reads into full requests.
//!
//! The size of a series is unknown before its first page, so the first requests divide the point limit evenly
//! among 100 series, which completes the short ones. The others get larger pages, and then splits.

use std::collections::VecDeque;
use std::sync::Arc;

use super::fetch::{MAX_ITEMS_PER_REQUEST, PageRequest, PageResult};
use super::read_state::{MAX_POINTS_PER_REQUEST, SeriesReadState, get_max_rows_per_request};
use super::time_range::{self, BucketResolution, ReadRange};
use crate::{DatapointBatch, Error, ErrorKind, ReadMode, Result, SeriesRead};

/// Up to this many summaries, all their ranges fit one request at the finest resolution.
const MAX_FINE_SUMMARIES: usize = 10;
/// Out-of-order points that may be buffered, in full pages per request in flight.
const BUFFERED_PAGES_PER_REQUEST: usize = 2;
/// From this length, one latest-datapoint request saves several requests for splits past the series' end.
const LONG_SERIES_POINTS: usize = 2 * MAX_POINTS_PER_REQUEST;

pub(super) struct RequestScheduler {
    reads: Arc<[SeriesRead]>,
    states: Vec<SeriesReadState>,
    /// The indexes of the reads that may have a pending range, without duplicates.
    queue: VecDeque<usize>,
    is_queued: Vec<bool>,
    /// Summaries that begin with a page of raw points.
    is_probing: Vec<bool>,
    /// Reads that have reached `LONG_SERIES_POINTS`, and whose latest point has not been requested.
    long_read_indexes: Vec<usize>,
    unfinished_count: usize,
    initial_range_count: usize,
    buffered_points: usize,
    max_concurrency: usize,
    now: i64,
    /// Summaries read raw points from this time on.
    indexed_until_ms: i64,
}

impl RequestScheduler {
    pub fn new(reads: Arc<[SeriesRead]>, max_concurrency: usize, indexed_until_ms: i64) -> Result<Self> {
        let summaries = reads.iter().filter(|read| matches!(read.mode, ReadMode::Summary(_))).count();
        let resolution =
            if summaries <= MAX_FINE_SUMMARIES { BucketResolution::Fine } else { BucketResolution::Coarse };
        let (mut states, mut is_probing, mut initial_range_count) = (Vec::new(), Vec::new(), 0);
        for read in reads.iter() {
            let (start, end) = time_range::clamp_time_range(read);
            let mut ranges = if read.mode == ReadMode::Latest {
                Vec::new()
            } else {
                time_range::plan_ranges(read, start, indexed_until_ms, resolution)?
            };
            // Partial buckets would triple the requests for many series, where one raw page may complete each.
            is_probing.push(summaries > MAX_ITEMS_PER_REQUEST && ranges.len() > 1);
            if is_probing.last() == Some(&true) {
                ranges = vec![ReadRange::new_raw(start, end)];
            }
            initial_range_count += ranges.len();
            let mut state = SeriesReadState::default();
            state.add_ranges(ranges);
            states.push(state);
        }
        let is_queued: Vec<bool> = states.iter().map(|state| !state.is_finished()).collect();
        let queue: VecDeque<usize> = (0..reads.len()).filter(|read_index| is_queued[*read_index]).collect();
        let now = chrono::Utc::now().timestamp_millis();
        Ok(Self {
            unfinished_count: queue.len(),
            reads,
            states,
            queue,
            is_queued,
            is_probing,
            long_read_indexes: Vec::new(),
            initial_range_count,
            buffered_points: 0,
            max_concurrency,
            now,
            indexed_until_ms,
        })
    }

    /// Returns the number of points that wait for an earlier range of their series.
    pub fn buffered_points(&self) -> usize {
        self.buffered_points
    }

    /// Returns the items of the next request, each for at most `max_rows`. Empty if no range is ready.
    /// Without `can_read_ahead`, only the next range of each series is requested.
    pub fn build_next_request(&mut self, max_rows: usize, can_read_ahead: bool) -> Vec<PageRequest> {
        let mut page_requests: Vec<PageRequest> = Vec::new();
        let mut used = [0, 0];
        let may_prefetch = can_read_ahead
            && self.buffered_points
                < BUFFERED_PAGES_PER_REQUEST * self.max_concurrency * MAX_POINTS_PER_REQUEST;
        while page_requests.len() < MAX_ITEMS_PER_REQUEST
            && let Some(&read_index) = self.queue.front()
        {
            let waiting =
                self.states[read_index].find_pending_range().filter(|(_, is_next)| *is_next || may_prefetch);
            let Some((range, _)) = waiting else {
                self.queue.pop_front();
                self.is_queued[read_index] = false;
                continue;
            };
            let limit = self.choose_page_size(read_index, &range).min(max_rows).max(1);
            let used = &mut used[usize::from(range.buckets.is_some())];
            if *used + limit > get_max_rows_per_request(&range) {
                break;
            }
            *used += limit;
            page_requests.extend(self.states[read_index].create_page_request(
                read_index,
                &self.reads[read_index].mode,
                limit,
                self.now,
            ));
            self.queue.rotate_left(1);
        }
        page_requests
    }

    /// Removes up to `MAX_ITEMS_PER_REQUEST` unfinished reads from the queue for latest-datapoint lookup,
    /// and returns their indexes.
    pub fn take_long_series_indexes(&mut self) -> Vec<usize> {
        self.long_read_indexes.retain(|read_index| !self.states[*read_index].is_finished());
        self.long_read_indexes.split_off(self.long_read_indexes.len().saturating_sub(MAX_ITEMS_PER_REQUEST))
    }

    pub fn record_latest_timestamps(&mut self, batches: &[DatapointBatch]) {
        for DatapointBatch { read_index, timestamps, .. } in batches {
            self.states[*read_index].latest_timestamp =
                timestamps.values().last().map(|micros| micros.div_euclid(1000));
        }
    }

    fn choose_page_size(&self, read_index: usize, range: &ReadRange) -> usize {
        let (state, max_request_rows) = (&self.states[read_index], get_max_rows_per_request(range));
        // One more than it can hold, since a page that is exactly full may carry a cursor.
        let max_range_rows =
            range.estimate_max_rows().saturating_add(usize::from(range.get_fixed_step().is_none()));
        let preferred_size = if state.received_rows > 0 {
            let share = max_request_rows * self.max_concurrency / self.unfinished_count.max(1);
            share.max(2 * state.received_rows).min(state.estimate_rows(range).unwrap_or(usize::MAX))
        } else if range.buckets.is_some()
            && max_range_rows.saturating_mul(self.unfinished_count) <= max_request_rows * self.max_concurrency
        {
            max_range_rows
        } else {
            max_request_rows / self.initial_range_count.clamp(1, MAX_ITEMS_PER_REQUEST)
        };
        preferred_size.min(max_range_rows).min(max_request_rows).min(self.count_remaining_rows(read_index))
    }

    fn count_remaining_rows(&self, read_index: usize) -> usize {
        match self.reads[read_index].mode {
            ReadMode::Raw { first: Some(first) } => {
                first.saturating_sub(self.states[read_index].received_rows)
            }
            _ => usize::MAX,
        }
    }

    /// Records the result of `page_request`, and appends the batches that are now in order to `output`.
    pub fn record_result(
        &mut self,
        page_request: &PageRequest,
        result: PageResult,
        output: &mut Vec<DatapointBatch>,
    ) -> Result<()> {
        let read_index = page_request.read_index;
        let (read, state) = (&self.reads[read_index], &mut self.states[read_index]);
        if state.is_finished() {
            return Ok(());
        }
        match result {
            PageResult::UnknownSeries if state.exists => {
                let message = format!("the time series {} was deleted while it was read", read.id);
                return Err(Error::new(ErrorKind::Unavailable, message).with_hint("run the statement again"));
            }
            PageResult::UnknownSeries => state.discard_ranges(),
            PageResult::NoAggregates if matches!(read.mode, ReadMode::Summary(_)) => {
                state.replace_range(
                    page_request,
                    vec![ReadRange::new_raw(page_request.range.start, page_request.range.end)],
                );
            }
            PageResult::NoAggregates => state.discard_ranges(),
            PageResult::Page(page) => {
                self.buffered_points += page.points.timestamps.len();
                let rest = page.covered.filter(|_| page.cursor.is_some()).map(|(_, next)| next);
                let was_short = state.received_rows < LONG_SERIES_POINTS;
                state.record_page(page_request, *page)?;
                self.long_read_indexes
                    .extend((was_short && state.received_rows >= LONG_SERIES_POINTS).then_some(read_index));
                if let Some(rest) = rest.filter(|_| std::mem::take(&mut self.is_probing[read_index])) {
                    state.replace_range(
                        page_request,
                        time_range::plan_ranges(read, rest, self.indexed_until_ms, BucketResolution::Coarse)?,
                    );
                }
            }
        }
        let emitted_count = output.len();
        state.drain_ready_batches(output);
        self.buffered_points -=
            output[emitted_count..].iter().map(|points| points.timestamps.len()).sum::<usize>();
        if self.count_remaining_rows(read_index) == 0 {
            self.states[read_index].discard_ranges();
        }
        if self.states[read_index].is_finished() {
            self.unfinished_count -= 1;
        } else if !std::mem::replace(&mut self.is_queued[read_index], true) {
            self.queue.push_back(read_index);
        }
        Ok(())
    }
}
