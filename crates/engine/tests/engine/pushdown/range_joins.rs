//! Joins on ranges of time, and on ids that the statement concatenates.

use super::report_project::{DAY_COUNT, EVENT_COUNT, POINTS_PER_DAY, create_report_fixture};

const DURING_EVENT: &str = "d.timestamp BETWEEN e.startTime AND e.endTime";

#[tokio::test]
async fn events_read_only_their_ranges() {
    let cdf = create_report_fixture();
    // Each of these 150 events has 4 points.
    for series in ["e.series_instance_id", "'s:flow'"] {
        let join = format!(
            "FROM time_series_datapoints d JOIN Event e ON d.instance_id = {series} AND {DURING_EVENT} WHERE e.n % 20 = 0"
        );
        for sql in [
            format!("SELECT e.n, d.value {join}"),
            format!("SELECT e.n, avg(d.value), count(*) {join} GROUP BY 1"),
        ] {
            cdf.assert_points_fetched(&sql, 150 * 4).await;
        }
    }
    let long_events = "SELECT e.n, avg(d.value), max(d.timestamp) FROM Event e LEFT JOIN time_series_datapoints d
        ON d.instance_id = e.series_instance_id AND d.timestamp >= e.startTime AND d.timestamp < e.endTime + INTERVAL 20 DAYS
        WHERE e.n < 8 GROUP BY 1";
    cdf.assert_points_fetched(long_events, 8).await;
}

#[tokio::test]
async fn many_short_ranges_of_a_sparse_series_are_one_read() {
    let cdf = create_report_fixture();
    let join = "FROM Event e JOIN time_series_datapoints d
                ON d.instance_id = e.series_instance_id AND d.timestamp BETWEEN e.startTime AND e.startTime + INTERVAL 12 MINUTES";
    for sql in [
        format!("SELECT e.n, d.value {join}"),
        format!("SELECT e.n, sum(d.value), count(*) {join} GROUP BY 1"),
    ] {
        let counters = cdf.compare_with_pushdown_off(&sql).await;
        assert!(
            counters.datapoint_requests <= 3 && counters.datapoints <= 3 * DAY_COUNT * POINTS_PER_DAY,
            "{sql}: {counters:?}"
        );
    }
    let dense = join.replace("e.series_instance_id", "'s:dense'").replace("12 MINUTES", "1 SECOND");
    let (rows, counters) = cdf.query_with_counters(&format!("SELECT count(DISTINCT d.value) {dense}")).await;
    assert_eq!(rows, [(2 * EVENT_COUNT).to_string()]);
    assert!(counters.datapoints <= 2 * EVENT_COUNT + 600, "{counters:?}");
}

#[tokio::test]
async fn range_join_has_the_rows_of_a_nested_loop_join() {
    let cdf = create_report_fixture();
    let intervals = "(SELECT id, id % 3 AS k, nullif(id * 7 % 50, 14) AS a, id * 7 % 50 + id % 6 - 1 AS z FROM range(90)) i";
    let points = "(SELECT id, nullif(id % 4, 3) AS k, nullif(id % 60, 5) AS t FROM range(130)) p";
    for condition in [
        "p.t BETWEEN i.a AND i.z",
        "p.k = i.k AND p.t > i.a AND p.t < i.z AND p.id <> i.id",
        "p.k <=> i.k AND p.t <= i.z AND p.t + 2 >= i.a",
    ] {
        for (left, right) in [(intervals, points), (points, intervals)] {
            for kind in ["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"] {
                let select =
                    |condition: &str| format!("SELECT * FROM {left} {kind} JOIN {right} ON {condition}");
                let expected = cdf.query_sorted_rows(&select(&format!("coalesce({condition}, false)"))).await;
                assert!(!expected.is_empty());
                assert_eq!(
                    cdf.query_sorted_rows(&select(condition)).await,
                    expected,
                    "{}",
                    select(condition)
                );
            }
        }
    }
}

#[tokio::test]
async fn range_join_compares_only_overlapping_pairs() {
    // All pairs would be 10^10 comparisons, and the first condition fails on those that are far apart.
    let sql = "SELECT count(*) FROM range(100000) i JOIN range(100000) p
               ON 1 / (10 - abs(p.id - i.id)) > 0 AND p.id BETWEEN i.id AND i.id + 1";
    assert_eq!(create_report_fixture().query_rows(sql).await, ["199999"]);
}

#[tokio::test]
async fn join_on_a_concatenated_id_is_a_lookup() {
    let cdf = create_report_fixture();
    for dialect in ["databricks", "postgres"] {
        cdf.run_sql(&format!("SET dialect = {dialect}")).await;
        for id in [
            "concat(#.space, ':', #.external_id)",
            "#.space || ':' || #.external_id",
            "concat_ws(':', #.space, #.external_id)",
        ] {
            let id = id.replace('#', "x");
            let events = format!(
                "SELECT x.n FROM (VALUES ('s:e1'), ('s:e7'), ('e9')) v(id) JOIN Event x ON {id} = v.id"
            );
            assert_eq!(cdf.compare_with_pushdown_off(&events).await.rows, 2, "{events}");
            let listed = format!("SELECT x.n FROM Event x WHERE {id} IN ('s:e1', 's:e7')");
            assert_eq!(cdf.compare_with_pushdown_off(&listed).await.rows, 2, "{listed}");
            let points = format!(
                "SELECT x.value FROM (VALUES ('s:autumn'), ('s:none')) v(id) JOIN time_series_datapoints x ON {id} = v.id"
            );
            let counters = cdf.compare_with_pushdown_off(&points).await;
            assert_eq!((counters.rows, counters.datapoints), (0, 720), "{points}");
        }
    }
}
