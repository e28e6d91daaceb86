//! A join's dynamic filters as conditions on classic items.

use cdfsql_cdf::{ClassicCondition, ClassicRead, ClassicResource, ClassicType, ConditionPlacement};
use cdfsql_planner::ExecutionContext;
use cdfsql_planner::connector::LookupSupport;
use cdfsql_planner::dynamic_filter::{KeyComparison, ScanDynamicFilter};
use cdfsql_planner::preimage::{Interval, compute_thresholds};
use datafusion::common::{Result, ScalarValue};
use itertools::Itertools;
use serde_json::json;

use super::predicate::{build_in_condition, build_range_condition};

/// A key is selective only if this many of its values can be sent.
const MIN_SELECTIVE_VALUES: usize = 250;

/// Returns how a scan of `resource` can use `key`.
pub(super) fn classify_key(resource: ClassicResource, key: &ScanDynamicFilter) -> LookupSupport {
    let (field, value_type) = (key.subject, resource.get_fields()[key.subject].value_type);
    let is_sent = |condition| {
        let read = ClassicRead { conditions: vec![condition], ..ClassicRead::new(resource, Vec::new()) };
        read.plan_requests().placements != [ConditionPlacement::Unsent]
    };
    let can_send_values = |value_count: usize| {
        let is_id = matches!(value_type, ClassicType::Id | ClassicType::IdList);
        let values =
            (1..=value_count).map(|number| if is_id { json!(number) } else { json!(number.to_string()) });
        is_sent(ClassicCondition::In { field, values: values.collect() })
    };
    let has_lookup_type = match value_type {
        ClassicType::Id | ClassicType::Text => !key.any_item && !key.is_range(),
        ClassicType::IdList | ClassicType::Labels => key.any_item && !key.is_range(),
        _ => false,
    };
    match value_type {
        ClassicType::Timestamp if is_sent(ClassicCondition::Range { field, min: 1.0, max: 2.0 }) => {
            LookupSupport::Unselective
        }
        _ if has_lookup_type && can_send_values(MIN_SELECTIVE_VALUES) => LookupSupport::Optional,
        _ if has_lookup_type && can_send_values(1) => LookupSupport::Unselective,
        _ => LookupSupport::Unsupported,
    }
}

/// Translates the run-time values of a `key` that [`classify_key`] supports.
pub(super) fn translate_key(
    resource: ClassicResource,
    key: &ScanDynamicFilter,
    context: &ExecutionContext,
) -> Result<Option<ClassicCondition>> {
    let Some(values) = key.get_values(context)? else { return Ok(None) };
    if matches!(key.comparison, KeyComparison::NullSafe | KeyComparison::UnlessNull)
        && values.iter().any(ScalarValue::is_null)
    {
        return Ok(None);
    }
    let values = values.into_iter().flat_map(|value| key.expand_value(value)).collect_vec();
    let value_type = resource.get_fields()[key.subject].value_type;
    if value_type != ClassicType::Timestamp {
        return Ok(build_in_condition(key.subject, value_type, &values));
    }
    let Some(thresholds) = values.iter().map(compute_thresholds).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let start = thresholds.iter().map(|(at_least, _)| *at_least).min().unwrap_or(i128::MAX);
    let end = thresholds.iter().map(|(_, above)| *above).max().unwrap_or(i128::MIN);
    let interval = match key.comparison {
        KeyComparison::AtLeast => Interval { start, end: i128::MAX },
        KeyComparison::AtMost => Interval { start: i128::MIN, end },
        _ => Interval { start, end },
    };
    Ok(Some(build_range_condition(key.subject, interval)))
}
