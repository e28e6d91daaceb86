//! Replaces raw datapoint reads with summaries or endpoints where the result is the same.
//!
//! ```text
//!   before:  Aggregate name, day(t): avg(value)     after:  Aggregate name, day(t): sum(s) / sum(n)
//!              Join                                           Join
//!                Pump                                           Pump
//!                Datapoints                                     Datapoints summarised by day: s, n
//! ```
//! Likewise only the newest or oldest points of each series or bucket are read under `ORDER BY timestamp LIMIT`, under
//! `row_number()` over the timestamp, for `max_by` and for an ASOF join. All of it is declined if anything on the way
//! down looks at single points, as a filter on `value` does.

use cdfsql_planner::bound_by_each_time;
use cdfsql_planner::connector::PlanningContext;
use cdfsql_planner::expressions::{
    as_comparison, build_column, rewrite_for_input, unwrap_casts, with_inputs,
};
use cdfsql_planner::final_aggregate::{build_final_aggregate, has_grouping_sets};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Aggregate, AsOfJoin, Expr, Filter, LogicalPlan, Operator, SortExpr};
use itertools::Itertools;

use super::aggregate_calls::CallTranslator;
use super::read_modes::DatapointPushdown;
use super::scan_lineage::{ExtraColumns, ScanLineage, replace_first_descendant};
use super::tables::ColumnKind;

pub(crate) fn push_down_datapoint_reads(plan: LogicalPlan, context: PlanningContext) -> Result<LogicalPlan> {
    plan.transform_down(|node| {
        let reduced = match &node {
            LogicalPlan::Aggregate(aggregate) if !has_grouping_sets(aggregate) => {
                push_aggregate(&node, aggregate, context)?
            }
            LogicalPlan::Sort(sort) => match sort.fetch {
                Some(rows) => push_ordered_limit(&sort.input, &sort.expr, &[], rows, context)?
                    .map(|input| with_inputs(node.clone(), vec![input]))
                    .transpose()?,
                None => None,
            },
            LogicalPlan::Filter(filter) => push_row_number_limit(&node, filter, context)?,
            LogicalPlan::AsOfJoin(join) => push_asof_join(&node, join, context)?,
            LogicalPlan::Join(join)
                if matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark) =>
            {
                push_existence_test(&node, context)?
            }
            _ => None,
        };
        Ok(reduced.map_or(Transformed::no(node), Transformed::yes))
    })
    .data()
}

fn push_aggregate(
    node: &LogicalPlan,
    aggregate: &Aggregate,
    context: PlanningContext,
) -> Result<Option<LogicalPlan>> {
    // The projections below are inlined, so that a CASE in one of them is part of the calls.
    let mut exprs = aggregate.group_expr.iter().chain(&aggregate.aggr_expr).cloned().collect_vec();
    let (mut input, mut depth) = (aggregate.input.as_ref(), 1);
    while matches!(input, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_)) {
        let inlined = exprs.iter().map(|expr| rewrite_for_input(expr, input, input.inputs()[0]));
        let Some(inlined) = inlined.collect() else { return Ok(None) };
        (exprs, input, depth) = (inlined, input.inputs()[0], depth + 1);
    }
    let (groups, calls) = exprs.split_at(aggregate.group_expr.len());
    let columns = exprs.iter().flat_map(Expr::column_refs).unique().collect_vec();
    let column_exprs = columns.iter().map(|column| Expr::Column((*column).clone())).collect();
    let Some(lineage) = ScanLineage::from_plan(input, column_exprs, context)? else { return Ok(None) };
    let translated = CallTranslator::new(&lineage, input.schema(), &columns).and_then(|mut translator| {
        groups.iter().try_for_each(|group| translator.require_constant(group))?;
        let final_aggregates =
            calls.iter().map(|call| translator.translate_call(call)).collect::<Option<Vec<_>>>()?;
        Some((translator.pushdown, translator.extra_columns, final_aggregates))
    });
    let Some((pushdown, extra_columns, final_aggregates)) = translated else { return Ok(None) };
    let pushdown = pushdown.with_existence_test();
    if !pushdown.has_summary {
        let input = lineage.apply_pushdown(input, pushdown, &ExtraColumns::default(), context)?;
        return input.map(|input| replace_first_descendant(node, depth, input)).transpose();
    }
    let input = lineage.apply_pushdown(input, pushdown, &extra_columns, context)?;
    input.map(|input| build_final_aggregate(aggregate, input, groups.to_vec(), final_aggregates)).transpose()
}

