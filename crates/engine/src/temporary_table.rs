//! A result that is held in memory, and counted against the memory limit until it is dropped.

use std::sync::Arc;

use arrow::array::RecordBatch;
use cdfsql_planner::Notice;
use datafusion::datasource::MemTable;
use datafusion::execution::memory_pool::MemoryReservation;

use crate::Result;

/// The rows of `CREATE TEMPORARY TABLE`.
pub(crate) struct TemporaryTable {
    pub rows: Arc<MemTable>,
    /// Those of the query that filled it. A command tag carries none, so each query that reads it emits them.
    pub notices: Vec<Notice>,
    pub reservation: MemoryReservation,
}

/// Returns the size of the rows of `batch`, excluding the rest of any buffer that it is a slice of.
pub(crate) fn compute_batch_bytes(batch: &RecordBatch) -> Result<usize> {
    Ok(batch.columns().iter().map(|column| column.to_data().get_slice_memory_size()).sum::<Result<_, _>>()?)
}
