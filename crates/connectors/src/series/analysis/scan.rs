//! Runs the calls of one function as a scan.

use std::pin::pin;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use async_stream::try_stream;
use cdfsql_planner::batch::{BatchStream, build_batch};
use cdfsql_planner::connector::{LookupSupport, RemoteScan, RowEstimate, ScanRequest};
use cdfsql_planner::explain::{format_list, format_sql};
use cdfsql_planner::expressions::RowFilter;
use cdfsql_planner::{ExecutionContext, ReadStatistics};
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::call::parse_call_options;
use super::curve::{Curve, Evaluator};
use super::points::{Call, PointReader, RequiredPoints};
use super::resample::ResampleEvaluator;
use super::states::StatesEvaluator;
use super::summary::SummaryEvaluator;
use crate::metrics::to_datafusion_error;
use crate::series::analysis_schema::{AnalysisColumn, AnalysisFunction};
use crate::series::batch_builder::build_request_rows;
use crate::series::constraints::{SelectedSeries, SeriesRequest};
use crate::series::scan::{DatapointScanExec, list_predicate_columns};
use crate::series::tables::{ColumnKind, SeriesSource};
use crate::state::get_statement_cache;

const BATCH_ROWS: usize = 8_192;
/// The calls that are read together.
const MAX_CONCURRENT_CALLS: usize = 5_000;

pub(super) struct AnalysisScanExec {
    function: AnalysisFunction,
    /// Provides the calls, from constant arguments and join keys. It is never executed.
    call_scan: DatapointScanExec,
    filters: Vec<Expr>,
    /// The columns to build: the output, then those that only `filters` need.
    columns: Vec<usize>,
    point_reader: PointReader,
}

impl AnalysisScanExec {
    pub(super) fn new(
        function: AnalysisFunction,
        source: Arc<SeriesSource>,
        request: &ScanRequest,
    ) -> Result<Self> {
        use AnalysisColumn::{EndTime, EndValue, StartTime, StartValue};
        let (call_scan, filters) = (DatapointScanExec::new(source.clone(), request)?, request.get_filters());
        let filter_columns = filters.iter().flat_map(|filter| list_predicate_columns(filter, &source));
        let columns = request.get_projection().into_iter().chain(filter_columns).unique().collect_vec();
        let is_boundary_column = |index: &usize| match source.columns[*index].kind {
            ColumnKind::Analysis(column) => [StartTime, EndTime, StartValue, EndValue].contains(&column),
            _ => true,
        };
        let required_points = match function {
            _ if !request.context.options.pushdown => RequiredPoints::All,
            AnalysisFunction::Resample => RequiredPoints::GridNeighbours,
            AnalysisFunction::Summary if columns.iter().all(is_boundary_column) => {
                RequiredPoints::BoundaryNeighbours
            }
            _ => RequiredPoints::All,
        };
        let point_reader = PointReader {
            reader: call_scan.reader.clone(),
            cache: get_statement_cache(request.context),
            notices: source.query_properties.notices.clone(),
            required_points,
            limit_hint: request.limit_hint.filter(|_| filters.is_empty()),
        };
        Ok(Self { function, call_scan, filters, columns, point_reader })
    }

    /// Returns the calls that have rows, and a batch with the arguments of each.
    fn list_calls(&self, context: &ExecutionContext) -> Result<(Vec<Call>, RecordBatch)> {
        let (source, constraints) = (&self.call_scan.source, self.call_scan.build_constraints(context)?);
        let (mut calls, mut requests) = (Vec::new(), Vec::<SeriesRequest>::new());
        for request in constraints
            .list_named_series()
            .into_iter()
            .flat_map(|id| constraints.build_requests(SelectedSeries::from_id(id)))
        {
            if let Some(options) = parse_call_options(self.function, source, &request.arguments)? {
                calls.push(Call { id: request.id.clone(), options });
                requests.push(request);
            }
        }
        Ok((calls, build_request_rows(source, &requests)?))
    }

