//! `FROM SAMPLE`, and the analysis behind it.

use arrow::datatypes::DataType;
use cdfsql_cdf::CONNECTION_PARAMETERS;
use cdfsql_engine::ErrorKind::{InvalidArgument, NotPushable, PermissionDenied};
use cdfsql_engine::databricks::rewrite_query;
use cdfsql_engine::{Parameters, ResultNames, SampleField};
use cdfsql_sim::{Options, Project};

use crate::small_project::{SCHEMA, create_fixture};
use crate::support::{Fixture, format_result};

fn format_fields(fields: &[SampleField]) -> String {
    fields.iter().map(|field| format!("{} {}", field.name, field.sql_type)).collect::<Vec<_>>().join(", ")
}

#[tokio::test]
async fn power_bi_tutorial_runs_on_demo_project() {
    let cdf = Fixture::with_engine_options(Project::new_demo(1.0), Options::default(), |options| {
        options.catalog = "f0connectortest".into()
    });
    let slow = "SELECT count(*) AS n FROM f0connectortest.sailboat_sailboat_v1.SmallBoat WHERE space = 'inst_sailboat_fleet_a' AND name = 'XBOX'";
    cdf.run_sql(&format!(
        "CREATE FUNCTION f0connectortest.sailboat_sailboat_v1.boats_named USING SECRET SCOPE cdf_sailboat_sailboat FROM SAMPLE {slow};
         CREATE USER `powerbi@company.com` PASSWORD 'a long password';
         GRANT USAGE ON CATALOG f0connectortest TO `powerbi@company.com`;
         GRANT USAGE ON SCHEMA f0connectortest.sailboat_sailboat_v1 TO `powerbi@company.com`;
         GRANT EXECUTE ON FUNCTION f0connectortest.sailboat_sailboat_v1.boats_named TO `powerbi@company.com`;"
    ))
    .await;
    let power_bi = cdf.as_user("powerbi@company.com");
    for space in ["inst_sailboat_fleet_a", "inst_sailboat_fleet_b"] {
        let expected = cdf.query_rows(&slow.replace("inst_sailboat_fleet_a", space)).await;
        assert_ne!(expected, ["0"]);
        let call = format!(
            "SELECT * FROM f0connectortest.sailboat_sailboat_v1.boats_named(space => '{space}', name => 'XBOX')"
        );
        assert_eq!(power_bi.query_with_request_counts(&call).await, (expected, [0, 1]));
    }
    power_bi.assert_error(slow, PermissionDenied, "SELECT").await;
    assert_eq!(power_bi.query_rows("SELECT routine_name FROM information_schema.routines UNION ALL SELECT table_name FROM information_schema.tables").await, ["boats_named"]);
}

