//! Accessors for DataFusion's table scans.

use std::sync::Arc;

use datafusion::logical_expr::{TableScan, TableSource};

/// Returns the source of `scan`, if it is a `T`.
pub(crate) fn downcast_source<T: TableSource>(scan: &TableScan) -> Option<Arc<T>> {
    let source: Arc<dyn std::any::Any + Send + Sync> = scan.source.clone();
    source.downcast().ok()
}

/// Returns the indexes of the table columns that `scan` outputs.
pub fn get_projection(scan: &TableScan) -> Vec<usize> {
    scan.projection.clone().unwrap_or_else(|| (0..scan.source.schema().fields().len()).collect())
}
