//! Statements that need only the points nearest to some times, or at the ends of a series or bucket.

use super::report_project::{BOTH, DAY_COUNT, EVENT_COUNT, FLOW, POINTS_PER_DAY, create_report_fixture};

/// Returns each way to ask for the value of `series` nearest to the start of `events`, on the side of `operator`.
fn list_as_of_spellings(events: &str, series: &str, operator: &str) -> [String; 5] {
    let condition = format!("d.instance_id = {series} AND d.timestamp {operator} e.startTime");
    let (order, pick) = if operator.starts_with('<') { ("DESC", "max_by") } else { ("ASC", "min_by") };
    let matches = format!("FROM time_series_datapoints d WHERE {condition}");
    let nearest = format!("SELECT d.value {matches} ORDER BY d.timestamp {order} LIMIT 1");
    [
        format!("SELECT e.n, d.value FROM {events} e ASOF LEFT JOIN time_series_datapoints d ON {condition}"),
        format!("SELECT e.n, x.value FROM {events} e LEFT JOIN LATERAL ({nearest}) x ON true"),
        format!("SELECT e.n, ({nearest}) FROM {events} e"),
        format!("SELECT e.n, (SELECT {pick}(d.value, d.timestamp) {matches}) FROM {events} e"),
        format!(
            "SELECT e.n, {pick}(d.value, d.timestamp) FROM {events} e LEFT JOIN time_series_datapoints d ON {condition} GROUP BY 1"
        ),
    ]
}

#[tokio::test]
async fn point_nearest_to_each_time_is_one_lookup() {
    let cdf = create_report_fixture();
    for (series, operator) in
        [("e.series_instance_id", "<="), ("'s:flow'", "<"), ("'s:heat'", ">="), ("e.series_instance_id", ">")]
    {
        for sql in list_as_of_spellings("(SELECT * FROM Event WHERE n < 6)", series, operator) {
            let counters = cdf.compare_with_pushdown_off(&sql).await;
            assert_eq!(
                (counters.datapoints, counters.latest_requests + counters.datapoint_requests),
                (6, 1),
                "{sql}"
            );
        }
    }
    let through_function = "SELECT e.n, x.value FROM Event e, LATERAL (
        SELECT value FROM time_series_datapoints_udtf(instance_id => e.series_instance_id)
        WHERE timestamp <= e.startTime ORDER BY timestamp DESC LIMIT 1) x WHERE e.n < 6";
    cdf.assert_points_fetched(through_function, 6).await;
    let inner_join = "SELECT e.n, max_by(d.value, d.timestamp) FROM time_series_datapoints d, Event e
        WHERE d.instance_id = 's:flow' AND d.timestamp BETWEEN e.startTime - INTERVAL 1 DAY AND e.startTime AND e.n < 6 GROUP BY 1";
    cdf.assert_points_fetched(inner_join, 6).await;
}

#[tokio::test]
async fn values_for_1000_events_take_10_requests() {
    let cdf = create_report_fixture();
    let spellings =
        list_as_of_spellings("(SELECT * FROM Event WHERE n < 1000)", "e.series_instance_id", "<=");
    cdf.compare_with_pushdown_off(&spellings[0]).await;
    let expected = cdf.query_rows(&format!("{} ORDER BY 1", spellings[0])).await;
    for sql in spellings {
        let (rows, counters) = cdf.query_with_counters(&format!("{sql} ORDER BY 1")).await;
        assert_eq!(rows, expected, "{sql}");
        assert_eq!(
            (counters.datapoints, counters.latest_requests, counters.datapoint_requests),
            (1_000, 10, 0),
            "{sql}"
        );
    }
}

#[tokio::test]
async fn density_chooses_between_lookups_and_a_range_read() {
    let cdf = create_report_fixture();
    for (series, operator) in
        [("e.series_instance_id", "<="), ("'s:flow'", ">"), ("'s:burst'", "<"), ("'s:burst'", ">=")]
    {
        let [sql, ..] = list_as_of_spellings("Event", series, operator);
        let counters = cdf.compare_with_pushdown_off(&sql).await;
        assert!(counters.latest_requests + counters.datapoint_requests <= 8, "{sql}: {counters:?}");
    }
    let [dense, ..] = list_as_of_spellings("Event", "'s:dense'", "<=");
    let (rows, counters) =
        cdf.query_with_counters(&format!("SELECT count_if(value = 86400 + 900 * n) FROM ({dense})")).await;
    assert_eq!((rows, counters.latest_requests), (vec![EVENT_COUNT.to_string()], EVENT_COUNT / 100));
    assert!(counters.datapoints <= EVENT_COUNT + 600, "{counters:?}");
}

