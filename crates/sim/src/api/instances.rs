//! `/query`, `/list` and `/byids`.

use serde_json::{Map, Value as Json, json};

use super::filter::FilterParser;
use super::filter_evaluation::{self, Filter, Row};
use super::property_reference::PropertyReference;
use super::render::{Source, write_rows};
use super::request_body::{self, RequestObject};
use super::sort::Sort;
use super::{ApiError, ApiRequest, ApiResponse, ApiResult, close_bracket, cursor, write_member, write_name};
use crate::store::InstanceKind;

const MAX_QUERY_LIMIT: usize = 10_000;
const MAX_LIST_LIMIT: usize = 1000;
const MAX_RESULT_SETS: usize = 50;
const MAX_SOURCES: usize = 10;
pub const MAX_SORT_KEYS: usize = 5;

/// With `unindexed_sorts_time_out`, an unindexed sort of more instances than this is an HTTP 408.
const MAX_UNINDEXED_SORT_ROWS: usize = 5000;

/// The cursor position before the first row.
const NO_ROW: i64 = -1;

struct PageRequest<'a> {
    kind: InstanceKind,
    filter: Option<&'a Json>,
    parameters: Option<&'a Json>,
    /// The instances must be in all of these views.
    required_views: &'a [Source<'a>],
    sort: &'a [Json],
    limit: usize,
    cursor: Option<&'a str>,
}

pub struct Page {
    pub rows: Vec<Row>,
    pub cursor: Option<String>,
}

pub fn query_instances(api_request: &ApiRequest) -> ApiResult {
    serve_result_sets(api_request, "debug", |name, set, cursor| {
        let parameters = api_request.body.get("parameters");
        read_page(api_request, &PageRequest { cursor, parameters, ..parse_result_set(name, set)? })
    })
}

/// Serves `/query` or `/sync`. `read_set` takes a result set's name, definition and cursor.
pub fn serve_result_sets<'a>(
    api_request: &ApiRequest<'a>,
    endpoint_field: &str,
    read_set: impl Fn(&'a str, &'a Json, Option<&'a str>) -> ApiResult<Page>,
) -> ApiResult {
    let known_fields = ["with", "select", "cursors", "parameters", "includeTyping", "debug", endpoint_field];
    let request = RequestObject::new(api_request.body, "", &known_fields)?;
    let sets = request.get_entries("with", 1..=MAX_RESULT_SETS)?;
    let selects = request.get_entries("select", 1..=MAX_RESULT_SETS)?;
    let names: Vec<&str> = sets.iter().map(|(name, _)| name.as_str()).collect();
    if let Some((name, _)) = selects.iter().find(|(name, _)| !names.contains(&name.as_str())) {
        return Err(ApiError::bad_request(format!("Unknown result set '{name}'")));
    }
    let cursors = request
        .get_field("cursors")
        .map(|cursors| RequestObject::new(cursors, "cursors", &names))
        .transpose()?;

    let mut response = ApiResponse { body: b"{\"items\":{".to_vec(), ..ApiResponse::default() };
    let (mut next_cursors, mut typings) = (Map::new(), Map::new());
    for (name, set) in sets {
        let cursor = cursors.as_ref().map_or(Ok(None), |cursors| cursors.get_string(name))?;
        let page = read_set(name, set, cursor)?;
        let Some(select) = api_request.body["select"].get(name) else { continue };
        let select = RequestObject::new(select, "select", &["sources", "sort", "limit"])?
            .reject_unsupported(&["sort", "limit"])?;
        let sources = parse_sources(api_request, &select, &["source", "targetUnits", "properties"])?;
        write_name(name, &mut response.body);
        write_rows(api_request.service, &page.rows, &sources, &mut response);
        if page.cursor.is_some() || api_request.service.options.behaviour.explicit_nulls {
            next_cursors.insert(name.clone(), page.cursor.into());
        }
        typings.extend(build_typing(&request, &sources)?.map(|typing| (name.clone(), typing)));
    }
    close_bracket(&mut response.body, b'}');
    response.body.push(b',');
    write_member("nextCursor", &next_cursors, &mut response.body);
    Ok(finish_response(response, (!typings.is_empty()).then(|| typings.into())))
}

fn parse_result_set<'a>(name: &'a str, json: &'a Json) -> ApiResult<PageRequest<'a>> {
    let unsupported = ["union", "unionAll", "intersection", "except", "postSort"];
    let set =
        RequestObject::new(json, name, &[&["nodes", "edges", "limit", "sort"], &unsupported[..]].concat())?;
    let set = set.reject_unsupported(&unsupported)?;
    let (kind, filter) = parse_expression(&set, json)?;
    Ok(PageRequest {
        kind,
        filter,
        parameters: None,
        required_views: &[],
        sort: set.get_list("sort", 0..=MAX_SORT_KEYS)?,
        limit: set.get_integer("limit", 1..=MAX_QUERY_LIMIT)?.unwrap_or(100),
        cursor: None,
    })
}

