//! Functions that build dates, times and intervals from their fields.

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::NaiveDate;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::Operator;

use super::definition::{FunctionDefinition, define_common, define_databricks, define_postgres};
use crate::Dialect;
use crate::types::{INTERVAL, LOCAL_TIMESTAMP, TIME};
use crate::values::{
    ExprBuilder, IntervalUnit, Kernel, Row, TimeZoneRules, TypedExpr, build_out_of_range_error, check_year,
    from_fields, parse_dialect_zone,
};

const MICROS_PER_DAY: i64 = 86_400_000_000;
const NANOS_PER_DAY: i128 = MICROS_PER_DAY as i128 * 1000;

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common("make_date(year, month, day)", "A date from its fields.", |builder, args| {
        Ok(Kernel::new("make_date", DataType::Date32).with_fallibility(true).map_rows(
            &coerce_fields(builder, args, false)?,
            |row| {
                let [year, month, day] = [0, 1, 2].map(|index| row.get_integer(index));
                let date = || {
                    check_year(NaiveDate::from_ymd_opt(
                        year.try_into().ok()?,
                        month.try_into().ok()?,
                        day.try_into().ok()?,
                    )?)
                };
                date()
                    .map(|date| Some(date.to_epoch_days()))
                    .ok_or_else(|| exec_datafusion_err!("the date {year}-{month}-{day} is out of range"))
            },
        ))
    }),
    define_common("make_time(hour, min, sec)", "A time of day from its fields.", |builder, args| {
        let max_second_micros = if builder.is_databricks() { 59_999_999 } else { 60_000_000 };
        let kernel = builder.create_kernel("make_time", TIME).with_fallibility(true);
        Ok(kernel.map_rows(&coerce_fields(builder, args, true)?, move |row| {
            let micros = read_time_fields(row, 0)
                .filter(|micros| *micros < MICROS_PER_DAY && row.get_integer(2) <= max_second_micros);
            micros.map(Some).ok_or_else(build_out_of_range_error)
        }))
    }),
    define_postgres(
        "make_timestamp(year, month, day, hour, min, sec)",
        "A timestamp without a time zone.",
        build_local_timestamp,
    ),
    define_databricks(
        "make_timestamp_ntz(year, month, day, hour, min, sec)",
        "A timestamp without a time zone.",
        build_local_timestamp,
    ),
    define_common(
        "make_timestamp_ntz(date, time)",
        "A timestamp without a time zone.",
        build_local_timestamp,
    ),
    define_common(
        "make_timestamp make_timestamp_ltz make_timestamptz(year, month, day, hour, min, sec, [zone])",
        "A timestamp in `zone` or the session time zone.",
        |builder, args| build_instant(builder, &args[..6], args.get(6)),
    ),
    define_databricks(
        "make_timestamp make_timestamp_ltz(date, [time], [zone])",
        "A timestamp in `zone` or the session time zone.",
        |builder, args| build_instant(builder, &args[..args.len().min(2)], args.get(2)),
    ),
    define_databricks(
        "try_make_timestamp try_make_timestamp_ltz(field, ...)",
        "Like `make_timestamp`, but NULL for invalid fields.",
        |builder, args| builder.build_try_function("make_timestamp", args),
    ),
    define_databricks(
        "try_make_timestamp_ntz(field, ...)",
        "Like `make_timestamp_ntz`, but NULL for invalid fields.",
        |builder, args| builder.build_try_function("make_timestamp_ntz", args),
    ),
    // In Spark too, a calendar interval distinguishes 24 hours from 1 day.
    define_common(
        "make_interval([years = 0], [months = 0], [weeks = 0], [days = 0], [hours = 0], [mins = 0], \
         [secs = 0])",
        "An interval from its fields.",
        |builder, args| build_interval(builder, args, 0, Dialect::Postgres),
    ),
    define_databricks(
        "try_make_interval(years, ...)",
        "Like `make_interval`, but NULL on overflow.",
        |builder, args| builder.build_try_function("make_interval", args),
    ),
    define_databricks(
        "make_ym_interval([years = 0], [months = 0])",
        "An interval of years and months.",
        |builder, args| build_interval(builder, args, 0, Dialect::Databricks),
    ),
    define_databricks(
        "make_dt_interval([days = 0], [hours = 0], [mins = 0], [secs = 0])",
        "An interval of days and time.",
        |builder, args| build_interval(builder, args, 3, Dialect::Databricks),
    ),
    define_postgres("justify_hours(interval)", "Converts each 24 hours to a day.", |builder, args| {
        build_justify(builder, &args[0], true, false)
    }),
    define_postgres("justify_days(interval)", "Converts each 30 days to a month.", |builder, args| {
        build_justify(builder, &args[0], false, true)
    }),
    define_postgres(
        "justify_interval(interval)",
        "Both `justify_hours` and `justify_days`.",
        |builder, args| build_justify(builder, &args[0], true, true),
    ),
];

/// Converts `fields` to integers. If `ends_with_seconds`, the last becomes a count of microseconds.
fn coerce_fields(
    builder: &ExprBuilder,
    fields: &[TypedExpr],
    ends_with_seconds: bool,
) -> Result<Vec<TypedExpr>> {
    let coerce = |(index, field): (usize, &TypedExpr)| {
        if !ends_with_seconds || index + 1 < fields.len() {
            return builder.coerce_to_integer(field);
        }
        let seconds = builder.coerce_to(field, &DataType::Decimal128(19, 6))?;
        builder.coerce_to_integer(&builder.build_arithmetic(
            &seconds,
            Operator::Multiply,
            &TypedExpr::from_literal(1_000_000),
        )?)
    };
    fields.iter().enumerate().map(coerce).collect()
}

