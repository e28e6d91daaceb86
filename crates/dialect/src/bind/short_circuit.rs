//! A final plan pass that compensates for two DataFusion behaviors.
//!
//! DataFusion evaluates both operands of AND and OR on entire batches, so `n <> 0 AND total / n > 1` would
//! divide by zero. It also inlines a column's expression at each reference when it pushes a filter down,
//! which takes exponential time in a chain of subqueries that each redefine the same column.

use std::collections::{HashMap, HashSet};
use std::slice::from_ref;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, TableReference};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, Volatility, lit};

use super::correlation::as_subquery;
use crate::values::{Kernel, TypedExpr, can_fail, contains_node};

/// Guards are copied to each node that they protect, so their count and size are bounded.
const MAX_GUARDS: usize = 8;
const MAX_GUARD_NODES: usize = 100;
const MAX_DUPLICATED_NODES: usize = 100;

/// Node count of each computed column after inlining the columns that it references.
type InlinedSizes = HashMap<String, usize>;

pub(super) fn apply_short_circuit_rewrites(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_plan_node(plan, &mut InlinedSizes::new()).map(|plan| plan.data)
}

fn rewrite_plan_node(plan: LogicalPlan, sizes: &mut InlinedSizes) -> Result<Transformed<LogicalPlan>> {
    let mut inputs = InlinedSizes::new();
    let plan = plan.map_subqueries(|subquery| rewrite_plan_node(subquery, &mut InlinedSizes::new()))?.data;
    let plan = plan.map_children(|input| rewrite_plan_node(input, &mut inputs))?.data;
    let (names, is_filter) =
        (NamePreserver::new(&plan), matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_)));
    let guarded = plan.map_expressions(|expr| {
        if !contains_node(&expr, can_fail) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        Ok(Transformed::yes(name.restore(make_short_circuiting(expr, is_filter)?)))
    });
    let mut plan = guarded?.data;
    if let LogicalPlan::Projection(list) = &mut plan {
        let mut outputs = InlinedSizes::new();
        for (expr, field) in list.expr.iter_mut().zip(list.schema.fields()) {
            let mut size = compute_inlined_size(expr, &inputs)?;
            if count_duplicated_nodes(expr, &inputs) > MAX_DUPLICATED_NODES
                && let Expr::Alias(alias) = expr
            {
                *alias.expr = prevent_inlining(&TypedExpr::new(
                    std::mem::take(&mut alias.expr),
                    field.data_type().clone(),
                ));
                size = 1;
            }
            outputs.insert(field.name().clone(), size);
        }
        inputs = outputs;
    }
    for (name, size) in inputs {
        sizes.entry(name).and_modify(|other| *other = size.max(*other)).or_insert(size);
    }
    Ok(Transformed::yes(plan))
}

