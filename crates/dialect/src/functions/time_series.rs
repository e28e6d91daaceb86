//! Functions for time series: time windows, counter differences and time-weighted averages.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Float64Array, StructArray};
use arrow::datatypes::{
    DataType, Field, Fields, Float64Type, IntervalMonthDayNano, TimestampMicrosecondType,
};
use chrono::DateTime;
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;

use super::aggregate_call::AggregateCall;
use super::definition::{
    FunctionDefinition, Implementation, define_aggregate, define_common, define_function,
};
use crate::error::limit_err;
use crate::types::INTERVAL;
use crate::values::{ExprBuilder, Kernel, TypedExpr, build_out_of_range_error};

const MICROS_PER_SECOND: f64 = 1e6;
const MICROS_PER_DAY: i64 = 86_400_000_000;
/// Each row is copied once for each window that contains it.
const MAX_OVERLAPPING_WINDOWS: i64 = 10_000;

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common(
        "window(time, width, [slide], [offset])",
        "A struct with the `start` and `end` of each window that contains `time`, for GROUP BY. Windows start every `slide`, from 1970 in UTC plus `offset`.",
        build_time_window,
    ),
    define_function(
        "counter_diff(value, [start_time])",
        "The increase of a counter since its previous non-NULL value. NULL for the first value, and after a reset: a decrease, or a later `start_time`.",
        Implementation::Window(build_counter_diff),
    ),
    define_aggregate(
        "time_weight(method, time, value)",
        "A summary of the values between the first and the last `time`, for `average` and `integral`. `method` is `LOCF` or `Linear`.",
        build_time_weight,
    ),
    define_common(
        "average(summary)",
        "The time-weighted average of a `time_weight`. NULL if it spans no time.",
        |builder, args| {
            let fields = [
                get_summary_field(builder, &args[0], "integral")?,
                get_summary_field(builder, &args[0], "duration")?,
            ];
            Ok(Kernel::new("time_weighted_average", DataType::Float64).map_rows(&fields, |row| {
                Ok((row.get_float(1) > 0.0).then(|| row.get_float(0) / row.get_float(1)))
            }))
        },
    ),
    define_common(
        "integral(summary, [unit])",
        "The area under a `time_weight`, in values times `unit`: `microsecond`, `millisecond`, `second` (the default), `minute` or `hour`.",
        |builder, args| {
            let unit = args.get(1).map_or(Ok("second"), |unit| unit.require_constant_string("the unit"))?;
            let Some(micros) = super::time_unit::get_unit_micros(super::time_unit::parse_unit(unit)?) else {
                return plan_err!("the unit must be an hour or shorter, got '{unit}'");
            };
            let seconds = TypedExpr::from_literal(micros as f64 / MICROS_PER_SECOND);
            builder.build_arithmetic(
                &get_summary_field(builder, &args[0], "integral")?,
                Operator::Divide,
                &seconds,
            )
        },
    ),
];

/// Returns the length in microseconds of the constant `interval`, in which a day has 24 hours.
fn get_duration_micros(builder: &ExprBuilder, interval: &TypedExpr, parameter_name: &str) -> Result<i64> {
    match builder.build_cast(interval, &INTERVAL)?.evaluate_constant()? {
        Some(ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano {
            months: 0,
            days,
            nanoseconds,
        }))) => {
            let day_micros = MICROS_PER_DAY.checked_mul(days.into());
            day_micros
                .and_then(|micros| micros.checked_add(nanoseconds / 1000))
                .ok_or_else(build_out_of_range_error)
        }
        _ => plan_err!("{parameter_name} must be a constant interval without months"),
    }
}

