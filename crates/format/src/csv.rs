//! CSV as PostgreSQL writes it: NULL is an empty field, and an empty string is `""`.
//!
//! Arrow's writer cannot distinguish the two, and does not support lists.

use std::io::Write;

use arrow::datatypes::{DataType, Schema};

use crate::Result;
use crate::{Batches, ColumnFormatter};

/// A spreadsheet evaluates a cell that begins with one of these, or may after it trims the cell.
const FORMULA_PREFIXES: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\n'];

/// Writes a header line and one line for each row. Values are exact.
pub fn write_csv(schema: &Schema, batches: Batches, writer: &mut dyn Write) -> Result<()> {
    write_lines(schema, batches, writer, false).map(drop)
}

/// Like [`write_csv`], but prefixes `'` to each string and column name that a spreadsheet would evaluate as a
/// formula. Returns the number of prefixed fields.
pub fn write_escaped_csv(schema: &Schema, batches: Batches, writer: &mut dyn Write) -> Result<u64> {
    write_lines(schema, batches, writer, true)
}

fn write_lines(
    schema: &Schema,
    batches: Batches,
    writer: &mut dyn Write,
    escapes_formulas: bool,
) -> Result<u64> {
    // The header is buffered until the first batch, so that an immediate error writes nothing.
    let mut buffer = LineBuffer::default();
    for (column_index, field) in schema.fields().iter().enumerate() {
        buffer.push_field(column_index, Some(field.name()), escapes_formulas);
    }
    buffer.bytes.push(b'\n');
    let is_escaped: Vec<bool> =
        schema.fields().iter().map(|field| escapes_formulas && is_string_type(field.data_type())).collect();
    for batch in batches {
        let batch = batch?;
        let mut columns = ColumnFormatter::from_batch(&batch)?;
        for row in 0..batch.num_rows() {
            for (column_index, (formatter, is_escaped)) in columns.iter_mut().zip(&is_escaped).enumerate() {
                buffer.push_field(column_index, formatter.format_value(row)?, *is_escaped);
            }
            buffer.bytes.push(b'\n');
        }
        writer.write_all(&buffer.bytes)?;
        buffer.bytes.clear();
    }
    writer.write_all(&buffer.bytes)?;
    Ok(buffer.escaped_count)
}

fn is_string_type(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, value_type) => value_type.is_string(),
        other => other.is_string(),
    }
}

#[derive(Default)]
struct LineBuffer {
    bytes: Vec<u8>,
    escaped_count: u64,
}

impl LineBuffer {
    fn push_field(&mut self, column_index: usize, value: Option<&str>, escapes_formulas: bool) {
        if column_index > 0 {
            self.bytes.push(b',');
        }
        match value {
            Some(value) if escapes_formulas && value.starts_with(FORMULA_PREFIXES) => {
                self.escaped_count += 1;
                self.push_value(&format!("'{value}"));
            }
            Some(value) => self.push_value(value),
            None => {}
        }
    }

    fn push_value(&mut self, value: &str) {
        if value.is_empty() || value.bytes().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
            self.bytes.push(b'"');
            self.bytes.extend_from_slice(value.replace('"', "\"\"").as_bytes());
            self.bytes.push(b'"');
        } else {
            self.bytes.extend_from_slice(value.as_bytes());
        }
    }
}
