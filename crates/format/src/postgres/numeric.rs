//! PostgreSQL's `numeric`, with all 38 digits of an Arrow decimal.

use bytes::{Buf, BufMut, BytesMut};

const NEGATIVE: u16 = 0x4000;

/// The scale from which a 38-digit decimal stands for a `numeric` declared without one.
const UNDECLARED_SCALE: i8 = 10;

/// A decimal's digits, and how many of them follow the point.
#[derive(Clone, Copy)]
pub(super) struct Numeric {
    unscaled: i128,
    scale: usize,
}

impl Numeric {
    /// PostgreSQL pads only to a declared scale. More zeros would also overflow .NET's 28 digits.
    pub fn new(mut unscaled: i128, precision: u8, mut scale: i8) -> Self {
        if precision == 38 && scale >= UNDECLARED_SCALE {
            while scale > 0 && unscaled % 10 == 0 {
                (unscaled, scale) = (unscaled / 10, scale - 1);
            }
        }
        Self { unscaled, scale: scale.unsigned_abs().into() }
    }

    /// The digits, with at least one before the point.
    fn format_digits(self) -> String {
        format!("{:0width$}", self.unscaled.unsigned_abs(), width = self.scale + 1)
    }

    pub fn write_text(self, out: &mut BytesMut) {
        let digits = self.format_digits();
        let (integer_part, fraction) = digits.as_bytes().split_at(digits.len() - self.scale);
        if self.unscaled < 0 {
            out.put_u8(b'-');
        }
        out.extend_from_slice(integer_part);
        if !fraction.is_empty() {
            out.put_u8(b'.');
            out.extend_from_slice(fraction);
        }
    }

    /// Base-10,000 digits aligned on the point, after their count, the first one's weight, the sign
    /// and the scale.
    pub fn write_binary(self, out: &mut BytesMut) {
        let digits = self.format_digits();
        let (integer_part, fraction) = digits.as_bytes().split_at(digits.len() - self.scale);
        let value = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
        let padded = |digits: &[u8]| value(digits) * 10u16.pow(4 - digits.len() as u32);
        let groups: Vec<u16> =
            integer_part.rchunks(4).rev().map(value).chain(fraction.chunks(4).map(padded)).collect();
        let first = groups.iter().position(|group| *group != 0).unwrap_or(0);
        let end = groups.iter().rposition(|group| *group != 0).map_or(0, |last| last + 1);
        out.put_u16((end - first) as u16);
        out.put_i16(integer_part.len().div_ceil(4) as i16 - 1 - first as i16);
        out.put_u16(if self.unscaled < 0 { NEGATIVE } else { 0 });
        out.put_u16(self.scale as u16);
        groups[first..end].iter().for_each(|group| out.put_u16(*group));
    }
}

/// Parses the binary form. Returns the unscaled value and the scale, or `None` for NaN, infinity and more than 38 digits.
pub fn read_binary(mut bytes: &[u8]) -> Option<(i128, i8)> {
    let count = bytes.try_get_u16().ok()?;
    let weight = i32::from(bytes.try_get_i16().ok()?);
    let sign = match bytes.try_get_u16().ok()? {
        0 => 1,
        NEGATIVE => -1,
        _ => return None,
    };
    let scale = i8::try_from(bytes.try_get_u16().ok()?).ok().filter(|scale| *scale <= 38)?;
    let mut unscaled = 0i128;
    for index in 0..i32::from(count) {
        let group = i128::from(bytes.try_get_u16().ok()?);
        let exponent = 4 * (weight - index) + i32::from(scale);
        let factor = 10i128.checked_pow(exponent.unsigned_abs())?;
        unscaled =
            unscaled.checked_add(if exponent < 0 { group / factor } else { group.checked_mul(factor)? })?;
    }
    (unscaled < 10i128.pow(38)).then_some((sign * unscaled, scale))
}
