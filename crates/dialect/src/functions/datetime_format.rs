//! Datetime formatting and parsing: Java patterns in Databricks, `to_char` patterns in PostgreSQL.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, StringBuilder, TimestampMicrosecondArray};
use arrow::datatypes::DataType;
use chrono::NaiveDateTime;
use datafusion::common::{HashMap, Result, exec_err};

use super::definition::{FunctionDefinition, define_common, define_databricks, define_postgres};
use super::formats::java_datetime::JavaPattern;
use super::formats::local_time::LocalTime;
use super::formats::postgres_datetime::PostgresPattern;
use super::pattern_cache::PatternCache;
use super::{binary, number_format};
use crate::Dialect::{self, Databricks, Postgres};
use crate::types::{INTERVAL, LOCAL_TIMESTAMP, TIME};
use crate::values::{ExprBuilder, Kernel, TypedExpr, build_out_of_range_error, check_value_size};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common("date_format(time, pattern)", "Formats `time` with a Java pattern.", |builder, args| {
        build_format_call(builder, &args[0], &args[1], Databricks)
    }),
    define_common(
        "to_char to_varchar(value, pattern)",
        "Formats a time, an interval, a number or bytes with a pattern of the dialect.",
        |builder, args| match args[0].data_type {
            DataType::Binary => binary::build_encode(builder, &args[0], &args[1]),
            INTERVAL | TIME if !builder.is_databricks() => build_interval_format(builder, &args[0], &args[1]),
            ref number if number.is_numeric() => number_format::build_to_char(builder, &args[0], &args[1]),
            _ => build_format_call(builder, &args[0], &args[1], builder.dialect),
        },
    ),
    define_common("dayname(date)", "The three-letter name of the weekday.", |builder, args| {
        build_format_call(builder, &args[0], &TypedExpr::from_literal("EEE"), Databricks)
    }),
    define_common("monthname(date)", "The three-letter name of the month.", |builder, args| {
        build_format_call(builder, &args[0], &TypedExpr::from_literal("MMM"), Databricks)
    }),
    define_common(
        "from_unixtime(seconds, [pattern])",
        "Formats `seconds` since 1970 in the session time zone.",
        |builder, args| {
            let time =
                builder.build_function("timestamp_seconds", &[builder.coerce_to_integer(&args[0])?])?;
            let default = TypedExpr::from_literal("yyyy-MM-dd HH:mm:ss");
            build_format_call(builder, &time, args.get(1).unwrap_or(&default), Databricks)
        },
    ),
    define_common(
        "to_timestamp to_timestamp_ltz(string, pattern)",
        "Parses a timestamp.",
        |builder, args| build_parse_call(builder, args, builder.get_timestamp_type(), true),
    ),
    define_databricks(
        "try_to_timestamp(string, pattern)",
        "Like `to_timestamp`, but NULL for invalid input.",
        |builder, args| build_parse_call(builder, args, builder.get_timestamp_type(), false),
    ),
    define_databricks(
        "to_timestamp_ntz(string, pattern)",
        "Parses a timestamp without a time zone.",
        |builder, args| build_parse_call(builder, args, LOCAL_TIMESTAMP, true),
    ),
    define_databricks("to_date(string, pattern)", "Parses a date.", |builder, args| {
        builder.coerce_to_date(&build_parse_call(builder, args, builder.get_timestamp_type(), true)?)
    }),
    define_postgres("to_date(string, pattern)", "Parses a date.", |builder, args| {
        builder.coerce_to_date(&build_parse_call(builder, args, LOCAL_TIMESTAMP, true)?)
    }),
    define_databricks(
        "try_to_date(string, pattern)",
        "Like `to_date`, but NULL for invalid input.",
        |builder, args| {
            builder.coerce_to_date(&build_parse_call(builder, args, builder.get_timestamp_type(), false)?)
        },
    ),
    define_databricks("to_time(string, [pattern])", "Parses a time of day.", |builder, args| match args {
        [text] => builder.build_cast(text, &TIME),
        _ => builder.build_cast(&build_parse_call(builder, args, LOCAL_TIMESTAMP, true)?, &TIME),
    }),
    define_databricks(
        "try_to_time(string, [pattern])",
        "Like `to_time`, but NULL for invalid input.",
        |builder, args| builder.build_try_function("to_time", args),
    ),
    define_databricks(
        "unix_timestamp to_unix_timestamp(string, pattern)",
        "Parses a timestamp into seconds since 1970.",
        |builder, args| {
            builder.build_function(
                "unix_timestamp",
                &[build_parse_call(builder, args, builder.get_timestamp_type(), true)?],
            )
        },
    ),
];

enum DateTimePattern {
    Java(JavaPattern),
    Postgres(PostgresPattern),
}

impl DateTimePattern {
    fn compile(text: &str, dialect: Dialect, is_for_parsing: bool) -> Result<Self> {
        match dialect {
            Databricks if is_for_parsing => JavaPattern::compile_for_parsing(text).map(Self::Java),
            Databricks => JavaPattern::compile(text).map(Self::Java),
            Postgres => Ok(Self::Postgres(PostgresPattern::compile(text))),
        }
    }

