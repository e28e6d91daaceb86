//! Filters that stand for ranges of time, and filters on `value`.

use std::time::{Duration, UNIX_EPOCH};

use cdfsql_sim::{Options, Project, Series};

use super::large_project::MINUTE_MS;
use super::report_project::{BOTH, FLOW, HOUR_MS, create_report_fixture};
use crate::support::Fixture;

const SERIES: &str = "instance_id IN ('s:flow', 's:autumn')";
const OSLO_TIME: &str = "timestamp AT TIME ZONE 'Europe/Oslo'";

fn list_range_predicates() -> Vec<String> {
    let predicates = [
        "# >= '2025-03-02 06:00' AND # < '2025-03-02 14:00'",
        "# BETWEEN '2025-03-30 01:30' AND '2025-03-30 03:30'",
        // The repeated hour makes this two ranges.
        "# >= '2025-10-26 02:30' AND # < '2025-10-26 02:50'",
        "to_date(#) = '2025-10-26'",
        "year(timestamp) = 2025 AND month(timestamp) = 2",
        "year(#) = 2025 AND month(#) = 3 AND day(#) IN (1, 30) AND hour(#) < 6",
        "(year(timestamp) = 2025 AND quarter(timestamp) = 4) OR (year(timestamp) = 2024 AND month(timestamp) = 3)",
        "year(timestamp) * 100 + month(timestamp) = 202504",
        "date_format(timestamp, 'yyyy-MM-dd') = '2025-03-02'",
        "date_format(#, 'yyyy-MM-dd HH') IN ('2025-10-26 02', '2025-03-30 03')",
        "date_format(timestamp, 'MMM yyyy') = 'Feb 2025'",
        "extract(epoch FROM timestamp) BETWEEN 1740895200 AND 1740924000",
        "extract(epoch FROM timestamp) * 1000 < 1740700000000",
        "unix_millis(timestamp) > 1761500000000",
        "to_date(timestamp - INTERVAL 6 HOURS) = '2025-03-29'",
    ];
    predicates.map(|predicate| predicate.replace('#', OSLO_TIME)).to_vec()
}

/// Asserts that `sql` fetches exactly the points that it returns.
async fn assert_exact_range(cdf: &Fixture, sql: &str) {
    let counters = cdf.compare_with_pushdown_off(sql).await;
    assert_eq!(counters.datapoints, cdf.query_rows(sql).await.len() as u64, "{sql}");
}

#[tokio::test]
async fn function_of_the_timestamp_reads_only_its_range() {
    let cdf = create_report_fixture();
    for zone in ["UTC", "Europe/Oslo"] {
        cdf.run_sql(&format!("SET TIME ZONE '{zone}'")).await;
        for predicate in list_range_predicates() {
            assert_exact_range(
                &cdf,
                &format!("SELECT timestamp FROM time_series_datapoints WHERE {SERIES} AND ({predicate})"),
            )
            .await;
        }
    }
    cdf.run_sql("SET dialect = postgres").await;
    for predicate in [
        "extract(year FROM timestamp) = 2025 AND extract(month FROM timestamp) = 2",
        "extract(epoch FROM timestamp) < 1740700000",
        "to_char(timestamp, 'YYYY-MM-DD HH24') = '2025-03-02 15'",
        "to_char(timestamp, 'YYYY-MM-DD HH') = '2025-03-02 03' AND timestamp::date > '2025-01-01' AND timestamp < '2025-04-01'",
    ] {
        assert_exact_range(&cdf, &format!("SELECT timestamp {FLOW} AND {predicate}")).await;
    }
}

#[tokio::test]
async fn day_that_a_clock_change_splits_gives_all_its_ranges() {
    let cdf = create_report_fixture();
    // Oslo's repeated hour is shown from 23:30 to 00:30 here, so October 26 begins twice.
    cdf.run_sql("SET TIME ZONE '-02:30'").await;
    let sql = "SELECT timestamp FROM time_series_datapoints WHERE instance_id = 's:autumn'
               AND year(timestamp) = 2025 AND day(from_utc_timestamp(timestamp, 'Europe/Oslo')) = 26";
    assert_exact_range(&cdf, sql).await;
}

