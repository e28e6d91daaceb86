//! `time_series_resample`, `time_series_summary` and `time_series_states`.

use cdfsql_engine::ErrorKind;
use cdfsql_sim::{Behaviour, Options, Point, Project, Series};

use crate::support::Fixture;

const MINUTE_MS: i64 = 60_000;
/// 2025-01-01 00:00 UTC.
const START_MS: i64 = 1_735_689_600_000;

fn build_series(id: &str, points: &[(i64, f64)]) -> Series {
    Series::from_numbers(id, points.iter().map(|(minute, value)| (START_MS + minute * MINUTE_MS, *value)))
}

pub(super) fn build_project() -> Project {
    let get_time = |minute: i64| START_MS + minute * MINUTE_MS;
    let ramp = [(-10, 0.0), (10, 20.0), (20, 40.0), (60, 0.0)];
    let counter = [(0, 100.0), (10, 130.0), (20, 20.0), (30, 45.0)];
    let modes = [(-60, "on"), (10, "on"), (15, "off"), (40, "on")];
    let flagged = [
        Point::new_numeric(get_time(0), 0.0),
        Point::new_missing(get_time(10)),
        Point::new_numeric(get_time(20), 20.0),
        Point::new_numeric(get_time(30), 30.0),
    ];
    let build_dense = |id| Series::new_regular(id, START_MS - 500, 1_000, 5_000_000, |index| index as f64);
    let burst = (0..2_000).chain((1..3_000).map(|hour| hour * 60 * MINUTE_MS)).map(|ms| (START_MS + ms, 1.0));
    [
        build_series("s:linear", &ramp).with_unit("temperature:deg_c"),
        build_series("s:step", &ramp).with_step_interpolation(),
        build_series("s:counter", &counter),
        build_series("s:step_counter", &counter).with_step_interpolation(),
        build_series("s:state", &[(-5, 1.0), (20, 0.0)]).with_state_labels(&["stopped", "running"]),
        build_series("s:single", &[(10, 7.0)]),
        build_series("s:empty", &[]),
        Series::from_points("s:text", modes.map(|(minute, mode)| Point::new_string(get_time(minute), mode))),
        Series::from_points("s:flagged", flagged),
        Series::from_numbers("s:old", [(-3_000, 0.0), (1_000, 4.0)]),
        Series::from_numbers("s:burst", burst),
        build_dense("s:dense"),
        build_dense("s:dense_step").with_step_interpolation(),
    ]
    .into_iter()
    .fold(Project::new(), Project::with_series)
}

fn create_fixture() -> Fixture {
    Fixture::new(build_project(), Options::default())
}

/// Formats the id and the first `minutes` of 2025 as arguments.
fn format_range(id: &str, minutes: i64) -> String {
    format!("'s:{id}', '2025-01-01', {}", START_MS + minutes * MINUTE_MS)
}

/// Checks each statement in both dialects, under both behaviours of the simulator.
async fn assert_results(cases: &[(String, &str)]) {
    for (dialect, behaviour) in
        [("databricks", Behaviour::default()), ("postgres", Behaviour::with_opposite_defaults())]
    {
        let cdf = Fixture::new(build_project(), Options { behaviour, ..Options::default() });
        cdf.session.set_setting("dialect", dialect).unwrap();
        for (sql, expected) in cases {
            assert_eq!(cdf.query_rows(sql).await.join("|"), *expected, "{dialect}: {sql}");
        }
    }
}

