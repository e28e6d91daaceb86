//! Opaque cursors, each valid only for the request that produced it.

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;

use super::{ApiError, ApiResult};

fn compute_checksum(request_key: &str, position: i64) -> u64 {
    let mut hasher = DefaultHasher::new();
    (request_key, position).hash(&mut hasher);
    hasher.finish()
}

/// `request_key` describes every request field that must stay the same from page to page.
pub fn encode_cursor(request_key: &str, position: i64) -> String {
    URL_SAFE.encode([compute_checksum(request_key, position).to_be_bytes(), position.to_be_bytes()].concat())
}

pub fn decode_cursor(request_key: &str, cursor: Option<&str>) -> ApiResult<Option<i64>> {
    let parse_position = |cursor| {
        let bytes = URL_SAFE.decode(cursor).ok()?;
        let (checksum, position) = bytes.split_first_chunk()?;
        let position = i64::from_be_bytes(position.try_into().ok()?);
        (u64::from_be_bytes(*checksum) == compute_checksum(request_key, position)).then_some(position)
    };
    let invalid = || ApiError::bad_request("Invalid cursor: it is malformed, or belongs to another request");
    cursor.map(|cursor| parse_position(cursor).ok_or_else(invalid)).transpose()
}
