//! Parses PostgreSQL's text forms of arrays and `bytea`.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, StringArray, StringBuilder};

/// Parses hexadecimal digits. White space may separate the pairs.
pub(crate) fn parse_hex(digits: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(digits.len() / 2);
    for word in digits.split_ascii_whitespace() {
        let (pairs, []) = word.as_bytes().as_chunks::<2>() else { return None };
        for [high, low] in pairs {
            bytes.push((char::from(*high).to_digit(16)? * 16 + char::from(*low).to_digit(16)?) as u8);
        }
    }
    Some(bytes)
}

/// Parses bytes in which `\\` is a backslash and `\ooo` is an octal value.
pub(crate) fn parse_escaped_bytes(text: &str) -> Option<Vec<u8>> {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::with_capacity(text.len()));
    while !rest.is_empty() {
        let (byte, length) = match rest {
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            [b'\\', ..] => return None,
            _ => (rest[0], 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    Some(bytes)
}

pub(super) fn parse_bytes(text: &str) -> Option<Vec<u8>> {
    text.strip_prefix("\\x").map_or_else(|| parse_escaped_bytes(text), parse_hex)
}

pub(super) fn parse_lists(texts: &StringArray) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    lists.extend(texts.iter().map(|text| parse_list(text?)));
    Arc::new(lists.finish())
}

/// PostgreSQL's `{a,"b c",NULL}`, in one dimension.
fn parse_list(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let mut items = Vec::new();
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix('"') {
            let (mut item, mut characters) = (String::new(), quoted.chars());
            loop {
                match characters.next()? {
                    '"' => break,
                    '\\' => item.push(characters.next()?),
                    character => item.push(character),
                }
            }
            items.push(Some(item));
            rest = characters.as_str().trim_start();
        } else {
            let (item, after) = rest.split_at(rest.find([',', '{', '}', '"']).unwrap_or(rest.len()));
            let item = Some(item.trim()).filter(|item| !item.is_empty())?;
            items.push((!item.eq_ignore_ascii_case("null")).then(|| item.to_owned()));
            rest = after;
        }
        if !rest.is_empty() {
            rest = Some(rest.strip_prefix(',')?.trim_start()).filter(|rest| !rest.is_empty())?;
        }
    }
    Some(items)
}
