//! Probes of the filters, sorts and cursors of the query endpoint.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound;

use itertools::Itertools;
use serde_json::Value as Json;

use super::sample::{ProjectSample, SampleColumn, build_id_filter};
use super::verdict::Finding;
use crate::error::none_if_rejected;
use crate::time::parse_iso;
use crate::{
    Filter, InstanceField, InstanceId, InstanceKind, InstanceSource, PropertyType, Result, SortKey, Value,
};

type IdSet = BTreeSet<InstanceId>;

/// Returns a literal that CDF accepts in any filter.
fn to_literal(json: &Json) -> Option<Value> {
    match json {
        Json::String(text) if (1..200).contains(&text.len()) => Some(Value::Text(text.clone())),
        _ => json.as_i64().map(Value::Integer),
    }
}

fn build_lower_bound(field: InstanceField, value: Value) -> Filter {
    Filter::Range { field, lower: Bound::Included(value), upper: Bound::Unbounded }
}

/// Builds filters on a column that has a NULL, each with the ids that it must match.
fn build_filter_cases(column: SampleColumn) -> Option<Vec<(Filter, IdSet)>> {
    let SampleColumn { field, property, .. } = column;
    column.iter_values().find(|value| value.is_null())?;
    if property.list {
        let item = column
            .iter_values()
            .filter_map(Json::as_array)
            .flatten()
            .find(|item| to_literal(item).is_some())?;
        let expected = column.collect_ids(|value| value.as_array().is_some_and(|items| items.contains(item)));
        return Some(vec![(Filter::ContainsAny(field, vec![to_literal(item)?]), expected)]);
    }
    let (json, literal) = column.iter_values().find_map(|json| Some((json, to_literal(json)?)))?;
    let mut cases = vec![
        (Filter::Exists(field), column.collect_ids(|value| !value.is_null())),
        (Filter::Equals(field, literal.clone()), column.collect_ids(|value| value == json)),
        (Filter::In(field, vec![literal.clone()]), column.collect_ids(|value| value == json)),
    ];
    if json.is_i64() {
        cases.push((
            build_lower_bound(field, literal),
            column.collect_ids(|value| value.as_i64() >= json.as_i64()),
        ));
    }
    Some(cases)
}

pub(super) async fn probe_filter_semantics(sample: &ProjectSample) -> Result<Finding> {
    use PropertyType::{Int32, Int64, Text};
    let columns =
        sample.iter_columns().filter(|column| matches!(column.property.kind, Text { .. } | Int32 | Int64));
    let cases = columns
        .filter_map(|column| Some((column, build_filter_cases(column)?)))
        .unique_by(|(column, _)| (column.property.list, matches!(column.property.kind, Text { .. })))
        .collect_vec();
    let mut filter_count = 0;
    for (SampleColumn { view, .. }, cases) in cases {
        for (filter, expected) in cases {
            let operator = filter
                .to_json(&view.source)
                .as_object()
                .map(|object| object.keys().join(""))
                .unwrap_or_default();
            let actual: IdSet = sample.select_ids(view, &view.rows, filter, &[]).await?.into_iter().collect();
            if actual != expected {
                return Ok(Finding::new(
                    false,
                    format!("{operator} matched {} rows, of {} expected", actual.len(), expected.len()),
                ));
            }
            filter_count += 1;
        }
    }
    Ok(match filter_count {
        0 => Finding::new_untested("no sampled text or integer property has both values and NULLs"),
        _ => Finding::new(true, format!("{filter_count} filters matched the expected rows")),
    })
}

pub(super) async fn probe_prefix_superset(sample: &ProjectSample) -> Result<Finding> {
    let candidate = sample.iter_columns().filter(|column| column.is_scalar_text()).find_map(|column| {
        let mut texts = column.iter_values().filter_map(Json::as_str);
        Some((column, texts.find(|text| (1..200).contains(&text.len()) && !text.contains('\\'))?))
    });
    let Some((column, prefix)) = candidate else { return Ok(Finding::new_untested("no text was sampled")) };
    let expected = column.collect_ids(|value| value.as_str().is_some_and(|text| text.starts_with(prefix)));
    let filter = Filter::Prefix(column.field, prefix.to_owned());
    let actual = sample.select_ids(column.view, &column.view.rows, filter, &[]).await?;
    Ok(Finding::from_counts(actual.iter().filter(|id| expected.contains(id)).count(), expected.len()))
}

async fn select_sorted_ids(sample: &ProjectSample, column: SampleColumn<'_>) -> Result<Vec<InstanceId>> {
    let sort = [SortKey { field: column.field, descending: false, nulls_first: false }];
    sample.select_ids(column.view, &column.view.rows, Filter::All, &sort).await
}

