use std::collections::BTreeSet;

use cdfsql_sim::Instances;
use serde_json::{Value as Json, json};

use crate::support::*;

fn build_query(set: Json, cursor: &Json) -> Json {
    let select = json!({"sources": [{"source": build_pump_reference(), "properties": ["flow"]}]});
    json!({"with": {"r": set}, "select": {"r": select}, "cursors": {"r": cursor}})
}

fn build_pump_result_set(limit: usize) -> Json {
    json!({"limit": limit, "nodes": {"filter": {"hasData": [build_pump_reference()]}}})
}

#[tokio::test]
async fn filters_select_matching_instances() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "");
    let owner = json!({"space": "plant", "externalId": "a"});
    for (filter, expected) in [
        (build_filter("equals", "name", "value", "Main_1"), "C a"),
        (build_filter("equals", "serial", "value", 9_007_199_254_740_992_i64), ""),
        (build_filter("equals", "owner", "value", owner.clone()), "b"),
        (build_filter("equals", "tags", "value", ["y"]), "C"),
        (build_filter("in", "externalId", "values", ["d", "c", "a"]), "a d"),
        (build_filter("in", "tags", "values", ["y"]), "C a"),
        (build_filter("containsAll", "tags", "values", ["y", "x"]), "a"),
        (build_filter("prefix", "tags", "value", ["x"]), "a"),
        (build_filter("range", "seen", "lte", "2025-01-01T00:00:00.17Z"), "a"),
        (build_filter("range", "seen", "lt", "2025-01-01T00:00:00.17"), ""),
        (build_filter("range", "built", "gt", "2020-02-28"), "b"),
        (json!({"range": {"property": build_property_path("flow"), "gt": 1, "lte": 4}}), "C b"),
        (json!({"exists": {"property": build_property_path("tags")}}), "C a b"),
        (json!({"not": {"exists": {"property": build_property_path("flow")}}}), "d"),
        (
            json!({"or": [build_filter("equals", "flow", "value", 1), build_filter("equals", "state", "value", "off")]}),
            "a b",
        ),
        (json!({"hasData": [build_view_reference("plant", "Running", "v1")]}), "C a"),
        (json!({"instanceReferences": [owner]}), "a"),
        (
            json!({"nested": {"scope": build_property_path("owner"), "filter": build_filter("equals", "flow", "value", 1)}}),
            "b",
        ),
    ] {
        assert_eq!(cdf.list_matching_ids(&filter).await, expected, "{filter}");
    }
}

#[tokio::test]
async fn switches_change_filter_semantics() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "");
    for (switch, filter, off, on) in [
        ("not_matches_missing", json!({"not": build_filter("equals", "state", "value", "on")}), "b", "b d"),
        ("ids_in_dictionary_order", build_filter("range", "externalId", "lt", "b"), "C a", "a"),
        ("text_ranges_ignore_collation", build_filter("range", "label", "gte", "b"), "a b", "a"),
        ("prefix_ignores_case", build_filter("prefix", "name", "value", "main"), "b", "C a b"),
        ("prefix_has_wildcards", build_filter("prefix", "name", "value", "m%n_"), "", "b"),
        ("float32_widened", build_filter("equals", "ratio", "value", 0.1), "a", ""),
        ("enums_in_declared_order", build_filter("range", "state", "gt", "on"), "", "b"),
    ] {
        cdf.apply_settings("behaviour=default");
        assert_eq!(cdf.list_matching_ids(&filter).await, off, "without {switch}");
        cdf.apply_settings(switch);
        assert_eq!(cdf.list_matching_ids(&filter).await, on, "with {switch}");
    }
}

#[tokio::test]
async fn switches_reject_undocumented_filters() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "");
    for (switch, filter, status) in [
        ("id_ranges_refused", build_filter("range", "externalId", "lt", "b"), 400),
        ("id_ranges_time_out", build_filter("range", "space", "lt", "z"), 408),
        ("enum_in_refused", build_filter("in", "state", "values", ["on"]), 400),
        ("opaque_filters_refused", build_filter("equals", "notes", "value", json!({})), 400),
        ("time_filters_refused", build_filter("range", "createdTime", "gt", 0), 400),
        ("time_filters_time_out", build_filter("range", "lastUpdatedTime", "gt", 0), 408),
        ("time_out_above=999", json!({"matchAll": {}}), 408),
    ] {
        cdf.apply_settings("behaviour=default");
        assert_eq!(cdf.fetch_status(LIST, build_pump_list_body(&filter)).await, 200, "without {switch}");
        cdf.apply_settings(switch);
        assert_eq!(cdf.fetch_status(LIST, build_pump_list_body(&filter)).await, status, "with {switch}");
    }
}

