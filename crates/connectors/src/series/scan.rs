//! Reads the points that a scan of a time series table selects.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_stream::try_stream;
use cdfsql_cache::StatementCache;
use cdfsql_cdf::{Aggregate, ReadMetrics, ReadMode, Reader, SeriesRead};
use cdfsql_planner::batch::BatchStream;
use cdfsql_planner::connector::{LookupSupport, RemoteScan, RowEstimate, ScanRequest};
use cdfsql_planner::dynamic_filter::ScanDynamicFilter;
use cdfsql_planner::expressions::RowFilter;
use cdfsql_planner::{ExecutionContext, ReadStatistics, Split};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;

use super::batch_builder::{DatapointBatchBuilder, RequestMapping, build_request_rows};
use super::constraints::{
    ConstraintExtractor, Disjunct, SeriesConstraints, SeriesRequest, build_key_disjuncts, intersect_disjuncts,
};
use super::datapoint_reader::{DatapointReader, PlannedRead};
use super::read_execution::ReadPlan;
use super::read_modes::DatapointPushdown;
use super::read_options::ALL_TIME;
use super::tables::{ColumnKind, Parameter, SeriesSource, SeriesTable};
use super::value_pruning::{ValuePruner, build_bucket_test};
use crate::metrics::{create_scan_metrics, to_datafusion_error, to_read_statistics};
use crate::notices::{report_ids_without_space, report_unknown_series};
use crate::splits::CdfSplit;
use crate::state::get_statement_cache;

/// The assumed number of points in one series.
const POINTS_PER_SERIES: f64 = 1e3;
/// With this many series for each split, distributing them by id is even enough.
const MIN_SERIES_PER_SPLIT: usize = 16;

/// How much of the project a scan would read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ScanScope {
    /// It cannot run: an argument has no value.
    Unbound,
    EverySeries,
    /// Those in a space, or with some external id.
    Discovered,
    Named,
}

pub(crate) struct DatapointScanExec {
    pub(super) source: Arc<SeriesSource>,
    pub(super) output: Vec<usize>,
    pub(super) disjuncts: Vec<Disjunct>,
    /// Predicates on ids and parameters, checked once for each read, before it is made.
    pub(super) per_read: Vec<Expr>,
    pub(super) filters_discovery: bool,
    pub(super) per_point: Vec<Expr>,
    /// What `per_point` requires of the minimum and maximum of a bucket.
    pub(super) bucket_test: Option<Expr>,
    /// Predicates that are ranges of time. They still filter buckets and newest points, whose range they do not set.
    on_time: Vec<Expr>,
    pub(super) keys: Vec<ScanDynamicFilter>,
    pub(super) limit_hint: Option<usize>,
    pub(super) split: CdfSplit,
    metrics: ReadMetrics,
    pub(super) reader: Reader,
    pub(super) cache: Option<StatementCache>,
}

impl DatapointScanExec {
    pub(super) fn new(source: Arc<SeriesSource>, request: &ScanRequest) -> Result<Self> {
        let ScanRequest { dynamic_filters: keys, limit_hint, context, .. } = *request;
        let schema = DFSchema::try_from(source.build_schema())?;
        let use_times = context.options.pushdown;
        let extractor =
            ConstraintExtractor { source: &source, schema: &schema, state: context.state, use_times };
        let predicates = request.get_filters();
        let disjuncts = extractor.extract_conjunction(&predicates)?;
        let (on_time, rest): (Vec<_>, Vec<_>) =
            predicates.into_iter().partition(|p| extractor.is_time_ranges(p));
        let is_per_read = |p: &Expr| {
            list_predicate_columns(p, &source).all(|column| source.columns[column].kind.is_per_read())
        };
        let (per_read, per_point): (Vec<_>, Vec<_>) = rest.into_iter().partition(is_per_read);
        let bucket_test = build_bucket_test(&per_point.iter().collect_vec(), &source, &schema).filter(|_| {
            context.options.pushdown
                && context.options.aggregate_pushdown
                && source.table != SeriesTable::Latest
        });
        let usable = |key: &&ScanDynamicFilter| match source.columns[key.subject].kind {
            ColumnKind::Timestamp => use_times,
            role => role.is_per_read() && !key.is_range(),
        };
        let keys = keys.iter().filter(usable).cloned().collect();
        let metrics = create_scan_metrics(context);
        let (reader, split) =
            (source.client.create_reader(metrics.clone()), CdfSplit::from_context(context)?);
        Ok(Self {
            output: request.get_projection(),
            cache: get_statement_cache(context),
            source,
            disjuncts,
            per_read,
            filters_discovery: context.options.pushdown,
            per_point,
            bucket_test,
            on_time,
            keys,
            limit_hint,
            split,
            metrics,
            reader,
        })
    }

