//! Connects CDF's request counters and errors to the planner.

use cdfsql_cdf::ReadMetrics;
use cdfsql_planner::ReadStatistics;
use cdfsql_planner::connector::PlanningContext;
use datafusion::common::DataFusionError;

use crate::state::ConnectorState;

/// Creates the counters of one scan. They add to the statement's.
pub(crate) fn create_scan_metrics(context: PlanningContext) -> ReadMetrics {
    ConnectorState::from_context(context)
        .map_or_else(ReadMetrics::default, |state| state.metrics.create_child())
}

pub(crate) fn to_read_statistics(metrics: &ReadMetrics) -> ReadStatistics {
    let snapshot = metrics.take_snapshot();
    ReadStatistics {
        request_count: snapshot.requests,
        row_count: snapshot.rows,
        byte_count: snapshot.bytes,
        retry_count: snapshot.retries,
        throttled_time: snapshot.throttled,
        wait_time: snapshot.wait_time,
    }
}

pub(crate) fn to_datafusion_error(error: cdfsql_cdf::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
