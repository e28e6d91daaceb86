//! Functions that format, quote and mask strings.

use std::iter::Peekable;
use std::str::Chars;
use std::sync::{Arc, LazyLock};

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use regex::Regex;

use super::definition::{FunctionDefinition, define_databricks, define_postgres};
use crate::error::limit_err;
use crate::quote_identifier;
use crate::values::{ExprBuilder, Kernel, Row, TypedExpr, check_value_size};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_databricks(
        "format_string printf(format, [value], ...)",
        "Formats the values as Java's `String.format` does.",
        |builder, args| {
            builder.call_spark(
                "format_string",
                &[&[check_format_widths(builder.coerce_to_string(&args[0])?)], &args[1..]].concat(),
            )
        },
    ),
    define_postgres(
        "format(format, [value], ...)",
        "Formats the values with `%s`, `%I` for a name and `%L` for a literal.",
        |builder, args| {
            let arguments = args
                .iter()
                .map(|argument| builder.build_output_string(argument))
                .collect::<Result<Vec<_>>>()?;
            Ok(Kernel::new("format", DataType::Utf8).map_nullable_rows(&arguments, |row| {
                row.get_optional_string(0).map(|format| apply_format(format, row)).transpose()
            }))
        },
    ),
    define_postgres(
        "quote_ident(string)",
        "`string` as a name, in quotes if it needs them.",
        |builder, args| {
            Ok(Kernel::new("quote_ident", DataType::Utf8)
                .map_rows(&[builder.coerce_to_string(&args[0])?], |row| {
                    Ok(Some(quote_identifier(row.get_string(0))))
                }))
        },
    ),
    define_postgres("quote_literal(value)", "`value` as a string literal.", |builder, args| {
        let text = builder.build_cast(&args[0], &DataType::Utf8)?;
        Ok(Kernel::new("quote_literal", DataType::Utf8)
            .map_rows(&[text], |row| Ok(Some(quote_literal(row.get_string(0))))))
    }),
    define_postgres(
        "quote_nullable(value)",
        "Like `quote_literal`, but `NULL` for NULL.",
        |builder, args| {
            builder.build_coalesce(&[
                builder.build_function("quote_literal", args)?,
                TypedExpr::from_literal("NULL"),
            ])
        },
    ),
    define_databricks(
        "mask(string, [upper], [lower], [digit], [other])",
        "Replaces letters and digits by `X`, `x` and `n`, or by the given characters. NULL keeps a class.",
        build_mask,
    ),
];

impl ExprBuilder {
    /// Converts `value` as PostgreSQL's output function does: a boolean is `t` or `f`, and `char(n)` is padded.
    pub(super) fn build_output_string(&self, value: &TypedExpr) -> Result<TypedExpr> {
        let text = self.build_cast(&self.convert_to_result(value.clone())?, &DataType::Utf8)?;
        match value.data_type {
            DataType::Boolean => self.build_function("left", &[text, TypedExpr::from_literal(1)]),
            _ => Ok(text),
        }
    }
}

fn quote_literal(text: &str) -> String {
    format!(
        "{}'{}'",
        if text.contains('\\') { "E" } else { "" },
        text.replace('\\', "\\\\").replace('\'', "''")
    )
}

fn consume_number(characters: &mut Peekable<Chars>) -> Option<usize> {
    let digits: String = std::iter::from_fn(|| characters.next_if(char::is_ascii_digit)).collect();
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}

/// Consumes `n$`, if it is next.
fn consume_position(characters: &mut Peekable<Chars>) -> Option<usize> {
    let mut rest = characters.clone();
    let position = consume_number(&mut rest).filter(|_| rest.next() == Some('$'))?;
    *characters = rest;
    Some(position)
}

/// Expands the specifiers `%[position$][-][width|*[position$]]type` with the arguments after the first.
fn apply_format(format: &str, row: Row) -> Result<String> {
    let (mut output, mut characters, mut next_index) = (String::new(), format.chars().peekable(), 1);
    let mut take_argument = |position: Option<usize>| {
        let index = position.unwrap_or(next_index);
        if !(1..row.len()).contains(&index) {
            return exec_err!("format: there is no argument {index} for {format}");
        }
        next_index = index + 1;
        Ok(row.get_optional_string(index))
    };
    while let Some(character) = characters.next() {
        if character != '%' || characters.next_if_eq(&'%').is_some() {
            output.push(character);
            continue;
        }
        let position = consume_position(&mut characters);
        let mut is_left_aligned = characters.next_if_eq(&'-').is_some();
        let width = if characters.next_if_eq(&'*').is_some() {
            let text = take_argument(consume_position(&mut characters))?.unwrap_or("0");
            let width: i32 = text
                .trim()
                .parse()
                .map_err(|_| exec_datafusion_err!("format: the width '{text}' is not an integer"))?;
            is_left_aligned |= width < 0;
            width.unsigned_abs() as usize
        } else {
            consume_number(&mut characters).unwrap_or(0)
        };
        let text = match (characters.next(), take_argument(position)?) {
            (Some('s'), value) => value.unwrap_or_default().to_owned(),
            (Some('L'), value) => value.map_or_else(|| "NULL".to_owned(), quote_literal),
            (Some('I'), Some(name)) => quote_identifier(name),
            (Some('I'), None) => return exec_err!("format: NULL cannot be formatted as a name"),
            _ => return exec_err!("format: {format} has a specifier other than %s, %I, %L and %%"),
        };
        check_value_size(output.len().saturating_add(width.max(text.len())))?;
        let padding = " ".repeat(width.saturating_sub(text.chars().count()));
        output.extend(if is_left_aligned { [text, padding] } else { [padding, text] });
    }
    Ok(output)
}

fn build_mask(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let mut replacements = [Some('X'), Some('x'), Some('n'), None];
    for (replacement, argument) in replacements.iter_mut().zip(&arguments[1..]) {
        let value = builder.coerce_to_string(argument)?.evaluate_constant()?;
        *replacement = match value.as_ref().and_then(|value| value.try_as_str()) {
            Some(None) => None,
            Some(Some(text)) if text.chars().count() == 1 => text.chars().next(),
            _ => return plan_err!("a replacement must be one constant character, or NULL"),
        };
    }
    let kernel = Kernel::new("mask", DataType::Utf8).with_captured_setting(format!("{replacements:?}"));
    Ok(kernel.map_rows(&[builder.coerce_to_string(&arguments[0])?], move |row| {
        let mask_character = |character: char| {
            let classes = [character.is_uppercase(), character.is_lowercase(), character.is_numeric()];
            replacements[classes.iter().position(|is_member| *is_member).unwrap_or(3)].unwrap_or(character)
        };
        Ok(Some(row.get_string(0).chars().map(mask_character).collect::<String>()))
    }))
}

fn check_format_widths(format: TypedExpr) -> TypedExpr {
    static OVERSIZED_WIDTH: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"%[-#+ ,(<$.0-9]*[0-9]{5}").ok());
    Kernel::new("without_huge_widths", DataType::Utf8).map_arrays(&[format], |arrays| {
        let is_oversized = |format: &str| {
            OVERSIZED_WIDTH.as_ref().is_some_and(|regex| format.split("%%").any(|part| regex.is_match(part)))
        };
        if arrays[0].as_string::<i32>().iter().flatten().any(is_oversized) {
            return limit_err!("a width or precision in format_string cannot have more than 4 digits");
        }
        Ok(Arc::clone(&arrays[0]))
    })
}