/// Returns the instance kind and the filter of the result set `set`, whose JSON is `json`.
pub fn parse_expression<'a>(
    set: &RequestObject,
    json: &'a Json,
) -> ApiResult<(InstanceKind, Option<&'a Json>)> {
    let (kind, field_name, traversal): (_, _, &[&str]) =
        match (set.get_field("nodes"), set.get_field("edges")) {
            (Some(_), None) => (InstanceKind::Node, "nodes", &["from", "through"]),
            (None, Some(_)) => {
                (InstanceKind::Edge, "edges", &["from", "nodeFilter", "terminationFilter", "limitEach"])
            }
            _ => return Err(set.build_field_error("Expected exactly one of nodes and edges", "nodes")),
        };
    let kind_fields: &[&str] = if kind == InstanceKind::Edge { &["maxDistance"] } else { &[] };
    let expression = RequestObject::new(
        &json[field_name],
        field_name,
        &[&["filter", "chainTo", "direction"], kind_fields, traversal].concat(),
    )?;
    expression.get_choice("chainTo", &["destination", "source"])?;
    expression.get_choice("direction", &["inwards", "outwards"])?;
    Ok((kind, expression.reject_unsupported(traversal)?.get_field("filter")))
}

pub fn list_instances(api_request: &ApiRequest) -> ApiResult {
    let known_fields =
        ["instanceType", "sources", "filter", "sort", "limit", "cursor", "includeTyping", "debug"];
    let request = RequestObject::new(api_request.body, "", &known_fields)?;
    let sources = parse_sources(api_request, &request, &["source", "targetUnits"])?;
    let page_request = PageRequest {
        kind: request.get_instance_kind()?,
        filter: request.get_field("filter"),
        parameters: None,
        required_views: &sources,
        sort: request.get_list("sort", 0..=MAX_SORT_KEYS)?,
        limit: request.get_integer("limit", 1..=MAX_LIST_LIMIT)?.unwrap_or(MAX_LIST_LIMIT),
        cursor: request.get_string("cursor")?,
    };
    build_items_response(api_request, &request, &read_page(api_request, &page_request)?, &sources)
}

pub fn get_instances_by_ids(api_request: &ApiRequest) -> ApiResult {
    let request = RequestObject::new(api_request.body, "", &["items", "sources", "includeTyping"])?;
    let sources = parse_sources(api_request, &request, &["source", "targetUnits"])?;
    let (mut nodes, mut edges) = (Vec::new(), Vec::new());
    for item in request.get_list("items", 1..=MAX_LIST_LIMIT)? {
        let item = RequestObject::new(item, "items", &["instanceType", "space", "externalId"])?;
        item.require_field("instanceType")?;
        let ids = if item.get_instance_kind()? == InstanceKind::Node { &mut nodes } else { &mut edges };
        ids.push(item.get_instance_id()?);
    }
    let mut rows = Vec::new();
    for (kind, ids) in [(InstanceKind::Node, nodes), (InstanceKind::Edge, edges)] {
        let mut parser = FilterParser::new(api_request.service, kind, None);
        let filter = parser.build_instance_id_filter(&ids);
        rows.extend(select_rows(api_request, kind, parser, filter, &sources)?);
    }
    build_items_response(api_request, &request, &Page { rows, cursor: None }, &sources)
}

fn select_rows(
    api_request: &ApiRequest,
    kind: InstanceKind,
    mut parser: FilterParser,
    filter: Filter,
    required_views: &[Source],
) -> ApiResult<Vec<Row>> {
    let mut conjuncts = required_views
        .iter()
        .map(|source| parser.build_view_filter(source.view))
        .collect::<ApiResult<Vec<_>>>()?;
    conjuncts.push(filter);
    Ok(filter_evaluation::select_rows(
        api_request.service,
        kind,
        &Filter::And(conjuncts),
        &parser.named_spaces,
    ))
}

