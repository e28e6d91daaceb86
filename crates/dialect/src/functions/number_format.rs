//! Formats and parses numbers.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use itertools::Itertools;

use super::definition::{FunctionDefinition, define_common, define_databricks};
use super::formats::postgres_number::PostgresNumberPattern;
use super::formats::spark_number::SparkNumberPattern;
use crate::values::{ExprBuilder, Kernel, TypedExpr};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_databricks(
        "format_number(number, scale)",
        "`number` with thousands separators and `scale` decimals.",
        build_format_number,
    ),
    define_common(
        "to_number(string, pattern)",
        "Parses a decimal with a pattern such as `9,999.99`.",
        build_to_number,
    ),
    define_databricks(
        "try_to_number(string, pattern)",
        "Like `to_number`, but NULL for invalid input.",
        |builder, args| builder.build_try_call("try_to_number", args, |args| build_to_number(builder, args)),
    ),
    define_databricks(
        "conv(digits, from_base, to_base)",
        "Converts an unsigned 64-bit number between bases; signed if `to_base` is negative.",
        |builder, args| {
            let arguments = [
                builder.coerce_to_string(&args[0])?,
                builder.coerce_to_integer(&args[1])?,
                builder.coerce_to_integer(&args[2])?,
            ];
            Ok(Kernel::new("conv", DataType::Utf8).map_rows(&arguments, |row| {
                convert_base(row.get_string(0).trim(), row.get_integer(1), row.get_integer(2))
            }))
        },
    ),
];

fn build_format_number(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    if arguments[1].as_string().is_some_and(|decimals| decimals.parse::<i64>().is_err()) {
        return plan_err!("the second argument must be a number of decimals: a pattern is not supported");
    }
    let (value, decimals) =
        (builder.coerce_to_number(&arguments[0])?, builder.coerce_to_integer(&arguments[1])?);
    // Integers and decimals are rounded as digit strings, which avoids floating-point error.
    if !value.data_type.is_floating() {
        let kernel = Kernel::new("format_exact_number", DataType::Utf8);
        return Ok(kernel.map_rows(&[builder.build_cast(&value, &DataType::Utf8)?, decimals], |row| {
            let decimals = u8::try_from(row.get_integer(1)).ok();
            Ok(decimals.map(|decimals| {
                insert_group_separators(&round_digits(row.get_string(0), decimals.into(), true))
            }))
        }));
    }
    Ok(Kernel::new("format_number", DataType::Utf8).map_rows(
        &[builder.coerce_to_float(&value)?, decimals],
        |row| {
            let decimals = u8::try_from(row.get_integer(1)).ok();
            Ok(decimals.map(|decimals| {
                insert_group_separators(&format!("{:.*}", decimals.into(), row.get_float(0)))
            }))
        },
    ))
}

