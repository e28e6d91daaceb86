//! The newest point of each series.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::columns::{RawColumns, Status};
use super::fetch::{DATAPOINTS, align_items, build_request, build_request_item};
use super::time_range::clamp_time_range;
use crate::http::{Endpoint, JSON_MEDIA_TYPE, from_json};
use crate::{ClassicId, DatapointBatch, InstanceId, Reader, Result, SeriesId, SeriesRead};

pub(crate) const LATEST: Endpoint =
    Endpoint { path: "projects/{project}/timeseries/data/latest", accept: JSON_MEDIA_TYPE, ..DATAPOINTS };

#[derive(Deserialize)]
struct LatestResponse {
    items: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    id: Option<i64>,
    external_id: Option<String>,
    instance_id: Option<InstanceId>,
    #[serde(default)]
    is_string: bool,
    #[serde(default)]
    is_step: bool,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    datapoints: Vec<Point>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Point {
    timestamp: i64,
    #[serde(default)]
    value: Json,
    numeric_value: Option<f64>,
    string_value: Option<String>,
    #[serde(default)]
    status: Json,
}

/// Fetches the latest point of the reads at `read_indexes`, of which there are at most 100.
pub(super) async fn fetch_latest(
    reader: &Reader,
    reads: &[SeriesRead],
    mut read_indexes: Vec<usize>,
) -> Result<Vec<DatapointBatch>> {
    let mut batches = Vec::new();
    // If CDF treats `before` as inclusive, repeat the request one millisecond earlier.
    for offset_ms in [0, 1] {
        if read_indexes.is_empty() {
            break;
        }
        let requested = std::mem::take(&mut read_indexes);
        let items =
            requested.iter().map(|read_index| build_latest_item(&reads[*read_index], offset_ms)).collect();
        let ids = requested.iter().map(|read_index| reads[*read_index].id.clone()).collect_vec();
        let decode = move |body: &[u8]| {
            align_items(&ids.iter().collect_vec(), from_json::<LatestResponse>(body)?.items, Item::list_ids)
        };
        let items = reader.spawn_request(build_request(LATEST, items), decode).await?;
        for (read_index, item) in requested.into_iter().zip(items) {
            if item.is_none() {
                reader.unknown_series.lock().insert(reads[read_index].id.clone());
            }
            let Some((point, item)) = item.and_then(|mut item| Some((item.datapoints.pop()?, item))) else {
                continue;
            };
            reader.metrics.add_rows(1);
            let read = &reads[read_index];
            if point.timestamp >= read.end {
                read_indexes.push(read_index);
            } else if point.timestamp >= read.start {
                batches.push(point.to_columns(&item).into_raw(read_index));
            }
        }
    }
    Ok(batches)
}

fn build_latest_item(read: &SeriesRead, offset_ms: i64) -> Json {
    let before = clamp_time_range(read).1 - offset_ms;
    let mut item = build_request_item(read);
    // The API takes a string of digits, which cannot represent a time before 1970.
    item["before"] = if before < 0 { json!(before) } else { json!(before.to_string()) };
    item
}

impl Item {
    fn list_ids(&self) -> Vec<SeriesId> {
        let classic_ids =
            [self.id.map(ClassicId::Internal), self.external_id.clone().map(ClassicId::External)];
        let classic_ids = classic_ids.into_iter().flatten().map(SeriesId::from);
        classic_ids.chain(self.instance_id.clone().map(SeriesId::from)).collect()
    }
}

impl Point {
    fn to_columns(&self, item: &Item) -> RawColumns {
        let (number, text) = match &self.value {
            Json::String(text) if item.is_string => (None, Some(text.as_str())),
            // A Bad point's NaN or infinity.
            Json::String(text) => (text.parse().ok(), None),
            value => (value.as_f64().or(self.numeric_value), self.string_value.as_deref()),
        };
        let symbol = self.status["symbol"].as_str().unwrap_or_default();
        let mut columns = RawColumns::default();
        columns.is_step = item.is_step || item.is_string || item.kind.as_deref() == Some("state");
        columns.append_point(
            self.timestamp,
            number,
            text,
            self.status["code"].as_i64().map(|code| Status { code, symbol }),
        );
        columns
    }
}
