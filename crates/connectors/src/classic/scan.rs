//! Scans a classic resource. CDF's filters may keep more rows than SQL's, so every predicate is also evaluated locally.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_stream::try_stream;
use cdfsql_cache::StatementCache;
use cdfsql_cdf::{
    ClassicCondition, ClassicRead, ClassicSort, ClassicType, ConditionPlacement, MAX_CLASSIC_PAGE_ROWS,
    MAX_CLASSIC_PARTITIONS, ReadMetrics, Reader,
};
use cdfsql_planner::batch::{BatchStream, cast_batch};
use cdfsql_planner::connector::{LookupSupport, Pushdown, RemoteScan, RowEstimate, ScanRequest, TopKRequest};
use cdfsql_planner::dynamic_filter::ScanDynamicFilter;
use cdfsql_planner::explain::{format_list, format_request, format_sql};
use cdfsql_planner::expressions::{RowFilter, find_column_index};
use cdfsql_planner::{ExecutionContext, ReadStatistics, Split};
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;

use super::lookup::{classify_key, translate_key};
use super::predicate::ConditionTranslator;
use super::table::ClassicSource;
use super::top_k::TopK;
use crate::metrics::{create_scan_metrics, to_datafusion_error, to_read_statistics};
use crate::splits::CdfSplit;
use crate::state::{get_statement_cache, share_batches};

/// A sorted list is read one page at a time, so beyond this many rows a partitioned scan is likely faster.
const MAX_TOP_K_ROWS: usize = 10 * MAX_CLASSIC_PAGE_ROWS;
/// Rows read past the limit of a top-k, so that a few ties do not cost another request.
const EXTRA_TOP_K_ROWS: usize = 32;
/// The assumed number of rows that have one value of a field, and that a table without partitions has.
const ROWS_PER_VALUE: f64 = 100.0;

pub(super) struct ClassicScanExec {
    source: Arc<ClassicSource>,
    /// Its fields are the output, then those that only the predicates need.
    read: ClassicRead,
    output_column_count: usize,
    /// Each predicate, with the index of its condition in `read` if it has one.
    predicates: Vec<(Expr, Option<usize>)>,
    has_pushdown: bool,
    keys: Vec<ScanDynamicFilter>,
    lookup_support: LookupSupport,
    top_k: Option<TopK>,
    metrics: ReadMetrics,
    reader: Reader,
    cache: Option<StatementCache>,
}

impl ClassicScanExec {
    pub(super) fn new(source: Arc<ClassicSource>, request: &ScanRequest) -> Result<Self> {
        let (context, resource) = (request.context, source.table.resource);
        let has_pushdown = context.options.pushdown;
        let (output, filters) = (request.get_projection(), request.get_filters());
        let checked =
            filters.iter().flat_map(Expr::column_refs).filter_map(|column| resource.find_field(&column.name));
        let checked = checked.filter(|field| !output.contains(field)).sorted().dedup();
        let mut read = ClassicRead::new(resource, output.iter().copied().chain(checked).collect());
        read.subtree_roots = source.table.subtree_roots.clone();
        read.limit_hint = request.limit_hint;
        if let CdfSplit::Partition { index, of } = CdfSplit::from_context(context)? {
            read.partition = Some((index, of));
        }
        let translator = ConditionTranslator::new(resource, source.schema.clone(), context.state)?;
        let mut predicates = Vec::new();
        for predicate in filters {
            let condition = has_pushdown.then(|| translator.translate_predicate(&predicate)).flatten();
            predicates.push((predicate, condition.is_some().then_some(read.conditions.len())));
            read.conditions.extend(condition);
        }
        let keys = request
            .dynamic_filters
            .iter()
            .filter(|_| has_pushdown)
            .map(|key| (key.clone(), classify_key(resource, key)));
        let (keys, supports): (Vec<_>, Vec<_>) =
            keys.filter(|(_, support)| *support != LookupSupport::Unsupported).unzip();
        let metrics = create_scan_metrics(context);
        Ok(Self {
            read,
            output_column_count: output.len(),
            predicates,
            has_pushdown,
            keys,
            lookup_support: supports
                .into_iter()
                .max_by_key(|support| support.is_selective())
                .unwrap_or(LookupSupport::Unsupported),
            top_k: None,
            reader: source.client.create_reader(metrics.clone()),
            cache: get_statement_cache(context),
            metrics,
            source,
        })
    }

