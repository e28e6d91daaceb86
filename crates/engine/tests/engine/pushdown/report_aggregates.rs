//! Aggregates of expressions, and buckets that are shifted or in another zone.

use super::report_project::{BOTH, FLOW, create_report_fixture};

#[tokio::test]
async fn aggregates_by_series_and_of_linear_expressions_read_no_raw_points() {
    let cdf = create_report_fixture();
    let daily = format!("(SELECT external_id, to_date(timestamp) AS day, value {BOTH})");
    let by_day = |calls: &str| format!("SELECT day, {calls} FROM {daily} GROUP BY day");
    for sql in [
        format!("SELECT * FROM {daily} PIVOT (avg(value) FOR external_id IN ('flow', 'heat', 'none'))"),
        by_day("avg(value) FILTER (WHERE external_id = 'flow'), count(*) FILTER (WHERE external_id <> 'flow')"),
        by_day("max(CASE WHEN external_id = 'flow' THEN value END), avg(if(external_id = 'heat', value, NULL))"),
        by_day("sum(CASE external_id WHEN 'flow' THEN value * 2 ELSE 0 END), sum(CASE WHEN external_id = 'heat' THEN 1 ELSE 0 END)"),
        by_day("round(avg(value / 1000) * pi(), 8), min(1 - value), max(-value), sum(value * 1.5 + 32), count(value / 2)"),
        format!("SELECT sum(value) FILTER (WHERE hour(timestamp) BETWEEN 6 AND 17), count_if(dayofweek(timestamp) = 1) {FLOW}"),
        format!("SELECT avg(value), count(*) {BOTH} AND value IS NOT NULL"),
        format!("SELECT avg(value), count(*) {FLOW} AND hour(timestamp) < 6"),
        String::from(
            "SELECT e.n, sum(CASE WHEN e.n = 0 THEN d.value ELSE 1 END) FROM Event e
             LEFT JOIN time_series_datapoints d ON d.instance_id = e.series_instance_id AND e.n < 2 WHERE e.n < 4 GROUP BY 1"
        ),
    ] {
        cdf.assert_points_fetched(&sql, 0).await;
    }
}

#[tokio::test]
async fn null_test_of_value_separates_text_series() {
    let sql = "SELECT value IS NULL, count(*), sum(value) FROM time_series_datapoints
               WHERE instance_id IN ('s:flow', 's:note', 's:mode') GROUP BY 1";
    create_report_fixture().compare_with_pushdown_off(sql).await;
}

#[tokio::test]
async fn aggregates_in_a_target_unit_read_no_raw_points() {
    let cdf = create_report_fixture();
    for unit in ["target_unit = 'temperature:deg_f'", "target_unit_system = 'SI'"] {
        let sql = format!(
            "SELECT to_date(timestamp), round(avg(value) * pi(), 6), round(sum(value) * pi(), 4), min(value), max(value), count(*)
             FROM time_series_datapoints WHERE instance_id = 's:heat' AND {unit} GROUP BY 1"
        );
        cdf.assert_points_fetched(&sql, 0).await;
    }
}

#[tokio::test]
async fn shifted_and_zoned_buckets_read_no_raw_points() {
    let cdf = create_report_fixture();
    let series = "FROM time_series_datapoints WHERE instance_id IN ('s:flow', 's:autumn') AND timestamp >= '2025-03-28 00:00:00Z'";
    for zone in ["UTC", "Europe/Oslo", "Asia/Kathmandu"] {
        cdf.run_sql(&format!("SET TIME ZONE '{zone}'")).await;
        for bucket in [
            "to_date(timestamp - INTERVAL 6 HOURS)",
            "date_trunc('month', timestamp + INTERVAL 1 DAY)",
            "to_date(timestamp AT TIME ZONE 'Europe/Oslo')",
            "date_trunc('hour', timestamp AT TIME ZONE 'Asia/Kolkata')",
            "to_date((timestamp AT TIME ZONE 'Europe/Oslo') - INTERVAL 150 MINUTES)",
            "date_format(from_utc_timestamp(timestamp, 'Europe/Oslo'), 'yyyy-MM')",
            "time_bucket('1 day', timestamp, 'Europe/Oslo')",
            "time_bucket('2 hours', timestamp, 'Europe/Oslo')",
            "time_bucket(INTERVAL 1 DAY, timestamp)",
            "window(timestamp, '8 hours', '8 hours', '6 hours').start",
        ] {
            cdf.assert_points_fetched(
                &format!("SELECT {bucket}, count(*), sum(value) {series} GROUP BY 1"),
                0,
            )
            .await;
        }
    }
}

#[tokio::test]
async fn local_days_are_one_bucket_each() {
    let cdf = create_report_fixture();
    cdf.run_sql("SET dialect = postgres").await;
    for bucket in [
        "(timestamp AT TIME ZONE 'Europe/Oslo')::date",
        "time_bucket('1 day', timestamp, 'Europe/Oslo')",
        "(timestamp - interval '6 hours')::date",
    ] {
        let counters =
            cdf.compare_with_pushdown_off(&format!("SELECT {bucket}, avg(value) {FLOW} GROUP BY 1")).await;
        assert_eq!((counters.datapoints, counters.buckets), (0, 36), "{bucket}");
    }
}
