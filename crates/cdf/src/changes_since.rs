//! Lists the instances of a view that were written or deleted since a time.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::feed_state::SyncCursor;
use crate::http::RetryPolicy;
use crate::sync_request::{FeedEndDetector, MAX_SYNC_PAGE_ITEMS, fetch_sync_page_with};
use crate::{DAY_MS, InstanceId, InstanceKind, InstanceSource, Reader, Result};

/// How long CDF keeps the tombstones of deleted instances.
pub const DELETE_RETENTION_MS: i64 = 3 * DAY_MS;

impl Reader {
    /// Returns the ids in `source` that changed at or after `since_ms`, each with the time of its last
    /// deletion, if any. A deleted instance may have been created again.
    pub async fn list_changes_since(
        &self,
        source: &InstanceSource,
        since_ms: i64,
    ) -> Result<BTreeMap<InstanceId, Option<i64>>> {
        // A tombstone may fail the view's own filter, so this selects by container.
        let to_has_data = |(space, id): &(String, String)| json!({"hasData": [{"type": "container", "space": space, "externalId": id}]});
        let mut terms = Vec::new();
        if let Some(view) = source.view.as_ref().filter(|view| !view.containers.is_empty()) {
            let operator = if view.has_filter { "or" } else { "and" };
            terms.push(json!({operator: view.containers.iter().map(to_has_data).collect::<Json>()}));
        }
        let time_term = json!({"range": {"property": [source.kind, "lastUpdatedTime"], "gte": since_ms}});
        match self
            .collect_changes(source, &[&terms[..], &[time_term]].concat(), since_ms, RetryPolicy::HasFallback)
            .await
        {
            // `lastUpdatedTime` has no index.
            Err(error) if error.is_rejection() => {
                self.collect_changes(source, &terms, since_ms, RetryPolicy::Required).await
            }
            result => result,
        }
    }

    async fn collect_changes(
        &self,
        source: &InstanceSource,
        terms: &[Json],
        since_ms: i64,
        retry_policy: RetryPolicy,
    ) -> Result<BTreeMap<InstanceId, Option<i64>>> {
        let field = if source.kind == InstanceKind::Node { "nodes" } else { "edges" };
        let build_set = |terms: &[Json]| {
            let selection = if terms.is_empty() { json!({}) } else { json!({"filter": {"and": terms}}) };
            json!({field: selection, "mode": "onePhase", "skipAlreadyDeleted": false, "limit": MAX_SYNC_PAGE_ITEMS})
        };
        let mut sets = BTreeMap::from([("project".to_owned(), build_set(terms))]);
        if source.view.as_ref().is_some_and(|view| view.may_hold_global_instances) {
            let spaces = self.client.load_global_spaces().await?;
            let space_term = json!({"in": {"property": [source.kind, "space"], "values": spaces[..]}});
            sets.insert("global".to_owned(), build_set(&[terms, &[space_term]].concat()));
        }
        let (mut cursor, mut detector) = (SyncCursor::default(), FeedEndDetector::default());
        let mut changes: BTreeMap<InstanceId, Option<i64>> = BTreeMap::new();
        loop {
            let page = fetch_sync_page_with(self, &sets, &cursor, retry_policy).await?;
            let is_last_page = detector.is_last_page(&page);
            for item in page.items.into_values().flatten().filter(|item| item.last_updated_time >= since_ms) {
                let deleted_time = changes.entry(InstanceId::new(item.space, item.external_id)).or_default();
                *deleted_time = item.deleted_time.max(*deleted_time);
            }
            if is_last_page {
                return Ok(changes);
            }
            if page.next_cursor == cursor {
                return Err(crate::Error::new(
                    crate::ErrorKind::Decode,
                    "the change feed returned the same page twice",
                ));
            }
            cursor = page.next_cursor;
        }
    }
}
