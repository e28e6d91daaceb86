//! The timeout and the error redaction of one statement.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;

use crate::blocking_pool::run_on_blocking_pool;
use crate::project::{Project, redact_secrets};
use crate::schema_source::RawUsage;
use crate::{Error, ErrorKind, Result};

/// Enforces a statement's timeout and redacts its errors, from planning to the last row.
pub(crate) struct StatementGuard {
    pub started_at: Instant,
    timeout: Option<Duration>,
    projects: Mutex<Vec<Arc<Project>>>,
    pub used_cached_models: AtomicBool,
    pub raw_usage: Arc<RawUsage>,
    /// Whether the statement uses a stored view or function whose body its user may not see.
    pub has_masked_body: AtomicBool,
}

impl StatementGuard {
    pub fn new(timeout: Option<Duration>) -> Self {
        Self {
            started_at: Instant::now(),
            timeout,
            projects: Mutex::default(),
            used_cached_models: AtomicBool::new(false),
            raw_usage: Arc::default(),
            has_masked_body: AtomicBool::new(false),
        }
    }

    pub fn register_project(&self, project: &Arc<Project>) {
        let mut projects = self.projects.lock();
        if !projects.iter().any(|registered| Arc::ptr_eq(registered, project)) {
            projects.push(project.clone());
        }
    }

    /// Runs `operation` on the blocking pool, so that the timeout fires even while it does not yield.
    pub async fn run_guarded<T: Send + 'static>(
        &self,
        operation: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let operation = run_on_blocking_pool(catch_panic(operation).boxed());
        let Some(timeout) = self.timeout else {
            return operation.await.map_err(|error| self.process_error(error));
        };
        // Checked here too, because a future that is always ready never polls the timer.
        if let Some(remaining) = timeout.checked_sub(self.started_at.elapsed())
            && let Ok(result) = tokio::time::timeout(remaining, operation).await
        {
            return result.map_err(|error| self.process_error(error));
        }
        let message = format!(
            "statement canceled: statement_timeout of {} exceeded",
            humantime::format_duration(timeout)
        );
        Err(Error::new(ErrorKind::TimedOut, message)
            .with_hint("narrow it with a filter or a LIMIT; EXPLAIN shows what it reads"))
    }

    fn process_error(&self, error: Error) -> Error {
        use ErrorKind::{CdfAuthentication, CdfForbidden, CdfRejected, CdfResponse, CdfUnavailable};
        let projects = self.projects.lock();
        if matches!(error.kind(), CdfRejected | CdfResponse) {
            // The most likely cause is a changed view definition.
            projects.iter().for_each(|project| project.invalidate_models());
        }
        // Only CDF's errors are redacted: redacting the user's own SQL would confirm a guessed secret.
        match error.kind() {
            // The message can quote a row that the view hides.
            CdfResponse if self.has_masked_body.load(Ordering::Relaxed) => Error::new(
                CdfResponse,
                "a response of CDF is malformed, or has a value that does not fit its column",
            )
            .with_hint("run the statement again; the owner of the view or function can see the details"),
            CdfAuthentication | CdfForbidden | CdfRejected | CdfUnavailable | CdfResponse => {
                projects.iter().fold(error, |error, project| redact_secrets(error, &project.secrets))
            }
            _ => error,
        }
    }
}

/// Fails if nobody is waiting for the current statement any more. It must then change nothing.
pub(crate) fn check_active() -> Result<()> {
    cdfsql_common::check_cancellation().map_err(|error| Error::new(ErrorKind::TimedOut, error))
}

/// Converts a panic in `future` to an error, so that it fails one statement and not the process.
async fn catch_panic<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(future).catch_unwind().await.map_err(Error::from_panic)?
}
