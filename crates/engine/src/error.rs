//! The engine's error type, and conversions from the errors of its dependencies.

use std::any::Any;
use std::fmt::Display;

use arrow::error::ArrowError;
use cdfsql_dialect::{LimitError, NameError};
use datafusion::common::{DataFusionError, SchemaError};
use datafusion::sql::sqlparser::parser::ParserError;

use crate::position::Position;

/// A result whose error defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`], which determines its SQLSTATE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    Syntax,
    /// The statement parses, but is semantically invalid.
    Invalid,
    InvalidArgument,
    UnknownCatalog,
    UnknownSchema,
    UnknownTable,
    UnknownColumn,
    UnknownFunction,
    /// A user, group, secret scope or setting.
    UnknownObject,
    AmbiguousName,
    AlreadyExists,
    InUse,
    /// A transaction conflicts with a change that another session has committed.
    Conflict,
    /// The query of `FROM SAMPLE` requires a full scan of a view.
    NotPushable,
    PermissionDenied,
    ReadOnly,
    Unsupported,
    /// A value could not be computed, such as by a failed cast.
    Data,
    DivisionByZero,
    TooLarge,
    OutOfMemory,
    TimedOut,
    /// The connection settings, the home directory or the master key are invalid.
    Configuration,
    /// CDF issued no token, or did not accept it.
    CdfAuthentication,
    CdfForbidden,
    CdfRejected,
    CdfUnavailable,
    /// CDF's response was malformed, or inconsistent with the view's definition.
    CdfResponse,
    Io,
    Internal,
}

impl ErrorKind {
    /// Returns PostgreSQL's SQLSTATE. CDF errors are in the foreign data wrapper class, so that no client
    /// mistakes them for an error of its own authentication or connection.
    pub fn get_sqlstate(self) -> &'static str {
        match self {
            Self::Syntax => "42601",
            Self::Invalid => "42000",
            Self::InvalidArgument => "22023",
            Self::UnknownCatalog => "3D000",
            Self::UnknownSchema => "3F000",
            Self::UnknownTable => "42P01",
            Self::UnknownColumn => "42703",
            Self::UnknownFunction => "42883",
            Self::UnknownObject => "42704",
            Self::AmbiguousName => "42702",
            Self::AlreadyExists => "42710",
            Self::InUse => "2BP01",
            Self::Conflict => "40001",
            Self::NotPushable => "42P13",
            Self::PermissionDenied => "42501",
            Self::ReadOnly => "25006",
            Self::Unsupported => "0A000",
            Self::Data => "22000",
            Self::DivisionByZero => "22012",
            Self::TooLarge => "54000",
            Self::OutOfMemory => "53200",
            Self::TimedOut => "57014",
            Self::Configuration => "F0000",
            Self::CdfAuthentication | Self::CdfUnavailable => "HV00N",
            Self::CdfForbidden | Self::CdfRejected | Self::CdfResponse => "HV000",
            Self::Io => "58030",
            Self::Internal => "XX000",
        }
    }
}

/// An error with a kind, a message, and optionally a hint and a position.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    position: Option<Position>,
}

