//! Converts a lowered logical plan to an execution plan.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan, UserDefinedLogicalNode, lit};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::adaptive_parallel::parallelize_plan;
use super::context::ExecutionContext;
use super::operator::{OperatorExec, OperatorNode, as_operator_node};
use super::parallel::get_partition_count;
use crate::batch::{BatchStream, cast_batch};

/// A top-k sort is used only if the memory limit has this much for each row: it may get a small share of the
/// limit, and it retains the batches that its rows are in.
const MEMORY_BYTES_PER_TOP_K_ROW: usize = 32 << 10;

/// Plans and executes the lowered `plan` when the stream is first polled. A scan can run a fallback this way.
pub fn execute_logical_plan(plan: LogicalPlan, context: ExecutionContext) -> BatchStream {
    let schema = plan.schema().inner().clone();
    futures::stream::once(async move {
        create_physical_plan(&plan, &context).await.map(|plan| context.execute_plan(plan))
    })
    .try_flatten()
    .map(move |batch| cast_batch(batch?, &schema))
    .boxed()
}

/// Returns the execution plan of the lowered `plan`. Each input of one of our operators is optimized separately.
pub(crate) fn create_physical_plan<'a>(
    plan: &'a LogicalPlan,
    context: &'a ExecutionContext,
) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
    async move {
        match (plan, as_operator_node(plan)) {
            (_, Some(node)) => return Ok(Arc::new(plan_operator(node, context).await?) as _),
            (LogicalPlan::SubqueryAlias(alias), _) => {
                return create_physical_plan(&alias.input, context).await;
            }
            _ => {}
        }
        let planner =
            DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(OperatorPlanner(context.clone()))]);
        let mut plan =
            planner.create_physical_plan(&normalize_sort_zeros(plan)?, context.state.as_ref()).await?;
        plan = replace_large_top_k(plan, context.get_memory_limit() / MEMORY_BYTES_PER_TOP_K_ROW)?;
        if get_partition_count(context) > 1 {
            plan = parallelize_plan(plan)?;
        }
        plan.transform_up(|node| {
            Ok(match node.downcast_ref::<OperatorExec>() {
                Some(operator) => Transformed::yes(Arc::new(operator.clone().with_sealed(false)) as _),
                None => Transformed::no(node),
            })
        })
        .data()
    }
    .boxed()
}

/// Arrow sorts -0.0 before 0.0. They are equal in SQL, so a later key must decide. Adding 0.0 removes the sign.
fn normalize_sort_zeros(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let normalize = |mut node: LogicalPlan| {
        let mut is_changed = false;
        if let LogicalPlan::Sort(sort) = &mut node {
            for key in sort.expr.iter_mut().rev().skip(1) {
                let data_type = key.expr.get_type(sort.input.schema())?;
                if data_type.is_floating() {
                    key.expr = std::mem::take(&mut key.expr) + lit(ScalarValue::new_zero(&data_type)?);
                    is_changed = true;
                }
            }
        }
        Ok(Transformed::new_transformed(node, is_changed))
    };
    plan.clone().transform_up_with_subqueries(normalize).data()
}

/// Replaces each sort with a limit above `max_row_count`, which cannot spill, with a full sort and a limit.
fn replace_large_top_k(plan: Arc<dyn ExecutionPlan>, max_row_count: usize) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| {
        let (Some(sort), Some(fetch)) = (node.downcast_ref::<SortExec>(), node.fetch()) else {
            return Ok(Transformed::no(node));
        };
        if fetch <= max_row_count {
            return Ok(Transformed::no(node));
        }
        let full_sort = SortExec::new(sort.expr().clone(), sort.input().clone())
            .with_preserve_partitioning(sort.preserve_partitioning());
        Ok(Transformed::yes(Arc::new(LocalLimitExec::new(Arc::new(full_sort), fetch)) as _))
    })
    .data()
}

async fn plan_operator(node: &OperatorNode, context: &ExecutionContext) -> Result<OperatorExec> {
    let mut inputs = Vec::new();
    for input in node.operator.list_inputs() {
        inputs.push(create_physical_plan(input, context).await?);
    }
    Ok(OperatorExec::new(
        node.operator.clone(),
        inputs,
        EquivalenceProperties::new(node.schema.inner().clone()),
    ))
}

struct OperatorPlanner(ExecutionContext);

#[async_trait]
impl ExtensionPlanner for OperatorPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        _: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(node) = node.as_any().downcast_ref::<OperatorNode>() else { return Ok(None) };
        Ok(Some(Arc::new(plan_operator(node, &self.0).await?.with_sealed(true))))
    }
}
