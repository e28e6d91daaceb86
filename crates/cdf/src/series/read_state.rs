//! The progress of one series read: its pending ranges, and the points buffered behind earlier ranges.

use std::collections::{BTreeMap, VecDeque};

use super::fetch::{Page, PageRequest};
use super::time_range::{Buckets, ReadRange, is_divisible};
use crate::http::Paginator;
use crate::{DatapointBatch, ReadMode, Result};

/// The total limits of one request. Points and buckets are counted independently.
pub(super) const MAX_POINTS_PER_REQUEST: usize = 100_000;
const MAX_BUCKETS_PER_REQUEST: usize = 10_000;
/// A split targets slightly less than a full page, because one that overflows costs another request.
const SPLIT_FILL_FACTOR: f64 = 0.95;
/// Each full page allows this many more prefetched splits, since the range may far exceed the series.
const PREFETCH_SPLITS_PER_PAGE: usize = 2;

pub(super) fn get_max_rows_per_request(range: &ReadRange) -> usize {
    if range.buckets.is_some() { MAX_BUCKETS_PER_REQUEST } else { MAX_POINTS_PER_REQUEST }
}

/// The ranges of a read that have not been emitted, keyed by their start.
#[derive(Default)]
pub(super) struct SeriesReadState {
    range_states: BTreeMap<i64, RangeState>,
    /// Whether a response has shown that the series exists.
    pub exists: bool,
    pub received_rows: usize,
    /// The time of the latest point, if known. Used only to decide where to stop splitting.
    pub latest_timestamp: Option<i64>,
    /// Rows per millisecond in the last well-filled page, and the kind of row.
    density: Option<(f64, Option<Buckets>)>,
    /// How many more splits may be created before the remainder is requested as one range.
    prefetch_allowance: usize,
    paginator: Paginator,
}

struct RangeState {
    /// Points that precede everything still to be fetched in this range.
    buffered: VecDeque<DatapointBatch>,
    status: FetchStatus,
    /// Whether it was split from a longer range by a density estimate.
    is_split: bool,
}

enum FetchStatus {
    Pending(ReadRange, Option<String>),
    InFlight,
    Complete,
}

impl SeriesReadState {
    pub fn add_ranges(&mut self, ranges: Vec<ReadRange>) {
        for range in ranges {
            self.range_states.insert(
                range.start,
                RangeState {
                    buffered: VecDeque::new(),
                    status: FetchStatus::Pending(range, None),
                    is_split: false,
                },
            );
        }
    }

    pub fn is_finished(&self) -> bool {
        self.range_states.is_empty()
    }

    pub fn discard_ranges(&mut self) {
        self.range_states.clear();
    }

    /// Finds the earliest pending range, and whether all ranges before it have been emitted.
    pub fn find_pending_range(&self) -> Option<(ReadRange, bool)> {
        self.range_states.values().enumerate().find_map(|(index, range_state)| match range_state.status {
            FetchStatus::Pending(range, _) => Some((range, index == 0)),
            _ => None,
        })
    }

    /// Overestimates the rows in `range`, once a page has shown their density.
    pub fn estimate_rows(&self, range: &ReadRange) -> Option<usize> {
        self.get_density(range)
            .map(|density| (density * (range.end - range.start) as f64 * 1.25) as usize + 100)
    }

    fn get_density(&self, range: &ReadRange) -> Option<f64> {
        self.density.filter(|(_, buckets)| *buckets == range.buckets).map(|(density, _)| density)
    }

    /// Creates the request for the range from `find_pending_range`. A full page of a long range becomes a
    /// split, so that the remainder can be requested before it arrives.
    pub fn create_page_request(
        &mut self,
        read_index: usize,
        mode: &ReadMode,
        limit: usize,
        now: i64,
    ) -> Option<PageRequest> {
        let density = self.get_density(&self.find_pending_range()?.0);
        let (range_state, mut range, cursor) =
            self.range_states.values_mut().find_map(|range_state| match &range_state.status {
                FetchStatus::Pending(range, cursor) => {
                    let (range, cursor) = (*range, cursor.clone());
                    Some((range_state, range, cursor))
                }
                _ => None,
            })?;
        let is_splittable = !matches!(mode, ReadMode::Raw { first: Some(_) }) && is_divisible(mode, &range);
        let may_split = is_splittable
            && self.prefetch_allowance > 0
            && cursor.is_none()
            && limit == get_max_rows_per_request(&range);
        let split_point = density.zip(range.get_fixed_step()).filter(|_| may_split).map(|(density, step)| {
            let steps = (SPLIT_FILL_FACTOR * limit as f64 / density / step as f64) as i64;
            range.start.saturating_add(steps.max(1).saturating_mul(step))
        });
        // Few series have points in the future.
        let horizon = self.latest_timestamp.unwrap_or(now);
        let split_point = split_point.filter(|split_point| {
            *split_point < range.end && (*split_point < horizon || range.start > horizon)
        });
        (range_state.status, range_state.is_split) = (FetchStatus::InFlight, split_point.is_some());
        if let Some(split_point) = split_point {
            self.prefetch_allowance -= 1;
            self.add_ranges(vec![ReadRange { start: split_point, ..range }]);
            range.end = split_point;
        }
        Some(PageRequest { read_index, range, cursor, limit })
    }

    /// Replaces the range of `page_request` with `ranges`.
    pub fn replace_range(&mut self, page_request: &PageRequest, ranges: Vec<ReadRange>) {
        let Some((_, range_state)) = self.range_states.range_mut(..=page_request.range.start).next_back()
        else {
            return;
        };
        let mut ranges = ranges.into_iter();
        range_state.status =
            ranges.next().map_or(FetchStatus::Complete, |first| FetchStatus::Pending(first, None));
        self.add_ranges(ranges.collect());
    }

    pub fn record_page(&mut self, page_request: &PageRequest, page: Page) -> Result<()> {
        let Some((_, range_state)) = self.range_states.range_mut(..=page_request.range.start).next_back()
        else {
            return Ok(());
        };
        self.exists = true;
        self.received_rows += page.row_count;
        if !page.points.timestamps.is_empty() {
            range_state.buffered.push_back(page.points);
        }
        if page.row_count > page_request.limit / 2 && (range_state.is_split || page.cursor.is_some()) {
            self.prefetch_allowance += PREFETCH_SPLITS_PER_PAGE;
            self.density = page.covered.map(|(first, next)| {
                (page.row_count as f64 / (next - first) as f64, page_request.range.buckets)
            });
        } else if range_state.is_split && page.cursor.is_none() {
            // The series has become sparse or has ended. One unsplit request determines which.
            (self.prefetch_allowance, self.density) = (0, None);
        }
        range_state.status = match (page.cursor, page.covered) {
            (None, _) => FetchStatus::Complete,
            (Some(_), Some((_, next))) if next >= page_request.range.end => FetchStatus::Complete,
            (Some(_), Some((_, next))) => {
                FetchStatus::Pending(ReadRange { start: next, ..page_request.range }, None)
            }
            (Some(cursor), None) => {
                self.paginator.advance_cursor(Some(&cursor), page.row_count)?;
                FetchStatus::Pending(page_request.range, Some(cursor))
            }
        };
        Ok(())
    }

    /// Moves the points that no outstanding range precedes to `output`.
    pub fn drain_ready_batches(&mut self, output: &mut Vec<DatapointBatch>) {
        while let Some(mut first) = self.range_states.first_entry() {
            output.extend(first.get_mut().buffered.drain(..));
            if !matches!(first.get().status, FetchStatus::Complete) {
                break;
            }
            first.remove();
        }
    }
}
