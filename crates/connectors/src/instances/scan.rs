//! Scans a view: pushes supported filters to CDF, and evaluates the others and rejected ones locally.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_stream::try_stream;
use cdfsql_cache::StatementCache;
use cdfsql_cdf::{Filter, InstanceField, InstanceRead, Keys, ReadMetrics, Reader};
use cdfsql_planner::batch::{BatchStream, build_batch, cast_batch};
use cdfsql_planner::connector::{LookupSupport, RemoteScan, RowEstimate, ScanRequest};
use cdfsql_planner::dynamic_filter::ScanDynamicFilter;
use cdfsql_planner::explain::{format_list, format_request, format_sql};
use cdfsql_planner::expressions::{RowFilter, build_column};
use cdfsql_planner::{ExecutionContext, ReadStatistics, Split};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use itertools::Itertools;

use super::column_filter::PushedFilter;
use super::columns::{ViewTable, ids_to_json};
use super::estimate::estimate_read_rows;
use super::lookup::{
    chunk_mutable_list, classify_keys, format_lookup_hint, is_immutable, select_supported_keys,
};
use super::notices::report_predicate_mistakes;
use super::predicate::FilterTranslator;
use crate::metrics::{create_scan_metrics, to_datafusion_error, to_read_statistics};
use crate::splits::CdfSplit;
use crate::state::get_statement_cache;

/// The minimum page size when rows are filtered locally, so that a small LIMIT needs few requests.
const MIN_LOCALLY_FILTERED_PAGE_ROWS: usize = 1_000;

#[derive(Clone)]
pub(super) struct Condition {
    /// The SQL predicate. `None` for a dynamic filter, since the join evaluates its own condition.
    pub(super) predicate: Option<Expr>,
    pub(super) pushed: PushedFilter,
}

#[derive(Clone)]
pub(crate) struct InstanceScanExec {
    pub(super) table: Arc<ViewTable>,
    all_columns: Arc<DFSchema>,
    pub(super) output: Vec<usize>,
    pub(super) conditions: Vec<Condition>,
    pub(super) keys: Vec<ScanDynamicFilter>,
    lookup_hint: Option<String>,
    pub(super) limit_hint: Option<usize>,
    /// The split of the view to read. Only CDF can evaluate it, so it has no local fallback.
    split: Filter,
    pub(super) metrics: ReadMetrics,
    pub(super) reader: Reader,
    pub(super) cache: Option<StatementCache>,
}

/// The CDF read of a scan and the predicates that remain to be evaluated locally.
pub(super) struct InstanceRequest {
    pub(super) read: InstanceRead,
    /// The predicates that are evaluated locally, each with the reason.
    pub(super) local: Vec<(Expr, String)>,
    /// The table columns in `read`: the output first, then those that only `local` needs.
    columns: Vec<usize>,
}

impl InstanceScanExec {
    pub(super) fn new(table: Arc<ViewTable>, request: &ScanRequest) -> Result<Self> {
        let context = request.context;
        let metrics = create_scan_metrics(context);
        let keys = if context.options.pushdown { request.dynamic_filters } else { &[] };
        let mut exec = Self {
            all_columns: Arc::new(DFSchema::try_from(table.schema.clone())?),
            output: request.get_projection(),
            conditions: Vec::new(),
            keys: select_supported_keys(&table, keys),
            lookup_hint: format_lookup_hint(&table, request.dynamic_filters),
            limit_hint: request.limit_hint,
            split: CdfSplit::from_context(context)?.to_filter(),
            reader: table.client.create_reader(metrics.clone()),
            cache: get_statement_cache(context),
            metrics,
            table,
        };
        let predicates = request.get_filters();
        if context.options.pushdown {
            exec = exec.with_filters(predicates, context.state);
        } else {
            let local = |predicate| Condition {
                predicate: Some(predicate),
                pushed: PushedFilter::new_local("pushdown is off"),
            };
            exec.conditions = predicates.into_iter().map(local).collect();
        }
        Ok(exec)
    }

