//! Through a stored view or function, a caller's filter or join key only removes rows.

use cdfsql_sim::{Options, Point, Project, Series};

use crate::support::Fixture;

const SERIES_FILTER: &str = "instance_id = 'sailboat:my-speed-ts'";
const RECENT: &str = "timestamp >= current_date - INTERVAL 2 DAYS AND timestamp < current_date";

/// Each table, with the rest of the predicate of a view over it.
const TABLES: [(&str, &str); 6] = [
    ("time_series_datapoints", RECENT),
    ("time_series_datapoints_detailed", RECENT),
    ("time_series_datapoints_long", RECENT),
    ("time_series_sql", RECENT),
    ("time_series_aggregates", RECENT),
    ("time_series_latest_datapoints", "true"),
];

/// A value that changes what is read when it reaches the scan.
fn get_parameter_value(column: &str) -> &'static str {
    match column.trim_end_matches("_hint") {
        "instance_ids" => "'sailboat:my-speed-ts'",
        "start" => "'30d-ago'",
        "end" | "before" => "'1d-ago'",
        "aggregate" | "aggregates" => "'max'",
        "granularity" => "'1h'",
        "include_status" | "include_uncertain" | "include_bad" => "true",
        "target_unit" => "'velocity:m-per-sec'",
        "target_unit_system" => "'SI'",
        other => panic!("no test value for the parameter column {other}"),
    }
}

async fn create_fixtures() -> (Fixture, Fixture) {
    create_fixtures_for(Project::new_demo(0.01)).await
}

async fn create_fixtures_for(project: Project) -> (Fixture, Fixture) {
    let administrator = Fixture::new(project, Options::default());
    administrator
        .run_sql("CREATE USER reader; CREATE SCHEMA reports; GRANT USAGE ON CATALOG main TO reader")
        .await;
    administrator
        .run_sql("GRANT SELECT ON SCHEMA reports TO reader; GRANT EXECUTE ON SCHEMA reports TO reader")
        .await;
    let reader = administrator.as_user("reader");
    (administrator, reader)
}

#[tokio::test]
async fn conditions_on_parameter_columns_only_remove_rows() {
    let (administrator, reader) = create_fixtures().await;
    for (table, predicate) in TABLES {
        let columns = administrator
            .query_rows(&format!(
                "SELECT column_name FROM information_schema.columns \
                 WHERE table_name = '{table}' AND comment LIKE 'Parameter:%'"
            ))
            .await;
        assert!(columns.len() >= 7, "{table}: {columns:?}");
        let body = format!("SELECT * FROM {table} WHERE {SERIES_FILTER} AND {predicate}");
        administrator.run_sql(&format!("CREATE OR REPLACE VIEW reports.v AS {body}")).await;
        administrator.run_sql(&format!("CREATE OR REPLACE FUNCTION reports.f() RETURN {body}")).await;
        for relation in ["reports.v", "reports.f()"] {
            // Materialized rows have no scan that a condition could reach.
            let materialized = format!("(SELECT * FROM {relation} LIMIT 1000000)");
            assert!(!reader.query_rows(&format!("SELECT * FROM {relation}")).await.is_empty(), "{table}");
            for column in &columns {
                let value = get_parameter_value(column);
                for condition in [
                    format!("WHERE r.`{column}` = {value}"),
                    format!("JOIN (VALUES ({value}), (NULL)) k(v) ON r.`{column}` = k.v"),
                ] {
                    let actual =
                        reader.query_sorted_rows(&format!("SELECT r.* FROM {relation} r {condition}")).await;
                    let expected = reader
                        .query_sorted_rows(&format!("SELECT r.* FROM {materialized} r {condition}"))
                        .await;
                    assert_eq!(actual, expected, "{table}, {relation}: {condition}");
                }
            }
        }
    }
}

#[tokio::test]
async fn parameter_column_stays_sealed_in_any_body() {
    let (administrator, reader) = create_fixtures().await;
    let latest = format!("(SELECT * FROM time_series_latest_datapoints WHERE {SERIES_FILTER})");
    for body in [
        format!("SELECT timestamp, before AS b FROM {latest}"),
        format!("SELECT DISTINCT timestamp, before AS b FROM {latest}"),
        format!("SELECT max(timestamp) AS timestamp, before AS b FROM {latest} GROUP BY before"),
        format!("SELECT timestamp, 'x' AS b FROM {latest} UNION ALL SELECT timestamp, before FROM {latest}"),
        format!(
            "SELECT timestamp, before AS b, rank() OVER (PARTITION BY before ORDER BY value) FROM {latest}"
        ),
        format!("SELECT timestamp, b FROM {latest} l, LATERAL (SELECT l.before AS b)"),
        format!("SELECT timestamp, (SELECT l.before) AS b FROM {latest} l"),
        format!("WITH l AS {latest} SELECT timestamp, before AS b FROM l JOIN (VALUES (1)) ON true"),
    ] {
        administrator.run_sql(&format!("CREATE OR REPLACE VIEW reports.v AS {body}")).await;
        for condition in
            ["WHERE b = '3d-ago'", "WHERE b IN (SELECT '3d-ago')", "JOIN (SELECT '3d-ago' k) ON b = k"]
        {
            let rows = reader.query_rows(&format!("SELECT timestamp FROM reports.v {condition}")).await;
            assert!(rows.is_empty(), "{body}; {condition}: {rows:?}");
        }
    }
}

