//! Finds the intervals that overlap a given one, in time logarithmic in their number for each that is found.

use std::ops::Range;

/// The closed interval of one row.
#[derive(Clone, Copy)]
pub(super) struct RowInterval {
    pub(super) start: i64,
    pub(super) end: i64,
    pub(super) row: u64,
}

/// An interval tree that is implicit in an array: the root of each subrange is its middle element.
pub(super) struct IntervalIndex {
    /// Sorted by start.
    intervals: Vec<RowInterval>,
    /// The greatest end in the subtree of each element.
    max_ends: Vec<i64>,
}

impl IntervalIndex {
    pub(super) fn new(mut intervals: Vec<RowInterval>) -> Self {
        intervals.sort_by_key(|interval| interval.start);
        let mut index = Self { max_ends: vec![i64::MIN; intervals.len()], intervals };
        index.compute_max_end(0..index.intervals.len());
        index
    }

    fn compute_max_end(&mut self, subtree: Range<usize>) -> i64 {
        if subtree.is_empty() {
            return i64::MIN;
        }
        let root = subtree.start.midpoint(subtree.end);
        let children =
            self.compute_max_end(subtree.start..root).max(self.compute_max_end(root + 1..subtree.end));
        self.max_ends[root] = children.max(self.intervals[root].end);
        self.max_ends[root]
    }

    /// Appends the row of each interval that starts at or before `query.end` and ends at or after `query.start`.
    pub(super) fn collect_overlapping_rows(&self, query: RowInterval, rows: &mut Vec<u64>) {
        self.search_subtree(0..self.intervals.len(), query, rows);
    }

    fn search_subtree(&self, subtree: Range<usize>, query: RowInterval, rows: &mut Vec<u64>) {
        let root = subtree.start.midpoint(subtree.end);
        if subtree.is_empty() || self.max_ends[root] < query.start {
            return;
        }
        self.search_subtree(subtree.start..root, query, rows);
        let interval = self.intervals[root];
        if interval.start <= query.end {
            rows.extend((interval.end >= query.start).then_some(interval.row));
            self.search_subtree(root + 1..subtree.end, query, rows);
        }
    }
}