impl Error {
    /// Creates an error without a hint.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), hint: None, position: None }
    }

    /// Sets the hint.
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        self.with_optional_hint(Some(hint.into()))
    }

    /// Returns the error's class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns PostgreSQL's SQLSTATE for the error's kind.
    pub fn get_sqlstate(&self) -> &'static str {
        self.kind.get_sqlstate()
    }

    /// Returns the suggested remedy.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// Returns where in the SQL text a syntax or name error is. For an error inside a view or a function,
    /// that is the statement's reference to it.
    pub fn position(&self) -> Option<Position> {
        self.position
    }

    pub(crate) fn with_position(self, position: Option<Position>) -> Self {
        Self { position, ..self }
    }

    /// Returns whether the cause is the configuration, rather than the statement or CDF.
    pub fn is_configuration(&self) -> bool {
        self.kind == ErrorKind::Configuration
    }

    pub(crate) fn with_optional_hint(self, hint: Option<String>) -> Self {
        Self { hint, ..self }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn with_context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    pub(crate) fn map_message(self, transform: impl Fn(&str) -> String) -> Self {
        Self { message: transform(&self.message), hint: self.hint.as_deref().map(transform), ..self }
    }

    /// Reports that `name` does not exist, with the closest of `candidates` as the hint.
    pub(crate) fn from_unknown_name<S: AsRef<str>>(
        kind: ErrorKind,
        kind_name: &str,
        name: &str,
        candidates: impl IntoIterator<Item = S>,
    ) -> Self {
        fn get_last_part(name: &str) -> &str {
            name.rsplit('.').next().unwrap_or(name)
        }
        let candidates: Vec<S> = candidates.into_iter().collect();
        let list_names = || candidates.iter().map(|name| get_last_part(name.as_ref()));
        // Edit distance would miss a name that lacks only its prefix, such as `datapoints`.
        let suffix = format!("_{}", get_last_part(name).to_lowercase());
        let closest = (list_names().filter(|name| name.to_lowercase().ends_with(&suffix)))
            .min_by_key(|name| name.len())
            .or_else(|| cdfsql_common::find_closest_name(get_last_part(name), list_names()));
        let suggestion =
            candidates.iter().map(AsRef::as_ref).find(|name| Some(get_last_part(name)) == closest);
        Self::new(kind, format!("{kind_name} {name} does not exist"))
            .with_optional_hint(suggestion.map(|name| format!("did you mean {name}?")))
    }

    pub(crate) fn from_internal_cause(cause: impl Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error: {cause}"))
            .with_hint("this is a bug in cdfsql; please report it with the statement")
    }

    pub(crate) fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        Self::from_internal_cause(text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("panic"))
    }

    /// Returns whether the statement might succeed after the data models are reloaded.
    pub(crate) fn may_be_stale(&self) -> bool {
        use ErrorKind::{InvalidArgument, UnknownColumn, UnknownFunction, UnknownSchema, UnknownTable};
        matches!(self.kind, UnknownSchema | UnknownTable | UnknownColumn | UnknownFunction | InvalidArgument)
    }

    fn from_source(source: &(dyn std::error::Error + 'static)) -> Self {
        let downcast = |cause: &(dyn std::error::Error + 'static)| {
            let name = cause.downcast_ref::<NameError>().map(|error| {
                let kind = match error {
                    NameError::UnknownColumn(_) => ErrorKind::UnknownColumn,
                    NameError::AmbiguousName(_) => ErrorKind::AmbiguousName,
                    NameError::UnknownFunction(_) => ErrorKind::UnknownFunction,
                };
                Self::new(kind, error)
            });
            name.or_else(|| Some(Self::new(ErrorKind::TooLarge, cause.downcast_ref::<LimitError>()?)))
                .or_else(|| cause.downcast_ref::<Self>().cloned())
                .or_else(|| cause.downcast_ref::<cdfsql_cdf::Error>().cloned().map(Self::from))
        };
        std::iter::successors(Some(source), |cause| cause.source())
            .find_map(downcast)
            .unwrap_or_else(|| Self::new(ErrorKind::Data, source))
    }

    fn from_arrow(error: &ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(source) => Self::from_source(source.as_ref()),
            ArrowError::DivideByZero => Self::new(ErrorKind::DivisionByZero, "division by zero"),
            ArrowError::IoError(..) => Self::new(ErrorKind::Io, error),
            ArrowError::CastError(text)
            | ArrowError::ParseError(text)
            | ArrowError::ComputeError(text)
            | ArrowError::InvalidArgumentError(text) => Self::new(ErrorKind::Data, text),
            _ => Self::new(ErrorKind::Data, error),
        }
    }
}