#[tokio::test]
async fn invalid_filters_are_rejected() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "");
    let valid = build_filter("equals", "flow", "value", 1);
    assert_eq!(cdf.list_matching_ids(&build_filter("in", "starts", "values", vec![1; 1000])).await, "");
    for filter in [
        build_filter("in", "starts", "values", vec![1; 1001]),
        build_filter("in", "starts", "values", json!([])),
        build_filter("equals", "starts", "value", 1.5),
        build_filter("equals", "starts", "value", 1_i64 << 31),
        build_filter("equals", "flow", "value", "1"),
        build_filter("equals", "name", "value", Json::Null),
        build_filter("equals", "name", "value", "a\0"),
        build_filter("equals", "state", "value", "broken"),
        build_filter("equals", "space", "value", "no such"),
        build_filter("equals", "owner", "value", "a"),
        build_filter("equals", "unknown", "value", 1),
        build_filter("equals", "flow", "values", 1),
        build_filter("range", "seen", "gt", "2025-01-01T00:00:00.0001Z"),
        build_filter("range", "seen", "gt", "2025-01-01"),
        build_filter("prefix", "name", "value", ""),
        build_filter("containsAny", "name", "values", ["a"]),
        json!({"range": {"property": build_property_path("flow")}}),
        json!({"range": {"property": build_property_path("flow"), "gt": 1, "gte": 1}}),
        json!({"range": {"property": build_property_path("flow"), "gt": 2, "lt": 1}}),
        json!({"equals": {"property": ["edge", "space"], "value": "plant"}}),
        json!({"hasData": [build_view_reference("plant", "Pump", "v2")]}),
        json!({"and": []}),
        json!({"or": vec![&valid; 101]}),
        (0..10).fold(valid.clone(), |inner, _| json!({"not": inner})),
    ] {
        assert_eq!(cdf.fetch_status(LIST, build_pump_list_body(&filter)).await, 400, "{filter}");
    }
}

#[tokio::test]
async fn invalid_queries_are_rejected() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "");
    let (status, response) =
        send_request(cdf.build_request(QUERY, &build_query(json!({"nodes": {"limit": 5}}), &Json::Null)))
            .await;
    assert_eq!((status, &response["error"]["message"]), (400, &json!("Unexpected field - nodes.limit")));
    assert_eq!(cdf.fetch_status(QUERY, build_query(build_pump_result_set(10_001), &Json::Null)).await, 400);
    assert_eq!(cdf.fetch_status(LIST, json!({"limit": 1001})).await, 400);
    assert_eq!(cdf.fetch_status(QUERY, build_query(json!({"nodes": {"from": "r"}}), &Json::Null)).await, 501);

    let cursor =
        &cdf.fetch_json(QUERY, build_query(build_pump_result_set(1), &Json::Null)).await["nextCursor"]["r"];
    assert_eq!(cdf.fetch_status(QUERY, build_query(build_pump_result_set(2), cursor)).await, 200);
    assert_eq!(cdf.fetch_status(QUERY, build_query(json!({"nodes": {}}), cursor)).await, 400);
}

#[tokio::test]
async fn pagination_returns_each_row_once_in_permuted_order() {
    let pumps =
        Instances::new_nodes("Pump", 1000).with_external_id(|i| format!("p{i:04}")).with_field("flow", |i| i);
    let cdf = TestServer::start_simulator(build_plant_project().with_instances(pumps), "");
    for (settings, requests) in [
        ("", Some(4)),
        ("full_last_page_has_cursor", Some(5)),
        ("behaviour=default,page_cap=100", Some(10)),
        ("page_cap=0,faults=0.5,fault_kinds=short+empty", None),
    ] {
        cdf.apply_settings(settings);
        cdf.simulator.reset_history();
        let (mut returned_ids, mut cursor) = (Vec::new(), Json::Null);
        while returned_ids.is_empty() || !cursor.is_null() {
            let page = cdf.fetch_json(QUERY, build_query(build_pump_result_set(250), &cursor)).await;
            returned_ids.extend(get_external_ids(&page["items"]["r"]));
            cursor = page["nextCursor"]["r"].clone();
        }
        assert!(!returned_ids.is_sorted());
        assert_eq!((returned_ids.len(), BTreeSet::from_iter(returned_ids).len()), (1000, 1000));
        let counters = cdf.simulator.get_counters();
        assert_eq!((counters.rows, counters.values), (1000, 1000));
        assert!(requests.map_or(counters.faults > 0, |requests| counters.instance_requests == requests));
    }
}

