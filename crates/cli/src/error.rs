use std::fmt::{self, Display};
use std::io::{self, Write};

use cdfsql_engine::{Dialect, Position};
use nu_ansi_term::{Color, Style};

use crate::excerpt::format_excerpt;
use crate::terminal;

pub type Result<T, E = CliError> = std::result::Result<T, E>;

const EXIT_FAILURE: u8 = 1;
const EXIT_USAGE: u8 = 2;
/// What shells report for a command that Ctrl-C ended.
const EXIT_INTERRUPTED: u8 = 130;

/// A command's error message, with an optional hint and the process exit code.
#[derive(Debug, Clone)]
pub struct CliError {
    exit_code: u8,
    message: String,
    hint: Option<String>,
    position: Option<Position>,
    /// The SQL at `position`, with a caret.
    excerpt: Option<String>,
}

impl CliError {
    /// The statement, CDF or the output failed.
    pub(crate) fn from_execution_error(message: impl Display) -> Self {
        Self {
            exit_code: EXIT_FAILURE,
            message: message.to_string(),
            hint: None,
            position: None,
            excerpt: None,
        }
    }

    /// The command line or the configuration is wrong.
    pub(crate) fn from_usage_error(message: impl Display) -> Self {
        Self { exit_code: EXIT_USAGE, ..Self::from_execution_error(message) }
    }

    pub(crate) fn from_interrupt() -> Self {
        Self { exit_code: EXIT_INTERRUPTED, ..Self::from_execution_error("cancelled") }
    }

    fn from_parts(is_usage: bool, message: impl Display, hint: Option<&str>) -> Self {
        let error =
            if is_usage { Self::from_usage_error(message) } else { Self::from_execution_error(message) };
        Self { hint: hint.map(String::from), ..error }
    }

    pub(crate) fn with_hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub(crate) fn into_usage(self) -> Self {
        Self { exit_code: EXIT_USAGE, ..self }
    }

    pub(crate) fn with_context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Quotes the line of `sql` that the error refers to, if it has a position.
    pub(crate) fn with_excerpt(self, sql: &str, dialect: Dialect) -> Self {
        Self { excerpt: self.position.map(|position| format_excerpt(sql, position, dialect)), ..self }
    }

    /// Returns the suggested fix, if any.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// Returns the process exit code for this error.
    pub fn exit_code(&self) -> u8 {
        self.exit_code
    }

    pub(crate) fn print_to_stderr(&self) {
        terminal::print_styled_message(Color::Red.normal(), format_args!("error: {}", self.message));
        if let Some(excerpt) = &self.excerpt {
            terminal::print_message(excerpt);
        }
        if let Some(hint) = &self.hint {
            terminal::print_styled_message(Style::new().dimmed(), format_args!("hint: {hint}"));
        }
    }
}

/// Writes a line to standard output. A broken pipe, as with `head`, is not an error.
pub fn print_line(text: impl Display) -> Result<()> {
    let mut stdout = io::stdout();
    match writeln!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(CliError::from_execution_error(error).with_context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

impl Display for CliError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for CliError {}

impl From<cdfsql_engine::Error> for CliError {
    fn from(error: cdfsql_engine::Error) -> Self {
        Self {
            position: error.position(),
            ..Self::from_parts(error.is_configuration(), &error, error.hint())
        }
    }
}

impl From<cdfsql_cdf::Error> for CliError {
    fn from(error: cdfsql_cdf::Error) -> Self {
        Self::from_parts(error.kind() == cdfsql_cdf::ErrorKind::Config, &error, error.hint())
    }
}

impl From<cdfsql_store::Error> for CliError {
    fn from(error: cdfsql_store::Error) -> Self {
        let is_usage = error.is_configuration() || matches!(error, cdfsql_store::Error::Invalid(_));
        Self::from_parts(is_usage, &error, error.get_hint())
    }
}

impl From<cdfsql_format::Error> for CliError {
    fn from(error: cdfsql_format::Error) -> Self {
        match &error {
            cdfsql_format::Error::Input(cause) if let Some(cause) = cause.downcast_ref::<Self>() => {
                cause.clone()
            }
            _ => Self::from_parts(false, &error, error.get_hint()),
        }
    }
}

impl From<cdfsql_sim::Error> for CliError {
    fn from(error: cdfsql_sim::Error) -> Self {
        Self::from_usage_error(error)
    }
}

macro_rules! impl_from_execution_errors {
    ($($error:ty),*) => {$(
        impl From<$error> for CliError {
            fn from(error: $error) -> Self {
                Self::from_execution_error(error)
            }
        }
    )*};
}

impl_from_execution_errors!(io::Error, arrow::error::ArrowError, tokio::task::JoinError);
