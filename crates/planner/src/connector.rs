//! The interface between the planner and a remote data source.
//!
//! A connector implements [`RemoteTable`], which plans a [`RemoteScan`] for each [`ScanRequest`]. Only the
//! methods without a default are needed for a correct scan; each of the others enables one optimization.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, TableProviderFilterPushDown, TableScan,
    TableSource,
};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::batch::BatchStream;
use crate::dynamic_filter::ScanDynamicFilter;
use crate::execution::{ExecutionContext, ReadStatistics};
use crate::options::{PlannerOptions, Split};
use crate::struct_fields::inline_struct_fields;
use crate::table::{downcast_source, get_projection};

/// A table whose rows come from a remote source.
pub trait RemoteTable: Any + Send + Sync {
    /// Returns the name that EXPLAIN shows. It also breaks ties between join orders.
    fn get_name(&self) -> &str;

    /// Returns all columns of the table.
    fn get_schema(&self) -> SchemaRef;

    /// Returns whether an equality on the column at `index` selects what is read instead of only removing
    /// rows. A caller cannot set such a column through a stored view or function.
    fn is_parameter_column(&self, _index: usize) -> bool {
        false
    }

    /// Returns whether the table is too large to read without bounds on the column at `index`. The tables that a
    /// join compares it with are then read first.
    fn is_range_column(&self, _index: usize) -> bool {
        false
    }

    /// Returns the index of a column that always equals the column at `left`, `separator` and the column at `right`,
    /// concatenated. A filter or join key on that concatenation becomes one on the column.
    fn find_concatenated_column(&self, _left: usize, _separator: &str, _right: usize) -> Option<usize> {
        None
    }

    /// Returns whether a predicate on the column at `index` can override a default of the table.
    fn can_override_default(&self, _index: usize) -> bool {
        false
    }

    /// Returns a copy of the table whose defaults are fixed for `usage`, or `None` if nothing changes.
    fn resolve_defaults(&self, _usage: &ColumnUsage) -> Option<Arc<dyn RemoteTable>> {
        None
    }

    /// Plans a read. The planner also calls this for alternatives that it discards, so it must do no I/O.
    ///
    /// The scan must return exactly the rows that satisfy `request.get_filters()`, evaluating locally the
    /// filters that the source cannot. It may ignore the dynamic filters and the limit hint.
    fn plan_scan(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn RemoteScan>>;

    /// Returns a plan that replaces `request.aggregate` and has its schema.
    fn push_aggregate(self: Arc<Self>, _request: &AggregateRequest) -> Result<Pushdown<LogicalPlan>> {
        Ok(Pushdown::Unsupported)
    }

    /// Returns a scan whose rows include the first `request.row_count`. The planner still sorts them.
    fn push_top_k(self: Arc<Self>, _request: &TopKRequest) -> Result<Pushdown<Arc<dyn RemoteScan>>> {
        Ok(Pushdown::Unsupported)
    }

    /// Returns whether a [`PushdownRule`] has replaced the table's rows with fewer, which serve only its own plan.
    fn is_reduced(&self) -> bool {
        false
    }

    /// Returns a rule to apply to each statement that reads this table, for pushdown across joins.
    fn get_pushdown_rule(&self) -> Option<PushdownRule> {
        None
    }
}

/// One planned read of a [`RemoteTable`].
pub trait RemoteScan: Send + Sync + 'static {
    /// Returns the lines for EXPLAIN: a title, then the details.
    fn describe_scan(&self) -> Vec<String>;

    /// Returns the rows, with the columns of the request's projection. A lookup join calls this once for
    /// each batch of keys. The stream must do no I/O until it is polled.
    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream;

    /// Reports errors that are known at planning time. Called only for scans of the final plan.
    fn validate_scan(&self) -> Result<()> {
        Ok(())
    }

    /// Returns how the scan uses the dynamic filters of its request.
    fn get_lookup_support(&self) -> LookupSupport {
        LookupSupport::Unsupported
    }

    /// Returns advice for EXPLAIN on rewriting a join whose dynamic filters the scan cannot look up.
    fn get_lookup_hint(&self) -> Option<String> {
        None
    }

