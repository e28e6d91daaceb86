//! The interface between the catalog and a source of schemas.

use std::sync::Arc;

use async_trait::async_trait;
use cdfsql_cdf::{DataModelId, InstanceSource};
use cdfsql_connectors::Table;
use cdfsql_store::DefinitionKind;

use crate::Result;
use crate::names::DisambiguatedName;

/// Provides schemas and their tables. The catalog checks privileges between listing and loading.
#[async_trait]
pub(crate) trait SchemaSource: Send + Sync {
    fn list_schemas(&self) -> Vec<Arc<SourceSchema>>;

    /// Lists the tables (`View`) or table functions of `schema`: all, or those that match `requested_name`.
    async fn list_tables(
        &self,
        schema: &str,
        kind: DefinitionKind,
        requested_name: Option<&str>,
    ) -> Result<Vec<TableEntry>>;

    /// Loads each `(schema, table_name)`, in as few requests as possible. `None` is a table that does not exist.
    async fn load_tables(&self, names: &[(&str, &str)]) -> Result<Vec<Option<SourceTable>>>;
}

pub(crate) struct SourceSchema {
    pub name: DisambiguatedName,
    pub description: Option<String>,
    pub model: Option<ModelVersion>,
}

impl SourceSchema {
    /// Creates a schema that every project has.
    pub fn new_builtin(name: &str, description: &str) -> Arc<Self> {
        let name = DisambiguatedName { name: name.to_owned(), ambiguous_name: None };
        Arc::new(Self { name, description: Some(description.to_owned()), model: None })
    }
}

/// The data model version that a schema represents.
pub(crate) struct ModelVersion {
    pub default_scope: String,
    pub id: DataModelId,
    /// The number of versions of the model that were created after this one.
    pub newer_version_count: usize,
}

/// The name of a table or table function that may exist.
pub(crate) struct TableEntry {
    pub name: String,
    /// The name of the table itself, which privileges are granted on.
    pub table_name: String,
    /// Whether it is likely enough to exist to be suggested without loading it.
    pub is_suggestible: bool,
}

impl TableEntry {
    /// Creates the entry of a table that is known to exist.
    pub fn from_table_name(name: &str) -> Self {
        Self { name: name.to_owned(), table_name: name.to_owned(), is_suggestible: true }
    }
}

/// A loaded table.
#[derive(Clone)]
pub(crate) struct SourceTable {
    pub table: Arc<dyn Table>,
    pub description: Option<String>,
    /// The view and the instance kind, if the rows are instances.
    pub instances: Option<InstanceSource>,
}

impl SourceTable {
    pub fn from_instances(instances: InstanceSource, description: Option<String>) -> Self {
        Self { table: Arc::new(instances.clone()), description, instances: Some(instances) }
    }
}
