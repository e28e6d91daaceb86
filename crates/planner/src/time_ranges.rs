//! Rewrites predicates on functions of a timestamp as the ranges that they stand for.
//!
//! ```text
//!   before:  year(t) = 2025 AND month(t) = 3       after:  t >= '2025-03-01' AND t < '2025-04-01'
//! ```
//! A comparison of a monotonic function is solved by a binary search. Any other predicate on calendar fields is
//! evaluated once for each calendar unit in the range that remains.

use std::ops::Range;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};
use itertools::{Itertools, iproduct};

use crate::expressions::{
    as_cast, as_comparison, as_function_call, as_literal, as_string, build_column, find_column_index,
};
use crate::monotonic::{MonotonicColumn, find_monotonic_column};
use crate::predicate_search::PredicateSearch;
use crate::preimage::{merge_ranges, search_transitions};
use crate::time_shift::{DAY_MS, HOUR_MS, MINUTE_MS, MODERN_ZONES_MS, as_time_shift};

/// A predicate with more ranges or alternatives than this is not converted.
const MAX_RANGES: usize = 100;
/// Ranges that do not replace their predicate are added only if they are this few.
const MAX_IMPLIED_RANGES: usize = 4;
/// Enough for each day of 200 years.
const MAX_SAMPLES: i64 = 100_000;
const SAMPLES_PER_BATCH: usize = 2_048;
/// 1900 to 2100, in microseconds. An unbounded predicate is sampled only here.
const SAMPLED_TIMES: Range<i64> = -2_208_988_800_000_000..4_102_444_800_000_000;
const ALL_TIMES: Range<i64> = i64::MIN..i64::MAX;

/// Sorted, disjoint ranges of microseconds. `i64::MIN` and `i64::MAX` stand for no bound.
#[derive(Clone, PartialEq)]
struct TimeSet(Vec<Range<i64>>);

impl TimeSet {
    fn from_ranges(ranges: impl IntoIterator<Item = Range<i64>>) -> Self {
        Self(merge_ranges(ranges.into_iter().filter(|range| !range.is_empty()).collect()))
    }

    /// Returns the times from the first of `transitions` to the second, from the third to the fourth, and so on.
    fn from_transitions(transitions: impl IntoIterator<Item = i64>) -> Self {
        Self::from_ranges(transitions.into_iter().chain([i64::MAX]).tuples().map(|(start, end)| start..end))
    }

    fn to_complement(&self) -> Self {
        let bounds = self.0.iter().flat_map(|range| [range.start, range.end]);
        Self::from_transitions([i64::MIN].into_iter().chain(bounds))
    }

    fn intersect_with(&self, other: &Self) -> Self {
        Self::from_ranges(iproduct!(&self.0, &other.0).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)))
    }
}

/// The times at which a predicate can be true.
struct Solution {
    times: TimeSet,
    /// Whether it is true at all of them.
    is_exact: bool,
}

/// Returns conjuncts with the same meaning as `terms`, or `None` if no range was found. A term that is equivalent
/// to ranges is replaced by them, and any other is kept.
pub(crate) fn convert_to_time_ranges(
    terms: &[Expr],
    schema: &DFSchema,
    state: &SessionState,
) -> Option<Vec<Expr>> {
    let columns = (terms.iter().filter(|term| has_function(term)))
        .flat_map(Expr::column_refs)
        .filter_map(|column| schema.maybe_index_of_column(column))
        .filter(|index| {
            matches!(schema.field(*index).data_type(), DataType::Timestamp(TimeUnit::Microsecond, _))
        });
    columns.sorted().dedup().fold(None, |converted: Option<Vec<Expr>>, column| {
        let solver = RangeSolver { column, schema, state };
        solver.convert_terms(converted.as_deref().unwrap_or(terms)).or(converted)
    })
}

/// Returns whether `term` computes anything but comparisons and their combinations.
fn has_function(term: &Expr) -> bool {
    let is_function = |node: &Expr| Ok(matches!(node, Expr::ScalarFunction(_)) || as_cast(node).is_some());
    term.exists(is_function).unwrap_or(false)
}

struct RangeSolver<'a> {
    /// The index of a timestamp column.
    column: usize,
    schema: &'a DFSchema,
    state: &'a SessionState,
}

