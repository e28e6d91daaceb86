//! Fetches all groups, although a response is limited to 1,000 and may omit rows with a NULL key.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use itertools::Itertools;

use super::key_partitions::partition_keys;
use crate::aggregate_index::request::{
    self, Group, GroupKey, MAX_GROUPS, MAX_LIST_VALUES, Measure, is_always_set,
};
use crate::filter::MAX_CLAUSES;
use crate::http::RetryPolicy;
use crate::{AggregateRead, Filter, InstanceField, PropertyType, Reader, Result, Value};

/// Beyond this many requests, scanning the rows is likely to be faster.
const MAX_REQUESTS: usize = 64;
/// About as many groups as can be excluded within the limit on clauses.
const MAX_EXPECTED_GROUPS: u64 = 8 * MAX_GROUPS as u64;
const BRANCHING_FACTOR: usize = 4;
/// The target size of a partition of text keys. It leaves a margin for skew within one response.
const GROUPS_PER_PARTITION: u64 = 400;
const MAX_PARTITIONS: u64 = 7;

/// `None` means that no exact result is available.
type Groups = Option<Vec<Group>>;

/// A group's measures. A measure of no values is absent.
pub(super) type MeasureValues = HashMap<Measure, f64>;
/// The measures of each group, by its values of the `group_by` columns.
pub(super) type GroupValues = BTreeMap<Vec<GroupKey>, MeasureValues>;

/// Adds the measures of further rows of the same group to `accumulated`.
pub(super) fn merge_measures(
    accumulated: &mut MeasureValues,
    values: impl IntoIterator<Item = (Measure, f64)>,
) {
    for (measure, value) in values {
        let combine = |total: &mut f64| {
            *total = match measure {
                Measure::Count(_) | Measure::Sum(_) => *total + value,
                Measure::Min(_) => total.min(value),
                Measure::Max(_) => total.max(value),
            }
        };
        accumulated.entry(measure).and_modify(combine).or_insert(value);
    }
}

/// The ungrouped counts, which the groups must add up to.
#[derive(Clone, Copy)]
pub(super) struct UngroupedCounts {
    row_count: u64,
    /// Rows in which the key of a plain count is NULL.
    null_key_count: u64,
}

impl UngroupedCounts {
    pub async fn fetch_counts(reader: &Reader, read: &AggregateRead) -> Result<Option<UngroupedCounts>> {
        let keyed = find_plain_count_key(read).map(Measure::Count);
        let measures = [Measure::ROWS].into_iter().chain(keyed).collect_vec();
        let groups = request::send_aggregate_request(
            reader,
            &read.source,
            &read.filter,
            &[],
            &measures,
            RetryPolicy::HasFallback,
        )
        .await?;
        Ok(groups.map(|groups| {
            let count = |index| groups.first().map_or(0, |all| all.get_count(index));
            UngroupedCounts { row_count: count(0), null_key_count: count(0).saturating_sub(count(1)) }
        }))
    }
}

/// Fetches the groups for one set of measures.
pub(super) struct GroupFetcher<'a, T> {
    pub reader: &'a Reader,
    pub read: &'a AggregateRead,
    pub measures: &'a [Measure],
    pub total: T,
    pub request_count: &'a AtomicUsize,
}

