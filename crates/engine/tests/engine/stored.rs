//! Stored catalogs, schemas, views and functions.

use std::sync::Arc;

use cdfsql_engine::ErrorKind::*;
use cdfsql_sim::{Instances, Options, Project, Simulator};

use crate::small_project::{self, build_boat_view, create_fixture};
use crate::support::Fixture;

const CREATE_BOATS_FUNCTION: &str = "CREATE FUNCTION boats(space STRING, least_crew BIGINT DEFAULT 0 COMMENT 'People', names ARRAY<STRING> DEFAULT NULL)
    RETURNS TABLE (id STRING, crew DOUBLE) SQL SECURITY DEFINER COMMENT 'It''s a list'
    RETURN SELECT b.external_id, b.crew FROM SmallBoat b
    WHERE b.space = boats.space AND b.crew >= least_crew AND (names IS NULL OR array_contains(names, b.name)) -- the end";

#[tokio::test]
async fn arguments_and_outer_filters_reach_cdf_as_values() {
    let cdf = create_fixture();
    cdf.run_sql(CREATE_BOATS_FUNCTION).await;
    for (call, expected) in [
        ("boats('fleet_a')", &["b1 1.0", "b2 2.0", "b3 3.0"][..]),
        ("boats(LEAST_CREW => 1 + 1, space => 'fleet_a')", &["b2 2.0", "b3 3.0"]),
        ("TABLE(boats('fleet_a', '2', array('XBOX', 'other')))", &["b2 2.0"]),
        ("boats('fleet_a', names => array(\"it's\"))", &["b3 3.0"]),
        ("boats('fleet_a', names => array())", &[]),
        ("boats('fleet_a') WHERE id = 'b1'", &["b1 1.0"]),
        (r"boats('x\' OR \'1\' = \'1')", &[]),
    ] {
        assert_eq!(
            cdf.query_with_request_counts(&format!("SELECT * FROM {call}")).await.0,
            expected,
            "{call}"
        );
        assert_eq!(cdf.simulator.get_counters().rows as usize, expected.len(), "{call}");
    }
}

#[tokio::test]
async fn a_lateral_call_is_one_batched_read_for_any_caller() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE FUNCTION crews(id STRING) RETURN SELECT count(*) AS n, sum(b.crew) AS crew FROM SmallBoat b WHERE b.owner_instance_id = crews.id;
             CREATE FUNCTION peers(id STRING) RETURN SELECT count(*) AS n FROM Owner b
                 WHERE EXISTS (SELECT 1 FROM SmallBoat s WHERE s.owner_instance_id = b.instance_id AND s.owner = peers.id);
             CREATE FUNCTION points(id STRING) RETURN SELECT value FROM time_series_datapoints_udtf(instance_id => id, start => '2025-01-01');
             CREATE USER ann; GRANT USAGE, EXECUTE ON CATALOG main TO ann; GRANT SELECT ON SCHEMA sailboat_sailboat_v1 TO ann").await;
    for caller in [cdf.clone(), cdf.as_user("ann")] {
        let (rows, [reads, _]) = caller
            .query_with_request_counts(
                "SELECT b.name, c.* FROM Owner b CROSS JOIN LATERAL crews(b.instance_id) c",
            )
            .await;
        assert_eq!((rows, reads), (vec!["North 2 3".to_owned(), "South 3 12".to_owned()], 2));
        let speed = "SELECT count(*) FROM SmallBoat b, LATERAL points(concat(b.space, ':speed'))";
        assert_eq!(
            (
                caller.query_with_request_counts(speed).await.0,
                cdf.simulator.get_counters().datapoint_requests
            ),
            (vec!["12".into()], 1)
        );
        let shadowed = "SELECT b.external_id, p.n FROM (VALUES ('o1'), ('none')) b(external_id), LATERAL peers(b.external_id) p";
        assert_eq!(
            caller.query_sorted_rows(shadowed).await,
            ["none 0", "o1 1"],
            "the body's own b must not capture the argument"
        );
    }
}