    pub(crate) fn has_dynamic_filters(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Returns the scope of the scan when it has the dynamic filters `keys`.
    pub(super) fn get_scope(&self, keys: &[ScanDynamicFilter]) -> ScanScope {
        let get_disjunct_scope = |disjunct: &Disjunct| {
            let bound = |column: usize| {
                disjunct.values.contains_key(&column) || keys.iter().any(|key| key.subject == column)
            };
            let has = |role| self.source.columns.iter().positions(|column| column.kind == role).any(bound);
            let given = |parameter| {
                has(ColumnKind::Parameter(parameter)) || self.source.fixed.contains_key(&parameter)
            };
            let mut parameters = self.source.columns.iter().positions(|column| match column.kind {
                ColumnKind::Parameter(parameter) => {
                    self.source.is_call || matches!(parameter, Parameter::Bound { .. })
                }
                _ => false,
            });
            let has_series_key =
                self.source.columns.iter().positions(|column| column.kind.is_series_key()).any(bound);
            match (has(ColumnKind::Space), has(ColumnKind::ExternalId)) {
                _ if !parameters.all(bound) => ScanScope::Unbound,
                _ if Parameter::SERIES.into_iter().any(given) || has_series_key => ScanScope::Named,
                (true, true) => ScanScope::Named,
                (false, false) => ScanScope::EverySeries,
                _ => ScanScope::Discovered,
            }
        };
        self.disjuncts.iter().map(get_disjunct_scope).min().unwrap_or(ScanScope::Named)
    }

    /// Fails at planning time on whatever is already known to be wrong.
    pub(crate) fn validate_parameters(&self) -> Result<()> {
        if self.get_scope(&self.keys) == ScanScope::Unbound {
            return datafusion::common::not_impl_err!(
                "{} cannot take its arguments from the outer row in this kind of join",
                self.source.format_sql_name()
            );
        }
        let asks_for_value = |p: &&Expr| !matches!(p, Expr::IsNull(_) | Expr::IsNotNull(_));
        for column in self
            .per_read
            .iter()
            .chain(&self.per_point)
            .filter(asks_for_value)
            .flat_map(|p| list_predicate_columns(p, &self.source))
        {
            let is_given = self.disjuncts.is_empty()
                || self.disjuncts.iter().any(|disjunct| disjunct.values.contains_key(&column))
                || self.keys.iter().any(|key| key.subject == column);
            if let (ColumnKind::Parameter(parameter), false) = (self.source.columns[column].kind, is_given) {
                return Err(self.source.build_argument_error(
                    parameter,
                    "this column is a parameter, so give it a value with = or IN".to_owned(),
                ));
            }
        }
        for arguments in self.build_static_constraints()?.iter_arguments().dedup() {
            self.source.parse_read_options(arguments)?;
        }
        Ok(())
    }

    pub(crate) fn get_name(&self) -> &str {
        self.source.get_table_name()
    }

    /// Whether no argument can make the scan return buckets or latest points.
    pub(super) fn reads_only_raw_points(&self) -> bool {
        let filtered =
            self.per_read.iter().chain(&self.per_point).flat_map(|p| list_predicate_columns(p, &self.source));
        let mut used_kinds =
            self.output.iter().copied().chain(filtered).map(|index| self.source.columns[index].kind);
        !matches!(self.source.table, SeriesTable::Latest | SeriesTable::Aggregates)
            && !self.source.fixed.contains_key(&Parameter::Aggregate)
            && !used_kinds.contains(&ColumnKind::Parameter(Parameter::Aggregate))
    }

    pub(super) fn build_static_constraints(&self) -> Result<SeriesConstraints> {
        SeriesConstraints::new(&self.source, &self.disjuncts)
    }

    pub(super) fn build_constraints(&self, context: &ExecutionContext) -> Result<SeriesConstraints> {
        let mut disjuncts = self.disjuncts.clone();
        for (_, keys) in &self.keys.iter().chunk_by(|key| key.input_id) {
            disjuncts = intersect_disjuncts(
                &disjuncts,
                &build_key_disjuncts(&self.source, &keys.collect_vec(), context)?,
            )?;
        }
        SeriesConstraints::new(&self.source, &disjuncts)
    }

    /// The columns to build: the output, then what only the checks need.
    fn list_required_columns(&self) -> Vec<usize> {
        let checked =
            self.per_point.iter().chain(&self.on_time).flat_map(|p| list_predicate_columns(p, &self.source));
        self.output.iter().copied().chain(checked).unique().collect()
    }

    pub(super) fn list_table_aggregates(&self) -> Vec<Aggregate> {
        let named = self.list_required_columns().into_iter().filter_map(|column| {
            match self.source.columns[column].kind {
                ColumnKind::Aggregate(aggregate) => Some(aggregate),
                _ => None,
            }
        });
        (self.source.table == SeriesTable::Aggregates)
            .then_some(Aggregate::Count)
            .into_iter()
            .chain(named)
            .unique()
            .collect()
    }

    /// The calls that pass the per-read predicates, as rows, with their requests and where each belongs.
    fn build_reads(
        &self,
        calls: &[SeriesRequest],
        context: &ExecutionContext,
    ) -> Result<(RecordBatch, Vec<PlannedRead>)> {
        let rows = build_request_rows(&self.source, calls)?;
        let passes =
            RowFilter::new(self.per_read.clone(), &rows.schema(), &context.state)?.evaluate_rows(&rows)?;
        let aggregates = self.list_table_aggregates();
        let mut parsed = HashMap::new();
        let mut reads = Vec::new();
        for ((call, row), _) in calls
            .iter()
            .zip(0..)
            .zip(passes)
            .filter(|((call, _), passes)| *passes && self.split.contains_series(&call.id))
        {
            if !parsed.contains_key(&call.arguments) {
                let read_options = self.source.parse_read_options(&call.arguments)?;
                self.source.validate_option_combination(&read_options)?;
                parsed.insert(&call.arguments, read_options);
            }
            let read_options = &parsed[&call.arguments];
            for (range, mode) in self.plan_read_ranges(&call.ranges, read_options, &aggregates) {
                let repeats = |reduction: &DatapointPushdown| {
                    self.source.table != SeriesTable::Latest && reduction.is_duplicate_read(&mode)
                };
                let mapping = RequestMapping {
                    call: row,
                    has_status: read_options.options.include_status,
                    is_duplicate: self.source.pushdown.as_ref().is_some_and(repeats),
                };
                let read = SeriesRead {
                    id: call.id.clone(),
                    start: range.start,
                    end: range.end,
                    mode,
                    options: read_options.options.clone(),
                };
                reads.push(PlannedRead { read, mapping });
            }
        }
        Ok((rows, reads))
    }

    /// The reads for the series that the statement names, or `None` if it does not name them all.
    async fn build_named_reads(&self, context: &ExecutionContext) -> Result<Option<Vec<SeriesRead>>> {
        let constraints = Arc::new(self.build_static_constraints()?);
        if constraints.needs_listing() {
            return Ok(None);
        }
        let series = self.discover_series(&constraints, &context.state)?.try_concat().await?;
        let calls = series.into_iter().flat_map(|series| constraints.build_requests(series)).collect_vec();
        Ok(Some(self.build_reads(&calls, context)?.1.into_iter().map(|planned| planned.read).collect()))
    }

    async fn find_splits(&self, split_count: usize, context: ExecutionContext) -> Result<Vec<Split>> {
        let is_raw = |read: &SeriesRead| matches!(read.mode, ReadMode::Raw { .. });
        match self.build_named_reads(&context).await? {
            Some(reads) if reads.len() < split_count * MIN_SERIES_PER_SPLIT && reads.iter().all(is_raw) => {
                let split_points = self
                    .reader
                    .find_time_split_points(&reads, split_count)
                    .await
                    .map_err(to_datafusion_error)?;
                // The first and last splits are unbounded, to cover points that are written in the meantime.
                let boundaries =
                    [ALL_TIME.start].into_iter().chain(split_points).chain([ALL_TIME.end]).dedup();
                CdfSplit::encode_all(
                    boundaries.tuple_windows().map(|(start, end)| CdfSplit::Times { start, end }),
                )
            }
            reads => {
                let of = reads.map_or(split_count, |reads| reads.len().clamp(1, split_count));
                CdfSplit::encode_all((0..of).map(|index| CdfSplit::Series { index, of }))
            }
        }
    }
}

impl RemoteScan for DatapointScanExec {
    fn describe_scan(&self) -> Vec<String> {
        self.format_description()
    }