/// For a semi, anti or mark join, whose right input needs one point of each series.
fn push_existence_test(join: &LogicalPlan, context: PlanningContext) -> Result<Option<LogicalPlan>> {
    let Some(lineage) = ScanLineage::from_right_input(join, context)? else { return Ok(None) };
    let Some(buckets) = lineage.find_coarsest_buckets([]) else { return Ok(None) };
    let pushdown = DatapointPushdown::from_limit(buckets, 0, true).with_existence_test();
    lineage.apply_pushdown(join, pushdown, &ExtraColumns::default(), context)
}

fn push_asof_join(
    node: &LogicalPlan,
    join: &AsOfJoin,
    context: PlanningContext,
) -> Result<Option<LogicalPlan>> {
    let Some(right) = bound_by_each_time(&join.right)? else { return Ok(None) };
    let is_ascending = matches!(join.match_condition.op, Operator::Lt | Operator::LtEq);
    let order = [join.match_condition.right.clone().sort(is_ascending, false)];
    let keys = join.on.iter().map(|(_, key)| key.clone()).collect_vec();
    let right = push_ordered_limit(&right, &order, &keys, 1, context)?;
    right.map(|right| with_inputs(node.clone(), vec![join.left.as_ref().clone(), right])).transpose()
}

/// Returns `input` with only the first `rows` rows of each partition, or a few more, where the timestamp is the first
/// key that tells points apart.
fn push_ordered_limit(
    input: &LogicalPlan,
    order: &[SortExpr],
    partition: &[Expr],
    rows: usize,
    context: PlanningContext,
) -> Result<Option<LogicalPlan>> {
    let exprs = partition.iter().cloned().chain(order.iter().map(|key| key.expr.clone())).collect();
    let Some(lineage) = ScanLineage::from_plan(input, exprs, context)? else { return Ok(None) };
    let (partition, keys) = lineage.exprs.split_at(partition.len());
    let Some(time) = keys.iter().position(|key| lineage.get_column_kind(key) == Some(ColumnKind::Timestamp))
    else {
        return Ok(None);
    };
    let Some(buckets) = lineage.find_coarsest_buckets(partition.iter().chain(&keys[..time])) else {
        return Ok(None);
    };
    lineage.apply_pushdown(
        input,
        DatapointPushdown::from_limit(buckets, rows, order[time].asc),
        &ExtraColumns::default(),
        context,
    )
}

fn push_row_number_limit(
    node: &LogicalPlan,
    filter: &Filter,
    context: PlanningContext,
) -> Result<Option<LogicalPlan>> {
    let (mut window, mut predicate, mut depth) = (filter.input.as_ref(), filter.predicate.clone(), 2);
    while matches!(window, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_)) {
        let Some(below) = rewrite_for_input(&predicate, window, window.inputs()[0]) else { return Ok(None) };
        predicate = below;
        window = window.inputs()[0];
        depth += 1;
    }
    let LogicalPlan::Window(functions) = window else { return Ok(None) };
    let [function] = functions.window_expr.as_slice() else { return Ok(None) };
    let Expr::WindowFunction(function) = unwrap_casts(function, functions.input.schema()) else {
        return Ok(None);
    };
    let number = build_column(window.schema(), window.schema().fields().len() - 1);
    let rows = split_conjunction(&predicate).into_iter().filter_map(as_comparison).find_map(
        |(mut subject, op, value)| {
            while let Some((inner, _)) =
                cdfsql_planner::expressions::as_cast(subject).filter(|(_, to)| to.is_numeric())
            {
                subject = inner;
            }
            let ScalarValue::Float64(Some(limit)) =
                value.cast_to(&arrow::datatypes::DataType::Float64).ok()?
            else {
                return None;
            };
            match op {
                _ if *subject != number => None,
                Operator::Eq | Operator::LtEq => Some(limit as usize),
                Operator::Lt => Some((limit.ceil() as usize).saturating_sub(1)),
                _ => None,
            }
        },
    );
    let Some(rows) = rows.filter(|rows| *rows > 0 && function.fun.name() == "row_number") else {
        return Ok(None);
    };
    let (order, partition) = (&function.params.order_by, &function.params.partition_by);
    let input = push_ordered_limit(&functions.input, order, partition, rows, context)?;
    input.map(|input| replace_first_descendant(node, depth, input)).transpose()
}
