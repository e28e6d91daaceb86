//! Literals and parameters.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field};
use datafusion::common::{DFSchema, Result, not_impl_err, plan_err};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use datafusion::sql::sqlparser::ast::{self, DateTimeField, Value};

use super::Binder;
use super::resolve::filter_by_name;
use super::scope::Scope;
use crate::Parameter;
use crate::types::INTERVAL;
use crate::values::{IntervalUnit, TypedExpr, infer_decimal_type, parse_qualifier};

impl Binder<'_> {
    pub(super) fn bind_literal(&mut self, value: &Value) -> Result<TypedExpr> {
        match value {
            Value::Null => Ok(TypedExpr::new_null()),
            Value::Boolean(boolean) => Ok(TypedExpr::from_literal(*boolean)),
            Value::Number(digits, is_long) => self.bind_number(digits, if *is_long { "L" } else { "" }),
            Value::Placeholder(placeholder_id) => self.bind_placeholder(placeholder_id),
            Value::HexStringLiteral(digits) => self.semantics.call_builtin(
                "decode",
                &[TypedExpr::from_literal(&**digits), TypedExpr::from_literal("hex")],
            ),
            text => match text.clone().into_string() {
                Some(text) => Ok(TypedExpr::from_literal(text)),
                None => not_impl_err!("the literal {text} is not supported"),
            },
        }
    }

    /// An integer literal is `int` if it fits, else `bigint`. A literal with a decimal point is a decimal.
    pub(super) fn bind_number(&self, literal_text: &str, suffix: &str) -> Result<TypedExpr> {
        let literal_text = literal_text.replace('_', "");
        let has_exponent = literal_text.contains(['e', 'E']);
        let data_type = match suffix.to_uppercase().as_str() {
            "Y" => DataType::Int8,
            "S" => DataType::Int16,
            "L" => DataType::Int64,
            "F" => DataType::Float32,
            "" if let Ok(number) = literal_text.parse::<i32>() => return Ok(TypedExpr::from_literal(number)),
            "" if let Ok(number) = literal_text.parse::<i64>() => return Ok(TypedExpr::from_literal(number)),
            "" if has_exponent => DataType::Float64,
            "" | "BD" if let Some(decimal_type) = infer_decimal_type(&literal_text) => decimal_type,
            // PostgreSQL's `numeric` is unbounded, and a double is the closest type to it.
            "" | "BD" if self.semantics.is_databricks() => {
                return plan_err!(
                    "the number {literal_text} has more than {DECIMAL128_MAX_PRECISION} digits"
                );
            }
            _ => DataType::Float64,
        };
        self.semantics.build_cast(&TypedExpr::from_literal(literal_text), &data_type)
    }

    /// Binds literals such as `10L` and `1.5D`, which the tokenizer returns as identifiers.
    pub(super) fn bind_suffixed_number(&self, name: &ast::Ident, sign: &str) -> Option<Result<TypedExpr>> {
        let (digits, suffix) =
            name.value.split_at(name.value.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let is_number = name.quote_style.is_none()
            && !digits.is_empty()
            && ["Y", "S", "L", "F", "D", "BD"].contains(&suffix.to_uppercase().as_str());
        is_number.then(|| self.bind_number(&format!("{sign}{digits}"), suffix))
    }

    pub(super) fn bind_placeholder(&mut self, placeholder_id: &str) -> Result<TypedExpr> {
        let parameters = &self.options.parameters;
        let name = placeholder_id.get(1..).unwrap_or_default();
        let parameter = match name.parse::<usize>() {
            Ok(0) => return plan_err!("parameters are numbered from $1"),
            Ok(number) => parameters.positional.get(number - 1),
            Err(_) => filter_by_name(name, parameters.named.iter(), |(name, _)| name)
                .pop()
                .map(|(_, parameter)| parameter),
        };
        let data_type = match parameter {
            Some(Parameter::Bound(value)) => {
                return self
                    .semantics
                    .canonicalize_type(TypedExpr::new(value.clone(), value.get_type(&DFSchema::empty())?));
            }
            Some(Parameter::Unbound(data_type)) => {
                data_type.as_ref().map(|declared_type| self.semantics.get_canonical_type(declared_type))
            }
            None => None,
        };
        if self.unbound_placeholders.iter().all(|(existing_id, _)| existing_id != placeholder_id) {
            self.unbound_placeholders.push((placeholder_id.to_owned(), data_type.clone()));
        }
        let field = data_type.clone().map(|data_type| Arc::new(Field::new(placeholder_id, data_type, true)));
        let placeholder = Expr::Placeholder(Placeholder::new_with_field(placeholder_id.to_owned(), field));
        Ok(TypedExpr::new(placeholder, data_type.unwrap_or(DataType::Null)))
    }

    pub(super) fn bind_interval(&mut self, interval: &ast::Interval, scope: Scope) -> Result<TypedExpr> {
        let amount = self.bind_expr(&interval.value, scope)?;
        let Some(first) = &interval.leading_field else {
            return match interval.fractional_seconds_precision.or(interval.leading_precision) {
                None => self.semantics.build_cast(&amount, &INTERVAL),
                precision => self.semantics.build_qualified_interval(&amount, None, precision),
            };
        };
        let qualifier =
            parse_qualifier(&format!("{first} TO {}", interval.last_field.as_ref().unwrap_or(first)))?;
        // The parser takes the precision of `SECOND(2)` for that of a leading field.
        let leading_precision = interval.leading_precision.filter(|_| *first == DateTimeField::Second);
        if amount.data_type.is_numeric() {
            let unit =
                self.semantics.build_cast(&TypedExpr::from_literal(format!("1 {first}")), &INTERVAL)?;
            let product = self.semantics.build_arithmetic(&unit, Operator::Multiply, &amount)?;
            return if amount.as_literal().is_some() {
                product.evaluate_kernels().map(TypedExpr::from_literal)
            } else {
                Ok(product)
            };
        }
        self.semantics.build_qualified_interval(
            &amount,
            Some(qualifier),
            interval.fractional_seconds_precision.or(leading_precision),
        )
    }
}

/// Returns the last field of the type of `expr`, if it is an interval literal.
pub(super) fn find_interval_unit(expr: &ast::Expr) -> Option<IntervalUnit> {
    match expr {
        ast::Expr::Nested(inner) | ast::Expr::UnaryOp { expr: inner, .. } => find_interval_unit(inner),
        ast::Expr::Interval(interval) => {
            match interval.last_field.as_ref().or(interval.leading_field.as_ref()) {
                Some(field) => IntervalUnit::parse(&field.to_string()),
                None => interval
                    .value
                    .to_string()
                    .split(|c: char| !c.is_alphabetic())
                    .filter_map(IntervalUnit::parse)
                    .max(),
            }
        }
        _ => None,
    }
}
