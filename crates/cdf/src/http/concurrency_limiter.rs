//! Limits the requests that one process has in flight to one project.
//!
//! CDF limits concurrent reads per project, so all statements share the same limiters. A limiter lowers
//! its limit on HTTP 429, raises it on success, and grants each free permit to the statement with the
//! fewest requests in flight.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// CDF's default for concurrent instance queries, used until the project's statistics give its own.
const DEFAULT_INSTANCE_CONCURRENCY: usize = 8;
/// CDF publishes no limits for the other endpoints. It advises at most ten parallel reads.
const AGGREGATE_CONCURRENCY: usize = 8;
const DATAPOINT_CONCURRENCY: usize = 10;
const SCHEMA_CONCURRENCY: usize = 6;
const CLASSIC_CONCURRENCY: usize = 10;
/// A third of the 48 that RAW allows one identity, whose extractors and transformations need the rest.
const RAW_CONCURRENCY: usize = 16;
/// For this long after an HTTP 429, the concurrency limit grows by 1 instead of doubling.
const THROTTLE_COOLDOWN: Duration = Duration::from_secs(10);
/// For this long after statements have overlapped, one permit is reserved for a new statement.
const RESERVED_PERMIT_WINDOW: Duration = Duration::from_secs(60);

/// Endpoints that count against the same concurrency limit.
#[derive(Clone, Copy, Debug)]
pub(crate) enum EndpointClass {
    Instances,
    Aggregates,
    Datapoints,
    Schema,
    Classic,
    Raw,
}

pub(crate) struct ProjectLimiters {
    instances: Arc<ConcurrencyLimiter>,
    aggregates: Arc<ConcurrencyLimiter>,
    datapoints: Arc<ConcurrencyLimiter>,
    schema: Arc<ConcurrencyLimiter>,
    classic: Arc<ConcurrencyLimiter>,
    raw: Arc<ConcurrencyLimiter>,
}

impl ProjectLimiters {
    pub fn get_limiter(&self, class: EndpointClass) -> &Arc<ConcurrencyLimiter> {
        match class {
            EndpointClass::Instances => &self.instances,
            EndpointClass::Aggregates => &self.aggregates,
            EndpointClass::Datapoints => &self.datapoints,
            EndpointClass::Schema => &self.schema,
            EndpointClass::Classic => &self.classic,
            EndpointClass::Raw => &self.raw,
        }
    }

    /// Returns the limiters shared by all clients of this project with the same `configured_limit`.
    pub fn get_or_create(project_address: String, configured_limit: Option<usize>) -> Arc<ProjectLimiters> {
        type Registry = HashMap<(String, usize), Weak<ProjectLimiters>>;
        static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

        let configured_limit = configured_limit.unwrap_or(usize::MAX);
        let mut registry = REGISTRY.lock();
        registry.retain(|_, limiters| limiters.strong_count() > 0);
        let entry = registry.entry((project_address, configured_limit)).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let limiters = Arc::new(ProjectLimiters {
                // Other clients may be using part of the project's limit, so start at half.
                instances: ConcurrencyLimiter::new(
                    DEFAULT_INSTANCE_CONCURRENCY / 2,
                    DEFAULT_INSTANCE_CONCURRENCY,
                    configured_limit,
                ),
                aggregates: ConcurrencyLimiter::new(
                    AGGREGATE_CONCURRENCY,
                    AGGREGATE_CONCURRENCY,
                    configured_limit,
                ),
                datapoints: ConcurrencyLimiter::new(
                    DATAPOINT_CONCURRENCY,
                    DATAPOINT_CONCURRENCY,
                    configured_limit,
                ),
                schema: ConcurrencyLimiter::new(SCHEMA_CONCURRENCY, SCHEMA_CONCURRENCY, configured_limit),
                classic: ConcurrencyLimiter::new(CLASSIC_CONCURRENCY, CLASSIC_CONCURRENCY, configured_limit),
                raw: ConcurrencyLimiter::new(RAW_CONCURRENCY, RAW_CONCURRENCY, configured_limit),
            });
            *entry = Arc::downgrade(&limiters);
            limiters
        })
    }
}

pub(crate) struct ConcurrencyLimiter {
    configured_limit: usize,
    state: Mutex<LimiterState>,
}