    fn validate_scan(&self) -> Result<()> {
        for (index, ids) in self.disjuncts.iter().flat_map(|disjunct| &disjunct.values) {
            let column = &self.source.columns[*index];
            if column.kind == ColumnKind::InstanceId {
                report_ids_without_space(
                    &column.name,
                    ids.iter().map(String::as_str),
                    &self.source.query_properties.notices,
                );
            }
        }
        self.validate_parameters()
    }

    fn get_lookup_support(&self) -> LookupSupport {
        if self.has_dynamic_filters() { LookupSupport::Required } else { LookupSupport::Unsupported }
    }

    /// The huge estimates make the planner prefer any join order that names the series.
    fn estimate_rows(&self) -> RowEstimate {
        let time_keys =
            self.keys.iter().filter(|key| self.source.columns[key.subject].kind == ColumnKind::Timestamp);
        let (row_count, rows_per_key) = match self.get_scope(&self.keys) {
            // Each key on the timestamp makes the read shorter.
            ScanScope::Named if self.get_scope(&[]) == ScanScope::Named => {
                (POINTS_PER_SERIES / (1 + time_keys.count()) as f64, None)
            }
            ScanScope::Named => (f64::MAX, Some(POINTS_PER_SERIES)),
            ScanScope::Discovered => (1e15, None),
            ScanScope::EverySeries => (1e18, None),
            ScanScope::Unbound => (1e30, None),
        };
        RowEstimate { row_count, rows_per_key }
    }

