//! The demo's wind farm: its own data model, and the same turbines as CogniteCore assets.

use serde_json::json;

use super::{
    DAY_MS, HOUR_MS, MINUTE_MS, START_OF_2025_MS, generate_float, generate_signal, hash_index,
    round_to_hundredths, scale_row_count,
};
use crate::{Instances, Model, Point, Project, Series, View, now_ms};

const TURBINE_COUNT: usize = 24;
const WORK_ORDER_COUNT: usize = 96;
const WORK_ORDER_DURATION_MS: i64 = 5 * HOUR_MS;
const FARM_ID: &str = "power:farm";
/// The child assets of each turbine: a suffix of its id, a name and a tag.
const COMPONENTS: [(&str, &str, &str); 2] =
    [("gearbox", "Gearbox", "mechanical"), ("generator", "Generator", "electrical")];
const STATE_NAMES: [&str; 4] = ["stopped", "running", "maintenance", "fault"];
const STOPPED: f64 = 0.0;
const RUNNING: f64 = 1.0;
const MAINTENANCE: f64 = 2.0;
const FAULT: f64 = 3.0;

fn format_turbine_id(number: usize) -> String {
    format!("power:turbine-{}", number % TURBINE_COUNT)
}

fn build_model() -> Model {
    let named = |view, description| {
        View::new(view, &[("name", "text"), ("description", "text")]).with_description(description)
    };
    let reading = |view: View| {
        view.with_property("timestamp", "timestamp", "When it was read").with_property(
            "value",
            "float64",
            "The reading",
        )
    };
    let status = |view: View| view.with_property("status", "text", "active, standby or stopped");
    Model::new("power", "WindTurbine", "1")
        .with_description("An offshore wind farm and the vessels that serve it")
        .with_view(
            named("Turbine", "A wind turbine")
                .with_property("capacity", "float64:power:kilow", "Rated power")
                .with_property("asset", "direct:cdf_cdm/CogniteAsset/v1", "Its place in the asset hierarchy")
                .with_property("power_ts", "direct:cdf_cdm/CogniteTimeSeries/v1", "The power that it makes"),
        )
        .with_view(status(named("Pump", "A cooling pump")).with_property(
            "turbine",
            "direct:Turbine",
            "Where it sits",
        ))
        .with_view(status(reading(named("PumpView", "A pump's flow at an inspection"))).with_property(
            "pump",
            "direct:Pump",
            "The pump",
        ))
        .with_view(
            reading(named("Sensor", "A portable sensor and its last reading"))
                .with_property("pump", "direct:Pump", "What it measures")
                .with_property("vessel", "direct:sailboat/Vessel/1", "The vessel that carries it"),
        )
}

pub(super) fn add_wind_farm(project: Project, scale: f64) -> Project {
    let pumps = scale_row_count(120, scale, TURBINE_COUNT);
    let pump = |i: usize| format!("power:pump-{i}");
    let statuses = ["active", "active", "standby", "stopped"];
    let read_in_2025 = |batch: Instances, salt| {
        batch
            .with_dictionary(
                "timestamp",
                4_999,
                move |i| START_OF_2025_MS + DAY_MS + (hash_index(i, salt) % 500_000) as i64 * MINUTE_MS,
                |i| i,
            )
            .with_dictionary("value", 997, move |i| generate_float(0.0, 300.0, i, salt + 1), |i| i)
            .with_dictionary("pump", pumps, pump, |i| i)
    };
    let turbines = Instances::new_nodes("Turbine", TURBINE_COUNT)
        .with_external_id(|i| format!("turbine-{i}"))
        .with_field("name", |i| format!("Turbine {}", i + 1))
        .with_values("capacity", [8_000, 8_000, 11_000], |i| i)
        .with_field("asset", format_asset_id)
        .with_field("power_ts", |i| format!("{}.power", format_turbine_id(i)));
    let cooling = Instances::new_nodes("Pump", pumps)
        .with_external_id(|i| format!("pump-{i}"))
        .with_field("name", |i| format!("Cooling pump {}", i + 1))
        .with_values("status", statuses, |i| hash_index(i, 1))
        .with_field("turbine", format_turbine_id);
    let flows = Instances::new_nodes("PumpView", scale_row_count(2_000, scale, 100))
        .with_external_id(|i| format!("flow-{i}"))
        .with_constant("name", "Flow");
    let sensors = Instances::new_nodes("Sensor", scale_row_count(3_000, scale, 100))
        .with_external_id(|i| format!("sensor-{i}"))
        .with_values("name", ["Temperature", "Vibration", "Pressure"], |i| i)
        .with_dictionary("vessel", 130, |i| format!("sailboat:vessel-{i}"), |i| hash_index(i, 2));
    let project = project
        .with_model(build_model())
        .with_instances(turbines)
        .with_instances(cooling)
        .with_instances(read_in_2025(flows, 3).with_values("status", statuses, |i| hash_index(i, 5)))
        .with_instances(read_in_2025(sensors, 6));
    (0..TURBINE_COUNT)
        .flat_map(build_turbine_series)
        .chain((0..TURBINE_COUNT).map(build_state_series))
        .chain((0..TURBINE_COUNT).flat_map(build_component_series))
        .fold(add_assets(project), Project::with_series)
}

