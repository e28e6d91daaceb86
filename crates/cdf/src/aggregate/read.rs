//! The description of a request to CDF's aggregate index.

use std::ops::Bound;

use arrow_array::RecordBatch;
use itertools::Itertools;
use serde_json::Value as Json;

use crate::aggregate_index::request::{
    EXACT_INTEGER_LIMIT, MAX_INDEXED_STRING_BYTES, MAX_LIST_VALUES, MAX_MEASURES, Measure,
    build_aggregate_body, is_always_set,
};
use crate::filter::MAX_CLAUSES;
use crate::{Column, Filter, InstanceField, InstanceSource, PropertyType, Value};

const MAX_GROUP_KEYS: usize = 5;
/// Each nullable key doubles the request count, because rows with a NULL key are requested separately.
const MAX_NULLABLE_GROUP_KEYS: usize = 4;

/// An aggregate function that CDF's aggregate index can compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    CountRows,
    Count(InstanceField),
    Sum(InstanceField),
    Min(InstanceField),
    Max(InstanceField),
    Avg(InstanceField),
}

/// A grouped aggregation over the instances of `source` that match `filter`.
#[derive(Clone, Debug, PartialEq)]
pub struct AggregateRead {
    pub source: InstanceSource,
    pub filter: Filter,
    pub group_by: Vec<Column>,
    pub metrics: Vec<Metric>,
}

/// The result of an [`AggregateRead`]. Unless it has groups, the caller must aggregate the rows itself.
#[derive(Clone, Debug, PartialEq)]
pub enum AggregateResult {
    /// The group columns and then the metrics, with the values that SQL defines.
    Groups(RecordBatch),
    /// The index cannot compute exact values.
    Inexact,
    /// The index may lack recent writes that cannot be merged in, for the given reason.
    PossiblyStale(String),
}

/// The fields that CDF must group by to give this column.
pub(crate) fn get_key_fields(column: Column) -> Vec<InstanceField> {
    match column {
        Column::SPACE => vec![InstanceField::Space],
        Column::EXTERNAL_ID => vec![InstanceField::ExternalId],
        Column { field: InstanceField::Identity, .. } => {
            vec![InstanceField::Space, InstanceField::ExternalId]
        }
        Column { field, .. } => vec![field],
    }
}

impl AggregateRead {
    /// Returns why the index cannot compute this exactly, if that is known without a request.
    pub fn find_unsupported_reason(&self) -> Option<String> {
        let Some(view) = &self.source.view else { return Some("CDF aggregates only over a view".into()) };
        if view.has_filter {
            return Some(
                "the view has a filter of its own, which CDF's aggregate index may not apply".into(),
            );
        }
        let keys = self.get_group_keys();
        let nullable = keys.iter().filter(|key| !is_always_set(**key)).count();
        if keys.len() > MAX_GROUP_KEYS || nullable > MAX_NULLABLE_GROUP_KEYS {
            return Some(format!("grouping in CDF pays only up to {MAX_NULLABLE_GROUP_KEYS} properties"));
        }
        keys.iter()
            .find_map(|key| self.find_unsupported_key_reason(*key))
            .or_else(|| self.metrics.iter().find_map(|metric| self.find_unsupported_metric_reason(*metric)))
            .or_else(|| find_unsupported_filter_reason(&self.source, &self.filter))
    }

    /// Builds the body of the first request, for `EXPLAIN`.
    pub fn build_request_body(&self) -> Json {
        let keys = self.get_group_keys();
        let present = keys.iter().filter(|key| !is_always_set(**key)).map(|key| Filter::Exists(*key));
        let filter = Filter::and([self.filter.clone()].into_iter().chain(present));
        let measures = self.get_measures();
        build_aggregate_body(&self.source, &filter, &keys, &measures[..measures.len().min(MAX_MEASURES)])
    }

    pub(crate) fn get_group_keys(&self) -> Vec<InstanceField> {
        self.group_by.iter().flat_map(|column| get_key_fields(*column)).unique().collect()
    }

    pub(crate) fn has_string_keys(&self) -> bool {
        self.get_group_keys()
            .into_iter()
            .any(|key| !self.is_integer(key) && self.get_scalar_type(key) != Some(&PropertyType::Boolean))
    }

    pub(crate) fn is_integer(&self, field: InstanceField) -> bool {
        matches!(self.get_scalar_type(field), Some(PropertyType::Int32 | PropertyType::Int64))
    }

