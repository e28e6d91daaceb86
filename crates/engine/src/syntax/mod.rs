//! Parses SQL text into statements. The dialect parses queries; this module parses everything else.

mod cache_statement;
mod command;
mod connection_command;
mod connection_grammar;
mod copy;
mod definitions;
mod file_reference;
mod grammar;
mod redact;
mod script;
mod token_parser;
mod tokenizer;

use std::ops::ControlFlow;
use std::sync::Arc;

use cdfsql_dialect::{Dialect, RelationReference};
use cdfsql_store::DefinitionKind;
use datafusion::sql::sqlparser::ast::{Expr, LimitClause, Query, Value, ValueWithSpan, visit_expressions};
use itertools::Itertools;

pub use command::SettingCommand;
pub(crate) use command::*;
pub use connection_command::{ConnectionCommand, CopyFormat, CopyOptions, TransactionModes};
pub(crate) use file_reference::is_file_reference;
pub use redact::redact_sql;
pub use script::{Script, is_complete};
pub(crate) use token_parser::build_read_only_error;

use crate::{Error, ErrorKind, Result};

/// One parsed statement, with the dialect that it was parsed in. It is cheap to clone.
#[derive(Clone)]
pub struct Statement {
    text: Arc<str>,
    dialect: Dialect,
    pub(crate) command: Arc<Command>,
}

impl Statement {
    /// Returns the source text without surrounding comments. It may contain a password: log
    /// [`Statement::to_redacted_sql`].
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the source text with passwords and literal client secrets redacted.
    pub fn to_redacted_sql(&self) -> String {
        redact_sql(&self.text, self.dialect)
    }

    /// Returns the AST, if the statement is a query.
    pub fn as_query(&self) -> Option<&Query> {
        self.require_query().ok().map(|body| body.query.as_ref())
    }

    /// Returns the AST that the statement's parameters are bound in, if it takes any.
    pub fn get_parameterized_query(&self) -> Option<&Query> {
        match self.command.as_ref() {
            Command::Query(body)
            | Command::Explain { body, .. }
            | Command::Ddl(DdlStatement::CreateTemporaryTable { body, .. }) => Some(&body.query),
            _ => None,
        }
    }

    /// A statement that runs `query`, and is logged as this one.
    pub fn with_query(&self, query: Query) -> Self {
        let body = ParsedQuery {
            query: Arc::new(query),
            text: self.text.clone(),
            dialect: self.dialect,
            is_in_script: true,
        };
        Self { command: Arc::new(Command::Query(body)), ..self.clone() }
    }

    /// Returns the same query with a `LIMIT` of `row_count`, unless it has a limit or is not a query.
    pub fn with_limit(&self, row_count: usize) -> Self {
        let unlimited = self.as_query().filter(|query| query.limit_clause.is_none() && query.fetch.is_none());
        let Some(mut query) = unlimited.cloned() else { return self.clone() };
        let limit = Some(Expr::value(Value::Number(row_count.to_string(), false)));
        query.limit_clause = Some(LimitClause::LimitOffset { limit, offset: None, limit_by: Vec::new() });
        self.with_query(query)
    }

    /// Whether the statement's own text calls `read_files`, or names a file as a table.
    pub fn reads_local_files(&self) -> bool {
        self.collect_references().iter().any(is_file_reference)
    }

    /// Returns the command, if the statement is `SET`, `RESET` or `SHOW` of a setting.
    pub fn as_setting(&self) -> Option<&SettingCommand> {
        match self.command.as_ref() {
            Command::Setting(command) => Some(command),
            _ => None,
        }
    }

    /// Returns the command, if the statement is one that only a server can run.
    pub fn as_connection_command(&self) -> Option<&ConnectionCommand> {
        match self.command.as_ref() {
            Command::Connection { command, .. } => Some(command),
            _ => None,
        }
    }

    /// Returns the query inside a [`ConnectionCommand`], as a statement that is logged as this one.
    pub fn get_embedded_query(&self) -> Option<Self> {
        let Command::Connection { query: Some(query), .. } = self.command.as_ref() else { return None };
        Some(Self { command: Arc::new(Command::Query(query.clone())), ..self.clone() })
    }