/// A sample query, its expected parameters, and the sample's values for them.
const SAMPLES: [(&str, &str, &str); 13] = [
    (
        "SELECT external_id FROM smallboat WHERE crew < 9 AND APH_TOD >= 10 AND name IN ('XBOX', 'it\\'s') AND 1 < crew \
         AND external_id IN ('b2', 'b3') AND active = true AND space = 'fleet_a' AND name IS NOT NULL LIMIT 10",
        "space STRING, external_id ARRAY<STRING>, active BOOLEAN, name ARRAY<STRING>, crew_gt BIGINT, aph_tod_gte DOUBLE, crew_lt BIGINT, row_limit BIGINT",
        "'fleet_a', array('b2', 'b3'), true, array('XBOX', 'it\\'s'), 1, 10, 9, 10",
    ),
    (
        "SELECT crew FROM SmallBoat WHERE name LIKE 'X%' AND name <> 'a' AND aph_tod BETWEEN 6 AND 30 AND crew NOT IN (2, 3) AND array_contains(tags, 'fast')",
        "aph_tod_gte DOUBLE, aph_tod_lte DOUBLE, crew_ne ARRAY<BIGINT>, name_ne STRING, name_like STRING, tags_contains STRING",
        "6, 30, array(2, 3), 'a', 'X%', 'fast'",
    ),
    (
        "SELECT crew FROM SmallBoat WHERE name = 'hidden' OR name = 'XBOX'",
        "name STRING, name_2 STRING",
        "'hidden', 'XBOX'",
    ),
    (
        "SELECT crew FROM SmallBoat WHERE crew > 1.5 AND crew NOT BETWEEN 3 AND 4",
        "crew_gt DOUBLE, crew_gte BIGINT, crew_lte BIGINT",
        "1.5, 3, 4",
    ),
    (
        "SELECT crew FROM SmallBoat WHERE seen >= TIMESTAMP '2025-01-01 02:00:00' AND seen < '2025-01-02'",
        "seen_gte TIMESTAMP, seen_lt TIMESTAMP",
        "'2025-01-01 02:00:00', DATE '2025-01-02'",
    ),
    (
        "SELECT name, count(DISTINCT space) AS n, max(CASE WHEN crew = 2 THEN 'a\\\\b\\'\\'' END) AS odd FROM SmallBoat WHERE crew >= 1 GROUP BY name HAVING count(*) > 1",
        "crew_gte BIGINT",
        "1",
    ),
    (
        "SELECT crew FROM SmallBoat WHERE space = 'fleet_a' ORDER BY aph_tod DESC LIMIT 2 OFFSET 1",
        "space STRING, row_limit BIGINT",
        "'fleet_a', 2",
    ),
    (
        "SELECT b.crew FROM SmallBoat b JOIN Owner o ON b.owner_instance_id = o.instance_id AND o.name = 'South' WHERE b.name = 'XBOX'",
        "name STRING, name_2 STRING",
        "'South', 'XBOX'",
    ),
    (
        "WITH Owner AS (SELECT * FROM Owner WHERE name = 'North') SELECT crew FROM SmallBoat WHERE owner_instance_id IN (SELECT instance_id FROM Owner)",
        "name STRING",
        "'North'",
    ),
    (
        "SELECT avg(value) AS mean FROM time_series_datapoints WHERE space = 'fleet_a' AND external_id = 'speed' AND timestamp >= '2025-01-01T01:00:00Z'",
        "space STRING, external_id STRING, timestamp_gte TIMESTAMP",
        "'fleet_a', 'speed', '2025-01-01T01:00:00Z'",
    ),
    ("SELECT count(*) AS n FROM SmallBoat WHERE name IS NULL", "", ""),
    (
        "SELECT tag, seen + INTERVAL 52 WEEKS AS later FROM TABLE(small_boat_udtf()) LATERAL VIEW explode(tags) t AS tag WHERE name = 'XBOX' AND tag <> 'red'",
        "name STRING, tag_ne STRING",
        "'XBOX', 'red'",
    ),
    (
        "SELECT p.value FROM SmallBoat b CROSS JOIN LATERAL (SELECT * FROM time_series_datapoints_udtf(instance_id => concat(b.space, ':speed'), \
         start => '1000w-ago', end => 'now') ORDER BY timestamp DESC LIMIT 1) p WHERE b.crew = 1",
        "crew BIGINT",
        "1",
    ),
];

#[tokio::test]
async fn function_called_with_sample_values_returns_sample_rows() {
    let cdf = create_fixture();
    for (sql, arguments, values) in SAMPLES {
        let sample = cdf.session.analyze_sample(sql, ResultNames::Written).await.unwrap();
        assert_eq!(format_fields(&sample.arguments), arguments, "{sql}");
        let (expected, requests) = cdf.query_with_request_counts(sql).await;
        assert!(!expected.is_empty(), "{sql}");
        for create in [
            format!("CREATE OR REPLACE FUNCTION f FROM SAMPLE {sql}"),
            sample.format_create_statement(&["main", SCHEMA, "f"], None, None).unwrap(),
        ] {
            cdf.run_sql(&create).await;
            let (rows, function_requests) =
                cdf.query_with_request_counts(&format!("SELECT * FROM f({values})")).await;
            assert_eq!(rows, expected, "{create}");
            assert!(
                function_requests[0] <= requests[0] && function_requests[1] <= requests[1],
                "{create}: {function_requests:?}, not {requests:?}"
            );
            let stored = cdf.query_rows("SHOW CREATE FUNCTION f").await.concat();
            assert!(
                ["XBOX", "fleet_a", "North", "2025"].iter().all(|value| !stored.contains(value)),
                "{stored}"
            );
        }
    }
}

