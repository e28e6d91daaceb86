//! The DataFusion behaviour that the planner works around. When a test here fails, remove its workaround.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, col, lit};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use itertools::Itertools;

fn build_values() -> Result<LogicalPlanBuilder> {
    LogicalPlanBuilder::values(vec![vec![lit(1)]])
}

fn push_down_filter(plan: LogicalPlanBuilder) -> Result<LogicalPlan> {
    Ok(PushDownFilter::new().rewrite(plan.build()?, &OptimizerContext::new())?.data)
}

fn measure_depth(expr: &Expr) -> usize {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => 1 + measure_depth(left).max(measure_depth(right)),
        _ => 0,
    }
}

/// See `balance_disjunctions`.
#[test]
fn datafusion_unbalances_disjunctions() -> Result<()> {
    let predicate = (0..64).map(|value| col("column1").eq(lit(value))).tree_reduce(Expr::or).unwrap();
    let plan = push_down_filter(build_values()?.filter(predicate)?)?;
    assert!(measure_depth(&plan.expressions()[0]) >= 64, "{plan}");
    Ok(())
}

/// See `is_filter_on_grand_total`.
#[test]
fn datafusion_pushes_constant_filter_below_grand_total() -> Result<()> {
    let total = build_values()?.aggregate(Vec::<Expr>::new(), [count(lit(1))])?;
    let plan = push_down_filter(total.filter(lit(1).eq(lit(0)))?)?;
    assert!(matches!(plan, LogicalPlan::Aggregate(_)), "{plan}");
    Ok(())
}

/// See the `Projection` arm of `rewrite_preserving_names`.
#[test]
fn datafusion_derives_projection_schema_when_mapping_expressions() -> Result<()> {
    let projection = build_values()?.project([col("column1")])?.build()?;
    assert!(projection.map_expressions(|_| Ok(Transformed::yes(col("added_later")))).is_err());
    Ok(())
}
