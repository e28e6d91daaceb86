//! `/sequences/data/list`.

use serde_json::{Value as Json, json};

use super::comparison::parse_id;
use crate::Resource;
use crate::api::request_body::RequestObject;
use crate::api::{ApiError, ApiRequest, ApiResponse, ApiResult, cursor};
use crate::project::Content;

const MAX_ROWS: usize = 10_000;
const MAX_COLUMNS: usize = 400;

pub fn list_rows(api_request: &ApiRequest) -> ApiResult {
    let fields = ["id", "externalId", "start", "end", "limit", "cursor", "columns"];
    let request = RequestObject::new(api_request.body, "", &fields)?;
    let sequences = api_request.service.project.classic.get_collection(Resource::Sequences);
    let sequence = match request.get_field("id") {
        Some(id) => sequences.find_by_id(parse_id(id, "id")?),
        None => sequences.find_by_external_id(request.require_string("externalId")?),
    };
    let sequence = sequence.ok_or_else(|| ApiError::bad_request("Sequence not found"))?;
    let all_columns = sequence.as_json()["columns"].as_array().map_or(&[][..], Vec::as_slice);
    let names =
        request.get_strings("columns", usize::from(request.get_field("columns").is_some())..=MAX_COLUMNS)?;
    let find_column = |name: &&str| {
        let index = all_columns.iter().position(|column| column["externalId"] == *name);
        index.ok_or_else(|| request.build_field_error(&format!("Unknown column '{name}'"), "columns"))
    };
    let mut indexes: Vec<usize> = names.iter().map(find_column).collect::<ApiResult<_>>()?;
    if indexes.is_empty() {
        indexes.extend(0..all_columns.len());
    }
    let behaviour = &api_request.service.options.behaviour;
    if behaviour.sequence_columns_reordered {
        indexes.reverse();
    }
    let get_bound =
        |name| request.get_integer(name, 0..=i64::MAX as usize).map(|bound| bound.map(|bound| bound as i64));
    let (start, end) = (get_bound("start")?.unwrap_or(0), get_bound("end")?);
    if end.is_some_and(|end| end <= start) {
        return Err(ApiError::bad_request("end must be greater than start"));
    }
    let limit = request.get_integer("limit", 1..=MAX_ROWS)?.unwrap_or(100);
    let request_key = format!("sequence {} {start} {end:?} {indexes:?}", sequence.id);
    let start = cursor::decode_cursor(&request_key, request.get_string("cursor")?)?.unwrap_or(start);
    let remaining: Vec<_> = match &sequence.content {
        Content::Rows(rows) => rows
            .range(start..)
            .take_while(|(number, _)| end.is_none_or(|end| **number < end))
            .take(limit + 1)
            .collect(),
        _ => Vec::new(),
    };
    let page = &remaining[..api_request.get_page_size(remaining.len().min(limit))];
    let describe_column = |index: &usize| json!({"externalId": all_columns[*index]["externalId"], "valueType": all_columns[*index]["valueType"]});
    let rows = page.iter().map(|(number, values)| {
        json!({"rowNumber": number, "values": indexes.iter().map(|index| values.get(*index)).collect::<Vec<_>>()})
    });
    let mut body = json!({
        "id": sequence.id,
        "columns": indexes.iter().map(describe_column).collect::<Json>(),
        "rows": rows.collect::<Json>(),
    });
    if let Some(external_id) = sequence.as_json().get("externalId") {
        body["externalId"] = external_id.clone();
    }
    if api_request.has_cursor(page.len(), remaining.len(), limit) {
        let next_number = page.last().map_or(start, |(number, _)| number.saturating_add(1));
        body["nextCursor"] = cursor::encode_cursor(&request_key, next_number).into();
    }
    let mut response = ApiResponse::from_json(&body);
    response.counts.rows = page.len() as u64;
    response.counts.values = (page.len() * indexes.len()) as u64;
    Ok(response)
}
