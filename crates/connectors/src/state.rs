//! The state that the engine passes through the planner to the connectors.

use std::fmt::Debug;

use arrow::array::RecordBatch;
use cdfsql_cache::StatementCache;
use cdfsql_cdf::{DatapointBatch, ReadMetrics, Reader, SeriesRead};
use cdfsql_planner::connector::PlanningContext;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};

/// What the scans of one statement share.
#[derive(Clone)]
pub struct ConnectorState {
    /// The statement's request counters.
    pub metrics: ReadMetrics,
    /// `None` if the statement must not use the cache.
    pub cache: Option<StatementCache>,
}

impl ConnectorState {
    /// Returns `None` if the plan is only being analyzed.
    pub(crate) fn from_context<'a>(context: PlanningContext<'a>) -> Option<&'a Self> {
        context.connector_state.downcast_ref()
    }
}

/// Returns the statement's cache. It is `None` for a split that only CDF can evaluate.
pub(crate) fn get_statement_cache(context: PlanningContext) -> Option<StatementCache> {
    ConnectorState::from_context(context)?.cache.clone()
}

/// Awaits `result`, which `reader` computes from `read`, unless `cache` has the result of an identical read.
pub(crate) async fn share_result<T: Clone + Send + Sync + 'static>(
    cache: Option<&StatementCache>,
    reader: &Reader,
    read: &(dyn Debug + Sync),
    result: impl Future<Output = cdfsql_cdf::Result<T>> + Send + 'static,
    measure_bytes: fn(&T) -> usize,
) -> cdfsql_cdf::Result<T> {
    let Some(cache) = cache else { return result.await };
    // A read is retained only once its stream has ended.
    let mut results: Vec<T> =
        cache.share_read(reader, read, result.into_stream().boxed(), measure_bytes).try_collect().await?;
    results
        .pop()
        .ok_or_else(|| cdfsql_cdf::Error::new(cdfsql_cdf::ErrorKind::Decode, "a shared read has no result"))
}

/// Returns `batches`, which `reader` lazily computes from `read`, unless `cache` has the result of an identical read.
pub(crate) fn share_batches(
    cache: Option<&StatementCache>,
    reader: &Reader,
    read: &dyn Debug,
    batches: BoxStream<'static, cdfsql_cdf::Result<RecordBatch>>,
) -> BoxStream<'static, cdfsql_cdf::Result<RecordBatch>> {
    let Some(cache) = cache else { return batches };
    cache.share_read(reader, read, batches, RecordBatch::get_array_memory_size)
}

/// Reads datapoints, and shares the result through `cache` unless a LIMIT can stop the read early.
pub(crate) fn read_shared_datapoints(
    cache: Option<&StatementCache>,
    reader: &Reader,
    reads: Vec<SeriesRead>,
    limit_hint: Option<usize>,
) -> BoxStream<'static, cdfsql_cdf::Result<Vec<DatapointBatch>>> {
    let Some(cache) = cache.filter(|_| limit_hint.is_none()) else {
        return reader.read_datapoints(reads, limit_hint);
    };
    let batches = reader.read_datapoints(reads.clone(), None);
    cache.share_read(reader, &reads, batches, |batches| {
        batches.iter().map(DatapointBatch::get_memory_size).sum()
    })
}
