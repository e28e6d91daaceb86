//! Translates a join's dynamic filters to CDF filters on a view.

use cdfsql_cdf::{FieldComponent, Filter, InstanceField, MAX_LIST_VALUES};
use cdfsql_planner::ExecutionContext;
use cdfsql_planner::connector::LookupSupport;
use cdfsql_planner::dynamic_filter::{KeyComparison, ScanDynamicFilter};
use cdfsql_planner::expressions::{as_string, build_column};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use itertools::Itertools;

use super::column_filter::{
    FilterColumn, FilterValueType, PushedFilter, build_in_filter, build_instance_value,
};
use super::columns::ViewTable;
use super::predicate::FilterTranslator;

/// Returns how a scan of `table` uses `keys`, all of which are from [`select_supported_keys`].
pub(super) fn classify_keys(table: &ViewTable, keys: &[ScanDynamicFilter]) -> LookupSupport {
    let is_selective = |key: &ScanDynamicFilter| {
        let has_few_values = matches!(
            FilterColumn::new(table, key.subject).kind,
            FilterValueType::Space | FilterValueType::Boolean | FilterValueType::Enum(_)
        );
        !key.is_range() && !has_few_values
    };
    match keys {
        [] => LookupSupport::Unsupported,
        _ if keys
            .iter()
            .any(|key| is_selective(key) && is_immutable(FilterColumn::new(table, key.subject).field)) =>
        {
            LookupSupport::Optional
        }
        _ if keys.iter().any(is_selective) => LookupSupport::Indivisible,
        _ => LookupSupport::Unselective,
    }
}

/// Returns a hint on how to rewrite the join so that `keys` can be sent to CDF.
pub(crate) fn format_lookup_hint(table: &ViewTable, keys: &[ScanDynamicFilter]) -> Option<String> {
    let component = keys
        .iter()
        .map(|key| FilterColumn::new(table, key.subject))
        .find(|t| t.kind == FilterValueType::RelationComponent)?;
    let instance_id_column =
        &table.columns[table.find_column_index(component.field, FieldComponent::InstanceId)?].info.name;
    Some(format!(
        "{} is not looked up, because {} is half of a relation; join on {instance_id_column}, or on its space as well",
        table.get_name(),
        component.column.info.name
    ))
}

impl FilterTranslator<'_> {
    /// Translates the run-time values of `keys`, which are from [`select_supported_keys`].
    pub(super) fn translate_dynamic_filters(
        &self,
        keys: &[ScanDynamicFilter],
        context: &ExecutionContext,
    ) -> Result<Vec<Filter>> {
        let mut filters = Vec::new();
        for key in keys {
            let Some(values) = key.get_values(context)? else { continue };
            let target = FilterColumn::new(self.table, key.subject);
            let has_null = values.iter().any(ScalarValue::is_null);
            let matching = match (key.comparison, find_space_key(self.table, key, keys)) {
                (KeyComparison::UnlessNull, _) if has_null => continue,
                (KeyComparison::AtLeast | KeyComparison::AtMost, _) => self.build_range_filter(key, values),
                (_, Some(spaces)) => {
                    let spaces = spaces.get_values(context)?.unwrap_or_default();
                    let pairs = spaces
                        .iter()
                        .zip(&values)
                        .filter_map(|(space, id)| Some((as_string(space)?, as_string(id)?)));
                    let id_field = if target.kind == FilterValueType::ExternalId {
                        InstanceField::Identity
                    } else {
                        target.field
                    };
                    PushedFilter::new_exact(build_in_filter(
                        id_field,
                        pairs.unique().filter_map(|(space, id)| build_instance_value(space, id)).collect(),
                    ))
                }
                _ if is_space_of_pair(self.table, key, keys) => continue,
                _ => {
                    let values = values.into_iter().flat_map(|value| key.expand_value(value)).collect_vec();
                    let values = values.iter().collect_vec();
                    if key.any_item { target.build_has_any(&values) } else { target.build_in_list(&values) }
                }
            };
            let nulls =
                (key.comparison == KeyComparison::NullSafe && has_null).then(|| target.build_is_null());
            let matching = PushedFilter { filter: chunk_mutable_list(matching.filter), ..matching };
            filters.push(PushedFilter::from_disjuncts([matching].into_iter().chain(nulls)).filter);
        }
        Ok(filters)
    }

    fn build_range_filter(&self, key: &ScanDynamicFilter, values: Vec<ScalarValue>) -> PushedFilter {
        let values = values.into_iter().filter(|value| !value.is_null());
        let order = |a: &ScalarValue, b: &ScalarValue| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal);
        let (op, bound) = match key.comparison {
            KeyComparison::AtLeast => (Operator::GtEq, values.min_by(order)),
            _ => (Operator::LtEq, values.max_by(order)),
        };
        let pushed = self.translate_comparison(
            &build_column(self.schema, key.subject),
            op,
            &bound.unwrap_or(ScalarValue::Null),
        );
        pushed.unwrap_or(PushedFilter::new_exact(Filter::All))
    }
}

