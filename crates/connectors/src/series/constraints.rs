//! Extracts the series, parameters and time ranges that a scan's predicates and dynamic filters allow.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::DataType;
use cdfsql_cdf::{ClassicId, InstanceId, SeriesId};
use cdfsql_planner::ExecutionContext;
use cdfsql_planner::dynamic_filter::{KeyComparison, ScanDynamicFilter};
use cdfsql_planner::expressions::{as_cast, as_comparison, as_in_list, as_string, find_column_index};
use cdfsql_planner::preimage::{compute_preimage, compute_thresholds, merge_ranges};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::{Itertools, iproduct};

use super::read_options::ALL_TIME;
use super::tables::{Arguments, ColumnKind, Parameter, SeriesSource};

/// Bounds the memory that predicates written as products of long lists can take.
const MAX_DISJUNCTS: usize = 2_000_000;
/// Each item of a list of times can take a binary search.
const MAX_LISTED_TIMES: usize = 100;

/// One way of satisfying the predicates: for some columns the values allowed, and a range of time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Disjunct {
    pub(super) values: BTreeMap<usize, Arc<BTreeSet<String>>>,
    pub(super) start: i64,
    pub(super) end: i64,
}

impl Disjunct {
    pub(super) fn new_unconstrained() -> Self {
        Self { values: BTreeMap::new(), start: ALL_TIME.start, end: ALL_TIME.end }
    }

    fn with_values(column: usize, values: impl IntoIterator<Item = String>) -> Self {
        Self {
            values: [(column, Arc::new(values.into_iter().collect()))].into(),
            ..Self::new_unconstrained()
        }
    }

    fn from_time_range(start: i128, end: i128) -> Self {
        let clamp = |time: i128| time.clamp(ALL_TIME.start.into(), ALL_TIME.end.into()) as i64;
        Self { values: BTreeMap::new(), start: clamp(start), end: clamp(end) }
    }

    /// Sets the bound parameter `column` to `value`, in microseconds. No time is within a NULL bound.
    fn from_bound(column: usize, value: &ScalarValue, is_lower: bool, is_strict: bool) -> Self {
        let ScalarValue::Int64(micros) = *value else { return Self::from_time_range(0, 0) };
        let range = match compute_thresholds(&ScalarValue::TimestampMicrosecond(micros, None)) {
            Some((at_least, above)) if is_lower => {
                Self::from_time_range(if is_strict { above } else { at_least }, i128::MAX)
            }
            Some((at_least, above)) => {
                Self::from_time_range(i128::MIN, if is_strict { at_least } else { above })
            }
            None => Self::from_time_range(0, 0),
        };
        Self { values: Self::with_values(column, format_scalar(value)).values, ..range }
    }

    fn intersect_with(&self, other: &Self) -> Option<Self> {
        let mut values = self.values.clone();
        for (column, allowed) in &other.values {
            let both = |known: &mut Arc<BTreeSet<_>>| {
                *known = Arc::new(known.intersection(allowed).cloned().collect())
            };
            values.entry(*column).and_modify(both).or_insert_with(|| allowed.clone());
        }
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (start < end && values.values().all(|allowed| !allowed.is_empty())).then_some(Self {
            values,
            start,
            end,
        })
    }
}

pub(super) fn intersect_disjuncts(left: &[Disjunct], right: &[Disjunct]) -> Result<Vec<Disjunct>> {
    check_size(left.len().saturating_mul(right.len()))?;
    Ok(iproduct!(left, right).filter_map(|(a, b)| a.intersect_with(b)).sorted().dedup().collect())
}

fn check_size(disjunct_count: usize) -> Result<()> {
    if disjunct_count > MAX_DISJUNCTS {
        return plan_err!(
            "the conditions on a time series table name more than {MAX_DISJUNCTS} combinations of series and parameters"
        );
    }
    Ok(())
}

pub(super) struct ConstraintExtractor<'a> {
    pub(super) source: &'a SeriesSource,
    /// All of the source's columns, unqualified.
    pub(super) schema: &'a DFSchema,
    pub(super) state: &'a SessionState,
    /// Ids and parameters say what to read and are always used; narrowing by time is optional.
    pub(super) use_times: bool,
}

