//! Helpers for record batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use futures::stream::BoxStream;

/// A stream of record batches that ends at its first error.
pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// Returns the size of the batch's own rows. Operators emit slices of one large batch, which share its buffers.
pub(crate) fn get_memory_size(batch: &RecordBatch) -> Result<usize> {
    batch.columns().iter().map(|column| Ok(column.to_data().get_slice_memory_size()?)).sum()
}

/// Builds a batch that has `row_count` rows even if `columns` is empty.
pub fn build_batch(schema: SchemaRef, columns: Vec<ArrayRef>, row_count: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

/// Casts the columns of `batch`, by position, to the names and types of `schema`.
pub fn cast_batch(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if Arc::ptr_eq(batch.schema_ref(), schema) {
        return Ok(batch);
    }
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
        if column.data_type() == field.data_type() {
            Ok(column.clone())
        } else {
            cast(column, field.data_type())
        }
    });
    build_batch(schema.clone(), columns.collect::<Result<_, _>>()?, batch.num_rows())
}