    fn find_finest_unit(&self) -> Option<&'static str> {
        match self {
            Self::Java(pattern) => pattern.find_finest_unit(),
            Self::Postgres(pattern) => pattern.find_finest_unit(),
        }
    }

    fn format_time(&self, time: &LocalTime) -> Result<String> {
        match self {
            Self::Java(pattern) => Ok(pattern.format_time(time)),
            Self::Postgres(pattern) => pattern.format_time(time),
        }
    }

    fn parse_time(&self, input: &str) -> Option<(NaiveDateTime, Option<Tz>)> {
        match self {
            Self::Java(pattern) => pattern.parse_time(input),
            Self::Postgres(pattern) => pattern.parse_time(input),
        }
    }
}

fn build_format_call(
    builder: &ExprBuilder,
    time: &TypedExpr,
    pattern: &TypedExpr,
    dialect: Dialect,
) -> Result<TypedExpr> {
    let pattern = builder.coerce_to_string(pattern)?;
    let cache = PatternCache::new(&pattern, move |text| DateTimePattern::compile(text, dialect, false))?;
    let mut time = match time.data_type {
        TIME => builder
            .build_function("make_timestamp_ntz", &[TypedExpr::from_literal("1970-01-01"), time.clone()])?,
        _ => builder.coerce_to_timestamp(time)?,
    };
    // Truncation lets the planner recognize a grouping by time bucket. Spark's stays within the local
    // unit even if the offset changes in it, so the output is the same.
    let unit = match pattern.as_string() {
        Some(text) => cache.get_compiled(text)?.find_finest_unit(),
        None => None,
    };
    if let Some(unit) = unit {
        time = builder
            .with_dialect(Databricks)
            .build_function("date_trunc", &[TypedExpr::from_literal(unit), time])?;
    }
    let rules = builder.get_zone_rules(&time.data_type);
    let zone = rules.zone.map(|_| builder.zone.clone());
    let kernel = builder.with_dialect(dialect).create_kernel("date_format", DataType::Utf8);
    let format_time = move |micros: i64, pattern: &str| {
        let (local, offset_seconds) = rules
            .to_local(micros)
            .zip(rules.get_offset_seconds(micros))
            .ok_or_else(build_out_of_range_error)?;
        cache.get_compiled(pattern)?.format_time(&LocalTime { local, offset_seconds, zone: zone.as_deref() })
    };
    Ok(match pattern.as_string().filter(|_| unit.is_some()).map(str::to_owned) {
        Some(text) => kernel.map_arrays(&[time, pattern], move |arrays| {
            format_distinct_times(arrays[0].as_primitive(), |micros| format_time(micros, &text))
        }),
        None => kernel.map_rows(&[time, pattern], move |row| {
            format_time(row.get_micros(0), row.get_string(1)).map(Some)
        }),
    })
}

/// Calls `format_time` once for each distinct value of `times`.
fn format_distinct_times(
    times: &TimestampMicrosecondArray,
    format_time: impl Fn(i64) -> Result<String>,
) -> Result<ArrayRef> {
    let (mut texts, mut output) = (HashMap::<i64, String>::default(), StringBuilder::new());
    for micros in times {
        let Some(micros) = micros else {
            output.append_null();
            continue;
        };
        match texts.get(&micros) {
            Some(text) => output.append_value(text),
            None => output.append_value(texts.entry(micros).or_insert(format_time(micros)?)),
        }
        check_value_size(output.values_slice().len())?;
    }
    Ok(Arc::new(output.finish()))
}

fn build_interval_format(
    builder: &ExprBuilder,
    interval: &TypedExpr,
    pattern: &TypedExpr,
) -> Result<TypedExpr> {
    let arguments = [builder.build_cast(interval, &INTERVAL)?, builder.coerce_to_string(pattern)?];
    let cache = PatternCache::new(&arguments[1], |text| Ok(PostgresPattern::compile(text)))?;
    Ok(Kernel::new("interval_to_char", DataType::Utf8).map_rows(&arguments, move |row| {
        cache.get_compiled(row.get_string(1))?.format_interval(row.get_interval(0)).map(Some)
    }))
}

fn build_parse_call(
    builder: &ExprBuilder,
    arguments: &[TypedExpr],
    return_type: DataType,
    strict: bool,
) -> Result<TypedExpr> {
    if arguments[0].data_type.is_temporal() {
        return builder.coerce_to(&arguments[0], &return_type);
    }
    let arguments = [builder.coerce_to_string(&arguments[0])?, builder.coerce_to_string(&arguments[1])?];
    let (dialect, rules) = (builder.dialect, builder.get_zone_rules(&return_type));
    let cache = PatternCache::new(&arguments[1], move |text| DateTimePattern::compile(text, dialect, true))?;
    let kernel = builder.create_kernel(if strict { "to_timestamp" } else { "try_to_timestamp" }, return_type);
    Ok(kernel.with_fallibility(strict).map_rows(&arguments, move |row| {
        let (input, pattern) = (row.get_string(0), row.get_string(1));
        match cache
            .get_compiled(pattern)?
            .parse_time(input)
            .and_then(|(local, zone)| rules.to_instant_in(local, zone))
        {
            None if strict => exec_err!(
                "'{input}' does not match the datetime pattern {pattern}, or has no year from 1 to 9999"
            ),
            instant => Ok(instant),
        }
    }))
}
