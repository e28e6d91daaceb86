//! Interval fields, formatting and scaling.

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use cdfsql_format::postgres::text;

use super::{ExprBuilder, Kernel, TypedExpr, build_out_of_range_error};
use crate::Dialect;
use crate::types::INTERVAL;

const NANOS_PER_DAY: i64 = 86_400_000_000_000;

pub(crate) fn get_day_time_nanos(interval: IntervalMonthDayNano) -> i128 {
    i128::from(interval.days) * i128::from(NANOS_PER_DAY) + i128::from(interval.nanoseconds)
}

/// The interval with every 24 hours counted as a day.
pub(super) fn from_nanos(months: i32, nanos: i128) -> Option<IntervalMonthDayNano> {
    let day = i128::from(NANOS_PER_DAY);
    Some(IntervalMonthDayNano::new(months, (nanos / day).try_into().ok()?, (nanos % day).try_into().ok()?))
}

/// The length by which intervals are compared, with 30 days to the month.
pub(super) fn get_length_nanos(interval: IntervalMonthDayNano) -> i128 {
    i128::from(interval.months) * 30 * i128::from(NANOS_PER_DAY) + get_day_time_nanos(interval)
}

/// Returns [`get_length_nanos`] in seconds.
pub(crate) fn to_seconds(interval: IntervalMonthDayNano) -> f64 {
    get_length_nanos(interval) as f64 / 1e9
}

/// Multiplies `interval` by `multiplier / divisor`. PostgreSQL turns fractions of a month into days, and
/// fractions of a day into time. Spark rounds months and microseconds half away from zero.
pub(crate) fn scale_interval(
    interval: IntervalMonthDayNano,
    multiplier: f64,
    divisor: f64,
    dialect: Dialect,
) -> Option<IntervalMonthDayNano> {
    let scale = |field: f64| field * multiplier / divisor;
    let to_integer = |number: f64| (number.abs() < 2f64.powi(100)).then_some(number as i128);
    if dialect == Dialect::Databricks {
        let scale_exactly = |field: i128| {
            if multiplier.fract() != 0.0 || divisor.fract() != 0.0 {
                return to_integer(scale(field as f64).round());
            }
            let (product, divisor) = (field.checked_mul(to_integer(multiplier)?)?, to_integer(divisor)?);
            Some(product.checked_div(divisor)? + product % divisor * 2 / divisor)
        };
        let nanos = scale_exactly(get_day_time_nanos(interval) / 1000)?.checked_mul(1000)?;
        return from_fields(scale_exactly(interval.months.into())?.try_into().ok()?, 0, nanos, dialect);
    }
    let round_to_micros = |number: f64| (number * 1e6).round() / 1e6;
    let (months, days) = (scale(interval.months.into()), scale(interval.days.into()));
    let month_days = round_to_micros(months.fract() * 30.0);
    let seconds = round_to_micros((days.fract() + month_days.fract()) * 86_400.0);
    let whole_days = days.trunc() + month_days.trunc() + (seconds / 86_400.0).trunc();
    let micros = (scale((interval.nanoseconds / 1000) as f64) + seconds % 86_400.0 * 1e6).round_ties_even();
    let (months, days) = (to_integer(months)?.try_into().ok()?, to_integer(whole_days)?.try_into().ok()?);
    from_fields(months, days, to_integer(micros)? * 1000, dialect)
}

/// Spark normalizes 24 hours to 1 day; PostgreSQL keeps the fields separate.
pub(crate) fn from_fields(
    months: i64,
    days: i64,
    nanos: i128,
    dialect: Dialect,
) -> Option<IntervalMonthDayNano> {
    let months = months.try_into().ok()?;
    match dialect {
        Dialect::Databricks => {
            let nanos = nanos.checked_add(i128::from(days) * i128::from(NANOS_PER_DAY))?;
            from_nanos(months, nanos).filter(|_| i64::try_from(nanos / 1000).is_ok())
        }
        Dialect::Postgres => {
            Some(IntervalMonthDayNano::new(months, days.try_into().ok()?, nanos.try_into().ok()?))
        }
    }
}

impl ExprBuilder {
    /// The months, days and microseconds of an interval.
    pub fn split_interval(&self, duration: &TypedExpr) -> [TypedExpr; 3] {
        let field = |name, read: fn(IntervalMonthDayNano) -> i64| {
            Kernel::new(name, DataType::Int64)
                .map_rows(std::slice::from_ref(duration), move |row| Ok(Some(read(row.get_interval(0)))))
        };
        [
            field("interval_months", |duration| duration.months.into()),
            field("interval_days", |duration| duration.days.into()),
            field("interval_micros", |duration| duration.nanoseconds / 1000),
        ]
    }

    /// The inverse of [`Self::split_interval`].
    pub fn build_interval_from_fields(&self, fields: &[TypedExpr]) -> TypedExpr {
        let dialect = self.dialect;
        self.create_kernel("interval_of_fields", INTERVAL).map_rows(fields, move |row| {
            from_fields(
                row.get_integer(0),
                row.get_integer(1),
                i128::from(row.get_integer(2)) * 1000,
                dialect,
            )
            .ok_or_else(build_out_of_range_error)
            .map(Some)
        })
    }
}

/// PostgreSQL's style: `1 year 2 mons 3 days 04:05:06.5`.
pub(super) fn format_interval(interval: IntervalMonthDayNano) -> String {
    text::format_with(|out| text::write_interval(interval, out))
}
