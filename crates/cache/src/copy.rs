//! One immutable version of a copy, and how fresh it is.

use std::time::{Duration, Instant, SystemTime};

use cdfsql_cdf::SyncCursor;

use crate::rows::Rows;

#[derive(Clone)]
pub(crate) struct ViewCopy {
    pub rows: Rows,
    /// `rows` includes every write before this position of the feed.
    pub cursor: SyncCursor,
    /// The digest of the view's fingerprint.
    pub fingerprint: String,
    pub checked_at: CheckTime,
}

/// When the request that proved a read current was sent.
#[derive(Clone, Copy)]
pub(crate) struct CheckTime {
    pub system_time: SystemTime,
    /// `None` if another process sent it.
    pub instant: Option<Instant>,
}

impl CheckTime {
    pub fn now() -> Self {
        Self { system_time: SystemTime::now(), instant: Some(Instant::now()) }
    }

    /// Returns the earlier of this time and `other`.
    pub fn backdate_to(self, other: Instant) -> Self {
        let Some(instant) = self.instant.filter(|instant| *instant > other) else { return self };
        Self { system_time: self.system_time - (instant - other), instant: Some(other) }
    }
}

/// The oldest data that a statement accepts.
#[derive(Clone, Copy)]
pub(crate) struct Freshness {
    pub statement_start: Instant,
    pub max_staleness: Duration,
}

impl Freshness {
    /// Requires a check that is sent after this call.
    pub fn now() -> Self {
        Self { statement_start: Instant::now(), max_staleness: Duration::ZERO }
    }

    pub fn accepts_check(self, checked_at: CheckTime) -> bool {
        // A monotonic clock can stop while the machine is suspended, so the age is taken from both clocks.
        let is_recent = checked_at.system_time.elapsed().is_ok_and(|age| age < self.max_staleness);
        match checked_at.instant {
            Some(instant) => {
                instant > self.statement_start || (is_recent && instant.elapsed() < self.max_staleness)
            }
            None => is_recent,
        }
    }
}
