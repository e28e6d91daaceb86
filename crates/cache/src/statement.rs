//! The cache as one statement uses it.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use async_stream::try_stream;
use cdfsql_cdf::{Client, Column, FingerprintError, InstanceRead, InstanceSource, Reader};
use futures::future::{BoxFuture, Shared, join_all};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::cache::to_units;
use crate::columns::{add_required_columns, build_copy_schema, find_projection, resolve_columns};
use crate::copy::{Freshness, ViewCopy};
use crate::error::run_blocking;
use crate::key::{CopyKey, compute_scoped_digest};
use crate::refresh::{LoadStart, replace_schema, verify_fingerprint};
use crate::rows::{BaseRows, Rows};
use crate::shared_read::ReadRequest;
use crate::{Cache, Error, Result};

/// What is known about a copy before it is checked.
#[derive(Clone, Copy, Debug)]
pub struct CopyInfo {
    /// Whether `CACHE TABLE` made it.
    pub is_on_disk: bool,
    /// The approximate number of rows.
    pub row_count: usize,
    /// The time since it was last checked, or `None` if it is damaged.
    pub age: Option<Duration>,
    /// Whether the statement accepts it without a check.
    pub is_fresh: bool,
}

/// A [`Cache`] as of the start of one statement. It serves data that includes every write up to the
/// `max_staleness` of a read's client before that time.
#[derive(Clone)]
pub struct StatementCache {
    cache: Cache,
    started_at: Instant,
    /// A statement plans each scan several times, and all attempts must agree.
    found_copies: Arc<Mutex<HashMap<CopyRequest, Option<CopyInfo>>>>,
    /// By view and `max_staleness`.
    checks: Arc<Mutex<HashMap<(CopyKey, Duration), CopyCheck>>>,
}

/// A view, the columns that a scan needs of it, and the scan's `max_staleness`.
type CopyRequest = (CopyKey, Vec<Column>, Duration);
type CopyCheck = Shared<BoxFuture<'static, CheckResult>>;

#[derive(Clone)]
enum CheckResult {
    Fresh(Arc<ViewCopy>),
    /// The view differs from the definition that the statement was planned with.
    OutdatedView,
    Unusable,
}

impl StatementCache {
    /// Starts a statement now.
    pub fn new(cache: Cache) -> Self {
        Self { cache, started_at: Instant::now(), found_copies: Arc::default(), checks: Arc::default() }
    }

    /// Describes the copy of `source` that has `columns`, if there is one. Sends no request.
    pub fn find_copy(
        &self,
        client: &Client,
        source: &InstanceSource,
        columns: &[Column],
    ) -> Option<CopyInfo> {
        let key = CopyKey::new(client.config(), source).ok()?;
        let mut found_copies = self.found_copies.lock();
        *found_copies
            .entry((key, columns.to_vec(), client.max_staleness()))
            .or_insert_with_key(|request| self.inspect_copy(request, source))
    }

    fn inspect_copy(
        &self,
        (key, columns, max_staleness): &CopyRequest,
        source: &InstanceSource,
    ) -> Option<CopyInfo> {
        let directory = self.cache.get_directory(key);
        let is_on_disk = directory.is_registered();
        let (row_count, age) = if is_on_disk {
            let manifest = directory.read_manifest();
            manifest
                .map_or((0, None), |manifest| (manifest.base.row_count, manifest.checked_at.elapsed().ok()))
        } else {
            let copy = self.cache.0.memory_copies.get(key)?;
            find_projection(&copy.rows.schema, source, columns)?;
            (copy.rows.count_base_rows(), copy.checked_at.system_time.elapsed().ok())
        };
        let is_fresh = age.is_some_and(|age| age < *max_staleness);
        Some(CopyInfo { is_on_disk, row_count, age, is_fresh })
    }

    /// Adds the copy of `source` to those that [`Self::find_outdated_view`] checks. Sends no request.
    pub fn schedule_check(&self, reader: &Reader, source: &InstanceSource) {
        self.get_check(reader, source);
    }

