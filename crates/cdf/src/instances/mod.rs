//! Nodes and edges, read through the query endpoint.

pub(crate) mod decode;
mod deduplicate;
pub(crate) mod global_spaces;
pub(crate) mod pager;
pub(crate) mod read;
mod scan;
pub(crate) mod split;
mod top_k;

use arrow_array::RecordBatch;
use futures::stream::BoxStream;

use crate::{Filter, InstanceRead, Reader, Result, SortKey};

impl Reader {
    /// Reads every matching row once, unordered, in parallel splits if there are many.
    /// Returns CDF's error if it rejects `read.filter`: see [`crate::Error::is_rejection`].
    pub fn read_instances(&self, read: InstanceRead) -> BoxStream<'static, Result<RecordBatch>> {
        scan::scan_instances(self.clone(), read)
    }

    /// Reads the first `row_count` rows in the order `sort`, or all rows if there are fewer.
    /// Returns `None` if CDF rejects the sort, or if its result cannot be proved complete.
    pub async fn read_top_k(
        &self,
        read: InstanceRead,
        sort: Vec<SortKey>,
        row_count: usize,
    ) -> Result<Option<RecordBatch>> {
        top_k::read_top_k(self, read, sort, row_count).await
    }

    /// Returns at most `split_count` filters of similar selectivity. Each row of `read` matches exactly one.
    pub async fn plan_instance_splits(&self, read: &InstanceRead, split_count: usize) -> Result<Vec<Filter>> {
        split::plan_split_filters(self, read, split_count).await
    }
}
