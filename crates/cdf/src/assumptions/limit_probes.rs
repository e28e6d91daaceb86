//! Probes of the assumptions that could cause an error or cost time, but not change a result.

use std::ops::Bound;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::json;

use super::aggregate_probes::fetch_groups;
use super::datapoint_probes::{build_empty_item, fetch_items};
use super::sample::{ProjectSample, build_id_filter, post_json};
use super::verdict::Finding;
use crate::aggregate_index::request::{self, AGGREGATE, Measure, build_aggregate_body};
use crate::client::DATA_MODELS;
use crate::error::none_if_rejected;
use crate::filter::{MAX_CLAUSES, MAX_DEPTH, MAX_LIST_VALUES};
use crate::http::ApiRequest;
use crate::instances::pager::QUERY;
use crate::instances::read::RESULT_SET;
use crate::series::fetch::DATAPOINTS;
use crate::{
    DataModel, ErrorKind, Filter, InstanceField, InstanceKind, InstanceRead, InstanceSource, ReadMetrics,
    Result, Value,
};

const NO_ROWS: &str = "no view has rows";

fn build_absent_id_filter(id_count: usize) -> Filter {
    Filter::from_strings(
        InstanceField::ExternalId,
        (0..id_count).map(|index| format!("cdfsql-probe-{index}")),
    )
}

pub(super) async fn probe_unreadable_spaces(sample: &ProjectSample) -> Result<Finding> {
    if sample.reader.client.inspect_token().await?.can_read_all_spaces {
        return Ok(Finding::new_untested("the login may read every space"));
    }
    let nodes = InstanceSource { view: None, kind: InstanceKind::Node };
    match sample.query_ids(&nodes, Filter::All, &[], &[1], 1).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => {
            Ok(Finding::new(false, "an unfiltered read is forbidden"))
        }
        result => result.map(|_| Finding::new(true, "an unfiltered read succeeds")),
    }
}

pub(super) async fn probe_filter_limits(sample: &ProjectSample) -> Result<Finding> {
    let Some(view) = sample.views.first() else { return Ok(Finding::new_untested(NO_ROWS)) };
    // The request adds an `and` and the view's term around each filter.
    let deep_filter =
        (2..MAX_DEPTH).fold(build_absent_id_filter(1), |filter, _| Filter::Not(Box::new(filter)));
    let wide_filter = Filter::Or(vec![build_absent_id_filter(1); MAX_CLAUSES - 3]);
    for (limit, filter) in [
        ("depth", deep_filter),
        ("clause count", wide_filter),
        ("list length", build_absent_id_filter(MAX_LIST_VALUES)),
    ] {
        if none_if_rejected(sample.query_ids(&view.source, filter, &[], &[1], 1).await)?.is_none() {
            return Ok(Finding::new(false, format!("a filter of the maximum {limit} was rejected")));
        }
    }
    let groups = fetch_groups(sample, view, build_absent_id_filter(request::MAX_LIST_VALUES), &[]).await;
    Ok(match none_if_rejected(groups)? {
        Some(_) => Finding::new(true, "4 filters at the limits were accepted"),
        None => Finding::new(false, "an aggregate filter of the maximum list length was rejected"),
    })
}

pub(super) async fn probe_page_size_change(sample: &ProjectSample) -> Result<Finding> {
    let Some(view) = sample.views.first().filter(|view| view.rows.len() > 1) else {
        return Ok(Finding::new_untested("no view has several rows"));
    };
    let page_sizes = [1, view.rows.len()];
    let ids = sample.query_ids(&view.source, build_id_filter(&view.rows), &[], &page_sizes, usize::MAX).await;
    Ok(match none_if_rejected(ids)? {
        Some(ids) => Finding::from_counts(ids.len(), view.rows.len()),
        None => Finding::new(false, "the second page was rejected"),
    })
}

pub(super) async fn probe_unknown_property(sample: &ProjectSample) -> Result<Finding> {
    let Some(view) = sample.views.first() else { return Ok(Finding::new_untested(NO_ROWS)) };
    let mut body = InstanceRead::new(view.source.clone(), Vec::new()).build_query_body(&Filter::All, &[], 1);
    let reference = view.source.view.as_ref().map(|view| view.id.to_reference());
    body["select"][RESULT_SET] = json!({"sources": [{"source": reference, "properties": ["cdfsqlProbe"]}]});
    match post_json(&sample.reader, QUERY, body).await {
        Err(error) if error.kind() == ErrorKind::Rejected => Ok(Finding::new(true, "it was rejected")),
        result => result.map(|_| Finding::new(false, "it was accepted")),
    }
}

