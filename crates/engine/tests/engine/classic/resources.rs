//! The requests that statements on the classic resources make.

use cdfsql_engine::ErrorKind;
use cdfsql_sim::{Fault, RequestKind, Resource, ScriptedFault};
use serde_json::json;

use super::project::{EVENT_COUNT, MINUTE_MS, START_MS};
use super::{create_fixture, query_with_requests};

#[tokio::test]
async fn every_field_is_decoded() {
    let cdf = create_fixture("");
    let cases = [
        (
            "SELECT * FROM _cdf.assets WHERE id = 5",
            "asset-5 Valve 5 1 asset-1 NULL {Site: south, site: north} NULL 5 2025-01-01T00:05:00Z 2025-01-01T00:00:00Z 2 NULL 1 [red, green]",
        ),
        ("SELECT metadata, labels FROM _cdf.assets WHERE id = 9", "{} NULL"),
        ("SELECT metadata, assetIds, size(assetIds) FROM _cdf.events WHERE id = 4", "NULL [5, 155] 2"),
        (
            "SELECT confidence, targetType FROM _cdf.relationships WHERE externalId = 'link-3'",
            "0.3 timeSeries",
        ),
        (
            "SELECT columns.externalId, columns[1].valueType FROM _cdf.sequences WHERE id = 7",
            "[depth, rock, rowNumber] STRING",
        ),
        (
            "SELECT name, isString, securityCategories FROM _cdf.timeseries WHERE externalId = 'flow'",
            "Flow false []",
        ),
    ];
    for (sql, expected) in cases {
        let actual = cdf
            .query_rows(sql)
            .await
            .concat()
            .replace("{site: north, Site: south}", "{Site: south, site: north}");
        assert_eq!(actual, expected, "{sql}");
    }
}

#[tokio::test]
async fn a_selective_predicate_is_one_request() {
    let cdf = create_fixture("");
    let minute = |count: i64| START_MS + count * MINUTE_MS;
    let cases = [
        ("events WHERE type = 'work'", 480, json!({"filter": {"type": "work"}})),
        (
            "events WHERE metadata['site'] = 'north' AND type = 'alarm'",
            480,
            json!({"filter": {"metadata": {"site": "north"}, "type": "alarm"}}),
        ),
        (
            "events WHERE createdTime > '2025-01-01 00:01' AND createdTime < '2025-01-01 00:05'",
            3,
            json!({"filter": {"createdTime": {"min": minute(1) + 1, "max": minute(5) - 1}}}),
        ),
        ("events WHERE endTime IS NULL", 184, json!({"filter": {"endTime": {"isNull": true}}})),
        ("events WHERE array_contains(assetIds, 2)", 16, json!({"filter": {"assetIds": [2]}})),
        (
            "events WHERE externalId LIKE 'event-239%'",
            11,
            json!({"filter": {"externalIdPrefix": "event-239"}}),
        ),
        (
            "events WHERE subtype = 'kind 1' OR id < 3",
            5,
            json!({"advancedFilter": {"or": [{"in": {"property": ["subtype"], "values": ["kind 1"]}}, {"range": {"property": ["id"], "lte": 2}}]}}),
        ),
        ("assets WHERE parentId IS NULL", 2, json!({"filter": {"root": true}})),
        ("assets WHERE dataSetId = 2", 75, json!({"filter": {"dataSetIds": [{"id": 2}]}})),
        (
            "files WHERE array_contains(labels, 'green')",
            40,
            json!({"filter": {"labels": {"containsAny": [{"externalId": "green"}]}}}),
        ),
        ("files WHERE NOT uploaded", 40, json!({"filter": {"uploaded": false}})),
        ("relationships WHERE targetType = 'file'", 45, json!({"filter": {"targetTypes": ["file"]}})),
        ("datasets WHERE writeProtected", 1, json!({"filter": {"writeProtected": true}})),
    ];
    for (query, row_count, mut body) in cases {
        let (rows, requests) = query_with_requests(&cdf, &format!("SELECT 1 FROM _cdf.{query}")).await;
        body["limit"] = json!(1000);
        let path = format!("/{}/list", query.split(' ').next().unwrap());
        assert_eq!((rows.len(), requests), (row_count, vec![(path, body)]), "{query}");
    }
}

#[tokio::test]
async fn ids_are_looked_up_once_and_impossible_ones_not_at_all() {
    let cdf = create_fixture("");
    let (rows, requests) =
        query_with_requests(&cdf, "SELECT id FROM _cdf.events WHERE id IN (7, 7, 0, -1, 99999)").await;
    let body = json!({"items": [{"id": 7}, {"id": 99999}], "ignoreUnknownIds": true});
    assert_eq!((rows, requests), (vec!["7".to_owned()], vec![("/events/byids".to_owned(), body)]));
    for predicate in ["id = 0".to_owned(), format!("externalId = '{}'", "x".repeat(256))] {
        let (rows, requests) =
            query_with_requests(&cdf, &format!("SELECT id FROM _cdf.assets WHERE {predicate}")).await;
        assert_eq!((rows.len(), requests.len()), (0, 0));
    }
}

#[tokio::test]
async fn a_long_list_is_read_in_ten_partitions() {
    let cdf = create_fixture("");
    let (rows, requests) =
        query_with_requests(&cdf, "SELECT count(*), count(DISTINCT id) FROM _cdf.events").await;
    assert_eq!(rows, [format!("{EVENT_COUNT} {EVENT_COUNT}")]);
    let partition_count = requests.iter().filter(|(_, body)| body["partition"].is_string()).count();
    assert_eq!((requests.len(), partition_count), (11, 10));
}

