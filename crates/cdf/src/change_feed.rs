//! Tracks the instances that were written so recently that the aggregate index may not reflect them.
//!
//! CDF gives no watermark for its index, so every write of the last [`MAX_INDEX_LAG`] counts as unindexed.
//! The first poll selects those writes by `lastUpdatedTime`, and later polls continue its cursor. No poll
//! filters by view or property, because the feed does not report an instance that stops matching.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::feed_state::{ChangeFeed, FeedPosition, FeedState, SyncCursor};
use crate::reader::MAX_INDEX_LAG;
use crate::sync_request::{FeedEndDetector, MAX_SYNC_PAGE_ITEMS, SyncItem, fetch_sync_page};
use crate::{Error, ErrorKind, InstanceId, InstanceKind, Reader, Result};

/// More ids than this do not fit the filter of an aggregate request.
const MAX_RECENT_IDS: usize = 1000;
/// A space with this many of those ids is omitted from the next attempt.
const MIN_BUSY_SPACE_IDS: usize = 100;
/// Bounds the first polls of one statement, each of which omits more spaces.
const MAX_FIRST_POLLS: usize = 3;
/// Bounds the items of one poll. A feed can repeat the same few ids without end.
const MAX_POLL_ITEMS: usize = 2 * MAX_SYNC_PAGE_ITEMS;
/// CDF may find the first poll's filter slow, and a scan is the alternative.
pub(crate) const POLL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a feed that had too many writes, or that CDF does not serve, is left alone.
const RETRY_INTERVAL_MS: i64 = 30_000;

/// The recent writes of one kind of instance.
#[derive(Default)]
pub(crate) struct RecentWrites {
    /// The instances that were created, updated or deleted.
    pub ids: BTreeSet<InstanceId>,
    /// The spaces with too many writes to list. Any of their instances may have changed.
    pub busy_spaces: BTreeSet<String>,
    pub may_have_deletes: bool,
}

/// Returns the reason to report for an aggregate that too many writes keep from the index.
pub(crate) fn format_overflow_reason() -> String {
    format!("more than {MAX_RECENT_IDS} instances were written in the last 15 minutes")
}

impl ChangeFeed {
    /// Returns the writes that the index may lack, or the reason why they are not known.
    pub async fn fetch_recent_writes(
        &self,
        reader: &Reader,
        kind: InstanceKind,
    ) -> Result<RecentWrites, String> {
        let indexed_until_ms = reader.get_indexed_until_ms();
        let mut state = if kind == InstanceKind::Node { &self.nodes } else { &self.edges }.lock().await;
        let now_ms = reader.client.transport.get_server_time_ms();
        if let Some((_, reason)) = state.suspension.as_ref().filter(|(until_ms, _)| now_ms < *until_ms) {
            return Err(reason.clone());
        }
        // A busy space may have become idle.
        state.position.take_if(|position| {
            !position.busy_spaces.is_empty() && now_ms > position.created_at_ms + RETRY_INTERVAL_MS
        });
        let (mut busy_spaces, mut first_poll_count) = (BTreeSet::new(), 0);
        loop {
            let position = state.position.get_or_insert_with(|| {
                FeedPosition::new(reader, kind, Some(indexed_until_ms), busy_spaces.clone())
            });
            let is_first_poll = position.cursor == SyncCursor::default();
            let result = position.poll_feed(reader, indexed_until_ms).await;
            if let Ok(true) = result {
                return Ok(position.collect_writes(indexed_until_ms));
            }
            let new_busy_spaces = position.find_busy_spaces();
            first_poll_count += usize::from(is_first_poll);
            state.position = None;
            match result {
                // The cursor may have expired, fallen far behind or skipped a space, so select by time again.
                _ if !is_first_poll => {}
                Err(error) => return Err(state.record_failure(reader, kind, &error).await),
                Ok(_) if !new_busy_spaces.is_empty() && first_poll_count < MAX_FIRST_POLLS => {
                    busy_spaces.extend(new_busy_spaces);
                }
                Ok(_) => {
                    state.suspension = Some((now_ms + RETRY_INTERVAL_MS, format_overflow_reason()));
                    return Err(format_overflow_reason());
                }
            }
        }
    }
}

impl FeedState {
    /// Handles the failure of a first poll, and returns the reason to report.
    async fn record_failure(&mut self, reader: &Reader, kind: InstanceKind, error: &Error) -> String {
        let reason = error.to_string();
        // These errors say nothing about the feed, and must not affect later statements.
        if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Authentication) {
            return reason;
        }
        // A cursor from the end of the feed needs no filter, and covers all unindexed writes once it is old enough.
        let mut position = FeedPosition::new(reader, kind, None, BTreeSet::new());
        let mut suspension_ms = RETRY_INTERVAL_MS;
        if error.is_rejection()
            && let Ok(Ok(page)) =
                tokio::time::timeout(POLL_TIMEOUT, fetch_sync_page(reader, &position.sets, &position.cursor))
                    .await
        {
            position.cursor = page.next_cursor;
            position.access_state = reader.fetch_access_state().await;
            self.position = Some(position);
            // The `Date` header has a resolution of one second.
            suspension_ms = MAX_INDEX_LAG.as_millis() as i64 + 1000;
        }
        self.suspension =
            Some((reader.client.transport.get_server_time_ms() + suspension_ms, reason.clone()));
        reason
    }
}

