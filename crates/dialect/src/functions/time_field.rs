//! Fields of times and intervals. Times use DataFusion's `date_part`, which the planner can push down.

use std::slice::from_ref;

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::Operator;

use super::definition::{FunctionDefinition, define_common, define_databricks, define_postgres};
use super::time_unit::{UNITS, normalize_unit_name};
use crate::types::{INTERVAL, LOCAL_TIMESTAMP};
use crate::values::{
    ExprBuilder, JULIAN_DAY_OF_EPOCH, Kernel, TypedExpr, build_out_of_range_error, to_seconds,
};

const DATE_PART_FIELDS: [&str; 5] = ["epoch", "dow", "isodow", "doy", "isoyear"];

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_databricks(
        "extract date_part datepart(field, value)",
        "A field of a date, a timestamp or an interval.",
        build_extract,
    ),
    define_postgres(
        "date_part(field, value)",
        "A field of a date, a timestamp or an interval, as a double.",
        |builder, args| builder.coerce_to_float(&build_extract(builder, args)?),
    ),
    define_postgres(
        "extract(field, value)",
        "A field of a date, a timestamp or an interval.",
        |builder, args| {
            let part = build_extract(builder, args)?;
            if part.data_type.is_integer() {
                builder.build_cast(&part, &DataType::Decimal128(10, 0))
            } else {
                Ok(part)
            }
        },
    ),
    define_common("year(date)", "The year.", |builder, args| build_date_part(builder, "year", &args[0])),
    define_common("quarter(date)", "The quarter, from 1 to 4.", |builder, args| {
        build_date_part(builder, "quarter", &args[0])
    }),
    define_common("month(date)", "The month, from 1 to 12.", |builder, args| {
        build_date_part(builder, "month", &args[0])
    }),
    define_common("weekofyear(date)", "The ISO week number.", |builder, args| {
        build_date_part(builder, "week", &args[0])
    }),
    define_common("day dayofmonth(date)", "The day of the month.", |builder, args| {
        build_date_part(builder, "day", &args[0])
    }),
    define_common("dayofyear(date)", "The day of the year.", |builder, args| {
        build_date_part(builder, "doy", &args[0])
    }),
    define_common("dayofweek(date)", "1 for Sunday to 7 for Saturday.", |builder, args| {
        builder.build_arithmetic(
            &build_date_part(builder, "dow", &args[0])?,
            Operator::Plus,
            &TypedExpr::from_literal(1),
        )
    }),
    define_common("weekday(date)", "0 for Monday to 6 for Sunday.", |builder, args| {
        builder.build_arithmetic(
            &build_date_part(builder, "isodow", &args[0])?,
            Operator::Minus,
            &TypedExpr::from_literal(1),
        )
    }),
    define_common("hour(time)", "The hour.", |builder, args| build_date_part(builder, "hour", &args[0])),
    define_common("minute(time)", "The minute.", |builder, args| {
        build_date_part(builder, "minute", &args[0])
    }),
    define_common("second(time)", "The whole seconds.", |builder, args| {
        build_date_part(builder, "second", &args[0])
    }),
];

pub(super) fn build_date_part(builder: &ExprBuilder, field: &str, time: &TypedExpr) -> Result<TypedExpr> {
    let time = if time.data_type.is_temporal() { time.clone() } else { builder.coerce_to_timestamp(time)? };
    builder.call_builtin("date_part", &[TypedExpr::from_literal(field), time])
}

