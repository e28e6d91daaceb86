//! Functions that construct JSON.

use std::slice::from_ref;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_err};

use super::aggregate_call::AggregateCall;
use super::definition::{FunctionDefinition, define_aggregate, define_databricks, define_postgres};
use crate::string_kind::{StringKind, is_json};
use crate::values::{ExprBuilder, Kernel, TypedExpr};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_databricks(
        "to_json to_jsonb array_to_json(value)",
        "`value` as a JSON string.",
        |builder, args| Ok(builder.build_to_json(&args[0])),
    ),
    define_postgres("to_json(value)", "`value` as `json`.", |builder, args| {
        convert_to_json(builder, &args[0])
    }),
    define_postgres("to_jsonb(value)", "`value` as `jsonb`.", |builder, args| {
        normalize_json(builder, convert_to_json(builder, &args[0]))
    }),
    define_postgres(
        "row_to_json array_to_json(value, [pretty])",
        "A row or an array as `json`. `pretty` adds no line breaks.",
        |builder, args| convert_to_json(builder, &args[0]),
    ),
    define_postgres("json_build_array([value], ...)", "A `json` array of the values.", build_array),
    define_postgres("jsonb_build_array([value], ...)", "A `jsonb` array of the values.", |builder, args| {
        normalize_json(builder, build_array(builder, args))
    }),
    define_postgres("json_build_object([key], [value], ...)", "A `json` object of the pairs.", build_object),
    define_postgres(
        "jsonb_build_object([key], [value], ...)",
        "A `jsonb` object of the pairs.",
        |builder, args| normalize_json(builder, build_object(builder, args)),
    ),
    define_postgres(
        "json_object(keys, [values])",
        "A `json` object from two string arrays, or one that alternates.",
        build_object_from_arrays,
    ),
    define_postgres("jsonb_object(keys, [values])", "Like `json_object`, as `jsonb`.", |builder, args| {
        normalize_json(builder, build_object_from_arrays(builder, args))
    }),
    define_aggregate("json_agg jsonb_agg(value)", "A JSON array of the values.", |builder, call| {
        Ok(builder.build_to_json(&builder.build_builtin_aggregate("array_agg", call)?))
    })
    .for_databricks(),
    define_aggregate("json_agg(value)", "A `json` array of the values.", aggregate_array).for_postgres(),
    define_aggregate("jsonb_agg(value)", "A `jsonb` array of the values.", |builder, call| {
        normalize_json(builder, aggregate_array(builder, call))
    })
    .for_postgres(),
    define_aggregate("json_object_agg(key, value)", "A `json` object of the pairs.", aggregate_object)
        .for_postgres(),
    define_aggregate("jsonb_object_agg(key, value)", "A `jsonb` object of the pairs.", |builder, call| {
        normalize_json(builder, aggregate_object(builder, call))
    })
    .for_postgres(),
];

fn convert_to_json(builder: &ExprBuilder, value: &TypedExpr) -> Result<TypedExpr> {
    builder.build_cast(&builder.build_to_json(value), &StringKind::Json.to_type())
}

fn normalize_json(builder: &ExprBuilder, json: Result<TypedExpr>) -> Result<TypedExpr> {
    builder.build_cast(&json?, &StringKind::Jsonb.to_type())
}

fn create_json_kernel(builder: &ExprBuilder, name: &str) -> Kernel {
    builder.create_kernel(name, StringKind::Json.to_type())
}

fn build_array(builder: &ExprBuilder, values: &[TypedExpr]) -> Result<TypedExpr> {
    if values.is_empty() {
        return builder.build_cast(&TypedExpr::from_literal("[]"), &StringKind::Json.to_type());
    }
    let formatter = builder.clone();
    Ok(create_json_kernel(builder, "json_build_array").map_nullable_rows(values, move |row| {
        let elements = (0..row.len())
            .map(|index| row.get_cell(index))
            .map(|(array, index)| formatter.format_json_or_null(array, index));
        Ok(Some(format!("[{}]", elements.collect::<Result<Vec<_>>>()?.join(", "))))
    }))
}

