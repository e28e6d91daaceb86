//! Scans a cached copy of a view, and reads CDF if the copy turns out to be unusable.

use std::sync::Arc;

use async_stream::try_stream;
use cdfsql_cache::{CopyInfo, StatementCache};
use cdfsql_cdf::Filter;
use cdfsql_planner::batch::{BatchStream, cast_batch};
use cdfsql_planner::connector::{RemoteScan, RowEstimate, ScanRequest};
use cdfsql_planner::explain::{format_list, format_sql};
use cdfsql_planner::{ExecutionContext, ReadStatistics, Split};
use datafusion::common::{DataFusionError, Result};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};

use super::column_filter::PushedFilter;
use super::columns::ViewTable;
use super::scan::{Condition, InstanceRequest, InstanceScanExec};
use crate::state::get_statement_cache;

/// Scanning a copy of this many rows takes about as long as the request that it saves.
const MAX_ROWS_FOR_SELECTIVE_SCAN: usize = 500_000;
/// Reading a row from CDF costs about as much as scanning this many rows of a copy.
const COPY_ROWS_PER_CDF_ROW: f64 = 100.0;

pub(super) struct CachedScanExec {
    /// The same scan with its filters pushed to CDF.
    remote: InstanceScanExec,
    /// The columns to take from the copy, and all predicates.
    request: InstanceRequest,
    cache: StatementCache,
    copy: CopyInfo,
}

impl CachedScanExec {
    /// Returns `None` if no copy has the columns of `request`, or if reading CDF is cheaper.
    pub(super) fn try_new(table: &Arc<ViewTable>, request: &ScanRequest) -> Result<Option<Self>> {
        let Some(cache) = get_statement_cache(request.context) else { return Ok(None) };
        // Most views have no copy, so rule that out before translating any filter.
        if cache.find_copy(&table.client, &table.source, &[]).is_none() {
            return Ok(None);
        }
        let mut remote = InstanceScanExec::new(table.clone(), request)?;
        let to_local = |predicate| Condition {
            predicate: Some(predicate),
            pushed: PushedFilter::new_local("it is cached"),
        };
        let mut local = remote.clone();
        local.conditions = request.get_filters().into_iter().map(to_local).collect();
        let request = local.build_request();
        let Some(copy) = cache.find_copy(&table.client, &table.source, &request.read.columns) else {
            return Ok(None);
        };
        let is_selective = remote.get_lookup_support().is_selective()
            || remote.estimate_rows().row_count * COPY_ROWS_PER_CDF_ROW < copy.row_count as f64;
        let is_cdf_cheaper = is_selective && !copy.is_fresh && copy.row_count > MAX_ROWS_FOR_SELECTIVE_SCAN;
        if is_cdf_cheaper || remote.build_request().read.filter == Filter::Nothing {
            return Ok(None);
        }
        remote.keys.clear();
        Ok(Some(Self { remote, request, cache, copy }))
    }
}

impl RemoteScan for CachedScanExec {
    fn describe_scan(&self) -> Vec<String> {
        let columns = self.remote.output.iter().map(|index| &self.remote.table.columns[*index].info.name);
        let location = if self.copy.is_on_disk { "on disk" } else { "in memory" };
        let state = match self.copy.age {
            None => "damaged; it is rebuilt first".to_owned(),
            Some(age) if self.copy.is_fresh => format!("{} s old, within max_staleness", age.as_secs()),
            Some(age) => format!("{} s old; CDF's changes are applied first", age.as_secs()),
        };
        let filters =
            self.request.local.iter().map(|(predicate, _)| format!("local: {}", format_sql(predicate)));
        [
            format!("CachedScan: {} [{}]", self.remote.get_name(), format_list(columns)),
            format!("copy {location}, {state}"),
        ]
        .into_iter()
        .chain(filters)
        .collect()
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        try_stream! {
            let read = &self.request.read;
            if let Some(mut batches) = self.cache.read_copy(&self.remote.reader, &read.source, &read.columns).await {
                let schema = self.remote.build_output_schema()?;
                let convert_batch = self.remote.create_page_converter(&self.request, &context.state)?;
                while let Some(batch) = batches.try_next().await.map_err(|error| DataFusionError::External(error.into()))? {
                    let rows = convert_batch(batch)?;
                    if rows.num_rows() > 0 {
                        yield cast_batch(rows, &schema)?;
                    }
                    // A copy in memory never waits, so the statement could not be cancelled otherwise.
                    tokio::task::coop::consume_budget().await;
                }
            } else {
                let mut batches = self.remote.clone().read_batches(context.state);
                while let Some(batch) = batches.try_next().await? {
                    yield batch;
                }
            }
        }
        .boxed()
    }

    fn validate_scan(&self) -> Result<()> {
        self.cache.schedule_check(&self.remote.reader, &self.request.read.source);
        self.remote.validate_scan()
    }

    fn estimate_rows(&self) -> RowEstimate {
        let selectivity = self.remote.estimate_rows().row_count / RowEstimate::DEFAULT_TABLE_ROWS;
        RowEstimate { row_count: (selectivity * self.copy.row_count as f64).max(1.0), rows_per_key: None }
    }

    fn plan_splits(
        &self,
        split_count: usize,
        context: ExecutionContext,
    ) -> BoxFuture<'_, Result<Vec<Split>>> {
        self.remote.plan_splits(split_count, context)
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        self.remote.get_read_statistics()
    }
}