fn format_asset_id(number: usize) -> String {
    format!("power:asset-{}", number % TURBINE_COUNT)
}

fn format_component_id(turbine: usize, suffix: &str) -> String {
    format!("{}.{suffix}", format_asset_id(turbine))
}

/// Work order `index` is for the turbine `index % TURBINE_COUNT`.
fn get_work_order_start(index: usize) -> i64 {
    START_OF_2025_MS + index as i64 * 3 * DAY_MS + 7 * HOUR_MS
}

fn build_components((suffix, name, tag): (&'static str, &'static str, &'static str)) -> Instances {
    Instances::new_nodes("CogniteAsset", TURBINE_COUNT)
        .with_external_id(move |i| format!("asset-{i}.{suffix}"))
        .with_field("name", move |i| format!("{name} {}", i + 1))
        .with_constant("tags", vec![tag])
        .with_field("parent", format_asset_id)
        .with_constant("root", FARM_ID)
        .with_field("path", move |i| {
            vec![FARM_ID.to_owned(), format_asset_id(i), format_component_id(i, suffix)]
        })
}

fn add_assets(project: Project) -> Project {
    let farm = json!({"externalId": "farm", "name": "North Bank wind farm", "tags": ["site"], "root": FARM_ID, "path": [FARM_ID]});
    let assets = Instances::new_nodes("CogniteAsset", TURBINE_COUNT)
        .with_external_id(|i| format!("asset-{i}"))
        .with_field("name", |i| format!("Turbine {}", i + 1))
        .with_field("tags", |i| vec!["turbine", if i < TURBINE_COUNT / 2 { "row-a" } else { "row-b" }])
        .with_constant("parent", FARM_ID)
        .with_constant("root", FARM_ID)
        .with_field("path", |i| vec![FARM_ID.to_owned(), format_asset_id(i)]);
    let gearboxes = Instances::new_nodes("CogniteEquipment", TURBINE_COUNT)
        .with_external_id(|i| format!("gearbox-{i}"))
        .with_constant("name", "Gearbox")
        .with_field("serialNumber", |i| format!("GB-{}", 40_000 + hash_index(i, 8) % 9_000))
        .with_field("asset", format_asset_id);
    let work = Instances::new_nodes("CogniteActivity", WORK_ORDER_COUNT)
        .with_external_id(|i| format!("work-order-{i}"))
        .with_values("name", ["Oil change", "Blade inspection", "Bolt tightening"], |i| hash_index(i, 9))
        .with_field("startTime", get_work_order_start)
        .with_field("endTime", |i| get_work_order_start(i) + WORK_ORDER_DURATION_MS)
        .with_field("assets", |i| vec![format_asset_id(i)]);
    [Instances::from_rows("CogniteAsset", [farm]), assets, gearboxes, work]
        .into_iter()
        .chain(COMPONENTS.map(build_components))
        .fold(project, |project, batch| project.with_instances(batch.with_space("power")))
}

fn build_turbine_series(number: usize) -> [Series; 4] {
    let id = |name: &str| format!("{}.{name}", format_turbine_id(number));
    let measured = |name: &str, unit: &str, value: fn(f64) -> f64| {
        Series::up_to_now(&id(name), START_OF_2025_MS, 10 * MINUTE_MS, move |time| {
            round_to_hundredths(value(generate_signal(time, number)))
        })
        .with_unit(unit)
        .with_property("unit", format!("cdf_cdm_units:{unit}"))
        .with_property("tags", vec![name])
    };
    let get_status = |point: usize| match point % 500 {
        250 => Point::UNCERTAIN,
        499 => Point::BAD,
        _ => 0,
    };
    let is_windy = move |time| f64::from(u8::from(generate_signal(time, number) > 0.2));
    [
        measured("wind", "velocity:m-per-sec", |wind| 18.0 * wind),
        measured("power", "power:kilow", |wind| 8_000.0 * wind.powi(3)),
        measured("temperature", "temperature:deg_c", |wind| 35.0 + 30.0 * wind).with_statuses(get_status),
        Series::up_to_now(&id("mode"), START_OF_2025_MS, 6 * HOUR_MS, is_windy)
            .with_string_labels(&["idle", "producing"])
            .with_property("tags", vec!["mode"]),
    ]
    .map(|series| series.with_property("assets", vec![format_asset_id(number)]))
}

/// Has a point only where the state changes: during each work order, and for outages of up to 7 hours.
fn build_state_series(turbine: usize) -> Series {
    let now = now_ms();
    let work_orders = (turbine..WORK_ORDER_COUNT).step_by(TURBINE_COUNT).map(get_work_order_start);
    let maintenance = work_orders.map(|start| (start, WORK_ORDER_DURATION_MS, MAINTENANCE));
    // An outage lies between 13:00 and 06:00, so it overlaps no work order.
    let outages = (0..=(now - START_OF_2025_MS) / DAY_MS).filter_map(|day| {
        let draw =
            |salt: usize, bound: usize| hash_index(day as usize * TURBINE_COUNT + turbine, salt) % bound;
        let state = *[FAULT, STOPPED].get(draw(10, 12))?;
        let start = START_OF_2025_MS + day * DAY_MS + 13 * HOUR_MS + draw(11, 600) as i64 * MINUTE_MS;
        Some((start, (20 + draw(12, 400) as i64) * MINUTE_MS, state))
    });
    let changes = maintenance
        .chain(outages)
        .flat_map(|(start, duration, state)| [(start, state), (start + duration, RUNNING)])
        .chain([(START_OF_2025_MS, RUNNING)])
        .filter(|(time, _)| *time <= now);
    Series::from_numbers(&format!("{}.state", format_turbine_id(turbine)), changes)
        .with_state_labels(&STATE_NAMES)
        .with_property("description", "Operating state")
        .with_property("tags", vec!["state"])
        .with_property("assets", vec![format_asset_id(turbine)])
}

/// The gearbox's vibration, and the generator's energy counter, which is reset every 100 days.
fn build_component_series(turbine: usize) -> [Series; 2] {
    let build = |name: &str, component: &str, description: &str, unit: &str, value: fn(i64, usize) -> f64| {
        let id = format!("{}.{name}", format_turbine_id(turbine));
        Series::up_to_now(&id, START_OF_2025_MS, HOUR_MS, move |time| {
            round_to_hundredths(value(time, turbine))
        })
        .with_property("description", description)
        .with_property("sourceUnit", unit)
        .with_property("tags", vec![name])
        .with_property("assets", vec![format_component_id(turbine, component)])
    };
    let compute_energy = |time: i64, turbine: usize| {
        let hours =
            ((time - START_OF_2025_MS + turbine as i64 * 4 * DAY_MS) % (100 * DAY_MS) / HOUR_MS) as f64;
        1.5 * hours + 15.0 * (hours / (12.0 + turbine as f64)).sin()
    };
    [
        build("vibration", "gearbox", "Vibration velocity", "mm/s", |time, turbine| {
            1.0 + 4.0 * generate_signal(time, turbine)
        }),
        build("energy", "generator", "Energy counter", "MWh", compute_energy),
    ]
}