fn build_time_window(builder: &ExprBuilder, args: &[TypedExpr]) -> Result<TypedExpr> {
    let slide_interval = args.get(2).unwrap_or(&args[1]);
    let width = get_duration_micros(builder, &args[1], "width")?;
    let slide = get_duration_micros(builder, slide_interval, "slide")?;
    let offset = args.get(3).map_or(Ok(0), |offset| get_duration_micros(builder, offset, "offset"))?;
    if !(1..=width).contains(&slide) || offset.unsigned_abs() >= slide.unsigned_abs() {
        return plan_err!("slide must be positive and at most width, and offset must be shorter than slide");
    }
    if width / slide > MAX_OVERLAPPING_WINDOWS {
        return limit_err!("width must be at most {MAX_OVERLAPPING_WINDOWS} times slide");
    }
    let origin = DateTime::from_timestamp_micros(offset).ok_or_else(build_out_of_range_error)?;
    let origin = TypedExpr::from_literal(origin.format("%F %T%.6fZ").to_string());
    let mut start = builder.build_function("date_bin", &[slide_interval.clone(), args[0].clone(), origin])?;
    let add_steps = |time: TypedExpr, step_count: TypedExpr, step_micros: i64| {
        Kernel::new("add_duration", time.data_type.clone()).map_rows(
            &[time, step_count, TypedExpr::from_literal(step_micros)],
            |row| {
                row.get_micros(0)
                    .checked_add(row.get_integer(1) * row.get_integer(2))
                    .map(Some)
                    .ok_or_else(build_out_of_range_error)
            },
        )
    };
    if slide < width {
        let time = builder.build_cast(&args[0], &start.data_type)?;
        let arguments = [time, start.clone(), TypedExpr::from_literal(width), TypedExpr::from_literal(slide)];
        let window_count = Kernel::new("count_windows", DataType::Int64).map_rows(&arguments, |row| {
            let remaining_micros = row.get_integer(2) - (row.get_micros(0) - row.get_micros(1));
            Ok(Some((remaining_micros - 1) / row.get_integer(3) + 1))
        });
        let indexes = builder.call_builtin("range", &[TypedExpr::from_literal(0i64), window_count])?;
        let index = TypedExpr::new(
            Expr::Unnest(Unnest { expr: Box::new(indexes.expr), outer: false }),
            DataType::Int64,
        );
        start = add_steps(start, index, -slide);
    }
    let end = add_steps(start.clone(), TypedExpr::from_literal(1i64), width);
    builder.call_builtin(
        "named_struct",
        &[TypedExpr::from_literal("start"), start, TypedExpr::from_literal("end"), end],
    )
}

fn build_counter_diff(builder: &ExprBuilder, call: AggregateCall) -> Result<TypedExpr> {
    if call.over.as_ref().is_none_or(|over| over.order.is_empty()) {
        return plan_err!("the window must have an ORDER BY");
    }
    let null = TypedExpr::new_null();
    let value = builder.coerce_to_number(&call.arguments[0])?;
    let is_negative = builder.build_comparison(&value, Operator::Lt, &TypedExpr::from_literal(0))?;
    let value = reject_rows(value, is_negative, "counter_diff: the counter value must not be negative");
    let get_previous = |value: TypedExpr| {
        builder.build_builtin_aggregate(
            "lag",
            AggregateCall { ignore_nulls: true, ..call.clone().with_arguments([value]) },
        )
    };
    let previous = get_previous(value.clone())?;
    let mut is_reset = builder.build_comparison(&value, Operator::Lt, &previous)?;
    if let Some(start_time) = call.arguments.get(1) {
        let start_time = builder.coerce_to_timestamp(start_time)?;
        // The struct keeps a NULL start time, so that only rows without a value are skipped.
        let row =
            builder.call_builtin("named_struct", &[TypedExpr::from_literal("time"), start_time.clone()])?;
        let previous_start_time = builder
            .access_field(&get_previous(builder.build_if(value.is_not_null(), row, &null)?)?, "time")?;
        let is_earlier = builder.build_comparison(&start_time, Operator::Lt, &previous_start_time)?;
        let is_later = builder.build_comparison(&start_time, Operator::Gt, &previous_start_time)?;
        let is_invalid = TypedExpr::new_boolean(is_earlier.expr.and(value.is_not_null().expr));
        is_reset.expr =
            is_reset
                .expr
                .or(reject_rows(is_later, is_invalid, "counter_diff: start_time must not decrease").expr);
    }
    builder.build_case(&[(is_reset, null)], &builder.build_arithmetic(&value, Operator::Minus, &previous)?)
}

