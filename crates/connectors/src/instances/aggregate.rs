//! Pushes aggregates down to CDF's aggregate index.
//!
//! ```text
//!   before:  Aggregate upper(site): avg(flow)      after:  Aggregate upper(site): sum(s) / sum(n)
//!              Scan Pump, on = true                          CdfAggregate Pump, on = true, by site: s, n
//! ```
//! CDF groups by the referenced columns and a local aggregate computes the final result, which covers
//! expressions as keys and COUNT(DISTINCT). A local filter prevents the pushdown, because CDF would
//! count rows that SQL rejects.

use std::sync::Arc;

use arrow::datatypes::DataType;
use cdfsql_cache::StatementCache;
use cdfsql_cdf::{AggregateRead, AggregateResult, Metric, ReadMetrics, Reader};
use cdfsql_planner::batch::BatchStream;
use cdfsql_planner::connector::{AggregateRequest, Pushdown, RemoteScan, ScanRequest};
use cdfsql_planner::explain::{format_list, format_request, format_sql};
use cdfsql_planner::expressions::{
    add_filter, as_cast, build_column, find_column_index, generate_unique_name, project_as,
};
use cdfsql_planner::final_aggregate::{
    AggregateInput, FinalAggregate, build_final_aggregate, classify_aggregate,
};
use cdfsql_planner::{ExecutionContext, ReadStatistics, build_scan_plan, execute_logical_plan};
use cdfsql_planner::{Notice, NoticeSink};
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::expr_fn::{count, max, min, sum};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union, cast, lit,
};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::column_filter::{FilterColumn, FilterValueType};
use super::columns::ViewTable;
use super::scan::InstanceScanExec;
use super::top_k::{CdfTopKExec, SortColumn, is_sortable};
use crate::metrics::{to_datafusion_error, to_read_statistics};
use crate::state::share_result;

pub(super) fn push_aggregate(
    table: Arc<ViewTable>,
    request: &AggregateRequest,
) -> Result<Pushdown<LogicalPlan>> {
    let pushdown =
        AggregatePushdown { table, input: request.input, disabled_reason: request.index_disabled_reason };
    match request.group_exprs {
        [] => pushdown.push_ungrouped(request.aggregate, request.aggregate_exprs),
        groups => pushdown.push_to_index(request.aggregate, groups, request.aggregate_exprs),
    }
}

struct AggregatePushdown<'a> {
    table: Arc<ViewTable>,
    input: ScanRequest<'a>,
    disabled_reason: Option<&'a str>,
}

