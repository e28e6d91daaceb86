//! `CREATE TEMPORARY TABLE ... AS` and `DROP TABLE`.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Fields, Schema};
use cdfsql_store::{DefinitionKind, IfExists};
use datafusion::datasource::MemTable;
use futures::TryStreamExt;
use itertools::Itertools;

use super::query::execute_query;
use crate::catalog::CatalogResolver;
use crate::session_data::TemporaryRelation;
use crate::statement_context::StatementContext;
use crate::statement_guard::check_active;
use crate::syntax::{ParsedQuery, build_read_only_error};
use crate::temporary_table::{TemporaryTable, compute_batch_bytes};
use crate::{Error, ErrorKind, Parameters, Result};

/// Returns whether a temporary relation is to be created under `name`, or fails if `mode` forbids replacing one.
pub(super) fn check_temporary_name(context: &StatementContext, name: &str, mode: IfExists) -> Result<bool> {
    let exists = context.session.temporary_relations().contains_key(&name.into());
    match mode {
        IfExists::Fail if exists => {
            Err(Error::new(ErrorKind::AlreadyExists, format!("{name} already exists")))
        }
        IfExists::Skip => Ok(!exists),
        _ => Ok(true),
    }
}

pub(super) async fn create_temporary_table(
    context: &StatementContext,
    name: &str,
    body: &ParsedQuery,
    mode: IfExists,
    parameters: &Parameters,
) -> Result<()> {
    if !check_temporary_name(context, name, mode)? {
        return Ok(());
    }
    let mut result = execute_query(context, body, parameters, None).await?;
    let fields: Fields = result
        .schema()
        .fields()
        .iter()
        .map(|field| Field::new(field.name(), field.data_type().clone(), true))
        .collect();
    if let Some(duplicate) = fields.iter().map(|field| field.name()).duplicates().next() {
        let message = format!("temporary table {name} would have two columns named {duplicate}");
        return Err(Error::new(ErrorKind::AmbiguousName, message).with_hint("rename one with AS"));
    }
    let schema = Arc::new(Schema::new(fields));
    let reservation = context.engine.reserve_memory("temporary table", 0)?;
    // One session's tables share the limit of a statement, so that they cannot exhaust a server's memory pool.
    let limits = context.engine.limits();
    let max_bytes = limits.max_statement_memory_bytes.unwrap_or(limits.max_memory_bytes);
    let existing_bytes = count_temporary_table_bytes(context);
    let mut batches = Vec::new();
    while let Some(batch) = result.try_next().await? {
        let byte_count = compute_batch_bytes(&batch)?;
        if existing_bytes + reservation.size() + byte_count > max_bytes {
            let message =
                format!("the session's temporary tables exceed the memory limit of {max_bytes} bytes");
            return Err(Error::new(ErrorKind::OutOfMemory, message)
                .with_hint("select less, drop a temporary table, or use CREATE TEMPORARY VIEW"));
        }
        reservation.try_grow(byte_count)?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        batches.push(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?);
    }
    let rows = Arc::new(MemTable::try_new(schema, vec![batches])?);
    let table = TemporaryTable { rows, notices: context.notices.take_notices(), reservation };
    check_active()?;
    context.session.temporary_relations().insert(name.into(), TemporaryRelation::Result(Arc::new(table)));
    Ok(())
}

fn count_temporary_table_bytes(context: &StatementContext) -> usize {
    let count_bytes = |relation: &TemporaryRelation| match relation {
        TemporaryRelation::Result(table) => table.reservation.size(),
        _ => 0,
    };
    context.session.temporary_relations().values().map(count_bytes).sum()
}

pub(super) async fn drop_temporary_table(
    context: &StatementContext,
    name: &[String],
    if_exists: bool,
) -> Result<()> {
    let is_dropped = matches!(name, [name] if context.session.remove_temporary_relation(name));
    if is_dropped
        || if_exists
            && CatalogResolver::new(context).resolve_object(DefinitionKind::View, name).await.is_err()
    {
        return Ok(());
    }
    Err(build_read_only_error("DROP TABLE").with_hint(format!("{} is not a temporary table", name.join("."))))
}
