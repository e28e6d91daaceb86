//! Row count estimates, used only to size work.

use std::collections::BTreeMap;

use super::request::{self, Group, GroupKey, MAX_LIST_VALUES, Measure, build_aggregate_body};
use crate::filter::MAX_CLAUSES;
use crate::http::RetryPolicy;

use crate::{Filter, InstanceField, InstanceSource, Reader};

pub(crate) async fn estimate_row_count(
    reader: &Reader,
    source: &InstanceSource,
    filter: &Filter,
) -> Option<u64> {
    if let Some(row_count) = get_cached_row_count(reader, source, filter) {
        return Some(row_count);
    }
    if !can_count(source, filter) {
        return None;
    }
    let groups = request::send_aggregate_request(
        reader,
        source,
        filter,
        &[],
        &[Measure::ROWS],
        RetryPolicy::BestEffort,
    )
    .await
    .ok()??;
    let row_count = groups.first().map_or(0, Group::row_count);
    cache_row_count(reader, source, filter, row_count);
    Some(row_count)
}

pub(crate) async fn count_rows_by_space(
    reader: &Reader,
    source: &InstanceSource,
    filter: &Filter,
) -> Option<BTreeMap<String, u64>> {
    if !can_count(source, filter) {
        return None;
    }
    let groups = request::send_aggregate_request(
        reader,
        source,
        filter,
        &[InstanceField::Space],
        &[Measure::ROWS],
        RetryPolicy::BestEffort,
    )
    .await
    .ok()??;
    let entry = |group: Group| match group.keys.first() {
        Some(GroupKey::Text(space)) if group.row_count() > 0 => {
            Some((space.clone(), group.row_count().min(u32::MAX.into())))
        }
        _ => None,
    };
    Some(groups.into_iter().filter_map(entry).collect())
}

pub(crate) fn get_cached_row_count(reader: &Reader, source: &InstanceSource, filter: &Filter) -> Option<u64> {
    can_count(source, filter).then(|| reader.client.cache.row_counts.get(&build_cache_key(source, filter)))?
}

pub(crate) fn cache_row_count(reader: &Reader, source: &InstanceSource, filter: &Filter, row_count: u64) {
    if can_count(source, filter) {
        reader.client.cache.row_counts.insert(build_cache_key(source, filter), row_count);
    }
}

fn can_count(source: &InstanceSource, filter: &Filter) -> bool {
    let size = filter.measure_size(source);
    source.view.is_some() && size.max_list_length <= MAX_LIST_VALUES && size.clauses <= MAX_CLAUSES
}

fn build_cache_key(source: &InstanceSource, filter: &Filter) -> String {
    build_aggregate_body(source, filter, &[], &[]).to_string()
}
