//! `+ - * / %` on numbers. Overflow and division by zero are errors.

use arrow::array::{AsArray, Float64Array};
use arrow::compute::kernels::{arity::try_binary, numeric};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator, binary_expr};

use super::{ExprBuilder, Kernel, TypedExpr};
use crate::string_kind::is_json;
use crate::types::INTERVAL;

impl ExprBuilder {
    pub fn build_arithmetic(
        &self,
        left: &TypedExpr,
        operator: Operator,
        right: &TypedExpr,
    ) -> Result<TypedExpr> {
        if is_json(&left.data_type) && operator == Operator::Minus {
            return self.build_function("jsonb_delete", &[left.clone(), right.clone()]);
        }
        if left.data_type.is_temporal() || right.data_type.is_temporal() {
            return self.build_temporal_arithmetic(left, operator, right);
        }
        let common = match self.resolve_common_type([left, right]) {
            Ok(DataType::Null) => DataType::Float64,
            Ok(DataType::Utf8) if self.is_databricks() => DataType::Float64,
            Ok(common) if common.is_numeric() => common,
            _ => return self.reject_operator(left, operator, right),
        };
        match common {
            DataType::Decimal128(..) => self.build_decimal_arithmetic(left, operator, right, &common),
            _ if operator == Operator::Divide && self.is_databricks() => Ok(self.build_float_arithmetic(
                self.coerce_to_float(left)?,
                operator,
                self.coerce_to_float(right)?,
            )),
            _ if common.is_integer() => Ok(build_integer_arithmetic(
                self.build_cast(left, &common)?,
                operator,
                self.build_cast(right, &common)?,
            )),
            _ => Ok(self.build_float_arithmetic(
                self.build_cast(left, &common)?,
                operator,
                self.build_cast(right, &common)?,
            )),
        }
    }

    pub fn build_negation(&self, value: &TypedExpr) -> Result<TypedExpr> {
        let value = if value.data_type == INTERVAL { value.clone() } else { self.coerce_to_number(value)? };
        Ok(match value.as_literal() {
            Some(literal) => TypedExpr::from_literal(literal.arithmetic_negate()?),
            None if value.data_type.is_integer() => Kernel::new("checked_negate", value.data_type.clone())
                .map_arrays(&[value], |arrays| numeric::neg(&arrays[0]).map_err(DataFusionError::from)),
            None if value.data_type == INTERVAL => Kernel::new("negate_interval", INTERVAL)
                .map_arrays(&[value], |arrays| numeric::neg(&arrays[0]).map_err(DataFusionError::from)),
            None => TypedExpr::new(-value.expr, value.data_type),
        })
    }

    pub(super) fn reject_operator(
        &self,
        left: &TypedExpr,
        operator: Operator,
        right: &TypedExpr,
    ) -> Result<TypedExpr> {
        let (left, right) = (self.format_type(&left.data_type), self.format_type(&right.data_type));
        plan_err!("there is no operator {left} {operator} {right}: cast one of the operands")
    }
}

fn build_native_arithmetic(left: TypedExpr, operator: Operator, right: TypedExpr) -> TypedExpr {
    TypedExpr::new(binary_expr(left.expr, operator, right.expr), left.data_type)
}

pub(super) fn create_checked_kernel(operator: Operator, right: &TypedExpr, return_type: DataType) -> Kernel {
    let name = match operator {
        Operator::Plus => "checked_add",
        Operator::Minus => "checked_subtract",
        Operator::Multiply => "checked_multiply",
        Operator::Divide => "checked_divide",
        _ => "checked_remainder",
    };
    Kernel::new(name, return_type).with_fallibility(
        matches!(operator, Operator::Divide | Operator::Modulo) && right.as_literal().is_none(),
    )
}

