//! RAW's databases as schemas, and the inferred columns of their tables.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use cdfsql_cdf::{Client, ErrorKind, MAX_RAW_PAGE_ROWS, RAW_LIST_CAPABILITY, RawTableId, Reader};
use cdfsql_common::equals_ignore_case;
use cdfsql_connectors::RawTable;
use cdfsql_store::DefinitionKind;
use futures::future::try_join_all;
use moka::sync::Cache;
use tokio::sync::OnceCell;

use super::source::{SchemaSource, SourceSchema, SourceTable, TableEntry};
use crate::Result;

const MAX_CACHE_ENTRIES: u64 = 10_000;
/// A listing of tables samples this many rows in all, within the bounds for one table.
const LISTING_SAMPLE_ROWS: usize = 50_000;
const MIN_LISTING_SAMPLE_ROWS: usize = 25;
const MAX_LISTING_SAMPLE_ROWS: usize = 1_000;
/// A listing reuses a sample for this long, because it would otherwise send a request for every table.
const MAX_LISTING_SAMPLE_AGE: Duration = Duration::from_hours(1);

/// RAW's names and inferred columns in one project, each with the time of its request.
pub(crate) struct RawCache {
    /// The tables of each database, and under `None` the databases.
    names: Cache<Option<String>, (Instant, Arc<[String]>)>,
    tables: Cache<RawTableId, (Instant, RawTable)>,
}

impl Default for RawCache {
    fn default() -> Self {
        Self { names: Cache::new(MAX_CACHE_ENTRIES), tables: Cache::new(MAX_CACHE_ENTRIES) }
    }
}

/// What a statement has relied on, and could load again if one of its names is unknown.
#[derive(Default)]
pub(crate) struct RawUsage {
    pub used_cache: AtomicBool,
    /// Whether the columns of a table were inferred from only some of its rows.
    pub used_sample: AtomicBool,
}

/// Loads RAW's metadata for one statement.
pub(crate) struct RawLoader {
    pub client: Client,
    pub reader: Reader,
    pub cache: Arc<RawCache>,
    pub usage: Arc<RawUsage>,
    pub statement_started_at: Instant,
    /// How long before the statement a cached entry may have been requested.
    pub max_age: Duration,
    pub infers_from_all_rows: bool,
    /// Whether the statement lists the catalog, and so omits what the credentials may not read.
    pub is_listing: bool,
}

impl RawLoader {
    /// Credentials without RAW have no databases, and cause no request to RAW.
    pub async fn list_databases(&self) -> Result<Arc<[String]>> {
        match self.client.has_capability(RAW_LIST_CAPABILITY).await? {
            true => self.list_names(None).await,
            false => Ok(Arc::default()),
        }
    }

    fn is_recent(&self, requested_at: Instant) -> bool {
        let age = self.statement_started_at.saturating_duration_since(requested_at);
        let is_recent = age <= self.max_age;
        self.usage.used_cache.fetch_or(is_recent && !age.is_zero(), Ordering::Relaxed);
        is_recent
    }

    async fn list_names(&self, database: Option<&str>) -> Result<Arc<[String]>> {
        let key = database.map(str::to_owned);
        if let Some((_, names)) = self.cache.names.get(&key).filter(|(time, _)| self.is_recent(*time)) {
            return Ok(names);
        }
        let requested_at = Instant::now();
        let names = match database {
            Some(database) => self.client.list_raw_tables(database).await,
            None => self.client.list_raw_databases().await,
        };
        // It is unknown which status a project without RAW returns.
        let is_denied = |kind| matches!(kind, ErrorKind::Forbidden | ErrorKind::Rejected | ErrorKind::Config);
        let names: Arc<[String]> = match names {
            Err(error) if is_denied(error.kind()) && database.is_none() => Arc::default(),
            // This is not cached, so that a statement that names the database gets the error.
            Err(error) if is_denied(error.kind()) && self.is_listing => return Ok(Arc::default()),
            names => names?.into(),
        };
        self.cache.names.insert(key, (requested_at, names.clone()));
        Ok(names)
    }

