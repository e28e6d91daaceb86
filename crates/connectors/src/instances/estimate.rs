//! Estimates the size of a read from its filter, without a request.

use cdfsql_cdf::{Filter, InstanceField, InstanceRead, InstanceSource, PropertyType};
use cdfsql_planner::connector::RowEstimate;

const DEFAULT_TABLE_ROWS: f64 = RowEstimate::DEFAULT_TABLE_ROWS;
/// The assumed number of rows that have one value of a property.
const ROWS_PER_VALUE: f64 = 100.0;

pub(super) fn estimate_read_rows(read: &InstanceRead) -> f64 {
    let key_count = read.keys.as_ref().map_or(f64::MAX, |keys| keys.values.len() as f64);
    key_count.min(estimate_filter_rows(&read.filter, &read.source))
}

fn estimate_filter_rows(filter: &Filter, source: &InstanceSource) -> f64 {
    let per_value =
        |field: &InstanceField| match (field, source.get_property(*field).map(|property| &property.kind)) {
            (InstanceField::Identity | InstanceField::ExternalId, _) => 1.0,
            (InstanceField::Space | InstanceField::Type, _)
            | (_, Some(PropertyType::Boolean | PropertyType::Enum { .. })) => DEFAULT_TABLE_ROWS / 4.0,
            _ => ROWS_PER_VALUE,
        };
    let rows = match filter {
        Filter::All => DEFAULT_TABLE_ROWS,
        Filter::Nothing => 0.0,
        Filter::Equals(field, _) => per_value(field),
        Filter::In(field, values) | Filter::ContainsAny(field, values) => {
            per_value(field) * values.len() as f64
        }
        Filter::And(terms) => {
            terms.iter().map(|term| estimate_filter_rows(term, source)).fold(DEFAULT_TABLE_ROWS, f64::min)
        }
        Filter::Or(terms) => terms.iter().map(|term| estimate_filter_rows(term, source)).sum(),
        _ => DEFAULT_TABLE_ROWS / 2.0,
    };
    rows.min(DEFAULT_TABLE_ROWS)
}
