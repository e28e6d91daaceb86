//! State shared by all sessions of a process.

use std::sync::Arc;

use cdfsql_cdf::{Config, ReadBufferPool};
use cdfsql_store::Store;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionState, SessionStateBuilder};
use moka::sync::Cache;

use crate::blocking_pool::install_task_hook;
use crate::memory_pool::StatementMemoryPool;
use crate::metadata::MetadataCache;
use crate::project::{ClientCache, Project};
use crate::project_keys::migrate_project_keys;
use crate::token_cache::enable_token_cache;
use crate::{EngineOptions, Error, ErrorKind, Limits, Result};

/// Bounds how many spill files a sort merges at once. Unbounded, one merge takes the whole memory pool, and
/// the other sort of a merge join fails.
const MEMORY_BYTES_PER_MERGED_FILE: usize = 32 << 20;

const MAX_CACHED_SESSION_STATES: u64 = 64;

/// The subdirectory of the home directory for `CACHE TABLE`.
const VIEW_CACHE_DIRECTORY: &str = "cache";

/// The store, CDF clients and memory pool that sessions share. Clones refer to the same engine.
#[derive(Clone)]
pub struct Engine(Arc<EngineState>);

struct EngineState {
    options: EngineOptions,
    store: Store,
    project: Option<Arc<Project>>,
    client_cache: ClientCache,
    view_cache: cdfsql_cache::Cache,
    runtime: Arc<RuntimeEnv>,
    /// `None` unless statements are isolated from each other by `max_statement_memory_bytes`.
    read_buffer_pool: Option<Arc<ReadBufferPool>>,
    metadata_cache: MetadataCache,
    /// By time zone.
    session_states: Cache<String, Arc<SessionState>>,
}

impl Engine {
    /// Opens the engine without sending a request. It writes a file only to migrate a store.
    pub fn open(options: EngineOptions) -> Result<Self> {
        install_task_hook();
        let store = Store::open(&options.home_directory)?;
        if options.catalog.is_empty() {
            return Err(Error::new(ErrorKind::Configuration, "the catalog's name cannot be empty"));
        }
        if store.read_snapshot()?.get_catalog(&options.catalog).is_some() {
            let message = format!("a stored catalog is already named {}", options.catalog);
            return Err(Error::new(ErrorKind::Configuration, message)
                .with_hint("give the connection's catalog another name, and USE CATALOG to reach that one"));
        }
        migrate_project_keys(&store, options.connection.as_ref())?;
        let connect = |config: Config| Project::new(enable_token_cache(config, &store), Vec::new());
        let project = options.connection.clone().map(connect).transpose()?;
        let pool = Arc::new(FairSpillPool::new(options.limits.max_memory_bytes));
        let statement_bytes = options
            .limits
            .max_statement_memory_bytes
            .unwrap_or(usize::MAX)
            .min(options.limits.max_memory_bytes);
        let merge_fan_in = (statement_bytes / MEMORY_BYTES_PER_MERGED_FILE).max(2);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(pool)
            .with_max_spill_merge_fan_in(merge_fan_in)
            .build_arc()?;
        let read_buffer_pool = options.limits.max_statement_memory_bytes.map(|_| {
            let reservation = MemoryConsumer::new("pages read from CDF").register(&runtime.memory_pool);
            let resize = move |change: isize| match change {
                ..0 => reservation.shrink(change.unsigned_abs()),
                _ => reservation.grow(change.unsigned_abs()),
            };
            Arc::new(ReadBufferPool::new(options.limits.max_memory_bytes, resize))
        });
        Ok(Self(Arc::new(EngineState {
            read_buffer_pool,
            view_cache: cdfsql_cache::Cache::new(
                options.home_directory.join(VIEW_CACHE_DIRECTORY),
                options.limits.max_cache_bytes,
            ),
            options,
            store,
            project,
            client_cache: ClientCache::default(),
            runtime,
            metadata_cache: MetadataCache::default(),
            session_states: Cache::new(MAX_CACHED_SESSION_STATES),
        })))
    }

    /// Returns the store of users, grants, secrets and definitions.
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// Returns the options that the engine was opened with.
    pub fn options(&self) -> &EngineOptions {
        &self.0.options
    }

    /// Returns the engine's resource limits.
    pub fn limits(&self) -> &Limits {
        &self.0.options.limits
    }

    /// Returns the name of the default catalog, then those of the stored catalogs.
    pub fn list_catalog_names(&self) -> Result<Vec<String>> {
        let snapshot = self.store().read_snapshot()?;
        let stored = snapshot.iter_catalogs().map(|catalog| catalog.name.to_string());
        Ok(std::iter::once(self.options().catalog.clone()).chain(stored).collect())
    }

    /// Counts `byte_count` against the shared memory pool until the reservation is dropped.
    pub fn reserve_memory(&self, consumer_name: &str, byte_count: usize) -> Result<MemoryReservation> {
        let reservation = MemoryConsumer::new(consumer_name).register(&self.0.runtime.memory_pool);
        reservation.try_grow(byte_count)?;
        Ok(reservation)
    }

    pub(crate) fn get_default_project(&self) -> Result<&Arc<Project>> {
        self.0.project.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::Configuration, "no connection to CDF is configured").with_hint(
                "pass --config FILE, or put a config.toml or .env in the current directory; `cdfsql demo` needs neither",
            )
        })
    }

    pub(crate) fn client_cache(&self) -> &ClientCache {
        &self.0.client_cache
    }

    /// Fails if pages read from CDF take over half of the memory limit. Call it before leaving a further result
    /// open, because an open result keeps at least one page.
    pub fn check_read_buffer_capacity(&self) -> Result<()> {
        let buffered_bytes = self.0.read_buffer_pool.as_ref().map_or(0, |pool| pool.get_buffered_bytes());
        if buffered_bytes > self.limits().max_memory_bytes / 2 {
            let message =
                format!("open results buffer {buffered_bytes} bytes, over half of the memory limit");
            return Err(Error::new(ErrorKind::OutOfMemory, message)
                .with_hint("close the cursors that are not needed"));
        }
        Ok(())
    }

    pub(crate) fn read_buffer_pool(&self) -> Option<Arc<ReadBufferPool>> {
        self.0.read_buffer_pool.clone()
    }

    pub(crate) fn view_cache(&self) -> &cdfsql_cache::Cache {
        &self.0.view_cache
    }

    pub(crate) fn metadata_cache(&self) -> &MetadataCache {
        &self.0.metadata_cache
    }

    /// Returns the state to execute one statement with, which enforces its memory limit.
    pub(crate) fn create_statement_state(&self, time_zone: &str) -> Arc<SessionState> {
        let state = self.get_session_state(time_zone);
        let Some(max_bytes) = self.limits().max_statement_memory_bytes else { return state };
        let mut runtime = RuntimeEnv::clone(&self.0.runtime);
        runtime.memory_pool = Arc::new(StatementMemoryPool::new(max_bytes, runtime.memory_pool));
        let builder = SessionStateBuilder::new_from_existing(Arc::unwrap_or_clone(state));
        Arc::new(builder.with_runtime_env(Arc::new(runtime)).build())
    }

    pub(crate) fn get_session_state(&self, time_zone: &str) -> Arc<SessionState> {
        let build = || {
            let config = cdfsql_dialect::build_session_config(time_zone);
            Arc::new(cdfsql_planner::create_session_state(config, self.0.runtime.clone()))
        };
        self.0.session_states.get_with_by_ref(time_zone, build)
    }
}
