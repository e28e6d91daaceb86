//! Detects whether the aggregate index folds the letter case of group keys, as CDF's classic aggregates do.
//!
//! A response alone does not show this, but every project has Cognite's units, whose symbols mix cases.

use std::sync::Arc;

use crate::aggregate_index::request::{self, GroupKey, Measure};
use crate::client::UNITS_SPACE;
use crate::http::RetryPolicy;
use crate::{
    ErrorKind, Filter, InstanceField, InstanceKind, InstanceSource, Property, PropertyType, Reader, Result,
    View,
};

/// Also returns `false` if CDF rejects or forbids the probe.
pub(crate) async fn are_keys_case_folded(reader: &Reader) -> Result<bool> {
    let cache = &reader.client.cache.folds_key_case;
    if let Some(is_folded) = cache.get(&()) {
        return Ok(is_folded);
    }
    let symbol = Property {
        name: "symbol".to_owned(),
        description: None,
        kind: PropertyType::Text { byte_order: true },
        list: false,
        unit: None,
    };
    let view = View { properties: vec![symbol], ..View::from_core_view("CogniteUnit") };
    let units = InstanceSource { view: Some(Arc::new(view)), kind: InstanceKind::Node };
    let filter = Filter::and([
        Filter::from_strings(InstanceField::Space, [UNITS_SPACE]),
        Filter::Exists(InstanceField::Property(0)),
    ]);
    let response = request::send_aggregate_request(
        reader,
        &units,
        &filter,
        &[InstanceField::Property(0)],
        &[Measure::ROWS],
        RetryPolicy::HasFallback,
    );
    let groups = match response.await {
        Ok(groups) => groups.unwrap_or_default(),
        Err(error) if error.is_rejection() || error.kind() == ErrorKind::Forbidden => Vec::new(),
        Err(error) => return Err(error),
    };
    let any_key_contains = |case: fn(char) -> bool| {
        groups
            .iter()
            .flat_map(|group| &group.keys)
            .any(|key| matches!(key, GroupKey::Text(text) if text.contains(case)))
    };
    let is_folded = any_key_contains(char::is_lowercase) != any_key_contains(char::is_uppercase);
    cache.insert((), is_folded);
    Ok(is_folded)
}
