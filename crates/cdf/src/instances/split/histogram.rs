//! Estimates the distribution of a read's rows over spaces and ids.
//!
//! The first page of ids is the initial sample, and CDF's counts correct its weights. For a bucket that the
//! sample underrepresents, the first and last ids are fetched, more are interpolated, and counts are redone.

use std::collections::BTreeMap;

use futures::future::join_all;
use itertools::Itertools;

use super::interpolate;
use super::split_points::{self, InstanceSplit, SplitStrategy, WeightedId};
use crate::aggregate_index::row_count;
use crate::http::RetryPolicy;
use crate::instances::deduplicate::EmittedIds;
use crate::instances::pager::Pager;
use crate::{Filter, InstanceField, InstanceId, SortKey};

/// More samples than this cost time without improving the split points.
const MAX_SAMPLES: usize = 4000;
/// A bucket with this many times its predicted row count contains ids unlike its samples.
const MAX_SKEW_RATIO: f64 = 1.3;
const MIN_SAMPLES: usize = 8;
/// With this many samples, skew is statistically significant.
const SIGNIFICANT_SAMPLE_COUNT: usize = 100;
const IDS_PER_END: usize = 16;
const SYNTHETIC_ID_COUNT: usize = 512;
const COUNTS_PER_ITERATION: usize = 8;
/// An iteration takes two round trips, so a larger read justifies more of them.
const ROWS_PER_ITERATION: u64 = 50_000;
const MAX_ITERATIONS: u64 = 6;

pub(super) struct KeyHistogram {
    pager: Pager,
    /// The maximum clause count of a split's filter.
    clauses: usize,
    /// Sorted by id.
    samples: Vec<WeightedId>,
    /// `None` if the aggregate index could not tell.
    pub row_count: Option<u64>,
    buckets: Vec<HistogramBucket>,
}

/// The rows of one space within one split.
struct HistogramBucket {
    split: InstanceSplit,
    space: String,
    row_count: u64,
    sample_count: usize,
    is_skewed: bool,
}

impl HistogramBucket {
    fn contains_id(&self, id: &InstanceId) -> bool {
        id.space == self.space && self.split.probably_contains(&id.space, &id.external_id)
    }
}

impl KeyHistogram {
    /// Takes one round trip, after which `row_count` shows whether the read is worth splitting.
    pub async fn from_sample(pager: &Pager, emitted_ids: &EmittedIds, clauses: usize) -> KeyHistogram {
        let ids =
            emitted_ids.iter().sorted_unstable().step_by(emitted_ids.len().div_ceil(MAX_SAMPLES).max(1));
        let samples =
            ids.map(|(space, id)| WeightedId { id: InstanceId::new(space, id), weight: 1.0 }).collect();
        let mut histogram = KeyHistogram {
            pager: pager.with_ids_only(),
            clauses,
            samples,
            row_count: None,
            buckets: Vec::new(),
        };
        histogram.reweight_samples(emitted_ids.len()).await;
        // A space within a single split is untested, but a row order that biases one space biases all.
        if histogram
            .buckets
            .iter()
            .any(|bucket| bucket.is_skewed && bucket.sample_count >= SIGNIFICANT_SAMPLE_COUNT)
        {
            histogram.buckets.iter_mut().for_each(|bucket| bucket.is_skewed = true);
        }
        histogram
    }

    /// Adds samples until they are sufficient for `split_count` balanced splits.
    pub async fn refine_samples(&mut self, split_count: usize) {
        let Some(total) = self.row_count else { return };
        for _ in 0..(total / ROWS_PER_ITERATION).clamp(1, MAX_ITERATIONS) {
            let needs_refinement = |bucket: &HistogramBucket| {
                bucket.is_skewed && bucket.row_count * 2 * split_count as u64 > total
            };
            let skewed_buckets =
                std::mem::take(&mut self.buckets).into_iter().filter(needs_refinement).collect_vec();
            let found = join_all(skewed_buckets.iter().map(|bucket| self.sample_bucket(bucket))).await;
            if found.iter().all(Vec::is_empty) {
                return;
            }
            for (bucket, ids) in skewed_buckets.iter().zip(found).filter(|(_, ids)| !ids.is_empty()) {
                let weight = bucket.row_count as f64 / ids.len() as f64;
                self.samples.retain(|sample| !bucket.contains_id(&sample.id));
                self.samples.extend(ids.into_iter().map(|id| WeightedId { id, weight }));
            }
            self.sort_samples();
            self.reweight_samples(0).await;
        }
    }

