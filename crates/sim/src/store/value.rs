//! Property types, stored values and their JSON serialization.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::io::Write;
use std::sync::Arc;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use serde::Serialize;
use serde_json::Value as Json;

pub const DAY_MS: i64 = 86_400_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    /// `collated` is any collation but byte order.
    Text {
        collated: bool,
    },
    Boolean,
    Int32,
    Int64,
    Float32,
    Float64,
    Timestamp,
    Date,
    Json,
    Direct,
    Enum(Arc<[String]>),
    /// The classic external id of a time series, file or sequence.
    Reference,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Type {
    pub scalar: Scalar,
    pub list: bool,
}

/// Timestamps and dates are integers of epoch milliseconds.
#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(Box<str>),
    /// Space and external id.
    Node(Box<(Box<str>, Box<str>)>),
    List(Box<[Value]>),
    /// JSON text, served as it is.
    Raw(Box<str>),
}

impl Type {
    /// Converts a value given to a builder. A value that does not match the type is served unchanged,
    /// so that tests can simulate a service that violates its own schema.
    pub fn parse_value(&self, json: Json) -> Value {
        match json {
            Json::Array(items) if self.list => {
                Value::List(items.into_iter().map(|item| self.scalar.parse_value(item)).collect())
            }
            Json::Null => Value::Null,
            json if self.list => Value::Raw(json.to_string().into()),
            json => self.scalar.parse_value(json),
        }
    }
}

impl Scalar {
    fn parse_value(&self, json: Json) -> Value {
        let time = |ms| DateTime::from_timestamp_millis(ms).map(|_| Value::Integer(ms));
        let stored = match (self, &json) {
            (_, Json::Null) => Some(Value::Null),
            (Self::Text { .. } | Self::Enum(_) | Self::Reference, Json::String(text)) => {
                Some(Value::new_string(text))
            }
            (Self::Boolean, _) => json.as_bool().map(Value::Boolean),
            (Self::Timestamp, Json::String(text)) => parse_timestamp(text).map(Value::Integer),
            (Self::Date, Json::String(text)) => parse_date(text).map(Value::Integer),
            (Self::Int32 | Self::Int64, _) => json.as_i64().map(Value::Integer),
            (Self::Timestamp, _) => json.as_i64().and_then(time),
            (Self::Date, _) => json.as_i64().and_then(|days| days.checked_mul(DAY_MS)).and_then(time),
            (Self::Float32, _) => json
                .as_f64()
                .map(|number| f64::from(number as f32))
                .filter(|number| number.is_finite())
                .map(Value::Float),
            (Self::Float64, _) => json.as_f64().map(Value::Float),
            (Self::Direct, Json::String(text)) => {
                text.split_once(':').map(|(space, id)| Value::new_node(space, id))
            }
            (Self::Direct, _) => json["space"]
                .as_str()
                .zip(json["externalId"].as_str())
                .map(|(space, id)| Value::new_node(space, id)),
            _ => None,
        };
        stored.unwrap_or_else(|| Value::Raw(json.to_string().into()))
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Int32 | Self::Int64)
    }

    pub fn is_number(&self) -> bool {
        self.is_integer() || matches!(self, Self::Float32 | Self::Float64)
    }
}

impl Value {
    pub fn new_string(text: &str) -> Self {
        Self::Text(text.into())
    }