fn read_page(api_request: &ApiRequest, page_request: &PageRequest) -> ApiResult<Page> {
    let service = api_request.service;
    let behaviour = &service.options.behaviour;
    let views: Vec<_> = page_request.required_views.iter().map(|source| &source.view.key).collect();
    let [filter, parameters] =
        [page_request.filter, page_request.parameters].map(|json| json.unwrap_or(&Json::Null));
    let cache_key = format!("{} {views:?} {filter} {parameters}", page_request.kind.as_str());
    let mut rows = service.selection_cache.get_or_select(&cache_key, || {
        let mut parser = FilterParser::new(service, page_request.kind, page_request.parameters);
        let filter = parser.parse_filter(page_request.filter)?;
        select_rows(api_request, page_request.kind, parser, filter, page_request.required_views)
    })?;
    let sort = Sort::parse_keys(service, page_request.kind, page_request.sort)?;
    let ordering = format!("{cache_key}{}", Json::from(page_request.sort));
    // A cursor names the last row of its page, so writes between pages neither skip nor repeat other rows.
    let last_address = cursor::decode_cursor(&ordering, page_request.cursor)?.unwrap_or(NO_ROW);
    let last_row = Row::from_address(&service.project, last_address);

    let sorts_slowly =
        !sort.is_indexed() && behaviour.unindexed_sorts_time_out && rows.len() > MAX_UNINDEXED_SORT_ROWS;
    if sorts_slowly || service.options.time_out_above.is_some_and(|max_limit| page_request.limit > max_limit)
    {
        return Err(ApiError::timed_out());
    }
    let row_count = rows.len();
    if !sort.is_default() {
        // Most sorted requests read one page, and a top-k selection is much cheaper than a full sort.
        let count = if last_row.is_none() { page_request.limit } else { rows.len() };
        rows = service
            .selection_cache
            .get_or_select(&format!("{ordering}{count}"), || Ok(sort.select_top_k(&rows, count)))?;
    }
    let start = last_row.map_or(0, |last| rows.partition_point(|row| sort.compare_rows(*row, last).is_le()));
    let available_count = row_count - start;
    let is_pageable = sort.is_indexed() || behaviour.unindexed_sorts_have_cursors;
    let size = if is_pageable {
        api_request.get_page_size(available_count.min(page_request.limit))
    } else {
        available_count.min(page_request.limit)
    };
    let continues = is_pageable && api_request.has_cursor(size, available_count, page_request.limit);
    let rows = rows[start..start + size].to_vec();
    let last_address = rows.last().map_or(last_address, |row| row.to_address());
    Ok(Page { rows, cursor: continues.then(|| cursor::encode_cursor(&ordering, last_address)) })
}

/// `known_fields` includes `properties` only for `/query`: the other endpoints return all properties.
fn parse_sources<'a>(
    api_request: &ApiRequest<'a>,
    request: &RequestObject,
    known_fields: &[&str],
) -> ApiResult<Vec<Source<'a>>> {
    let source = |json| {
        let source =
            RequestObject::new(json, "sources", known_fields)?.reject_unsupported(&["targetUnits"])?;
        let view =
            request_body::resolve_view(&api_request.service.project.schema, source.require_field("source")?)?;
        if known_fields.contains(&"properties") {
            source.require_field("properties")?;
        }
        let mut names = source.get_strings("properties", 0..=usize::MAX)?;
        if names == ["*"] {
            names.clear();
        }
        names.iter().try_for_each(|name| PropertyReference::from_view_property(name, view).map(drop))?;
        let selected = view
            .properties
            .iter()
            .filter(|property| names.is_empty() || names.contains(&property.name.as_str()));
        Ok(Source { view, properties: selected.collect() })
    };
    request.get_list("sources", 0..=MAX_SOURCES)?.iter().map(source).collect()
}

fn build_typing(request: &RequestObject, sources: &[Source]) -> ApiResult<Option<Json>> {
    if request.get_bool("includeTyping")? != Some(true) {
        return Ok(None);
    }
    let mut typing = json!({});
    for Source { view, properties } in sources {
        let (space, name) = view.key.split_once('/').unwrap_or_default();
        for property in properties {
            let definition = &view.document["properties"][&property.name];
            let fields = ["type", "nullable", "immutable", "autoIncrement", "constraintState"];
            typing[space][name][&property.name] =
                fields.map(|field| (field, definition[field].clone())).into_iter().collect();
        }
    }
    Ok(Some(typing))
}

pub fn build_items_response(
    api_request: &ApiRequest,
    request: &RequestObject,
    page: &Page,
    sources: &[Source],
) -> ApiResult {
    let mut response = ApiResponse { body: b"{\"items\":".to_vec(), ..ApiResponse::default() };
    write_rows(api_request.service, &page.rows, sources, &mut response);
    if let Some(cursor) = &page.cursor {
        write_member("nextCursor", cursor, &mut response.body);
    }
    Ok(finish_response(response, build_typing(request, sources)?))
}

fn finish_response(mut response: ApiResponse, typing: Option<Json>) -> ApiResponse {
    if let Some(typing) = typing {
        write_member("typing", &typing, &mut response.body);
    }
    close_bracket(&mut response.body, b'}');
    response
}
