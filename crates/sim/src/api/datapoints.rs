//! `/timeseries/data/list` and `/timeseries/data/latest`.

use std::ops::Range;

use serde_json::Value as Json;

use super::bucket_alignment::{BucketAlignment, Zone};
use super::buckets::{Aggregate, BucketWindow};
use super::point_response::{Points, ResponseItem};
use super::request_body::RequestObject;
use super::series_query::SeriesQuery;
use super::{ApiError, ApiRequest, ApiResponse, ApiResult, cursor, point_json, point_protobuf};
use crate::now_ms;
use crate::project::Quality;

const MAX_ITEMS: usize = 100;
const MAX_RAW_POINTS: usize = 100_000;
const MAX_BUCKETS: usize = 10_000;

/// From 1900 to 2099.
const VALID_TIMES: Range<i64> = -2_208_988_800_000..4_102_444_800_000;

const ID_FIELDS: [&str; 3] = ["instanceId", "id", "externalId"];
const SERIES_QUERY_FIELDS: [&str; 5] =
    ["includeStatus", "ignoreBadDataPoints", "treatUncertainAsBad", "targetUnit", "targetUnitSystem"];

/// Fields that are valid both on an item and, as defaults, on the request.
const RANGE_FIELDS: [&str; 7] =
    ["start", "end", "limit", "aggregates", "granularity", "timeZone", "includeOutsidePoints"];

/// The time range, limit and aggregates of one item of a list request.
struct RangeQuery<'a> {
    times: Range<i64>,
    limit: usize,
    aggregates: Vec<&'a str>,
    alignment: Option<BucketAlignment>,
    outside_points: bool,
    cursor: Option<&'a str>,
}

impl<'a> RangeQuery<'a> {
    fn parse_item(item: &RequestObject<'a>, request: &RequestObject<'a>, now: i64) -> ApiResult<Self> {
        let select_object = |name| if item.get_field(name).is_some() { item } else { request };
        let start = parse_time_field(select_object("start"), "start", now)?.unwrap_or(0);
        let end = parse_time_field(select_object("end"), "end", now)?.unwrap_or(now);
        if end <= start {
            return Err(ApiError::bad_request("end must be later than start"));
        }
        let has_aggregates = select_object("aggregates").get_field("aggregates").is_some();
        let aggregates =
            select_object("aggregates").get_strings("aggregates", usize::from(has_aggregates)..=32)?;
        let zone = Zone::parse_name(select_object("timeZone").get_string("timeZone")?.unwrap_or("UTC"))?;
        let alignment = select_object("granularity")
            .get_string("granularity")?
            .map(|text| BucketAlignment::new(text, start, zone))
            .transpose()?;
        if has_aggregates != alignment.is_some() {
            return Err(ApiError::bad_request("aggregates and granularity must be given together"));
        }
        let outside_points =
            select_object("includeOutsidePoints").get_bool("includeOutsidePoints")? == Some(true);
        let cursor = item.get_string("cursor")?;
        if outside_points && (has_aggregates || cursor.is_some()) {
            return Err(ApiError::bad_request(
                "includeOutsidePoints cannot be used with aggregates or a cursor",
            ));
        }
        let max_limit = if has_aggregates { MAX_BUCKETS } else { MAX_RAW_POINTS };
        let limit = select_object("limit").get_integer("limit", 0..=max_limit)?.unwrap_or(100);
        Ok(Self { times: start..end, limit, aggregates, alignment, outside_points, cursor })
    }

