//! `+ - * /` on dates, times and intervals.

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use arrow::error::ArrowError;
use chrono::NaiveDate;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;

use super::arithmetic::create_checked_kernel;
use super::datetime_input::parse_date_time;
use super::{ExprBuilder, Kernel, TypedExpr, build_out_of_range_error, check_year, interval};
use crate::types::{INTERVAL, LOCAL_TIMESTAMP, TIME};

pub(super) const DATES_BETWEEN: &str = "dates_between";
pub(super) const TIMES_BETWEEN: &str = "times_between";

impl ExprBuilder {
    pub(super) fn build_temporal_arithmetic(
        &self,
        left: &TypedExpr,
        operator: Operator,
        right: &TypedExpr,
    ) -> Result<TypedExpr> {
        use DataType::{Date32, Null, Timestamp, Utf8};
        use Operator::{Divide, Minus, Multiply, Plus};
        let is_interval_literal = |value: &TypedExpr| {
            value.as_string().is_some_and(|text| parse_date_time(text, self.dialect).is_none())
        };
        match (&left.data_type, operator, &right.data_type) {
            (&INTERVAL, Plus | Minus, &INTERVAL) => {
                let dialect = self.dialect;
                Ok(self
                    .create_kernel(
                        if operator == Plus { "add_intervals" } else { "subtract_intervals" },
                        INTERVAL,
                    )
                    .map_rows(&[left.clone(), right.clone()], move |row| {
                        let (a, b) = (row.get_interval(0), row.get_interval(1));
                        let sum = if operator == Plus { a.checked_add(b) } else { a.checked_sub(b) };
                        sum.and_then(|sum| {
                            interval::from_fields(
                                sum.months.into(),
                                sum.days.into(),
                                sum.nanoseconds.into(),
                                dialect,
                            )
                        })
                        .ok_or_else(build_out_of_range_error)
                        .map(Some)
                    }))
            }
            (&INTERVAL, Plus | Minus, Null) => {
                self.build_temporal_arithmetic(left, operator, &self.build_cast(right, &INTERVAL)?)
            }
            (&INTERVAL, Plus | Minus, Utf8) if !self.is_databricks() && is_interval_literal(right) => {
                self.build_temporal_arithmetic(left, operator, &self.build_cast(right, &INTERVAL)?)
            }
            (&INTERVAL, Divide, &INTERVAL) if self.is_databricks() => {
                let [dividend, divisor] = [left, right].map(super::build_interval_seconds);
                self.build_arithmetic(&dividend, Divide, &divisor)
            }
            (&INTERVAL, Plus, &TIME) => self.build_temporal_arithmetic(right, operator, left),
            (Date32, Minus, &TIME) => {
                self.build_temporal_arithmetic(left, operator, &self.build_cast(right, &INTERVAL)?)
            }
            // Unlike PostgreSQL, Spark does not wrap around at midnight.
            (&TIME, Plus | Minus, &INTERVAL) if self.is_databricks() => {
                let sum = self.build_temporal_arithmetic(
                    &self.with_dialect(crate::Dialect::Postgres).build_cast(left, &INTERVAL)?,
                    operator,
                    right,
                )?;
                Ok(Kernel::new("interval_as_time", TIME).map_rows(&[sum], |row| match row.get_interval(0) {
                    IntervalMonthDayNano { months: 0, days: 0, nanoseconds: nanos @ 0.. } => {
                        Ok(Some(nanos / 1000))
                    }
                    _ => Err(build_out_of_range_error()),
                }))
            }
            (&TIME, Plus | Minus, &INTERVAL) | (&TIME, Minus, &TIME) => {
                let day = self.build_cast(&TypedExpr::from_literal("2000-01-01"), &Date32)?;
                let on_day = |time: &TypedExpr| {
                    if time.data_type == TIME {
                        self.build_temporal_arithmetic(&day, Plus, time)
                    } else {
                        Ok(time.clone())
                    }
                };
                let result = self.build_temporal_arithmetic(&on_day(left)?, operator, &on_day(right)?)?;
                if right.data_type == TIME { Ok(result) } else { self.build_cast(&result, &TIME) }
            }
            (Date32, Plus, &TIME) => {
                let micros = TypedExpr::new(
                    datafusion::logical_expr::cast(right.expr.clone(), DataType::Int64),
                    DataType::Int64,
                );
                let duration = self.build_interval_from_fields(&[
                    TypedExpr::from_literal(0i64),
                    TypedExpr::from_literal(0i64),
                    micros,
                ]);
                self.add_interval(&self.build_cast(left, &LOCAL_TIMESTAMP)?, &duration)
            }
            (&INTERVAL, Multiply | Divide, factor) if !factor.is_temporal() => {
                let (dialect, kernel) = (
                    self.dialect,
                    create_checked_kernel(operator, right, INTERVAL)
                        .with_captured_setting(self.dialect.to_string()),
                );
                Ok(kernel.map_rows(&[left.clone(), self.coerce_to_float(right)?], move |row| {
                    let factor = row.get_float(1);
                    if operator == Divide && factor == 0.0 {
                        return Err(ArrowError::DivideByZero.into());
                    }
                    let (multiplier, divisor) =
                        if operator == Divide { (1.0, factor) } else { (factor, 1.0) };
                    interval::scale_interval(row.get_interval(0), multiplier, divisor, dialect)
                        .ok_or_else(build_out_of_range_error)
                        .map(Some)
                }))
            }
            (other, Multiply, &INTERVAL) | (other, Plus, Date32 | Timestamp(..))
                if !matches!(other, Date32 | Timestamp(..)) =>
            {
                self.build_temporal_arithmetic(right, operator, left)
            }
            (Date32, Plus | Minus, days) if days.is_integer() || days.is_null() => {
                let days = if operator == Minus {
                    self.build_negation(&self.coerce_to_integer(right)?)?
                } else {
                    self.coerce_to_integer(right)?
                };
                Ok(Kernel::new("date_add", Date32).map_rows(&[left.clone(), days], |row| {
                    let sum = row
                        .get_integer(1)
                        .checked_add(row.get_days(0).into())
                        .and_then(|sum| i32::try_from(sum).ok());
                    sum.filter(|days| NaiveDate::from_epoch_days(*days).and_then(check_year).is_some())
                        .ok_or_else(build_out_of_range_error)
                        .map(Some)
                }))
            }
            (Date32 | Timestamp(..) | Utf8 | Null, Plus | Minus, duration)
                if *duration == INTERVAL || duration.is_null() || is_interval_literal(right) =>
            {
                let duration = self.build_cast(right, &INTERVAL)?;
                self.add_interval(
                    left,
                    &if operator == Minus { self.build_negation(&duration)? } else { duration },
                )
            }
            (Date32 | Timestamp(..) | Utf8 | Null, Minus, Date32 | Timestamp(..) | Utf8) => {
                let operands = self.cast_to_common_type(&[left.clone(), right.clone()])?;
                if operands[0].data_type == Date32 && !self.is_databricks() {
                    return self.build_days_between(&operands[0], &operands[1]);
                }
                let name = if operands[0].data_type == Date32 { DATES_BETWEEN } else { TIMES_BETWEEN };
                let operands =
                    [self.coerce_to_timestamp(&operands[0])?, self.coerce_to_timestamp(&operands[1])?];
                // Spark subtracts wall-clock times, PostgreSQL instants.
                let operands = match self.is_databricks() {
                    true => [
                        self.build_cast(&operands[0], &LOCAL_TIMESTAMP)?,
                        self.build_cast(&operands[1], &LOCAL_TIMESTAMP)?,
                    ],
                    false => operands,
                };
                Ok(Kernel::new(name, INTERVAL).map_rows(&operands, |row| {
                    let nanos = (i128::from(row.get_micros(0)) - i128::from(row.get_micros(1))) * 1000;
                    interval::from_nanos(0, nanos).ok_or_else(build_out_of_range_error).map(Some)
                }))
            }
            _ => self.reject_operator(left, operator, right),
        }
    }

