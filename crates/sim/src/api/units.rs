//! `/units`: the unit catalog.

use serde_json::json;

use super::{ApiRequest, ApiResponse, ApiResult};
use crate::datasets::UNITS;

pub fn list_units(_: &ApiRequest) -> ApiResult {
    Ok(ApiResponse::from_json(&json!({"items": UNITS.iter().map(|unit| unit.to_json()).collect::<Vec<_>>()})))
}
