//! Conditions on classic items, and their forms in `filter` and `advancedFilter`.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::resource::{ClassicField, ClassicResource, ClassicType, FilterKey};
use crate::ClassicId;

/// The maximum number of values in one clause of `advancedFilter`.
pub(super) const MAX_ADVANCED_VALUES: usize = 100;
/// A double represents every integer up to this one.
const MAX_EXACT_BOUND: f64 = 9_007_199_254_740_991.0;
/// CDF stores `confidence` in single precision, so its bounds are widened by more than the rounding error.
const FLOAT_MARGIN: f64 = 1e-6;
/// The maximum length of a metadata key or value in a filter.
const MAX_METADATA_BYTES: usize = 128;
const RESOURCE_TYPES: [&str; 5] = ["asset", "timeSeries", "file", "event", "sequence"];

/// A condition on the items of a resource. A field is an index into [`ClassicResource::get_fields`].
///
/// CDF may return items that do not satisfy a condition, for example by ignoring letter case.
#[derive(Clone, Debug, PartialEq)]
pub enum ClassicCondition {
    /// The field, or an element of it, equals one of the values.
    In {
        field: usize,
        values: Vec<Json>,
    },
    MetadataIn {
        key: String,
        values: Vec<Json>,
    },
    /// Both bounds are inclusive, and may be infinite. Times are epoch milliseconds.
    Range {
        field: usize,
        min: f64,
        max: f64,
    },
    Prefix {
        field: usize,
        prefix: String,
    },
    IsNull {
        field: usize,
    },
    And(Vec<Self>),
    Or(Vec<Self>),
}

impl ClassicCondition {
    /// Removes repeated values and invalid ids, or returns `None` if no item can match.
    pub(super) fn simplify_for(&self, resource: ClassicResource) -> Option<Self> {
        match self {
            Self::In { field, values } => {
                let definition = &resource.get_fields()[*field];
                let is_possible = |value: &&Json| match to_classic_id(value) {
                    Some(id @ ClassicId::Internal(_)) if definition.name != "securityCategories" => {
                        id.is_valid()
                    }
                    Some(id) if definition.is_unique() => id.is_valid(),
                    _ => true,
                };
                let values = values.iter().filter(is_possible).unique().cloned().collect_vec();
                (!values.is_empty()).then_some(Self::In { field: *field, values })
            }
            Self::MetadataIn { values, .. } if values.is_empty() => None,
            Self::Range { min, max, .. } if min > max => None,
            Self::And(terms) => {
                terms.iter().map(|term| term.simplify_for(resource)).collect::<Option<_>>().map(Self::And)
            }
            Self::Or(terms) => {
                let terms = terms.iter().filter_map(|term| term.simplify_for(resource)).collect_vec();
                (!terms.is_empty()).then_some(Self::Or(terms))
            }
            _ => Some(self.clone()),
        }
    }

    /// Returns the key and the value that express it in `filter`.
    pub(super) fn to_filter_entry(&self, resource: ClassicResource) -> Option<(&'static str, Json)> {
        let fields = resource.get_fields();
        match self {
            Self::In { field, values } => {
                let field = &fields[*field];
                values.iter().all(|value| is_sendable(resource, field, value)).then_some(())?;
                let wrap_each = |key: &str| values.iter().map(|value| json!({key: value})).collect::<Json>();
                match (field.filter_key, values.as_slice()) {
                    (FilterKey::Equals, [value]) => Some((field.name, value.clone())),
                    (FilterKey::List(_, max_count), _) if values.len() > max_count => None,
                    (FilterKey::List(key @ "labels", _), _) => {
                        Some((key, json!({"containsAny": wrap_each("externalId")})))
                    }
                    (FilterKey::List(key @ "dataSetIds", _), _) => Some((key, wrap_each("id"))),
                    (FilterKey::List(key, _), _) => Some((key, json!(values))),
                    _ => None,
                }
            }
            Self::MetadataIn { key, values } => {
                let [value] = values.as_slice() else { return None };
                is_sendable_metadata(key, values).then(|| ("metadata", json!({key: value})))
            }
            Self::Range { field, min, max } if fields[*field].filter_key == FilterKey::Range => {
                Some((fields[*field].name, build_bounds(&fields[*field], [("min", *min), ("max", *max)])?))
            }
            Self::Prefix { field, prefix } if let FilterKey::Prefix(key) = fields[*field].filter_key => {
                Some((key, json!(prefix))).filter(|(_, value)| is_sendable(resource, &fields[*field], value))
            }
            Self::IsNull { field } => match (resource, fields[*field].name) {
                (ClassicResource::Events, "endTime") => Some(("endTime", json!({"isNull": true}))),
                (ClassicResource::Assets, "parentId") => Some(("root", json!(true))),
                _ => None,
            },
            _ => None,
        }
    }

