//! Physical planning and execution: our operators among DataFusion's, in one tree with metrics.

mod adaptive_parallel;
mod context;
mod in_memory_sort;
mod metrics;
mod operator;
pub(crate) mod parallel;
mod physical_planner;
mod sort_keys;
mod stream;

pub use context::{ExecutionContext, RuntimeInputId};
pub use metrics::ReadStatistics;
pub(crate) use metrics::{InstrumentedExec, instrument_plan};
pub(crate) use operator::{
    ExplainStyle, OperatorContext, OperatorExec, PhysicalOperator, as_operator_node, build_operator_plan,
};
pub(crate) use physical_planner::create_physical_plan;
pub use physical_planner::execute_logical_plan;
pub(crate) use stream::{StreamExec, share_stream};
