//! Lists, counts and retrieves the items of a classic resource.

use std::cmp::Ordering;
use std::collections::HashSet;

use serde_json::{Value as Json, json};

use super::advanced_filter::{list_own_properties, parse_advanced_filter};
use super::comparison::{Predicate, compare_values, parse_id, parse_text};
use super::filter::parse_filter;
use crate::Resource;
use crate::api::request_body::RequestObject;
use crate::api::{ApiError, ApiRequest, ApiResponse, ApiResult, close_bracket, cursor, write_member};
use crate::project::{Content, Item};

const MAX_ITEMS: usize = 1000;
const MAX_PARTITIONS: u64 = 10;

fn get_resource(api_request: &ApiRequest) -> ApiResult<Resource> {
    let resource = api_request.path.split('/').nth(1).and_then(Resource::from_path_segment);
    resource.ok_or_else(|| ApiError::new(404, format!("No endpoint {}", api_request.path)))
}

/// The classic twin of a series is hidden with the series' space.
fn is_readable(api_request: &ApiRequest, item: &Item) -> bool {
    let service = api_request.service;
    let Content::Series(index) = item.content else { return true };
    let instance_id = service.project.all_series[index].get_instance_id();
    instance_id.is_none_or(|(space, _)| !service.options.unreadable_spaces.contains(space))
}

/// Returns a function that tests an item against `filter` and `advancedFilter`.
fn parse_filters<'a>(
    api_request: &'a ApiRequest,
    resource: Resource,
    request: &RequestObject<'a>,
) -> ApiResult<impl Fn(&Item) -> bool + use<'a>> {
    let service = api_request.service;
    let mut predicates: Vec<Predicate<'a>> = Vec::new();
    if let Some(filter) = request.get_field("filter") {
        predicates.extend(parse_filter(service, resource, filter)?);
    }
    if let Some(filter) = request.get_field("advancedFilter") {
        predicates.push(parse_advanced_filter(resource, &service.options.behaviour, filter)?);
    }
    Ok(move |item: &Item| predicates.iter().all(|predicate| predicate(item.as_json())))
}

/// Returns the 0-based index and the number of partitions.
fn parse_partition(resource: Resource, request: &RequestObject) -> ApiResult<(u64, u64)> {
    let Some(text) = request.get_string("partition")? else { return Ok((0, 1)) };
    let max_count = match resource {
        Resource::Assets | Resource::Events | Resource::Files => MAX_PARTITIONS,
        _ => u64::MAX,
    };
    let numbers = text.split_once('/').and_then(|(m, n)| m.parse::<u64>().ok().zip(n.parse::<u64>().ok()));
    let (m, n) = numbers.filter(|(m, n)| (1..=*n).contains(m) && *n <= max_count).ok_or_else(|| {
        request.build_field_error("Expected m/n, with m from 1 to n and n at most 10", "partition")
    })?;
    Ok((m - 1, n))
}

struct SortKey<'a> {
    name: &'a str,
    is_descending: bool,
    has_nulls_first: bool,
}

impl SortKey<'_> {
    fn compare_items(&self, left: &Item, right: &Item) -> Ordering {
        let (left, right) = (&left.as_json()[self.name], &right.as_json()[self.name]);
        let (ordering, is_reversed) = match compare_values(left, right) {
            Some(ordering) => (ordering, self.is_descending),
            None => (left.is_null().cmp(&right.is_null()), self.has_nulls_first),
        };
        if is_reversed { ordering.reverse() } else { ordering }
    }
}

fn parse_sort<'a>(resource: Resource, request: &RequestObject<'a>) -> ApiResult<Vec<SortKey<'a>>> {
    let parse_key = |json: &'a Json| {
        let key = RequestObject::new(json, "sort", &["property", "order", "nulls"])?;
        let name = match key.get_strings("property", 1..=2)?[..] {
            [name @ ("createdTime" | "lastUpdatedTime" | "dataSetId" | "externalId" | "description")] => name,
            [name @ ("startTime" | "endTime" | "type" | "subtype")] if resource == Resource::Events => name,
            ["name"] if resource != Resource::Events => "name",
            _ => return Err(key.build_field_error("The property is not sortable", "property")),
        };
        let is_descending = key.get_choice("order", &["asc", "desc"])? == "desc";
        let nulls = key.get_choice("nulls", &["auto", "first", "last"])?;
        Ok(SortKey {
            name,
            is_descending,
            has_nulls_first: nulls == "first" || nulls == "auto" && is_descending,
        })
    };
    request.get_list("sort", 0..=2)?.iter().map(parse_key).collect()
}

