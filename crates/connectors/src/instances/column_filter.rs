//! CDF filters that compare one column with values. This is where exactness is decided, type by type.

use std::collections::HashSet;
use std::ops::Bound;

use cdfsql_cdf::{
    DAY_MS, FieldComponent, Filter, InstanceField, InstanceId, PropertyType, Value, is_valid_external_id,
    is_valid_space,
};
use cdfsql_planner::expressions::as_string;
use cdfsql_planner::preimage::{Interval, compute_thresholds};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use super::columns::{ViewColumn, ViewTable};

/// Years 1 to 9999, which is all that CDF stores or accepts.
const SUPPORTED_DAYS: std::ops::Range<i128> = -719_162..2_932_897;

/// A filter for CDF that keeps at least the rows which a predicate keeps.
#[derive(Clone, Debug)]
pub(crate) struct PushedFilter {
    pub(crate) filter: Filter,
    /// Why the filter may keep more; `None` if it is exact.
    pub(crate) inexact_reason: Option<String>,
}

impl PushedFilter {
    pub(crate) fn new_exact(filter: Filter) -> Self {
        Self { filter, inexact_reason: None }
    }

    pub(crate) fn new_superset(filter: Filter, reason: impl Into<String>) -> Self {
        Self { inexact_reason: (filter != Filter::Nothing).then(|| reason.into()), filter }
    }

    pub(crate) fn new_local(reason: impl Into<String>) -> Self {
        Self::new_superset(Filter::All, reason)
    }

    pub(crate) fn from_conjuncts(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::combine_filters(parts, Filter::and)
    }

    pub(crate) fn from_disjuncts(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::combine_filters(parts, Filter::or)
    }

    fn combine_filters(parts: impl IntoIterator<Item = Self>, join: fn(Vec<Filter>) -> Filter) -> Self {
        let (filters, inexact_reasons): (Vec<_>, Vec<_>) =
            parts.into_iter().map(|part| (part.filter, part.inexact_reason)).unzip();
        let filter = join(filters);
        Self {
            inexact_reason: inexact_reasons
                .into_iter()
                .flatten()
                .next()
                .filter(|_| filter != Filter::Nothing),
            filter,
        }
    }
}

/// The type of a column's values, at the granularity that filter translation needs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FilterValueType<'a> {
    Space,
    ExternalId,
    Text {
        byte_order: bool,
    },
    Enum(&'a [String]),
    Instance,
    RelationComponent,
    Boolean,
    Int32,
    Int64,
    Float32,
    Float64,
    Timestamp,
    Date,
    /// CDF has no filter on its value that we can rely on.
    Opaque,
}

/// One column of a view, or the items of a list column.
#[derive(Clone, Copy)]
pub(crate) struct FilterColumn<'a> {
    table: &'a ViewTable,
    pub(crate) column: &'a ViewColumn,
    pub(crate) field: InstanceField,
    pub(crate) kind: FilterValueType<'a>,
    pub(crate) is_list: bool,
}

impl<'a> FilterColumn<'a> {
    pub(crate) fn new(table: &'a ViewTable, index: usize) -> Self {
        let column = &table.columns[index];
        let field = column.read.field;
        let property = table.source.get_property(field);
        let kind = match (field, column.read.component, property.map(|property| &property.kind)) {
            _ if column.ids_as_json => FilterValueType::RelationComponent,
            (InstanceField::Space, ..) => FilterValueType::Space,
            (InstanceField::ExternalId, ..) => FilterValueType::ExternalId,
            (_, FieldComponent::InstanceId, _) => FilterValueType::Instance,
            (_, FieldComponent::Space | FieldComponent::ExternalId, _) => FilterValueType::RelationComponent,
            (InstanceField::CreatedTime | InstanceField::LastUpdatedTime, ..)
            | (.., Some(PropertyType::Timestamp)) => FilterValueType::Timestamp,
            (.., Some(PropertyType::Text { byte_order })) => {
                FilterValueType::Text { byte_order: *byte_order }
            }
            (.., Some(PropertyType::Enum { values })) => FilterValueType::Enum(values),
            (.., Some(PropertyType::Boolean)) => FilterValueType::Boolean,
            (.., Some(PropertyType::Int32)) => FilterValueType::Int32,
            (.., Some(PropertyType::Int64)) => FilterValueType::Int64,
            (.., Some(PropertyType::Float32)) => FilterValueType::Float32,
            (.., Some(PropertyType::Float64)) => FilterValueType::Float64,
            (.., Some(PropertyType::Date)) => FilterValueType::Date,
            _ => FilterValueType::Opaque,
        };
        Self { table, column, field, kind, is_list: property.is_some_and(|property| property.list) }
    }

