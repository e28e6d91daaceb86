//! Converts aggregate responses into the rows that SQL defines, or returns `None` if they may be inexact.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
};
use arrow_schema::{DataType, Schema};
use futures::future::{try_join, try_join_all};
use futures::{FutureExt, TryFutureExt};
use itertools::Itertools;

use super::case_sensitivity;
use super::groups::{GroupFetcher, GroupValues, MeasureValues, UngroupedCounts, merge_measures};
use super::read::get_key_fields;
use super::recent_writes;
use crate::aggregate_index::request::{EXACT_INTEGER_LIMIT, Group, GroupKey, MAX_MEASURES, Measure};
use crate::change_feed::{RecentWrites, format_overflow_reason};
use crate::error::none_if_rejected;
use crate::instances::global_spaces;
use crate::json::widen_float32;
use crate::{
    AggregateRead, AggregateResult, Column, Error, FieldComponent, Filter, InstanceField, Metric,
    PropertyType, Reader, Result,
};

/// Why the first, optimistic requests to the index were abandoned.
enum Interruption {
    RecentWrites(RecentWrites),
    PossiblyStale(String),
    Failed(Error),
}

pub(crate) async fn compute_aggregates(reader: &Reader, read: &AggregateRead) -> Result<AggregateResult> {
    if read.find_unsupported_reason().is_some() {
        return Ok(AggregateResult::Inexact);
    }
    let check_feed = async {
        match recent_writes::find_unindexed_writes(reader, read).await {
            Ok(writes) if writes.ids.is_empty() && writes.busy_spaces.is_empty() => Ok(()),
            Ok(writes) => Err(Interruption::RecentWrites(writes)),
            Err(reason) => Err(Interruption::PossiblyStale(reason)),
        }
    };
    // Both run at once, so that the check costs no round trip if nothing was written.
    let groups = match try_join(check_feed, fetch_indexed_groups(reader, read).map_err(Interruption::Failed))
        .await
    {
        Ok(((), groups)) => groups,
        Err(Interruption::Failed(error)) => return Err(error),
        Err(Interruption::PossiblyStale(reason)) => return Ok(AggregateResult::PossiblyStale(reason)),
        Err(Interruption::RecentWrites(writes)) => {
            let has_busy_rows = recent_writes::has_rows_in_busy_spaces(reader, read, &writes).await;
            if none_if_rejected(has_busy_rows)? != Some(false) {
                return Ok(AggregateResult::PossiblyStale(format_overflow_reason()));
            }
            let remainder = recent_writes::exclude_writes(read, &writes);
            if remainder.find_unsupported_reason().is_some() {
                let reason = format!(
                    "{} recently written instances do not fit the filter of an aggregate request",
                    writes.ids.len()
                );
                return Ok(AggregateResult::PossiblyStale(reason));
            }
            let recent = recent_writes::aggregate_instances(reader, read, writes.ids);
            let both = none_if_rejected(tokio::try_join!(fetch_indexed_groups(reader, &remainder), recent))?;
            both.and_then(|(indexed, recent)| {
                let mut groups = indexed?;
                for (keys, values) in recent {
                    merge_measures(groups.entry(keys).or_default(), values);
                }
                Some(groups)
            })
        }
    };
    let batch = groups.map(|groups| build_batch(read, &groups)).transpose()?.flatten();
    Ok(batch.map_or(AggregateResult::Inexact, AggregateResult::Groups))
}

/// Returns `None` if the index cannot compute the groups exactly.
async fn fetch_indexed_groups(reader: &Reader, read: &AggregateRead) -> Result<Option<GroupValues>> {
    let has_text_keys = read.has_string_keys() && read.filter != Filter::Nothing;
    let keys_are_folded =
        async { Ok(has_text_keys && case_sensitivity::are_keys_case_folded(reader).await?) };
    let rows_are_missed = global_spaces::may_miss_global_rows(reader, &read.source, &read.filter);
    match none_if_rejected(tokio::try_join!(fetch_measures(reader, read), keys_are_folded, rows_are_missed))?
    {
        Some((Some(groups), false, false)) => Ok(Some(regroup_by_columns(read, groups))),
        _ => Ok(None),
    }
}

