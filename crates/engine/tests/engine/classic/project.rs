//! A project with every classic resource, whose values differ in letter case, are missing, or are too long to send.

use std::sync::LazyLock;

use cdfsql_sim::{Instances, Model, Point, Project, Resource, Series, View};
use serde_json::{Value as Json, json};

/// 2025-01-01 00:00 UTC.
pub const START_MS: i64 = 1_735_689_600_000;
pub const MINUTE_MS: i64 = 60_000;
pub const EVENT_COUNT: i64 = 2_400;
pub const ASSET_COUNT: i64 = 300;

pub fn get_project() -> Project {
    static PROJECT: LazyLock<Project> = LazyLock::new(build_project);
    PROJECT.clone()
}

fn pick_text(number: i64, choices: &[&str]) -> Json {
    json!(choices.get(number as usize % (choices.len() + 1)))
}

fn build_labels(number: i64) -> Json {
    ["red", "green"][..number as usize % 3].iter().map(|label| json!({"externalId": label})).collect()
}

/// Returns the fields that most resources have, with `fields` added.
fn build_item(prefix: &str, number: i64, fields: Json) -> Json {
    let long_text = "x".repeat(300);
    let mut item = json!({
        "id": number,
        "externalId": (number % 50 != 0).then(|| format!("{prefix}-{number}")),
        "dataSetId": (number % 4 != 0).then_some(number % 4),
        "createdTime": START_MS + number * MINUTE_MS,
        "lastUpdatedTime": START_MS + number / 7 * MINUTE_MS,
        "metadata": match number % 5 {
            0 => json!({"site": "north", "Site": "south"}),
            1 => json!({"site": "North", "note": long_text}),
            2 => json!({"site": "south", "note": ""}),
            3 => json!({}),
            _ => Json::Null,
        },
    });
    item.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    item
}

fn build_event(number: i64) -> Json {
    let fields = json!({
        "type": pick_text(number, &["alarm", "Alarm", "work", ""]),
        "subtype": format!("kind {}", number % 600),
        "startTime": (number % 11 != 0).then_some(START_MS + number % 800 * MINUTE_MS),
        "endTime": (number % 13 != 0).then_some(START_MS + (number + 5) * MINUTE_MS),
        "assetIds": (number % 9 != 0).then(|| [number % ASSET_COUNT + 1, (number + 150) % ASSET_COUNT + 1]),
    });
    build_item("event", number, fields)
}

fn build_asset(number: i64) -> Json {
    let parent_id = (number > 2).then_some(number / 3);
    let fields = json!({
        "name": format!("{} {}", ["Pump", "pump", "Valve"][number as usize % 3], number % 40),
        "parentId": parent_id,
        "parentExternalId": parent_id.filter(|id| id % 50 != 0).map(|id| format!("asset-{id}")),
        "rootId": 1 + number % 2,
        "labels": build_labels(number),
    });
    build_item("asset", number, fields)
}

fn build_file(number: i64) -> Json {
    let fields = json!({
        "name": format!("file {}", number % 30),
        "directory": pick_text(number, &["/a", "/a/b", "/ab"]),
        "uploaded": number % 3 != 0,
        "assetIds": [number, number + 100],
        "labels": build_labels(number),
    });
    build_item("file", number, fields)
}

fn build_relationship(number: i64) -> Json {
    json!({
        "externalId": format!("link-{number}"),
        "sourceExternalId": format!("asset-{}", number % 70), "sourceType": "asset",
        "targetExternalId": format!("file-{}", number % 20), "targetType": if number % 2 == 0 { "file" } else { "timeSeries" },
        "confidence": (number % 4 != 0).then_some((number % 11) as f64 / 10.0),
        "startTime": (number % 3 != 0).then_some(START_MS + number * MINUTE_MS),
        "labels": build_labels(number),
    })
}

/// Series 1 to 3 have one point a minute for three days, whose value is 1000 times the id plus the point's index.
fn add_series(project: Project) -> Project {
    let build = |id: i64, name: &str| {
        Series::new_regular(name, START_MS, MINUTE_MS, 4_320, move |index| (1000 * id) as f64 + index as f64)
    };
    let states = ["off", "on", "off"]
        .into_iter()
        .zip(0..)
        .map(|(text, index)| Point::new_string(START_MS + index * MINUTE_MS, text));
    let sparse = [(START_MS, 0.0), (START_MS + 600 * MINUTE_MS, 600.0)];
    project
        .with_classic_series(build(1, "flow"), json!({"id": 1, "assetId": 1, "name": "Flow", "unit": "m3/h"}))
        .with_classic_series(build(2, "plant:level"), json!({"id": 2, "assetId": 2, "name": "Level"}))
        .with_classic_series(build(3, "unnamed"), json!({"id": 3, "assetId": 2, "externalId": null}))
        .with_classic_series(Series::from_points("state", states), json!({"id": 4, "assetId": 1}))
        .with_classic_series(Series::from_numbers("sparse", sparse), json!({"id": 5}))
}

fn build_project() -> Project {
    let pumps = [("p1", Some("flow")), ("p2", Some("plant:level")), ("p3", Some("deleted")), ("p4", None)]
        .map(|(name, flow)| json!({"space": "site", "externalId": name, "flow": flow}));
    let rows = (0..25).map(|row| {
        (
            row * 10,
            vec![json!(row as f64 / 2.0), json!((row % 5 != 0).then(|| format!("layer {row}"))), json!(row)],
        )
    });
    let columns = [("depth", "DOUBLE"), ("rock", "STRING"), ("rowNumber", "LONG")];
    let project = Project::new()
        .with_model(
            Model::new("plant", "Plant", "v1").with_view(View::new("Pump", &[("flow", "timeseries")])),
        )
        .with_instances(Instances::from_rows("Pump", pumps))
        .with_items(Resource::Events, (1..=EVENT_COUNT).map(build_event))
        .with_items(Resource::Assets, (1..=ASSET_COUNT).map(build_asset))
        .with_items(Resource::Files, (1..=120).map(build_file))
        .with_items(Resource::Relationships, (1..=90).map(build_relationship))
        .with_items(Resource::Labels, ["red", "green"].map(|name| json!({"externalId": name, "name": name})))
        .with_items(
            Resource::DataSets,
            (1..=3).map(|id| build_item("set", id, json!({"dataSetId": null, "writeProtected": id == 1}))),
        )
        .with_sequence(
            json!({"id": 7, "externalId": "Well-1", "assetId": 1, "name": "Log of well 1"}),
            &columns,
            rows,
        )
        .with_sequence(json!({"id": 8}), &columns, []);
    add_series(project)
}
