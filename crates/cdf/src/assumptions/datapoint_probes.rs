//! Probes of the datapoint endpoints.

use futures::TryStreamExt;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::sample::{ProjectSample, post_json};
use super::verdict::Finding;
use crate::error::none_if_rejected;
use crate::series::fetch::{DATAPOINTS, build_request};
use crate::series::latest::LATEST;
use crate::series::protobuf::{Item, decode_items};
use crate::{
    Aggregate, DAY_MS, END_TIMESTAMP_MS, HOUR_MS, InstanceId, MIN_TIMESTAMP_MS, MINUTE_MS, PointOptions,
    PointValues, ReadMode, Reader, Result, SeriesRead,
};

const MAX_POINTS: usize = 2000;
const MAX_BUCKETS: usize = 10_000;

pub(super) async fn fetch_items(reader: &Reader, items: Vec<Json>) -> Result<Vec<Item>> {
    reader.spawn_request(build_request(DATAPOINTS, items), decode_items).await
}

/// Builds a request item for a range that almost certainly has no point.
pub(super) fn build_empty_item(id: &InstanceId) -> Json {
    json!({"instanceId": id, "start": MIN_TIMESTAMP_MS, "end": MIN_TIMESTAMP_MS + 1, "limit": 1})
}

/// Returns the first points, as times and values, of the numeric series that has the most.
async fn sample_points(sample: &ProjectSample) -> Result<Option<(&InstanceId, Vec<(i64, f64)>)>> {
    let build_read = |id: &InstanceId| SeriesRead {
        id: id.clone().into(),
        start: MIN_TIMESTAMP_MS,
        end: sample.reader.get_indexed_until_ms(),
        mode: ReadMode::Raw { first: Some(MAX_POINTS) },
        options: PointOptions::default(),
    };
    let reads = sample.series_ids.iter().map(build_read).collect();
    let mut points = vec![Vec::new(); sample.series_ids.len()];
    for batch in sample.reader.read_datapoints(reads, None).try_concat().await? {
        if let PointValues::Raw { numbers: Some(numbers), strings: None, .. } = &batch.values {
            let times = batch.timestamps.values().iter().map(|micros| micros.div_euclid(1000));
            points[batch.read_index].extend(times.zip(numbers.values().iter().copied()));
        }
    }
    Ok(sample
        .series_ids
        .iter()
        .zip(points)
        .filter(|(_, points)| points.len() > 1)
        .max_by_key(|(_, points)| points.len()))
}

pub(super) async fn probe_aggregates(sample: &ProjectSample) -> Result<Finding> {
    let Some((id, points)) = sample_points(sample).await? else {
        return Ok(Finding::new_untested("no numeric series was sampled"));
    };
    let (first_ms, last_ms) = (points[0].0, points[points.len() - 1].0);
    let units = [("1s", 1000), ("1m", MINUTE_MS), ("1h", HOUR_MS)];
    let (granularity, unit_ms) =
        units.into_iter().find(|(_, unit_ms)| last_ms - first_ms < 1000 * unit_ms).unwrap_or(("1d", DAY_MS));
    // The last bucket may have points beyond the sample.
    let start = first_ms - first_ms.rem_euclid(unit_ms);
    let end = (last_ms - last_ms.rem_euclid(unit_ms)).min(start + MAX_BUCKETS as i64 * unit_ms);
    let values = points.iter().filter(|(time, _)| *time < end).map(|(_, value)| *value).collect_vec();
    if values.is_empty() {
        return Ok(Finding::new_untested("the sampled points lie within one second"));
    }
    let item = json!({
        "instanceId": id, "start": start, "end": end, "limit": MAX_BUCKETS,
        "granularity": granularity, "aggregates": ["count", "sum", "min", "max"],
    });
    let items = fetch_items(&sample.reader, vec![item]).await?;
    let buckets = items
        .iter()
        .flat_map(|item| &item.buckets)
        .filter(|bucket| bucket.get_aggregate(Aggregate::Count) > Some(0.0))
        .collect_vec();
    let iter_aggregate = |name| buckets.iter().filter_map(move |bucket| bucket.get_aggregate(name));
    let count = iter_aggregate(Aggregate::Count).sum::<f64>() as usize;
    if count != values.len() && items.iter().any(|item| item.cursor.is_some()) {
        return Ok(Finding::new_untested("the buckets do not fit one page"));
    }
    let tolerance = 1e-9 * values.iter().map(|value| value.abs()).sum::<f64>();
    let is_equal = count == values.len()
        && (iter_aggregate(Aggregate::Sum).sum::<f64>() - values.iter().sum::<f64>()).abs() <= tolerance
        && iter_aggregate(Aggregate::Min).reduce(f64::min) == values.iter().copied().reduce(f64::min)
        && iter_aggregate(Aggregate::Max).reduce(f64::max) == values.iter().copied().reduce(f64::max);
    Ok(Finding::new(is_equal, format!("count, sum, min and max of {} points were compared", values.len())))
}

pub(super) async fn probe_identity(sample: &ProjectSample) -> Result<Finding> {
    let Some((id, _)) = sample_points(sample).await? else {
        return Ok(Finding::new_untested("no numeric series was sampled"));
    };
    let items = fetch_items(&sample.reader, vec![build_empty_item(id)]).await?;
    let is_identified =
        matches!(items.as_slice(), [item] if item.ids.contains(&id.clone().into()) && !item.lacks_aggregates);
    Ok(Finding::new(is_identified, "a series was read over an empty range"))
}

pub(super) async fn probe_limits(sample: &ProjectSample) -> Result<Finding> {
    let Some((id, _)) = sample_points(sample).await? else {
        return Ok(Finding::new_untested("no numeric series was sampled"));
    };
    let granularity = format!("{}d", (END_TIMESTAMP_MS - MIN_TIMESTAMP_MS) / DAY_MS);
    let item = json!({
        "instanceId": id, "start": MIN_TIMESTAMP_MS, "end": END_TIMESTAMP_MS, "limit": 1,
        "granularity": granularity, "aggregates": ["count"],
    });
    if none_if_rejected(fetch_items(&sample.reader, vec![item]).await)?.is_none() {
        return Ok(Finding::new(false, "a bucket of 200 years was rejected"));
    }
    let items = [json!(MIN_TIMESTAMP_MS + 1), json!(END_TIMESTAMP_MS.to_string())]
        .map(|before| json!({"instanceId": id, "before": before}));
    Ok(match none_if_rejected(post_json(&sample.reader, LATEST, json!({"items": items})).await)? {
        Some(_) => Finding::new(true, "both were accepted"),
        None => Finding::new(false, "the latest endpoint rejected 1900 or 2100"),
    })
}
