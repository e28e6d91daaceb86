//! The audit log: one structured record for each statement.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use cdfsql_engine::{ReadMetrics, Statement};
use chrono::Utc;

use super::auth::AUDIT_TARGET;
use super::metrics::Metrics;
use super::registry::{Connection, RunningStatement};
use crate::error::{SqlResult, code};

/// Longer statements are truncated: an IN list can be megabytes long.
const MAX_STATEMENT_BYTES: usize = 4_000;

/// Keeps a statement in the registry, and logs it on drop, so that it is recorded however it ends.
///
/// It contains neither bound values nor error messages, which can quote a password.
pub(crate) struct AuditRecord {
    connection: Arc<Connection>,
    metrics: Arc<Metrics>,
    statement: Arc<RunningStatement>,
    sqlstate: String,
}

impl AuditRecord {
    /// Returns the text of `statement` as it is logged and listed.
    pub fn format_statement(statement: &Statement) -> Arc<str> {
        let text = statement.to_redacted_sql();
        text[..text.floor_char_boundary(MAX_STATEMENT_BYTES)].into()
    }

    pub(super) fn new(connection: Arc<Connection>, metrics: Arc<Metrics>, text: Arc<str>) -> Self {
        metrics.open_statements.increment(1);
        let mut activity = connection.activity.lock();
        let statement = Arc::new(RunningStatement {
            text,
            database: activity.database.clone(),
            application: activity.application.clone(),
            started_at: Utc::now(),
            started: Instant::now(),
            row_count: Default::default(),
            read_metrics: Default::default(),
        });
        activity.open_statements.push(statement.clone());
        activity.last_statement = Some(statement.clone());
        drop(activity);
        Self { connection, metrics, statement, sqlstate: code::QUERY_CANCELED.to_owned() }
    }

    pub fn set_read_metrics(&self, read_metrics: ReadMetrics) {
        self.statement.read_metrics.get_or_init(|| read_metrics);
    }

    pub fn add_sent_rows(&self, row_count: u64) {
        self.statement.row_count.fetch_add(row_count, Ordering::Relaxed);
    }

    /// Marks the statement as running. If it is dropped before `record_result`, it is logged as canceled.
    pub fn resume_statement(&mut self) {
        code::QUERY_CANCELED.clone_into(&mut self.sqlstate);
    }

    pub fn record_result<T>(&mut self, result: SqlResult<T>) -> SqlResult<T> {
        result
            .as_ref()
            .map_or_else(|error| error.code.as_str(), |_| code::SUCCESS)
            .clone_into(&mut self.sqlstate);
        result
    }
}

impl Drop for AuditRecord {
    fn drop(&mut self) {
        let Self { connection, metrics, statement, sqlstate } = self;
        connection.activity.lock().open_statements.retain(|open| !Arc::ptr_eq(open, statement));
        let (duration, cdf, rows) =
            (statement.started.elapsed(), statement.get_cdf_usage(), statement.get_row_count());
        tracing::info!(
            target: AUDIT_TARGET,
            user = connection.user,
            client = %connection.address,
            pid = connection.id,
            application = statement.application,
            database = statement.database,
            statement = &*statement.text,
            sqlstate = sqlstate.as_str(),
            rows,
            cdf_requests = cdf.requests,
            cdf_rows = cdf.rows,
            cdf_bytes = cdf.bytes,
            duration_ms = duration.as_micros() as f64 / 1000.0,
            "statement"
        );
        if sqlstate == code::SUCCESS { &metrics.succeeded } else { &metrics.failed }.increment(1);
        metrics.rows.increment(rows);
        metrics.cdf_requests.increment(cdf.requests);
        metrics.duration.record(duration);
        metrics.open_statements.decrement(1);
    }
}
