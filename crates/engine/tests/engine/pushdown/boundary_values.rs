//! A small project in which every type has NULLs, ties and boundary values.

use cdfsql_sim::{Instances, Model, Point, Project, Series, View};
use fastrand::Rng;
use serde_json::{Value, json};

pub const SPACES: [&str; 3] = ["a", "b", "B-2"];
pub const TEXTS: [&str; 16] =
    ["", "a", "A", "ab", "a b", "a%", "a_", "a\\", "it's", "a:b", "b", "Z", "z", "å", "Ärger", "😀"];
pub const SERIES: [&str; 8] =
    ["a:dense", "a:sparse", "b:dense", "a:old", "a:text", "a:flagged", "b:autumn", "a:unknown"];

/// 2024-03-31 01:00 UTC, when Oslo's clocks went forward.
const DST_TRANSITION_MS: i64 = 1_711_846_800_000;
/// 2024-10-27 01:00 UTC, when they went back.
const REPEATED_HOUR_MS: i64 = 1_729_990_800_000;
const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

pub fn build_project() -> Project {
    let thing = [
        ("t", "text"),
        ("norsk", "text:nb"),
        ("e", "enum:on,off,idle"),
        ("b", "boolean"),
        ("i", "int32"),
        ("l", "int64"),
        ("big", "int64"),
        ("f", "float32"),
        ("d", "float64"),
        ("q", "float64"),
        ("ts", "timestamp"),
        ("dt", "date"),
        ("j", "json"),
        ("r", "direct:Other"),
        ("rs", "direct[]:Other"),
        ("tags", "text[]"),
        ("ints", "int64[]"),
    ];
    let other = [
        ("name", "text"),
        ("n", "int64"),
        ("parent", "direct:Other"),
        ("series", "direct"),
        ("since", "timestamp"),
    ];
    let model = Model::new("test", "Awkward", "1")
        .with_view(View::new("Thing", &thing))
        .with_view(View::new("Other", &other));
    let rng = &mut Rng::with_seed(1);
    let project = Project::new()
        .with_model(model)
        .with_instances(Instances::from_rows(
            "Thing",
            (0..160).map(|number| generate_thing_row(number, rng)).collect::<Vec<_>>(),
        ))
        .with_instances(Instances::from_rows(
            "Other",
            (0..24).map(|number| generate_other_row(number, rng)).collect::<Vec<_>>(),
        ));
    generate_series(rng).into_iter().fold(project, Project::with_series)
}

/// Returns one of `values`, or NULL with probability 1/5.
fn pick_nullable<T: Clone + Into<Value>>(values: &[T], rng: &mut Rng) -> Value {
    if rng.u32(..5) == 0 { Value::Null } else { values[rng.usize(..values.len())].clone().into() }
}

fn generate_list(item: impl Fn(&mut Rng) -> Value, rng: &mut Rng) -> Value {
    if rng.u32(..5) == 0 {
        Value::Null
    } else {
        (0..rng.u32(..4)).map(|_| item(rng)).filter(|item| !item.is_null()).collect()
    }
}

fn generate_other_id(rng: &mut Rng) -> Value {
    pick_nullable(&[format!("{}:o{}", SPACES[rng.usize(..3)], rng.u32(..13))], rng)
}

fn generate_time(rng: &mut Rng) -> Value {
    let times = [
        DST_TRANSITION_MS,
        DST_TRANSITION_MS + 1,
        DST_TRANSITION_MS - HOUR_MS,
        DST_TRANSITION_MS - 2 * HOUR_MS - 1,
        DST_TRANSITION_MS - 2 * HOUR_MS,
        DST_TRANSITION_MS + DAY_MS,
        DST_TRANSITION_MS - 2 * DAY_MS,
        0,
        -1,
    ];
    pick_nullable(&times, rng)
}

