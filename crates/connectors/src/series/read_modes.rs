//! The reads that replace a range of raw points after a pushdown.

use std::ops::Range;

use cdfsql_cdf::{Bucketing, MINUTE_MS, PointOptions, ReadMode};

use super::buckets::Buckets;

/// The newest points are buffered until enough are found.
const MAX_NEWEST_POINTS: usize = 100_000;
/// Shorter buckets have too few points for two lookups each to save anything.
const MIN_LOOKUP_BUCKET_MS: i64 = 15 * MINUTE_MS;

/// What a scan returns for each series and bucket, in place of all its points.
#[derive(Clone, Debug)]
pub(crate) struct DatapointPushdown {
    pub(super) buckets: Buckets,
    /// Whether there are rows of partial aggregates. The oldest and newest points then add to none of them.
    pub(super) has_summary: bool,
    /// The numbers of oldest and of newest points. One point may come as both.
    pub(super) oldest_count: usize,
    pub(super) newest_count: usize,
}

impl DatapointPushdown {
    pub(super) fn from_limit(buckets: Buckets, row_count: usize, is_ascending: bool) -> Self {
        let (oldest_count, newest_count) = if is_ascending { (row_count, 0) } else { (0, row_count) };
        Self { buckets, has_summary: false, oldest_count, newest_count }
    }

    /// If it would return no row, returns one for each series and bucket that has points.
    pub(super) fn with_existence_test(self) -> Self {
        match self.has_buckets() {
            _ if self.has_summary || self.oldest_count + self.newest_count > 0 => self,
            true => Self { has_summary: true, ..self },
            false => Self { oldest_count: 1, ..self },
        }
    }

    pub(super) fn has_buckets(&self) -> bool {
        self.buckets.grid != Bucketing::SingleBucket
    }

    /// Whether a summary must be read first, to find the buckets whose oldest and newest points are looked up.
    pub(super) fn has_bucket_endpoints(&self) -> bool {
        self.has_buckets() && self.oldest_count + self.newest_count > 0
    }

    pub(super) fn uses_aggregates(&self) -> bool {
        self.has_summary || self.has_buckets()
    }

    /// Whether the reads cost less than the raw points are likely to.
    pub(super) fn is_worthwhile(&self) -> bool {
        let has_short_buckets =
            matches!(self.buckets.grid, Bucketing::Fixed { step_ms, .. } if step_ms < MIN_LOOKUP_BUCKET_MS);
        self.newest_count <= MAX_NEWEST_POINTS && !(has_short_buckets && self.has_bucket_endpoints())
    }

    /// Returns the modes that read the oldest and newest points. `Latest` stands for `newest_count` points.
    pub(super) fn list_endpoint_modes(&self) -> impl Iterator<Item = ReadMode> + use<> {
        let oldest = (self.oldest_count > 0).then_some(ReadMode::Raw { first: Some(self.oldest_count) });
        oldest.into_iter().chain((self.newest_count > 0).then_some(ReadMode::Latest))
    }

    /// The requests for a range of raw points.
    pub(super) fn plan_reads(
        pushdown: Option<&Self>,
        range: Range<i64>,
        options: &PointOptions,
    ) -> Vec<(Range<i64>, ReadMode)> {
        let raw = ReadMode::Raw { first: None };
        // CDF's aggregates never count Bad points, and only a Bad point of a numeric series can lack a value.
        let is_usable = |pushdown: &&Self| {
            !options.include_bad || !(pushdown.uses_aggregates() || pushdown.buckets.has_null_test)
        };
        let Some(pushdown) = pushdown.filter(is_usable) else { return vec![(range, raw)] };
        let split_point = range.start.max(pushdown.buckets.valid_from).min(range.end);
        let summary = pushdown.uses_aggregates().then(|| ReadMode::Summary(pushdown.buckets.grid.clone()));
        let modes =
            summary.into_iter().chain(pushdown.list_endpoint_modes().filter(|_| !pushdown.has_buckets()));
        [(range.start..split_point, raw)]
            .into_iter()
            .chain(modes.map(|mode| (split_point..range.end, mode)))
            .collect()
    }

    /// Whether a read of this mode repeats points that a summary has counted.
    pub(super) fn is_duplicate_read(&self, mode: &ReadMode) -> bool {
        self.has_summary && matches!(mode, ReadMode::Raw { first: Some(_) } | ReadMode::Latest)
    }
}
