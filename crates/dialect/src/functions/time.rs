//! The current time, epoch conversions, and date and time arithmetic.

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::{Datelike, NaiveDateTime, TimeDelta};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;

use super::definition::{
    FunctionDefinition, define_common, define_databricks, define_postgres, expose_spark,
};
use super::time_field::build_date_part;
use super::time_unit::{get_month_index, get_unit_micros, parse_unit};
use crate::Dialect;
use crate::types::{INTERVAL, LOCAL_TIMESTAMP, TIME};
use crate::values::{ExprBuilder, Kernel, TimeZoneRules, TypedExpr, build_out_of_range_error, check_year};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common(
        "now current_timestamp getdate transaction_timestamp statement_timestamp clock_timestamp()",
        "The time at which the statement started.",
        |builder, _| build_now(builder),
    ),
    define_common("current_date curdate()", "Today's date in the session time zone.", |builder, _| {
        builder.coerce_to_date(&build_now(builder)?)
    }),
    define_common("localtimestamp()", "`now()` without a time zone.", |builder, _| {
        builder.build_cast(&build_now(builder)?, &LOCAL_TIMESTAMP)
    }),
    define_postgres("current_time localtime()", "The time of day in the session time zone.", |builder, _| {
        builder.build_cast(&to_local_timestamp(builder, &build_now(builder)?)?, &TIME)
    }),
    define_common("date to_date(value)", "Casts to a date.", |builder, args| {
        builder.build_cast(&args[0], &DataType::Date32)
    }),
    define_common("try_to_date(value)", "Casts to a date, or gives NULL.", |builder, args| {
        builder.build_try_cast(&args[0], &DataType::Date32)
    }),
    define_common(
        "timestamp to_timestamp to_timestamp_ltz timestamp_seconds(value)",
        "Casts a string, a date or seconds since 1970 to a timestamp.",
        |builder, args| {
            let zoned = builder.get_timestamp_type();
            // PostgreSQL rounds seconds to microseconds, where Spark's cast truncates.
            let is_rounded = !builder.is_databricks() && args[0].data_type.is_floating();
            let value = if is_rounded {
                builder.build_cast(&args[0], &DataType::Decimal128(18, 6))?
            } else {
                args[0].clone()
            };
            builder.with_dialect(Dialect::Databricks).build_cast(&value, &zoned)
        },
    ),
    define_common("try_to_timestamp(value)", "Casts to a timestamp, or gives NULL.", |builder, args| {
        builder.build_try_cast(&args[0], &builder.get_timestamp_type())
    }),
    define_common("to_timestamp_ntz(value)", "Casts to a timestamp without a time zone.", |builder, args| {
        builder.build_cast(&args[0], &LOCAL_TIMESTAMP)
    }),
    define_common(
        "timestamp_millis(milliseconds)",
        "The timestamp `milliseconds` after 1970.",
        |builder, args| build_from_epoch_count(builder, &args[0], 1000),
    ),
    define_common(
        "timestamp_micros(microseconds)",
        "The timestamp `microseconds` after 1970.",
        |builder, args| build_from_epoch_count(builder, &args[0], 1),
    ),
    define_common("unix_timestamp()", "`now()` in seconds since 1970.", |builder, _| {
        builder.build_function("unix_timestamp", &[build_now(builder)?])
    }),
    define_common(
        "unix_timestamp to_unix_timestamp unix_seconds(time)",
        "The seconds since 1970.",
        |builder, args| {
            builder.coerce_to_integer(&builder.call_builtin(
                "floor",
                &[build_date_part(builder, "epoch", &builder.coerce_to_instant(&args[0])?)?],
            )?)
        },
    ),
    define_common("unix_millis(time)", "The milliseconds since 1970.", |builder, args| {
        build_to_epoch_count(builder, "unix_millis", &args[0], 1000)
    }),
    define_common("unix_micros(time)", "The microseconds since 1970.", |builder, args| {
        build_to_epoch_count(builder, "unix_micros", &args[0], 1)
    }),
    define_common("date_from_unix_date(days)", "The date `days` after 1970-01-01.", |builder, args| {
        add_days(builder, &TypedExpr::from_literal(ScalarValue::Date32(Some(0))), Operator::Plus, &args[0])
    }),
    define_databricks("date_add dateadd(date, days)", "`date` plus `days`.", |builder, args| {
        add_days(builder, &args[0], Operator::Plus, &args[1])
    }),
    define_databricks("date_sub(date, days)", "`date` minus `days`.", |builder, args| {
        add_days(builder, &args[0], Operator::Minus, &args[1])
    }),
    define_common(
        "date_add dateadd timestampadd(unit, count, time)",
        "`time` plus `count` of `unit`.",
        |builder, args| {
            let time = builder.coerce_to_timestamp(&args[2])?;
            let Some(length) = get_unit_micros(parse_unit(args[0].require_constant_string("the unit")?)?)
            else {
                return builder.add_interval(&time, &build_interval(builder, &args[0], &args[1])?);
            };
            // Hours and shorter units are elapsed time, even if they add up to days.
            let kernel = Kernel::new("add_elapsed", time.data_type.clone());
            Ok(kernel.map_rows(
                &[time, builder.coerce_to_integer(&args[1])?, TypedExpr::from_literal(length)],
                |row| {
                    let sum = row
                        .get_integer(1)
                        .checked_mul(row.get_integer(2))
                        .and_then(|micros| micros.checked_add(row.get_micros(0)));
                    sum.filter(|micros| to_naive_datetime(*micros).is_ok())
                        .ok_or_else(build_out_of_range_error)
                        .map(Some)
                },
            ))
        },
    ),
    define_common("add_months(date, months)", "`date` plus `months`.", |builder, args| {
        builder.coerce_to_date(&builder.add_interval(
            &builder.build_cast(&builder.coerce_to_date(&args[0])?, &LOCAL_TIMESTAMP)?,
            &build_interval(builder, &TypedExpr::from_literal("month"), &args[1])?,
        )?)
    }),
    define_common("datediff date_diff(end, start)", "The days from `start` to `end`.", |builder, args| {
        builder.build_days_between(&args[0], &args[1])
    }),
    define_common(
        "datediff date_diff timestampdiff timediff(unit, start, end)",
        "The complete units from `start` to `end`.",
        build_timestamp_diff,
    ),
    define_common(
        "months_between(end, start, [round])",
        "The months from `start` to `end`, with a fraction.",
        |builder, args| {
            let months = Kernel::new("months_between", DataType::Float64).map_rows(
                &[to_local_timestamp(builder, &args[0])?, to_local_timestamp(builder, &args[1])?],
                |row| {
                    Ok(Some(compute_months_between(
                        to_naive_datetime(row.get_micros(0))?,
                        to_naive_datetime(row.get_micros(1))?,
                    )))
                },
            );
            let rounded = builder.build_function("round", &[months.clone(), TypedExpr::from_literal(8)])?;
            match args.get(2) {
                Some(round_off) => builder.build_if(round_off.clone(), rounded, &months),
                None => Ok(rounded),
            }
        },
    ),
    define_postgres("age(time)", "The interval from `time` to today's midnight.", |builder, args| {
        builder.build_function("age", &[builder.build_function("current_date", &[])?, args[0].clone()])
    }),
    define_postgres(
        "age(end, start)",
        "The interval from `start` to `end` in years, months, days and time.",
        |builder, args| {
            Ok(Kernel::new("age", INTERVAL).map_rows(
                &[to_local_timestamp(builder, &args[0])?, to_local_timestamp(builder, &args[1])?],
                |row| {
                    compute_age(to_naive_datetime(row.get_micros(0))?, to_naive_datetime(row.get_micros(1))?)
                        .ok_or_else(build_out_of_range_error)
                        .map(Some)
                },
            ))
        },
    ),
    define_common("last_day(date)", "The last day of the month.", |builder, args| {
        builder.call_spark("last_day", &[builder.coerce_to_date(&args[0])?])
    }),
    define_common(
        "next_day(date, weekday)",
        "The first later date that is the named `weekday`.",
        |builder, args| {
            builder.call_spark(
                "next_day",
                &[builder.coerce_to_date(&args[0])?, builder.coerce_to_string(&args[1])?],
            )
        },
    ),
    expose_spark("unix_date(date)", "The days since 1970-01-01."),
    define_databricks(
        "time_diff(unit, start, end)",
        "The complete units between two times of day.",
        |builder, args| {
            let to_timestamp = |time: &TypedExpr| {
                builder.build_function(
                    "make_timestamp_ntz",
                    &[TypedExpr::from_literal("1970-01-01"), time.clone()],
                )
            };
            build_timestamp_diff(
                builder,
                &[args[0].clone(), to_timestamp(&args[1])?, to_timestamp(&args[2])?],
            )
        },
    ),
    define_postgres("isfinite(value)", "True for every date, timestamp and interval.", |builder, args| {
        builder.build_if(args[0].is_not_null(), TypedExpr::from_literal(true), &TypedExpr::new_null())
    }),
];

