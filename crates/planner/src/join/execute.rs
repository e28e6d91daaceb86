//! Joins two streams with DataFusion's operators, choosing the algorithm from their observed sizes.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::{DFSchema, JoinSide, Result};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec};
use datafusion::physical_plan::sorts::sort::SortExec;
use itertools::Itertools;

use super::conditions::JoinSpec;
use super::input::BufferedInput;
use super::range::RangeJoin;
use crate::batch::BatchStream;
use crate::cancellation::add_cancellation_check;
use crate::execution::parallel::{
    MIN_PARALLEL_ROWS, execute_with_deferred_parallelism, get_partition_count, partition_by_hash,
    signal_large_input,
};
use crate::execution::{OperatorContext, StreamExec, share_stream};

/// Reads both sides at once and hashes whichever ends first. If neither fits, sorts both, which spills to disk.
pub(super) async fn execute_adaptive_join(
    spec: &JoinSpec,
    mut left: BufferedInput,
    mut right: BufferedInput,
    context: &OperatorContext,
) -> Result<BatchStream> {
    while !left.is_finished() && !right.is_finished() && !spec.null_aware {
        // A side that is far ahead waits, so that a large fast side is not held while a small slow one ends.
        let may_read = |this: &BufferedInput, other: &BufferedInput| {
            !this.is_full() && (other.is_full() || this.row_count() <= 2 * other.row_count() + 50_000)
        };
        let (left_may, right_may) = (may_read(&left, &right), may_read(&right, &left));
        tokio::select! {
            biased;
            read = left.read_batch(), if left_may => read?,
            read = right.read_batch(), if right_may => read?,
            else => break,
        }
    }
    let algorithm = match (left.is_finished(), right.is_finished()) {
        _ if spec.null_aware => JoinAlgorithm::HashLeft,
        (true, _) => JoinAlgorithm::HashLeft,
        (_, true) => JoinAlgorithm::HashRight,
        _ => JoinAlgorithm::SortMerge,
    };
    let can_parallelize = !spec.null_aware && !spec.has_sorted_input && !spec.on.is_empty();
    let partition_count = if can_parallelize { get_partition_count(&context.execution) } else { 1 };
    execute_join(spec, left, right, algorithm, partition_count, context)
}

/// Joins one batch of a lookup join in one partition, which keeps the order of `streamed`.
pub(super) fn execute_hash_join(
    spec: &JoinSpec,
    hashed: BufferedInput,
    streamed: BufferedInput,
    context: &OperatorContext,
) -> Result<BatchStream> {
    execute_join(spec, hashed, streamed, JoinAlgorithm::HashLeft, 1, context)
}

#[derive(PartialEq)]
enum JoinAlgorithm {
    HashLeft,
    HashRight,
    SortMerge,
}