    /// Infers the columns of `id` from at least `sample_row_count` rows, or from all if `requires_all_rows`.
    async fn infer_table(
        &self,
        id: RawTableId,
        sample_row_count: usize,
        mut requires_all_rows: bool,
    ) -> cdfsql_cdf::Result<RawTable> {
        let cached = self.cache.tables.get(&id);
        if let Some((requested_at, table)) = &cached {
            let schema = table.schema();
            let has_enough_rows =
                schema.is_complete || (!requires_all_rows && schema.row_count >= sample_row_count);
            let suffices_for_listing = self.is_listing && requested_at.elapsed() < MAX_LISTING_SAMPLE_AGE;
            if table.has_type_mismatch() && sample_row_count == MAX_RAW_PAGE_ROWS {
                requires_all_rows = true;
            } else if has_enough_rows && (suffices_for_listing || self.is_recent(*requested_at)) {
                return Ok(table.clone());
            }
        }
        let requested_at = Instant::now();
        let mut schema = self.reader.infer_raw_schema(&id, Some(sample_row_count)).await?;
        if !schema.is_complete && requires_all_rows {
            schema = self.reader.infer_raw_schema(&id, None).await?;
        }
        // A new sample must not forget what the rows outside it have shown.
        if let Some((_, previous)) = cached.filter(|_| !schema.is_complete) {
            schema.merge_columns(previous.schema());
        }
        let table = RawTable::from_schema(id.clone(), schema);
        self.cache.tables.insert(id, (requested_at, table.clone()));
        Ok(table)
    }
}

/// Some of RAW's databases, as one statement sees them.
pub(crate) struct RawSource {
    loader: RawLoader,
    /// Each schema, with the name of its database.
    schemas: Vec<(Arc<SourceSchema>, String)>,
    table_prefetch: OnceCell<()>,
}

impl RawSource {
    /// A database whose name `is_taken` by another schema gets a suffix, so that the two share no grant.
    pub fn new(loader: RawLoader, databases: &[String], is_taken: impl Fn(&str) -> bool) -> Self {
        let build_schema = |database: &String| {
            let mut name = database.clone();
            while is_taken(&name) {
                name.push_str("__raw");
            }
            (SourceSchema::new_builtin(&name, &format!("The RAW database {database}")), database.clone())
        };
        Self {
            loader,
            schemas: databases.iter().map(build_schema).collect(),
            table_prefetch: OnceCell::new(),
        }
    }

    fn find_database(&self, schema_name: &str) -> Option<&str> {
        self.schemas
            .iter()
            .find(|(schema, _)| schema.name.name == schema_name)
            .map(|(_, database)| database.as_str())
    }

    /// `table_count` is the number of tables that are being loaded together.
    async fn load_table(&self, schema: &str, table: &str, table_count: usize) -> Result<Option<SourceTable>> {
        let Some(database) = self.find_database(schema) else { return Ok(None) };
        let (loader, id) =
            (&self.loader, RawTableId { database: database.to_owned(), table: table.to_owned() });
        let is_listing = loader.is_listing || table_count > 1;
        let sample_row_count = match is_listing {
            true => {
                (LISTING_SAMPLE_ROWS / table_count).clamp(MIN_LISTING_SAMPLE_ROWS, MAX_LISTING_SAMPLE_ROWS)
            }
            false => MAX_RAW_PAGE_ROWS,
        };
        let table = match loader
            .infer_table(id, sample_row_count, loader.infers_from_all_rows && !is_listing)
            .await
        {
            Err(error)
                if is_listing && matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::NotFound) =>
            {
                return Ok(None);
            }
            table => table?,
        };
        loader.usage.used_sample.fetch_or(!is_listing && !table.schema().is_complete, Ordering::Relaxed);
        Ok(Some(SourceTable { table: Arc::new(table), description: None, instances: None }))
    }
}

#[async_trait]
impl SchemaSource for RawSource {
    fn list_schemas(&self) -> Vec<Arc<SourceSchema>> {
        self.schemas.iter().map(|(schema, _)| schema.clone()).collect()
    }

    async fn list_tables(
        &self,
        schema: &str,
        kind: DefinitionKind,
        requested_name: Option<&str>,
    ) -> Result<Vec<TableEntry>> {
        let Some(database) = self.find_database(schema).filter(|_| kind == DefinitionKind::View) else {
            return Ok(Vec::new());
        };
        if self.loader.is_listing {
            // A listing goes through the schemas one at a time, so all are requested concurrently first.
            let requests = self.schemas.iter().map(|(_, database)| self.loader.list_names(Some(database)));
            let requests: Vec<_> = requests.collect();
            self.table_prefetch.get_or_try_init(|| async { try_join_all(requests).await.map(drop) }).await?;
        }
        let mut names = self.loader.list_names(Some(database)).await?.to_vec();
        names.retain(|name| {
            requested_name.is_none_or(|requested_name| equals_ignore_case(name, requested_name))
        });
        Ok(names.iter().map(|name| TableEntry::from_table_name(name)).collect())
    }

    async fn load_tables(&self, names: &[(&str, &str)]) -> Result<Vec<Option<SourceTable>>> {
        let tables: Vec<_> =
            names.iter().map(|(schema, table)| self.load_table(schema, table, names.len())).collect();
        try_join_all(tables).await
    }
}