impl ConstraintExtractor<'_> {
    /// Alternatives that between them cover every row which passes the predicate.
    pub(super) fn extract_disjuncts(&self, predicate: &Expr) -> Result<Vec<Disjunct>> {
        if let Some(one) =
            self.extract_allowed_values(predicate).or_else(|| self.extract_time_range(predicate))
        {
            return Ok(vec![one]);
        }
        match predicate {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
                self.extract_conjunction(split_binary(predicate, Operator::And))
            }
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => split_binary(predicate, Operator::Or)
                .into_iter()
                .map(|branch| self.extract_disjuncts(branch))
                .flatten_ok()
                .collect(),
            Expr::InList(list) if !list.negated && list.list.len() <= MAX_LISTED_TIMES => {
                let one = |item: &Expr| {
                    self.extract_time_range(&list.expr.as_ref().clone().eq(item.clone()))
                        .unwrap_or_else(Disjunct::new_unconstrained)
                };
                Ok(list.list.iter().map(one).collect())
            }
            _ => Ok(vec![Disjunct::new_unconstrained()]),
        }
    }

    pub(super) fn extract_conjunction<'e>(
        &self,
        predicates: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<Vec<Disjunct>> {
        predicates.into_iter().try_fold(vec![Disjunct::new_unconstrained()], |accumulated, next| {
            intersect_disjuncts(&accumulated, &self.extract_disjuncts(next)?)
        })
    }

    fn extract_allowed_values(&self, predicate: &Expr) -> Option<Disjunct> {
        let (yes, no) = (ScalarValue::from(true), ScalarValue::from(false));
        let (subject, values) = match predicate {
            Expr::Column(_) => (predicate, vec![&yes]),
            Expr::IsTrue(flag) => (flag.as_ref(), vec![&yes]),
            Expr::Not(flag) | Expr::IsFalse(flag) => (flag.as_ref(), vec![&no]),
            _ => as_in_list(predicate)?,
        };
        // A parameter is text, so comparing it with a time or a number casts the column.
        let cast_parameter = || {
            let column = find_column_index(as_cast(subject)?.0, self.schema)?;
            matches!(self.source.columns[column].kind, ColumnKind::Parameter(_)).then_some(column)
        };
        let column = find_column_index(subject, self.schema).or_else(cast_parameter)?;
        self.source.columns[column]
            .kind
            .is_per_read()
            .then(|| Disjunct::with_values(column, values.into_iter().filter_map(format_scalar)))
    }

    /// Returns whether `predicate` is true at exactly the times of its disjuncts.
    pub(super) fn is_time_ranges(&self, predicate: &Expr) -> bool {
        match predicate {
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                split_binary(predicate, *op).into_iter().all(|operand| self.is_time_ranges(operand))
            }
            Expr::InList(list) if !list.negated && list.list.len() <= MAX_LISTED_TIMES => {
                list.list.iter().all(|item| self.is_time_ranges(&list.expr.as_ref().clone().eq(item.clone())))
            }
            _ => self.extract_time_range(predicate).is_some(),
        }
    }

    /// The range of a predicate that is exactly a range of the timestamp.
    fn extract_time_range(&self, predicate: &Expr) -> Option<Disjunct> {
        let (subject, op, value) = as_comparison(predicate).filter(|_| self.use_times)?;
        let (column, interval) = compute_preimage(subject, op, value, self.schema, self.state)?;
        (self.source.columns[column].kind == ColumnKind::Timestamp)
            .then(|| Disjunct::from_time_range(interval.start, interval.end))
    }
}

fn format_scalar(value: &ScalarValue) -> Option<String> {
    as_string(value)
        .map(str::to_owned)
        .or_else(|| as_string(&value.cast_to(&DataType::Utf8).ok()?).map(str::to_owned))
}

/// Returns one disjunct for each distinct build-side row. All of `keys` are from the same join.
pub(super) fn build_key_disjuncts(
    source: &SeriesSource,
    keys: &[&ScanDynamicFilter],
    context: &ExecutionContext,
) -> Result<Vec<Disjunct>> {
    let mut rows: Option<Vec<Option<Disjunct>>> = None;
    for key in keys {
        let Some(values) = key.get_values(context)? else { continue };
        let role = source.columns[key.subject].kind;
        let rows = rows.get_or_insert_with(|| vec![Some(Disjunct::new_unconstrained()); values.len()]);
        for (row, value) in rows.iter_mut().zip(values) {
            let is_parameter = matches!(role, ColumnKind::Parameter(_));
            let requested = match (key.comparison, compute_thresholds(&value)) {
                (KeyComparison::UnlessNull, _) if value.is_null() => continue,
                (KeyComparison::NullSafe, _) if value.is_null() && is_parameter => continue,
                _ if let ColumnKind::Parameter(Parameter::Bound { is_lower, is_strict, .. }) = role => {
                    Disjunct::from_bound(key.subject, &value, is_lower, is_strict)
                }
                _ if role != ColumnKind::Timestamp => Disjunct::with_values(
                    key.subject,
                    key.expand_value(value).iter().filter_map(format_scalar),
                ),
                _ if value.is_null() => Disjunct::from_time_range(0, 0),
                (KeyComparison::AtLeast, Some((at_least, _))) => {
                    Disjunct::from_time_range(at_least, i128::MAX)
                }
                (KeyComparison::AtMost, Some((_, above))) => Disjunct::from_time_range(i128::MIN, above),
                (_, Some((at_least, above))) => Disjunct::from_time_range(at_least, above),
                (_, None) => continue,
            };
            *row = row.take().and_then(|accumulated| accumulated.intersect_with(&requested));
        }
    }
    Ok(rows.map_or_else(|| vec![Disjunct::new_unconstrained()], |rows| rows.into_iter().flatten().collect()))
}