fn execute_join(
    spec: &JoinSpec,
    left: BufferedInput,
    right: BufferedInput,
    algorithm: JoinAlgorithm,
    partition_count: usize,
    context: &OperatorContext,
) -> Result<BatchStream> {
    let is_swapped = algorithm == JoinAlgorithm::HashRight;
    let buffered_side = if is_swapped { JoinSide::Right } else { JoinSide::Left };
    if algorithm != JoinAlgorithm::SortMerge
        && let Some(join) = RangeJoin::try_new(spec, [&left, &right], buffered_side, context)?
    {
        let (buffered, streamed) = if is_swapped { (right, left) } else { (left, right) };
        return Ok(join.join_stream(buffered, streamed, context));
    }
    let compile = |expr: &Expr, side: &BufferedInput| {
        context.execution.state.create_physical_expr(expr.clone(), &side.schema)
    };
    let on: Vec<_> =
        spec.on.iter().map(|(l, r)| Ok((compile(l, &left)?, compile(r, &right)?))).collect::<Result<_>>()?;
    let filter = spec.filter.clone().map(add_cancellation_check);
    let filter = filter
        .as_ref()
        .map(|filter| build_join_filter(filter, &left.schema, &right.schema, context))
        .transpose()?;
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = on.iter().cloned().unzip();
    let (build, probe) = if is_swapped { (right, left) } else { (left, right) };
    // A small build side is shared by all partitions. Otherwise both sides are partitioned by their keys.
    let is_partitioned = partition_count > 1
        && (algorithm == JoinAlgorithm::SortMerge || build.row_count() >= MIN_PARALLEL_ROWS);
    let is_small_probe = probe.is_finished() && probe.row_count() < MIN_PARALLEL_ROWS;
    let probe_partition_count = if is_partitioned || is_small_probe { 1 } else { partition_count };

    let build = StreamExec::from_schema(build.schema.inner().clone(), vec![build.into_stream()]);
    let probe_schema = probe.schema.inner().clone();
    let (probe, large_probe_signal) = signal_large_input(probe.into_stream());
    let probe = StreamExec::from_schema(probe_schema, share_stream(probe, probe_partition_count));
    let (mut left, mut right) = if is_swapped { (probe, build) } else { (build, probe) };
    if is_partitioned {
        left = partition_by_hash(left, left_keys.clone(), partition_count)?;
        right = partition_by_hash(right, right_keys.clone(), partition_count)?;
    }

    let plan: Arc<dyn ExecutionPlan> = if on.is_empty() {
        let plan = NestedLoopJoinExec::try_new(left, right, filter, &spec.join_type, None)?;
        if is_swapped { plan.swap_inputs()? } else { Arc::new(plan) }
    } else if algorithm == JoinAlgorithm::SortMerge {
        let options = vec![SortOptions::default(); on.len()];
        let (left, right) = (sort_by_keys(left, left_keys), sort_by_keys(right, right_keys));
        Arc::new(SortMergeJoinExec::try_new(
            left,
            right,
            on,
            filter,
            spec.join_type,
            options,
            spec.null_equality,
        )?)
    } else {
        let mode = if is_partitioned { PartitionMode::Partitioned } else { PartitionMode::CollectLeft };
        let JoinSpec { join_type, null_equality, null_aware, .. } = *spec;
        let plan = HashJoinExec::try_new(
            left,
            right,
            on,
            filter,
            &join_type,
            None,
            mode,
            null_equality,
            null_aware,
        )?;
        if is_swapped { plan.swap_inputs(mode)? } else { Arc::new(plan) }
    };
    Ok(match probe_partition_count {
        1 => context.execute_subplan(plan),
        _ => execute_with_deferred_parallelism(plan, large_probe_signal, context),
    })
}

fn sort_by_keys(input: Arc<dyn ExecutionPlan>, keys: Vec<PhysicalExprRef>) -> Arc<dyn ExecutionPlan> {
    match LexOrdering::new(keys.into_iter().map(PhysicalSortExpr::new_default)) {
        Some(ordering) => Arc::new(SortExec::new(ordering, input).with_preserve_partitioning(true)),
        None => input,
    }
}

fn build_join_filter(
    filter: &Expr,
    left: &DFSchema,
    right: &DFSchema,
    context: &OperatorContext,
) -> Result<JoinFilter> {
    let (mut indices, mut fields) = (Vec::new(), Vec::new());
    for (side, schema) in [(JoinSide::Left, left), (JoinSide::Right, right)] {
        for index in filter
            .column_refs()
            .iter()
            .filter_map(|column| schema.maybe_index_of_column(column))
            .sorted()
            .dedup()
        {
            let (qualifier, field) = schema.qualified_field(index);
            indices.push(ColumnIndex { index, side });
            fields.push((qualifier.cloned(), field.clone()));
        }
    }
    let schema = DFSchema::new_with_metadata(fields, arrow::datatypes::Metadata::default())?;
    Ok(JoinFilter::new(
        context.execution.state.create_physical_expr(filter.clone(), &schema)?,
        indices,
        schema.inner().clone(),
    ))
}
