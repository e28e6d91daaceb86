//! The limits of one call, which bound its memory.

use std::fmt::Display;

use crate::error::{Error, ErrorKind, Result};

/// Of all matching files together, both on disk and after decompression.
pub(crate) const MAX_BYTES: u64 = 512 << 20;
const MAX_COLUMN_COUNT: usize = 2_000;
const MAX_CELL_COUNT: usize = 50_000_000;
const MAX_FILE_COUNT: usize = 10_000;

fn check_limit(is_within_limit: bool, source: impl Display, limit: impl Display) -> Result<()> {
    if is_within_limit {
        return Ok(());
    }
    Err(Error::new(ErrorKind::TooLarge, format!("{source} exceeds the limit of {limit}"))
        .with_hint("local files are read into memory; split the data, or read fewer files"))
}

pub(crate) fn check_byte_count(source: impl Display, byte_count: u64) -> Result<()> {
    check_limit(byte_count <= MAX_BYTES, source, format_args!("{} MiB, uncompressed", MAX_BYTES >> 20))
}

pub(crate) fn check_file_count(source: impl Display, file_count: usize) -> Result<()> {
    check_limit(file_count <= MAX_FILE_COUNT, source, format_args!("{MAX_FILE_COUNT} files"))
}

pub(crate) fn check_cell_count(source: impl Display, cell_count: usize) -> Result<()> {
    check_limit(cell_count <= MAX_CELL_COUNT, source, format_args!("{MAX_CELL_COUNT} cells"))
}

pub(crate) fn check_column_count(source: impl Display, column_count: usize) -> Result<()> {
    check_limit(column_count <= MAX_COLUMN_COUNT, source, format_args!("{MAX_COLUMN_COUNT} columns"))
}

pub(crate) fn check_dimensions(source: impl Display, row_count: usize, column_count: usize) -> Result<()> {
    check_column_count(&source, column_count)?;
    check_cell_count(source, row_count.saturating_mul(column_count))
}

/// The uncompressed bytes that the files of one call have used so far.
#[derive(Default)]
pub(crate) struct ByteCounter(u64);

impl ByteCounter {
    pub fn add_bytes(&mut self, source: impl Display, byte_count: u64) -> Result<()> {
        self.0 = self.0.saturating_add(byte_count);
        check_byte_count(source, self.0)
    }
}
