//! Runs a connector's scan as an operator.

use std::sync::{Arc, OnceLock};

use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::LogicalPlan;

use crate::batch::BatchStream;
use crate::connector::RemoteScan;
use crate::execution::{OperatorContext, PhysicalOperator, ReadStatistics, build_operator_plan};

/// Returns a lowered plan with `schema` whose rows come from `scan`.
pub fn build_scan_plan(schema: DFSchemaRef, scan: Arc<dyn RemoteScan>) -> LogicalPlan {
    build_operator_plan(schema, RemoteScanExec { scan, estimated_row_count: OnceLock::new() })
}

struct RemoteScanExec {
    scan: Arc<dyn RemoteScan>,
    /// Cached, since several physical optimizer rules request it.
    estimated_row_count: OnceLock<usize>,
}

impl PhysicalOperator for RemoteScanExec {
    fn describe_operator(&self) -> Vec<String> {
        self.scan.describe_scan()
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        self.scan.get_read_statistics()
    }

    fn estimate_row_count(&self) -> Option<usize> {
        // A connector expresses "avoid this scan" by a huge estimate, on which statistics would overflow.
        Some(
            *self
                .estimated_row_count
                .get_or_init(|| self.scan.estimate_rows().row_count.min(u32::MAX.into()) as usize),
        )
    }

    fn execute_operator(self: Arc<Self>, context: OperatorContext) -> Result<BatchStream> {
        Ok(context.metrics.record_polls(self.scan.clone().execute_scan(context.execution)))
    }
}
