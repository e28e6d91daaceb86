//! The state that a running plan passes down to its inputs.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt};

use crate::batch::BatchStream;
use crate::expressions::generate_unique_id;

/// Identifies rows that an operator passes to its descendants at run time, such as a join's keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeInputId(usize);

impl RuntimeInputId {
    pub(crate) fn new() -> Self {
        Self(generate_unique_id())
    }
}

/// The session state and the runtime inputs of a running plan.
#[derive(Clone)]
pub struct ExecutionContext {
    /// Compiles expressions, and holds the memory pool.
    pub state: Arc<SessionState>,
    runtime_inputs: Vec<(RuntimeInputId, RecordBatch)>,
}

impl ExecutionContext {
    pub(crate) fn new(state: Arc<SessionState>) -> Self {
        Self { state, runtime_inputs: Vec::new() }
    }

    /// Returns the context that [`Self::create_task_context`] stored in `task_context`.
    pub(super) fn from_task_context(task_context: &TaskContext) -> Result<Self> {
        let context = task_context.session_config().get_extension::<Self>();
        context
            .map(Arc::unwrap_or_clone)
            .ok_or_else(|| internal_datafusion_err!("the TaskContext has no ExecutionContext extension"))
    }

    /// Returns a `TaskContext` that carries this context through DataFusion's operators.
    pub(crate) fn create_task_context(&self) -> Arc<TaskContext> {
        let config = self.state.config().clone().with_extension(Arc::new(self.clone()));
        Arc::new(TaskContext::from(self.state.as_ref()).with_session_config(config))
    }

    pub(crate) fn with_runtime_inputs(
        &self,
        inputs: impl IntoIterator<Item = (RuntimeInputId, RecordBatch)>,
    ) -> Self {
        let runtime_inputs = self.runtime_inputs.iter().cloned().chain(inputs).collect();
        Self { state: self.state.clone(), runtime_inputs }
    }

    pub(crate) fn get_runtime_input(&self, input_id: RuntimeInputId) -> Option<&RecordBatch> {
        self.runtime_inputs.iter().find(|(id, _)| *id == input_id).map(|(_, rows)| rows)
    }

    /// Executes `plan` and merges its partitions. No task is spawned until the stream is polled.
    pub(crate) fn execute_plan(&self, plan: Arc<dyn ExecutionPlan>) -> BatchStream {
        let context = self.clone();
        futures::stream::once(async move { execute_stream(plan, context.create_task_context()) })
            .try_flatten()
            .boxed()
    }

    /// Reserves from the memory limit, for rows that cannot spill.
    pub(crate) fn create_reservation(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(&self.state.runtime_env().memory_pool)
    }

    /// Returns the memory limit in bytes, or `usize::MAX` if there is none.
    pub(crate) fn get_memory_limit(&self) -> usize {
        match self.state.runtime_env().memory_pool.memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        }
    }
}