#[tokio::test]
async fn latest_values_cost_as_much_as_their_result() {
    let cdf = create_report_fixture();
    let newest_first = "ORDER BY timestamp DESC";
    for (sql, max_points) in [
        (
            format!(
                "SELECT DISTINCT ON (instance_id) instance_id, timestamp, value {BOTH} ORDER BY instance_id, timestamp DESC"
            ),
            2,
        ),
        (format!("SELECT external_id, first(value, timestamp), last(value, timestamp) {BOTH} GROUP BY 1"), 4),
        (
            format!(
                "SELECT external_id, last(value ORDER BY timestamp) {BOTH} AND value IS NOT NULL GROUP BY 1"
            ),
            2,
        ),
        (
            format!(
                "WITH d AS (SELECT * {FLOW}) SELECT (SELECT max(timestamp) FROM d), (SELECT min(timestamp) FROM d)"
            ),
            2,
        ),
        (format!("SELECT avg(value), last(value, timestamp) {FLOW}"), 1),
        (format!("SELECT timestamp, value {FLOW} {newest_first} LIMIT 2"), 2),
        (format!("SELECT timestamp, value {FLOW} {newest_first} LIMIT 100 OFFSET 20"), 150),
        (
            format!(
                "SELECT timestamp, value {FLOW} AND timestamp < '2025-02-27 00:30' {newest_first} LIMIT 10"
            ),
            3,
        ),
        (format!("SELECT timestamp, value {} {newest_first} LIMIT 10", FLOW.replace("flow", "burst")), 150),
        (
            format!("SELECT timestamp, string_value {} {newest_first} LIMIT 3", FLOW.replace("flow", "note")),
            3,
        ),
        (
            format!(
                "SELECT external_id, value {BOTH} QUALIFY row_number() OVER (PARTITION BY external_id {newest_first}) <= 5"
            ),
            10,
        ),
        (format!("SELECT value {FLOW} AND timestamp = (SELECT max(timestamp) {FLOW})"), 2),
    ] {
        cdf.assert_points_fetched(&sql, max_points).await;
    }
}

#[tokio::test]
async fn daily_difference_reads_two_points_a_day() {
    let cdf = create_report_fixture();
    let difference = "max_by(value, timestamp) - min_by(value, timestamp)";
    for zone in ["UTC", "Europe/Oslo"] {
        cdf.run_sql(&format!("SET TIME ZONE '{zone}'")).await;
        for sql in [
            format!("SELECT to_date(timestamp), {difference} {FLOW} GROUP BY 1"),
            format!("SELECT to_date(timestamp - INTERVAL 6 HOURS), {difference} {FLOW} GROUP BY 1"),
            format!(
                "SELECT date_trunc('day', timestamp), {difference}, max(value), count(*), min(timestamp) {FLOW} GROUP BY 1"
            ),
            format!(
                "SELECT value {FLOW} QUALIFY row_number() OVER (PARTITION BY to_date(timestamp) ORDER BY timestamp DESC) <= 2"
            ),
        ] {
            cdf.assert_points_fetched(&sql, 2 * (DAY_COUNT + 1)).await;
        }
    }
    let hourly = format!("SELECT date_trunc('hour', timestamp), {difference} {FLOW} GROUP BY 1");
    let counters = cdf.compare_with_pushdown_off(&hourly).await;
    assert!(
        counters.latest_requests <= 4 && counters.datapoints <= 2 * DAY_COUNT * POINTS_PER_DAY,
        "{counters:?}"
    );
}

#[tokio::test]
async fn bad_point_without_value_is_skipped_by_a_null_test() {
    let sql = "SELECT timestamp FROM time_series_datapoints
               WHERE instance_id = 's:flagged' AND include_bad AND value IS NOT NULL ORDER BY timestamp DESC LIMIT 1";
    create_report_fixture().compare_with_pushdown_off(sql).await;
}
