//! Record batches to DataRow messages.
//!
//! Each column's writer is chosen once per batch and writes straight into the socket's buffer.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bytes::{BufMut, BytesMut};
use chrono::{DateTime, Offset, TimeZone};

use super::numeric::Numeric;
use super::{Column, EPOCH_DAYS, EPOCH_MICROS, text, to_postgres_type};
use crate::{Error, Result};

/// Writes one row's value. Gives `None` only for a date or time that is out of range.
type EncodeFn = Box<dyn Fn(usize, &mut BytesMut) -> Option<()> + Send + Sync>;

/// Encodes the rows of one batch as DataRow messages.
pub struct RowEncoder(Vec<ColumnEncoder>);

impl RowEncoder {
    /// `binary` selects the form of each column. Text timestamps are written in `zone`.
    pub fn new(batch: &RecordBatch, columns: &[Column], binary: &[bool], zone: Tz) -> Result<Self> {
        let writers = batch.columns().iter().zip(columns).zip(binary).map(|((array, column), binary)| {
            ColumnEncoder::new(&cast_array(array, &column.data_type)?, *binary, zone)
        });
        Ok(Self(writers.collect::<Result<_>>()?))
    }

    /// Appends a whole message or nothing.
    pub fn encode_row(&self, row: usize, out: &mut BytesMut) -> Result<()> {
        let start = out.len();
        let [high, low] = (self.0.len() as u16).to_be_bytes();
        out.extend_from_slice(&[b'D', 0, 0, 0, 0, high, low]);
        for writer in &self.0 {
            if writer.encode_with_length(row, out).is_none() {
                out.truncate(start);
                return Err(Error::DatetimeOutOfRange);
            }
        }
        set_length(out, start + 1, start + 1);
        Ok(())
    }
}

fn cast_array(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    if array.data_type().is_nested() && *to == DataType::Utf8 {
        let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL"))?;
        let texts = (0..array.len())
            .map(|row| array.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose());
        return Ok(Arc::new(texts.collect::<Result<StringArray, _>>()?));
    }
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })?)
}

/// Fills in, at `at`, the number of bytes from `from` to the end.
fn set_length(out: &mut BytesMut, at: usize, from: usize) {
    let length = (out.len() - from) as i32;
    out[at..at + 4].copy_from_slice(&length.to_be_bytes());
}

struct ColumnEncoder {
    nulls: Option<NullBuffer>,
    write: EncodeFn,
}

impl ColumnEncoder {
    fn new(array: &ArrayRef, binary: bool, zone: Tz) -> Result<Self> {
        let write = match array.data_type() {
            DataType::Utf8 => {
                let array = array.as_string::<i32>().clone();
                from_infallible(move |row, out| out.extend_from_slice(array.value(row).as_bytes()))
            }
            DataType::Utf8View => {
                let array = array.as_string_view().clone();
                from_infallible(move |row, out| out.extend_from_slice(array.value(row).as_bytes()))
            }
            DataType::Binary => {
                let array = array.as_binary::<i32>().clone();
                from_infallible(move |row, out| match binary {
                    true => out.extend_from_slice(array.value(row)),
                    false => text::write_bytea(array.value(row), out),
                })
            }
            DataType::Boolean => {
                let array = array.as_boolean().clone();
                let encodings = if binary { [0, 1] } else { *b"ft" };
                from_infallible(move |row, out| out.put_u8(encodings[usize::from(array.value(row))]))
            }
            &DataType::Decimal128(precision, scale) => {
                let write = if binary { Numeric::write_binary } else { Numeric::write_text };
                encode_each::<Decimal128Type>(array, move |value, out| {
                    write(Numeric::new(value, precision, scale), out)
                })
            }
            DataType::List(_) => build_list_encoder(array, binary, zone)?,
            _ if binary => build_binary_encoder(array)?,
            _ => build_text_encoder(array, zone)?,
        };
        Ok(Self { nulls: array.nulls().cloned(), write })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline]
    fn encode_with_length(&self, row: usize, out: &mut BytesMut) -> Option<()> {
        let start = out.len();
        out.extend_from_slice(&(-1i32).to_be_bytes());
        if !self.is_null(row) {
            (self.write)(row, out)?;
            set_length(out, start, start + 4);
        }
        Some(())
    }
}

