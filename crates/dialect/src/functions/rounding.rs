//! Rounding, and the scale of decimals.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Decimal128Type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::Operator;

use super::definition::{FunctionDefinition, define_common, define_databricks, define_postgres};
use crate::values::{ExprBuilder, Kernel, TypedExpr, infer_decimal_type};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common("floor(number)", "Rounds down.", |builder, args| {
        round_to_integer(builder, "floor", &args[0])
    }),
    define_common("ceil ceiling(number)", "Rounds up.", |builder, args| {
        round_to_integer(builder, "ceil", &args[0])
    }),
    define_databricks("floor(number, scale)", "Rounds down to `scale` decimals.", |builder, args| {
        round_to_scale(builder, "floor", args)
    }),
    define_databricks("ceil ceiling(number, scale)", "Rounds up to `scale` decimals.", |builder, args| {
        round_to_scale(builder, "ceil", args)
    }),
    define_common("round(number, [scale])", "Rounds to `scale` decimals.", build_round),
    define_postgres("trunc(number, [scale])", "Rounds toward zero.", |builder, args| {
        builder.call_builtin("trunc", &[&[builder.coerce_to_number(&args[0])?], &args[1..]].concat())
    }),
    define_databricks("bround(number, [scale])", "Rounds half to even.", build_round_half_even),
    define_databricks("rint(number)", "Rounds half to even, as a double.", |builder, args| {
        builder.call_spark("rint", &[builder.coerce_to_float(&args[0])?])
    }),
    define_postgres("scale(constant)", "The number of fractional digits of a constant.", |builder, args| {
        format_constant(builder, &args[0])?;
        Ok(count_fraction_digits(builder.build_cast(&args[0], &DataType::Utf8)?, false))
    }),
    define_postgres(
        "min_scale(number)",
        "The number of fractional digits, without trailing zeros.",
        |builder, args| {
            let exact = if args[0].data_type.is_floating() {
                builder.build_cast(&args[0], &DataType::Decimal128(38, 18))?
            } else {
                builder.coerce_to_number(&args[0])?
            };
            Ok(count_fraction_digits(builder.build_cast(&exact, &DataType::Utf8)?, true))
        },
    ),
    define_postgres(
        "trim_scale(constant)",
        "A constant without trailing fractional zeros.",
        |builder, args| {
            let Some(text) = format_constant(builder, &args[0])? else { return Ok(args[0].clone()) };
            let trimmed = if text.contains('.') { text.trim_end_matches('0') } else { &text };
            builder.build_cast(
                &args[0],
                &infer_decimal_type(trimmed).unwrap_or_else(|| args[0].data_type.clone()),
            )
        },
    ),
];

/// Returns the decimal type with `scale` fractional digits and one more integer digit for a carry.
fn rescale_decimal_type(data_type: &DataType, scale: i8) -> DataType {
    match data_type {
        DataType::Decimal128(precision, input_scale) => {
            let digits = i32::from(*precision) - i32::from(*input_scale) + i32::from(scale) + 1;
            DataType::Decimal128(digits.clamp(1, 38) as u8, scale)
        }
        other => other.clone(),
    }
}

fn round_to_integer(builder: &ExprBuilder, name: &str, value: &TypedExpr) -> Result<TypedExpr> {
    let mut value = builder.coerce_to_number(value)?;
    // DataFusion keeps the type of a decimal, which may have no digit for the carry.
    if let DataType::Decimal128(precision, scale) = value.data_type {
        value = builder.build_cast(&value, &DataType::Decimal128((precision + 1).min(38), scale))?;
    }
    let rounded = if value.data_type.is_integer() { value } else { builder.call_builtin(name, &[value])? };
    match rounded.data_type {
        DataType::Decimal128(..) => {
            builder.build_cast(&rounded, &rescale_decimal_type(&rounded.data_type, 0))
        }
        _ if builder.is_databricks() => builder.coerce_to_integer(&rounded),
        _ => builder.coerce_to_float(&rounded),
    }
}

fn parse_scale_argument(argument: Option<&TypedExpr>) -> Result<i8> {
    match argument.map(|value| value.as_integer().and_then(|count| i8::try_from(count).ok())) {
        None => Ok(0),
        Some(Some(count @ -18..=18)) => Ok(count),
        Some(_) => plan_err!("the scale must be a constant from -18 to 18"),
    }
}

fn round_to_scale(builder: &ExprBuilder, name: &str, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let count = parse_scale_argument(arguments.get(1))?;
    let value = match builder.coerce_to_number(&arguments[0])? {
        exact @ TypedExpr { data_type: DataType::Decimal128(..), .. } => exact,
        other => builder.build_cast(&other, &DataType::Decimal128(30, 15))?,
    };
    let factor = TypedExpr::from_literal(10i64.pow(count.unsigned_abs().into()));
    let [scale_operator, unscale_operator] = if count < 0 {
        [Operator::Divide, Operator::Multiply]
    } else {
        [Operator::Multiply, Operator::Divide]
    };
    let scaled =
        round_to_integer(builder, name, &builder.build_arithmetic(&value, scale_operator, &factor)?)?;
    builder.build_cast(
        &builder.build_arithmetic(&scaled, unscale_operator, &factor)?,
        &DataType::Decimal128(38, count.max(0)),
    )
}

