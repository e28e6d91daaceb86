use arrow::error::ArrowError;
use cdfsql_cdf::FingerprintError;

/// A `Result` whose default error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from loading, refreshing or reading a copy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cdf(#[from] cdfsql_cdf::Error),
    #[error(transparent)]
    Fingerprint(#[from] FingerprintError),
    #[error("the view or the access to it changed while it was being read")]
    ConcurrentChange,
    #[error("the table is not cached")]
    NotCached,
    #[error("only the instances of a view can be cached")]
    NotAView,
    #[error("a cache file is damaged, or has another format version")]
    Corrupt,
    #[error("cannot use the cache directory: {0}")]
    Io(#[from] std::io::Error),
    #[error("cannot read or write cached rows: {0}")]
    Arrow(#[from] ArrowError),
}

/// Runs `operation`, which does file I/O or scans a copy, off the asynchronous threads.
pub(crate) async fn run_blocking<T: Send + 'static>(
    operation: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(operation).await.map_err(std::io::Error::other)?
}