    pub(super) fn with_filters(&self, predicates: Vec<Expr>, state: &SessionState) -> Self {
        let terms = self.create_translator(state).translate_conjuncts(predicates.iter().collect());
        let mut scan = self.clone();
        scan.conditions.extend(terms.into_iter().map(|(predicate, pushed)| Condition {
            predicate: Some(predicate),
            pushed: PushedFilter { filter: chunk_mutable_list(pushed.filter), ..pushed },
        }));
        scan
    }

    pub(super) fn create_translator<'a>(&'a self, state: &'a SessionState) -> FilterTranslator<'a> {
        FilterTranslator { table: &self.table, schema: &self.all_columns, state }
    }

    pub(super) fn report_mistakes(&self) {
        for predicate in self.conditions.iter().filter_map(|condition| condition.predicate.as_ref()) {
            report_predicate_mistakes(&self.table, &self.all_columns, predicate);
        }
    }

    pub(super) fn build_column_expr(&self, index: usize) -> Expr {
        build_column(&self.all_columns, index)
    }

    pub(super) fn build_output_schema(&self) -> Result<SchemaRef> {
        Ok(Arc::new(self.table.schema.project(&self.output)?))
    }

    pub(crate) fn get_name(&self) -> &str {
        self.table.get_name()
    }

    /// Fits the conditions into CDF's filter limits. One long list of ids is sent as keys, which the client
    /// batches into requests; any other oversized condition is evaluated locally.
    pub(super) fn build_request(&self) -> InstanceRequest {
        let source = &self.table.source;
        let mut conditions: Vec<_> = self.conditions.iter().collect();
        let mut filter =
            Filter::and(conditions.iter().map(|c| c.pushed.filter.clone()).chain([self.split.clone()]));
        let (mut keys, mut unsent) = (None, Vec::new());
        if !filter.is_within_limits(source) {
            let lists = conditions
                .iter()
                .enumerate()
                .filter_map(|(index, c)| Some((index, to_key_list(&c.pushed.filter)?)))
                .filter(|(_, keys)| is_immutable(keys.field));
            let too_long = |index: usize| !conditions[index].pushed.filter.is_within_limits(source);
            if let Some((index, list)) =
                lists.min_by_key(|(index, list)| (!too_long(*index), list.values.len()))
            {
                keys = Some(list);
                let sent = conditions.remove(index);
                unsent.extend(sent.predicate.clone().zip(sent.pushed.inexact_reason.clone()));
            }
            filter = self.split.clone();
            conditions.retain(|condition| {
                let combined = Filter::and([filter.clone(), condition.pushed.filter.clone()]);
                let fits = combined.is_within_limits(source);
                if fits {
                    filter = combined;
                } else {
                    unsent.extend(
                        condition
                            .predicate
                            .clone()
                            .zip(Some("it is larger than a CDF filter may be".to_owned())),
                    );
                }
                fits
            });
        }
        let inexact =
            conditions.iter().filter_map(|c| c.predicate.clone().zip(c.pushed.inexact_reason.clone()));
        let local: Vec<_> = inexact.chain(unsent).collect();
        let checked: BTreeSet<_> = local
            .iter()
            .flat_map(|(predicate, _)| predicate.column_refs())
            .filter_map(|column| self.all_columns.maybe_index_of_column(column))
            .collect();
        let columns: Vec<_> = self.output.iter().copied().chain(checked).unique().collect();
        let read = InstanceRead {
            source: source.clone(),
            columns: columns.iter().map(|index| self.table.columns[*index].read).collect(),
            filter,
            keys,
            limit_hint: self
                .limit_hint
                .map(|rows| if local.is_empty() { rows } else { rows.max(MIN_LOCALLY_FILTERED_PAGE_ROWS) }),
        };
        InstanceRequest { read, local, columns }
    }

