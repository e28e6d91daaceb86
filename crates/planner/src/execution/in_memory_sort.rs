//! Sorts an input that fits in memory, and evaluates window functions over it.
//!
//! DataFusion sorts each batch and merges them row by row, and its streaming window operator evaluates one row
//! at a time. Both can spill or stream, so they still serve an input that does not fit.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, concat_batches, partition, take, take_record_batch};
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr, WindowExpr,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::operator::OperatorContext;
use super::sort_keys::SortKeys;
use crate::batch::{BatchStream, build_batch, get_memory_size};
use crate::expressions::evaluate_to_array;

/// The rows are held as they arrived, concatenated, and as encoded keys.
const MEMORY_FACTOR: usize = 3;
/// A sort entry, its copy in a run, the offset of the key, and the sorted index.
const MEMORY_BYTES_PER_ROW: usize = 44;
/// The sort may reserve the memory limit divided by this.
const MEMORY_LIMIT_DIVISOR: usize = 2;
/// Keeps string offsets and row indexes within 32 bits.
const MAX_RESERVED_BYTES: usize = i32::MAX as usize;
/// One task gathers about this many rows.
const ROWS_PER_TASK: usize = 32 << 10;
/// Aggregates that update their result in constant time as a frame moves.
const INCREMENTAL_AGGREGATES: [&str; 5] = ["count", "sum", "avg", "min", "max"];

/// A sort, and the window functions that are evaluated over its output.
#[derive(Clone)]
pub(super) struct InMemorySort {
    ordering: LexOrdering,
    functions: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
}

impl InMemorySort {
    /// Accepts a sort, or a window above a sort whose functions take constant time and memory for each row.
    pub(super) fn from_plan(plan: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        let functions = (plan.downcast_ref().map(WindowAggExec::window_expr))
            .or_else(|| plan.downcast_ref().map(BoundedWindowAggExec::window_expr));
        let sort = if functions.is_some() { plan.children()[0] } else { plan };
        let ordering = sort.downcast_ref::<SortExec>()?.expr().clone();
        let functions = functions.unwrap_or_default().to_vec();
        functions.iter().all(is_cheap_per_row).then(|| Self { ordering, functions, schema: plan.schema() })
    }

    /// Returns the output for `input`, or calls `fallback` with all of `input` if it does not fit in memory.
    pub(super) async fn execute_or_else(
        &self,
        mut input: BatchStream,
        task_count: usize,
        context: &OperatorContext,
        fallback: impl FnOnce(BatchStream) -> Result<BatchStream>,
    ) -> Result<BatchStream> {
        let memory = context.execution.create_reservation("sort input");
        let max_bytes = MAX_RESERVED_BYTES.min(context.execution.get_memory_limit() / MEMORY_LIMIT_DIVISOR);
        let mut batches = Vec::new();
        while let Some(batch) = input.try_next().await? {
            let byte_count =
                get_memory_size(&batch)? * MEMORY_FACTOR + batch.num_rows() * MEMORY_BYTES_PER_ROW;
            batches.push(batch);
            if memory.size() + byte_count > max_bytes || memory.try_grow(byte_count).is_err() {
                return fallback(futures::stream::iter(batches).map(Ok).chain(input).boxed());
            }
        }
        let Some(schema) = batches.first().map(RecordBatch::schema) else {
            return Ok(futures::stream::empty().boxed());
        };
        let time = context.metrics.compute_time.clone();
        let rows = concat_batches(&schema, &std::mem::take(&mut batches))?;
        let indexes = self.sort_indexes(&rows, task_count, &time).await?;
        let tasks = self.assign_partitions(&rows, &indexes)?;
        let (sort, batch_size) = (Arc::new(self.clone()), context.execution.state.config().batch_size());
        let spawn_gather = move |partitions: Vec<Range<usize>>| {
            let _reserved_until_the_stream_is_dropped = &memory;
            let (sort, rows, indexes) = (sort.clone(), rows.clone(), indexes.clone());
            spawn_computation(&time, move || sort.build_output(&rows, &indexes, &partitions))
        };
        let split_batch = move |batch: RecordBatch| {
            let offsets = (0..batch.num_rows()).step_by(batch_size);
            futures::stream::iter(
                offsets.map(move |offset| Ok(batch.slice(offset, batch_size.min(batch.num_rows() - offset)))),
            )
        };
        Ok(futures::stream::iter(tasks)
            .map(spawn_gather)
            .buffered(task_count)
            .map_ok(split_batch)
            .try_flatten()
            .boxed())
    }

