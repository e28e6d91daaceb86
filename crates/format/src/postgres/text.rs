//! Values as PostgreSQL prints them with `DateStyle = ISO` and `IntervalStyle = postgres`.

use core::fmt::NumBuffer;
use std::fmt::LowerExp;

use arrow::datatypes::IntervalMonthDayNano;
use bytes::{BufMut, BytesMut};
use chrono::{Datelike, NaiveDate};

const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// Returns what `write`, which calls the functions of this module, appends to an empty buffer.
pub fn format_with(write: impl FnOnce(&mut BytesMut)) -> String {
    let mut buffer = BytesMut::new();
    write(&mut buffer);
    String::from_utf8_lossy(&buffer).into_owned()
}

pub(super) fn write_integer(value: impl Into<i64>, out: &mut BytesMut) {
    out.extend_from_slice(value.into().format_into(&mut NumBuffer::new()).as_bytes());
}

/// Writes a `real`.
pub fn write_float4(value: f32, out: &mut BytesMut) {
    write_float(value, 1e6, out);
}

/// Writes a `double precision`.
pub fn write_float8(value: f64, out: &mut BytesMut) {
    write_float(value, 1e15, out);
}

/// The shortest digits that read back as `value`, with an exponent from `plain_below` upwards.
fn write_float<F: ryu::Float + Into<f64> + LowerExp>(value: F, plain_below: f64, out: &mut BytesMut) {
    let wide: f64 = value.into();
    if wide == 0.0 || (1e-4..plain_below).contains(&wide.abs()) {
        let mut buffer = ryu::Buffer::new();
        let digits = buffer.format_finite(value).as_bytes();
        out.extend_from_slice(digits.strip_suffix(b".0").unwrap_or(digits));
    } else if let Some((mantissa, exponent)) = format!("{value:e}").split_once('e') {
        let (sign, exponent) = exponent.strip_prefix('-').map_or(('+', exponent), |digits| ('-', digits));
        out.extend_from_slice(format!("{mantissa}e{sign}{exponent:0>2}").as_bytes());
    } else if wide.is_nan() {
        out.extend_from_slice(b"NaN");
    } else {
        out.extend_from_slice(if wide < 0.0 { b"-Infinity" } else { b"Infinity" });
    }
}

/// Writes a `bytea` in hexadecimal.
pub fn write_bytea(value: &[u8], out: &mut BytesMut) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    out.extend_from_slice(b"\\x");
    for byte in value {
        out.extend_from_slice(&[HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
    }
}

/// Writes a `date`, given in days since 1970. Returns `None` if it is out of range.
pub fn write_date(days: i32, out: &mut BytesMut) -> Option<()> {
    let era = write_calendar_date(days, out)?;
    out.extend_from_slice(era);
    Some(())
}

/// Writes a `timestamp`, in local time with its UTC `offset` in seconds if given.
/// Returns `None` if it is out of range.
pub fn write_timestamp(micros: i64, offset: Option<i32>, out: &mut BytesMut) -> Option<()> {
    let local = micros.checked_add(i64::from(offset.unwrap_or(0)) * MICROS_PER_SECOND)?;
    let era = write_calendar_date(local.div_euclid(MICROS_PER_DAY).try_into().ok()?, out)?;
    out.put_u8(b' ');
    write_time(local.rem_euclid(MICROS_PER_DAY).unsigned_abs(), out);
    if let Some(offset) = offset {
        let seconds = u64::from(offset.unsigned_abs());
        write_field(if offset < 0 { b'-' } else { b'+' }, seconds / 3600, out);
        if seconds % 3600 != 0 {
            write_field(b':', seconds / 60 % 60, out);
        }
        if seconds % 60 != 0 {
            write_field(b':', seconds % 60, out);
        }
    }
    out.extend_from_slice(era);
    Some(())
}

/// A time of day, or the part of an interval that is below days.
pub fn write_time(micros: u64, out: &mut BytesMut) {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    write_padded(seconds / 3600, 2, out);
    write_field(b':', seconds / 60 % 60, out);
    write_field(b':', seconds % 60, out);
    if fraction != 0 {
        out.put_u8(b'.');
        write_padded(fraction, 6, out);
        while out.last() == Some(&b'0') {
            out.truncate(out.len() - 1);
        }
    }
}

/// Writes an `interval`, such as `1 year 2 mons 3 days 04:05:06.5`.
pub fn write_interval(value: IntervalMonthDayNano, out: &mut BytesMut) {
    let start = out.len();
    // A positive part shows its sign when the part before it was negative.
    let mut after_negative = false;
    let mut begin_part = |negative: bool, out: &mut BytesMut| {
        if out.len() > start {
            out.put_u8(b' ');
        }
        if negative || after_negative {
            out.put_u8(if negative { b'-' } else { b'+' });
        }
        after_negative = negative;
    };
    for (count, unit) in [(value.months / 12, " year"), (value.months % 12, " mon"), (value.days, " day")] {
        if count != 0 {
            begin_part(count < 0, out);
            write_integer(count.unsigned_abs(), out);
            out.extend_from_slice(unit.as_bytes());
            if count != 1 {
                out.put_u8(b's');
            }
        }
    }
    let micros = value.nanoseconds / 1000;
    if micros != 0 || out.len() == start {
        begin_part(micros < 0, out);
        write_time(micros.unsigned_abs(), out);
    }
}

/// Quotes the array element that begins at `start`, if it would otherwise read as something else.
pub fn quote_element(start: usize, out: &mut BytesMut) {
    let element = &out[start..];
    let special = |byte: &u8| b"{},\"\\ \t\n\r\x0b\x0c".contains(byte);
    if element.is_empty() || element.eq_ignore_ascii_case(b"NULL") || element.iter().any(special) {
        let element = element.to_vec();
        out.truncate(start);
        out.put_u8(b'"');
        for byte in element {
            if matches!(byte, b'"' | b'\\') {
                out.put_u8(b'\\');
            }
            out.put_u8(byte);
        }
        out.put_u8(b'"');
    }
}

/// Returns the era, which PostgreSQL writes at the very end of the value.
fn write_calendar_date(days: i32, out: &mut BytesMut) -> Option<&'static [u8]> {
    let date = NaiveDate::from_epoch_days(days)?;
    let (is_common_era, year) = date.year_ce();
    write_padded(year.into(), 4, out);
    write_field(b'-', date.month().into(), out);
    write_field(b'-', date.day().into(), out);
    Some(if is_common_era { b"" } else { b" BC" })
}

/// A separator and two digits.
fn write_field(separator: u8, value: u64, out: &mut BytesMut) {
    out.extend_from_slice(&[separator, b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]);
}

fn write_padded(value: u64, width: usize, out: &mut BytesMut) {
    let mut buffer = NumBuffer::new();
    let digits = value.format_into(&mut buffer).as_bytes();
    for _ in digits.len()..width {
        out.put_u8(b'0');
    }
    out.extend_from_slice(digits);
}
