//! Access control, for every kind of statement.

use cdfsql_engine::ErrorKind::*;

use crate::small_project::{SCHEMA, SCOPE, create_fixture, format_secret_arguments};
use crate::support::Fixture;

/// Returns one statement for each way of reading `from`.
fn build_reading_statements(from: &str) -> Vec<String> {
    [
        "SELECT * FROM @",
        "SELECT * FROM @ LIMIT 0",
        "SELECT (SELECT count(*) FROM @)",
        "SELECT 1 WHERE EXISTS (SELECT 1 FROM @)",
        "WITH t AS (SELECT 1 AS n FROM @) SELECT * FROM t UNION ALL SELECT 1",
        "SELECT * FROM (SELECT 1) o, LATERAL (SELECT count(*) FROM @) l",
        "EXPLAIN SELECT * FROM @",
        "EXPLAIN ANALYZE SELECT * FROM @",
        "DESCRIBE SELECT * FROM @",
        "CREATE OR REPLACE TEMP VIEW mine AS SELECT * FROM @; SELECT * FROM mine",
        "CREATE OR REPLACE VIEW own.mine AS SELECT * FROM @; SELECT * FROM own.mine",
        "CREATE OR REPLACE FUNCTION own.mine() RETURN SELECT * FROM @; SELECT * FROM own.mine()",
    ]
    .map(|statement| statement.replace('@', from))
    .into()
}

/// `ann` has `USAGE` on the catalog and owns one schema. She has no other privilege.
async fn create_fixture_with_user() -> (Fixture, Fixture) {
    let cdf = create_fixture();
    cdf.import_scope(SCOPE, &cdf.simulator);
    cdf.run_sql("CREATE USER ann; CREATE GROUP analysts; ALTER GROUP analysts ADD USER ann; GRANT USE CATALOG ON CATALOG main TO analysts;
             CREATE SCHEMA own; ALTER SCHEMA own OWNER TO ann;
             CREATE VIEW public_boats AS SELECT name, crew FROM SmallBoat WHERE name <> 'hidden';
             CREATE FUNCTION boats_named FROM SAMPLE SELECT count(*) AS n FROM SmallBoat WHERE name = 'XBOX'").await;
    (cdf.as_user("ann"), cdf)
}

#[tokio::test]
async fn each_grant_allows_exactly_its_own_relations() {
    let (ann, cdf) = create_fixture_with_user().await;
    let with_scope = format!("owner_udtf({})", format_secret_arguments(SCOPE));
    let relations = [
        ("table", "SmallBoat"),
        ("udtf", "small_boat_udtf()"),
        ("view", "public_boats"),
        ("function", "boats_named('XBOX')"),
        ("series", "time_series_datapoints"),
        ("series_udtf", "cdf_models.time_series_datapoints_udtf(instance_id => 'fleet_a:speed')"),
        ("edges", "edges"),
        ("scope", &with_scope),
    ];
    let grants = [
        (vec![], ""),
        (vec!["SELECT ON TABLE SmallBoat".to_owned()], "table udtf"),
        (vec!["EXECUTE ON FUNCTION small_boat_udtf".into()], "table udtf"),
        (vec!["SELECT ON VIEW public_boats".into()], "view"),
        (vec!["EXECUTE ON FUNCTION boats_named".into()], "function"),
        (vec![format!("SELECT ON SCHEMA {SCHEMA}")], "table udtf view"),
        (vec![format!("EXECUTE, CREATE ON SCHEMA {SCHEMA}")], "function"),
        (vec!["SELECT ON cdf_models.time_series_datapoints".into()], "series series_udtf"),
        (vec!["SELECT ON CATALOG main".into()], "table udtf view series series_udtf edges"),
        (vec![format!("READ ON SECRET SCOPE {SCOPE}")], ""),
        (vec![format!("READ ON SECRET SCOPE {SCOPE}"), "SELECT ON Owner".into()], "scope"),
    ];
    for (granted, allowed) in grants {
        for grant in &granted {
            cdf.run_sql(&format!("GRANT {grant} TO analysts")).await;
        }
        for (relation, from) in relations {
            let is_allowed = allowed.split(' ').any(|name| name == relation);
            cdf.simulator.reset_history();
            for statement in build_reading_statements(from) {
                let result = ann.try_query_rows(&statement).await.map(drop).map_err(|error| error.kind());
                assert_eq!(
                    result,
                    if is_allowed { Ok(()) } else { Err(PermissionDenied) },
                    "{granted:?}: {statement}"
                );
            }
            let counters = cdf.simulator.get_counters();
            assert!(
                is_allowed
                    || counters.instance_requests + counters.aggregate_requests + counters.datapoint_requests
                        == 0
            );
        }
        for (relation, name, kind, list) in [
            ("table", "SmallBoat", "TABLE", "table_name FROM information_schema.columns"),
            ("udtf", "small_boat_udtf", "FUNCTION", "specific_name FROM information_schema.parameters"),
            ("view", "public_boats", "VIEW", "table_name FROM information_schema.views"),
            ("function", "boats_named", "FUNCTION", "routine_name FROM information_schema.routines"),
            ("series", "time_series_datapoints", "TABLE", "table_name FROM information_schema.tables"),
        ] {
            let is_allowed = allowed.split(' ').any(|open| open == relation);
            let typo = format!("SELECT * FROM {name}x{}", if kind == "FUNCTION" { "()" } else { "" });
            let visibility = [
                ann.query_rows(&format!("SELECT {list}")).await.contains(&name.to_owned()),
                !ann.query_rows(&format!("SHOW {kind}S IN main LIKE '{name}'")).await.is_empty(),
                ann.try_query_rows(&format!("DESCRIBE {kind} {name}")).await.is_ok(),
                ann.expect_error_message(&typo).await.contains(&format!("{name}?")),
            ];
            assert_eq!(visibility, [is_allowed; 4], "{granted:?}: {name}");
        }
        for grant in &granted {
            cdf.run_sql(&format!("REVOKE {grant} FROM analysts")).await;
        }
    }
}

#[tokio::test]
async fn usage_is_required_at_each_level_and_not_sufficient() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE USER ann; GRANT SELECT ON SmallBoat TO ann").await;
    let ann = cdf.as_user("ann");
    let count = &format!("SELECT count(*) FROM {SCHEMA}.SmallBoat");
    ann.assert_error(count, PermissionDenied, "ann lacks USAGE on catalog main").await;
    for list in [
        "SHOW CATALOGS",
        "SHOW SCHEMAS",
        "SHOW TABLES",
        "SHOW SECRET SCOPES",
        "SELECT * FROM information_schema.schemata",
    ] {
        assert!(ann.query_rows(list).await.is_empty(), "{list}");
    }
    cdf.run_sql("GRANT USAGE ON CATALOG main TO ann").await;
    assert_eq!(ann.query_rows(count).await, ["6"], "USAGE on a catalog is inherited by its schemas");
    ann.assert_error("SELECT * FROM Owner", PermissionDenied, "lacks SELECT on table").await;
}

