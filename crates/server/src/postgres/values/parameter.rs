//! Bound parameters to constants, which the planner then treats as it treats literals.

use bytes::Buf;
use cdfsql_engine::parse_parameter_value;
use cdfsql_format::postgres::{EPOCH_DAYS, EPOCH_MICROS, numeric};
use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::scalar::ScalarValue;
use pgwire::api::Type;

use crate::error::{SqlError, SqlResult, code};

/// The placeholder type of `numeric` until a value determines the scale.
const NUMERIC: DataType = DataType::Decimal128(38, NUMERIC_SCALE);
const NUMERIC_SCALE: i8 = 10;

/// The type that a client declared, or `None` if it left the choice to the server.
pub(crate) fn to_arrow_type(oid: u32, time_zone: &str) -> SqlResult<Option<DataType>> {
    if oid == 0 || oid == Type::UNKNOWN.oid() {
        return Ok(None);
    }
    let declared = Type::from_oid(oid);
    let name = declared.as_ref().map(Type::name);
    name.and_then(|name| get_type_by_name(name, time_zone)).map(Some).ok_or_else(|| {
        let message = format!("parameters of type {} are not supported", name.unwrap_or(&oid.to_string()));
        SqlError::new(code::NOT_SUPPORTED, message).with_hint("send the value as text")
    })
}

fn get_type_by_name(name: &str, time_zone: &str) -> Option<DataType> {
    Some(match name {
        "bool" => DataType::Boolean,
        "int2" => DataType::Int16,
        "int4" | "oid" => DataType::Int32,
        "int8" => DataType::Int64,
        "float4" => DataType::Float32,
        "float8" => DataType::Float64,
        "numeric" => NUMERIC,
        "text" | "varchar" | "bpchar" | "name" | "char" | "json" | "jsonb" => DataType::Utf8,
        "bytea" => DataType::Binary,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some(time_zone.into())),
        "interval" => DataType::Interval(IntervalUnit::MonthDayNano),
        _ => DataType::new_list(get_type_by_name(name.strip_prefix('_')?, time_zone)?, true),
    })
}

pub(crate) fn decode_parameter(
    bytes: Option<&[u8]>,
    binary: bool,
    oid: u32,
    time_zone: &str,
) -> SqlResult<ScalarValue> {
    let data_type = to_arrow_type(oid, time_zone)?.unwrap_or(DataType::Utf8);
    let build_error = |code| {
        let name = Type::from_oid(oid).unwrap_or(Type::TEXT);
        SqlError::new(code, format!("a parameter does not hold a value of type {name} that cdfsql can use"))
    };
    match bytes {
        None => Ok(ScalarValue::try_from(&data_type)?),
        Some(bytes) if binary => {
            // jsonb is its text after a version number.
            let bytes = if oid == Type::JSONB.oid() { bytes.get(1..).unwrap_or_default() } else { bytes };
            read_binary(bytes, &data_type).ok_or_else(|| build_error(code::INVALID_BINARY_REPRESENTATION))
        }
        Some(bytes) => {
            let text = str::from_utf8(bytes).map_err(|_| build_error(code::INVALID_ENCODING))?;
            let data_type = match data_type {
                NUMERIC => infer_decimal_type(text),
                DataType::List(item) if *item.data_type() == NUMERIC => {
                    let decimals = |fraction: &str| fraction.bytes().take_while(u8::is_ascii_digit).count();
                    DataType::new_list(get_widest_decimal_type(text.split('.').skip(1).map(decimals)), true)
                }
                other => other,
            };
            parse_parameter_value(text, &data_type, time_zone).map_err(|error| SqlError {
                code: code::INVALID_TEXT_REPRESENTATION.to_owned(),
                ..error.into()
            })
        }
    }
}

