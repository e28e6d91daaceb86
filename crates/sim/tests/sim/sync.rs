//! Writes, the change feed, index lag and access to spaces.

use cdfsql_sim::{Credentials, Instances, Write};
use serde_json::{Value as Json, json};

use crate::support::*;

const SYNC: &str = "/models/instances/sync";

fn build_sync_body(set: &Json, cursor: &Json) -> Json {
    json!({"with": {"n": set}, "select": {"n": {}}, "cursors": {"n": cursor}})
}

/// Reads one page and advances `cursor`. A tombstone is listed as `-id`.
async fn poll_feed(server: &TestServer, set: &Json, cursor: &mut Json) -> String {
    let page = server.fetch_json(SYNC, build_sync_body(set, cursor)).await;
    *cursor = page["nextCursor"]["n"].clone();
    let describe = |item: &Json| {
        format!(
            "{}{}",
            if item["deletedTime"].is_null() { "" } else { "-" },
            item["externalId"].as_str().unwrap()
        )
    };
    page["items"]["n"].as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join(" ")
}

fn upsert_pump(server: &TestServer, row: Json) {
    server.simulator.write_instances(Write::upsert_rows("Pump", [row])).unwrap();
}

fn delete_node(server: &TestServer, id: &str) {
    server.simulator.write_instances(Write::delete_nodes([id])).unwrap();
}

async fn count_indexed_pumps(server: &TestServer) -> Json {
    let body = json!({"view": build_pump_reference(), "aggregates": [{"count": {}}]});
    server.fetch_json(AGGREGATE, body).await["items"][0]["aggregates"][0]["value"].take()
}

#[tokio::test]
async fn feed_reports_updates_deletes_and_recreations() {
    for (settings, expected) in
        [("", "a -b b"), ("sync_newest_first", "b -b a"), ("sync_repeats_old_versions", "a a -b b")]
    {
        let server = TestServer::start_simulator(build_four_pump_project(), settings);
        let (set, mut cursor) = (json!({"mode": "noBackfill", "nodes": {}}), Json::Null);
        assert_eq!(poll_feed(&server, &set, &mut cursor).await, "");
        upsert_pump(&server, json!({"externalId": "a", "flow": 8.0}));
        upsert_pump(&server, json!({"externalId": "a", "flow": 9.0, "label": null}));
        delete_node(&server, "plant:b");
        upsert_pump(&server, json!({"externalId": "b"}));
        assert_eq!(poll_feed(&server, &set, &mut cursor).await, expected, "{settings}");
        assert_eq!(poll_feed(&server, &set, &mut cursor).await, "");
        assert_eq!(server.list_matching_ids(&build_filter("equals", "flow", "value", 9)).await, "a");
        assert_eq!(server.list_matching_ids(&build_filter("equals", "name", "value", "Main_1")).await, "C a");
        assert_eq!(
            server.list_matching_ids(&json!({"exists": {"property": build_property_path("label")}})).await,
            ""
        );
    }
}

#[tokio::test]
async fn backfills_end_and_recent_deletes_are_found_without_a_cursor() {
    let server = TestServer::start_simulator(build_four_pump_project(), "");
    delete_node(&server, "plant:d");
    let sort = json!([{"property": build_property_path("flow")}]);
    let (set, mut cursor) =
        (json!({"mode": "twoPhase", "backfillSort": sort, "limit": 2, "nodes": {}}), Json::Null);
    assert_eq!(poll_feed(&server, &set, &mut cursor).await, "a b");
    upsert_pump(&server, json!({"externalId": "a", "flow": 0.5}));
    for expected in ["C", "a", ""] {
        assert_eq!(poll_feed(&server, &set, &mut cursor).await, expected);
    }
    let filter = build_filter("range", "lastUpdatedTime", "gt", 1_750_000_000_000_i64);
    let recent = json!({"skipAlreadyDeleted": false, "nodes": {"filter": filter}});
    assert_eq!(poll_feed(&server, &recent, &mut Json::Null).await, "-d a");
    assert_eq!(poll_feed(&server, &json!({"nodes": {"filter": filter}}), &mut Json::Null).await, "a");
    server.apply_settings("sync_time_filters_time_out");
    assert_eq!(server.fetch_status(SYNC, build_sync_body(&recent, &Json::Null)).await, 408);
}