    /// Estimates the number of rows without I/O.
    fn estimate_rows(&self) -> RowEstimate {
        RowEstimate::default()
    }

    /// Returns a key that is equal among scans with the same [`Self::fetch_row_count`], or `None` if the
    /// source cannot count rows.
    fn get_row_count_key(&self) -> Option<String> {
        None
    }

    /// Requests the approximate number of rows, disregarding dynamic filters.
    fn fetch_row_count(&self) -> BoxFuture<'_, Option<u64>> {
        std::future::ready(None).boxed()
    }

    /// Returns up to about `split_count` disjoint splits that together cover the scan. A later request
    /// carries one of them in [`PlannerOptions::split`].
    fn plan_splits(
        &self,
        _split_count: usize,
        _context: ExecutionContext,
    ) -> BoxFuture<'_, Result<Vec<Split>>> {
        futures::future::ok(vec![Split::Whole]).boxed()
    }

    /// Returns the reason why the scan reads the entire table, or `None` if it does not.
    fn get_full_scan_reason(&self) -> Option<String> {
        None
    }

    /// Returns the totals of the scan's requests so far, for EXPLAIN ANALYZE.
    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        None
    }
}

/// How a statement, or the body of a stored object, uses the columns of a table.
#[derive(Clone, Debug, Default)]
pub struct ColumnUsage {
    /// The indexes of the columns that a filter or join condition constrains.
    pub constrained: BTreeSet<usize>,
    /// The indexes of the parameter columns that a caller of the stored object may set. A default that a caller
    /// could override through one of these may stay unresolved.
    pub settable: BTreeSet<usize>,
}

/// The settings and state under which one statement is planned.
#[derive(Clone, Copy)]
pub struct PlanningContext<'a> {
    /// Compiles expressions.
    pub state: &'a SessionState,
    /// The pushdown settings and the split to read.
    pub options: &'a PlannerOptions,
    /// The value that the caller of [`crate::prepare_plan`] passed for its connectors.
    pub connector_state: &'a (dyn Any + Send + Sync),
}

/// What a statement needs from one scan.
#[derive(Clone, Copy)]
pub struct ScanRequest<'a> {
    /// The optimized logical scan, with its projection and filters.
    pub scan: &'a TableScan,
    /// Join keys whose values are known at run time. Rows that do not match them may be omitted.
    pub dynamic_filters: &'a [ScanDynamicFilter],
    /// Estimated row count that the parent consumes. Sets the page size; must not truncate the result.
    pub limit_hint: Option<usize>,
    /// The statement's settings and state.
    pub context: PlanningContext<'a>,
}

impl<'a> ScanRequest<'a> {
    /// Creates a request without dynamic filters or a limit hint.
    pub fn new(scan: &'a TableScan, context: PlanningContext<'a>) -> Self {
        Self { scan, dynamic_filters: &[], limit_hint: None, context }
    }

    /// Returns the indexes of the table columns to return, in order.
    pub fn get_projection(&self) -> Vec<usize> {
        get_projection(self.scan)
    }

    /// Returns the conjuncts that every row must satisfy, over the table's unqualified columns.
    pub fn get_filters(&self) -> Vec<Expr> {
        let filters = unnormalize_cols(self.scan.filters.iter().cloned());
        filters.into_iter().flat_map(|filter| split_conjunction_owned(inline_struct_fields(filter))).collect()
    }
}

/// An aggregate whose input is a scan, apart from projections.
pub struct AggregateRequest<'a> {
    /// The aggregate's input.
    pub input: ScanRequest<'a>,
    /// The node to replace.
    pub aggregate: &'a Aggregate,
    /// The grouping keys, over the scan's projected schema.
    pub group_exprs: &'a [Expr],
    /// The aggregate calls, over the scan's projected schema.
    pub aggregate_exprs: &'a [Expr],
    /// The reason why an eventually consistent index must not be used, if there is one.
    pub index_disabled_reason: Option<&'a str>,
}

/// A sort with a limit whose input is a scan, apart from projections.
pub struct TopKRequest<'a> {
    /// The sort's input.
    pub input: ScanRequest<'a>,
    /// The sort keys, over the scan's projected schema.
    pub sort_exprs: &'a [SortExpr],
    /// The number of rows needed, including any offset. Never 0.
    pub row_count: usize,
}

