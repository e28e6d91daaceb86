//! The output of `COPY ... TO STDOUT`.
//!
//! Each row is one CopyData message, and the binary header shares the first one, as in PostgreSQL: drivers
//! rely on both. A row is first encoded as a DataRow, and then converted in the output buffer.

use bytes::{BufMut, BytesMut};
use cdfsql_engine::{CopyFormat, CopyOptions};
use pgwire::messages::copy::{CopyDone, CopyOutResponse};

use crate::error::{SqlError, SqlResult, code};
use crate::postgres::values::Column;
use crate::postgres::wire::{MessageWriter, iterate_values};

/// The signature, no flags, and an empty header extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: &[u8] = b"\xff\xff";
/// The type byte and the length.
const MESSAGE_HEADER_BYTES: usize = 5;
const COPY_DATA: u8 = b'd';

pub(super) struct CopyEncoder {
    options: CopyOptions,
    /// For each column, whether `FORCE_QUOTE` applies.
    force_quote: Vec<bool>,
    /// The binary header, until it has been sent.
    pending_header: &'static [u8],
    /// The DataRow that is being converted.
    data_row: Vec<u8>,
}

impl CopyEncoder {
    /// Sends CopyOutResponse, and the line of column names if `options` has one.
    pub fn begin_copy(
        options: &CopyOptions,
        columns: &[Column],
        writer: &mut MessageWriter,
    ) -> SqlResult<Self> {
        let is_binary = options.format == CopyFormat::Binary;
        let encoder = Self {
            force_quote: resolve_force_quote(options.force_quote.as_deref(), columns)?,
            options: options.clone(),
            pending_header: if is_binary { BINARY_HEADER } else { b"" },
            data_row: Vec::new(),
        };
        let formats = vec![is_binary.into(); columns.len()];
        writer.send_message(CopyOutResponse::new(is_binary.into(), columns.len() as i16, formats))?;
        if options.has_header {
            let names = columns.iter().map(|column| (Some(column.name.as_bytes()), false));
            write_copy_data(writer.buffer(), |output| encoder.write_line(names, output));
        }
        Ok(encoder)
    }

    pub fn is_binary(&self) -> bool {
        self.options.format == CopyFormat::Binary
    }

    /// Replaces the DataRow from `start` to the end of `output` with a CopyData message.
    #[inline]
    pub fn convert_data_row(&mut self, start: usize, output: &mut BytesMut) {
        // A binary tuple has the same layout as the body of a DataRow.
        if self.is_binary() && self.pending_header.is_empty() {
            output[start] = COPY_DATA;
            return;
        }
        self.data_row.clear();
        self.data_row.extend_from_slice(&output[start..]);
        output.truncate(start);
        let header = std::mem::take(&mut self.pending_header);
        write_copy_data(output, |output| {
            if self.is_binary() {
                output.extend_from_slice(header);
                return output.extend_from_slice(&self.data_row[MESSAGE_HEADER_BYTES..]);
            }
            self.write_line(iterate_values(&self.data_row).zip(self.force_quote.iter().copied()), output);
        });
    }

    pub fn finish_copy(self, writer: &mut MessageWriter) -> SqlResult<()> {
        if self.is_binary() {
            write_copy_data(writer.buffer(), |output| {
                output.extend_from_slice(self.pending_header);
                output.extend_from_slice(BINARY_TRAILER);
            });
        }
        writer.send_message(CopyDone::new())
    }

    /// `values` has each value, and whether it must be quoted.
    fn write_line<'a>(&self, values: impl Iterator<Item = (Option<&'a [u8]>, bool)>, output: &mut BytesMut) {
        for (index, (value, force_quote)) in values.enumerate() {
            if index > 0 {
                output.put_u8(self.options.delimiter);
            }
            match (value, self.options.format) {
                (None, _) => output.extend_from_slice(self.options.null.as_bytes()),
                (Some(value), CopyFormat::Csv) => self.write_csv_value(value, force_quote, output),
                (Some(value), _) => self.write_text_value(value, output),
            }
        }
        output.put_u8(b'\n');
    }

    fn write_text_value(&self, value: &[u8], output: &mut BytesMut) {
        for &byte in value {
            match byte {
                0x08..=0x0d => output.extend_from_slice(&[b'\\', b"btnvfr"[usize::from(byte - 0x08)]]),
                _ if byte == b'\\' || byte == self.options.delimiter => {
                    output.extend_from_slice(&[b'\\', byte])
                }
                _ => output.put_u8(byte),
            }
        }
    }

    fn write_csv_value(&self, value: &[u8], force_quote: bool, output: &mut BytesMut) {
        let CopyOptions { delimiter, quote, escape, ref null, .. } = self.options;
        // Alone on a line, `\.` marks the end of the data.
        let is_ambiguous = value == null.as_bytes() || value == b"\\." && self.force_quote.len() == 1;
        if !force_quote
            && !is_ambiguous
            && !value.iter().any(|byte| [delimiter, quote, b'\r', b'\n'].contains(byte))
        {
            return output.extend_from_slice(value);
        }
        output.put_u8(quote);
        for &byte in value {
            if byte == quote || byte == escape {
                output.put_u8(escape);
            }
            output.put_u8(byte);
        }
        output.put_u8(quote);
    }
}

fn resolve_force_quote(names: Option<&[String]>, columns: &[Column]) -> SqlResult<Vec<bool>> {
    let is_named = |column: &Column, name: &String| column.name.to_lowercase() == name.to_lowercase();
    let Some(names) = names else { return Ok(vec![false; columns.len()]) };
    if let Some(name) = names.iter().find(|name| !columns.iter().any(|column| is_named(column, name))) {
        return Err(SqlError::new(
            code::UNKNOWN_COLUMN,
            format!("FORCE_QUOTE column \"{name}\" does not exist"),
        ));
    }
    Ok(columns
        .iter()
        .map(|column| names.is_empty() || names.iter().any(|name| is_named(column, name)))
        .collect())
}

fn write_copy_data(output: &mut BytesMut, write_body: impl FnOnce(&mut BytesMut)) {
    let start = output.len();
    output.extend_from_slice(&[COPY_DATA, 0, 0, 0, 0]);
    write_body(output);
    let length = (output.len() - start - 1) as u32;
    output[start + 1..start + MESSAGE_HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
}
