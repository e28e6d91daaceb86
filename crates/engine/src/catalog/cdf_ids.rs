//! Resolves tables by their ids in CDF, as Transformations' table functions name them.
//!
//! Each resolves to the table that has the same rows, so that the same grants apply.

use std::sync::Arc;

use cdfsql_cdf::{DataModelId, InstanceKind, InstanceSource, RawTableId, UsedFor, ViewId};
use cdfsql_connectors::RawTable;
use cdfsql_store::{DefinitionKind, Privilege, Securable};

use super::objects::{Catalog, CatalogEntry, CatalogObject, Namespace, ObjectSource};
use super::raw_schemas::build_raw_schema;
use super::resolver::CatalogResolver;
use crate::access::{build_permission_error, get_owner_name};
use crate::names::SERIES_SCHEMA;
use crate::schema_source::SourceTable;
use crate::{Error, ErrorKind, Result};

impl CatalogResolver<'_> {
    /// Resolves `cdf_raw`. It sends no request to RAW, so it works for credentials that may not list tables.
    pub async fn resolve_raw_documents(&self, catalog: &Catalog, id: RawTableId) -> Result<CatalogObject> {
        // The schema's name matters only to grants.
        let other_schemas = match self.access.is_administrator() {
            true => Vec::new(),
            false => self.list_non_raw_schemas(catalog, true).await?,
        };
        let namespace = build_raw_schema(self.context, catalog, &other_schemas, &id.database)
            .ok_or_else(|| Error::from_internal_cause("a RAW database has no schema"))?;
        let name = id.table.clone();
        let table =
            SourceTable { table: Arc::new(RawTable::from_documents(id)), description: None, instances: None };
        Ok(build_object(namespace, name, table))
    }

    /// Resolves the nodes or edges of `view` through any data model in which the user may read it.
    pub async fn resolve_view_by_id(
        &self,
        catalog: &Catalog,
        view: &ViewId,
        kind: InstanceKind,
    ) -> Result<CatalogObject> {
        if !self.access.is_administrator() {
            let (_, models) = self.load_models(catalog).await?;
            for namespace in self.list_model_schemas(catalog, |_| true).await? {
                let table_names = models.list_table_names(&namespace.id.name, view);
                let mut entries =
                    namespace.list_entries(&self.context.snapshot, DefinitionKind::View, None).await?;
                entries.retain(|entry| {
                    table_names.contains(&entry.name.as_str())
                        && self.access.has_privilege(entry.privilege, &entry.securable)
                });
                let objects = CatalogEntry::load_objects(entries).await?;
                if let Some(object) = objects
                    .into_iter()
                    .find(|object| object.as_instance_source().is_some_and(|source| source.kind == kind))
                {
                    return Ok(object);
                }
            }
            let user = get_owner_name(self.access.effective_user);
            let error =
                build_permission_error(format!("{user} may not use the view {view} in any data model"));
            return Err(error.with_hint("the administrator can GRANT SELECT on its table"));
        }
        let views = catalog.project.client.retrieve_views(std::slice::from_ref(view)).await?;
        let Some(definition) = views.into_iter().find(|definition| definition.queryable) else {
            return Err(Error::new(ErrorKind::UnknownTable, format!("the view {view} does not exist"))
                .with_hint("its space, external id and version are case-sensitive"));
        };
        match (definition.used_for, kind) {
            (UsedFor::All, _) | (UsedFor::Node, InstanceKind::Node) | (UsedFor::Edge, InstanceKind::Edge) => {
            }
            _ => {
                let kind_name = if kind == InstanceKind::Node { "nodes" } else { "edges" };
                return Err(Error::new(
                    ErrorKind::InvalidArgument,
                    format!("the view {view} has no {kind_name}"),
                )
                .with_hint("cdf_nodes reads a view of nodes, and cdf_edges a view of edges"));
            }
        }
        self.resolve_ungrantable_instances(catalog, InstanceSource { view: Some(definition), kind }).await
    }

    /// Resolves instances that need not be those of any table, and that only the administrator may read.
    pub async fn resolve_ungrantable_instances(
        &self,
        catalog: &Catalog,
        source: InstanceSource,
    ) -> Result<CatalogObject> {
        self.access.require_administrator(&format!("read {source}"))?;
        let namespace = self.resolve_schema(&[catalog.name.clone(), SERIES_SCHEMA.to_owned()]).await?;
        let name = source.view.as_ref().map_or("nodes", |view| &view.id.external_id).to_owned();
        Ok(build_object(namespace, name, SourceTable::from_instances(source, None)))
    }

    /// Resolves the table `view_name` in the data model `model`.
    pub async fn resolve_model_view(
        &self,
        catalog: &Catalog,
        model: &DataModelId,
        view_name: &str,
    ) -> Result<CatalogObject> {
        let schemas = self.list_model_schemas(catalog, |schema| {
            schema.model.as_ref().is_some_and(|version| version.id == *model)
        });
        let Some(namespace) = schemas.await?.pop() else {
            return Err(Error::new(
                ErrorKind::UnknownTable,
                format!("the data model {model} does not exist"),
            )
            .with_hint("its space, external id and version are case-sensitive"));
        };
        self.resolve_object(
            DefinitionKind::View,
            &[catalog.name.clone(), namespace.id.name, view_name.to_owned()],
        )
        .await
    }
}

fn build_object(namespace: Namespace, name: String, table: SourceTable) -> CatalogObject {
    let securable = Securable::Table(namespace.id.clone(), name.clone());
    CatalogObject {
        namespace,
        name,
        privilege: Privilege::Select,
        securable,
        origin: ObjectSource::Cdf(table),
    }
}
