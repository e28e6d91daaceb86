//! Numeric functions.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::Operator;

use super::definition::{
    FunctionDefinition, define_common, define_databricks, define_postgres, expose_library, expose_spark,
};
use crate::types::{INTERVAL, build_list_type};
use crate::values::{
    ExprBuilder, Kernel, TypedExpr, build_interval_seconds, build_out_of_range_error, to_seconds,
};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common("abs(value)", "The absolute value of a number or an interval.", |builder, args| match args
        [0]
    .data_type
    {
        INTERVAL => Ok(Kernel::new("abs_interval", INTERVAL).map_rows(args, |row| {
            let interval = row.get_interval(0);
            if to_seconds(interval) < 0.0 { interval.checked_neg() } else { Some(interval) }
                .map(Some)
                .ok_or_else(build_out_of_range_error)
        })),
        _ => builder.call_builtin("abs", &[builder.coerce_to_number(&args[0])?]),
    }),
    define_common(
        "mod(dividend, divisor)",
        "The remainder, with the sign of `dividend`.",
        |builder, args| builder.build_arithmetic(&args[0], Operator::Modulo, &args[1]),
    ),
    define_common(
        "pmod(dividend, divisor)",
        "The remainder, made non-negative for a positive `divisor`.",
        |builder, args| {
            let remainder = builder.build_function("mod", args)?;
            let shifted_remainder = builder.build_function(
                "mod",
                &[builder.build_arithmetic(&remainder, Operator::Plus, &args[1])?, args[1].clone()],
            )?;
            builder.build_if(
                builder.build_comparison(&remainder, Operator::Lt, &TypedExpr::from_literal(0))?,
                shifted_remainder,
                &remainder,
            )
        },
    ),
    define_common("div(dividend, divisor)", "The quotient, rounded toward zero.", build_integer_division),
    define_common(
        "try_divide(dividend, divisor)",
        "The quotient, or NULL if `divisor` is 0 or on overflow.",
        |builder, args| build_try_arithmetic(builder, args, Operator::Divide),
    ),
    define_common(
        "try_mod(dividend, divisor)",
        "The remainder, or NULL if `divisor` is 0.",
        |builder, args| {
            builder.build_arithmetic(
                &args[0],
                Operator::Modulo,
                &builder.build_function("nullifzero", &args[1..])?,
            )
        },
    ),
    define_databricks("try_add(left, right)", "The sum, or NULL on overflow.", |builder, args| {
        build_try_arithmetic(builder, args, Operator::Plus)
    }),
    define_databricks(
        "try_subtract(left, right)",
        "The difference, or NULL on overflow.",
        |builder, args| build_try_arithmetic(builder, args, Operator::Minus),
    ),
    define_databricks("try_multiply(left, right)", "The product, or NULL on overflow.", |builder, args| {
        build_try_arithmetic(builder, args, Operator::Multiply)
    }),
    define_common("negative(value)", "`-value`.", |builder, args| builder.build_negation(&args[0])),
    define_common("positive(value)", "`+value`.", |builder, args| match args[0].data_type {
        INTERVAL => Ok(args[0].clone()),
        _ => builder.coerce_to_number(&args[0]),
    }),
    define_common("sign signum(value)", "-1, 0 or 1.", |builder, args| {
        builder.call_builtin("signum", &[coerce_to_magnitude(builder, &args[0])?])
    }),
    define_common("power pow(base, exponent)", "`base` raised to `exponent`.", build_power),
    define_common("sqrt(number)", "The square root.", |builder, args| {
        let strict = !builder.is_databricks();
        Ok(builder.create_kernel("sqrt", DataType::Float64).with_fallibility(strict).map_rows(
            &[builder.coerce_to_float(&args[0])?],
            move |row| match row.get_float(0) {
                number @ ..0.0 if strict => exec_err!("cannot take the square root of {number}"),
                number => Ok(Some(number.sqrt())),
            },
        ))
    }),
    define_common("exp(number)", "e raised to `number`.", |builder, args| {
        build_checked_unary(builder, "exp", f64::exp, &args[0])
    }),
    define_common("e()", "Euler's number.", |_, _| Ok(TypedExpr::from_literal(std::f64::consts::E))),
    define_common("rand random()", "A random number from 0 to 1 exclusive.", |builder, _| {
        builder.call_builtin("random", &[])
    }),
    define_common("ln(number)", "The natural logarithm.", |builder, args| {
        build_logarithm(builder, "ln", f64::ln, &args[0])
    }),
    define_databricks("log(number)", "The natural logarithm.", |builder, args| {
        builder.build_function("ln", args)
    }),
    define_common("log10 log(number)", "The base-10 logarithm.", |builder, args| {
        build_logarithm(builder, "log10", f64::log10, &args[0])
    }),
    define_databricks("log1p(number)", "`ln(1 + number)`.", |builder, args| {
        Ok(Kernel::new("log1p", DataType::Float64).map_rows(&[builder.coerce_to_float(&args[0])?], |row| {
            Ok(Some(row.get_float(0)).filter(|number| number.is_nan() || *number > -1.0).map(f64::ln_1p))
        }))
    }),
    define_common("log2(number)", "The base-2 logarithm.", |builder, args| {
        build_logarithm(builder, "log2", f64::log2, &args[0])
    }),
    define_common("log(base, number)", "The logarithm to `base`.", |builder, args| {
        builder.build_arithmetic(
            &builder.build_function("ln", &args[1..])?,
            Operator::Divide,
            &builder.build_function("ln", &args[..1])?,
        )
    }),
    expose_library("cot(number)", "The cotangent."),
    expose_library("atan(number)", "The inverse tangent."),
    expose_library("sinh(number)", "The hyperbolic sine."),
    expose_library("cosh(number)", "The hyperbolic cosine."),
    expose_library("tanh(number)", "The hyperbolic tangent."),
    expose_library("asinh(number)", "The inverse hyperbolic sine."),
    expose_library("cbrt(number)", "The cube root."),
    expose_library("degrees(number)", "Converts radians to degrees."),
    expose_library("radians(number)", "Converts degrees to radians."),
    expose_library("atan2(y, x)", "The angle of the point in radians."),
    expose_library("pi()", "The number π."),
    define_common("nanvl(number, default)", "`number`, or `default` if it is NaN.", |builder, args| {
        let (number, default) = (builder.coerce_to_float(&args[0])?, builder.coerce_to_float(&args[1])?);
        builder.build_if(builder.build_function("isnan", &args[..1])?, default, &number)
    }),
    expose_library("factorial(integer)", "The factorial.").for_postgres(),
    expose_spark("factorial(integer)", "The factorial, or NULL outside 0 to 20."),
    expose_spark("csc(number)", "The cosecant."),
    expose_spark("sec(number)", "The secant."),
    expose_spark("expm1(number)", "`exp(number) - 1`."),
    expose_spark("hypot(x, y)", "`sqrt(x * x + y * y)`."),
    expose_spark("bin(integer)", "`integer` in binary digits."),
    expose_spark("bit_count(integer)", "The number of bits that are set."),
    expose_spark("bit_get getbit(integer, position)", "The bit at the 0-based `position`."),
    expose_spark("bitwise_not(integer)", "`~integer`."),
    expose_spark("shiftleft(integer, count)", "Shifts left by `count` bits."),
    expose_spark("shiftright(integer, count)", "Shifts right by `count` bits, and keeps the sign."),
    expose_spark("shiftrightunsigned(integer, count)", "Shifts right by `count` bits, and fills with zeros."),
    expose_spark("bitmap_count(binary)", "The number of bits that are set in a bitmap."),
    expose_spark("bitmap_bit_position(integer)", "The position of `integer` within its bitmap bucket."),
    expose_spark("bitmap_bucket_number(integer)", "The bitmap bucket of `integer`."),
    define_common("sin(number)", "The sine.", |builder, args| {
        build_checked_unary(builder, "sin", f64::sin, &args[0])
    }),
    define_common("cos(number)", "The cosine.", |builder, args| {
        build_checked_unary(builder, "cos", f64::cos, &args[0])
    }),
    define_common("tan(number)", "The tangent.", |builder, args| {
        build_checked_unary(builder, "tan", f64::tan, &args[0])
    }),
    define_common("asin(number)", "The inverse sine.", |builder, args| {
        build_checked_unary(builder, "asin", f64::asin, &args[0])
    }),
    define_common("acos(number)", "The inverse cosine.", |builder, args| {
        build_checked_unary(builder, "acos", f64::acos, &args[0])
    }),
    define_common("acosh(number)", "The inverse hyperbolic cosine.", |builder, args| {
        build_checked_unary(builder, "acosh", f64::acosh, &args[0])
    }),
    define_common("atanh(number)", "The inverse hyperbolic tangent.", |builder, args| {
        build_checked_unary(builder, "atanh", f64::atanh, &args[0])
    }),
    define_common("gcd(integer, other)", "The greatest common divisor.", |builder, args| {
        build_divisor_function(builder, "gcd", args)
    }),
    define_common("lcm(integer, other)", "The least common multiple.", |builder, args| {
        build_divisor_function(builder, "lcm", args)
    }),
    define_common(
        "width_bucket(value, low, high, count)",
        "The 1-based number of the bucket that contains `value`.",
        build_width_bucket,
    ),
    define_postgres(
        "width_bucket(value, thresholds)",
        "The number of the sorted `thresholds` that are not greater than `value`.",
        |builder, args| {
            let thresholds = builder.build_cast(
                &builder.coerce_to_list(&args[1], &DataType::Float64)?,
                &build_list_type(DataType::Float64),
            )?;
            Ok(Kernel::new("width_bucket_array", DataType::Int32).map_rows(
                &[builder.coerce_to_float(&args[0])?, thresholds],
                |row| {
                    let thresholds = row.get_list(1);
                    if thresholds.null_count() > 0 {
                        return exec_err!("width_bucket: thresholds cannot contain NULL");
                    }
                    let is_reached =
                        |threshold: &f64| *threshold <= row.get_float(0) || row.get_float(0).is_nan();
                    Ok(Some(
                        thresholds.as_primitive::<Float64Type>().values().partition_point(is_reached) as i64
                    ))
                },
            ))
        },
    ),
];