    pub(crate) fn build_is_not_null(&self) -> PushedFilter {
        PushedFilter::new_exact(match self.field {
            InstanceField::DeletedTime => Filter::Nothing,
            _ if self.column.info.nullable => Filter::Exists(self.field),
            _ => Filter::All,
        })
    }

    pub(crate) fn build_is_null(&self) -> PushedFilter {
        PushedFilter::new_exact(self.build_is_not_null().filter.negate())
    }

    /// The rows with a value that `matching` rejects. CDF may or may not let a missing value pass a `not`,
    /// so `exists` is always added; and the negation of a superset would lose rows, so it is never sent.
    pub(crate) fn build_complement(&self, matching: PushedFilter) -> PushedFilter {
        match matching.inexact_reason {
            Some(reason) => PushedFilter::new_local(reason),
            None => PushedFilter::from_conjuncts([
                self.build_is_not_null(),
                PushedFilter::new_exact(matching.filter.negate()),
            ]),
        }
    }

    /// `column IN (values)`.
    pub(crate) fn build_in_list(&self, values: &[&ScalarValue]) -> PushedFilter {
        let values = || values.iter().copied().filter(|value| !value.is_null());
        if self.is_list {
            return self.report_unsupported();
        }
        match self.kind {
            FilterValueType::Float32 | FilterValueType::Float64 => PushedFilter::from_disjuncts(
                values().map(|value| self.build_float_range(Operator::Eq, value)),
            ),
            FilterValueType::Timestamp | FilterValueType::Date => {
                PushedFilter::from_disjuncts(values().map(|value| match compute_thresholds(value) {
                    Some((start, end)) => self.build_interval(Interval { start, end }),
                    None => self.report_unsupported(),
                }))
            }
            // An unknown id may have been added to the enum since the view was loaded.
            FilterValueType::Enum(enum_values)
                if values()
                    .any(|value| !enum_values.iter().any(|id| Some(id.as_str()) == as_string(value))) =>
            {
                let others =
                    enum_values.iter().filter(|id| !values().any(|value| as_string(value) == Some(id)));
                let others = build_in_filter(self.field, others.cloned().map(Value::Text).collect());
                PushedFilter::new_superset(
                    self.build_complement(PushedFilter::new_exact(others)).filter,
                    "the enum has no such value",
                )
            }
            FilterValueType::Boolean => self.with_values(values(), |values| {
                Filter::or(values.into_iter().map(|v| Filter::Equals(self.field, v)))
            }),
            _ => self.with_values(values(), |values| build_in_filter(self.field, values)),
        }
    }

    /// A list column has at least one of the values.
    pub(crate) fn build_has_any(&self, values: &[&ScalarValue]) -> PushedFilter {
        self.with_values(values.iter().copied().filter(|value| !value.is_null()), |values| {
            self.contains_any(values)
        })
    }

    pub(crate) fn contains_any(&self, values: Vec<Value>) -> Filter {
        if values.is_empty() { Filter::Nothing } else { Filter::ContainsAny(self.field, values) }
    }

