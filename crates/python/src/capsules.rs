//! The Arrow PyCapsule interface: data crosses in both directions without being copied.

use std::ffi::CStr;

use arrow::array::{Array, RecordBatch, RecordBatchReader, StructArray};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow::ffi_stream::RecordBatchStreamReader;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::OrRaise;

const SCHEMA: &CStr = c"arrow_schema";
const ARRAY: &CStr = c"arrow_array";
const STREAM: &CStr = c"arrow_array_stream";

pub(crate) type Capsule<'py> = Bound<'py, PyCapsule>;

pub(crate) fn export_schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Capsule<'py>> {
    PyCapsule::new_with_value(py, FFI_ArrowSchema::try_from(schema).or_raise()?, SCHEMA)
}

#[allow(unsafe_code)]
pub(crate) fn import_table(table: &Bound<'_, PyAny>) -> PyResult<(SchemaRef, Vec<RecordBatch>)> {
    let capsule = table.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(STREAM))?;
    // SAFETY: a capsule of this name holds an ArrowArrayStream. It is moved out, and a released one is left.
    let reader = unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr().cast()) }.or_raise()?;
    Ok((reader.schema(), reader.collect::<Result<_, _>>().or_raise()?))
}

#[pyclass(frozen, module = "cdfsql._native")]
pub(crate) struct Batch(pub RecordBatch);

#[pymethods]
impl Batch {
    /// The interface lets a producer ignore the schema that is asked for.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Capsule<'py>, Capsule<'py>)> {
        drop(requested_schema);
        let array = FFI_ArrowArray::new(&StructArray::from(self.0.clone()).into_data());
        Ok((export_schema(py, self.0.schema_ref())?, PyCapsule::new_with_value(py, array, ARRAY)?))
    }
}

#[pyclass(frozen, module = "cdfsql._native")]
pub(crate) struct ResultSchema(pub SchemaRef);

#[pymethods]
impl ResultSchema {
    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        export_schema(py, &self.0)
    }
}
