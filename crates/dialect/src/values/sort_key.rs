//! Keys for the types whose Arrow order and equality are not SQL's: intervals, `jsonb` and `char(n)`.
//!
//! Arrow compares an interval field by field, which puts 25 hours below 1 day, and the others by their text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, ListArray, StructArray};
use arrow::datatypes::{DataType, Decimal128Type, Field, IntervalMonthDayNanoType};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::Expr;

use super::interval::get_length_nanos;
use super::{JsonValue, Kernel, TypedExpr};
use crate::string_kind::{StringKind, relabel_array};
use crate::types::{INTERVAL, build_list_type};

const INTERVAL_KEY_TYPE: DataType = DataType::Decimal128(38, 0);

pub(crate) fn build_sort_key(value: TypedExpr) -> Expr {
    value.into_sort_key().expr
}

impl TypedExpr {
    /// Returns whether [`Self::into_sort_key`] differs from this value.
    pub fn has_sort_key(&self) -> bool {
        find_key_type(&self.data_type).is_some()
    }

    /// Returns a value whose Arrow order and equality are the SQL order and equality of `self`.
    pub fn into_sort_key(self) -> TypedExpr {
        match find_key_type(&self.data_type) {
            Some(key_type) => Kernel::new("sort_key", key_type)
                .map_arrays(&[self], |arrays| convert_to_sort_keys(&arrays[0])),
            None => self,
        }
    }

    /// Like [`Self::into_sort_key`], for the operators that also tell -0.0 from 0.0.
    pub fn into_normalized_key(self) -> TypedExpr {
        self.normalize_signed_zero().into_sort_key()
    }
}

/// Returns the type of the key for `data_type`, or `None` if a value is its own key.
fn find_key_type(data_type: &DataType) -> Option<DataType> {
    match data_type {
        &INTERVAL => Some(INTERVAL_KEY_TYPE),
        _ if StringKind::from_type(data_type).is_some() => Some(DataType::Binary),
        DataType::List(item) => find_key_type(item.data_type()).map(build_list_type),
        DataType::Struct(fields) => {
            let key_types: Vec<_> = fields.iter().map(|field| find_key_type(field.data_type())).collect();
            key_types.iter().any(Option::is_some).then(|| {
                let key_fields = fields.iter().zip(key_types).map(|(field, key_type)| {
                    Field::new(field.name(), key_type.unwrap_or_else(|| field.data_type().clone()), true)
                });
                DataType::Struct(key_fields.collect())
            })
        }
        _ => None,
    }
}

/// Returns the key of each value of `array`.
pub(crate) fn convert_to_sort_keys(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match find_key_type(array.data_type()) {
        None => Arc::clone(array),
        Some(DataType::List(item)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(item, offsets, convert_to_sort_keys(&values)?, nulls)?)
        }
        Some(DataType::Struct(fields)) => {
            let columns =
                array.as_struct().flatten().1.iter().map(convert_to_sort_keys).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields, columns, array.nulls().cloned())?)
        }
        Some(DataType::Binary) => {
            let is_padded = StringKind::from_type(array.data_type()) == Some(StringKind::Padded);
            let compute_key = |text: &str| match is_padded {
                true => Ok(text.trim_end_matches(' ').as_bytes().to_vec()),
                false => JsonValue::parse(text)
                    .map(|value| value.to_sort_key())
                    .ok_or_else(|| exec_datafusion_err!("'{text}' is not a valid jsonb value")),
            };
            let texts = relabel_array(array, &DataType::Utf8)?;
            let keys = texts.as_string::<i32>().iter().map(|text| text.map(compute_key).transpose());
            Arc::new(keys.collect::<Result<BinaryArray>>()?)
        }
        Some(key_type) => {
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            Arc::new(intervals.unary::<_, Decimal128Type>(get_length_nanos).with_data_type(key_type))
        }
    })
}
