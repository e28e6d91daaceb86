//! The registry as one user may see it: `SHOW QUERIES`, and the source of `pg_stat_activity`.

use std::sync::Arc;

use cdfsql_engine::Session;
use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use datafusion::common::Result;

use crate::service::{Connection, Registry, RunningStatement};

/// Returns the connections that the user of `viewer` may see and stop.
pub(super) fn list_visible_connections(
    registry: &Registry,
    viewer: &Connection,
    session: &Session,
) -> Vec<Arc<Connection>> {
    registry.list_visible_connections(viewer, session.is_administrator())
}

/// Returns a row for each open statement of `connections`, oldest first.
pub(super) fn build_query_list(connections: &[Arc<Connection>]) -> Result<RecordBatch> {
    let mut rows: Vec<(&Connection, Arc<RunningStatement>)> = Vec::new();
    for connection in connections {
        let statements = connection.activity.lock().open_statements.clone();
        rows.extend(statements.into_iter().map(|statement| (connection.as_ref(), statement)));
    }
    rows.sort_by_key(|(_, statement)| statement.started);
    let statements = || rows.iter().map(|(_, statement)| statement.as_ref());
    let strings = |value: fn(&Connection, &RunningStatement) -> String| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(
            rows.iter().map(|(connection, statement)| value(connection, statement)),
        ))
    };
    let counts = |value: fn(&RunningStatement) -> u64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(statements().map(|statement| value(statement) as i64)))
    };
    let ids = Int32Array::from_iter_values(rows.iter().map(|(connection, _)| connection.id));
    let start_times = TimestampMicrosecondArray::from_iter_values(
        statements().map(|statement| statement.started_at.timestamp_micros()),
    );
    let durations = Float64Array::from_iter_values(
        statements().map(|statement| statement.started.elapsed().as_millis() as f64 / 1000.0),
    );
    Ok(RecordBatch::try_from_iter([
        ("pid", Arc::new(ids) as ArrayRef),
        ("user", strings(|connection, _| connection.user.clone())),
        ("client", strings(|connection, _| connection.address.to_string())),
        ("application", strings(|_, statement| statement.application.clone())),
        ("database", strings(|_, statement| statement.database.clone())),
        ("start_time", Arc::new(start_times.with_timezone("UTC"))),
        ("duration_seconds", Arc::new(durations)),
        ("rows", counts(RunningStatement::get_row_count)),
        ("cdf_requests", counts(|statement| statement.get_cdf_usage().requests)),
        ("cdf_rows", counts(|statement| statement.get_cdf_usage().rows)),
        ("cdf_bytes", counts(|statement| statement.get_cdf_usage().bytes)),
        ("statement", strings(|_, statement| statement.text.to_string())),
    ])?)
}
