//! Decodes CDF's protobuf datapoints straight into columns, with no message built for each point.

use prost::encoding::decode_varint;

use super::columns::{Bucket, RawColumns, Status};
use crate::http::request_error::RequestError;
use crate::{ClassicId, InstanceId, SeriesId};

/// The aggregates' fields follow the timestamp's, in the order of [`crate::Aggregate::ALL`].
const FIRST_AGGREGATE_FIELD: u64 = 2;
const BYTES_PER_POINT: usize = 18;
const NUMERIC_TYPE: u64 = 1;

/// One series in a response.
#[derive(Default)]
pub(crate) struct Item {
    /// One id of each kind that the series has.
    pub ids: Vec<SeriesId>,
    pub cursor: Option<String>,
    /// Text and state series have no numeric aggregates.
    pub lacks_aggregates: bool,
    pub points: RawColumns,
    pub buckets: Vec<Bucket>,
}

enum WireValue<'a> {
    Varint(u64),
    Double(f64),
    Bytes(&'a [u8]),
    Float,
}

#[derive(Debug)]
struct Malformed;

type Decoded<T> = Result<T, Malformed>;

pub(crate) fn decode_items(body: &[u8]) -> Result<Vec<Item>, RequestError> {
    let mut items = Vec::new();
    for_each_entry(body, |message| decode_item(message).map(|item| items.push(item))).map_err(
        |Malformed| RequestError::from_malformed_response("it is not a list of datapoints in protobuf"),
    )?;
    Ok(items)
}

fn decode_item(message: &[u8]) -> Decoded<Item> {
    let mut item = Item::default();
    for_each_field(message, |number, wire| {
        match (number, wire) {
            (1, WireValue::Varint(id)) => item.ids.push(ClassicId::Internal(id.cast_signed()).into()),
            (2, WireValue::Bytes(id)) => {
                item.ids.push(ClassicId::External(decode_string(id)?.to_owned()).into())
            }
            (3, WireValue::Bytes(list)) => {
                item.points.reserve_numbers(list.len() / BYTES_PER_POINT);
                for_each_entry(list, |point| decode_point(point, (Some(0.0), None), &mut item.points))?;
            }
            (4, WireValue::Bytes(list)) => {
                for_each_entry(list, |point| decode_point(point, (None, Some("")), &mut item.points))?
            }
            (5, WireValue::Bytes(list)) => for_each_entry(list, |message| {
                decode_bucket(message).map(|bucket| item.buckets.push(bucket))
            })?,
            (13, WireValue::Bytes(list)) => {
                for_each_entry(list, |point| decode_state_point(point, &mut item.points))?
            }
            (6, WireValue::Varint(is_text)) => item.lacks_aggregates |= is_text != 0,
            (7, WireValue::Varint(is_step)) => item.points.is_step = is_step != 0,
            (12, WireValue::Varint(kind)) => item.lacks_aggregates |= kind > NUMERIC_TYPE,
            (15, _) => item.lacks_aggregates = true,
            (9, WireValue::Bytes(cursor)) if !cursor.is_empty() => {
                item.cursor = Some(decode_string(cursor)?.to_owned())
            }
            (11, WireValue::Bytes(id)) => item.ids.push(decode_instance_id(id)?.into()),
            _ => {}
        }
        Ok(())
    })?;
    item.points.is_step |= item.lacks_aggregates;
    Ok(item)
}

/// Decodes a numeric or string point. Protobuf omits zero and "", so `default_value` gives the type.
#[inline(always)]
fn decode_point<'a>(
    message: &'a [u8],
    default_value: (Option<f64>, Option<&'a str>),
    points: &mut RawColumns,
) -> Decoded<()> {
    let (mut timestamp, mut value, mut is_null, mut code) = (0, default_value, false, None);
    for_each_field(message, |number, wire| {
        match (number, wire) {
            (1, WireValue::Varint(bits)) => timestamp = bits.cast_signed(),
            (2, WireValue::Double(number)) => value = (Some(number), None),
            (2, WireValue::Bytes(bytes)) => value = (None, Some(decode_string(bytes)?)),
            (3, WireValue::Bytes(message)) => code = Some(decode_status(message)?),
            (4, WireValue::Varint(flag)) => is_null = flag != 0,
            _ => {}
        }
        Ok(())
    })?;
    let (number, text) = if is_null { (None, None) } else { value };
    points.append_point(timestamp, number, text, code);
    Ok(())
}