pub(super) async fn probe_newest_version(sample: &ProjectSample) -> Result<Finding> {
    let get_name = |model: &DataModel| (model.id.space.clone(), model.id.external_id.clone());
    let mut versions = sample.models.iter().into_group_map_by(|model| get_name(model));
    versions.retain(|_, versions| versions.len() > 1);
    if versions.is_empty() {
        return Ok(Finding::new_untested("no data model has several versions"));
    }
    let newest: Vec<DataModel> = sample
        .reader
        .client
        .list_all(|| {
            ApiRequest::new_get(DATA_MODELS, "list the data models").with_query([("includeGlobal", "true")])
        })
        .await?;
    let is_outdated = |model: &&DataModel| {
        versions
            .get(&get_name(model))
            .is_some_and(|versions| versions.iter().any(|other| other.created_time > model.created_time))
    };
    let outdated_count = newest.iter().filter(is_outdated).count();
    Ok(Finding::new(
        outdated_count == 0,
        format!("{outdated_count} exceptions in {} data models", versions.len()),
    ))
}

pub(super) fn probe_interactive_login(sample: &ProjectSample) -> Finding {
    match sample.reader.client.config().login_flow() {
        "interactive" => Finding::new(true, "this check logged in that way"),
        _ => Finding::new_untested("login_flow is not interactive"),
    }
}

pub(super) async fn probe_id_filter_speed(sample: &ProjectSample) -> Result<Finding> {
    const MAX_SLOWDOWN: u32 = 5;
    /// A difference below this is noise.
    const TOLERANCE: Duration = Duration::from_secs(1);
    let Some(view) = sample.views.first() else { return Ok(Finding::new_untested(NO_ROWS)) };
    let id = &view.rows[0].id;
    let filters = [
        ("unfiltered", Filter::All),
        (
            "range",
            Filter::Range {
                field: InstanceField::ExternalId,
                lower: Bound::Included(Value::Text(id.external_id.clone())),
                upper: Bound::Unbounded,
            },
        ),
        ("prefix", Filter::Prefix(InstanceField::ExternalId, id.external_id.chars().take(1).collect())),
        ("not in", build_absent_id_filter(MAX_LIST_VALUES).negate()),
    ];
    let mut durations = Vec::new();
    for (name, filter) in filters {
        let filter = Filter::and([Filter::from_strings(InstanceField::Space, [&id.space]), filter]);
        let started_at = Instant::now();
        if none_if_rejected(sample.query_ids(&view.source, filter, &[], &[MAX_LIST_VALUES], 1).await)?
            .is_none()
        {
            return Ok(Finding::new(false, format!("the {name} read was rejected or timed out")));
        }
        durations.push((name, started_at.elapsed()));
    }
    let is_fast =
        durations.iter().all(|(_, duration)| *duration <= durations[0].1 * MAX_SLOWDOWN + TOLERANCE);
    Ok(Finding::new(
        is_fast,
        durations.iter().map(|(name, duration)| format!("{name} {} ms", duration.as_millis())).join(", "),
    ))
}

pub(super) async fn probe_concurrency(sample: &ProjectSample) -> Result<Finding> {
    const ASSUMED_INSTANCE_CONCURRENCY: usize = 8;
    let Some(view) = sample.views.first() else { return Ok(Finding::new_untested(NO_ROWS)) };
    let reader = &sample.reader.client.create_reader(ReadMetrics::default());
    let instance_limit = reader.get_max_concurrency(QUERY);
    if instance_limit < ASSUMED_INSTANCE_CONCURRENCY {
        return Ok(Finding::new(false, format!("the project allows {instance_limit} instance reads")));
    }
    let body = build_aggregate_body(&view.source, &build_id_filter(&view.rows[..1]), &[], &[Measure::ROWS]);
    try_join_all(
        (0..reader.get_max_concurrency(AGGREGATE)).map(|_| post_json(reader, AGGREGATE, body.clone())),
    )
    .await?;
    if let Some(id) = sample.series_ids.first() {
        try_join_all(
            (0..reader.get_max_concurrency(DATAPOINTS))
                .map(|_| fetch_items(reader, vec![build_empty_item(id)])),
        )
        .await?;
    }
    // Throttling of an earlier probe has lowered the limits, so that these requests may not have met it.
    let is_throttled =
        [reader, &sample.reader].iter().any(|reader| !reader.metrics().take_snapshot().throttled.is_zero());
    Ok(Finding::new(
        !is_throttled,
        if is_throttled { "CDF throttled the check" } else { "no request was throttled" },
    ))
}
