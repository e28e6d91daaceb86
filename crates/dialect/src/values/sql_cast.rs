//! `CAST` to a type as it is written, whose length, precision or fields can change the value.

use std::slice::from_ref;

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{self, CharacterLength, ExactNumberInfo};

use super::interval_input::{IntervalQualifier, IntervalUnit, parse_interval};
use super::{ExprBuilder, Kernel, TypedExpr, build_out_of_range_error, check_value_size};
use crate::resolve_data_type;
use crate::string_kind::StringKind;
use crate::types::{INTERVAL, TIME, build_list_type};

impl ExprBuilder {
    /// Builds `CAST(value AS sql_type)`, or `TRY_CAST` if `is_try`.
    pub fn build_sql_cast(
        &self,
        value: &TypedExpr,
        sql_type: &ast::DataType,
        is_try: bool,
    ) -> Result<TypedExpr> {
        use ast::DataType::{
            Char, Character, CharacterVarying, Dec, Decimal, Interval, Numeric, Time, Timestamp, Varchar,
        };
        let cast_to =
            |to: &DataType| if is_try { self.build_try_cast(value, to) } else { self.build_cast(value, to) };
        let target = self.resolve_cast_target(sql_type)?;
        match sql_type {
            Interval { fields, precision } if fields.is_some() || precision.is_some() => {
                let qualifier = fields.map(|fields| parse_qualifier(&fields.to_string())).transpose()?;
                let build =
                    |args: &[TypedExpr]| self.build_qualified_interval(&args[0], qualifier, *precision);
                if is_try {
                    self.build_try_call("try_cast", from_ref(value), build)
                } else {
                    build(from_ref(value))
                }
            }
            _ if self.is_databricks() => cast_to(&target),
            // `numeric` without a precision preserves the scale of the value.
            Decimal(ExactNumberInfo::None) | Dec(ExactNumberInfo::None) | Numeric(ExactNumberInfo::None) => {
                match &value.data_type {
                    DataType::Decimal128(..) => Ok(value.clone()),
                    source_type if source_type.is_integer() => cast_to(&DataType::Decimal128(20, 0)),
                    _ => cast_to(
                        &value.as_string().and_then(|text| infer_decimal_type(text.trim())).unwrap_or(target),
                    ),
                }
            }
            Varchar(Some(CharacterLength::IntegerLength { length, .. }))
            | CharacterVarying(Some(CharacterLength::IntegerLength { length, .. })) => {
                self.build_function("left", &[cast_to(&target)?, TypedExpr::from_literal(*length)])
            }
            Char(Some(CharacterLength::IntegerLength { length, .. }))
            | Character(Some(CharacterLength::IntegerLength { length, .. })) => {
                let length = usize::try_from(*length).unwrap_or(usize::MAX);
                check_value_size(length)?;
                let kernel = Kernel::new(&format!("cast_as_char_{length}"), StringKind::Padded.to_type());
                Ok(kernel.map_rows(&[cast_to(&target)?], move |row| {
                    Ok(Some(
                        row.get_string(0)
                            .chars()
                            .chain(std::iter::repeat(' '))
                            .take(length)
                            .collect::<String>(),
                    ))
                }))
            }
            Timestamp(Some(digits @ 0..6), _) | Time(Some(digits @ 0..6), _) => {
                let step = 10i64.pow(6 - *digits as u32);
                let kernel = Kernel::new(&format!("round_time_{digits}"), target.clone());
                Ok(kernel.map_rows(&[cast_to(&target)?], move |row| {
                    Ok(Some((row.get_micros(0) + step / 2).div_euclid(step) * step))
                }))
            }
            _ => cast_to(&target),
        }
    }

    /// Unlike a declared column or parameter, a cast in PostgreSQL keeps JSON distinct from text.
    fn resolve_cast_target(&self, sql_type: &ast::DataType) -> Result<DataType> {
        match sql_type.to_string().to_lowercase().replace('"', "").trim_start_matches("pg_catalog.") {
            "json" if !self.is_databricks() => Ok(StringKind::Json.to_type()),
            "jsonb" if !self.is_databricks() => Ok(StringKind::Jsonb.to_type()),
            "json[]" => Ok(build_list_type(StringKind::Json.to_type())),
            "jsonb[]" => Ok(build_list_type(StringKind::Jsonb.to_type())),
            _ => resolve_data_type(sql_type, self.dialect, &self.zone),
        }
    }

