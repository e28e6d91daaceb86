//! The result of reading files.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

pub(crate) const ROWS_PER_BATCH: usize = 8192;

/// The rows of all matching files, in the order of their paths.
#[derive(Debug)]
pub struct FileTable {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    pub notices: Vec<FileNotice>,
}

/// Reports what may have been read otherwise than the user expects, such as a skipped title or sheet.
#[derive(Debug)]
pub struct FileNotice {
    pub message: String,
    /// How to read the file differently.
    pub hint: String,
}