fn build_now(builder: &ExprBuilder) -> Result<TypedExpr> {
    let mut options = datafusion::config::ConfigOptions::new();
    options.execution.time_zone = Some(builder.zone.parse()?);
    builder.call_udf(&datafusion::functions::datetime::now(&options), &[])
}

fn to_local_timestamp(builder: &ExprBuilder, time: &TypedExpr) -> Result<TypedExpr> {
    builder.build_cast(&builder.coerce_to_timestamp(time)?, &LOCAL_TIMESTAMP)
}

fn to_naive_datetime(micros: i64) -> Result<NaiveDateTime> {
    TimeZoneRules::new(None).to_local(micros).and_then(check_year).ok_or_else(build_out_of_range_error)
}

/// PostgreSQL subtracts field by field, and borrows the length of the earlier time's month.
fn compute_age(end: NaiveDateTime, start: NaiveDateTime) -> Option<IntervalMonthDayNano> {
    if end < start {
        return compute_age(start, end)?.checked_neg();
    }
    let mut months = i32::try_from(get_month_index(end) - get_month_index(start)).ok()?;
    let (mut days, mut time) = (end.day() as i32 - start.day() as i32, end.time() - start.time());
    if end.time() < start.time() {
        (days, time) = (days - 1, time + TimeDelta::days(1));
    }
    if days < 0 {
        (months, days) = (months - 1, days + i32::from(start.num_days_in_month()));
    }
    Some(IntervalMonthDayNano::new(months, days, time.num_nanoseconds()?))
}