    pub fn build_splits(&self, split_count: usize, strategy: SplitStrategy) -> Vec<InstanceSplit> {
        split_points::build_splits(&self.samples, split_count, strategy, self.clauses)
    }

    fn sort_samples(&mut self) {
        self.samples.sort_by(|a, b| a.id.cmp(&b.id));
        self.samples.dedup_by(|a, b| a.id == b.id);
    }

    /// Scales each bucket's sample weights to its count. Totals below `known_rows` are stale and ignored.
    async fn reweight_samples(&mut self, known_rows: usize) {
        // The aggregate index is known to take prefixes, and may not take ranges.
        let splits = self.build_splits(COUNTS_PER_ITERATION, SplitStrategy::Prefixes);
        let Pager { reader, read, .. } = &self.pager;
        let filters =
            splits.iter().map(|split| Filter::and([read.filter.clone(), split.to_filter()])).collect_vec();
        let counts = join_all(
            filters.iter().map(|filter| row_count::count_rows_by_space(reader, &read.source, filter)),
        )
        .await;
        let Some(counts) = counts.into_iter().collect::<Option<Vec<BTreeMap<String, u64>>>>() else { return };
        let total: u64 = counts.iter().flat_map(BTreeMap::values).sum();
        if total < known_rows.max(1) as u64 {
            return;
        }
        self.row_count = Some(total);

        let mut reweighted = Vec::new();
        for (split, split_counts) in splits.iter().zip(&counts) {
            for (space, row_count) in split_counts {
                let mut bucket = HistogramBucket {
                    split: split.clone(),
                    space: space.clone(),
                    row_count: *row_count,
                    sample_count: 0,
                    is_skewed: false,
                };
                let start = self.samples.partition_point(|sample| sample.id.space < *space);
                let in_space = || self.samples[start..].iter().take_while(|sample| sample.id.space == *space);
                let inside = in_space().filter(|sample| bucket.contains_id(&sample.id)).collect_vec();
                let weight: f64 = inside.iter().map(|sample| sample.weight).sum();
                let space_rows: u64 = counts.iter().filter_map(|counts| counts.get(space)).sum();
                let predicted =
                    space_rows as f64 * weight / in_space().map(|sample| sample.weight).sum::<f64>();
                bucket.sample_count = inside.len();
                bucket.is_skewed =
                    inside.len() < MIN_SAMPLES || *row_count as f64 > predicted * MAX_SKEW_RATIO;

                let scale = *row_count as f64 / weight;
                reweighted.extend(
                    inside
                        .iter()
                        .map(|sample| WeightedId { id: sample.id.clone(), weight: sample.weight * scale }),
                );
                if inside.is_empty() {
                    // This id sorts last, with the rows that match no predicate.
                    reweighted.push(WeightedId {
                        id: InstanceId::new(space, char::MAX),
                        weight: *row_count as f64,
                    });
                }
                self.buckets.push(bucket);
            }
        }
        self.samples = reweighted;
        self.sort_samples();
    }

    /// Returns representative ids of `bucket`, or none if CDF does not return its first and last ids.
    async fn sample_bucket(&self, bucket: &HistogramBucket) -> Vec<InstanceId> {
        let pager = self.pager.with_filter(Filter::and([
            Filter::from_strings(InstanceField::Space, [&bucket.space]),
            bucket.split.to_filter(),
        ]));
        let fetch_boundary = |descending| {
            let sort = [SortKey { field: InstanceField::Identity, descending, nulls_first: descending }];
            pager.fetch_fixed_size_page(&sort, None, IDS_PER_END, RetryPolicy::BestEffort)
        };
        let Ok((first, last)) = tokio::try_join!(fetch_boundary(false), fetch_boundary(true)) else {
            return Vec::new();
        };
        let boundary_ids = first.iter_ids().chain(last.iter_ids()).map(|(_, id)| id).collect_vec();
        let ids = interpolate::interpolate_ids(&boundary_ids, SYNTHETIC_ID_COUNT)
            .into_iter()
            .map(|id| InstanceId::new(&bucket.space, id));
        ids.filter(|id| bucket.contains_id(id)).collect()
    }
}
