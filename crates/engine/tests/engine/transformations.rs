//! The functions of CDF Transformations, and `search`.

use cdfsql_engine::ErrorKind;
use cdfsql_sim::{Instances, Model, Project, RequestKind, View, Write};
use serde_json::json;

use crate::support::Fixture;

const PUMPS: &str = "cdf_nodes('plant', 'Pump', '1')";

fn start(options: &str) -> Fixture {
    let properties =
        [("name", "text"), ("flow", "float64"), ("parent", "direct:Pump"), ("spares", "direct[]:Pump")];
    let pump = View::new("Pump", &properties).with_edge_connection("feeds", "Pump", "plant:feeds");
    let pumps = [
        json!({"externalId": "a", "name": "Cooling water pump", "flow": 1.5}),
        json!({"externalId": "b", "name": "Water pump", "parent": "site:a", "spares": ["site:a", "store:c"]}),
        json!({"externalId": "c", "name": "Oil filter", "parent": "site:b", "spares": []}),
    ];
    let edges = [("e", "plant:feeds"), ("f", "plant:other")].map(|(id, edge_type)| {
        json!({"space": "site", "externalId": id, "type": edge_type, "startNode": "site:a", "endNode": "site:b"})
    });
    let project = Project::new()
        .with_model(Model::new("plant", "Plant", "1").with_view(pump))
        .with_instances(Instances::from_rows("Pump", pumps).with_space("site"))
        .with_instances(Instances::from_rows("", edges))
        .with_raw_rows(
            "db",
            "t",
            [("k".to_owned(), json!({"tag": "b", "temperature": "212", "size": {"x": 1}}))],
        );
    Fixture::new(project, options.parse().unwrap())
}

