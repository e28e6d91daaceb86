//! PostgreSQL's functions that search and modify `jsonb`. Each also implements an operator.

use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::definition::{FunctionDefinition, define_postgres};
use crate::string_kind::StringKind;
use crate::values::JsonValue::{self, Array, Object};
use crate::values::{ExprBuilder, Kernel, KernelOutput, Row, TypedExpr};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_postgres(
        "jsonb_contains(jsonb, other)",
        "`jsonb @> other`: whether `other` is a part of `jsonb`.",
        |builder, args| {
            let operands = [coerce_to_jsonb(builder, &args[1])?];
            build_call(builder, "jsonb_contains", DataType::Boolean, &args[0], &operands, |value, row| {
                Ok(match (value, parse_argument(row, 1)?) {
                    // At the top level only, an array contains a scalar element.
                    (value @ Array(_), other) if !is_container(&other) => {
                        contains_value(&value, &Array(vec![other]))
                    }
                    (value, other) => contains_value(&value, &other),
                })
            })
        },
    ),
    define_postgres(
        "jsonb_contained(jsonb, other)",
        "`jsonb <@ other`: whether `jsonb` is a part of `other`.",
        |builder, args| builder.build_function("jsonb_contains", &[args[1].clone(), args[0].clone()]),
    ),
    define_postgres(
        "jsonb_exists(jsonb, key)",
        "`jsonb ? key`: whether `key` is a key or a string element.",
        |builder, args| {
            let operands = [builder.coerce_to_string(&args[1])?];
            build_call(builder, "jsonb_exists", DataType::Boolean, &args[0], &operands, |value, row| {
                Ok(has_key(&value, row.get_string(1)))
            })
        },
    ),
    define_postgres(
        "jsonb_exists_any(jsonb, keys)",
        "`jsonb ?| keys`: whether any of `keys` exists.",
        |builder, args| {
            let operands = [builder.coerce_to_string_list(&args[1])?];
            build_call(builder, "jsonb_exists_any", DataType::Boolean, &args[0], &operands, |value, row| {
                Ok(row.get_strings(1).iter().flatten().any(|key| has_key(&value, key)))
            })
        },
    ),
    define_postgres(
        "jsonb_exists_all(jsonb, keys)",
        "`jsonb ?& keys`: whether all of `keys` exist.",
        |builder, args| {
            let operands = [builder.coerce_to_string_list(&args[1])?];
            build_call(builder, "jsonb_exists_all", DataType::Boolean, &args[0], &operands, |value, row| {
                Ok(row.get_strings(1).iter().flatten().all(|key| has_key(&value, key)))
            })
        },
    ),
    define_postgres(
        "jsonb_concat(jsonb, other)",
        "`jsonb || other`: merges two objects, or else concatenates.",
        |builder, args| {
            build_update(
                builder,
                "jsonb_concat",
                &args[0],
                &[coerce_to_jsonb(builder, &args[1])?],
                |value, row| {
                    let into_elements =
                        |value| if let Array(elements) = value { elements } else { vec![value] };
                    Ok(match (value, parse_argument(row, 1)?) {
                        (Object(members), Object(others)) => {
                            JsonValue::from_members([members, others].concat())
                        }
                        (value, other) => Array([into_elements(value), into_elements(other)].concat()),
                    })
                },
            )
        },
    ),
    define_postgres(
        "jsonb_delete(jsonb, key)",
        "`jsonb - key`: removes a key, an array of keys or an index.",
        build_delete,
    ),
    define_postgres(
        "jsonb_delete_path(jsonb, path)",
        "`jsonb #- path`: removes the value at `path`.",
        |builder, args| {
            build_update(
                builder,
                "jsonb_delete_path",
                &args[0],
                &[builder.coerce_to_string_list(&args[1])?],
                |value, row| edit_path(value, &row.get_strings(1), PathEdit::Delete),
            )
        },
    ),
    define_postgres(
        "jsonb_set(jsonb, path, value, [create_if_missing])",
        "Replaces or adds the value at `path`.",
        |builder, args| {
            build_update(
                builder,
                "jsonb_set",
                &args[0],
                &coerce_edit_operands(builder, args)?,
                |value, row| {
                    let creates = row.is_null(3) || row.get_boolean(3);
                    edit_path(
                        value,
                        &row.get_strings(1),
                        PathEdit::Set { value: parse_argument(row, 2)?, creates },
                    )
                },
            )
        },
    ),
    define_postgres(
        "jsonb_insert(jsonb, path, value, [insert_after])",
        "Inserts `value` at `path`.",
        |builder, args| {
            build_update(
                builder,
                "jsonb_insert",
                &args[0],
                &coerce_edit_operands(builder, args)?,
                |value, row| {
                    let is_after = !row.is_null(3) && row.get_boolean(3);
                    edit_path(
                        value,
                        &row.get_strings(1),
                        PathEdit::Insert { value: parse_argument(row, 2)?, is_after },
                    )
                },
            )
        },
    ),
    define_postgres(
        "jsonb_strip_nulls json_strip_nulls(jsonb)",
        "Removes every member whose value is `null`.",
        |builder, args| {
            build_update(builder, "jsonb_strip_nulls", &args[0], &[], |value, _| Ok(strip_nulls(value)))
        },
    ),
    define_postgres("jsonb_pretty(jsonb)", "`jsonb` as indented text.", |builder, args| {
        build_call(builder, "jsonb_pretty", DataType::Utf8, &args[0], &[], |value, _| {
            Ok(format!("{value:#}"))
        })
    }),
];

