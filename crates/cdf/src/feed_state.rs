//! What a client remembers of CDF's change feed between statements.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tokio::sync::Mutex;

use crate::InstanceId;

/// A position in the change feed: CDF's cursor for each result set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyncCursor(pub(crate) BTreeMap<String, String>);

/// The feeds of one set of credentials. Concurrent statements share their polls.
#[derive(Default)]
pub(crate) struct ChangeFeed {
    pub nodes: Mutex<FeedState>,
    pub edges: Mutex<FeedState>,
}

#[derive(Default)]
pub(crate) struct FeedState {
    pub position: Option<FeedPosition>,
    /// Until this time by CDF's clock, the feed is not polled, for the given reason.
    pub suspension: Option<(i64, String)>,
}

/// All times in milliseconds are by CDF's clock.
pub(crate) struct FeedPosition {
    pub sets: BTreeMap<String, Json>,
    pub cursor: SyncCursor,
    /// The spaces that `sets` omit, because they had too many writes.
    pub busy_spaces: BTreeSet<String>,
    pub created_at_ms: i64,
    /// The caller's capabilities when the cursor was taken, if they are known.
    pub access_state: Option<String>,
    /// The time of the last write of each instance up to `cursor`.
    pub write_times: BTreeMap<InstanceId, i64>,
    pub last_delete_ms: Option<i64>,
    /// When the last complete poll was started.
    pub polled_at: Option<Instant>,
}
