//! Units, enum values and relations in `information_schema`.

use cdfsql_sim::{Instances, Model, Options, Project, View};
use serde_json::json;

use crate::support::Fixture;

fn create_fixture() -> Fixture {
    let pump = View::new(
        "Pump",
        &[
            ("state", "enum:off,on"),
            ("head", "float64:length:m"),
            ("site", "direct:Site"),
            ("spare-sites", "direct[]:Site"),
            ("anything", "direct"),
        ],
    );
    let site = View::new("Site", &[("name", "text")])
        .with_reverse_relation("pumps", "Pump", "site")
        .with_reverse_relation("spares", "Pump", "spare-sites")
        .with_edge_connection("supplied", "Pump", "my-plant:supplies");
    let reference = |id| json!({"space": "my-plant", "externalId": id});
    let node = |id, mut properties: serde_json::Value| {
        (properties["space"], properties["externalId"]) = ("my-plant".into(), serde_json::Value::from(id));
        properties
    };
    let edge =
        json!({"type": reference("supplies"), "startNode": reference("s2"), "endNode": reference("p1")});
    let link = View::new("Link", &[("label", "text")]).for_nodes_and_edges();
    let pump_properties = json!({"site": reference("s1"), "spare-sites": [reference("s2"), reference("s3")]});
    let project = Project::new()
        .with_model(Model::new("my-plant", "Plant", "v1").with_view(pump).with_view(site).with_view(link))
        .with_instances(Instances::from_rows("Pump", [node("p1", pump_properties)]))
        .with_instances(Instances::from_rows(
            "Site",
            ["s1", "s2", "s3"].map(|id| node(id, json!({"name": id}))),
        ))
        .with_instances(Instances::from_rows("Link", [node("e1", edge)]));
    Fixture::new(project, Options::default())
}

#[tokio::test]
async fn columns_have_units_and_enum_values() {
    let sql = "SELECT column_name, unit, enum_values FROM information_schema.columns \
               WHERE table_name = 'Pump' AND (unit IS NOT NULL OR enum_values IS NOT NULL)";
    assert_eq!(create_fixture().query_sorted_rows(sql).await, ["head length:m NULL", "state NULL [off, on]"]);
}

#[tokio::test]
async fn each_join_clause_returns_the_related_rows() {
    let cdf = create_fixture();
    for dialect in ["databricks", "postgres"] {
        cdf.run_sql(&format!("SET dialect = {dialect}")).await;
        for (table, relation, expected_facts, expected_pairs) in [
            ("Pump", "site", "direct NO Site", &["p1 s1"][..]),
            ("Pump", "spare-sites", "direct YES Site", &["p1 s2", "p1 s3"]),
            ("Site", "pumps", "reverse YES Pump", &["s1 p1"]),
            ("Site", "spares", "reverse YES Pump", &["s2 p1", "s3 p1"]),
            ("Site", "supplied", "edge YES Pump", &["s2 p1"]),
        ] {
            let source = format!("FROM information_schema.relations WHERE relation_name = '{relation}'");
            let facts =
                cdf.query_rows(&format!("SELECT relation_type, is_list, target_table {source}")).await;
            assert_eq!(facts, [expected_facts]);
            let join = cdf.query_rows(&format!("SELECT join_clause {source}")).await.remove(0);
            let sql = format!("SELECT a.external_id, b.external_id FROM {table} a {join}");
            assert_eq!(cdf.query_sorted_rows(&sql).await, expected_pairs, "{sql}");
        }
    }
}

#[tokio::test]
async fn an_undeclared_or_forbidden_target_is_null() {
    let cdf = create_fixture();
    let sql = "SELECT relation_name FROM information_schema.relations WHERE coalesce(target_table, join_clause) IS NULL";
    assert_eq!(cdf.query_sorted_rows(sql).await, ["anything"]);
    cdf.run_sql(
        "CREATE USER reader; GRANT USAGE ON CATALOG main TO reader;
         GRANT USAGE ON SCHEMA `my-plant_plant_v1` TO reader; GRANT SELECT ON TABLE Pump TO reader",
    )
    .await;
    assert_eq!(cdf.as_user("reader").query_sorted_rows(sql).await, ["anything", "site", "spare-sites"]);
}
