//! The context of one statement's reads. The module of each data source adds its read methods.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::http::request_error::RequestError;
use crate::http::{ApiRequest, Endpoint};
use crate::tasks::Task;
use crate::{Client, Config, ReadMetrics, Result, SeriesId};

/// How far CDF's aggregates are assumed to lag behind writes, at most. CDF documents seconds, and its own
/// tests wait this long after a bulk load.
pub const MAX_INDEX_LAG: Duration = Duration::from_secs(15 * 60);

/// Executes reads. Its streams are lazy, buffer a bounded number of pages, end at their first error, and
/// cancel their requests when dropped.
#[derive(Clone, Debug)]
pub struct Reader {
    pub(crate) client: Client,
    pub(crate) metrics: ReadMetrics,
    oldest_accepted_at: Arc<Mutex<Option<Instant>>>,
    /// The series that CDF omitted from a response. Clones share the set.
    pub(crate) unknown_series: Arc<Mutex<BTreeSet<SeriesId>>>,
}

impl Reader {
    /// The counters of this reader's requests.
    pub fn metrics(&self) -> &ReadMetrics {
        &self.metrics
    }

    /// The connection settings of its client.
    pub fn config(&self) -> &Config {
        self.client.config()
    }

    /// How old the data may be, counted back from the start of the statement.
    pub fn max_staleness(&self) -> Duration {
        self.client.max_staleness()
    }

    /// Whether the response to a request that was sent at `sent_at` is recent enough.
    pub(crate) fn accepts_data_from(&self, sent_at: Instant) -> bool {
        let is_accepted =
            self.metrics.started_at().saturating_duration_since(sent_at) <= self.max_staleness();
        if is_accepted {
            let mut oldest = self.oldest_accepted_at.lock();
            *oldest = Some(oldest.map_or(sent_at, |oldest| oldest.min(sent_at)));
        }
        is_accepted
    }

    /// Returns when the oldest earlier response that this reader has reused was requested.
    pub fn get_oldest_reused_time(&self) -> Option<Instant> {
        *self.oldest_accepted_at.lock()
    }

    /// Whether CDF's aggregates are recent enough without a check.
    pub fn accepts_index_lag(&self) -> bool {
        self.max_staleness() >= MAX_INDEX_LAG
    }

    /// Returns the time, by CDF's clock, before which all writes are reflected in its aggregates.
    pub(crate) fn get_indexed_until_ms(&self) -> i64 {
        self.client.transport.get_server_time_ms() - MAX_INDEX_LAG.as_millis() as i64
    }

    /// Starts `request` and records it in this reader's metrics.
    pub(crate) fn spawn_request<T, D>(&self, request: ApiRequest, decode: D) -> Task<T>
    where
        T: Send + 'static,
        D: Fn(&[u8]) -> Result<T, RequestError> + Send + Sync + 'static,
    {
        self.client.transport.spawn_request(request, self.metrics.clone(), decode)
    }

    /// Returns how many requests to `endpoint` are worth sending at once.
    pub(crate) fn get_max_concurrency(&self, endpoint: Endpoint) -> usize {
        let max_concurrency = self.client.transport.limiters.get_limiter(endpoint.class).max_concurrency();
        if self.metrics.buffers().has_shared_memory() { max_concurrency } else { 1 }
    }
}

impl Client {
    /// Creates a reader that records its requests in `metrics`.
    pub fn create_reader(&self, metrics: ReadMetrics) -> Reader {
        Reader {
            client: self.clone(),
            metrics,
            oldest_accepted_at: Arc::default(),
            unknown_series: Arc::default(),
        }
    }
}
