//! The rows of one sequence as a table: `rowNumber`, then the sequence's columns.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use async_stream::try_stream;
use cdfsql_cache::StatementCache;
use cdfsql_cdf::{Client, ReadMetrics, Reader, Sequence, SequenceColumn, SequenceRead, SequenceValueType};
use cdfsql_planner::batch::{BatchStream, cast_batch};
use cdfsql_planner::connector::{RemoteScan, RemoteTable, RowEstimate, ScanRequest, build_table_scan};
use cdfsql_planner::explain::{format_list, format_request, format_sql};
use cdfsql_planner::expressions::{RowFilter, as_comparison, as_in_list};
use cdfsql_planner::preimage::compute_preimage;
use cdfsql_planner::{ExecutionContext, QueryProperties, ReadStatistics};
use datafusion::common::{DFSchema, Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use crate::metrics::{create_scan_metrics, to_datafusion_error, to_read_statistics};
use crate::schema::{ColumnInfo, build_schema};
use crate::state::{get_statement_cache, share_batches};
use crate::table::Table;

const ROW_NUMBER_COLUMN: &str = "rowNumber";
const ALL_ROWS: Range<i64> = 0..i64::MAX;
/// The assumed number of rows in a sequence.
const DEFAULT_ROW_COUNT: f64 = 10_000.0;

/// The table of a sequence's rows.
#[derive(Clone, Debug)]
pub struct SequenceTable(pub Arc<Sequence>);

impl Table for SequenceTable {
    fn list_columns(&self, _: &str) -> Vec<ColumnInfo> {
        let build_column = |name: String, data_type, description: Option<String>| ColumnInfo {
            nullable: name != ROW_NUMBER_COLUMN,
            name,
            data_type,
            description,
            unit: None,
            target: None,
        };
        let mut names: HashSet<String> =
            self.0.columns.iter().map(|column| column.external_id.clone()).collect();
        let describe_column = |column: &SequenceColumn| {
            let mut name = column.external_id.clone();
            if name == ROW_NUMBER_COLUMN || name.is_empty() {
                while !names.insert(name.clone()) {
                    name.insert(0, '_');
                }
            }
            let data_type = match column.value_type {
                SequenceValueType::String => DataType::Utf8,
                SequenceValueType::Double => DataType::Float64,
                SequenceValueType::Long => DataType::Int64,
            };
            build_column(name, data_type, column.description.clone().or_else(|| column.name.clone()))
        };
        let row_number = build_column(
            ROW_NUMBER_COLUMN.to_owned(),
            DataType::Int64,
            Some("The row's unique number".to_owned()),
        );
        [row_number].into_iter().chain(self.0.columns.iter().map(describe_column)).collect()
    }

    fn build_scan(
        &self,
        name: TableReference,
        client: Client,
        query_properties: &QueryProperties,
    ) -> Result<LogicalPlan> {
        let schema = build_schema(&self.list_columns(&query_properties.time_zone));
        build_table_scan(name, Arc::new(SequenceSource { sequence: self.0.clone(), client, schema }))
    }
}

struct SequenceSource {
    sequence: Arc<Sequence>,
    client: Client,
    schema: SchemaRef,
}

impl RemoteTable for SequenceSource {
    fn get_name(&self) -> &str {
        self.sequence.external_id.as_deref().unwrap_or_default()
    }

    fn get_schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn plan_scan(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn RemoteScan>> {
        let (context, predicates, output) =
            (request.context, request.get_filters(), request.get_projection());
        let all_columns = DFSchema::try_from(self.schema.clone())?;
        let checked = predicates
            .iter()
            .flat_map(Expr::column_refs)
            .filter_map(|column| all_columns.maybe_index_of_column(column));
        let required = if context.options.pushdown { 0..1 } else { 0..self.schema.fields().len() };
        let columns = required.chain(output.iter().copied()).chain(checked).sorted().dedup().collect_vec();
        let find_range = |predicate| {
            context.options.pushdown.then(|| find_row_range(predicate, &all_columns, context.state)).flatten()
        };
        let ranges = predicates.iter().map(find_range).collect_vec();
        let intersect =
            |all: Range<i64>, range: &Range<i64>| all.start.max(range.start)..all.end.min(range.end);
        let read = SequenceRead {
            sequence: self.sequence.clone(),
            columns: columns[1..].iter().map(|index| index - 1).collect(),
            row_numbers: ranges.iter().flatten().fold(ALL_ROWS, intersect),
            limit_hint: request.limit_hint.filter(|_| ranges.iter().all(Option::is_some)),
        };
        let metrics = create_scan_metrics(context);
        Ok(Arc::new(SequenceScanExec {
            name: self.get_name().to_owned(),
            read,
            schema: Arc::new(self.schema.project(&columns)?),
            output: output
                .iter()
                .filter_map(|index| columns.iter().position(|column| column == index))
                .collect(),
            predicates: predicates.into_iter().zip(ranges.iter().map(Option::is_some)).collect(),
            reader: self.client.create_reader(metrics.clone()),
            cache: get_statement_cache(context).filter(|_| request.limit_hint.is_none()),
            metrics,
        }))
    }
}

/// Returns the smallest range that contains every row number for which `predicate` can hold.
fn find_row_range(predicate: &Expr, schema: &DFSchema, state: &SessionState) -> Option<Range<i64>> {
    let (subject, op, values) = match as_in_list(predicate) {
        Some((subject, values)) => (subject, Operator::Eq, values),
        None => as_comparison(predicate).map(|(subject, op, value)| (subject, op, vec![value]))?,
    };
    let clamp = |bound: i128| bound.clamp(ALL_ROWS.start.into(), ALL_ROWS.end.into()) as i64;
    let ranges = values.into_iter().map(|value| {
        let (_, interval) =
            compute_preimage(subject, op, value, schema, state).filter(|(column, _)| *column == 0)?;
        // A read to the last row number is unbounded, and so must start before that.
        Some(clamp(interval.start).min(ALL_ROWS.end - 1)..clamp(interval.end))
    });
    ranges.collect::<Option<Vec<_>>>()?.into_iter().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

struct SequenceScanExec {
    name: String,
    read: SequenceRead,
    /// The columns of `read`'s result, and the indexes of the output among them.
    schema: SchemaRef,
    output: Vec<usize>,
    /// Each predicate, and whether it restricts the row numbers of `read`.
    predicates: Vec<(Expr, bool)>,
    metrics: ReadMetrics,
    reader: Reader,
    cache: Option<StatementCache>,
}

impl RemoteScan for SequenceScanExec {
    fn describe_scan(&self) -> Vec<String> {
        let columns = format_list(self.output.iter().map(|index| self.schema.field(*index).name()));
        let request = match self.read.row_numbers.is_empty() {
            true => "no request: no row can match".to_owned(),
            false => format_request("/sequences/data/list", self.read.build_request_body()),
        };
        let local = self.predicates.iter().filter(|(_, is_sent)| !is_sent).map(|(predicate, _)| {
            format!("local: {}, because CDF selects rows only by a range of rowNumber", format_sql(predicate))
        });
        [format!("CdfSequence: {} [{columns}]", self.name), request].into_iter().chain(local).collect()
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        try_stream! {
            let predicates = self.predicates.iter().map(|(predicate, _)| predicate.clone()).collect();
            let filter = RowFilter::new(predicates, &self.schema, &context.state)?;
            let pages = self.reader.read_sequence_rows(self.read.clone());
            let mut pages = share_batches(self.cache.as_ref(), &self.reader, &self.read, pages);
            while let Some(page) = pages.try_next().await.map_err(to_datafusion_error)? {
                yield filter.filter_batch(cast_batch(page, &self.schema)?)?.project(&self.output)?;
            }
        }
        .boxed()
    }

    fn estimate_rows(&self) -> RowEstimate {
        let Range { start, end } = self.read.row_numbers;
        RowEstimate { row_count: ((end - start) as f64).clamp(0.0, DEFAULT_ROW_COUNT), rows_per_key: None }
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        Some(to_read_statistics(&self.metrics))
    }
}
