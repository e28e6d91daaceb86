//! JSON documents with the semantics of PostgreSQL's `jsonb`: exact numbers, and sorted, unique keys.

use std::fmt::{self, Write};

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

const MAX_DEPTH: usize = 256;
/// The digits that PostgreSQL's `numeric` allows before and after the decimal point.
const MAX_INTEGER_DIGITS: i64 = 131_072;
const MAX_FRACTION_DIGITS: i64 = 16_383;

#[derive(Clone, Debug)]
pub(crate) enum JsonValue {
    Null,
    Boolean(bool),
    /// In decimal notation without an exponent.
    Number(String),
    String(String),
    Array(Vec<JsonValue>),
    /// Sorted by the length of the key, then by its bytes.
    Object(Vec<(String, JsonValue)>),
}

/// Returns the JSON text of each element, or `None` if `json` is not an array.
pub(crate) fn split_json_array(json: &str) -> Option<Vec<&str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.into_iter().map(RawValue::get).collect())
}

/// Returns each key with the JSON text of its value, in order and with duplicates, or `None` if `json` is
/// not an object.
pub(crate) fn split_json_object(json: &str) -> Option<Vec<(String, &str)>> {
    struct MemberVisitor;

    impl<'a> Visitor<'a> for MemberVisitor {
        type Value = Vec<(String, &'a str)>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
                members.push((key, value.get()));
            }
            Ok(members)
        }
    }

    let mut deserializer = serde_json::Deserializer::from_str(json);
    let members = deserializer.deserialize_map(MemberVisitor).ok()?;
    deserializer.end().ok().map(|()| members)
}

/// Returns `json` without surrounding white space, or `None` if it is not valid JSON.
pub(crate) fn validate_json(json: &str) -> Option<&str> {
    serde_json::from_str::<&RawValue>(json).ok().map(RawValue::get)
}

pub(crate) fn quote_json(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Rewrites the JSON number `text` without an exponent. Trailing fractional zeros are kept.
fn expand_number(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.trim_start_matches('-');
    let (integer, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().ok()?);
    if scale > MAX_FRACTION_DIGITS || integer.len() as i64 - scale > MAX_INTEGER_DIGITS {
        return None;
    }
    let digits = format!("{integer}{fraction}{}", "0".repeat((-scale).max(0) as usize));
    let (digits, scale) = (digits.trim_start_matches('0'), scale.max(0) as usize);
    let sign = if mantissa.starts_with('-') && !digits.is_empty() { "-" } else { "" };
    let digits = "0".repeat((scale + 1).saturating_sub(digits.len())) + digits;
    let (integer, fraction) = digits.split_at(digits.len() - scale);
    Some(format!("{sign}{integer}{}{fraction}", if scale > 0 { "." } else { "" }))
}

impl JsonValue {
    /// Returns `None` if `json` is invalid, too deep, or has a number or a character that PostgreSQL rejects.
    pub fn parse(json: &str) -> Option<Self> {
        Self::parse_nested(validate_json(json)?, 0)
    }

    fn parse_nested(json: &str, depth: usize) -> Option<Self> {
        let parse_child = |child| Self::parse_nested(child, depth + 1);
        Some(match json.bytes().next().filter(|_| depth < MAX_DEPTH)? {
            b'n' => Self::Null,
            b't' => Self::Boolean(true),
            b'f' => Self::Boolean(false),
            b'"' => {
                Self::String(serde_json::from_str::<String>(json).ok().filter(|text| !text.contains('\0'))?)
            }
            b'[' => Self::Array(split_json_array(json)?.into_iter().map(parse_child).collect::<Option<_>>()?),
            b'{' => {
                let members = split_json_object(json)?.into_iter();
                Self::from_members(
                    members.map(|(key, value)| Some((key, parse_child(value)?))).collect::<Option<_>>()?,
                )
            }
            _ => Self::Number(expand_number(json)?),
        })
    }

    /// Builds an object. Of several members with one key, the last wins.
    pub fn from_members(mut members: Vec<(String, Self)>) -> Self {
        members.reverse();
        members.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
        members.dedup_by(|(a, _), (b, _)| a == b);
        Self::Object(members)
    }

    /// Returns bytes that compare as PostgreSQL compares `jsonb` values.
    pub fn to_sort_key(&self) -> Vec<u8> {
        let mut key = Vec::new();
        // An empty array at the top level is less than every other value.
        if !matches!(self, Self::Array(elements) if elements.is_empty()) {
            self.write_sort_key(&mut key);
        }
        key
    }

    fn write_sort_key(&self, key: &mut Vec<u8>) {
        let write_string = |text: &str, key: &mut Vec<u8>| key.extend(text.bytes().chain([0]));
        match self {
            Self::Null => key.push(0),
            Self::String(text) => {
                key.push(1);
                write_string(text, key);
            }
            Self::Number(text) => {
                let unsigned = text.trim_start_matches('-');
                let (integer, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
                let digits = integer.bytes().chain(fraction.trim_end_matches('0').bytes());
                let magnitude = (integer.len() as u32).to_be_bytes().into_iter().chain(digits).chain([0]);
                match text.starts_with('-') {
                    true => key.extend([2].into_iter().chain(magnitude.map(|byte| !byte))),
                    false => key.extend([3].into_iter().chain(magnitude)),
                }
            }
            Self::Boolean(value) => key.push(4 + u8::from(*value)),
            Self::Array(elements) => {
                key.extend([6].into_iter().chain((elements.len() as u32).to_be_bytes()));
                elements.iter().for_each(|element| element.write_sort_key(key));
            }
            Self::Object(members) => {
                key.extend([7].into_iter().chain((members.len() as u32).to_be_bytes()));
                for (name, value) in members {
                    write_string(name, key);
                    value.write_sort_key(key);
                }
            }
        }
    }

    /// Writes the value on one line, or with `indent` at that nesting level on several.
    fn write_to(&self, out: &mut fmt::Formatter<'_>, indent: Option<usize>) -> fmt::Result {
        let (children, [open, close]): (Vec<(Option<&String>, &Self)>, _) = match self {
            Self::Null => return out.write_str("null"),
            Self::Boolean(value) => return write!(out, "{value}"),
            Self::Number(text) => return out.write_str(text),
            Self::String(text) => return out.write_str(&quote_json(text)),
            Self::Array(elements) => (elements.iter().map(|value| (None, value)).collect(), ['[', ']']),
            Self::Object(members) => {
                (members.iter().map(|(key, value)| (Some(key), value)).collect(), ['{', '}'])
            }
        };
        let start_line = |level: usize| format!("\n{}", "    ".repeat(level));
        out.write_char(open)?;
        for (index, (key, value)) in children.into_iter().enumerate() {
            match indent {
                Some(level) => write!(out, "{}{}", if index > 0 { "," } else { "" }, start_line(level + 1))?,
                None if index > 0 => out.write_str(", ")?,
                None => {}
            }
            key.map(|key| write!(out, "{}: ", quote_json(key))).transpose()?;
            value.write_to(out, indent.map(|level| level + 1))?;
        }
        write!(out, "{}{close}", indent.map(start_line).unwrap_or_default())
    }
}

/// The normal form, or with `{:#}` the indented form of `jsonb_pretty`.
impl fmt::Display for JsonValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_to(formatter, formatter.alternate().then_some(0))
    }
}