    fn plan_splits(
        &self,
        split_count: usize,
        context: ExecutionContext,
    ) -> BoxFuture<'_, Result<Vec<Split>>> {
        self.find_splits(split_count, context).boxed()
    }

    fn get_full_scan_reason(&self) -> Option<String> {
        (self.get_scope(&self.keys) == ScanScope::EverySeries && self.limit_hint.is_none())
            .then(|| format!("every series would be read from {}, since none is named", self.get_name()))
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        Some(to_read_statistics(&self.metrics))
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        try_stream! {
            let constraints = Arc::new(self.build_constraints(&context)?);
            let (columns, aggregates) = (self.list_required_columns(), self.list_table_aggregates());
            let schema = Arc::new(self.source.build_schema().project(&columns)?);
            let check = RowFilter::new([self.per_point.as_slice(), &self.on_time].concat(), &schema, &context.state)?;
            let output: Vec<_> = (0..self.output.len()).collect();
            let mut series = self.discover_series(&constraints, &context.state)?;
            while let Some(ids) = series.try_next().await? {
                let mut calls: Vec<_> = ids.into_iter().flat_map(|id| constraints.build_requests(id)).collect();
                self.clip_to_stored_points(&mut calls).await?;
                let (calls, reads) = self.build_reads(&calls, &context)?;
                let reader = DatapointReader { reader: &self.reader, cache: self.cache.as_ref() };
                let pruner = self.bucket_test.clone().map(|test| ValuePruner::new(reader, test, &context.state)).transpose()?;
                let plan = ReadPlan::refine_reads(reader, reads, &self.source, pruner, &context.state).await?;
                let request_mappings = plan.reads.iter().map(|planned| planned.mapping).collect();
                let (source, schema) = (self.source.as_ref(), schema.clone());
                let builder = DatapointBatchBuilder { source, columns: &columns, schema, aggregates: &aggregates, calls, request_mappings };
                let mut responses = plan.stream_points(reader, self.limit_hint.filter(|_| self.per_point.is_empty()));
                while let Some(runs) = responses.try_next().await.map_err(to_datafusion_error)? {
                    if !runs.is_empty() {
                        yield check.filter_batch(builder.build_batch(&runs)?)?.project(&output)?;
                    }
                }
                report_unknown_series(&self.reader.take_unknown_series(), &self.source.query_properties.notices);
            }
        }
        .boxed()
    }
}

pub(super) fn list_predicate_columns<'a>(
    predicate: &'a Expr,
    source: &'a SeriesSource,
) -> impl Iterator<Item = usize> + 'a {
    predicate
        .column_refs()
        .into_iter()
        .filter_map(|used| source.columns.iter().position(|column| column.name == used.name))
}
