//! Tells each remote table which of its columns the statement's predicates constrain.
//!
//! Such a predicate can override a default, as one on `timestamp` does for a default time range. The pass runs
//! before the optimizer, so that the rows of a statement do not depend on pushdown or on the join order.

use std::collections::BTreeSet;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, LogicalPlan, Operator, TableScan};
use itertools::Itertools;

use crate::connector::{ColumnUsage, get_remote_table, to_table_source};
use crate::expressions::build_column;
use crate::final_aggregate::has_grouping_sets;
use crate::lineage::{ColumnSelector, has_selected_column, trace_columns};
use crate::table::get_projection;

const OVERRIDES_DEFAULT: ColumnSelector = |table, index| table.can_override_default(index);

/// Resolves the defaults of every table in `plan`. A caller may still set the output columns in `settable_names`.
pub(crate) fn resolve_defaults(plan: LogicalPlan, settable_names: &[String]) -> Result<LogicalPlan> {
    if !has_selected_column(&plan, OVERRIDES_DEFAULT) {
        return Ok(plan);
    }
    let settable =
        plan.schema().fields().iter().positions(|field| settable_names.contains(field.name())).collect();
    resolve_node(plan, &ColumnUsage { constrained: BTreeSet::new(), settable }).data()
}

/// `usage` refers to the output columns of `node`.
fn resolve_node(node: LogicalPlan, usage: &ColumnUsage) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::TableScan(scan) = &node {
        let projection = get_projection(scan);
        let usage = map_usage(usage, |index| Some(projection[index]));
        return Ok(match get_remote_table(scan).and_then(|table| table.resolve_defaults(&usage)) {
            Some(table) => Transformed::yes(LogicalPlan::TableScan(TableScan {
                source: to_table_source(table),
                ..scan.clone()
            })),
            None => Transformed::no(node),
        });
    }
    let terms = list_constraining_terms(&node)?;
    let input_usages = node.inputs().into_iter().enumerate().map(|(input_index, input)| {
        let mut usage = map_usage(usage, |index| map_to_input(&node, index, input));
        if can_remove_rows(&node, input_index) {
            let columns = terms.iter().flat_map(Expr::column_refs);
            usage
                .constrained
                .extend(columns.filter_map(|column| input.schema().maybe_index_of_column(column)));
        }
        usage
    });
    let mut input_usages = input_usages.collect_vec().into_iter();
    node.map_subqueries(|subquery| resolve_node(subquery, &ColumnUsage::default()))?.transform_data(|node| {
        node.map_children(|input| resolve_node(input, &input_usages.next().unwrap_or_default()))
    })
}

fn map_usage(usage: &ColumnUsage, map_index: impl Fn(usize) -> Option<usize>) -> ColumnUsage {
    let map_set = |indexes: &BTreeSet<usize>| indexes.iter().copied().filter_map(&map_index).collect();
    ColumnUsage { constrained: map_set(&usage.constrained), settable: map_set(&usage.settable) }
}

/// Returns the one column of `input` from which the output column of `node` at `index` is computed.
fn map_to_input(node: &LogicalPlan, index: usize, input: &LogicalPlan) -> Option<usize> {
    let column = build_column(node.schema(), index);
    let expr = match node {
        LogicalPlan::Projection(projection) => &projection.expr[index],
        LogicalPlan::Aggregate(aggregate) if has_grouping_sets(aggregate) => &column,
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.get(index)?,
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => return Some(index),
        // These choose among the rows that the defaults select.
        LogicalPlan::Limit(_) | LogicalPlan::RecursiveQuery(_) | LogicalPlan::Distinct(Distinct::On(_)) => {
            return None;
        }
        _ => &column,
    };
    input.schema().maybe_index_of_column(expr.column_refs().into_iter().exactly_one().ok()?)
}

/// Returns whether the condition of `node` removes the rows of an input that do not satisfy it.
fn can_remove_rows(node: &LogicalPlan, input_index: usize) -> bool {
    let LogicalPlan::Join(join) = node else { return true };
    match join.join_type {
        JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => true,
        JoinType::Left | JoinType::LeftAnti | JoinType::LeftMark => input_index == 1,
        JoinType::Right | JoinType::RightAnti | JoinType::RightMark => input_index == 0,
        JoinType::Full => false,
    }
}

/// Returns the operands of `AND`, `OR` and `NOT` in the condition of `node`, except for NULL tests and for
/// comparisons among overriding columns: `a.timestamp = b.timestamp` gives neither table a range.
fn list_constraining_terms(node: &LogicalPlan) -> Result<Vec<Expr>> {
    if !matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
        return Ok(Vec::new());
    }
    let mut overriding_columns = Vec::new();
    for input in node.inputs() {
        let indexes =
            trace_columns(input, OVERRIDES_DEFAULT).into_iter().positions(|is_selected| is_selected);
        overriding_columns.extend(indexes.map(|index| build_column(input.schema(), index)));
    }
    let count_overriding_operands = |term: &Expr| {
        let mut operands = Vec::new();
        term.apply(|operand| {
            let is_overriding = match operand {
                Expr::ScalarSubquery(query) => {
                    trace_columns(&query.subquery, OVERRIDES_DEFAULT).contains(&true)
                }
                _ => overriding_columns.contains(operand),
            };
            if is_overriding && !operands.contains(operand) {
                operands.push(operand.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })
        .map(|_| operands.len())
    };
    let mut predicates = match node {
        LogicalPlan::Join(join) => join
            .on
            .iter()
            .map(|(left, right)| left.clone().eq(right.clone()))
            .chain(join.filter.clone())
            .collect(),
        _ => node.expressions(),
    };
    let mut terms = Vec::new();
    while let Some(predicate) = predicates.pop() {
        match predicate {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
                predicates.extend([*left, *right]);
            }
            Expr::Not(operand) => predicates.push(*operand),
            Expr::IsNull(_) | Expr::IsNotNull(_) => {}
            term if count_overriding_operands(&term)? <= 1 => terms.push(term),
            _ => {}
        }
    }
    Ok(terms)
}
