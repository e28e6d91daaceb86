//! Request counters for reads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::read_buffers::{ReadBufferPool, ReadBuffers};
use crate::{Error, ErrorKind, Result};

/// The counters of a [`ReadMetrics`] at one instant. Token, schema and statistics requests are excluded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadMetricsSnapshot {
    /// Excludes `retries`.
    pub requests: u64,
    /// Instances, groups, datapoints and buckets received.
    pub rows: u64,
    /// Response bytes before decompression.
    pub bytes: u64,
    /// Attempts after the first.
    pub retries: u64,
    /// Time spent in backoff after HTTP 429.
    pub throttled: Duration,
    /// Wall time during which at least one request was queued, in flight or in backoff. Excludes decoding.
    pub wait_time: Duration,
}

/// Shared counters. Create one root per statement: request permits are divided evenly among roots, and
/// a statement sees the writes that were acknowledged before its root was created.
#[derive(Clone, Debug, Default)]
pub struct ReadMetrics(Arc<MetricsNode>);

#[derive(Debug)]
struct MetricsNode {
    /// When the root was created, which is when the statement began.
    started_at: Instant,
    state: Mutex<MetricsState>,
    parent: Option<ReadMetrics>,
    max_request_count: Option<u64>,
    buffers: ReadBuffers,
}

impl Default for MetricsNode {
    fn default() -> Self {
        Self {
            started_at: Instant::now(),
            state: Mutex::default(),
            parent: None,
            max_request_count: None,
            buffers: ReadBuffers::default(),
        }
    }
}

#[derive(Debug, Default)]
struct MetricsState {
    counters: ReadMetricsSnapshot,
    running_timer_count: usize,
    /// When `running_timer_count` last became positive; `None` while it is 0.
    waiting_since: Option<Instant>,
}

/// Adds to `wait_time` until it is dropped. Overlapping timers count once.
pub(crate) struct WaitTimer<'a>(&'a ReadMetrics);

impl Drop for WaitTimer<'_> {
    fn drop(&mut self) {
        self.0.update_states(|state| {
            state.running_timer_count -= 1;
            if let Some(since) = state.waiting_since.take_if(|_| state.running_timer_count == 0) {
                state.counters.wait_time += since.elapsed();
            }
        });
    }
}

impl ReadMetrics {
    /// Creates a root under which any request after the first `max_request_count` fails without being sent.
    /// With a `buffer_pool`, its reads prefetch pages only while that has memory.
    pub fn with_limits(max_request_count: Option<u64>, buffer_pool: Option<Arc<ReadBufferPool>>) -> Self {
        let buffers = ReadBuffers::new(buffer_pool);
        Self(Arc::new(MetricsNode { max_request_count, buffers, ..MetricsNode::default() }))
    }

    /// Creates counters for one part of the work, which also add to these.
    pub fn create_child(&self) -> ReadMetrics {
        ReadMetrics(Arc::new(MetricsNode {
            started_at: self.0.started_at,
            state: Mutex::default(),
            parent: Some(self.clone()),
            max_request_count: None,
            buffers: self.0.buffers.clone(),
        }))
    }

    /// Returns the current counter values.
    pub fn take_snapshot(&self) -> ReadMetricsSnapshot {
        let state = self.0.state.lock();
        let current_wait = state.waiting_since.map(|since| since.elapsed()).unwrap_or_default();
        ReadMetricsSnapshot { wait_time: state.counters.wait_time + current_wait, ..state.counters }
    }

    pub(crate) fn started_at(&self) -> Instant {
        self.0.started_at
    }

    pub(crate) fn start_wait_timer(&self) -> WaitTimer<'_> {
        self.update_states(|state| {
            state.running_timer_count += 1;
            state.waiting_since.get_or_insert_with(Instant::now);
        });
        WaitTimer(self)
    }

    pub(crate) fn update_counters(&self, update: impl Fn(&mut ReadMetricsSnapshot)) {
        self.update_states(|state| update(&mut state.counters));
    }

    fn update_states(&self, update: impl Fn(&mut MetricsState)) {
        self.iter_ancestors().for_each(|metrics| update(&mut metrics.0.state.lock()));
    }

    pub(crate) fn count_request(&self) -> Result<()> {
        let root = self.iter_ancestors().last().unwrap_or(self);
        let mut root_state = root.0.state.lock();
        if let Some(limit) = root.0.max_request_count
            && root_state.counters.requests >= limit
        {
            let message =
                format!("the statement needs more CDF requests than max_cdf_requests, which is {limit}");
            return Err(
                Error::new(ErrorKind::RequestLimit, message).with_hint("narrow it with a filter or a LIMIT")
            );
        }
        root_state.counters.requests += 1;
        drop(root_state);
        let descendants = self.iter_ancestors().filter(|metrics| metrics.0.parent.is_some());
        descendants.for_each(|metrics| metrics.0.state.lock().counters.requests += 1);
        Ok(())
    }

    pub(crate) fn buffers(&self) -> &ReadBuffers {
        &self.0.buffers
    }

    pub(crate) fn add_rows(&self, row_count: usize) {
        self.update_counters(|counters| counters.rows += row_count as u64);
    }

    /// Returns an id that is equal for all metrics under one root, and unique among live roots.
    pub(crate) fn get_statement_id(&self) -> usize {
        Arc::as_ptr(&self.iter_ancestors().last().unwrap_or(self).0).addr()
    }

    fn iter_ancestors(&self) -> impl Iterator<Item = &ReadMetrics> {
        std::iter::successors(Some(self), |metrics| metrics.0.parent.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_waits_count_once() {
        let root = ReadMetrics::default();
        let (first, second) = (root.create_child(), root.create_child());
        let started_at = Instant::now();
        let timers = [first.start_wait_timer(), first.start_wait_timer(), second.start_wait_timer()];
        std::thread::sleep(Duration::from_millis(20));
        drop(timers);
        let elapsed = started_at.elapsed();
        for metrics in [root, first, second] {
            assert!((Duration::from_millis(20)..=elapsed).contains(&metrics.take_snapshot().wait_time));
        }
    }
}