/// DataFusion's integer operators wrap around, so they are used only where no overflow is possible.
fn build_integer_arithmetic(left: TypedExpr, operator: Operator, right: TypedExpr) -> TypedExpr {
    let unchecked = build_native_arithmetic(left.clone(), operator, right.clone());
    let limit = 2f64.powi(8 * unchecked.data_type.primitive_width().unwrap_or(1) as i32 - 2);
    let is_safe = match operator {
        Operator::Divide | Operator::Modulo => right.as_integer().is_some_and(|divisor| divisor > 0),
        _ => compute_magnitude_bound(&unchecked.expr).is_some_and(|bound| bound < limit),
    };
    if is_safe {
        return unchecked;
    }
    let compute = match operator {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        Operator::Multiply => numeric::mul,
        Operator::Divide => numeric::div,
        _ => numeric::rem,
    };
    create_checked_kernel(operator, &right, unchecked.data_type).map_arrays(&[left, right], move |arrays| {
        compute(&arrays[0], &arrays[1]).map_err(DataFusionError::from)
    })
}

impl ExprBuilder {
    /// IEEE arithmetic returns infinity for a division by zero, and in PostgreSQL overflow is an error too.
    fn build_float_arithmetic(&self, left: TypedExpr, operator: Operator, right: TypedExpr) -> TypedExpr {
        let is_division = matches!(operator, Operator::Divide | Operator::Modulo);
        let literal = right.as_literal().and_then(|_| compute_magnitude_bound(&right.expr));
        let unchecked = build_native_arithmetic(left.clone(), operator, right.clone());
        let checks_range = !self.is_databricks()
            && match operator {
                Operator::Plus | Operator::Minus => !literal.is_some_and(|term| term < 1e20),
                _ => !compute_magnitude_bound(&unchecked.expr).is_some_and(|bound| bound < 1e30),
            };
        if !checks_range && (!is_division || (right.as_literal().is_some() && literal != Some(0.0))) {
            return unchecked;
        }
        let return_type = unchecked.data_type;
        let is_single = return_type == DataType::Float32;
        let compute = move |a: f64, b: f64| {
            let result = match operator {
                _ if is_division && b == 0.0 && !(checks_range && a.is_nan()) => {
                    return Err(ArrowError::DivideByZero);
                }
                Operator::Plus => a + b,
                Operator::Minus => a - b,
                Operator::Multiply => a * b,
                Operator::Divide => a / b,
                _ => a % b,
            };
            let result = if is_single { f64::from(result as f32) } else { result };
            let is_scaling = matches!(operator, Operator::Multiply | Operator::Divide);
            let is_out_of_range =
                result.is_infinite() || (is_scaling && result == 0.0 && a != 0.0 && b != 0.0);
            if checks_range && is_out_of_range && a.is_finite() && b.is_finite() {
                return Err(ArrowError::ArithmeticOverflow(format!(
                    "{a:e} {operator} {b:e} is out of range"
                )));
            }
            Ok(if result.is_nan() { f64::NAN } else { result })
        };
        let kernel = create_checked_kernel(operator, &right, return_type.clone());
        kernel.with_captured_setting(checks_range.to_string()).map_arrays(&[left, right], move |arrays| {
            let [a, b] = [0, 1].map(|side| arrow::compute::cast(&arrays[side], &DataType::Float64));
            let result: Float64Array =
                try_binary(a?.as_primitive::<Float64Type>(), b?.as_primitive::<Float64Type>(), compute)?;
            Ok(arrow::compute::cast(&result, &return_type)?)
        })
    }
}

/// Returns an upper bound on the absolute value of an expression of constants and date parts.
fn compute_magnitude_bound(expr: &Expr) -> Option<f64> {
    match expr {
        Expr::Literal(value, _) => f64::try_from(value.cast_to(&DataType::Float64).ok()?).ok().map(f64::abs),
        Expr::Cast(Cast { expr, .. }) => compute_magnitude_bound(expr).map(f64::ceil),
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("floor", [number]) => Some(compute_magnitude_bound(number)? + 1.0),
            ("date_part", [part, _]) => {
                Some(if part.as_literal()?.try_as_str()?? == "epoch" { 1e16 } else { 2e8 })
            }
            _ => None,
        },
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Plus | Operator::Minus => {
                Some(compute_magnitude_bound(left)? + compute_magnitude_bound(right)?)
            }
            Operator::Multiply => Some(compute_magnitude_bound(left)? * compute_magnitude_bound(right)?),
            Operator::Divide if right.as_literal().is_some() => {
                Some(compute_magnitude_bound(left)? / compute_magnitude_bound(right)?)
            }
            _ => None,
        },
        _ => None,
    }
}
