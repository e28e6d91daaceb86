//! The objects that names resolve to.

use std::sync::Arc;

use cdfsql_cdf::InstanceSource;
use cdfsql_common::equals_ignore_case;
use cdfsql_store::{
    CatalogId, Definition, DefinitionKind, ModelId, Privilege, SchemaId, Securable, Snapshot,
};
use itertools::Itertools;

use crate::Result;
use crate::project::Project;
use crate::schema_source::{ModelVersion, SchemaSource, SourceSchema, SourceTable, TableEntry};

#[derive(Clone)]
pub(crate) struct Catalog {
    pub name: String,
    pub id: CatalogId,
    pub project: Arc<Project>,
}

/// A schema. Any schema can contain stored views and functions.
#[derive(Clone)]
pub(crate) struct Namespace {
    pub catalog: Catalog,
    pub id: SchemaId,
    pub description: Option<String>,
    /// Whether it was named without a version, and so stands for all versions of its model in a grant.
    pub is_versionless: bool,
    /// `None` for a schema that `CREATE SCHEMA` created.
    source: Option<(Arc<dyn SchemaSource>, Arc<SourceSchema>)>,
}

/// A name in a schema, whose table may turn out not to exist once it is loaded.
pub(crate) struct CatalogEntry {
    pub name: String,
    pub privilege: Privilege,
    pub securable: Securable,
    pub namespace: Namespace,
    pub is_suggestible: bool,
    /// `None` for a table that the schema's source must load.
    definition: Option<Arc<Definition>>,
}

/// A table or a table function.
#[derive(Clone)]
pub(crate) struct CatalogObject {
    pub namespace: Namespace,
    pub name: String,
    /// The privilege on `securable` that using the object requires.
    pub privilege: Privilege,
    /// The securable that privileges are checked on: for a `_udtf` function, its table.
    pub securable: Securable,
    pub origin: ObjectSource,
}

/// Whether an object is scanned or inlined.
#[derive(Clone)]
pub(crate) enum ObjectSource {
    Cdf(SourceTable),
    Stored(Arc<Definition>),
}

impl Catalog {
    pub(super) fn get_stored_schema(&self, schema: &cdfsql_store::Schema) -> Namespace {
        Namespace {
            catalog: self.clone(),
            id: schema.id.clone(),
            description: schema.comment.clone(),
            is_versionless: false,
            source: None,
        }
    }

    /// Lists the schemas of `source` that satisfy `predicate`.
    pub(super) fn list_source_schemas(
        &self,
        source: &Arc<dyn SchemaSource>,
        predicate: impl Fn(&SourceSchema) -> bool,
    ) -> Vec<Namespace> {
        let to_namespace = |schema: Arc<SourceSchema>| Namespace {
            catalog: self.clone(),
            id: self.id.to_schema_id(&schema.name.name),
            description: schema.description.clone(),
            is_versionless: false,
            source: Some((source.clone(), schema)),
        };
        source.list_schemas().into_iter().filter(|schema| predicate(schema)).map(to_namespace).collect()
    }
}

impl Namespace {
    pub fn to_securable(&self) -> Securable {
        Securable::Schema(self.id.clone())
    }

    pub fn is_stored(&self) -> bool {
        self.source.is_none()
    }

    pub fn as_model(&self) -> Option<&ModelVersion> {
        self.source.as_ref()?.1.model.as_ref()
    }

    pub fn to_model_id(&self) -> Option<ModelId> {
        let id = &self.as_model()?.id;
        Some(ModelId {
            catalog: self.catalog.id.clone(),
            space: id.space.clone(),
            external_id: id.external_id.clone(),
        })
    }

    /// Lists the tables (`View`) or functions: all, or those that match `requested_name`.
    pub async fn list_entries(
        &self,
        snapshot: &Snapshot,
        kind: DefinitionKind,
        requested_name: Option<&str>,
    ) -> Result<Vec<CatalogEntry>> {
        let tables = match &self.source {
            Some((source, _)) => source.list_tables(&self.id.name, kind, requested_name).await?,
            None => Vec::new(),
        };
        let tables = tables.into_iter().map(|TableEntry { name, table_name, is_suggestible }| CatalogEntry {
            name,
            privilege: Privilege::Select,
            securable: Securable::Table(self.id.clone(), table_name),
            namespace: self.clone(),
            is_suggestible,
            definition: None,
        });
        let is_requested = |definition: &&Definition| {
            definition.kind == kind
                && requested_name.is_none_or(|name| equals_ignore_case(&definition.name, name))
        };
        let definitions =
            snapshot.iter_definitions_in(&self.id).filter(is_requested).map(|definition| CatalogEntry {
                name: definition.name.to_string(),
                privilege: if kind == DefinitionKind::Function {
                    Privilege::Execute
                } else {
                    Privilege::Select
                },
                securable: definition.to_securable(),
                namespace: self.clone(),
                is_suggestible: true,
                definition: Some(Arc::new(definition.clone())),
            });
        Ok(tables.chain(definitions).collect())
    }
}

impl CatalogEntry {
    /// Loads the entries that exist, in their order, with one call for each source.
    pub async fn load_objects(entries: Vec<CatalogEntry>) -> Result<Vec<CatalogObject>> {
        let mut origins =
            entries.iter().map(|entry| entry.definition.clone().map(ObjectSource::Stored)).collect_vec();
        let requests_by_source = (entries.iter().enumerate())
            .filter_map(|(index, entry)| match (&entry.namespace.source, &entry.securable) {
                (Some((source, _)), Securable::Table(schema, name)) => {
                    Some((source, index, (&*schema.name, &**name)))
                }
                _ => None,
            })
            .into_group_map_by(|(source, ..)| Arc::as_ptr(*source).addr());
        for requests in requests_by_source.into_values() {
            let names = requests.iter().map(|(.., name)| *name).collect_vec();
            let tables = requests[0].0.load_tables(&names).await?;
            for ((_, index, _), table) in requests.into_iter().zip(tables) {
                origins[index] = table.map(ObjectSource::Cdf);
            }
        }
        let to_object =
            |(CatalogEntry { name, privilege, securable, namespace, .. }, origin): (_, Option<_>)| {
                Some(CatalogObject { namespace, name, privilege, securable, origin: origin? })
            };
        Ok(entries.into_iter().zip(origins).filter_map(to_object).collect())
    }
}

impl CatalogObject {
    pub fn get_qualified_name(&self) -> [&str; 3] {
        [&self.namespace.catalog.name, &self.namespace.id.name, &self.name]
    }

    pub fn as_instance_source(&self) -> Option<&InstanceSource> {
        match &self.origin {
            ObjectSource::Cdf(source) => source.instances.as_ref(),
            ObjectSource::Stored(_) => None,
        }
    }

    pub fn get_description(&self) -> Option<String> {
        match &self.origin {
            ObjectSource::Cdf(source) => source.description.clone(),
            ObjectSource::Stored(definition) => definition.comment.clone(),
        }
    }
}

/// For each data model in `namespaces`, returns the newest version that satisfies `predicate`, or else the
/// newest version.
pub(super) fn select_newest_versions(
    namespaces: &[Namespace],
    predicate: impl Fn(&Namespace) -> bool,
) -> Vec<Namespace> {
    let versions = namespaces.iter().filter_map(|namespace| Some((namespace.to_model_id()?, namespace)));
    let newest = versions.into_grouping_map().min_by_key(|_, namespace| {
        (!predicate(namespace), namespace.as_model().map(|model| model.newer_version_count))
    });
    newest.into_values().cloned().sorted_by(|left, right| left.id.cmp(&right.id)).collect()
}
