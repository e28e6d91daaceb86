//! Defaults that predicates override, typed parameter columns, and buckets in local time.

use cdfsql_sim::{Options, Point, Project, Series};

use super::large_project::{MINUTE_MS, YEAR_START_MS};
use crate::support::Fixture;

/// `s:hourly` has one point for each hour of 2024, whose value is its index.
fn create_fixture() -> Fixture {
    let flagged = [(1.0, 0), (2.0, Point::UNCERTAIN), (3.0, Point::BAD)]
        .map(|(value, status)| Point::new_numeric(value as i64, value).with_status(status));
    let project = Project::new()
        .with_series(Series::new_regular("s:hourly", YEAR_START_MS, 60 * MINUTE_MS, 366 * 24, |index| {
            index as f64
        }))
        .with_series(Series::from_points("s:flagged", flagged));
    Fixture::new(project, Options::default())
}

async fn assert_results(cdf: &Fixture, cases: &[(impl AsRef<str>, &str)]) {
    for pushdown in ["on", "off"] {
        cdf.run_sql(&format!("SET pushdown = {pushdown}")).await;
        for (sql, expected) in cases {
            let sql = sql.as_ref();
            assert_eq!(cdf.query_sorted_rows(sql).await.join("|"), *expected, "pushdown {pushdown}: {sql}");
        }
    }
}

#[tokio::test]
async fn timestamp_predicate_replaces_the_default_range() {
    let call = "time_series_datapoints_udtf(instance_id => 's:hourly')";
    let interval = "(VALUES (TIMESTAMP '2024-02-01', TIMESTAMP '2024-02-02')) e(a, b)";
    let cases = [
        (format!("SELECT count(*) FROM {call} WHERE timestamp < '2024-01-02'"), "24"),
        (format!("SELECT count(*) FROM {call} WHERE date_format(timestamp, 'MM-dd') = '03-01'"), "24"),
        (
            format!(
                "SELECT count(*) FROM (SELECT to_date(timestamp) AS day FROM {call}) WHERE day = '2024-03-01'"
            ),
            "24",
        ),
        (format!("SELECT count(*) FROM {call} JOIN {interval} ON timestamp BETWEEN a AND b"), "25"),
        (format!("SELECT count(*) FROM {call} WHERE value >= 0 AND timestamp IS NOT NULL"), "0"),
        (format!("SELECT count(*) FROM {call} x JOIN {call} y USING (timestamp)"), "0"),
        (format!("SELECT count(*) FROM {call} LEFT JOIN {interval} ON timestamp BETWEEN a AND b"), "0"),
        (
            format!(
                "SELECT count(*) FROM {} WHERE timestamp < '2024-01-02'",
                call.replace(')', ", start => '2w-ago')")
            ),
            "0",
        ),
    ];
    assert_results(&create_fixture(), &cases).await;
}

#[tokio::test]
async fn status_predicate_includes_bad_and_uncertain_points() {
    let points =
        "SELECT value, status_code FROM time_series_datapoints_detailed WHERE instance_id = 's:flagged'";
    let latest =
        "SELECT value, status_code FROM time_series_latest_datapoints WHERE instance_id = 's:flagged'";
    let cases = [
        (points.to_owned(), "1.0 0"),
        (format!("{points} AND status_symbol = 'Good'"), "1.0 0"),
        (format!("{points} AND status_symbol = 'Bad'"), "3.0 2147483648"),
        (format!("{points} AND status_code > 0"), "2.0 1073741824|3.0 2147483648"),
        (format!("{points} AND status_code > 0 AND include_uncertain"), "2.0 1073741824"),
        (format!("{points} AND status_code > 0 AND NOT include_bad"), ""),
        (latest.to_owned(), "1.0 NULL"),
        (format!("{latest} AND include_status"), "1.0 0"),
        (format!("{latest} AND status_code <> 0"), "3.0 2147483648"),
    ];
    assert_results(&create_fixture(), &cases).await;
}

#[tokio::test]
async fn parameter_columns_take_timestamps_dates_and_intervals() {
    let rows = "(VALUES (TIMESTAMP '2024-01-01 02:30:00', DATE '2024-01-02', INTERVAL 90 MINUTES), \
                (TIMESTAMP '2024-01-01 05:00:00', DATE '2024-01-03', INTERVAL 1 DAY)) a(t, d, i)";
    let series = "instance_id = 's:hourly'";
    let cases = [
        (
            format!("SELECT value FROM {rows} JOIN time_series_latest_datapoints ON {series} AND before = t"),
            "2.0|4.0",
        ),
        (
            format!("SELECT value FROM time_series_latest_datapoints, {rows} WHERE {series} AND d = before"),
            "23.0|47.0",
        ),
        (
            format!(
                "SELECT count(value) FROM {rows} LEFT JOIN time_series_datapoints l ON {series} AND l.start = t AND l.end = d GROUP BY t"
            ),
            "21|43",
        ),
        (
            format!(
                "SELECT count(*) FROM {rows} JOIN time_series_aggregates ON {series} AND granularity = i AND timestamp < '2024-01-02' GROUP BY t"
            ),
            "1|16",
        ),
        (
            format!(
                "SELECT count FROM time_series_aggregates l WHERE {series} AND granularity = INTERVAL 12 HOURS AND l.end = DATE '2024-01-02'"
            ),
            "12|12",
        ),
        (
            format!(
                "SELECT value FROM time_series_latest_datapoints WHERE {series} AND before IN (DATE '2024-01-02', DATE '2024-01-03')"
            ),
            "23.0|47.0",
        ),
    ];
    assert_results(&create_fixture(), &cases).await;
}

#[tokio::test]
async fn hourly_buckets_start_at_local_midnight_all_year() {
    let cdf = create_fixture();
    cdf.run_sql("SET TIME ZONE 'Europe/Oslo'").await;
    let buckets = "FROM time_series_aggregates WHERE instance_id = 's:hourly' AND granularity = '12h'";
    let on_day =
        |day| format!("SELECT hour(timestamp), count {buckets} AND to_date(timestamp) = '2024-{day}'");
    let cases = [
        (on_day("07-01"), "0 12|12 12"),
        (on_day("03-31"), "0 11|12 12"),
        (on_day("10-27"), "0 13|12 12"),
        (format!("SELECT sum(count), count(DISTINCT hour(timestamp)) {buckets}"), "8784 2"),
    ];
    assert_results(&cdf, &cases).await;
    let (_, counters) = cdf.query_with_counters(&format!("SELECT * {buckets}")).await;
    assert!(super::count_requests(&counters) <= 4, "{counters:?}");
}

#[tokio::test]
async fn parameter_columns_take_times_in_the_postgres_dialect() {
    let cdf = create_fixture();
    cdf.run_sql("SET dialect = postgres").await;
    let events = "(VALUES (timestamptz '2024-01-01 02:30Z'), ('2024-01-02 00:30Z')) e(t)";
    let latest = "time_series_latest_datapoints l ON instance_id = 's:hourly'";
    let cases = [
        (format!("SELECT value::int FROM {events} JOIN {latest} AND l.before = e.t"), "2|24"),
        (format!("SELECT value::int FROM {events} JOIN {latest} AND e.t::date + 1 = l.before"), "23|47"),
        (
            "SELECT count(*) FROM time_series_aggregates WHERE instance_id = 's:hourly' \
             AND granularity = interval '6 hours' AND \"end\" = timestamp '2024-01-02'"
                .to_owned(),
            "4",
        ),
    ];
    assert_results(&cdf, &cases).await;
}