fn compute_inlined_size(expr: &Expr, columns: &InlinedSizes) -> Result<usize> {
    let mut size = 0;
    expr.apply(|node| {
        size += match node {
            Expr::Column(column) => columns.get(column.name()).copied().unwrap_or(1),
            Expr::Alias(_) => 0,
            // An expression wrapped by `prevent_inlining` is never copied.
            Expr::ScalarFunction(call) if call.name() == COMPUTED_ONCE => return Ok(TreeNodeRecursion::Jump),
            _ => 1,
        };
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(size)
}

/// Returns the number of nodes that inlining would duplicate, due to repeated column references.
fn count_duplicated_nodes(expr: &Expr, columns: &InlinedSizes) -> usize {
    let extra = |column: &Column| columns.get(column.name()).map_or(0, |size| size.saturating_sub(1));
    expr.column_refs_counts().into_iter().map(|(column, use_count)| (use_count - 1) * extra(column)).sum()
}

const COMPUTED_ONCE: &str = "computed_once";

/// Wraps `value` in a volatile identity function, since DataFusion never duplicates a volatile call.
fn prevent_inlining(value: &TypedExpr) -> Expr {
    let kernel = Kernel::new(COMPUTED_ONCE, value.data_type.clone()).with_volatility(Volatility::Volatile);
    kernel.map_arrays(from_ref(value), |arrays| Ok(Arc::clone(&arrays[0]))).expr
}

/// Prevents fallible nodes from being evaluated on rows that earlier conditions have decided. With
/// `is_filter`, only a true result matters, so NULL short-circuits an AND as false does.
fn make_short_circuiting(expr: Expr, is_filter: bool) -> Result<Expr> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
            rewrite_logical_chain(expr, op, is_filter, &mut Vec::new())
        }
        Expr::Case(Case { expr: None, when_then_expr, else_expr }) => {
            let node = |node: Box<Expr>, is_filter| make_short_circuiting(*node, is_filter).map(Box::new);
            let has_fallible_branch = when_then_expr
                .iter()
                .flat_map(|(when, then)| [when, then])
                .chain(&else_expr)
                .skip(1)
                .any(|node| contains_node(node, can_fail));
            let branches =
                when_then_expr.into_iter().map(|(when, then)| Ok((node(when, true)?, node(then, false)?)));
            let else_value = else_expr.map(|else_value| node(else_value, false)).transpose()?;
            let operand = has_fallible_branch.then(build_lazy_case_operand);
            Ok(Expr::Case(Case::new(operand, branches.collect::<Result<_>>()?, else_value)))
        }
        // This CASE is from a view that was already rewritten.
        Expr::Case(Case { expr: Some(ref operand), .. }) if *operand == build_lazy_case_operand() => Ok(expr),
        other => {
            Ok(other.map_children(|node| make_short_circuiting(node, false).map(Transformed::yes))?.data)
        }
    }
}

/// `CASE true WHEN condition ...` stays lazy, where DataFusion may turn `CASE WHEN` into AND and OR.
fn build_lazy_case_operand() -> Box<Expr> {
    Box::new(lit(true))
}

fn rewrite_logical_chain(
    expr: Expr,
    operator: Operator,
    is_filter: bool,
    guards: &mut Vec<Expr>,
) -> Result<Expr> {
    if matches!(&expr, Expr::BinaryExpr(binary) if binary.op == operator) {
        return Ok(expr
            .map_children(|side| {
                rewrite_logical_chain(side, operator, is_filter, guards).map(Transformed::yes)
            })?
            .data);
    }
    let term = make_short_circuiting(expr, is_filter)?;
    let can_guard = guards.len() < MAX_GUARDS
        && compute_inlined_size(&term, &InlinedSizes::new())? <= MAX_GUARD_NODES
        && !term.is_volatile()
        && !term.contains_outer()
        && !contains_node(&term, |node| as_subquery(node).is_some());
    let guard = can_guard.then(|| match operator {
        Operator::And if is_filter => term.clone(),
        Operator::And => term.clone().is_not_false(),
        _ => term.clone().is_not_true(),
    });
    let term = apply_guards(term, guards)?;
    guards.extend(guard);
    Ok(term)
}

/// Applies only the `guards` that reference a subset of a node's tables, which preserves equijoin keys.
fn apply_guards(term: Expr, guards: &[Expr]) -> Result<Expr> {
    let guard = |node: Expr| {
        if !can_fail(&node) {
            return Ok(Transformed::no(node));
        }
        let node_tables = get_referenced_tables(&node);
        let usable = guards
            .iter()
            .rev()
            .filter(|guard| !node_tables.is_empty() && get_referenced_tables(guard).is_subset(&node_tables));
        let node = usable.fold(node, |node, guard| {
            Expr::Case(Case::new(
                Some(build_lazy_case_operand()),
                vec![(Box::new(guard.clone()), Box::new(node))],
                None,
            ))
        });
        Ok(Transformed::new(node, true, TreeNodeRecursion::Jump))
    };
    Ok(term.transform_down(guard)?.data)
}

fn get_referenced_tables(expr: &Expr) -> HashSet<Option<TableReference>> {
    expr.column_refs().into_iter().map(|column| column.relation.clone()).collect()
}