    /// Whether the statement is `USE`.
    pub fn is_use(&self) -> bool {
        matches!(*self.command, Command::Use { .. })
    }

    /// Whether the statement is `EXPLAIN`.
    pub fn is_explain(&self) -> bool {
        matches!(*self.command, Command::Explain { .. })
    }

    /// Returns the statement's target object, if any, then the tables and functions that it reads.
    pub fn collect_references(&self) -> Vec<RelationReference> {
        let (about, body) = match self.command.as_ref() {
            Command::Query(body)
            | Command::Explain { body, .. }
            | Command::Metadata(MetadataStatement::DescribeQuery(body)) => (None, Some(body)),
            Command::Ddl(
                DdlStatement::CreateTemporaryView { name, body, .. }
                | DdlStatement::CreateTemporaryTable { name, body, .. },
            ) => (Some((vec![name.clone()], false)), Some(body)),
            Command::Ddl(DdlStatement::CreateSchema { name, .. }) => (Some((name.clone(), false)), None),
            Command::Ddl(DdlStatement::CreateDefinition(new)) => {
                (Some((new.name.clone(), new.kind == DefinitionKind::Function)), Some(&new.body))
            }
            Command::Metadata(
                MetadataStatement::Describe { target, .. }
                | MetadataStatement::ShowCreate(target)
                | MetadataStatement::ShowGrants { on: Some(target), .. },
            )
            | Command::Ddl(
                DdlStatement::Drop { target, .. }
                | DdlStatement::Grant { target, .. }
                | DdlStatement::Rename { target, .. }
                | DdlStatement::SetOwner { target, .. },
            ) if !matches!(target.kind, ObjectKind::Scope | ObjectKind::User | ObjectKind::Group) => {
                (Some((target.name.clone(), target.kind == ObjectKind::Function)), None)
            }
            _ => (None, None),
        };
        let target = about.map(|(name, is_function)| RelationReference { name, is_function });
        target
            .into_iter()
            .chain(body.into_iter().flat_map(|body| cdfsql_dialect::collect_references(&body.query)))
            .collect()
    }

    /// Returns the distinct placeholders of a query or `EXPLAIN`, as `:name` or `$1`. A `?` is numbered.
    pub fn list_placeholders(&self) -> Vec<String> {
        let (Command::Query(body) | Command::Explain { body, .. }) = self.command.as_ref() else {
            return Vec::new();
        };
        let mut names = Vec::new();
        let _ = visit_expressions(body.query.as_ref(), |expr| {
            if let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) = expr {
                names.push(name.clone());
            }
            ControlFlow::<()>::Continue(())
        });
        names.into_iter().unique().collect()
    }

    /// Whether it creates, alters, drops, grants or revokes.
    pub fn is_ddl(&self) -> bool {
        matches!(*self.command, Command::Ddl(_))
    }

    pub(crate) fn require_query(&self) -> Result<&ParsedQuery> {
        match self.command.as_ref() {
            Command::Query(body) => Ok(body),
            _ => Err(Error::new(ErrorKind::Invalid, "the statement must be a query, such as SELECT or WITH")),
        }
    }
}

impl std::fmt::Debug for Statement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Statement").field(&self.to_redacted_sql()).finish()
    }
}

/// Parses a list of names and types, such as `tag STRING, size INT`.
pub(crate) fn parse_column_declarations(text: &str, dialect: Dialect) -> Result<Vec<ColumnDeclaration>> {
    let (tokens, error) = tokenizer::tokenize(text, 0, dialect);
    if let Some(error) = error {
        return Err(Error::new(ErrorKind::Syntax, error));
    }
    let mut parser = token_parser::TokenParser::new(text, tokens, dialect);
    let columns = parser.parse_comma_separated(|parser| parser.parse_typed_declaration(false))?;
    if parser.is_at_end() { Ok(columns) } else { parser.report_expected("a comma") }
}

impl ParsedQuery {
    /// Parses `text`, which must be one query.
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self> {
        let statement = Script::new(text, dialect).next();
        let statement = statement.ok_or_else(|| Error::new(ErrorKind::Syntax, "the query is empty"))?;
        let statement = statement.map_err(|error| error.with_position(None))?;
        Ok(Self { is_in_script: false, ..statement.require_query()?.clone() })
    }
}
