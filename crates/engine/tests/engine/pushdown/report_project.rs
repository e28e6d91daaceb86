//! Sensors and events around both of Oslo's clock changes in 2025, small enough to read without pushdown.

use cdfsql_sim::{Counters, Instances, Model, Options, Point, Project, Series, View};

use super::large_project::MINUTE_MS;
use crate::support::Fixture;

pub const HOUR_MS: i64 = 60 * MINUTE_MS;
/// 2025-02-27 00:00 UTC.
pub const SPRING_START_MS: i64 = 1_740_614_400_000;
/// 2025-10-24 00:00 UTC.
const AUTUMN_START_MS: i64 = 1_761_264_000_000;
pub const DAY_COUNT: u64 = 35;
pub const POINTS_PER_DAY: u64 = 144;
pub const EVENT_COUNT: u64 = 3_000;

pub const FLOW: &str = "FROM time_series_datapoints WHERE instance_id = 's:flow'";
pub const BOTH: &str = "FROM time_series_datapoints WHERE instance_id IN ('s:flow', 's:heat')";

/// Event `n` starts every 15 minutes from February 28, lasts 30 minutes, and alternates between `flow` and `heat`.
/// `flow` is below 60 but for 8 points.
fn build_project() -> Project {
    let properties =
        [("n", "int64"), ("series", "direct"), ("startTime", "timestamp"), ("endTime", "timestamp")];
    let get_start = |n: usize| SPRING_START_MS + 24 * HOUR_MS + n as i64 * 15 * MINUTE_MS;
    let events = Instances::new_nodes("Event", EVENT_COUNT as usize)
        .with_external_id(|n| format!("e{n}"))
        .with_field("n", |n| n)
        .with_values("series", ["s:flow", "s:heat"], |n| n)
        .with_field("startTime", get_start)
        .with_field("endTime", move |n| get_start(n) + 30 * MINUTE_MS);
    let create_series = |id, get_value: fn(usize) -> f64| {
        Series::new_regular(
            id,
            SPRING_START_MS,
            10 * MINUTE_MS,
            (DAY_COUNT * POINTS_PER_DAY) as usize,
            get_value,
        )
    };
    let burst = (0..300).map(|index| index * 1_000).chain([100, 300, 301].map(|hours| hours * HOUR_MS));
    let flagged = (0..200).map(|index| match SPRING_START_MS + index * HOUR_MS {
        time if index % 50 == 49 => Point::new_missing(time).with_status(Point::BAD),
        time if index == 70 => Point::new_numeric(time, 99.0).with_status(Point::BAD),
        time => Point::new_numeric(time, 1.0),
    });
    let series = [
        create_series("s:flow", |index| if index % 630 == 300 { 70.0 } else { (index % 233) as f64 / 4.0 }),
        create_series("s:heat", |index| (index % 97) as f64 - 20.0).with_unit("temperature:deg_c"),
        create_series("s:mode", |index| f64::from(index % 1_000 == 0)).with_state_labels(&["off", "on"]),
        create_series("s:note", |index| (index % 2) as f64).with_string_labels(&["a", "b"]),
        Series::new_regular("s:autumn", AUTUMN_START_MS, 10 * MINUTE_MS, 720, |index| index as f64),
        Series::new_regular("s:dense", SPRING_START_MS, 1_000, 3_000_000, |index| index as f64),
        Series::from_numbers("s:burst", burst.map(|offset| (SPRING_START_MS + offset, offset as f64))),
        Series::from_points("s:flagged", flagged),
    ];
    let model = Model::new("s", "Reports", "1").with_view(View::new("Event", &properties));
    series.into_iter().fold(Project::new().with_model(model).with_instances(events), Project::with_series)
}

pub fn create_report_fixture() -> Fixture {
    Fixture::new(build_project(), Options::default())
}

impl Fixture {
    /// Asserts that `sql` has rows, and the same ones without pushdown. Returns what it used with pushdown.
    pub(super) async fn compare_with_pushdown_off(&self, sql: &str) -> Counters {
        self.run_sql("SET pushdown = off").await;
        let expected = self.query_sorted_rows(sql).await;
        self.run_sql("SET pushdown = on").await;
        let (mut rows, counters) = self.query_with_counters(sql).await;
        rows.sort();
        assert_eq!(rows, expected, "{sql}");
        assert!(!rows.is_empty(), "{sql}");
        counters
    }

    /// Asserts that `sql` fetches at most `max_points` raw points, and has the same rows without pushdown.
    pub(crate) async fn assert_points_fetched(&self, sql: &str, max_points: u64) {
        let counters = self.compare_with_pushdown_off(sql).await;
        assert!(
            counters.datapoints <= max_points,
            "{sql}\nexpected at most {max_points} points: {counters:?}"
        );
    }
}
