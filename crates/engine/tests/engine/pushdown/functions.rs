//! The `_udtf` functions, and the statements that `cognite-databricks` gets wrong. The labels R, V and T number
//! the faults of its rewriter, its view functions and its time series functions.

use cdfsql_sim::{
    Fault, Instances, Model, Options, Point, Project, RequestKind, ScriptedFault, Series, View,
};
use serde_json::json;

use super::{count_requests, create_large_fixture, create_large_fixture_with};
use crate::support::Fixture;

const MINUTE_MS: i64 = 60_000;

fn create_harbour_fixture() -> Fixture {
    let boat = [
        ("name", "text"),
        ("active", "boolean"),
        ("crew", "int64"),
        ("speed", "float64"),
        ("ratio", "float32"),
        ("seen", "timestamp"),
        ("built", "date"),
        ("tags", "text[]"),
        ("meta", "json"),
        ("owner", "direct:Owner"),
        ("project", "text"),
        ("time", "text"),
        ("platform", "text"),
        ("type", "text"),
        ("instance_id", "text"),
    ];
    let model = Model::new("m", "Harbour", "1")
        .with_view(View::new("Boat", &boat))
        .with_view(View::new("Owner", &[("name", "text")]).with_reverse_relation("boats", "Boat", "owner"));
    let boats = [
        json!({"space": "s", "externalId": "b1", "name": "a", "active": true, "crew": 2, "speed": 1.0, "ratio": 0.1, "seen": "2024-06-01T00:00:00Z",
               "built": "2020-02-29", "tags": ["a"], "meta": {"externalId": "k", "a": 1}, "owner": "o:o1", "project": "x", "@type": "m:boat"}),
        json!({"space": "s", "externalId": "b2", "name": "a", "active": false, "crew": 3, "speed": 9.0, "seen": "2025-06-01T00:00:00Z", "tags": ["c"], "type": "ketch"}),
        json!({"space": "s", "externalId": "b3", "name": "b", "crew": 3_000_000_000_i64, "speed": 1.5, "time": "noon"}),
        json!({"space": "t", "externalId": "b4", "name": "it's", "speed": 2000.0}),
        json!({"space": "t", "externalId": "b5", "name": "a  b"}),
        json!({"space": "t", "externalId": "b6", "name": "a (x)"}),
        json!({"space": "t", "externalId": "b7", "name": "no limit 5"}),
        json!({"space": "t", "externalId": "b8", "name": "[1,2.50]"}),
    ];
    let owners = [
        json!({"space": "o", "externalId": "o1", "name": "right"}),
        json!({"space": "p", "externalId": "o1", "name": "wrong"}),
    ];
    let flagged = [
        Point::new_numeric(0, 1.0),
        Point::new_numeric(1, 2.0).with_status(Point::UNCERTAIN),
        Point::new_numeric(2, 3.0).with_status(Point::BAD),
    ];
    let project = Project::new()
        .with_model(model)
        .with_instances(Instances::from_rows("Boat", boats))
        .with_instances(Instances::from_rows("Owner", owners))
        .with_series(
            Series::from_numbers("s:step", [(0, 0.0), (59 * MINUTE_MS, 60.0), (60 * MINUTE_MS, 60.0)])
                .with_step_interpolation(),
        )
        .with_series(Series::from_numbers("s:a,b:c", [(0, 100.0)]).with_unit("temperature:deg_c"))
        .with_series(Series::from_points("s:text", [Point::new_string(5, "open")]))
        .with_series(Series::from_points("s:flagged", flagged));
    Fixture::new(project, Options::default())
}

async fn assert_results(cdf: &Fixture, cases: &[(&str, &str, &str)]) {
    for (label, sql, expected) in cases {
        let mut rows = cdf.query_rows(sql).await;
        rows.sort();
        assert_eq!(rows.join("|"), *expected, "{label}: {sql}");
    }
}