impl RangeSolver<'_> {
    fn convert_terms(&self, terms: &[Expr]) -> Option<Vec<Expr>> {
        let terms = terms.iter().flat_map(split_conjunction).collect_vec();
        let (mut times, mut is_converted) = (TimeSet::from_ranges([ALL_TIMES]), false);
        let mut is_replaced = vec![false; terms.len()];
        for (index, term) in
            terms.iter().enumerate().sorted_by_cached_key(|(_, term)| !self.is_searchable(term))
        {
            let solution = self.solve_predicate(term, &times);
            if solution.is_exact || solution.times.0.len() <= MAX_IMPLIED_RANGES.max(times.0.len()) {
                is_converted |= has_function(term) && (solution.is_exact || solution.times != times);
                (is_replaced[index], times) = (solution.is_exact, solution.times);
            }
        }
        let kept = terms.into_iter().zip(is_replaced).filter(|(_, is_replaced)| !is_replaced);
        is_converted
            .then(|| self.build_terms(&times).into_iter().chain(kept.map(|(term, _)| term.clone())).collect())
    }

    fn build_terms(&self, times: &TimeSet) -> Vec<Expr> {
        let column = || build_column(self.schema, self.column);
        let zone = match self.schema.field(self.column).data_type() {
            DataType::Timestamp(_, zone) => zone.clone(),
            _ => None,
        };
        let build_bounds = |range: &Range<i64>| {
            let to_literal = |micros| lit(ScalarValue::TimestampMicrosecond(Some(micros), zone.clone()));
            let lower = (range.start > i64::MIN).then(|| column().gt_eq(to_literal(range.start)));
            let upper = (range.end < i64::MAX).then(|| column().lt(to_literal(range.end)));
            lower.into_iter().chain(upper).collect_vec()
        };
        match times.0.as_slice() {
            [] => build_bounds(&(0..0)),
            [range] if *range == ALL_TIMES => vec![column().is_not_null()],
            [range] => build_bounds(range),
            ranges => {
                let branches =
                    ranges.iter().filter_map(|range| build_bounds(range).into_iter().reduce(Expr::and));
                branches.tree_reduce(Expr::or).into_iter().collect()
            }
        }
    }

    /// Returns the times of `within` at which `predicate` can be true. They are fewer than `within`, or exact,
    /// only if it rejects a NULL time.
    fn solve_predicate(&self, predicate: &Expr, within: &TimeSet) -> Solution {
        let solution = match predicate {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
                let terms = split_conjunction(predicate).into_iter();
                let start = Solution { times: within.clone(), is_exact: true };
                Some(terms.sorted_by_cached_key(|term| !self.is_searchable(term)).fold(
                    start,
                    |known, term| {
                        let next = self.solve_predicate(term, &known.times);
                        Solution { is_exact: known.is_exact && next.is_exact, ..next }
                    },
                ))
            }
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
                self.solve_alternatives(&split_binary(predicate, Operator::Or), within)
            }
            Expr::InList(list) if !list.negated && self.is_searchable(predicate) => {
                let equalities = list.list.iter().map(|item| list.expr.as_ref().clone().eq(item.clone()));
                self.solve_alternatives(&equalities.collect_vec().iter().collect_vec(), within)
            }
            _ => match self.search_comparison(predicate) {
                Some(times) => Some(Solution { times: times.intersect_with(within), is_exact: true }),
                None => self.sample_predicate(predicate, within),
            },
        };
        let solution = solution.filter(|solution| solution.times.0.len() <= MAX_RANGES);
        solution.unwrap_or_else(|| Solution { times: within.clone(), is_exact: false })
    }

    fn solve_alternatives(&self, branches: &[&Expr], within: &TimeSet) -> Option<Solution> {
        (branches.len() <= MAX_RANGES).then_some(())?;
        let solutions = branches.iter().map(|branch| self.solve_predicate(branch, within)).collect_vec();
        let is_exact = solutions.iter().all(|solution| solution.is_exact);
        let times = TimeSet::from_ranges(solutions.into_iter().flat_map(|solution| solution.times.0));
        Some(Solution { times, is_exact })
    }

    fn find_subject_column(&self, subject: &Expr) -> Option<MonotonicColumn> {
        find_monotonic_column(subject, self.schema, self.state).filter(|column| column.index == self.column)
    }

    fn is_searchable(&self, predicate: &Expr) -> bool {
        let subject = match predicate {
            Expr::InList(list) => Some(list.expr.as_ref()),
            _ => as_comparison(predicate).map(|(subject, ..)| subject),
        };
        subject.and_then(|subject| self.find_subject_column(subject)).is_some()
    }

    fn search_comparison(&self, predicate: &Expr) -> Option<TimeSet> {
        let (subject, op, value) = as_comparison(predicate)?;
        let column = self.find_subject_column(subject)?;
        let search = |op| match (find_column_index(subject, self.schema), value) {
            (Some(_), ScalarValue::TimestampMicrosecond(Some(micros), _)) => {
                Some(TimeSet::from_transitions([micros.checked_add(i64::from(op == Operator::Gt))?]))
            }
            _ => search_transitions(subject, op, value, column, self.schema, self.state)
                .map(TimeSet::from_transitions),
        };
        let search_equal =
            || Some(search(Operator::GtEq)?.intersect_with(&search(Operator::Gt)?.to_complement()));
        match op {
            Operator::Gt | Operator::GtEq => search(op),
            Operator::Lt | Operator::LtEq => Some(search(op.negate()?)?.to_complement()),
            Operator::Eq => search_equal(),
            Operator::NotEq => Some(search_equal()?.to_complement()),
            _ => None,
        }
    }

    fn sample_predicate(&self, predicate: &Expr, within: &TimeSet) -> Option<Solution> {
        let step = self.find_sample_step_ms(predicate)? * 1_000;
        let start = within.0.first()?.start.max(SAMPLED_TIMES.start);
        let end = within.0.last()?.end.min(SAMPLED_TIMES.end);
        let needs_modern_zones = step < HOUR_MS * 1_000;
        if start >= end
            || (end - start) / step > MAX_SAMPLES
            || (needs_modern_zones && start < MODERN_ZONES_MS * 1_000)
        {
            return None;
        }
        let search =
            PredicateSearch::new(predicate.clone().is_true(), self.schema.field(self.column), self.state)?;
        let [false, is_true_at_start] = search.evaluate_at([None, Some(start)])?[..] else { return None };
        let mut transitions = Vec::from_iter(is_true_at_start.then_some(start));
        let samples = (start..end).step_by(usize::try_from(step).ok()?).chain([end - 1]).collect_vec();
        for first in (0..samples.len()).step_by(SAMPLES_PER_BATCH) {
            let last = (first + SAMPLES_PER_BATCH).min(samples.len() - 1);
            transitions.extend(search.find_transitions(&samples[first..=last])?);
            (transitions.len() <= 2 * MAX_RANGES).then_some(())?;
        }
        let unsampled = TimeSet::from_transitions([start, end]).to_complement().intersect_with(within);
        let is_exact = unsampled.0.is_empty();
        let found = TimeSet::from_transitions(transitions).intersect_with(within);
        Some(Solution { times: TimeSet::from_ranges(found.0.into_iter().chain(unsampled.0)), is_exact })
    }

    /// Returns a duration within which `predicate` changes at most once, if it depends only on calendar fields
    /// of the column.
    fn find_sample_step_ms(&self, predicate: &Expr) -> Option<i64> {
        let (mut roundings, mut has_other_input) = (Vec::new(), predicate.is_volatile());
        let visit = |node| {
            if let Some(rounding) = as_calendar_rounding(node) {
                roundings.push(rounding);
                return Ok(TreeNodeRecursion::Jump);
            }
            has_other_input |= matches!(node, Expr::Column(_));
            Ok(TreeNodeRecursion::Continue)
        };
        predicate.apply(visit).ok()?;
        let step_ms = roundings.iter().map(|(_, step_ms)| *step_ms).min().filter(|_| !has_other_input)?;
        let mut operand = roundings.iter().map(|(operand, _)| *operand).all_equal_value().ok()?;
        let is_zoned = matches!(operand.get_type(self.schema).ok()?, DataType::Timestamp(_, Some(zone)) if &*zone != "UTC");
        let mut shifts = Vec::new();
        while let Some(shift) = as_time_shift(operand, self.schema) {
            operand = shift.operand;
            shifts.push(shift);
        }
        (find_column_index(operand, self.schema)? == self.column).then_some(())?;
        match shifts.as_slice() {
            [] => Some(step_ms),
            [shift] if shift.zone.is_none() || (shift.is_wall_clock && !is_zoned) => Some(step_ms),
            // A clock change can split a unit of the shifted time.
            _ => shifts.iter().all(|shift| shift.duration_ms % MIN_HOUR_MS == 0).then_some(MIN_HOUR_MS),
        }
    }
}

/// The shortest part of a local hour that a clock change leaves.
const MIN_HOUR_MS: i64 = 15 * MINUTE_MS;

/// Matches a function that is constant within each calendar unit. Returns its operand and the shortest unit's length.
fn as_calendar_rounding(expr: &Expr) -> Option<(&Expr, i64)> {
    let (unit, operand) = match (as_cast(expr), as_function_call(expr, &["date_part", "date_trunc"])) {
        (Some((operand, DataType::Date32)), _) => ("day".to_owned(), operand),
        (_, Some([unit, operand])) => (as_string(as_literal(unit)?)?.to_lowercase(), operand),
        _ => return None,
    };
    let step_ms = match unit.as_str() {
        "hour" => MIN_HOUR_MS,
        "day" | "week" | "dow" | "isodow" | "doy" | "isoyear" => 20 * HOUR_MS,
        "month" | "quarter" | "year" => 27 * DAY_MS,
        _ => return None,
    };
    // A field of a rounded time, such as `month(to_date(t))`, changes only where that does.
    Some(as_calendar_rounding(operand).unwrap_or((operand, step_ms)))
}
