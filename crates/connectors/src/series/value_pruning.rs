//! Narrows raw reads to the buckets whose minimum and maximum allow a predicate on `value` to be true.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use cdfsql_cdf::{
    Aggregate, DAY_MS, DatapointBatch, HOUR_MS, MINUTE_MS, PointValues, ReadMode, SECOND_MS, SeriesRead,
};
use cdfsql_planner::expressions::{
    RowFilter, as_comparison, as_function_call, find_column_index, substitute_columns,
};
use cdfsql_planner::preimage::merge_ranges;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, col, lit};
use futures::TryStreamExt;
use itertools::{Itertools, izip};

use super::datapoint_reader::{DatapointReader, PlannedRead};
use super::linear::LinearOperation;
use super::tables::{ColumnKind, SeriesSource};
use crate::metrics::to_datafusion_error;

/// A shorter range has too few points to justify a round trip.
const MIN_PRUNED_RANGE_MS: i64 = 6 * HOUR_MS;
/// The first level is the finest that has at most this many buckets in all.
const MAX_FIRST_LEVEL_BUCKETS: i64 = 2_000;
/// A bucket is subdivided only if its parts average this many points, since a bucket costs as much as ten.
const MIN_POINTS_PER_BUCKET: f64 = 100.0;
const MAX_ALTERNATIVES: usize = 100;

struct Level {
    granularity: &'static str,
    step_ms: i64,
    /// The candidates of the level before are subdivided only if they have this many points in all.
    min_points: f64,
}

const LEVELS: [Level; 4] = [
    Level { granularity: "1d", step_ms: DAY_MS, min_points: 0.0 },
    Level { granularity: "1h", step_ms: HOUR_MS, min_points: 0.0 },
    Level { granularity: "5m", step_ms: 5 * MINUTE_MS, min_points: 100_000.0 },
    Level { granularity: "30s", step_ms: 30 * SECOND_MS, min_points: 100_000.0 },
];

/// Returns a predicate on the columns `min` and `max` that is true for each bucket that can hold a match.
pub(super) fn build_bucket_test(
    predicates: &[&Expr],
    source: &SeriesSource,
    schema: &DFSchema,
) -> Option<Expr> {
    let build_test = |predicate: &Expr| match predicate {
        Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
            build_bucket_test(&split_binary(predicate, Operator::And), source, schema)
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => build_any_test(
            split_binary(predicate, Operator::Or).into_iter().cloned().collect(),
            source,
            schema,
        ),
        Expr::InList(list) if !list.negated => build_any_test(
            list.list.iter().map(|item| list.expr.as_ref().clone().eq(item.clone())).collect(),
            source,
            schema,
        ),
        _ => build_comparison_test(predicate, source, schema),
    };
    predicates.iter().copied().filter_map(build_test).tree_reduce(Expr::and)
}

fn build_any_test(branches: Vec<Expr>, source: &SeriesSource, schema: &DFSchema) -> Option<Expr> {
    (branches.len() <= MAX_ALTERNATIVES).then_some(())?;
    let tests = branches.iter().map(|branch| build_bucket_test(&[branch], source, schema));
    tests.collect::<Option<Vec<_>>>()?.into_iter().tree_reduce(Expr::or)
}

/// A linear function of the value has its extremes at the bucket's, and so has its absolute value its maximum.
fn build_comparison_test(predicate: &Expr, source: &SeriesSource, schema: &DFSchema) -> Option<Expr> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let (subject, op, value) = as_comparison(predicate)?;
    let mut operand = match (as_function_call(subject, &["abs"]), op) {
        (Some([operand]), Gt | GtEq) => operand,
        _ => subject,
    };
    while let Some(operation) = LinearOperation::from_expr(operand) {
        operand = operation.operand;
    }
    (source.columns[find_column_index(operand, schema)?].kind == ColumnKind::Value).then_some(())?;
    let test_extremes = |op| {
        let test = |name| {
            Some(binary_expr(
                substitute_columns(subject, schema, |_| col(name)).ok()?,
                op,
                lit(value.clone()),
            ))
        };
        Some(test("min")?.or(test("max")?))
    };
    match op {
        Eq => Some(test_extremes(GtEq)?.and(test_extremes(LtEq)?)),
        Gt | GtEq | Lt | LtEq | NotEq => test_extremes(op),
        _ => None,
    }
}

/// What is known of the ranges of one read that can hold a match.
#[derive(Clone, Default)]
struct Candidates {
    /// The ranges to test at the next level.
    untested: Vec<Range<i64>>,
    selected: Vec<Range<i64>>,
}

pub(super) struct ValuePruner<'a> {
    reader: DatapointReader<'a>,
    schema: SchemaRef,
    test: RowFilter,
    /// The points in the untested ranges, and in the selected ones. Infinite if some were not counted.
    untested_points: f64,
    selected_points: f64,
}

impl<'a> ValuePruner<'a> {
    pub(super) fn new(reader: DatapointReader<'a>, bucket_test: Expr, state: &SessionState) -> Result<Self> {
        let schema = Arc::new(Schema::new(
            ["min", "max"].map(|name| Field::new(name, DataType::Float64, true)).to_vec(),
        ));
        let test = RowFilter::new(vec![bucket_test.is_not_false()], &schema, state)?;
        Ok(Self { reader, schema, test, untested_points: f64::INFINITY, selected_points: 0.0 })
    }

