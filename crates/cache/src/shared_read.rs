//! Merges identical concurrent reads, and reuses the results of finished ones within `max_staleness`.
//!
//! The first statement leads: it streams the read and records its items. The others follow: they poll the same
//! read to its end, so a leader that is paused or cancelled does not delay them, and then take the record.
//! Errors go to the leader only, because they can be due to its limits.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use async_stream::try_stream;
use cdfsql_cdf::{Reader, Result};
use futures::future::{BoxFuture, Shared};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use crate::copy::{CheckTime, Freshness};

/// A larger result is streamed to its own statement only.
const MAX_RESULT_BYTES: usize = 16 << 20;
/// The same limit for a result that is not retained, which applies to every read by default.
const MAX_TRANSIENT_RESULT_BYTES: usize = 1 << 20;
/// Bounds the recursion that drops a chain of [`SharedItems`].
const MAX_RESULT_ITEMS: usize = 500;
const MAX_TOTAL_BYTES: u64 = 128 << 20;
const MAX_IDLE_TIME: Duration = Duration::from_secs(3600);
/// How long a statement waits for a read that began too early for it, in order to share the next one.
const MAX_QUEUE_TIME: Duration = Duration::from_secs(1);
/// The weight of an entry apart from its items.
const ENTRY_BYTES: usize = 512;

struct FinishedRead {
    started_at: CheckTime,
    /// A `Vec` of the read's items, or `None` if there were too many.
    items: Option<Box<dyn Any + Send + Sync>>,
    byte_count: usize,
}

/// Set when the recording ends, to `None` after an error.
type ReadOutcome = Arc<OnceLock<Option<Arc<FinishedRead>>>>;

struct RunningRead {
    started_at: CheckTime,
    /// Identifies the leader.
    statement_start: Instant,
    outcome: ReadOutcome,
    /// Polls the read until `outcome` is set.
    completion: Shared<BoxFuture<'static, ()>>,
}

/// The next item of a stream and the items after it. Any clone can advance the stream.
#[derive(Clone)]
struct SharedItems<T: Clone>(Shared<BoxFuture<'static, NextItem<T>>>);

type NextItem<T> = Option<(Result<T>, SharedItems<T>)>;

impl<T: Clone + Send + Sync + 'static> SharedItems<T> {
    fn new(mut stream: BoxStream<'static, Result<T>>) -> Self {
        Self(async move { Some((stream.next().await?, Self::new(stream))) }.boxed().shared())
    }

    async fn poll_to_outcome(mut self, outcome: ReadOutcome) {
        while outcome.get().is_none()
            && let Some((_, remaining)) = self.0.await
        {
            self = remaining;
        }
    }
}

/// One statement's request for a read.
pub(crate) struct ReadRequest<T> {
    /// Equal for reads with the same result.
    pub key: String,
    pub reader: Reader,
    pub freshness: Freshness,
    /// Performs the read with `reader`. It must be lazy.
    pub source: BoxStream<'static, Result<T>>,
    pub measure_bytes: fn(&T) -> usize,
}

enum Role<T> {
    Follower(Arc<RunningRead>, ReadRequest<T>),
    Consumer(Arc<FinishedRead>, ReadRequest<T>),
    Reader(BoxStream<'static, Result<T>>),
}

#[derive(Clone)]
pub(crate) struct SharedReads {
    results: moka::sync::Cache<String, Arc<FinishedRead>>,
    running: Arc<Mutex<HashMap<String, Weak<RunningRead>>>>,
}

impl SharedReads {
    pub fn new() -> Self {
        let results = moka::sync::Cache::builder()
            .max_capacity(MAX_TOTAL_BYTES)
            .eviction_policy(EvictionPolicy::lru())
            .time_to_idle(MAX_IDLE_TIME)
            .weigher(|_, read: &Arc<FinishedRead>| (read.byte_count + ENTRY_BYTES) as u32);
        Self { results: results.build(), running: Arc::default() }
    }

    pub fn clear_all(&self) {
        self.results.invalidate_all();
    }

