//! Concatenation of strings, bytes and arrays. It can double a value, so each result's size is checked first.

use std::slice::from_ref;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::kernels::concat_elements::concat_elements_utf8_many;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{Operator, binary_expr};
use itertools::Itertools;

use super::binary::apply_to_bytes;
use super::definition::{FunctionDefinition, define_databricks, define_postgres};
use crate::string_kind::StringKind;
use crate::values::{ExprBuilder, Kernel, TypedExpr, check_value_size};

/// DataFusion's operator joins one column with literals of up to this size, which cannot double it.
const MAX_UNCHECKED_LITERAL_BYTES: usize = 256;

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_databricks(
        "concat(value, ...)",
        "Joins strings or arrays. NULL if any is NULL.",
        ExprBuilder::build_concat,
    ),
    define_postgres("concat(value, ...)", "Joins the values that are not NULL.", |builder, args| {
        build_postgres_join(builder, &[&[TypedExpr::from_literal("")], args].concat())
    }),
    define_databricks(
        "concat_ws(separator, [value], ...)",
        "Joins the strings and array elements that are not NULL.",
        |builder, args| {
            let part = |part: &TypedExpr| match part.element_type() {
                Some(_) => builder.build_cast(part, &crate::types::build_list_type(DataType::Utf8)),
                None => builder.coerce_to_string(part),
            };
            let mut parts = args.iter().map(part).collect::<Result<Vec<_>>>()?;
            parts[0] = check_joined_size(&parts);
            builder.call_spark("concat_ws", &parts)
        },
    ),
    define_postgres(
        "concat_ws(separator, value, ...)",
        "Joins the values that are not NULL.",
        build_postgres_join,
    ),
];

impl ExprBuilder {
    /// `||` on strings or lists.
    pub fn build_concat(&self, parts: &[TypedExpr]) -> Result<TypedExpr> {
        if let Some(element) = parts.iter().find_map(TypedExpr::element_type) {
            let list = |part: &TypedExpr| match self.coerce_to_list(part, element) {
                Err(_) if !self.is_databricks() => self.build_array(from_ref(part)),
                list => list,
            };
            let lists = self.cast_to_common_type(&parts.iter().map(list).collect::<Result<Vec<_>>>()?)?;
            // PostgreSQL skips an array that is NULL.
            if !self.is_databricks() {
                return self
                    .call_builtin("array_concat", &lists.into_iter().map(check_list_size).collect_vec());
            }
            return self
                .flatten_array(&self.build_array(&lists.into_iter().map(check_list_size).collect_vec())?);
        }
        let has_type = |data_type: &DataType| parts.iter().any(|part| part.data_type == *data_type);
        let is_untyped = |part: &TypedExpr| {
            part.data_type.is_null() || (part.as_string().is_some() && !self.is_databricks())
        };
        let has_only = |data_type: &DataType| {
            has_type(data_type) && parts.iter().all(|part| part.data_type == *data_type || is_untyped(part))
        };
        if parts.len() == 2 && has_only(&StringKind::Jsonb.to_type()) {
            return self.build_function("jsonb_concat", parts);
        }
        if has_only(&DataType::Binary) {
            return apply_to_bytes(self, parts, &(0..parts.len()).collect_vec(), |parts| {
                self.build_concat(parts)
            });
        }
        let parts = cast_to_strings(self, parts)?;
        let is_small = |part: &&TypedExpr| {
            part.as_string().is_some_and(|text| text.len() <= MAX_UNCHECKED_LITERAL_BYTES)
        };
        if parts.len() - parts.iter().filter(is_small).count() > 1 {
            return Ok(Kernel::new("concat_strings", DataType::Utf8).map_arrays(&parts, |arrays| {
                check_value_size(arrays.iter().map(get_value_bytes).sum())?;
                Ok(Arc::new(concat_elements_utf8_many(
                    &arrays.iter().map(AsArray::as_string::<i32>).collect_vec(),
                )?))
            }));
        }
        let joined = parts
            .into_iter()
            .map(|part| part.expr)
            .tree_reduce(|left, right| binary_expr(left, Operator::StringConcat, right));
        Ok(TypedExpr::new(joined.unwrap_or_default(), DataType::Utf8))
    }
}

/// Returns `list`, and fails at run time if doubling it would be too large.
fn check_list_size(list: TypedExpr) -> TypedExpr {
    if list.as_literal().is_some() {
        return list;
    }
    Kernel::new("within_list_limit", list.data_type.clone()).map_arrays(&[list], |arrays| {
        let lists = arrays[0].as_list::<i32>();
        let (start, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
        check_value_size(lists.values().slice(start, end - start).to_data().get_slice_memory_size()? * 2)
            .map(|()| Arc::clone(&arrays[0]))
    })
}

/// Returns the bytes in an array of strings, or of lists of strings.
fn get_value_bytes(array: &ArrayRef) -> usize {
    match array.as_list_opt::<i32>() {
        Some(lists) => lists.iter().flatten().map(|strings| get_value_bytes(&strings)).sum(),
        None => array.as_string::<i32>().offsets().lengths().sum(),
    }
}

/// Returns the separator `parts[0]`, and fails at run time if joining the other parts would be too large.
fn check_joined_size(parts: &[TypedExpr]) -> TypedExpr {
    Kernel::new("within_join_limit", DataType::Utf8).map_arrays(parts, |arrays| {
        let count_items = |array: &ArrayRef| {
            array.as_list_opt::<i32>().map_or(array.len(), |lists| lists.offsets().lengths().sum())
        };
        let separator_bytes = arrays[0].as_string::<i32>().offsets().lengths().max().unwrap_or(0);
        let sizes = arrays[1..].iter().map(|array| {
            get_value_bytes(array).saturating_add(count_items(array).saturating_mul(separator_bytes))
        });
        check_value_size(sizes.fold(0, usize::saturating_add)).map(|()| Arc::clone(&arrays[0]))
    })
}

/// PostgreSQL's `concat_ws`.
fn build_postgres_join(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let parts = arguments.iter().map(|part| builder.build_output_string(part)).collect::<Result<Vec<_>>>()?;
    Ok(Kernel::new("concat_ws", DataType::Utf8).map_nullable_rows(&parts, |row| {
        let Some(separator) = row.get_optional_string(0) else { return Ok(None) };
        let parts = (1..row.len()).filter_map(|index| row.get_optional_string(index)).collect_vec();
        check_value_size(parts.iter().map(|part| part.len() + separator.len()).sum())?;
        Ok(Some(parts.join(separator)))
    }))
}

pub(super) fn cast_to_strings(builder: &ExprBuilder, values: &[TypedExpr]) -> Result<Vec<TypedExpr>> {
    values.iter().map(|value| builder.build_cast(value, &DataType::Utf8)).collect()
}
