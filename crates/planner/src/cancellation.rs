//! Cancellation points inside DataFusion's loops that do not yield.

use std::sync::Arc;

use arrow::datatypes::DataType;
use cdfsql_common::check_cancellation;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, Volatility, create_udf};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

/// Returns `predicate` with a cancellation check at each evaluation. A join yields only when it has output.
pub(crate) fn add_cancellation_check(predicate: Expr) -> Expr {
    let evaluate = |arguments: &[ColumnarValue]| {
        check_cancellation()?;
        Ok(arguments[0].clone())
    };
    create_udf(
        "cancellable",
        vec![DataType::Boolean],
        DataType::Boolean,
        Volatility::Volatile,
        Arc::new(evaluate),
    )
    .call(vec![predicate])
}

/// A rule that changes nothing, and ends the optimization of a cancelled statement.
#[derive(Debug)]
pub(crate) struct CheckCancellation;

impl OptimizerRule for CheckCancellation {
    fn name(&self) -> &str {
        "check_cancellation"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        check_cancellation()?;
        Ok(Transformed::no(plan))
    }
}
