//! The memory cache, and `CACHE TABLE` with its sibling statements.

mod random_writes;
mod staleness;

use cdfsql_engine::ErrorKind::{InvalidArgument, PermissionDenied, UnknownObject, UnknownTable, Unsupported};
use cdfsql_engine::{EngineOptions, Limits, Parameters, StatementResult};
use cdfsql_sim::{
    Credentials, Fault, Instances, Model, Project, RequestKind, ScriptedFault, Series, View, Write,
};
use serde_json::json;

use crate::support::{Fixture, format_result};

fn build_model(extra_properties: &[(&str, &str)]) -> Model {
    let properties =
        [("flow", "int64"), ("seen", "timestamp"), ("feeds", "direct:Pump"), ("spares", "direct[]")];
    Model::new("plant", "Plant", "v1")
        .with_view(View::new("Pump", &[&properties[..], extra_properties].concat()))
}

fn enable_memory_cache(options: &mut EngineOptions) {
    options.limits.max_cache_bytes = Limits::LONG_LIVED_CACHE_BYTES;
}

/// Pump `i` of 100 is `s{i % 2}:p{i}`.
fn create_fixture(settings: &str) -> Fixture {
    let pumps = Instances::new_nodes("Pump", 100)
        .with_values("space", ["s0", "s1"], |i| i)
        .with_external_id(|i| format!("p{i}"))
        .with_field("flow", |i| i)
        .with_field("seen", |i| i * 3_600_000)
        .with_field("feeds", |i| format!("s0:p{}", i / 4 * 2))
        .with_field("spares", |i| vec![format!("s0:p{}", i % 10 * 2)]);
    let series = Series::from_numbers("s0:flow", [(1, 1.0)]);
    let project = Project::new().with_model(build_model(&[])).with_instances(pumps).with_series(series);
    Fixture::with_engine_options(project, settings.parse().unwrap(), enable_memory_cache)
}

impl Fixture {
    fn set_pump_flow(&self, index: usize, flow: i64) {
        let row =
            json!({"space": format!("s{}", index % 2), "externalId": format!("p{index}"), "flow": flow});
        self.simulator.write_instances(Write::upsert_rows("Pump", [row])).unwrap();
    }

    /// Returns the result, and the number of instances that CDF served for it.
    async fn query_with_row_count(&self, sql: &str) -> (String, u64) {
        self.simulator.reset_history();
        (self.query_rows(sql).await.join(","), self.simulator.get_counters().rows)
    }
}

#[tokio::test]
async fn full_scan_is_retained_and_follows_writes() {
    let cdf = create_fixture("");
    let sql = "SELECT sum(flow) FROM Pump WHERE flow >= 98";
    cdf.run_sql("SELECT flow FROM Pump").await;
    assert_eq!(cdf.query_with_row_count(sql).await, ("197".into(), 0));
    assert_eq!(
        (cdf.simulator.get_counters().sync_requests, cdf.simulator.get_counters().count_data_requests()),
        (1, 0)
    );
    cdf.set_pump_flow(3, 1000);
    assert_eq!(cdf.query_with_row_count(sql).await, ("1197".into(), 1));
    let plan = cdf.query_rows(&format!("EXPLAIN {sql}")).await.join("\n");
    assert!(plan.contains("CachedScan: Pump") && plan.contains("copy in memory, "), "{plan}");
    // The copy lacks `seen`.
    assert_eq!(
        cdf.query_with_row_count("SELECT count(seen + INTERVAL 1 DAY) FROM Pump WHERE flow = 7").await,
        ("1".into(), 1)
    );
    assert_eq!(
        cdf.query_with_row_count("SET cache = off; SELECT flow FROM Pump WHERE flow = 7").await,
        ("7".into(), 1)
    );
    assert!(!cdf.home_directory.path().join("cache").exists());
}

#[tokio::test]
async fn cached_table_is_shared_between_processes() {
    let cdf = create_fixture("");
    cdf.assert_error("REFRESH TABLE Pump", UnknownObject, "not cached").await;
    cdf.run_sql("CACHE TABLE Pump").await;
    let other = Fixture::open(cdf.simulator.clone(), cdf.home_directory.clone(), |_| {});
    cdf.simulator.write_instances(Write::delete_nodes(["s1:p99"])).unwrap();
    assert_eq!(other.query_with_row_count("SELECT count(*), max(flow) FROM Pump").await, ("99 98".into(), 0));
    assert!(cdf.query_rows("SHOW CACHED TABLES").await[0].starts_with("main.plant_plant_v1.Pump 99 "));
    assert_eq!(cdf.query_rows("REFRESH TABLE Pump; REFRESH TABLE Pump FULL").await, ["0"]);

    cdf.simulator.update_project(|project| project.with_model(build_model(&[("label", "text")]))).unwrap();
    assert_eq!(other.query_with_row_count("SELECT count(label) FROM Pump").await, ("0".into(), 99));
    assert_eq!(other.query_with_row_count("SELECT count(label) FROM Pump").await, ("0".into(), 0));

    for statement in ["UNCACHE TABLE Pump", "CACHE TABLE Pump; CLEAR CACHE", "UNCACHE TABLE IF EXISTS absent"]
    {
        assert!(cdf.query_rows(&format!("{statement}; SHOW CACHED TABLES")).await.is_empty());
        assert_eq!(other.query_with_row_count("SELECT flow FROM Pump WHERE flow = 7").await, ("7".into(), 1));
    }
    cdf.assert_error("UNCACHE TABLE absent", UnknownTable, "absent").await;
    cdf.assert_error("CACHE TABLE time_series_datapoints", Unsupported, "cannot be cached").await;
}

