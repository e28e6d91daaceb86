//! Finds the schemas of RAW's databases, which give way to every other schema.

use std::sync::Arc;
use std::time::Duration;

use cdfsql_common::equals_ignore_case;

use super::objects::{Catalog, Namespace};
use crate::Result;
use crate::names::INFORMATION_SCHEMA;
use crate::schema_source::{RawLoader, RawSource, SchemaSource};
use crate::statement_context::StatementContext;

/// Lists the schemas of all databases. `other_schemas` are the catalog's remaining schemas.
pub(super) async fn list_raw_schemas(
    context: &StatementContext,
    catalog: &Catalog,
    other_schemas: &[Namespace],
    is_listing: bool,
) -> Result<Vec<Namespace>> {
    let loader = create_loader(context, catalog, is_listing);
    let databases = loader.list_databases().await?;
    Ok(build_namespaces(catalog, loader, &databases, other_schemas))
}

/// Returns the schema that `database` has if it exists, without a request.
pub(super) fn build_raw_schema(
    context: &StatementContext,
    catalog: &Catalog,
    other_schemas: &[Namespace],
    database: &str,
) -> Option<Namespace> {
    build_namespaces(catalog, create_loader(context, catalog, false), &[database.to_owned()], other_schemas)
        .pop()
}

fn build_namespaces(
    catalog: &Catalog,
    loader: RawLoader,
    databases: &[String],
    other_schemas: &[Namespace],
) -> Vec<Namespace> {
    let is_taken = |name: &str| {
        let other_names = other_schemas.iter().map(|namespace| namespace.id.name.as_str());
        other_names.chain([INFORMATION_SCHEMA, "pg_catalog"]).any(|other| equals_ignore_case(other, name))
    };
    let source: Arc<dyn SchemaSource> = Arc::new(RawSource::new(loader, databases, is_taken));
    catalog.list_source_schemas(&source, |_| true)
}

fn create_loader(context: &StatementContext, catalog: &Catalog, is_listing: bool) -> RawLoader {
    let client = catalog.project.client.clone();
    RawLoader {
        reader: client.create_reader(context.create_read_metrics()),
        client,
        cache: catalog.project.raw_cache.clone(),
        usage: context.guard.raw_usage.clone(),
        statement_started_at: context.guard.started_at,
        max_age: match context.requires_model_reload {
            true => Duration::ZERO,
            false => context.engine.limits().model_cache_ttl.max(context.settings.max_staleness),
        },
        infers_from_all_rows: context.settings.infers_from_all_raw_rows,
        is_listing,
    }
}
