//! The lookup join: reads the build side, then only the matching rows of the probe side.
//!
//! It processes the build side in batches, which bounds memory and lets a LIMIT stop both sides early.
//! It switches to a full scan of the probe side once that is estimated to be cheaper.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use async_stream::try_stream;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::conditions::JoinSpec;
use super::execute::{execute_adaptive_join, execute_hash_join};
use super::input::BufferedInput;
use crate::batch::{BatchStream, build_batch};
use crate::connector::RemoteScan;
use crate::execution::{OperatorContext, PhysicalOperator, RuntimeInputId};
use crate::explain::format_sql;
use crate::expressions::evaluate_to_array;
use crate::runtime_input::DistinctRowFilter;

/// Build-side rows in one batch: the keys of 100 requests.
const MAX_BUILD_BATCH_ROWS: usize = 100_000;
/// Under a LIMIT the first batch is one record batch, and each later one is this many times larger.
const BUILD_BATCH_GROWTH_FACTOR: usize = 8;
/// Up to this many keys fit in one round of concurrent requests, so a row count estimate cannot pay off.
const MAX_KEYS_WITHOUT_ESTIMATE: usize = 4_000;
/// A request for 1,000 keys takes about as long as scanning 2,000 rows.
const SCANNED_ROWS_PER_KEY: u64 = 2;

/// Build-side expressions whose distinct values are passed to the probe side.
pub(super) struct DynamicFilterSource {
    pub(super) input_id: RuntimeInputId,
    pub(super) values: Vec<Expr>,
    pub(super) schema: SchemaRef,
}

#[derive(Default)]
pub(super) struct LookupStrategy {
    pub(super) sources: Vec<DynamicFilterSource>,
    /// The probe side cannot be read without the dynamic filters.
    pub(super) required: bool,
    /// Joining the build side in batches gives the same rows and repeats no full scan.
    pub(super) is_batched: bool,
    /// One read must have all keys. Under a LIMIT, a prefix of the build side is used if it gives enough rows.
    pub(super) is_indivisible: bool,
    /// The scan whose size decides between lookups and a full scan.
    pub(super) probe_scan: Option<Arc<dyn RemoteScan>>,
    pub(super) limit_hint: Option<usize>,
}

pub(super) struct AdaptiveJoinExec {
    pub(super) build_side: LogicalPlan,
    pub(super) probe_side: LogicalPlan,
    pub(super) spec: JoinSpec,
    pub(super) lookup: Option<LookupStrategy>,
    pub(super) notes: Vec<String>,
}

impl LookupStrategy {
    /// Returns whether looking up `key_count` keys is estimated to cost less than a full scan.
    async fn is_lookup_cheaper(&self, key_count: usize) -> bool {
        match &self.probe_scan {
            Some(scan) if key_count > MAX_KEYS_WITHOUT_ESTIMATE && !self.required => {
                let rows = scan.fetch_row_count().await;
                rows.is_none_or(|rows| rows > key_count as u64 * SCANNED_ROWS_PER_KEY)
            }
            _ => true,
        }
    }
}

/// Returns `batches` if they have at least `row_count` rows.
async fn require_rows(mut batches: BatchStream, mut row_count: usize) -> Result<Option<BatchStream>> {
    let mut buffered = Vec::new();
    while row_count > 0 {
        let Some(batch) = batches.try_next().await? else { return Ok(None) };
        row_count = row_count.saturating_sub(batch.num_rows());
        buffered.push(Ok(batch));
    }
    Ok(Some(futures::stream::iter(buffered).chain(batches).boxed()))
}