    /// Makes the scan read only the first rows in the order of `request`.
    pub(super) fn with_top_k(mut self, request: &TopKRequest) -> Pushdown<Self> {
        let (resource, plan) = (self.read.resource, self.read.plan_requests());
        if plan.is_lookup() || plan.bodies.len() != 1 {
            return Pushdown::Unsupported;
        }
        let key = request
            .sort_exprs
            .first()
            .and_then(|key| Some((key, find_column_index(&key.expr, &request.input.scan.projected_schema)?)));
        let is_time = |index: usize| {
            resource.get_fields()[self.read.fields[index]].value_type == ClassicType::Timestamp
        };
        let Some((key, column_index)) =
            key.filter(|(_, index)| is_time(*index) && resource.has_advanced_list())
        else {
            return Pushdown::Rejected(
                "CDF sorts only assets, events, time series and sequences, by a time column".to_owned(),
            );
        };
        if request.row_count > MAX_TOP_K_ROWS {
            return Pushdown::Rejected(format!(
                "CDF is only asked to sort when at most {MAX_TOP_K_ROWS} rows are needed"
            ));
        }
        let field = self.read.fields[column_index];
        self.read.sort =
            Some(ClassicSort { field, is_descending: !key.asc, has_nulls_first: key.nulls_first });
        let needs_ties = request.sort_exprs.len() > 1;
        self.read.limit_hint = Some(request.row_count + if needs_ties { EXTRA_TOP_K_ROWS } else { 0 });
        self.top_k = Some(TopK { row_count: request.row_count, needs_ties, column_index });
        Pushdown::Pushed(self)
    }

    /// Returns each predicate, and whether a condition for it is sent to CDF.
    fn list_predicates(&self) -> Vec<(&Expr, bool)> {
        let plan = self.read.plan_requests();
        let is_sent =
            |index: usize| plan.bodies.is_empty() || plan.placements[index] != ConditionPlacement::Unsent;
        self.predicates.iter().map(|(predicate, index)| (predicate, index.is_some_and(is_sent))).collect()
    }

    fn format_local_reason(&self) -> &'static str {
        match self.has_pushdown {
            true if self.read.plan_requests().is_lookup() => "a lookup by ids takes no filter",
            true => "CDF has no filter for it on this resource",
            false => "pushdown is off",
        }
    }

    fn read_pages(
        &self,
        schema: &SchemaRef,
        filter: &Arc<RowFilter>,
        context: &ExecutionContext,
    ) -> Result<BoxStream<'static, cdfsql_cdf::Result<RecordBatch>>> {
        let mut read = self.read.clone();
        for key in &self.keys {
            read.conditions.extend(translate_key(read.resource, key, context)?);
        }
        if self.list_predicates().iter().any(|(_, is_sent)| !is_sent) {
            read.limit_hint = read.limit_hint.map(|row_count| row_count.max(MAX_CLASSIC_PAGE_ROWS));
        }
        let cache = self.cache.as_ref();
        let Some(top_k) = self.top_k else {
            let pages = self.reader.read_classic(read.clone());
            return Ok(share_batches(
                cache.filter(|_| read.limit_hint.is_none()),
                &self.reader,
                &read,
                pages,
            ));
        };
        let (schema, filter) = (schema.clone(), filter.clone());
        // An error is reported when the scan applies `filter` to the same page.
        let evaluate_rows = move |page: &RecordBatch| {
            cast_batch(page.clone(), &schema).and_then(|page| filter.evaluate_rows(&page)).unwrap_or_default()
        };
        let pages = top_k.read_pages(self.reader.clone(), read.clone(), evaluate_rows);
        Ok(share_batches(cache, &self.reader, &(&read, top_k, &self.predicates, &self.source.schema), pages))
    }
}