/// Sums of `q` and of datapoints are exact in any order, since all are multiples of a quarter.
fn generate_thing_row(number: usize, rng: &mut Rng) -> Value {
    json!({
        "space": SPACES[number % 3],
        "externalId": format!("{}{}", TEXTS[number % 16], number / 4),
        "createdTime": DST_TRANSITION_MS + (number as i64 % 5 - 2) * HOUR_MS,
        "lastUpdatedTime": DST_TRANSITION_MS + DAY_MS + number as i64 % 7,
        "t": pick_nullable(&TEXTS, rng),
        "norsk": pick_nullable(&TEXTS, rng),
        "e": pick_nullable(&["on", "off", "idle"], rng),
        "b": pick_nullable(&[true, false], rng),
        "i": pick_nullable(&[0, 1, 1, 2, 2, 3, -1, 7, i32::MAX, i32::MIN], rng),
        "l": pick_nullable(&[0, 1, 2, 3, -1, 1_i64 << 31, (1 << 53) + 1], rng),
        "big": pick_nullable(&[0, 2, 1 << 53, (1 << 53) + 1, i64::MAX, i64::MAX - 1, i64::MIN], rng),
        "f": pick_nullable(&[0.0, 0.1, 0.3, 1.25, -3.75, 16_777_216.0, 3e38], rng),
        "d": pick_nullable(&[0.0, 0.1, 0.3, 0.1 + 0.2, 1.0, 2.5, -3.75, 1e300, 5e-324], rng),
        "q": pick_nullable(&[0.0, 1.0, 1.25, 2.0, 2.5, 3.0, -3.75], rng),
        "ts": generate_time(rng),
        "dt": pick_nullable(&["2024-03-30", "2024-03-31", "2024-04-02", "1969-12-31", "2025-01-01"], rng),
        "j": pick_nullable(&[json!({"k": 1}), json!({})], rng),
        "r": generate_other_id(rng),
        "rs": generate_list(generate_other_id, rng),
        "tags": generate_list(|rng| pick_nullable(&TEXTS[..6], rng), rng),
        "ints": generate_list(|rng| rng.u32(..4).into(), rng),
    })
}

fn generate_other_row(number: usize, rng: &mut Rng) -> Value {
    json!({
        "space": SPACES[number % 2],
        "externalId": format!("o{}", number / 2),
        "name": pick_nullable(&TEXTS[..8], rng),
        "n": pick_nullable(&[0, 1, 2, 3, 7, 1_i64 << 40], rng),
        "parent": generate_other_id(rng),
        "series": pick_nullable(&SERIES, rng),
        "since": generate_time(rng),
    })
}

fn generate_series(rng: &mut Rng) -> Vec<Series> {
    let mut around = |centre: i64, radius: i64, count: usize| -> Vec<(i64, f64)> {
        let edges = [-2 * HOUR_MS - 1, -2 * HOUR_MS, -HOUR_MS, -1, 0, 1].map(|offset| centre + offset);
        let times: std::collections::BTreeSet<_> =
            (0..count).map(|_| centre + rng.i64(-radius..radius)).chain(edges).collect();
        times.into_iter().map(|time| (time, f64::from(rng.i32(-8..40)) / 4.0)).collect()
    };
    let statuses = [0, 0, Point::UNCERTAIN, Point::BAD];
    vec![
        Series::from_numbers("a:dense", around(DST_TRANSITION_MS, 3 * DAY_MS, 150)),
        Series::from_numbers("b:dense", around(DST_TRANSITION_MS, 3 * HOUR_MS, 80)).with_step_interpolation(),
        Series::from_numbers("a:sparse", around(DST_TRANSITION_MS, 400 * DAY_MS, 40)),
        Series::from_numbers("a:old", around(0, 2 * DAY_MS, 30)),
        Series::from_points(
            "a:text",
            around(DST_TRANSITION_MS, DAY_MS, 20)
                .into_iter()
                .map(|(time, value)| Point::new_string(time, &value.to_string())),
        ),
        Series::from_points(
            "a:flagged",
            around(DST_TRANSITION_MS, DAY_MS, 40)
                .into_iter()
                .zip(statuses.iter().cycle())
                .map(|((time, value), status)| Point::new_numeric(time, value).with_status(*status)),
        ),
        Series::from_numbers("b:autumn", around(REPEATED_HOUR_MS, 5 * HOUR_MS, 60)),
    ]
}
