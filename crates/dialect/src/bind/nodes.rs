//! Finding and replacing the nodes of bound expressions, and small plan builders.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    BinaryExpr, Distinct, DistinctOn, Expr, ExprSchemable, Filter, LogicalPlan, Operator, Projection,
    SortExpr,
};
use itertools::Itertools;

use crate::values::{TypedExpr, build_sort_key, contains_node};

pub(super) fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(_))
}

pub(super) fn is_window(expr: &Expr) -> bool {
    matches!(expr, Expr::WindowFunction(_))
}

pub(super) fn is_unnest(expr: &Expr) -> bool {
    matches!(expr, Expr::Unnest(_))
}

/// Returns whether a proper descendant of `expr` satisfies `predicate`.
pub(super) fn has_descendant(expr: &Expr, predicate: impl Fn(&Expr) -> bool) -> bool {
    contains_node(expr, |node| !std::ptr::eq(node, expr) && predicate(node))
}

/// Returns the distinct outermost subexpressions that satisfy `predicate`.
pub(super) fn find_outermost_matches(
    exprs: &[&mut Expr],
    predicate: impl Fn(&Expr) -> bool,
) -> Result<Vec<Expr>> {
    let mut matches = Vec::new();
    for expr in exprs {
        expr.apply(|node| {
            if !predicate(node) {
                return Ok(TreeNodeRecursion::Continue);
            }
            matches.push(node);
            Ok(TreeNodeRecursion::Jump)
        })?;
    }
    Ok(matches.into_iter().unique().cloned().collect())
}

/// Replaces the outermost nodes for which `get_replacement` returns an expression.
pub(super) fn replace_nodes(
    exprs: &mut [&mut Expr],
    mut get_replacement: impl FnMut(&Expr) -> Result<Option<Expr>>,
) -> Result<()> {
    for expr in exprs {
        let replaced = std::mem::take(*expr).transform_down(|node| {
            Ok(match get_replacement(&node)? {
                Some(replacement) => Transformed::new(replacement, true, TreeNodeRecursion::Jump),
                None => Transformed::no(node),
            })
        })?;
        **expr = replaced.data;
    }
    Ok(())
}

/// Replaces each aggregate, window function or generator in `computed` with its column.
pub(super) fn replace_with_columns(exprs: &mut [&mut Expr], computed: &[(Expr, Column)]) -> Result<()> {
    let columns: HashMap<&Expr, &Column> = computed.iter().map(|(expr, column)| (expr, column)).collect();
    replace_nodes(exprs, |node| {
        let is_computed = is_aggregate(node) || is_window(node) || is_unnest(node);
        Ok(is_computed.then(|| columns.get(node)).flatten().map(|&column| Expr::Column(column.clone())))
    })
}

/// Projects all columns of `input`, followed by `exprs`.
pub(super) fn append_columns(
    input: LogicalPlan,
    exprs: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let exprs = input.schema().columns().into_iter().map(Expr::Column).chain(exprs).collect();
    Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection)
}

/// Returns the sort key of each column of `plan`.
pub(super) fn build_column_keys(plan: &LogicalPlan) -> Vec<Expr> {
    let build_key = |(qualifier, field): (_, &FieldRef)| {
        build_sort_key(TypedExpr::new(Expr::from((qualifier, field)), field.data_type().clone()))
    };
    plan.schema().iter().map(build_key).collect()
}

/// Keeps one of each set of rows that are equal in SQL.
pub(super) fn build_distinct(input: LogicalPlan) -> Result<LogicalPlan> {
    let keys = build_column_keys(&input);
    let columns: Vec<Expr> = input.schema().columns().into_iter().map(Expr::Column).collect();
    Ok(LogicalPlan::Distinct(match keys == columns {
        true => Distinct::All(Arc::new(input)),
        false => Distinct::On(DistinctOn::try_new(keys, columns, None, Arc::new(input))?),
    }))
}

/// Returns `key`, an expression over `schema`, in the form for window functions and ordered aggregates.
pub(super) fn normalize_key(key: &Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(TypedExpr::new(key.clone(), key.get_type(schema)?).into_normalized_key().expr)
}

pub(super) fn normalize_order(order: &[SortExpr], schema: &DFSchema) -> Result<Vec<SortExpr>> {
    order.iter().map(|sort| Ok(sort.with_expr(normalize_key(&sort.expr, schema)?))).collect()
}

pub(super) fn build_filter(input: LogicalPlan, condition: Option<Expr>) -> Result<LogicalPlan> {
    match condition {
        Some(condition) => {
            Ok(LogicalPlan::Filter(Filter::try_new(remove_null_disjuncts(condition), Arc::new(input))?))
        }
        None => Ok(input),
    }
}

/// A filter treats NULL as false, so `a OR (b AND NULL)` simplifies to `a`. That reduces
/// `(x, y) IN (subquery)` to a single EXISTS, which can become a join.
fn remove_null_disjuncts(condition: Expr) -> Expr {
    let is_never_true = |term: &Expr| matches!(term, Expr::BinaryExpr(BinaryExpr { op: Operator::And, right, .. }) if right.as_literal().is_some_and(ScalarValue::is_null));
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            remove_null_disjuncts(*left).and(remove_null_disjuncts(*right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) if is_never_true(&right) => *left,
        other => other,
    }
}