fn coerce_to_jsonb(builder: &ExprBuilder, value: &TypedExpr) -> Result<TypedExpr> {
    builder.coerce_to(value, &StringKind::Jsonb.to_type())
}

fn coerce_edit_operands(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<Vec<TypedExpr>> {
    let flag = arguments.get(3).map(|flag| builder.coerce_to_boolean(flag));
    [builder.coerce_to_string_list(&arguments[1]), coerce_to_jsonb(builder, &arguments[2])]
        .into_iter()
        .chain(flag)
        .collect()
}

fn parse_argument(row: Row, index: usize) -> Result<JsonValue> {
    JsonValue::parse(row.get_string(index))
        .ok_or_else(|| exec_datafusion_err!("a jsonb value is nested too deeply"))
}

/// Builds a call whose `body` receives the parsed `document`, and a row in which `operands` follow it.
fn build_call<T: KernelOutput>(
    builder: &ExprBuilder,
    name: &str,
    return_type: DataType,
    document: &TypedExpr,
    operands: &[TypedExpr],
    body: impl Fn(JsonValue, Row) -> Result<T> + Send + Sync + 'static,
) -> Result<TypedExpr> {
    let arguments = [&[coerce_to_jsonb(builder, document)?], operands].concat();
    Ok(Kernel::new(name, return_type)
        .map_rows(&arguments, move |row| body(parse_argument(row, 0)?, row).map(Some)))
}

fn build_update(
    builder: &ExprBuilder,
    name: &str,
    document: &TypedExpr,
    operands: &[TypedExpr],
    update: fn(JsonValue, Row) -> Result<JsonValue>,
) -> Result<TypedExpr> {
    build_call(builder, name, StringKind::Jsonb.to_type(), document, operands, move |value, row| {
        Ok(update(value, row)?.to_string())
    })
}

fn is_container(value: &JsonValue) -> bool {
    matches!(value, Array(_) | Object(_))
}

fn contains_value(value: &JsonValue, part: &JsonValue) -> bool {
    match (value, part) {
        (Array(elements), Array(parts)) => {
            parts.iter().all(|part| elements.iter().any(|element| contains_value(element, part)))
        }
        (Object(members), Object(parts)) => parts.iter().all(|(key, part)| {
            members.iter().any(|(name, member)| name == key && contains_value(member, part))
        }),
        _ => !is_container(value) && !is_container(part) && value.to_sort_key() == part.to_sort_key(),
    }
}

fn is_string_equal(value: &JsonValue, text: &str) -> bool {
    matches!(value, JsonValue::String(string) if string == text)
}

fn has_key(value: &JsonValue, key: &str) -> bool {
    match value {
        Object(members) => members.iter().any(|(name, _)| name == key),
        Array(elements) => elements.iter().any(|element| is_string_equal(element, key)),
        scalar => is_string_equal(scalar, key),
    }
}

fn strip_nulls(value: JsonValue) -> JsonValue {
    match value {
        Array(elements) => Array(elements.into_iter().map(strip_nulls).collect()),
        Object(members) => {
            let members = members.into_iter().filter(|(_, value)| !matches!(value, JsonValue::Null));
            Object(members.map(|(key, value)| (key, strip_nulls(value))).collect())
        }
        scalar => scalar,
    }
}

fn build_delete(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let key = &arguments[1];
    if key.data_type.is_integer() {
        return build_update(
            builder,
            "jsonb_delete_index",
            &arguments[0],
            &[builder.coerce_to_integer(key)?],
            |value, row| match value {
                Array(_) => edit_path(value, &[Some(row.get_integer(1).to_string())], PathEdit::Delete),
                _ => exec_err!("cannot delete an index from JSON that is not an array"),
            },
        );
    }
    let keys = if key.element_type().is_some() {
        builder.coerce_to_string_list(key)?
    } else {
        builder.coerce_to_string(key)?
    };
    build_update(builder, "jsonb_delete", &arguments[0], &[keys], |mut value, row| {
        let is_list = row.get_cell(1).0.data_type().is_nested();
        for key in if is_list { row.get_strings(1) } else { vec![Some(row.get_string(1).to_owned())] }
            .iter()
            .flatten()
        {
            match &mut value {
                Object(members) => members.retain(|(name, _)| name != key),
                Array(elements) => elements.retain(|element| !is_string_equal(element, key)),
                _ => return exec_err!("cannot delete from a JSON scalar"),
            }
        }
        Ok(value)
    })
}

enum PathEdit {
    Delete,
    Set { value: JsonValue, creates: bool },
    Insert { value: JsonValue, is_after: bool },
}

/// Applies `edit` at `path`. The document is unchanged if a parent of the target is missing.
fn edit_path(mut document: JsonValue, path: &[Option<String>], edit: PathEdit) -> Result<JsonValue> {
    if !is_container(&document) {
        return exec_err!("cannot modify a path in a JSON scalar");
    }
    let mut parent = Some(&mut document);
    for (depth, key) in path.iter().enumerate() {
        let Some(container) = parent else { break };
        let key = key
            .as_deref()
            .ok_or_else(|| exec_datafusion_err!("the path element at position {} is NULL", depth + 1))?;
        if depth + 1 == path.len() {
            apply_edit(container, key, edit)?;
            break;
        }
        parent = match container {
            Object(members) => members.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value),
            Array(elements) => usize::try_from(resolve_index(key, elements.len())?)
                .ok()
                .and_then(|index| elements.get_mut(index)),
            _ => None,
        };
    }
    Ok(document)
}