    fn read_page<'b>(
        &self,
        api_request: &ApiRequest,
        series_query: SeriesQuery<'b>,
    ) -> ApiResult<ResponseItem<'b>> {
        let request_key = format!("series {} {}", series_query.series.internal_id, self.alignment.is_some());
        let resume_time = cursor::decode_cursor(&request_key, self.cursor)?;
        let (points, next) = match &self.alignment {
            None => self.read_raw_page(api_request, &series_query, resume_time),
            Some(alignment) => self.read_bucket_page(api_request, &series_query, alignment, resume_time)?,
        };
        Ok(ResponseItem {
            series_query,
            points,
            cursor: next.map(|next| cursor::encode_cursor(&request_key, next)),
        })
    }

    /// Returns a page and the start time of the next page.
    fn read_raw_page(
        &self,
        api_request: &ApiRequest,
        series_query: &SeriesQuery,
        resume_time: Option<i64>,
    ) -> (Points, Option<i64>) {
        let series = series_query.series;
        let from = resume_time.map_or(self.times.start, |resume_time| resume_time.max(self.times.start));
        let indexes = series.find_first_index(from)..series.find_first_index(self.times.end);
        let mut samples = Vec::with_capacity(indexes.len().min(self.limit + 1));
        let mut index = indexes.start;
        while index < indexes.end && samples.len() <= self.limit {
            if let Some(sample) = series_query.get_sample(index, series_query.worst_returned_quality) {
                samples.push(sample);
            }
            index += 1;
        }
        if self.outside_points {
            samples.truncate(self.limit);
            samples.splice(
                ..0,
                series_query.iter_samples(0..indexes.start, series_query.worst_returned_quality).next_back(),
            );
            samples.extend(
                series_query
                    .iter_samples(indexes.end..series.len(), series_query.worst_returned_quality)
                    .next(),
            );
            return (Points::Raw(samples), None);
        }
        let continues = self.truncate_to_page(api_request, &mut samples);
        let next = continues.then(|| samples.last().map_or(from, |last| last.timestamp + 1));
        (Points::Raw(samples), next)
    }

    fn read_bucket_page(
        &self,
        api_request: &ApiRequest,
        series_query: &SeriesQuery,
        alignment: &BucketAlignment,
        resume_time: Option<i64>,
    ) -> ApiResult<(Points, Option<i64>)> {
        let series = series_query.series;
        let aggregates = self.aggregates.iter().map(|name| Aggregate::parse_name(name, series.kind));
        let aggregates = aggregates.collect::<ApiResult<Vec<_>>>()?;
        let indexed_count = match api_request.service.options.index_lag.as_millis() as i64 {
            0 => usize::MAX,
            lag_ms => series.find_first_index(api_request.service.options.get_clock_ms() - lag_ms),
        };
        let compute_bucket = |bucket: i64| {
            let times = alignment.get_bucket_start(bucket)..alignment.get_bucket_start(bucket + 1);
            let find_index = |time| series.find_first_index(time).min(indexed_count);
            let indexes = find_index(times.start)..find_index(times.end);
            let (end, window) = (indexes.end, BucketWindow { series_query, times, indexes });
            (window.compute_bucket(&aggregates, api_request.service.options.behaviour.sample_variance), end)
        };
        // Both ends widen to whole buckets.
        let from = resume_time.map_or(alignment.get_bucket_start(0), |resume_time| {
            resume_time.max(alignment.get_bucket_start(0))
        });
        let end = series
            .find_first_index(alignment.get_bucket_start(alignment.get_bucket_index(self.times.end - 1) + 1))
            .min(indexed_count);
        let worst_bucket_quality = if aggregates.iter().any(|element| element.quality.is_some()) {
            Quality::Bad
        } else {
            series_query.worst_returned_quality
        };

        let mut buckets = Vec::new();
        let mut index = series.find_first_index(from);
        let extends_last_value =
            |name: &&str| *name == "stepInterpolation" || (*name == "interpolation" && series.is_step);
        if resume_time.is_none()
            && index > 0
            && index == series.len()
            && self.aggregates.iter().any(extends_last_value)
        {
            buckets.push(compute_bucket(0).0);
            return Ok((Points::Buckets(aggregates, buckets), None));
        }
        while index < end && buckets.len() <= self.limit {
            let sample = series_query.get_sample(index, worst_bucket_quality);
            index += 1;
            if let Some(sample) = sample {
                let (bucket, next) = compute_bucket(alignment.get_bucket_index(sample.timestamp));
                buckets.push(bucket);
                index = index.max(next);
            }
        }
        let continues = self.truncate_to_page(api_request, &mut buckets);
        let next = continues.then(|| {
            buckets.last().map_or(from, |last| {
                alignment.get_bucket_start(alignment.get_bucket_index(last.timestamp) + 1)
            })
        });
        Ok((Points::Buckets(aggregates, buckets), next))
    }

    /// Truncates `found`, which has at most `limit + 1` elements, to one page.
    /// Returns whether the page has a cursor.
    fn truncate_to_page<T>(&self, api_request: &ApiRequest, found: &mut Vec<T>) -> bool {
        let available_count = found.len();
        found.truncate(api_request.get_page_size(available_count.min(self.limit)));
        api_request.has_cursor(found.len(), available_count, self.limit)
    }
}

