//! Plans the lookups of the oldest and newest points of each bucket, from a summary that shows which have points.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::{cast, partition};
use cdfsql_cdf::{PointOptions, ReadMode, SeriesRead};
use cdfsql_planner::expressions::evaluate_to_array;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::PhysicalExprRef;
use futures::TryStreamExt;
use itertools::Itertools;

use super::batch_builder::RequestMapping;
use super::datapoint_reader::{DatapointReader, PlannedRead};
use super::read_modes::DatapointPushdown;
use super::tables::{ColumnKind, SeriesSource};
use crate::metrics::to_datafusion_error;

/// Adds the lookups for each summary in `planned`, and removes the summary unless `pushdown` returns it.
pub(super) async fn add_bucket_endpoints(
    reader: DatapointReader<'_>,
    mut planned: Vec<PlannedRead>,
    source: &SeriesSource,
    pushdown: &DatapointPushdown,
    state: &SessionState,
) -> Result<Vec<PlannedRead>> {
    let is_summary = |planned: &PlannedRead| matches!(planned.read.mode, ReadMode::Summary(_));
    let summaries = planned.iter().filter(|planned| is_summary(planned)).cloned().collect_vec();
    planned.retain(|planned| pushdown.has_summary || !is_summary(planned));
    let without_unit = |summary: &PlannedRead| {
        let options =
            PointOptions { target_unit: None, target_unit_system: None, ..summary.read.options.clone() };
        SeriesRead { options, ..summary.read.clone() }
    };
    let mut responses = reader.stream_points(summaries.iter().map(without_unit).enumerate().collect(), None);
    let keys = BucketKeys::new(source, pushdown, state)?;
    let mut bucket_starts = vec![Vec::new(); summaries.len()];
    while let Some(batches) = responses.try_next().await.map_err(to_datafusion_error)? {
        for batch in batches {
            keys.append_bucket_starts(batch.timestamps.values(), &mut bucket_starts[batch.read_index])?;
        }
    }
    for (summary, starts) in summaries.into_iter().zip(bucket_starts) {
        let mapping = RequestMapping { is_duplicate: pushdown.has_summary, ..summary.mapping };
        for (start, end) in
            starts.into_iter().map(|micros| micros / 1_000).chain([summary.read.end]).tuple_windows()
        {
            let reads = pushdown.list_endpoint_modes().map(|mode| SeriesRead {
                start,
                end,
                mode,
                ..summary.read.clone()
            });
            planned.extend(reads.map(|read| PlannedRead { read, mapping }));
        }
    }
    Ok(planned)
}

/// The statement's own expressions for a bucket, which can span several rows of a summary.
struct BucketKeys {
    /// The timestamp column alone.
    schema: DFSchema,
    keys: Vec<PhysicalExprRef>,
}

impl BucketKeys {
    fn new(source: &SeriesSource, pushdown: &DatapointPushdown, state: &SessionState) -> Result<Self> {
        let indexes =
            source.columns.iter().positions(|column| column.kind == ColumnKind::Timestamp).collect_vec();
        let schema = DFSchema::try_from(source.build_schema().project(&indexes)?)?;
        let keys = pushdown
            .buckets
            .keys
            .iter()
            .map(|key| state.create_physical_expr(unnormalize_col(key.clone()), &schema));
        Ok(Self { keys: keys.try_collect()?, schema })
    }

    /// Appends each of the ascending `times` that is in another bucket than the last of `starts`.
    fn append_bucket_starts(&self, times: &[i64], starts: &mut Vec<i64>) -> Result<()> {
        let times = starts.pop().into_iter().chain(times.iter().copied()).collect_vec();
        let column = TimestampMicrosecondArray::from(times.clone()).with_timezone("UTC");
        let column = cast(&column, self.schema.field(0).data_type())?;
        let batch = RecordBatch::try_new(Arc::clone(self.schema.inner()), vec![column])?;
        let keys: Vec<ArrayRef> = self.keys.iter().map(|key| evaluate_to_array(key, &batch)).try_collect()?;
        starts.extend(partition(&keys)?.ranges().into_iter().map(|rows| times[rows.start]));
        Ok(())
    }
}