    pub fn build_days_between(&self, end: &TypedExpr, start: &TypedExpr) -> Result<TypedExpr> {
        let kernel = Kernel::new("datediff", DataType::Int32);
        Ok(kernel.map_rows(&[self.coerce_to_date(end)?, self.coerce_to_date(start)?], |row| {
            row.get_days(0).checked_sub(row.get_days(1)).ok_or_else(build_out_of_range_error).map(Some)
        }))
    }

    pub fn add_interval(&self, time: &TypedExpr, duration: &TypedExpr) -> Result<TypedExpr> {
        let is_date = time.data_type == DataType::Date32;
        let is_whole_days = matches!(
            duration.as_literal(),
            Some(ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano { nanoseconds: 0, .. })))
        );
        let is_constant_months = || {
            let constant = if duration.expr.any_column_refs() {
                None
            } else {
                duration.evaluate_constant().ok().flatten()
            };
            matches!(
                constant,
                Some(ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano {
                    days: 0,
                    nanoseconds: 0,
                    ..
                })))
            )
        };
        let returns_date = is_date && self.is_databricks() && (is_whole_days || is_constant_months());
        let time = match is_date && (returns_date || !self.is_databricks()) {
            true => self.build_cast(time, &LOCAL_TIMESTAMP)?,
            false => self.coerce_to_timestamp(time)?,
        };
        let zone_rules = self.get_zone_rules(&time.data_type);
        let sum = self.create_kernel("add_interval", time.data_type.clone()).map_rows(
            &[time, duration.clone()],
            move |row| {
                zone_rules
                    .add_interval(row.get_micros(0), row.get_interval(1))
                    .ok_or_else(build_out_of_range_error)
                    .map(Some)
            },
        );
        if returns_date { self.coerce_to_date(&sum) } else { Ok(sum) }
    }
}
