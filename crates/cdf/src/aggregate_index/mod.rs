//! Single requests to CDF's aggregate index, which is eventually consistent.

pub(crate) mod request;
pub(crate) mod row_count;

use crate::{Filter, InstanceSource, Reader};

impl Reader {
    /// Estimates the matching row count. It is eventually consistent, so use it only to size work.
    pub async fn estimate_row_count(&self, source: &InstanceSource, filter: &Filter) -> Option<u64> {
        row_count::estimate_row_count(self, source, filter).await
    }
}
