//! The builder, the schema endpoints and the ready-made projects.

use std::collections::BTreeSet;

use cdfsql_sim::{Instances, Model, Options, Project, Series, Simulator, View};
use serde_json::{Value as Json, json};

use crate::support::*;

async fn count_instances(cdf: &TestServer, view: &Json, kind: &str, filter: Json) -> u64 {
    let body = json!({"view": view, "instanceType": kind, "filter": filter, "aggregates": [{"count": {}}]});
    cdf.fetch_json(AGGREGATE, body).await["items"][0]["aggregates"][0]["value"].as_u64().unwrap()
}

/// Returns the instances of the view, and asserts that each relation with a target view resolves to a node.
async fn list_and_check_instances(cdf: &TestServer, definition: &Json) -> Vec<Json> {
    let [space, name, version] =
        ["space", "externalId", "version"].map(|field| definition[field].as_str().unwrap());
    let kind = if definition["usedFor"] == "edge" { "edge" } else { "node" };
    let body = json!({"sources": [{"source": build_view_reference(space, name, version)}], "instanceType": kind, "limit": 50});
    let rows = cdf.fetch_json(LIST, body).await["items"].as_array().unwrap().clone();
    let mut targets = BTreeSet::new();
    for row in &rows {
        let values = row["properties"][space][format!("{name}/{version}")].as_object().into_iter().flatten();
        for (_, value) in
            values.filter(|(name, _)| definition["properties"][name]["type"]["source"].is_object())
        {
            let relations = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            targets.extend(relations.iter().map(|to| (to["space"].as_str(), to["externalId"].as_str())));
        }
    }
    let node = |(space, id): &(_, _)| json!({"instanceType": "node", "space": space, "externalId": id});
    for requested in targets.iter().map(node).collect::<Vec<_>>().chunks(1000) {
        let found = cdf.fetch_json("/models/instances/byids", json!({"items": requested})).await;
        assert_eq!(
            get_external_ids(&found["items"]).len(),
            requested.len(),
            "a relation of {name} has no target node"
        );
    }
    rows
}

async fn list_views(cdf: &TestServer) -> Vec<Json> {
    let response =
        cdf.fetch_json("/models/views?limit=1000&includeGlobal=true&allVersions=true", Json::Null).await;
    response["items"].as_array().unwrap().clone()
}