#[tokio::test]
async fn ddl_requires_owner_or_administrator() {
    let (ann, cdf) = create_fixture_with_user().await;
    cdf.run_sql("CREATE USER bob; GRANT SELECT, EXECUTE ON CATALOG main TO ann").await;
    for sql in [
        "CREATE USER eve",
        "CREATE GROUP g",
        "ALTER GROUP analysts ADD USER bob",
        "ALTER USER bob PASSWORD 'x'",
        "DROP USER bob",
        "CREATE SCHEMA more",
        "CREATE VIEW v AS SELECT 1",
        &format!("CREATE CATALOG c USING CDF OPTIONS (secret_scope '{SCOPE}')"),
        &format!("DROP SECRET SCOPE {SCOPE}"),
        &format!("DESCRIBE SECRET SCOPE {SCOPE}"),
        &format!("GRANT READ ON SECRET SCOPE {SCOPE} TO ann"),
        "GRANT SELECT ON SmallBoat TO bob",
        "REVOKE SELECT ON CATALOG main FROM ann",
        "DROP VIEW public_boats",
        "SHOW CREATE FUNCTION boats_named",
        "ALTER SCHEMA own OWNER TO administrator",
    ] {
        ann.assert_error(sql, PermissionDenied, "permission denied").await;
    }
    cdf.run_sql(&format!("GRANT CREATE ON SCHEMA {SCHEMA} TO ann; GRANT USAGE ON CATALOG main TO bob")).await;
    ann.assert_error("CREATE OR REPLACE VIEW public_boats AS SELECT 1", PermissionDenied, "does not own")
        .await;
    ann.run_sql("ALTER USER ann PASSWORD 'new one'; CREATE VIEW v AS SELECT count(*) AS n FROM SmallBoat; GRANT ALL PRIVILEGES ON v TO bob").await;
    let bob = cdf.as_user("bob");
    assert_eq!(bob.query_rows("SELECT * FROM v").await, ["6"]);
    assert_eq!(
        bob.query_sorted_rows("SHOW GRANTS ON v").await,
        [format!("bob SELECT VIEW main.{SCHEMA}.v"), "bob USAGE CATALOG main".into()]
    );
    assert_eq!(cdf.query_rows("SHOW GRANTS TO ann").await.len(), 4);
    assert_eq!(bob.query_rows("SHOW USERS").await, ["bob "]);
    cdf.run_sql("REVOKE SELECT ON CATALOG main FROM ann").await;
    bob.assert_error("SELECT * FROM v", PermissionDenied, "cannot run: permission denied: ann lacks SELECT")
        .await;
}

