//! Offers aggregates and top-k sorts to the connector of the scan below them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Sort, TableScan};
use itertools::Itertools;

use crate::connector::{
    AggregateRequest, PlanningContext, Pushdown, RemoteTable, ScanRequest, TopKRequest, get_remote_table,
};
use crate::expressions::rewrite_for_input;
use crate::final_aggregate::has_grouping_sets;
use crate::remote_scan::build_scan_plan;
use crate::security_barrier::{as_security_barrier, mask_plan};

/// Applies the pushdown rule of each connector that `plan` reads.
pub(crate) fn apply_pushdown_rules(plan: LogicalPlan, context: PlanningContext) -> Result<LogicalPlan> {
    let mut rules = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            rules.extend(get_remote_table(scan).and_then(|table| table.get_pushdown_rule()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    rules.into_iter().unique_by(|rule| rule.name).try_fold(plan, |plan, rule| (rule.rewrite)(plan, context))
}

/// Returns the lowered replacement of `aggregate`.
pub(crate) fn push_aggregate(
    aggregate: &Aggregate,
    index_disabled_reason: Option<&str>,
    context: PlanningContext,
) -> Result<Pushdown<LogicalPlan>> {
    let exprs =
        aggregate.group_expr.iter().chain(&aggregate.aggr_expr).map(|expr| expr.clone().unalias()).collect();
    let Some(input) =
        ProjectedScan::find_scan(&aggregate.input, exprs).filter(|_| !has_grouping_sets(aggregate))
    else {
        return Ok(Pushdown::Unsupported);
    };
    let (group_exprs, aggregate_exprs) = input.exprs.split_at(aggregate.group_expr.len());
    let pushdown = input.table.clone().push_aggregate(&AggregateRequest {
        input: ScanRequest::new(input.scan, context),
        aggregate,
        group_exprs,
        aggregate_exprs,
        index_disabled_reason,
    })?;
    input.redact_reason(pushdown).try_map(|plan| {
        Ok(match input.barrier_name {
            Some(name) => mask_plan(plan, name),
            None => plan,
        })
    })
}

/// Returns `sort` over a lowered input that reads little more than the rows within its limit.
pub(crate) fn push_top_k(sort: &Sort, context: PlanningContext) -> Result<Pushdown<LogicalPlan>> {
    let Some(row_count @ 1..) = sort.fetch else { return Ok(Pushdown::Unsupported) };
    let Some(input) =
        ProjectedScan::find_scan(&sort.input, sort.expr.iter().map(|key| key.expr.clone()).collect())
    else {
        return Ok(Pushdown::Unsupported);
    };
    let sort_exprs =
        sort.expr.iter().zip(&input.exprs).map(|(key, expr)| key.with_expr(expr.clone())).collect_vec();
    let request =
        TopKRequest { input: ScanRequest::new(input.scan, context), sort_exprs: &sort_exprs, row_count };
    input.redact_reason(input.table.clone().push_top_k(&request)?).try_map(|scan| {
        let lowered = replace_scan(&sort.input, &build_scan_plan(input.scan.projected_schema.clone(), scan))?;
        Ok(LogicalPlan::Sort(Sort { input: Arc::new(lowered), ..sort.clone() }))
    })
}

/// A remote scan below nodes that neither add nor remove rows.
struct ProjectedScan<'a> {
    scan: &'a TableScan,
    table: Arc<dyn RemoteTable>,
    /// The parent's expressions, rewritten over the scan's columns.
    exprs: Vec<Expr>,
    /// The name of the outermost security barrier above the scan.
    barrier_name: Option<&'a str>,
}

impl<'a> ProjectedScan<'a> {
    fn find_scan(plan: &'a LogicalPlan, exprs: Vec<Expr>) -> Option<Self> {
        match (plan, as_security_barrier(plan)) {
            (LogicalPlan::TableScan(scan), _) => {
                Some(Self { scan, table: get_remote_table(scan)?, exprs, barrier_name: None })
            }
            (_, Some(barrier)) => {
                Some(Self { barrier_name: Some(&barrier.name), ..Self::find_scan(&barrier.body, exprs)? })
            }
            (LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_), _) => {
                let input = *plan.inputs().first()?;
                let input_exprs = exprs.iter().map(|expr| rewrite_for_input(expr, plan, input));
                Self::find_scan(input, input_exprs.collect::<Option<_>>()?)
            }
            _ => None,
        }
    }

    /// Removes the reason for a rejection if it could quote the body of a security barrier.
    fn redact_reason<T>(&self, pushdown: Pushdown<T>) -> Pushdown<T> {
        match pushdown {
            Pushdown::Rejected(_) if self.barrier_name.is_some() => Pushdown::Unsupported,
            other => other,
        }
    }
}

/// Lowers a `plan` that [`ProjectedScan::find_scan`] accepts, with `lowered` in place of its scan.
fn replace_scan(plan: &LogicalPlan, lowered: &LogicalPlan) -> Result<LogicalPlan> {
    plan.clone()
        .transform_up(|node| {
            Ok(match (&node, as_security_barrier(&node)) {
                (LogicalPlan::TableScan(_), _) => Transformed::yes(lowered.clone()),
                (_, Some(barrier)) => Transformed::yes(mask_plan(barrier.body.clone(), &barrier.name)),
                _ => Transformed::no(node),
            })
        })
        .data()
}
