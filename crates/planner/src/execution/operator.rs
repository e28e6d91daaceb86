//! The operators that the planner adds to DataFusion's, as logical nodes and as execution plans.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchemaRef, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use futures::StreamExt;

use super::context::ExecutionContext;
use super::metrics::{OperatorMetrics, ReadStatistics};
use super::stream::build_properties;
use crate::batch::{BatchStream, cast_batch};
use crate::expressions::generate_unique_id;

/// The behaviour of an operator with one output partition. [`OperatorExec`] makes it an `ExecutionPlan`.
pub(crate) trait PhysicalOperator: Send + Sync + 'static {
    /// Returns the lines for EXPLAIN: a title, then the details.
    fn describe_operator(&self) -> Vec<String>;

    /// Returns the lowered inputs, whose physical plans become [`OperatorContext::inputs`].
    fn list_inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn get_explain_style(&self) -> ExplainStyle {
        ExplainStyle::Node
    }

    /// Returns the totals of the operator's own remote requests.
    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        None
    }

    fn estimate_row_count(&self) -> Option<usize> {
        None
    }

    /// Returns the rows, with columns in the order of the node's schema.
    fn execute_operator(self: Arc<Self>, context: OperatorContext) -> Result<BatchStream>;
}

/// How EXPLAIN shows an operator.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ExplainStyle {
    /// A node above its inputs.
    Node,

    /// A node whose inputs are omitted.
    Opaque,
    /// Additional detail lines of its only input.
    Annotation,
}

/// The arguments of one execution of a [`PhysicalOperator`].
#[derive(Clone)]
pub(crate) struct OperatorContext {
    pub(crate) execution: ExecutionContext,
    pub(crate) inputs: Vec<Arc<dyn ExecutionPlan>>,
    pub(crate) metrics: OperatorMetrics,
}

impl OperatorContext {
    /// Executes an input that this execution of the operator reads only once.
    pub(crate) fn execute_input(&self, index: usize) -> BatchStream {
        self.execution.execute_plan(self.inputs[index].clone())
    }

    /// Executes a copy of an input under `execution`, without state from earlier executions such as a top-k
    /// threshold.
    pub(crate) fn rescan_input(&self, index: usize, execution: &ExecutionContext) -> Result<BatchStream> {
        Ok(execution.execute_plan(reset_plan_states(self.inputs[index].clone())?))
    }

    /// Executes a plan that the operator built at run time, whose time and spill count as the operator's.
    pub(crate) fn execute_subplan(&self, plan: Arc<dyn ExecutionPlan>) -> BatchStream {
        self.metrics.record_plan(plan.clone(), self.execution.execute_plan(plan))
    }
}

/// A [`PhysicalOperator`] in a lowered logical plan. It is a leaf to DataFusion's planner.
#[derive(Clone)]
pub(crate) struct OperatorNode {
    id: usize,
    pub(super) schema: DFSchemaRef,
    pub(crate) operator: Arc<dyn PhysicalOperator>,
}

pub(crate) fn build_operator_plan(schema: DFSchemaRef, operator: impl PhysicalOperator) -> LogicalPlan {
    let node = OperatorNode { id: generate_unique_id(), schema, operator: Arc::new(operator) };
    LogicalPlan::Extension(Extension { node: Arc::new(node) })
}

pub(crate) fn as_operator_node(plan: &LogicalPlan) -> Option<&OperatorNode> {
    match plan {
        LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
        _ => None,
    }
}

impl UserDefinedLogicalNodeCore for OperatorNode {
    fn name(&self) -> &str {
        "Operator"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}

impl fmt::Debug for OperatorNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Operator {}", self.id)
    }
}

impl PartialEq for OperatorNode {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for OperatorNode {}

impl PartialOrd for OperatorNode {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        self.id.partial_cmp(&other.id)
    }
}

impl Hash for OperatorNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// A [`PhysicalOperator`] as an execution plan, with children, statistics and metrics.
#[derive(Clone)]
pub(crate) struct OperatorExec {
    pub(crate) operator: Arc<dyn PhysicalOperator>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    /// While true, `children` is empty. The inputs are already optimized, and optimizing them again with their
    /// parents would drop a subquery's ORDER BY or move a sort key across a security barrier.
    is_sealed: bool,
    properties: Arc<PlanProperties>,
    metrics: OperatorMetrics,
    /// The same counters as `metrics`, which copies of this node share.
    metrics_set: MetricsSet,
}

impl OperatorExec {
    pub(super) fn new(
        operator: Arc<dyn PhysicalOperator>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        equivalences: EquivalenceProperties,
    ) -> Self {
        let metrics = OperatorMetrics::default();
        let (properties, metrics_set) = (build_properties(equivalences, 1), metrics.to_metrics_set());
        Self { operator, inputs, is_sealed: false, properties, metrics, metrics_set }
    }

    pub(super) fn with_sealed(self, is_sealed: bool) -> Self {
        Self { is_sealed, ..self }
    }
}

// DataFusion quotes plans in some errors, so neither format may reveal the inputs of a security barrier.
impl fmt::Debug for OperatorExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.operator.describe_operator().into_iter().next().unwrap_or_default())
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        "OperatorExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        if self.is_sealed { Vec::new() } else { self.inputs.iter().collect() }
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(if inputs.is_empty() { self } else { Arc::new(Self { inputs, ..Arc::unwrap_or_clone(self) }) })
    }

    fn execute(&self, _: usize, task_context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let context = OperatorContext {
            execution: ExecutionContext::from_task_context(&task_context)?,
            inputs: self.inputs.clone(),
            metrics: self.metrics.clone(),
        };
        let (schema, output_rows) = (self.schema(), self.metrics.output_rows.clone());
        let batches =
            self.operator.clone().execute_operator(context)?.map(move |batch| {
                cast_batch(batch?, &schema).inspect(|batch| output_rows.add(batch.num_rows()))
            });
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics_set.clone())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let row_count = self.operator.estimate_row_count().map_or(Precision::Absent, Precision::Inexact);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(row_count)))
    }
}
