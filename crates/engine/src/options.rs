//! The options of an engine, and the identity of a session.

use std::path::PathBuf;
use std::time::Duration;

use cdfsql_cdf::Config;

/// Options of [`Engine::open`](crate::Engine::open).
#[derive(Clone, Debug)]
pub struct EngineOptions {
    /// The default catalog's project. Without one, only stored catalogs and local tables can be read.
    pub connection: Option<Config>,
    pub home_directory: PathBuf,
    /// The default catalog's name.
    pub catalog: String,
    pub schema: Option<String>,
    pub limits: Limits,
}

impl EngineOptions {
    /// Returns the defaults: catalog `main`, no current schema, and the default [`Limits`].
    pub fn new(connection: Option<Config>, home_directory: impl Into<PathBuf>) -> Self {
        Self {
            connection,
            home_directory: home_directory.into(),
            catalog: "main".into(),
            schema: None,
            limits: Limits::default(),
        }
    }
}

/// Resource limits of an engine.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Maximum length of the SQL text.
    pub max_statement_bytes: usize,
    /// Memory pool of the sorts, joins and aggregations of all statements, which spill to disk beyond it.
    pub max_memory_bytes: usize,
    /// Memory for copies of fully scanned views. The default of 0 suits a process that runs few statements.
    pub max_cache_bytes: usize,
    /// The part of `max_memory_bytes` that one statement may use. `None` allows all of it.
    pub max_statement_memory_bytes: Option<usize>,
    /// Upper bound of a session's `statement_timeout`.
    pub statement_timeout: Option<Duration>,
    /// The number of CDF requests that one statement may send. A user's own limit can be lower.
    pub max_cdf_requests: Option<u64>,
    /// The default of a session's `max_staleness`.
    pub max_staleness: Duration,
    /// How long data models are cached before they are reloaded from CDF.
    pub model_cache_ttl: Duration,
}

impl Limits {
    /// The `max_cache_bytes` of a long-lived process, such as a server, a shell or a Python connection.
    pub const LONG_LIVED_CACHE_BYTES: usize = 512 << 20;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_statement_bytes: 16 << 20,
            max_memory_bytes: 2 << 30,
            max_cache_bytes: 0,
            max_staleness: Duration::ZERO,
            max_statement_memory_bytes: None,
            statement_timeout: None,
            max_cdf_requests: None,
            model_cache_ttl: Duration::from_secs(30),
        }
    }
}

/// The user that a session runs as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    /// Any process with access to the home directory.
    Administrator,
    User(String),
}