impl<T: Future<Output = Result<Option<UngroupedCounts>>> + Clone + Send + Sync> GroupFetcher<'_, T> {
    pub async fn fetch_all_groups(&self) -> Result<Groups> {
        let keys = self.read.get_group_keys();
        if keys.is_empty() {
            return self.send_request(&self.read.filter, &[]).await;
        }
        let nullable = keys.iter().copied().filter(|key| !is_always_set(*key)).collect_vec();
        let patterns = nullable.iter().copied().powerset().collect_vec();
        // With several nullable keys there are many NULL patterns, so fetch them only if rows are missing.
        let (first, second) = patterns.split_at(if patterns.len() > 2 { 1 } else { patterns.len() });
        let mut groups = Vec::new();
        for patterns in [first, second] {
            let fetches = try_join_all(
                patterns.iter().map(|null_keys| self.fetch_groups_with_null_keys(&keys, null_keys)),
            );
            let (found, total) = tokio::try_join!(fetches, self.total.clone())?;
            let Some((found, total)) = concatenate_groups(found).zip(total) else { return Ok(None) };
            groups.extend(found);
            if count_rows(&groups) == total.row_count {
                return Ok(Some(groups));
            }
        }
        Ok(None)
    }

    /// Fetches the groups of the rows in which exactly `null_keys` are NULL.
    async fn fetch_groups_with_null_keys(
        &self,
        keys: &[InstanceField],
        null_keys: &[InstanceField],
    ) -> Result<Groups> {
        let presence =
            keys.iter().filter(|key| !is_always_set(**key)).map(|key| match null_keys.contains(key) {
                true => Filter::Exists(*key).negate(),
                false => Filter::Exists(*key),
            });
        let filter = Filter::and([self.read.filter.clone()].into_iter().chain(presence));
        let present = keys.iter().copied().filter(|key| !null_keys.contains(key)).collect_vec();
        let with_nulls = |group: Group| {
            let mut found = group.keys.into_iter();
            let key = |key| {
                if null_keys.contains(key) { GroupKey::Null } else { found.next().unwrap_or(GroupKey::Null) }
            };
            Group { keys: keys.iter().map(key).collect(), values: group.values }
        };
        let groups = match find_plain_count_key(self.read).filter(|_| present.is_empty()) {
            Some(_) => {
                self.total.clone().await?.map(|total| vec![Group::from_row_count(total.null_key_count)])
            }
            None => self.fetch_untruncated(filter, &present).await?,
        };
        Ok(groups
            .map(|groups| groups.into_iter().filter(|group| group.row_count() > 0).map(with_nulls).collect()))
    }

    async fn fetch_untruncated(&self, filter: Filter, keys: &[InstanceField]) -> Result<Groups> {
        let Some(groups) = self.send_request(&filter, keys).await? else { return Ok(None) };
        if groups.len() < MAX_GROUPS {
            return Ok(Some(groups));
        }
        let Some(total) = self.total.clone().await? else { return Ok(None) };
        let expected_group_count =
            total.row_count.saturating_mul(MAX_GROUPS as u64) / count_rows(&groups).max(1);
        if expected_group_count > MAX_EXPECTED_GROUPS {
            return Ok(None);
        }
        let partition_count = expected_group_count.saturating_sub(MAX_GROUPS as u64) / GROUPS_PER_PARTITION;
        match keys {
            [key]
                if partition_count > 1
                    && matches!(self.read.get_scalar_type(*key), Some(PropertyType::Text { .. })) =>
            {
                let partition_count = partition_count.min(MAX_PARTITIONS) as usize;
                self.complete_in_partitions(filter, *key, groups, partition_count, total).await
            }
            _ => self.complete_groups(filter, keys, Some(groups)).await,
        }
    }

    /// Adds the groups that the truncated response `groups` lacks, with concurrent requests for prefixes of `key`.
    async fn complete_in_partitions(
        &self,
        filter: Filter,
        key: InstanceField,
        groups: Vec<Group>,
        partition_count: usize,
        total: UngroupedCounts,
    ) -> Result<Groups> {
        let keys = &[key];
        let values = groups.iter().filter_map(|group| group.keys[0].to_value()).collect_vec();
        let sample = values
            .iter()
            .filter_map(|value| match value {
                Value::Text(text) => Some(text.as_str()),
                _ => None,
            })
            .collect_vec();
        let remainder = Filter::and([filter, build_in_filter(key, &values).negate()]);
        let filters = partition_keys(key, &sample, partition_count).into_iter();
        let filters = filters.map(|partition| Filter::and([remainder.clone(), partition])).collect_vec();
        let mut responses =
            try_join_all(filters.iter().map(|filter| self.send_request(filter, keys))).await?;
        let row_count = responses
            .iter()
            .flatten()
            .map(|groups| count_rows(groups))
            .fold(count_rows(&groups), u64::saturating_add);
        let null_key_count = find_plain_count_key(self.read).map_or(0, |_| total.null_key_count);
        // If the rows add up, a full response is not a truncated one.
        if row_count.saturating_add(null_key_count) != total.row_count {
            let partitions = filters.into_iter().zip(responses);
            responses =
                try_join_all(partitions.map(|(filter, groups)| self.complete_groups(filter, keys, groups)))
                    .await?;
        }
        Ok(concatenate_groups(responses.into_iter().chain([Some(groups)])))
    }

    /// If `response` is truncated, requests the key values that it did not contain. This relies on no
    /// ordering, so it works for every type and for any subset of groups that CDF returns.
    fn complete_groups<'b>(
        &'b self,
        filter: Filter,
        keys: &'b [InstanceField],
        response: Groups,
    ) -> BoxFuture<'b, Result<Groups>> {
        async move {
            let Some(groups) = response else { return Ok(None) };
            if groups.len() < MAX_GROUPS {
                return Ok(Some(groups));
            }
            let distinct =
                |index: usize| groups.iter().map(|group| &group.keys[index]).unique().collect_vec();
            let highest_cardinality = keys
                .iter()
                .enumerate()
                .map(|(index, key)| (*key, distinct(index)))
                .max_by_key(|(_, values)| values.len());
            let Some((key, values)) = highest_cardinality else { return Ok(None) };
            let values = values.into_iter().filter_map(GroupKey::to_value).collect_vec();

            // With one key, each returned group is complete. With several, the returned values are fetched again.
            let mut parts = vec![build_in_filter(key, &values).negate()];
            let complete_groups = if keys.len() == 1 {
                groups
            } else {
                parts.extend(
                    values
                        .chunks(values.len().div_ceil(BRANCHING_FACTOR))
                        .map(|values| build_in_filter(key, values)),
                );
                Vec::new()
            };
            let filters = parts.into_iter().map(|part| Filter::and([filter.clone(), part])).collect_vec();
            let fetches = filters.into_iter().map(|filter| async move {
                let response = self.send_request(&filter, keys).await?;
                self.complete_groups(filter, keys, response).await
            });
            Ok(concatenate_groups(try_join_all(fetches).await?.into_iter().chain([Some(complete_groups)])))
        }
        .boxed()
    }

    async fn send_request(&self, filter: &Filter, keys: &[InstanceField]) -> Result<Groups> {
        let source = &self.read.source;
        if self.request_count.fetch_add(1, Ordering::Relaxed) >= MAX_REQUESTS
            || filter.measure_size(source).clauses > MAX_CLAUSES
        {
            return Ok(None);
        }
        request::send_aggregate_request(
            self.reader,
            source,
            filter,
            keys,
            self.measures,
            RetryPolicy::HasFallback,
        )
        .await
    }
}

/// The nullable key of a read that only counts rows by it. Its NULL group follows from the ungrouped counts.
fn find_plain_count_key(read: &AggregateRead) -> Option<InstanceField> {
    read.get_group_keys()
        .into_iter()
        .exactly_one()
        .ok()
        .filter(|key| !is_always_set(*key) && read.get_measures().len() == 1)
}

fn count_rows(groups: &[Group]) -> u64 {
    groups.iter().fold(0, |sum, group| sum.saturating_add(group.row_count()))
}

fn concatenate_groups(parts: impl IntoIterator<Item = Groups>) -> Groups {
    Some(parts.into_iter().collect::<Option<Vec<_>>>()?.concat())
}

fn build_in_filter(field: InstanceField, values: &[Value]) -> Filter {
    match values {
        [Value::Boolean(_), ..] => {
            Filter::or(values.iter().map(|value| Filter::Equals(field, value.clone())))
        }
        _ => Filter::or(values.chunks(MAX_LIST_VALUES).map(|values| Filter::In(field, values.to_vec()))),
    }
}