impl RemoteScan for ClassicScanExec {
    fn describe_scan(&self) -> Vec<String> {
        let (resource, plan) = (self.read.resource, self.read.plan_requests());
        let get_name = |field: &usize| resource.get_fields()[*field].name;
        let columns = format_list(self.read.fields[..self.output_column_count].iter().map(get_name));
        let path = format!("/{}/{}", resource.get_name(), if plan.is_lookup() { "byids" } else { "list" });
        let mut lines = vec![
            format!("CdfClassic: {} [{columns}]", resource.get_name()),
            plan.bodies.first().map_or_else(
                || "no request: no row can match".to_owned(),
                |body| format_request(&path, body.clone()),
            ),
        ];
        lines.extend(
            (plan.bodies.len() > 1)
                .then(|| format!("the values are sent over {} requests", plan.bodies.len())),
        );
        lines.extend(self.top_k.map(|top_k| format!("stops after the first {} rows", top_k.row_count)));
        if !self.keys.is_empty() {
            lines.push(format!(
                "looked up by: {}",
                format_list(self.keys.iter().map(|key| get_name(&key.subject)).unique())
            ));
        }
        lines.extend(self.list_predicates().into_iter().map(|(predicate, is_sent)| match is_sent {
            true => {
                format!("checked again: {}, because CDF's filter may keep more rows", format_sql(predicate))
            }
            false => format!("local: {}, because {}", format_sql(predicate), self.format_local_reason()),
        }));
        lines
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        try_stream! {
            let schema = Arc::new(self.source.schema.project(&self.read.fields)?);
            let predicates = self.predicates.iter().map(|(predicate, _)| predicate.clone()).collect();
            let filter = Arc::new(RowFilter::new(predicates, &schema, &context.state)?);
            let output = (0..self.output_column_count).collect_vec();
            let mut pages = self.read_pages(&schema, &filter, &context)?;
            while let Some(page) = pages.try_next().await.map_err(to_datafusion_error)? {
                let rows = filter.filter_batch(cast_batch(page, &schema)?)?;
                if rows.num_rows() > 0 {
                    yield rows.project(&output)?;
                }
            }
        }
        .boxed()
    }

    fn get_lookup_support(&self) -> LookupSupport {
        self.lookup_support
    }

    fn estimate_rows(&self) -> RowEstimate {
        let fields = self.read.resource.get_fields();
        let estimate_matches = |condition: &ClassicCondition| match condition {
            ClassicCondition::In { field, values } if fields[*field].is_unique() => values.len() as f64,
            ClassicCondition::In { field, values } if fields[*field].value_type != ClassicType::Boolean => {
                values.len() as f64 * ROWS_PER_VALUE
            }
            _ => RowEstimate::DEFAULT_TABLE_ROWS / 2.0,
        };
        let table_rows = if self.read.resource.has_partitions() {
            RowEstimate::DEFAULT_TABLE_ROWS
        } else {
            ROWS_PER_VALUE
        };
        RowEstimate {
            row_count: self.read.conditions.iter().map(estimate_matches).fold(table_rows, f64::min),
            rows_per_key: self.lookup_support.is_selective().then_some(RowEstimate::DEFAULT_ROWS_PER_KEY),
        }
    }

    fn get_row_count_key(&self) -> Option<String> {
        Some(format!("{:?} {:?}", self.read.resource, self.read.plan_requests().bodies))
    }

    fn fetch_row_count(&self) -> BoxFuture<'_, Option<u64>> {
        self.reader.estimate_classic_count(&self.read).boxed()
    }

    fn plan_splits(&self, split_count: usize, _: ExecutionContext) -> BoxFuture<'_, Result<Vec<Split>>> {
        async move {
            let plan = self.read.plan_requests();
            if !self.read.resource.has_partitions() || plan.is_lookup() || plan.bodies.is_empty() {
                return Ok(vec![Split::Whole]);
            }
            let row_count = self.fetch_row_count().await;
            let page_count = row_count
                .map_or(usize::MAX, |row_count| (row_count as usize).div_ceil(MAX_CLASSIC_PAGE_ROWS));
            match split_count.min(page_count).min(MAX_CLASSIC_PARTITIONS) {
                ..=1 => Ok(vec![Split::Whole]),
                of => CdfSplit::encode_all((0..of).map(|index| CdfSplit::Partition { index, of })),
            }
        }
        .boxed()
    }

    fn get_full_scan_reason(&self) -> Option<String> {
        let predicates = self.list_predicates();
        let is_restricted = predicates.iter().any(|(_, is_sent)| *is_sent)
            || !self.keys.is_empty()
            || self.read.subtree_roots.is_some()
            || self.read.limit_hint.is_some() && predicates.is_empty();
        let reasons = predicates
            .iter()
            .map(|(predicate, _)| format!("; {}: {}", format_sql(predicate), self.format_local_reason()));
        let (name, reasons) = (self.read.resource.get_name(), reasons.collect::<String>());
        (!is_restricted).then(|| {
            format!("all of {name} would be read, since no filter on it can be sent to CDF{reasons}")
        })
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        Some(to_read_statistics(&self.metrics))
    }
}