/// A series that a scan reads.
pub(super) struct SelectedSeries {
    /// For a classic series, its internal id.
    pub(super) id: SeriesId,
    pub(super) classic_external_id: Option<String>,
}

impl SelectedSeries {
    pub(super) fn from_id(id: impl Into<SeriesId>) -> Self {
        Self { id: id.into(), classic_external_id: None }
    }

    pub(super) fn list_ids(&self) -> Vec<SeriesId> {
        let external_id = self.classic_external_id.clone().map(|id| ClassicId::External(id).into());
        [self.id.clone()].into_iter().chain(external_id).collect()
    }

    /// Returns every pattern that matches this series.
    fn list_patterns(&self) -> Vec<SeriesPattern> {
        let Some(InstanceId { space, external_id }) = self.id.as_instance_id() else {
            return self
                .list_ids()
                .into_iter()
                .map(SeriesPattern::from)
                .chain([SeriesPattern::Classic(None)])
                .collect();
        };
        iproduct!([Some(space.clone()), None], [Some(external_id.clone()), None])
            .map(SeriesPattern::Instance)
            .collect()
    }
}

/// One read to make. No two for the same series and arguments overlap, so no point comes twice.
pub(super) struct SeriesRequest {
    pub(super) id: SeriesId,
    pub(super) classic_external_id: Option<String>,
    pub(super) arguments: Arc<Arguments>,
    pub(super) ranges: Vec<Range<i64>>,
}

/// A space and an external id, where `None` matches any value.
type PartialInstanceId = (Option<String>, Option<String>);

/// The series that a disjunct allows.
#[derive(PartialEq, Eq, Hash)]
enum SeriesPattern {
    Instance(PartialInstanceId),
    /// `None` matches every series.
    Classic(Option<ClassicId>),
}

impl SeriesPattern {
    /// Returns the id of the one series that it matches, if it is that specific.
    fn to_series_id(&self) -> Option<SeriesId> {
        match self {
            Self::Instance((space, id)) => Some(InstanceId::new(space.clone()?, id.clone()?).into()),
            Self::Classic(id) => id.clone().map(SeriesId::from),
        }
    }
}

impl From<SeriesId> for SeriesPattern {
    fn from(id: SeriesId) -> Self {
        match id {
            SeriesId::Instance(id) => Self::Instance((Some(id.space), Some(id.external_id))),
            SeriesId::Classic(id) => Self::Classic(Some(id)),
        }
    }
}

type RequestedRange = (Arc<Arguments>, Range<i64>);

#[derive(Default)]
pub(super) struct SeriesConstraints {
    requested_ranges: HashMap<SeriesPattern, Vec<RequestedRange>>,
}