impl AggregatePushdown<'_> {
    fn get_scan_schema(&self) -> &DFSchema {
        &self.input.scan.projected_schema
    }

    fn build_scan(&self) -> Result<InstanceScanExec> {
        InstanceScanExec::new(self.table.clone(), &self.input).inspect(InstanceScanExec::report_mistakes)
    }

    fn find_table_column(&self, expr: &Expr) -> Option<usize> {
        Some(self.input.get_projection()[find_column_index(expr, self.get_scan_schema())?])
    }

    fn find_filter_column(&self, expr: &Expr) -> Option<FilterColumn<'_>> {
        Some(FilterColumn::new(&self.table, self.find_table_column(expr)?))
    }

    /// Plans each MIN or MAX that the index cannot compute exactly as the first row of a sorted read.
    fn push_ungrouped(&self, aggregate: &Aggregate, calls: &[Expr]) -> Result<Pushdown<LogicalPlan>> {
        let to_sort_column = |call: &Expr| {
            let (argument, descending) = match classify_aggregate(call)? {
                AggregateInput::Min(argument) => (argument, false),
                AggregateInput::Max(argument) => (argument, true),
                _ => return None,
            };
            let target = self.find_filter_column(argument).filter(|target| is_sortable(*target))?;
            let in_index = matches!(
                target.kind,
                FilterValueType::Int32 | FilterValueType::Int64 | FilterValueType::Float64
            );
            (!in_index || self.disabled_reason.is_some()).then_some(SortColumn {
                column: self.find_table_column(argument)?,
                descending,
                nulls_first: false,
            })
        };
        let (sorted, indexed): (Vec<_>, Vec<_>) =
            (0..calls.len()).partition(|index| to_sort_column(&calls[*index]).is_some());
        if sorted.is_empty() {
            return self.push_to_index(aggregate, &[], calls);
        }
        let named = |index: &usize| calls[*index].clone().alias(aggregate.schema.field(*index).name());
        let mut reads = Vec::new();
        for order in sorted.iter().filter_map(|index| to_sort_column(&calls[*index])) {
            let scan = self.build_scan()?;
            let scan = scan.with_filters(
                vec![scan.build_column_expr(order.column).is_not_null()],
                self.input.context.state,
            );
            let top = CdfTopKExec::new(scan, vec![order], false, 1);
            reads.push(Arc::new(build_scan_plan(self.input.scan.projected_schema.clone(), Arc::new(top))));
        }
        let rows = match reads.len() {
            1 => reads.remove(0),
            _ => Arc::new(LogicalPlan::Union(Union {
                inputs: reads,
                schema: self.input.scan.projected_schema.clone(),
            })),
        };
        let mut plan = LogicalPlan::Aggregate(Aggregate::try_new(
            rows.clone(),
            Vec::new(),
            sorted.iter().map(named).collect(),
        )?);
        if !indexed.is_empty() {
            let rest = Aggregate::try_new(rows, Vec::new(), indexed.iter().map(named).collect())?;
            match self.push_to_index(
                &rest,
                &[],
                &indexed.iter().map(|index| calls[*index].clone()).collect_vec(),
            )? {
                Pushdown::Pushed(counted) => {
                    plan = LogicalPlanBuilder::from(plan).cross_join(counted)?.build()?
                }
                rejected => return Ok(rejected),
            }
        }
        let order: Vec<_> = sorted.into_iter().chain(indexed).collect();
        let columns = (0..order.len())
            .sorted_by_key(|position| order[*position])
            .map(|position| build_column(plan.schema(), position));
        let columns = columns.collect();
        project_as(plan, columns, &aggregate.schema).map(Pushdown::Pushed)
    }

    fn push_to_index(
        &self,
        aggregate: &Aggregate,
        groups: &[Expr],
        calls: &[Expr],
    ) -> Result<Pushdown<LogicalPlan>> {
        if let Some(reason) = self.disabled_reason {
            return Ok(Pushdown::Rejected(reason.to_owned()));
        }
        let scan = self.build_scan()?;
        let request = scan.build_request();
        if let Some((predicate, _)) = request.local.first() {
            return Ok(Pushdown::Rejected(format!("{} is checked here", format_sql(predicate))));
        }
        if request.read.keys.is_some() {
            return Ok(Pushdown::Rejected(
                "the filter has too many values for CDF's aggregate index".to_owned(),
            ));
        }
        let mut metrics = MetricList::default();
        let mut keys: Vec<_> = groups.iter().flat_map(Expr::column_refs).collect();
        let mut final_aggregates = Vec::new();
        for call in calls {
            let Some(input) = classify_aggregate(call).filter(|_| !call.is_volatile()) else {
                return Ok(Pushdown::Rejected(format!("CDF does not compute {}", format_sql(call))));
            };
            final_aggregates.push(match (self.plan_metric(input, &mut metrics), input) {
                (Some(finish), _) => finish,
                (None, AggregateInput::Min(_) | AggregateInput::Max(_) | AggregateInput::DistinctValues) => {
                    keys.extend(call.column_refs());
                    FinalAggregate::Unchanged(call.clone())
                }
                _ => {
                    return Ok(Pushdown::Rejected(format!(
                        "CDF counts plain columns and adds up plain numeric ones, unlike {}",
                        format_sql(call)
                    )));
                }
            });
        }
        let keys: Vec<_> = keys.into_iter().sorted().dedup().cloned().map(Expr::Column).collect();
        let targets: Vec<_> = keys.iter().filter_map(|key| self.find_filter_column(key)).collect();
        if groups.iter().any(Expr::is_volatile)
            || targets.iter().any(|target| {
                target.kind == FilterValueType::ExternalId
                    || target.field == cdfsql_cdf::InstanceField::Identity
            })
        {
            return Ok(Pushdown::Rejected("there would be about as many groups as rows".to_owned()));
        }
        // Without keys CDF returns one row even for empty input. A constant grouping key or a constant
        // argument, as in max(1), would be evaluated on that row.
        let has_unchanged_call =
            final_aggregates.iter().any(|call| matches!(call, FinalAggregate::Unchanged(_)));
        let evaluates_constants = keys.is_empty() && (!groups.is_empty() || has_unchanged_call);
        let mut partial_filters = Vec::new();
        if metrics.0.is_empty() || evaluates_constants {
            let row_count = metrics.add_metric(Metric::CountRows, count(lit(1_i64)));
            partial_filters.extend(evaluates_constants.then(|| row_count.gt(lit(0_i64))));
        }
        let read = AggregateRead {
            source: request.read.source,
            filter: request.read.filter,
            group_by: targets.iter().map(|target| target.column.read).collect(),
            metrics: metrics.0.iter().map(|(metric, ..)| *metric).collect(),
        };
        if let Some(reason) = read.find_unsupported_reason() {
            return Ok(Pushdown::Rejected(reason));
        }
        let cache = scan.cache.clone();
        let (read_metrics, reader) = (scan.metrics.clone(), scan.reader.clone());
        let rows = Arc::new(build_scan_plan(self.input.scan.projected_schema.clone(), Arc::new(scan)));
        let local_calls = metrics.0.into_iter().map(|(_, call, name)| call.alias(name)).collect();
        let title = format!(
            "CdfAggregate: {}{}",
            self.table.get_name(),
            if keys.is_empty() {
                String::new()
            } else {
                format!(" by {}", format_list(targets.iter().map(|t| &t.column.info.name)))
            }
        );
        let fallback = LogicalPlan::Aggregate(Aggregate::try_new(rows, keys, local_calls)?);
        let partials = build_scan_plan(
            fallback.schema().clone(),
            Arc::new(CdfAggregateExec {
                title,
                cache,
                read,
                fallback,
                metrics: read_metrics,
                reader,
                notices: self.input.context.options.notices.clone(),
            }),
        );
        build_final_aggregate(
            aggregate,
            add_filter(partials, partial_filters)?,
            groups.to_vec(),
            final_aggregates,
        )
        .map(Pushdown::Pushed)
    }

    fn plan_metric(&self, input: AggregateInput, metrics: &mut MetricList) -> Option<FinalAggregate> {
        let mut add = |argument: &Expr,
                       metric: fn(cdfsql_cdf::InstanceField) -> Metric,
                       call: &dyn Fn(Expr) -> Expr| {
            let target = self.find_filter_column(argument)?;
            Some(metrics.add_metric(metric(target.field), call(argument.clone())))
        };
        // Integers are added as decimals, which cannot wrap around when the fallback meets large ones.
        let exact_sum = |column: Expr| match column.get_type(self.get_scan_schema()) {
            Ok(DataType::Int64) => sum(cast(column, DataType::Decimal128(38, 0))),
            _ => sum(column),
        };
        let number = |argument| {
            let argument = self.unwrap_integer_casts(argument);
            let target = self.find_filter_column(argument)?;
            (!target.is_list
                && matches!(
                    target.kind,
                    FilterValueType::Int32 | FilterValueType::Int64 | FilterValueType::Float64
                ))
            .then_some(argument)
        };
        Some(match input {
            AggregateInput::Count(argument) if self.find_filter_column(argument)?.column.info.nullable => {
                FinalAggregate::Count(add(argument, Metric::Count, &count)?)
            }
            AggregateInput::RowCount | AggregateInput::Count(_) => {
                FinalAggregate::Count(metrics.add_metric(Metric::CountRows, count(lit(1_i64))))
            }
            AggregateInput::Sum(argument) => {
                FinalAggregate::Sum(add(number(argument)?, Metric::Sum, &exact_sum)?)
            }
            AggregateInput::Min(argument) => FinalAggregate::Min(add(number(argument)?, Metric::Min, &min)?),
            AggregateInput::Max(argument) => FinalAggregate::Max(add(number(argument)?, Metric::Max, &max)?),
            // A decimal average is rounded in its own way.
            AggregateInput::Average(argument)
                if argument.get_type(self.get_scan_schema()).ok()? == DataType::Float64 =>
            {
                let column = number(argument)?;
                FinalAggregate::Average {
                    sum: add(column, Metric::Sum, &exact_sum)?,
                    count: add(column, Metric::Count, &count)?,
                }
            }
            AggregateInput::Average(_) | AggregateInput::DistinctValues => return None,
        })
    }

    /// Strips casts of an integer column that are exact over the range in which the index is used.
    fn unwrap_integer_casts<'e>(&self, expr: &'e Expr) -> &'e Expr {
        let can_represent_int64 = |to: &DataType| match to {
            DataType::Decimal128(precision, scale) => {
                *scale >= 0 && i16::from(*precision) - i16::from(*scale) >= 19
            }
            other => matches!(other, DataType::Int64 | DataType::Float64),
        };
        match as_cast(expr) {
            Some((inner, to))
                if can_represent_int64(to)
                    && inner.get_type(self.get_scan_schema()).is_ok_and(|from| from == DataType::Int64) =>
            {
                self.unwrap_integer_casts(inner)
            }
            _ => expr,
        }
    }
}