    pub fn new_node(space: &str, external_id: &str) -> Self {
        Self::Node(Box::new((space.into(), external_id.into())))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    /// The items of a list, a scalar alone, or nothing for a null.
    pub fn as_items(&self) -> &[Value] {
        match self {
            Self::Null => &[],
            Self::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn serialize_json(&self, scalar: &Scalar, alternate_format: bool, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Boolean(flag) => write_json(flag, out),
            Self::Integer(ms) if matches!(scalar, Scalar::Timestamp | Scalar::Date) => {
                write_time(*ms, scalar, alternate_format, out);
            }
            Self::Integer(number) => {
                out.extend_from_slice(number.format_into(&mut core::fmt::NumBuffer::new()).as_bytes())
            }
            Self::Float(number) => {
                let mut buffer = ryu::Buffer::new();
                let text = match scalar {
                    Scalar::Float32 => buffer.format(*number as f32),
                    _ => buffer.format(*number),
                };
                out.extend_from_slice(
                    text.strip_suffix(".0").filter(|_| alternate_format).unwrap_or(text).as_bytes(),
                );
            }
            Self::Text(text) => write_json(text, out),
            Self::Node(node) => {
                out.extend_from_slice(b"{\"space\":");
                write_json(&node.0, out);
                out.extend_from_slice(b",\"externalId\":");
                write_json(&node.1, out);
                out.push(b'}');
            }
            Self::List(items) => {
                out.push(b'[');
                for (number, item) in items.iter().enumerate() {
                    if number > 0 {
                        out.push(b',');
                    }
                    item.serialize_json(scalar, alternate_format, out);
                }
                out.push(b']');
            }
            Self::Raw(json) => out.extend_from_slice(json.as_bytes()),
        }
    }

    fn get_variant_rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Boolean(_) => 1,
            Self::Integer(_) => 2,
            Self::Float(_) => 3,
            Self::Text(_) => 4,
            Self::Node(_) => 5,
            Self::List(_) => 6,
            Self::Raw(_) => 7,
        }
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) | (Self::Raw(a), Self::Raw(b)) => a.cmp(b),
            (Self::Integer(a), Self::Integer(b)) => a.cmp(b),
            // Adding 0.0 normalizes -0.0.
            (Self::Float(a), Self::Float(b)) => (a + 0.0).total_cmp(&(b + 0.0)),
            (Self::Boolean(a), Self::Boolean(b)) => a.cmp(b),
            (Self::Node(a), Self::Node(b)) => a.cmp(b),
            (Self::List(a), Self::List(b)) => a.cmp(b),
            _ => self.get_variant_rank().cmp(&other.get_variant_rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => {}
            Self::Boolean(flag) => flag.hash(state),
            Self::Integer(number) => number.hash(state),
            Self::Float(number) => (number + 0.0).to_bits().hash(state),
            Self::Text(text) | Self::Raw(text) => text.hash(state),
            Self::Node(node) => node.hash(state),
            Self::List(items) => items.hash(state),
        }
    }
}

pub fn write_json(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    // Writing plain data to memory cannot fail.
    let _ = serde_json::to_writer(out, value);
}

fn write_time(ms: i64, scalar: &Scalar, padded: bool, out: &mut Vec<u8>) {
    let time = DateTime::from_timestamp_millis(ms).unwrap_or_default().naive_utc();
    let _ = write!(out, "\"{:04}-{:02}-{:02}", time.year(), time.month(), time.day());
    if *scalar == Scalar::Timestamp {
        let fraction = format!(".{:03}", ms.rem_euclid(1000));
        let fraction = if padded { &fraction } else { fraction.trim_end_matches('0').trim_end_matches('.') };
        let _ = write!(out, "T{:02}:{:02}:{:02}{fraction}+00:00", time.hour(), time.minute(), time.second());
    }
    out.push(b'"');
}

pub fn parse_date(text: &str) -> Option<i64> {
    let date = NaiveDate::parse_from_str(text, "%Y-%m-%d")
        .ok()
        .filter(|date| text.len() == 10 && date.year() > 0)?;
    Some(date.and_time(NaiveTime::MIN).and_utc().timestamp_millis())
}

/// Reads `YYYY-MM-DDTHH:MM:SS`, with at most three decimals and an optional offset.
pub fn parse_timestamp(text: &str) -> Option<i64> {
    parse_date(text.get(..10)?)?;
    let decimals =
        text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
    if decimals > 3 || text.contains(' ') {
        return None;
    }
    DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M:%S%.f%#z")
        .map(|time| time.timestamp_millis())
        .or_else(|_| {
            NaiveDateTime::parse_from_str(text, "%Y-%m-%dT%H:%M:%S%.f")
                .map(|time| time.and_utc().timestamp_millis())
        })
        .ok()
}
