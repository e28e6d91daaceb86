//! Reads `/sync` as a list of the instances that have changed since a cursor.
//!
//! No request filters by a property or by a view: the feed does not report an instance that stops matching.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use crate::feed_state::SyncCursor;
use crate::http::RetryPolicy;
use crate::sync_request::{FeedEndDetector, MAX_SYNC_PAGE_ITEMS, fetch_sync_page, fetch_sync_page_with};
use crate::{InstanceId, InstanceKind, InstanceSource, Reader, Result};

/// The writes between two positions of the feed, in any view.
#[derive(Debug, Default)]
pub struct InstanceChanges {
    /// The instances of the source's kind that were created, updated or deleted.
    pub changed_ids: BTreeSet<InstanceId>,
    /// Deleting a node can also delete edges and clear relations, which the feed may not report.
    pub deleted_node_ids: BTreeSet<InstanceId>,
    /// The position after these changes.
    pub cursor: SyncCursor,
}

impl Reader {
    /// Returns the current end of the feed for `source`. Take it before the scan that it is to follow.
    /// Unless `is_required`, the request has few attempts.
    pub async fn take_sync_cursor(&self, source: &InstanceSource, is_required: bool) -> Result<SyncCursor> {
        let sets = self.build_sync_sets(source).await?;
        let retry_policy = if is_required { RetryPolicy::Required } else { RetryPolicy::BestEffort };
        Ok(fetch_sync_page_with(self, &sets, &SyncCursor::default(), retry_policy).await?.next_cursor)
    }

    /// Reads the feed from `cursor` to its end. Returns `None` if it has more than `max_item_count` items,
    /// or if `cursor` does not cover `source`.
    pub async fn read_changes(
        &self,
        source: &InstanceSource,
        cursor: &SyncCursor,
        max_item_count: usize,
    ) -> Result<Option<InstanceChanges>> {
        let sets = self.build_sync_sets(source).await?;
        if !sets.keys().eq(cursor.0.keys()) {
            return Ok(None);
        }
        let mut changes = InstanceChanges { cursor: cursor.clone(), ..InstanceChanges::default() };
        let (mut item_count, mut detector) = (0, FeedEndDetector::default());
        while item_count <= max_item_count {
            let page = fetch_sync_page(self, &sets, &changes.cursor).await?;
            let is_last_page = detector.is_last_page(&page);
            changes.cursor = page.next_cursor;
            for item in page.items.into_values().flatten() {
                item_count += 1;
                let id = InstanceId::new(item.space, item.external_id);
                if item.instance_type == InstanceKind::Node && item.deleted_time.is_some() {
                    changes.deleted_node_ids.insert(id.clone());
                }
                if item.instance_type == source.kind {
                    changes.changed_ids.insert(id);
                }
            }
            if is_last_page {
                return Ok(Some(changes));
            }
        }
        Ok(None)
    }

    /// Instances in global spaces are reported only to a result set that names those spaces.
    async fn build_sync_sets(&self, source: &InstanceSource) -> Result<BTreeMap<String, Json>> {
        let global_spaces = match &source.view {
            Some(view) if view.may_hold_global_instances => Some(self.client.load_global_spaces().await?),
            _ => None,
        };
        let kinds: &[&str] = if source.kind == InstanceKind::Edge { &["node", "edge"] } else { &["node"] };
        let mut sets = BTreeMap::new();
        for kind in kinds {
            let field = format!("{kind}s");
            let build_set = |selection: Json| json!({&field: selection, "mode": "noBackfill", "limit": MAX_SYNC_PAGE_ITEMS});
            if let Some(spaces) = &global_spaces {
                let filter = json!({"in": {"property": [kind, "space"], "values": spaces[..]}});
                sets.insert(format!("global_{field}"), build_set(json!({"filter": filter})));
            }
            sets.insert(field.clone(), build_set(json!({})));
        }
        Ok(sets)
    }
}
