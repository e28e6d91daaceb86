//! Access to array elements, map values and struct fields.

use std::slice::from_ref;
use std::sync::Arc;

use arrow::array::{Array, AsArray, ListArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type};
use cdfsql_common::equals_ignore_case;
use datafusion::common::{Result, exec_err, plan_err};

use super::definition::{FunctionDefinition, define_common};
use crate::error::{NameError, format_suggestion};
use crate::string_kind::is_json;
use crate::types::{build_list_type, get_map_entry_types};
use crate::values::{ExprBuilder, Kernel, TypedExpr};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common(
        "element_at(collection, key)",
        "The element at a 1-based index, from the end if it is negative, or the value of a map key.",
        |builder, args| {
            build_element_access(
                builder,
                &args[0],
                &args[1],
                Indexing { base_index: 1, allows_negative_index: true, strict: true },
            )
        },
    ),
    define_common(
        "try_element_at(collection, key)",
        "Like `element_at`, but NULL outside the array.",
        |builder, args| {
            build_element_access(
                builder,
                &args[0],
                &args[1],
                Indexing { base_index: 1, allows_negative_index: true, strict: false },
            )
        },
    ),
    define_common("get(array, index)", "The element at the 0-based `index`, or NULL.", |builder, args| {
        build_element_access(
            builder,
            &args[0],
            &args[1],
            Indexing { base_index: 0, allows_negative_index: false, strict: false },
        )
    }),
];

/// How an index selects an element.
#[derive(Clone, Copy, Debug)]
struct Indexing {
    base_index: i64,
    /// Whether -1 is the last element.
    allows_negative_index: bool,
    /// Whether an index outside the array is an error instead of NULL.
    strict: bool,
}

impl ExprBuilder {
    /// `value[index]`: 0-based with a bounds error in Databricks, 1-based with NULL in PostgreSQL.
    pub fn build_subscript(&self, value: &TypedExpr, index: &TypedExpr) -> Result<TypedExpr> {
        let strict = self.is_databricks();
        match index.as_string() {
            _ if is_json(&value.data_type) => self.extract_json_path(
                value,
                &self.build_array(&[self.build_cast(index, &DataType::Utf8)?])?,
                false,
            ),
            Some(name) if matches!(value.data_type, DataType::Struct(_)) => self.access_field(value, name),
            _ => build_element_access(
                self,
                value,
                index,
                Indexing { base_index: (!strict).into(), allows_negative_index: false, strict },
            ),
        }
    }

    /// `value.name`, on a struct, a map, or an array of structs.
    pub fn access_field(&self, value: &TypedExpr, name: &str) -> Result<TypedExpr> {
        let fields = match (&value.data_type, value.element_type()) {
            (DataType::Map(..), _) => return self.build_subscript(value, &TypedExpr::from_literal(name)),
            (DataType::Struct(fields), _) | (_, Some(DataType::Struct(fields))) => fields,
            (other, _) => {
                return plan_err!(
                    "cannot access field \"{name}\" of {}; JSON is read with : or ->>",
                    self.format_type(other)
                );
            }
        };
        let Some((index, field)) = fields
            .find(name)
            .or_else(|| fields.iter().enumerate().find(|(_, field)| equals_ignore_case(field.name(), name)))
        else {
            let hint = format_suggestion(name, fields.iter().map(|field| field.name().as_str()));
            return Err(NameError::UnknownColumn(format!("the struct has no field \"{name}\"{hint}")).into());
        };
        // The fields of a NULL struct are undefined, so the struct's null mask is applied to them.
        let extract_field = move |rows: &dyn Array| {
            Ok::<_, arrow::error::ArrowError>(Arc::clone(&rows.as_struct().flatten().1[index]))
        };
        let return_type = if value.element_type().is_some() {
            build_list_type(field.data_type().clone())
        } else {
            field.data_type().clone()
        };
        let kernel = Kernel::new(&format!("field_{}", field.name()), return_type.clone());
        self.canonicalize_type(kernel.map_arrays(from_ref(value), move |arrays| {
            match (&return_type, arrays[0].as_list_opt::<i32>()) {
                (DataType::List(item), Some(lists)) => {
                    let values = extract_field(lists.values())?;
                    Ok(Arc::new(ListArray::try_new(
                        Arc::clone(item),
                        lists.offsets().clone(),
                        values,
                        lists.nulls().cloned(),
                    )?))
                }
                _ => Ok(extract_field(&arrays[0])?),
            }
        }))
    }
}

fn build_element_access(
    builder: &ExprBuilder,
    container: &TypedExpr,
    index: &TypedExpr,
    indexing: Indexing,
) -> Result<TypedExpr> {
    if let Some((key, _)) = get_map_entry_types(&container.data_type) {
        let matched_values = builder.call_builtin(
            "map_extract",
            &[container.clone(), builder.coerce_to(index, key)?.normalize_signed_zero()],
        )?;
        return build_element_access(
            builder,
            &matched_values,
            &TypedExpr::from_literal(0),
            Indexing { base_index: 0, allows_negative_index: false, strict: false },
        );
    }
    let list = builder.coerce_to_list(container, &DataType::Null)?;
    let kernel = Kernel::new("element_at", list.element_type().cloned().unwrap_or(DataType::Null));
    let kernel = kernel.with_captured_setting(format!("{indexing:?}")).with_fallibility(indexing.strict);
    Ok(kernel.map_arrays(&[list, builder.coerce_to_integer(index)?], move |arrays| {
        let lists = arrays[0].as_list::<i32>();
        let find_position = |(row, index): (usize, Option<i64>)| {
            let Some(index) = index.filter(|_| lists.is_valid(row)) else { return Ok(None) };
            let offset = indexing.resolve_offset(index, lists.value_length(row).into())?;
            Ok(offset.map(|offset| lists.value_offsets()[row] as u32 + offset as u32))
        };
        let positions = arrays[1].as_primitive::<Int64Type>().iter().enumerate().map(find_position);
        Ok(take(lists.values(), &positions.collect::<Result<UInt32Array>>()?, None)?)
    }))
}

impl Indexing {
    /// Returns the 0-based offset of `index` in an array of `length` elements.
    fn resolve_offset(self, index: i64, length: i64) -> Result<Option<i64>> {
        let offset = match index {
            0 if self.allows_negative_index => {
                return exec_err!("index 0 is invalid: the first element is 1");
            }
            ..0 if self.allows_negative_index => length + index,
            _ => index.saturating_sub(self.base_index),
        };
        match (0..length).contains(&offset) {
            false if self.strict => exec_err!(
                "index {index} is outside an array of {length} elements; get() and try_element_at() give \
                 NULL instead"
            ),
            is_inside => Ok(is_inside.then_some(offset)),
        }
    }
}
