//! Parsed statements, and what the protocol needs to know about them.

use std::sync::{Arc, OnceLock};

use cdfsql_engine::{ConnectionCommand, Script, Session, SettingCommand, Statement};
use datafusion::execution::memory_pool::MemoryReservation;
use pgwire::api::Type;

use crate::error::{SqlError, SqlResult, code};
use crate::postgres::catalog::{QueryAnalysis, rewrite_catalog_query};
use crate::postgres::settings::Settings;
use crate::postgres::values::{Column, to_arrow_type};
use crate::service::AuditRecord;

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;
/// Longer text is parsed on a blocking thread, so that it does not delay other connections.
const MAX_INLINE_PARSE_BYTES: usize = 4 << 10;

pub(super) enum Command {
    Empty,
    /// Runs [`PreparedStatement::engine_statement`].
    Engine,
    Setting(SettingCommand),
    Connection(ConnectionCommand),
}

pub(super) struct PreparedStatement {
    pub command: Command,
    /// The statement itself, or the query that a [`ConnectionCommand`] contains.
    pub engine_statement: Option<Statement>,
    /// The text that error positions refer to.
    pub script_text: Arc<str>,
    pub logged_text: Arc<str>,
    /// One for each parameter of a query, and 0 where the client left the choice to the server.
    pub declared_types: Vec<u32>,
    pub inferred_types: OnceLock<Vec<u32>>,
    /// The columns of the first RowDescription, with which the client decodes every later result.
    pub described_columns: OnceLock<Vec<Column>>,
    pub _memory: Option<MemoryReservation>,
}

impl PreparedStatement {
    /// `statement` is `None` for empty text.
    pub fn new(
        statement: Option<Statement>,
        script_text: Arc<str>,
        mut declared_types: Vec<u32>,
    ) -> SqlResult<Self> {
        let logged_text = statement.as_ref().map(AuditRecord::format_statement).unwrap_or_default();
        let (command, mut engine_statement) = match statement {
            None => (Command::Empty, None),
            Some(statement) => match (statement.as_connection_command(), statement.as_setting()) {
                (Some(command), _) => (Command::Connection(command.clone()), statement.get_embedded_query()),
                (_, Some(command)) => (Command::Setting(command.clone()), None),
                _ => (Command::Engine, Some(statement)),
            },
        };
        declared_types.iter_mut().filter(|oid| **oid == Type::UNKNOWN.oid()).for_each(|oid| *oid = 0);
        // The parameters in PREPARE belong to the statement that it creates.
        if !matches!(command, Command::Connection(ConnectionCommand::Prepare { .. }))
            && let Some(statement) = &mut engine_statement
        {
            analyze_query(statement, &mut declared_types)?;
        }
        let (inferred_types, described_columns) = Default::default();
        Ok(Self {
            command,
            engine_statement,
            script_text,
            logged_text,
            declared_types,
            inferred_types,
            described_columns,
            _memory: None,
        })
    }

    pub fn require_engine_statement(&self) -> SqlResult<&Statement> {
        self.engine_statement.as_ref().ok_or_else(|| SqlError::internal_error("the command has no query"))
    }

    pub fn is_allowed_in_failed_transaction(&self) -> bool {
        use ConnectionCommand::{Commit, Rollback, RollbackTo};
        matches!(self.command, Command::Empty | Command::Connection(Commit | Rollback | RollbackTo(_)))
    }

    pub fn to_sql_error(&self, error: cdfsql_engine::Error) -> SqlError {
        SqlError::from_engine(error, &self.script_text)
    }
}

/// Extends `declared_types` to every parameter of `statement`, and rewrites it if it reads the catalog.
fn analyze_query(statement: &mut Statement, declared_types: &mut Vec<u32>) -> SqlResult<()> {
    let Some(query) = statement.as_query() else { return Ok(()) };
    let analysis = QueryAnalysis::from_query(query);
    if analysis.parameter_count > MAX_PARAMETERS {
        let message = format!("a statement may have at most {MAX_PARAMETERS} parameters");
        return Err(SqlError::new(code::LIMIT_EXCEEDED, message));
    }
    declared_types.resize(declared_types.len().max(analysis.parameter_count), 0);
    if analysis.uses_catalog {
        // Planning cannot infer these types: it treats an oid as an integer, and never sees pruned subqueries.
        for (number, oid) in (1..).zip(declared_types).filter(|(_, oid)| **oid == 0) {
            let cast = analysis.parameter_casts.get(&number).copied();
            *oid = cast.filter(|cast| to_arrow_type(*cast, "UTC").is_ok()).unwrap_or(0);
        }
        *statement = statement.with_query(rewrite_catalog_query(query.clone(), &analysis)?);
    }
    Ok(())
}

/// The statements of a Query or Parse message, all of which are known to parse.
pub(super) enum CheckedScript {
    /// `None` for empty text.
    Single(Option<Statement>),
    /// Parsed again one statement at a time, so that only one AST is in memory.
    Multiple(Script),
}

impl CheckedScript {
    pub fn parse_text(text: &str, session: &Session, settings: &Settings) -> SqlResult<Self> {
        let to_sql_error = |error| SqlError::from_engine(error, text);
        let mut script = session.parse_script(text).map_err(to_sql_error)?;
        let (mut first, mut is_multiple) = (None, false);
        while let Some(statement) = script.next().transpose().map_err(to_sql_error)? {
            if resets_dialect(&statement) {
                script.set_dialect(settings.get_startup_dialect());
            }
            is_multiple |= first.is_some();
            first.get_or_insert(statement);
        }
        Ok(if is_multiple { Self::Multiple(session.parse_script(text)?) } else { Self::Single(first) })
    }
}

fn resets_dialect(statement: &Statement) -> bool {
    statement.as_connection_command() == Some(&ConnectionCommand::DiscardAll)
        || matches!(statement.as_setting(), Some(SettingCommand::Reset { name, .. })
            if name.as_deref().is_none_or(|name| name == "dialect"))
}

/// Runs `parse`, whose cost is proportional to `text_bytes`, off the I/O threads if that is large.
pub(super) async fn run_parser<T: Send + 'static>(
    text_bytes: usize,
    parse: impl FnOnce() -> SqlResult<T> + Send + 'static,
) -> SqlResult<T> {
    if text_bytes <= MAX_INLINE_PARSE_BYTES {
        return parse();
    }
    tokio::task::spawn_blocking(parse).await.map_err(SqlError::internal_error)?
}