#[tokio::test]
async fn only_declared_parameter_columns_can_be_set() {
    let (administrator, reader) = create_fixtures().await;
    let body = format!("SELECT * FROM time_series_latest_datapoints WHERE {SERIES_FILTER}");
    administrator.run_sql(&format!("CREATE VIEW reports.one WITH PARAMETERS (BEFORE) AS {body}")).await;
    administrator.run_sql(&format!("CREATE VIEW reports.every WITH PARAMETERS AS {body}")).await;
    for (view, condition, row_count) in [
        ("one", "before = '3d-ago'", 1),
        ("one", "include_bad", 0),
        ("every", "before = '3d-ago' AND include_bad", 1),
    ] {
        let rows = reader.query_rows(&format!("SELECT * FROM reports.{view} WHERE {condition}")).await;
        assert_eq!(rows.len(), row_count, "{view}: {condition}");
    }
    assert!(
        administrator.query_rows("SHOW CREATE VIEW reports.one").await[0]
            .contains("WITH PARAMETERS (`before`)")
    );
    let error = administrator
        .expect_error_message(&format!("CREATE VIEW reports.x WITH PARAMETERS (value) AS {body}"))
        .await;
    assert!(error.contains("parameter column"), "{error}");
}

#[tokio::test]
async fn view_over_its_owners_view_sets_parameters_for_every_caller() {
    let (administrator, reader) = create_fixtures().await;
    administrator
        .run_sql(&format!(
            "CREATE VIEW reports.base AS SELECT * FROM time_series_latest_datapoints WHERE {SERIES_FILTER};
             CREATE VIEW reports.earlier AS SELECT timestamp < now() - INTERVAL 2 DAYS AS is_old \
             FROM reports.base WHERE before = '3d-ago'"
        ))
        .await;
    assert_eq!(reader.query_rows("SELECT * FROM reports.earlier").await, ["true"]);
}

#[tokio::test]
async fn caller_predicates_override_no_default_of_a_stored_object() {
    let (administrator, reader) = create_fixtures().await;
    let call = "time_series_datapoints_udtf(instance_id => 'sailboat:my-speed-ts', end => '1d-ago')";
    administrator.run_sql(&format!("CREATE VIEW reports.v AS SELECT * FROM {call}")).await;
    administrator.run_sql(&format!("CREATE FUNCTION reports.f() RETURN SELECT * FROM {call}")).await;
    for condition in [
        "WHERE timestamp < now() - INTERVAL 15 DAYS",
        "JOIN (SELECT now() - INTERVAL 15 DAYS AS t) ON timestamp < t",
    ] {
        for (user, relation, has_rows) in [
            (&administrator, "reports.v", "true"),
            (&reader, "reports.v", "false"),
            (&reader, "reports.f()", "false"),
        ] {
            let sql = format!("SELECT count(*) > 0 FROM {relation} {condition}");
            assert_eq!(user.query_rows(&sql).await, [has_rows], "{sql}");
        }
    }
}

#[tokio::test]
async fn status_predicate_adds_bad_points_only_through_a_declared_parameter() {
    let points = [Point::new_numeric(0, 1.0), Point::new_numeric(1, 2.0).with_status(Point::BAD)];
    let project = Project::new().with_series(Series::from_points("s:flagged", points));
    let (administrator, reader) = create_fixtures_for(project).await;
    for table in ["time_series_datapoints_detailed", "time_series_latest_datapoints"] {
        for (clause, expected) in
            [("", "0"), ("WITH PARAMETERS (target_unit)", "0"), ("WITH PARAMETERS", "1")]
        {
            let body = format!("SELECT * FROM {table} WHERE instance_id = 's:flagged'");
            administrator.run_sql(&format!("CREATE OR REPLACE VIEW reports.v {clause} AS {body}")).await;
            let rows = reader.query_rows("SELECT count(*) FROM reports.v WHERE status_code <> 0").await;
            assert_eq!(rows, [expected], "{table} {clause}");
        }
    }
}

#[tokio::test]
async fn date_filter_fetches_the_same_points_for_owner_and_grantee() {
    let (administrator, reader) = create_fixtures().await;
    administrator
        .run_sql(&format!("CREATE VIEW reports.v AS SELECT timestamp, value FROM time_series_datapoints WHERE {SERIES_FILTER}"))
        .await;
    for predicate in [
        "CAST(timestamp AS DATE) = current_date - 2",
        "CAST(timestamp AS DATE) IN (current_date - 2, current_date - 4)",
        "date_trunc('day', timestamp) BETWEEN current_date - 3 AND current_date - 2",
    ] {
        let mut results = Vec::new();
        for user in [&administrator, &reader] {
            user.simulator.reset_history();
            let rows = user.query_sorted_rows(&format!("SELECT * FROM reports.v WHERE {predicate}")).await;
            results.push((user.simulator.get_counters().datapoints, rows));
        }
        assert!(!results[0].1.is_empty(), "{predicate}");
        assert_eq!(results[0], results[1], "{predicate}");
    }
}