/// Fetches all measures of all groups. Every request includes the row count, so that responses can be
/// checked against each other.
async fn fetch_measures(
    reader: &Reader,
    read: &AggregateRead,
) -> Result<Option<HashMap<Vec<GroupKey>, MeasureValues>>> {
    let others = &read.get_measures()[1..];
    let mut sets = others.chunks(MAX_MEASURES - 1).map(|set| [&[Measure::ROWS], set].concat()).collect_vec();
    if sets.is_empty() {
        sets.push(vec![Measure::ROWS]);
    }
    let total = UngroupedCounts::fetch_counts(reader, read).boxed().shared();
    let fetch_groups = |measures| {
        let total = total.clone();
        async move {
            GroupFetcher { reader, read, measures, total, request_count: &AtomicUsize::new(0) }
                .fetch_all_groups()
                .await
        }
    };
    let groups_per_set = try_join_all(sets.iter().map(Vec::as_slice).map(fetch_groups)).await?;
    Ok(groups_per_set
        .into_iter()
        .collect::<Option<Vec<_>>>()
        .and_then(|groups_per_set| join_measure_sets(&sets, groups_per_set)))
}

fn join_measure_sets(
    sets: &[Vec<Measure>],
    groups_per_set: Vec<Vec<Group>>,
) -> Option<HashMap<Vec<GroupKey>, MeasureValues>> {
    let counts = |groups: &Vec<Group>| {
        groups.iter().map(|group| (group.keys.clone(), group.row_count())).sorted().collect_vec()
    };
    if !groups_per_set.iter().map(counts).all_equal()
        || !groups_per_set.first()?.iter().map(|group| &group.keys).all_unique()
    {
        return None;
    }
    let mut joined = HashMap::<Vec<GroupKey>, MeasureValues>::new();
    for (measures, groups) in sets.iter().zip(groups_per_set) {
        for Group { keys, values } in groups {
            let present_values =
                measures.iter().zip(values).filter_map(|(measure, value)| Some((*measure, value?)));
            joined.entry(keys).or_default().extend(present_values);
        }
    }
    for totals in joined.values_mut() {
        // Over no values the index may give 0 or an infinity, where SQL gives NULL.
        let counted = totals.clone();
        totals.retain(|measure, _| {
            counted
                .get(&Measure::from_counted_field(measure.to_name_and_field().1))
                .is_some_and(|count| *count > 0.0)
        });
        let is_required = |measure: &&Measure| {
            totals.contains_key(&Measure::from_counted_field(measure.to_name_and_field().1))
        };
        if !sets.iter().flatten().filter(is_required).all(|measure| totals.contains_key(measure)) {
            return None;
        }
    }
    Some(joined)
}

/// Regroups by `read.group_by`. CDF groups by the full relation, so two groups can share one component.
fn regroup_by_columns(read: &AggregateRead, groups: HashMap<Vec<GroupKey>, MeasureValues>) -> GroupValues {
    let fields = read.get_group_keys();
    let mut regrouped = GroupValues::new();
    if read.group_by.is_empty() {
        regrouped.insert(Vec::new(), MeasureValues::new());
    }
    for (keys, totals) in groups {
        let find_key = |field: &InstanceField| {
            fields.iter().zip(&keys).find_map(|(candidate, key)| (candidate == field).then_some(key))
        };
        let column_key = |column: &Column| match (
            get_key_fields(*column).iter().filter_map(find_key).collect_vec().as_slice(),
            column.component,
        ) {
            ([GroupKey::Text(space), GroupKey::Text(id)], _) => GroupKey::Text(format!("{space}:{id}")),
            ([GroupKey::Instance(id)], FieldComponent::Space) => GroupKey::Text(id.space.clone()),
            ([GroupKey::Instance(id)], FieldComponent::InstanceId) => GroupKey::Text(id.to_string()),
            ([GroupKey::Instance(id)], _) => GroupKey::Text(id.external_id.clone()),
            (keys, _) => keys.first().map_or(GroupKey::Null, |key| GroupKey::clone(key)),
        };
        merge_measures(regrouped.entry(read.group_by.iter().map(column_key).collect()).or_default(), totals);
    }
    regrouped
}

