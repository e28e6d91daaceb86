//! Finding and replacing a subquery's references to the query around it.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, Spans};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};

/// The columns of `outer` that the plan refers to, at any depth.
pub(super) fn collect_outer_references(plan: &LogicalPlan, outer: &DFSchema) -> BTreeSet<Column> {
    let mut columns = BTreeSet::new();
    // Neither closure can fail.
    let _ = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            columns.extend(collect_expr_outer_references(expr, outer));
            Ok(TreeNodeRecursion::Continue)
        })
    });
    columns
}

/// Returns the columns of `outer` that `expr` references, excluding its subqueries.
pub(super) fn collect_expr_outer_references(expr: &Expr, outer: &DFSchema) -> Vec<Column> {
    let as_outer_column = |reference| match reference {
        Expr::OuterReferenceColumn(_, column) if outer.has_column(&column) => Some(column),
        _ => None,
    };
    datafusion::logical_expr::utils::find_out_reference_exprs(expr)
        .into_iter()
        .filter_map(as_outer_column)
        .collect()
}

pub(super) fn build_subquery(body: LogicalPlan) -> Subquery {
    Subquery { outer_ref_columns: body.all_out_ref_exprs(), subquery: Arc::new(body), spans: Spans::new() }
}

/// Converts the columns of `schema` in `expr` to outer references.
pub(super) fn to_outer_references(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|node| match node {
        Expr::Column(column) => {
            let (qualifier, field) = schema.qualified_field_from_column(&column)?;
            Ok(Transformed::yes(Expr::OuterReferenceColumn(
                field.clone(),
                Column::new(qualifier.cloned(), field.name()),
            )))
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}

/// Replaces outer references in the expression with the columns that `inner` gives for them.
pub(super) fn resolve_outer_references(
    expr: Expr,
    inner: &impl Fn(&Column) -> Option<Column>,
) -> Result<Expr> {
    replace_outer_references(expr, &|_, column| inner(column).map(Expr::Column))
}

/// Points the outer references throughout a plan at other columns.
pub(super) fn remap_outer_references(
    plan: LogicalPlan,
    target: &impl Fn(&Column) -> Option<Column>,
) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| {
        if let LogicalPlan::Subquery(nested) = node {
            return Ok(Transformed::yes(LogicalPlan::Subquery(build_subquery(Arc::unwrap_or_clone(
                nested.subquery,
            )))));
        }
        let redirected = |field: &_, column: &_| {
            target(column).map(|to| Expr::OuterReferenceColumn(Arc::clone(field), to))
        };
        rewrite_preserving_names(node, |expr| replace_outer_references(expr, &redirected))
            .map(Transformed::yes)
    })
    .data()
}

/// Rewrites a node's expressions without renaming its columns.
pub(super) fn rewrite_preserving_names(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let names = NamePreserver::new(&node);
    let is_named =
        matches!(node, LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_));
    let mut rewrite_named = |expr: Expr| {
        let name = names.save(&expr);
        let is_named = is_named && !matches!(expr, Expr::GroupingSet(_));
        let expr = rewrite(expr)?;
        Ok(if is_named { name.restore(expr) } else { expr })
    };
    match node {
        // `map_expressions` would derive the schema again, from an input that lacks the new columns so far.
        LogicalPlan::Projection(mut projection) => {
            projection.expr = projection.expr.into_iter().map(rewrite_named).collect::<Result<_>>()?;
            Ok(LogicalPlan::Projection(projection))
        }
        other => other.map_expressions(|expr| rewrite_named(expr).map(Transformed::yes)).data(),
    }
}

fn replace_outer_references(
    expr: Expr,
    get_replacement: &impl Fn(&arrow::datatypes::FieldRef, &Column) -> Option<Expr>,
) -> Result<Expr> {
    expr.transform_up(|node| {
        let replacement = match &node {
            Expr::OuterReferenceColumn(field, column) => get_replacement(field, column),
            _ => None,
        };
        Ok(replacement.map_or(Transformed::no(node), Transformed::yes))
    })
    .data()
}

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    let is_subquery = |node: &Expr| {
        matches!(
            node,
            Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_)
        )
    };
    expr.exists(|node| Ok(is_subquery(node))).unwrap_or(false)
}
