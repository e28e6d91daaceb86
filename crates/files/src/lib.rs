//! Reads local CSV, Excel, Parquet and JSON Lines files into an Arrow table in memory. It knows no SQL.
//!
//! CSV and Excel files become a `Grid` of strings. `header` finds the column names in it, and `column`
//! infers each type from all rows, so that no value is lost or depends on a sample.

mod column;
mod csv;
mod datetime;
mod error;
mod excel;
mod grid;
mod header;
mod json;
mod limits;
mod number;
mod options;
mod parquet;
mod paths;
mod read;
mod table;
mod text_table;

pub use error::{Error, ErrorKind, Result};
pub use options::{DateOrder, FileFormat, ReadOptions};
pub use read::read_files;
pub use table::{FileNotice, FileTable};