fn build_batch(read: &AggregateRead, groups: &GroupValues) -> Result<Option<RecordBatch>> {
    let keys = read.group_by.iter().enumerate().map(|(index, column)| {
        Some(build_key_array(&read.source.get_data_type(*column), groups.keys().map(|keys| &keys[index])))
    });
    let metrics = read.metrics.iter().map(|metric| build_metric_array(read, *metric, groups.values()));
    let Some(arrays) = keys.chain(metrics).collect::<Option<Vec<ArrayRef>>>() else { return Ok(None) };
    let field = |(index, array): (usize, &ArrayRef)| {
        arrow_schema::Field::new(format!("c{index}"), array.data_type().clone(), true)
    };
    let schema = Arc::new(Schema::new(arrays.iter().enumerate().map(field).collect_vec()));
    let options = RecordBatchOptions::new().with_row_count(Some(groups.len()));
    Ok(Some(RecordBatch::try_new_with_options(schema, arrays, &options)?))
}

fn build_key_array<'a>(data_type: &DataType, keys: impl Iterator<Item = &'a GroupKey>) -> ArrayRef {
    match data_type {
        DataType::Boolean => Arc::new(BooleanArray::from_iter(keys.map(|key| match key {
            GroupKey::Boolean(flag) => Some(*flag),
            _ => None,
        }))),
        DataType::Int64 => Arc::new(Int64Array::from_iter(keys.map(|key| match key {
            GroupKey::Integer(number) => Some(*number),
            _ => None,
        }))),
        _ => Arc::new(StringArray::from_iter(keys.map(|key| match key {
            GroupKey::Text(text) => Some(text),
            _ => None,
        }))),
    }
}

/// `None` if doubles may have lost a digit of an integer result.
fn build_metric_array<'a>(
    read: &AggregateRead,
    metric: Metric,
    groups: impl Iterator<Item = &'a MeasureValues>,
) -> Option<ArrayRef> {
    let value = |totals: &MeasureValues| {
        let get = |measure| totals.get(&measure).copied();
        let count = |field| get(Measure::from_counted_field(field)).unwrap_or(0.0);
        let extreme_magnitudes =
            |field| [Measure::Min(field), Measure::Max(field)].map(|end| get(end).unwrap_or(0.0).abs());
        let (field, value, magnitude_factor) = match metric {
            Metric::CountRows => return Some(Some(count(InstanceField::Identity))),
            Metric::Count(field) => return Some(Some(count(field))),
            Metric::Min(field) => (field, get(Measure::Min(field)), 1.0),
            Metric::Max(field) => (field, get(Measure::Max(field)), 1.0),
            Metric::Sum(field) => (field, get(Measure::Sum(field)), count(field)),
            Metric::Avg(field) => {
                (field, get(Measure::Sum(field)).map(|sum| sum / count(field)), count(field))
            }
        };
        match read.get_scalar_type(field) {
            Some(PropertyType::Float32) => Some(value.and_then(|value| widen_float32(value as f32))),
            Some(PropertyType::Float64) => Some(value),
            _ => extreme_magnitudes(field)
                .iter()
                .all(|end| end * magnitude_factor < EXACT_INTEGER_LIMIT)
                .then_some(value),
        }
    };
    let values = groups.map(value).collect::<Option<Vec<_>>>()?;
    let is_integer = match metric {
        Metric::CountRows | Metric::Count(_) => true,
        Metric::Sum(field) | Metric::Min(field) | Metric::Max(field) => read.is_integer(field),
        Metric::Avg(_) => false,
    };
    Some(match is_integer {
        true => {
            Arc::new(Int64Array::from_iter(values.into_iter().map(|value| value.map(|value| value as i64))))
        }
        false => Arc::new(Float64Array::from(values)),
    })
}
