//! Builds the metadata of the objects that the session's user has privileges on.

use std::sync::Arc;

use cdfsql_connectors::ColumnInfo;
use cdfsql_store::{DefinitionKind, Privilege, Securable};
use itertools::Itertools;

use super::objects::{CatalogObject, Namespace, ObjectSource, select_newest_versions};
use super::relations::{RelationTargets, list_enum_values};
use super::resolver::CatalogResolver;
use crate::Result;
use crate::access::AccessControl;
use crate::metadata::{
    CatalogMetadata, FunctionMetadata, ObjectMetadata, SchemaMetadata, TableKind, TableMetadata,
};
use crate::resolved_definition::ResolvedDefinition;
use crate::schema_source::SourceTable;
use crate::statement_context::StatementContext;

pub(crate) async fn load_catalog_metadata(
    context: &StatementContext,
    catalog: &str,
) -> Result<Arc<CatalogMetadata>> {
    let resolver = CatalogResolver::new(context);
    let access = AccessControl::new(context);
    let catalog = resolver.resolve_catalog(catalog)?;
    if !access.has_privilege(Privilege::Usage, &Securable::Catalog(catalog.id.clone())) {
        return Ok(Arc::new(CatalogMetadata { catalog: catalog.name, ..CatalogMetadata::default() }));
    }
    let (requested_at, _) = resolver.load_models(&catalog).await?;
    let version = (context.snapshot.revision(), requested_at);
    let cache_key = (
        catalog.id.clone(),
        context.caller.clone(),
        context.settings.time_zone.clone(),
        context.settings.flat_types,
        context.settings.dialect,
    );
    if let Some(metadata) = context.engine.metadata_cache().get(&cache_key, version) {
        return Ok(metadata);
    }
    let namespaces = resolver.list_visible_schemas(&catalog).await?;
    let group_by_schema = |objects: Vec<CatalogObject>| {
        objects.into_iter().into_group_map_by(|object| object.namespace.id.name.clone())
    };
    let tables = group_by_schema(resolver.load_accessible_objects(&namespaces, DefinitionKind::View).await?);
    let functions =
        group_by_schema(resolver.load_accessible_objects(&namespaces, DefinitionKind::Function).await?);
    let newest_versions = select_newest_versions(&namespaces, |namespace| {
        tables.contains_key(&namespace.id.name) || functions.contains_key(&namespace.id.name)
    });
    let targets = RelationTargets::new(tables.values().flatten(), context.settings.dialect);
    let schema = |namespace: &Namespace| {
        let name = namespace.id.name.clone();
        Ok(SchemaMetadata {
            description: namespace.description.clone(),
            owner: access.get_securable_owner_name(&namespace.to_securable()),
            is_newest_model: newest_versions.iter().any(|newest| newest.id == namespace.id),
            tables: tables
                .get(&name)
                .into_iter()
                .flatten()
                .map(|table| {
                    Ok(TableMetadata {
                        relations: targets.list_relations(table),
                        ..get_table_metadata(context, table)?
                    })
                })
                .collect::<Result<_>>()?,
            functions: (functions.get(&name).into_iter().flatten())
                .map(|function| get_function_metadata(context, function))
                .collect::<Result<_>>()?,
            name,
        })
    };
    let schemas = namespaces.iter().map(schema).collect::<Result<_>>()?;
    let metadata = Arc::new(CatalogMetadata { catalog: catalog.name, schemas, ..CatalogMetadata::default() });
    context.engine.metadata_cache().insert(cache_key, version, metadata.clone());
    Ok(metadata)
}

/// Resolves `name` as a table, or else as a table function.
pub(crate) async fn load_object_metadata(
    context: &StatementContext,
    name: &[String],
) -> Result<ObjectMetadata> {
    let resolver = CatalogResolver::new(context);
    let table = match resolver.resolve_object(DefinitionKind::View, name).await {
        Ok(table) => table,
        Err(error) => {
            let function =
                resolver.resolve_object(DefinitionKind::Function, name).await.map_err(|_| error)?;
            let schema = function.namespace.id.name.clone();
            return Ok(ObjectMetadata::Function(schema, get_function_metadata(context, &function)?));
        }
    };
    let [catalog, schema_name, table_name] = table.get_qualified_name();
    let mut metadata = get_table_metadata(context, &table)?;
    if table.as_instance_source().is_some() {
        let catalog = load_catalog_metadata(context, catalog).await?;
        let mut tables = catalog
            .schemas
            .iter()
            .filter(|schema| schema.name == schema_name)
            .flat_map(|schema| &schema.tables);
        metadata.relations = tables
            .find(|table| table.name == table_name)
            .map(|table| table.relations.clone())
            .unwrap_or_default();
    }
    Ok(ObjectMetadata::Table(schema_name.to_owned(), metadata))
}

/// Omits the relations, whose targets depend on the other tables of the catalog.
pub(crate) fn get_table_metadata(context: &StatementContext, table: &CatalogObject) -> Result<TableMetadata> {
    let time_zone = &context.settings.time_zone;
    let (kind, columns) = match &table.origin {
        ObjectSource::Cdf(SourceTable { table, .. }) => (TableKind::Cdf, table.list_columns(time_zone)),
        ObjectSource::Stored(definition) => (
            TableKind::StoredView,
            ResolvedDefinition::from_definition(definition)?.get_column_infos(time_zone),
        ),
    };
    let (name, description, owner) = (
        table.name.clone(),
        table.get_description(),
        AccessControl::new(context).get_securable_owner_name(&table.securable),
    );
    Ok(TableMetadata {
        name,
        kind,
        description,
        owner,
        columns: apply_flat_types(context, columns),
        enum_values: list_enum_values(table),
        relations: Vec::new(),
    })
}

pub(crate) fn get_function_metadata(
    context: &StatementContext,
    function: &CatalogObject,
) -> Result<FunctionMetadata> {
    let time_zone = &context.settings.time_zone;
    let (table, parameters, columns) = match &function.origin {
        ObjectSource::Cdf(SourceTable { table, .. }) => (
            AccessControl::new(context).get_qualified_name(&function.securable).pop(),
            table.list_parameters(),
            table.list_function_columns(time_zone),
        ),
        ObjectSource::Stored(definition) => {
            let resolved = ResolvedDefinition::from_definition(definition)?;
            (None, resolved.get_parameter_infos(time_zone)?, resolved.get_column_infos(time_zone))
        }
    };
    let (name, description) = (function.name.clone(), function.get_description());
    Ok(FunctionMetadata { name, table, description, parameters, columns: apply_flat_types(context, columns) })
}

fn apply_flat_types(context: &StatementContext, mut columns: Vec<ColumnInfo>) -> Vec<ColumnInfo> {
    for column in columns.iter_mut().filter(|_| context.settings.flat_types) {
        column.data_type = cdfsql_dialect::to_flat_type(&column.data_type);
    }
    columns
}
