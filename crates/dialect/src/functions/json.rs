//! Functions that read JSON. A plain string is accepted wherever `json` is.

use std::borrow::Cow;
use std::slice::from_ref;

use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};
use serde_json::Value;

use super::definition::{FunctionDefinition, define_common, define_databricks, define_postgres};
use super::from_json::{build_from_json, infer_json_schema};
use crate::string_kind::{StringKind, is_json};
use crate::types::build_list_type;
use crate::values::{ExprBuilder, Kernel, TypedExpr, split_json_array, split_json_object, validate_json};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_postgres("json_typeof jsonb_typeof(json)", "The type of the outermost value.", |builder, args| {
        Ok(Kernel::new("json_typeof", DataType::Utf8).map_rows(
            &[builder.coerce_to(&args[0], &StringKind::Json.to_type())?],
            |row| {
                let name = match row.get_string(0).trim_start().bytes().next() {
                    Some(b'n') => "null",
                    Some(b't' | b'f') => "boolean",
                    Some(b'"') => "string",
                    Some(b'[') => "array",
                    Some(b'{') => "object",
                    _ => "number",
                };
                Ok(Some(name.to_owned()))
            },
        ))
    }),
    define_common(
        "from_json(string, schema)",
        "Parses JSON into the type that `schema` describes.",
        build_from_json,
    ),
    define_databricks(
        "schema_of_json(string)",
        "The schema of a constant JSON document, for `from_json`.",
        |_, args| {
            infer_json_schema(args[0].require_constant_string("the document")?).map(TypedExpr::from_literal)
        },
    ),
    define_common(
        "get_json_object(json, path)",
        "The value at a path such as `$.a[0]`, as a string.",
        |builder, args| {
            let arguments = [builder.coerce_to_string(&args[0])?, builder.coerce_to_string(&args[1])?];
            Ok(Kernel::new("get_json_object", DataType::Utf8)
                .map_rows(&arguments, |row| Ok(get_json_object(row.get_string(0), row.get_string(1)))))
        },
    ),
    define_postgres(
        "json_extract_path jsonb_extract_path(json, key, ...)",
        "The value at the keys and indexes.",
        |builder, args| builder.extract_json_path(&args[0], &builder.build_array(&args[1..])?, false),
    ),
    define_postgres(
        "json_extract_path_text jsonb_extract_path_text(json, key, ...)",
        "The value at the keys and indexes, as a string.",
        |builder, args| builder.extract_json_path(&args[0], &builder.build_array(&args[1..])?, true),
    ),
    define_databricks("json_object_keys(json)", "An array of the keys of an object.", |builder, args| {
        let kernel = Kernel::new("json_object_keys", build_list_type(DataType::Utf8));
        Ok(kernel.map_rows(&[builder.coerce_to_string(&args[0])?], |row| {
            Ok(split_json_object(row.get_string(0))
                .map(|members| members.into_iter().map(|(key, _)| Some(key)).collect::<Vec<_>>()))
        }))
    }),
    define_common(
        "json_array_length jsonb_array_length(json)",
        "The number of elements of an array.",
        |builder, args| {
            let is_strict = !builder.is_databricks();
            let kernel =
                builder.create_kernel("json_array_length", DataType::Int32).with_fallibility(is_strict);
            Ok(kernel.map_rows(&[builder.coerce_to_json(&args[0])?], move |row| {
                match split_json_array(row.get_string(0)) {
                    None if is_strict => {
                        Err(exec_datafusion_err!("cannot get the length of JSON that is not an array"))
                    }
                    elements => Ok(elements.map(|elements| elements.len() as i32)),
                }
            }))
        },
    ),
];

/// Where `json_x` and `jsonb_x` share a definition, `jsonb_x` normalizes its first parameter, `json`.
pub(super) fn coerce_document<'a>(
    builder: &ExprBuilder,
    name: &str,
    definition: &FunctionDefinition,
    arguments: &'a [TypedExpr],
) -> Result<Cow<'a, [TypedExpr]>> {
    let takes_document =
        || definition.list_parameters().next().is_some_and(|parameter| parameter.name == "json");
    if builder.is_databricks() || !name.starts_with("jsonb_") || !takes_document() {
        return Ok(arguments.into());
    }
    Ok([&[builder.coerce_to(&arguments[0], &StringKind::Jsonb.to_type())?], &arguments[1..]].concat().into())
}

impl ExprBuilder {
    /// Returns `value` as `json`, `jsonb` or a plain string.
    fn coerce_to_json(&self, value: &TypedExpr) -> Result<TypedExpr> {
        if is_json(&value.data_type) { Ok(value.clone()) } else { self.coerce_to_string(value) }
    }

    /// Returns the type of a part of `json`: a string if `unquote`, otherwise JSON of the same kind.
    fn get_member_type(&self, json: &TypedExpr, unquote: bool) -> DataType {
        match unquote || self.is_databricks() {
            true => DataType::Utf8,
            false => StringKind::from_type(&json.data_type).unwrap_or(StringKind::Json).to_type(),
        }
    }

    /// `json -> key`, or with `unquote` `json ->> key`. An integer `key` is an index.
    pub fn extract_json_member(
        &self,
        json: &TypedExpr,
        key: &TypedExpr,
        unquote: bool,
        ignore_case: bool,
    ) -> Result<TypedExpr> {
        let (json, is_index) = (self.coerce_to_json(json)?, key.data_type.is_numeric());
        let key = if is_index { self.coerce_to_integer(key)? } else { self.coerce_to_string(key)? };
        let kernel = Kernel::new(
            if unquote { "json_as_text" } else { "json_get_json" },
            self.get_member_type(&json, unquote),
        );
        Ok(kernel.with_captured_setting(ignore_case.to_string()).map_rows(&[json, key], move |row| {
            let member = match is_index {
                true => find_element(row.get_string(0), row.get_integer(1)),
                false => find_member(row.get_string(0), row.get_string(1), ignore_case),
            };
            Ok(member.and_then(|member| format_member(member, unquote)))
        }))
    }