impl AdaptiveJoinExec {
    fn collect_distinct_keys(
        &self,
        source: &DynamicFilterSource,
        batches: &[RecordBatch],
        context: &OperatorContext,
    ) -> Result<(RuntimeInputId, RecordBatch)> {
        let _timer = context.metrics.compute_time.timer();
        let compile = |value: &Expr| {
            context.execution.state.create_physical_expr(value.clone(), self.build_side.schema())
        };
        let values: Vec<_> = source.values.iter().map(compile).try_collect()?;
        let mut distinct_rows = DistinctRowFilter::new(&source.schema)?;
        let distinct = batches.iter().map(|batch| {
            let columns = values.iter().map(|value| evaluate_to_array(value, batch)).try_collect()?;
            distinct_rows.filter_new_rows(&build_batch(source.schema.clone(), columns, batch.num_rows())?)
        });
        Ok((source.input_id, concat_batches(&source.schema, &distinct.collect::<Result<Vec<_>>>()?)?))
    }
}

impl PhysicalOperator for AdaptiveJoinExec {
    fn describe_operator(&self) -> Vec<String> {
        let name = if self.lookup.is_some() { "LookupJoin" } else { "Join" };
        let condition = self.spec.conditions.iter().map(format_sql).join(" AND ");
        let title = format!(
            "{name}: {}{}{condition}",
            self.spec.join_type,
            if condition.is_empty() { "" } else { " on " }
        );
        let method = self.lookup.as_ref().map(|lookup| match lookup.required {
            true => "the first input's values are sent to the second in batches".to_owned(),
            false => {
                "the first input's keys are sent to the second in batches, unless a scan of it is cheaper"
                    .to_owned()
            }
        });
        [title].into_iter().chain(method).chain(self.notes.iter().cloned()).collect()
    }

    fn list_inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.build_side, &self.probe_side]
    }

    fn execute_operator(self: Arc<Self>, context: OperatorContext) -> Result<BatchStream> {
        Ok(try_stream! {
            let mut build_side = BufferedInput::new(self.build_side.schema(), context.execute_input(0), &context.execution);
            let open_probe_side = |runtime_inputs: Vec<_>| {
                let batches = context.rescan_input(1, &context.execution.with_runtime_inputs(runtime_inputs));
                batches.map(|batches| BufferedInput::new(self.probe_side.schema(), batches, &context.execution))
            };
            let mut batch_rows = match &self.lookup {
                Some(LookupStrategy { is_batched: false, required: true, .. }) => usize::MAX,
                Some(LookupStrategy { is_batched: true, is_indivisible, limit_hint: Some(limit), .. }) => {
                    if *is_indivisible { (*limit).clamp(1, MAX_BUILD_BATCH_ROWS) } else { 1 }
                }
                _ => MAX_BUILD_BATCH_ROWS,
            };
            let mut key_count = 0;
            while let Some(lookup) = &self.lookup {
                build_side.read_up_to(batch_rows).await?;
                if build_side.row_count() == 0 {
                    return;
                }
                let is_prefix = lookup.is_indivisible && !build_side.is_finished();
                let can_grow = !build_side.is_full() && build_side.row_count() < MAX_BUILD_BATCH_ROWS;
                if (!build_side.is_finished() && !lookup.is_batched) || (is_prefix && !can_grow) {
                    break;
                }
                let runtime_inputs: Vec<_> = lookup.sources.iter().map(|source| self.collect_distinct_keys(source, build_side.batches(), &context)).try_collect()?;
                key_count += runtime_inputs.iter().map(|(_, rows)| rows.num_rows()).sum::<usize>();
                if !lookup.is_lookup_cheaper(key_count).await {
                    break;
                }
                batch_rows = build_side.row_count().saturating_mul(BUILD_BATCH_GROWTH_FACTOR).min(MAX_BUILD_BATCH_ROWS);
                let mut joined = execute_hash_join(&self.spec, build_side.clone_buffered(), open_probe_side(runtime_inputs)?, &context)?;
                if is_prefix {
                    let Some(batches) = require_rows(joined, lookup.limit_hint.unwrap_or(usize::MAX)).await? else { continue };
                    joined = batches;
                }
                while let Some(batch) = joined.try_next().await? {
                    yield batch;
                }
                build_side.clear_buffered();
            }
            let mut joined = execute_adaptive_join(&self.spec, build_side, open_probe_side(Vec::new())?, &context).await?;
            while let Some(batch) = joined.try_next().await? {
                yield batch;
            }
        }
        .boxed())
    }
}
