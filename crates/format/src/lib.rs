//! Serializes Arrow results: CSV, JSON, Parquet, Arrow IPC, Excel, and PostgreSQL's text and binary forms.
//!
//! Every file writer works batch by batch, in bounded memory, and omits its footer if the input fails.
//! The writers of text formats pass only whole UTF-8 sequences to each `write` call.

mod batches;
mod columnar;
mod csv;
mod error;
mod json;
pub mod postgres;
mod value_formatter;
mod xlsx;

pub use batches::Batches;
pub use columnar::{write_arrow_file, write_arrow_stream, write_parquet};
pub use csv::{write_csv, write_escaped_csv};
pub use error::{Error, Result};
pub use json::{write_json_array, write_json_lines};
pub use value_formatter::ColumnFormatter;
pub use xlsx::{XlsxWorkbook, write_xlsx};