/// Rounds the decimal string `number` to `decimals` fractional digits: half to even, or else half up.
fn round_digits(number: &str, decimals: usize, is_half_even: bool) -> String {
    let (sign, number) = number.split_at(usize::from(number.starts_with('-')));
    let (integer, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (retained, dropped) = fraction.split_at(decimals.min(fraction.len()));
    let mut digits = format!("{integer}{retained}{}", "0".repeat(decimals - retained.len()));
    let is_tie_rounded_up = !is_half_even || digits.ends_with(['1', '3', '5', '7', '9']);
    if dropped.trim_end_matches('0').cmp("5").then(is_tie_rounded_up.cmp(&false)).is_gt() {
        let mut prefix = digits.trim_end_matches('9').to_owned();
        let zeros = "0".repeat(digits.len() - prefix.len());
        let incremented = char::from(prefix.pop().unwrap_or('0') as u8 + 1);
        digits = format!("{prefix}{incremented}{zeros}");
    }
    let (integer, fraction) = digits.split_at(digits.len() - decimals);
    format!("{sign}{integer}{}{fraction}", if decimals > 0 { "." } else { "" })
}

/// `-1,234.50`
fn insert_group_separators(number: &str) -> String {
    let (sign, number) = number.split_at(usize::from(number.starts_with('-')));
    let (integer, fraction) = number.split_at(number.find('.').unwrap_or(number.len()));
    format!("{sign}{}{fraction}", integer.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(","))
}

pub(super) fn build_to_char(
    builder: &ExprBuilder,
    value: &TypedExpr,
    pattern: &TypedExpr,
) -> Result<TypedExpr> {
    let text = pattern.require_constant_string("the pattern")?;
    let kernel = builder.create_kernel("number_to_char", DataType::Utf8).with_captured_setting(text);
    if builder.is_databricks() {
        let pattern = SparkNumberPattern::compile(text)?;
        let exact = if value.data_type.is_floating() {
            builder.build_cast(value, &DataType::Decimal128(30, 15))?
        } else {
            value.clone()
        };
        return Ok(kernel.map_rows(&[builder.build_cast(&exact, &DataType::Utf8)?], move |row| {
            Ok(Some(pattern.format_number(row.get_string(0))))
        }));
    }
    let pattern = PostgresNumberPattern::compile(text)?;
    if pattern.is_scientific() {
        return Ok(kernel.map_rows(&[builder.coerce_to_float(value)?], move |row| {
            Ok(Some(pattern.format_scientific(row.get_float(0))))
        }));
    }
    if value.data_type.is_floating() {
        return Ok(kernel.map_rows(&[builder.coerce_to_float(value)?], move |row| {
            let number = Some(row.get_float(0)).filter(|number| number.is_finite());
            let number =
                number.ok_or_else(|| exec_datafusion_err!("to_char cannot format {}", row.get_float(0)))?;
            let digits = format!("{number:.*}", pattern.fraction_digits().min(usize::from(u8::MAX)));
            Ok(Some(pattern.format_number(&round_digits(&digits, pattern.fraction_digits(), false))))
        }));
    }
    Ok(kernel.map_rows(&[builder.build_cast(value, &DataType::Utf8)?], move |row| {
        Ok(Some(pattern.format_number(&round_digits(row.get_string(0), pattern.fraction_digits(), false))))
    }))
}

fn build_to_number(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    type Parser = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;
    let text = arguments[1].require_constant_string("the pattern")?;
    let ((precision, scale), parse): (_, Parser) = if builder.is_databricks() {
        let pattern = SparkNumberPattern::compile(text)?;
        (pattern.get_precision_and_scale(), Arc::new(move |input| pattern.parse_number(input)))
    } else {
        let pattern = PostgresNumberPattern::compile(text)?;
        if pattern.is_scientific() {
            return plan_err!("EEEE cannot be parsed");
        }
        ((38, pattern.fraction_digits().min(18) as i8), Arc::new(move |input| pattern.parse_number(input)))
    };
    let kernel = builder.create_kernel("to_number", DataType::Utf8).with_fallibility(true);
    let digits =
        kernel.map_rows(&[builder.coerce_to_string(&arguments[0])?, arguments[1].clone()], move |row| {
            let (input, pattern) = (row.get_string(0), row.get_string(1));
            parse(input)
                .map(Some)
                .ok_or_else(|| exec_datafusion_err!("'{input}' does not match the number pattern {pattern}"))
        });
    builder.build_cast(&digits, &DataType::Decimal128(precision, scale))
}

/// Converts the digits before the first invalid one. The result is NULL for an invalid base.
fn convert_base(text: &str, from_base: i64, to_base: i64) -> Result<Option<String>> {
    if text.is_empty() || !(2..=36).contains(&from_base) || !(2..=36).contains(&to_base.unsigned_abs()) {
        return Ok(None);
    }
    let (is_negative, base) = (text.starts_with('-'), to_base.unsigned_abs());
    let mut digits = text[is_negative.into()..].chars().map_while(|digit| digit.to_digit(from_base as u32));
    let magnitude =
        digits.try_fold(0u64, |sum, digit| sum.checked_mul(from_base as u64)?.checked_add(digit.into()));
    let magnitude = magnitude.ok_or_else(|| exec_datafusion_err!("conv: {text} does not fit in 64 bits"))?;
    let (value, has_sign) = match (to_base < 0, is_negative, (magnitude as i64) < 0) {
        (true, _, true) => (magnitude.wrapping_neg(), true),
        (false, true, true) => (u64::MAX, false),
        (false, true, false) => (magnitude.wrapping_neg(), false),
        _ => (magnitude, is_negative),
    };
    let quotients = std::iter::successors(Some(value), |rest| Some(rest / base).filter(|rest| *rest > 0));
    let digits = quotients
        .filter_map(|rest| char::from_digit((rest % base) as u32, base as u32))
        .chain(has_sign.then_some('-'));
    Ok(Some(digits.collect::<String>().to_uppercase().chars().rev().collect()))
}