pub(super) async fn probe_text_sort_order(sample: &ProjectSample) -> Result<Finding> {
    let differs_by_collation = |column: &SampleColumn| {
        let texts = column.iter_values().filter_map(Json::as_str).sorted();
        !texts.map(|text| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")).is_sorted()
    };
    let is_byte_ordered = |column: &SampleColumn| {
        !column.property.list && column.property.kind == PropertyType::Text { byte_order: true }
    };
    let Some(column) = sample.iter_columns().filter(is_byte_ordered).find(differs_by_collation) else {
        return Ok(Finding::new_untested("no sampled text sorts differently in a dictionary"));
    };
    let texts: HashMap<&InstanceId, Option<&str>> =
        column.view.rows.iter().map(|row| (&row.id, column.get_value(row).as_str())).collect();
    let ids = select_sorted_ids(sample, column).await?;
    let is_sorted = ids.iter().filter_map(|id| *texts.get(id)?).is_sorted();
    Ok(Finding::new(is_sorted, format!("the order of {} rows was compared", ids.len())))
}

pub(super) async fn probe_short_page(sample: &ProjectSample) -> Result<Finding> {
    let Some(column) =
        sample.iter_columns().find(|column| column.is_scalar_text() && column.view.rows.len() > 1)
    else {
        return Ok(Finding::new_untested("no view with text has several rows"));
    };
    Ok(Finding::from_counts(select_sorted_ids(sample, column).await?.len(), column.view.rows.len()))
}

pub(super) async fn probe_id_partition(sample: &ProjectSample) -> Result<Finding> {
    let Some(view) = sample.views.first().filter(|view| view.rows.len() > 1) else {
        return Ok(Finding::new_untested("no view has several rows"));
    };
    let expected = view.rows.iter().map(|row| row.id.clone()).sorted().collect_vec();
    let median = &expected[expected.len() / 2];
    let id_filters = [
        Filter::Prefix(InstanceField::ExternalId, median.external_id.clone()),
        build_lower_bound(InstanceField::ExternalId, Value::Text(median.external_id.clone())),
    ];
    let mut finding = Finding::new_untested("CDF rejected the filters");
    for id_filter in id_filters {
        let filter = Filter::and([Filter::from_strings(InstanceField::Space, [&median.space]), id_filter]);
        let sides = tokio::try_join!(
            sample.select_ids(view, &view.rows, filter.clone(), &[]),
            sample.select_ids(view, &view.rows, filter.negate(), &[])
        );
        let Some((matching, remaining)) = none_if_rejected(sides)? else { continue };
        let actual = matching.into_iter().chain(remaining).sorted().collect_vec();
        finding = Finding::new(
            actual == expected,
            format!("{} rows on both sides, of {}", actual.len(), expected.len()),
        );
        if actual != expected {
            break;
        }
    }
    Ok(finding)
}

pub(super) async fn probe_global_spaces(sample: &ProjectSample) -> Result<Finding> {
    let filter =
        Filter::from_strings(InstanceField::Space, sample.reader.client.load_global_spaces().await?.iter());
    let is_project_view =
        |source: &&InstanceSource| source.view.as_ref().is_some_and(|view| !view.may_hold_global_instances);
    let edges = InstanceSource { view: None, kind: InstanceKind::Edge };
    let sources =
        sample.views.iter().map(|view| &view.source).filter(is_project_view).chain([&edges]).collect_vec();
    let queries = sources.iter().map(|source| sample.query_ids(source, filter.clone(), &[], &[1], 1));
    let unexpected_count =
        futures::future::try_join_all(queries).await?.iter().filter(|ids| !ids.is_empty()).count();
    let detail =
        format!("{unexpected_count} of {} sources, edges included, have global instances", sources.len());
    Ok(Finding::new(unexpected_count == 0, detail))
}

pub(super) async fn probe_missing_cursor(sample: &ProjectSample) -> Result<Finding> {
    let Some(view) = sample.views.first().filter(|view| view.rows.len() > 3) else {
        return Ok(Finding::new_untested("no view has four rows"));
    };
    let page_size = view.rows.len() / 4;
    let ids =
        sample.query_ids(&view.source, build_id_filter(&view.rows), &[], &[page_size], usize::MAX).await?;
    Ok(Finding::from_counts(ids.len(), view.rows.len()))
}

pub(super) fn probe_stored_precision(sample: &ProjectSample) -> Finding {
    let (mut value_count, mut invalid_count) = (0, 0);
    for column in sample.iter_columns() {
        let is_valid: fn(&Json) -> bool = match column.property.kind {
            PropertyType::Float32 | PropertyType::Float64 => Json::is_number,
            PropertyType::Timestamp => |value| {
                let time = value.as_str().and_then(parse_iso);
                time.is_none_or(|(time, _)| time.and_utc().timestamp_subsec_nanos().is_multiple_of(1_000_000))
            },
            _ => continue,
        };
        let items = column
            .iter_values()
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        for item in items.filter(|item| !item.is_null()) {
            value_count += 1;
            invalid_count += usize::from(!is_valid(item));
        }
    }
    match value_count {
        0 => Finding::new_untested("no time or float was sampled"),
        _ => Finding::new(invalid_count == 0, format!("{invalid_count} exceptions in {value_count} values")),
    }
}
