//! Name and limit errors, and the locations of errors in the statement's text.

use datafusion::common::{DataFusionError, Diagnostic, Span};
use datafusion::sql::sqlparser::tokenizer::{self, Location};

/// A name resolution error, wrapped in [`DataFusionError::External`].
#[derive(Clone, Debug, thiserror::Error)]
pub enum NameError {
    #[error("{0}")]
    UnknownColumn(String),
    #[error("{0}")]
    AmbiguousName(String),
    #[error("{0}")]
    UnknownFunction(String),
}

impl From<NameError> for DataFusionError {
    fn from(error: NameError) -> Self {
        Self::External(Box::new(error))
    }
}

/// A statement exceeds one of the documented limits. It is wrapped in [`DataFusionError::External`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct LimitError(pub(crate) String);

/// Returns an `Err` with a [`LimitError`], whose message is formatted from the arguments.
macro_rules! limit_err {
    ($($argument:tt)*) => {
        Err(datafusion::common::DataFusionError::External(Box::new($crate::LimitError(format!($($argument)*)))))
    };
}
pub(crate) use limit_err;

pub(crate) fn is_limit_error(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::External(cause) if cause.is::<LimitError>())
}

/// Returns "; did you mean ...?" for the candidate closest to `name`, or an empty string if none is close.
pub(crate) fn format_suggestion<'a>(name: &str, candidates: impl Iterator<Item = &'a str>) -> String {
    let nearest = cdfsql_common::find_closest_name(name, candidates);
    nearest.map(|nearest| format!("; did you mean \"{nearest}\"?")).unwrap_or_default()
}

pub(crate) fn is_unknown_column_error(error: &DataFusionError) -> bool {
    matches!(error, DataFusionError::External(cause) if matches!(cause.downcast_ref(), Some(NameError::UnknownColumn(_))))
}

/// Returns the start of the name that caused an error of [`crate::plan_query`].
pub fn get_error_location(error: &DataFusionError) -> Option<Location> {
    let start = error.diagnostic()?.span?.start;
    Some(Location::new(start.line, start.column))
}

/// Attaches `span` to `error`, unless it already has a more specific one.
pub(crate) fn locate_error(error: DataFusionError, span: tokenizer::Span) -> DataFusionError {
    match Span::try_from_sqlparser_span(span) {
        Some(span) if error.diagnostic().is_none() => {
            error.with_diagnostic(Diagnostic::new_error("", Some(span)))
        }
        _ => error,
    }
}