#[tokio::test]
async fn security_barrier_hides_filtered_rows_and_body() {
    let (ann, cdf) = create_fixture_with_user().await;
    cdf.run_sql(
        "CREATE VIEW screened AS SELECT name, crew FROM SmallBoat WHERE reverse(name) <> 'neddih';
             GRANT SELECT ON screened TO ann; GRANT EXECUTE ON FUNCTION boats_named TO ann",
    )
    .await;
    for probe in ["10 / (crew - 5) <> 0", "CAST(CASE WHEN crew = 5 THEN name ELSE '1' END AS INT) = 1"] {
        assert_eq!(
            ann.query_rows(&format!("SELECT count(*) FROM screened WHERE {probe}")).await,
            ["4"],
            "{probe}"
        );
    }
    assert_eq!(
        (
            ann.query_with_request_counts("SELECT name FROM screened WHERE crew = 3").await.0,
            cdf.simulator.get_counters().rows
        ),
        (vec!["it's".into()], 1)
    );
    for sql in
        ["EXPLAIN SELECT * FROM screened", "EXPLAIN ANALYZE SELECT * FROM screened, boats_named('XBOX')"]
    {
        let (user_plan, administrator_plan) =
            (ann.query_rows(sql).await.concat(), cdf.query_rows(sql).await.concat());
        assert!(
            user_plan.contains("screened")
                && !user_plan.contains("neddih")
                && !user_plan.contains("SmallBoat"),
            "{user_plan}"
        );
        assert!(administrator_plan.contains("neddih"), "{administrator_plan}");
    }
    let sample = ann
        .session
        .analyze_sample("SELECT * FROM screened", cdfsql_engine::ResultNames::Written)
        .await
        .unwrap();
    let reasons = sample.full_scan_reasons.concat();
    assert!(!reasons.contains("neddih") && !reasons.contains("SmallBoat"), "{reasons}");
}

#[tokio::test]
async fn view_can_filter_by_session_user() {
    let (ann, cdf) = create_fixture_with_user().await;
    cdf.run_sql("CREATE VIEW by_group AS SELECT current_user() AS who, count(*) AS n FROM SmallBoat WHERE is_member('Analysts') OR crew = 1;
             GRANT SELECT ON by_group TO ann").await;
    assert_eq!(
        [ann.query_rows("SELECT * FROM by_group").await, cdf.query_rows("SELECT * FROM by_group").await],
        [["ann 6"], ["administrator 1"]]
    );
}

#[tokio::test]
async fn function_fails_after_owner_loses_scope_privilege() {
    let (ann, cdf) = create_fixture_with_user().await;
    cdf.run_sql("CREATE USER bob; GRANT USAGE ON CATALOG main TO bob; GRANT SELECT ON SmallBoat TO ann")
        .await;
    let create = format!(
        "CREATE FUNCTION own.f USING SECRET SCOPE {SCOPE} FROM SAMPLE SELECT count(*) AS n FROM SmallBoat WHERE name = 'x'"
    );
    ann.assert_error(&create, PermissionDenied, "lacks READ on secret scope").await;
    cdf.run_sql(&format!("GRANT READ ON SECRET SCOPE {SCOPE} TO ann")).await;
    ann.run_sql(&format!("{create}; GRANT EXECUTE ON FUNCTION own.f TO bob")).await;
    let (bob, call) = (cdf.as_user("bob"), "SELECT * FROM own.f(name => 'XBOX')");
    assert_eq!(bob.query_rows(call).await, ["3"]);
    cdf.put_secret(SCOPE, "client_secret", "rotated badly");
    bob.assert_error(call, CdfAuthentication, "").await;
    cdf.run_sql(&format!("REVOKE READ ON SECRET SCOPE {SCOPE} FROM ann")).await;
    for caller in [&bob, &cdf] {
        caller.assert_error(call, PermissionDenied, &format!("ann lacks READ on secret scope {SCOPE}")).await;
    }
    cdf.run_sql(&format!("DROP SECRET SCOPE {SCOPE}")).await;
    for caller in [&bob, &cdf] {
        caller.assert_error(call, UnknownObject, &format!("secret scope {SCOPE} does not exist")).await;
    }
}

#[tokio::test]
async fn failing_argument_does_not_reveal_hidden_rows() {
    let (ann, cdf) = create_fixture_with_user().await;
    cdf.run_sql("CREATE FUNCTION crews(wanted STRING, least DOUBLE) RETURN SELECT crew FROM SmallBoat
             WHERE name = wanted AND (crew > least OR name = 'z') AND CASE WHEN reverse(name) <> 'neddih' THEN true ELSE least < -5 END;
             GRANT EXECUTE ON FUNCTION crews TO ann").await;
    let call = |name, divisor| {
        format!("SELECT crew FROM (VALUES ('{name}', {divisor})) v(n, d), LATERAL crews(trim(v.n), 10 / v.d)")
    };
    for name in ["hidden", "absent"] {
        ann.assert_error(&call(name, 0), DivisionByZero, "").await;
    }
    assert_eq!(
        ann.query_with_request_counts(&call("XBOX", 10)).await,
        (vec!["2".into(), "4".into()], [1, 0])
    );
    assert_eq!(cdf.simulator.get_counters().rows, 3);
    assert_eq!(
        ann.query_sorted_rows(
            "SELECT crew FROM crews((SELECT 'XBOX'), (SELECT max(n) FROM VALUES (1), (2) t(n)))"
        )
        .await,
        ["4"]
    );
}
