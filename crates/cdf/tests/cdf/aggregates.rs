use std::collections::BTreeMap;

use cdfsql_cdf::{AggregateRead, AggregateResult, Filter, InstanceSource, MAX_INDEX_LAG, Metric, Value};
use serde_json::{Value as Json, json};

use crate::simulator_fixture::{
    SimulatorFixture, build_numbered_pumps, build_plant_project, build_varied_project, get_property_value,
};
use crate::support::{find_field, parse_column, to_json_rows};

const ROWS: usize = 5000;
const BEHAVIOURS: [&str; 2] = ["behaviour=default", "behaviour=opposite aggregate_rare_filters_refused=off"];

fn build_grouped_read(pumps: &InstanceSource, keys: &[&str], metrics: Vec<Metric>) -> AggregateRead {
    AggregateRead {
        source: pumps.clone(),
        filter: Filter::All,
        group_by: keys.iter().map(|get_group_key| parse_column(pumps, get_group_key)).collect(),
        metrics,
    }
}

async fn read_sorted_groups(cdf: &SimulatorFixture, read: AggregateRead) -> Option<Vec<Json>> {
    // These tests are about the index, which is otherwise avoided when a switch makes the change feed time out.
    let reader = cdf.create_stale_reader(MAX_INDEX_LAG);
    let AggregateResult::Groups(batch) = reader.read_aggregates(read).await.unwrap() else { return None };
    let mut actual = to_json_rows(&batch);
    actual.sort_by_key(Json::to_string);
    Some(actual)
}

fn get_group_key(name: &str, n: usize) -> Json {
    match name {
        "@space" => get_property_value("space", n),
        "owner.instance" => get_property_value("owner", n),
        "owner.id" => json!(get_property_value("owner", n).as_str().map(|id| &id[3..])),
        _ => get_property_value(name, n),
    }
}

/// The keys of each group, and then what `metrics` makes of its pumps' numbers.
fn compute_expected_groups(keys: &[&str], metrics: impl Fn(&[usize]) -> Vec<Json>) -> Vec<Json> {
    let mut groups = BTreeMap::<String, (Vec<Json>, Vec<usize>)>::new();
    for n in 0..ROWS {
        let keys: Vec<Json> = keys.iter().map(|name| get_group_key(name, n)).collect();
        groups.entry(json!(keys).to_string()).or_insert((keys, Vec::new())).1.push(n);
    }
    let mut rows: Vec<Json> =
        groups.into_values().map(|(keys, members)| json!([keys, metrics(&members)].concat())).collect();
    rows.sort_by_key(Json::to_string);
    rows
}

#[tokio::test]
async fn counts_take_few_requests() {
    let project = build_varied_project(ROWS);
    for behaviour in BEHAVIOURS {
        let cdf = SimulatorFixture::start(&project, behaviour);
        let pumps = cdf.load_pump_view().await;
        let filter = Filter::Equals(find_field(&pumps, "on"), Value::Boolean(false));
        assert_eq!(
            read_sorted_groups(
                &cdf,
                AggregateRead { filter, ..build_grouped_read(&pumps, &[], vec![Metric::CountRows]) }
            )
            .await
            .unwrap(),
            [json!([1000])]
        );
        assert_eq!(cdf.take_counters().aggregate_requests, 1);

        // The first grouping by text also asks whether the index keeps letter case.
        let cases: [(&[&str], u64); 7] = [
            (&["@space"], 3),
            (&["kind"], 2),
            (&["on"], 2),
            (&["site"], 8),
            (&["owner.id"], 5),
            (&["on", "kind"], 5),
            (&["site", "@space"], 40),
        ];
        for (keys, max_requests) in cases {
            let actual =
                read_sorted_groups(&cdf, build_grouped_read(&pumps, keys, vec![Metric::CountRows])).await;
            assert!(
                actual == Some(compute_expected_groups(keys, |members| vec![json!(members.len())])),
                "{keys:?} {behaviour} {:?}",
                actual.map(|rows| rows.len())
            );
            let counters = cdf.take_counters();
            assert!(
                counters.aggregate_requests <= max_requests && counters.instance_requests == 0,
                "{keys:?}: {counters:?}"
            );
        }
    }
}