#[tokio::test]
async fn saved_queries_run_with_pushdown_on_and_off() {
    let cases: &[(&str, &[&str])] = &[
        (
            "SELECT externalId, parent.externalId, parent IS NULL, spares.space FROM #",
            &["a NULL true NULL", "b a false [site, store]", "c b false []"],
        ),
        ("SELECT externalId FROM # WHERE parent = node_reference('site', 'a')", &["b"]),
        ("SELECT externalId FROM # WHERE parent <> node_reference('site', 'a')", &["c"]),
        ("SELECT externalId FROM # WHERE parent IS NULL", &["a"]),
        ("SELECT externalId FROM # WHERE array_contains(spares, node_reference('store', 'c'))", &["b"]),
        (
            "SELECT c.externalId, p.name FROM # c JOIN # p ON c.parent = node_reference(p.space, p.externalId)",
            &["b Cooling water pump", "c Water pump"],
        ),
        ("SELECT parent.space, count(*) FROM # GROUP BY parent.space", &["NULL 1", "site 2"]),
        (
            "SELECT max(`node.version`), max(`node.deletedTime`), min(`node.createdTime`) > 1e12 FROM #",
            &["1 0 true"],
        ),
        ("SELECT `node.version` FROM # WHERE `node.version` = 1 ORDER BY 1 LIMIT 1", &["1"]),
        (
            "SELECT name FROM cdf_data_models(\"plant\", \"Plant\", \"1\", \"Pump\") WHERE is_new('cursor') AND flow > 1",
            &["Cooling water pump"],
        ),
        (
            "SELECT * FROM cdf_data_models('plant', 'Plant', '1', 'Pump', 'feeds')",
            &["site e {space: site, externalId: a} {space: site, externalId: b}"],
        ),
        ("SELECT externalId, type.externalId FROM cdf_edges()", &["e feeds", "f other"]),
        ("SELECT * FROM cdf_nodes() WHERE externalId = 'c'", &["site c"]),
        (
            "SELECT p.name FROM db.t JOIN # p ON p.externalId = tag WHERE is_new('t', t.lastUpdatedTime)",
            &["Water pump"],
        ),
        ("SELECT get_json_object(columns, '$.size.x') FROM cdf_raw('db', 't')", &["1"]),
        (
            "SELECT to_metadata_except(array('lastUpdatedTime', 'key'), *) FROM db.t",
            &[r#"{size: {"x":1}, tag: b, temperature: 212}"#],
        ),
        (
            "SELECT to_metadata(flow, name), get_names(p.flow, name), cast_to_strings(flow, parent) FROM # p WHERE externalId = 'a'",
            &["{flow: 1.5, name: Cooling water pump} [flow, name] [1.5, NULL]"],
        ),
        (
            "SELECT convert_unit(temperature, 'degF', 'temperature:deg_c'), convert_unit(NULL, 'm', 'ft') FROM db.t",
            &["100.0 NULL"],
        ),
        (
            "SELECT try_get_unit('kW'), try_get_unit('kW', 'Length'), try_get_unit('x')",
            &["power:kilow NULL NULL"],
        ),
        (
            "SET instance_space = 'site'; SELECT type_reference('a'), node_reference('s', NULL)",
            &["{space: site, externalId: a} NULL"],
        ),
    ];
    for (options, pushdown) in [("", "on"), ("behaviour=opposite", "on"), ("", "off")] {
        let fixture = start(options);
        fixture.run_sql(&format!("SET pushdown = {pushdown}")).await;
        for (sql, expected) in cases {
            assert_eq!(
                fixture.query_sorted_rows(&sql.replace('#', PUMPS)).await,
                *expected,
                "{options} {pushdown} {sql}"
            );
        }
    }
}

#[tokio::test]
async fn predicates_on_references_are_pushed() {
    let fixture = start("");
    fixture.run_sql("SET cache = off").await;
    for sql in [
        "SELECT name FROM # WHERE externalId = 'b'",
        "SELECT name FROM # WHERE parent IS NULL",
        "SELECT name FROM # WHERE parent = node_reference('site', 'a')",
        "WITH p AS (SELECT * FROM #) SELECT name FROM p WHERE parent.space = 'site' AND parent.externalId = 'a'",
        "SELECT name FROM VALUES ('site', 'a') v(s, x) JOIN # ON parent.space = s AND parent.externalId = x",
    ] {
        fixture.simulator.reset_history();
        assert_eq!(fixture.query_rows(&sql.replace('#', PUMPS)).await.len(), 1, "{sql}");
        assert_eq!(fixture.simulator.get_counters().rows, 1, "{sql}");
    }
}

#[tokio::test]
async fn bad_calls_name_the_cause() {
    let fixture = start("");
    for (sql, expected) in [
        ("SELECT * FROM cdf_nodes('plant', 'Pump')", "expected cdf_nodes('space', 'View', 'version')"),
        ("SELECT * FROM cdf_raw('db', upper('t'))", "must be string literals"),
        ("SELECT * FROM cdf_raw('..', 't')", "does not exist"),
        ("SELECT * FROM cdf_nodes('plant', 'Pump', 'v9')", "does not exist"),
        ("SELECT * FROM cdf_edges('plant', 'Pump', '1')", "has no edges"),
        ("SELECT * FROM cdf_data_models('plant', 'Plant', '1', 'Pump', 'feed')", "feeds"),
        ("SELECT node_reference('a')", "SET instance_space"),
        ("SELECT convert_unit(1, 'm', 'kW')", "different quantities"),
        ("SELECT convert_unit(1, 'm', 'ell')", "'ell' is not"),
        ("SELECT * FROM search('Pump')", "needs the words"),
        ("SELECT * FROM search('Pump', 'x', limit => 1001)", "from 1 to 1000, got 1001"),
        ("SELECT * FROM search('Pump', 'x', properties => 'flow')", "no text property flow"),
        ("SELECT * FROM search('db.t', 'x')", "t is not a view of a data model"),
    ] {
        let message = fixture.expect_error_message(sql).await;
        assert!(message.contains(expected), "{sql}: {message}");
    }
}

#[tokio::test]
async fn search_returns_current_rows_in_rank_order() {
    let fixture = start("index_lag_s=3600");
    for (sql, expected) in [
        ("SELECT rank, external_id FROM search('Pump', 'water cool')", vec!["1 a", "2 b"]),
        ("SELECT rank, external_id FROM search('plant_plant_1.pump', 'water')", vec!["1 b", "2 a"]),
        (
            "SELECT external_id FROM search('Pump', 'water cool', operator => 'and', properties => array('NAME'))",
            vec!["a"],
        ),
        ("SELECT external_id FROM search('Pump', 'water', limit => 1) WHERE flow > 1", vec![]),
        ("SELECT external_id FROM search('Pump', NULL)", vec![]),
    ] {
        assert_eq!(fixture.query_rows(sql).await, expected, "{sql}");
    }
    let row = json!({"space": "site", "externalId": "c", "name": "Renamed"});
    fixture.simulator.write_instances(Write::upsert_rows("Pump", [row])).unwrap();
    fixture.simulator.reset_history();
    assert_eq!(fixture.query_rows("SELECT name FROM search('Pump', 'oil')").await, ["Renamed"]);
    let requests = fixture.simulator.list_requests();
    assert!(!requests.iter().any(|request| request.kind == RequestKind::Aggregate));
    assert_eq!(
        (fixture.simulator.get_counters().count_data_requests(), fixture.simulator.get_counters().rows),
        (2, 2)
    );
}

#[tokio::test]
async fn table_functions_need_the_grants_of_their_views() {
    let admin = start("");
    admin.run_sql("CREATE USER reader; GRANT USAGE ON CATALOG main TO reader; CREATE SCHEMA reports").await;
    let reader = admin.as_user("reader");
    let calls = [PUMPS, "cdf_data_models('plant', 'Plant', '1', 'Pump')", "search('Pump', 'pump filter')"];
    let expect_denial = async |call: &str| {
        assert_eq!(
            reader.expect_error(&format!("SELECT * FROM {call}")).await.kind(),
            ErrorKind::PermissionDenied,
            "{call}"
        );
    };
    admin.run_sql("GRANT USAGE ON SCHEMA reports TO reader; GRANT SELECT ON SCHEMA reports TO reader").await;
    for call in calls {
        expect_denial(call).await;
        admin.run_sql(&format!("CREATE OR REPLACE VIEW reports.pumps AS SELECT name FROM {call}")).await;
        assert_eq!(reader.query_rows("SELECT count(*) FROM reports.pumps").await, ["3"]);
        assert!(admin.query_rows("SHOW CREATE VIEW reports.pumps").await[0].contains(call));
    }
    admin
        .run_sql("GRANT USAGE ON SCHEMA plant_plant_1 TO reader; GRANT SELECT ON TABLE Pump TO reader")
        .await;
    for call in calls {
        assert_eq!(reader.query_rows(&format!("SELECT count(*) FROM {call}")).await, ["3"]);
    }
    for call in ["cdf_nodes()", "cdf_edges()", "cdf_data_models('plant', 'Plant', '1', 'Pump', 'feeds')"] {
        expect_denial(call).await;
    }
}

#[tokio::test]
async fn stored_function_shadows_a_built_in_one() {
    let sql = "CREATE SCHEMA s; USE s; CREATE FUNCTION search(x INT) RETURNS TABLE RETURN SELECT x + 1 AS y; SELECT * FROM search(1)";
    assert_eq!(start("").query_rows(sql).await, ["2"]);
}
