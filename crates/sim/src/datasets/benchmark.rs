//! The benchmark's project. Its shape is configurable, to measure on data that the engine was not tuned to.

use std::str::FromStr;

use serde_json::json;

use super::{DAY_MS, MINUTE_MS, START_OF_2025_MS, generate_float, generate_uuid, hash_index};
use crate::settings::{
    build_invalid_value_error, build_unknown_setting_error, parse_count, parse_settings, parse_switch,
};
use crate::{Error, Instances, Model, Project, Result, Series, View};

const SENSOR_COUNT: usize = 10_000;
/// One sensor in this many is watched, and has a series.
const SENSORS_PER_SERIES: usize = 10;
/// The fields that the workloads filter on, and that readers split by.
const INDEXED_FIELDS: [&str; 6] = ["space", "externalId", "site", "status", "batch", "role"];
const PROPERTIES: [(&str, &str); 17] = [
    ("name", "text"),
    ("description", "text"),
    ("site", "text"),
    ("status", "text"),
    ("batch", "text"),
    ("manufacturer", "text"),
    ("serial", "int64"),
    ("cycles", "int32"),
    ("pressure", "float64"),
    ("temperature", "float64"),
    ("flow", "float64"),
    ("efficiency", "float32"),
    ("critical", "boolean"),
    ("installed", "timestamp"),
    ("serviced", "timestamp"),
    ("tags", "text[]"),
    ("parent", "direct:Equipment"),
];

/// The distribution of external ids in the benchmark project.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdStyle {
    Sequential,
    /// Nearly all ids share a long prefix.
    Skewed,
    NonAscii,
    Uuid,
}

/// The size and distribution of the benchmark project's data.
#[derive(Clone, Debug)]
pub struct BenchmarkShape {
    pub rows: usize,
    /// The first holds 70% of the rows.
    pub spaces: usize,
    pub ids: IdStyle,
    /// Serves the rows as they were created, so that a first page is a poor sample of the ids.
    pub creation_order: bool,
    pub properties: usize,
    /// In each of the five long series.
    pub points: usize,
    /// The long series have 1% of their points in 299 days, and the rest in one burst.
    pub sparse: bool,
    /// The number of classic events.
    pub events: usize,
    /// The rows of the RAW table `staging.readings`.
    pub raw_rows: usize,
}

impl Default for BenchmarkShape {
    fn default() -> Self {
        Self {
            rows: 200_000,
            spaces: 4,
            ids: IdStyle::Sequential,
            creation_order: false,
            properties: PROPERTIES.len(),
            points: 2_000_000,
            sparse: false,
            events: 0,
            raw_rows: 0,
        }
    }
}

impl FromStr for BenchmarkShape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut shape = Self::default();
        for (key, value) in parse_settings(text) {
            match (key.as_str(), value) {
                ("rows", _) => shape.rows = parse_count(&key, value)?.max(1),
                ("spaces", _) => shape.spaces = parse_count(&key, value)?.max(1),
                ("properties", _) => shape.properties = parse_count(&key, value)?,
                ("points", _) => shape.points = parse_count(&key, value)?,
                ("raw_rows", _) => shape.raw_rows = parse_count(&key, value)?,
                ("events", _) => shape.events = parse_count(&key, value)?,
                ("creation_order", _) => shape.creation_order = parse_switch(&key, value)?,
                ("sparse", _) => shape.sparse = parse_switch(&key, value)?,
                ("ids", "sequential") => shape.ids = IdStyle::Sequential,
                ("ids", "skewed") => shape.ids = IdStyle::Skewed,
                ("ids", "non_ascii") => shape.ids = IdStyle::NonAscii,
                ("ids", "uuid") => shape.ids = IdStyle::Uuid,
                ("ids", _) => {
                    return Err(build_invalid_value_error(
                        &key,
                        value,
                        "sequential, skewed, non_ascii or uuid",
                    ));
                }
                _ => {
                    return Err(build_unknown_setting_error(
                        &key,
                        &[
                            "rows",
                            "spaces",
                            "ids",
                            "creation_order",
                            "properties",
                            "points",
                            "sparse",
                            "raw_rows",
                            "events",
                        ],
                    ));
                }
            }
        }
        Ok(shape)
    }
}

impl IdStyle {
    fn format_id(self, number: usize) -> String {
        match self {
            Self::Sequential => format!("equipment-{number}"),
            Self::Skewed if number.is_multiple_of(50) => {
                format!("{}{number}", (b'A' + (number % 26) as u8) as char)
            }
            Self::Skewed => format!(
                "urn:plant:north:line-7:unit:{:09}",
                number * number % 999_999_937 * 1_000_000 + number
            ),
            Self::NonAscii => format!(
                "{}-{number}",
                ["pumpe-æøå", "насос", "ポンプ", "Ölkühler", "🔧"][hash_index(number, 1) % 5]
            ),
            Self::Uuid => generate_uuid(number),
        }
    }
}