#[tokio::test]
async fn limits_and_top_k_read_one_short_page() {
    let cdf = create_fixture("");
    let (rows, requests) = query_with_requests(&cdf, "SELECT id FROM _cdf.events LIMIT 7").await;
    assert_eq!((rows.len(), requests.len(), cdf.simulator.get_counters().rows), (7, 1, 7));

    let (rows, requests) =
        query_with_requests(&cdf, "SELECT id FROM _cdf.events ORDER BY endTime DESC LIMIT 2").await;
    let body = json!({"sort": [{"property": ["endTime"], "order": "desc", "nulls": "last"}], "limit": 2});
    assert_eq!((rows.join(","), requests), ("2400,2399".to_owned(), vec![("/events/list".to_owned(), body)]));

    // 218 events have no start time, and all of them tie.
    let (rows, requests) =
        query_with_requests(&cdf, "SELECT id FROM _cdf.events ORDER BY startTime, id DESC LIMIT 2").await;
    assert_eq!((rows.join(","), requests.len()), ("2398,2387".to_owned(), 2));
}

#[tokio::test]
async fn join_keys_are_sent() {
    let cdf = create_fixture("");
    let sql = "SELECT count(*) FROM _cdf.assets a JOIN _cdf.events e ON array_contains(e.assetIds, a.id) WHERE a.externalId = 'asset-2'";
    let (rows, requests) = query_with_requests(&cdf, sql).await;
    assert_eq!((rows.concat(), requests.len(), cdf.simulator.get_counters().rows), ("16".to_owned(), 2, 17));

    let sql = "SELECT count(*) FROM (SELECT explode(sequence(1, 250)) AS n) k JOIN _cdf.files f ON array_contains(f.assetIds, k.n)";
    let (rows, requests) = query_with_requests(&cdf, sql).await;
    assert_eq!((rows.concat(), requests.len()), ("240".to_owned(), 3));
}

#[tokio::test]
async fn many_keys_are_dropped_if_a_scan_takes_fewer_requests() {
    let cdf = create_fixture("");
    let sql = "SELECT count(*) FROM (SELECT explode(sequence(1, 3000)) AS n) k JOIN _cdf.assets a ON a.parentId = k.n";
    let (rows, requests) = query_with_requests(&cdf, sql).await;
    let paths: Vec<_> = requests.iter().map(|(path, _)| path.as_str()).collect();
    assert_eq!((rows.concat(), paths), ("298".to_owned(), vec!["/assets/aggregate", "/assets/list"]));
}

#[tokio::test]
async fn a_rejected_filter_or_sort_is_evaluated_locally() {
    let cdf = create_fixture("classic_unknown_ids_refused");
    let sql = "SELECT count(*) FROM _cdf.events WHERE dataSetId IN (1, 77) AND type = 'work'";
    let (rows, requests) = query_with_requests(&cdf, sql).await;
    assert_eq!((rows.concat(), &requests[1].1["filter"]), ("120".to_owned(), &json!({"type": "work"})));

    cdf.simulator.inject_fault(ScriptedFault::new(RequestKind::Classic, Fault::Status(400)));
    assert_eq!(cdf.query_rows("SELECT id FROM _cdf.assets ORDER BY createdTime DESC LIMIT 1").await, ["300"]);
}

#[tokio::test]
async fn a_failed_partition_fails_the_statement() {
    let cdf = create_fixture("");
    cdf.simulator
        .inject_fault(ScriptedFault::new(RequestKind::Classic, Fault::Status(400)).after_requests(4));
    let message = cdf.expect_error_message("SELECT count(*) FROM _cdf.events").await;
    assert!(message.contains("cannot read the events"), "{message}");
}

#[tokio::test]
async fn max_staleness_reuses_identical_reads() {
    let cdf = create_fixture("");
    let statements = [
        "SELECT count(*) FROM _cdf.labels",
        "SELECT id FROM _cdf.events ORDER BY createdTime DESC LIMIT 1",
        "SELECT max(value) FROM _cdf.datapoints WHERE externalId = 'sparse'",
    ];
    cdf.run_sql("SET max_staleness = '1h'").await;
    for sql in statements {
        let expected = cdf.query_rows(sql).await;
        assert_eq!(query_with_requests(&cdf, sql).await, (expected, Vec::new()));
    }
    cdf.simulator
        .update_project(|project| project.with_items(Resource::Labels, [json!({"externalId": "blue"})]))
        .unwrap();
    assert_eq!(cdf.query_rows(statements[0]).await, ["2"]);
    assert_eq!(cdf.query_rows(&format!("SET max_staleness = 0; {}", statements[0])).await, ["3"]);
}

#[tokio::test]
async fn explain_shows_the_request_and_the_local_predicates() {
    let cdf = create_fixture("");
    let plan = cdf
        .query_rows("EXPLAIN SELECT id FROM _cdf.events WHERE type = 'work' AND subtype <> 'a'")
        .await
        .join("\n");
    for line in [
        r#"request: POST /events/list {"filter":{"type":"work"}}"#,
        "checked again: ",
        "local: subtype <> 'a'",
    ] {
        assert!(plan.contains(line), "{plan}");
    }
}

#[tokio::test]
async fn a_missing_capability_is_named() {
    let cdf = create_fixture("missing_capabilities=eventsAcl+sequencesAcl+timeSeriesAcl");
    for (table, capability) in [
        ("_cdf.events", "eventsAcl:READ"),
        ("_cdf_sequences.`Well-1`", "sequencesAcl:READ"),
        ("_cdf.datapoints", "timeSeriesAcl:READ"),
    ] {
        let sql = format!("SELECT * FROM {table}");
        assert!(cdf.expect_error_message(&sql).await.contains(capability), "{sql}");
        assert_ne!(cdf.expect_error(&sql).await.kind(), ErrorKind::UnknownTable);
    }
}