#[tokio::test]
async fn null_disables_conjunct_except_under_or_and_not() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE FUNCTION terms FROM SAMPLE SELECT crew FROM SmallBoat WHERE space = 's' AND name IN ('a') ORDER BY aph_tod DESC, crew LIMIT 1;
             CREATE FUNCTION either FROM SAMPLE SELECT crew FROM SmallBoat WHERE (name = 'a' OR crew = 1) AND NOT space = 's';
             SET dialect = postgres; CREATE FUNCTION listed FROM SAMPLE SELECT crew FROM \"SmallBoat\" WHERE name IN ('a') AND crew > 0 ORDER BY 1; RESET dialect").await;
    for (call, expected) in [
        ("terms(NULL, NULL, NULL)", "5 4 3 2 1 6"),
        ("terms('fleet_a', NULL, 2)", "3 2"),
        ("terms(NULL, array(), NULL)", ""),
        ("either('fleet_b', 2, NULL)", "2"),
        ("either(NULL, 2, 'XBOX')", ""),
        ("listed(array('XBOX'), NULL)", "1 2 4"),
    ] {
        assert_eq!(cdf.query_rows(&format!("SELECT * FROM {call}")).await.join(" "), expected, "{call}");
    }
    cdf.assert_error("SELECT * FROM terms(space => 'fleet_a')", InvalidArgument, "needs the argument name")
        .await;
}

#[tokio::test]
async fn full_scan_sample_is_rejected_with_reason() {
    let cdf = create_fixture();
    for sql in ["SELECT * FROM SmallBoat", "SELECT crew FROM SmallBoat WHERE reverse(name) = 'XOBX'"] {
        assert_eq!(
            cdf.session.analyze_sample(sql, ResultNames::Written).await.unwrap().full_scan_reasons.len(),
            1
        );
        cdf.assert_error(&format!("CREATE FUNCTION f FROM SAMPLE {sql}"), NotPushable, "SmallBoat").await;
    }
}

#[tokio::test]
async fn compatible_results_use_legacy_column_names() {
    let cdf = create_fixture();
    let grouped = "SELECT NAME AS boat, count(*) AS n, min(APH_TOD), max(aph_tod) AS most FROM SmallBoat WHERE space = 'fleet_a' \
        GROUP BY boat HAVING n > 0 ORDER BY most DESC";
    let sample = cdf.session.analyze_sample(grouped, ResultNames::Compatible).await.unwrap();
    assert_eq!(
        format_fields(&sample.columns).to_lowercase(),
        "name string, count_externalid bigint, min_aph_tod double, max_aph_tod double"
    );
    cdf.run_sql(&sample.format_create_statement(&["f"], None, None).unwrap()).await;
    assert_eq!(cdf.query_rows("SELECT * FROM f('fleet_a')").await, ["it's 1 15.0 15.0", "XBOX 2 5.5 10.0"]);

    let list =
        "SELECT name, crew AS people FROM SmallBoat WHERE space = 'fleet_a' ORDER BY 1, people DESC LIMIT 1";
    let sample = cdf.session.analyze_sample(list, ResultNames::Compatible).await.unwrap();
    cdf.run_sql(&sample.format_create_statement(&["g"], None, None).unwrap()).await;
    assert_eq!(
        cdf.query_rows("SELECT * FROM g('fleet_a', 1)").await,
        cdf.query_rows("SELECT * FROM SmallBoat WHERE external_id = 'b2'").await
    );
    assert!(sample.format_body_with(|name| format!("g.{name}")).ends_with("LIMIT g.row_limit"));
}