#[tokio::test]
async fn invalid_call_errors_name_the_argument() {
    let cdf = create_fixture();
    cdf.run_sql(CREATE_BOATS_FUNCTION).await;
    for (arguments, expected_text) in [
        ("", "needs the argument space"),
        ("spaec => 'a'", "did you mean space?"),
        ("'a', space => 'b'", "space is given twice"),
        ("space => 'a', 1", "cannot follow a named one"),
        ("'a', 1, NULL, 2", "at most 3"),
        ("'a', 'many'", "least_crew takes BIGINT"),
        ("'a', 1.5", "least_crew takes BIGINT"),
        ("'a', true", "least_crew takes BIGINT"),
        ("array('a')", "space takes STRING"),
        ("'a', names => 'XBOX'", "names takes ARRAY<STRING>"),
    ] {
        cdf.assert_error(&format!("SELECT * FROM boats({arguments})"), InvalidArgument, expected_text).await;
    }
}

#[tokio::test]
async fn invalid_definitions_leave_store_unchanged() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE VIEW one AS SELECT 1 AS n; CREATE VIEW two AS SELECT * FROM one").await;
    for (sql, kind, expected_text) in [
        ("CREATE FUNCTION f() RETURN SELECT * FROM Missing", UnknownTable, "Missing"),
        (
            "CREATE FUNCTION f(space STRING) RETURN SELECT 1 FROM SmallBoat b WHERE b.space = space",
            AmbiguousName,
            "f.space",
        ),
        ("CREATE FUNCTION f(a INT, A INT) RETURN SELECT 1", Invalid, "two parameters"),
        ("CREATE FUNCTION f(a INT DEFAULT 'x') RETURN SELECT 1", InvalidArgument, "a takes INT"),
        ("CREATE FUNCTION f(a INT) RETURN SELECT :b", Invalid, ":b is not a parameter"),
        (
            "CREATE FUNCTION f() RETURNS TABLE (a INT, b INT) RETURN SELECT 1",
            Invalid,
            "2 columns are declared",
        ),
        (
            "CREATE FUNCTION f() RETURNS TABLE (a INT) RETURN SELECT tags FROM SmallBoat",
            Invalid,
            "declared INT",
        ),
        ("CREATE FUNCTION small_boat_udtf() RETURN SELECT 1", AlreadyExists, "small_boat_udtf"),
        ("CREATE OR REPLACE VIEW smallboat AS SELECT 1", AlreadyExists, "smallboat"),
        ("CREATE VIEW ONE AS SELECT 2", AlreadyExists, "already exists"),
        (
            "CREATE VIEW v AS SELECT b.name, o.name FROM SmallBoat b, Owner o",
            Invalid,
            "two columns are named name",
        ),
        ("CREATE OR REPLACE VIEW one AS SELECT * FROM two", Invalid, "a cycle"),
        ("CREATE VIEW nowhere.v AS SELECT 1", UnknownSchema, "nowhere"),
        ("CREATE SCHEMA cdf_models", AlreadyExists, "cdf_models"),
        ("CREATE CATALOG plant USING CDF OPTIONS (secret_scope 'none')", UnknownObject, "secret import"),
        ("GRANT SELECT ON one TO nobody", UnknownObject, "nobody"),
    ] {
        cdf.assert_error(sql, kind, expected_text).await;
    }
    assert_eq!(cdf.query_rows("SELECT * FROM two").await, ["1"]);
}