    /// Returns a function that converts a page of `request` to the scan's output.
    pub(super) fn create_page_converter(
        &self,
        request: &InstanceRequest,
        state: &SessionState,
    ) -> Result<impl Fn(RecordBatch) -> Result<RecordBatch> + use<>> {
        let schema = Arc::new(self.table.schema.project(&request.columns)?);
        let check = RowFilter::new(
            request.local.iter().map(|(predicate, _)| predicate.clone()).collect(),
            &schema,
            state,
        )?;
        let as_json: Vec<_> =
            request.columns.iter().map(|index| self.table.columns[*index].ids_as_json).collect();
        let output: Vec<_> = (0..self.output.len()).collect();
        Ok(move |page: RecordBatch| {
            let columns =
                page.columns().iter().zip(&as_json).zip(schema.fields()).map(|((column, as_json), field)| {
                    if *as_json {
                        Ok(ids_to_json(column))
                    } else {
                        arrow::compute::cast(column, field.data_type())
                    }
                });
            let rows = build_batch(schema.clone(), columns.collect::<Result<_, _>>()?, page.num_rows())?;
            Ok(check.filter_batch(rows)?.project(&output)?)
        })
    }

    /// Moves pushed filters to local evaluation after an HTTP 400 or 408: inexact and unindexed filters
    /// first, then all others. Returns `false` if no pushed filter remains.
    fn fall_back_to_local_filters(&mut self) -> bool {
        let sent = |condition: &Condition| condition.pushed.filter != Filter::All;
        let is_likely_rejected = |condition: &Condition| {
            sent(condition)
                && (condition.pushed.inexact_reason.is_some() || is_unindexed(&condition.pushed.filter))
        };
        let should_evaluate_locally: &dyn Fn(&Condition) -> bool =
            if self.conditions.iter().any(is_likely_rejected) { &is_likely_rejected } else { &sent };
        let mut changed = false;
        for condition in self.conditions.iter_mut().filter(|condition| should_evaluate_locally(condition)) {
            condition.pushed = PushedFilter::new_local("CDF refused the filter");
            changed = true;
        }
        changed
    }

    /// Reads from CDF. The cache retains a full scan, and shares other reads that no LIMIT can stop early.
    fn read_pages(&self, read: InstanceRead) -> BoxStream<'static, cdfsql_cdf::Result<RecordBatch>> {
        let Some(cache) = self.cache.as_ref().filter(|_| read.limit_hint.is_none()) else {
            return self.reader.read_instances(read);
        };
        let retaining_scan = (read.filter == Filter::All && read.keys.is_none())
            .then(|| cache.scan_and_retain(&self.reader, &read.source, &read.columns));
        let pages = retaining_scan.flatten().unwrap_or_else(|| self.reader.read_instances(read.clone()));
        cache.share_read(&self.reader, &read, pages, RecordBatch::get_array_memory_size)
    }

    pub(super) fn read_batches(mut self, state: Arc<SessionState>) -> BatchStream {
        try_stream! {
            let schema = self.build_output_schema()?;
            'attempts: loop {
                let request = self.build_request();
                let convert_page = self.create_page_converter(&request, &state)?;
                let mut started = false;
                let mut pages = self.read_pages(request.read);
                while let Some(page) = pages.next().await {
                    if !started && page.as_ref().is_err_and(cdfsql_cdf::Error::is_rejection) && self.fall_back_to_local_filters() {
                        continue 'attempts;
                    }
                    let rows = convert_page(page.map_err(to_datafusion_error)?)?;
                    if rows.num_rows() > 0 {
                        started = true;
                        yield cast_batch(rows, &schema)?;
                    }
                }
                break;
            }
        }
        .boxed()
    }

    pub(super) fn format_details(&self, body: impl Fn(&InstanceRead) -> serde_json::Value) -> Vec<String> {
        let request = self.build_request();
        let mut lines = vec![match request.read.filter {
            Filter::Nothing => "no request: no row can match".to_owned(),
            _ => format_request("/models/instances/query", body(&request.read)),
        }];
        if let Some(keys) = &request.read.keys {
            lines.push(format!("{} values are sent over several requests", keys.values.len()));
        }
        if !self.keys.is_empty() {
            let names = self.keys.iter().map(|key| &self.table.columns[key.subject].info.name);
            lines.push(format!("looked up by: {}", format_list(names.unique())));
        }
        let sent = |predicate: &Expr| {
            let has_predicate = |c: &&Condition| c.predicate.as_ref() == Some(predicate);
            self.conditions
                .iter()
                .find(has_predicate)
                .is_some_and(|c| c.pushed.filter != Filter::All && c.pushed.inexact_reason.is_some())
        };
        lines.extend(request.local.iter().map(|(predicate, reason)| {
            format!(
                "{}: {}, because {reason}",
                if sent(predicate) { "checked again" } else { "local" },
                format_sql(predicate)
            )
        }));
        lines
    }
}

