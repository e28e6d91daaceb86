//! CDF's filter language, as a plain value.

use std::collections::BTreeMap;
use std::ops::Bound;

use chrono::{DateTime, NaiveDate, SecondsFormat};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::{InstanceField, InstanceId, InstanceSource, PropertyType};

/// The most values in one `in` or `containsAny` on the query endpoint.
pub const MAX_LIST_VALUES: usize = 1000;
/// No limits are published for these filters, so those of CDF's classic APIs are kept.
pub(crate) const MAX_CLAUSES: usize = 100;
pub(crate) const MAX_DEPTH: usize = 10;
/// Reserved for the terms that select the view, a batch of keys and a split.
const RESERVED_CLAUSES: usize = 36;

/// A literal in a filter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Text(String),
    Boolean(bool),
    Integer(i64),
    Float(f64),
    /// Milliseconds since 1970.
    Timestamp(i64),
    /// Days since 1970.
    Date(i32),
    Instance(InstanceId),
}

/// A CDF filter, sent unchanged. The caller decides whether it is equivalent to a SQL predicate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Filter {
    All,
    /// Matches no row, and costs no request.
    Nothing,
    Equals(InstanceField, Value),
    In(InstanceField, Vec<Value>),
    Range {
        field: InstanceField,
        lower: Bound<Value>,
        upper: Bound<Value>,
    },
    Prefix(InstanceField, String),
    Exists(InstanceField),
    ContainsAny(InstanceField, Vec<Value>),
    ContainsAll(InstanceField, Vec<Value>),
    And(Vec<Filter>),
    Or(Vec<Filter>),
    Not(Box<Filter>),
}

/// The measures of a filter that CDF limits.
#[derive(Clone, Copy)]
pub(crate) struct FilterSize {
    pub clauses: usize,
    pub depth: usize,
    pub max_list_length: usize,
}

impl Filter {
    /// Builds a flattened conjunction.
    pub fn and(terms: impl IntoIterator<Item = Filter>) -> Filter {
        let mut flat = Vec::new();
        for term in terms {
            match term {
                Filter::All => {}
                Filter::Nothing => return Filter::Nothing,
                Filter::And(inner) => flat.extend(inner),
                other => flat.push(other),
            }
        }
        if flat.len() > 1 { Filter::And(flat) } else { flat.pop().unwrap_or(Filter::All) }
    }

    /// Builds a flattened disjunction.
    pub fn or(terms: impl IntoIterator<Item = Filter>) -> Filter {
        let mut flat = Vec::new();
        for term in terms {
            match term {
                Filter::Nothing => {}
                Filter::All => return Filter::All,
                Filter::Or(inner) => flat.extend(inner),
                other => flat.push(other),
            }
        }
        if flat.len() > 1 { Filter::Or(flat) } else { flat.pop().unwrap_or(Filter::Nothing) }
    }

    /// CDF's `not`. Whether it matches a row that lacks the value is unknown.
    pub fn negate(self) -> Filter {
        match self {
            Filter::All => Filter::Nothing,
            Filter::Nothing => Filter::All,
            other => Filter::Not(Box::new(other)),
        }
    }

    /// Whether the filter is within CDF's limits, excluding the clauses reserved for a read.
    pub fn is_within_limits(&self, source: &InstanceSource) -> bool {
        let size = self.measure_size(source);
        size.clauses <= MAX_CLAUSES - RESERVED_CLAUSES
            && size.depth < MAX_DEPTH
            && size.max_list_length <= MAX_LIST_VALUES
    }

    /// Encodes the filter as CDF's JSON.
    pub fn to_json(&self, source: &InstanceSource) -> Json {
        self.to_supported_forms(source).encode_json(source)
    }

    /// Counts the clauses that can be added with `and` while staying within the limits.
    pub(crate) fn count_remaining_clauses(&self, source: &InstanceSource) -> usize {
        (MAX_CLAUSES - RESERVED_CLAUSES).saturating_sub(self.measure_size(source).clauses + 1)
    }

    pub(crate) fn measure_size(&self, source: &InstanceSource) -> FilterSize {
        self.to_supported_forms(source).measure_tree()
    }

    /// The operands of an `and`, `or` or `not`.
    pub(crate) fn children(&self) -> &[Filter] {
        match self {
            Filter::And(terms) | Filter::Or(terms) => terms,
            Filter::Not(inner) => std::slice::from_ref(inner),
            _ => &[],
        }
    }

    /// The field that a leaf tests, and the values that it lists.
    pub(crate) fn as_leaf(&self) -> Option<(InstanceField, &[Value])> {
        match self {
            Filter::Equals(field, value) => Some((*field, std::slice::from_ref(value))),
            Filter::In(field, values)
            | Filter::ContainsAny(field, values)
            | Filter::ContainsAll(field, values) => Some((*field, values)),
            Filter::Range { field, .. } | Filter::Prefix(field, _) | Filter::Exists(field) => {
                Some((*field, &[]))
            }
            _ => None,
        }
    }

