//! Formats values as strings, identically for tables, CSV and spreadsheets.

use arrow::array::{Array, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::FieldRef;
use arrow::json::writer::{NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::Result;
use crate::json;

/// Formats the values of one column of a batch.
pub struct ColumnFormatter<'a> {
    nulls: Option<NullBuffer>,
    value_format: ValueFormat<'a>,
    buffer: String,
}

enum ValueFormat<'a> {
    Plain(ArrayFormatter<'a>),
    /// Lists, structs and maps.
    Json(NullableEncoder<'a>),
}

impl<'a> ColumnFormatter<'a> {
    /// Returns a formatter for each column of `batch`.
    pub fn from_batch(batch: &'a RecordBatch) -> Result<Vec<Self>> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        columns.map(|(field, array)| Self::new(field, array.as_ref())).collect()
    }

    fn new(field: &'a FieldRef, array: &'a dyn Array) -> Result<Self> {
        let value_format = if array.data_type().is_nested() {
            ValueFormat::Json(make_encoder(field, array, &json::ENCODER_OPTIONS)?)
        } else {
            ValueFormat::Plain(ArrayFormatter::try_new(array, &FormatOptions::new())?)
        };
        Ok(Self { nulls: array.logical_nulls(), value_format, buffer: String::new() })
    }

    /// Returns the value in `row` as a string, or `None` for NULL.
    pub fn format_value(&mut self, row: usize) -> Result<Option<&str>> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        self.buffer.clear();
        match &mut self.value_format {
            ValueFormat::Plain(formatter) => formatter.value(row).write(&mut self.buffer)?,
            ValueFormat::Json(encoder) => {
                let mut bytes = Vec::new();
                encoder.encode(row, &mut bytes);
                self.buffer.push_str(&String::from_utf8_lossy(&bytes));
            }
        }
        Ok(Some(&self.buffer))
    }
}
