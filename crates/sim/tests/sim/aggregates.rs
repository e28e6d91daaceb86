use cdfsql_sim::Instances;
use serde_json::{Value as Json, json};

use crate::support::*;

fn build_aggregate_body(function: &str, property: &str) -> Json {
    json!({"view": build_pump_reference(), "aggregates": [{function: {"property": property}}]})
}

fn with_field(mut body: Json, field: &str, value: Json) -> Json {
    body[field] = value;
    body
}

/// Each group, if any, and its first value.
async fn summarize_groups(cdf: &TestServer, body: &Json) -> String {
    let items = cdf.fetch_json(AGGREGATE, body.clone()).await["items"].take();
    let line = |item: &Json| {
        format!(
            "{}{}",
            item.get("group").map(Json::to_string).unwrap_or_default(),
            item["aggregates"][0]["value"]
        )
    };
    items.as_array().unwrap().iter().map(line).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn metrics_skip_missing_values() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "");
    for (function, property, expected) in [
        ("count", "externalId", "4"),
        ("count", "flow", "3"),
        ("sum", "flow", "7.5"),
        ("avg", "flow", "2.5"),
        ("min", "flow", "1.0"),
        ("max", "flow", "4.0"),
        ("max", "starts", "null"),
    ] {
        assert_eq!(
            summarize_groups(&cdf, &build_aggregate_body(function, property)).await,
            expected,
            "{function}({property})"
        );
    }
}

#[tokio::test]
async fn switches_change_aggregate_results() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "");
    let count = |field, value| with_field(build_aggregate_body("count", "externalId"), field, value);
    let by_state = count("groupBy", json!(["state"]));
    let by_name = with_field(count("groupBy", json!(["name"])), "limit", 1.into());
    for (switch, body, off, on) in [
        (
            "null_groups_kept",
            by_state,
            r#"{"state":"on"}2 {"state":"off"}1"#,
            r#"{"state":"on"}2 {}1 {"state":"off"}1"#,
        ),
        ("groups_survive_by_key", by_name.clone(), r#"{"name":"Main_1"}2"#, r#"{"name":"main-2"}1"#),
        ("aggregate_keys_folded", by_name, r#"{"name":"Main_1"}2"#, r#"{"name":"main_1"}2"#),
        (
            "integer_aggregates_exact",
            build_aggregate_body("max", "serial"),
            "9007199254740992.0",
            "9007199254740993",
        ),
        ("empty_aggregates_lack_value", build_aggregate_body("sum", "starts"), "0.0", "null"),
        (
            "aggregate_not_skips_missing",
            count("filter", json!({"not": build_filter("equals", "flow", "value", 1)})),
            "3",
            "2",
        ),
        ("aggregate_empty_lists_exist", count("filter", json!({"exists": {"property": ["tags"]}})), "2", "3"),
        (
            "aggregate_ignores_view_filter",
            count("view", build_view_reference("plant", "Running", "v1")),
            "2",
            "4",
        ),
        ("aggregate_lag=1", build_aggregate_body("count", "externalId"), "4", "3"),
    ] {
        cdf.apply_settings("behaviour=default");
        assert_eq!(summarize_groups(&cdf, &body).await, off, "without {switch}");
        cdf.apply_settings(switch);
        assert_eq!(summarize_groups(&cdf, &body).await, on, "with {switch}");
    }
}

#[tokio::test]
async fn unsupported_aggregates_are_rejected() {
    let cdf = TestServer::start_simulator(
        build_four_pump_project(),
        "aggregate_rare_filters_refused,aggregate_long_lists_fail",
    );
    let count = |field, value| with_field(build_aggregate_body("count", "externalId"), field, value);
    for (body, status) in [
        (build_aggregate_body("min", "name"), 400),
        (build_aggregate_body("max", "seen"), 400),
        (count("groupBy", json!(["built"])), 400),
        (count("groupBy", vec!["name"; 6].into()), 400),
        (count("aggregates", vec![json!({"count": {}}); 6].into()), 400),
        (count("limit", 1001.into()), 400),
        (count("cursor", "next".into()), 400),
        (count("filter", build_filter("range", "name", "gt", "a")), 400),
        (count("filter", build_filter("in", "starts", "values", vec![1; 100])), 200),
        (count("filter", build_filter("in", "starts", "values", vec![1; 101])), 500),
    ] {
        assert_eq!(cdf.fetch_status(AGGREGATE, body.clone()).await, status, "{body}");
    }
}

#[tokio::test]
async fn long_text_may_be_missing_from_the_index() {
    let cdf = TestServer::start_simulator(
        build_plant_project()
            .with_instances(Instances::new_nodes("Pump", 2).with_field("name", |i| "x".repeat(256 + i))),
        "",
    );
    assert_eq!(summarize_groups(&cdf, &build_aggregate_body("count", "name")).await, "2");
    cdf.apply_settings("aggregate_skips_long_text");
    assert_eq!(summarize_groups(&cdf, &build_aggregate_body("count", "name")).await, "1");
}