impl RemoteScan for InstanceScanExec {
    fn describe_scan(&self) -> Vec<String> {
        let columns = self.output.iter().map(|index| &self.table.columns[*index].info.name);
        [format!("CdfScan: {} [{}]", self.get_name(), format_list(columns))]
            .into_iter()
            .chain(self.format_details(InstanceRead::build_request_body))
            .collect()
    }

    fn validate_scan(&self) -> Result<()> {
        self.report_mistakes();
        Ok(())
    }

    fn get_lookup_support(&self) -> LookupSupport {
        classify_keys(&self.table, &self.keys)
    }

    fn get_lookup_hint(&self) -> Option<String> {
        self.lookup_hint.clone().filter(|_| !self.get_lookup_support().is_selective())
    }

    fn estimate_rows(&self) -> RowEstimate {
        RowEstimate {
            row_count: estimate_read_rows(&self.build_request().read),
            rows_per_key: self
                .get_lookup_support()
                .is_selective()
                .then_some(RowEstimate::DEFAULT_ROWS_PER_KEY),
        }
    }

    fn get_row_count_key(&self) -> Option<String> {
        let InstanceRead { source, filter, .. } = self.build_request().read;
        Some(format!("{:?} {:?} {filter:?}", source.kind, source.view.as_ref().map(|view| &view.id)))
    }

    fn fetch_row_count(&self) -> BoxFuture<'_, Option<u64>> {
        let read = self.build_request().read;
        async move { self.reader.estimate_row_count(&read.source, &read.filter).await }.boxed()
    }

    fn plan_splits(&self, split_count: usize, _: ExecutionContext) -> BoxFuture<'_, Result<Vec<Split>>> {
        let read = self.build_request().read;
        async move {
            let filters =
                self.reader.plan_instance_splits(&read, split_count).await.map_err(to_datafusion_error)?;
            CdfSplit::encode_all(filters.into_iter().map(CdfSplit::Instances))
        }
        .boxed()
    }

    fn get_full_scan_reason(&self) -> Option<String> {
        let request = self.build_request();
        let is_full_scan =
            request.read.filter == Filter::All && request.read.keys.is_none() && self.keys.is_empty();
        let reasons = request
            .local
            .iter()
            .map(|(predicate, reason)| format!("; {}: {reason}", format_sql(predicate)))
            .join("");
        (is_full_scan && (self.limit_hint.is_none() || !reasons.is_empty())).then(|| {
            format!(
                "all of {} would be read, since no filter on it can be sent to CDF{reasons}",
                self.get_name()
            )
        })
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        Some(to_read_statistics(&self.metrics))
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        match self.create_translator(&context.state).translate_dynamic_filters(&self.keys, &context) {
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
            Ok(filters) => {
                let mut scan = Arc::unwrap_or_clone(self);
                scan.conditions.extend(
                    filters
                        .into_iter()
                        .map(|filter| Condition { predicate: None, pushed: PushedFilter::new_exact(filter) }),
                );
                scan.read_batches(context.state)
            }
        }
    }
}

fn to_key_list(filter: &Filter) -> Option<Keys> {
    match filter {
        Filter::In(field, values) | Filter::ContainsAny(field, values) => {
            Some(Keys { field: *field, values: values.clone() })
        }
        _ => None,
    }
}

/// CDF has no index on `createdTime` and `lastUpdatedTime`.
fn is_unindexed(filter: &Filter) -> bool {
    match filter {
        Filter::Range { field, .. } => {
            matches!(field, InstanceField::CreatedTime | InstanceField::LastUpdatedTime)
        }
        Filter::And(parts) | Filter::Or(parts) => parts.iter().any(is_unindexed),
        Filter::Not(inner) => is_unindexed(inner),
        _ => false,
    }
}