    fn with_values<'v>(
        &self,
        values: impl Iterator<Item = &'v ScalarValue>,
        filter: impl FnOnce(Vec<Value>) -> Filter,
    ) -> PushedFilter {
        let mut distinct_values = HashSet::new();
        let stored: Option<Vec<_>> = values
            .filter(|value| distinct_values.insert(*value))
            .map(|value| self.to_stored_value(value))
            .collect();
        match stored {
            Some(stored) => PushedFilter::new_exact(filter(stored.into_iter().flatten().collect())),
            None => self.report_unsupported(),
        }
    }

    /// The value as CDF would store it; `Some(None)` if it could not store it, and `None` if we cannot tell.
    fn to_stored_value(self, value: &ScalarValue) -> Option<Option<Value>> {
        let text = |possible: fn(&str) -> bool| {
            as_string(value).map(|text| possible(text).then(|| Value::Text(text.to_owned())))
        };
        match (self.kind, value) {
            (FilterValueType::Space, _) => text(is_valid_space),
            (FilterValueType::ExternalId, _) => text(is_valid_external_id),
            (FilterValueType::Text { .. }, _) => text(|text| !text.contains('\0')),
            (FilterValueType::Enum(_), _) if !self.is_list => text(|_| true),
            (FilterValueType::Instance, _) => Some(
                as_string(value)?.split_once(':').and_then(|(space, id)| build_instance_value(space, id)),
            ),
            (FilterValueType::Boolean, ScalarValue::Boolean(Some(truth))) => {
                Some(Some(Value::Boolean(*truth)))
            }
            (FilterValueType::Float64, ScalarValue::Float64(Some(number))) => {
                Some(number.is_finite().then_some(Value::Float(*number)))
            }
            (
                FilterValueType::Int32
                | FilterValueType::Int64
                | FilterValueType::Timestamp
                | FilterValueType::Date,
                _,
            ) => {
                let (at_least, above) = compute_thresholds(value)?;
                Some(
                    (at_least < above && self.get_domain().contains(&at_least))
                        .then(|| self.to_integer_value(at_least)),
                )
            }
            _ => None,
        }
    }

    fn get_domain(&self) -> std::ops::Range<i128> {
        match self.kind {
            FilterValueType::Int32 => i32::MIN.into()..i128::from(i32::MAX) + 1,
            FilterValueType::Date => SUPPORTED_DAYS,
            FilterValueType::Timestamp => {
                SUPPORTED_DAYS.start * i128::from(DAY_MS)..SUPPORTED_DAYS.end * i128::from(DAY_MS)
            }
            _ => i64::MIN.into()..i128::from(i64::MAX) + 1,
        }
    }

    /// `number` is within [`Self::domain`].
    fn to_integer_value(self, number: i128) -> Value {
        match self.kind {
            FilterValueType::Date => Value::Date(number as i32),
            FilterValueType::Timestamp => Value::Timestamp(number as i64),
            _ => Value::Integer(number as i64),
        }
    }

    pub(crate) fn build_interval(&self, interval: Interval) -> PushedFilter {
        if self.is_list
            || !matches!(
                self.kind,
                FilterValueType::Int32
                    | FilterValueType::Int64
                    | FilterValueType::Timestamp
                    | FilterValueType::Date
            )
        {
            return self.report_unsupported();
        }
        let domain = self.get_domain();
        let (start, end) = (interval.start.max(domain.start), interval.end.min(domain.end));
        if start >= end {
            return PushedFilter::new_exact(Filter::Nothing);
        }
        let bound = |number, open| {
            if open { Bound::Unbounded } else { Bound::Included(self.to_integer_value(number)) }
        };
        self.build_range(bound(start, start == domain.start), bound(end - 1, end == domain.end))
    }

    fn build_range(&self, lower: Bound<Value>, upper: Bound<Value>) -> PushedFilter {
        match (&lower, &upper) {
            (Bound::Unbounded, Bound::Unbounded) => self.build_is_not_null(),
            _ => PushedFilter::new_exact(Filter::Range { field: self.field, lower, upper }),
        }
    }

    /// `<`, `<=`, `>` or `>=` on a float or text column.
    pub(crate) fn build_inequality(&self, op: Operator, value: &ScalarValue) -> PushedFilter {
        match (self.kind, as_string(value)) {
            _ if self.is_list => self.report_unsupported(),
            (FilterValueType::Float32 | FilterValueType::Float64, _) => self.build_float_range(op, value),
            (FilterValueType::Text { byte_order: true }, Some(text))
                if !text.is_empty() && !text.contains('\0') =>
            {
                let (lower, upper) = to_bounds(op, Value::Text(text.to_owned()));
                PushedFilter::new_superset(
                    self.build_range(lower, upper).filter,
                    "CDF's order of text is not guaranteed",
                )
            }
            (
                FilterValueType::Text { .. }
                | FilterValueType::Space
                | FilterValueType::ExternalId
                | FilterValueType::Enum(_)
                | FilterValueType::Instance,
                _,
            ) => PushedFilter::new_local(
                "CDF may order this text differently; =, IN and LIKE 'prefix%' are pushed",
            ),
            _ => self.report_unsupported(),
        }
    }

    fn build_float_range(&self, op: Operator, value: &ScalarValue) -> PushedFilter {
        let ScalarValue::Float64(Some(number)) = *value else { return self.report_unsupported() };
        if number.is_nan() {
            return PushedFilter::new_local("CDF takes no NaN");
        }
        let (lower, upper) = match (self.kind, to_bounds(op, number + 0.0)) {
            // CDF may round the literal or widen the column; one float32 step covers both.
            (FilterValueType::Float32, (lower, upper)) => {
                (widen_bound(lower, f32::next_down), widen_bound(upper, f32::next_up))
            }
            (_, exact) => exact,
        };
        let is = |bound: Bound<f64>, infinity| matches!(bound, Bound::Included(x) | Bound::Excluded(x) if x == infinity);
        if is(lower, f64::INFINITY) || is(upper, f64::NEG_INFINITY) {
            return PushedFilter::new_exact(Filter::Nothing);
        }
        let finite =
            |bound, infinity| if is(bound, infinity) { Bound::Unbounded } else { bound.map(Value::Float) };
        let range = self.build_range(finite(lower, f64::NEG_INFINITY), finite(upper, f64::INFINITY));
        match self.kind {
            FilterValueType::Float32 => {
                PushedFilter::new_superset(range.filter, "CDF may round a float32 bound")
            }
            _ => range,
        }
    }

    pub(crate) fn build_prefix_match(&self, prefix: &str) -> PushedFilter {
        // Whether CDF folds case or knows wildcards could only widen the match, but an escape could narrow it.
        let prefix = prefix.split(['\\', '\0']).next().unwrap_or_default();
        let starts = |field, prefix: &str| {
            if prefix.is_empty() { Filter::All } else { Filter::Prefix(field, prefix.to_owned()) }
        };
        let filter = match (self.kind, prefix.split_once(':')) {
            _ if self.is_list => return self.report_unsupported(),
            (FilterValueType::Text { .. } | FilterValueType::ExternalId | FilterValueType::Space, _) => {
                starts(self.field, prefix)
            }
            (FilterValueType::Instance, Some((space, id)))
                if self.field == InstanceField::Identity && is_valid_space(space) =>
            {
                Filter::and([
                    Filter::Equals(InstanceField::Space, Value::Text(space.to_owned())),
                    starts(InstanceField::ExternalId, id),
                ])
            }
            (FilterValueType::Enum(_) | FilterValueType::Instance, _) => {
                return PushedFilter::new_local("CDF has no prefix filter for this column; use = or IN");
            }
            _ => return self.report_unsupported(),
        };
        match filter {
            Filter::All => PushedFilter::new_local(
                "CDF matches only the start of a text; a pattern that begins with plain text is pushed",
            ),
            filter => PushedFilter::new_superset(filter, "CDF's prefix match may be wider"),
        }
    }

    pub(crate) fn report_unsupported(&self) -> PushedFilter {
        let instance_id_column = self
            .table
            .find_column_index(self.field, FieldComponent::InstanceId)
            .map(|index| &self.table.columns[index].info.name);
        PushedFilter::new_local(match (self.kind, instance_id_column) {
            (FilterValueType::RelationComponent, Some(instance_id_column)) if self.is_list => {
                format!(
                    "CDF needs the target's space as well as its external id; use array_contains({instance_id_column}, 'space:id')"
                )
            }
            (FilterValueType::RelationComponent, Some(instance_id_column)) => format!(
                "CDF needs the target's space as well as its external id; compare {instance_id_column} with 'space:id', or give both halves"
            ),
            _ if self.is_list => "CDF filters a list only by its items; use array_contains".to_owned(),
            _ => format!("CDF has no such filter for the type of {}", self.column.info.name),
        })
    }
}

