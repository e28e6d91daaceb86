//! `/raw`: databases, tables, rows and parallel cursors.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use super::{ApiError, ApiRequest, ApiResponse, ApiResult, Endpoint, close_bracket, cursor, write_member};
use crate::project::{RawRow, RawTable};

const DEFAULT_LIMIT: i64 = 25;
const MAX_LIST_LIMIT: i64 = 1000;
const MAX_ROW_LIMIT: i64 = 10_000;
const MAX_CURSOR_COUNT: i64 = 10_000;
const TIME_PARAMETERS: [&str; 2] = ["minLastUpdatedTime", "maxLastUpdatedTime"];

/// The rows that a cursor has yet to return.
#[derive(Clone, Copy)]
struct RowRange {
    start: usize,
    end: usize,
    /// Exclusive.
    min_time_ms: i64,
    /// Inclusive.
    max_time_ms: i64,
}

/// Returns the endpoint for a `GET` of `path`, if it is one of RAW's.
pub fn route_request(path: &str) -> Option<Endpoint> {
    Some(match path.split('/').collect::<Vec<_>>()[1..] {
        ["raw", "dbs"] => list_databases,
        ["raw", "dbs", _, "tables"] => list_tables,
        ["raw", "dbs", _, "tables", _, "cursors"] => list_cursors,
        ["raw", "dbs", _, "tables", _, "rows"] => list_rows,
        ["raw", "dbs", _, "tables", _, "rows", _] => get_row,
        _ => return None,
    })
}

fn list_databases(request: &ApiRequest) -> ApiResult {
    list_names(request, request.service.project.raw.keys().collect())
}

fn list_tables(request: &ApiRequest) -> ApiResult {
    list_names(request, find_database(request)?.keys().collect())
}

fn list_names(request: &ApiRequest, names: Vec<&String>) -> ApiResult {
    reject_unknown_parameters(request, &["limit", "cursor"])?;
    let limit = parse_integer(request, "limit", 1..=MAX_LIST_LIMIT)?.unwrap_or(DEFAULT_LIMIT) as usize;
    let cursor = request.query.get("cursor").map(String::as_str);
    let start = (cursor::decode_cursor(request.path, cursor)?.unwrap_or(0) as usize).min(names.len());
    let available_count = names.len() - start;
    let size = request.get_page_size(available_count.min(limit));
    let items: Json = names[start..start + size].iter().map(|name| json!({"name": name})).collect();
    let mut body = json!({"items": items});
    if request.has_cursor(size, available_count, limit) {
        body["nextCursor"] = cursor::encode_cursor(request.path, (start + size) as i64).into();
    }
    Ok(ApiResponse::from_json(&body))
}

fn list_cursors(request: &ApiRequest) -> ApiResult {
    reject_unknown_parameters(request, &[&TIME_PARAMETERS[..], &["numberOfCursors"]].concat())?;
    let row_count = find_table(request)?.rows.len();
    let count = parse_integer(request, "numberOfCursors", 1..=MAX_CURSOR_COUNT)?.unwrap_or(10) as usize;
    let all_rows = RowRange::from_time_bounds(request)?;
    let overlap = usize::from(request.service.options.violation == Some("raw_cursor_partition"));
    let encode_part = |index: usize| {
        let end = if index + 1 == count { all_rows.end } else { row_count * (index + 1) / count + overlap };
        RowRange { start: row_count * index / count, end, ..all_rows }.encode_cursor(request)
    };
    Ok(ApiResponse::from_json(&json!({"items": (0..count).map(encode_part).collect::<Json>()})))
}

fn list_rows(request: &ApiRequest) -> ApiResult {
    reject_unknown_parameters(request, &[&TIME_PARAMETERS[..], &["limit", "cursor", "columns"]].concat())?;
    let options = &request.service.options;
    let table = find_table(request)?;
    let limit = parse_integer(request, "limit", 1..=MAX_ROW_LIMIT)?.unwrap_or(DEFAULT_LIMIT) as usize;
    if options.time_out_above.is_some_and(|max_limit| limit > max_limit) {
        return Err(ApiError::timed_out());
    }
    let range = match request.query.get("cursor") {
        Some(cursor) => RowRange::decode_cursor(request, cursor)?,
        None => RowRange::from_time_bounds(request)?,
    };
    // Cognite's Python SDK sends an empty `columns` for all columns. A comma selects none.
    let projection = request.query.get("columns").filter(|names| !names.is_empty());
    let names: Option<Vec<&str>> =
        projection.map(|names| names.split(',').filter(|name| !name.is_empty()).collect());
    let drops_empty_rows =
        options.behaviour.raw_projection_drops_rows && names.as_ref().is_some_and(|names| !names.is_empty());
    let mut matches = (table.rows.iter().enumerate().take(range.end).skip(range.start))
        .filter(|(_, row)| {
            range.min_time_ms < row.last_updated_ms && row.last_updated_ms <= range.max_time_ms
        })
        .map(|(index, row)| (index, row, names.as_ref().map(|names| project_columns(row, names))))
        .filter(|(.., projected)| !drops_empty_rows || projected.as_deref() != Some("{}"))
        .peekable();
    let page: Vec<_> = matches.by_ref().take(limit).collect();
    let available_count = page.len() + usize::from(matches.peek().is_some());
    let size = request.get_page_size(page.len());

    let mut response = ApiResponse { body: b"{\"items\":[".to_vec(), ..ApiResponse::default() };
    for (_, row, projected) in &page[..size] {
        write_row(row, projected.as_deref().unwrap_or(&row.columns), &mut response);
        response.body.push(b',');
    }
    close_bracket(&mut response.body, b']');
    response.body.push(b',');
    if request.has_cursor(size, available_count, limit) {
        let start = page[..size].last().map_or(range.start, |(index, ..)| index + 1);
        write_member("nextCursor", &RowRange { start, ..range }.encode_cursor(request), &mut response.body);
    } else if options.behaviour.explicit_nulls {
        write_member("nextCursor", &Json::Null, &mut response.body);
    }
    close_bracket(&mut response.body, b'}');
    Ok(response)
}

