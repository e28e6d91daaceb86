//! String functions.

use std::sync::Arc;

use arrow::array::AsArray;

use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use itertools::Itertools;

use super::binary::apply_to_bytes;
use super::concat::cast_to_strings;
use super::definition::{FunctionDefinition, define_common, define_databricks, define_postgres};

use crate::values::{ExprBuilder, Kernel, TypedExpr, check_value_size};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common("upper ucase(string)", "`string` in upper case.", |builder, args| {
        call_string_function(builder, "upper", args, 1)
    }),
    define_common("lower lcase(string)", "`string` in lower case.", |builder, args| {
        call_string_function(builder, "lower", args, 1)
    }),
    define_common(
        "length len char_length character_length(value)",
        "The number of characters, or of bytes in a binary value.",
        |builder, args| match args[0].data_type {
            DataType::Binary => builder.build_function("octet_length", args),
            _ => call_string_function(builder, "character_length", args, 1),
        },
    ),
    define_common(
        "startswith starts_with(string, prefix)",
        "Whether `string` starts with `prefix`.",
        |builder, args| call_string_function(builder, "starts_with", args, 2),
    ),
    define_common(
        "endswith ends_with(string, suffix)",
        "Whether `string` ends with `suffix`.",
        |builder, args| call_string_function(builder, "ends_with", args, 2),
    ),
    define_common(
        "contains(string, substring)",
        "Whether `string` contains `substring`.",
        |builder, args| call_string_function(builder, "contains", args, 2),
    ),
    define_postgres(
        "position(string, substring)",
        "The internal form of `position(substring IN string)`.",
        |builder, args| builder.build_function("strpos", args),
    ),
    define_common(
        "strpos instr(string, substring)",
        "The 1-based position of `substring`, or 0.",
        |builder, args| call_on_strings_or_bytes(builder, "strpos", args, &[0, 1]),
    ),
    define_common(
        "locate position charindex(substring, string)",
        "The 1-based position of `substring`, or 0.",
        |builder, args| builder.build_function("strpos", &[args[1].clone(), args[0].clone()]),
    ),
    define_common(
        "locate position charindex(substring, string, start)",
        "The position of `substring` at or after `start`, or 0.",
        |builder, args| {
            let arguments = [
                builder.coerce_to_string(&args[0])?,
                builder.coerce_to_string(&args[1])?,
                builder.coerce_to_integer(&args[2])?,
            ];
            Ok(Kernel::new("locate", DataType::Int32).map_rows(&arguments, |row| {
                Ok(Some(
                    find_substring(row.get_string(0), row.get_string(1), row.get_integer(2)).unwrap_or(0),
                ))
            }))
        },
    ),
    define_databricks(
        "substring substr(string, start, [length])",
        "The part from the 1-based `start`, which counts from the end if it is negative.",
        |builder, args| {
            let build = |args: &[TypedExpr]| {
                builder.call_spark("substring", &coerce_strings_then_integers(builder, args, 1)?)
            };
            if args[0].data_type == DataType::Binary {
                apply_to_bytes(builder, args, &[0], build)
            } else {
                build(args)
            }
        },
    ),
    define_postgres(
        "substring substr(string, start, [length])",
        "The part from the 1-based `start`, or the match of a pattern in its place.",
        |builder, args| {
            let is_string = |value: &TypedExpr| value.is_string() || value.data_type.is_null();
            match args {
                [text, pattern] if pattern.is_string() => builder.build_regex_substring(text, pattern),
                [text, pattern, escape] if is_string(pattern) && is_string(escape) => builder
                    .build_regex_substring(text, &builder.build_function("similar_to_escape", &args[1..])?),
                _ => call_on_strings_or_bytes(builder, "substr", args, &[0]),
            }
        },
    ),
    define_databricks("left(string, length)", "The first `length` characters.", |builder, args| {
        call_string_function(builder, "left", &[args[0].clone(), builder.clamp_to_minimum(0, &args[1])?], 1)
    }),
    define_databricks("right(string, length)", "The last `length` characters.", |builder, args| {
        call_string_function(builder, "right", &[args[0].clone(), builder.clamp_to_minimum(0, &args[1])?], 1)
    }),
    define_postgres(
        "left(string, length)",
        "The first `length` characters, or all but the last if it is negative.",
        |builder, args| call_string_function(builder, "left", args, 1),
    ),
    define_postgres(
        "right(string, length)",
        "The last `length` characters, or all but the first if it is negative.",
        |builder, args| call_string_function(builder, "right", args, 1),
    ),
    define_common(
        "lpad(string, length, [padding])",
        "Pads at the start, or truncates, to `length`.",
        |builder, args| build_pad(builder, "lpad", args),
    ),
    define_common(
        "rpad(string, length, [padding])",
        "Pads at the end, or truncates, to `length`.",
        |builder, args| build_pad(builder, "rpad", args),
    ),
    define_common("repeat(string, count)", "`string` repeated `count` times.", |builder, args| {
        let text = builder.coerce_to_string(&args[0])?;
        let count = check_generated_size(builder.coerce_to_integer(&args[1])?, &text);
        builder.call_builtin("repeat", &[text, count])
    }),
    define_databricks("space(count)", "`count` spaces.", |builder, args| {
        builder.build_function("repeat", &[TypedExpr::from_literal(" "), args[0].clone()])
    }),
    define_common(
        "replace(string, search, [replacement])",
        "Replaces every occurrence of `search`.",
        |builder, args| {
            let arguments = coerce_strings_then_integers(
                builder,
                &[args, &[TypedExpr::from_literal("")]].concat()[..3],
                3,
            )?;
            Ok(Kernel::new("replace", DataType::Utf8).map_rows(&arguments, |row| {
                let [text, search, replacement] = [0, 1, 2].map(|index| row.get_string(index));
                if search.is_empty() {
                    return Ok(Some(text.to_owned()));
                }
                if replacement.len() > search.len() {
                    check_value_size(text.matches(search).count().saturating_mul(replacement.len()))?;
                }
                Ok(Some(text.replace(search, replacement)))
            }))
        },
    ),
    define_common(
        "split_part(string, delimiter, index)",
        "The part at the 1-based `index`, from the end if it is negative.",
        |builder, args| call_string_function(builder, "split_part", args, 2),
    ),
    define_common("reverse(value)", "A string or an array in reverse order.", |builder, args| {
        if args[0].element_type().is_some() {
            builder.call_builtin("array_reverse", args)
        } else {
            call_on_strings_or_bytes(builder, "reverse", args, &[0])
        }
    }),
    define_databricks(
        "ltrim(characters, string)",
        "`string` without leading `characters`.",
        |builder, args| call_string_function(builder, "ltrim", &[args[1].clone(), args[0].clone()], 2),
    ),
    define_databricks(
        "rtrim(characters, string)",
        "`string` without trailing `characters`.",
        |builder, args| call_string_function(builder, "rtrim", &[args[1].clone(), args[0].clone()], 2),
    ),
    define_common(
        "ltrim(string, [characters])",
        "`string` without leading spaces or `characters`.",
        |builder, args| builder.build_trim("ltrim", args),
    ),
    define_common(
        "rtrim(string, [characters])",
        "`string` without trailing spaces or `characters`.",
        |builder, args| builder.build_trim("rtrim", args),
    ),
    define_databricks(
        "initcap(string)",
        "Each space-separated word with an upper-case initial.",
        |builder, args| {
            Ok(Kernel::new("initcap", DataType::Utf8).map_rows(
                &[builder.coerce_to_string(&args[0])?],
                |row| {
                    let capitalize = |word: &str| {
                        let (first, rest) = word.split_at(word.chars().next().map_or(0, char::len_utf8));
                        first.to_uppercase() + &rest.to_lowercase()
                    };
                    Ok(Some(row.get_string(0).split(' ').map(capitalize).join(" ")))
                },
            ))
        },
    ),
    define_common(
        "btrim trim(string, [characters])",
        "`string` without spaces, or `characters`, at either end.",
        |builder, args| builder.build_trim("btrim", args),
    ),
    define_common(
        "overlay(string, replacement, start, [length])",
        "`string` with `length` characters replaced from `start`.",
        |builder, args| call_on_strings_or_bytes(builder, "overlay", args, &[0, 1]),
    ),
    define_common("octet_length(value)", "The length in bytes.", |builder, args| {
        let value = if args[0].data_type == DataType::Binary {
            args[0].clone()
        } else {
            builder.coerce_to_string(&builder.convert_to_result(args[0].clone())?)?
        };
        Ok(Kernel::new("octet_length", DataType::Int32)
            .map_arrays(&[value], |arrays| Ok(arrow::compute::kernels::length::length(&arrays[0])?)))
    }),
    define_common("bit_length(value)", "The length in bits.", |builder, args| {
        builder.build_arithmetic(
            &builder.build_function("octet_length", args)?,
            Operator::Multiply,
            &TypedExpr::from_literal(8),
        )
    }),
    define_databricks("elt(index, value, ...)", "The value at the 1-based `index`.", |builder, args| {
        let is_binary = args[1..].iter().all(|value| value.data_type == DataType::Binary);
        let values = if is_binary { args[1..].to_vec() } else { cast_to_strings(builder, &args[1..])? };
        let offset = builder.build_arithmetic(
            &builder.coerce_to_integer(&args[0])?,
            Operator::Minus,
            &TypedExpr::from_literal(1),
        )?;
        builder.build_subscript(&builder.build_array(&values)?, &offset)
    }),
    define_postgres(
        "like_escape(pattern, escape)",
        "A LIKE pattern with a backslash in place of `escape`.",
        |builder, args| {
            builder.build_like_pattern(&args[0], Some(args[1].require_constant_string("escape")?))
        },
    ),
];