/// Outside its domain, a logarithm is NULL in Databricks and an error in PostgreSQL.
fn build_logarithm(
    builder: &ExprBuilder,
    name: &str,
    compute: fn(f64) -> f64,
    value: &TypedExpr,
) -> Result<TypedExpr> {
    let lenient = builder.is_databricks();
    Ok(builder.create_kernel(name, DataType::Float64).with_fallibility(!lenient).map_rows(
        &[builder.coerce_to_float(value)?],
        move |row| match row.get_float(0) {
            ..=0.0 if lenient => Ok(None),
            number @ ..=0.0 => exec_err!("cannot take the logarithm of {number}"),
            number => Ok(Some(compute(number))),
        },
    ))
}

fn build_integer_division(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    if arguments.iter().all(|argument| argument.data_type == INTERVAL) {
        return builder.coerce_to_integer(&builder.build_arithmetic(
            &arguments[0],
            Operator::Divide,
            &arguments[1],
        )?);
    }
    let truncating = builder.with_dialect(crate::Dialect::Postgres);
    let common = builder.resolve_common_type(arguments)?;
    if common.is_integer() || common.is_null() {
        return truncating.build_arithmetic(
            &builder.coerce_to_integer(&arguments[0])?,
            Operator::Divide,
            &builder.coerce_to_integer(&arguments[1])?,
        );
    }
    let remainder = builder.build_arithmetic(&arguments[0], Operator::Modulo, &arguments[1])?;
    let multiple = builder.build_arithmetic(&arguments[0], Operator::Minus, &remainder)?;
    truncating.coerce_to_integer(&builder.build_arithmetic(&multiple, Operator::Divide, &arguments[1])?)
}

