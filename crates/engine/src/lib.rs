//! SQL over Cognite Data Fusion: the API that the command line, the server and Python share.
//!
//! An [`Engine`] has the state of a process, and a [`Session`] the settings of one user. A query is
//! parsed (`syntax`), its names are resolved with the user's privileges (`catalog`), stored views and
//! functions are inlined (`plan`), and the planner executes it. Other statements are in `commands`.

mod access;
mod access_log;
mod blocking_pool;
mod catalog;
mod column_metadata;
mod commands;
mod create_statement;
mod credentials;
pub mod databricks;
pub mod editing;
mod engine;
mod error;
mod information_schema;
mod local_files;
mod memory_pool;
mod metadata;
mod names;
mod options;
mod parameterize;
mod parameters;
mod plan;
mod position;
mod privilege_check;
mod project;
mod project_keys;
mod resolved_definition;
mod result_stream;
mod schema_source;
mod session;
mod session_data;
mod settings;
mod shared_future;
mod statement_context;
mod statement_guard;
mod statement_result;
mod syntax;
mod table_changes;
mod temporary_table;
mod token_cache;
mod transaction;

pub use cdfsql_cdf::{Config, DataModelId, ReadMetrics, ReadMetricsSnapshot, ViewId};
pub use cdfsql_connectors::{ColumnInfo, ParameterInfo};
pub use cdfsql_dialect::{
    Dialect, RelationReference, format_declared_type, format_type_name, list_keywords, quote_identifier,
};
pub use cdfsql_planner::explain::ExplainedPlan;
pub use cdfsql_planner::{Notice, NoticeSink};
pub use cdfsql_store::{Store, Verifier, get_default_home_directory};
pub use column_metadata::{DESCRIPTION_KEY, UNIT_KEY};
pub use datafusion::execution::memory_pool::MemoryReservation;
pub use datafusion::logical_expr::LogicalPlan;
pub use datafusion::scalar::ScalarValue;
pub use datafusion::sql::sqlparser;
pub use engine::Engine;
pub use error::{Error, ErrorKind, Result};
pub use metadata::{
    CatalogMetadata, FunctionMetadata, ObjectMetadata, RelationMetadata, RelationTarget, SchemaMetadata,
    TableKind, TableMetadata,
};
pub use names::{SERIES_SCHEMA, format_identifier, get_function_name, get_schema_name, get_scope_name};
pub use options::{EngineOptions, Identity, Limits};
pub use parameterize::{ObjectReference, ParameterizedQuery, ResultNames, SampleField};
pub use parameters::{Parameters, parse_parameter_value};
pub use position::Position;
pub use project_keys::count_foreign_objects;
pub use result_stream::ResultStream;
pub use session::{AdaptedQuery, Session, SessionExtension};
pub use session_data::Savepoint;
pub use settings::SETTINGS;
pub use statement_result::{QuerySplit, StatementDescription, StatementResult};
pub use syntax::{
    ConnectionCommand, CopyFormat, CopyOptions, Script, SettingCommand, Statement, TransactionModes,
    is_complete, redact_sql,
};
pub use token_cache::enable_token_cache;