    /// `json #> path`, or with `unquote` `json #>> path`. A key that is an integer also indexes an array.
    pub fn extract_json_path(&self, json: &TypedExpr, path: &TypedExpr, unquote: bool) -> Result<TypedExpr> {
        let json = self.coerce_to_json(json)?;
        let kernel = Kernel::new(
            if unquote { "json_path_as_text" } else { "json_path_get_json" },
            self.get_member_type(&json, unquote),
        );
        Ok(kernel.map_rows(&[json, self.coerce_to_string_list(path)?], move |row| {
            let member = validate_json(row.get_string(0)).and_then(|document| {
                row.get_strings(1).into_iter().try_fold(document, |json, key| match json.starts_with('[') {
                    true => find_element(json, key?.parse().ok()?),
                    false => find_member(json, &key?, false),
                })
            });
            Ok(member.and_then(|member| format_member(member, unquote)))
        }))
    }

    pub(super) fn coerce_to_string_list(&self, list: &TypedExpr) -> Result<TypedExpr> {
        self.build_cast(&self.coerce_to_list(list, &DataType::Utf8)?, &build_list_type(DataType::Utf8))
    }

    /// The elements of a JSON array, as JSON or as text.
    pub(super) fn build_json_elements(&self, json: &TypedExpr, unquote: bool) -> Result<TypedExpr> {
        let json = self.coerce_to_json(json)?;
        let return_type = build_list_type(self.get_member_type(&json, unquote));
        let kernel = Kernel::new(if unquote { "json_elements_text" } else { "json_elements" }, return_type);
        Ok(kernel.map_rows(&[json], move |row| {
            let elements = split_json_array(row.get_string(0)).ok_or_else(|| {
                exec_datafusion_err!("cannot extract elements from JSON that is not an array")
            })?;
            Ok(Some(elements.into_iter().map(|element| format_member(element, unquote)).collect::<Vec<_>>()))
        }))
    }

    /// The keys of a JSON object, and its values as JSON or as text.
    pub(super) fn build_json_members(&self, json: &TypedExpr, unquote: bool) -> Result<[TypedExpr; 2]> {
        let json = self.coerce_to_json(json)?;
        let build_component = |name, is_key: bool| {
            Kernel::new(name, build_list_type(self.get_member_type(&json, is_key || unquote))).map_rows(
                from_ref(&json),
                move |row| {
                    let members = split_json_object(row.get_string(0)).ok_or_else(|| {
                        exec_datafusion_err!("cannot extract members from JSON that is not an object")
                    })?;
                    let components = members
                        .into_iter()
                        .map(|(key, value)| if is_key { Some(key) } else { format_member(value, unquote) });
                    Ok(Some(components.collect::<Vec<_>>()))
                },
            )
        };
        Ok([
            build_component("json_keys", true),
            build_component(if unquote { "json_values_text" } else { "json_values" }, false),
        ])
    }
}

/// A negative `index` counts from the end.
fn find_element(json: &str, index: i64) -> Option<&str> {
    let elements = split_json_array(json)?;
    elements
        .get(usize::try_from(if index < 0 { index + elements.len() as i64 } else { index }).ok()?)
        .copied()
}

/// The last member with `key` wins. An exact match precedes one that differs in case.
fn find_member<'a>(json: &'a str, key: &str, ignore_case: bool) -> Option<&'a str> {
    let members = split_json_object(json)?;
    let exact = members.iter().rfind(|(name, _)| name == key);
    let member = exact.or_else(|| {
        members.iter().rfind(|(name, _)| ignore_case && cdfsql_common::equals_ignore_case(name, key))
    });
    member.map(|(_, value)| *value)
}

fn format_member(json: &str, unquote: bool) -> Option<String> {
    match serde_json::from_str::<Option<String>>(json) {
        Ok(text) if unquote => text,
        _ => Some(json.to_owned()),
    }
}

/// Spark's paths: `$.a[0]['b c'][*]`. Malformed JSON or a malformed path matches nothing.
fn get_json_object(json: &str, path: &str) -> Option<String> {
    let document: Value = serde_json::from_str(json).ok()?;
    let (mut matches, mut rest) = (vec![&document], path.strip_prefix('$')?);
    while !rest.is_empty() {
        let (segment, is_key);
        ((segment, rest), is_key) = match (rest.strip_prefix("['"), rest.strip_prefix('[')) {
            (Some(quoted), _) => (quoted.split_once("']")?, true),
            (None, Some(bracketed)) => (bracketed.split_once(']')?, false),
            (None, None) => {
                let dotted = rest.strip_prefix('.')?;
                (dotted.split_at(dotted.find(['.', '[']).unwrap_or(dotted.len())), true)
            }
        };
        let values = matches.into_iter();
        matches = match segment.parse::<usize>() {
            _ if is_key => values.filter_map(|value| value.get(segment)).collect(),
            Ok(index) => values.filter_map(|value| value.get(index)).collect(),
            Err(_) if segment == "*" => values.filter_map(Value::as_array).flatten().collect(),
            Err(_) => return None,
        };
    }
    match matches[..] {
        [] | [Value::Null] => None,
        [Value::String(text)] if !path.contains("[*]") => Some(text.clone()),
        [value] => Some(value.to_string()),
        _ => serde_json::to_string(&matches).ok(),
    }
}
