//! Matches arithmetic that preserves or reverses the order of values, and commutes with their sum.

use cdfsql_planner::expressions::as_literal;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};

/// One operation on a double and a finite constant.
pub(super) struct LinearOperation<'a> {
    pub(super) operand: &'a Expr,
    operator: Operator,
    constant: f64,
    is_constant_first: bool,
}

impl<'a> LinearOperation<'a> {
    pub(super) fn from_expr(expr: &'a Expr) -> Option<Self> {
        let as_constant = |expr| match as_literal(expr)? {
            ScalarValue::Float64(constant) => constant.filter(|constant| constant.is_finite()),
            _ => None,
        };
        let (operand, operator, constant, is_constant_first) = match expr {
            Expr::Negative(operand) => (operand, Operator::Multiply, -1.0, false),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match as_constant(left) {
                Some(constant) => (right, *op, constant, true),
                None => (left, *op, as_constant(right)?, false),
            },
            _ => return None,
        };
        let is_linear = match operator {
            Operator::Plus | Operator::Minus => true,
            Operator::Multiply => constant != 0.0,
            Operator::Divide => constant != 0.0 && !is_constant_first,
            _ => false,
        };
        is_linear.then_some(Self { operand, operator, constant, is_constant_first })
    }

    pub(super) fn is_decreasing(&self) -> bool {
        match self.operator {
            Operator::Plus => false,
            Operator::Minus => self.is_constant_first,
            _ => self.constant < 0.0,
        }
    }

    pub(super) fn apply_to_value(&self, value: Expr) -> Expr {
        self.build_expr(value, lit(self.constant))
    }

    /// Returns the sum of the results for `count` values whose sum is `sum`. Both are doubles.
    pub(super) fn apply_to_sum(&self, sum: Expr, count: Expr) -> Expr {
        match self.operator {
            Operator::Plus | Operator::Minus => self.build_expr(sum, lit(self.constant) * count),
            _ => self.apply_to_value(sum),
        }
    }

    fn build_expr(&self, operand: Expr, constant: Expr) -> Expr {
        let (left, right) = if self.is_constant_first { (constant, operand) } else { (operand, constant) };
        binary_expr(left, self.operator, right)
    }
}