    /// Returns the measures needed to compute the metrics and verify their exactness, row count first.
    pub(crate) fn get_measures(&self) -> Vec<Measure> {
        let required_measures = |metric: &Metric| match *metric {
            Metric::CountRows => Vec::new(),
            Metric::Count(field) => vec![Measure::from_counted_field(field)],
            Metric::Min(field) => vec![Measure::Count(field), Measure::Min(field)],
            Metric::Max(field) => vec![Measure::Count(field), Measure::Max(field)],
            // The extremes bound every partial sum, and so tell whether doubles lost a digit.
            Metric::Sum(field) | Metric::Avg(field) if self.is_integer(field) => {
                vec![Measure::Count(field), Measure::Sum(field), Measure::Min(field), Measure::Max(field)]
            }
            Metric::Sum(field) | Metric::Avg(field) => vec![Measure::Count(field), Measure::Sum(field)],
        };
        [Measure::ROWS].into_iter().chain(self.metrics.iter().flat_map(required_measures)).unique().collect()
    }

    pub(crate) fn get_scalar_type(&self, field: InstanceField) -> Option<&PropertyType> {
        self.source.get_property(field).filter(|property| !property.list).map(|property| &property.kind)
    }

    fn find_unsupported_key_reason(&self, key: InstanceField) -> Option<String> {
        use PropertyType::{Boolean, Direct, Enum, Int32, Int64, Text};
        let groupable = matches!(key, InstanceField::Space | InstanceField::ExternalId)
            || matches!(
                self.get_scalar_type(key),
                Some(Text { .. } | Direct { .. } | Int32 | Int64 | Boolean | Enum { .. })
            );
        let name = self.source.get_field_name(key);
        (!groupable).then(|| {
            format!("CDF groups exactly only by single text, integer, boolean, enum and relation values, not by {name}")
        })
    }

    fn find_unsupported_metric_reason(&self, metric: Metric) -> Option<String> {
        let name = |field| self.source.get_field_name(field);
        match metric {
            Metric::CountRows => None,
            Metric::Count(field) if is_always_set(field) => None,
            Metric::Count(field) => matches!(self.get_scalar_type(field), None | Some(PropertyType::Json))
                .then(|| format!("CDF's aggregate index cannot count the rows that have {}", name(field))),
            Metric::Sum(field) | Metric::Avg(field)
                if self.get_scalar_type(field) == Some(&PropertyType::Float32) =>
            {
                Some(format!("CDF adds up the float32 {} without its decimal rounding", name(field)))
            }
            Metric::Sum(field) | Metric::Avg(field) | Metric::Min(field) | Metric::Max(field) => {
                let float = matches!(
                    self.get_scalar_type(field),
                    Some(PropertyType::Float32 | PropertyType::Float64)
                );
                (!float && !self.is_integer(field))
                    .then(|| format!("CDF aggregates only single numbers, which {} is not", name(field)))
            }
        }
    }
}

/// Why the index may not match the same rows as the query endpoint does.
pub(crate) fn find_unsupported_filter_reason(source: &InstanceSource, filter: &Filter) -> Option<String> {
    let size = filter.measure_size(source);
    if size.max_list_length > MAX_LIST_VALUES {
        return Some(format!("CDF's aggregate index takes at most {MAX_LIST_VALUES} values in a list"));
    }
    if size.clauses > MAX_CLAUSES - 3 * MAX_GROUP_KEYS {
        return Some("the filter has too many terms for CDF's aggregate index".into());
    }
    find_unsupported_term_reason(source, filter)
}

fn find_unsupported_term_reason(source: &InstanceSource, filter: &Filter) -> Option<String> {
    let Some((field, list_values)) = filter.as_leaf() else {
        return filter.children().iter().find_map(|child| find_unsupported_term_reason(source, child));
    };
    let indexed = matches!(field, InstanceField::Identity | InstanceField::Space | InstanceField::ExternalId)
        || source
            .get_property(field)
            .is_some_and(|property| !property.list && property.kind != PropertyType::Json);
    if !indexed {
        return Some(format!(
            "CDF's aggregate index cannot filter exactly on {}",
            source.get_field_name(field)
        ));
    }
    let bounds = match filter {
        Filter::Range { lower, upper, .. } => vec![lower, upper],
        _ => Vec::new(),
    };
    let bounds = bounds.into_iter().filter_map(|bound| match bound {
        Bound::Included(value) | Bound::Excluded(value) => Some(value),
        Bound::Unbounded => None,
    });
    list_values.iter().chain(bounds).find_map(|value| match value {
        Value::Text(text) if text.len() > MAX_INDEXED_STRING_BYTES => {
            Some(format!("CDF's aggregate index may not hold text over {MAX_INDEXED_STRING_BYTES} bytes"))
        }
        Value::Integer(number) if number.unsigned_abs() as f64 >= EXACT_INTEGER_LIMIT => {
            Some("CDF's aggregate index may round integers beyond 2^53".into())
        }
        _ => None,
    })
}
