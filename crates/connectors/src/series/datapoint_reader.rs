//! Executes the reads of a scan through the statement's cache.

use cdfsql_cache::StatementCache;
use cdfsql_cdf::{DatapointBatch, Reader, Result, SeriesRead};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::batch_builder::RequestMapping;
use crate::state::read_shared_datapoints;

pub(super) type PointStream<'a> = BoxStream<'a, Result<Vec<DatapointBatch>>>;

/// A read, and where its points belong.
#[derive(Clone)]
pub(super) struct PlannedRead {
    pub(super) read: SeriesRead,
    pub(super) mapping: RequestMapping,
}

#[derive(Clone, Copy)]
pub(super) struct DatapointReader<'a> {
    pub(super) reader: &'a Reader,
    pub(super) cache: Option<&'a StatementCache>,
}

impl DatapointReader<'_> {
    /// Streams the points of `reads`, each of which is paired with the `read_index` that its batches get.
    pub(super) fn stream_points(
        self,
        reads: Vec<(usize, SeriesRead)>,
        limit_hint: Option<usize>,
    ) -> PointStream<'static> {
        if reads.is_empty() {
            return futures::stream::empty().boxed();
        }
        let (indexes, reads): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
        let restore_indexes = move |mut batches: Vec<DatapointBatch>| {
            batches.iter_mut().for_each(|batch| batch.read_index = indexes[batch.read_index]);
            batches
        };
        read_shared_datapoints(self.cache, self.reader, reads, limit_hint).map_ok(restore_indexes).boxed()
    }

    /// Returns the nonempty batches of each of `reads`, in ascending time.
    pub(super) async fn collect_points(self, reads: Vec<SeriesRead>) -> Result<Vec<Vec<DatapointBatch>>> {
        let mut results = vec![Vec::new(); reads.len()];
        let batches = self.stream_points(reads.into_iter().enumerate().collect(), None).try_concat().await?;
        for batch in batches.into_iter().filter(|batch| !batch.timestamps.is_empty()) {
            results[batch.read_index].push(batch);
        }
        Ok(results)
    }
}

pub(super) fn count_points(batches: &[DatapointBatch]) -> usize {
    batches.iter().map(|batch| batch.timestamps.len()).sum()
}

/// Returns the first and last times of a read's `batches`, in milliseconds.
pub(super) fn get_time_bounds(batches: &[DatapointBatch]) -> Option<(i64, i64)> {
    let (first, last) =
        (batches.first()?.timestamps.values().first()?, batches.last()?.timestamps.values().last()?);
    Some((first / 1_000, last / 1_000))
}
