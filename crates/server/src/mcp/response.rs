//! JSON responses within the row and byte limits.

use serde_json::{Map, Value};

use crate::error::{SqlError, SqlResult, code};

/// Space for the keys that follow a list: its count, the truncation and its hint.
const RESERVED_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct ResponseLimits {
    pub max_row_count: usize,
    pub max_bytes: usize,
}

/// A list of JSON values. They are kept as text, because parsing would round a decimal to a double.
pub(super) struct BoundedList {
    limits: ResponseLimits,
    items: Vec<String>,
    byte_count: usize,
    is_truncated: bool,
}

impl BoundedList {
    pub fn new(limits: ResponseLimits) -> Self {
        Self { limits, items: Vec::new(), byte_count: 0, is_truncated: false }
    }

    /// Builds a list of metadata, to which only the byte limit applies.
    pub fn from_values(values: impl IntoIterator<Item = Value>, limits: ResponseLimits) -> Self {
        let mut list = Self::new(ResponseLimits { max_row_count: usize::MAX, ..limits });
        _ = values.into_iter().all(|value| list.try_push(value.to_string()));
        list
    }

    /// Appends `json`, or marks the list as truncated and returns false if it exceeds a limit.
    pub fn try_push(&mut self, json: String) -> bool {
        let byte_count = self.byte_count + json.len() + 1;
        self.is_truncated |=
            self.items.len() == self.limits.max_row_count || byte_count > self.limits.max_bytes;
        if !self.is_truncated {
            self.byte_count = byte_count;
            self.items.push(json);
        }
        !self.is_truncated
    }

    /// Returns the object `fields` with this list under `key`, and the number of items in it. If items are missing,
    /// the object has `truncated`, and a hint that ends with `remedy`.
    pub fn into_response(mut self, fields: Value, key: &str, remedy: &str) -> SqlResult<(String, usize)> {
        let Value::Object(mut fields) = omit_empty_values(fields) else {
            return Err(SqlError::internal_error("the fields of a response are not an object"));
        };
        let ResponseLimits { max_row_count, max_bytes } = self.limits;
        let fixed_bytes = Value::from(fields.clone()).to_string().len() + RESERVED_BYTES;
        while fixed_bytes + self.byte_count > max_bytes {
            let item = self.items.pop().ok_or_else(|| {
                SqlError::new(
                    code::LIMIT_EXCEEDED,
                    format!("the response exceeds the limit of {max_bytes} bytes"),
                )
                .with_hint(remedy)
            })?;
            (self.byte_count, self.is_truncated) = (self.byte_count - item.len() - 1, true);
        }
        fields.insert("count".to_owned(), self.items.len().into());
        if self.is_truncated {
            let limit = if self.items.len() == max_row_count {
                format!("{max_row_count} rows")
            } else {
                format!("{max_bytes} bytes")
            };
            fields.insert("truncated".to_owned(), true.into());
            fields.insert(
                "hint".to_owned(),
                format!("the result exceeds the limit of {limit}; {remedy}").into(),
            );
        }
        let mut text = Value::from(fields).to_string();
        text.pop();
        Ok((format!("{text},\"{key}\":[{}]}}", self.items.join(",")), self.items.len()))
    }
}

/// Removes the keys of an object whose value is null or an empty array.
pub(super) fn omit_empty_values(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        Map::retain(fields, |_, value| {
            !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
        });
    }
    object
}

/// Formats `error` with its hint. A message can quote a value of any length.
pub(super) fn format_error(error: &SqlError, limits: ResponseLimits) -> String {
    let truncate = |text: &str| text[..text.floor_char_boundary(limits.max_bytes / 3)].to_owned();
    let hint = error.hint.as_deref().map(|hint| format!("\nhint: {}", truncate(hint)));
    format!("error: {}{}", truncate(&error.message), hint.unwrap_or_default())
}