pub(super) fn build_project(shape: &BenchmarkShape) -> Project {
    let BenchmarkShape { rows, spaces, ids, points, sparse, .. } = *shape;
    let extra: Vec<_> =
        (PROPERTIES.len()..shape.properties).map(|number| format!("reading_{number}")).collect();
    let view = extra.iter().fold(View::new("Equipment", &PROPERTIES).with_index("pressure"), |view, name| {
        view.with_property(name, "float64", "")
    });
    let sensor = View::new(
        "Sensor",
        &[("name", "text"), ("role", "text"), ("equipment", "direct:Equipment"), ("series", "direct")],
    );
    let get_space_index =
        move |i: usize| if spaces == 1 || i % 10 < 7 { 0 } else { 1 + hash_index(i, 4) % (spaces - 1) };
    let format_instance_id = move |i: usize| format!("site_{}:{}", get_space_index(i), ids.format_id(i));
    let equipment = Instances::new_nodes("Equipment", rows)
        .with_dictionary("space", spaces, |number| format!("site_{number}"), get_space_index)
        .with_external_id(move |i| ids.format_id(i))
        .with_dictionary("name", 50_021, |i| format!("Unit {i}"), |i| i)
        .with_dictionary(
            "description",
            1_009,
            |i| format!("Centrifugal pump in cooling loop {i}, overhauled"),
            |i| i,
        )
        .with_dictionary("site", 100, |i| format!("site-{i}"), |i| i)
        .with_values("status", ["running", "standby", "stopped", "service", "retired"], |i| hash_index(i, 5))
        .with_dictionary("batch", 2_500, |i| format!("batch-{i:04}"), |i| i)
        .with_dictionary("manufacturer", 40, |i| format!("Works {i}"), |i| hash_index(i, 6))
        .with_field("serial", |i| i)
        .with_dictionary("cycles", 9_973, |i| hash_index(i, 7) % 100_000, |i| i)
        .with_field("pressure", |i| hash_index(i, 8) as f64 / 1e7)
        .with_dictionary("temperature", 9_967, |i| generate_float(-20.0, 120.0, i, 9), |i| i)
        .with_dictionary("flow", 9_949, |i| (i % 10 != 0).then(|| generate_float(0.0, 500.0, i, 10)), |i| i)
        .with_dictionary("efficiency", 997, |i| generate_float(0.5, 1.0, i, 11), |i| i)
        .with_values("critical", [true, false, false], |i| hash_index(i, 12))
        .with_dictionary(
            "installed",
            9_941,
            |i| START_OF_2025_MS - (hash_index(i, 13) % 4_000) as i64 * DAY_MS,
            |i| i,
        )
        .with_dictionary(
            "serviced",
            9_931,
            |i| START_OF_2025_MS + (hash_index(i, 14) % 500_000) as i64 * MINUTE_MS,
            |i| i,
        )
        .with_values("tags", [json!(["pump", "cooling"]), json!(["valve"]), json!([])], |i| hash_index(i, 15))
        .with_dictionary("parent", rows.min(1_000), format_instance_id, |i| i / 200);
    let equipment = extra.iter().enumerate().fold(equipment, |batch, (salt, name)| {
        batch.with_dictionary(name, 997, move |i| generate_float(0.0, 1e3, i, salt), |i| i)
    });
    let sensors = Instances::new_nodes("Sensor", SENSOR_COUNT)
        .with_space("site_0")
        .with_field("name", |i| format!("Sensor {i}"))
        .with_field("role", |i| if i % SENSORS_PER_SERIES == 0 { "watched" } else { "spare" })
        .with_field("equipment", move |i| format_instance_id(i / SENSORS_PER_SERIES * 197 % rows))
        .with_field("series", |i| format!("site_0:short-{}", i / SENSORS_PER_SERIES));
    let value = |point: usize| (point % 1_000) as f64 / 4.0;
    let short = (0..SENSOR_COUNT / SENSORS_PER_SERIES).map(|number| {
        Series::new_regular(&format!("site_0:short-{number}"), START_OF_2025_MS, MINUTE_MS, 500, value)
    });
    let long = (0..5).map(|number| {
        let id = format!("site_0:long-{number}");
        if sparse {
            let (early, burst) = (points / 100, START_OF_2025_MS + 300 * DAY_MS);
            let time = |point: usize| {
                if point < early {
                    START_OF_2025_MS + point as i64 * (299 * DAY_MS / early as i64)
                } else {
                    burst + point as i64 * 10
                }
            };
            Series::from_numbers(&id, (0..points).map(|point| (time(point), value(point))))
        } else {
            Series::new_regular(&id, START_OF_2025_MS, 1_000, points, value)
        }
    });
    let project = Project::new()
        .with_model(Model::new("bench", "Plant", "1").with_view(view).with_view(sensor))
        .with_instances(if shape.creation_order { equipment.in_creation_order() } else { equipment })
        .with_instances(sensors);
    // Build the columns now, so that no measured request includes data generation.
    for (key, column) in project.tables.iter().flat_map(|table| &table.columns) {
        column.get_fragments(false);
        if key.rsplit('/').next().is_some_and(|name| INDEXED_FIELDS.contains(&name)) {
            column.build_index();
        }
    }
    short.chain(long).chain(build_analysis_series(points)).fold(project, Project::with_series)
}

/// 100 sensors whose points are about a minute apart and not aligned, and a series with rare excursions above 300.
fn build_analysis_series(points: usize) -> impl Iterator<Item = Series> {
    let sensors = (0..100).map(move |number: i64| {
        let (start, step) = (START_OF_2025_MS + number * 500, MINUTE_MS + number * 10);
        Series::new_regular(&format!("site_0:sensor-{number}"), start, step, points / 50, move |point| {
            generate_float(0.0, 100.0, point, number as usize)
        })
    });
    let pressure = Series::new_regular("site_0:pressure", START_OF_2025_MS, 1_000, points, |point| {
        if (5_000..5_008).contains(&(point % 250_000)) { 400.0 } else { (point % 1_000) as f64 / 4.0 }
    });
    sensors.chain([pressure])
}