async fn assert_errors(cdf: &Fixture, cases: &[(&str, &str, &str)]) {
    for (label, call, expected) in cases {
        let error = cdf.expect_error_message(&format!("SELECT * FROM {call}")).await;
        assert!(error.contains(expected), "{label}: {call}: {error}");
    }
}

#[tokio::test]
async fn no_part_of_a_statement_is_dropped() {
    let cases = [
        ("R1", "SELECT count(*) FROM Boat WHERE active = true", "1"),
        ("R1", "SELECT count(*) FROM Boat WHERE crew = 3", "1"),
        ("R1", "SELECT count(*) FROM Boat WHERE name <> 'a'", "6"),
        ("R1", "SELECT count(*) FROM Boat WHERE name LIKE 'a%'", "4"),
        ("R1", "SELECT count(*) FROM Boat WHERE speed BETWEEN 1 AND 2", "2"),
        ("R2", "SELECT external_id FROM Boat WHERE space = 's' AND seen > TIMESTAMP '2025-01-01'", "b2"),
        ("R3", "SELECT external_id FROM Boat WHERE NOT name = 'a' AND space = 's'", "b3"),
        ("R4", "SELECT external_id FROM Boat WHERE name = 'it''s'", "b4"),
        ("R4", "SELECT external_id FROM Boat WHERE name = 'a  b'", "b5"),
        ("R4", "SELECT external_id FROM Boat WHERE name IN ('a (x)', 'b')", "b3|b6"),
        ("R5", "SELECT external_id FROM Boat WHERE name = 'no limit 5'", "b7"),
        ("R5", "SELECT external_id FROM Boat WHERE space = 's' -- AND name = 'a'", "b1|b2|b3"),
        ("R6", "SELECT external_id FROM Boat WHERE speed > 1e3", "b4"),
        ("R6", "SELECT external_id FROM Boat WHERE speed - crew > 3", "b2"),
        ("R7", "SELECT external_id FROM Boat WHERE speed > 5 AND speed > 1", "b2|b4"),
        ("R7", "SELECT external_id FROM Boat WHERE name = 'a' AND name = 'b'", ""),
        ("R8", "SELECT sum(speed) FROM Boat WHERE name = 'a'", "10.0"),
        ("R8", "SELECT DISTINCT name FROM Boat WHERE space = 's'", "a|b"),
        ("R9", "SELECT external_id FROM Boat WHERE name = 'a' ORDER BY speed DESC LIMIT 1", "b2"),
        ("R9", "SELECT count(*) FROM (SELECT name FROM Boat GROUP BY name LIMIT 2)", "2"),
        (
            "R10",
            "SELECT external_id FROM Boat WHERE name = 'a' UNION ALL SELECT external_id FROM Boat WHERE name = 'b'",
            "b1|b2|b3",
        ),
        ("R11", "SELECT min(speed), max(speed) FROM Boat WHERE name = 'a'", "1.0 9.0"),
        ("R12", "SELECT count(*) FROM main.m_harbour_1.boat WHERE lastUpdatedTime > '2000-01-01'", "8"),
        ("constant", "SELECT count(*) FROM Boat HAVING 1 = 0", ""),
        (
            "constant",
            "SELECT n FROM (SELECT count(*) AS n, NULL AS k FROM Boat GROUP BY ROLLUP(name)) WHERE k = 1",
            "",
        ),
    ];
    let cdf = create_harbour_fixture();
    assert_results(&cdf, &cases).await;
    let (rows, counters) =
        cdf.query_with_counters("SELECT name FROM boat WHERE lastUpdatedTime > '2999-01-01'").await;
    assert_eq!((rows.len(), counters.rows), (0, 0), "R12: an incremental refresh reads only what changed");
}