/// A decimal with just the digits of `number`, so that none is rounded away.
fn infer_decimal_type(number: &str) -> DataType {
    let digits = number.trim().trim_start_matches(['-', '+']);
    let (integer_part, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let is_plain = integer_part.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    match integer_part.len() + fraction.len() {
        precision @ 1..=38 if is_plain => DataType::Decimal128(precision as u8, fraction.len() as i8),
        _ => DataType::Float64,
    }
}

/// The element type for a list of numbers with the scales in `decimals`.
fn get_widest_decimal_type(decimals: impl Iterator<Item = usize>) -> DataType {
    match decimals.max().unwrap_or(0) {
        scale @ ..=38 => DataType::Decimal128(38, NUMERIC_SCALE.max(scale as i8)),
        _ => DataType::Float64,
    }
}

fn read_binary(mut bytes: &[u8], data_type: &DataType) -> Option<ScalarValue> {
    let long = || bytes.try_into().ok().map(i64::from_be_bytes);
    let int = || bytes.try_into().ok().map(i32::from_be_bytes);
    Some(match data_type {
        DataType::Boolean => (u8::from_be_bytes(bytes.try_into().ok()?) != 0).into(),
        DataType::Int16 => i16::from_be_bytes(bytes.try_into().ok()?).into(),
        DataType::Int32 => int()?.into(),
        DataType::Int64 => long()?.into(),
        DataType::Float32 => f32::from_be_bytes(bytes.try_into().ok()?).into(),
        DataType::Float64 => f64::from_be_bytes(bytes.try_into().ok()?).into(),
        DataType::Utf8 => str::from_utf8(bytes).ok()?.into(),
        DataType::Binary => ScalarValue::Binary(Some(bytes.to_vec())),
        DataType::Date32 => ScalarValue::Date32(Some(int()?.checked_add(EPOCH_DAYS)?)),
        DataType::Time64(_) => ScalarValue::Time64Microsecond(Some(long()?)),
        DataType::Timestamp(_, zone) => {
            ScalarValue::TimestampMicrosecond(Some(long()?.checked_add(EPOCH_MICROS)?), zone.clone())
        }
        DataType::Interval(_) if bytes.len() == 16 => {
            let (micros, days, months) = (bytes.get_i64(), bytes.get_i32(), bytes.get_i32());
            ScalarValue::new_interval_mdn(months, days, micros.checked_mul(1000)?)
        }
        DataType::Decimal128(..) => {
            let (unscaled, scale) = numeric::read_binary(bytes)?;
            let digits = unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
            ScalarValue::Decimal128(Some(unscaled), digits.max(scale.unsigned_abs()), scale)
        }
        DataType::List(item) => read_array(bytes, item.data_type())?,
        _ => return None,
    })
}

/// One dimension at most.
fn read_array(mut bytes: &[u8], item_type: &DataType) -> Option<ScalarValue> {
    let dimensions = bytes.try_get_i32().ok()?;
    let _null_flag_and_item_oid = bytes.try_get_u64().ok()?;
    let count = match dimensions {
        0 => 0,
        1 => (bytes.try_get_u32().ok()?, bytes.try_get_i32().ok()?).0,
        _ => return None,
    };
    let items = (0..count).map(|_| {
        let Ok(length) = usize::try_from(bytes.try_get_i32().ok()?) else {
            return ScalarValue::try_from(item_type).ok();
        };
        read_binary(bytes.split_off(..length)?, item_type)
    });
    let items = items.collect::<Option<Vec<_>>>()?;
    let decimals = |item: &ScalarValue| match item {
        ScalarValue::Decimal128(.., scale) => usize::from(scale.unsigned_abs()),
        _ => 0,
    };
    let item_type = if *item_type == NUMERIC {
        get_widest_decimal_type(items.iter().map(decimals))
    } else {
        item_type.clone()
    };
    let items = items.iter().map(|item| item.cast_to(&item_type).ok()).collect::<Option<Vec<_>>>()?;
    Some(ScalarValue::List(ScalarValue::new_list_nullable(&items, &item_type)))
}
