//! The output formats, and the encoder that writes a sequence of results in one of them.

use std::io::Write;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use cdfsql_format::{self as format, XlsxWorkbook};
use clap::ValueEnum;

use super::destination::{Sink, TextSink};
use super::table;
use crate::error::{CliError, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    #[value(alias = "ndjson")]
    Jsonl,
    #[value(alias = "pq")]
    Parquet,
    #[value(aliases = ["feather", "ipc"])]
    Arrow,
    Xlsx,
}

impl Format {
    /// Returns the format that the extension of `path` names, or `None` if it has no extension.
    pub fn from_file_extension(path: &Path) -> Result<Option<Self>> {
        let Some(extension) = path.extension().map(|extension| extension.to_string_lossy()) else {
            return Ok(None);
        };
        if extension.eq_ignore_ascii_case("txt") {
            return Ok(Some(Self::Table));
        }
        Self::from_str(&extension, true).map(Some).map_err(|_| {
            CliError::from_usage_error(format!("cannot tell the format from the name {}", path.display()))
                .with_hint(
                    "add --format, or end the name in .csv, .json, .jsonl, .parquet, .arrow, .xlsx or .txt",
                )
        })
    }

    /// A binary format cannot be written to a terminal.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow | Self::Xlsx)
    }
}

/// The state that the results of one output share.
pub(super) struct Encoder {
    escapes_formulas: bool,
    escaped_count: u64,
    workbook: Option<XlsxWorkbook>,
}

impl Encoder {
    pub fn new(escapes_formulas: bool) -> Self {
        Self { escapes_formulas, escaped_count: 0, workbook: None }
    }

    /// Returns the number of CSV fields that were prefixed with `'`.
    pub fn escaped_count(&self) -> u64 {
        self.escaped_count
    }

    /// Writes one result. If `batches` yields an error, the format's footer is omitted.
    pub fn write_result(
        &mut self,
        format: Format,
        schema: &SchemaRef,
        batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
        sink: &mut Sink,
    ) -> Result<()> {
        let batches = &mut batches.map(|batch| batch.map_err(|error| format::Error::Input(Box::new(error))));
        let written = match format {
            Format::Table => table::write_table(schema, batches, sink),
            Format::Csv if self.escapes_formulas && sink.is_file() => {
                format::write_escaped_csv(schema, batches, sink).map(|count| self.escaped_count += count)
            }
            Format::Csv => format::write_csv(schema, batches, &mut TextSink(sink)),
            Format::Json => format::write_json_array(schema, batches, &mut TextSink(sink)),
            Format::Jsonl => format::write_json_lines(schema, batches, &mut TextSink(sink)),
            Format::Parquet => format::write_parquet(schema, batches, sink),
            Format::Arrow if sink.is_file() => format::write_arrow_file(schema, batches, sink),
            Format::Arrow => format::write_arrow_stream(schema, batches, sink),
            Format::Xlsx => self.workbook.get_or_insert_default().add_sheet(schema, batches),
        };
        flush_sink(written, sink)
    }

    /// Writes the workbook, if the results were buffered in one.
    pub fn write_workbook(&mut self, sink: &mut Sink) -> Result<()> {
        self.workbook.take().map_or(Ok(()), |mut workbook| flush_sink(workbook.write_to(sink), sink))
    }
}

fn flush_sink(written: format::Result<()>, sink: &mut Sink) -> Result<()> {
    let flushed = written.and_then(|()| Ok(sink.flush()?)).map_err(Into::into);
    sink.take_write_error().unwrap_or(flushed)
}