#[tokio::test]
async fn grants_and_credentials_apply_to_copies() {
    let cdf = create_fixture("restricted_spaces=s1");
    cdf.import_scope("restricted", &cdf.simulator);
    cdf.put_secret("restricted", "client_id", Credentials::RESTRICTED_CLIENT_ID);
    cdf.run_sql("CREATE CATALOG other USING CDF OPTIONS (secret_scope 'restricted'); CREATE USER ann; GRANT USAGE ON CATALOG main TO ann").await;
    for warm_up in ["SELECT * FROM {}", "CACHE TABLE {}"] {
        for (table, expected) in
            [("main.plant_plant_v1.Pump", "100"), ("other.plant_plant_v1.Pump", "50")].repeat(2)
        {
            cdf.run_sql(&warm_up.replace("{}", table)).await;
            assert_eq!(
                cdf.query_with_row_count(&format!("SELECT count(*) FROM {table}")).await,
                (expected.into(), 0)
            );
        }
    }
    let ann = cdf.as_user("ann");
    assert!(ann.try_query_rows("SELECT * FROM plant_plant_v1.Pump").await.is_err());
    cdf.run_sql("GRANT SELECT ON CATALOG main TO ann").await;
    for statement in
        ["CACHE TABLE Pump", "UNCACHE TABLE Pump", "REFRESH TABLE Pump", "CLEAR CACHE", "SHOW CACHED TABLES"]
    {
        ann.assert_error(statement, PermissionDenied, "CREATE").await;
    }
    cdf.run_sql("GRANT CREATE ON CATALOG main TO ann").await;
    assert_eq!(ann.query_rows("SHOW CACHED TABLES").await.len(), 1);
    ann.run_sql("CLEAR CACHE").await;
    assert!(cdf.query_rows("SHOW CACHED TABLES").await[0].starts_with("other."));
}

#[tokio::test]
async fn open_session_sees_a_property_added_to_a_cached_view() {
    for warm_up in ["SELECT * FROM Pump", "CACHE TABLE Pump"] {
        let cdf = create_fixture("");
        // The second statement waits for the verification of a new copy in memory.
        cdf.run_sql(&format!("{warm_up}; SELECT * FROM Pump")).await;
        cdf.simulator
            .update_project(|project| project.with_model(build_model(&[("label", "text")])))
            .unwrap();
        let row = json!({"space": "s1", "externalId": "p7", "label": "new-label"});
        cdf.simulator.write_instances(Write::upsert_rows("Pump", [row])).unwrap();
        let rows = cdf.query_rows("SELECT * FROM Pump WHERE flow = 7").await;
        assert!(rows[0].contains("new-label"), "{warm_up}: {rows:?}");
    }
}

#[tokio::test]
async fn cached_view_costs_one_poll_and_only_the_changed_rows() {
    let sql = "SELECT count(*), sum(a.flow) FROM Pump a JOIN Pump b ON a.feeds_instance_id = b.instance_id";
    for warm_up in ["SELECT * FROM Pump", "CACHE TABLE Pump"] {
        let cdf = create_fixture("");
        cdf.run_sql(&format!("SET TIME ZONE 'Europe/Oslo'; {warm_up}")).await;
        assert_eq!(cdf.query_with_row_count(sql).await, ("100 4950".into(), 0));
        assert_eq!(cdf.simulator.get_counters().sync_requests, 1);
        (0..10).for_each(|index| cdf.set_pump_flow(index, 0));
        assert_eq!(cdf.query_with_row_count(sql).await, ("100 4905".into(), 10));
        cdf.run_sql("SET max_staleness = '1h'").await;
        assert_eq!(cdf.query_with_row_count(sql).await, ("100 4905".into(), 0));
        assert!(cdf.simulator.list_requests().is_empty());
        let times = "SELECT seen FROM Pump WHERE seen = TIMESTAMP '1970-01-01 02:00:00'";
        assert_eq!(cdf.query_with_row_count(times).await, ("1970-01-01T02:00:00+01:00".into(), 0));
    }
}

#[tokio::test]
async fn aggregate_includes_writes_to_a_space_that_was_unreadable() {
    let cdf = create_fixture("index_lag_s=600,unreadable_spaces=s1");
    cdf.set_pump_flow(101, 0);
    assert_eq!(cdf.query_rows("SELECT count(*) FROM Pump").await, ["50"]);
    cdf.simulator.update_options(|options| options.apply_settings("unreadable_spaces=").unwrap());
    assert_eq!(cdf.query_with_row_count("SELECT count(*) FROM Pump").await, ("101".into(), 1));
}