fn build_binary_encoder(array: &ArrayRef) -> Result<EncodeFn> {
    Ok(match array.data_type() {
        DataType::Int16 => encode_each::<Int16Type>(array, |value, out| out.put_i16(value)),
        DataType::Int32 => encode_each::<Int32Type>(array, |value, out| out.put_i32(value)),
        DataType::Int64 => encode_each::<Int64Type>(array, |value, out| out.put_i64(value)),
        DataType::Float32 => encode_each::<Float32Type>(array, |value, out| out.put_f32(value)),
        DataType::Float64 => encode_each::<Float64Type>(array, |value, out| out.put_f64(value)),
        DataType::Date32 => try_encode_each::<Date32Type>(array, |days, out| {
            days.checked_sub(EPOCH_DAYS).map(|days| out.put_i32(days))
        }),
        DataType::Timestamp(..) => try_encode_each::<TimestampMicrosecondType>(array, |micros, out| {
            micros.checked_sub(EPOCH_MICROS).map(|micros| out.put_i64(micros))
        }),
        DataType::Time64(_) => encode_each::<Time64MicrosecondType>(array, |micros, out| out.put_i64(micros)),
        DataType::Interval(_) => encode_each::<IntervalMonthDayNanoType>(array, |value, out| {
            out.put_i64(value.nanoseconds / 1000);
            out.put_i32(value.days);
            out.put_i32(value.months);
        }),
        other => return Err(build_unsupported_type_error(other)),
    })
}

fn build_text_encoder(array: &ArrayRef, zone: Tz) -> Result<EncodeFn> {
    Ok(match array.data_type() {
        DataType::Int16 => encode_each::<Int16Type>(array, text::write_integer),
        DataType::Int32 => encode_each::<Int32Type>(array, text::write_integer),
        DataType::Int64 => encode_each::<Int64Type>(array, text::write_integer),
        DataType::Float32 => encode_each::<Float32Type>(array, text::write_float4),
        DataType::Float64 => encode_each::<Float64Type>(array, text::write_float8),
        DataType::Date32 => try_encode_each::<Date32Type>(array, text::write_date),
        DataType::Timestamp(_, column_zone) => {
            let zone = column_zone.is_some().then_some(zone);
            try_encode_each::<TimestampMicrosecondType>(array, move |micros, out| {
                let offset = match &zone {
                    Some(zone) => {
                        let instant = DateTime::from_timestamp_micros(micros)?.naive_utc();
                        Some(zone.offset_from_utc_datetime(&instant).fix().local_minus_utc())
                    }
                    None => None,
                };
                text::write_timestamp(micros, offset, out)
            })
        }
        DataType::Time64(_) => encode_each::<Time64MicrosecondType>(array, |micros, out| {
            text::write_time(micros.unsigned_abs(), out)
        }),
        DataType::Interval(_) => encode_each::<IntervalMonthDayNanoType>(array, text::write_interval),
        other => return Err(build_unsupported_type_error(other)),
    })
}

fn build_list_encoder(array: &ArrayRef, binary: bool, zone: Tz) -> Result<EncodeFn> {
    let lists = array.as_list::<i32>();
    let item_oid = to_postgres_type(&lists.value_type()).oid();
    let items = ColumnEncoder::new(lists.values(), binary, zone)?;
    let offsets = lists.offsets().clone();
    let range = move |row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    Ok(if binary {
        Box::new(move |row, out| {
            let mut range = range(row);
            let dimensions = !range.is_empty();
            out.put_i32(dimensions.into());
            out.put_i32(range.clone().any(|item| items.is_null(item)).into());
            out.put_u32(item_oid);
            if dimensions {
                out.put_i32(range.len() as i32);
                out.put_i32(1);
            }
            range.try_for_each(|item| items.encode_with_length(item, out))
        })
    } else {
        Box::new(move |row, out| {
            out.put_u8(b'{');
            for (position, item) in range(row).enumerate() {
                if position > 0 {
                    out.put_u8(b',');
                }
                if items.is_null(item) {
                    out.extend_from_slice(b"NULL");
                } else {
                    let start = out.len();
                    (items.write)(item, out)?;
                    text::quote_element(start, out);
                }
            }
            out.put_u8(b'}');
            Some(())
        })
    })
}

fn from_infallible(write: impl Fn(usize, &mut BytesMut) + Send + Sync + 'static) -> EncodeFn {
    Box::new(move |row, out| {
        write(row, out);
        Some(())
    })
}

fn encode_each<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    write: impl Fn(T::Native, &mut BytesMut) + Send + Sync + 'static,
) -> EncodeFn {
    let values = array.as_primitive::<T>().values().clone();
    from_infallible(move |row, out| write(values[row], out))
}

fn try_encode_each<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    write: impl Fn(T::Native, &mut BytesMut) -> Option<()> + Send + Sync + 'static,
) -> EncodeFn {
    let values = array.as_primitive::<T>().values().clone();
    Box::new(move |row, out| write(values[row], out))
}

fn build_unsupported_type_error(data_type: &DataType) -> Error {
    ArrowError::NotYetImplemented(format!("there is no wire format for {data_type}")).into()
}