fn decode_state_point(message: &[u8], points: &mut RawColumns) -> Decoded<()> {
    let (mut timestamp, mut state, mut name, mut code) = (0, None, None, None);
    for_each_field(message, |number, wire| {
        match (number, wire) {
            (1, WireValue::Varint(bits)) => timestamp = bits.cast_signed(),
            (2, WireValue::Varint(bits)) => state = Some(bits.cast_signed() as f64),
            (3, WireValue::Bytes(bytes)) => name = Some(decode_string(bytes)?),
            (4, WireValue::Bytes(message)) => code = Some(decode_status(message)?),
            _ => {}
        }
        Ok(())
    })?;
    points.append_point(timestamp, state, name, code);
    Ok(())
}

fn decode_bucket(message: &[u8]) -> Decoded<Bucket> {
    let mut bucket = Bucket { timestamp: 0, values: Default::default() };
    for_each_field(message, |number, wire| {
        match (number.checked_sub(FIRST_AGGREGATE_FIELD), wire) {
            (None, WireValue::Varint(bits)) => bucket.timestamp = bits.cast_signed(),
            (Some(index), WireValue::Double(value)) if index < bucket.values.len() as u64 => {
                bucket.values[index as usize] = value;
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(bucket)
}

fn decode_status(message: &[u8]) -> Decoded<Status<'_>> {
    let mut status = Status { code: 0, symbol: "" };
    for_each_field(message, |number, wire| {
        match (number, wire) {
            (1, WireValue::Varint(bits)) => status.code = bits.cast_signed(),
            (2, WireValue::Bytes(bytes)) => status.symbol = decode_string(bytes)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(status)
}

fn decode_instance_id(message: &[u8]) -> Decoded<InstanceId> {
    let mut components = [""; 2];
    for_each_field(message, |number, wire| {
        if let (1 | 2, WireValue::Bytes(bytes)) = (number, wire) {
            components[number as usize - 1] = decode_string(bytes)?;
        }
        Ok(())
    })?;
    Ok(InstanceId::new(components[0], components[1]))
}

fn decode_string(bytes: &[u8]) -> Decoded<&str> {
    str::from_utf8(bytes).map_err(|_| Malformed)
}

/// Reads a message that is a list: all of CDF's keep their entries in field 1.
fn for_each_entry<'a>(message: &'a [u8], mut read: impl FnMut(&'a [u8]) -> Decoded<()>) -> Decoded<()> {
    for_each_field(message, |number, wire| match (number, wire) {
        (1, WireValue::Bytes(entry)) => read(entry),
        _ => Ok(()),
    })
}

#[inline(always)]
fn read_varint(rest: &mut &[u8]) -> Decoded<u64> {
    // Keys and lengths, three of a point's four numbers, are one byte. They should not cost a call.
    match **rest {
        [byte @ ..0x80, ref after @ ..] => {
            *rest = after;
            Ok(byte.into())
        }
        _ => {
            // A copy keeps the caller's slice in registers.
            let mut after = *rest;
            let number = decode_varint(&mut after).map_err(|_| Malformed);
            *rest = after;
            number
        }
    }
}

#[inline(always)]
fn for_each_field<'a>(
    mut rest: &'a [u8],
    mut read: impl FnMut(u64, WireValue<'a>) -> Decoded<()>,
) -> Decoded<()> {
    while !rest.is_empty() {
        let key = read_varint(&mut rest)?;
        let wire = match key & 7 {
            0 => WireValue::Varint(read_varint(&mut rest)?),
            1 => {
                let (bytes, after) = rest.split_first_chunk().ok_or(Malformed)?;
                rest = after;
                WireValue::Double(f64::from_le_bytes(*bytes))
            }
            2 => {
                let length = usize::try_from(read_varint(&mut rest)?).map_err(|_| Malformed)?;
                WireValue::Bytes(rest.split_off(..length).ok_or(Malformed)?)
            }
            5 => rest.split_off(..4).map(|_| WireValue::Float).ok_or(Malformed)?,
            _ => return Err(Malformed),
        };
        if key >> 3 == 0 {
            return Err(Malformed);
        }
        read(key >> 3, wire)?;
    }
    Ok(())
}
