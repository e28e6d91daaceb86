//! Tests of the JSON and protobuf decoders, on recorded and generated responses.

use std::sync::Arc;

use crate::{
    Column, ConnectionKind, DataModel, DatapointBatch, ErrorKind, FieldComponent, InstanceField,
    InstanceKind, InstanceRead, InstanceSource, PointValues, PropertyType, Result, View,
};
use arrow_array::RecordBatch;
use proptest::prelude::*;
use prost::Message;
use serde_json::{Value as Json, json};

use crate::instances::decode::PageDecoder;
use crate::series::protobuf;
use crate::test_support::{
    build_proptest_config, build_read, build_source, load_sample, parse_epoch_ms, to_json_rows,
    to_json_value, to_node_source,
};

impl InstanceRead {
    fn decode_response(&self, body: &[u8]) -> Result<(RecordBatch, Option<String>)> {
        let page = PageDecoder::new(self).decode_page(body).map_err(|request_error| request_error.error)?;
        Ok((page.batch, page.cursor))
    }
}

fn decode_datapoints(body: &[u8]) -> Result<Vec<DatapointBatch>> {
    let items = protobuf::decode_items(body).map_err(|request_error| request_error.error)?;
    Ok(items.into_iter().enumerate().map(|(index, item)| item.points.into_raw(index)).collect())
}

fn load_recording(name: &str) -> Option<Vec<Json>> {
    load_sample(&format!("recorded/{name}")).map(|bytes| serde_json::from_slice(&bytes).unwrap())
}

