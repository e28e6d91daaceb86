//! Recognizes the expressions that never decrease as one column increases.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Schema};
use chrono::NaiveDateTime;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, col};
use itertools::Itertools;

use crate::expressions::{as_cast, as_literal, as_string, evaluate_to_array, find_column_index};
use crate::time_shift::as_time_shift;

/// Local times whose fields all differ: one needs padding in each field, and the other has a 24-hour time.
const FORMAT_PROBES: [&str; 2] = ["20010203040506", "20131122154657"];

/// The column of which an expression is a non-decreasing function.
#[derive(Clone, Copy)]
pub(crate) struct MonotonicColumn {
    pub(crate) index: usize,
    /// The expression can decrease for a few hours when clocks go back.
    pub(crate) follows_local_clock: bool,
}

pub(crate) fn find_monotonic_column(
    expr: &Expr,
    schema: &DFSchema,
    state: &SessionState,
) -> Option<MonotonicColumn> {
    if let Some(index) = find_column_index(expr, schema) {
        return Some(MonotonicColumn { index, follows_local_clock: false });
    }
    let (operand, follows_local_clock) = match (as_time_shift(expr, schema), expr) {
        (Some(shift), _) => (shift.operand, shift.zone.is_some()),
        (_, Expr::ScalarFunction(call)) if call.name() == "date_format" => {
            (find_sortable_format_operand(call, schema, state)?, true)
        }
        _ => (find_monotonic_operand(expr, schema)?, false),
    };
    let column = find_monotonic_column(operand, schema, state)?;
    Some(MonotonicColumn { follows_local_clock: column.follows_local_clock || follows_local_clock, ..column })
}

fn find_monotonic_operand<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<&'a Expr> {
    let is_time = |data_type: &DataType| matches!(data_type, DataType::Timestamp(..) | DataType::Date32);
    let are_literals = |arguments: &[Expr]| arguments.iter().all(|argument| as_literal(argument).is_some());
    if let Some((operand, to)) = as_cast(expr) {
        let from = operand.get_type(schema).ok()?;
        return ((from.is_numeric() && to.is_numeric()) || (is_time(&from) && is_time(to)))
            .then_some(operand);
    }
    let call = match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if expr.get_type(schema).ok()?.is_floating() => {
            return find_arithmetic_operand(left, *op, right);
        }
        Expr::ScalarFunction(call) => call,
        _ => return None,
    };
    match (call.name(), call.args.as_slice()) {
        ("date_part", [part, operand]) => {
            let part = as_string(as_literal(part)?)?;
            ["year", "epoch"].iter().any(|name| part.eq_ignore_ascii_case(name)).then_some(operand)
        }
        ("date_trunc" | "date_bin" | "time_bucket", [size, operand, origin @ ..]) => {
            (as_literal(size).is_some() && are_literals(origin)).then_some(operand)
        }
        ("floor" | "to_unixtime" | "unix_millis" | "unix_micros", [operand]) => Some(operand),
        ("checked_add" | "date_add", [left, right]) => find_arithmetic_operand(left, Operator::Plus, right),
        ("checked_subtract", [left, right]) => find_arithmetic_operand(left, Operator::Minus, right),
        ("checked_multiply", [left, right]) => find_arithmetic_operand(left, Operator::Multiply, right),
        (name, [operand]) if name.starts_with("cast_as_") => {
            let (from, to) = (operand.get_type(schema).ok()?, expr.get_type(schema).ok()?);
            let is_wide_number = matches!(to, DataType::Int64 | DataType::Float64);
            let is_date_conversion = from == DataType::Date32 && is_time(&to);
            (is_date_conversion || (is_wide_number && (is_time(&from) || from.is_numeric())))
                .then_some(operand)
        }
        _ => None,
    }
}

fn find_arithmetic_operand<'a>(left: &'a Expr, op: Operator, right: &'a Expr) -> Option<&'a Expr> {
    let (operand, constant) = match (as_literal(left), op) {
        (Some(constant), Operator::Plus | Operator::Multiply) => (right, constant),
        _ => (left, as_literal(right)?),
    };
    let ScalarValue::Float64(Some(constant)) = constant.cast_to(&DataType::Float64).ok()? else {
        return None;
    };
    let is_increasing = match op {
        Operator::Plus | Operator::Minus => true,
        Operator::Multiply | Operator::Divide => constant > 0.0,
        _ => false,
    };
    (is_increasing && constant.is_finite()).then_some(operand)
}

/// Returns the time that `call` formats, if its pattern sorts as times do, like `yyyy-MM-dd HH`. Each dialect has
/// its own pattern letters, so the pattern is judged by its output.
fn find_sortable_format_operand<'a>(
    call: &'a ScalarFunction,
    schema: &DFSchema,
    state: &SessionState,
) -> Option<&'a Expr> {
    let [operand, pattern @ Expr::Literal(..)] = call.args.as_slice() else { return None };
    let DataType::Timestamp(_, zone_name) = operand.get_type(schema).ok()? else { return None };
    let zone: Tz = zone_name.as_deref().unwrap_or("UTC").parse().ok()?;
    let to_micros = |digits| {
        let local = NaiveDateTime::parse_from_str(digits, "%Y%m%d%H%M%S").ok()?;
        Some(local.and_local_timezone(zone).single()?.timestamp_micros())
    };
    let times =
        TimestampMicrosecondArray::from_iter(FORMAT_PROBES.map(to_micros)).with_timezone_opt(zone_name);
    let field = Field::new("time", operand.get_type(schema).ok()?, true);
    let batch = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(times)]).ok()?;
    let format = call.func.call(vec![col("time"), pattern.clone()]);
    let compiled = state.create_physical_expr(format, &DFSchema::try_from(batch.schema()).ok()?).ok()?;
    let outputs = evaluate_to_array(&compiled, &batch).ok()?;
    let outputs: Vec<&str> = outputs.as_string_opt::<i32>()?.iter().collect::<Option<_>>()?;
    let has_leading_fields = outputs.iter().zip(FORMAT_PROBES).all(|(output, digits)| {
        let found: String = output.matches(|letter: char| letter.is_ascii_digit()).collect();
        found.len() >= 4 && found.len().is_multiple_of(2) && digits.starts_with(&found)
    });
    // Any letter but ISO 8601's separator could be part of a name that varies.
    let has_only_separators =
        outputs.iter().all(|output| output.chars().all(|letter| letter == 'T' || !letter.is_alphabetic()));
    let has_one_layout =
        outputs.iter().map(|output| output.replace(|letter: char| letter.is_ascii_digit(), "0")).all_equal();
    (has_leading_fields && has_only_separators && has_one_layout).then_some(operand)
}