    /// Returns the items of an identical read that is recent enough, or else those of `request.source`.
    pub fn share_stream<T: Clone + Send + Sync + 'static>(
        &self,
        request: ReadRequest<T>,
    ) -> BoxStream<'static, Result<T>> {
        self.clone().open_stream(request).flatten_stream().boxed()
    }

    async fn open_stream<T: Clone + Send + Sync + 'static>(
        self,
        mut request: ReadRequest<T>,
    ) -> BoxStream<'static, Result<T>> {
        loop {
            let finished;
            (finished, request) = match self.assign_role(request) {
                Role::Reader(stream) => return stream,
                Role::Consumer(finished, request) => (Some(finished), request),
                Role::Follower(running, request) => {
                    let completion = running.completion.clone();
                    if request.freshness.accepts_check(running.started_at) {
                        completion.await;
                    } else if tokio::time::timeout(MAX_QUEUE_TIME, completion).await.is_err() {
                        return request.source;
                    }
                    (running.outcome.get().cloned().flatten(), request)
                }
            };
            let Some(finished) = finished else { continue };
            let items = finished.items.as_ref().and_then(|items| items.downcast_ref::<Vec<T>>());
            let Some(items) = items else { return request.source };
            if request.freshness.accepts_check(finished.started_at) {
                return futures::stream::iter(items.clone()).map(Ok).boxed();
            }
        }
    }

    fn assign_role<T: Clone + Send + Sync + 'static>(&self, request: ReadRequest<T>) -> Role<T> {
        let mut running_reads = self.running.lock();
        running_reads.retain(|_, read| read.strong_count() > 0);
        // A result is inserted before its outcome is set, so this order of lookups misses neither.
        let running = running_reads.get(&request.key).and_then(Weak::upgrade);
        let running = running.filter(|read| read.outcome.get().is_none());
        let Freshness { statement_start, max_staleness } = request.freshness;
        if let Some(finished) = self.results.get(&request.key)
            && request.freshness.accepts_check(finished.started_at)
        {
            return Role::Consumer(finished, request);
        }
        match running {
            // Otherwise the requests of one statement would depend on whether its reads happen to overlap.
            Some(read) if max_staleness.is_zero() && read.statement_start == statement_start => {
                Role::Reader(request.source)
            }
            Some(read) => Role::Follower(read, request),
            None => {
                let (key, started_at, outcome) =
                    (request.key.clone(), CheckTime::now(), ReadOutcome::default());
                let items = SharedItems::new(self.record_stream(request, started_at, outcome.clone()));
                let completion = items.clone().poll_to_outcome(outcome.clone()).boxed().shared();
                let read = Arc::new(RunningRead { started_at, statement_start, outcome, completion });
                running_reads.insert(key, Arc::downgrade(&read));
                Role::Reader(stream_to_leader(items, read))
            }
        }
    }

    /// Passes on the items of `request`, and publishes them in `outcome`.
    fn record_stream<T: Clone + Send + Sync + 'static>(
        &self,
        request: ReadRequest<T>,
        started_at: CheckTime,
        outcome: ReadOutcome,
    ) -> BoxStream<'static, Result<T>> {
        let ReadRequest { key, reader, freshness, mut source, measure_bytes } = request;
        let results = (!freshness.max_staleness.is_zero()).then(|| self.results.clone());
        let max_bytes = if results.is_some() { MAX_RESULT_BYTES } else { MAX_TRANSIENT_RESULT_BYTES };
        try_stream! {
            let (mut items, mut byte_count, mut is_finished) = (Vec::new(), 0, false);
            while !is_finished && byte_count <= max_bytes && items.len() < MAX_RESULT_ITEMS {
                let item = source.try_next().await.inspect_err(|_| _ = outcome.set(None))?;
                is_finished = item.is_none();
                if let Some(item) = item {
                    byte_count += measure_bytes(&item);
                    items.push(item.clone());
                    yield item;
                }
            }
            let finished = Arc::new(FinishedRead {
                // The result is as old as the oldest response that it was computed from.
                started_at: reader.get_oldest_reused_time().map_or(started_at, |time| started_at.backdate_to(time)),
                items: is_finished.then(move || Box::new(items) as Box<dyn Any + Send + Sync>),
                byte_count: if is_finished { byte_count } else { 0 },
            });
            if let Some(results) = results {
                results.insert(key, finished.clone());
            }
            _ = outcome.set(Some(finished));
            if !is_finished {
                while let Some(item) = source.try_next().await? {
                    yield item;
                }
            }
        }
        .boxed()
    }
}

/// Streams `items`, and keeps `read` open to followers until it has an outcome.
fn stream_to_leader<T: Clone + Send + Sync + 'static>(
    items: SharedItems<T>,
    read: Arc<RunningRead>,
) -> BoxStream<'static, Result<T>> {
    let stream = futures::stream::unfold((items, Some(read)), |(items, read)| async move {
        let (item, remaining) = items.0.await?;
        // An open read retains every item from the first.
        Some((item, (remaining, read.filter(|read| read.outcome.get().is_none()))))
    });
    stream.fuse().boxed()
}