#[tokio::test]
async fn aggregates_and_lookups_are_pushed_under_such_a_filter() {
    let cdf = create_report_fixture();
    cdf.assert_points_fetched(
        &format!("SELECT count(*) {FLOW} AND year(timestamp) = 2025 AND month(timestamp) = 3"),
        0,
    )
    .await;
    cdf.assert_points_fetched(&format!("SELECT avg(value) {FLOW} AND {OSLO_TIME} >= '2025-03-02 06:00'"), 0)
        .await;
    cdf.assert_points_fetched(
        &format!("SELECT max_by(value, timestamp) {FLOW} AND {OSLO_TIME} < '2025-03-02 06:00'"),
        1,
    )
    .await;
}

#[tokio::test]
async fn grantee_fetches_the_same_points_as_the_owner() {
    let owner = create_report_fixture();
    owner
        .run_sql(&format!(
            "CREATE USER reader; CREATE SCHEMA reports; GRANT USAGE ON CATALOG main TO reader;
             GRANT SELECT ON SCHEMA reports TO reader;
             CREATE VIEW reports.v AS SELECT timestamp, to_date(timestamp) AS day, value FROM time_series_datapoints WHERE {SERIES}"
        ))
        .await;
    let mut statements: Vec<_> = list_range_predicates()
        .iter()
        .map(|predicate| format!("SELECT * FROM reports.v WHERE {predicate}"))
        .collect();
    statements.extend([
        "SELECT * FROM reports.v WHERE day = '2025-03-02'".to_owned(),
        "SELECT * FROM reports.v WHERE value > 64.8 AND day < '2025-04-01'".to_owned(),
        format!("SELECT day, count(*) FROM reports.v WHERE {OSLO_TIME} >= '2025-03-02 06:00' GROUP BY 1"),
        "WITH b AS (SELECT DATE '2025-03-02' AS d) SELECT v.* FROM reports.v, b WHERE to_date(timestamp) = b.d".to_owned(),
    ]);
    let reader = owner.as_user("reader");
    for sql in statements {
        let sql = format!("SELECT * FROM ({sql}) ORDER BY 1");
        let (expected, owner_counters) = owner.query_with_counters(&sql).await;
        let (rows, counters) = reader.query_with_counters(&sql).await;
        assert_eq!((counters.datapoints, rows), (owner_counters.datapoints, expected), "{sql}");
    }
    owner.run_sql(&format!("CREATE VIEW reports.priced AS SELECT value * 1.375 AS price {FLOW}")).await;
    let total = "SELECT sum(price), min(price) FROM reports.priced";
    reader.assert_points_fetched(total, 0).await;
    let plan = reader.query_rows(&format!("EXPLAIN {total}")).await.join("\n");
    assert!(!plan.contains("1.375"), "{plan}");
}

#[tokio::test]
async fn bounds_from_one_row_give_the_range() {
    let cdf = create_report_fixture();
    for bounds in [
        "SELECT TIMESTAMP '2025-03-02 06:00' AS a, TIMESTAMP '2025-03-02 14:00' AS z",
        "SELECT * FROM VALUES (DATE '2025-03-02', DATE '2025-03-04') AS t(a, z)",
        "SELECT min(startTime) + INTERVAL 1 MINUTE AS a, max(endTime) + INTERVAL 1 MINUTE AS z FROM Event WHERE n < 40",
    ] {
        for source in [
            "time_series_datapoints, b WHERE timestamp >= a AND timestamp < z",
            "time_series_datapoints WHERE timestamp >= (SELECT a FROM b) AND timestamp < (SELECT z FROM b)",
        ] {
            let select =
                |list| format!("WITH b AS ({bounds}) SELECT {list} FROM {source} AND instance_id = 's:flow'");
            assert_exact_range(&cdf, &select("timestamp")).await;
            cdf.assert_points_fetched(&select("count(*), avg(value)"), 2).await;
        }
    }
    let month = "WITH b AS (SELECT 2025 AS y, 2 AS m) SELECT timestamp FROM time_series_datapoints, b
                 WHERE instance_id = 's:flow' AND year(timestamp) = y AND month(timestamp) = m";
    assert_exact_range(&cdf, month).await;
    let arguments = "WITH b AS (SELECT 's:flow' AS id, TIMESTAMP '2025-03-02' AS a, TIMESTAMP '2025-03-03' AS z)
                     SELECT d.value FROM b, LATERAL time_series_datapoints_udtf(instance_id => id, start => a) d WHERE timestamp < z";
    assert_exact_range(&cdf, arguments).await;
}