impl SeriesConstraints {
    pub(super) fn new(source: &SeriesSource, disjuncts: &[Disjunct]) -> Result<Self> {
        let (mut constraints, mut size) = (Self::default(), 0);
        for disjunct in disjuncts {
            let allowed = |role| {
                disjunct
                    .values
                    .iter()
                    .find(|(column, _)| source.columns[**column].kind == role)
                    .map(|(_, values)| values)
            };
            let parameters =
                disjunct.values.iter().filter_map(|(column, values)| match source.columns[*column].kind {
                    ColumnKind::Parameter(parameter) => {
                        Some(values.iter().map(move |value| (parameter, value.clone())))
                    }
                    _ => None,
                });
            for arguments in parameters.multi_cartesian_product() {
                let arguments = Arc::new(Arguments::from_iter(arguments));
                let list_components = |role| {
                    allowed(role)
                        .map_or_else(|| vec![None], |values| values.iter().cloned().map(Some).collect())
                };
                let patterns: Box<dyn Iterator<Item = SeriesPattern>> =
                    if let Some(ids) = source.parse_series_ids(&arguments)? {
                        Box::new(ids.into_iter().map(SeriesPattern::from))
                    } else if let Some(ids) = allowed(ColumnKind::InstanceId) {
                        let ids = ids.iter().filter_map(|id| id.split_once(':'));
                        Box::new(ids.map(|(space, id)| SeriesId::from(InstanceId::new(space, id)).into()))
                    } else if let Some(ids) = allowed(ColumnKind::ClassicId) {
                        let ids = ids.iter().filter_map(|id| id.parse().ok());
                        Box::new(ids.map(|id| SeriesPattern::Classic(Some(ClassicId::Internal(id)))))
                    } else if source.classic.is_some() {
                        let ids = list_components(ColumnKind::ClassicExternalId).into_iter();
                        Box::new(ids.map(|id| SeriesPattern::Classic(id.map(ClassicId::External))))
                    } else {
                        let ids = iproduct!(
                            list_components(ColumnKind::Space),
                            list_components(ColumnKind::ExternalId)
                        );
                        Box::new(ids.map(SeriesPattern::Instance))
                    };
                for pattern in patterns {
                    size += 1;
                    check_size(size)?;
                    constraints
                        .requested_ranges
                        .entry(pattern)
                        .or_default()
                        .push((arguments.clone(), disjunct.start..disjunct.end));
                }
            }
        }
        Ok(constraints)
    }

    pub(super) fn list_named_series(&self) -> Vec<SeriesId> {
        self.requested_ranges
            .keys()
            .filter_map(SeriesPattern::to_series_id)
            .filter(SeriesId::is_valid)
            .sorted()
            .collect()
    }

    pub(super) fn is_named(&self, id: &SeriesId) -> bool {
        self.requested_ranges.contains_key(&SeriesPattern::from(id.clone()))
    }

    /// Whether a pattern matches series that only a listing of the project's series can find.
    pub(super) fn needs_listing(&self) -> bool {
        self.requested_ranges.keys().any(|pattern| pattern.to_series_id().is_none())
    }

    /// The instance ids that lack a component.
    pub(super) fn list_partial_ids(&self) -> Vec<&PartialInstanceId> {
        let ids = self.requested_ranges.keys().filter_map(|pattern| match pattern {
            SeriesPattern::Instance(id @ ((None, _) | (_, None))) => Some(id),
            _ => None,
        });
        ids.sorted().collect()
    }

    pub(super) fn iter_arguments(&self) -> impl Iterator<Item = &Arguments> {
        self.requested_ranges.values().flatten().map(|(arguments, _)| arguments.as_ref())
    }

    pub(super) fn build_requests(&self, series: SelectedSeries) -> Vec<SeriesRequest> {
        let patterns = series.list_patterns().into_iter();
        let mut by_arguments: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (arguments, range) in patterns.filter_map(|pattern| self.requested_ranges.get(&pattern)).flatten()
        {
            by_arguments.entry(arguments).or_default().push(range.clone());
        }
        let call = |(arguments, ranges): (&Arc<Arguments>, _)| SeriesRequest {
            id: series.id.clone(),
            classic_external_id: series.classic_external_id.clone(),
            arguments: arguments.clone(),
            ranges: merge_ranges(ranges),
        };
        by_arguments.into_iter().map(call).collect()
    }
}

/// The smallest range around ranges that are sorted and disjoint.
pub(super) fn compute_covering_range(ranges: &[Range<i64>]) -> Range<i64> {
    ranges.first().zip(ranges.last()).map_or(0..0, |(first, last)| first.start..last.end)
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_and_adjacent_ranges_are_merged() {
        assert_eq!(merge_ranges(vec![20..30, 0..10, 10..12, 2..5, 25..40]), [0..12, 20..40]);
    }

    #[test]
    fn intersection_drops_disjuncts_without_a_common_time_or_value() {
        let with_ids = |ids: &[&str]| Disjunct::with_values(0, ids.iter().map(ToString::to_string));
        let left = [Disjunct::from_time_range(0, 10), Disjunct::from_time_range(20, i128::MAX)];
        let ranges = intersect_disjuncts(&left, &[Disjunct::from_time_range(10, 30)]).unwrap();
        assert_eq!(ranges, [Disjunct::from_time_range(20, 30)]);
        let ids =
            intersect_disjuncts(&[with_ids(&["a", "b"]), with_ids(&["c"])], &[with_ids(&["b"])]).unwrap();
        assert_eq!(ids, [with_ids(&["b"])]);
    }
}
