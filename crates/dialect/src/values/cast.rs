//! Cast expressions: folded for literals, DataFusion's cast where it has SQL semantics, otherwise a kernel.

use std::slice::from_ref;

use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, cast};

use super::{ExprBuilder, Kernel, TypedExpr};
use crate::string_kind::{StringKind, erase_string_kinds, is_json, relabel_array};
use crate::types::{INTERVAL, LOCAL_TIMESTAMP, TIME, build_list_type};

impl ExprBuilder {
    pub fn build_cast(&self, value: &TypedExpr, to: &DataType) -> Result<TypedExpr> {
        if value.data_type == *to {
            return Ok(value.clone());
        }
        if to.is_numeric() && value.data_type == INTERVAL {
            return self.build_interval_length(value, None, to);
        }
        self.check_castable(&value.data_type, to)?;
        Ok(match &value.expr {
            Expr::Literal(literal, _) => TypedExpr::from_literal(self.convert_value(literal, to)?),
            Expr::Placeholder(Placeholder { id, field: None }) => {
                let field = TypedExpr::new(Expr::default(), to.clone()).to_field();
                TypedExpr::new(
                    Expr::Placeholder(Placeholder::new_with_field(id.clone(), Some(field))),
                    to.clone(),
                )
            }
            expr if self.is_arrow_cast_exact(&value.data_type, to) => {
                TypedExpr::new(cast(expr.clone(), to.clone()), to.clone())
            }
            _ => {
                let (builder, target) = (self.clone(), to.clone());
                self.create_kernel(&format!("cast_as_{}", self.format_type(to)), to.clone())
                    .with_fallibility(value.is_string())
                    .map_arrays(from_ref(value), move |arrays| builder.convert_array(&arrays[0], &target))
            }
        })
    }

    pub fn build_try_cast(&self, value: &TypedExpr, to: &DataType) -> Result<TypedExpr> {
        if value.data_type == *to || value.data_type.is_null() {
            return self.build_cast(value, to);
        }
        self.check_castable(&value.data_type, to)?;
        if let Some(literal) = value.as_literal() {
            return Ok(TypedExpr::from_literal(ScalarValue::try_from_array(
                &self.try_convert_array(&literal.to_array()?, to)?,
                0,
            )?));
        }
        let (builder, target) = (self.clone(), to.clone());
        let kernel = self.create_kernel(&format!("try_cast_as_{}", self.format_type(to)), to.clone());
        Ok(kernel.map_arrays(from_ref(value), move |arrays| builder.try_convert_array(&arrays[0], &target)))
    }

    fn check_castable(&self, from: &DataType, to: &DataType) -> Result<()> {
        if self.is_castable(from, to) {
            return Ok(());
        }
        plan_err!("cannot cast {} to {}", self.format_type(from), self.format_type(to))
    }

    fn is_castable(&self, from: &DataType, to: &DataType) -> bool {
        use DataType::*;
        match (from, to) {
            (Null, _) | (_, Utf8) => true,
            _ if StringKind::from_type(from) == Some(StringKind::Padded) => self.is_castable(&Utf8, to),
            _ if is_json(from) => is_json(to) || to.is_numeric() || *to == Boolean,
            _ if StringKind::from_type(to).is_some() => *from == Utf8,
            (&TIME, &INTERVAL) | (&INTERVAL, &TIME) => !self.is_databricks(),
            (&TIME, number) if number.is_numeric() => self.is_databricks(),
            (Utf8, List(_)) => !self.is_databricks(),
            (List(from), List(to)) => self.is_castable(from.data_type(), to.data_type()),
            (Struct(from), Struct(to)) => {
                from.len() == to.len()
                    && from.iter().zip(to).all(|(a, b)| self.is_castable(a.data_type(), b.data_type()))
            }
            _ if from.is_nested() != to.is_nested() => false,
            (Decimal128(..), Boolean) | (Boolean, Decimal128(..)) => self.is_databricks(),
            (Timestamp(..), number) | (number, Timestamp(..)) if number.is_numeric() => self.is_databricks(),
            (temporal, number) | (number, temporal) if temporal.is_temporal() && number.is_numeric() => false,
            _ => can_cast_types(from, to),
        }
    }

    /// Returns whether Arrow's cast has SQL semantics. The planner and DataFusion can unwrap only those casts.
    fn is_arrow_cast_exact(&self, from: &DataType, to: &DataType) -> bool {
        use DataType::*;
        match (from, to) {
            _ if from == to => true,
            _ if StringKind::from_type(to).is_some() => false,
            (&TIME, &INTERVAL) | (&INTERVAL, &TIME) => false,
            (&TIME, _) if to.is_numeric() => false,
            (List(from), List(to)) => self.is_arrow_cast_exact(from.data_type(), to.data_type()),
            (Utf8, _) => to.is_string(),
            (_, Utf8) => {
                !(from.is_floating()
                    || from.is_nested()
                    || matches!(from, Timestamp(..) | Time64(_) | Interval(_) | Binary))
            }
            (Struct(_), _) | (Float32 | Float64 | Boolean, Decimal128(..)) | (Decimal128(..), Boolean) => {
                false
            }
            (Decimal128(..), _) if to.is_integer() => false,
            (Float32 | Float64, _) if to.is_integer() => self.is_databricks(),
            (Date32 | Timestamp(_, None), Timestamp(_, Some(zone)))
            | (Timestamp(_, Some(zone)), Timestamp(_, None)) => &**zone == "UTC",
            (Timestamp(..), other) | (other, Timestamp(..)) => !other.is_numeric(),
            _ => true,
        }
    }

    /// Returns the canonical member of a family of Arrow types, such as `Utf8` for all string encodings.
    pub fn get_canonical_type(&self, data_type: &DataType) -> DataType {
        use DataType::*;
        match data_type {
            Dictionary(_, value) => self.get_canonical_type(value),
            LargeUtf8 | Utf8View => Utf8,
            LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
            UInt8 | UInt16 => Int32,
            UInt32 | UInt64 => Int64,
            Float16 => Float32,
            Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
            Date64 => Date32,
            Time32(_) | Time64(_) => TIME,
            Timestamp(_, None) => LOCAL_TIMESTAMP,
            Timestamp(_, Some(_)) => DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone.clone())),
            Interval(_) | Duration(_) => INTERVAL,
            List(item) | LargeList(item) | FixedSizeList(item, _) => {
                build_list_type(self.get_canonical_type(item.data_type()))
            }
            other => other.clone(),
        }
    }

    /// Returns the type in which a statement returns a column of `data_type`.
    pub fn get_result_type(&self, data_type: &DataType) -> DataType {
        erase_string_kinds(&self.get_canonical_type(data_type))
    }

    /// Converts `value` to its [`Self::get_result_type`].
    pub fn convert_to_result(&self, value: TypedExpr) -> Result<TypedExpr> {
        let (to, value) = (self.get_result_type(&value.data_type), self.canonicalize_type(value)?);
        if to == value.data_type {
            return Ok(value);
        }
        Ok(Kernel::new("as_string", to.clone())
            .map_arrays(&[value], move |arrays| relabel_array(&arrays[0], &to)))
    }

    pub fn canonicalize_type(&self, value: TypedExpr) -> Result<TypedExpr> {
        let canonical_type = self.get_canonical_type(&value.data_type);
        if canonical_type == value.data_type { Ok(value) } else { self.build_cast(&value, &canonical_type) }
    }
}
