//! Building blocks for running an operator in several partitions.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_stream::try_stream;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use super::context::ExecutionContext;
use super::operator::OperatorContext;
use super::stream::StreamExec;
use crate::batch::BatchStream;

/// An input with fewer rows is processed in one partition, which takes a few milliseconds.
pub(crate) const MIN_PARALLEL_ROWS: usize = 100_000;
/// Each partition of an operator spills separately and reserves its own merge buffers.
const MIN_MEMORY_BYTES_PER_PARTITION: usize = 128 << 20;
/// With DataFusion's buffer of one batch, sorted partitions wait for their merge and leave cores idle.
const MERGE_PREFETCH_BATCHES: usize = 8;

/// Returns the number of partitions for a large input: one for each worker thread, if memory allows.
pub(crate) fn get_partition_count(context: &ExecutionContext) -> usize {
    let worker_count =
        tokio::runtime::Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers());
    worker_count.min(context.get_memory_limit() / MIN_MEMORY_BYTES_PER_PARTITION).max(1)
}

/// Hash-partitions `input` by `keys`. Rows with equal keys keep their order if `input` has one partition.
pub(crate) fn partition_by_hash(
    input: Arc<dyn ExecutionPlan>,
    keys: Vec<PhysicalExprRef>,
    partition_count: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(Arc::new(RepartitionExec::try_new(input, Partitioning::Hash(keys, partition_count))?))
}

/// Returns `input`, and a future that completes once it has yielded [`MIN_PARALLEL_ROWS`] rows.
pub(crate) fn signal_large_input(input: BatchStream) -> (BatchStream, OwnedNotified) {
    let notify = Arc::new(Notify::new());
    let (signal, mut row_count) = (notify.clone().notified_owned(), 0);
    let input = input.inspect_ok(move |batch| {
        row_count += batch.num_rows();
        if row_count >= MIN_PARALLEL_ROWS {
            notify.notify_one();
        }
    });
    (input.boxed(), signal)
}

/// Executes a streaming `plan` whose partitions share one input. Until `signal` completes, only the first
/// partition runs, on demand and in order; then every partition runs in a task of its own.
pub(crate) fn execute_with_deferred_parallelism(
    plan: Arc<dyn ExecutionPlan>,
    signal: OwnedNotified,
    context: &OperatorContext,
) -> BatchStream {
    let (task_context, recorded_plan) = (context.execution.create_task_context(), plan.clone());
    let batches = try_stream! {
        let mut first = plan.execute(0, task_context.clone())?.take_until(Box::pin(signal));
        while let Some(batch) = first.try_next().await? {
            yield batch;
        }
        let partition_count = plan.output_partitioning().partition_count();
        let others = (1..partition_count).map(|partition| plan.execute(partition, task_context.clone()));
        let others = others.collect::<Result<Vec<_>>>()?;
        let mut rest = match first.take_result() {
            // The input has ended, but the last partition to finish emits the unmatched rows of an outer join.
            None => futures::stream::iter(others).flatten().boxed(),
            Some(()) => {
                let partitions = std::iter::once(first.into_inner()).chain(others).collect();
                merge_in_tasks(plan.schema(), partitions, partition_count)
            }
        };
        while let Some(batch) = rest.try_next().await? {
            yield batch;
        }
    };
    context.metrics.record_plan(recorded_plan, batches.boxed())
}

/// Polls each of `partitions` in a task of its own. Dropping the result aborts the tasks.
fn merge_in_tasks(
    schema: SchemaRef,
    partitions: Vec<SendableRecordBatchStream>,
    max_buffered_batches: usize,
) -> BatchStream {
    let mut builder = RecordBatchReceiverStreamBuilder::new(schema, max_buffered_batches);
    for mut partition in partitions {
        let sender = builder.tx();
        builder.spawn(async move {
            while let Some(batch) = partition.try_next().await? {
                if sender.send(Ok(batch)).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
    }
    builder.build().boxed()
}

/// Executes the sort-preserving `merge`, letting each input partition run [`MERGE_PREFETCH_BATCHES`] ahead.
pub(super) fn execute_prefetching_merge(
    merge: Arc<dyn ExecutionPlan>,
    context: &OperatorContext,
) -> Result<BatchStream> {
    let (input, task_context) = (merge.children()[0].clone(), context.execution.create_task_context());
    let partitions = (0..input.output_partitioning().partition_count()).map(|index| {
        let partition = input.execute(index, task_context.clone())?;
        Ok(merge_in_tasks(input.schema(), vec![partition], MERGE_PREFETCH_BATCHES))
    });
    let leaf = StreamExec::from_equivalences(
        input.equivalence_properties().clone(),
        partitions.collect::<Result<_>>()?,
    );
    let batches = context.execute_subplan(replace_children_if_necessary(merge, vec![leaf])?);
    Ok(context.metrics.record_plan(input, batches))
}
