//! Catalog metadata visible to a user, for `SHOW`, `information_schema`, `pg_catalog` and completion.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use cdfsql_connectors::{ColumnInfo, ParameterInfo};
use cdfsql_dialect::Dialect;
use cdfsql_store::{CatalogId, Owner};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;

const MAX_CACHED_METADATA_COUNT: u64 = 256;

/// The schemas, tables and functions of one catalog that a user has privileges on.
#[derive(Debug, Default)]
pub struct CatalogMetadata {
    pub catalog: String,
    pub schemas: Vec<SchemaMetadata>,
    /// Cache of the `information_schema` tables built from this metadata.
    pub(crate) batches: Mutex<HashMap<String, RecordBatch>>,
}

/// A schema, with the tables and functions that the user has privileges on.
#[derive(Clone, Debug)]
pub struct SchemaMetadata {
    pub name: String,
    pub description: Option<String>,
    pub owner: String,
    /// Whether it is the newest version of a data model in which the user has a table or function.
    pub is_newest_model: bool,
    pub tables: Vec<TableMetadata>,
    pub functions: Vec<FunctionMetadata>,
}

/// Where a table is defined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// A CDF view, a time series table, or the edges.
    Cdf,
    StoredView,
}

/// A table or view and its columns.
#[derive(Clone, Debug)]
pub struct TableMetadata {
    pub name: String,
    pub kind: TableKind,
    pub description: Option<String>,
    pub owner: String,
    /// The types reflect the session's `timezone` and `flat_types`.
    pub columns: Vec<ColumnInfo>,
    /// The values of each enum column, by column name.
    pub enum_values: HashMap<String, Vec<String>>,
    pub relations: Vec<RelationMetadata>,
}

/// A direct relation or a connection of a CDF view.
#[derive(Clone, Debug)]
pub struct RelationMetadata {
    pub name: String,
    /// `direct`, `reverse` or `edge`.
    pub kind: &'static str,
    /// Whether a row can have several targets.
    pub is_list: bool,
    pub description: Option<String>,
    /// `None` if the data model declares no target, or the user has no privilege on it.
    pub target: Option<RelationTarget>,
}

/// The table that a relation references.
#[derive(Clone, Debug)]
pub struct RelationTarget {
    pub schema: String,
    pub table: String,
    /// The join from the alias `a` to the target as `b`, in the session's dialect.
    pub join_clause: String,
}

/// A table function, with its parameters and result columns.
#[derive(Clone, Debug)]
pub struct FunctionMetadata {
    pub name: String,
    /// The table that a `_udtf` function reads; `None` for a stored function.
    pub table: Option<String>,
    pub description: Option<String>,
    pub parameters: Vec<ParameterInfo>,
    pub columns: Vec<ColumnInfo>,
}

/// A table or a table function, with the name of its schema.
#[derive(Clone, Debug)]
pub enum ObjectMetadata {
    Table(String, TableMetadata),
    Function(String, FunctionMetadata),
}

/// Catalog, user, time zone, `flat_types` and dialect.
pub(crate) type MetadataKey = (CatalogId, Owner, String, bool, Dialect);

/// The store's revision, and the time at which the data models were requested.
pub(crate) type MetadataVersion = (i64, Instant);

/// The latest metadata for each key.
pub(crate) struct MetadataCache(Cache<MetadataKey, (MetadataVersion, Arc<CatalogMetadata>)>);

impl Default for MetadataCache {
    fn default() -> Self {
        Self(
            Cache::builder()
                .max_capacity(MAX_CACHED_METADATA_COUNT)
                .eviction_policy(EvictionPolicy::lru())
                .build(),
        )
    }
}

impl MetadataCache {
    pub fn get(&self, key: &MetadataKey, version: MetadataVersion) -> Option<Arc<CatalogMetadata>> {
        self.0.get(key).filter(|(cached_version, _)| *cached_version == version).map(|(_, metadata)| metadata)
    }

    pub fn insert(&self, key: MetadataKey, version: MetadataVersion, metadata: Arc<CatalogMetadata>) {
        self.0.insert(key, (version, metadata));
    }
}
