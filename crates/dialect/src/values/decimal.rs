//! `+ - * / %` on decimals.

use std::sync::Arc;

use arrow::array::{ArrowNativeTypeOp, AsArray, Decimal128Array};
use arrow::compute::kernels::arity::{binary, try_binary};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, DecimalType, i256};
use arrow::error::ArrowError;
use datafusion::common::Result;
use datafusion::logical_expr::Operator;

use super::arithmetic::create_checked_kernel;
use super::coerce::{build_decimal_type, get_digit_counts};
use super::{ExprBuilder, TypedExpr};

impl ExprBuilder {
    /// Casts `value` to the narrowest decimal type that represents it, or else to `fallback`.
    fn cast_to_narrowest_decimal(&self, value: &TypedExpr, fallback: &DataType) -> Result<TypedExpr> {
        let literal_digits =
            value.as_integer().map(|number| (number.unsigned_abs().to_string().len() as i32, 0));
        match literal_digits.or_else(|| get_digit_counts(&self.get_canonical_type(&value.data_type))) {
            Some((integer_digits, scale)) => {
                self.build_cast(value, &build_decimal_type(integer_digits, scale, 0))
            }
            None => self.build_cast(value, fallback),
        }
    }

    /// Spark's result types. PostgreSQL's quotients, which have no fixed scale, get 16 decimals where they fit.
    pub(super) fn build_decimal_arithmetic(
        &self,
        left: &TypedExpr,
        operator: Operator,
        right: &TypedExpr,
        common_type: &DataType,
    ) -> Result<TypedExpr> {
        let left = &self.cast_to_narrowest_decimal(left, common_type)?;
        let right = &self.cast_to_narrowest_decimal(right, common_type)?;
        let (Some((integer_digits_a, scale_a)), Some((integer_digits_b, scale_b))) =
            (get_digit_counts(&left.data_type), get_digit_counts(&right.data_type))
        else {
            return self.reject_operator(left, operator, right);
        };
        let aligned = scale_a.max(scale_b);
        let (integer_digits, scale) = match operator {
            Operator::Multiply => (integer_digits_a + integer_digits_b + 1, scale_a + scale_b),
            Operator::Divide if self.is_databricks() => {
                (integer_digits_a + scale_b, (scale_a + integer_digits_b + scale_b + 1).max(6))
            }
            Operator::Divide => (integer_digits_a + scale_b, aligned.max(16)),
            Operator::Modulo => (integer_digits_a.min(integer_digits_b), aligned),
            _ => (integer_digits_a.max(integer_digits_b) + 1, aligned),
        };
        let return_type =
            build_decimal_type(integer_digits, scale, if self.is_databricks() { 6 } else { 16 });
        let DataType::Decimal128(precision, result_scale) = return_type else {
            return self.reject_operator(left, operator, right);
        };
        // The scale of the exact result, and the digits by which each operand is shifted to reach it.
        let (exact_scale, shift_a, shift_b) = match operator {
            Operator::Multiply => (scale_a + scale_b, 0, 0),
            Operator::Divide => (scale_a - scale_b, 0, 0),
            _ => (aligned, aligned - scale_a, aligned - scale_b),
        };
        let result_shift = i32::from(result_scale) - exact_scale;
        let exponents = [shift_a, shift_b, result_shift, -result_shift];
        let narrow = DecimalOperation::new(operator, 10_i128, exponents);
        let wide = DecimalOperation::new(operator, i256::from_i128(10), exponents);
        let always_fits = integer_digits + scale <= DECIMAL128_MAX_PRECISION.into();
        let kernel = create_checked_kernel(operator, right, return_type.clone());
        Ok(kernel.map_arrays(&[left.clone(), right.clone()], move |arrays| {
            let [a, b] = [0, 1].map(|side| arrays[side].as_primitive::<Decimal128Type>());
            let factors = narrow.filter(|_| always_fits).map(|operation| operation.factors);
            let result: Decimal128Array = match (operator, factors) {
                (Operator::Multiply, Some(_)) => binary(a, b, i128::wrapping_mul)?,
                (Operator::Plus | Operator::Minus, Some([factor_a, factor_b, ..])) => {
                    let factor_b = if operator == Operator::Minus { -factor_b } else { factor_b };
                    binary(a, b, |a, b| a.wrapping_mul(factor_a).wrapping_add(b.wrapping_mul(factor_b)))?
                }
                _ => try_binary(a, b, |a, b| {
                    let result = narrow
                        .and_then(|operation| operation.compute_result(a, b))
                        .or_else(|| wide?.compute_result(i256::from_i128(a), i256::from_i128(b))?.to_i128());
                    match result.filter(|value| Decimal128Type::is_valid_decimal_precision(*value, precision))
                    {
                        Some(value) => Ok(value),
                        None if b == 0 => Err(ArrowError::DivideByZero),
                        None => Err(ArrowError::ArithmeticOverflow(
                            "decimal result exceeds the maximum precision of 38 digits".into(),
                        )),
                    }
                })?,
            };
            Ok(Arc::new(result.with_data_type(return_type.clone())))
        }))
    }
}

/// An operation on unscaled decimals, in the integer type `T`.
#[derive(Clone, Copy)]
struct DecimalOperation<T> {
    operator: Operator,
    /// The powers of ten for the left and right operands, and for the result's numerator and denominator.
    factors: [T; 4],
}

impl<T: ArrowNativeTypeOp> DecimalOperation<T> {
    /// Returns `None` if a factor overflows `T`. A negative exponent counts as 0.
    fn new(operator: Operator, ten: T, exponents: [i32; 4]) -> Option<Self> {
        let [a, b, numerator, denominator] =
            exponents.map(|exponent| ten.pow_checked(exponent.max(0).unsigned_abs()).ok());
        Some(Self { operator, factors: [a?, b?, numerator?, denominator?] })
    }

    /// Returns the result rounded half away from zero, or `None` on overflow or division by zero.
    fn compute_result(self, a: T, b: T) -> Option<T> {
        let scale = |value: T, index: usize| match self.factors[index] {
            factor if factor == T::ONE => Some(value),
            factor => value.mul_checked(factor).ok(),
        };
        let (a, b) = (scale(a, 0)?, scale(b, 1)?);
        let (numerator, denominator) = match self.operator {
            Operator::Multiply => (a.mul_checked(b), T::ONE),
            Operator::Divide => (Ok(a), b),
            Operator::Modulo => (a.mod_checked(b), T::ONE),
            Operator::Minus => (a.sub_checked(b), T::ONE),
            _ => (a.add_checked(b), T::ONE),
        };
        divide_half_up(scale(numerator.ok()?, 2)?, scale(denominator, 3)?)
    }
}

fn divide_half_up<T: ArrowNativeTypeOp>(numerator: T, denominator: T) -> Option<T> {
    if denominator == T::ONE {
        return Some(numerator);
    }
    let is_negative = |value: T| value.is_lt(T::ZERO);
    let abs = |value: T| if is_negative(value) { value.neg_checked().ok() } else { Some(value) };
    let quotient = numerator.div_checked(denominator).ok()?;
    let remainder = abs(numerator.sub_wrapping(quotient.mul_wrapping(denominator)))?;
    match remainder.is_ge(abs(denominator)?.sub_wrapping(remainder)) {
        false => Some(quotient),
        true if is_negative(numerator) == is_negative(denominator) => quotient.add_checked(T::ONE).ok(),
        true => quotient.sub_checked(T::ONE).ok(),
    }
}
