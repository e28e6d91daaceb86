//! Runs sorts, aggregates and window functions in several partitions once their input proves to be large.
//!
//! The size of a remote scan is unknown at planning time. So plans are optimized for one partition, and each
//! operator that must consume its entire input anyway chooses its partitioning after buffering the first rows.
//! A small input keeps its order and spawns no task, and no repartition prefetches below a streaming LIMIT.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_stream::try_stream;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{EmissionType, replace_children_if_necessary};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, displayable};
use futures::{StreamExt, TryStreamExt};

use super::in_memory_sort::InMemorySort;
use super::operator::{OperatorContext, OperatorExec, PhysicalOperator};
use super::parallel::{MIN_PARALLEL_ROWS, execute_prefetching_merge, get_partition_count, partition_by_hash};
use super::stream::{StreamExec, share_stream};
use crate::batch::{BatchStream, get_memory_size};

/// An input of wide rows counts as large at this size, which bounds the memory for buffering it.
const MIN_PARALLEL_BYTES: usize = 16 << 20;
/// Aggregate functions whose result does not depend on the order of their input, apart from rounding.
const ORDER_INSENSITIVE_AGGREGATES: [&str; 7] = ["count", "sum", "avg", "min", "max", "bool_and", "bool_or"];

/// Replaces each blocking operator of `plan` that has a parallel form with an [`AdaptiveParallelExec`].
pub(super) fn parallelize_plan(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_down(|node| {
        let Some((strategy, input)) = choose_strategy(&node) else { return Ok(Transformed::no(node)) };
        let equivalences = node.equivalence_properties().clone();
        let pipeline_depth = match strategy {
            ParallelStrategy::TwoPhaseAggregate(_) => count_row_operators(&input),
            _ => 0,
        };
        let operator = AdaptiveParallelExec {
            in_memory_sort: InMemorySort::from_plan(&node),
            serial_plan: node,
            strategy,
            pipeline_depth,
            partition_count: AtomicUsize::new(1),
        };
        Ok(Transformed::yes(Arc::new(OperatorExec::new(Arc::new(operator), vec![input], equivalences)) as _))
    })
    .data()
}

/// Returns the number of filters and projections at the top of `plan`, which any partition can evaluate.
fn count_row_operators(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let is_row_operator = |node: &&Arc<dyn ExecutionPlan>| {
        (node.is::<FilterExec>() || node.is::<ProjectionExec>()) && node.fetch().is_none()
    };
    std::iter::successors(Some(plan), |node| node.children().first().copied())
        .take_while(is_row_operator)
        .count()
}

enum ParallelStrategy {
    /// Sorts each partition, then merges them.
    Sort(LexOrdering),
    /// Aggregates each partition, then combines the partial results.
    TwoPhaseAggregate(AggregateExec),
    /// Sends all rows of a group to one partition, in their input order.
    PartitionedAggregate(AggregateExec),
    /// Sorts and evaluates disjoint sets of window partitions, then merges them.
    Window { partition_keys: Vec<PhysicalExprRef>, ordering: LexOrdering },
}

/// Returns the parallel form of `node` and the input that it reads.
fn choose_strategy(node: &Arc<dyn ExecutionPlan>) -> Option<(ParallelStrategy, Arc<dyn ExecutionPlan>)> {
    let as_full_sort = |node: &Arc<dyn ExecutionPlan>| {
        let sort = node.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none())?;
        Some((sort.expr().clone(), sort.input().clone()))
    };
    let (strategy, input) = if let Some((ordering, input)) = as_full_sort(node) {
        (ParallelStrategy::Sort(ordering), input)
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        // DataFusion plans grouping sets in two phases even for one partition.
        let is_partial = |input: &&AggregateExec| *input.mode() == AggregateMode::Partial;
        let first_phase = match aggregate.mode() {
            AggregateMode::Single => aggregate,
            AggregateMode::Final => aggregate.input().downcast_ref().filter(is_partial)?,
            _ => return None,
        };
        (choose_aggregate_strategy(first_phase)?, first_phase.input().clone())
    } else {
        let partition_keys = (node.downcast_ref::<WindowAggExec>().map(WindowAggExec::partition_keys))
            .or_else(|| node.downcast_ref().map(BoundedWindowAggExec::partition_keys))?;
        let (ordering, input) = as_full_sort(node.children()[0])?;
        (ParallelStrategy::Window { partition_keys, ordering }, input)
    };
    (input.output_partitioning().partition_count() == 1).then_some((strategy, input))
}

