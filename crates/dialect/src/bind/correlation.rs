//! Finds the columns of enclosing queries that a plan references.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, Spans};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};
use itertools::Itertools;

use crate::values::TypedExpr;

pub(super) fn build_outer_reference(column: &Column, data_type: DataType) -> TypedExpr {
    let field = Arc::new(Field::new(column.name(), data_type.clone(), true));
    TypedExpr::new(Expr::OuterReferenceColumn(field, column.clone()), data_type)
}

pub(super) fn as_subquery(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

pub(super) fn list_outer_columns(subquery: &Subquery) -> impl Iterator<Item = &Column> {
    subquery.outer_ref_columns.iter().filter_map(|reference| match reference {
        Expr::OuterReferenceColumn(_, column) => Some(column),
        _ => None,
    })
}

/// Returns the outer columns that the subqueries in `expr` reference.
pub(super) fn collect_subquery_references(expr: &Expr) -> Vec<Column> {
    let mut columns = Vec::new();
    // The closure cannot fail.
    let _ = expr.apply(|node| {
        columns.extend(as_subquery(node).into_iter().flat_map(list_outer_columns).cloned());
        Ok(TreeNodeRecursion::Continue)
    });
    columns
}

pub(super) fn build_subquery(plan: LogicalPlan) -> Result<Subquery> {
    Ok(Subquery {
        outer_ref_columns: find_free_references(&plan)?,
        subquery: Arc::new(plan),
        spans: Spans::new(),
    })
}

/// Returns the outer references, at any depth, that no node inside `plan` resolves.
pub(super) fn find_free_references(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    let is_free = |reference: &Expr, providers: &[&LogicalPlan]| {
        !matches!(reference, Expr::OuterReferenceColumn(_, column)
            if providers.iter().any(|provider| provider.schema().columns().contains(column)))
    };
    let mut references = match plan {
        LogicalPlan::Subquery(lateral) => return Ok(lateral.outer_ref_columns.clone()),
        LogicalPlan::Join(join) => {
            let lateral = find_free_references(&join.right)?
                .into_iter()
                .filter(|column| is_free(column, &[&join.left]));
            find_free_references(&join.left)?.into_iter().chain(lateral).collect()
        }
        _ => plan.inputs().into_iter().map(find_free_references).flatten_ok().collect::<Result<Vec<_>>>()?,
    };
    plan.apply_expressions(|expr| {
        expr.apply(|expr| {
            match expr {
                Expr::OuterReferenceColumn(..) => references.push(expr.clone()),
                _ if let Some(subquery) = as_subquery(expr) => {
                    references.extend(
                        subquery.outer_ref_columns.iter().filter(|c| is_free(c, &plan.inputs())).cloned(),
                    );
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(references.into_iter().unique().collect())
}
