//! What the two kinds of filter share: predicates on items, and comparisons of JSON values.

use std::cmp::Ordering;

use serde_json::Value as Json;

use crate::api::{ApiError, ApiResult};
use crate::{Behaviour, Resource};

const MAX_ID: i64 = (1 << 53) - 1;
/// The index of event metadata has only this many characters of a key or a value.
const INDEXED_METADATA_CHARS: usize = 256;

pub type Predicate<'a> = Box<dyn Fn(&Json) -> bool + 'a>;

/// Compares two numbers, two strings or two booleans.
pub fn compare_values(left: &Json, right: &Json) -> Option<Ordering> {
    match (left, right) {
        (Json::String(left), Json::String(right)) => Some(left.cmp(right)),
        (Json::Bool(left), Json::Bool(right)) => Some(left.cmp(right)),
        _ => match (left.as_i64(), right.as_i64()) {
            (Some(left), Some(right)) => Some(left.cmp(&right)),
            _ => left.as_f64()?.partial_cmp(&right.as_f64()?),
        },
    }
}

/// Returns whether `stored` is `literal`, or is a list that contains it. A label counts as its external id.
pub fn has_value(stored: &Json, literal: &Json, ignores_case: bool) -> bool {
    match (stored, literal) {
        (Json::Array(items), _) => items.iter().any(|item| has_value(item, literal, ignores_case)),
        (Json::Object(label), _) => label.get("externalId") == Some(literal),
        (Json::String(stored), Json::String(literal)) if ignores_case => {
            stored.to_lowercase() == literal.to_lowercase()
        }
        _ => compare_values(stored, literal) == Some(Ordering::Equal),
    }
}

/// Returns whether filters on the metadata of `resource` ignore letter case.
pub fn ignores_metadata_case(resource: Resource, behaviour: &Behaviour) -> bool {
    resource == Resource::Events || behaviour.classic_filters_ignore_case
}

/// Returns the values that a filter on the metadata key `key` sees in `item`.
pub fn list_metadata_values(item: &Json, key: &str, ignores_case: bool) -> Json {
    let entries = item["metadata"].as_object().into_iter().flatten();
    let matching =
        entries.filter(|(name, _)| *name == key || ignores_case && name.to_lowercase() == key.to_lowercase());
    let truncate = |value: &Json| {
        value.as_str().map(|text| text.chars().take(INDEXED_METADATA_CHARS).collect::<String>())
    };
    matching.filter_map(|(_, value)| truncate(value)).collect()
}

pub fn parse_id(json: &Json, path: &str) -> ApiResult<i64> {
    let id = json.as_i64().filter(|id| (1..=MAX_ID).contains(id));
    id.ok_or_else(|| ApiError::bad_request(format!("Expected an id from 1 to {MAX_ID}, not {json} - {path}")))
}

/// Returns the string `json`, which must not be longer than the field `name` may be.
pub fn parse_text<'a>(json: &'a Json, name: &str) -> ApiResult<&'a str> {
    let max_chars = match name {
        "type" | "subtype" => 64,
        "source" | "metadata" => 128,
        _ => 255,
    };
    let text = json.as_str().filter(|text| text.chars().count() <= max_chars && !text.contains('\0'));
    text.ok_or_else(|| {
        ApiError::bad_request(format!("Expected a string of at most {max_chars} characters - {name}"))
    })
}