fn choose_aggregate_strategy(aggregate: &AggregateExec) -> Option<ParallelStrategy> {
    // An aggregate with a limit or with sorted groups emits rows early, so that a LIMIT can stop its input.
    let groups = aggregate.group_expr();
    let is_blocking = aggregate.limit_options().is_none()
        && aggregate.properties().emission_type == EmissionType::Final
        && aggregate.properties().output_ordering().is_none();
    if !is_blocking {
        return None;
    }
    let is_decomposable = aggregate.aggr_expr().iter().all(|call| {
        ORDER_INSENSITIVE_AGGREGATES.contains(&call.fun().name())
            && !call.is_distinct()
            && call.order_bys().is_empty()
    });
    if groups.is_true_no_grouping() && (!is_decomposable || count_row_operators(aggregate.input()) == 0) {
        // With nothing else to compute, these functions are faster than handing their input to another thread.
        None
    } else if is_decomposable {
        Some(ParallelStrategy::TwoPhaseAggregate(aggregate.clone()))
    } else {
        (!groups.has_grouping_set()).then(|| ParallelStrategy::PartitionedAggregate(aggregate.clone()))
    }
}

/// Runs `serial_plan` over a small input, and its parallel form over a large one.
struct AdaptiveParallelExec {
    /// Only the operators above the input are used; each execution gives them a new leaf.
    serial_plan: Arc<dyn ExecutionPlan>,
    strategy: ParallelStrategy,
    /// Used in place of `strategy` if the input fits in memory.
    in_memory_sort: Option<InMemorySort>,
    /// This many operators at the top of the input run in each partition.
    pipeline_depth: usize,
    /// The highest partition count of any execution.
    partition_count: AtomicUsize,
}

impl AdaptiveParallelExec {
    fn build_plan(
        &self,
        pipeline: &[&Arc<dyn ExecutionPlan>],
        source: &Arc<dyn ExecutionPlan>,
        batches: BatchStream,
        partition_count: usize,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let build_leaf = |partition_count| {
            let equivalences = source.equivalence_properties().clone();
            let leaf = StreamExec::from_equivalences(equivalences, share_stream(batches, partition_count));
            pipeline
                .iter()
                .try_rfold(leaf, |input, node| replace_children_if_necessary(Arc::clone(node), vec![input]))
        };
        let with_input = |input| replace_children_if_necessary(self.serial_plan.clone(), vec![input]);
        let sort_partitions =
            |ordering: &LexOrdering, input: Arc<dyn ExecutionPlan>| -> Arc<dyn ExecutionPlan> {
                let is_partitioned = input.output_partitioning().partition_count() > 1;
                Arc::new(SortExec::new(ordering.clone(), input).with_preserve_partitioning(is_partitioned))
            };
        let merge_partitions = |ordering: &LexOrdering, input| -> Arc<dyn ExecutionPlan> {
            Arc::new(SortPreservingMergeExec::new(ordering.clone(), input))
        };
        Ok(match (&self.strategy, partition_count) {
            (ParallelStrategy::Window { partition_keys, ordering }, _)
                if partition_count == 1 || partition_keys.is_empty() =>
            {
                with_input(sort_partitions(ordering, build_leaf(1)?))?
            }
            (
                ParallelStrategy::TwoPhaseAggregate(aggregate)
                | ParallelStrategy::PartitionedAggregate(aggregate),
                1,
            ) if *aggregate.mode() == AggregateMode::Partial => {
                with_input(replace_children_if_necessary(Arc::new(aggregate.clone()), vec![build_leaf(1)?])?)?
            }
            (_, 1) => with_input(build_leaf(1)?)?,
            (ParallelStrategy::Sort(ordering), _) => {
                merge_partitions(ordering, sort_partitions(ordering, build_leaf(partition_count)?))
            }
            (ParallelStrategy::Window { partition_keys, ordering }, _) => {
                let input = partition_by_hash(build_leaf(1)?, partition_keys.clone(), partition_count)?;
                merge_partitions(ordering, with_input(sort_partitions(ordering, input))?)
            }
            (ParallelStrategy::PartitionedAggregate(aggregate), _) => {
                let input =
                    partition_by_hash(build_leaf(1)?, aggregate.group_expr().input_exprs(), partition_count)?;
                Arc::new(rebuild_aggregate(aggregate, AggregateMode::SinglePartitioned, input)?)
            }
            (ParallelStrategy::TwoPhaseAggregate(aggregate), _) => {
                let partial =
                    rebuild_aggregate(aggregate, AggregateMode::Partial, build_leaf(partition_count)?)?;
                if partial.group_expr().is_true_no_grouping() {
                    let input = Arc::new(CoalescePartitionsExec::new(Arc::new(partial.clone())));
                    return Ok(Arc::new(rebuild_aggregate(&partial, AggregateMode::Final, input)?));
                }
                let input = partition_by_hash(
                    Arc::new(partial.clone()),
                    partial.output_group_expr(),
                    partition_count,
                )?;
                Arc::new(rebuild_aggregate(&partial, AggregateMode::FinalPartitioned, input)?)
            }
        })
    }
}

