//! Maps every error to one of the classes of `cdfsql.errors`.

use std::fmt::Display;

use arrow::error::ArrowError;
use pyo3::prelude::*;

/// An exception in a form that can be made without the GIL.
pub(crate) struct PendingException {
    class: &'static str,
    message: String,
    hint: Option<String>,
    sqlstate: Option<String>,
    /// The line and column in the SQL text.
    position: Option<(usize, usize)>,
}

impl PendingException {
    fn new(class: &'static str, message: impl Display) -> Self {
        Self { class, message: message.to_string(), hint: None, sqlstate: None, position: None }
    }

    pub fn interface_error(message: impl Display) -> Self {
        Self::new("InterfaceError", message)
    }

    pub fn programming_error(message: impl Display) -> Self {
        Self::new("ProgrammingError", message)
    }

    pub fn operational_error(message: impl Display) -> Self {
        Self::new("OperationalError", message)
    }

    pub fn internal_error(message: impl Display) -> Self {
        Self::new("InternalError", message)
    }

    pub fn with_hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }
}

/// Returns the DB-API exception class for the first two characters of `sqlstate`.
fn get_exception_class(sqlstate: &str) -> &'static str {
    match sqlstate.get(..2).unwrap_or_default() {
        "0A" | "25" => "NotSupportedError",
        "0L" | "0P" | "26" | "3D" | "3F" | "42" => "ProgrammingError",
        "21" | "22" => "DataError",
        "23" | "2B" => "IntegrityError",
        "F0" => "InterfaceError",
        "XX" => "InternalError",
        _ => "OperationalError",
    }
}

impl From<cdfsql_engine::Error> for PendingException {
    fn from(error: cdfsql_engine::Error) -> Self {
        Self {
            hint: error.hint().map(str::to_owned),
            sqlstate: Some(error.get_sqlstate().to_owned()),
            position: error.position().map(|position| (position.line, position.column)),
            ..Self::new(get_exception_class(error.get_sqlstate()), &error)
        }
    }
}

impl From<cdfsql_cdf::Error> for PendingException {
    fn from(error: cdfsql_cdf::Error) -> Self {
        cdfsql_engine::Error::from(error).into()
    }
}

impl From<cdfsql_store::Error> for PendingException {
    fn from(error: cdfsql_store::Error) -> Self {
        cdfsql_engine::Error::from(error).into()
    }
}

impl From<ArrowError> for PendingException {
    fn from(error: ArrowError) -> Self {
        Self::new("DataError", error)
    }
}

impl From<PendingException> for PyErr {
    fn from(PendingException { class, message, hint, sqlstate, position }: PendingException) -> Self {
        Python::attach(|py| {
            let exception =
                py.import("cdfsql.errors")?.call_method1(class, (message, hint, sqlstate, position))?;
            Ok(Self::from_value(exception))
        })
        .unwrap_or_else(|error| error)
    }
}

/// `?` for the errors of other crates, which cannot be converted to `PyErr` here.
pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<PendingException>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        Ok(self.map_err(Into::into)?)
    }
}
