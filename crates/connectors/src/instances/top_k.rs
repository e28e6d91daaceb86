//! Reads only the first rows in some order.
//!
//! ```text
//!   before:  Sort length DESC, fetch 10        after:  Sort length DESC, fetch 10
//!              Scan Boat                                 CdfTopN Boat, 10 by length DESC
//! ```
//! CDF sorts by one key at a time, in the direction that its indexes support. Rows where that key is
//! NULL, and rows that tie on it at the limit, are read recursively with the remaining keys.
//! The result is a superset of the top rows; the parent Sort selects them.
//!
//! A writer can change a sort key between two reads. So one read always has enough rows by itself, without a
//! predicate on the key that could miss them, and the reads are deduplicated by instance id.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use cdfsql_cdf::{FieldComponent, Filter, InstanceField, SortKey};
use cdfsql_planner::batch::BatchStream;
use cdfsql_planner::connector::{Pushdown, RemoteScan, TopKRequest};
use cdfsql_planner::explain::format_list;
use cdfsql_planner::expressions::find_column_index;
use cdfsql_planner::{ExecutionContext, ReadStatistics};
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::lit;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;

use super::column_filter::{FilterColumn, FilterValueType};
use super::columns::ViewTable;
use super::scan::InstanceScanExec;
use crate::metrics::{to_datafusion_error, to_read_statistics};
use crate::state::share_result;

/// A sorted read is one page, because CDF may return no cursor for a sort without an index.
const MAX_PAGE_ROWS: usize = cdfsql_cdf::MAX_PAGE_ROWS;
/// Rows read past the limit, so that a few ties or filtered rows do not cost another request.
const EXTRA_PAGE_ROWS: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct SortColumn {
    pub(super) column: usize,
    pub(super) descending: bool,
    pub(super) nulls_first: bool,
}

pub(super) struct CdfTopKExec {
    /// Its output is the requested columns, followed by the instance id if that is not among them.
    scan: InstanceScanExec,
    output_column_count: usize,
    id_position: usize,
    keys: Vec<SortColumn>,
    /// More keys follow that CDF cannot sort by, so every row that ties on `keys` is needed.
    needs_ties: bool,
    row_count: usize,
}

pub(super) fn push_top_k(
    table: Arc<ViewTable>,
    request: &TopKRequest,
) -> Result<Pushdown<Arc<dyn RemoteScan>>> {
    let output = request.input.get_projection();
    let keys: Vec<_> = (request.sort_exprs.iter())
        .map_while(|key| {
            let column = output[find_column_index(&key.expr, &request.input.scan.projected_schema)?];
            is_sortable(FilterColumn::new(&table, column)).then_some(SortColumn {
                column,
                descending: !key.asc,
                nulls_first: key.nulls_first,
            })
        })
        .collect();
    if keys.is_empty() {
        return Ok(Pushdown::Rejected(
            "CDF sorts only by a plain number, time, date or text property".to_owned(),
        ));
    }
    if request.row_count > MAX_PAGE_ROWS {
        return Ok(Pushdown::Rejected(format!(
            "CDF is only asked to sort when at most {MAX_PAGE_ROWS} rows are needed"
        )));
    }
    let scan = InstanceScanExec::new(table, &request.input)?;
    scan.report_mistakes();
    let needs_ties = keys.len() < request.sort_exprs.len();
    Ok(Pushdown::Pushed(Arc::new(CdfTopKExec::new(scan, keys, needs_ties, request.row_count))))
}

/// Whether CDF is known to order the column as SQL does.
pub(super) fn is_sortable(target: FilterColumn) -> bool {
    use FilterValueType::{Date, Float32, Float64, Int32, Int64, Text, Timestamp};
    !target.is_list
        && matches!(
            target.kind,
            Int32 | Int64 | Float32 | Float64 | Timestamp | Date | Text { byte_order: true }
        )
}

/// Buffered rows, and scans that must still be read in full.
#[derive(Default)]
struct TopKResult {
    batches: Vec<RecordBatch>,
    full_scans: Vec<InstanceScanExec>,
    /// The most rows from one read. Different reads may overlap.
    min_row_count: usize,
}

impl TopKResult {
    fn from_full_scan(scan: InstanceScanExec) -> Self {
        Self { batches: Vec::new(), full_scans: vec![scan], min_row_count: 0 }
    }

    fn from_batch(batch: RecordBatch) -> Self {
        Self { min_row_count: batch.num_rows(), batches: vec![batch], full_scans: Vec::new() }
    }