impl ExprBuilder {
    /// Returns the greater of `count` and `minimum`. Unlike `greatest`, it propagates NULL.
    pub fn clamp_to_minimum(&self, minimum: i64, count: &TypedExpr) -> Result<TypedExpr> {
        let arguments = [self.coerce_to_integer(count)?, TypedExpr::from_literal(minimum)];
        Ok(Kernel::new("at_least", DataType::Int64)
            .map_rows(&arguments, |row| Ok(Some(row.get_integer(0).max(row.get_integer(1))))))
    }

    /// Builds `ltrim`, `rtrim` or `btrim` of a string and optional characters. Only PostgreSQL trims bytes.
    pub fn build_trim(&self, name: &str, arguments: &[TypedExpr]) -> Result<TypedExpr> {
        match self.is_databricks() {
            true => call_string_function(self, name, arguments, 2),
            false => call_on_strings_or_bytes(self, name, arguments, &[0, 1]),
        }
    }
}

/// Calls DataFusion's function `name`, whose leading `string_indexes` are strings, or else all bytes.
fn call_on_strings_or_bytes(
    builder: &ExprBuilder,
    name: &str,
    arguments: &[TypedExpr],
    string_indexes: &[usize],
) -> Result<TypedExpr> {
    let build =
        |arguments: &[TypedExpr]| call_string_function(builder, name, arguments, string_indexes.len());
    if arguments[0].data_type == DataType::Binary {
        apply_to_bytes(builder, arguments, string_indexes, build)
    } else {
        build(arguments)
    }
}