/// A connector's response to a pushdown request.
pub enum Pushdown<T> {
    /// The connector does not implement this kind of pushdown.
    Unsupported,
    /// This operation must run locally, for a reason that EXPLAIN shows.
    Rejected(String),
    /// The source performs the operation.
    Pushed(T),
}

impl<T> Pushdown<T> {
    /// Applies `convert` to the value of [`Self::Pushed`].
    pub fn try_map<U>(self, convert: impl FnOnce(T) -> Result<U>) -> Result<Pushdown<U>> {
        Ok(match self {
            Self::Unsupported => Pushdown::Unsupported,
            Self::Rejected(reason) => Pushdown::Rejected(reason),
            Self::Pushed(value) => Pushdown::Pushed(convert(value)?),
        })
    }
}

/// A rewrite of the optimized logical plan. It is skipped if pushdown is off.
#[derive(Clone, Copy)]
pub struct PushdownRule {
    /// Identifies the rule, which runs once however many tables return it.
    pub name: &'static str,
    /// Rewrites the entire statement, preserving its schema.
    pub rewrite: fn(LogicalPlan, PlanningContext) -> Result<LogicalPlan>,
}

/// How a scan uses a join's dynamic filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupSupport {
    /// The scan ignores them.
    Unsupported,
    /// They are ranges or unselective keys: reads for different batches of keys would mostly overlap.
    Unselective,
    /// They select few rows each. The join switches to a full scan if that is estimated to be cheaper.
    Optional,
    /// Like `Optional`, but a writer can move a row from one key to another. Separate reads could then repeat or
    /// lose the row, so all keys go into one read.
    Indivisible,
    /// The scan is impossible or prohibitively large without them.
    Required,
}

impl LookupSupport {
    /// Returns whether each key selects few rows.
    pub fn is_selective(self) -> bool {
        matches!(self, Self::Optional | Self::Indivisible | Self::Required)
    }
}

/// The estimated size of a scan. It affects the join order, never the result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RowEstimate {
    /// The rows that pass the scan's static filters.
    pub row_count: f64,
    /// The rows read for each build-side row, if the dynamic filters are selective.
    pub rows_per_key: Option<f64>,
}

impl RowEstimate {
    /// The assumed size of a table about which nothing is known.
    pub const DEFAULT_TABLE_ROWS: f64 = 1e6;
    /// The assumed number of rows that match one join key.
    pub const DEFAULT_ROWS_PER_KEY: f64 = 3.0;
}

impl Default for RowEstimate {
    fn default() -> Self {
        Self { row_count: Self::DEFAULT_TABLE_ROWS, rows_per_key: None }
    }
}

/// Adapts a [`RemoteTable`] to DataFusion's logical plans.
struct RemoteTableSource(Arc<dyn RemoteTable>);

impl TableSource for RemoteTableSource {
    fn schema(&self) -> SchemaRef {
        self.0.get_schema()
    }

    /// A scan owns all its filters, so that it can evaluate one locally if the source rejects it at run time.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Exact; filters.len()])
    }
}

/// Returns `table` as the source of a logical scan.
pub fn to_table_source(table: Arc<dyn RemoteTable>) -> Arc<dyn TableSource> {
    Arc::new(RemoteTableSource(table))
}

/// Builds a logical scan of `table` under `name`.
pub fn build_table_scan(name: impl Into<TableReference>, table: Arc<dyn RemoteTable>) -> Result<LogicalPlan> {
    LogicalPlanBuilder::scan(name, to_table_source(table), None)?.build()
}

/// Returns the table that `scan` reads, if it is remote.
pub fn get_remote_table(scan: &TableScan) -> Option<Arc<dyn RemoteTable>> {
    downcast_source::<RemoteTableSource>(scan).map(|source| source.0.clone())
}

/// Returns the table that `scan` reads if it is a `T`, so that a [`PushdownRule`] can find its own scans.
pub fn downcast_remote_table<T: RemoteTable>(scan: &TableScan) -> Option<Arc<T>> {
    let table: Arc<dyn Any + Send + Sync> = get_remote_table(scan)?;
    table.downcast().ok()
}