fn build_from_epoch_count(builder: &ExprBuilder, count: &TypedExpr, unit_micros: i64) -> Result<TypedExpr> {
    let kernel = Kernel::new("timestamp_from_count", builder.get_timestamp_type());
    Ok(kernel.map_rows(&[builder.coerce_to_integer(count)?, TypedExpr::from_literal(unit_micros)], |row| {
        row.get_integer(0)
            .checked_mul(row.get_integer(1))
            .filter(|micros| to_naive_datetime(*micros).is_ok())
            .ok_or_else(build_out_of_range_error)
            .map(Some)
    }))
}

fn build_to_epoch_count(
    builder: &ExprBuilder,
    name: &str,
    time: &TypedExpr,
    unit_micros: i64,
) -> Result<TypedExpr> {
    Ok(Kernel::new(name, DataType::Int64).map_rows(&[builder.coerce_to_instant(time)?], move |row| {
        Ok(Some(row.get_micros(0).div_euclid(unit_micros)))
    }))
}

fn add_days(
    builder: &ExprBuilder,
    date: &TypedExpr,
    operator: Operator,
    days: &TypedExpr,
) -> Result<TypedExpr> {
    builder.build_arithmetic(&builder.coerce_to_date(date)?, operator, &builder.coerce_to_integer(days)?)
}

fn build_interval(builder: &ExprBuilder, input: &TypedExpr, count: &TypedExpr) -> Result<TypedExpr> {
    let unit_interval = match parse_unit(input.require_constant_string("the unit")?)? {
        "quarter" => "3 months".to_owned(),
        unit => format!("1 {unit}"),
    };
    builder.build_arithmetic(
        &builder.build_cast(&TypedExpr::from_literal(unit_interval), &INTERVAL)?,
        Operator::Multiply,
        count,
    )
}

/// `datediff(unit, start, end)`: the number of complete units between the two local times.
fn build_timestamp_diff(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let unit = parse_unit(arguments[0].require_constant_string("the unit")?)?;
    let times = [to_local_timestamp(builder, &arguments[1])?, to_local_timestamp(builder, &arguments[2])?];
    Ok(Kernel::new(&format!("{unit}s_between"), DataType::Int64).map_rows(&times, move |row| {
        let (start, end) = (to_naive_datetime(row.get_micros(0))?, to_naive_datetime(row.get_micros(1))?);
        let months = || {
            let (month_difference, rest) = (
                get_month_index(end) - get_month_index(start),
                (end.day(), end.time()).cmp(&(start.day(), start.time())),
            );
            month_difference
                - if month_difference.signum() == -(rest as i64) { month_difference.signum() } else { 0 }
        };
        let elapsed = end - start;
        Ok(Some(match unit {
            "year" => months() / 12,
            "quarter" => months() / 3,
            "month" => months(),
            "week" => elapsed.num_weeks(),
            "day" => elapsed.num_days(),
            "hour" => elapsed.num_hours(),
            "minute" => elapsed.num_minutes(),
            "second" => elapsed.num_seconds(),
            "millisecond" => elapsed.num_milliseconds(),
            _ => elapsed.num_microseconds().ok_or_else(build_out_of_range_error)?,
        }))
    }))
}

/// An integer for equal days of the month and for two month ends; otherwise a month counts as 31 days.
fn compute_months_between(end: NaiveDateTime, start: NaiveDateTime) -> f64 {
    let months = (get_month_index(end) - get_month_index(start)) as f64;
    let is_last = |time: NaiveDateTime| time.day() == u32::from(time.num_days_in_month());
    if end.day() == start.day() || (is_last(end) && is_last(start)) {
        return months;
    }
    let days = f64::from(end.day()) - f64::from(start.day())
        + (end.time() - start.time()).num_seconds() as f64 / 86_400.0;
    months + days / 31.0
}
