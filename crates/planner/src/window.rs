//! Bounds the memory and the time of window functions.
//!
//! For unbounded frames such as `sum(x) OVER ()`, DataFusion buffers the entire input and neither spills
//! it nor reserves memory for it. It also evaluates a whole batch or partition in one poll, which takes quadratic
//! time for a running mode.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeContainer, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, LogicalPlan, Signature, Window,
    WindowFunctionDefinition,
};
use datafusion::physical_planner::create_window_expr;
use futures::StreamExt;

use crate::batch::{BatchStream, get_memory_size};
use crate::execution::{OperatorContext, PhysicalOperator, build_operator_plan};

/// Aggregates whose names contain one of these can take time in proportion to the frame for each row.
const HOLISTIC_AGGREGATES: [&str; 4] = ["median", "percentile", "quantile", "mode"];

/// Returns `window`, whose input is lowered, with memory accounting and cancellation checks where needed.
pub(crate) fn lower_window(window: Window, state: &SessionState) -> Result<LogicalPlan> {
    let mut window = add_memory_accounting(window, state);
    let functions =
        window.window_expr.map_elements(|function: Expr| function.transform_down(add_cancellation_check))?;
    window.window_expr = functions.data;
    Ok(LogicalPlan::Window(window))
}

fn add_cancellation_check(mut expr: Expr) -> Result<Transformed<Expr>> {
    if let Expr::WindowFunction(call) = &mut expr
        && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
        && HOLISTIC_AGGREGATES.iter().any(|name| function.name().contains(name))
    {
        *function = Arc::new(CancellableAggregate(function.clone()).into());
        return Ok(Transformed::new(expr, true, TreeNodeRecursion::Jump));
    }
    Ok(Transformed::no(expr))
}

fn add_memory_accounting(mut window: Window, state: &SessionState) -> Window {
    let schema = window.input.schema().clone();
    let streams = |function| {
        create_window_expr(function, &schema, state.execution_props(), &PhysicalPlanningContext::default())
            .is_ok_and(|function| function.uses_bounded_memory())
    };
    if !window.window_expr.iter().all(streams) {
        window.input = Arc::new(build_operator_plan(schema.clone(), MemoryAccountingExec(window.input)));
    }
    window
}

struct MemoryAccountingExec(Arc<LogicalPlan>);

impl PhysicalOperator for MemoryAccountingExec {
    fn describe_operator(&self) -> Vec<String> {
        vec!["MemoryAccounting: all rows are kept in memory".to_owned()]
    }

    fn list_inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.0]
    }

    fn execute_operator(self: Arc<Self>, context: OperatorContext) -> Result<BatchStream> {
        let memory = context.execution.create_reservation("window input");
        let counted = move |batch: RecordBatch| memory.try_grow(get_memory_size(&batch)?).map(|()| batch);
        Ok(context.execute_input(0).map(move |batch| counted(batch?)).boxed())
    }
}

/// An aggregate that checks for cancellation before it evaluates each frame.
#[derive(Debug, PartialEq, Eq, Hash)]
struct CancellableAggregate(Arc<AggregateUDF>);

impl AggregateUDFImpl for CancellableAggregate {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, argument_types: &[DataType]) -> Result<DataType> {
        self.0.return_type(argument_types)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(arguments)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(CancellableAccumulator(self.0.accumulator(arguments)?)))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(CancellableAccumulator(self.0.create_sliding_accumulator(arguments)?)))
    }
}

#[derive(Debug)]
struct CancellableAccumulator(Box<dyn Accumulator>);

impl Accumulator for CancellableAccumulator {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        cdfsql_common::check_cancellation()?;
        self.0.evaluate()
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
