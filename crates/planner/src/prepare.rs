//! From a statement's logical plan to something that runs.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};

use crate::batch::cast_batch;
use crate::connector::PlanningContext;
use crate::execution::{ExecutionContext, create_physical_plan, execute_logical_plan, instrument_plan};
use crate::explain::{ExplainedPlan, explain_analyzed_plan, explain_plan};
use crate::join::RowCountEstimates;
use crate::lower::Lowering;
use crate::optimize::optimize_plan;
use crate::options::{PlannerOptions, QueryProperties, Split};
use crate::shared_cte::lower_with_shared_ctes;
use crate::splits::plan_splittable_scan;

/// An optimized and lowered statement, ready to execute.
pub struct PreparedPlan {
    optimized: LogicalPlan,
    lowered: LogicalPlan,
    options: PlannerOptions,
    connector_state: Box<dyn Any + Send + Sync>,
    execution: ExecutionContext,
}

/// Optimizes and lowers `plan`. The only requests that this sends are for row counts to order a join by.
///
/// Connectors receive `connector_state` in their [`PlanningContext`], for example to count requests per statement.
pub async fn prepare_plan(
    plan: LogicalPlan,
    state: &SessionState,
    query_properties: &QueryProperties,
    options: &PlannerOptions,
    connector_state: impl Any + Send + Sync,
) -> Result<PreparedPlan> {
    let optimized = optimize_plan(plan.clone(), state, query_properties)?;
    let lower = |row_counts| {
        let lowering =
            Lowering::new(PlanningContext { state, options, connector_state: &connector_state }, row_counts);
        let inlined = lowering.lower_statement(&optimized)?;
        let lowered = lower_with_shared_ctes(&plan, &lowering, query_properties)?.unwrap_or(inlined);
        Result::<_>::Ok((lowered, lowering.row_counts.fetch_missing()))
    };
    let lowered = match lower(RowCountEstimates::default())? {
        (lowered, None) => lowered,
        (_, Some(row_counts)) => lower(row_counts.await)?.0,
    };
    Ok(PreparedPlan {
        optimized,
        lowered,
        options: options.clone(),
        connector_state: Box::new(connector_state),
        execution: ExecutionContext::new(Arc::new(state.clone())),
    })
}

/// Returns the reason for each full scan in `plan`. Sends no request.
pub fn list_full_scan_reasons(
    plan: LogicalPlan,
    state: &SessionState,
    query_properties: &QueryProperties,
) -> Result<Vec<String>> {
    let options = &PlannerOptions::default();
    let lowering =
        Lowering::new(PlanningContext { state, options, connector_state: &() }, RowCountEstimates::default());
    lowering.lower_statement(&optimize_plan(plan, state, query_properties)?)?;
    Ok(lowering.full_scan_reasons.into_inner())
}

impl PreparedPlan {
    /// The result's columns. All are nullable, since rewrites do not keep track of which cannot be NULL.
    pub fn build_schema(&self) -> SchemaRef {
        let fields =
            self.optimized.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        Arc::new(arrow::datatypes::Schema::new(fields.collect::<Vec<_>>()))
    }

    /// Executes the plan. No request is sent until the stream is polled.
    pub fn execute_stream(&self) -> SendableRecordBatchStream {
        let schema = self.build_schema();
        let batches = execute_logical_plan(self.lowered.clone(), self.execution.clone())
            .map(move |batch| cast_batch(batch?, &schema));
        Box::pin(RecordBatchStreamAdapter::new(self.build_schema(), batches))
    }

    /// Returns the result of EXPLAIN.
    pub fn explain_plan(&self) -> ExplainedPlan {
        explain_plan(&self.lowered)
    }

    /// Executes the plan, discards its rows, and returns the result of EXPLAIN ANALYZE.
    pub async fn analyze_plan(&self) -> Result<ExplainedPlan> {
        let plan = instrument_plan(create_physical_plan(&self.lowered, &self.execution).await?)?;
        self.execution.execute_plan(plan.clone()).try_for_each(|_| futures::future::ok(())).await?;
        Ok(explain_analyzed_plan(&plan))
    }

    /// Returns up to about `split_count` disjoint splits whose results together are the statement's.
    pub async fn plan_splits(&self, split_count: usize) -> Result<Vec<Split>> {
        let context = PlanningContext {
            state: &self.execution.state,
            options: &self.options,
            connector_state: self.connector_state.as_ref(),
        };
        match plan_splittable_scan(&self.optimized, context)?.filter(|_| split_count > 1) {
            Some(scan) => scan.plan_splits(split_count, self.execution.clone()).await,
            None => Ok(vec![Split::Whole]),
        }
    }
}
