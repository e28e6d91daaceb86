//! What executing, describing or splitting a statement returns.

use arrow::datatypes::{DataType, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::ResultStream;

/// The result of a statement: rows, or a command tag.
#[derive(Debug)]
pub enum StatementResult {
    Rows(ResultStream),
    /// `tag` is PostgreSQL's command tag, such as `CREATE VIEW` or `SET`.
    Done {
        tag: String,
    },
}

/// The parameter types and result columns of a statement.
#[derive(Clone, Debug, Default)]
pub struct StatementDescription {
    /// The types of `$1`, `$2`, ...; `Utf8` where none can be inferred.
    pub parameters: Vec<DataType>,
    /// `None` if the statement returns no rows.
    pub columns: Option<SchemaRef>,
}

/// A split of a query that another process can execute. All splits share one value of `now()`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuerySplit {
    pub(crate) now_ms: i64,
    pub(crate) part: cdfsql_planner::Split,
}