pub(crate) fn build_instance_value(space: &str, external_id: &str) -> Option<Value> {
    let id = InstanceId { space: space.to_owned(), external_id: external_id.to_owned() };
    id.is_valid().then_some(Value::Instance(id))
}

pub(crate) fn build_in_filter(field: InstanceField, mut values: Vec<Value>) -> Filter {
    match values.len() {
        0 => Filter::Nothing,
        1 => Filter::Equals(field, values.remove(0)),
        _ => Filter::In(field, values),
    }
}

fn to_bounds<T: Clone>(op: Operator, value: T) -> (Bound<T>, Bound<T>) {
    match op {
        Operator::Lt => (Bound::Unbounded, Bound::Excluded(value)),
        Operator::LtEq => (Bound::Unbounded, Bound::Included(value)),
        Operator::Gt => (Bound::Excluded(value), Bound::Unbounded),
        Operator::GtEq => (Bound::Included(value), Bound::Unbounded),
        _ => (Bound::Included(value.clone()), Bound::Included(value)),
    }
}

fn widen_bound(bound: Bound<f64>, step: fn(f32) -> f32) -> Bound<f64> {
    match bound {
        Bound::Included(number) | Bound::Excluded(number) => Bound::Included(step(number as f32).into()),
        Bound::Unbounded => Bound::Unbounded,
    }
}
