//! The range join, for conditions such as `t BETWEEN start AND end`.
//!
//! A hash join compares all pairs of rows with equal keys. This one indexes the buffered side by its keys and its
//! interval, where a point is an interval too, and checks the whole condition only for the pairs that overlap.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array, new_null_array};
use arrow::compute::{cast, concat_batches, filter_record_batch, take_arrays};
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef};
use arrow::row::{RowConverter, Rows, SortField};
use async_stream::try_stream;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::common::{DFSchema, JoinSide, JoinType, Result};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExprRef;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::conditions::{JoinSpec, RangeCondition};
use super::input::BufferedInput;
use super::interval_index::{IntervalIndex, RowInterval};
use crate::batch::{BatchStream, build_batch};
use crate::execution::OperatorContext;
use crate::expressions::evaluate_to_array;

/// With fewer buffered rows than this for each key, comparing all pairs is as fast.
const MIN_ROWS_PER_KEY: usize = 8;
const PAIRS_PER_BATCH: usize = 8_192;

/// The compiled keys and interval of one input.
struct SideExprs {
    keys: Vec<PhysicalExprRef>,
    bounds: [PhysicalExprRef; 2],
}

impl SideExprs {
    /// Returns the keys of all rows, if the join has any, and the intervals of those without a NULL bound.
    fn evaluate_batch(&self, batch: &RecordBatch) -> Result<(Option<Rows>, Vec<RowInterval>)> {
        let keys: Vec<ArrayRef> = self
            .keys
            .iter()
            .map(|key| Ok(normalize_floats(&evaluate_to_array(key, batch)?)))
            .collect::<Result<_>>()?;
        let fields = keys.iter().map(|key| SortField::new(key.data_type().clone())).collect();
        let keys =
            (!keys.is_empty()).then(|| RowConverter::new(fields)?.convert_columns(&keys)).transpose()?;
        let evaluate_bound =
            |bound| -> Result<ArrayRef> { Ok(cast(&evaluate_to_array(bound, batch)?, &DataType::Int64)?) };
        let (starts, ends) = (evaluate_bound(&self.bounds[0])?, evaluate_bound(&self.bounds[1])?);
        let bounds = starts.as_primitive::<Int64Type>().iter().zip(ends.as_primitive::<Int64Type>());
        let intervals = bounds
            .zip(0..)
            .filter_map(|((start, end), row)| Some(RowInterval { start: start?, end: end?, row }));
        Ok((keys, intervals.collect()))
    }
}

fn get_key(keys: Option<&Rows>, interval: RowInterval) -> &[u8] {
    keys.map_or(&[], |keys| keys.row(interval.row as usize).data())
}

pub(super) struct RangeJoin {
    join_type: JoinType,
    buffered_side: JoinSide,
    buffered: RecordBatch,
    indexes: HashMap<Box<[u8]>, IntervalIndex>,
    streamed_exprs: SideExprs,
    /// The whole condition, over `pair_schema`.
    condition: PhysicalExprRef,
    /// The left input's columns, then the right one's.
    pair_schema: SchemaRef,
}

impl RangeJoin {
    /// Indexes the input on `buffered_side`, which must be finished. Returns `None` if another algorithm is better.
    pub(super) fn try_new(
        spec: &JoinSpec,
        [left, right]: [&BufferedInput; 2],
        buffered_side: JoinSide,
        context: &OperatorContext,
    ) -> Result<Option<Self>> {
        let is_left = buffered_side == JoinSide::Left;
        let input = if is_left { left } else { right };
        let is_supported =
            !spec.null_aware && !matches!(spec.join_type, JoinType::LeftMark | JoinType::RightMark);
        let (Some(RangeCondition { left: left_bounds, right: right_bounds }), Ok(columns), true) = (
            &spec.range,
            left.schema.join(&right.schema),
            is_supported && input.row_count() >= MIN_ROWS_PER_KEY,
        ) else {
            return Ok(None);
        };
        let _timer = context.metrics.compute_time.timer();
        let compile = |expr: &Expr, schema: &DFSchema| {
            context.execution.state.create_physical_expr(expr.clone(), schema)
        };
        let compile_side =
            |keys: Vec<&Expr>, [start, end]: &[Expr; 2], schema: &DFSchema| -> Result<SideExprs> {
                let keys = keys.into_iter().map(|key| compile(key, schema)).try_collect()?;
                Ok(SideExprs { keys, bounds: [compile(start, schema)?, compile(end, schema)?] })
            };
        let left_exprs =
            compile_side(spec.on.iter().map(|(key, _)| key).collect(), left_bounds, &left.schema)?;
        let right_exprs =
            compile_side(spec.on.iter().map(|(_, key)| key).collect(), right_bounds, &right.schema)?;
        let (buffered_exprs, streamed_exprs) =
            if is_left { (left_exprs, right_exprs) } else { (right_exprs, left_exprs) };

        let buffered = concat_batches(input.schema.inner(), input.batches())?;
        let (keys, intervals) = buffered_exprs.evaluate_batch(&buffered)?;
        let groups = intervals.into_iter().into_group_map_by(|interval| get_key(keys.as_ref(), *interval));
        if groups.len() * MIN_ROWS_PER_KEY > buffered.num_rows() {
            return Ok(None);
        }
        let fields = columns.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        Ok(Some(Self {
            join_type: spec.join_type,
            buffered_side,
            indexes: groups
                .into_iter()
                .map(|(key, intervals)| (key.into(), IntervalIndex::new(intervals)))
                .collect(),
            buffered,
            streamed_exprs,
            condition: compile(
                &spec.conditions.iter().cloned().reduce(Expr::and).unwrap_or_default(),
                &columns,
            )?,
            pair_schema: Arc::new(Schema::new(fields.collect_vec())),
        }))
    }