fn build_round(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let (value, count) = (builder.coerce_to_number(&arguments[0])?, parse_scale_argument(arguments.get(1))?);
    match value.data_type {
        // A cast between decimals rounds half away from zero, as both dialects do.
        DataType::Decimal128(_, scale) if count >= 0 => builder.build_cast(
            &value,
            &rescale_decimal_type(
                &value.data_type,
                if builder.is_databricks() { count.min(scale) } else { count },
            ),
        ),
        DataType::Float32 | DataType::Float64 if arguments.len() == 1 && !builder.is_databricks() => {
            builder.call_spark("rint", &[builder.coerce_to_float(&value)?])
        }
        DataType::Float32 | DataType::Float64 => round_double(builder, "round", &value, count, f64::round),
        _ if count >= 0 => Ok(value),
        _ => {
            // Rounding up can overflow an integer type; the cast back to it detects that.
            let exact = if value.data_type.is_integer() {
                builder.build_cast(&value, &DataType::Decimal128(20, 0))?
            } else {
                value.clone()
            };
            let rounded = builder.call_spark("round", &[exact, TypedExpr::from_literal(i32::from(count))])?;
            builder.build_cast(&rounded, &rescale_decimal_type(&value.data_type, 0))
        }
    }
}

fn build_round_half_even(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let (value, count) = (builder.coerce_to_number(&arguments[0])?, parse_scale_argument(arguments.get(1))?);
    let scale = match value.data_type {
        DataType::Float32 | DataType::Float64 => {
            return round_double(builder, "bround", &value, count, f64::round_ties_even);
        }
        DataType::Decimal128(_, scale) => scale,
        _ => 0,
    };
    // A step beyond the range of `i128` has no ties.
    let step = u32::try_from(i32::from(scale) - i32::from(count))
        .ok()
        .and_then(|digits| 10_i128.checked_pow(digits));
    let Some(step @ 10..) = step else { return build_round(builder, arguments) };
    // Only a tie above an even multiple differs from `round`. It is moved toward zero first.
    let exact = builder.build_cast(&value, &DataType::Decimal128(38, scale))?;
    let kernel = Kernel::new("break_tie", exact.data_type.clone()).with_captured_setting(step.to_string());
    let untied = kernel.map_arrays(&[exact], move |arrays| {
        let is_tie = |number: i128| (number % step).abs() == step / 2 && number / step % 2 == 0;
        let numbers = arrays[0].as_primitive::<Decimal128Type>();
        let untied = numbers
            .unary::<_, Decimal128Type>(|number| number - i128::from(is_tie(number)) * number.signum());
        Ok(Arc::new(untied.with_data_type(numbers.data_type().clone())))
    });
    build_round(builder, &[&[builder.build_cast(&untied, &value.data_type)?], &arguments[1..]].concat())
}

fn round_double(
    builder: &ExprBuilder,
    name: &str,
    value: &TypedExpr,
    decimals: i8,
    round_function: fn(f64) -> f64,
) -> Result<TypedExpr> {
    let arguments = [builder.coerce_to_float(value)?, TypedExpr::from_literal(i64::from(decimals))];
    Ok(Kernel::new(name, value.data_type.clone()).map_rows(&arguments, move |row| {
        Ok(round_shortest_repr(row.get_float(0), row.get_integer(1), round_function))
    }))
}

/// Rounds the shortest decimal representation of `number`, so 1.005 gives 1.01 although the double is lower.
fn round_shortest_repr(number: f64, decimals: i64, round_function: fn(f64) -> f64) -> Option<f64> {
    // Far from a tie, the rounding error of the product cannot matter. The quotient is correctly rounded.
    if let Ok(digits) = u32::try_from(decimals) {
        let factor = 10_u64.pow(digits) as f64;
        let shifted = number * factor;
        if shifted.abs() < 1e12 && (shifted.fract().abs() - 0.5).abs() > 1e-3 {
            return Some(shifted.round() / factor + 0.0);
        }
    }
    let scientific = format!("{number:e}");
    let Some((digits, exponent)) = scientific.split_once('e') else { return Some(number) };
    let shifted: f64 = format!("{digits}e{}", exponent.parse::<i64>().ok()? + decimals).parse().ok()?;
    if shifted.fract() == 0.0 || shifted.is_infinite() {
        return Some(number);
    }
    // Adding zero turns a negative zero into zero.
    format!("{}e{}", round_function(shifted), -decimals).parse().ok().map(|rounded: f64| rounded + 0.0)
}

/// All decimals in a column have one scale, so only a constant has a scale of its own.
fn format_constant(builder: &ExprBuilder, value: &TypedExpr) -> Result<Option<String>> {
    match value.as_literal() {
        Some(_) if !value.data_type.is_floating() => {
            Ok(builder.build_cast(value, &DataType::Utf8)?.as_string().map(str::to_owned))
        }
        _ => plan_err!("the argument must be a decimal constant"),
    }
}

fn count_fraction_digits(text: TypedExpr, trims_zeros: bool) -> TypedExpr {
    Kernel::new(if trims_zeros { "min_scale" } else { "scale" }, DataType::Int32).map_rows(
        &[text],
        move |row| {
            let fraction = row.get_string(0).split_once('.').map_or("", |(_, fraction)| fraction);
            Ok(Some(if trims_zeros { fraction.trim_end_matches('0') } else { fraction }.len() as i32))
        },
    )
}
