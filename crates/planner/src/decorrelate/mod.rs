//! Turns subqueries and LATERAL into plain joins, so that they are batched like any other join.
//!
//! DataFusion keeps the `EXISTS` and `IN` filters that it can make semi joins of. Every other subquery in an
//! expression becomes a lateral join here, and every lateral join an ordinary one.

mod asof_join;
mod builders;
mod domain;
mod lateral;
mod null_safe_join;
mod outer_references;
mod subqueries;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::OptimizerConfig;

pub use self::asof_join::bound_by_each_time;
pub(crate) use self::null_safe_join::ExtractJoinKeys;
pub(crate) use self::outer_references::has_subquery;

/// Works from the outside in, so that a subquery never refers further out than the node that holds it.
pub(crate) fn decorrelate_subqueries(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let mut needs_rewrite = false;
    plan.apply_with_subqueries(|node| {
        needs_rewrite |= matches!(node, LogicalPlan::Subquery(_) | LogicalPlan::AsOfJoin(_));
        Ok(if needs_rewrite { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if needs_rewrite { rewrite_plan(plan, config) } else { Ok(plan) }
}

fn rewrite_plan(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let plan = match subqueries::to_lateral_joins(plan, config)? {
        LogicalPlan::Join(join) => lateral::decorrelate_join(join)?,
        LogicalPlan::AsOfJoin(join) => asof_join::restrict_right_input(join)?,
        LogicalPlan::Subquery(subquery) => {
            return rewrite_plan(std::sync::Arc::unwrap_or_clone(subquery.subquery), config);
        }
        other => other,
    };
    let plan = plan
        .map_subqueries(|subquery| {
            subquery.map_children(|body| rewrite_plan(body, config).map(Transformed::yes))
        })
        .data()?;
    plan.map_children(|input| rewrite_plan(input, config).map(Transformed::yes)).data()
}
