//! One request for the points of up to 100 time ranges.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::columns::{self, SUMMARY_AGGREGATES};
use super::protobuf::{self, Item};
use super::time_range::{ReadRange, is_divisible};
use crate::http::request_error::RequestError;
use crate::http::{ApiRequest, Endpoint, EndpointClass};
use crate::{
    DatapointBatch, ErrorKind, MIN_TIMESTAMP_MS, PointOptions, ReadMode, Reader, Result, SeriesId, SeriesRead,
};

pub(crate) const DATAPOINTS: Endpoint = Endpoint {
    path: "projects/{project}/timeseries/data/list",
    class: EndpointClass::Datapoints,
    required_capabilities: "timeSeriesAcl:READ, and dataModelInstancesAcl:READ on the series' spaces",
    accept: "application/protobuf",
};
pub(super) const MAX_ITEMS_PER_REQUEST: usize = 100;

/// The request for one page of one time range.
#[derive(Clone, Debug)]
pub(super) struct PageRequest {
    /// The index of its read.
    pub read_index: usize,
    pub range: ReadRange,
    pub cursor: Option<String>,
    pub limit: usize,
}

pub(super) enum PageResult {
    UnknownSeries,
    /// CDF cannot aggregate this range, or aligned its buckets differently.
    NoAggregates,
    Page(Box<Page>),
}

pub(super) struct Page {
    pub points: DatapointBatch,
    /// As counted against the limit, empty buckets too.
    pub row_count: usize,
    /// The first row's time, and the time from which the rest of the range can be requested without a cursor.
    pub covered: Option<(i64, i64)>,
    pub cursor: Option<String>,
}

/// Returns one result per element of `page_requests`.
pub(super) async fn fetch_pages(
    reader: &Reader,
    reads: &Arc<[SeriesRead]>,
    page_requests: &[PageRequest],
) -> Result<Vec<PageResult>> {
    let is_aggregate = |page_request: &PageRequest| page_request.range.buckets.is_some();
    let rejection = match send_page_requests(reader, reads, page_requests.to_vec()).await {
        Err(error) if error.kind() == ErrorKind::Rejected && page_requests.iter().any(is_aggregate) => error,
        results => return results,
    };
    // One string series fails all aggregates in a request, and the error does not identify it.
    let string_series = find_series_without_aggregates(
        reader,
        page_requests.iter().filter(|o| is_aggregate(o)).map(|o| &reads[o.read_index].id),
    )
    .await?;
    let lacks_aggregates = |page_request: &PageRequest| {
        let read = &reads[page_request.read_index];
        // If there is no string series, CDF may have rejected a time zone. A summary can use raw points.
        is_aggregate(page_request)
            && if string_series.is_empty() {
                matches!(read.mode, ReadMode::Summary(_))
            } else {
                string_series.contains(&read.id)
            }
    };
    let others =
        page_requests.iter().filter(|page_request| !lacks_aggregates(page_request)).cloned().collect_vec();
    if others.len() == page_requests.len() {
        return Err(rejection);
    }
    let mut results =
        if others.is_empty() { Vec::new() } else { Box::pin(fetch_pages(reader, reads, &others)).await? }
            .into_iter();
    Ok(page_requests
        .iter()
        .filter_map(|page_request| {
            if lacks_aggregates(page_request) { Some(PageResult::NoAggregates) } else { results.next() }
        })
        .collect())
}

async fn find_series_without_aggregates(
    reader: &Reader,
    ids: impl Iterator<Item = &SeriesId>,
) -> Result<HashSet<SeriesId>> {
    let item = |id: &SeriesId| {
        let (name, id) = id.to_request_field();
        json!({name: id, "start": MIN_TIMESTAMP_MS, "end": MIN_TIMESTAMP_MS + 1, "limit": 1})
    };
    let items = ids.unique().map(item).collect_vec();
    let items = reader.spawn_request(build_request(DATAPOINTS, items), protobuf::decode_items).await?;
    Ok(items.into_iter().filter(|item| item.lacks_aggregates).flat_map(|item| item.ids).collect())
}

pub(crate) fn build_request(endpoint: Endpoint, items: Vec<Json>) -> ApiRequest {
    let action = match items.as_slice() {
        [item] => {
            let id = item.get("id").or(item.get("externalId")).unwrap_or(&item["instanceId"]["externalId"]);
            format!("read the datapoints of {id}")
        }
        _ => "read datapoints".to_owned(),
    };
    let body = Json::from_iter([("items", Json::Array(items)), ("ignoreUnknownIds", json!(true))]);
    ApiRequest::new_post(endpoint, action, body)
}

/// What the list and latest endpoints have in common.
pub(super) fn build_request_item(read: &SeriesRead) -> Json {
    let PointOptions { include_status, include_uncertain, include_bad, target_unit, target_unit_system } =
        &read.options;
    let is_raw = matches!(read.mode, ReadMode::Raw { .. } | ReadMode::Latest);
    let fields = [
        Some(read.id.to_request_field()),
        (*include_status && is_raw).then_some(("includeStatus", json!(true))),
        (*include_uncertain || *include_bad && is_raw).then_some(("treatUncertainAsBad", json!(false))),
        include_bad.then_some(("ignoreBadDataPoints", json!(false))),
        target_unit.as_ref().map(|unit| ("targetUnit", json!(unit))),
        target_unit_system.as_ref().map(|system| ("targetUnitSystem", json!(system))),
    ];
    fields.into_iter().flatten().collect()
}

