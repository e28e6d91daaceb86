//! The cost line that `postgres_fdw` parses from `EXPLAIN` when `use_remote_estimate` is on.

use std::sync::Arc;

use cdfsql_engine::ResultStream;
use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::compute::concat_batches;
use futures::TryStreamExt;

use crate::error::SqlResult;

/// The engine has no cost model. When every remote query costs the same, `postgres_fdw` sends as few as it can,
/// and so pushes down joins, aggregates and sorts.
const COST_LINE: &str = "Foreign query  (cost=0.00..100.00 rows=1000 width=64)";

pub(super) fn is_postgres_fdw(application_name: &str) -> bool {
    application_name.contains("postgres_fdw")
}

/// Returns `plan`, the result of `EXPLAIN`, after `COST_LINE`.
pub(super) async fn prepend_plan_cost(plan: ResultStream) -> SqlResult<RecordBatch> {
    let schema = plan.schema();
    let mut batches =
        vec![RecordBatch::try_new(schema.clone(), vec![Arc::new(StringArray::from(vec![COST_LINE]))])?];
    batches.extend(plan.try_collect::<Vec<_>>().await?);
    Ok(concat_batches(&schema, &batches)?)
}