    /// Brings all scheduled copies up to date concurrently. Returns whether one of their views has changed
    /// since it was loaded.
    pub async fn find_outdated_view(&self) -> bool {
        let checks: Vec<CopyCheck> = self.checks.lock().values().cloned().collect();
        join_all(checks).await.iter().any(|result| matches!(result, CheckResult::OutdatedView))
    }

    fn get_check(&self, reader: &Reader, source: &InstanceSource) -> Option<CopyCheck> {
        let (key, freshness) = (CopyKey::new(reader.config(), source).ok()?, self.get_freshness(reader));
        let mut checks = self.checks.lock();
        let check = checks.entry((key.clone(), freshness.max_staleness)).or_insert_with(|| {
            let (cache, reader, source) = (self.cache.clone(), reader.clone(), source.clone());
            let check = async move {
                match cache
                    .get_fresh_copy(&key, &reader, &source, freshness)
                    .await
                    .inspect_err(log_unusable_copy)
                {
                    Ok(Some(copy)) => CheckResult::Fresh(copy),
                    Err(Error::Fingerprint(FingerprintError::OutdatedView)) => CheckResult::OutdatedView,
                    _ => CheckResult::Unusable,
                }
            };
            check.boxed().shared()
        });
        Some(check.clone())
    }

    fn get_freshness(&self, reader: &Reader) -> Freshness {
        Freshness { statement_start: self.started_at, max_staleness: reader.max_staleness() }
    }

    /// Brings the copy of `source` up to date, once for each statement, and returns its `columns`.
    /// Returns `None` if there is no usable copy, in which case the caller reads CDF.
    pub async fn read_copy(
        &self,
        reader: &Reader,
        source: &InstanceSource,
        columns: &[Column],
    ) -> Option<BoxStream<'static, Result<RecordBatch>>> {
        let CheckResult::Fresh(copy) = self.get_check(reader, source)?.await else { return None };
        let projection = find_projection(&copy.rows.schema, source, columns)?;
        let key = CopyKey::new(reader.config(), source).ok()?;
        let rows = self.cache.load_into_memory(&key, &copy).await.inspect_err(log_unusable_copy).ok()?;
        let mut batches = rows.scan_columns(&projection).inspect_err(log_unusable_copy).ok()?;
        if matches!(rows.base, BaseRows::Memory(_)) {
            return Some(futures::stream::iter(batches).boxed());
        }
        let stream = try_stream! {
            loop {
                let (batch, remaining) = run_blocking(move || Ok((batches.next().transpose()?, batches))).await?;
                batches = remaining;
                let Some(batch) = batch else { break };
                yield batch;
            }
        };
        Some(stream.boxed())
    }

    /// Reads `columns` of all of `source` from CDF, and retains them in memory if the stream is read to its
    /// end and they fit. Returns `None` if the view cannot be retained.
    pub fn scan_and_retain(
        &self,
        reader: &Reader,
        source: &InstanceSource,
        columns: &[Column],
    ) -> Option<BoxStream<'static, cdfsql_cdf::Result<RecordBatch>>> {
        let (cache, key) = (self.cache.clone(), CopyKey::new(reader.config(), source).ok()?);
        if !cache.is_long_lived()
            || cache.0.unretainable_views.contains_key(&key)
            || cache.get_directory(&key).is_registered()
        {
            return None;
        }
        // Keeping the columns of the previous copy stops statements from evicting each other's columns.
        let previous =
            cache.0.memory_copies.get(&key).and_then(|copy| resolve_columns(&copy.rows.schema, source));
        let stored_columns = add_required_columns(source, &[columns, &previous.unwrap_or_default()].concat());
        let schema = build_copy_schema(source, &stored_columns);
        let projection = find_projection(&schema, source, columns)?;
        let (reader, source) = (reader.clone(), source.clone());
        let stream = try_stream! {
            let start = LoadStart::fetch_from(&reader, &source, false).await.inspect_err(|error| {
                log_unusable_copy(error);
                if !matches!(error, Error::Fingerprint(FingerprintError::OutdatedView)) {
                    cache.0.unretainable_views.insert(key.clone(), ());
                }
            });
            let mut retained = start.ok().map(|start| (start, RetainedBatches::default()));
            let mut batches = reader.read_instances(InstanceRead::new(source.clone(), stored_columns));
            while let Some(batch) = batches.try_next().await? {
                if let Some((_, buffer)) = &mut retained
                    && !replace_schema(&batch, &schema).is_ok_and(|batch| buffer.try_push(batch, &cache, &key))
                {
                    retained = None;
                }
                yield batch.project(&projection)?;
            }
            if let Some((start, buffer)) = retained {
                let copy = start.into_copy(Rows::new(schema, BaseRows::from_batches(buffer.batches)));
                insert_memory_copy(cache, key, copy, reader, source).await;
            }
        };
        Some(stream.boxed())
    }

    /// Returns the result of an identical read, running or finished, that is recent enough for `reader`, or
    /// else that of its lazy `stream`. The `Debug` form of `read` must determine the result.
    pub fn share_read<T: Clone + Send + Sync + 'static>(
        &self,
        reader: &Reader,
        read: &dyn Debug,
        stream: BoxStream<'static, cdfsql_cdf::Result<T>>,
        measure_bytes: fn(&T) -> usize,
    ) -> BoxStream<'static, cdfsql_cdf::Result<T>> {
        if reader.max_staleness().is_zero() && !self.cache.is_long_lived() {
            return stream;
        }
        // A result from the unchecked aggregate index is only for statements that accept its lag.
        let subject = format!("{} {} {read:?}", std::any::type_name::<T>(), reader.accepts_index_lag());
        let key = compute_scoped_digest(reader.config(), &subject);
        let (reader, freshness) = (reader.clone(), self.get_freshness(reader));
        self.cache.0.shared_reads.share_stream(ReadRequest {
            key,
            reader,
            freshness,
            source: stream,
            measure_bytes,
        })
    }
}

