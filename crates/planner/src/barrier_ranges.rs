//! Passes the time ranges of a caller's predicates through a security barrier.
//!
//! A function of a timestamp, as in `CAST(t AS DATE) = '2025-01-01'`, might fail on a hidden row, so it cannot cross
//! the barrier. The range that it stands for cannot fail.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::connector::get_remote_table;
use crate::dynamic_filter::push_down_predicates;
use crate::expressions::add_filter;
use crate::security_barrier::is_security_barrier;
use crate::time_ranges::convert_to_time_ranges;

/// Converts each filter above a barrier to ranges, which the next filter pushdown moves through it.
pub(crate) fn add_time_ranges(plan: LogicalPlan, state: &SessionState) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|node| match &node {
        LogicalPlan::Filter(filter) if is_security_barrier(&filter.input) => {
            let terms = split_conjunction_owned(filter.predicate.clone());
            let converted = convert_to_time_ranges(&terms, filter.input.schema(), state);
            let is_converted = converted.is_some();
            let terms = converted.unwrap_or(terms);
            let body = restrict_scans(filter.input.as_ref().clone(), &terms, state)?;
            Ok(Transformed::new_transformed(add_filter(body.data, terms)?, is_converted || body.transformed))
        }
        _ => Ok(Transformed::no(node)),
    })
}

/// Adds the ranges that `predicates` imply to the scans in `plan`. This covers a predicate on a column that the
/// body computes, such as a date.
fn restrict_scans(
    plan: LogicalPlan,
    predicates: &[Expr],
    state: &SessionState,
) -> Result<Transformed<LogicalPlan>> {
    match plan {
        _ if predicates.is_empty() => Ok(Transformed::no(plan)),
        LogicalPlan::TableScan(mut scan) if get_remote_table(&scan).is_some() => {
            // The scan's filters bound the range in which a predicate such as `month(t) = 3` is solved.
            let terms: Vec<_> =
                scan.filters.iter().chain(predicates).cloned().flat_map(split_conjunction_owned).collect();
            let mut ranges =
                convert_to_time_ranges(&terms, &scan.projected_schema, state).unwrap_or_default();
            // What remains of `terms` could fail.
            ranges.retain(|range| !terms.contains(range));
            let is_restricted = !ranges.is_empty();
            scan.filters.extend(ranges);
            Ok(Transformed::new_transformed(LogicalPlan::TableScan(scan), is_restricted))
        }
        _ => {
            let pushed =
                plan.inputs().into_iter().map(|input| push_down_predicates(predicates, &plan, input));
            let mut pushed = pushed.collect::<Vec<_>>().into_iter();
            plan.map_children(|input| restrict_scans(input, &pushed.next().unwrap_or_default(), state))
        }
    }
}
