//! Routes the matching files to the reader of their format.

use std::path::PathBuf;

use crate::error::{Error, ErrorKind, Result};
use crate::limits::ByteCounter;
use crate::options::{FileFormat, ReadOptions};
use crate::table::FileTable;
use crate::{csv, excel, json, parquet, paths, text_table};

/// Reads the file at `pattern`, or all files that it matches as a glob. Their columns are matched by name.
///
/// It blocks, and stops if [`cdfsql_common::check_cancellation`] fails.
pub fn read_files(pattern: &str, options: &ReadOptions) -> Result<FileTable> {
    let paths = paths::list_files(pattern)?;
    let format = options.format.map_or_else(|| infer_format(pattern, &paths), Ok)?;
    options.check_format(format)?;
    let mut counter = ByteCounter::default();
    match format {
        FileFormat::Csv => {
            text_table::build_table(pattern, paths.iter().map(|path| csv::read_grid(path, options)), options)
        }
        FileFormat::Excel => {
            let grids = paths.iter().map(|path| excel::read_grid(path, options, &mut counter));
            text_table::build_table(pattern, grids, options)
        }
        FileFormat::Parquet => parquet::read_table(pattern, &paths, options),
        FileFormat::Json => json::read_table(pattern, &paths, options),
    }
}

fn infer_format(pattern: &str, paths: &[PathBuf]) -> Result<FileFormat> {
    let mut formats = paths.iter().map(|path| FileFormat::from_path(path)).collect::<Result<Vec<_>>>()?;
    formats.dedup();
    match formats[..] {
        [format] => Ok(format),
        _ => Err(Error::new(ErrorKind::InvalidOption, format!("{pattern} matches files of several formats"))
            .with_hint("end the pattern with one extension, such as *.csv")),
    }
}