fn rebuild_aggregate(
    aggregate: &AggregateExec,
    mode: AggregateMode,
    input: Arc<dyn ExecutionPlan>,
) -> Result<AggregateExec> {
    let groups = match mode {
        AggregateMode::Final | AggregateMode::FinalPartitioned => aggregate.group_expr().as_final(),
        _ => aggregate.group_expr().clone(),
    };
    let (calls, filters) = (aggregate.aggr_expr().to_vec(), aggregate.filter_expr().to_vec());
    AggregateExec::try_new(mode, groups, calls, filters, input, aggregate.input_schema())
}

impl PhysicalOperator for AdaptiveParallelExec {
    fn describe_operator(&self) -> Vec<String> {
        let format_node = |node: &Arc<dyn ExecutionPlan>| {
            displayable(node.as_ref()).one_line().to_string().trim_end().to_owned()
        };
        let mut lines = vec![format_node(&self.serial_plan)];
        if let ParallelStrategy::Window { .. } = self.strategy {
            lines.extend(self.serial_plan.children().into_iter().map(format_node));
        }
        let partition_count = self.partition_count.load(Ordering::Relaxed);
        lines.extend((partition_count > 1).then(|| format!("partitions: {partition_count}")));
        lines
    }

    fn execute_operator(self: Arc<Self>, context: OperatorContext) -> Result<BatchStream> {
        Ok(try_stream! {
            let (mut pipeline, mut source) = (Vec::new(), &context.inputs[0]);
            for _ in 0..self.pipeline_depth {
                pipeline.push(source);
                source = source.children()[0];
            }
            let mut input = context.execution.execute_plan(source.clone()).fuse();
            let (mut buffered, mut row_count, mut byte_count) = (Vec::new(), 0, 0);
            while row_count < MIN_PARALLEL_ROWS && byte_count < MIN_PARALLEL_BYTES {
                let Some(batch) = input.try_next().await? else { break };
                row_count += batch.num_rows();
                byte_count += get_memory_size(&batch)?;
                buffered.push(Ok(batch));
            }
            let partition_count = if input.is_done() { 1 } else { get_partition_count(&context.execution) };
            self.partition_count.fetch_max(partition_count, Ordering::Relaxed);
            let is_small = input.is_done();
            let batches = futures::stream::iter(buffered).chain(input).boxed();
            let execute_plan = |batches| {
                let plan = self.build_plan(&pipeline, source, batches, partition_count)?;
                match plan.is::<SortPreservingMergeExec>() {
                    true => execute_prefetching_merge(plan, &context),
                    false => Ok(context.execute_subplan(plan)),
                }
            };
            let mut output = match self.in_memory_sort.as_ref().filter(|_| !is_small) {
                Some(sort) => sort.execute_or_else(batches, partition_count, &context, execute_plan).await?,
                None => execute_plan(batches)?,
            };
            while let Some(batch) = output.try_next().await? {
                yield batch;
            }
        }
        .boxed())
    }
}