fn check_key_type(builder: &ExprBuilder, key: &TypedExpr) -> Result<()> {
    let is_padded = StringKind::from_type(&key.data_type).is_some() && !is_json(&key.data_type);
    if key.data_type.is_nested() && !is_padded {
        return plan_err!("a key must be a scalar, not {}", builder.format_type(&key.data_type));
    }
    Ok(())
}

/// Formats an object's member from the key and the value at two array positions.
fn format_member(
    builder: &ExprBuilder,
    key: (&dyn Array, usize),
    value: (&dyn Array, usize),
) -> Result<String> {
    match builder.format_json_key(key.0, key.1)? {
        Some(key) => Ok(format!("{key} : {}", builder.format_json_or_null(value.0, value.1)?)),
        None => exec_err!("the key of a JSON object cannot be NULL"),
    }
}

fn join_members(members: impl Iterator<Item = Result<String>>, padding: &str) -> Result<Option<String>> {
    Ok(Some(format!("{{{padding}{}{padding}}}", members.collect::<Result<Vec<_>>>()?.join(", "))))
}

fn build_object(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    if arguments.len() % 2 == 1 {
        return plan_err!("expected pairs of keys and values, got {} arguments", arguments.len());
    }
    if arguments.is_empty() {
        return builder.build_cast(&TypedExpr::from_literal("{}"), &StringKind::Json.to_type());
    }
    arguments.iter().step_by(2).try_for_each(|key| check_key_type(builder, key))?;
    let formatter = builder.clone();
    Ok(create_json_kernel(builder, "json_build_object").map_nullable_rows(arguments, move |row| {
        let members = (0..row.len()).step_by(2).map(|index| {
            let ((keys, position), (values, _)) = (row.get_cell(index), row.get_cell(index + 1));
            format_member(&formatter, (keys, position), (values, position))
        });
        join_members(members, "")
    }))
}

fn build_object_from_arrays(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let lists =
        arguments.iter().map(|list| builder.coerce_to_string_list(list)).collect::<Result<Vec<_>>>()?;
    let formatter = builder.clone();
    Ok(create_json_kernel(builder, "json_object").map_rows(&lists, move |row| {
        let (keys, values) = (row.get_list(0), row.get_list(row.len() - 1));
        let step = if row.len() == 1 { 2 } else { 1 };
        if keys.len() != values.len() || keys.len() % step != 0 {
            return exec_err!("json_object: the numbers of keys and values differ");
        }
        let members = (0..keys.len())
            .step_by(step)
            .map(|index| format_member(&formatter, (&keys, index), (&values, index + step - 1)));
        join_members(members, "")
    }))
}

fn aggregate_array(builder: &ExprBuilder, call: AggregateCall) -> Result<TypedExpr> {
    let (list, formatter) = (builder.build_builtin_aggregate("array_agg", call)?, builder.clone());
    Ok(create_json_kernel(builder, "json_agg").map_rows(from_ref(&list), move |row| {
        let values = row.get_list(0);
        let is_structured =
            values.data_type().is_nested() && StringKind::from_type(values.data_type()).is_none();
        Ok(Some(format!(
            "[{}]",
            formatter.format_json_elements(&values)?.join(if is_structured { ", \n " } else { ", " })
        )))
    }))
}

fn aggregate_object(builder: &ExprBuilder, call: AggregateCall) -> Result<TypedExpr> {
    check_key_type(builder, &call.arguments[0])?;
    let typed = |value: &TypedExpr| {
        if value.data_type.is_null() { builder.build_cast(value, &DataType::Utf8) } else { Ok(value.clone()) }
    };
    let pair =
        builder.call_builtin("struct", &call.arguments.iter().map(typed).collect::<Result<Vec<_>>>()?)?;
    let (list, formatter) =
        (builder.build_builtin_aggregate("array_agg", call.with_arguments([pair]))?, builder.clone());
    Ok(create_json_kernel(builder, "json_object_agg").map_rows(from_ref(&list), move |row| {
        let pairs = row.get_list(0);
        let (keys, values) = (pairs.as_struct().column(0), pairs.as_struct().column(1));
        join_members(
            (0..pairs.len()).map(|index| format_member(&formatter, (keys, index), (values, index))),
            " ",
        )
    }))
}