#[test]
fn builder_errors_are_reported_at_startup() {
    let typo = Model::new("s", "M", "1").with_view(View::new("V", &[("n", "integer")]));
    for (project, expected) in [
        (build_plant_project().with_instances(Instances::new_nodes("Valve", 1)), "there is no view Valve"),
        (
            build_plant_project().with_instances(Instances::new_nodes("Pump", 1).with_constant("speed", 1)),
            "no field speed",
        ),
        (
            build_plant_project().with_instances(Instances::new_edges("", 1)),
            "need a type, a startNode and an endNode",
        ),
        (build_plant_project().with_series(Series::from_numbers("flow", [])), "as space:external_id"),
        (build_plant_project().with_model(typo), "the property n of s/V/1 has no known type"),
    ] {
        let message = Simulator::start(project, Options::default()).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
    for text in ["", "[]", "{\"items\": 3}", r#"{"instances": {"Valve": []}}"#] {
        assert!(Project::from_model(text, 1.0).is_err(), "{text}");
    }
}

#[tokio::test]
async fn list_omits_global_and_old_models_by_default() {
    let cdf = TestServer::start_simulator(build_plant_project(), "");
    cdf.simulator
        .update_project(|project| {
            project.with_model(Model::new("plant", "Plant", "2").with_included_view("plant/Pump/v1"))
        })
        .unwrap();
    let listed = async |query| cdf.fetch_json(&format!("/models/datamodels{query}"), Json::Null).await;
    assert_eq!(get_external_ids(&listed("").await["items"]), ["Plant"]);
    assert_eq!(listed("").await["items"][0]["views"], json!([build_pump_reference()]));
    assert_eq!(
        get_external_ids(&listed("?allVersions=true&includeGlobal=true").await["items"]),
        ["CogniteCore", "Plant", "Plant"]
    );
    assert!(listed("?allVersions=true&limit=1").await["nextCursor"].is_string());

    let [known, unknown] =
        ["v1", "v9"].map(|version| json!({"space": "plant", "externalId": "Pump", "version": version}));
    assert_eq!(
        get_external_ids(
            &cdf.fetch_json("/models/views/byids", json!({"items": [known, unknown]})).await["items"]
        ),
        ["Pump"]
    );
    for items in [
        json!([known, {"space": "plant", "externalId": "Pump"}]),
        json!(vec![&known; 101]),
        json!([build_pump_reference()]),
    ] {
        assert_eq!(cdf.fetch_status("/models/views/byids", json!({"items": items})).await, 400);
    }
}

#[tokio::test]
async fn every_demo_view_has_rows_whose_relations_resolve() {
    let cdf = TestServer::start_simulator(Project::new_demo(1.0), "");
    for definition in list_views(&cdf).await {
        let is_global = definition["externalId"] == "CogniteUnit";
        assert_eq!(
            list_and_check_instances(&cdf, &definition).await.is_empty(),
            is_global,
            "{}",
            definition["externalId"]
        );
    }
    let speed = json!({"instanceId": {"space": "sailboat", "externalId": "my-speed-ts"}, "start": "1h-ago"});
    assert!(
        cdf.fetch_json(POINTS, json!({"items": [speed]})).await["items"][0]["datapoints"][0]["value"]
            .is_number()
    );
}

#[tokio::test]
async fn core_model_gets_generated_rows_in_both_document_formats() {
    let files = ["inline-views-2024", "views", "containers"]
        .map(|name| read_sample_json(&format!("cognite-core/{name}.json")));
    let [Some(inline), Some(definitions), Some(containers)] = files else { return };
    for (document, expected) in [(inline, 33), (json!({"views": definitions, "containers": containers}), 34)]
    {
        let cdf = TestServer::start_simulator(Project::from_model(&document.to_string(), 0.1).unwrap(), "");
        let all = list_views(&cdf).await;
        assert_eq!(all.len(), expected);
        for definition in all {
            assert!(
                !list_and_check_instances(&cdf, &definition).await.is_empty(),
                "{}",
                definition["externalId"]
            );
        }
        let series =
            json!({"instanceId": {"space": "sample", "externalId": "CogniteTimeSeries-9"}, "limit": 5});
        assert!(
            cdf.fetch_json(POINTS, json!({"items": [series]})).await["items"][0]["datapoints"][4]["value"]
                .is_number()
        );
    }
}

#[tokio::test]
async fn generated_rows_pass_the_filter_of_their_view_and_have_edges() {
    let open = json!({"and": [{"equals": {"property": ["s", "Valve/1", "state"], "value": "open"}}]});
    let valve = View::new("Valve", &[("state", "text")])
        .with_filter(open)
        .with_edge_connection("feeds", "Valve", "s:feeds");
    let source = TestServer::start_simulator(
        Project::new().with_model(Model::new("s", "M", "1").with_view(valve)),
        "",
    );
    let saved = source.fetch_json("/models/datamodels?inlineViews=true", Json::Null).await;
    let cdf = TestServer::start_simulator(Project::from_model(&saved.to_string(), 0.5).unwrap(), "");
    assert_eq!(count_instances(&cdf, &build_view_reference("s", "Valve", "1"), "node", Json::Null).await, 50);
    let edges = cdf.fetch_json(LIST, json!({"instanceType": "edge"})).await["items"].take();
    assert_eq!((get_external_ids(&edges).len(), &edges[0]["type"]["externalId"]), (50, &json!("feeds")));
}

#[tokio::test]
async fn the_benchmark_has_its_stated_proportions_in_every_style_of_id() {
    for style in ["sequential", "skewed", "non_ascii", "uuid"] {
        let cdf = TestServer::start_simulator(
            Project::new_benchmark(&format!("rows=1000,ids={style}").parse().unwrap()),
            "",
        );
        let equipment = build_view_reference("bench", "Equipment", "1");
        let equals = |name, value| json!({"equals": {"property": [name], "value": value}});
        assert_eq!(count_instances(&cdf, &equipment, "node", equals("space", "site_0")).await, 700);
        assert_eq!(count_instances(&cdf, &equipment, "node", equals("site", "site-7")).await, 10);
        let all = cdf.fetch_json(LIST, json!({"sources": [{"source": equipment}]})).await;
        assert_eq!(BTreeSet::from_iter(get_external_ids(&all["items"])).len(), 1000);
    }
}
