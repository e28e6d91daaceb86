//! Makes an aggregate current: recently written instances are excluded from the index and read as rows.

use std::collections::BTreeSet;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use futures::TryStreamExt;
use futures::future::try_join;
use itertools::Itertools;

use super::groups::{GroupValues, merge_measures};
use crate::aggregate_index::request::{GroupKey, MAX_LIST_VALUES, Measure};
use crate::change_feed::RecentWrites;
use crate::{
    AggregateRead, Column, Filter, InstanceField, InstanceId, InstanceKind, InstanceRead, Keys, PropertyType,
    Reader, Result, Value,
};

/// Returns the instances for which the index may be out of date, or the reason why they are not known.
pub(super) async fn find_unindexed_writes(
    reader: &Reader,
    read: &AggregateRead,
) -> Result<RecentWrites, String> {
    if reader.accepts_index_lag() || read.filter == Filter::Nothing {
        return Ok(RecentWrites::default());
    }
    let fetch_writes = |kind| reader.client.change_feed.fetch_recent_writes(reader, kind);
    // Deleting a node deletes its edges and may clear relations to it, and the feed may report neither.
    let (writes, has_side_effects) = if read.source.kind == InstanceKind::Edge {
        let (edges, nodes) =
            try_join(fetch_writes(InstanceKind::Edge), fetch_writes(InstanceKind::Node)).await?;
        (edges, nodes.may_have_deletes)
    } else {
        let nodes = fetch_writes(InstanceKind::Node).await?;
        let has_side_effects = nodes.may_have_deletes && uses_relations(read);
        (nodes, has_side_effects)
    };
    if has_side_effects {
        return Err(
            "a node may have been deleted in the last 15 minutes, which can change edges and relations"
                .to_owned(),
        );
    }
    Ok(writes)
}

fn uses_relations(read: &AggregateRead) -> bool {
    let mut fields = read.get_group_keys();
    fields.extend(read.get_measures().iter().map(|measure| measure.to_name_and_field().1));
    let mut filters = vec![&read.filter];
    while let Some(filter) = filters.pop() {
        fields.extend(filter.as_leaf().map(|(field, _)| field));
        filters.extend(filter.children());
    }
    fields.into_iter().any(|field| matches!(read.source.get_value_type(field), PropertyType::Direct { .. }))
}

/// Returns `read` without the instances and the spaces of `writes`.
pub(super) fn exclude_writes(read: &AggregateRead, writes: &RecentWrites) -> AggregateRead {
    let ids = writes.ids.iter().collect_vec();
    let in_spaces = ids.chunk_by(|a, b| a.space == b.space).map(|ids| {
        let in_lists = ids
            .chunks(MAX_LIST_VALUES)
            .map(|ids| Filter::from_strings(InstanceField::ExternalId, ids.iter().map(|id| &id.external_id)));
        Filter::and([Filter::from_strings(InstanceField::Space, [&ids[0].space]), Filter::or(in_lists)])
    });
    let is_written = Filter::or(in_spaces.chain(build_busy_space_filter(writes)));
    AggregateRead { filter: Filter::and([read.filter.clone(), is_written.negate()]), ..read.clone() }
}

fn build_busy_space_filter(writes: &RecentWrites) -> Option<Filter> {
    (!writes.busy_spaces.is_empty()).then(|| Filter::from_strings(InstanceField::Space, &writes.busy_spaces))
}

/// Returns whether a row of `read` is now in one of the busy spaces of `writes`.
pub(super) async fn has_rows_in_busy_spaces(
    reader: &Reader,
    read: &AggregateRead,
    writes: &RecentWrites,
) -> Result<bool> {
    let Some(is_busy) = build_busy_space_filter(writes) else { return Ok(false) };
    let mut batches = reader.read_instances(InstanceRead {
        filter: Filter::and([read.filter.clone(), is_busy]),
        limit_hint: Some(1),
        ..InstanceRead::new(read.source.clone(), Vec::new())
    });
    Ok(batches.try_next().await?.is_some())
}

/// Computes the measures of `read` over the current state of the instances `ids`.
pub(super) async fn aggregate_instances(
    reader: &Reader,
    read: &AggregateRead,
    ids: BTreeSet<InstanceId>,
) -> Result<GroupValues> {
    if ids.is_empty() {
        return Ok(GroupValues::new());
    }
    let measures = read.get_measures();
    let measure_columns = measures.iter().map(|measure| Column::from_field(measure.to_name_and_field().1));
    let columns = read.group_by.iter().copied().chain(measure_columns).collect();
    let keys =
        Keys { field: InstanceField::Identity, values: ids.into_iter().map(Value::Instance).collect() };
    let mut batches = reader.read_instances(InstanceRead {
        filter: read.filter.clone(),
        keys: Some(keys),
        ..InstanceRead::new(read.source.clone(), columns)
    });
    let mut groups = GroupValues::new();
    while let Some(batch) = batches.try_next().await? {
        let (key_arrays, measure_arrays) = batch.columns().split_at(read.group_by.len());
        for row in 0..batch.num_rows() {
            let keys = key_arrays.iter().map(|array| get_group_key(array, row)).collect_vec();
            let present = measures.iter().zip(measure_arrays).filter(|(_, array)| array.is_valid(row));
            let values = present.map(|(measure, array)| (*measure, get_measure_value(*measure, array, row)));
            merge_measures(groups.entry(keys).or_default(), values);
        }
    }
    Ok(groups)
}

fn get_group_key(array: &ArrayRef, row: usize) -> GroupKey {
    match array.data_type() {
        _ if array.is_null(row) => GroupKey::Null,
        DataType::Boolean => GroupKey::Boolean(array.as_boolean().value(row)),
        DataType::Int64 => GroupKey::Integer(array.as_primitive::<Int64Type>().value(row)),
        _ => GroupKey::Text(array.as_string::<i32>().value(row).to_owned()),
    }
}

/// An integer that a double cannot represent makes the final result inexact, as one from the index does.
fn get_measure_value(measure: Measure, array: &ArrayRef, row: usize) -> f64 {
    match (measure, array.data_type()) {
        (Measure::Count(_), _) => 1.0,
        (_, DataType::Int64) => array.as_primitive::<Int64Type>().value(row) as f64,
        _ => array.as_primitive::<Float64Type>().value(row),
    }
}