fn build_extract(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    if arguments[0].data_type.is_null() {
        return builder.coerce_to_float(&arguments[0]);
    }
    let (input, time) = (arguments[0].require_constant_string("the field")?, &arguments[1]);
    let field = normalize_unit_name(input);
    let build_field = |field: &str| match time.data_type {
        INTERVAL => build_interval_field(field, time),
        _ => build_date_part(builder, field, time),
    };
    let apply = |value: TypedExpr, operator, operand: ScalarValue| {
        builder.build_arithmetic(&value, operator, &TypedExpr::from_literal(operand))
    };
    let count_periods = |length: i32, offset: i32| {
        builder.build_function(
            "div",
            &[apply(build_field("year")?, Operator::Plus, offset.into())?, TypedExpr::from_literal(length)],
        )
    };
    match field.as_str() {
        "second" => {
            let seconds = apply(
                build_field("microsecond")?,
                Operator::Divide,
                ScalarValue::Decimal128(Some(1_000_000), 7, 0),
            )?;
            builder.build_cast(&seconds, &DataType::Decimal128(8, 6))
        }
        "millisecond" => apply(build_field("microsecond")?, Operator::Divide, 1000.0.into()),
        _ if time.data_type == INTERVAL => build_field(&field),
        "decade" => count_periods(10, 0),
        "century" => count_periods(100, 99),
        "millennium" => count_periods(1000, 999),
        "dow" if builder.is_databricks() => builder.build_function("dayofweek", from_ref(time)),
        "julian" => {
            let seconds = build_date_part(builder, "epoch", &builder.coerce_to(time, &LOCAL_TIMESTAMP)?)?;
            apply(
                apply(seconds, Operator::Divide, 86_400.0.into())?,
                Operator::Plus,
                JULIAN_DAY_OF_EPOCH.into(),
            )
        }
        "timezone" | "timezone_hour" | "timezone_minute" | "timezone_h" | "timezone_m"
            if time.data_type != LOCAL_TIMESTAMP =>
        {
            let time = builder.coerce_to_instant(time)?;
            let rules = builder.get_zone_rules(&time.data_type);
            Ok(builder.create_kernel(&field, DataType::Int32).map_rows(&[time], move |row| {
                let offset =
                    rules.get_offset_seconds(row.get_micros(0)).ok_or_else(build_out_of_range_error)?;
                Ok(Some(if field == "timezone" {
                    offset
                } else if field.contains("_h") {
                    offset / 3600
                } else {
                    offset / 60 % 60
                }))
            }))
        }
        field if UNITS.contains(&field) || DATE_PART_FIELDS.contains(&field) => build_field(field),
        _ => plan_err!(
            "the field '{input}' is not one of {}, {}, julian, timezone",
            UNITS.join(", "),
            DATE_PART_FIELDS.join(", ")
        ),
    }
}

fn build_interval_field(field: &str, interval: &TypedExpr) -> Result<TypedExpr> {
    let read: fn(IntervalMonthDayNano) -> i64 = match field {
        // A whole year counts as 365.25 days, and other months as 30.
        "epoch" => {
            return Ok(Kernel::new("interval_epoch", DataType::Float64).map_rows(
                from_ref(interval),
                |row| {
                    Ok(Some(
                        to_seconds(row.get_interval(0))
                            + f64::from(row.get_interval(0).months / 12) * 5.25 * 86_400.0,
                    ))
                },
            ));
        }
        "millennium" => |interval| (interval.months / 12_000).into(),
        "century" => |interval| (interval.months / 1200).into(),
        "decade" => |interval| (interval.months / 120).into(),
        "year" => |interval| (interval.months / 12).into(),
        "quarter" => |interval| (interval.months % 12 / 3 + 1).into(),
        "month" => |interval| (interval.months % 12).into(),
        "day" => |interval| interval.days.into(),
        "hour" => |interval| interval.nanoseconds / 3_600_000_000_000,
        "minute" => |interval| interval.nanoseconds / 60_000_000_000 % 60,
        "microsecond" => |interval| interval.nanoseconds / 1000 % 60_000_000,
        _ => return plan_err!("an interval has no field {field}"),
    };
    Ok(Kernel::new(&format!("interval_{field}_field"), DataType::Int32)
        .map_rows(from_ref(interval), move |row| Ok(Some(read(row.get_interval(0))))))
}
