//! A lateral join as an ordinary one.
//!
//! Where the body only filters by the outer row, those conditions move up into the join. Any other body is
//! left to [`Domain`].

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, Result, not_impl_err};
use datafusion::logical_expr::expr_rewriter::replace_col;
use datafusion::logical_expr::utils::{split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::builders::{build_join, build_null_safe_equality, project_with_helpers, unwrap_subquery};
use super::domain::Domain;
use super::outer_references::{
    collect_expr_outer_references, collect_outer_references, has_subquery, resolve_outer_references,
};
use crate::expressions::{
    add_filter, append_columns, find_helper_column, generate_unique_name, project_to_schema, with_inputs,
};

pub(super) fn decorrelate_join(join: Join) -> Result<LogicalPlan> {
    let outer = join.left.schema().clone();
    let columns = collect_outer_references(&join.right, &outer);
    if columns.is_empty() {
        return Ok(LogicalPlan::Join(join));
    }
    if !matches!(join.join_type, JoinType::Inner | JoinType::Left) {
        return not_impl_err!(
            "LATERAL works with CROSS, INNER and LEFT joins, not with a {} join",
            join.join_type
        );
    }
    let body = unwrap_subquery(Arc::unwrap_or_clone(join.right))?;
    let (right, mut conditions) = if has_only_correlated_filters(&body, &outer) {
        let (right, _, conditions) = pull_up_conditions(body, &outer)?;
        let conditions = conditions.into_iter().map(|condition| {
            resolve_outer_references(bind_helpers(condition, right.schema())?, &|c| {
                outer.has_column(c).then(|| c.clone())
            })
        });
        (right.clone(), conditions.collect::<Result<Vec<_>>>()?)
    } else {
        let domain = Domain::new(columns.into_iter().collect(), &outer);
        let right = domain.push_into(body)?;
        let pairs =
            domain.outer.iter().cloned().map(Expr::Column).zip(domain.resolve_columns(right.schema())?);
        let conditions = pairs.map(|(outer, inner)| build_null_safe_equality(outer, inner)).collect();
        (right, conditions)
    };
    conditions.extend(join.on.into_iter().map(|(left, right)| left.eq(right)).chain(join.filter));
    project_to_schema(
        build_join(Arc::unwrap_or_clone(join.left), right, join.join_type, conditions)?,
        &join.schema,
    )
}

/// Whether the body refers to the outer row only in filters that have nothing but projections above them.
pub(super) fn has_only_correlated_filters(body: &LogicalPlan, outer: &DFSchema) -> bool {
    let mut in_subqueries = false;
    let _ = body.apply_subqueries(|nested| {
        in_subqueries |= !collect_outer_references(nested, outer).is_empty();
        Ok(TreeNodeRecursion::Continue)
    });
    match body {
        _ if collect_outer_references(body, outer).is_empty() => true,
        _ if in_subqueries => false,
        LogicalPlan::Filter(filter) => {
            let can_pull_up = |term: &&Expr| {
                collect_expr_outer_references(term, outer).is_empty()
                    || !(term.is_volatile() || has_subquery(term))
            };
            split_conjunction(&filter.predicate).iter().all(can_pull_up)
                && has_only_correlated_filters(&filter.input, outer)
        }
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().all(|expr| collect_expr_outer_references(expr, outer).is_empty())
                && has_only_correlated_filters(&projection.input, outer)
        }
        LogicalPlan::SubqueryAlias(alias) => has_only_correlated_filters(&alias.input, outer),
        _ => false,
    }
}

/// Removes the correlated conditions from `body`. Returns the new body, the helper columns that expose
/// the conditions' inputs, and the conditions, which reference those columns unqualified.
fn pull_up_conditions(body: LogicalPlan, outer: &DFSchema) -> Result<(LogicalPlan, Vec<String>, Vec<Expr>)> {
    if collect_outer_references(&body, outer).is_empty() {
        return Ok((body, Vec::new(), Vec::new()));
    }
    let (input, mut helpers, mut conditions) = pull_up_conditions(body.inputs()[0].clone(), outer)?;
    let plan = match body {
        LogicalPlan::Filter(filter) => {
            let (correlated, uncorrelated): (Vec<_>, Vec<_>) = split_conjunction_owned(filter.predicate)
                .into_iter()
                .partition(|term| !collect_expr_outer_references(term, outer).is_empty());
            let required_columns: BTreeSet<_> =
                correlated.iter().flat_map(Expr::column_refs).cloned().collect();
            let renamed: Vec<_> = required_columns
                .into_iter()
                .map(|column| (column, Column::new_unqualified(generate_unique_name("inner"))))
                .collect();
            for term in correlated {
                conditions.push(replace_col(term, &renamed.iter().map(|(from, to)| (from, to)).collect())?);
            }
            helpers.extend(renamed.iter().map(|(_, to)| to.name.clone()));
            append_columns(
                add_filter(input, uncorrelated)?,
                renamed.into_iter().map(|(from, to)| Expr::Column(from).alias(to.name)),
            )?
        }
        LogicalPlan::Projection(projection) => project_with_helpers(projection.expr, input, &helpers)?,
        other => with_inputs(other, vec![input])?,
    };
    Ok((plan, helpers, conditions))
}

fn bind_helpers(condition: Expr, schema: &DFSchema) -> Result<Expr> {
    condition
        .transform_up(|node| match &node {
            Expr::Column(column) => find_helper_column(schema, &column.name).map(Transformed::yes),
            _ => Ok(Transformed::no(node)),
        })
        .data()
}
