//! Keeps `=` from becoming null-safe in a join whose keys are `IS NOT DISTINCT FROM`, as decorrelation's are.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// DataFusion's `ExtractEquijoinPredicate` adds `a = b` to a join's keys even if those match NULLs. This rule
/// runs it, and requires each key that it adds to such a join to be non-NULL.
#[derive(Debug)]
pub(crate) struct ExtractJoinKeys;

impl OptimizerRule for ExtractJoinKeys {
    fn name(&self) -> &str {
        "extract_join_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let null_safe_key_count = match &plan {
            LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull => {
                Some(join.on.len())
            }
            _ => None,
        };
        let mut result = ExtractEquijoinPredicate::new().rewrite(plan, config)?;
        if let (Some(key_count), LogicalPlan::Join(join)) = (null_safe_key_count, &mut result.data) {
            let not_null_tests = join.on.iter().skip(key_count).map(|(left, _)| left.clone().is_not_null());
            join.filter = join.filter.take().into_iter().chain(not_null_tests).reduce(Expr::and);
        }
        Ok(result)
    }
}