    fn evaluate_calls<E: Evaluator>(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        try_stream! {
            let (all_calls, arguments) = self.list_calls(&context)?;
            let schema = Arc::new(self.call_scan.source.build_schema().project(&self.columns)?);
            let filter = RowFilter::new(self.filters.clone(), &schema, &context.state)?;
            let output = (0..self.call_scan.output.len()).collect_vec();
            let (mut rows, mut call_indexes) = (Vec::<E::Row>::new(), Vec::new());
            let take_batch = |rows: &mut Vec<E::Row>, call_indexes: &mut Vec<u32>| -> Result<RecordBatch> {
                let batch = self.build_rows::<E>(&schema, rows, &arguments, std::mem::take(call_indexes))?;
                rows.clear();
                Ok(filter.filter_batch(batch)?.project(&output)?)
            };
            for (chunk_index, calls) in all_calls.chunks(MAX_CONCURRENT_CALLS).enumerate() {
                let mut curves = calls.iter().map(|call| Curve::<E>::new(&call.options)).collect_vec();
                let mut responses = pin!(self.point_reader.read_points(calls));
                while let Some(response) = responses.try_next().await.map_err(to_datafusion_error)? {
                    for (call_index, points) in response {
                        let curve = &mut curves[call_index];
                        for point_index in 0..points.as_ref().map_or(1, |points| points.timestamps.len()) {
                            if !curve.advance_segment(points.as_ref(), point_index) {
                                continue;
                            }
                            while let Some(row) = curve.compute_next_row() {
                                rows.push(row);
                                call_indexes.push((chunk_index * MAX_CONCURRENT_CALLS + call_index) as u32);
                                if rows.len() == BATCH_ROWS {
                                    yield take_batch(&mut rows, &mut call_indexes)?;
                                }
                            }
                        }
                    }
                    if !rows.is_empty() {
                        yield take_batch(&mut rows, &mut call_indexes)?;
                    }
                }
            }
        }
        .boxed()
    }

    fn build_rows<E: Evaluator>(
        &self,
        schema: &SchemaRef,
        rows: &[E::Row],
        arguments: &RecordBatch,
        call_indexes: Vec<u32>,
    ) -> Result<RecordBatch> {
        let call_indexes = UInt32Array::from(call_indexes);
        let columns = self.columns.iter().zip(schema.fields()).map(|(index, field)| {
            let ColumnKind::Analysis(column) = self.call_scan.source.columns[*index].kind else {
                return Ok(take(arguments.column(*index), &call_indexes, None)?);
            };
            Ok(arrow::compute::cast(&E::build_column(rows, column), field.data_type())?)
        });
        build_batch(schema.clone(), columns.collect::<Result<_>>()?, rows.len())
    }
}

impl RemoteScan for AnalysisScanExec {
    fn describe_scan(&self) -> Vec<String> {
        let DatapointScanExec { source, output, keys, .. } = &self.call_scan;
        let get_name = |index: usize| &source.columns[index].name;
        let column_names = format_list(output.iter().copied().map(get_name));
        let mut lines = vec![format!("CdfDatapoints: {} [{column_names}]", self.function.get_name())];
        let series = self.call_scan.build_static_constraints().unwrap_or_default().list_named_series();
        lines.extend((!series.is_empty()).then(|| format!("series: {}", format_list(&series))));
        let key_names = keys.iter().map(|key| get_name(key.subject));
        lines.extend((!keys.is_empty()).then(|| format!("looked up by: {}", format_list(key_names))));
        let inside = match self.point_reader.required_points {
            RequiredPoints::All => "all points inside it",
            _ => "all points inside it, or the neighbours of each time if the series is dense",
        };
        lines.push(format!("request: the point on each side of the range, and {inside}"));
        lines.extend(self.filters.iter().map(|filter| format!("local: {}", format_sql(filter))));
        lines
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        match self.function {
            AnalysisFunction::Resample => self.evaluate_calls::<ResampleEvaluator>(context),
            AnalysisFunction::Summary => self.evaluate_calls::<SummaryEvaluator>(context),
            AnalysisFunction::States => self.evaluate_calls::<StatesEvaluator>(context),
        }
    }

    fn validate_scan(&self) -> Result<()> {
        self.call_scan.validate_scan()
    }

    fn get_lookup_support(&self) -> LookupSupport {
        self.call_scan.get_lookup_support()
    }

    fn estimate_rows(&self) -> RowEstimate {
        self.call_scan.estimate_rows()
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        self.call_scan.get_read_statistics()
    }
}
