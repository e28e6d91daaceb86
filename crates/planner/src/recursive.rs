//! `WITH RECURSIVE`, executed so that each iteration's rows are lookup keys for the next.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use async_stream::try_stream;
use datafusion::common::{DFSchemaRef, DataFusionError, Result, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt};

use crate::batch::{BatchStream, cast_batch, get_memory_size};
use crate::execution::{OperatorContext, PhysicalOperator, RuntimeInputId};
use crate::runtime_input::DistinctRowFilter;

/// Far deeper than any asset hierarchy; a cycle in the data would otherwise send requests for ever.
const MAX_ITERATIONS: usize = 10_000;

pub(crate) struct RecursiveCteExec {
    pub(crate) name: String,
    pub(crate) static_term: LogicalPlan,
    pub(crate) recursive_term: LogicalPlan,
    /// The runtime input from which `recursive_term` reads the previous iteration's rows.
    pub(crate) input_id: RuntimeInputId,
    pub(crate) distinct: bool,
    pub(crate) schema: DFSchemaRef,
}

impl RecursiveCteExec {
    /// Returns the rows of `batch` that are new. A cycle can multiply them, so they count against `memory`.
    fn select_new_rows(
        &self,
        batch: RecordBatch,
        distinct_rows: Option<&mut DistinctRowFilter>,
        memory: &MemoryReservation,
    ) -> Result<RecordBatch> {
        let mut batch = cast_batch(batch, self.schema.inner())?;
        if let Some(distinct_rows) = distinct_rows {
            batch = distinct_rows.filter_new_rows(&batch)?;
            memory.try_grow(batch.num_rows() * DistinctRowFilter::BYTES_PER_ROW)?;
        }
        // Once for an iteration's batches, and once for their concatenation.
        memory.try_grow(2 * get_memory_size(&batch)?)?;
        Ok(batch)
    }
}

impl PhysicalOperator for RecursiveCteExec {
    fn describe_operator(&self) -> Vec<String> {
        vec![format!("Recursion: {}", self.name)]
    }

    fn list_inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.static_term, &self.recursive_term]
    }

    fn execute_operator(self: Arc<Self>, context: OperatorContext) -> Result<BatchStream> {
        Ok(try_stream! {
            let mut distinct_rows = self.distinct.then(|| DistinctRowFilter::new(self.schema.inner())).transpose()?;
            let memory = context.execution.create_reservation("recursive query");
            let mut batches = context.execute_input(0);
            for iteration in 0.. {
                if !self.distinct {
                    memory.free();
                }
                // Each batch is returned at once, so that a LIMIT also ends an iteration that is infinite.
                let mut new_batches: Vec<RecordBatch> = Vec::new();
                while let Some(batch) = batches.try_next().await? {
                    let batch = self.select_new_rows(batch, distinct_rows.as_mut(), &memory)?;
                    if batch.num_rows() > 0 {
                        new_batches.push(batch.clone());
                        yield batch;
                    }
                }
                if new_batches.is_empty() {
                    break;
                }
                if iteration == MAX_ITERATIONS {
                    exec_err!(
                        "{} is still growing after {MAX_ITERATIONS} rounds; if the data has a cycle, write UNION in place of UNION ALL",
                        self.name
                    )?;
                }
                let rows = concat_batches(self.schema.inner(), &new_batches).map_err(DataFusionError::from)?;
                batches = context.rescan_input(1, &context.execution.with_runtime_inputs([(self.input_id, rows)]))?;
            }
        }
        .boxed())
    }
}