    /// Returns a clause of `advancedFilter` that it implies, at most `max_depth` levels deep.
    pub(super) fn to_advanced_filter(&self, resource: ClassicResource, max_depth: usize) -> Option<Json> {
        let get_field = |index: &usize| {
            Some(&resource.get_fields()[*index]).filter(|field| {
                field.value_type != ClassicType::Boolean
                    && !matches!(field.name, "parentExternalId" | "securityCategories")
            })
        };
        let inner_depth = max_depth.checked_sub(1).filter(|_| resource.has_advanced_list())?;
        match self {
            Self::In { values, .. } | Self::MetadataIn { values, .. }
                if values.len() > MAX_ADVANCED_VALUES =>
            {
                None
            }
            Self::In { field, values } => {
                let field = get_field(field)
                    .filter(|field| values.iter().all(|value| is_sendable(resource, field, value)))?;
                let is_list = matches!(field.value_type, ClassicType::IdList | ClassicType::Labels);
                let operator = if is_list { "containsAny" } else { "in" };
                Some(json!({operator: {"property": [field.name], "values": values}}))
            }
            Self::MetadataIn { key, values } => is_sendable_metadata(key, values)
                .then(|| json!({"in": {"property": ["metadata", key], "values": values}})),
            Self::Range { field, min, max } => {
                let field = get_field(field)?;
                let mut range = build_bounds(field, [("gte", *min), ("lte", *max)])?;
                range["property"] = json!([field.name]);
                Some(json!({"range": range}))
            }
            Self::Prefix { field, prefix } => {
                // Descriptions are indexed for search, so a prefix of one may not match.
                let field = get_field(field).filter(|field| field.name != "description")?;
                is_sendable(resource, field, &json!(prefix))
                    .then(|| json!({"prefix": {"property": [field.name], "value": prefix}}))
            }
            Self::IsNull { .. } => None,
            Self::And(terms) => {
                let terms = terms
                    .iter()
                    .filter_map(|term| term.to_advanced_filter(resource, inner_depth))
                    .collect_vec();
                (!terms.is_empty()).then(|| json!({"and": terms}))
            }
            Self::Or(terms) => {
                let terms = terms.iter().map(|term| term.to_advanced_filter(resource, inner_depth));
                Some(json!({"or": terms.collect::<Option<Json>>()?}))
            }
        }
    }

    /// Returns an upper bound of the number of clauses in [`Self::to_advanced_filter`].
    pub(super) fn count_clauses(&self) -> usize {
        match self {
            Self::And(terms) | Self::Or(terms) => 1 + terms.iter().map(Self::count_clauses).sum::<usize>(),
            _ => 1,
        }
    }
}

pub(super) fn to_classic_id(value: &Json) -> Option<ClassicId> {
    match value {
        Json::String(id) => Some(ClassicId::External(id.clone())),
        _ => value.as_i64().map(ClassicId::Internal),
    }
}

/// Returns whether CDF accepts `value` as a literal in a filter on `field`.
fn is_sendable(resource: ClassicResource, field: &ClassicField, value: &Json) -> bool {
    let Json::String(text) = value else { return true };
    let max_bytes = match (resource, field.name) {
        _ if field.value_type == ClassicType::ResourceType => return RESOURCE_TYPES.contains(&text.as_str()),
        (_, "type" | "subtype") => 64,
        (_, "source") => 128,
        (ClassicResource::Assets | ClassicResource::Labels, "name") => 140,
        _ => 255,
    };
    is_sendable_text(text, max_bytes)
}

fn is_sendable_metadata(key: &str, values: &[Json]) -> bool {
    values.iter().filter_map(Json::as_str).chain([key]).all(|text| is_sendable_text(text, MAX_METADATA_BYTES))
}

fn is_sendable_text(text: &str, max_bytes: usize) -> bool {
    !text.trim().is_empty() && text.len() <= max_bytes && !text.contains('\0')
}

/// Returns an object of the lower and the upper bound, without those that CDF rejects, or `None` if none remains.
fn build_bounds(field: &ClassicField, [(min_key, min), (max_key, max)]: [(&str, f64); 2]) -> Option<Json> {
    let bounds = match field.value_type {
        ClassicType::Float => [(min_key, min - FLOAT_MARGIN), (max_key, max + FLOAT_MARGIN)]
            .map(|(key, bound)| (0.0..=1.0).contains(&bound).then(|| (key, json!(bound)))),
        _ => [(min_key, min), (max_key, max)]
            .map(|(key, bound)| (0.0..=MAX_EXACT_BOUND).contains(&bound).then(|| (key, json!(bound as i64)))),
    };
    bounds.iter().any(Option::is_some).then(|| bounds.into_iter().flatten().collect())
}