fn build_response(properties: &[&str]) -> Vec<u8> {
    let row = |text| {
        format!(r#"{{"space":"a","externalId":"p-1","properties":{{"plant":{{"Pump/v1":{{{text}}}}}}}}}"#)
    };
    format!(
        r#"{{"items":{{"rows":[{}]}},"nextCursor":{{}}}}"#,
        properties.iter().map(row).collect::<Vec<_>>().join(",")
    )
    .into()
}

/// The single value of an object that has one member.
fn get_only_member(object: &Json) -> &Json {
    object.as_object().unwrap().values().next().unwrap()
}

/// What a wire value should become, worked out apart from the decoder.
fn compute_expected_value(value: &Json, kind: &PropertyType) -> Json {
    match (value, kind) {
        (Json::Array(items), _) => items.iter().map(|item| compute_expected_value(item, kind)).collect(),
        (Json::String(text), PropertyType::Timestamp) => json!(parse_epoch_ms(text) * 1000),
        (Json::String(text), PropertyType::Date) => {
            json!(parse_epoch_ms(&format!("{text}T00:00:00Z")) / 86_400_000)
        }
        (Json::Object(_), PropertyType::Json) => json!(value.to_string()),
        (Json::Object(id), _) => {
            json!(format!("{}:{}", id["space"].as_str().unwrap(), id["externalId"].as_str().unwrap()))
        }
        (Json::Number(number), PropertyType::Float32 | PropertyType::Float64) => json!(number.as_f64()),
        _ => value.clone(),
    }
}

fn check_every_property(item: &Json, typing: &Json, kind: InstanceKind) -> InstanceSource {
    let view = json!({"space": "s", "externalId": "V", "version": "1", "properties": get_only_member(get_only_member(typing))});
    let view: Arc<View> = serde_json::from_value(view).unwrap();
    assert!(view.properties.len() > 50);
    let source = InstanceSource { view: Some(Arc::clone(&view)), kind };
    let column =
        |index| Column { field: InstanceField::Property(index), component: FieldComponent::InstanceId };
    let read = InstanceRead::new(source.clone(), (0..view.properties.len()).map(column).collect());
    let (batch, _) = read.decode_response(json!({"items": {"any": [item]}}).to_string().as_bytes()).unwrap();
    let values = get_only_member(get_only_member(&item["properties"]));
    for (property, array) in view.properties.iter().zip(batch.columns()) {
        assert_eq!(
            to_json_value(array, 0),
            compute_expected_value(&values[&property.name], &property.kind),
            "{}",
            property.name
        );
    }
    source
}

#[test]
fn recorded_nodes_and_edges_of_every_type() {
    let Some((node, edge)) =
        load_recording("query-node-all-types.json").zip(load_recording("byids-edge-all-types.json"))
    else {
        return;
    };
    let (node, edge) = (&node[0]["response"], &edge[0]["response"]);
    check_every_property(
        &get_only_member(&node["items"])[0],
        get_only_member(&node["typing"]),
        InstanceKind::Node,
    );
    let source = check_every_property(&edge["items"][0], &edge["typing"], InstanceKind::Edge);

    let ends = [InstanceField::StartNode, InstanceField::EndNode]
        .map(|field| Column { field, component: FieldComponent::ExternalId });
    let read = InstanceRead::new(
        source,
        [Column::from_field(InstanceField::CreatedTime), Column::from_field(InstanceField::DeletedTime)]
            .into_iter()
            .chain(ends)
            .collect(),
    );
    let (batch, _) =
        read.decode_response(json!({"items": {"any": edge["items"]}}).to_string().as_bytes()).unwrap();
    let item = &edge["items"][0];
    assert_eq!(
        to_json_rows(&batch),
        [json!([
            1_780_915_616_725_000i64,
            null,
            item["startNode"]["externalId"],
            item["endNode"]["externalId"]
        ])]
    );
}

#[test]
fn recorded_pages_give_their_cursors() {
    let Some(exchanges) = load_recording("query-paging.json") else { return };
    for exchange in exchanges {
        let response = &exchange["response"];
        let (batch, cursor) = build_read(&build_source(&[]), &["@id"])
            .decode_response(&serde_json::to_vec_pretty(response).unwrap())
            .unwrap();
        assert_eq!(to_json_rows(&batch), [json!([get_only_member(&response["items"])[0]["externalId"]])]);
        assert_eq!(json!(cursor), response["nextCursor"]["query"]);
    }
}

#[test]
fn recorded_protobuf() {
    let Some(body) = load_sample("recorded/datapoints-list-protobuf.pb") else { return };
    let [points] = decode_datapoints(&body).unwrap().try_into().unwrap();
    let expected: Vec<i64> = (0..21).map(|second| (1_577_836_800 + second) * 1_000_000).collect();
    assert_eq!(points.timestamps.values(), expected.as_slice());
    let PointValues::Raw { numbers: Some(numbers), strings: None, .. } = points.values else { panic!() };
    assert_eq!((numbers.value(0), numbers.value(20)), (0.969_233_011_053_504_2, 0.730_383_302_139_082_9));
}

#[test]
fn recorded_schemas() {
    let Some((models, views)) =
        load_recording("datamodels-byids.json").zip(load_recording("views-reverse-direct-relation.json"))
    else {
        return;
    };
    let model: DataModel = serde_json::from_value(models[0]["response"]["items"][0].clone()).unwrap();
    assert_eq!((model.created_time, model.views[0].version.as_str()), (1_677_508_386_339, "v1"));
    let [holder, target]: [View; 2] = serde_json::from_value(views[0]["response"]["items"].clone()).unwrap();
    assert_eq!(holder.properties[0].kind, PropertyType::Direct { target: None });
    assert!(!holder.may_hold_global_instances && !target.queryable && target.properties.is_empty());
    assert_eq!(target.connections[0].target, holder.id);
    assert_eq!(
        target.connections[0].kind,
        ConnectionKind::ReverseRelation { through: "connection".into(), list: Some(false) }
    );

    let Some(core) = load_sample("cognite-core/inline-views-2024.json") else { return };
    let views: Vec<Arc<View>> =
        serde_json::from_value(serde_json::from_slice::<Json>(&core).unwrap()["views"].take()).unwrap();
    let asset = views.into_iter().find(|view| view.id.external_id == "CogniteAsset").unwrap();
    assert!(
        asset.may_hold_global_instances
            && asset.connections.iter().any(|connection| connection.name == "children")
    );
    let asset = to_node_source(asset);
    assert_eq!(
        asset.get_data_type(build_read(&asset, &["path.id"]).columns[0]),
        arrow_schema::DataType::new_list(arrow_schema::DataType::Utf8, true)
    );
}

#[test]
fn all_json_representations_of_a_value_decode() {
    let source = build_source(&[
        ("at", "timestamp"),
        ("n", "int64"),
        ("f", "float32"),
        ("j", "json"),
        ("to", "direct[]"),
    ]);
    let body = build_response(&[
        r#""at":"2024-12-06T00:00:00.17+00:00","n":-9223372036854775808,"f":0.1,"j":{"a":[1,2.50]},"to":[]"#,
        r#""new":{"x":[1]},"to":[{"externalId":"x:y","space":"b"}],"f":0.10000000149011612,"n":42.0,"at":"0001-01-01T01:00:00+01""#,
        r#""at":null,"f":3"#,
        "",
    ]);
    let (batch, _) = build_read(&source, &["at", "n", "f", "j", "to.instance", "to.space", "@instance"])
        .decode_response(&body)
        .unwrap();
    assert_eq!(
        to_json_rows(&batch),
        [
            json!([
                parse_epoch_ms("2024-12-06T00:00:00.170Z") * 1000,
                i64::MIN,
                0.1,
                r#"{"a":[1,2.50]}"#,
                [],
                [],
                "a:p-1"
            ]),
            json!([parse_epoch_ms("0001-01-01T00:00:00Z") * 1000, 42, 0.1, null, ["b:x:y"], ["b"], "a:p-1"]),
            json!([null, null, 3.0, null, null, null, "a:p-1"]),
            json!([null, null, null, null, null, null, "a:p-1"]),
        ]
    );
    assert_eq!(build_read(&source, &[]).decode_response(&body).unwrap().0.num_rows(), 4);
}

#[test]
fn type_mismatch_error_names_the_value() {
    let cases = [
        ("int32", "3000000000"),
        ("int64", "1.5"),
        ("int64", "\"7\""),
        ("text", "7"),
        ("text", "[\"a\"]"),
        ("text[]", "\"a\""),
        ("boolean[]", "[true,0]"),
        ("date", "\"2025-02-30\""),
        ("timestamp", "\"soon\""),
        ("direct", "{\"space\":\"a\"}"),
    ];
    for (kind, value) in cases {
        let error = build_read(&build_source(&[("flow", kind)]), &["flow"])
            .decode_response(&build_response(&[&format!("\"flow\":{value}")]))
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Decode);
        assert!(
            error.to_string().starts_with(&format!("flow of a:p-1 is {value}, which does not fit")),
            "{error}"
        );
    }
}

