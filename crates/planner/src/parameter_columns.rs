//! Stops a caller from setting a table's parameter columns through a stored view or function.
//!
//! An equality on a parameter column selects what is read, so inside a body it could add rows that the body
//! hides. Sealing wraps each output column that derives from a parameter in a volatile identity function.
//! No filter or join key is pushed through that function, so a caller's condition can only remove rows.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, LogicalPlan, Operator, Projection, Volatility, cast, create_udf, lit,
};

use crate::expressions::{as_cast, as_function_call, build_column};
use crate::lineage::{ColumnSelector, find_source_column, has_selected_column, trace_columns};
use crate::predicate_defaults::resolve_defaults;

const IS_PARAMETER: ColumnSelector = |table, index| table.is_parameter_column(index);

/// Returns the names of the output columns of `body` that may derive from a parameter column.
pub fn list_parameter_columns(body: &LogicalPlan) -> Vec<String> {
    let columns = body.schema().fields().iter().zip(trace_columns(body, IS_PARAMETER));
    columns.filter(|(_, is_parameter)| *is_parameter).map(|(field, _)| field.name().clone()).collect()
}

/// Seals the parameter columns of `body`, except for those in `declared_names`. Also fixes the defaults that a
/// caller's predicate would otherwise override.
pub fn seal_parameter_columns(body: LogicalPlan, declared_names: &[String]) -> Result<LogicalPlan> {
    let body = resolve_defaults(body, declared_names)?;
    let mut sealed_names = list_parameter_columns(&body);
    sealed_names.retain(|name| !declared_names.contains(name));
    if sealed_names.is_empty() {
        return Ok(body);
    }
    let columns = body.schema().iter().enumerate().map(|(index, (qualifier, field))| {
        let column = build_column(body.schema(), index);
        match sealed_names.contains(field.name()) {
            true => seal_value(column, field.data_type()).alias_qualified(qualifier.cloned(), field.name()),
            false => column,
        }
    });
    Projection::try_new(columns.collect(), Arc::new(body)).map(LogicalPlan::Projection)
}

fn seal_value(value: Expr, data_type: &DataType) -> Expr {
    let identity = Arc::new(|arguments: &[ColumnarValue]| Ok(arguments[0].clone()));
    create_udf("sealed", vec![data_type.clone()], data_type.clone(), Volatility::Volatile, identity)
        .call(vec![value])
}

/// Rewrites `CAST(parameter AS type) = value`, which the binder produces for a time or an interval, as
/// `parameter = CAST(value AS STRING)`. Only an equality on the plain column sets a parameter.
pub(crate) fn uncast_parameter_equalities(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !has_selected_column(&plan, IS_PARAMETER) {
        return Ok(plan);
    }
    plan.transform_up_with_subqueries(|node| {
        if !matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
            return Ok(Transformed::no(node));
        }
        node.clone().map_expressions(|predicate| {
            predicate.transform_down(|term| {
                Ok(match uncast_equality(&node, &term) {
                    Some(equality) => Transformed::new(equality, true, TreeNodeRecursion::Jump),
                    None => Transformed::no(term),
                })
            })
        })
    })
    .data()
}

fn uncast_equality(node: &LogicalPlan, term: &Expr) -> Option<Expr> {
    let find_parameter = |operand: &Expr| {
        let column = unwrap_conversions(operand);
        let source = find_source_column(node, column).filter(|_| column != operand)?;
        let is_string = source.table.get_schema().field(source.index).data_type() == &DataType::Utf8;
        // A parameter that is already set echoes its own spelling of the value, so it must be compared by type.
        (is_string && source.table.is_parameter_column(source.index) && !source.has_predicate)
            .then(|| column.clone())
    };
    let to_string = |value: &Expr| {
        let interval = as_function_call(value, &["sort_key"]).and_then(<[Expr]>::first);
        cast(interval.unwrap_or(value).clone(), DataType::Utf8)
    };
    match term {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => [(left, right), (right, left)]
            .into_iter()
            .find_map(|(subject, value)| Some(find_parameter(subject)?.eq(to_string(value)))),
        Expr::InList(list) if !list.negated => {
            Some(find_parameter(&list.expr)?.in_list(list.list.iter().map(to_string).collect(), false))
        }
        _ => None,
    }
}

/// Strips the binder's conversions of a string, and the `CASE` by which it delays one that can fail.
fn unwrap_conversions(expr: &Expr) -> &Expr {
    let operand = match expr {
        Expr::ScalarFunction(call) if call.name().starts_with("cast_as_") || call.name() == "sort_key" => {
            call.args.first()
        }
        Expr::Case(case) if case.else_expr.is_none() && case.expr.as_deref() == Some(&lit(true)) => {
            match case.when_then_expr.as_slice() {
                [(_, value)] => Some(value.as_ref()),
                _ => None,
            }
        }
        _ => as_cast(expr).map(|(operand, _)| operand),
    };
    operand.map_or(expr, unwrap_conversions)
}
