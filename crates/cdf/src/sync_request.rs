//! Single requests to `/sync`, CDF's feed of changed instances.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::feed_state::SyncCursor;
use crate::http::request_error::RequestError;
use crate::http::{ApiRequest, Endpoint, EndpointClass, JSON_MEDIA_TYPE, RetryPolicy, from_json};
use crate::source::INSTANCE_CAPABILITIES;
use crate::{InstanceKind, Reader, Result};

const SYNC: Endpoint = Endpoint {
    path: "projects/{project}/models/instances/sync",
    class: EndpointClass::Instances,
    required_capabilities: INSTANCE_CAPABILITIES,
    accept: JSON_MEDIA_TYPE,
};
pub(crate) const MAX_SYNC_PAGE_ITEMS: usize = 2000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SyncPage {
    pub items: BTreeMap<String, Vec<SyncItem>>,
    pub next_cursor: SyncCursor,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SyncItem {
    pub instance_type: InstanceKind,
    pub space: String,
    pub external_id: String,
    pub last_updated_time: i64,
    pub deleted_time: Option<i64>,
}

/// Detects the end of the feed in a sequence of pages.
#[derive(Default)]
pub(crate) struct FeedEndDetector {
    was_short: bool,
}

impl FeedEndDetector {
    /// A busy project may never return an empty page, so two short pages in a row also end the feed.
    pub fn is_last_page(&mut self, page: &SyncPage) -> bool {
        let item_count = page.items.values().map(Vec::len).max().unwrap_or(0);
        let is_short = item_count < MAX_SYNC_PAGE_ITEMS;
        let was_short = std::mem::replace(&mut self.was_short, is_short);
        item_count == 0 || (is_short && was_short)
    }
}

/// Fetches the ids and times of the next page of each result set in `sets`.
pub(crate) async fn fetch_sync_page(
    reader: &Reader,
    sets: &BTreeMap<String, Json>,
    cursor: &SyncCursor,
) -> Result<SyncPage> {
    // Callers can read the instances instead, so a failing feed must not delay them for long.
    fetch_sync_page_with(reader, sets, cursor, RetryPolicy::BestEffort).await
}

pub(crate) async fn fetch_sync_page_with(
    reader: &Reader,
    sets: &BTreeMap<String, Json>,
    cursor: &SyncCursor,
    retry_policy: RetryPolicy,
) -> Result<SyncPage> {
    let select: Json = sets.keys().map(|name| (name.clone(), json!({}))).collect();
    let body = json!({"with": sets, "select": select, "cursors": cursor});
    let request = ApiRequest::new_post(SYNC, "read the change feed", body).with_retry_policy(retry_policy);
    let names: Vec<String> = sets.keys().cloned().collect();
    let decode = move |body: &[u8]| {
        let page: SyncPage = from_json(body)?;
        if !page.items.keys().eq(&names) || !page.next_cursor.0.keys().eq(&names) {
            return Err(RequestError::from_malformed_response("it lacks a result set or its cursor"));
        }
        Ok(page)
    };
    reader.spawn_request(ApiRequest { is_counted: false, ..request }, decode).await
}
