//! `CACHE TABLE` and its sibling statements.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use arrow::array::{ArrayRef, Int64Array, StringArray, TimestampMicrosecondArray};
use cdfsql_cache::CachedTable;
use cdfsql_cdf::{Config, InstanceSource, Reader};
use cdfsql_store::{DefinitionKind, Privilege, Securable};

use crate::access::AccessControl;
use crate::catalog::CatalogResolver;
use crate::statement_context::StatementContext;
use crate::syntax::CacheStatement;
use crate::{Error, ErrorKind, Result, ResultStream, StatementResult};

/// A view that the session's user may cache.
struct CacheTarget {
    qualified_name: String,
    source: InstanceSource,
    reader: Reader,
}

pub(super) async fn execute_cache_statement(
    context: &StatementContext,
    statement: &CacheStatement,
) -> Result<StatementResult> {
    let cache = context.engine.view_cache();
    let tag = match statement {
        CacheStatement::Cache(name) => {
            let CacheTarget { qualified_name, source, reader } = resolve_target(context, name).await?;
            cache.cache_table(&reader, &source, qualified_name).await?;
            "CACHE TABLE"
        }
        CacheStatement::Refresh { name, is_full } => {
            let CacheTarget { source, reader, .. } = resolve_target(context, name).await?;
            if *is_full {
                let differing_count = cache.reload_table(&reader, &source).await?;
                return Ok(StatementResult::Rows(
                    build_reload_result(differing_count)?.with_metrics(reader.metrics().clone()),
                ));
            }
            cache.refresh_table(&reader, &source).await?;
            "REFRESH TABLE"
        }
        CacheStatement::Uncache { name, if_exists } => {
            match resolve_target(context, name).await {
                Ok(target) => _ = cache.uncache_table(target.reader.config(), &target.source).await?,
                Err(error)
                    if *if_exists
                        && matches!(error.kind(), ErrorKind::UnknownTable | ErrorKind::UnknownSchema) => {}
                Err(error) => return Err(error),
            }
            "UNCACHE TABLE"
        }
        CacheStatement::Clear => {
            cache.clear_all(resolve_managed_credentials(context)?.as_ref()).await?;
            "CLEAR CACHE"
        }
        CacheStatement::Show => {
            let tables = cache.list_tables(resolve_managed_credentials(context)?.as_ref()).await?;
            return Ok(StatementResult::Rows(build_table_list(context, tables)?));
        }
    };
    Ok(StatementResult::Done { tag: tag.to_owned() })
}

/// Returns a result with the schema of `statement`, if it has rows, without executing it.
pub(super) fn describe_cache_statement(
    context: &StatementContext,
    statement: &CacheStatement,
) -> Result<Option<ResultStream>> {
    match statement {
        CacheStatement::Show => build_table_list(context, Vec::new()).map(Some),
        CacheStatement::Refresh { is_full: true, .. } => build_reload_result(0).map(Some),
        _ => Ok(None),
    }
}

async fn resolve_target(context: &StatementContext, name: &[String]) -> Result<CacheTarget> {
    let resolver = CatalogResolver::new(context);
    let catalog = resolver.resolve_object(DefinitionKind::View, name).await?.namespace.catalog;
    AccessControl::new(context)
        .require_privilege(Privilege::Create, &Securable::Catalog(catalog.id.clone()))?;
    // A copy is built only from the view's current definition.
    catalog.project.invalidate_models();
    let object = resolver.resolve_object(DefinitionKind::View, name).await?;
    let qualified_name = object.get_qualified_name().join(".");
    let Some(source) = object.as_instance_source().filter(|source| source.view.is_some()).cloned() else {
        return Err(Error::new(ErrorKind::Unsupported, format!("{qualified_name} cannot be cached"))
            .with_hint(
                "only the views of a data model can; a stored view uses the copies of those that it reads",
            ));
    };
    Ok(CacheTarget {
        qualified_name,
        source,
        reader: catalog.project.client.create_reader(context.create_read_metrics()),
    })
}

/// Returns the credentials of the current catalog, whose copies the user manages, or `None` for all copies.
fn resolve_managed_credentials(context: &StatementContext) -> Result<Option<Config>> {
    let access = AccessControl::new(context);
    if access.is_administrator() {
        return Ok(None);
    }
    let catalog = CatalogResolver::new(context).resolve_usable_catalog(None)?;
    access.require_privilege(Privilege::Create, &Securable::Catalog(catalog.id))?;
    Ok(Some(catalog.project.client.config().clone()))
}

fn build_reload_result(differing_count: usize) -> Result<ResultStream> {
    let counts: ArrayRef = Arc::new(Int64Array::from(vec![differing_count as i64]));
    ResultStream::from_columns([("differing_rows", counts, true)])
}

fn build_table_list(context: &StatementContext, mut tables: Vec<CachedTable>) -> Result<ResultStream> {
    tables.sort_by(|left, right| left.name.cmp(&right.name));
    let statistics = || tables.iter().map(|table| table.statistics);
    let times =
        statistics().map(|values| Some(values?.2.duration_since(UNIX_EPOCH).ok()?.as_micros() as i64));
    let columns: [(&str, ArrayRef); 4] = [
        ("name", Arc::new(StringArray::from_iter_values(tables.iter().map(|table| &table.name)))),
        ("rows", Arc::new(statistics().map(|values| Some(values?.0 as i64)).collect::<Int64Array>())),
        ("bytes", Arc::new(statistics().map(|values| Some(values?.1 as i64)).collect::<Int64Array>())),
        (
            "refreshed_at",
            Arc::new(
                times
                    .collect::<TimestampMicrosecondArray>()
                    .with_timezone(context.settings.time_zone.as_str()),
            ),
        ),
    ];
    ResultStream::from_columns(columns.map(|(name, values)| (name, values, true)))
}