#[tokio::test]
async fn a_body_keeps_its_names_dialect_zone_and_columns() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE SCHEMA reports; SET dialect = postgres;
             CREATE VIEW reports.early AS SELECT *, 5 / 2 AS half FROM \"smallboat\" WHERE seen < '2025-01-01 01:30';
             RESET dialect; USE reports; CREATE VIEW SmallBoat AS SELECT 0 AS crew; SET TIME ZONE 'Europe/Oslo'").await;
    let sql = "SELECT crew, half, seen FROM early WHERE seen > '2025-01-01 01:30'";
    assert_eq!(cdf.query_with_request_counts(sql).await.0, ["2 2 2025-01-01T02:00:00+01:00"]);
    assert_eq!(cdf.simulator.get_counters().rows, 1);

    let before = cdf.query_rows("SELECT * FROM early WHERE crew = 1").await;
    cdf.simulator
        .update_project(|project| {
            project
                .with_model(small_project::build_model(build_boat_view().with_property("added", "text", "")))
        })
        .unwrap();
    cdf.run_sql("SELECT added FROM sailboat_sailboat_v1.SmallBoat").await;
    assert_eq!(cdf.query_rows("SELECT * FROM early WHERE crew = 1").await, before);
    let renamed = Fixture::open(cdf.simulator.clone(), cdf.home_directory.clone(), |options| {
        options.catalog = "prod".into()
    });
    assert_eq!(renamed.query_rows("SELECT count(*) FROM prod.reports.early").await, ["2"]);
}

#[tokio::test]
async fn objects_can_be_shown_recreated_and_dropped() {
    let cdf = create_fixture();
    cdf.run_sql(&format!("{CREATE_BOATS_FUNCTION}\n; CREATE SCHEMA reports COMMENT 'Monthly'; CREATE VIEW reports.v (n COMMENT 'a\\\\b') AS SELECT 'x''''y'")).await;
    for (kind, name, read) in
        [("FUNCTION", "boats", "boats('fleet_b', 6)"), ("VIEW", "reports.v", "reports.v")]
    {
        let state = async || {
            [
                cdf.query_rows(&format!("SHOW CREATE {kind} {name}")).await,
                cdf.query_rows(&format!("DESCRIBE {kind} {name}")).await,
                cdf.query_rows(&format!("SELECT * FROM {read}")).await,
            ]
        };
        let before = state().await;
        cdf.run_sql(&format!("DROP {kind} {name}; DROP {kind} IF EXISTS {name}; {}", before[0][0])).await;
        assert_eq!(state().await, before);
    }
    assert_eq!(cdf.query_rows("DESCRIBE FUNCTION boats").await[1], "parameter least_crew bigint 0 People");
    assert_eq!(
        cdf.query_rows("SHOW CREATE SCHEMA reports").await,
        ["CREATE SCHEMA `main`.`reports` COMMENT 'Monthly'"]
    );
    assert_eq!(cdf.query_rows("CREATE OR REPLACE VIEW reports.v AS SELECT 2; CREATE VIEW IF NOT EXISTS reports.v AS SELECT 3; SELECT * FROM reports.v").await, ["2"]);
    cdf.run_sql("CREATE VIEW above AS SELECT * FROM reports.v").await;
    cdf.assert_error("DROP SCHEMA reports", InUse, "CASCADE").await;
    cdf.run_sql("DROP SCHEMA reports CASCADE; DROP SCHEMA IF EXISTS reports").await;
    cdf.assert_error(
        "SELECT * FROM above",
        UnknownTable,
        "view main.sailboat_sailboat_v1.above cannot run: schema reports",
    )
    .await;
}

#[tokio::test]
async fn nesting_depth_and_expansion_count_are_limited() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE VIEW v0 AS SELECT 1 AS n; CREATE VIEW w0 AS SELECT 1 AS n").await;
    for level in 1..32 {
        cdf.run_sql(&format!("CREATE VIEW v{level} AS SELECT n + 1 AS n FROM v{}", level - 1)).await;
    }
    assert_eq!(cdf.query_rows("SELECT n FROM v31").await, ["32"]);
    cdf.assert_error("CREATE VIEW v32 AS SELECT * FROM v31", TooLarge, "more than 32 deep").await;
    let build_union_of_fifty = |view: &str| vec![format!("SELECT n FROM {view}"); 50].join(" UNION ALL ");
    cdf.run_sql(&format!("CREATE VIEW w1 AS {}", build_union_of_fifty("w0"))).await;
    cdf.assert_error(
        &format!("CREATE VIEW w2 AS {}", build_union_of_fifty("w1")),
        TooLarge,
        "too many views",
    )
    .await;
}

