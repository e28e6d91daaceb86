//! Exact SQL aggregates, computed from CDF's aggregate index.

pub(crate) mod case_sensitivity;
mod execute;
mod groups;
mod key_partitions;
pub(crate) mod read;
mod recent_writes;

use crate::{AggregateRead, AggregateResult, Reader, Result};

impl Reader {
    /// Computes `read` from the aggregate index and from the instances that were written too recently for it.
    pub async fn read_aggregates(&self, read: AggregateRead) -> Result<AggregateResult> {
        execute::compute_aggregates(self, &read).await
    }
}