    /// `equals` for one value and `in` for several.
    pub(crate) fn from_strings(
        field: InstanceField,
        strings: impl IntoIterator<Item = impl Into<String>>,
    ) -> Filter {
        let mut values: Vec<Value> = strings.into_iter().map(|text| Value::Text(text.into())).collect();
        match values.len() {
            0 => Filter::Nothing,
            1 => Filter::Equals(field, values.remove(0)),
            _ => Filter::In(field, values),
        }
    }

    /// The same filter in the forms that CDF is known to accept.
    fn to_supported_forms(&self, source: &InstanceSource) -> Filter {
        let is_enum =
            |field| source.get_property(field).is_some_and(|p| matches!(p.kind, PropertyType::Enum { .. }));
        match (self, self.as_leaf()) {
            (Filter::Exists(_), Some((InstanceField::Identity, _))) => Filter::All,
            (_, Some((InstanceField::Identity, values))) => build_identity_filter(values),
            (Filter::In(field, values), _) if is_enum(*field) => {
                Filter::or(values.iter().map(|value| Filter::Equals(*field, value.clone())))
            }
            (Filter::And(terms), _) => Filter::and(terms.iter().map(|term| term.to_supported_forms(source))),
            (Filter::Or(terms), _) => Filter::or(terms.iter().map(|term| term.to_supported_forms(source))),
            (Filter::Not(inner), _) => inner.to_supported_forms(source).negate(),
            _ => self.clone(),
        }
    }

    fn measure_tree(&self) -> FilterSize {
        let own = FilterSize {
            clauses: 1,
            depth: 1,
            max_list_length: self.as_leaf().map_or(0, |(_, values)| values.len()),
        };
        self.children().iter().map(Filter::measure_tree).fold(own, |sum, child| FilterSize {
            clauses: sum.clauses + child.clauses,
            depth: sum.depth.max(child.depth + 1),
            max_list_length: sum.max_list_length.max(child.max_list_length),
        })
    }

    fn encode_json(&self, source: &InstanceSource) -> Json {
        let terms = || self.children().iter().map(|term| term.encode_json(source)).collect::<Json>();
        let leaf = |name: &str, field: InstanceField, operands: Vec<(&str, Json)>| {
            let body = [("property", source.build_property_path(field))]
                .into_iter()
                .chain(operands)
                .collect::<Json>();
            Json::from_iter([(name, body)])
        };
        let encode_list = |name, field: &InstanceField, values: &[Value]| {
            leaf(
                name,
                *field,
                vec![("values", values.iter().map(|value| value.encode_json(*field)).collect())],
            )
        };
        match self {
            Filter::All => json!({"matchAll": {}}),
            Filter::Nothing => json!({"not": {"matchAll": {}}}),
            Filter::Equals(field, value) => {
                leaf("equals", *field, vec![("value", value.encode_json(*field))])
            }
            Filter::In(field, values) => encode_list("in", field, values),
            Filter::ContainsAny(field, values) => encode_list("containsAny", field, values),
            Filter::ContainsAll(field, values) => encode_list("containsAll", field, values),
            Filter::Range { field, lower, upper } => {
                let bounds = [(lower, "gte", "gt"), (upper, "lte", "lt")];
                let operands = bounds.into_iter().filter_map(|(bound, closed, open)| match bound {
                    Bound::Included(value) => Some((closed, value.encode_json(*field))),
                    Bound::Excluded(value) => Some((open, value.encode_json(*field))),
                    Bound::Unbounded => None,
                });
                leaf("range", *field, operands.collect())
            }
            Filter::Prefix(field, prefix) => leaf("prefix", *field, vec![("value", json!(prefix))]),
            Filter::Exists(field) => leaf("exists", *field, Vec::new()),
            Filter::And(_) => Json::from_iter([("and", terms())]),
            Filter::Or(_) => Json::from_iter([("or", terms())]),
            Filter::Not(inner) => Json::from_iter([("not", inner.encode_json(source))]),
        }
    }
}

/// Builds one term per space, because CDF's index is ordered by space first.
fn build_identity_filter(values: &[Value]) -> Filter {
    let mut by_space = BTreeMap::<&str, Vec<&str>>::new();
    for value in values {
        if let Value::Instance(id) = value {
            by_space.entry(&id.space).or_default().push(&id.external_id);
        }
    }
    Filter::or(by_space.into_iter().map(|(space, ids)| {
        Filter::and([
            Filter::from_strings(InstanceField::Space, [space]),
            Filter::from_strings(InstanceField::ExternalId, ids),
        ])
    }))
}

impl Value {
    fn encode_json(&self, field: InstanceField) -> Json {
        match self {
            Value::Text(text) => json!(text),
            Value::Boolean(flag) => json!(flag),
            Value::Integer(number) => json!(number),
            Value::Float(number) => json!(number),
            // Timestamp properties are ISO text, where an instance's own times are numbers.
            Value::Timestamp(ms) => match (field, DateTime::from_timestamp_millis(*ms)) {
                (InstanceField::Property(_), Some(time)) => {
                    json!(time.to_rfc3339_opts(SecondsFormat::Millis, true))
                }
                _ => json!(ms),
            },
            Value::Date(days) => {
                NaiveDate::from_epoch_days(*days).map_or_else(|| json!(days), |date| json!(date.to_string()))
            }
            Value::Instance(id) => json!(id),
        }
    }
}
