//! Probes of the aggregate index and of the change feed.

use itertools::Itertools;
use serde_json::json;

use super::sample::{ProjectSample, SampleRow, ViewSample, build_id_filter};
use super::verdict::Finding;
use crate::aggregate::case_sensitivity::are_keys_case_folded;
use crate::aggregate_index::request::{
    Group, GroupKey, MAX_INDEXED_STRING_BYTES, MAX_LIST_VALUES, Measure, send_aggregate_request,
};
use crate::change_feed::build_feed_sets;
use crate::error::none_if_rejected;
use crate::feed_state::SyncCursor;
use crate::http::RetryPolicy;
use crate::sync_request::fetch_sync_page;
use crate::{Filter, InstanceField, InstanceKind, Result};

pub(super) async fn fetch_groups(
    sample: &ProjectSample,
    view: &ViewSample,
    filter: Filter,
    keys: &[InstanceField],
) -> Result<Vec<Group>> {
    let groups = send_aggregate_request(
        &sample.reader,
        &view.source,
        &filter,
        keys,
        &[Measure::ROWS],
        RetryPolicy::HasFallback,
    );
    Ok(groups.await?.unwrap_or_default())
}

/// Counts those of `rows` that the index finds to match `filter`.
async fn count_indexed_rows(
    sample: &ProjectSample,
    view: &ViewSample,
    rows: &[&SampleRow],
    filter: Filter,
) -> Result<usize> {
    let groups =
        fetch_groups(sample, view, Filter::and([build_id_filter(rows.iter().copied()), filter]), &[]).await?;
    Ok(groups.first().map_or(0, |group| group.row_count() as usize))
}

/// Counts the most recently written rows of the sample, all and with some excluded by id.
pub(super) async fn probe_index_lag(sample: &ProjectSample) -> Result<Finding> {
    let Some(view) =
        sample.views.iter().max_by_key(|view| view.rows.iter().map(|row| row.last_updated_time).max())
    else {
        return Ok(Finding::new_untested("no view has rows"));
    };
    let rows =
        view.rows.iter().sorted_by_key(|row| -row.last_updated_time).take(MAX_LIST_VALUES).collect_vec();
    let count = count_indexed_rows(sample, view, &rows, Filter::All).await?;
    let exclusion = build_id_filter([rows[0]]).negate();
    let remaining_count = none_if_rejected(count_indexed_rows(sample, view, &rows, exclusion).await)?;
    Ok(match remaining_count {
        Some(remaining_count) if count == rows.len() && remaining_count + 1 != count => {
            Finding::from_counts(remaining_count, count - 1)
        }
        _ => Finding::from_counts(count, rows.len()),
    })
}

pub(super) async fn probe_key_case(sample: &ProjectSample) -> Result<Finding> {
    let is_mixed_case = |text: &str| {
        text.len() < 200 && text.contains(char::is_uppercase) && text.contains(char::is_lowercase)
    };
    let candidate = sample.iter_columns().filter(|column| column.is_scalar_text()).find_map(|column| {
        column.view.rows.iter().find_map(|row| {
            Some((column, row, column.get_value(row).as_str().filter(|text| is_mixed_case(text))?))
        })
    });
    let Some((column, row, text)) = candidate else {
        return Ok(Finding::new_untested("no sampled text has mixed case"));
    };
    let groups = fetch_groups(sample, column.view, build_id_filter([row]), &[column.field]).await?;
    let Some(group) = groups.first() else { return Ok(Finding::new_untested("the index returned no group")) };
    if group.keys == [GroupKey::Text(text.to_owned())] {
        return Ok(Finding::new(true, "a mixed-case key is returned unchanged"));
    }
    let is_handled = are_keys_case_folded(&sample.reader).await?;
    let detail = if is_handled {
        "keys are folded, which cdfsql detects, so it groups text locally"
    } else {
        "a key was changed"
    };
    Ok(Finding { is_handled, ..Finding::new(false, detail) })
}

pub(super) async fn probe_long_text(sample: &ProjectSample) -> Result<Finding> {
    let candidate = sample.iter_columns().filter(|column| column.is_scalar_text()).find_map(|column| {
        let is_long = |row: &&SampleRow| {
            column.get_value(row).as_str().is_some_and(|text| text.chars().count() > MAX_INDEXED_STRING_BYTES)
        };
        Some((column, column.view.rows.iter().find(is_long)?))
    });
    let Some((column, row)) = candidate else {
        return Ok(Finding::new_untested(format!(
            "no sampled text is longer than {MAX_INDEXED_STRING_BYTES} characters"
        )));
    };
    Ok(Finding::from_counts(
        count_indexed_rows(sample, column.view, &[row], Filter::Exists(column.field)).await?,
        1,
    ))
}

pub(super) async fn probe_not_exists(sample: &ProjectSample) -> Result<Finding> {
    let candidate = sample.iter_columns().filter(|column| column.is_scalar_text()).find_map(|column| {
        let absent = column.view.rows.iter().find(|row| column.get_value(row).is_null())?;
        let is_short = |row: &&SampleRow| {
            column.get_value(row).as_str().is_some_and(|text| text.len() < MAX_INDEXED_STRING_BYTES)
        };
        Some((column, [absent, column.view.rows.iter().find(is_short)?]))
    });
    let Some((column, rows)) = candidate else {
        return Ok(Finding::new_untested("no sampled text property has both values and NULLs"));
    };
    Ok(Finding::from_counts(
        count_indexed_rows(sample, column.view, &rows, Filter::Exists(column.field).negate()).await?,
        1,
    ))
}

/// Asks the feed for one row's last write, selected by time as the freshness check does.
pub(super) async fn probe_sync_reports_writes(sample: &ProjectSample) -> Result<Finding> {
    let Some(row) = sample.views.iter().flat_map(|view| &view.rows).max_by_key(|row| row.last_updated_time)
    else {
        return Ok(Finding::new_untested("no view has rows"));
    };
    let mut sets = build_feed_sets(InstanceKind::Node, Some(row.last_updated_time));
    let id_filter = build_id_filter([row]).to_json(&sample.views[0].source);
    for set in sets.values_mut() {
        set["nodes"]["filter"] = json!({"and": [set["nodes"]["filter"], id_filter]});
    }
    let page = fetch_sync_page(&sample.reader, &sets, &SyncCursor::default()).await?;
    let is_reported = page.items.values().flatten().any(|item| item.external_id == row.id.external_id);
    Ok(Finding::from_counts(usize::from(is_reported), 1))
}

pub(super) async fn probe_sync_time_filter(sample: &ProjectSample) -> Result<Finding> {
    let sets = build_feed_sets(InstanceKind::Node, Some(sample.reader.get_indexed_until_ms()));
    let started_at = std::time::Instant::now();
    Ok(match none_if_rejected(fetch_sync_page(&sample.reader, &sets, &SyncCursor::default()).await)? {
        Some(_) => Finding::new(
            started_at.elapsed() < crate::change_feed::POLL_TIMEOUT,
            format!("{} ms", started_at.elapsed().as_millis()),
        ),
        None => Finding::new(false, "it was rejected or timed out"),
    })
}
