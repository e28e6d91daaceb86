//! Retry policies and backoff.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::request_error::{RequestError, RetryClass};

const MIN_DELAY: Duration = Duration::from_millis(25);
const MAX_DELAY: Duration = Duration::from_secs(3);
/// Made regardless of elapsed time, so that one read timeout does not exhaust `retry_time`.
const MIN_ATTEMPTS: u32 = 3;
const MAX_SERVER_ERRORS: u32 = 8;
/// Throttling shows that CDF is available, which justifies retrying for longer.
const THROTTLED_RETRY_TIME_FACTOR: u32 = 4;

/// How persistently a request is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetryPolicy {
    /// The result only sizes work: make a few quick attempts.
    BestEffort,
    /// The caller has a fallback if CDF times out.
    HasFallback,
    Required,
}

pub(crate) struct RetryState {
    policy: RetryPolicy,
    retry_time: Duration,
    backoff: ExponentialBackoff,
    error_counts: HashMap<RetryClass, u32>,
    first_error_at: Option<Instant>,
}

impl RetryState {
    pub fn new(policy: RetryPolicy, retry_time: Duration) -> Self {
        let backoff = ExponentialBuilder::new().with_min_delay(MIN_DELAY).with_max_delay(MAX_DELAY);
        let backoff = backoff.with_jitter().without_max_times().build();
        Self { policy, retry_time, backoff, error_counts: HashMap::new(), first_error_at: None }
    }

    pub fn count_attempts(&self) -> u32 {
        self.error_counts.values().sum()
    }

    /// Counts the attempts that timed out or exceeded the response size limit.
    pub fn count_overloads(&self) -> u32 {
        [RetryClass::TimedOut, RetryClass::ReadTimeout, RetryClass::Oversized]
            .iter()
            .filter_map(|retry_class| self.error_counts.get(retry_class))
            .sum()
    }

    /// Returns the delay before the next attempt, or `None` to give up. Without `has_succeeded`, wrong
    /// settings are the likely cause. `can_shrink` is whether the request can ask for a smaller page.
    pub fn get_next_delay(
        &mut self,
        error: &RequestError,
        has_succeeded: bool,
        can_shrink: bool,
    ) -> Option<Duration> {
        let same_class_count =
            *self.error_counts.entry(error.retry_class).and_modify(|count| *count += 1).or_insert(1);
        let elapsed = self.first_error_at.get_or_insert_with(Instant::now).elapsed();
        let is_below_min_attempts = self.count_attempts() < MIN_ATTEMPTS;
        let has_time = is_below_min_attempts || elapsed < self.retry_time;
        let should_retry = match error.retry_class {
            RetryClass::Permanent => false,
            RetryClass::Unauthorized => same_class_count <= if has_succeeded { 3 } else { 1 },
            RetryClass::TimedOut if self.policy != RetryPolicy::Required => same_class_count < 2,
            _ if self.policy == RetryPolicy::BestEffort => {
                is_below_min_attempts && error.retry_class != RetryClass::ReadTimeout
            }
            RetryClass::Unreachable if !has_succeeded => is_below_min_attempts,
            RetryClass::Oversized => can_shrink,
            RetryClass::TimedOut => can_shrink || same_class_count < MAX_SERVER_ERRORS && has_time,
            RetryClass::ServerError => same_class_count < MAX_SERVER_ERRORS && has_time,
            RetryClass::Unreachable | RetryClass::Outage | RetryClass::ReadTimeout => has_time,
            RetryClass::Throttled => {
                is_below_min_attempts || elapsed < self.retry_time * THROTTLED_RETRY_TIME_FACTOR
            }
        };
        let delay = match error.retry_class {
            RetryClass::Unauthorized | RetryClass::Oversized => Duration::ZERO,
            RetryClass::TimedOut => MIN_DELAY,
            _ => self.backoff.next().unwrap_or(MAX_DELAY),
        };
        let retry_after = error.retry_after.unwrap_or_default();
        let max_delay =
            (self.retry_time * THROTTLED_RETRY_TIME_FACTOR).saturating_sub(elapsed).max(MAX_DELAY);
        (should_retry && retry_after <= max_delay).then(|| delay.max(retry_after))
    }
}
