use cdfsql_sim::{Fault, Options, Project, RequestKind, ScriptedFault, Series};

use super::large_project::{MINUTE_MS, YEAR_START_MS};
use super::{count_requests, create_large_fixture};
use crate::support::Fixture;

const YEAR: &str = "FROM time_series_datapoints WHERE instance_id = 'long:year'";

#[tokio::test]
async fn a_lateral_call_over_1000_series_takes_at_most_12_requests() {
    let sql = "SELECT s.external_id, d.value FROM Site s CROSS JOIN LATERAL (
                 SELECT * FROM time_series_datapoints_udtf(instance_id => concat(s.meter_space, ':', s.meter), start => '2024-01-01')) d";
    let (rows, counters) = create_large_fixture()
        .query_with_counters(&format!(
            "SELECT count(*), stddev(value - substr(external_id, 2)::INT) > 0 FROM ({sql})"
        ))
        .await;
    assert_eq!(rows, ["100000 true"]);
    assert!(counters.datapoint_requests <= 12 && counters.datapoints == 100_000, "{counters:?}");
}

#[tokio::test]
async fn all_250_000_points_of_a_series_arrive_in_order() {
    let sql = "SELECT count(*), count_if(value = n - 1) FROM (
                 SELECT value, row_number() OVER () AS n FROM time_series_datapoints_udtf(instance_id => 'long:quarter', start => 0))";
    assert_eq!(create_large_fixture().query_rows(sql).await, ["250000 250000"]);
}

#[tokio::test]
async fn a_year_of_daily_averages_reads_raw_points_only_at_the_edges() {
    let cdf = create_large_fixture();
    let days = "SELECT date_trunc('day', timestamp) AS day, avg(value) AS mean, count(*) AS n";
    let (rows, counters) = cdf
        .query_with_counters(&format!(
            "SELECT count(*), min(mean), max(mean), sum(n) FROM ({days} {YEAR} GROUP BY 1)"
        ))
        .await;
    assert_eq!((rows[0].as_str(), counters.datapoints), ("366 1439.5 1439.5 1054080", 0));
    let partial_buckets = "timestamp > '2024-01-01 23:00:00' AND timestamp <= '2024-12-31 00:30:00'";
    let (rows, counters) = cdf
        .query_with_counters(&format!(
            "SELECT count(*), sum(n) FROM ({days} {YEAR} AND {partial_buckets} GROUP BY 1)"
        ))
        .await;
    assert_eq!(rows, [format!("366 {}", 119 + 364 * 2_880 + 61)]);
    assert!(counters.datapoints <= 119 + 61, "{counters:?}");
}

#[tokio::test]
async fn every_way_to_write_a_bucket_reads_no_raw_points() {
    let cdf = create_large_fixture();
    let week = "timestamp >= '2024-02-01' AND timestamp < '2024-02-08'";
    for (bucket, buckets) in [
        ("date_trunc('hour', timestamp)", 168),
        ("date_trunc('month', timestamp)", 1),
        ("date_bin(INTERVAL 30 MINUTES, timestamp, TIMESTAMP '2024-01-01')", 336),
        ("time_bucket(INTERVAL 6 HOURS, timestamp)", 28),
        ("floor(unix_timestamp(timestamp) / 300) * 300", 2_016),
        ("CAST(timestamp AS DATE)", 7),
        ("to_date(timestamp)", 7),
        ("hour(timestamp)", 24),
        ("date_format(timestamp, 'yyyy-MM-dd')", 7),
        ("date_format(timestamp, 'EEE h a')", 168),
        ("to_char(timestamp, 'MMMM yy')", 1),
        ("external_id", 1),
    ] {
        let (rows, counters) = cdf.query_with_counters(&format!("SELECT count(*), sum(n) FROM (SELECT {bucket}, count(value) AS n {YEAR} AND {week} GROUP BY 1)")).await;
        assert_eq!((rows[0].clone(), counters.datapoints), (format!("{buckets} 20160"), 0), "{bucket}");
    }
}

