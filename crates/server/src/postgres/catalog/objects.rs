//! The objects that are visible to one user, indexed by oid.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cdfsql_common::equals_ignore_case;
use cdfsql_engine::{CatalogMetadata, FunctionMetadata, SERIES_SCHEMA, SchemaMetadata, TableMetadata};

use super::oids::{OidAllocator, PG_CATALOG_OID};

/// The schema that lists the session's temporary views, if it has any.
pub(super) const TEMPORARY_SCHEMA: &str = "pg_temp_1";
pub(super) const BUILTIN_SCHEMAS: [(i32, &str); 2] =
    [(PG_CATALOG_OID, "pg_catalog"), (13_000, "information_schema")];

pub(super) struct VisibleObjects {
    pub metadata: Arc<CatalogMetadata>,
    pub current_schema: Option<String>,
    /// Each maps an oid to its object's index in `metadata`.
    schemas: BTreeMap<i32, usize>,
    tables: BTreeMap<i32, ObjectIndex>,
    functions: BTreeMap<i32, ObjectIndex>,
    /// Tables by their name in lower case.
    tables_by_name: HashMap<String, Vec<i32>>,
}

struct ObjectIndex {
    namespace: i32,
    schema: usize,
    index: usize,
}

/// A table or a function.
pub(super) struct SchemaObject<'a, T> {
    pub oid: i32,
    pub namespace: i32,
    pub schema: &'a str,
    pub item: &'a T,
}

impl VisibleObjects {
    pub fn new(metadata: Arc<CatalogMetadata>, current_schema: Option<String>, oids: &OidAllocator) -> Self {
        let (mut schemas, mut tables, mut functions) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for (schema_index, schema) in metadata.schemas.iter().enumerate() {
            if BUILTIN_SCHEMAS.iter().any(|(_, name)| *name == schema.name) {
                continue;
            }
            let namespace = oids.get_oid(&["schema", &metadata.catalog, &schema.name]);
            let entry = |kind, name, index| {
                (
                    oids.get_oid(&[kind, &metadata.catalog, &schema.name, name]),
                    ObjectIndex { namespace, schema: schema_index, index },
                )
            };
            schemas.insert(namespace, schema_index);
            tables.extend(
                schema.tables.iter().enumerate().map(|(index, table)| entry("table", &table.name, index)),
            );
            let indexed_functions = schema.functions.iter().enumerate();
            functions
                .extend(indexed_functions.map(|(index, function)| entry("function", &function.name, index)));
        }
        let mut tables_by_name = HashMap::<_, Vec<_>>::new();
        for (oid, ObjectIndex { schema, index, .. }) in &tables {
            tables_by_name
                .entry(metadata.schemas[*schema].tables[*index].name.to_lowercase())
                .or_default()
                .push(*oid);
        }
        Self { metadata, current_schema, schemas, tables, functions, tables_by_name }
    }

    pub fn list_schemas(&self) -> impl Iterator<Item = (i32, &SchemaMetadata)> {
        self.schemas.iter().map(|(oid, schema_index)| (*oid, &self.metadata.schemas[*schema_index]))
    }

    /// The oid and name of every schema, PostgreSQL's own included.
    pub fn list_namespaces(&self) -> impl Iterator<Item = (i32, &str)> {
        self.list_schemas().map(|(oid, schema)| (oid, schema.name.as_str())).chain(BUILTIN_SCHEMAS)
    }

    pub fn list_tables(&self) -> impl Iterator<Item = SchemaObject<'_, TableMetadata>> {
        self.tables.keys().filter_map(|oid| self.get_table(*oid))
    }

    pub fn list_functions(&self) -> impl Iterator<Item = SchemaObject<'_, FunctionMetadata>> {
        self.functions.keys().filter_map(|oid| self.get_function(*oid))
    }

    pub fn get_table(&self, oid: i32) -> Option<SchemaObject<'_, TableMetadata>> {
        Some(self.get_object(oid, self.tables.get(&oid)?, |schema| &schema.tables))
    }

    pub fn get_function(&self, oid: i32) -> Option<SchemaObject<'_, FunctionMetadata>> {
        Some(self.get_object(oid, self.functions.get(&oid)?, |schema| &schema.functions))
    }

    fn get_object<T>(
        &self,
        oid: i32,
        object_index: &ObjectIndex,
        items: fn(&SchemaMetadata) -> &[T],
    ) -> SchemaObject<'_, T> {
        let schema = &self.metadata.schemas[object_index.schema];
        SchemaObject {
            oid,
            namespace: object_index.namespace,
            schema: &schema.name,
            item: &items(schema)[object_index.index],
        }
    }

    /// The description of a schema, table or function.
    pub fn get_description(&self, oid: i32) -> Option<&str> {
        let schema_description =
            || self.schemas.get(&oid).map(|schema_index| &self.metadata.schemas[*schema_index].description);
        let function_description = || self.get_function(oid).map(|function| &function.item.description);
        self.get_table(oid)
            .map(|table| &table.item.description)
            .or_else(schema_description)
            .or_else(function_description)?
            .as_deref()
    }

    /// Resolves a table name. An unqualified name follows the search path first, then any schema.
    pub fn find_table(&self, schema: Option<&str>, name: &str) -> Option<i32> {
        let rank = |oid: &i32| {
            let object_index = self.tables.get(oid)?;
            let candidate_schema = &self.metadata.schemas[object_index.schema];
            let is_in = |schema: &str| equals_ignore_case(&candidate_schema.name, schema);
            let is_current = self.current_schema.as_deref().is_some_and(is_in);
            let is_exact = candidate_schema.tables[object_index.index].name == name;
            let priority = (
                is_in(TEMPORARY_SCHEMA),
                is_current,
                is_in(SERIES_SCHEMA),
                candidate_schema.is_newest_model,
                is_exact,
            );
            schema.is_none_or(is_in).then_some((priority, Reverse(object_index.schema), *oid))
        };
        self.tables_by_name.get(&name.to_lowercase())?.iter().filter_map(rank).max().map(|(.., oid)| oid)
    }

    /// Whether the table's unqualified name resolves to it, and not to another table of that name.
    pub fn is_visible(&self, oid: i32) -> bool {
        self.get_table(oid).is_some_and(|table| self.find_table(None, &table.item.name) == Some(oid))
    }
}