    fn is_only_full_scan(&self) -> bool {
        self.batches.is_empty() && !self.full_scans.is_empty()
    }

    fn merge_with(mut self, other: Self) -> Self {
        self.min_row_count = self.min_row_count.max(other.min_row_count);
        self.batches.extend(other.batches);
        self.full_scans.extend(other.full_scans);
        self
    }
}

impl CdfTopKExec {
    pub(super) fn new(
        mut scan: InstanceScanExec,
        keys: Vec<SortColumn>,
        needs_ties: bool,
        row_count: usize,
    ) -> Self {
        let output_column_count = scan.output.len();
        let id_column = scan.table.find_column_index(InstanceField::Identity, FieldComponent::InstanceId);
        let id_position =
            scan.output.iter().position(|column| Some(*column) == id_column).unwrap_or_else(|| {
                scan.output.extend(id_column);
                output_column_count
            });
        Self { scan, output_column_count, id_position, keys, needs_ties, row_count }
    }

    /// Returns the rows of `result`, each instance once.
    fn deduplicate_rows(&self, result: TopKResult, state: Arc<SessionState>) -> BatchStream {
        // No row follows the last full scan, so its ids need not be stored.
        let last_index = result.full_scans.len().saturating_sub(1);
        let buffered = futures::stream::iter(result.batches).map(|batch| Ok((batch, false)));
        let scanned = futures::stream::iter(result.full_scans).enumerate().flat_map(move |(index, scan)| {
            scan.read_batches(state.clone()).map_ok(move |batch| (batch, index == last_index))
        });
        let (id_position, output) = (self.id_position, Vec::from_iter(0..self.output_column_count));
        let mut emitted_ids = HashSet::new();
        let mut remove_duplicates = move |(batch, is_last_scan): (RecordBatch, bool)| {
            let ids = batch.column(id_position).as_string::<i32>().iter().map(Option::unwrap_or_default);
            let is_new = ids.map(|id| {
                if is_last_scan { !emitted_ids.contains(id) } else { emitted_ids.insert(id.to_owned()) }
            });
            let rows = filter_record_batch(&batch, &BooleanArray::from(is_new.collect_vec()))?;
            Ok(rows.project(&output)?)
        };

        buffered.chain(scanned).map(move |batch: Result<_>| remove_duplicates(batch?)).boxed()
    }

    /// An index serves only ascending with NULLs last, and descending with NULLs first.
    fn build_sort_key(&self, key: SortColumn) -> SortKey {
        let field = self.scan.table.columns[key.column].read.field;
        SortKey { field, descending: key.descending, nulls_first: key.descending }
    }

