//! Plan builders that the decorrelation steps share.

use std::sync::Arc;

use datafusion::common::{JoinConstraint, JoinType, NullEquality, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator, Projection, binary_expr};

use crate::expressions::{find_helper_column, with_inputs};

pub(super) fn build_join(
    left: LogicalPlan,
    right: LogicalPlan,
    join_type: JoinType,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    let filter = conditions.into_iter().reduce(Expr::and);
    let (left, right) = (Arc::new(left), Arc::new(right));
    Join::try_new(
        left,
        right,
        Vec::new(),
        filter,
        join_type,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    )
    .map(LogicalPlan::Join)
}

pub(super) fn build_null_safe_equality(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

pub(super) fn unwrap_subquery(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Subquery(subquery) => unwrap_subquery(Arc::unwrap_or_clone(subquery.subquery)),
        LogicalPlan::SubqueryAlias(ref alias) => {
            with_inputs(plan.clone(), vec![unwrap_subquery(alias.input.as_ref().clone())?])
        }
        other => Ok(other),
    }
}

pub(super) fn project_with_helpers(
    mut exprs: Vec<Expr>,
    input: LogicalPlan,
    helpers: &[String],
) -> Result<LogicalPlan> {
    for name in helpers {
        exprs.push(find_helper_column(input.schema(), name)?);
    }
    Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection)
}