    async fn sort_indexes(&self, rows: &RecordBatch, task_count: usize, time: &Time) -> Result<UInt32Array> {
        let timer = time.timer();
        let columns: Vec<_> =
            self.ordering.iter().map(|key| key.evaluate_to_sort_column(rows)).try_collect()?;
        let keys = Arc::new(SortKeys::try_new(&columns)?);
        let runs = keys.build_runs(task_count);
        timer.done();
        let tasks = runs.into_iter().map(|run| {
            let keys = keys.clone();
            spawn_computation(time, move || Ok(keys.sort_run(run)))
        });
        let runs = futures::future::try_join_all(tasks.collect_vec()).await?;
        Ok(UInt32Array::from_iter_values(runs.iter().map(|run| run.values().as_ref()).collect_vec().concat()))
    }

    /// Returns the window partitions of each task, as ranges of `indexes`. A plain sort has one for each task.
    fn assign_partitions(&self, rows: &RecordBatch, indexes: &UInt32Array) -> Result<Vec<Vec<Range<usize>>>> {
        let row_count = rows.num_rows();
        let partitions = match self.functions.first().map(|function| function.partition_by()) {
            None => (0..row_count)
                .step_by(ROWS_PER_TASK)
                .map(|start| start..row_count.min(start + ROWS_PER_TASK))
                .collect(),
            Some([]) => std::iter::once(0..row_count).collect(),
            Some(keys) => {
                let sort_key = |key| Ok(take(&evaluate_to_array(key, rows)?, indexes, None)?);
                partition(&keys.iter().map(sort_key).collect::<Result<Vec<_>>>()?)?.ranges()
            }
        };
        let tasks = partitions.chunk_by(|a, b| a.start / ROWS_PER_TASK == b.start / ROWS_PER_TASK);
        Ok(tasks.map(<[_]>::to_vec).collect())
    }

    /// Returns the sorted rows of the adjacent `partitions`, with a further column for each function.
    fn build_output(
        &self,
        rows: &RecordBatch,
        indexes: &UInt32Array,
        partitions: &[Range<usize>],
    ) -> Result<RecordBatch> {
        let start = partitions.first().map_or(0, |partition| partition.start);
        let row_count = partitions.iter().map(Range::len).sum();
        let sorted = take_record_batch(rows, &indexes.slice(start, row_count))?;
        let mut columns = sorted.columns().to_vec();
        for function in &self.functions {
            let evaluate = |partition: &Range<usize>| {
                function.evaluate(&sorted.slice(partition.start - start, partition.len()))
            };
            let values: Vec<ArrayRef> = partitions.iter().map(evaluate).try_collect()?;
            columns.push(concat(&values.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?);
        }
        build_batch(self.schema.clone(), columns, row_count)
    }
}

/// Spawns `computation` at once, and adds its duration to `time`. Dropping the future cancels it.
fn spawn_computation<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
    time: &Time,
    computation: F,
) -> impl Future<Output = Result<T>> + use<T, F> {
    let time = time.clone();
    let task = SpawnedTask::spawn(async move {
        let _timer = time.timer();
        computation()
    });
    async move { task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))? }
}

fn is_cheap_per_row(function: &Arc<dyn WindowExpr>) -> bool {
    let any = function.as_any();
    let aggregate = (any.downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr))
        .or_else(|| any.downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
    // A string could be repeated in every row, beyond the memory that was reserved.
    let is_fixed_width = function.field().is_ok_and(|field| field.data_type().is_primitive());
    is_fixed_width
        && aggregate.map_or_else(
            || any.is::<StandardWindowExpr>(),
            |aggregate| INCREMENTAL_AGGREGATES.contains(&aggregate.fun().name()) && !aggregate.is_distinct(),
        )
}