    fn read_top_k<'a>(
        &'a self,
        scan: InstanceScanExec,
        keys: &'a [SortColumn],
        rows: usize,
        state: &'a Arc<SessionState>,
    ) -> BoxFuture<'a, Result<TopKResult>> {
        async move {
            let Some((key, rest)) = keys.split_first() else {
                return self.read_unordered(scan, rows, state).await;
            };
            let column = scan.build_column_expr(key.column);
            if key.nulls_first {
                let nulls =
                    self.read_top_k(scan.with_filters(vec![column.is_null()], state), rest, rows, state);
                let (nulls, sorted) =
                    futures::try_join!(nulls, self.read_sorted(scan.clone(), *key, rest, rows, state))?;
                return Ok(match nulls.min_row_count >= rows {
                    true => nulls,
                    false if sorted.is_only_full_scan() => sorted,
                    false => nulls.merge_with(sorted),
                });
            }
            let non_null_scan = scan.with_filters(vec![column.is_not_null()], state);
            let non_null = self.read_sorted(non_null_scan, *key, rest, rows, state).await?;
            if non_null.min_row_count >= rows {
                return Ok(non_null);
            }
            if non_null.is_only_full_scan() {
                return Ok(TopKResult::from_full_scan(scan));
            }
            // The first rows by the remaining keys include as many NULL rows as are missing.
            Ok(non_null.merge_with(self.read_top_k(scan, rest, rows, state).await?))
        }
        .boxed()
    }

    /// Reads any `rows` rows of `scan`, once no sort key remains.
    async fn read_unordered(
        &self,
        mut scan: InstanceScanExec,
        rows: usize,
        state: &Arc<SessionState>,
    ) -> Result<TopKResult> {
        if self.needs_ties {
            return Ok(TopKResult::from_full_scan(scan));
        }
        scan.limit_hint = Some(rows);
        let mut result = TopKResult::default();
        let mut batches = scan.read_batches(state.clone());
        while result.min_row_count < rows
            && let Some(batch) = batches.try_next().await?
        {
            result.min_row_count += batch.num_rows();
            result.batches.push(batch);
        }
        Ok(result)
    }

    /// Reads the first `rows` rows in the order of the index for `key`, apart from ties among NULLs.
    async fn read_sorted(
        &self,
        scan: InstanceScanExec,
        key: SortColumn,
        rest: &[SortColumn],
        rows: usize,
        state: &Arc<SessionState>,
    ) -> Result<TopKResult> {
        let request = scan.build_request();
        let position = scan.output.iter().position(|column| *column == key.column);
        let Some(position) = position.filter(|_| request.read.keys.is_none()) else {
            return Ok(TopKResult::from_full_scan(scan));
        };
        if request.read.filter == Filter::Nothing {
            return Ok(TopKResult::default());
        }
        let convert_page = scan.create_page_converter(&request, state)?;
        let ties_matter = self.needs_ties || !rest.is_empty();
        let first_page = if ties_matter || !request.local.is_empty() { rows + EXTRA_PAGE_ROWS } else { rows };
        let sort = vec![self.build_sort_key(key)];
        for size in [first_page.min(MAX_PAGE_ROWS), MAX_PAGE_ROWS].into_iter().dedup() {
            let (reader, read, sort_keys) = (scan.reader.clone(), request.read.clone(), sort.clone());
            let page = async move { reader.read_top_k(read, sort_keys, size).await };
            let measure_bytes =
                |page: &Option<RecordBatch>| page.as_ref().map_or(0, RecordBatch::get_array_memory_size);
            let Some(page) = share_result(
                scan.cache.as_ref(),
                &scan.reader,
                &(&request.read, &sort, size),
                page,
                measure_bytes,
            )
            .await
            .map_err(to_datafusion_error)?
            else {
                break;
            };
            let is_complete = page.num_rows() < size;
            let passed = convert_page(page)?;
            if is_complete || (passed.num_rows() >= rows && !ties_matter) {
                return Ok(TopKResult::from_batch(passed));
            }
            if passed.num_rows() >= rows {
                let value_at = |row| ScalarValue::try_from_array(passed.column(position), row);
                let last = value_at(passed.num_rows() - 1)?;
                let mut untied_count = passed.num_rows() - 1;
                while untied_count > 0 && is_sql_equal(&value_at(untied_count - 1)?, &last) {
                    untied_count -= 1;
                }
                let result = TopKResult::from_batch(passed);
                if untied_count >= rows || last.is_null() {
                    return Ok(result);
                }
                let tied = scan.with_filters(vec![scan.build_column_expr(key.column).eq(lit(last))], state);
                return Ok(result.merge_with(self.read_top_k(tied, rest, rows - untied_count, state).await?));
            }
        }
        Ok(TopKResult::from_full_scan(scan))
    }
}

fn is_sql_equal(a: &ScalarValue, b: &ScalarValue) -> bool {
    match (a, b) {
        (ScalarValue::Float64(a), ScalarValue::Float64(b)) => a == b,
        _ => a == b,
    }
}

impl RemoteScan for CdfTopKExec {
    fn describe_scan(&self) -> Vec<String> {
        let keys = self.keys.iter().map(|key| {
            let direction = if key.descending { "DESC" } else { "ASC" };
            format!("{} {direction}", self.scan.table.columns[key.column].info.name)
        });
        let title =
            format!("CdfTopN: {}, first {} by {}", self.scan.get_name(), self.row_count, format_list(keys));
        let method =
            "sorted in CDF, NULLs by a read of their own; read whole if CDF cannot sort in time".to_owned();
        let sort: Vec<_> = self.keys.iter().take(1).map(|key| self.build_sort_key(*key)).collect();
        let details = self.scan.format_details(|read| read.build_sorted_request_body(&sort, self.row_count));
        [title, method].into_iter().chain(details).collect()
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        Some(to_read_statistics(&self.scan.metrics))
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        futures::stream::once(async move {
            let result =
                self.read_top_k(self.scan.clone(), &self.keys, self.row_count, &context.state).await?;
            Ok::<_, DataFusionError>(self.deduplicate_rows(result, context.state))
        })
        .try_flatten()
        .boxed()
    }
}