#[test]
fn truncated_response_is_an_error() {
    let read = build_read(&build_source(&[("n", "int64"), ("to", "direct[]")]), &["n", "to.id"]);
    let body = build_response(&[r#""n":12,"to":[{"space":"b","externalId":"é"}]"#, r#""n":3"#]);
    assert!(read.decode_response(&body).is_ok());
    for length in 0..body.len() {
        assert!(
            read.decode_response(&body[..length]).unwrap_err().to_string().contains("malformed"),
            "{length}"
        );
    }
    for body in ["{}", r#"{"items":{}}"#, r#"{"items":{"rows":[{}]}}"#] {
        assert!(read.decode_response(body.as_bytes()).is_err(), "{body}");
    }
}

#[derive(Clone, PartialEq, Message)]
struct Point {
    #[prost(int64, tag = "1")]
    timestamp: i64,
    #[prost(double, tag = "2")]
    value: f64,
    #[prost(message, optional, tag = "3")]
    status: Option<Status>,
    #[prost(bool, tag = "4")]
    null_value: bool,
    #[prost(float, tag = "30")]
    added_later: f32,
}

#[derive(Clone, PartialEq, Message)]
struct Status {
    #[prost(int64, tag = "1")]
    code: i64,
    #[prost(string, tag = "2")]
    symbol: String,
}

fn encode_protobuf(points: &[(i64, Option<f64>, bool)]) -> Vec<u8> {
    let mut list = Vec::new();
    for &(timestamp, value, is_bad) in points {
        let status = is_bad.then(|| Status { code: 1 << 31, symbol: "Bad".into() });
        let point = Point {
            timestamp,
            value: value.unwrap_or(0.0),
            status,
            null_value: value.is_none(),
            added_later: 1.0,
        };
        prost::encoding::message::encode(1, &point, &mut list);
    }
    [3, 1].into_iter().fold(list, |inner, field| {
        let mut outer = Vec::new();
        prost::encoding::bytes::encode(field, &inner, &mut outer);
        outer
    })
}

fn corrupt_bytes(mut body: Vec<u8>, edits: &[(prop::sample::Index, u8)]) -> Vec<u8> {
    for (at, byte) in edits {
        *at.get_mut(&mut body) = *byte;
    }
    body
}

fn generate_points() -> impl Strategy<Value = Vec<(i64, Option<f64>, bool)>> {
    let value = prop::option::of(prop_oneof![Just(0.0), -1e9..1e9]);
    prop::collection::vec(
        (prop_oneof![Just(0), crate::MIN_TIMESTAMP_MS..crate::END_TIMESTAMP_MS], value, any::<bool>()),
        0..8,
    )
}

proptest! {
    #![proptest_config(build_proptest_config(500))]

    #[test]
    fn json_values_round_trip(text: Option<String>, number: Option<i64>, floats in prop::collection::vec(prop::num::f64::NORMAL, 0..4)) {
        let source = build_source(&[("t", "text"), ("n", "int64"), ("f", "float64[]")]);
        let body = build_response(&[&format!(r#""f":{},"t":{},"n":{}"#, json!(floats), json!(text), json!(number))]);
        let (batch, _) = build_read(&source, &["t", "n", "f"]).decode_response(&body).unwrap();
        prop_assert_eq!(to_json_rows(&batch), [json!([text, number, floats])]);
    }

    #[test]
    fn protobuf_points_round_trip(points in generate_points()) {
        let [decoded] = decode_datapoints(&encode_protobuf(&points)).unwrap().try_into().unwrap();
        let PointValues::Raw { numbers, status_symbols, .. } = &decoded.values else { panic!() };
        let point = |row| {
            let number = numbers.as_ref().and_then(|numbers| to_json_value(numbers, row).as_f64());
            (decoded.timestamps.value(row) / 1000, number, status_symbols.as_ref().is_some_and(|symbols| to_json_value(symbols, row) == "Bad"))
        };
        prop_assert_eq!((0..decoded.timestamps.len()).map(point).collect::<Vec<_>>(), points);
    }

    #[test]
    fn corrupt_responses_decode_or_fail_without_panic(points in generate_points(), edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let source = build_source(&[("at", "timestamp"), ("d", "date"), ("f", "float32"), ("j", "json"), ("to", "direct[]")]);
        let body = build_response(&[r#""at":"2024-12-06T00:00:00Z","d":"2024-12-06","f":1e30,"j":{"a":1},"to":[{"space":"b","externalId":"c"}]"#]);
        let json = build_read(&source, &["at", "d", "f", "j", "to.instance"]).decode_response(&corrupt_bytes(body, &edits));
        let protobuf = decode_datapoints(&corrupt_bytes(encode_protobuf(&points), &edits));
        prop_assert!([json.err(), protobuf.err()].into_iter().flatten().all(|error| error.kind() == ErrorKind::Decode));
    }
}