/// Aligns response items with `requested_ids`. CDF omits unknown series, which shifts the others.
pub(super) fn align_items<T>(
    requested_ids: &[&SeriesId],
    items: Vec<T>,
    list_ids: impl Fn(&T) -> Vec<SeriesId>,
) -> Result<Vec<Option<T>>, RequestError> {
    let lacks_requested_kind = |(item, requested_id): (&T, &&SeriesId)| {
        let field_name = requested_id.to_request_field().0;
        list_ids(item).iter().all(|id| id.to_request_field().0 != field_name)
    };
    if items.len() == requested_ids.len() && items.iter().zip(requested_ids).all(lacks_requested_kind) {
        return Ok(items.into_iter().map(Some).collect());
    }
    let mut unmatched_indexes = HashMap::<SeriesId, VecDeque<usize>>::new();
    requested_ids
        .iter()
        .enumerate()
        .for_each(|(index, id)| unmatched_indexes.entry((*id).clone()).or_default().push_back(index));
    let mut aligned = requested_ids.iter().map(|_| None).collect_vec();
    for item in items {
        // A series that was requested under two of its ids is returned once for each, in the same order.
        let candidates =
            list_ids(&item).into_iter().filter_map(|id| Some((*unmatched_indexes.get(&id)?.front()?, id)));
        let index = candidates.min().and_then(|(_, id)| unmatched_indexes.get_mut(&id)?.pop_front());
        aligned[index.ok_or_else(|| {
            RequestError::from_malformed_response("it contains a series that was not requested")
        })?] = Some(item);
    }
    if requested_ids
        .iter()
        .zip(&aligned)
        .any(|(id, item)| item.is_some() && !unmatched_indexes[*id].is_empty())
    {
        return Err(RequestError::from_malformed_response(
            "it contains only some of the items requested for one series",
        ));
    }
    Ok(aligned)
}

async fn send_page_requests(
    reader: &Reader,
    reads: &Arc<[SeriesRead]>,
    page_requests: Vec<PageRequest>,
) -> Result<Vec<PageResult>> {
    let api_request = build_request(
        DATAPOINTS,
        page_requests
            .iter()
            .map(|page_request| page_request.to_json(&reads[page_request.read_index]))
            .collect(),
    );
    let (reads, metrics) = (Arc::clone(reads), reader.metrics.clone());
    let unknown_series = reader.unknown_series.clone();
    let decode = move |body: &[u8]| {
        let items = protobuf::decode_items(body)?;
        metrics.add_rows(items.iter().map(|item| item.points.timestamps.len() + item.buckets.len()).sum());
        let requested_ids =
            page_requests.iter().map(|page_request| &reads[page_request.read_index].id).collect_vec();
        let items = align_items(&requested_ids, items, |item| item.ids.clone())?;
        let to_result = |(page_request, item): (&PageRequest, Option<Item>)| match item {
            Some(item) => page_request.to_page_result(&reads[page_request.read_index], item),
            None => {
                unknown_series.lock().insert(reads[page_request.read_index].id.clone());
                Ok(PageResult::UnknownSeries)
            }
        };
        page_requests.iter().zip(items).map(to_result).collect()
    };
    reader.spawn_request(api_request, decode).await
}

impl PageRequest {
    fn to_json(&self, read: &SeriesRead) -> Json {
        let mut item = build_request_item(read);
        item["start"] = json!(self.range.start);
        item["end"] = json!(self.range.end);
        item["limit"] = json!(self.limit);
        if let Some(cursor) = &self.cursor {
            item["cursor"] = json!(cursor);
        }
        if let Some(buckets) = self.range.buckets {
            let names = match &read.mode {
                ReadMode::Aggregates { names, .. } if !names.is_empty() => names.as_slice(),
                _ => &SUMMARY_AGGREGATES,
            };
            item["aggregates"] = names.iter().unique().map(|name| name.name()).collect();
            item["granularity"] = json!(buckets.granularity.to_string());
            if let Some(zone) = buckets.zone {
                item["timeZone"] = json!(zone.to_string());
            }
        }
        item
    }

    fn to_page_result(&self, read: &SeriesRead, item: Item) -> Result<PageResult, RequestError> {
        let PageRequest { read_index, range, .. } = *self;
        let bucket_times = item.buckets.iter().map(|bucket| bucket.timestamp).collect_vec();
        let times = if range.buckets.is_some() { &bucket_times } else { &item.points.timestamps };
        let ends = times.first().copied().zip(times.last().copied());
        let is_outside = range.buckets.is_none()
            && ends.is_some_and(|(first, last)| first < range.start || last >= range.end);
        if is_outside || !times.is_sorted_by(|a, b| a < b) {
            return Err(RequestError::from_malformed_response(format_args!(
                "the points of {} are out of order or range",
                read.id
            )));
        }
        let is_off_grid = matches!(read.mode, ReadMode::Summary(_))
            && bucket_times.iter().any(|time| range.get_next_row_start(*time).is_none());
        if range.buckets.is_some() && (item.lacks_aggregates || is_off_grid) {
            return Ok(PageResult::NoAggregates);
        }

        let row_count = times.len();
        let covered = ends
            .filter(|_| is_divisible(&read.mode, &range))
            .and_then(|(first, last)| Some((first, range.get_next_row_start(last)?)));
        let points = match (&read.mode, range.buckets) {
            (ReadMode::Aggregates { names, .. }, _) => {
                columns::build_aggregate_batch(read_index, &item.buckets, names)
            }
            (ReadMode::Summary(_), Some(_)) => columns::build_summary_batch(read_index, &item.buckets),
            (ReadMode::Summary(_), None) => item.points.into_summary(read_index),
            _ => item.points.into_raw(read_index),
        };
        Ok(PageResult::Page(Box::new(Page { points, row_count, covered, cursor: item.cursor })))
    }
}
