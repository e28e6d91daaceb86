//! Turns a join's bounds on the timestamp into parameters of the scan.
//!
//! ```text
//!   before:  Join d.t <= e.t          after:  Join d.t <= e.t AND d.bound = e.t
//!              Events e                         Events e
//!              Datapoints d                     Datapoints d: the newest point up to each bound
//! ```
//! The scan applies its pushdown to the range of each distinct bound, and its rows echo that bound. So n events take
//! n lookups or summaries, and the join is a hash join.

use std::any::Any;

use arrow::datatypes::{DataType, TimeUnit};
use cdfsql_planner::expressions::{find_helper_column, generate_unique_name, is_bound_by_schema};
use cdfsql_planner::is_lateral_input;
use cdfsql_planner::lineage::find_source_column;
use datafusion::common::{Column, JoinType, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, Operator, cast,
};

use super::tables::{ColumnKind, Parameter, SeriesColumn, SeriesSource};

/// A join condition `subject operator value`, whose value is from the other input.
pub(super) struct JoinBound {
    pub(super) subject: Expr,
    operator: Operator,
    value: Expr,
    /// The scan's column that echoes the value, in microseconds.
    pub(super) column_name: String,
}

impl JoinBound {
    pub(super) fn build_column(&self, index: usize) -> SeriesColumn {
        let is_lower = matches!(self.operator, Operator::Gt | Operator::GtEq);
        let is_strict = matches!(self.operator, Operator::Gt | Operator::Lt);
        let kind = ColumnKind::Parameter(Parameter::Bound { index, is_lower, is_strict });
        SeriesColumn { name: self.column_name.clone(), kind }
    }
}

/// Returns the conditions of `join`, which is `plan`, that bound a time of the input at `input_index`, and the others.
pub(super) fn split_join_condition(
    plan: &LogicalPlan,
    join: &Join,
    input_index: usize,
) -> (Vec<JoinBound>, Vec<Expr>) {
    let (input, other) = if input_index == 0 { (&join.left, &join.right) } else { (&join.right, &join.left) };
    let as_bound = |term: &Expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { return None };
        let (subject, operator, value) = if is_bound_by_schema(left, input.schema()) {
            (left, *op, right)
        } else {
            (right, op.swap()?, left)
        };
        let is_bound = matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
            && is_bound_by_schema(subject, input.schema())
            && is_bound_by_schema(value, other.schema())
            && matches!(value.get_type(other.schema()), Ok(DataType::Timestamp(TimeUnit::Microsecond, _)))
            && !term.is_volatile()
            && can_read_other_first(plan, join, input_index);
        is_bound.then(|| JoinBound {
            subject: subject.as_ref().clone(),
            operator,
            value: value.as_ref().clone(),
            column_name: generate_unique_name("bound"),
        })
    };
    let mut bounds = Vec::new();
    let mut conditions: Vec<_> =
        join.on.iter().flat_map(|(left, right)| [left.clone(), right.clone()]).collect();
    for term in join.filter.iter().flat_map(split_conjunction) {
        match as_bound(term) {
            Some(bound) => bounds.push(bound),
            None => conditions.push(term.clone()),
        }
    }
    (bounds, conditions)
}

/// Returns whether the other input can be read first, and its keys sent to the input at `input_index`.
fn can_read_other_first(plan: &LogicalPlan, join: &Join, input_index: usize) -> bool {
    let (input, other) = if input_index == 0 { (&join.left, &join.right) } else { (&join.right, &join.left) };
    let selects_series = |column: &Column| {
        find_source_column(plan, &Expr::Column(column.clone())).is_some_and(|source| {
            let table: &dyn Any = source.table.as_ref();
            table
                .downcast_ref::<SeriesSource>()
                .is_some_and(|series| series.columns[source.index].kind.is_per_read())
                || source.table.is_parameter_column(source.index)
        })
    };
    let needs_input = || {
        let conditions = plan.expressions();
        let mut columns = conditions.iter().flat_map(Expr::column_refs);
        is_lateral_input(other, input.schema())
            || columns.any(|column| other.schema().has_column(column) && selects_series(column))
    };
    match (join.join_type, input_index) {
        _ if join.null_aware => false,
        (JoinType::Left | JoinType::LeftAnti | JoinType::LeftMark, 1) => true,
        (JoinType::Inner, _) | (JoinType::LeftSemi, 1) => !needs_input(),
        _ => false,
    }
}

/// Adds an equality for each of `bounds` to the join `plan`, and removes their columns from its output.
pub(super) fn add_bound_equalities(plan: LogicalPlan, bounds: &[&JoinBound]) -> Result<LogicalPlan> {
    let mut join = match plan {
        LogicalPlan::Join(join) if !bounds.is_empty() => join,
        other => return Ok(other),
    };
    for bound in bounds {
        let column = find_helper_column(join.left.schema(), &bound.column_name)
            .or_else(|_| find_helper_column(join.right.schema(), &bound.column_name))?;
        let equality = column.eq(cast(bound.value.clone(), DataType::Int64));
        join.filter = join.filter.take().into_iter().chain([equality]).reduce(Expr::and);
    }
    let is_output = |column: &Column| bounds.iter().all(|bound| bound.column_name != column.name);
    let columns: Vec<_> = join.schema.columns().into_iter().filter(is_output).map(Expr::Column).collect();
    LogicalPlanBuilder::from(LogicalPlan::Join(join)).project(columns)?.build()
}