impl From<&DataFusionError> for Error {
    fn from(error: &DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::External(source) => Self::from_source(source.as_ref()),
            DataFusionError::ArrowError(error, _) => Self::from_arrow(error),
            DataFusionError::SQL(error, _) => error.as_ref().clone().into(),
            DataFusionError::Plan(text) => Self::new(ErrorKind::Invalid, text),
            DataFusionError::NotImplemented(text) if text.contains("support") => {
                Self::new(ErrorKind::Unsupported, text)
            }
            DataFusionError::NotImplemented(text) => {
                Self::new(ErrorKind::Unsupported, format!("not supported: {text}"))
            }
            DataFusionError::SchemaError(error, _) => match error.as_ref() {
                SchemaError::FieldNotFound { .. } => Self::new(ErrorKind::UnknownColumn, error),
                _ => Self::new(ErrorKind::AmbiguousName, error),
            },
            DataFusionError::Execution(text) => Self::new(ErrorKind::Data, text),
            DataFusionError::ResourcesExhausted(_) => {
                Self::new(ErrorKind::OutOfMemory, "the statement needs more memory than the limit allows")
                    .with_hint("filter earlier, select fewer columns, or raise the memory limit")
            }
            DataFusionError::IoError(error) => Self::new(ErrorKind::Io, error),
            DataFusionError::Internal(text) => Self::from_internal_cause(text),
            other => Self::from_internal_cause(other.message()),
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::from(&error)
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::from_arrow(&error)
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::TokenizerError(text) | ParserError::ParserError(text) => {
                Self::new(ErrorKind::Syntax, format!("syntax error: {text}"))
                    .with_position(Position::from_parser_message(&text))
            }
            ParserError::RecursionLimitExceeded => {
                Self::new(ErrorKind::TooLarge, "the statement is nested too deeply")
                    .with_hint("write long chains of OR as IN, and name subqueries in a WITH clause")
            }
        }
    }
}

impl From<cdfsql_cdf::Error> for Error {
    fn from(error: cdfsql_cdf::Error) -> Self {
        use cdfsql_cdf::ErrorKind as Cdf;
        let kind = match error.kind() {
            Cdf::Config => ErrorKind::Configuration,
            Cdf::Input => ErrorKind::InvalidArgument,
            Cdf::Authentication => ErrorKind::CdfAuthentication,
            Cdf::Forbidden => ErrorKind::CdfForbidden,
            Cdf::Rejected => ErrorKind::CdfRejected,
            Cdf::NotFound => ErrorKind::UnknownTable,
            Cdf::TimedOut | Cdf::Unavailable => ErrorKind::CdfUnavailable,
            Cdf::RequestLimit => ErrorKind::TooLarge,
            Cdf::Decode => ErrorKind::CdfResponse,
        };
        Self::new(kind, &error).with_optional_hint(error.hint().map(str::to_owned))
    }
}

impl From<cdfsql_cache::Error> for Error {
    fn from(error: cdfsql_cache::Error) -> Self {
        use cdfsql_cache::Error as Cache;
        match error {
            Cache::Cdf(error) => error.into(),
            Cache::NotCached => {
                Self::new(ErrorKind::UnknownObject, error).with_hint("CACHE TABLE creates a copy")
            }
            Cache::NotAView | Cache::Fingerprint(_) => Self::new(ErrorKind::Unsupported, error),
            Cache::ConcurrentChange => {
                Self::new(ErrorKind::CdfResponse, error).with_hint("run the statement again")
            }
            Cache::Corrupt | Cache::Io(_) | Cache::Arrow(_) => Self::new(ErrorKind::Io, error),
        }
    }
}

impl From<cdfsql_store::Error> for Error {
    fn from(error: cdfsql_store::Error) -> Self {
        use cdfsql_store::Error as Store;
        let kind = match error {
            _ if error.is_configuration() => ErrorKind::Configuration,
            Store::AlreadyExists { .. } => ErrorKind::AlreadyExists,
            Store::NotFound { .. } => ErrorKind::UnknownObject,
            Store::NotEmpty { .. } | Store::OwnsObjects { .. } => ErrorKind::InUse,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, &error).with_optional_hint(error.get_hint().map(str::to_owned))
    }
}
