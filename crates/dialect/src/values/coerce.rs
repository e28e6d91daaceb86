//! Implicit type coercion.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Case, Expr};
use itertools::Itertools;

use super::{ExprBuilder, TypedExpr};
use crate::string_kind::{StringKind, is_json};
use crate::types::{LOCAL_TIMESTAMP, build_list_type, build_map_type, get_map_entry_types};

/// Returns the maximum integer and fractional digit counts of an exact numeric type.
pub(super) fn get_digit_counts(data_type: &DataType) -> Option<(i32, i32)> {
    Some(match data_type {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (20, 0),
        DataType::Decimal128(precision, scale) => {
            (i32::from(*precision) - i32::from(*scale), (*scale).into())
        }
        _ => return None,
    })
}

/// Returns a decimal type for these digit counts. Above precision 38, `scale` is reduced, down to `min_scale`.
pub(super) fn build_decimal_type(integer_digits: i32, scale: i32, min_scale: i32) -> DataType {
    let max_precision = i32::from(DECIMAL128_MAX_PRECISION);
    let scale = scale.min((max_precision - integer_digits).max(min_scale));
    DataType::Decimal128((integer_digits + scale).clamp(1, max_precision) as u8, scale as i8)
}

impl ExprBuilder {
    pub fn find_common_type(&self, a: &DataType, b: &DataType) -> Option<DataType> {
        use DataType::*;
        let (a, b) = (self.get_canonical_type(a), self.get_canonical_type(b));
        Some(match (&a, &b) {
            _ if a == b => a,
            (Null, other) | (other, Null) => other.clone(),
            _ if StringKind::from_type(&a).or(StringKind::from_type(&b)).is_some() => {
                let is_text =
                    |data_type: &DataType| *data_type == Utf8 || StringKind::from_type(data_type).is_some();
                let common = if is_json(&a) || is_json(&b) { StringKind::Jsonb.to_type() } else { Utf8 };
                (is_text(&a) && is_text(&b)).then_some(common)?
            }
            _ if a.is_integer() && b.is_integer() => {
                if get_digit_counts(&a) > get_digit_counts(&b) {
                    a
                } else {
                    b
                }
            }
            _ if let (Some(a), Some(b)) = (get_digit_counts(&a), get_digit_counts(&b)) => {
                build_decimal_type(a.0.max(b.0), a.1.max(b.1), 6)
            }
            _ if a.is_numeric() && b.is_numeric() => Float64,
            (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => time.clone(),
            (Timestamp(..), Timestamp(..)) => self.get_timestamp_type(),
            (Utf8, other) | (other, Utf8) if self.is_databricks() && !other.is_nested() => match other {
                _ if other.is_integer() => Int64,
                _ if other.is_numeric() => Float64,
                _ => other.clone(),
            },
            (List(a), List(b)) => build_list_type(self.find_common_type(a.data_type(), b.data_type())?),
            (Struct(a), Struct(b)) if a.len() == b.len() => {
                let common = |a: &Field, b: &Field| self.find_common_type(a.data_type(), b.data_type());
                Struct(
                    a.iter()
                        .zip(b)
                        .map(|(a, b)| Some(Field::new(a.name(), common(a, b)?, true)))
                        .collect::<Option<_>>()?,
                )
            }
            _ if let (Some(a), Some(b)) = (get_map_entry_types(&a), get_map_entry_types(&b)) => {
                build_map_type(self.find_common_type(a.0, b.0)?, self.find_common_type(a.1, b.1)?)
            }
            _ => return None,
        })
    }

    /// In PostgreSQL a string literal has type `unknown` until its context determines one.
    fn is_untyped(&self, value: &TypedExpr) -> bool {
        !self.is_databricks() && value.is_string() && value.as_literal().is_some()
    }

    pub fn resolve_common_type<'a>(
        &self,
        values: impl IntoIterator<Item = &'a TypedExpr>,
    ) -> Result<DataType> {
        let (mut common, mut any_untyped) = (DataType::Null, false);
        for value in values {
            if self.is_untyped(value) {
                any_untyped = true;
            } else if value.data_type != common {
                common = self.find_common_type(&common, &value.data_type).ok_or_else(|| {
                    let (a, b) = (self.format_type(&common), self.format_type(&value.data_type));
                    plan_datafusion_err!("{a} and {b} cannot be matched: cast one to the other's type")
                })?;
            }
        }
        Ok(if any_untyped && common.is_null() { DataType::Utf8 } else { common })
    }

