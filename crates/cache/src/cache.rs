//! The copies of a process, and the operations on those on disk.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use cdfsql_cdf::{Config, InstanceSource, Reader};
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, Semaphore};

use crate::columns::{find_projection, list_all_columns};
use crate::copy::{Freshness, ViewCopy};
use crate::disk::CopyDirectory;
use crate::error::run_blocking;
use crate::key::{CopyKey, determines_identity};
use crate::refresh::{apply_changes, load_to_file};
use crate::rows::{BaseRows, Rows};
use crate::shared_read::SharedReads;
use crate::{Error, Result};

/// Memory is accounted in these units, because weights and permits are 32-bit.
pub(crate) const UNIT_BYTES: usize = 1024;
const MAX_OPEN_DISK_COPIES: u64 = 64;
/// A delta with more ids is merged into the base in the background. Every scan hashes its ids while there is a delta.
const MAX_MEMORY_DELTA_IDS: usize = 1_000;
const MAX_DISK_DELTA_IDS: usize = 20_000;
/// Beyond this a statement merges the delta itself, since its process may end before a background task does.
const MAX_UNMERGED_DISK_DELTA_IDS: usize = 5 * MAX_DISK_DELTA_IDS;
/// How long scans of a view make no further attempt to retain it, after one has failed.
const RETENTION_RETRY_DELAY: Duration = Duration::from_secs(600);

/// The copies in memory and in one directory. Clones refer to the same cache.
#[derive(Clone)]
pub struct Cache(pub(crate) Arc<CacheState>);

pub(crate) struct CacheState {
    directory: PathBuf,
    pub memory_copies: moka::sync::Cache<CopyKey, Arc<ViewCopy>>,
    /// Bounds the memory of scans that are becoming copies.
    pub retention_permits: Arc<Semaphore>,
    pub max_copy_bytes: usize,
    pub unretainable_views: moka::sync::Cache<CopyKey, ()>,
    pub shared_reads: SharedReads,
    open_disk_copies: moka::sync::Cache<CopyKey, Arc<ViewCopy>>,
    locks: Mutex<HashMap<CopyKey, Weak<tokio::sync::Mutex<()>>>>,
    compacting_keys: Mutex<HashSet<CopyKey>>,
}

/// A copy on disk.
#[derive(Clone, Debug)]
pub struct CachedTable {
    /// The name given to [`Cache::cache_table`].
    pub name: String,
    /// The number of rows, the size of the files and the time of the last refresh. `None` if it is damaged.
    pub statistics: Option<(usize, u64, SystemTime)>,
}

