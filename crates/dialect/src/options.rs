//! What the caller of [`crate::plan_query`] supplies.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF};
use datafusion::prelude::SessionConfig;

use crate::Dialect;

/// One argument of a table function. Columns of a LATERAL call arrive as outer references.
#[derive(Clone, Debug)]
pub struct TableFunctionArgument {
    pub name: Option<String>,
    pub value: Expr,
}

/// Provides the tables and functions that a query can reference. Names are passed without case folding.
pub trait RelationProvider {
    /// Returns the plan of the table or view `name`.
    fn plan_table(&self, name: &[String]) -> Result<LogicalPlan>;

    /// Returns the plan of a call of the table function `name`.
    fn plan_table_function(
        &self,
        name: &[String],
        arguments: Vec<TableFunctionArgument>,
    ) -> Result<LogicalPlan>;

    /// Returns a session function, such as `current_user`, by lower-case `name`. It shadows a built-in one.
    fn get_scalar_function(&self, name: &str) -> Option<Arc<ScalarUDF>>;

    /// Returns a hint to append to the error for the unknown column `name`.
    fn get_column_hint(&self, name: &str) -> Option<String>;

    /// Returns a plan with the columns of `body`, which is copied to each reference to a CTE.
    fn mark_cte(&self, body: LogicalPlan) -> Result<LogicalPlan> {
        Ok(body)
    }

    /// If `time` is the timestamp of datapoints in the input of `filter`, returns the columns that identify their
    /// series. Gap filling then also reads each series' nearest points outside its range.
    fn find_series_columns(&self, _filter: &LogicalPlan, _time: &Expr) -> Option<Vec<Expr>> {
        None
    }

    /// Returns whether a table that has the column `column_name` may have more columns than its plan.
    fn may_hide_columns(&self, _column_name: &str) -> bool {
        false
    }

    /// Returns the space of `node_reference(external_id)`.
    fn get_instance_space(&self) -> Result<String> {
        plan_err!("node_reference and type_reference need a space as their first argument")
    }

    /// Returns the units of `convert_unit` and `try_get_unit`.
    fn get_unit_converter(&self) -> Option<Arc<dyn UnitConverter>> {
        None
    }
}

/// A catalog of units, each named by an external id or an alias, within a quantity if one is given.
pub trait UnitConverter: Send + Sync {
    /// Returns the external id of the unit `name`, or `None` if it is unknown or ambiguous.
    fn find_unit_id(&self, name: &str, quantity: Option<&str>) -> Option<String>;

    /// Converts `value` from the unit `from` to the unit `to`.
    fn convert_value(&self, value: f64, from: &str, to: &str, quantity: Option<&str>) -> Result<f64>;
}

/// The value or type of a statement parameter.
#[derive(Clone, Debug)]
pub enum Parameter {
    Bound(Expr),
    /// For describing a statement. A type that is not given is inferred from the parameter's use.
    Unbound(Option<DataType>),
}

/// The parameters of a statement. A placeholder without an entry remains unbound.
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    /// `$1` and `?`.
    pub positional: Vec<Parameter>,
    /// `:name`.
    pub named: Vec<(String, Parameter)>,
    /// The stored function whose body is planned: `function.name` and a bare `name` then read `named` too.
    pub function: Option<String>,
}

/// The session settings and parameters that affect planning.
#[derive(Clone, Debug)]
pub struct PlanOptions {
    pub dialect: Dialect,
    pub time_zone: String,
    pub parameters: Parameters,
}

impl PlanOptions {
    /// Creates options without parameters.
    pub fn new(dialect: Dialect, time_zone: &str) -> Self {
        Self { dialect, time_zone: time_zone.to_owned(), parameters: Parameters::default() }
    }
}

/// Returns the configuration under which plans of both dialects are optimized and executed.
pub fn build_session_config(time_zone: &str) -> SessionConfig {
    let mut config = SessionConfig::new();
    let options = config.options_mut();
    options.execution.time_zone = time_zone.parse().ok();
    // Pushing field accesses down to the scan benefits only columnar files.
    options.optimizer.enable_leaf_expression_pushdown = false;
    config
}
