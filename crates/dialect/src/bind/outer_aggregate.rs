//! Aggregates in a subquery that belong to an enclosing query, because they reference only its columns.
//!
//! The subquery gets an outer reference to a new column. The enclosing query finds that reference when it
//! builds its aggregate node, and computes the column.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;

use super::Binder;
use super::correlation::{build_outer_reference, collect_subquery_references, find_free_references};
use super::nodes::replace_nodes;
use super::scope::Scope;
use crate::values::TypedExpr;

/// Returns the outer columns that `expr` references, directly or in its subqueries.
fn collect_outer_columns(expr: &Expr) -> Result<Vec<Column>> {
    let mut columns = collect_subquery_references(expr);
    expr.apply(|node| {
        if let Expr::OuterReferenceColumn(_, column) = node {
            columns.push(column.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(columns)
}

impl Binder<'_> {
    /// Moves the aggregate `value` to an enclosing query, if it references only enclosing queries' columns.
    pub(super) fn lift_outer_aggregate(&mut self, value: TypedExpr, scope: Scope) -> Result<TypedExpr> {
        if scope.outer.is_none() || value.expr.any_column_refs() {
            return Ok(value);
        }
        // A stored function's argument is an outer reference too, but it belongs to no scope.
        let columns = collect_outer_columns(&value.expr)?;
        let level =
            scope.iter_levels().position(|scope| columns.iter().any(|column| scope.has_column(column)));
        Ok(if level.is_some_and(|level| level > 0) { self.register_outer_aggregate(value) } else { value })
    }

    /// Returns an outer reference to `value`, an expression that contains aggregates.
    pub(super) fn register_outer_aggregate(&mut self, value: TypedExpr) -> TypedExpr {
        let column = Column::new_unqualified(self.generate_unique_name("outer_aggregate"));
        self.outer_aggregates.insert(column.clone(), value.expr);
        build_outer_reference(&column, value.data_type)
    }

    /// Returns, with their aliases, the aggregates over `input` that the subqueries in `exprs` reference.
    pub(super) fn claim_outer_aggregates(&self, exprs: &[&mut Expr], input: &DFSchema) -> Result<Vec<Expr>> {
        let mut claimed = Vec::new();
        if self.outer_aggregates.is_empty() {
            return Ok(claimed);
        }
        for column in exprs.iter().flat_map(|expr| collect_subquery_references(expr)).unique() {
            let Some(mut expr) = self.outer_aggregates.get(&column).cloned() else { continue };
            let outer_columns = collect_outer_columns(&expr)?;
            if expr.any_column_refs()
                || outer_columns.is_empty()
                || outer_columns.iter().any(|column| input.has_column(column))
            {
                replace_nodes(&mut [&mut expr], |node| match node {
                    Expr::OuterReferenceColumn(_, column) if input.has_column(column) => {
                        Ok(Some(Expr::Column(column.clone())))
                    }
                    _ => Ok(None),
                })?;
                claimed.push(expr.alias(column.name));
            }
        }
        Ok(claimed)
    }

    /// Rejects an outer aggregate that no query in `plan` computes.
    pub(super) fn check_outer_aggregates(&self, plan: &LogicalPlan) -> Result<()> {
        let is_aggregate = |reference: &Expr| matches!(reference, Expr::OuterReferenceColumn(_, column) if self.outer_aggregates.contains_key(column));
        if !self.outer_aggregates.is_empty() && find_free_references(plan)?.iter().any(is_aggregate) {
            return plan_err!(
                "an aggregate of an enclosing query's columns is allowed only in that query's select list, HAVING, QUALIFY or ORDER BY"
            );
        }
        Ok(())
    }
}
