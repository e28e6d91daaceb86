//! `/sync`: the change feed of instances.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::filter::FilterParser;
use super::filter_evaluation::{self, Filter, Row};
use super::instances::{MAX_SORT_KEYS, Page, parse_expression, serve_result_sets};
use super::request_body::RequestObject;
use super::sort::Sort;
use super::{ApiError, ApiRequest, ApiResult, Service};
use crate::Fault;
use crate::store::{DAY_MS, InstanceKind, Origin};

const MAX_LIMIT: usize = 2000;
/// How long cursors and tombstones last.
const RETENTION_MS: i64 = 3 * DAY_MS;
const ALLOW_EXPIRED: &str = "allowExpiredCursorsAndAcceptMissedDeletes";

/// A position in the feed. Unlike a `/query` cursor it is valid under any filter.
#[derive(Serialize, Deserialize)]
struct SyncCursor {
    /// Changes at lower row addresses have been returned.
    next_address: i64,
    /// Tombstones at lower row addresses are skipped.
    first_tombstone_address: i64,
    /// During the first phase of `twoPhase`, the address of the last row returned, or -1.
    backfill_address: Option<i64>,
    /// Clients take two short pages in a row as the end of the feed, so injected ones never repeat.
    was_shortened: bool,
    issued_ms: i64,
    generation: i64,
}

/// The parsed filter of one result set.
struct Selection<'a> {
    service: &'a Service,
    kind: InstanceKind,
    filter: Filter,
    parser: FilterParser<'a>,
}

pub fn sync_instances(api_request: &ApiRequest) -> ApiResult {
    let mut response = serve_result_sets(api_request, ALLOW_EXPIRED, |name, set, cursor| {
        read_set(api_request, name, set, cursor)
    })?;
    response.counts.sync_items = std::mem::take(&mut response.counts.rows);
    Ok(response)
}

fn read_set(api_request: &ApiRequest, name: &str, json: &Json, cursor: Option<&str>) -> ApiResult<Page> {
    let service = api_request.service;
    let behaviour = &service.options.behaviour;
    let set = RequestObject::new(
        json,
        name,
        &["nodes", "edges", "limit", "mode", "backfillSort", "skipAlreadyDeleted"],
    )?;
    let (kind, filter) = parse_expression(&set, json)?;
    let limit = set.get_integer("limit", 1..=MAX_LIMIT)?.unwrap_or(100);
    let mode = set.get_choice("mode", &["onePhase", "twoPhase", "noBackfill"])?;
    let sort = Sort::parse_keys(service, kind, set.get_list("backfillSort", 0..=MAX_SORT_KEYS)?)?;
    if !sort.is_default() && (mode != "twoPhase" || !sort.is_indexed()) {
        return Err(
            set.build_field_error("Expected the mode twoPhase and a cursorable index", "backfillSort")
        );
    }
    let mut parser = FilterParser::for_sync(service, kind, api_request.body.get("parameters"));
    let selection = Selection { service, kind, filter: parser.parse_filter(filter)?, parser };

    let head_address = (service.project.tables.len() as i64) << 32;
    let skips_deleted = set.get_bool("skipAlreadyDeleted")? != Some(false);
    let mut cursor = match cursor {
        Some(cursor) => decode_cursor(api_request, cursor)?,
        None => SyncCursor {
            next_address: if mode == "onePhase" { 0 } else { head_address },
            first_tombstone_address: if skips_deleted { head_address } else { 0 },
            backfill_address: (mode == "twoPhase").then_some(-1),
            was_shortened: false,
            issued_ms: 0,
            generation: 0,
        },
    };
    let mut rows;
    if let Some(last_address) = cursor.backfill_address {
        rows = selection.select_backfill(&sort, &cursor, last_address);
        rows.truncate(limit);
        cursor.backfill_address = rows.last().filter(|_| rows.len() == limit).map(|row| row.to_address());
    } else {
        rows = selection.select_changes(&cursor, cursor.next_address, limit);
        cursor.was_shortened = api_request.fault == Some(Fault::ShortPage) && !cursor.was_shortened;
        let size = if cursor.was_shortened { rows.len().min(limit).div_ceil(2) } else { limit };
        cursor.next_address = rows.get(size).map_or(head_address, |row| row.to_address());
        rows.truncate(size);
        if behaviour.sync_newest_first {
            rows.reverse();
        }
    }
    (cursor.issued_ms, cursor.generation) =
        (service.options.get_clock_ms(), service.project.cursor_generation);
    Ok(Page { rows, cursor: Some(URL_SAFE.encode(serde_json::to_vec(&cursor).unwrap_or_default())) })
}

fn decode_cursor(api_request: &ApiRequest, text: &str) -> ApiResult<SyncCursor> {
    let Service { project, options, .. } = api_request.service;
    let cursor: SyncCursor = (URL_SAFE.decode(text).ok())
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .filter(|cursor: &SyncCursor| {
            (0..=project.tables.len() as i64).contains(&(cursor.next_address >> 32))
        })
        .ok_or_else(|| ApiError::bad_request("Invalid cursor provided."))?;
    let is_expired = cursor.generation != project.cursor_generation
        || cursor.issued_ms.saturating_add(RETENTION_MS) < options.get_clock_ms();
    match is_expired && api_request.body[ALLOW_EXPIRED] != true {
        true if options.behaviour.expired_cursors_fail => Err(ApiError::new(500, "Internal server error")),
        true => Err(ApiError::bad_request("Cursor has expired. Try again with a new cursor.")),
        false => Ok(cursor),
    }
}

impl Selection<'_> {
    /// Returns the changes from `first_address` on, in the order of writing: more than `limit` if there are.
    fn select_changes(&self, cursor: &SyncCursor, first_address: i64, limit: usize) -> Vec<Row> {
        let Service { project, options, .. } = self.service;
        let mut rows = Vec::new();
        for (table_index, table) in project.tables.iter().enumerate().skip((first_address >> 32) as usize) {
            let is_reported = match table.origin {
                Origin::Upsert => true,
                Origin::Unreported => false,
                Origin::Delete => {
                    (table_index as i64) << 32 >= cursor.first_tombstone_address
                        && table.written_ms.is_some_and(|ms| ms + RETENTION_MS >= options.get_clock_ms())
                }
            };
            if table.kind != self.kind || !is_reported {
                continue;
            }
            // An index up to the table's own excludes rows that were never part of the write.
            let hides_version = |newer_index: usize| {
                newer_index <= table_index
                    || !(options.behaviour.sync_repeats_old_versions
                        || project.tables[newer_index].origin == Origin::Unreported)
            };
            let spaces = &self.parser.named_spaces;
            filter_evaluation::append_matches(
                self.service,
                table_index,
                &self.filter,
                spaces,
                hides_version,
                &mut rows,
            );
            rows.retain(|row| row.to_address() >= first_address);
            if rows.len() > limit {
                break;
            }
        }
        rows
    }

    /// Returns the rows that existed at the first request and follow `last_address` in the order `sort`.
    fn select_backfill(&self, sort: &Sort, cursor: &SyncCursor, last_address: i64) -> Vec<Row> {
        let mut rows = self.select_changes(cursor, 0, usize::MAX);
        let last_row = Row::from_address(&self.service.project, last_address);
        let compare = |a: Row, b: Row| sort.compare_rows(a, b).then(a.table.cmp(&b.table));
        rows.retain(|row| {
            row.to_address() < cursor.next_address && last_row.is_none_or(|last| compare(*row, last).is_gt())
        });
        rows.sort_by(|a, b| compare(*a, *b));
        rows
    }
}
