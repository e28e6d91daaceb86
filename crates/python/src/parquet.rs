//! Parquet files, with the same writer as the command line.

use std::fs::File;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::capsules::import_table;
use crate::error::{OrRaise, PendingException};

/// Writes `batches`, which have the schema of `empty_table`, to `path`. An exception of the iterator propagates.
#[pyfunction]
pub(crate) fn write_parquet(
    py: Python<'_>,
    path: PathBuf,
    empty_table: &Bound<'_, PyAny>,
    batches: Py<PyIterator>,
) -> PyResult<()> {
    let ((schema, _), mut file) = (import_table(empty_table)?, File::create(path)?);
    let read_batch = |py: Python<'_>| -> PyResult<Option<RecordBatch>> {
        let Some(batch) = batches.bind(py).clone().next().transpose()? else { return Ok(None) };
        let (schema, parts) = import_table(&batch)?;
        arrow::compute::concat_batches(&schema, &parts).map(Some).or_raise()
    };
    let written = py.detach(|| {
        let next = || {
            Python::attach(read_batch)
                .map_err(|error| cdfsql_format::Error::Input(Box::new(error)))
                .transpose()
        };
        cdfsql_format::write_parquet(&schema, &mut std::iter::from_fn(next).fuse(), &mut file)
    });
    written.map_err(|error| match &error {
        cdfsql_format::Error::Input(cause) if let Some(exception) = cause.downcast_ref::<PyErr>() => {
            exception.clone_ref(py)
        }
        _ => match error.get_hint() {
            Some(hint) => PendingException::operational_error(&error).with_hint(hint).into(),
            None => PendingException::operational_error(&error).into(),
        },
    })
}