/// Returns `value`, or fails with `message` if `is_invalid` is true in any row.
fn reject_rows(value: TypedExpr, is_invalid: TypedExpr, message: &'static str) -> TypedExpr {
    Kernel::new("reject_rows", value.data_type.clone()).with_captured_setting(message).map_arrays(
        &[value, is_invalid],
        move |arrays| {
            if arrays[1].as_boolean().true_count() > 0 {
                exec_err!("{message}")
            } else {
                Ok(Arc::clone(&arrays[0]))
            }
        },
    )
}

/// The integral is in values times seconds, and the duration in seconds.
fn build_summary_fields() -> Fields {
    ["integral", "duration"].map(|name| Field::new(name, DataType::Float64, true)).to_vec().into()
}

fn get_summary_field(builder: &ExprBuilder, summary: &TypedExpr, name: &str) -> Result<TypedExpr> {
    if summary.data_type != DataType::Struct(build_summary_fields()) {
        return plan_err!(
            "the argument must be a time_weight(...), got {}",
            builder.format_type(&summary.data_type)
        );
    }
    builder.access_field(summary, name)
}

fn build_time_weight(builder: &ExprBuilder, call: AggregateCall) -> Result<TypedExpr> {
    let method = call.arguments[0].require_constant_string("the method")?;
    let is_linear = match method.trim().to_lowercase().as_str() {
        "linear" | "trapezoidal" => true,
        "locf" => false,
        _ => return plan_err!("the method must be 'LOCF' or 'Linear', got '{method}'"),
    };
    let (time, value) =
        (builder.coerce_to_timestamp(&call.arguments[1])?, builder.coerce_to_float(&call.arguments[2])?);
    let call = call.with_filter(time.is_not_null()).with_filter(value.is_not_null());
    let point = builder.call_builtin(
        "named_struct",
        &[TypedExpr::from_literal("time"), time, TypedExpr::from_literal("value"), value],
    )?;
    let points = builder.build_builtin_aggregate("array_agg", call.with_arguments([point]))?;
    let name = if is_linear { "time_weight_linear" } else { "time_weight_locf" };
    Ok(Kernel::new(name, DataType::Struct(build_summary_fields())).map_arrays(&[points], move |arrays| {
        let summarize = |points: Option<Arc<dyn Array>>| integrate_points(points?.as_struct(), is_linear);
        let (integrals, durations): (Vec<_>, Vec<_>) =
            arrays[0].as_list::<i32>().iter().map(|points| summarize(points).unzip()).unzip();
        let (integrals, durations) = (Float64Array::from(integrals), Float64Array::from(durations));
        let nulls = integrals.nulls().cloned();
        Ok(Arc::new(StructArray::try_new(
            build_summary_fields(),
            vec![Arc::new(integrals), Arc::new(durations)],
            nulls,
        )?))
    }))
}

/// Returns the integral and the duration of unordered `points`, or `None` if there are none.
fn integrate_points(points: &StructArray, is_linear: bool) -> Option<(f64, f64)> {
    let times = points.column(0).as_primitive::<TimestampMicrosecondType>().values();
    let values = points.column(1).as_primitive::<Float64Type>().values();
    let points =
        times.iter().zip(values).sorted_by(|a, b| a.0.cmp(b.0).then(a.1.total_cmp(b.1))).collect_vec();
    let get_seconds = |start: i64, end: i64| (end - start) as f64 / MICROS_PER_SECOND;
    let duration = get_seconds(*points.first()?.0, *points.last()?.0);
    let areas = points.into_iter().tuple_windows().map(|((&start, &first), (&end, &second))| {
        get_seconds(start, end) * if is_linear { first.midpoint(second) } else { first }
    });
    Some((areas.fold(0.0, |sum, area| sum + area), duration))
}
