//! Functions on binary values, and conversions between bytes and strings.

use std::slice::from_ref;

use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use itertools::Itertools;

use super::definition::{FunctionDefinition, define_databricks, define_postgres};
use crate::values::{ExprBuilder, Kernel, TypedExpr, parse_escaped_bytes, parse_hex};

/// PostgreSQL breaks Base64 into lines of 76 characters.
const BASE64_LINE_BYTES: usize = 57;

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_postgres("encode(binary, format)", "Encodes as `hex`, `base64` or `escape`.", |builder, args| {
        build_encode(builder, &args[0], &args[1])
    }),
    define_postgres("decode(string, format)", "Decodes `hex`, `base64` or `escape`.", build_decode),
    define_databricks("to_binary(string, [format])", "Decodes `hex`, `base64` or `utf-8`.", build_decode),
    define_databricks(
        "try_to_binary(string, [format])",
        "Like `to_binary`, but NULL for invalid input.",
        |builder, args| builder.build_try_call("try_to_binary", args, |args| build_decode(builder, args)),
    ),
    define_databricks("encode(string, charset)", "The bytes of `string` in `charset`.", |builder, args| {
        builder
            .call_spark("encode", &[builder.coerce_to_string(&args[0])?, builder.coerce_to_string(&args[1])?])
    }),
    define_databricks(
        "decode(binary, charset)",
        "The string that `binary` encodes in `charset`.",
        |builder, args| {
            let arguments =
                [builder.coerce_to(&args[0], &DataType::Binary)?, builder.coerce_to_string(&args[1])?];
            Ok(Kernel::new("decode_charset", DataType::Utf8)
                .map_rows(&arguments, |row| decode_charset(row.get_bytes(0), row.get_string(1)).map(Some)))
        },
    ),
    define_databricks(
        "validate_utf8(value)",
        "`value` as a string, or an error if it is not valid UTF-8.",
        |builder, args| {
            builder.build_function("decode", &[args[0].clone(), TypedExpr::from_literal("utf-8")])
        },
    ),
    define_databricks(
        "try_validate_utf8(value)",
        "Like `validate_utf8`, but NULL for invalid input.",
        |builder, args| {
            builder.build_try_call("try_validate_utf8", args, |args| {
                builder.build_function("validate_utf8", args)
            })
        },
    ),
    define_postgres("get_byte(binary, index)", "The byte at the 0-based `index`.", |builder, args| {
        let arguments =
            [builder.coerce_to(&args[0], &DataType::Binary)?, builder.coerce_to_integer(&args[1])?];
        Ok(Kernel::new("get_byte", DataType::Int32).with_fallibility(true).map_rows(&arguments, |row| {
            let byte = usize::try_from(row.get_integer(1)).ok().and_then(|index| row.get_bytes(0).get(index));
            byte.map(|byte| Some(i32::from(*byte)))
                .ok_or_else(|| exec_datafusion_err!("get_byte: index {} is out of range", row.get_integer(1)))
        }))
    }),
];

/// Builds a string function for binary values: `build` receives each binary argument as a string with one
/// character per byte. Untyped literals at `binary_indexes` are bytes too. A string result is converted back.
pub(super) fn apply_to_bytes(
    builder: &ExprBuilder,
    arguments: &[TypedExpr],
    binary_indexes: &[usize],
    build: impl FnOnce(&[TypedExpr]) -> Result<TypedExpr>,
) -> Result<TypedExpr> {
    let to_characters = |(index, argument): (usize, &TypedExpr)| {
        if !binary_indexes.contains(&index) {
            return Ok(argument.clone());
        }
        let bytes = builder.coerce_to(argument, &DataType::Binary)?;
        let characters = Kernel::new("bytes_to_characters", DataType::Utf8)
            .map_rows(from_ref(&bytes), |row| Ok(Some(decode_latin1(row.get_bytes(0)))));
        if bytes.as_literal().is_some() {
            characters.evaluate_kernels().map(TypedExpr::from_literal)
        } else {
            Ok(characters)
        }
    };
    let result = build(&arguments.iter().enumerate().map(to_characters).collect::<Result<Vec<_>>>()?)?;
    if !result.is_string() {
        return Ok(result);
    }
    Ok(Kernel::new("characters_to_bytes", DataType::Binary).map_rows(&[result], |row| {
        Ok(Some(row.get_string(0).chars().map(|character| character as u8).collect::<Vec<u8>>()))
    }))
}

fn decode_latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