pub fn list_datapoints(api_request: &ApiRequest) -> ApiResult {
    let request = RequestObject::new(
        api_request.body,
        "",
        &[&RANGE_FIELDS[..], &["items", "ignoreUnknownIds"]].concat(),
    )?;
    let found = find_series(api_request, &request, &[&RANGE_FIELDS[..], &["cursor"]].concat())?;
    let now = now_ms();
    let queries = found
        .iter()
        .map(|(item, _)| RangeQuery::parse_item(item, &request, now))
        .collect::<ApiResult<Vec<_>>>()?;
    for (aggregated, kind_name, max_limit) in
        [(false, "raw", MAX_RAW_POINTS), (true, "aggregate", MAX_BUCKETS)]
    {
        let limits =
            queries.iter().filter(|query| query.alignment.is_some() == aggregated).map(|query| query.limit);
        if limits.sum::<usize>() > max_limit {
            return Err(ApiError::bad_request(format!(
                "Sum of limits for {kind_name} data points can not exceed {max_limit}"
            )));
        }
    }
    let items = found
        .into_iter()
        .zip(&queries)
        .filter_map(|((_, series_query), query)| Some(query.read_page(api_request, series_query?)));
    Ok(build_response(&items.collect::<ApiResult<Vec<_>>>()?, api_request.accepts_protobuf))
}

pub fn get_latest_datapoints(api_request: &ApiRequest) -> ApiResult {
    let request = RequestObject::new(api_request.body, "", &["items", "ignoreUnknownIds"])?;
    let now = now_ms();
    let mut items = Vec::new();
    for (item, series_query) in find_series(api_request, &request, &["before"])? {
        let before = parse_time_field(&item, "before", now)?.unwrap_or(now);
        let Some(series_query) = series_query else { continue };
        let end = series_query.series.find_first_index(
            before + i64::from(api_request.service.options.behaviour.latest_includes_before),
        );
        let points = Points::Raw(
            series_query
                .iter_samples(0..end, series_query.worst_returned_quality)
                .next_back()
                .into_iter()
                .collect(),
        );
        items.push(ResponseItem { series_query, points, cursor: None });
    }
    Ok(build_response(&items, false))
}

fn find_series<'a>(
    api_request: &ApiRequest<'a>,
    request: &RequestObject<'a>,
    endpoint_fields: &[&str],
) -> ApiResult<Vec<(RequestObject<'a>, Option<SeriesQuery<'a>>)>> {
    let known_fields = [&ID_FIELDS[..], &SERIES_QUERY_FIELDS, endpoint_fields].concat();
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for json in request.get_list("items", 1..=MAX_ITEMS)? {
        let item = RequestObject::new(json, "items", &known_fields)?;
        let series_query = SeriesQuery::new(api_request, &item)?;
        if series_query.is_none() {
            missing.push(
                ID_FIELDS.iter().filter_map(|name| Some((*name, item.get_field(name)?.clone()))).collect(),
            );
        }
        found.push((item, series_query));
    }
    if request.get_bool("ignoreUnknownIds")? != Some(true) && !missing.is_empty() {
        return Err(ApiError { missing, ..ApiError::bad_request("Time series not found") });
    }
    Ok(found)
}

fn parse_time_field(fields: &RequestObject, name: &str, now: i64) -> ApiResult<Option<i64>> {
    let parse_relative_time = |text: &str| {
        let units = [("s-ago", 1), ("m-ago", 60), ("h-ago", 3600), ("d-ago", 86_400), ("w-ago", 604_800)];
        let (count, seconds) =
            units.into_iter().find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
        Some(now - i64::from(count.parse::<u32>().ok()?) * seconds * 1000)
    };
    let ms = match fields.get_field(name) {
        None => return Ok(None),
        Some(Json::String(text)) if text == "now" => Some(now),
        Some(Json::String(text)) => text.parse().ok().or_else(|| parse_relative_time(text)),
        Some(json) => json.as_i64(),
    };
    let is_valid = |ms: &i64| VALID_TIMES.contains(ms) || (*ms == VALID_TIMES.end && name != "start");
    ms.filter(is_valid)
        .map(Some)
        .ok_or_else(|| fields.build_field_error("Expected a time from 1900 to 2099", name))
}

fn build_response(items: &[ResponseItem], is_protobuf: bool) -> ApiResponse {
    let body =
        if is_protobuf { point_protobuf::encode_response(items) } else { point_json::encode_response(items) };
    let mut response = ApiResponse { body, is_protobuf, ..ApiResponse::default() };
    for item in items {
        match &item.points {
            Points::Raw(samples) => response.counts.datapoints += samples.len() as u64,
            Points::Buckets(_, buckets) => response.counts.buckets += buckets.len() as u64,
        }
    }
    response
}