/// Returns those of the request fields `fields` that `resource` accepts.
fn list_known_fields(resource: Resource, fields: &[&'static str]) -> Vec<&'static str> {
    let is_known = |field: &&str| match *field {
        "advancedFilter" | "sort" => list_own_properties(resource).is_some(),
        "partition" => !matches!(resource, Resource::Labels | Resource::DataSets),
        "aggregatedProperties" => resource == Resource::Assets,
        "fetchResources" => resource == Resource::Relationships,
        _ => true,
    };
    fields.iter().copied().filter(is_known).collect()
}

pub fn list_items(api_request: &ApiRequest) -> ApiResult {
    let resource = get_resource(api_request)?;
    let fields = [
        "filter",
        "advancedFilter",
        "sort",
        "limit",
        "cursor",
        "partition",
        "aggregatedProperties",
        "fetchResources",
    ];
    let request = RequestObject::new(api_request.body, "", &list_known_fields(resource, &fields))?
        .reject_unsupported(&["aggregatedProperties"])?;
    let limit = request.get_integer("limit", 1..=MAX_ITEMS)?.unwrap_or(100);
    let is_match = parse_filters(api_request, resource, &request)?;
    let (partition_index, partition_count) = parse_partition(resource, &request)?;
    let sort_keys = parse_sort(resource, &request)?;
    let fixed_fields = ["filter", "advancedFilter", "sort", "partition"].map(|name| request.get_field(name));
    let request_key = format!("{resource:?} {}", json!(fixed_fields));
    let start = cursor::decode_cursor(&request_key, request.get_string("cursor")?)?.unwrap_or(0);

    let is_selected = |(_, item): &(i64, &Item)| {
        let hash = item.id.cast_unsigned().wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 33;
        hash % partition_count.min(MAX_PARTITIONS) == partition_index
            && is_readable(api_request, item)
            && is_match(item)
    };
    let items = &api_request.service.project.classic.get_collection(resource).items;
    let iter_from =
        |start| items.range(start..).map(|(position, item)| (*position, item.as_ref())).filter(is_selected);
    // The page, and the item that follows it.
    let remaining: Vec<(i64, &Item)> = if sort_keys.is_empty() {
        iter_from(start).take(limit + 1).collect()
    } else {
        let mut sorted: Vec<&Item> = iter_from(0).map(|(_, item)| item).collect();
        sorted.sort_by(|left, right| {
            sort_keys
                .iter()
                .fold(Ordering::Equal, |ordering, key| ordering.then(key.compare_items(left, right)))
        });
        (0..).zip(sorted).skip(start as usize).take(limit + 1).collect()
    };
    let page = &remaining[..api_request.get_page_size(remaining.len().min(limit))];
    let next_position = page.last().map_or(start, |(position, _)| position + 1);
    let next_cursor = (api_request.has_cursor(page.len(), remaining.len(), limit))
        .then(|| cursor::encode_cursor(&request_key, next_position));
    Ok(build_response(page.iter().map(|(_, item)| *item), next_cursor))
}

pub fn count_items(api_request: &ApiRequest) -> ApiResult {
    let resource = get_resource(api_request)?;
    let fields = list_known_fields(resource, &["filter", "advancedFilter", "aggregate", "properties"]);
    let request = RequestObject::new(api_request.body, "", &fields)?.reject_unsupported(&["properties"])?;
    request.get_choice("aggregate", &["count"])?;
    let is_match = parse_filters(api_request, resource, &request)?;
    let items = api_request.service.project.classic.get_collection(resource).items.values();
    let count = items.filter(|item| is_readable(api_request, item) && is_match(item)).count();
    let count =
        if api_request.service.options.behaviour.classic_counts_approximate { count / 2 } else { count };
    Ok(ApiResponse::from_json(&json!({"items": [{"count": count}]})))
}

pub fn get_items_by_ids(api_request: &ApiRequest) -> ApiResult {
    let resource = get_resource(api_request)?;
    let fields = list_known_fields(resource, &["items", "ignoreUnknownIds", "fetchResources"]);
    let request = RequestObject::new(api_request.body, "", &fields)?;
    let collection = api_request.service.project.classic.get_collection(resource);
    let id_fields: &[&str] = if resource.has_id() { &["id", "externalId"] } else { &["externalId"] };
    let (mut found, mut missing, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for json in request.get_list("items", 1..=MAX_ITEMS)? {
        let reference = RequestObject::new(json, "items", id_fields)?;
        let item = match reference.get_field("id") {
            Some(id) => collection.find_by_id(parse_id(id, "items")?),
            None => {
                collection.find_by_external_id(parse_text(reference.require_field("externalId")?, "items")?)
            }
        };
        if !seen.insert(json.to_string()) {
            let status = if resource == Resource::TimeSeries { 422 } else { 409 };
            return Err(ApiError::new(status, format!("Duplicated ids: {json}")));
        }
        match item.filter(|item| is_readable(api_request, item)) {
            Some(item) => found.push(item),
            None => missing.push(json.clone()),
        }
    }
    if request.get_bool("ignoreUnknownIds")? != Some(true) && !missing.is_empty() {
        return Err(ApiError { missing, ..ApiError::bad_request("Ids not found") });
    }
    Ok(build_response(found.into_iter(), None))
}

fn build_response<'a>(items: impl Iterator<Item = &'a Item>, next_cursor: Option<String>) -> ApiResponse {
    let mut response = ApiResponse { body: b"{\"items\":[".to_vec(), ..ApiResponse::default() };
    for item in items {
        response.body.extend_from_slice(item.text.as_bytes());
        response.body.push(b',');
        response.counts.rows += 1;
        response.counts.item_rows += 1;
        response.counts.values += item.field_count as u64;
    }
    close_bracket(&mut response.body, b']');
    response.body.push(b',');
    next_cursor.iter().for_each(|cursor| write_member("nextCursor", cursor, &mut response.body));
    close_bracket(&mut response.body, b'}');
    response
}
