//! `date_trunc`, `date_bin` and `time_bucket`.
//!
//! They use DataFusion's names and signatures, which the planner matches on, but not its implementations,
//! which compute in nanoseconds and overflow after the year 2262.

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::{Datelike, Days, NaiveDate, NaiveTime};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::Operator;

use super::definition::{FunctionDefinition, define_common, define_databricks, define_postgres};
use super::time_unit::{get_month_index, get_unit_micros, parse_unit};
use crate::Dialect;
use crate::types::{INTERVAL, LOCAL_TIMESTAMP, TIME};
use crate::values::{
    ExprBuilder, Kernel, TimeZoneRules, TypedExpr, build_out_of_range_error, from_fields, get_day_time_nanos,
    parse_zone,
};

const MICROS_PER_DAY: i64 = 86_400_000_000;

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common(
        "date_trunc(unit, time)",
        "The start of the `unit` that contains `time`.",
        |builder, args| build_date_trunc(builder, &args[0], builder.coerce_to_timestamp(&args[1])?),
    ),
    define_postgres(
        "date_trunc(unit, time, zone)",
        "The start of the `unit` that contains `time` in `zone`.",
        |builder, args| {
            let zoned_builder =
                ExprBuilder::new(builder.dialect, args[2].require_constant_string("the time zone")?)?;
            let time = zoned_builder.coerce_to_instant(&builder.coerce_to_instant(&args[1])?)?;
            builder.canonicalize_type(build_date_trunc(&zoned_builder, &args[0], time)?)
        },
    ),
    define_databricks(
        "trunc(date, unit)",
        "The first day of the `unit` that contains `date`.",
        |builder, args| {
            let midnight = builder.build_cast(&builder.coerce_to_date(&args[0])?, &LOCAL_TIMESTAMP)?;
            builder.coerce_to_date(&build_date_trunc(builder, &args[1], midnight)?)
        },
    ),
    define_databricks(
        "time_trunc(unit, time)",
        "The start of the `unit` that contains a time of day.",
        |builder, args| {
            builder.call_spark(
                "time_trunc",
                &[builder.coerce_to_string(&args[0])?, builder.coerce_to(&args[1], &TIME)?],
            )
        },
    ),
    define_common(
        "date_bin(width, time, [origin])",
        "The start of the bucket that contains `time`. `origin` defaults to 1970 in UTC.",
        |builder, args| {
            build_date_bin(
                builder,
                &args[0],
                &args[1],
                args.get(2).unwrap_or(&TypedExpr::from_literal("1970-01-01Z")),
            )
        },
    ),
    define_common(
        "time_bucket(bucket_width, ts, [timezone = NULL], [origin = NULL], [offset = NULL])",
        "The start of the bucket that contains `ts`. The third argument may be the origin or the offset.",
        build_time_bucket,
    ),
];

fn build_date_trunc(builder: &ExprBuilder, unit: &TypedExpr, time: TypedExpr) -> Result<TypedExpr> {
    let (rules, is_spark) = (builder.get_zone_rules(&time.data_type), builder.is_databricks());
    let constant_unit = unit.as_string().map(parse_unit).transpose()?;
    let unit = constant_unit
        .map_or_else(|| builder.coerce_to_string(unit), |unit| Ok(TypedExpr::from_literal(unit)))?;
    Ok(builder.create_kernel("date_trunc", time.data_type.clone()).map_rows(&[unit, time], move |row| {
        let unit = constant_unit.map_or_else(|| parse_unit(row.get_string(0)), Ok)?;
        truncate_time(row.get_micros(1), unit, rules, is_spark).ok_or_else(build_out_of_range_error).map(Some)
    }))
}

fn truncate_time(micros: i64, unit: &str, rules: TimeZoneRules, is_spark: bool) -> Option<i64> {
    let earliest = TimeZoneRules::new(rules.zone);
    let Some(length) = get_unit_micros(unit) else {
        return earliest
            .to_instant(find_first_day(rules.to_local(micros)?.date(), unit)?.and_time(NaiveTime::MIN));
    };
    let offset = rules.get_offset_seconds(micros)?;
    let start = micros - (micros + i64::from(offset) * 1_000_000).rem_euclid(length);
    // If the offset changed within the unit, PostgreSQL keeps the later one.
    // Spark resolves the local time again.
    if is_spark && rules.zone.is_some() && rules.get_offset_seconds(start)? != offset {
        return earliest
            .to_instant(TimeZoneRules::new(None).to_local(start + i64::from(offset) * 1_000_000)?);
    }
    Some(start)
}