#[tokio::test]
async fn calendar_days_follow_the_time_zone() {
    let cdf = create_large_fixture();
    cdf.run_sql("SET TIME ZONE 'Europe/Oslo'").await;
    let sql = format!(
        "SELECT CAST(timestamp AS DATE), count(*) {YEAR} AND timestamp >= '2024-03-30' AND timestamp < '2024-04-01' GROUP BY 1 ORDER BY 1"
    );
    let (rows, counters) = cdf.query_with_counters(&sql).await;
    assert_eq!(rows, ["2024-03-30 2880", "2024-03-31 2760"]);
    assert_eq!(counters.datapoints, 0);
}

#[tokio::test]
async fn aggregates_are_pushed_under_a_join_and_inside_lateral() {
    let cdf = create_large_fixture();
    for sql in [
        "SELECT s.external_id, avg(d.value) FROM time_series_datapoints d JOIN Site s ON d.instance_id = s.meter_instance_id
         WHERE s.region = 'r1' GROUP BY 1",
        "SELECT s.external_id, x.mean FROM Site s, LATERAL (
           SELECT avg(value) AS mean FROM time_series_datapoints WHERE instance_id = s.meter_instance_id HAVING count(*) > 1) x
         WHERE s.region = 'r1'",
        "SELECT s.external_id, (SELECT avg(value) FROM time_series_datapoints_udtf(instance_id => s.meter_instance_id, start => '2024-01-01', end => '2024-01-02'))
         FROM Site s WHERE s.region = 'r1'",
    ] {
        let (rows, counters) = cdf.query_with_counters(&format!("{sql} ORDER BY 2")).await;
        assert_eq!((rows.len(), rows[0].as_str(), counters.datapoints), (50, "s1 50.5", 0), "{sql}");
        assert!(counters.datapoint_requests <= 2, "{sql}: {counters:?}");
    }
}

#[tokio::test]
async fn the_newest_point_of_each_series_comes_from_the_latest_endpoint() {
    let cdf = create_large_fixture();
    for sql in [
        "SELECT s.external_id, d.value FROM Site s, LATERAL (
           SELECT * FROM time_series_datapoints WHERE instance_id = s.meter_instance_id ORDER BY timestamp DESC LIMIT 1) d",
        "SELECT s.external_id, max_by(value, timestamp) FROM Site s JOIN time_series_datapoints d ON d.instance_id = s.meter_instance_id GROUP BY 1",
        "SELECT s.external_id, value FROM Site s JOIN time_series_datapoints d ON d.instance_id = s.meter_instance_id
         QUALIFY row_number() OVER (PARTITION BY s.external_id ORDER BY timestamp DESC) = 1",
    ] {
        let (rows, counters) = cdf.query_with_counters(&format!("{sql} ORDER BY 2")).await;
        assert_eq!((rows.len(), rows[0].as_str(), counters.latest_requests, counters.datapoint_requests), (1_000, "s0 99.0", 10, 0), "{sql}");
    }
}

#[tokio::test]
async fn a_join_condition_on_time_gives_each_series_its_own_range() {
    let sql = "SELECT w.id, count(DISTINCT w.a, d.value) FROM VALUES
                 ('long:year', TIMESTAMP '2024-05-01 00:00:00', TIMESTAMP '2024-05-01 00:10:00'),
                 ('long:year', TIMESTAMP '2024-05-01 00:05:00', TIMESTAMP '2024-05-01 00:15:00'),
                 ('long:quarter', TIMESTAMP '2024-01-02 00:00:00', TIMESTAMP '2024-01-02 00:00:05') AS w(id, a, b)
               JOIN time_series_datapoints d ON d.instance_id = w.id AND d.timestamp BETWEEN w.a AND w.b GROUP BY 1 ORDER BY 1";
    let (rows, counters) = create_large_fixture().query_with_counters(sql).await;
    assert_eq!(rows, ["long:quarter 6", "long:year 42"]);
    assert_eq!(counters.datapoints, 6 + 31);
}