fn build_try_arithmetic(
    builder: &ExprBuilder,
    operands: &[TypedExpr],
    operator: Operator,
) -> Result<TypedExpr> {
    let build = |operands: &[TypedExpr]| builder.build_arithmetic(&operands[0], operator, &operands[1]);
    // A quotient of doubles or integers fails only for a zero divisor, which is cheaper to test for.
    let is_plain = |operand: &TypedExpr| operand.data_type.is_integer() || operand.data_type.is_floating();
    if operator == Operator::Divide && operands.iter().all(is_plain) {
        return build(&[operands[0].clone(), builder.build_function("nullifzero", &operands[1..])?]);
    }
    builder.build_try_call("try_arithmetic", operands, build)
}

/// Returns a number, or the length of an interval, as a double.
fn coerce_to_magnitude(builder: &ExprBuilder, value: &TypedExpr) -> Result<TypedExpr> {
    if value.data_type == INTERVAL {
        Ok(build_interval_seconds(value))
    } else {
        builder.coerce_to_float(value)
    }
}

/// In PostgreSQL, an argument outside the domain is an error, and so are overflow and underflow of `exp`.
fn build_checked_unary(
    builder: &ExprBuilder,
    name: &'static str,
    compute: fn(f64) -> f64,
    value: &TypedExpr,
) -> Result<TypedExpr> {
    let (is_strict, is_float) = (!builder.is_databricks(), value.data_type.is_floating());
    let kernel = builder
        .create_kernel(name, DataType::Float64)
        .with_fallibility(is_strict)
        .with_captured_setting(is_float.to_string());
    Ok(kernel.map_rows(&[builder.coerce_to_float(value)?], move |row| {
        let (number, result) = (row.get_float(0), compute(row.get_float(0)));
        let is_overflow =
            name == "exp" && number.is_finite() && (result.is_infinite() || (result == 0.0 && is_float));
        if is_strict && (is_overflow || (result.is_nan() && !number.is_nan())) {
            return exec_err!("{name}: the argument {number} is out of range");
        }
        Ok(Some(result))
    }))
}