fn find_first_day(date: NaiveDate, unit: &str) -> Option<NaiveDate> {
    let first_day_of = |year: i32| NaiveDate::from_yo_opt(year, 1);
    match unit {
        "millennium" => first_day_of((date.year() - 1) / 1000 * 1000 + 1),
        "century" => first_day_of((date.year() - 1) / 100 * 100 + 1),
        "decade" => first_day_of(date.year() / 10 * 10),
        "year" => first_day_of(date.year()),
        "quarter" => date.with_day(1)?.with_month0(date.month0() / 3 * 3),
        "month" => date.with_day(1),
        "week" => date.checked_sub_days(Days::new(date.weekday().num_days_from_monday().into())),
        _ => Some(date),
    }
}

fn build_date_bin(
    builder: &ExprBuilder,
    width: &TypedExpr,
    time: &TypedExpr,
    origin: &TypedExpr,
) -> Result<TypedExpr> {
    build_bin_call(builder, "date_bin", TimeZoneRules::new(None), width, time, origin)
}

/// Builds the function `name`, whose buckets start at `origin` plus multiples of `width` under `rules`.
fn build_bin_call(
    builder: &ExprBuilder,
    name: &str,
    rules: TimeZoneRules,
    width: &TypedExpr,
    time: &TypedExpr,
    origin: &TypedExpr,
) -> Result<TypedExpr> {
    let (width, time) = (builder.build_cast(width, &INTERVAL)?, builder.coerce_to_timestamp(time)?);
    let origin = builder.coerce_to(origin, &time.data_type)?;
    Ok(builder.create_kernel(name, time.data_type.clone()).map_rows(&[width, time, origin], move |row| {
        let (width, time, origin) = (row.get_interval(0), row.get_micros(1), row.get_micros(2));
        let start = match (width.months, i64::try_from(get_day_time_nanos(width) / 1000).unwrap_or(i64::MAX))
        {
            (0, micros @ 1..) if rules.zone.is_none() || micros < MICROS_PER_DAY => {
                time.checked_sub(origin).and_then(|elapsed| time.checked_sub(elapsed.rem_euclid(micros)))
            }
            (0, 1..) | (1.., 0) => find_calendar_bin(width, time, origin, rules),
            _ => {
                return exec_err!(
                    "bucket width must be positive and must not mix months with days or shorter units"
                );
            }
        };
        start.ok_or_else(build_out_of_range_error).map(Some)
    }))
}

/// Returns the latest `origin + n * width` that is not after `time`, where months and days vary in length.
fn find_calendar_bin(
    width: IntervalMonthDayNano,
    time: i64,
    origin: i64,
    rules: TimeZoneRules,
) -> Option<i64> {
    let estimate = match width.months {
        0 => (i128::from(time - origin) * 1000).div_euclid(get_day_time_nanos(width)) as i64,
        months => (get_month_index(rules.to_local(time)?) - get_month_index(rules.to_local(origin)?))
            .div_euclid(months.into()),
    };
    let compute_start = |count: i64| {
        let offset = from_fields(
            count.checked_mul(width.months.into())?,
            0,
            get_day_time_nanos(width) * i128::from(count),
            Dialect::Databricks,
        )?;
        rules.add_interval(origin, offset)
    };
    [estimate + 1, estimate, estimate - 1].into_iter().filter_map(compute_start).find(|start| *start <= time)
}

