use std::io;

use arrow::error::ArrowError;
use parquet::errors::ParquetError;
use rust_xlsxwriter::XlsxError;

/// A `Result` whose default error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from serializing a result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller's own error from [`crate::Batches`], which it can downcast.
    #[error(transparent)]
    Input(Box<dyn std::error::Error + Send + Sync>),
    /// The result exceeds a limit of Excel.
    #[error("{0}")]
    ExcelLimit(String),
    /// A Parquet column that began as durations has an interval that is not one.
    #[error("column {0} was written as a duration, but a later row has an interval with months")]
    MixedIntervals(String),
    /// The temporary file that buffers the rows of a workbook cannot be written.
    #[error("cannot write to the temporary directory {}: {}", std::env::temp_dir().display(), .0)]
    TemporaryFile(io::Error),
    /// PostgreSQL's forms cannot represent a date or time.
    #[error("the result holds a date or time that is out of range")]
    DatetimeOutOfRange,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    #[error(transparent)]
    Parquet(#[from] ParquetError),
    #[error(transparent)]
    Xlsx(XlsxError),
}

impl Error {
    /// Returns advice on how to resolve the error.
    pub fn get_hint(&self) -> Option<&'static str> {
        match self {
            Self::ExcelLimit(_) => Some("select less, or write CSV or Parquet"),
            Self::MixedIntervals(_) => Some("cast the column to a string"),
            Self::TemporaryFile(_) => {
                Some("free disk space there, or set another directory with TMPDIR (TMP on Windows)")
            }
            _ => None,
        }
    }
}

impl From<XlsxError> for Error {
    fn from(error: XlsxError) -> Self {
        match error {
            XlsxError::IoError(cause) | XlsxError::TempFileError(_, cause) => Self::TemporaryFile(cause),
            other => Self::Xlsx(other),
        }
    }
}