impl Cache {
    /// Creates a cache without touching `directory`. `max_memory_bytes` of 0 disables copies in memory.
    pub fn new(directory: PathBuf, max_memory_bytes: usize) -> Self {
        // Half holds finished copies, and half the scans in progress.
        let max_copy_bytes = max_memory_bytes / 2;
        let memory_copies = moka::sync::Cache::builder()
            .max_capacity((max_copy_bytes / UNIT_BYTES) as u64)
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, copy: &Arc<ViewCopy>| to_units(copy.rows.get_memory_bytes()))
            .build();
        Self(Arc::new(CacheState {
            directory,
            memory_copies,
            retention_permits: Arc::new(Semaphore::new(max_copy_bytes / UNIT_BYTES)),
            max_copy_bytes,
            unretainable_views: moka::sync::Cache::builder()
                .max_capacity(10_000)
                .time_to_live(RETENTION_RETRY_DELAY)
                .build(),
            shared_reads: SharedReads::new(),
            open_disk_copies: moka::sync::Cache::new(MAX_OPEN_DISK_COPIES),
            locks: Mutex::default(),
            compacting_keys: Mutex::default(),
        }))
    }

    /// Copies `source` to disk under `name`, or refreshes its copy if there is one.
    pub async fn cache_table(&self, reader: &Reader, source: &InstanceSource, name: String) -> Result<()> {
        let key = CopyKey::new(reader.config(), source)?;
        let _lock = self.lock_copy(&key).await;
        if self.get_directory(&key).is_registered() {
            let copy = self.refresh_disk_copy(&key, reader, source, Freshness::now()).await?;
            return self.compact_disk_copy(&key, copy, MAX_DISK_DELTA_IDS).await.map(drop);
        }
        let copy = load_to_file(reader, source, self.get_directory(&key).0).await?;
        self.0.memory_copies.invalidate(&key);
        self.save_disk_copy(&key, copy, Some(name)).await.map(drop)
    }

    /// Applies the changes to the copy of `source` on disk.
    pub async fn refresh_table(&self, reader: &Reader, source: &InstanceSource) -> Result<()> {
        let key = CopyKey::new(reader.config(), source)?;
        let _lock = self.lock_copy(&key).await;
        let copy = self.refresh_disk_copy(&key, reader, source, Freshness::now()).await?;
        self.compact_disk_copy(&key, copy, MAX_DISK_DELTA_IDS).await.map(drop)
    }

    /// Refreshes and then reloads the copy of `source`. Returns how many rows the refresh had left different.
    pub async fn reload_table(&self, reader: &Reader, source: &InstanceSource) -> Result<usize> {
        let key = CopyKey::new(reader.config(), source)?;
        let _lock = self.lock_copy(&key).await;
        let refreshed = self.refresh_disk_copy(&key, reader, source, Freshness::now()).await?;
        let reloaded = load_to_file(reader, source, self.get_directory(&key).0).await?;
        let reloaded = self.save_disk_copy(&key, reloaded, None).await?;
        run_blocking(move || refreshed.rows.count_differences(&reloaded.rows)).await
    }

    /// Deletes the copies of `source` in memory and on disk. Returns whether there was one on disk.
    pub async fn uncache_table(&self, config: &Config, source: &InstanceSource) -> Result<bool> {
        let key = CopyKey::new(config, source)?;
        let _lock = self.lock_copy(&key).await;
        self.0.memory_copies.invalidate(&key);
        self.0.memory_copies.invalidate(&key.to_file_key());
        self.0.open_disk_copies.invalidate(&key);
        let directory = self.get_directory(&key);
        run_blocking(move || directory.delete_copy()).await
    }

    /// Empties the memory cache, and deletes the copies on disk of `config`, or of all credentials.
    pub async fn clear_all(&self, config: Option<&Config>) -> Result<()> {
        self.0.memory_copies.invalidate_all();
        self.0.open_disk_copies.invalidate_all();
        self.0.unretainable_views.invalidate_all();
        self.0.shared_reads.clear_all();
        let (cache, prefix) = (self.clone(), config.map(CopyKey::format_prefix).unwrap_or_default());
        run_blocking(move || {
            cache
                .list_directories(&prefix)?
                .iter()
                .try_for_each(|directory| directory.delete_copy().map(drop))
        })
        .await
    }

    /// Lists the copies on disk of `config`, or of all credentials, without sending a request.
    pub async fn list_tables(&self, config: Option<&Config>) -> Result<Vec<CachedTable>> {
        let describe = |directory: &CopyDirectory| {
            let read_statistics = || -> Result<_> {
                let (manifest, copy) = (directory.read_manifest()?, directory.open_copy(None)?);
                Ok((
                    copy.rows.count_rows()?,
                    manifest.iter_files().map(|file| file.byte_count).sum(),
                    manifest.checked_at,
                ))
            };
            Some(CachedTable { name: directory.read_table_name().ok()?, statistics: read_statistics().ok() })
        };
        let (cache, prefix) = (self.clone(), config.map(CopyKey::format_prefix).unwrap_or_default());
        run_blocking(move || Ok(cache.list_directories(&prefix)?.iter().filter_map(describe).collect())).await
    }

    /// Returns a copy of `source` that satisfies `freshness`, or `None` if there is none.
    pub(crate) async fn get_fresh_copy(
        &self,
        key: &CopyKey,
        reader: &Reader,
        source: &InstanceSource,
        freshness: Freshness,
    ) -> Result<Option<Arc<ViewCopy>>> {
        // Statements that wait here share the next check, since it is sent after they began.
        let _lock = self.lock_copy(key).await;
        if self.get_directory(key).is_registered() {
            let copy = self.refresh_disk_copy(key, reader, source, freshness).await?;
            let copy = self.compact_disk_copy(key, copy, MAX_UNMERGED_DISK_DELTA_IDS).await?;
            self.start_compaction(key, &copy.rows, MAX_DISK_DELTA_IDS);
            return Ok(Some(copy));
        }
        self.0.open_disk_copies.invalidate(key);
        let Some(copy) = self.0.memory_copies.get(key) else { return Ok(None) };
        if freshness.accepts_check(copy.checked_at) {
            return Ok(Some(copy));
        }
        let result = apply_changes(reader, source, &copy).await;
        let Ok(Some(copy)) = result else {
            self.0.memory_copies.invalidate(key);
            return result.map(|_| None);
        };
        self.start_compaction(key, &copy.rows, MAX_MEMORY_DELTA_IDS);
        let copy = Arc::new(copy);
        self.0.memory_copies.insert(key.clone(), copy.clone());
        Ok(Some(copy))
    }

    /// Returns the rows of `copy`, with a base file replaced by its batches in the memory cache if they fit.
    pub(crate) async fn load_into_memory(&self, key: &CopyKey, copy: &ViewCopy) -> Result<Rows> {
        let (BaseRows::File(file), key) = (copy.rows.base.clone(), key.to_file_key()) else {
            return Ok(copy.rows.clone());
        };
        if let Some(cached) =
            self.0.memory_copies.get(&key).filter(|cached| cached.rows.base.is_decoded_from(&file))
        {
            return Ok(Rows { base: cached.rows.base.clone(), ..copy.rows.clone() });
        }
        let Ok(_permit) = self.0.retention_permits.try_acquire_many(to_units(file.entry.byte_count as usize))
        else {
            return Ok(copy.rows.clone());
        };
        let base = run_blocking(move || BaseRows::decode_file(&file)).await?;
        let rows = Rows::new(copy.rows.schema.clone(), base.clone());
        self.0.memory_copies.insert(key, Arc::new(ViewCopy { rows, ..copy.clone() }));
        Ok(Rows { base, ..copy.rows.clone() })
    }

    /// Returns whether the process serves many statements, and so has a memory cache.
    pub(crate) fn is_long_lived(&self) -> bool {
        self.0.max_copy_bytes > 0
    }

    /// Merges a delta of more than `max_id_count` ids now. The caller holds the copy's lock.
    async fn compact_disk_copy(
        &self,
        key: &CopyKey,
        copy: Arc<ViewCopy>,
        max_id_count: usize,
    ) -> Result<Arc<ViewCopy>> {
        if copy.rows.delta.changed_ids.len() <= max_id_count {
            return Ok(copy);
        }
        let rows = Rows::new(copy.rows.schema.clone(), self.merge_delta(key, &copy.rows).await?);
        self.save_disk_copy(key, ViewCopy { rows, ..ViewCopy::clone(&copy) }, None).await
    }

    /// Merges a delta of more than `max_id_count` ids in a task, while statements read and refresh the copy.
    fn start_compaction(&self, key: &CopyKey, rows: &Rows, max_id_count: usize) {
        if rows.delta.changed_ids.len() <= max_id_count
            || !self.is_long_lived()
            || !self.0.compacting_keys.lock().insert(key.clone())
        {
            return;
        }
        let (cache, key, rows) = (self.clone(), key.clone(), rows.clone());
        tokio::spawn(async move {
            if let Err(error) = cache.compact_rows(&key, rows).await {
                tracing::warn!(%error, "a cached table could not be compacted");
            }
            cache.0.compacting_keys.lock().remove(&key);
        });
    }

    async fn compact_rows(&self, key: &CopyKey, rows: Rows) -> Result<()> {
        // The old and the new base coexist. Without the memory for that, a later refresh tries again.
        let Ok(_permit) = self.0.retention_permits.try_acquire_many(to_units(rows.get_memory_bytes())) else {
            return Ok(());
        };
        let base = self.merge_delta(key, &rows).await?;
        let _lock = self.lock_copy(key).await;
        let is_on_disk = matches!(base, BaseRows::File(_));
        let copies = if is_on_disk { &self.0.open_disk_copies } else { &self.0.memory_copies };
        let Some(current) = copies.get(key) else { return Ok(()) };
        let Some(rows) = current.rows.replace_base(&rows, base)? else { return Ok(()) };
        let copy = ViewCopy { rows, ..ViewCopy::clone(&current) };
        if is_on_disk {
            self.save_disk_copy(key, copy, None).await?;
        } else {
            copies.insert(key.clone(), Arc::new(copy));
        }
        Ok(())
    }

    async fn merge_delta(&self, key: &CopyKey, rows: &Rows) -> Result<BaseRows> {
        let (rows, directory) = (rows.clone(), self.get_directory(key));
        run_blocking(move || rows.merge_delta(&directory.0)).await
    }

    pub(crate) async fn lock_copy(&self, key: &CopyKey) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.locks.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(key.clone(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }

    pub(crate) fn get_directory(&self, key: &CopyKey) -> CopyDirectory {
        CopyDirectory(self.0.directory.join(&key.0))
    }

    /// Applies the changes to a registered copy, or rebuilds it. The caller holds the copy's lock.
    async fn refresh_disk_copy(
        &self,
        key: &CopyKey,
        reader: &Reader,
        source: &InstanceSource,
        freshness: Freshness,
    ) -> Result<Arc<ViewCopy>> {
        let directory = self.get_directory(key);
        if !directory.is_registered() {
            return Err(Error::NotCached);
        }
        let all_columns = list_all_columns(source);
        let is_complete =
            |copy: &ViewCopy| find_projection(&copy.rows.schema, source, &all_columns).is_some();
        let previous = self.0.open_disk_copies.get(key);
        if let Some(copy) = &previous
            && matches!(&copy.rows.base, BaseRows::File(file) if file.is_unmodified())
            && freshness.accepts_check(copy.checked_at)
            && is_complete(copy)
        {
            return Ok(copy.clone());
        }
        let opened_directory = directory.clone();
        let stored = run_blocking(move || opened_directory.open_copy(previous.as_deref())).await;
        let stored =
            stored.inspect_err(|error| tracing::warn!(%error, "a cached table will be rebuilt")).ok();
        let refreshed = match stored.filter(is_complete) {
            // Without a check, only the settings show that the copy is the caller's own.
            Some(copy)
                if freshness.accepts_check(copy.checked_at) && determines_identity(reader.config()) =>
            {
                let copy = Arc::new(copy);
                self.0.open_disk_copies.insert(key.clone(), copy.clone());
                return Ok(copy);
            }
            Some(copy) => apply_changes(reader, source, &copy).await?,
            None => None,
        };
        let copy = match refreshed {
            Some(copy) => copy,
            None => load_to_file(reader, source, directory.0).await?,
        };
        self.save_disk_copy(key, copy, None).await
    }

    async fn save_disk_copy(
        &self,
        key: &CopyKey,
        copy: ViewCopy,
        name: Option<String>,
    ) -> Result<Arc<ViewCopy>> {
        let directory = self.get_directory(key);
        let copy = run_blocking(move || {
            directory.save_copy(&copy, name.as_deref())?;
            Ok(Arc::new(copy))
        })
        .await?;
        self.0.open_disk_copies.insert(key.clone(), copy.clone());
        Ok(copy)
    }

    fn list_directories(&self, prefix: &str) -> Result<Vec<CopyDirectory>> {
        let entries = match std::fs::read_dir(&self.0.directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<Result<Vec<_>, _>>()?,
        };
        Ok(entries
            .iter()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .map(|entry| entry.path())
            .filter(|path| path.is_dir())
            .map(CopyDirectory)
            .collect())
    }
}

pub(crate) fn to_units(byte_count: usize) -> u32 {
    byte_count.div_ceil(UNIT_BYTES).try_into().unwrap_or(u32::MAX)
}
