//! The interface between the catalog and a connector.

use cdfsql_cdf::Client;
use cdfsql_planner::QueryProperties;
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::arguments::{BoundTableFunction, ParameterInfo};
use crate::schema::ColumnInfo;

/// The definition of a table that CDF provides, and of its `_udtf` function. It holds no credentials.
pub trait Table: Send + Sync {
    /// Returns the table's columns, with timestamps in `time_zone`.
    fn list_columns(&self, time_zone: &str) -> Vec<ColumnInfo>;

    /// Builds a logical scan of the table under `name`, which reads through `client`.
    fn build_scan(
        &self,
        name: TableReference,
        client: Client,
        query_properties: &QueryProperties,
    ) -> Result<LogicalPlan>;

    /// Returns the columns of the function's result.
    fn list_function_columns(&self, time_zone: &str) -> Vec<ColumnInfo> {
        self.list_columns(time_zone)
    }

    /// Returns the function's parameters in positional order.
    fn list_parameters(&self) -> Vec<ParameterInfo> {
        Vec::new()
    }

    /// Matches the `arguments` of a call, each with its name if it has one, to the function's parameters.
    fn bind_arguments(
        &self,
        function_name: &str,
        _arguments: Vec<(Option<String>, Expr)>,
    ) -> Result<BoundTableFunction> {
        plan_err!("{function_name} is a table, and takes no arguments")
    }

    /// Builds a logical scan of the rows that were written or deleted since the time `since`.
    fn build_changes_scan(
        &self,
        name: TableReference,
        _since: &Expr,
        _client: Client,
        _query_properties: &QueryProperties,
    ) -> Result<LogicalPlan> {
        report_missing_change_feed(&name)
    }

    /// Returns what to write instead of `name`, if that is known to the source but is not a column.
    fn get_column_hint(&self, _name: &str) -> Option<String> {
        None
    }
}

pub(crate) fn report_missing_change_feed(name: &TableReference) -> Result<LogicalPlan> {
    plan_err!("table_changes: {name} is not a view of a data model")
}
