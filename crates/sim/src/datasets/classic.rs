//! The demo's classic resources: a boatyard's assets and events, and the logs, manuals and polar diagrams
//! that the boats refer to.

use serde_json::{Value as Json, json};

use super::{
    DAY_MS, HOUR_MS, START_OF_2025_MS, generate_float, generate_signal, hash_index, round_to_hundredths,
    scale_row_count,
};
use crate::{Project, Resource, Series};

const YARD_ID: usize = 1000;
const DOCK_COUNT: usize = 4;
const PUMP_COUNT: usize = 40;
const LOG_COUNT: usize = 97;
const MANUAL_COUNT: usize = 11;
const REGISTER_DATA_SET_ID: i64 = 1;
const MAINTENANCE_DATA_SET_ID: i64 = 2;

pub(super) fn add_classic_resources(project: Project, scale: f64) -> Project {
    let data_sets = [(REGISTER_DATA_SET_ID, "register", "Asset register"), (MAINTENANCE_DATA_SET_ID, "maintenance", "Maintenance")]
        .map(|(id, external_id, name)| json!({"id": id, "externalId": external_id, "name": name, "writeProtected": id == REGISTER_DATA_SET_ID}));
    let labels = [("critical", "Critical"), ("flows_to", "Flows to")]
        .map(|(external_id, name)| json!({"externalId": external_id, "name": name}));
    let project = project
        .with_items(Resource::DataSets, data_sets)
        .with_items(Resource::Labels, labels)
        .with_items(Resource::Assets, build_assets())
        .with_items(Resource::Events, (0..scale_row_count(2_500, scale, 100)).map(build_event))
        .with_items(Resource::Files, (0..MANUAL_COUNT).map(build_manual))
        .with_items(Resource::Relationships, (1..PUMP_COUNT).map(build_pipe));
    let project = (0..MANUAL_COUNT).fold(project, add_polar_diagram);
    let project = (0..LOG_COUNT).fold(project, add_boat_log);
    (0..PUMP_COUNT).fold(project, add_pump_series)
}

fn get_pump_id(number: usize) -> usize {
    YARD_ID + 100 + number % PUMP_COUNT
}

fn format_pump_tag(number: usize) -> String {
    format!("P-{}", 100 + number)
}

fn build_assets() -> impl Iterator<Item = Json> {
    let yard = json!({"id": YARD_ID, "externalId": "yard", "name": "Boatyard"});
    let docks = (1..=DOCK_COUNT).map(|number| {
        json!({
            "id": YARD_ID + number, "externalId": format!("dock-{number}"), "name": format!("Dry dock {number}"),
            "parentId": YARD_ID, "parentExternalId": "yard",
        })
    });
    let pumps = (0..PUMP_COUNT).map(|number| {
        let (dock, service) = (1 + number % DOCK_COUNT, ["drainage", "ballast", "fire"][number % 3]);
        json!({
            "id": get_pump_id(number), "externalId": format_pump_tag(number), "name": format!("Pump {}", 100 + number),
            "parentId": YARD_ID + dock, "parentExternalId": format!("dock-{dock}"), "source": "register",
            "metadata": {"service": service},
            "labels": (service == "fire").then(|| json!([{"externalId": "critical"}])),
        })
    });
    [yard].into_iter().chain(docks).chain(pumps).map(|mut asset| {
        (asset["rootId"], asset["dataSetId"]) = (YARD_ID.into(), REGISTER_DATA_SET_ID.into());
        asset
    })
}

/// Also the events of the benchmark.
pub(super) fn build_event(number: usize) -> Json {
    let kinds = [
        ("alarm", "high level"),
        ("alarm", "vibration"),
        ("workorder", "inspection"),
        ("workorder", "repair"),
    ];
    let (kind, subtype) = kinds[hash_index(number, 1) % kinds.len()];
    let pump = hash_index(number, 2) % PUMP_COUNT;
    let start_ms = START_OF_2025_MS + (hash_index(number, 3) % (365 * 24 * 60)) as i64 * 60_000;
    let duration_ms = (1 + hash_index(number, 4) % 12) as i64 * HOUR_MS;
    let (priority, shift) =
        (["low", "medium", "high"][hash_index(number, 5) % 3], ["day", "night"][number % 2]);
    json!({
        "externalId": format!("event-{number}"), "type": kind, "subtype": subtype, "source": "maintenance",
        "description": format!("{} of pump {}", subtype, format_pump_tag(pump)),
        "startTime": start_ms, "endTime": (!number.is_multiple_of(100)).then_some(start_ms + duration_ms),
        "assetIds": [get_pump_id(pump)], "dataSetId": MAINTENANCE_DATA_SET_ID,
        "metadata": {"priority": priority, "shift": shift},
        "createdTime": start_ms, "lastUpdatedTime": start_ms + duration_ms,
    })
}

fn build_manual(number: usize) -> Json {
    let name = format!("manual-{number}.pdf");
    json!({
        "externalId": name, "name": name, "directory": "/manuals", "mimeType": "application/pdf",
        "uploaded": true, "uploadedTime": START_OF_2025_MS + number as i64 * DAY_MS,
    })
}

fn build_pipe(number: usize) -> Json {
    json!({
        "externalId": format!("pipe-{number}"), "labels": [{"externalId": "flows_to"}],
        "sourceExternalId": format_pump_tag(number), "sourceType": "asset",
        "targetExternalId": format_pump_tag((number - 1) / 2), "targetType": "asset",
        "confidence": generate_float(0.5, 1.0, number, 6), "dataSetId": REGISTER_DATA_SET_ID,
    })
}

fn add_polar_diagram(project: Project, number: usize) -> Project {
    let sequence =
        json!({"externalId": format!("polar-{number}"), "name": format!("Polar diagram {number}")});
    let rows = (0..16).map(|row| {
        let angle = 30 + 10 * row;
        let speed = (5.0 + number as f64 / 4.0) * (angle as f64 * 0.8).to_radians().sin();
        let sail = if angle < 110 { "jib" } else { "spinnaker" };
        (row, vec![json!(angle), json!(round_to_hundredths(speed)), json!(sail)])
    });
    project.with_sequence(sequence, &[("angle", "LONG"), ("speed", "DOUBLE"), ("sail", "STRING")], rows)
}

fn add_boat_log(project: Project, number: usize) -> Project {
    let compute_speed = move |time| round_to_hundredths(9.0 * generate_signal(time, number));
    let series = Series::up_to_now(&format!("log-{number}"), START_OF_2025_MS, HOUR_MS, compute_speed);
    project.with_classic_series(series, json!({"name": format!("Speed log {number}"), "unit": "kn"}))
}

fn add_pump_series(project: Project, number: usize) -> Project {
    let tag = format_pump_tag(number);
    let compute_flow = move |time| round_to_hundredths(120.0 * generate_signal(time, LOG_COUNT + number));
    let flow = Series::up_to_now(&format!("{tag}.flow"), START_OF_2025_MS, HOUR_MS / 6, compute_flow);
    let is_running = move |time| f64::from(u8::from(compute_flow(time) > 40.0));
    let state = Series::up_to_now(&format!("{tag}.state"), START_OF_2025_MS, 6 * HOUR_MS, is_running)
        .with_string_labels(&["stopped", "running"]);
    let asset_id = get_pump_id(number);
    project
        .with_classic_series(
            flow,
            json!({"name": format!("{tag} flow"), "unit": "m3/h", "assetId": asset_id}),
        )
        .with_classic_series(state, json!({"name": format!("{tag} state"), "assetId": asset_id}))
}
