//! A running statement.

use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::capsules::{Batch, Capsule, export_schema};
use crate::error::PendingException;
use crate::runtime::{block_on_with_poll, get_runtime};

#[pyclass(frozen, get_all, module = "cdfsql._native")]
pub(crate) struct ReadMetrics {
    requests: u64,
    rows: u64,
    bytes: u64,
    retries: u64,
}

#[pyclass(frozen, module = "cdfsql._native")]
pub(crate) struct ResultStream {
    schema: SchemaRef,
    read_metrics: cdfsql_cdf::ReadMetrics,
    notices: cdfsql_engine::NoticeSink,
    /// Taken while a batch is awaited and not restored after an error, so a failed result never ends normally.
    stream: Mutex<Option<cdfsql_engine::ResultStream>>,
}

impl ResultStream {
    pub fn new(stream: cdfsql_engine::ResultStream) -> Self {
        Self {
            schema: stream.schema(),
            read_metrics: stream.metrics(),
            notices: stream.notices(),
            stream: Mutex::new(Some(stream)),
        }
    }
}

#[pymethods]
impl ResultStream {
    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        export_schema(py, &self.schema)
    }

    #[pyo3(signature = (progress = None))]
    fn read_batch(&self, py: Python<'_>, progress: Option<Bound<'_, PyAny>>) -> PyResult<Option<Batch>> {
        let report = || {
            let Some(progress) = &progress else { return Ok(()) };
            progress.call1((self.get_metrics(),)).map(drop)
        };
        // When batches arrive quickly, `block_on_with_poll` never reaches its poll interval.
        py.check_signals().and_then(|()| report())?;
        let stream = self.stream.lock().take();
        let mut stream = stream.ok_or_else(|| PendingException::interface_error("the result is closed"))?;
        let next = async move { stream.try_next().await.map(|batch| (batch, stream)) };
        let (batch, stream) = block_on_with_poll(py, next, report)?;
        *self.stream.lock() = Some(stream);
        Ok(batch.map(Batch))
    }

    fn get_metrics(&self) -> ReadMetrics {
        let cdfsql_cdf::ReadMetricsSnapshot { requests, rows, bytes, retries, .. } =
            self.read_metrics.take_snapshot();
        ReadMetrics { requests, rows, bytes, retries }
    }

    fn take_notices(&self) -> Vec<(String, Option<String>)> {
        self.notices.take_notices().into_iter().map(|notice| (notice.message, notice.hint)).collect()
    }

    fn close(&self) {
        let stream = self.stream.lock().take();
        if let (Some(stream), Ok(runtime)) = (stream, get_runtime()) {
            runtime.spawn(async move { drop(stream) });
        }
    }
}

impl Drop for ResultStream {
    fn drop(&mut self) {
        self.close();
    }
}