#[tokio::test]
async fn cursors_expire_and_invalid_requests_are_rejected() {
    let server = TestServer::start_simulator(build_four_pump_project(), "");
    let (set, mut cursor) = (json!({"nodes": {}}), Json::Null);
    poll_feed(&server, &set, &mut cursor).await;
    for (settings, status) in
        [("clock_offset_s=259000", 200), ("clock_offset_s=260000", 400), ("expired_cursors_fail", 500)]
    {
        server.apply_settings(settings);
        assert_eq!(server.fetch_status(SYNC, build_sync_body(&set, &cursor)).await, status, "{settings}");
    }
    server.apply_settings("clock_offset_s=0,behaviour=default");
    server.simulator.expire_sync_cursors();
    for (set, cursor) in [
        (&set, &cursor),
        (&set, &json!("x")),
        (&json!({"nodes": {}, "limit": 2001}), &Json::Null),
        (&json!({"nodes": {}, "backfillSort": [{"property": ["node", "space"]}]}), &Json::Null),
    ] {
        assert_eq!(server.fetch_status(SYNC, build_sync_body(set, cursor)).await, 400, "{set}");
    }
}

#[tokio::test]
async fn deleting_a_node_deletes_its_edges() {
    for (settings, tombstones, owned) in
        [("", "-e", "b"), ("cascaded_edges_lack_tombstones,deletes_clear_relations", "", "")]
    {
        let edge =
            json!({"externalId": "e", "type": "plant:t", "startNode": "plant:b", "endNode": "plant:a"});
        let project = build_four_pump_project().with_instances(Instances::from_rows("", [edge]));
        let server = TestServer::start_simulator(project, settings);
        let (set, mut cursor) = (json!({"edges": {}}), Json::Null);
        assert_eq!(poll_feed(&server, &set, &mut cursor).await, "e");
        delete_node(&server, "plant:a");
        assert_eq!(poll_feed(&server, &set, &mut cursor).await, tombstones);
        assert_eq!(server.fetch_json(LIST, json!({"instanceType": "edge"})).await["items"], json!([]));
        assert_eq!(
            server.list_matching_ids(&json!({"exists": {"property": build_property_path("owner")}})).await,
            owned
        );
    }
}

#[tokio::test]
async fn writes_between_pages_neither_skip_nor_repeat_rows() {
    let server = TestServer::start_simulator(
        build_plant_project().with_instances(Instances::new_nodes("Pump", 10)),
        "",
    );
    let first = server.fetch_json(LIST, json!({"limit": 4})).await;
    let mut ids = get_external_ids(&first["items"]);
    delete_node(&server, &format!("plant:{}", ids[0]));
    let others = (0..10).map(|i| format!("Pump-{i}")).filter(|id| *id != ids[0]);
    let rows = others.map(|id| json!({"externalId": id, "flow": 1.0}));
    server.simulator.write_instances(Write::upsert_rows("Pump", rows)).unwrap();
    ids.extend(get_external_ids(
        &server.fetch_json(LIST, json!({"cursor": first["nextCursor"]})).await["items"],
    ));
    ids.sort();
    assert_eq!(ids, (0..10).map(|i| format!("Pump-{i}")).collect::<Vec<_>>());
}

#[tokio::test]
async fn index_lags_behind_writes() {
    let server = TestServer::start_simulator(build_four_pump_project(), "index_lag_s=600");
    delete_node(&server, "plant:a");
    server
        .simulator
        .update_project(|project| project.with_instances(Instances::new_nodes("Pump", 100)))
        .unwrap();
    assert_eq!(count_indexed_pumps(&server).await, 4);
    server.apply_settings("clock_offset_s=601");
    assert_eq!(count_indexed_pumps(&server).await, 103);

    let server = TestServer::start_simulator(build_four_pump_project(), "aggregate_lag=1");
    let filter = build_filter("range", "lastUpdatedTime", "gt", 1_750_000_000_000_i64);
    assert_eq!(count_indexed_pumps(&server).await, 3);
    assert_eq!(poll_feed(&server, &json!({"nodes": {"filter": filter}}), &mut Json::Null).await, "d");
}

#[tokio::test]
async fn unreadable_spaces_are_hidden() {
    let server = TestServer::start_simulator(build_four_pump_project(), "restricted_spaces=plant");
    let request = server.http.post(format!("{}{LIST}", server.simulator.project_url()));
    let request =
        request.bearer_auth(Credentials::RESTRICTED_TOKEN).header("content-type", "application/json");
    assert_eq!(send_request(request.body("{}")).await.1["items"], json!([]));
    assert_eq!(count_indexed_pumps(&server).await, 4);
    server.apply_settings("unreadable_spaces=plant");
    assert_eq!(count_indexed_pumps(&server).await, 0);
    assert_eq!(poll_feed(&server, &json!({"nodes": {}}), &mut Json::Null).await, "");
}
