//! Splits a statement so that several processes can each read a share of it directly from the source.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{LogicalPlan, TableScan};

use crate::connector::{PlanningContext, RemoteScan, ScanRequest, get_remote_table};
use crate::security_barrier::as_security_barrier;

/// Returns the remote scan whose splits are also splits of `plan`, if there is one.
pub(crate) fn plan_splittable_scan(
    plan: &LogicalPlan,
    context: PlanningContext,
) -> Result<Option<Arc<dyn RemoteScan>>> {
    find_only_scan(plan)
        .and_then(|scan| Some(get_remote_table(scan)?.plan_scan(&ScanRequest::new(scan, context))))
        .transpose()
}

/// Returns the only scan of `plan`, if each output row derives from a single input row.
fn find_only_scan(plan: &LogicalPlan) -> Option<&TableScan> {
    let has_subquery =
        plan.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop)).ok()? == TreeNodeRecursion::Stop;
    match plan {
        _ if has_subquery => None,
        LogicalPlan::TableScan(scan) => Some(scan),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Unnest(_) => find_only_scan(plan.inputs()[0]),
        _ => find_only_scan(&as_security_barrier(plan)?.body),
    }
}