#[derive(Default)]
struct RetainedBatches {
    batches: Vec<RecordBatch>,
    permits: Vec<OwnedSemaphorePermit>,
    byte_count: usize,
}

impl RetainedBatches {
    /// Returns `false` if `batch` does not fit in the cache's memory.
    fn try_push(&mut self, batch: RecordBatch, cache: &Cache, key: &CopyKey) -> bool {
        self.byte_count += batch.get_array_memory_size();
        if self.byte_count > cache.0.max_copy_bytes {
            cache.0.unretainable_views.insert(key.clone(), ());
        }
        let permit =
            cache.0.retention_permits.clone().try_acquire_many_owned(to_units(batch.get_array_memory_size()));
        self.batches.push(batch);
        permit.map(|permit| self.permits.push(permit)).is_ok()
    }
}

/// Inserts `copy`, and keeps it locked until its fingerprint has been verified in the background.
async fn insert_memory_copy(
    cache: Cache,
    key: CopyKey,
    copy: ViewCopy,
    reader: Reader,
    source: InstanceSource,
) {
    let lock = cache.lock_copy(&key).await;
    let fingerprint = copy.fingerprint.clone();
    cache.0.memory_copies.insert(key.clone(), Arc::new(copy));
    tokio::spawn(async move {
        if verify_fingerprint(&reader, &source, &fingerprint).await.is_err() {
            cache.0.memory_copies.invalidate(&key);
        }
        drop(lock);
    });
}

/// CDF's messages are not logged, because they can echo the values of a secret scope.
fn log_unusable_copy(error: &Error) {
    match error {
        Error::Cdf(error) => tracing::debug!(kind = ?error.kind(), "the cache is bypassed after a CDF error"),
        Error::Io(_) | Error::Arrow(_) => tracing::warn!(%error, "the cache is bypassed"),
        _ => tracing::debug!(%error, "the cache is bypassed"),
    }
}