#[tokio::test]
async fn view_functions_take_typed_arguments_and_give_the_stored_values() {
    let count = r#"_query_mode => 'aggregate', _aggregates => '[{"fn": "count", "property": "externalId"}]'"#;
    let grouped = format!(
        r#"SELECT name, external_id FROM boat_udtf({count}, _group_by => '["name"]', instance_space => 's')"#
    );
    let outer_filter = format!("SELECT external_id FROM boat_udtf({count}) WHERE name = 'a'");
    let cases = [
        ("V4", "SELECT external_id FROM boat_udtf(speed => 1.5)", "b3"),
        ("V4", "SELECT external_id FROM boat_udtf(active => true)", "b1"),
        ("V4", "SELECT external_id FROM boat_udtf(tags => array('a', 'b'))", "b1"),
        ("V4", "SELECT external_id FROM boat_udtf(owner => 'o1')", "b1"),
        (
            "V4",
            "SELECT external_id FROM boat_udtf(seen => '2024-06-01T00:00:00Z', built => DATE '2020-02-29', ratio => 0.1)",
            "b1",
        ),
        ("V5", "SELECT crew, typeof(crew) FROM boat_udtf(crew => 3000000000)", "3000000000 bigint"),
        ("V6", "SELECT built, typeof(built) FROM boat_udtf(external_id => 'b1')", "2020-02-29 date"),
        ("V7", "SELECT project FROM boat_udtf(project_ => 'x')", "x"),
        ("V8", "SELECT count(*), count(time), count(platform) FROM boat_udtf(time => NULL)", "8 1 0"),
        (
            "V9",
            "SELECT type, type_, node_type_external_id FROM boat_udtf(external_id => 'b1')",
            "NULL NULL boat",
        ),
        ("V10", "SELECT name FROM boat_udtf(external_id => 'b8')", "[1,2.50]"),
        (
            "V10",
            "SELECT get_json_object(meta, '$.externalId'), get_json_object(meta, '$.a') FROM Boat WHERE external_id = 'b1'",
            "k 1",
        ),
        ("V11", "SELECT external_id FROM Boat WHERE name = '[1,2.50]'", "b8"),
        ("V11", r#"SELECT external_id FROM boat_udtf(name => '["b", "a  b"]')"#, "b3|b5"),
        (
            "V12",
            "SELECT o.name FROM Boat b JOIN Owner o ON o.space = b.owner_space AND o.external_id = b.owner",
            "right",
        ),
        (
            "V15",
            r#"SELECT crew FROM boat_udtf(name => 'a', _query_mode => 'AGGREGATE', _aggregates => '[{"fn": "avg", "property": "crew"}]')"#,
            "2.5",
        ),
        (
            "bounds",
            r#"SELECT external_id FROM TABLE(boat_udtf(_gt => '{"speed": 1, "crew": null}', _lte => '{"speed": 9}'))"#,
            "b2|b3",
        ),
        (
            "presence",
            r#"SELECT external_id FROM boat_udtf(_exists => '["crew"]', _not_exists => 'active')"#,
            "b3",
        ),
        (
            "row limit",
            "SELECT count(*) FROM boat_udtf(_row_limit => 0) UNION ALL SELECT count(*) FROM boat_udtf(_row_limit => -1)",
            "0|8",
        ),
        ("old name", "SELECT external_id FROM boat_udtf(type_ => 'ketch')", "b2"),
        ("clash", "SELECT instance_id, instance_id_ FROM Boat WHERE external_id = 'b1'", "NULL s:b1"),
        ("connection", "SELECT count(*) FROM owner_udtf(boats => NULL)", "2"),
        ("aggregate mode", &grouped, "a 2|b 1"),
        ("arguments first", &outer_filter, ""),
        ("lateral NULL", "SELECT count(*) FROM Boat a, LATERAL boat_udtf(crew => a.crew) b", "3"),
        (
            "lateral limit",
            "SELECT count(*) FROM Boat a, LATERAL boat_udtf(name => a.name, _row_limit => 1) b",
            "8",
        ),
    ];
    assert_results(&create_harbour_fixture(), &cases).await;
}

#[tokio::test]
async fn an_outer_filter_stays_above_the_row_limit() {
    let cdf = create_large_fixture();
    let first = cdf.query_rows("SELECT rank FROM pump_udtf(_row_limit => 5)").await;
    assert_eq!(
        cdf.query_rows(&format!("SELECT rank FROM pump_udtf(_row_limit => 5) WHERE rank <> {}", first[0]))
            .await,
        first[1..]
    );
}

#[tokio::test]
async fn bad_arguments_are_errors_that_name_them() {
    let both = r#"boat_udtf(_query_mode => 'aggregate', _aggregates => '[{"fn": "min", "property": "speed"}, {"fn": "max", "property": "speed"}]')"#;
    let cases = [
        ("V2", "boat_udtf(client_secret => NULL)", "client_secret"),
        ("V3", "boat_udtf(_gt => '{bad')", "_gt: expected a JSON object"),
        ("V3", "boat_udtf(_query_mode => 'agg')", "expected 'list' or 'aggregate'"),
        ("V13", "owner_udtf(boats => 'b1')", "JOIN Boat b ON b.owner_instance_id = a.instance_id"),
        ("R11", both, "share the column speed"),
        ("R12", "Boat WHERE externalId IS NOT NULL", "did you mean \"external_id\""),
        ("name", "boat_udtf(sped => 1)", "did you mean speed?"),
        ("property", r#"boat_udtf(_gt => '{"sped": 1}')"#, "did you mean speed?"),
        ("type", "boat_udtf(crew => 'many')", "crew: 'many'"),
        ("twice", "boat_udtf(name => 'a', NAME => 'b')", "given twice"),
        ("positional", "boat_udtf('i', 's', 't', 'c', 'p', 'a')", "must be named"),
        (
            "T2",
            "time_series_datapoints_udtf(instance_id => 's:step', aggregates => 'min,max', granularity => '1h')",
            "min,max",
        ),
        (
            "T6",
            "time_series_datapoints_udtf(instance_id => 's:step', aggregates => 'max')",
            "needs granularity",
        ),
        ("T6", "time_series_datapoints_udtf(instance_id => 's:step', start => '1d-agoxyz')", "1d-agoxyz"),
        ("id", "time_series_datapoints_udtf(instance_id => 'step')", "space:external_id"),
        ("no id", "time_series_datapoints_udtf(start => '1d-ago')", "needs instance_id"),
    ];
    assert_errors(&create_harbour_fixture(), &cases).await;
}

#[tokio::test]
async fn time_series_functions_and_tables_give_every_point_as_it_is() {
    let hour = "start => 0, end => '1970-01-01 01:00:00'";
    let weighted = format!(
        "SELECT round(value) FROM time_series_sql_udtf(instance_ids => 's:step', {}, aggregate_hint => 'avg', granularity_hint => '1h')",
        hour.replace(" =>", "_hint =>")
    );
    let plain =
        format!("SELECT avg(value) FROM time_series_datapoints_udtf(instance_id => 's:step', {hour})");
    let cases = [
        ("T2", "SELECT count(*) FROM time_series_datapoints_udtf(instance_id => 's:step', start => '1970-01-01')", "3"),
        ("T3", "SELECT count(*) FROM time_series_datapoints WHERE space = 's' AND external_id = 'step' AND start = '1970-01-01T01:30:00+01:00' AND end = 'now'", "2"),
        ("T4", "SELECT time_series_external_id, value FROM time_series_latest_datapoints_udtf(instance_ids => 's:step, s:none,')", "s:step 60.0"),
        ("T4", "SELECT value FROM time_series_latest_datapoints_udtf(instance_ids => 's:step', before => '1970-01-01 00:59:00')", "0.0"),
        ("T7", &plain, "30.0"),
        ("T7", &weighted, "1.0"),
        ("T8", "SELECT value FROM time_series_datapoints WHERE instance_id = 's:step' AND timestamp > '1970-01-01' AND timestamp <= '1970-01-01 00:59:00'", "60.0"),
        ("T9", "SELECT CAST(min(timestamp) AS DATE) FROM time_series_datapoints_udtf(instance_id => 's:step', start => 0)", "1970-01-01"),
        ("T9", "SELECT value, string_value FROM time_series_datapoints_long_udtf(instance_ids => 's:text', start => 0)", "NULL open"),
        ("T10", "SELECT value FROM time_series_datapoints WHERE instance_id = 's:flagged'", "1.0"),
        ("T10", "SELECT sum(value) FROM time_series_datapoints WHERE instance_id = 's:flagged' AND include_bad", "6.0"),
        ("T10", "SELECT status_code FROM time_series_datapoints_detailed_udtf(instance_ids => 's:flagged', start => 0, include_bad => true)", "0|1073741824|2147483648"),
        ("default range", "SELECT count(*) FROM time_series_datapoints_udtf(instance_id => 's:step', start => NULL)", "0"),
        ("unit", "SELECT round(value) FROM time_series_datapoints_detailed_udtf(instance_ids => array('s:a,b:c'), start => 0, target_unit => 'temperature:deg_f')", "212.0"),
        ("grid first", "SELECT value FROM time_series_datapoints_udtf(instance_id => 's:step', start => 0, aggregates => 'count', granularity => '2h') WHERE timestamp > '1970-01-01 00:30:00'", ""),
        (
            "per row",
            "SELECT a.n, count(d.value) FROM VALUES (1, 's:step', '0'), (2, 's:step', NULL), (3, NULL, '0'), (4, 's:', '0'), (5, ' s : step', '1970-01-01 00:00:01') AS a(n, id, since)
             LEFT JOIN LATERAL time_series_datapoints_udtf(instance_id => a.id, start => a.since) d ON true GROUP BY 1",
            "1 3|2 0|3 0|4 0|5 2",
        ),
    ];
    assert_results(&create_harbour_fixture(), &cases).await;
}

/// V1, V13, V14, V18, T1 and T12 are checked with the other aggregates, joins, filters and series.
#[tokio::test]
async fn t5_many_ids_go_in_batches_of_100_and_each_gets_all_its_points() {
    let ids: Vec<_> = (0..200).map(|i| format!("plant:m{i}")).collect();
    let sql = format!(
        "SELECT value FROM time_series_datapoints_detailed_udtf(instance_ids => '{}', start => 0)",
        ids.join(",")
    );
    let (rows, counters) = create_large_fixture().query_with_counters(&sql).await;
    assert_eq!((rows.len(), count_requests(&counters)), (20_000, 2));
}

#[tokio::test]
async fn v16_t2_http_403_fails_without_retry_and_reports_request_id() {
    let cdf = create_large_fixture();
    for (kind, sql) in [
        (RequestKind::Instances, "SELECT * FROM Site"),
        (RequestKind::Datapoints, "SELECT * FROM time_series_datapoints_udtf(instance_id => 'plant:m1')"),
    ] {
        cdf.query_rows(sql).await;
        cdf.simulator.reset_history();
        cdf.simulator.inject_fault(ScriptedFault::new(kind, Fault::Status(403)).repeat_forever());
        let error = cdf.expect_error_message(sql).await;
        assert!(error.contains("403") && error.contains("request id"), "{error}");
        assert_eq!(count_requests(&cdf.simulator.get_counters()), 1);
        cdf.simulator.reset_history();
    }
}

#[tokio::test]
async fn v17_pages_shrink_after_a_timeout_and_the_token_is_renewed_in_mid_scan() {
    let (rows, counters) =
        create_large_fixture_with("time_out_above=300, token_lifetime_s=1, latency_ms=300")
            .query_with_counters("SELECT region FROM Site")
            .await;
    assert_eq!(rows.len(), 1_000);
    assert!(counters.token_requests > 1, "{counters:?}");
}