#[tokio::test]
async fn resample_follows_the_series_type_and_reads_the_edges() {
    let resample = |id: &str, minutes: i64, options: &str| {
        format!("SELECT value FROM time_series_resample({}, {options})", format_range(id, minutes))
    };
    assert_results(&[
        (resample("linear", 90, "'15m'"), "10.0|30.0|30.0|15.0|0.0|NULL"),
        (resample("linear", 31, "INTERVAL '15 minutes'"), "10.0|30.0|30.0"),
        (resample("step", 90, "'15m'"), "0.0|20.0|40.0|40.0|0.0|0.0"),
        (resample("linear", 45, "'15m', 'step'"), "0.0|20.0|40.0"),
        (resample("step", 45, "'15m', method => 'LINEAR'"), "10.0|30.0|30.0"),
        (resample("linear", 61, "'15m', max_gap => '20m'"), "10.0|30.0|NULL|NULL|0.0"),
        (resample("step", 61, "'15m', max_gap => '10m'"), "0.0|20.0|40.0|NULL|0.0"),
        (resample("linear", 1, "'150m', target_unit => 'temperature:deg_f'").replace("value", "round(value)"), "50.0"),
        (resample("single", 30, "'10m'"), "NULL|7.0|NULL"),
        (resample("empty", 20, "'10m'"), "NULL|NULL"),
        (resample("unknown", 20, "'10m'"), ""),
        (resample("linear", 0, "'10m'"), ""),
        (resample("linear", 20, "NULL"), ""),
        (resample("flagged", 30, "'5m'"), "0.0|5.0|10.0|15.0|20.0|25.0"),
        (resample("flagged", 30, "'5m', include_bad => true"), "0.0|NULL|NULL|NULL|20.0|25.0"),
        (resample("text", 60, "'20m', 'linear'").replace("value", "value, string_value"), "NULL on|NULL off|NULL on"),
        (resample("state", 40, "'20m'").replace("value", "value, string_value"), "1.0 running|0.0 stopped"),
        (
            "SELECT value FROM time_series_resample('s:old', '1969-12-31 23:59:58', '1970-01-01 00:00:01', '1s')".into(),
            "1.0|2.0|3.0",
        ),
    ])
    .await;
}

#[tokio::test]
async fn summary_integrates_the_curve_up_to_the_edges() {
    let summarize = |id: &str, minutes: i64, options: &str| {
        format!(
            "SELECT count, min, max, start_value, end_value, integral, average, increase, coverage \
             FROM time_series_summary({}{options})",
            format_range(id, minutes)
        )
    };
    let get_increase = |id: &str, options: &str| {
        format!("SELECT increase FROM time_series_summary({}{options})", format_range(id, 30))
    };
    assert_results(&[
        (summarize("linear", 20, ""), "1 20.0 20.0 10.0 40.0 27000.0 22.5 30.0 1.0"),
        (summarize("step", 20, ""), "1 20.0 20.0 0.0 40.0 12000.0 10.0 40.0 1.0"),
        (summarize("linear", 80, ""), "3 0.0 40.0 10.0 NULL 75000.0 20.833333333333332 30.0 0.75"),
        (
            summarize("linear", 15, ", '10m'"),
            "0 NULL NULL 10.0 20.0 9000.0 15.0 10.0 1.0|1 20.0 20.0 20.0 30.0 7500.0 25.0 10.0 1.0",
        ),
        (summarize("linear", 0, ""), "0 NULL NULL 10.0 10.0 NULL NULL NULL NULL"),
        (summarize("single", 20, ""), "1 7.0 7.0 NULL NULL NULL NULL NULL 0.0"),
        (summarize("empty", 20, ""), "0 NULL NULL NULL NULL NULL NULL NULL 0.0"),
        (summarize("text", 20, ""), "2 NULL NULL NULL NULL NULL NULL NULL 1.0"),
        (summarize("flagged", 40, ", include_bad => true"), "4 0.0 30.0 0.0 NULL 15000.0 25.0 10.0 0.25"),
        (summarize("unknown", 20, ""), ""),
        (get_increase("counter", ""), "75.0"),
        (get_increase("counter", ", '15m'"), "40.0|35.0"),
        (get_increase("step_counter", ", '15m'"), "30.0|45.0"),
    ])
    .await;
}

#[tokio::test]
async fn states_are_clipped_and_start_with_the_state_before_the_range() {
    let list_states = |id: &str, minutes: i64, options: &str| {
        format!(
            "SELECT duration_seconds / 60, value, string_value FROM time_series_states({}{options})",
            format_range(id, minutes)
        )
    };
    assert_results(&[
        (list_states("text", 60, ""), "15.0 NULL on|25.0 NULL off|20.0 NULL on"),
        (list_states("text", 15, ""), "15.0 NULL on"),
        (list_states("state", 30, ""), "20.0 1.0 running|10.0 0.0 stopped"),
        (list_states("linear", 90, ""), "10.0 0.0 NULL|10.0 20.0 NULL|40.0 40.0 NULL"),
        (list_states("flagged", 25, ", include_bad => true"), "10.0 0.0 NULL|5.0 20.0 NULL"),
        (list_states("single", 60, ""), ""),
        (list_states("empty", 60, ""), ""),
    ])
    .await;
}