/// Each of CDF's metrics, with the call that gives the same from rows and the name of its column.
#[derive(Default)]
struct MetricList(Vec<(Metric, Expr, String)>);

impl MetricList {
    fn add_metric(&mut self, metric: Metric, call: Expr) -> Expr {
        let existing_name = self.0.iter().find(|(other, ..)| *other == metric).map(|(.., name)| name.clone());
        let name = existing_name.unwrap_or_else(|| {
            let name = generate_unique_name("part");
            self.0.push((metric, call, name.clone()));
            name
        });
        Expr::Column(datafusion::common::Column::new_unqualified(name))
    }
}

struct CdfAggregateExec {
    title: String,
    read: AggregateRead,
    /// Computes the same groups from a scan. Runs if the index cannot return an exact result.
    fallback: LogicalPlan,
    metrics: ReadMetrics,
    reader: Reader,
    cache: Option<StatementCache>,
    notices: NoticeSink,
}

impl RemoteScan for CdfAggregateExec {
    fn describe_scan(&self) -> Vec<String> {
        vec![
            self.title.clone(),
            format_request("/models/instances/aggregate", self.read.build_request_body()),
            "scans the needed columns instead if the index cannot give the exact answer".to_owned(),
        ]
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        Some(to_read_statistics(&self.metrics))
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        futures::stream::once(async move {
            let (reader, read) = (self.reader.clone(), self.read.clone());
            let result = async move { reader.read_aggregates(read).await };
            let measure_bytes = |result: &AggregateResult| match result {
                AggregateResult::Groups(groups) => groups.get_array_memory_size(),
                _ => 0,
            };
            let stale_reason =
                match share_result(self.cache.as_ref(), &self.reader, &self.read, result, measure_bytes)
                    .await
                    .map_err(to_datafusion_error)?
                {
                    AggregateResult::Groups(groups) => return Ok(futures::stream::iter([Ok(groups)]).boxed()),
                    AggregateResult::Inexact => None,
                    AggregateResult::PossiblyStale(reason) => Some(reason),
                };
            let mut batches = execute_logical_plan(self.fallback.clone(), context).fuse();
            // If the scan fails too, as it does with wrong credentials, its error is all that matters.
            let first_batch = batches.try_next().await?;
            if let Some(reason) = stale_reason {
                self.notices.push(
                    Notice::new(format!(
                        "the aggregate is computed from rows, because CDF's index may be stale: {reason}"
                    ))
                    .with_hint("SET max_staleness = '15m' uses the index without this check"),
                );
            }
            Result::<_>::Ok(futures::stream::iter(first_batch.map(Ok)).chain(batches).boxed())
        })
        .try_flatten()
        .boxed()
    }
}
