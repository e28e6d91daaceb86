//! Spark's cast of an interval to a number, which counts the last field of the interval's type.
//!
//! Arrow has one interval type. So after binding, [`resolve_interval_units`] traces each operand of such a
//! cast to its origin: a difference of timestamps is in seconds, and a difference of dates is in days.

use std::slice::from_ref;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::interval::get_day_time_nanos;
use super::interval_input::IntervalUnit;
use super::kernel::get_kernel_state;
use super::temporal_arithmetic::{DATES_BETWEEN, TIMES_BETWEEN};
use super::{ExprBuilder, Kernel, TypedExpr};

const UNKNOWN_UNIT_MESSAGE: &str = "cannot cast this interval to a number, because its unit is unknown: \
                                    use extract(epoch FROM value) for its seconds";
/// Functions whose result has the unit of their first argument.
const UNIT_PRESERVING_FUNCTIONS: [&str; 4] = ["first_value", "last_value", "lag", "lead"];
/// Functions whose result is in seconds if their first argument is.
const SECOND_PRESERVING_FUNCTIONS: [&str; 12] = [
    "add_intervals",
    "subtract_intervals",
    "negate_interval",
    "abs_interval",
    "checked_multiply",
    "checked_divide",
    "coalesce",
    "interval_of_fields",
    "interval_months",
    "interval_percentile",
    "array_agg",
    "sum",
];

type UnitCell = OnceLock<IntervalUnit>;

impl ExprBuilder {
    /// Casts `interval` to the numeric type `to`. Without `unit`, [`resolve_interval_units`] must find it.
    pub fn build_interval_length(
        &self,
        interval: &TypedExpr,
        unit: Option<IntervalUnit>,
        to: &DataType,
    ) -> Result<TypedExpr> {
        let cell = Arc::new(unit.map_or_else(UnitCell::new, UnitCell::from));
        let kernel =
            Kernel::new("interval_length", DataType::Utf8).with_captured_setting(format!("{unit:?}"));
        let length =
            kernel.with_state(cell.clone()).map_rows(from_ref(interval), move |row| match cell.get() {
                Some(unit) => Ok(Some(format_length(row.get_interval(0), *unit))),
                None => exec_err!("{UNKNOWN_UNIT_MESSAGE}"),
            });
        self.build_cast(&self.build_cast(&length, &DataType::Decimal128(20, 6))?, to)
    }
}

/// Returns the number of `unit` in `interval`. Only seconds have a fraction.
fn format_length(interval: IntervalMonthDayNano, unit: IntervalUnit) -> String {
    let micros = get_day_time_nanos(interval) / 1000;
    match unit.get_length() {
        (months @ 1.., ..) => (i64::from(interval.months) / months).to_string(),
        (_, 1.., _) => (micros / 86_400_000_000).to_string(),
        (.., length @ 60_000_000..) => (micros / i128::from(length)).to_string(),
        _ => format!(
            "{}{}.{:06}",
            if micros < 0 { "-" } else { "" },
            micros.abs() / 1_000_000,
            micros.abs() % 1_000_000
        ),
    }
}

/// Sets the unit of every cast of an interval to a number in `plan`.
pub(crate) fn resolve_interval_units(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Some((cell, [operand])) = get_kernel_state::<UnitCell>(expr)
                    && cell.get().is_none()
                {
                    let Some(unit) = trace_unit(operand, &node.inputs()) else {
                        return plan_err!("{UNKNOWN_UNIT_MESSAGE}");
                    };
                    cell.get_or_init(|| unit);
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })
    .map(drop)
}

/// Returns the unit of `expr`, whose columns are those of `inputs`.
fn trace_unit(expr: &Expr, inputs: &[&LogicalPlan]) -> Option<IntervalUnit> {
    let (name, arguments) = match expr {
        Expr::Alias(alias) => return trace_unit(&alias.expr, inputs),
        Expr::Column(column) => {
            let find =
                |input: &&LogicalPlan| trace_column(input, input.schema().maybe_index_of_column(column)?);
            return inputs.iter().find_map(find);
        }
        Expr::ScalarSubquery(query) => return trace_column(&query.subquery, 0),
        Expr::Case(case) => {
            let mut results = case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr);
            return results
                .find_map(|result| trace_unit(result, inputs).filter(|unit| *unit == IntervalUnit::Second));
        }
        Expr::ScalarFunction(call) => (call.name(), &call.args),
        Expr::AggregateFunction(call) => (call.func.name(), &call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &call.params.args),
        _ => return None,
    };
    match name {
        TIMES_BETWEEN => Some(IntervalUnit::Second),
        DATES_BETWEEN => Some(IntervalUnit::Day),
        _ if UNIT_PRESERVING_FUNCTIONS.contains(&name) && arguments.len() < 3 => {
            trace_unit(arguments.first()?, inputs)
        }
        _ if SECOND_PRESERVING_FUNCTIONS.contains(&name) => {
            trace_unit(arguments.first()?, inputs).filter(|unit| *unit == IntervalUnit::Second)
        }
        _ => None,
    }
}

/// Returns the unit of the output column `index` of `plan`.
fn trace_column(plan: &LogicalPlan, index: usize) -> Option<IntervalUnit> {
    let inputs = plan.inputs();
    let column = Expr::Column(plan.schema().qualified_field(index).into());
    let trace_named = |exprs: &[Expr]| {
        let expr =
            exprs.iter().find(|expr| expr.schema_name().to_string() == *plan.schema().field(index).name());
        trace_unit(expr.unwrap_or(&column), &inputs)
    };
    match plan {
        LogicalPlan::Projection(projection) => trace_unit(&projection.expr[index], &inputs),
        LogicalPlan::Aggregate(aggregate) => {
            trace_named(&[&aggregate.group_expr[..], &aggregate.aggr_expr].concat())
        }
        LogicalPlan::Window(window) => trace_named(&window.window_expr),
        LogicalPlan::SubqueryAlias(alias) => trace_column(&alias.input, index),
        LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
            inputs.iter().map(|input| trace_column(input, index)).reduce(|a, b| a.filter(|_| a == b))?
        }
        _ => trace_unit(&column, &inputs),
    }
}