#[tokio::test]
async fn days_and_months_follow_the_session_time_zone() {
    let cdf = create_fixture();
    cdf.session.set_setting("timezone", "Europe/Oslo").unwrap();
    for (arguments, expected_hours) in [
        ("'2025-03-29', '2025-04-01', '1d'", "24 23 24"),
        ("'2025-03-29', '2025-04-01', INTERVAL 1 DAY", "24 23 24"),
        ("'2025-03-29', '2025-04-01', '24h'", "24 24 23"),
        ("'2025-01-31', '2025-04-30', '1mo'", "672 743 720"),
        ("'2025-01-31', '2025-04-30', INTERVAL 1 MONTH", "672 743 720"),
    ] {
        let sql = format!(
            "SELECT (unix_timestamp(end_time) - unix_timestamp(start_time)) DIV 3600 \
             FROM time_series_summary('s:step', {arguments})"
        );
        assert_eq!(cdf.query_rows(&sql).await.join(" "), expected_hours, "{arguments}");
    }
}

#[tokio::test]
async fn lateral_calls_share_requests() {
    let cdf = create_fixture();
    let sql = format!(
        "SELECT count(*), sum(s.count), count(DISTINCT s.start_value)
         FROM (SELECT timestamp_millis({START_MS} + id * 60000) AS t FROM range(1000)) e,
           LATERAL time_series_summary('s:dense', e.t, e.t + INTERVAL 10 SECONDS) s"
    );
    let (rows, counters) = cdf.query_with_counters(&sql).await;
    assert_eq!(rows, ["1000 10000 1000"]);
    assert_eq!(
        (counters.latest_requests, counters.datapoint_requests, counters.datapoints),
        (10, 20, 12_000)
    );

    let sql = "SELECT v.id, s.value FROM VALUES ('s:step', 30), ('s:step', 30), ('s:linear', NULL), (NULL, 5) v(id, n)
        LEFT JOIN LATERAL time_series_resample(v.id, TIMESTAMP '2025-01-01' + n * INTERVAL 1 MINUTE, '2025-01-02', '1d') s";
    assert_eq!(
        cdf.query_sorted_rows(sql).await,
        ["NULL NULL", "s:linear NULL", "s:step 40.0", "s:step 40.0"]
    );
}

#[tokio::test]
async fn dense_series_are_looked_up_with_the_same_result() {
    let cdf = create_fixture();
    for (source, max_points) in [
        ("value FROM time_series_resample('s:dense', '2025-01-01', '2025-01-05', '1h')", 1_200),
        (
            "value FROM time_series_resample('s:dense_step', '2025-01-01', '2025-01-05', '1h', max_gap => '1s')",
            1_100,
        ),
        (
            "start_value, end_value FROM time_series_summary('s:dense', '2025-01-01', '2025-01-04 12:00', '1d')",
            1_020,
        ),
        ("end_value FROM time_series_summary('s:dense_step', '2025-01-01', '2025-01-02 00:00:00.5')", 1_010),
    ] {
        cdf.run_sql("SET pushdown = on").await;
        let (rows, counters) = cdf.query_with_counters(&format!("SELECT {source}")).await;
        assert!(counters.datapoints <= max_points, "{source}: {}", counters.datapoints);
        cdf.run_sql("SET pushdown = off").await;
        let (expected, counters) = cdf.query_with_counters(&format!("SELECT {source}")).await;
        assert!(counters.datapoints > 80_000 && !expected.iter().any(|row| row.contains("NULL")), "{source}");
        assert_eq!(rows, expected, "{source}");
    }
}

#[tokio::test]
async fn density_is_measured_again_after_each_run_of_lookups() {
    let cdf = create_fixture();
    let sql = "SELECT count(*), sum(value) FROM time_series_resample('s:dense_step', '2025-01-01', '2025-02-01', '20m')";
    let (rows, counters) = cdf.query_with_counters(sql).await;
    assert_eq!(rows, [format!("2232 {:.1}", 1_200.0 * 2_232.0 * 2_231.0 / 2.0)]);
    assert!(counters.datapoints < 70_000, "{}", counters.datapoints);

    let sql = "SELECT count(value) FROM time_series_resample('s:burst', '2025-01-01', '2025-04-01', '1d')";
    assert_eq!(cdf.query_rows(sql).await, ["90"]);
}

#[tokio::test]
async fn limit_stops_a_large_grid() {
    let cdf = create_fixture();
    let sql = "SELECT value FROM time_series_resample('s:dense', '2025-01-01', '2025-02-01', '1s') LIMIT 2";
    let (rows, counters) = cdf.query_with_counters(sql).await;
    assert_eq!(rows, ["0.5", "1.5"]);
    assert!(counters.datapoints < 1_000, "{}", counters.datapoints);
}