fn build_power(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    // PostgreSQL's `numeric` underflows to zero, where a double is an error.
    let (is_strict, is_float) =
        (!builder.is_databricks(), arguments.iter().any(|argument| argument.data_type.is_floating()));
    let kernel = builder
        .create_kernel("power", DataType::Float64)
        .with_fallibility(is_strict)
        .with_captured_setting(is_float.to_string());
    Ok(kernel.map_rows(
        &[builder.coerce_to_float(&arguments[0])?, builder.coerce_to_float(&arguments[1])?],
        move |row| {
            let (base, exponent) = (row.get_float(0), row.get_float(1));
            let result = base.powf(exponent);
            let is_undefined = (base == 0.0 && exponent < 0.0)
                || (base < 0.0 && exponent.is_finite() && exponent.fract() != 0.0);
            let is_out_of_range = base.is_finite()
                && exponent.is_finite()
                && (result.is_infinite() || (is_float && result == 0.0 && base != 0.0));
            if is_strict && (is_undefined || is_out_of_range) {
                return exec_err!("{base:e} raised to {exponent:e} is undefined or out of range");
            }
            // Java has no exception for a base of 1.
            Ok(Some(if !is_strict && base.abs() == 1.0 && !exponent.is_finite() { f64::NAN } else { result }))
        },
    ))
}

/// Builds `gcd` or `lcm`. DataFusion computes in 64 bits, so the cast back detects overflow.
fn build_divisor_function(builder: &ExprBuilder, name: &str, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let (common, result) = (builder.resolve_common_type(arguments)?, builder.call_builtin(name, arguments)?);
    if common.is_integer() { builder.build_cast(&result, &common) } else { Ok(result) }
}

/// Invalid bounds or counts are NULL in Databricks and an error in PostgreSQL.
fn build_width_bucket(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let bounds = arguments[..3].iter().map(|bound| coerce_to_magnitude(builder, bound));
    let arguments = bounds.chain([builder.coerce_to_integer(&arguments[3])]).collect::<Result<Vec<_>>>()?;
    let is_strict = !builder.is_databricks();
    let kernel =
        builder.create_kernel("width_bucket", if is_strict { DataType::Int32 } else { DataType::Int64 });
    Ok(kernel.with_fallibility(is_strict).map_rows(&arguments, move |row| {
        let ([value, low, high], count) = ([0, 1, 2].map(|index| row.get_float(index)), row.get_integer(3));
        let max_count = if is_strict { i32::MAX.into() } else { i64::MAX };
        if !(1..max_count).contains(&count)
            || value.is_nan()
            || !low.is_finite()
            || !high.is_finite()
            || low == high
        {
            return if is_strict {
                exec_err!("width_bucket: count must be positive, and low and high finite and different")
            } else {
                Ok(None)
            };
        }
        let [value, low, high] = [value, low, high].map(|number| if low < high { number } else { -number });
        Ok(Some(match value {
            _ if value < low => 0,
            _ if value >= high => count + 1,
            _ => ((count as f64 * (value - low) / (high - low)) as i64).min(count - 1) + 1,
        }))
    }))
}