#[tokio::test]
async fn timestamp_range_narrows_the_aggregates_argument() {
    let cdf = create_report_fixture();
    for zone in ["UTC", "Europe/Oslo"] {
        cdf.run_sql(&format!("SET TIME ZONE '{zone}'")).await;
        for (granularity, max_buckets) in
            [("10m", 3 * 144 + 1), ("1h", 73), ("5h", 16), ("2d", 3), ("1mo", 2)]
        {
            let sql = format!(
                "SELECT timestamp, value {FLOW} AND aggregates = 'average' AND granularity = '{granularity}'
                 AND timestamp >= '2025-03-29 03:30' AND timestamp < '2025-04-01 03:30'"
            );
            let counters = cdf.compare_with_pushdown_off(&sql).await;
            assert!(counters.buckets <= max_buckets, "{sql}: {counters:?}");
        }
    }
    let after_last_point = format!(
        "SELECT count(*) {FLOW} AND aggregates = 'stepInterpolation' AND granularity = '1h' AND timestamp >= '2025-06-01'"
    );
    cdf.compare_with_pushdown_off(&after_last_point).await;
}

#[tokio::test]
async fn excursion_search_reads_only_buckets_that_can_match() {
    let cdf = create_report_fixture();
    let range = "timestamp >= '2025-02-27' AND timestamp < '2025-04-03'";
    for predicate in [
        "value > 64.8",
        "value BETWEEN 65 AND 75",
        "value = 70",
        "100 - value * 2 < -30",
        "abs(value - 30) > 35",
        "(value > 64.8 OR value < -1)",
    ] {
        cdf.assert_points_fetched(
            &format!("SELECT timestamp, value {FLOW} AND {range} AND {predicate}"),
            8 * 6,
        )
        .await;
    }
    cdf.assert_points_fetched(&format!("SELECT count(*) {BOTH} AND value > 76.5"), 0).await;
    let dense = "SELECT value FROM time_series_datapoints WHERE instance_id = 's:dense' AND value BETWEEN 1000000 AND 1000002";
    let (rows, counters) = cdf.query_with_counters(dense).await;
    assert_eq!((rows.join(" ").as_str(), counters.datapoints), ("1000000.0 1000001.0 1000002.0", 3_600));
}

#[tokio::test]
async fn excursion_search_finds_points_that_aggregates_lack() {
    let cdf = create_report_fixture();
    for condition in
        ["instance_id = 's:mode' AND value > 0", "instance_id = 's:flagged' AND include_bad AND value > 50"]
    {
        cdf.compare_with_pushdown_off(&format!(
            "SELECT timestamp FROM time_series_datapoints WHERE {condition}"
        ))
        .await;
    }
    let now = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let points = [(now - 30 * HOUR_MS, 1.0), (now - 2 * MINUTE_MS, 70.0), (now + HOUR_MS, 80.0)];
    let options = Options { index_lag: Duration::from_secs(600), ..Options::default() };
    let lagging = Fixture::new(Project::new().with_series(Series::from_numbers("s:flow", points)), options);
    assert_eq!(
        lagging.query_rows(&format!("SELECT value {FLOW} AND value > 64.8 ORDER BY 1")).await,
        ["70.0", "80.0"]
    );
}
