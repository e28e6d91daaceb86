//! Computes the preimage of a comparison: the exact interval of stored values that satisfy it.
//!
//! A source stores integers, dates and times as whole numbers, but comparisons arrive as `CAST(n AS DOUBLE) > 1.5`,
//! `t <= '… .0005'` or `date_trunc('month', t) = …`. Instead of a rounding rule for each form, any expression
//! that never decreases is evaluated by DataFusion itself in a binary search, so the two cannot disagree.

use std::ops::{Range, RangeInclusive};

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use itertools::Itertools;

use crate::expressions::find_column_index;
use crate::monotonic::{MonotonicColumn, find_monotonic_column};
use crate::predicate_search::PredicateSearch;
use crate::time_shift::{DAY_MS, HOUR_MS, MINUTE_MS, MODERN_ZONES_MS};

/// 1700 to 2250: inside what nanosecond times can hold, so that no probe of the search overflows.
const SEARCHED_DAYS: RangeInclusive<i64> = -98_615..=102_268;
/// No clock has gone back by this much since 1980.
const MAX_CLOCK_CHANGE_MS: i64 = 12 * HOUR_MS;

/// The stored values from `start` up to but not including `end`: milliseconds for times, days for dates.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub start: i128,
    pub end: i128,
}

/// The one column that `subject op value` constrains, and the values for which it holds.
pub fn compute_preimage(
    subject: &Expr,
    op: Operator,
    value: &ScalarValue,
    schema: &DFSchema,
    state: &SessionState,
) -> Option<(usize, Interval)> {
    let (column, (at_least, above)) = match find_column_index(subject, schema).zip(compute_thresholds(value))
    {
        Some(direct) => direct,
        None => {
            let column = find_monotonic_column(subject, schema, state)?;
            let is_timestamp = matches!(schema.field(column.index).data_type(), DataType::Timestamp(..));
            let find_threshold = |op| match search_transitions(subject, op, value, column, schema, state)?[..]
            {
                [micros] if is_timestamp => Some(i128::from((micros + 999).div_euclid(1_000))),
                [threshold] => Some(i128::from(threshold)),
                _ => None,
            };
            (column.index, (find_threshold(Operator::GtEq)?, find_threshold(Operator::Gt)?))
        }
    };
    let (start, end) = match op {
        Operator::Eq => (at_least, above),
        Operator::Lt => (i128::MIN, at_least),
        Operator::LtEq => (i128::MIN, above),
        Operator::Gt => (above, i128::MAX),
        Operator::GtEq => (at_least, i128::MAX),
        _ => return None,
    };
    Some((column, Interval { start, end }))
}

/// Returns the union of `ranges` as sorted, disjoint ranges.
pub fn merge_ranges(ranges: Vec<Range<i64>>) -> Vec<Range<i64>> {
    let merge_adjacent = |a: Range<i64>, b: Range<i64>| {
        if b.start <= a.end { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) }
    };
    ranges.into_iter().sorted_by_key(|range| range.start).coalesce(merge_adjacent).collect()
}

/// The first stored value that is at least `value`, and the first that is above it.
pub fn compute_thresholds(value: &ScalarValue) -> Option<(i128, i128)> {
    let (amount, per_stored) = match value {
        ScalarValue::Int64(Some(number)) => (*number, 1),
        ScalarValue::Date32(Some(days)) => (i64::from(*days), 1),
        ScalarValue::TimestampMicrosecond(Some(micros), _) => (*micros, 1_000),
        _ => return None,
    };
    let floor = i128::from(amount.div_euclid(per_stored));
    Some((floor + i128::from(amount.rem_euclid(per_stored) != 0), floor + 1))
}

/// Returns the values of `column` at which `subject op value` becomes true, false, true and so on, for `>` or `>=`.
/// There are several only within a repeated local hour. A timestamp is in microseconds.
pub(crate) fn search_transitions(
    subject: &Expr,
    op: Operator,
    value: &ScalarValue,
    column: MonotonicColumn,
    schema: &DFSchema,
    state: &SessionState,
) -> Option<Vec<i64>> {
    let field = schema.field(column.index);
    let (first, last) = match field.data_type() {
        DataType::Int64 => (i64::MIN, i64::MAX),
        DataType::Date32 => SEARCHED_DAYS.into_inner(),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            (SEARCHED_DAYS.start() * DAY_MS * 1_000, SEARCHED_DAYS.end() * DAY_MS * 1_000)
        }
        _ => return None,
    };
    let search = PredicateSearch::new(binary_expr(subject.clone(), op, lit(value.clone())), field, state)?;
    // A threshold outside the searched values is unknown, not infinite.
    (search.evaluate_at([Some(first), Some(last)])? == [false, true]).then_some(())?;
    let transitions = search.find_transitions(&[first, last])?;
    if !column.follows_local_clock || !matches!(field.data_type(), DataType::Timestamp(..)) {
        return Some(transitions);
    }
    // The subject is still monotonic within each minute, so both ends of the nearby minutes show all transitions.
    let found_ms =
        Some(transitions.first()? / 1_000).filter(|found_ms| *found_ms > MODERN_ZONES_MS + DAY_MS)?;
    let minutes = (found_ms - MAX_CLOCK_CHANGE_MS) / MINUTE_MS..=(found_ms + MAX_CLOCK_CHANGE_MS) / MINUTE_MS;
    let nearby = minutes.map(|minute| minute * MINUTE_MS * 1_000).flat_map(|start| [start - 1, start]);
    let samples: Vec<_> = [first].into_iter().chain(nearby).chain([last]).collect();
    search.find_transitions(&samples).filter(|_| samples.is_sorted())
}
