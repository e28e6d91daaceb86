//! `pg_catalog`: its tables and functions, built for each statement from what the user may see.

mod activity;
mod builtin_operators;
mod builtin_types;
mod columns;
mod context;
mod functions;
mod names;
mod objects;
mod oids;
mod prune;
mod rewrite;
mod system;
mod table_builder;
mod tables;
mod types;
mod udf;

use std::sync::Arc;

use async_trait::async_trait;
use cdfsql_engine::{Error, ErrorKind, Session, SessionExtension};
use datafusion::common::TableReference;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ScalarUDF};

pub(crate) use context::PgCatalog;
pub(crate) use oids::OidAllocator;
pub(crate) use rewrite::{QueryAnalysis, rewrite_catalog_query};
pub(crate) use types::resolve_type_oid;

#[async_trait]
impl SessionExtension for PgCatalog {
    async fn resolve_table(
        &self,
        session: &Session,
        name: &[String],
    ) -> cdfsql_engine::Result<Option<LogicalPlan>> {
        let name = match names::strip_pg_catalog(name) {
            Some(table) if system::is_table(&table) => table,
            Some(table) if name.len() > 1 => {
                return Err(Error::new(
                    ErrorKind::UnknownTable,
                    format!("relation pg_catalog.{table} does not exist"),
                ));
            }
            _ => return Ok(None),
        };
        let rows = tables::build_table(&name, self, session).await?;
        let source = provider_as_source(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?));
        Ok(Some(
            LogicalPlanBuilder::scan(TableReference::partial("pg_catalog", name), source, None)?.build()?,
        ))
    }

    async fn resolve_scalar_function(
        &self,
        session: &Session,
        name: &str,
    ) -> cdfsql_engine::Result<Option<Arc<ScalarUDF>>> {
        Ok(functions::resolve_function(name, self, session).await?)
    }
}