fn get_row(request: &ApiRequest) -> ApiResult {
    reject_unknown_parameters(request, &[])?;
    let key = decode_segment(request, 7);
    let row = find_table(request)?.find_row(&key);
    let row = row.filter(|_| request.service.options.violation != Some("raw_key_lookup"));
    let row = row.ok_or_else(|| ApiError::new(404, "Not found"))?;
    let mut response = ApiResponse::default();
    write_row(row, &row.columns, &mut response);
    Ok(response)
}

fn project_columns(row: &RawRow, names: &[&str]) -> String {
    if names.is_empty() {
        return "{}".to_owned();
    }
    let mut columns: BTreeMap<String, &RawValue> = serde_json::from_str(&row.columns).unwrap_or_default();
    columns.retain(|name, _| names.contains(&name.as_str()));
    serde_json::to_string(&columns).unwrap_or_default()
}

fn write_row(row: &RawRow, columns: &str, response: &mut ApiResponse) {
    response.counts.rows += 1;
    response.counts.item_rows += 1;
    // Each member has one `":`. Nested members count too, which is close enough for a latency model.
    response.counts.values += columns.as_bytes().windows(2).filter(|pair| pair == b"\":").count() as u64;
    let out = &mut response.body;
    out.push(b'{');
    write_member("key", &*row.key, out);
    out.extend_from_slice(b"\"columns\":");
    out.extend_from_slice(columns.as_bytes());
    out.push(b',');
    write_member("lastUpdatedTime", &row.last_updated_ms, out);
    close_bracket(out, b'}');
}

impl RowRange {
    fn from_time_bounds(request: &ApiRequest) -> ApiResult<Self> {
        let [min, max] = TIME_PARAMETERS.map(|name| parse_integer(request, name, 0..=i64::MAX));
        let shift_ms = i64::from(request.service.options.violation == Some("raw_time_bounds"));
        let max_time_ms = max?.unwrap_or(i64::MAX) - shift_ms;
        Ok(Self { start: 0, end: usize::MAX, min_time_ms: min?.unwrap_or(-1), max_time_ms })
    }

    fn encode_cursor(mut self, request: &ApiRequest) -> String {
        if request.service.options.behaviour.raw_cursors_forget_time_bounds {
            (self.min_time_ms, self.max_time_ms) = (-1, i64::MAX);
        }
        let bounds = format!("{}+{}+{}", self.end, self.min_time_ms, self.max_time_ms);
        format!("{bounds}/{}", cursor::encode_cursor(&format_cursor_key(request, &bounds), self.start as i64))
    }

    fn decode_cursor(request: &ApiRequest, cursor: &str) -> ApiResult<Self> {
        let (bounds, position) = cursor.split_once('/').unwrap_or_default();
        let start = cursor::decode_cursor(&format_cursor_key(request, bounds), Some(position))?;
        // The checksum covers the bounds, so they are well-formed.
        let mut bounds = bounds.split('+');
        let mut next_bound = || bounds.next().unwrap_or_default();
        Ok(Self {
            start: start.unwrap_or(0) as usize,
            end: next_bound().parse().unwrap_or_default(),
            min_time_ms: next_bound().parse().unwrap_or_default(),
            max_time_ms: next_bound().parse().unwrap_or_default(),
        })
    }
}

fn format_cursor_key(request: &ApiRequest, bounds: &str) -> String {
    format!("{:?} {bounds}", [decode_segment(request, 3), decode_segment(request, 5)])
}

/// Returns the path segment at `index`, where `raw` is at 1.
fn decode_segment(request: &ApiRequest, index: usize) -> String {
    percent_decode_str(request.path.split('/').nth(index).unwrap_or_default())
        .decode_utf8_lossy()
        .into_owned()
}

fn find_database<'a>(request: &ApiRequest<'a>) -> ApiResult<&'a BTreeMap<String, Arc<RawTable>>> {
    let name = decode_segment(request, 3);
    request.service.project.raw.get(&name).ok_or_else(|| build_missing_error(request, "databases", &name))
}

fn find_table<'a>(request: &ApiRequest<'a>) -> ApiResult<&'a Arc<RawTable>> {
    let name = decode_segment(request, 5);
    find_database(request)?.get(&name).ok_or_else(|| build_missing_error(request, "tables", &name))
}

fn build_missing_error(request: &ApiRequest, kind: &str, name: &str) -> ApiError {
    let status = if request.service.options.behaviour.raw_missing_tables_refused { 400 } else { 404 };
    let error = ApiError::new(status, format!("Following {kind} not found: {name}"));
    ApiError { missing: vec![json!({"name": name})], ..error }
}

fn reject_unknown_parameters(request: &ApiRequest, known_names: &[&str]) -> ApiResult<()> {
    match request.query.keys().find(|name| !known_names.contains(&name.as_str())) {
        Some(name) => Err(ApiError::bad_request(format!("Unexpected parameter - {name}"))),
        None => Ok(()),
    }
}

fn parse_integer(request: &ApiRequest, name: &str, range: RangeInclusive<i64>) -> ApiResult<Option<i64>> {
    let parse_value = |text: &String| {
        text.parse().ok().filter(|value| range.contains(value)).ok_or_else(|| {
            ApiError::bad_request(format!(
                "Expected an integer from {} to {} - {name}",
                range.start(),
                range.end()
            ))
        })
    };
    request.query.get(name).map(parse_value).transpose()
}