    /// Converts `value` to an interval with the fields of `qualifier` and `precision` fractional digits.
    pub fn build_qualified_interval(
        &self,
        value: &TypedExpr,
        qualifier: Option<IntervalQualifier>,
        precision: Option<u64>,
    ) -> Result<TypedExpr> {
        let dialect = self.dialect;
        let interval = match qualifier {
            Some(_) if value.data_type.is_numeric() => {
                let unit = parse_interval("1", qualifier, dialect).ok_or_else(build_out_of_range_error)?;
                let unit = TypedExpr::from_literal(ScalarValue::IntervalMonthDayNano(Some(unit)));
                self.build_arithmetic(&unit, Operator::Multiply, value)?
            }
            _ if value.is_string() => {
                let kernel = self
                    .create_kernel("parse_interval", INTERVAL)
                    .with_captured_setting(format!("{qualifier:?}"));
                kernel.with_fallibility(true).map_rows(from_ref(value), move |row| {
                    // Spark also accepts a complete literal, such as `interval '3-1' year to month`.
                    let text = row.get_string(0).split('\'').nth(1).unwrap_or(row.get_string(0));
                    let interval = parse_interval(text, qualifier, dialect);
                    interval.map(Some).ok_or_else(|| exec_datafusion_err!("cannot cast '{text}' to interval"))
                })
            }
            _ if value.data_type == TIME || value.data_type.is_null() || value.data_type == INTERVAL => {
                self.build_cast(value, &INTERVAL)?
            }
            _ => return plan_err!("cannot cast {} to interval", self.format_type(&value.data_type)),
        };
        let last = qualifier.map_or(IntervalUnit::Second, |qualifier| qualifier.last);
        // Spark keeps a fraction of the last field in the value, but omits it from the output.
        let must_be_exact =
            self.is_databricks() && value.data_type.is_numeric() && last < IntervalUnit::Second;
        let kernel = Kernel::new("truncate_interval", INTERVAL)
            .with_captured_setting(format!("{last:?} {precision:?} {must_be_exact}"));
        let result = kernel.map_rows(&[interval], move |row| {
            match truncate_interval(row.get_interval(0), last, precision).ok_or_else(build_out_of_range_error)? {
                truncated if must_be_exact && truncated != row.get_interval(0) => exec_err!(
                    "a number with a fraction cannot be cast to this interval type: multiply an interval by it"
                ),
                truncated => Ok(Some(truncated)),
            }
        });
        match value.as_literal() {
            Some(_) => result.evaluate_kernels().map(TypedExpr::from_literal),
            None => Ok(result),
        }
    }
}

/// Parses the fields of an interval type, such as `DAY` or `DAY TO SECOND`.
pub(crate) fn parse_qualifier(fields: &str) -> Result<IntervalQualifier> {
    let (first, last) = fields.split_once(" TO ").unwrap_or((fields, fields));
    match IntervalUnit::parse(first).zip(IntervalUnit::parse(last)) {
        Some((first, last)) if first <= last => Ok(IntervalQualifier { first, last }),
        _ => plan_err!("{fields} is not a valid range of interval fields"),
    }
}

/// Drops the fields after `last`, and rounds the seconds to `precision` digits.
fn truncate_interval(
    interval: IntervalMonthDayNano,
    last: IntervalUnit,
    precision: Option<u64>,
) -> Option<IntervalMonthDayNano> {
    let IntervalMonthDayNano { months, days, nanoseconds } = interval;
    Some(match last.get_length() {
        (length @ 1.., ..) => IntervalMonthDayNano::new(months - months % length as i32, 0, 0),
        (_, 1, _) => IntervalMonthDayNano::new(months, days, 0),
        (.., length @ 60_000_000..) => {
            IntervalMonthDayNano::new(months, days, nanoseconds - nanoseconds % (length * 1000))
        }
        _ => {
            let step = 10i64.pow(9 - precision.unwrap_or(6).min(6) as u32);
            IntervalMonthDayNano::new(
                months,
                days,
                nanoseconds.checked_add(nanoseconds.signum() * step / 2)? / step * step,
            )
        }
    })
}

/// Returns the narrowest decimal type for the number `text`, or `None` if there is none.
pub(crate) fn infer_decimal_type(text: &str) -> Option<DataType> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exponent = i64::from(
        exponent.parse::<i32>().ok().filter(|_| mantissa.parse::<f64>().is_ok_and(f64::is_finite))?,
    );
    let scale = (fraction.len() as i64 - exponent).max(0);
    let integer_digits = (integer.trim_start_matches(['-', '+', '0']).len() as i64 + exponent).max(0);
    let precision =
        u8::try_from((integer_digits + scale).max(1)).ok().filter(|precision| *precision <= 38)?;
    Some(DataType::Decimal128(precision, scale as i8))
}