/// Spark's buckets start in 1970 in the session time zone. TimescaleDB's start on a Monday, or on a first of
/// January for months, in UTC unless a zone is given.
fn build_time_bucket(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let (mut zone, mut origin, mut offset) = (None, None, None);
    for (index, argument) in
        arguments.iter().enumerate().skip(2).filter(|(_, argument)| !argument.data_type.is_null())
    {
        let is_interval = argument.data_type == INTERVAL
            || (argument.is_string() && builder.coerce_to_instant(argument).is_err());
        let target = match argument.as_string() {
            Some(name) if index == 2 && parse_zone(name).is_ok() => &mut zone,
            _ if is_interval || index == 4 => &mut offset,
            _ => &mut origin,
        };
        if target.replace(argument).is_some() {
            return plan_err!("the origin or the offset is given twice");
        }
    }
    let (width, time) = (builder.build_cast(&arguments[0], &INTERVAL)?, &arguments[1]);
    let is_spark =
        builder.is_databricks() && arguments[0].data_type == INTERVAL && zone.is_none() && offset.is_none();
    let constant_width = match width.as_literal() {
        Some(ScalarValue::IntervalMonthDayNano(width)) => *width,
        _ => None,
    };
    let is_in_months = constant_width.is_some_and(|width| width.months != 0);
    let default = TypedExpr::from_literal(if is_spark {
        "1970-01-01"
    } else if is_in_months {
        "2000-01-01Z"
    } else {
        "2000-01-03Z"
    });
    let build_bin = |time: &TypedExpr, origin: &TypedExpr| {
        let time = builder.coerce_to_timestamp(time)?;
        let mut origin = builder.coerce_to(origin, &time.data_type)?;
        if let Some(offset) = offset {
            origin =
                builder.build_arithmetic(&origin, Operator::Plus, &builder.build_cast(offset, &INTERVAL)?)?;
        }
        let is_short = constant_width.is_some_and(|width| (width.months, width.days) == (0, 0));
        match is_spark && !is_short && &*builder.zone != "UTC" {
            true => build_bin_call(
                builder,
                "time_bucket",
                TimeZoneRules::new(builder.get_zone_rules(&time.data_type).zone),
                &width,
                &time,
                &origin,
            ),
            false => build_date_bin(builder, &width, &time, &origin),
        }
    };
    let Some(zone) = zone else {
        return match time.data_type {
            DataType::Date32 => builder.coerce_to_date(&build_bin(
                &builder.build_cast(time, &LOCAL_TIMESTAMP)?,
                origin.unwrap_or(&default),
            )?),
            _ => build_bin(time, origin.unwrap_or(&default)),
        };
    };
    let zoned_builder = ExprBuilder::new(builder.dialect, zone.require_constant_string("the time zone")?)?;
    let to_local = |time: &TypedExpr| {
        zoned_builder.build_cast(
            &zoned_builder.coerce_to_instant(&builder.coerce_to_instant(time)?)?,
            &LOCAL_TIMESTAMP,
        )
    };
    let start = build_bin(&to_local(time)?, &origin.map_or(Ok(default), to_local)?)?;
    let rules = zoned_builder.get_zone_rules(&zoned_builder.get_timestamp_type());
    let kernel = Kernel::new("resolve_bucket_start", builder.get_timestamp_type())
        .with_captured_setting(&zoned_builder.zone);
    Ok(kernel.map_rows(&[start, builder.coerce_to_instant(time)?, width], move |row| {
        let is_daily = row.get_interval(2).months != 0
            || get_day_time_nanos(row.get_interval(2)) >= i128::from(MICROS_PER_DAY) * 1000;
        resolve_bucket_start(row.get_micros(0), row.get_micros(1), rules, is_daily)
            .ok_or_else(build_out_of_range_error)
            .map(Some)
    }))
}

/// Returns the instant of the local time `start` of the bucket of `time`. A repeated hour is two buckets,
/// but a day that starts in one is not.
fn resolve_bucket_start(start: i64, time: i64, rules: TimeZoneRules, is_daily: bool) -> Option<i64> {
    let local = TimeZoneRules::new(None).to_local(start)?;
    let candidates = [!is_daily, false]
        .map(|prefers_later_instant| TimeZoneRules { prefers_later_instant, ..rules }.to_instant(local));
    // A start in a gap can resolve to after `time`.
    candidates
        .into_iter()
        .flatten()
        .find(|start| *start <= time)
        .or(Some(start - i64::from(rules.get_offset_seconds(time)?) * 1_000_000))
}