    /// Returns the joined rows. `buffered` is kept only for its memory reservation.
    pub(super) fn join_stream(
        self,
        buffered: BufferedInput,
        streamed: BufferedInput,
        context: &OperatorContext,
    ) -> BatchStream {
        let (mut streamed, compute_time) = (streamed.into_stream(), context.metrics.compute_time.clone());
        try_stream! {
            let _reservation = buffered.into_reservation();
            let mut is_buffered_matched = vec![false; self.buffered.num_rows()];
            while let Some(batch) = streamed.try_next().await? {
                let (keys, intervals) = self.streamed_exprs.evaluate_batch(&batch)?;
                let mut intervals = intervals.into_iter().peekable();
                let mut is_matched = vec![false; batch.num_rows()];
                while intervals.peek().is_some() {
                    let timer = compute_time.timer();
                    let candidates = self.find_candidates(keys.as_ref(), &mut intervals);
                    let pairs = self.filter_candidates(&batch, candidates, [&mut is_buffered_matched, &mut is_matched])?;
                    timer.done();
                    if let Some(pairs) = pairs {
                        yield pairs;
                    }
                    tokio::task::coop::consume_budget().await;
                }
                if let Some(rows) = self.build_single_rows(&batch, is_matched, self.buffered_side.negate())? {
                    yield rows;
                }
            }
            if let Some(rows) = self.build_single_rows(&self.buffered, is_buffered_matched, self.buffered_side)? {
                yield rows;
            }
        }
        .boxed()
    }

    /// Returns about one batch of overlapping pairs, as rows of the buffered side and rows of the streamed one.
    fn find_candidates(
        &self,
        keys: Option<&Rows>,
        intervals: &mut impl Iterator<Item = RowInterval>,
    ) -> [UInt64Array; 2] {
        let (mut buffered_rows, mut streamed_rows) = (Vec::new(), Vec::new());
        while buffered_rows.len() < PAIRS_PER_BATCH
            && let Some(interval) = intervals.next()
        {
            if let Some(index) = self.indexes.get(get_key(keys, interval)) {
                index.collect_overlapping_rows(interval, &mut buffered_rows);
                streamed_rows.resize(buffered_rows.len(), interval.row);
            }
        }
        [buffered_rows.into(), streamed_rows.into()]
    }

    /// Marks the rows of the `candidates` that satisfy the condition. Returns those pairs if they are output.
    fn filter_candidates(
        &self,
        streamed: &RecordBatch,
        candidates: [UInt64Array; 2],
        is_matched: [&mut Vec<bool>; 2],
    ) -> Result<Option<RecordBatch>> {
        let mut sides = [
            take_arrays(self.buffered.columns(), &candidates[0], None)?,
            take_arrays(streamed.columns(), &candidates[1], None)?,
        ];
        if self.buffered_side == JoinSide::Right {
            sides.reverse();
        }
        let pairs = build_batch(self.pair_schema.clone(), sides.concat(), candidates[0].len())?;
        let mask = cast(&evaluate_to_array(&self.condition, &pairs)?, &DataType::Boolean)?;
        for (rows, is_matched) in candidates.iter().zip(is_matched) {
            for (row, is_match) in rows.values().iter().zip(mask.as_boolean()) {
                is_matched[*row as usize] |= is_match == Some(true);
            }
        }
        let has_pairs =
            matches!(self.join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full);
        Ok(has_pairs.then(|| filter_record_batch(&pairs, mask.as_boolean())).transpose()?)
    }

    /// Returns the rows of `side` that the join outputs without a row of the other side.
    fn build_single_rows(
        &self,
        rows: &RecordBatch,
        is_matched: Vec<bool>,
        side: JoinSide,
    ) -> Result<Option<RecordBatch>> {
        let is_matched = BooleanArray::from(is_matched);
        let filter_unmatched = || filter_record_batch(rows, &arrow::compute::not(&is_matched)?);
        let is_left = side == JoinSide::Left;
        Ok(Some(match if is_left { self.join_type } else { self.join_type.swap() } {
            JoinType::LeftSemi => filter_record_batch(rows, &is_matched)?,
            JoinType::LeftAnti => filter_unmatched()?,
            JoinType::Left | JoinType::Full => {
                let (rows, fields) = (filter_unmatched()?, self.pair_schema.fields());
                let mut columns = fields
                    .iter()
                    .map(|field| new_null_array(field.data_type(), rows.num_rows()))
                    .collect_vec();
                let start = if is_left { 0 } else { fields.len() - rows.num_columns() };
                columns[start..start + rows.num_columns()].clone_from_slice(rows.columns());
                build_batch(self.pair_schema.clone(), columns, rows.num_rows())?
            }
            _ => return Ok(None),
        }))
    }
}
