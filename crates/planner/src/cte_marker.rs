//! Identifies the copies of a CTE in a plan. Every pass treats the marker as an ordinary alias.

use std::sync::Arc;

use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::{LogicalPlan, SubqueryAlias};

use crate::expressions::generate_unique_id;

/// A marker's alias is qualified by this name. The alias of a user's table has no qualifier.
const MARKER_SCHEMA: &str = "$cte";

/// Wraps the body of a CTE in an alias that identifies its copies. Inner CTEs must be marked first.
pub fn mark_cte(body: LogicalPlan) -> Result<LogicalPlan> {
    let alias = TableReference::partial(MARKER_SCHEMA, generate_unique_id().to_string());
    SubqueryAlias::try_new(Arc::new(body), alias).map(LogicalPlan::SubqueryAlias)
}

/// Returns the id of the CTE that `plan` is the marker of.
pub(crate) fn get_cte_id(plan: &LogicalPlan) -> Option<usize> {
    match plan {
        LogicalPlan::SubqueryAlias(marker) if marker.alias.schema() == Some(MARKER_SCHEMA) => {
            marker.alias.table().parse().ok()
        }
        _ => None,
    }
}

/// An optimized copy of a CTE that lowering has reached. A pushed-down aggregate or top-k is not one.
pub(crate) struct LoweredCte {
    pub marker: LogicalPlan,
    pub has_limit_hint: bool,
    pub requires_consistent_read: bool,
    /// Whether a join's keys restrict one of its scans.
    pub is_looked_up: bool,
}