#[tokio::test]
async fn limit_stops_series_discovery_without_id_filter() {
    let cdf = create_large_fixture();
    for table in ["time_series_datapoints", "time_series_latest_datapoints", "time_series_aggregates"] {
        let (rows, counters) = cdf.query_with_counters(&format!("SELECT * FROM {table} LIMIT 10")).await;
        assert!(rows.len() == 10 && count_requests(&counters) <= 3, "{table}: {counters:?}");
    }
    assert_eq!(
        cdf.query_rows(
            "SELECT space, count(*) FROM time_series_datapoints WHERE external_id = 'm7' GROUP BY 1"
        )
        .await,
        ["plant 100"]
    );
}

#[tokio::test]
async fn the_aggregates_table_has_the_same_buckets_whatever_the_range() {
    let cdf = create_large_fixture();
    let buckets = "SELECT timestamp, count FROM time_series_aggregates WHERE instance_id = 'long:quarter' AND granularity = '5h'";
    let all = cdf.query_rows(buckets).await;
    assert_eq!(
        cdf.query_rows(&format!("{buckets} AND timestamp >= '2024-01-02 01:30:00'")).await,
        all[all.len() - 9..]
    );
    assert_eq!(
        cdf.query_rows(
            "SELECT count, granularity FROM time_series_aggregates WHERE instance_id = 'plant:m1'"
        )
        .await,
        ["100 1d"]
    );
}

#[tokio::test]
async fn a_parameter_column_takes_only_equality() {
    let error = create_large_fixture()
        .expect_error_message("SELECT * FROM time_series_aggregates WHERE granularity > '1h'")
        .await;
    assert!(error.contains("granularity") && error.contains("= or IN"), "{error}");
}

#[tokio::test]
async fn series_summary_reads_only_first_and_last_points() {
    let sql = format!("SELECT count(*), avg(value), to_date(min(timestamp)), to_date(max(timestamp)) {YEAR}");
    let (rows, counters) = create_large_fixture().query_with_counters(&sql).await;
    assert_eq!((rows[0].as_str(), counters.datapoints), ("1054080 1439.5 2024-01-01 2024-12-31", 2));
}

#[tokio::test]
async fn id_pattern_filters_series_discovery() {
    let sql = "SELECT count(*), count(DISTINCT external_id) FROM time_series_datapoints
               WHERE external_id LIKE 'm99%' AND external_id <> 'm991'";
    let cdf = create_large_fixture();
    let (rows, counters) = cdf.query_with_counters(sql).await;
    assert_eq!((rows[0].as_str(), counters.rows), ("1000 10", 10));

    cdf.simulator.inject_fault(ScriptedFault::new(RequestKind::Instances, Fault::Status(400)));
    assert_eq!(cdf.query_rows(sql).await, ["1000 10"], "when CDF refuses the filter");
}

#[tokio::test]
async fn lateral_id_preserves_whitespace() {
    let series = |id, value| Series::new_regular(id, YEAR_START_MS, MINUTE_MS, 1, move |_| value);
    let project = Project::new().with_series(series("s:tag", 1.0)).with_series(series("s:tag ", 2.0));
    let cdf = Fixture::new(project, Options::default());
    for call in [
        "time_series_datapoints_udtf(instance_id => t.instance_id",
        "time_series_sql_udtf(instance_ids => array(t.instance_id)",
    ] {
        let start = if call.contains("array") { "start_hint" } else { "start" };
        let sql = format!(
            "SELECT length(t.external_id), d.value FROM CogniteTimeSeries t, LATERAL {call}, {start} => 0) d ORDER BY 1"
        );
        assert_eq!(cdf.query_rows(&sql).await, ["3 1.0", "4 2.0"], "{call}");
    }
    let typed = "SELECT value FROM time_series_datapoints_udtf(instance_id => ' s : tag ', start => 0)";
    assert_eq!(cdf.query_rows(typed).await, ["1.0"]);
}

#[tokio::test]
async fn a_null_id_names_no_series() {
    let cdf = create_large_fixture();
    for call in [
        "time_series_datapoints_udtf(instance_id => NULL, start => 0)",
        "time_series_latest_datapoints_udtf(instance_ids => concat('plant:', NULL))",
    ] {
        let (rows, counters) = cdf.query_with_counters(&format!("SELECT count(*) FROM {call}")).await;
        assert_eq!((rows[0].as_str(), count_requests(&counters)), ("0", 0), "{call}");
    }
}
