//! Startup errors, and the errors that are sent to clients.

use std::io;
use std::path::PathBuf;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

/// Why the server did not start. Every cause is one of configuration.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error(
        "{0} can be reached from other machines, so it needs TLS: give --tls-cert and --tls-key, \
         or listen on 127.0.0.1"
    )]
    TlsRequired(String),
    #[error("the workbench listens only on loopback addresses, such as 127.0.0.1:0, and {0} is not one")]
    LoopbackRequired(String),
    #[error("cannot read the TLS {what} {}: {cause}", path.display())]
    TlsFile { what: &'static str, path: PathBuf, cause: String },
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("cannot start the server: {0}")]
    Setup(String),
}

/// The result of starting a server.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The SQLSTATEs that the server itself raises.
pub(crate) mod code {
    pub const SUCCESS: &str = "00000";
    pub const WARNING: &str = "01000";
    pub const CONNECTION_FAILURE: &str = "08006";
    pub const PROTOCOL_VIOLATION: &str = "08P01";
    pub const NOT_SUPPORTED: &str = "0A000";
    pub const DATETIME_OVERFLOW: &str = "22008";
    pub const INVALID_ENCODING: &str = "22021";
    pub const INVALID_PARAMETER_VALUE: &str = "22023";
    pub const INVALID_TEXT_REPRESENTATION: &str = "22P02";
    pub const INVALID_BINARY_REPRESENTATION: &str = "22P03";
    pub const IN_TRANSACTION: &str = "25001";
    pub const READ_ONLY_TRANSACTION: &str = "25006";
    pub const NO_TRANSACTION: &str = "25P01";
    pub const FAILED_TRANSACTION: &str = "25P02";
    pub const IDLE_IN_TRANSACTION: &str = "25P03";
    pub const UNKNOWN_STATEMENT: &str = "26000";
    pub const INVALID_AUTHORIZATION: &str = "28000";
    pub const INVALID_PASSWORD: &str = "28P01";
    pub const UNKNOWN_PORTAL: &str = "34000";
    pub const UNKNOWN_SAVEPOINT: &str = "3B001";
    pub const UNKNOWN_DATABASE: &str = "3D000";
    pub const SYNTAX_ERROR: &str = "42601";
    pub const UNKNOWN_COLUMN: &str = "42703";
    pub const UNKNOWN_OBJECT: &str = "42704";
    pub const DUPLICATE_PORTAL: &str = "42P03";
    pub const DUPLICATE_STATEMENT: &str = "42P05";
    pub const TOO_MANY_CONNECTIONS: &str = "53300";
    pub const LIMIT_EXCEEDED: &str = "54000";
    pub const READ_ONLY_PARAMETER: &str = "55P02";
    pub const QUERY_CANCELED: &str = "57014";
    pub const SHUTDOWN: &str = "57P01";
    pub const IO_ERROR: &str = "58030";
    pub const INTERNAL: &str = "XX000";
}

/// An ErrorResponse or a notice.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct SqlError {
    pub code: String,
    pub message: String,
    pub hint: Option<String>,
    /// The 1-based number of the offending character in the text that the client sent.
    pub position: Option<usize>,
    /// The connection ends once this has been sent.
    pub is_fatal: bool,
}

pub(crate) type SqlResult<T> = Result<T, SqlError>;

impl SqlError {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into(), hint: None, position: None, is_fatal: false }
    }

    /// Converts an error whose position, if it has one, refers to `sql`.
    pub fn from_engine(error: cdfsql_engine::Error, sql: &str) -> Self {
        Self { position: error.position().map(|position| position.to_character_number(sql)), ..error.into() }
    }

    pub fn protocol_violation(message: impl Into<String>) -> Self {
        Self::new(code::PROTOCOL_VIOLATION, message)
    }

    pub fn internal_error(cause: impl ToString) -> Self {
        Self::new(code::INTERNAL, cause.to_string())
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn into_fatal(self) -> Self {
        Self { is_fatal: true, ..self }
    }
}

impl From<cdfsql_engine::Error> for SqlError {
    fn from(error: cdfsql_engine::Error) -> Self {
        Self { hint: error.hint().map(str::to_owned), ..Self::new(error.get_sqlstate(), error.to_string()) }
    }
}

impl From<DataFusionError> for SqlError {
    fn from(error: DataFusionError) -> Self {
        cdfsql_engine::Error::from(error).into()
    }
}

impl From<ArrowError> for SqlError {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<cdfsql_format::Error> for SqlError {
    fn from(error: cdfsql_format::Error) -> Self {
        match error {
            cdfsql_format::Error::Arrow(cause) => cause.into(),
            cdfsql_format::Error::DatetimeOutOfRange => Self::new(code::DATETIME_OVERFLOW, error.to_string()),
            _ => Self::internal_error(error.to_string()),
        }
    }
}

impl From<ParserError> for SqlError {
    fn from(error: ParserError) -> Self {
        Self::new(code::SYNTAX_ERROR, error.to_string())
    }
}

impl From<io::Error> for SqlError {
    fn from(error: io::Error) -> Self {
        Self::new(code::CONNECTION_FAILURE, format!("the connection failed: {error}")).into_fatal()
    }
}