    /// The values, all cast to their common type.
    pub fn cast_to_common_type(&self, values: &[TypedExpr]) -> Result<Vec<TypedExpr>> {
        let common = self.resolve_common_type(values)?;
        values.iter().map(|value| self.build_cast(value, &common)).collect()
    }

    /// Casts `value` to `to` if the dialect allows that cast implicitly.
    pub fn coerce_to(&self, value: &TypedExpr, to: &DataType) -> Result<TypedExpr> {
        let from = &value.data_type;
        let is_datetime =
            |data_type: &DataType| matches!(data_type, DataType::Date32 | DataType::Timestamp(..));
        let allowed = from == to
            || from.is_null()
            || self.is_untyped(value)
            || (StringKind::from_type(from).is_some() && to.is_string())
            || (is_json(to) && (is_json(from) || value.is_string()))
            || (from.is_numeric() && to.is_numeric())
            || (is_datetime(from) && is_datetime(to))
            || (self.is_databricks() && (value.is_string() || to.is_string()) && !from.is_nested());
        if !allowed {
            return plan_err!("expected {} but got {}", self.format_type(to), self.format_type(from));
        }
        self.build_cast(value, to)
    }

    pub fn coerce_to_string(&self, value: &TypedExpr) -> Result<TypedExpr> {
        self.coerce_to(value, &DataType::Utf8)
    }

    pub fn coerce_to_integer(&self, value: &TypedExpr) -> Result<TypedExpr> {
        self.coerce_to(value, &DataType::Int64)
    }

    pub fn coerce_to_float(&self, value: &TypedExpr) -> Result<TypedExpr> {
        self.coerce_to(value, &DataType::Float64)
    }

    pub fn coerce_to_boolean(&self, value: &TypedExpr) -> Result<TypedExpr> {
        self.coerce_to(value, &DataType::Boolean)
    }

    pub fn coerce_to_date(&self, value: &TypedExpr) -> Result<TypedExpr> {
        self.coerce_to(value, &DataType::Date32)
    }

    /// A numeric value keeps its type; any other is coerced to double.
    pub fn coerce_to_number(&self, value: &TypedExpr) -> Result<TypedExpr> {
        if value.data_type.is_numeric() {
            self.canonicalize_type(value.clone())
        } else {
            self.coerce_to_float(value)
        }
    }

    /// A timestamp without a zone keeps its type; any other value is coerced to one in the session time zone.
    pub fn coerce_to_timestamp(&self, value: &TypedExpr) -> Result<TypedExpr> {
        if value.data_type == LOCAL_TIMESTAMP { Ok(value.clone()) } else { self.coerce_to_instant(value) }
    }

    pub fn coerce_to_instant(&self, value: &TypedExpr) -> Result<TypedExpr> {
        self.coerce_to(value, &self.get_timestamp_type())
    }

    /// Requires a list. An untyped value is cast to a list of `element`.
    pub fn coerce_to_list(&self, value: &TypedExpr, element: &DataType) -> Result<TypedExpr> {
        match value.element_type() {
            Some(_) => Ok(value.clone()),
            None if value.data_type.is_null() || self.is_untyped(value) => {
                self.build_cast(value, &build_list_type(element.clone()))
            }
            None => plan_err!("expected an array but got {}", self.format_type(&value.data_type)),
        }
    }

    pub fn build_case(
        &self,
        branches: &[(TypedExpr, TypedExpr)],
        otherwise: &TypedExpr,
    ) -> Result<TypedExpr> {
        let common =
            self.resolve_common_type(branches.iter().map(|(_, result)| result).chain([otherwise]))?;
        let result = |value: &TypedExpr| self.build_cast(value, &common).map(|value| Box::new(value.expr));
        let branch = |(when, then): &(TypedExpr, TypedExpr)| -> Result<_> {
            Ok((Box::new(self.coerce_to_boolean(when)?.expr), result(then)?))
        };
        let case = Case::new(None, branches.iter().map(branch).try_collect()?, Some(result(otherwise)?));
        Ok(TypedExpr::new(Expr::Case(case), common))
    }

    pub fn build_if(
        &self,
        condition: TypedExpr,
        then: TypedExpr,
        otherwise: &TypedExpr,
    ) -> Result<TypedExpr> {
        self.build_case(&[(condition, then)], otherwise)
    }
}
