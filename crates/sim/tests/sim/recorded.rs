//! Recorded exchanges with the real service, played against a project that holds the same data.

use cdfsql_sim::{Instances, Model, Project, Series, View};
use prost::Message;
use serde_json::{Value as Json, json};

use crate::support::*;

#[tokio::test]
async fn instances_of_every_type_match_the_recording() {
    for (file, items, typing) in [
        ("query-node-all-types", "/items/query", "/typing/query"),
        ("byids-edge-all-types", "/items", "/typing"),
    ] {
        let Some(exchanges) = read_sample_json(&format!("recorded/{file}.json")) else { return };
        let Json::Object(exchange) = &exchanges[0] else { panic!("{file} holds no exchange") };
        let recorded = exchange["response"].pointer(items).unwrap();
        let only = |json: &Json| json.as_object().unwrap().clone().into_iter().next().unwrap();
        let (space, views) = only(exchange["response"].pointer(typing).unwrap());
        let (id, mut properties) = only(&views);
        for (name, property) in properties.as_object_mut().unwrap() {
            property["container"] = json!({"space": space, "externalId": "Recorded"});
            property["containerPropertyIdentifier"] = name.as_str().into();
        }
        let (name, version) = id.split_once('/').unwrap();
        let model = json!({"space": space, "externalId": name, "version": version, "properties": properties});
        let row = |item: &Json| {
            let mut fields = item.as_object().unwrap().clone();
            fields.extend(item["properties"][&space][&id].as_object().unwrap().clone());
            fields.remove("properties");
            Json::from(fields)
        };
        let rows = Instances::from_rows(name, recorded.as_array().unwrap().iter().map(row));
        let cdf = TestServer::start_simulator(
            Project::new().with_model_json(&model).with_instances(rows.in_creation_order()),
            "",
        );

        let response = cdf.fetch_json(exchange["path"].as_str().unwrap(), exchange["request"].clone()).await;
        assert_eq!(response.pointer(items), Some(recorded));
        assert_eq!(response["nextCursor"], exchange["response"]["nextCursor"]);
    }
}

#[tokio::test]
async fn views_have_the_recorded_fields() {
    let Some(exchanges) = read_sample_json("recorded/views-reverse-direct-relation.json") else { return };
    let model = Model::new("s", "M", "1")
        .with_view(View::new("A", &[("relation", "direct")]))
        .with_view(View::new("B", &[]).with_reverse_relation("back", "A", "relation"));
    let cdf = TestServer::start_simulator(Project::new().with_model(model), "");
    let served = cdf.fetch_json("/models/views", Json::Null).await;
    let fields = |json: &Json| {
        let mut names: Vec<_> = json.as_object().unwrap().keys().cloned().collect();
        names.retain(|name| name != "name" && name != "description");
        names.sort();
        names
    };
    let property = |view: &Json| fields(view["properties"].as_object().unwrap().values().next().unwrap());
    for number in 0..2 {
        let (simulated, recorded) = (&served["items"][number], &exchanges[0]["response"]["items"][number]);
        assert_eq!((fields(simulated), property(simulated)), (fields(recorded), property(recorded)));
        assert_eq!(simulated["queryable"], recorded["queryable"]);
    }
}

#[derive(Message)]
struct DatapointResponse {
    #[prost(message, repeated, tag = 1)]
    items: Vec<Item>,
}

#[derive(Message)]
struct Item {
    /// Left undecoded, to be compared byte for byte.
    #[prost(bytes = "vec", tag = 3)]
    numeric: Vec<u8>,
    #[prost(int32, tag = 12)]
    kind: i32,
}

#[derive(Message)]
struct Numbers {
    #[prost(message, repeated, tag = 1)]
    points: Vec<Number>,
}

#[derive(Message)]
struct Number {
    #[prost(int64, tag = 1)]
    timestamp: i64,
    #[prost(double, tag = 2)]
    value: f64,
}

async fn fetch_as_protobuf(numbers: &Numbers) -> Item {
    let series =
        Series::from_numbers("s:x", numbers.points.iter().map(|point| (point.timestamp, point.value)));
    let cdf = TestServer::start_simulator(Project::new().with_series(series), "");
    let body = json!({"items": [{"instanceId": {"space": "s", "externalId": "x"}, "start": -10}]});
    let response =
        cdf.build_request(POINTS, &body).header("accept", "application/protobuf").send().await.unwrap();
    DatapointResponse::decode(response.bytes().await.unwrap()).unwrap().items.remove(0)
}

#[tokio::test]
async fn protobuf_points_are_the_recorded_bytes() {
    let Some(bytes) = read_sample("recorded/datapoints-list-protobuf.pb") else { return };
    let recorded = DatapointResponse::decode(&bytes[..]).unwrap().items.remove(0);
    let served = fetch_as_protobuf(&Numbers::decode(&recorded.numeric[..]).unwrap()).await;
    assert_eq!((served.numeric, served.kind), (recorded.numeric, recorded.kind));
}

#[tokio::test]
async fn boundary_protobuf_points_match_prost_encoding() {
    let points = [(-5, 1.0), (0, 2.0), ((1 << 35) - 1, 3.0), (1 << 35, 4.0), (1_700_000_000_000, 0.0)];
    let numbers = Numbers { points: points.map(|(timestamp, value)| Number { timestamp, value }).into() };
    assert_eq!(fetch_as_protobuf(&numbers).await.numeric, numbers.encode_to_vec());
}
