//! The AST of statements. Names are unresolved.

use std::sync::Arc;

use cdfsql_cdf::SecretString;
use cdfsql_dialect::Dialect;
use cdfsql_store::{DefinitionKind, IfExists, Privilege};
use datafusion::sql::sqlparser::ast::Query;

use super::connection_command::ConnectionCommand;
use crate::Error;

pub(crate) type QualifiedName = Vec<String>;

/// A query with its source text, because formatting an AST does not always reproduce its literals.
#[derive(Clone)]
pub(crate) struct ParsedQuery {
    /// Whether the spans in `query` refer to the caller's script, rather than to stored or generated text.
    pub is_in_script: bool,
    pub query: Arc<Query>,
    pub text: Arc<str>,
    pub dialect: Dialect,
}

pub(crate) enum Command {
    Query(ParsedQuery),
    Explain {
        analyze: bool,
        body: ParsedQuery,
    },
    Setting(SettingCommand),
    /// Without `kind`, `name` is resolved as a schema, and then as a catalog.
    Use {
        kind: Option<ObjectKind>,
        name: QualifiedName,
    },
    Metadata(MetadataStatement),
    Ddl(DdlStatement),
    Cache(CacheStatement),
    /// A statement that only a server can run, with the query that it contains.
    Connection {
        command: ConnectionCommand,
        query: Option<ParsedQuery>,
    },
    /// A recognized statement that fails when it is executed, so that the statements before it still run.
    Unsupported(Error),
}

/// A `SET`, `RESET` or `SHOW` statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingCommand {
    Set {
        name: String,
        value: String,
        /// `SET LOCAL`: on a server, the value lasts until the end of the transaction.
        is_local: bool,
    },
    /// With no name, every setting.
    Reset {
        name: Option<String>,
        /// Written as `SET name TO DEFAULT`.
        is_set: bool,
        is_local: bool,
    },
    Show {
        name: Option<String>,
    },
}

pub(crate) enum CacheStatement {
    Cache(QualifiedName),
    Uncache { name: QualifiedName, if_exists: bool },
    Refresh { name: QualifiedName, is_full: bool },
    Clear,
    Show,
}

pub(crate) enum MetadataStatement {
    List { kind: ObjectKind, container: Option<QualifiedName>, pattern: Option<String> },
    Describe { target: Target, extended: bool },
    DescribeQuery(ParsedQuery),
    ShowCreate(Target),
    ShowGrants { principal: Option<String>, on: Option<Target> },
}

pub(crate) enum DdlStatement {
    CreateCatalog {
        name: String,
        secret_scope: String,
        comment: Option<String>,
        mode: IfExists,
    },
    CreateSchema {
        name: QualifiedName,
        comment: Option<String>,
        mode: IfExists,
    },
    CreateDefinition(NewDefinition),
    CreateTemporaryView {
        name: String,
        body: ParsedQuery,
        mode: IfExists,
    },
    CreateTemporaryTable {
        name: String,
        body: ParsedQuery,
        mode: IfExists,
    },
    CreateUser {
        name: String,
        password: Option<SecretString>,
        mode: IfExists,
    },
    CreateGroup {
        name: String,
        mode: IfExists,
    },
    SetPassword {
        user: String,
        password: Option<SecretString>,
    },
    SetAdministrator {
        user: String,
        is_administrator: bool,
    },
    /// Without `value`, it is `RESET`; without `name` too, `RESET ALL`.
    SetUserSetting {
        user: String,
        name: Option<String>,
        value: Option<String>,
    },
    Rename {
        target: Target,
        new_name: String,
    },
    SetMembers {
        group: String,
        users: Vec<String>,
        add: bool,
    },
    SetOwner {
        target: Target,
        owner: String,
    },
    Drop {
        target: Target,
        if_exists: bool,
        cascade: bool,
    },
    /// Empty `privileges` means `ALL PRIVILEGES`.
    Grant {
        privileges: Vec<Privilege>,
        target: Target,
        principals: Vec<String>,
        revoke: bool,
    },
}

#[derive(Clone)]
pub(crate) struct NewDefinition {
    pub kind: DefinitionKind,
    pub name: QualifiedName,
    pub mode: IfExists,
    pub comment: Option<String>,
    pub parameters: Vec<ColumnDeclaration>,
    pub columns: Vec<ColumnDeclaration>,
    /// The columns in a view's `WITH PARAMETERS` clause. An empty list declares every parameter column.
    pub parameter_columns: Option<Vec<String>>,
    pub secret_scope: Option<String>,
    /// Overrides the session's time zone.
    pub time_zone: Option<String>,
    /// Overrides the caller's `max_staleness`.
    pub max_staleness: Option<String>,
    pub body: ParsedQuery,
    pub is_sample: bool,
}

/// A parameter or a result column. The type and the default are SQL text.
#[derive(Clone, Default)]
pub(crate) struct ColumnDeclaration {
    pub name: String,
    pub sql_type: Option<String>,
    pub default: Option<String>,
    pub comment: Option<String>,
}

pub(crate) struct Target {
    pub kind: ObjectKind,
    pub name: QualifiedName,
}

/// `Table` and `View` resolve identically: CDF's views are tables to some tools, and views to others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ObjectKind {
    Catalog,
    Schema,
    Table,
    View,
    Function,
    Scope,
    User,
    Group,
}

impl ObjectKind {
    pub fn to_keyword(self) -> &'static str {
        match self {
            Self::Catalog => "CATALOG",
            Self::Schema => "SCHEMA",
            Self::Table => "TABLE",
            Self::View => "VIEW",
            Self::Function => "FUNCTION",
            Self::Scope => "SECRET SCOPE",
            Self::User => "USER",
            Self::Group => "GROUP",
        }
    }
}