fn decode_charset(bytes: &[u8], charset: &str) -> Result<String> {
    let decode_utf16 = |bytes: &[u8], to_unit: fn([u8; 2]) -> u16| {
        let (units, []) = bytes.as_chunks::<2>() else { return None };
        char::decode_utf16(units.iter().copied().map(to_unit)).try_collect().ok()
    };
    let text = match (charset.to_ascii_lowercase().as_str(), bytes) {
        ("utf-8", _) => String::from_utf8(bytes.to_vec()).ok(),
        ("us-ascii", _) => bytes.is_ascii().then(|| decode_latin1(bytes)),
        ("iso-8859-1", _) => Some(decode_latin1(bytes)),
        ("utf-16", [0xFF, 0xFE, rest @ ..]) | ("utf-16le", rest) => decode_utf16(rest, u16::from_le_bytes),
        ("utf-16", [0xFE, 0xFF, rest @ ..]) | ("utf-16" | "utf-16be", rest) => {
            decode_utf16(rest, u16::from_be_bytes)
        }
        _ => return exec_err!("the character set {charset} is not UTF-8, UTF-16, ISO-8859-1 or US-ASCII"),
    };
    text.ok_or_else(|| exec_datafusion_err!("the bytes are not valid {charset}"))
}

/// PostgreSQL's `encode`, and Spark's `to_char` of a binary value.
pub(super) fn build_encode(
    builder: &ExprBuilder,
    bytes: &TypedExpr,
    format: &TypedExpr,
) -> Result<TypedExpr> {
    let encode: fn(&[u8]) -> String = match (
        format.require_constant_string("the format")?.to_lowercase().as_str(),
        builder.is_databricks(),
    ) {
        ("hex", true) => |bytes| bytes.iter().map(|byte| format!("{byte:02X}")).collect(),
        ("hex", false) => |bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
        ("base64", true) => {
            |bytes| bytes.chunks(BASE64_LINE_BYTES).map(|line| STANDARD.encode(line)).join("\r\n")
        }
        ("base64", false) => |bytes| {
            bytes
                .chunks(BASE64_LINE_BYTES)
                .map(|line| STANDARD.encode(line) + if line.len() == BASE64_LINE_BYTES { "\n" } else { "" })
                .collect()
        },
        ("utf-8", true) => return builder.build_function("decode", &[bytes.clone(), format.clone()]),
        ("escape", false) => |bytes| {
            let escape = |byte: &u8| match byte {
                0 | 128.. => format!("\\{byte:03o}"),
                b'\\' => "\\\\".to_owned(),
                _ => char::from(*byte).to_string(),
            };
            bytes.iter().map(escape).collect()
        },
        (other, _) => return plan_err!("the encoding {other} is not supported"),
    };
    let arguments = [builder.coerce_to(bytes, &DataType::Binary)?, format.clone()];
    Ok(builder
        .create_kernel("encode", DataType::Utf8)
        .map_rows(&arguments, move |row| Ok(Some(encode(row.get_bytes(0))))))
}

/// PostgreSQL's `decode`, and Spark's `to_binary`.
fn build_decode(builder: &ExprBuilder, arguments: &[TypedExpr]) -> Result<TypedExpr> {
    let format = arguments.get(1).cloned().unwrap_or_else(|| TypedExpr::from_literal("hex"));
    let (arguments, is_spark) = (
        [builder.coerce_to_string(&arguments[0])?, builder.coerce_to_string(&format)?],
        builder.is_databricks(),
    );
    let padding = if is_spark { DecodePaddingMode::Indifferent } else { DecodePaddingMode::RequireCanonical };
    let config =
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true).with_decode_padding_mode(padding);
    let base64 = GeneralPurpose::new(&base64::alphabet::STANDARD, config);
    Ok(builder.create_kernel("decode", DataType::Binary).with_fallibility(true).map_rows(
        &arguments,
        move |row| {
            let (text, format) = (row.get_string(0), row.get_string(1));
            let bytes = match (format.to_ascii_lowercase().as_str(), is_spark) {
                ("hex", true) => parse_hex(&format!("{}{text}", "0".repeat(text.len() % 2)))
                    .filter(|_| !text.contains(char::is_whitespace)),
                ("hex", false) => parse_hex(text),
                ("base64", true) if text.trim_end().contains("= ") => None,
                ("base64", _) => base64.decode(text.split_whitespace().collect::<String>()).ok(),
                ("utf-8" | "utf8", true) => Some(text.into()),
                ("escape", false) => parse_escaped_bytes(text),
                _ => return exec_err!("the encoding {format} is not supported"),
            };
            bytes.map(Some).ok_or_else(|| exec_datafusion_err!("'{text}' is not valid {format}"))
        },
    ))
}