/// Returns the microseconds since midnight of the hour, minute and microseconds from the argument `start`.
fn read_time_fields(row: Row, start: usize) -> Option<i64> {
    let [hour, minute, micros] = [0, 1, 2].map(|index| row.get_integer(start + index));
    let is_valid = (0..24).contains(&hour) && (0..60).contains(&minute) && (0..=60_000_000).contains(&micros);
    is_valid.then(|| (hour * 60 + minute) * 60_000_000 + micros)
}

/// Builds a timestamp from six numbers, or from a date and an optional time of day.
fn build_local_timestamp(builder: &ExprBuilder, fields: &[TypedExpr]) -> Result<TypedExpr> {
    let kernel = Kernel::new("make_timestamp", LOCAL_TIMESTAMP).with_fallibility(true);
    let (date, time) = match fields {
        [date] => return builder.build_cast(&builder.coerce_to_date(date)?, &LOCAL_TIMESTAMP),
        [date, time] => (builder.coerce_to_date(date)?, vec![builder.coerce_to(time, &TIME)?]),
        _ => {
            (builder.build_function("make_date", &fields[..3])?, coerce_fields(builder, &fields[3..], true)?)
        }
    };
    Ok(kernel.map_rows(&[vec![date], time].concat(), |row| {
        let time = if row.len() == 2 {
            row.get_micros(1)
        } else {
            read_time_fields(row, 1).ok_or_else(build_out_of_range_error)?
        };
        Ok(Some(i64::from(row.get_days(0)).saturating_mul(MICROS_PER_DAY).saturating_add(time)))
    }))
}

fn build_instant(builder: &ExprBuilder, fields: &[TypedExpr], zone: Option<&TypedExpr>) -> Result<TypedExpr> {
    let local = build_local_timestamp(builder, fields)?;
    let Some(zone) = zone else { return builder.coerce_to_instant(&local) };
    let (dialect, rules) = (builder.dialect, builder.get_zone_rules(&builder.get_timestamp_type()));
    let kernel = builder.create_kernel("local_to_instant", builder.get_timestamp_type());
    Ok(kernel.map_rows(&[local, builder.coerce_to_string(zone)?], move |row| {
        let (local, zone) = (
            TimeZoneRules::new(None).to_local(row.get_micros(0)),
            parse_dialect_zone(row.get_string(1), dialect)?,
        );
        local
            .and_then(|local| rules.to_instant_in(local, Some(zone)))
            .map(Some)
            .ok_or_else(build_out_of_range_error)
    }))
}

/// Builds an interval from `counts`, which start at `start_index` among the parameters of `make_interval`.
fn build_interval(
    builder: &ExprBuilder,
    counts: &[TypedExpr],
    start_index: usize,
    normalization: Dialect,
) -> Result<TypedExpr> {
    use IntervalUnit::*;
    const UNITS: [IntervalUnit; 7] = [Year, Month, Week, Day, Hour, Minute, Microsecond];
    let padded: [_; 7] = std::array::from_fn(|index| {
        index
            .checked_sub(start_index)
            .and_then(|index| counts.get(index))
            .cloned()
            .unwrap_or_else(|| TypedExpr::from_literal(0))
    });
    let kernel = Kernel::new("make_interval", INTERVAL).with_captured_setting(normalization.to_string());
    Ok(kernel.map_rows(&coerce_fields(builder, &padded, true)?, move |row| {
        let sum = |read: fn((i64, i64, i64)) -> i64| -> i128 {
            UNITS
                .iter()
                .enumerate()
                .map(|(index, unit)| i128::from(row.get_integer(index)) * i128::from(read(unit.get_length())))
                .sum()
        };
        let (months, days, micros) = (sum(|length| length.0), sum(|length| length.1), sum(|length| length.2));
        let interval =
            || from_fields(months.try_into().ok()?, days.try_into().ok()?, micros * 1000, normalization);
        interval().map(Some).ok_or_else(build_out_of_range_error)
    }))
}

/// Carries hours into days and days into months, so that the fields involved have one sign.
fn build_justify(
    builder: &ExprBuilder,
    interval: &TypedExpr,
    carries_hours: bool,
    carries_days: bool,
) -> Result<TypedExpr> {
    let kernel = Kernel::new("justify_interval", INTERVAL)
        .with_captured_setting(format!("{carries_hours} {carries_days}"));
    Ok(kernel.map_rows(&[builder.coerce_to(interval, &INTERVAL)?], move |row| {
        let IntervalMonthDayNano { months, days, nanoseconds } = row.get_interval(0);
        let (months, nanos) = (i128::from(months), i128::from(nanoseconds));
        let carried_days = i128::from(days) + if carries_days { months * 30 } else { 0 };
        let total = carried_days * NANOS_PER_DAY + if carries_hours { nanos } else { 0 };
        let (days, nanos) =
            (total / NANOS_PER_DAY, if carries_hours { total % NANOS_PER_DAY } else { nanos });
        let (months, days) = if carries_days { (days / 30, days % 30) } else { (months, days) };
        from_fields(months as i64, days as i64, nanos, Dialect::Postgres)
            .map(Some)
            .ok_or_else(build_out_of_range_error)
    }))
}