#[tokio::test]
async fn failed_scan_has_no_notice_about_the_index() {
    let cdf = create_fixture("");
    for kind in [RequestKind::Sync, RequestKind::Instances] {
        cdf.simulator.inject_fault(ScriptedFault::new(kind, Fault::Status(403)).repeat_forever());
    }
    let statement = cdf.session.parse_statement("SELECT count(*) FROM Pump").unwrap();
    let result = cdf.session.execute_statement(&statement, Parameters::new()).await.unwrap();
    let StatementResult::Rows(rows) = &result else { panic!("expected rows") };
    let notices = rows.notices();
    assert!(format_result(result).await.is_err());
    assert!(notices.take_notices().is_empty());
}

#[tokio::test]
async fn table_changes_lists_the_last_change_of_each_instance() {
    for settings in ["", "behaviour=opposite"] {
        let cdf = create_fixture(settings);
        cdf.set_pump_flow(1, -1);
        cdf.set_pump_flow(3, -3);
        cdf.simulator.write_instances(Write::delete_nodes(["s1:p3", "s1:p5"])).unwrap();
        cdf.set_pump_flow(5, -5);
        let sql = "SELECT instance_id, flow, _change_type, deletedTime IS NULL FROM table_changes('Pump', now() - INTERVAL 1 HOUR)";
        let expected = ["s1:p1 -1 upsert true", "s1:p3 NULL delete false", "s1:p5 -5 upsert true"];
        assert_eq!(cdf.query_sorted_rows(sql).await, expected, "{settings}");
        let create = "CREATE SCHEMA s; CREATE VIEW s.deletes AS SELECT c.external_id \
            FROM table_changes('plant_plant_v1.Pump', '1h-ago') c WHERE _change_type = 'delete'";
        assert_eq!(cdf.query_rows(&format!("{create}; SELECT * FROM s.deletes")).await, ["p3"]);
        let shown = cdf.query_rows("SHOW CREATE VIEW s.deletes").await.concat();
        assert!(shown.contains("table_changes('`main`.`plant_plant_v1`.`Pump`', '1h-ago')"), "{shown}");
        assert_eq!(
            cdf.query_rows(&format!("DROP VIEW s.deletes; {shown}; SELECT * FROM s.deletes")).await,
            ["p3"]
        );
        assert!(cdf.query_rows("SELECT * FROM table_changes('Pump', '1h-ahead')").await.is_empty());
    }
    let cdf = create_fixture("");
    for (arguments, expected) in [
        ("'Pump', '4d-ago'", "within the last 3 days"),
        ("'Pump', 7", "must be a timestamp"),
        ("'Pump'", "and a time"),
        ("1, now()", "as a string literal"),
        ("'time_series_datapoints', now()", "is not a view"),
    ] {
        cdf.assert_error(&format!("SELECT * FROM table_changes({arguments})"), InvalidArgument, expected)
            .await;
    }
    cdf.run_sql("CREATE USER ann; GRANT USAGE ON CATALOG main TO ann").await;
    cdf.as_user("ann")
        .assert_error("SELECT * FROM table_changes('plant_plant_v1.Pump', now())", PermissionDenied, "SELECT")
        .await;
}

#[tokio::test]
async fn viewers_within_max_staleness_cost_the_requests_of_one() {
    const DASHBOARD: [&str; 5] = [
        "SELECT external_id FROM Pump WHERE flow = 7",
        "SELECT space, count(*) FROM Pump GROUP BY space ORDER BY 1",
        "SELECT flow FROM Pump ORDER BY flow DESC LIMIT 3",
        "SELECT value FROM time_series_datapoints WHERE instance_id = 's0:flow' AND timestamp < TIMESTAMP '1971-01-01 00:00:00'",
        "SELECT sum(flow % 7) FROM Pump",
    ];
    let mut totals = Vec::new();
    for viewer_count in [1, 50] {
        // With a recent write, the feed's response would race with the aggregate requests that it cancels.
        let cdf = create_fixture("");
        cdf.run_sql("SET max_staleness = '1m'").await;
        for sql in DASHBOARD {
            let results = futures::future::join_all((0..viewer_count).map(|_| cdf.query_rows(sql))).await;
            assert!(!results[0].is_empty() && results.iter().all(|rows| *rows == results[0]), "{sql}");
        }
        // A new copy is verified in the background, and a statement that reads it waits for that.
        cdf.run_sql(DASHBOARD[4]).await;
        let counters = cdf.simulator.get_counters();
        totals.push((counters.count_data_requests(), counters.sync_requests));
        cdf.set_pump_flow(7, 1000);
        assert_eq!(cdf.query_with_row_count(DASHBOARD[0]).await, ("p7".into(), 0));
        assert!(cdf.simulator.list_requests().is_empty());
        cdf.run_sql("RESET max_staleness").await;
        assert!(cdf.query_rows(DASHBOARD[0]).await.is_empty());
    }
    assert_eq!(totals, [(totals[0].0, 2); 2]);
}
