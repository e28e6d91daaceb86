//! Executes the reads of a datapoint scan, choosing among lookups, aggregates and range reads as it goes.

use async_stream::try_stream;
use cdfsql_cdf::{DatapointBatch, ReadMode};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::bucket_endpoints::add_bucket_endpoints;
use super::datapoint_reader::{DatapointReader, PlannedRead, PointStream};
use super::newest_points::stream_newest_points;
use super::read_groups::{ReadGroup, group_reads};
use super::tables::{SeriesSource, SeriesTable};
use super::value_pruning::ValuePruner;

/// The range reads of this many groups are buffered at once.
const CONCURRENT_GROUPS: usize = 20;
/// The points of pruned reads are put back in order if they are this few.
const MAX_REORDERED_POINTS: f64 = 1e6;
const MIN_BATCH_POINTS: usize = 8_192;

/// The final reads of some series of a scan.
pub(super) struct ReadPlan {
    pub(super) reads: Vec<PlannedRead>,
    /// The number of points that a `Latest` read stands for.
    newest_count: usize,
    is_reordered: bool,
}

impl ReadPlan {
    /// Replaces those of `reads` that CDF's aggregates can narrow.
    pub(super) async fn refine_reads(
        reader: DatapointReader<'_>,
        mut reads: Vec<PlannedRead>,
        source: &SeriesSource,
        pruner: Option<ValuePruner<'_>>,
        state: &SessionState,
    ) -> Result<Self> {
        let pushdown = source.pushdown.as_ref().filter(|_| source.table != SeriesTable::Latest);
        if let Some(pushdown) = pushdown.filter(|pushdown| pushdown.has_bucket_endpoints()) {
            reads = add_bucket_endpoints(reader, reads, source, pushdown, state).await?;
        }
        let mut point_count = f64::INFINITY;
        if let Some(pruner) = pruner {
            (reads, point_count) = pruner.prune_reads(reads).await?;
        }
        let newest_count = pushdown.map_or(1, |pushdown| pushdown.newest_count);
        Ok(Self { reads, newest_count, is_reordered: point_count <= MAX_REORDERED_POINTS })
    }

    /// Streams the points. A batch's `read_index` is an index of [`Self::reads`].
    pub(super) fn stream_points<'a>(
        &'a self,
        reader: DatapointReader<'a>,
        limit_hint: Option<usize>,
    ) -> PointStream<'a> {
        let points = self.stream_unordered_points(reader, limit_hint);
        if !self.is_reordered {
            return points;
        }
        try_stream! {
            let mut batches = points.try_concat().await?;
            batches.sort_by_key(|batch| batch.read_index);
            for chunk in divide_batches(batches) {
                yield chunk;
            }
        }
        .boxed()
    }

    fn stream_unordered_points<'a>(
        &'a self,
        reader: DatapointReader<'a>,
        limit_hint: Option<usize>,
    ) -> PointStream<'a> {
        let is_search =
            |index: &usize| self.newest_count > 1 && self.reads[*index].read.mode == ReadMode::Latest;
        let (searches, others): (Vec<_>, Vec<_>) = (0..self.reads.len()).partition(is_search);
        let searches = searches.into_iter().map(|index| (index, self.reads[index].read.clone())).collect();
        let points: PointStream<'a> = try_stream! {
            let (mut separate, mut groups) = group_reads(reader, &self.reads, others).await?;
            while !groups.is_empty() {
                let buffered = groups.drain(..groups.len().min(CONCURRENT_GROUPS)).collect_vec();
                let reads = buffered.iter().flat_map(ReadGroup::plan_reads).collect();
                let results = reader.collect_points(reads).await?;
                let mut answers = Vec::new();
                for (group, (earlier, within)) in buffered.into_iter().zip(results.into_iter().tuples()) {
                    answers.extend(group.answer_members([earlier, within], &mut separate));
                }
                for chunk in divide_batches(answers) {
                    yield chunk;
                }
            }
            for await batches in reader.stream_points(separate, limit_hint) {
                yield batches?;
            }
        }
        .boxed();
        points.chain(stream_newest_points(reader, searches, self.newest_count)).boxed()
    }
}

/// Divides `batches` into lists that each make a record batch of a moderate size.
fn divide_batches(batches: Vec<DatapointBatch>) -> Vec<Vec<DatapointBatch>> {
    let (mut chunks, mut point_count) = (Vec::<Vec<_>>::new(), 0);
    for batch in batches {
        let row_count = batch.timestamps.len();
        match chunks.last_mut().filter(|_| point_count < MIN_BATCH_POINTS) {
            Some(chunk) => chunk.push(batch),
            None => {
                chunks.push(vec![batch]);
                point_count = 0;
            }
        }
        point_count += row_count;
    }
    chunks
}