fn start_other_project() -> Simulator {
    let project = Project::new()
        .with_model(small_project::build_model(build_boat_view()))
        .with_instances(Instances::new_nodes("SmallBoat", 2).with_constant("name", "XBOX"));
    let mut options = Options::default();
    options.credentials.project = "other".into();
    Simulator::start(project, options).unwrap()
}

#[tokio::test]
async fn one_query_joins_across_catalogs() {
    let (cdf, other) = (create_fixture(), start_other_project());
    cdf.import_scope("cdf_plant", &other);
    cdf.run_sql("CREATE CATALOG plant USING CDF OPTIONS (secret_scope 'cdf_plant');
             CREATE VIEW pairs AS SELECT count(*) AS n FROM SmallBoat a JOIN plant.sailboat_sailboat_v1.SmallBoat b ON a.name = b.name").await;
    assert_eq!(cdf.query_rows("SELECT * FROM pairs").await, ["6"]);
    assert_eq!(cdf.query_rows("USE CATALOG plant; SELECT count(*) FROM SmallBoat").await, ["2"]);

    cdf.import_scope("cdf_plant", &cdf.simulator);
    cdf.assert_error(
        "SELECT * FROM main.sailboat_sailboat_v1.pairs",
        UnknownCatalog,
        "no longer the CDF project",
    )
    .await;
    cdf.run_sql("DROP SECRET SCOPE cdf_plant").await;
    cdf.assert_error("SHOW TABLES", UnknownObject, "catalog plant: secret scope cdf_plant does not exist")
        .await;
    assert_eq!(cdf.query_rows("DROP CATALOG plant; SHOW CATALOGS").await, ["main NULL"]);
}

#[tokio::test]
async fn stored_objects_are_per_project_and_visible_without_restart() {
    let cdf = create_fixture();
    let running = Fixture::open(cdf.simulator.clone(), cdf.home_directory.clone(), |_| {});
    cdf.run_sql("CREATE USER ann; CREATE VIEW v AS SELECT 1; GRANT USAGE, SELECT ON CATALOG main TO ann")
        .await;
    let ann = running.as_user("ann");
    assert_eq!(ann.query_rows("SELECT * FROM v").await, ["1"]);

    let production = Fixture::open(Arc::new(start_other_project()), cdf.home_directory.clone(), |_| {});
    production.assert_error("SELECT * FROM v", UnknownTable, "v does not exist").await;
    production
        .as_user("ann")
        .assert_error("SELECT * FROM SmallBoat", PermissionDenied, "USAGE on catalog main")
        .await;
    assert!(production.query_rows("SHOW GRANTS").await.is_empty());

    cdf.run_sql("DROP USER ann").await;
    ann.assert_error("SELECT 1", PermissionDenied, "no longer exists").await;
}

/// Every later version must run this stored definition unchanged.
#[tokio::test]
async fn a_function_stored_in_the_first_format_still_runs() {
    let cdf = create_fixture();
    let project = cdf.engine.options().connection.as_ref().unwrap().project_key();
    let definition = serde_json::from_value(serde_json::json!({
        "kind": "function", "schema": {"catalog": {"project": project, "name": null}, "name": small_project::SCHEMA}, "name": "old",
        "owner": "administrator", "comment": null, "dialect": "databricks", "sql": "SELECT crew FROM boat WHERE name = :name",
        "bindings": {
            "time_zone": "UTC", "secret_scope": null, "uses_markers": true, "casts_columns": true,
            "parameters": [{"name": "name", "sql_type": "STRING", "default": "'hidden'", "comment": null}],
            "columns": [{"name": "people", "sql_type": "DOUBLE", "source": "crew", "comment": null}],
            "names": [{"written": ["boat"], "is_function": false, "scope": null, "catalog": {"project": project, "name": null},
                       "schema": small_project::SCHEMA, "name": "SmallBoat"}],
        },
    }));
    cdf.engine
        .store()
        .run_transaction(|tx| tx.create_definition(definition.unwrap(), cdfsql_store::IfExists::Fail))
        .unwrap();
    assert_eq!(cdf.query_rows("SELECT people FROM old()").await, ["5.0"]);
}

#[tokio::test]
async fn orphaned_grants_and_definitions_can_be_removed() {
    let cdf = Fixture::with_engine_options(small_project::build_project(), Options::default(), |options| {
        options.limits.model_cache_ttl = std::time::Duration::ZERO
    });
    cdf.run_sql("USE sailboat_sailboat_v1; CREATE USER ann; GRANT SELECT ON Link TO ann; CREATE VIEW links AS SELECT label FROM Link").await;
    let reduced_model = cdfsql_sim::Model::new("sailboat", "Sailboat", "v1")
        .with_view(build_boat_view())
        .with_view(small_project::build_owner_view());
    cdf.simulator.update_project(|project| project.with_model(reduced_model)).unwrap();
    cdf.assert_error("SELECT * FROM links", UnknownTable, "Link does not exist").await;
    assert!(
        cdf.query_rows("REVOKE SELECT ON sailboat_sailboat_v1.link FROM ann; DROP VIEW links; SHOW GRANTS")
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn a_correlated_subquery_can_be_described_and_stored() {
    let cdf = create_fixture();
    let crew = "FROM SmallBoat b WHERE b.owner_instance_id = o.instance_id";
    for (value, expected) in [
        (format!("(SELECT crew {crew} AND crew = 3)"), ["North NULL", "South 3"]),
        (format!("(SELECT crew {crew} ORDER BY crew DESC LIMIT 1)"), ["North 2", "South 5"]),
        (format!("CASE WHEN 2 IN (SELECT crew {crew}) THEN 1L END"), ["North 1", "South NULL"]),
    ] {
        let query = format!("SELECT name, {value} AS crew FROM Owner o");
        let described = cdf.query_rows(&format!("DESCRIBE {query}")).await;
        assert_eq!(described[1], "crew bigint NULL NULL NULL", "{query}");
        let stored = format!("CREATE OR REPLACE VIEW v AS {query}; SELECT * FROM v");
        assert_eq!(cdf.query_sorted_rows(&stored).await, expected, "{query}");
    }
}

#[tokio::test]
async fn show_create_recreates_the_same_view_in_another_session_state() {
    let cdf = create_fixture();
    cdf.run_sql(
        "CREATE SCHEMA reports; SET TIME ZONE 'Europe/Oslo'; SET dialect = postgres;
         CREATE VIEW reports.early AS WITH \"Owner\" AS (SELECT 'å' AS letter) SELECT *, 5 / 2 AS half
         FROM \"Owner\", smallboat WHERE smallboat.seen < '2025-01-01 02:30' AND EXISTS (SELECT 1 FROM link_udtf())",
    )
    .await;
    cdf.run_sql("RESET ALL; USE reports; CREATE VIEW SmallBoat AS SELECT 0 AS crew").await;
    let expected = cdf.query_sorted_rows("SELECT * FROM early").await;
    assert_eq!(expected.len(), 2);
    cdf.simulator
        .update_project(|project| {
            project
                .with_model(small_project::build_model(build_boat_view().with_property("added", "text", "")))
        })
        .unwrap();
    cdf.run_sql("SELECT added FROM sailboat_sailboat_v1.SmallBoat").await;
    let sql = cdf.query_rows("SHOW CREATE VIEW early").await.remove(0);
    assert_eq!(
        cdf.query_sorted_rows(&format!("DROP VIEW early; {sql}; SELECT * FROM early")).await,
        expected,
        "{sql}"
    );
    assert_eq!(cdf.query_rows("SHOW dialect").await, ["databricks"]);
    assert_eq!(cdf.query_rows("SHOW CREATE VIEW early").await, [sql]);
}