    /// Returns the reads that remain of `planned`, in order, and an estimate of their points.
    pub(super) async fn prune_reads(mut self, planned: Vec<PlannedRead>) -> Result<(Vec<PlannedRead>, f64)> {
        let mut candidates = planned.iter().map(|planned| self.split_read(&planned.read)).collect_vec();
        let length_ms: i64 =
            candidates.iter().flat_map(|read| &read.untested).map(|range| range.end - range.start).sum();
        let first_level =
            LEVELS[..3].iter().rposition(|level| length_ms / level.step_ms <= MAX_FIRST_LEVEL_BUCKETS);
        for (index, level) in LEVELS.iter().enumerate().skip(first_level.unwrap_or(0)) {
            if self.untested_points <= level.min_points {
                break;
            }
            self.test_level(index, &planned, &mut candidates).await?;
        }
        let mut pruned = Vec::new();
        for (PlannedRead { read, mapping }, Candidates { untested, selected }) in
            planned.into_iter().zip(candidates)
        {
            let ranges = merge_ranges([untested, selected].concat()).into_iter();
            pruned.extend(ranges.map(|Range { start, end }| PlannedRead {
                read: SeriesRead { start, end, ..read.clone() },
                mapping,
            }));
        }
        Ok((pruned, self.selected_points + self.untested_points))
    }

    /// CDF's aggregates lack Bad points, and may lack the newest ones.
    fn split_read(&mut self, read: &SeriesRead) -> Candidates {
        let split_point = self.reader.reader.get_aggregated_until_ms().min(read.end);
        let is_raw = read.mode == ReadMode::Raw { first: None };
        if !is_raw || read.options.include_bad || split_point - read.start < MIN_PRUNED_RANGE_MS {
            self.selected_points = f64::INFINITY;
            return Candidates { untested: Vec::new(), selected: Vec::from_iter(Some(read.start..read.end)) };
        }
        Candidates {
            untested: Vec::from_iter(Some(read.start..split_point)),
            selected: Vec::from_iter((split_point < read.end).then_some(split_point..read.end)),
        }
    }

    async fn test_level(
        &mut self,
        level: usize,
        planned: &[PlannedRead],
        candidates: &mut [Candidates],
    ) -> Result<()> {
        let granularity = LEVELS[level].granularity.parse().map_err(to_datafusion_error)?;
        let names = vec![Aggregate::Count, Aggregate::Min, Aggregate::Max];
        let mode = ReadMode::Aggregates { names, granularity, time_zone: None };
        let mut ranges = Vec::new();
        for (index, read_candidates) in candidates.iter_mut().enumerate() {
            ranges.extend(
                merge_ranges(std::mem::take(&mut read_candidates.untested))
                    .into_iter()
                    .map(|range| (index, range)),
            );
        }
        let to_read = |(index, range): &(usize, Range<i64>)| SeriesRead {
            start: range.start,
            end: range.end,
            mode: mode.clone(),
            ..planned[*index].read.clone()
        };
        let mut responses = self.reader.stream_points(ranges.iter().map(to_read).enumerate().collect(), None);
        let mut is_tested = vec![false; ranges.len()];
        self.untested_points = 0.0;
        loop {
            match responses.try_next().await {
                Ok(Some(batches)) => {
                    for batch in batches.iter().filter(|batch| !batch.timestamps.is_empty()) {
                        let (index, range) = &ranges[batch.read_index];
                        is_tested[batch.read_index] = true;
                        self.test_buckets(level, batch, range, &mut candidates[*index])?;
                    }
                }
                Ok(None) => break,
                Err(error) if error.is_rejection() => {
                    is_tested.fill(false);
                    break;
                }
                Err(error) => return Err(to_datafusion_error(error)),
            }
        }
        // A state series has values but no such aggregates, so a range without buckets can still hold points.
        for ((index, range), _) in ranges.into_iter().zip(is_tested).filter(|(_, is_tested)| !is_tested) {
            candidates[index].selected.push(range);
            self.selected_points = f64::INFINITY;
        }
        Ok(())
    }

    fn test_buckets(
        &mut self,
        level: usize,
        batch: &DatapointBatch,
        within: &Range<i64>,
        candidates: &mut Candidates,
    ) -> Result<()> {
        let PointValues::Aggregates(columns) = &batch.values else { return Ok(()) };
        let extremes = columns[1..].iter().map(|column| Arc::new(column.clone()) as ArrayRef).collect();
        let can_match = self.test.evaluate_rows(&RecordBatch::try_new(self.schema.clone(), extremes)?)?;
        let step_ms = LEVELS[level].step_ms;
        let min_subdivided_points = LEVELS
            .get(level + 1)
            .map_or(f64::INFINITY, |next| MIN_POINTS_PER_BUCKET * (step_ms / next.step_ms) as f64);
        for (micros, count, can_match) in izip!(batch.timestamps.values(), &columns[0], can_match) {
            let range = (micros / 1_000).max(within.start)..(micros / 1_000 + step_ms).min(within.end);
            let count = count.unwrap_or(0.0);
            let (ranges, points) = match count >= min_subdivided_points {
                true => (&mut candidates.untested, &mut self.untested_points),
                false => (&mut candidates.selected, &mut self.selected_points),
            };
            if can_match && !range.is_empty() {
                *points += count;
                match ranges.last_mut() {
                    Some(last) if last.end == range.start => last.end = range.end,
                    _ => ranges.push(range),
                }
            }
        }
        Ok(())
    }
}