pub(super) fn select_supported_keys(table: &ViewTable, keys: &[ScanDynamicFilter]) -> Vec<ScanDynamicFilter> {
    let usable = |key: &&ScanDynamicFilter| {
        let target = FilterColumn::new(table, key.subject);
        target.is_list == key.any_item
            && match target.kind {
                FilterValueType::RelationComponent => {
                    find_space_key(table, key, keys).is_some() || is_space_of_pair(table, key, keys)
                }
                FilterValueType::Int32
                | FilterValueType::Int64
                | FilterValueType::Timestamp
                | FilterValueType::Date
                | FilterValueType::Float32
                | FilterValueType::Float64 => true,
                FilterValueType::Opaque => false,
                _ => !key.is_range(),
            }
    };
    keys.iter().filter(usable).cloned().collect()
}

/// For a key on an external id, the same join's key on the space that goes with it.
fn find_space_key<'a>(
    table: &ViewTable,
    key: &ScanDynamicFilter,
    keys: &'a [ScanDynamicFilter],
) -> Option<&'a ScanDynamicFilter> {
    let target = FilterColumn::new(table, key.subject);
    let space = match (target.kind, target.column.read.component) {
        (FilterValueType::ExternalId, _) => {
            table.find_column_index(InstanceField::Space, FieldComponent::Value)?
        }
        (FilterValueType::RelationComponent, FieldComponent::ExternalId) if !target.is_list => {
            table.find_column_index(target.field, FieldComponent::Space)?
        }
        _ => return None,
    };
    let pairs =
        |key: &ScanDynamicFilter| matches!(key.comparison, KeyComparison::Equal | KeyComparison::NullSafe);
    keys.iter()
        .find(|other| other.subject == space && other.input_id == key.input_id && pairs(key) && pairs(other))
}

fn is_space_of_pair(table: &ViewTable, key: &ScanDynamicFilter, keys: &[ScanDynamicFilter]) -> bool {
    keys.iter()
        .filter_map(|id| find_space_key(table, id, keys))
        .any(|space| (space.input_id, space.column_index) == (key.input_id, key.column_index))
}

pub(super) fn is_immutable(field: InstanceField) -> bool {
    matches!(field, InstanceField::Identity | InstanceField::Space | InstanceField::ExternalId)
}

/// Rewrites a long list on a mutable field as a disjunction of lists, which is one request. Across several
/// requests, a row that changes from one listed value to another could be returned twice or never.
pub(super) fn chunk_mutable_list(filter: Filter) -> Filter {
    let (build_filter, field, values): (fn(_, _) -> _, _, _) = match &filter {
        Filter::In(field, values) => (Filter::In, *field, values),
        Filter::ContainsAny(field, values) => (Filter::ContainsAny, *field, values),
        _ => return filter,
    };
    if values.len() <= MAX_LIST_VALUES || is_immutable(field) {
        return filter;
    }
    Filter::Or(values.chunks(MAX_LIST_VALUES).map(|chunk| build_filter(field, chunk.to_vec())).collect())
}
