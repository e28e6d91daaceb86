//! Rate limiting of failed logins.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::time::Instant;

const MAX_UNDELAYED_FAILURES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(5);
const MAX_QUEUE_WAIT: Duration = Duration::from_secs(15);
const RECORD_EXPIRY: Duration = Duration::from_secs(15 * 60);
const MAX_RECORDS: u64 = 10_000;

/// Failures are counted per address and user, so that one client with a stale password does not delay
/// the other users behind the same gateway.
pub(crate) type Origin = (IpAddr, String);

/// The cache evicts the least frequently used records, so a flood of user names cannot clear one.
pub(crate) struct Throttle(Cache<Origin, Arc<Mutex<FailureRecord>>>);

struct FailureRecord {
    failure_count: u32,
    last_attempt_at: Instant,
}

impl Throttle {
    pub fn new() -> Self {
        Self(Cache::builder().max_capacity(MAX_RECORDS).time_to_idle(RECORD_EXPIRY).build())
    }

    /// When this attempt's password may be checked, or `None` if too many are already waiting.
    ///
    /// The delay precedes the check and attempts are serialized, so neither disconnecting early nor
    /// guessing on concurrent connections avoids it.
    pub fn schedule_attempt(&self, origin: &Origin) -> Option<Instant> {
        let now = Instant::now();
        let Some(record) = self.0.get(origin) else { return Some(now) };
        let mut record = record.lock();
        let delay = match record.failure_count.checked_sub(MAX_UNDELAYED_FAILURES) {
            None => Duration::ZERO,
            Some(excess) => FIRST_DELAY.saturating_mul(2u32.saturating_pow(excess)).min(MAX_DELAY),
        };
        let next_attempt_at = record.last_attempt_at.max(now) + delay;
        (next_attempt_at <= now + MAX_QUEUE_WAIT).then(|| {
            record.last_attempt_at = next_attempt_at;
            next_attempt_at
        })
    }

    pub fn record_failure(&self, origin: Origin) {
        let create_record =
            || Arc::new(Mutex::new(FailureRecord { failure_count: 0, last_attempt_at: Instant::now() }));
        let record = self.0.get_with(origin, create_record);
        let mut record = record.lock();
        record.failure_count = record.failure_count.saturating_add(1);
    }

    pub fn record_success(&self, origin: &Origin) {
        self.0.invalidate(origin);
    }
}