/// Returns the 0-based index that `key` denotes in an array of `length`. It may be out of range.
fn resolve_index(key: &str, length: usize) -> Result<i64> {
    let index: i32 =
        key.parse().map_err(|_| exec_datafusion_err!("the path element '{key}' is not an array index"))?;
    Ok(i64::from(index) + if index < 0 { length as i64 } else { 0 })
}

fn apply_edit(container: &mut JsonValue, key: &str, edit: PathEdit) -> Result<()> {
    match container {
        Array(elements) => {
            let index = resolve_index(key, elements.len())?;
            let position = index.clamp(0, elements.len() as i64) as usize;
            let exists = index >= 0 && position < elements.len();
            match edit {
                PathEdit::Delete if exists => drop(elements.remove(position)),
                PathEdit::Set { value, .. } if exists => elements[position] = value,
                PathEdit::Set { value, creates: true } => elements.insert(position, value),
                PathEdit::Insert { value, is_after } => {
                    elements.insert(position + usize::from(is_after && exists), value)
                }
                _ => {}
            }
        }
        Object(members) => {
            let exists = members.iter().any(|(name, _)| name == key);
            match edit {
                PathEdit::Delete => members.retain(|(name, _)| name != key),
                PathEdit::Insert { .. } if exists => {
                    return exec_err!("the key '{key}' exists: use jsonb_set to replace it");
                }
                PathEdit::Set { creates: false, .. } if !exists => {}
                PathEdit::Set { value, .. } | PathEdit::Insert { value, .. } => {
                    members.push((key.to_owned(), value));
                    *container = JsonValue::from_members(std::mem::take(members));
                }
            }
        }
        _ => {}
    }
    Ok(())
}