#[tokio::test]
async fn reused_reads_still_omit_an_unknown_series() {
    let cdf = create_fixture();
    cdf.run_sql("SET max_staleness = '5m'").await;
    let sql = "SELECT id, count FROM VALUES ('s:empty'), ('s:unknown') v(id), \
        LATERAL time_series_summary(id, '2025-01-01', '2025-01-02')";
    assert_eq!(cdf.query_rows(sql).await, ["s:empty 0"]);
    let (rows, counters) = cdf.query_with_counters(sql).await;
    assert_eq!((rows, super::count_requests(&counters)), (vec!["s:empty 0".to_owned()], 0));
}

#[tokio::test]
async fn bad_arguments_are_named_before_any_request() {
    let cdf = create_fixture();
    let day = "'s:linear', '2025-01-01', '2025-01-02'";
    for (call, expected) in [
        (
            "states('s:linear', '2025-01-02', '2025-01-01')".to_owned(),
            "time_series_states: end: expected a time that is not before start",
        ),
        ("states('s:linear', '2025-01-01')".to_owned(), "its argument end"),
        ("states('s:linear', '', 'now')".to_owned(), "its argument start"),
        ("states(start => 0, end => 'now')".to_owned(), "needs instance_id"),
        ("states('linear', 0, 'now')".to_owned(), "instance_id: 'linear' is not an instance id"),
        (
            "states('s:linear', '999999999w-ago', 'now')".to_owned(),
            "start: expected a time in the years 1 to 9999",
        ),
        (format!("resample({day})"), "its argument granularity"),
        (format!("resample({day}, '0m')"), "granularity: expected a positive duration"),
        (format!("resample({day}, INTERVAL 0 SECONDS)"), "granularity: expected a positive duration"),
        (format!("summary({day}, INTERVAL -1 HOUR)"), "granularity: expected a positive duration"),
        (format!("summary({day}, 5)"), "granularity: expected a positive duration"),
        (format!("summary({day}, '1M')"), "granularity: expected a positive duration"),
        (format!("resample({day}, '1ms')"), "granularity: the grid from start to end has 86400000 rows"),
        (format!("resample({day}, '1h', 'cubic')"), "method: expected 'step' or 'linear', got 'cubic'"),
        (format!("resample({day}, '1h', max_gap => '1mo')"), "max_gap: expected a duration"),
    ] {
        cdf.simulator.reset_history();
        cdf.assert_error(&format!("SELECT * FROM time_series_{call}"), ErrorKind::InvalidArgument, expected)
            .await;
        assert_eq!(super::count_requests(&cdf.simulator.get_counters()), 0, "{call}");
    }
    let sql =
        "SELECT * FROM VALUES ('2024-01-01') v(t), LATERAL time_series_states('s:step', '2025-01-01', t)";
    assert!(cdf.expect_error_message(sql).await.contains("end: expected a time that is not before start"));
}

#[tokio::test]
async fn stored_functions_expose_only_their_own_series() {
    let cdf = create_fixture();
    cdf.run_sql(
        "CREATE SCHEMA reports; CREATE USER analyst;
         CREATE FUNCTION reports.levels(since TIMESTAMP) RETURNS TABLE
           RETURN SELECT * FROM time_series_resample('s:step', since, since + INTERVAL 30 MINUTES, '15m') WHERE value < 40;
         GRANT USE CATALOG ON CATALOG main TO analyst; GRANT USE SCHEMA, EXECUTE ON SCHEMA reports TO analyst",
    )
    .await;
    let analyst = cdf.as_user("analyst");
    let sql = "SELECT value FROM reports.levels(TIMESTAMP '2025-01-01 00:15:00') WHERE 1 / (value - 40) < 0";
    assert_eq!(analyst.query_rows(sql).await, ["20.0"]);
    let sql = "SELECT l.value FROM VALUES (TIMESTAMP '2025-01-01'), (TIMESTAMP '2025-01-01 00:10:00') v(t), \
        LATERAL reports.levels(v.t) l";
    assert_eq!(analyst.query_sorted_rows(sql).await, ["0.0", "20.0", "20.0"]);

    let direct =
        format!("SELECT count FROM main.cdf_models.time_series_summary({})", format_range("step", 20));
    assert!(analyst.try_query_rows(&direct).await.is_err());
    cdf.run_sql("GRANT USE SCHEMA ON SCHEMA cdf_models TO analyst").await;
    assert!(analyst.try_query_rows(&direct).await.is_err());
    cdf.run_sql("GRANT EXECUTE ON FUNCTION cdf_models.time_series_summary TO analyst").await;
    assert_eq!(analyst.query_rows(&direct).await, ["1"]);
}
