//! Aggregates are current although CDF's index lags behind writes.

use std::collections::BTreeMap;
use std::time::Duration;

use cdfsql_cdf::{
    AggregateRead, AggregateResult, Bucketing, Filter, MAX_INDEX_LAG, Metric, PointValues, ReadMode, Reader,
    Value,
};
use cdfsql_sim::{Project, Series, Write};
use futures::TryStreamExt;
use serde_json::{Value as Json, json};

use crate::series::build_unbounded_read;
use crate::simulator_fixture::{SimulatorFixture, build_numbered_pumps, build_plant_project};
use crate::support::{find_field, parse_column, to_json_rows};

/// Starts with the pumps `a:p0`, `a:p1` and so on, and an index that shows no later write for 10 minutes.
async fn start_lagging_fixture(pump_count: usize, options: &str) -> (SimulatorFixture, AggregateRead) {
    let pumps = build_numbered_pumps(pump_count).with_space("a").with_external_id(|n| format!("p{n}"));
    let cdf = SimulatorFixture::start(&build_plant_project(pumps), &format!("index_lag_s=600 {options}"));
    let source = cdf.load_pump_view().await;
    (
        cdf,
        AggregateRead { source, filter: Filter::All, group_by: Vec::new(), metrics: vec![Metric::CountRows] },
    )
}

fn write_pumps(cdf: &SimulatorFixture, numbers: std::ops::Range<usize>) {
    let rows = numbers.map(|n| json!({"space": "a", "externalId": format!("p{n}"), "n": n}));
    cdf.simulator.write_instances(Write::upsert_rows("Pump", rows)).unwrap();
}

/// Returns the rows, or the reason why the index was not used.
async fn read_groups(reader: Reader, read: &AggregateRead) -> Result<Json, String> {
    match reader.read_aggregates(read.clone()).await.unwrap() {
        AggregateResult::Groups(batch) => Ok(to_json_rows(&batch).into()),
        AggregateResult::PossiblyStale(reason) => Err(reason),
        AggregateResult::Inexact => Err("inexact".to_owned()),
    }
}

async fn advance_clock(cdf: &SimulatorFixture, minutes: i64) {
    cdf.simulator
        .update_options(|options| options.set_option("clock_offset_s", &(minutes * 60).to_string()).unwrap());
    // The client reads CDF's clock from the next response.
    cdf.client.inspect_token().await.unwrap();
}

#[tokio::test]
async fn check_costs_one_concurrent_request_and_few_writes_are_merged() {
    let (cdf, count) = start_lagging_fixture(5000, "").await;
    let reader = cdf.create_reader();
    assert_eq!(read_groups(reader.clone(), &count).await.unwrap(), json!([[5000]]));
    assert_eq!(read_groups(reader.clone(), &count).await.unwrap(), json!([[5000]]));
    let counters = cdf.take_counters();
    assert_eq!((counters.sync_requests, counters.aggregate_requests, counters.instance_requests), (1, 2, 0));
    assert_eq!(reader.metrics().take_snapshot().requests, 2);

    write_pumps(&cdf, 4980..5029);
    cdf.simulator.write_instances(Write::delete_nodes(["a:p7"])).unwrap();
    assert_eq!(read_groups(cdf.create_reader(), &count).await.unwrap(), json!([[5028]]));
    let counters = cdf.take_counters();
    assert_eq!((counters.instance_requests, counters.rows, counters.sync_items), (1, 49, 50));

    advance_clock(&cdf, 16).await;
    assert_eq!(read_groups(cdf.create_reader(), &count).await.unwrap(), json!([[5028]]));
    assert_eq!(cdf.take_counters().instance_requests, 0);
}

#[tokio::test]
async fn max_staleness_reuses_a_poll_or_skips_the_check() {
    let (cdf, count) = start_lagging_fixture(10, "").await;
    read_groups(cdf.create_reader(), &count).await.unwrap();
    write_pumps(&cdf, 10..11);
    cdf.take_counters();
    for max_staleness in [Duration::from_secs(300), MAX_INDEX_LAG] {
        let reader = cdf.create_stale_reader(max_staleness);
        assert_eq!(read_groups(reader, &count).await.unwrap(), json!([[10]]));
    }
    assert_eq!(cdf.take_counters().sync_requests, 0);
    assert_eq!(read_groups(cdf.create_reader(), &count).await.unwrap(), json!([[11]]));
}

#[tokio::test]
async fn recent_writes_are_selected_by_the_clock_of_cdf() {
    let (cdf, count) = start_lagging_fixture(10, "clock_offset_s=-7200").await;
    write_pumps(&cdf, 10..11);
    assert_eq!(read_groups(cdf.create_reader(), &count).await.unwrap(), json!([[11]]));
}

#[tokio::test]
async fn bulk_load_suspends_the_index_until_it_is_indexed() {
    let (cdf, count) = start_lagging_fixture(10, "").await;
    write_pumps(&cdf, 10..1011);
    for _ in 0..2 {
        assert!(read_groups(cdf.create_reader(), &count).await.unwrap_err().contains("more than 1000"));
    }
    // One poll finds the bulk load, one covers the other spaces, and the second read continues that one.
    assert_eq!(cdf.take_counters().sync_requests, 3);
    advance_clock(&cdf, 16).await;
    assert_eq!(read_groups(cdf.create_reader(), &count).await.unwrap(), json!([[1011]]));
}