/// Coerces the first `string_count` arguments to strings and the rest to integers.
fn coerce_strings_then_integers(
    builder: &ExprBuilder,
    arguments: &[TypedExpr],
    string_count: usize,
) -> Result<Vec<TypedExpr>> {
    let convert = |(index, argument)| {
        if index < string_count {
            builder.coerce_to_string(argument)
        } else {
            builder.coerce_to_integer(argument)
        }
    };
    arguments.iter().enumerate().map(convert).collect()
}

fn call_string_function(
    builder: &ExprBuilder,
    name: &str,
    arguments: &[TypedExpr],
    string_count: usize,
) -> Result<TypedExpr> {
    builder.call_builtin(name, &coerce_strings_then_integers(builder, arguments, string_count)?)
}

fn build_pad(builder: &ExprBuilder, name: &str, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    if arguments.iter().step_by(2).all(|argument| argument.data_type == DataType::Binary) {
        let zero = TypedExpr::from_literal(ScalarValue::Binary(Some(vec![0])));
        return apply_to_bytes(builder, &[arguments, &[zero]].concat()[..3], &[0, 2], |arguments| {
            build_pad(builder, name, arguments)
        });
    }
    let mut converted = coerce_strings_then_integers(builder, &arguments[..2], 1)?;
    // The unit depends on the string, so that a constant length is counted for every row.
    let unit =
        Kernel::new("pad_unit", DataType::Utf8).map_rows(&converted[..1], |_| Ok(Some(" ".to_owned())));
    converted[1] = check_generated_size(converted[1].clone(), &unit);
    converted.extend(arguments.get(2).map(|filler| builder.coerce_to_string(filler)).transpose()?);
    builder.call_builtin(name, &converted)
}

/// Returns `count`, and fails at run time if so many copies of each `unit` would be too large for one batch.
fn check_generated_size(count: TypedExpr, unit: &TypedExpr) -> TypedExpr {
    Kernel::new("within_size_limit", DataType::Int64).map_arrays(&[count, unit.clone()], |arrays| {
        let rows = arrays[0].as_primitive::<Int64Type>().iter().zip(arrays[1].as_string::<i32>());
        let sizes =
            rows.filter_map(|(count, unit)| Some(usize::try_from(count?).ok()?.saturating_mul(unit?.len())));
        check_value_size(sizes.fold(0, usize::saturating_add)).map(|()| Arc::clone(&arrays[0]))
    })
}

/// Returns the 1-based character position of `substring` in `text`, searching from position `start`.
fn find_substring(substring: &str, text: &str, start: i64) -> Option<i32> {
    let mut starts = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    let from = starts.nth(usize::try_from(start.checked_sub(1)?).ok()?)?;
    let match_offset = from + text[from..].find(substring)?;
    i32::try_from(text[..match_offset].chars().count() + 1).ok()
}