#[tokio::test]
async fn metrics_have_the_values_that_sql_defines() {
    let project = build_varied_project(ROWS);
    for behaviour in BEHAVIOURS {
        let cdf = SimulatorFixture::start(&project, behaviour);
        let pumps = cdf.load_pump_view().await;
        let [n, flow, small] = ["n", "flow", "small"].map(|name| find_field(&pumps, name));
        let metrics = vec![
            Metric::Sum(n),
            Metric::Avg(n),
            Metric::Max(n),
            Metric::Count(flow),
            Metric::Sum(flow),
            Metric::Min(small),
        ];
        let expected = compute_expected_groups(&["kind"], |members| {
            let sum: usize = members.iter().sum();
            let flows: Vec<f64> =
                members.iter().filter_map(|n| get_property_value("flow", *n).as_f64()).collect();
            let flow = flows.iter().copied().reduce(|a, b| a + b);
            vec![
                json!(sum),
                json!(sum as f64 / members.len() as f64),
                json!(members.last()),
                json!(flows.len()),
                json!(flow),
                json!(0.1),
            ]
        });
        assert_eq!(
            read_sorted_groups(&cdf, build_grouped_read(&pumps, &["kind"], metrics.clone())).await.unwrap(),
            expected
        );

        for filter in [Filter::Nothing, Filter::Equals(n, Value::Integer(-1))] {
            let aggregate_empty_input = |keys| {
                read_sorted_groups(
                    &cdf,
                    AggregateRead {
                        filter: filter.clone(),
                        ..build_grouped_read(&pumps, keys, metrics.clone())
                    },
                )
            };
            assert_eq!(aggregate_empty_input(&[]).await.unwrap(), [json!([null, null, null, 0, null, null])]);
            assert!(aggregate_empty_input(&["kind"]).await.unwrap().is_empty());
        }
    }
}

#[tokio::test]
async fn possibly_inexact_aggregates_return_none() {
    let cdf = SimulatorFixture::start(&build_varied_project(20), "");
    let pumps = cdf.load_pump_view().await;
    let named = |name| find_field(&pumps, name);
    let long = Filter::Equals(named("site"), Value::Text("x".repeat(300)));
    let unsupported_reads = [
        build_grouped_read(&pumps, &["flow"], vec![]),
        build_grouped_read(&pumps, &["tags"], vec![]),
        build_grouped_read(&pumps, &[], vec![Metric::Max(named("seen"))]),
        build_grouped_read(&pumps, &[], vec![Metric::Sum(named("small"))]),
        AggregateRead { filter: long, ..build_grouped_read(&pumps, &[], vec![Metric::CountRows]) },
    ];
    for read in unsupported_reads {
        assert!(read.find_unsupported_reason().is_some());
        assert_eq!(read_sorted_groups(&cdf, read).await, None);
    }
    assert_eq!(cdf.take_counters().aggregate_requests, 0);
    for read in [
        build_grouped_read(&pumps, &["huge"], vec![]),
        build_grouped_read(&pumps, &[], vec![Metric::Max(named("huge"))]),
    ] {
        assert_eq!((read.find_unsupported_reason(), read_sorted_groups(&cdf, read).await), (None, None));
    }
}

#[tokio::test]
async fn possibly_truncated_key_returns_none() {
    let cdf = SimulatorFixture::start(
        &build_plant_project(build_numbered_pumps(1).with_constant("site", "x".repeat(256))),
        "",
    );
    assert_eq!(
        read_sorted_groups(
            &cdf,
            build_grouped_read(&cdf.load_pump_view().await, &["site"], vec![Metric::CountRows])
        )
        .await,
        None
    );
}

#[tokio::test]
async fn rejected_request_returns_none() {
    let cdf = SimulatorFixture::start(&build_varied_project(20), "aggregate_rare_filters_refused");
    assert_eq!(
        read_sorted_groups(
            &cdf,
            build_grouped_read(&cdf.load_pump_view().await, &["kind"], vec![Metric::CountRows])
        )
        .await,
        None
    );
}

#[tokio::test]
async fn row_count_estimate_is_cached() {
    let cdf = SimulatorFixture::start(&build_varied_project(20), "");
    let pumps = cdf.load_pump_view().await;
    for _ in 0..2 {
        assert_eq!(
            cdf.create_reader().estimate_row_count(&pumps, &Filter::Exists(find_field(&pumps, "kind"))).await,
            Some(15)
        );
    }
    assert_eq!(cdf.take_counters().aggregate_requests, 1);
}