#[tokio::test]
async fn only_indexed_sorts_have_cursors() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "");
    for (settings, property, direction, nulls_first, expected, has_cursor) in [
        ("", "flow", "ascending", false, "a b C", true),
        ("", "flow", "descending", true, "d C b", true),
        ("", "flow", "descending", false, "C b a", false),
        ("", "externalId", "ascending", false, "C a b", true),
        ("unindexed_sorts_have_cursors", "flow", "ascending", true, "d a b", true),
    ] {
        cdf.apply_settings(settings);
        let mut set = build_pump_result_set(3);
        set["sort"] = json!([{"property": build_property_path(property), "direction": direction, "nullsFirst": nulls_first}]);
        let page = cdf.fetch_json(QUERY, build_query(set.clone(), &Json::Null)).await;
        assert_eq!(get_external_ids(&page["items"]["r"]).join(" "), expected);
        assert_eq!(page["nextCursor"]["r"].is_string(), has_cursor, "{set}");
        if has_cursor {
            let rest = get_external_ids(
                &cdf.fetch_json(QUERY, build_query(set, &page["nextCursor"]["r"])).await["items"]["r"],
            );
            assert!(matches!(&rest[..], [last] if !expected.contains(last)));
        }
    }
}

#[tokio::test]
async fn switches_change_value_serialization() {
    let cdf = TestServer::start_simulator(build_four_pump_project(), "");
    let body = build_pump_list_body(&build_filter("equals", "externalId", "value", "a"));
    let text = async || cdf.build_request(LIST, &body).send().await.unwrap().text().await.unwrap();
    let response = text().await;
    for part in [r#""flow":1.0,"ratio":0.1,"#, r#""serial":9007199254740993"#, "2025-01-01T00:00:00.17+00:00"]
    {
        assert!(response.contains(part), "{part} is not in {response}");
    }
    cdf.apply_settings("other_spellings");
    let response = text().await;
    assert!(response.contains(r#""flow":1,"#) && response.contains("00:00:00.170+00:00"), "{response}");

    let body = build_pump_list_body(&build_filter("equals", "externalId", "value", "d"));
    let properties = async || {
        cdf.fetch_json(LIST, body.clone()).await["items"][0]["properties"]["plant"]["Pump/v1"].clone()
    };
    assert_eq!(properties().await, json!({}));
    cdf.apply_settings("explicit_nulls");
    assert_eq!(properties().await.get("flow"), Some(&Json::Null));
}

#[tokio::test]
async fn global_instances_require_a_space_filter() {
    let cdf = TestServer::start_simulator(build_plant_project(), "");
    let units = |filter| json!({"sources": [{"source": build_view_reference("cdf_cdm", "CogniteUnit", "v1")}], "filter": filter});
    assert_eq!(cdf.fetch_json(LIST, units(Json::Null)).await["items"], json!([]));
    let named = cdf.fetch_json(LIST, units(build_filter("equals", "space", "value", "cdf_cdm_units"))).await;
    assert!(get_external_ids(&named["items"]).contains(&"temperature:deg_c".to_owned()));
}

#[tokio::test]
async fn a_large_unindexed_sort_may_time_out() {
    let cdf = TestServer::start_simulator(
        build_plant_project().with_instances(Instances::new_nodes("Pump", 5001)),
        "unindexed_sorts_time_out",
    );
    let sorted = |name| json!({"sort": [{"property": build_property_path(name)}], "limit": 1});
    assert_eq!(
        [cdf.fetch_status(LIST, sorted("flow")).await, cdf.fetch_status(LIST, sorted("name")).await],
        [200, 408]
    );
}