#[tokio::test]
async fn bulk_load_in_another_space_leaves_the_index_usable() {
    let (cdf, count) = start_lagging_fixture(10, "").await;
    let others = cdfsql_sim::Instances::new_nodes("", 5000).with_space("other");
    cdf.simulator.update_project(|project| project.with_instances(others)).unwrap();
    write_pumps(&cdf, 10..12);
    assert_eq!(read_groups(cdf.create_reader(), &count).await.unwrap(), json!([[12]]));
    assert_eq!(cdf.take_counters().rows, 2);
    let pump = json!({"space": "other", "externalId": "pump", "n": 1});
    cdf.simulator.write_instances(Write::upsert_rows("Pump", [pump])).unwrap();
    assert!(read_groups(cdf.create_reader(), &count).await.unwrap_err().contains("more than 1000"));
}

#[tokio::test]
async fn cursor_replaces_a_time_filter_that_times_out() {
    let (cdf, count) = start_lagging_fixture(10, "sync_time_filters_time_out").await;
    assert!(read_groups(cdf.create_reader(), &count).await.unwrap_err().contains("change feed"));
    cdf.take_counters();
    advance_clock(&cdf, 14).await;
    assert!(read_groups(cdf.create_reader(), &count).await.is_err());
    assert_eq!(cdf.take_counters().sync_requests, 0);
    write_pumps(&cdf, 10..11);
    advance_clock(&cdf, 16).await;
    assert_eq!(read_groups(cdf.create_reader(), &count).await.unwrap(), json!([[11]]));
}

#[tokio::test]
async fn node_delete_invalidates_aggregates_of_relations() {
    let (cdf, count) = start_lagging_fixture(10, "deletes_clear_relations").await;
    cdf.simulator.write_instances(Write::delete_nodes(["a:p1"])).unwrap();
    let metrics = vec![Metric::Count(find_field(&count.source, "owner"))];
    let reason = read_groups(cdf.create_reader(), &AggregateRead { metrics, ..count }).await.unwrap_err();
    assert!(reason.contains("a node may have been deleted"), "{reason}");
}

#[tokio::test]
async fn aggregates_match_a_model_under_random_writes() {
    const STEP_COUNT: usize = 60;
    for options in [
        "",
        "sync_newest_first sync_repeats_old_versions expired_cursors_fail",
        "faults=0.2 retry_after_s=0 stall_ms=20",
    ] {
        let (cdf, count) = start_lagging_fixture(30, options).await;
        let field = find_field(&count.source, "n");
        let read = AggregateRead {
            filter: Filter::Range {
                field,
                lower: std::ops::Bound::Included(Value::Integer(5)),
                upper: std::ops::Bound::Unbounded,
            },
            group_by: vec![parse_column(&count.source, "site")],
            metrics: vec![Metric::CountRows, Metric::Sum(field), Metric::Max(field)],
            ..count
        };
        let mut model: BTreeMap<i64, (Option<&str>, i64)> = (0..30).map(|n| (n, (None, n))).collect();
        let (mut random, mut minutes, mut answered_count) = (fastrand::Rng::with_seed(7), 0, 0);
        for step in 0..STEP_COUNT {
            let id = random.i64(0..40);
            match random.u8(0..10) {
                0 => cdf.simulator.expire_sync_cursors(),
                1 => {
                    minutes += random.i64(1..20);
                    advance_clock(&cdf, minutes).await;
                }
                2..5 => {
                    model.remove(&id);
                    cdf.simulator.write_instances(Write::delete_nodes([format!("a:p{id}")])).unwrap();
                }
                _ => {
                    let (site, n) = ([None, Some("x"), Some("Y")][random.usize(0..3)], random.i64(0..50));
                    model.insert(id, (site, n));
                    let row = json!({"space": "a", "externalId": format!("p{id}"), "site": site, "n": n});
                    cdf.simulator.write_instances(Write::upsert_rows("Pump", [row])).unwrap();
                }
            }
            let mut groups = BTreeMap::<Option<&str>, Vec<i64>>::new();
            for (site, n) in model.values().filter(|(_, n)| *n >= 5) {
                groups.entry(*site).or_default().push(*n);
            }
            let to_row = |(site, values): (_, &Vec<i64>)| {
                json!([site, values.len(), values.iter().sum::<i64>(), values.iter().max()])
            };
            if let Ok(actual) = read_groups(cdf.create_reader(), &read).await {
                assert_eq!(
                    actual,
                    groups.iter().map(to_row).collect::<Json>(),
                    "step {step} with '{options}'"
                );
                answered_count += 1;
            }
        }
        let min_answered_count = if options.contains("faults") { 5 } else { STEP_COUNT };
        assert!(answered_count >= min_answered_count, "{answered_count} answers with '{options}'");
    }
}

#[tokio::test]
async fn summary_reads_its_newest_points_raw() {
    let start = chrono::Utc::now().timestamp_millis() - 5000 * 60_000;
    let project = Project::new().with_series(Series::new_regular("s:live", start, 60_000, 5000, |_| 1.0));
    let cdf = SimulatorFixture::start(&project, "index_lag_s=600");
    let read = build_unbounded_read("live", ReadMode::Summary(Bucketing::Days("UTC".into())));
    let count_points = async |max_staleness| {
        let batches = cdf.create_stale_reader(max_staleness).read_datapoints(vec![read.clone()], None);
        let get_count = |batch: cdfsql_cdf::DatapointBatch| match batch.values {
            PointValues::Summary { count, .. } => count.values().iter().sum::<i64>(),
            other => panic!("{other:?}"),
        };
        batches.try_concat().await.unwrap().into_iter().map(get_count).sum::<i64>()
    };
    assert_eq!(count_points(Duration::ZERO).await, 5000);
    assert!(cdf.take_counters().datapoints <= 21);
    assert!(count_points(MAX_INDEX_LAG).await < 5000);
}