#[derive(Default)]
struct LimiterState {
    current_limit: usize,
    max_concurrency: usize,
    /// The number of permits of each statement that has any.
    permit_counts: HashMap<usize, usize>,
    waiters: VecDeque<(usize, oneshot::Sender<Permit>)>,
    success_count: usize,
    throttled_at: Option<Instant>,
    overlapped_at: Option<Instant>,
}

/// The right to have one request in flight.
pub(crate) struct Permit {
    limiter: Arc<ConcurrencyLimiter>,
    statement_id: usize,
    granted_at: Instant,
}

impl ConcurrencyLimiter {
    fn new(current_limit: usize, max_concurrency: usize, configured_limit: usize) -> Arc<ConcurrencyLimiter> {
        let state = LimiterState {
            current_limit: current_limit.min(configured_limit),
            max_concurrency: max_concurrency.min(configured_limit),
            ..LimiterState::default()
        };
        Arc::new(ConcurrencyLimiter { configured_limit, state: Mutex::new(state) })
    }

    /// The upper bound of the adaptive limit.
    pub fn max_concurrency(&self) -> usize {
        self.state.lock().max_concurrency
    }

    pub fn set_max_concurrency(self: &Arc<Self>, max_concurrency: usize) {
        self.update_state(|state| {
            state.max_concurrency = max_concurrency.clamp(1, self.configured_limit);
            state.current_limit = state.current_limit.min(state.max_concurrency);
        });
    }

    pub async fn acquire_permit(self: &Arc<Self>, statement_id: usize) -> Permit {
        loop {
            let (sender, receiver) = oneshot::channel();
            self.update_state(|state| {
                if state.permit_counts.keys().any(|other| *other != statement_id) {
                    state.overlapped_at = Some(Instant::now());
                }
                state.waiters.push_back((statement_id, sender));
            });
            if let Ok(permit) = receiver.await {
                return permit;
            }
        }
    }

    fn update_state(self: &Arc<Self>, update: impl FnOnce(&mut LimiterState)) {
        let admitted: Vec<_> = {
            let mut state = self.state.lock();
            update(&mut state);
            std::iter::from_fn(|| state.admit_next_waiter()).collect()
        };
        // Send outside the lock: a permit whose waiter was cancelled is dropped here, which locks again.
        for (statement_id, waiter) in admitted {
            drop(waiter.send(Permit { limiter: Arc::clone(self), statement_id, granted_at: Instant::now() }));
        }
    }
}

impl LimiterState {
    fn admit_next_waiter(&mut self) -> Option<(usize, oneshot::Sender<Permit>)> {
        self.waiters.retain(|(_, waiter)| !waiter.is_closed());
        let free_permits = self.current_limit.saturating_sub(self.permit_counts.values().sum());
        let waiter_permit_counts = self
            .waiters
            .iter()
            .map(|(statement_id, _)| self.permit_counts.get(statement_id).copied().unwrap_or(0));
        let (index, permit_count) =
            waiter_permit_counts.enumerate().min_by_key(|(_, permit_count)| *permit_count)?;
        let is_shared = self.overlapped_at.is_some_and(|at| at.elapsed() < RESERVED_PERMIT_WINDOW);
        if free_permits <= usize::from(is_shared && permit_count > 1) {
            return None;
        }
        let admitted = self.waiters.remove(index)?;
        *self.permit_counts.entry(admitted.0).or_default() += 1;
        Some(admitted)
    }
}

impl Permit {
    pub fn record_success(&self) {
        self.limiter.update_state(|state| {
            state.success_count += 1;
            if state.throttled_at.is_none_or(|at| at.elapsed() > THROTTLE_COOLDOWN) {
                state.current_limit = (state.current_limit * 2).min(state.max_concurrency);
            } else if state.success_count >= 2 * state.current_limit {
                state.current_limit = (state.current_limit + 1).min(state.max_concurrency);
                state.success_count = 0;
            }
        });
    }

    pub fn record_throttling(&self) {
        self.limiter.update_state(|state| {
            // Ignore requests that were sent before the limit was last lowered.
            if state.throttled_at.is_none_or(|at| at <= self.granted_at) {
                state.current_limit = (state.current_limit * 3 / 4).max(1);
                state.success_count = 0;
                state.throttled_at = Some(Instant::now());
            }
        });
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.update_state(|state| {
            state.permit_counts.entry(self.statement_id).and_modify(|permit_count| *permit_count -= 1);
            state.permit_counts.retain(|_, permit_count| *permit_count > 0);
        });
    }
}