#[tokio::test]
async fn rewritten_query_binds_arguments_and_preserves_result() {
    let cdf = create_fixture();
    for (sql, bound) in [
        (
            "SELECT count(*) AS n FROM SmallBoat WHERE space = 'fleet_a' AND name = 'XBOX'",
            "_query_mode => 'aggregate'",
        ),
        ("SELECT name, count(*), max(crew) FROM SmallBoat GROUP BY name", r#"_group_by => '["name"]'"#),
        (
            "SELECT min(crew), max(crew) FROM SmallBoat WHERE name IN ('it\\'s', 'XBOX')",
            "_query_mode => NULL",
        ),
        (
            "SELECT * FROM SmallBoat WHERE aph_tod > 5 AND aph_tod > 1e1 AND crew BETWEEN 1 AND 4",
            r#"_gt => '{"aph_tod":5}'"#,
        ),
        (
            "SELECT * FROM SmallBoat b WHERE name IS NOT NULL AND (b.crew = 1 OR NOT name = 'XBOX') LIMIT 9",
            "_row_limit => NULL",
        ),
        ("SELECT * FROM SmallBoat WHERE active = true AND crew = 3 LIMIT 9", "_row_limit => 9"),
        ("SELECT * FROM SmallBoat WHERE name = 'XBOX' AND name = 'hidden'", "name => 'XBOX'"),
        ("SELECT * FROM SmallBoat WHERE name = '[\"XBOX\"]'", "name => '[\"["),
        ("SELECT * FROM SmallBoat WHERE NOT (crew <= 1 + 1)", r#"_gt => '{"crew":2}'"#),
        ("SELECT * FROM SmallBoat WHERE name = 'XBOX' OR name = 'hidden'", "name => '[\""),
        ("SELECT * FROM SmallBoat WHERE name = 'XBOX' AND crew < year(now())", "_lt => NULL"),
        ("SELECT sum(crew) FROM SmallBoat WHERE name = 'XBOX' LIMIT 1", "_row_limit => NULL"),
    ] {
        let rewritten =
            rewrite_query(&cdf.session, sql, None, &CONNECTION_PARAMETERS).await.unwrap().unwrap();
        assert!(
            rewritten.contains(bound) && rewritten.matches("SECRET('cdf_sailboat_sailboat'").count() == 6,
            "{rewritten}"
        );
        assert_eq!(cdf.query_sorted_rows(&rewritten).await, cdf.query_sorted_rows(sql).await, "{rewritten}");
    }
    for sql in [
        "SELECT * FROM SmallBoat WHERE name = 'a' OR crew = 1",
        "SELECT 1 FROM SmallBoat b JOIN Owner o ON b.name = o.name WHERE crew = 1",
    ] {
        assert_eq!(rewrite_query(&cdf.session, sql, None, &CONNECTION_PARAMETERS).await.unwrap(), None);
    }
}

#[tokio::test]
async fn function_accepts_placeholders_and_lateral_arguments() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE FUNCTION top FROM SAMPLE SELECT crew FROM SmallBoat WHERE space = 's' AND aph_tod >= 1 ORDER BY aph_tod DESC LIMIT 1;
             CREATE FUNCTION named FROM SAMPLE SELECT count(*) AS n FROM SmallBoat WHERE name = 'x';
             CREATE USER ann; GRANT USAGE, EXECUTE ON CATALOG main TO ann").await;
    let ann = cdf.as_user("ann");
    ann.run_sql("SET dialect = postgres; SET flat_types = on").await;
    let call = ann
        .session
        .parse_statement(r#"select * from (select * from top($1, $2, row_limit => $3)) "_" limit 1000001"#)
        .unwrap();
    let description = ann.session.describe_statement(&call, &[]).await.unwrap();
    assert_eq!(description.parameters, [DataType::Utf8, DataType::Float64, DataType::Int64]);
    let values = Parameters::from_positional(vec!["fleet_a".into(), 6.0.into(), "2".into()]);
    assert_eq!(
        format_result(ann.session.execute_statement(&call, values).await.unwrap()).await.unwrap(),
        ["3", "2"]
    );

    let lateral = "SELECT v.name, n FROM (VALUES ('XBOX'), ('none'), (NULL)) v(name), LATERAL named(v.name)";
    assert_eq!(ann.query_sorted_rows(lateral).await, ["NULL 6", "XBOX 3", "none 0"]);
    let (rows, [reads, _]) = ann.query_with_request_counts(&lateral.replace(", (NULL)", "")).await;
    assert!(
        rows.len() == 2 && reads <= 1 && cdf.simulator.get_counters().rows <= 3,
        "{:?}",
        cdf.simulator.get_counters()
    );
}

#[tokio::test]
async fn a_field_of_any_name_can_be_declared() {
    let cdf = Fixture::new(Project::new_demo(0.01), Options::default());
    let sample = "SELECT named_struct('a b', name, 'x>y', 1) AS s FROM vessel WHERE name = 'MyBoat'";
    cdf.run_sql(&format!("CREATE FUNCTION sailboat_sailboat_v1.f FROM SAMPLE {sample}")).await;
    let declaration = cdf.query_rows("SHOW CREATE FUNCTION sailboat_sailboat_v1.f").await.remove(0);
    cdf.run_sql(&format!("DROP FUNCTION sailboat_sailboat_v1.f; {declaration}")).await;
    assert_eq!(cdf.query_rows("SELECT s.`a b` FROM sailboat_sailboat_v1.f('MyBoat')").await, ["MyBoat"]);
}
