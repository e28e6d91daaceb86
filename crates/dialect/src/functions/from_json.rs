//! Spark's `from_json`: parses JSON strings into typed values. A value of the wrong type becomes NULL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;
use serde_json::{Map, Value};

use crate::Dialect;
use crate::error::limit_err;
use crate::types::INTERVAL;
use crate::values::{ExprBuilder, TypedExpr};

/// sqlparser parses nested types without a recursion limit.
const MAX_NESTED_TYPES: usize = 64;

pub(super) fn build_from_json(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let schema = arguments[1].require_constant_string("the schema")?;
    let parse = |text: &str| -> Result<_, ParserError> {
        let mut parser = Parser::new(Dialect::Databricks.get_parser_dialect()).try_with_sql(text)?;
        let data_type = parser.parse_data_type()?;
        parser.expect_token(&Token::EOF).map(|_| data_type)
    };
    if schema.matches('<').count() > MAX_NESTED_TYPES {
        return limit_err!("the schema has more than {MAX_NESTED_TYPES} nested types");
    }
    let return_type = match parse(schema).or_else(|_| parse(&format!("STRUCT<{schema} >"))) {
        Ok(sql_type) => crate::resolve_data_type(&sql_type, Dialect::Databricks, &builder.zone)?,
        Err(_) => {
            return plan_err!(
                "invalid schema '{schema}': expected a form like 'a INT, b ARRAY<STRING>' or \
                 'MAP<STRING, INT>'"
            );
        }
    };
    if return_type.to_string().contains(&INTERVAL.to_string()) {
        return not_impl_err!(
            "an interval in the schema is not supported: read it as a string, and cast that"
        );
    }
    let spark_builder = builder.with_dialect(Dialect::Databricks);
    Ok(builder.create_kernel("from_json", return_type.clone()).map_arrays(
        &[builder.coerce_to_string(&arguments[0])?],
        move |arrays| {
            let document = |text: &str| match (serde_json::from_str(text), &return_type) {
                (Ok(row @ Value::Object(_)), DataType::List(item)) if item.data_type().is_nested() => {
                    Value::Array(vec![row])
                }
                (Ok(value), _) if value.is_object() || !matches!(return_type, DataType::Struct(_)) => value,
                // A malformed record becomes a struct of NULLs.
                (_, DataType::Struct(_)) => Value::Object(Map::new()),
                _ => Value::Null,
            };
            let documents: Vec<Value> =
                arrays[0].as_string::<i32>().iter().map(|text| text.map_or(Value::Null, document)).collect();
            build_typed_array(&spark_builder, &documents.iter().collect::<Vec<_>>(), &return_type)
        },
    ))
}