impl FeedPosition {
    /// Starts at the writes since `start_ms` outside `busy_spaces`, or at the end of the feed.
    fn new(
        reader: &Reader,
        kind: InstanceKind,
        start_ms: Option<i64>,
        busy_spaces: BTreeSet<String>,
    ) -> Self {
        let mut sets = build_feed_sets(kind, start_ms);
        for (name, set) in sets.iter_mut().filter(|_| !busy_spaces.is_empty()) {
            let is_busy = json!({"in": {"property": [kind, "space"], "values": busy_spaces}});
            set[name]["filter"] = json!({"and": [set[name]["filter"], {"not": is_busy}]});
        }
        Self {
            sets,
            cursor: SyncCursor::default(),
            busy_spaces,
            created_at_ms: reader.client.transport.get_server_time_ms(),
            access_state: None,
            write_times: BTreeMap::new(),
            last_delete_ms: None,
            polled_at: None,
        }
    }

    fn find_busy_spaces(&self) -> Vec<String> {
        let id_counts = self.write_times.keys().counts_by(|id| &id.space).into_iter();
        id_counts.filter(|(_, count)| *count >= MIN_BUSY_SPACE_IDS).map(|(space, _)| space.clone()).collect()
    }

    /// Advances to the end of the feed, unless an earlier poll is recent enough for `reader`.
    /// Returns `false` if there are too many writes, or if the cursor may have skipped some.
    async fn poll_feed(&mut self, reader: &Reader, indexed_until_ms: i64) -> Result<bool> {
        if self.polled_at.is_some_and(|polled_at| reader.accepts_data_from(polled_at)) {
            return Ok(true);
        }
        let (started_at, is_first_poll) = (Instant::now(), self.cursor == SyncCursor::default());
        // A cancelled poll leaves the state unknown.
        let previous_access_state = self.access_state.take();
        let (is_complete, access_state) =
            tokio::join!(self.read_to_end(reader, indexed_until_ms), reader.fetch_access_state());
        // The feed does not report the earlier writes of a space that has become readable.
        let is_valid = is_complete?
            && (is_first_poll || (access_state.is_some() && access_state == previous_access_state));
        if is_valid {
            (self.polled_at, self.access_state) = (Some(started_at), access_state);
        }
        Ok(is_valid)
    }

    /// Returns `false` if there are too many writes.
    async fn read_to_end(&mut self, reader: &Reader, indexed_until_ms: i64) -> Result<bool> {
        // A statement that waited for the lock can have an earlier bound than this one.
        let expired_before_ms = indexed_until_ms - RETRY_INTERVAL_MS;
        self.write_times.retain(|_, time_ms| *time_ms >= expired_before_ms);
        let (mut detector, mut item_count) = (FeedEndDetector::default(), 0);
        loop {
            let page =
                tokio::time::timeout(POLL_TIMEOUT, fetch_sync_page(reader, &self.sets, &self.cursor)).await;
            let page = page.map_err(|_| {
                Error::new(
                    ErrorKind::TimedOut,
                    format!("the change feed did not respond within {POLL_TIMEOUT:?}"),
                )
            })??;
            let is_last_page = detector.is_last_page(&page);
            self.cursor = page.next_cursor;
            for item in page.items.into_values().flatten() {
                item_count += 1;
                self.record_item(item, expired_before_ms);
            }
            if self.write_times.len() > MAX_RECENT_IDS || item_count > MAX_POLL_ITEMS {
                return Ok(false);
            }
            if is_last_page {
                return Ok(true);
            }
        }
    }

    fn record_item(&mut self, item: SyncItem, expired_before_ms: i64) {
        self.last_delete_ms = self.last_delete_ms.max(item.deleted_time);
        let time_ms = item.last_updated_time.max(item.deleted_time.unwrap_or(i64::MIN));
        if time_ms >= expired_before_ms {
            let latest_ms =
                self.write_times.entry(InstanceId::new(item.space, item.external_id)).or_insert(time_ms);
            *latest_ms = time_ms.max(*latest_ms);
        }
    }

    fn collect_writes(&self, since_ms: i64) -> RecentWrites {
        let recent = self.write_times.iter().filter(|(_, time_ms)| **time_ms >= since_ms);
        RecentWrites {
            ids: recent.map(|(id, _)| id.clone()).collect(),
            busy_spaces: self.busy_spaces.clone(),
            may_have_deletes: self.last_delete_ms >= Some(since_ms) || !self.busy_spaces.is_empty(),
        }
    }
}

/// Builds the one result set that selects the writes and deletes since `start_ms`, or from now on.
pub(crate) fn build_feed_sets(kind: InstanceKind, start_ms: Option<i64>) -> BTreeMap<String, Json> {
    let name = if kind == InstanceKind::Node { "nodes" } else { "edges" };
    let mut set = json!({name: {}, "mode": "noBackfill", "limit": MAX_SYNC_PAGE_ITEMS});
    if let Some(start_ms) = start_ms {
        set[name]["filter"] = json!({"range": {"property": [kind, "lastUpdatedTime"], "gte": start_ms}});
        set["mode"] = json!("onePhase");
        set["skipAlreadyDeleted"] = json!(false);
    }
    BTreeMap::from([(name.to_owned(), set)])
}