fn build_typed_array(builder: &ExprBuilder, values: &[&Value], target_type: &DataType) -> Result<ArrayRef> {
    let nulls = |has_expected_type: fn(&Value) -> bool| {
        Some(values.iter().map(|value| has_expected_type(value)).collect::<NullBuffer>())
    };
    Ok(match target_type {
        DataType::Struct(fields) => {
            let column = |field: &arrow::datatypes::FieldRef| {
                build_typed_array(
                    builder,
                    &values.iter().map(|value| &value[field.name()]).collect::<Vec<_>>(),
                    field.data_type(),
                )
            };
            Arc::new(StructArray::try_new(
                fields.clone(),
                fields.iter().map(column).collect::<Result<_>>()?,
                nulls(Value::is_object),
            )?)
        }
        DataType::List(item) => {
            let offsets =
                OffsetBuffer::from_lengths(values.iter().map(|value| value.as_array().map_or(0, Vec::len)));
            let items: Vec<&Value> = values.iter().filter_map(|value| value.as_array()).flatten().collect();
            let elements = build_typed_array(builder, &items, item.data_type())?;
            let validity = find_complete_containers(values, Value::is_array, &offsets, &items, &elements);
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, elements, Some(validity))?)
        }
        DataType::Map(entry, _) if let DataType::Struct(fields) = entry.data_type() => {
            let offsets =
                OffsetBuffer::from_lengths(values.iter().map(|value| value.as_object().map_or(0, Map::len)));
            let (keys, members): (Vec<&String>, Vec<&Value>) =
                values.iter().filter_map(|value| value.as_object()).flatten().unzip();
            let keys = builder.convert_array(
                &(Arc::new(StringArray::from_iter_values(keys)) as ArrayRef),
                fields[0].data_type(),
            )?;
            let elements = build_typed_array(builder, &members, fields[1].data_type())?;
            let validity = find_complete_containers(values, Value::is_object, &offsets, &members, &elements);
            let entries = StructArray::try_new(fields.clone(), vec![keys, elements], None)?;
            Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, Some(validity), false)?)
        }
        _ => {
            let text = |value: &&Value| match value {
                Value::Null => None,
                Value::String(text) if target_type.is_string() || target_type.is_temporal() => {
                    Some(text.clone())
                }
                Value::Number(_) if target_type.is_numeric() => Some(value.to_string()),
                Value::Bool(_) if *target_type == DataType::Boolean => Some(value.to_string()),
                _ => target_type.is_string().then(|| value.to_string()),
            };
            builder.try_convert_array(
                &(Arc::new(values.iter().map(text).collect::<StringArray>()) as ArrayRef),
                target_type,
            )?
        }
    })
}

/// An array or a map is NULL if one of its `items` is not `null` and yet has no value in `converted`.
fn find_complete_containers(
    containers: &[&Value],
    has_expected_type: fn(&Value) -> bool,
    offsets: &[i32],
    items: &[&Value],
    converted: &ArrayRef,
) -> NullBuffer {
    let is_complete = |ends: &[i32]| {
        (ends[0] as usize..ends[1] as usize).all(|index| items[index].is_null() || converted.is_valid(index))
    };
    containers
        .iter()
        .zip(offsets.windows(2))
        .map(|(container, ends)| has_expected_type(container) && is_complete(ends))
        .collect()
}

/// Spark's `schema_of_json`.
pub(super) fn infer_json_schema(document: &str) -> Result<String> {
    match serde_json::from_str(document) {
        Ok(value) => Ok(infer_common_type(&[&value])),
        Err(error) => plan_err!("the document is not valid JSON: {error}"),
    }
}

/// Returns the narrowest type that has all of `values`, or else `STRING`.
fn infer_common_type(values: &[&Value]) -> String {
    let values = values.iter().copied().filter(|value| !value.is_null()).collect_vec();
    let are_all =
        |predicate: fn(&Value) -> bool| !values.is_empty() && values.iter().all(|value| predicate(value));
    if are_all(Value::is_array) {
        return format!(
            "ARRAY<{}>",
            infer_common_type(&values.iter().filter_map(|value| value.as_array()).flatten().collect_vec())
        );
    }
    if are_all(Value::is_object) {
        let members = values.iter().filter_map(|value| value.as_object()).flatten().into_group_map();
        let format_field = |(name, values): (&String, Vec<&Value>)| {
            let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            format!(
                "{}: {}",
                if is_plain { name.clone() } else { Dialect::Databricks.quote_identifier(name) },
                infer_common_type(&values)
            )
        };
        return format!(
            "STRUCT<{}>",
            members.into_iter().sorted_by_key(|(name, _)| *name).map(format_field).join(", ")
        );
    }
    type Predicate = fn(&Value) -> bool;
    let scalars: [(Predicate, &str); 3] =
        [(Value::is_i64, "BIGINT"), (Value::is_number, "DOUBLE"), (Value::is_boolean, "BOOLEAN")];
    scalars
        .into_iter()
        .find(|(predicate, _)| are_all(*predicate))
        .map_or("STRING", |(_, name)| name)
        .to_owned()
}
