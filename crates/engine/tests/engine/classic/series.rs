//! The datapoints of classic time series.

use super::{create_fixture, query_with_requests};

#[tokio::test]
async fn a_series_is_named_by_either_id_and_read_once() {
    let cdf = create_fixture("");
    let sql = "SELECT * FROM _cdf.datapoints WHERE (id IN (1, 3) OR externalId IN ('flow', 'plant:level', 'deleted'))
               AND timestamp = '2025-01-01 00:02' ORDER BY id";
    let expected = [
        "1 flow 2025-01-01T00:02:00Z 1002.0 NULL NULL",
        "2 plant:level 2025-01-01T00:02:00Z 2002.0 NULL NULL",
        "3 NULL 2025-01-01T00:02:00Z 3002.0 NULL NULL",
    ];
    assert_eq!(query_with_requests(&cdf, sql).await.0, expected);
    let counters = cdf.simulator.get_counters();
    assert_eq!((counters.classic_requests, counters.datapoint_requests, counters.datapoints), (2, 1, 3));
    assert!(
        cdf.query_rows("SELECT * FROM _cdf.datapoints WHERE id = 1 AND externalId = 'sparse'")
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn each_table_has_the_series_of_its_type() {
    let cdf = create_fixture("");
    let count_points = |table: &str| format!("SELECT id, count(*) FROM _cdf.{table} GROUP BY id ORDER BY id");
    assert_eq!(cdf.query_rows(&count_points("datapoints")).await, ["1 4320", "2 4320", "3 4320", "5 2"]);
    assert_eq!(cdf.query_rows(&count_points("stringdatapoints")).await, ["4 3"]);
    assert_eq!(
        cdf.query_rows("SELECT value FROM _cdf.stringdatapoints WHERE id IN (1, 4)").await,
        ["off", "on", "off"]
    );
    let sql = "SELECT id, value, string_value FROM _cdf.time_series_latest_datapoints WHERE externalId IN ('flow', 'state') ORDER BY id";
    assert_eq!(cdf.query_rows(sql).await, ["1 5319.0 NULL", "4 NULL off"]);
}

#[tokio::test]
async fn buckets_and_latest_values_read_no_raw_points() {
    let cdf = create_fixture("");
    let sql = "SELECT avg(d.value) FROM _cdf.timeseries t JOIN _cdf.datapoints d ON d.id = t.id
               WHERE t.name = 'Flow' AND d.timestamp >= '2025-01-01' AND d.timestamp < '2025-01-04'
               GROUP BY date_trunc('day', d.timestamp) ORDER BY 1";
    assert_eq!(query_with_requests(&cdf, sql).await.0, ["1719.5", "3159.5", "4599.5"]);
    let counters = cdf.simulator.get_counters();
    assert_eq!((counters.datapoint_requests, counters.buckets, counters.datapoints), (1, 3, 0));

    let sql = "SELECT p.external_id, max_by(d.value, d.timestamp) FROM Pump p JOIN _cdf.datapoints d ON d.externalId = p.flow GROUP BY 1 ORDER BY 1";
    assert_eq!(query_with_requests(&cdf, sql).await.0, ["p1 5319.0", "p2 6319.0"]);
    let counters = cdf.simulator.get_counters();
    assert_eq!((counters.classic_requests, counters.latest_requests, counters.datapoints), (1, 1, 2));
}

#[tokio::test]
async fn an_asof_join_takes_ids_from_its_left_side() {
    let cdf = create_fixture("");
    let sql = "SELECT e.id, d.value FROM (SELECT id, createdTime FROM _cdf.events WHERE id IN (1, 2)) e
               ASOF JOIN _cdf.datapoints d MATCH_CONDITION (e.createdTime >= d.timestamp) ON d.id = e.id ORDER BY 1";
    assert_eq!(query_with_requests(&cdf, sql).await.0, ["1 1001.0", "2 2002.0"]);
    assert!(cdf.simulator.get_counters().datapoints <= 6);
}

#[tokio::test]
async fn aggregation_and_granularity_select_cdfs_aggregates() {
    let cdf = create_fixture("");
    let select = |filter: &str| {
        format!("SELECT timestamp, value, aggregation FROM _cdf.datapoints WHERE {filter} ORDER BY 1, 2")
    };
    let sql = select(
        "id = 1 AND aggregation IN ('min', 'max') AND granularity = '1d' AND timestamp >= '2025-01-02 12:00'",
    );
    assert_eq!(
        cdf.query_rows(&sql).await,
        ["2025-01-03T00:00:00Z 3880.0 min", "2025-01-03T00:00:00Z 5319.0 max"]
    );
    // CDF adds an interpolated bucket at the start of a range, which must not appear because of a predicate.
    let sql = select(
        "id = 5 AND aggregation = 'interpolation' AND granularity = '1h' AND timestamp >= '2025-01-01 03:00'",
    );
    assert_eq!(cdf.query_rows(&sql).await, ["2025-01-01T10:00:00Z 600.0 interpolation"]);
    let message = cdf.expect_error_message(&select("id = 1 AND aggregation = 'min'")).await;
    assert!(message.contains("datapoints: aggregation: it needs granularity"), "{message}");
    let sql = "SELECT count, max FROM _cdf.time_series_aggregates WHERE externalId = 'flow' AND timestamp = '2025-01-02'";
    assert_eq!(cdf.query_rows(sql).await, ["1440 3879.0"]);
}

#[tokio::test]
async fn the_analysis_functions_take_an_id_or_an_external_id() {
    let cdf = create_fixture("");
    for id in ["5", "'sparse'"] {
        let sql = format!(
            "SELECT value FROM _cdf.time_series_resample({id}, '2025-01-01 01:00', '2025-01-01 03:00', '1h')"
        );
        assert_eq!(cdf.query_rows(&sql).await, ["60.0", "120.0"]);
    }
    let sql = "SELECT t.id, s.max FROM _cdf.timeseries t, LATERAL _cdf.time_series_summary(t.id, '2025-01-01', '2025-01-02') s
               WHERE t.assetId = 2 ORDER BY 1";
    assert_eq!(cdf.query_rows(sql).await, ["2 3439.0", "3 4439.0"]);
    let sql = "SELECT p.external_id, s.count FROM Pump p, LATERAL _cdf.time_series_summary(p.flow, '2025-01-01', '2025-01-02') s
               WHERE s.count > 0 ORDER BY 1";
    assert_eq!(cdf.query_rows(sql).await, ["p1 1440", "p2 1440"]);
    let sql = "SELECT string_value FROM _cdf.time_series_states('state', '2025-01-01', '2025-01-02')";
    assert_eq!(cdf.query_rows(sql).await, ["off", "on", "off"]);
    let message = cdf
        .expect_error_message("SELECT * FROM _cdf.time_series_states(1.5, '2025-01-01', '2025-01-02')")
        .await;
    assert!(message.contains("id: expected an integer or a string"), "{message}");
}

#[tokio::test]
async fn gap_filling_reads_the_points_next_to_its_range() {
    let sql = "SELECT time_bucket_gapfill('1 hour', timestamp) AS hour, locf(max(value)) FROM _cdf.datapoints
               WHERE id = 5 AND timestamp >= '2025-01-01 11:00' AND timestamp < '2025-01-01 12:00' GROUP BY 1";
    assert_eq!(create_fixture("").query_rows(sql).await, ["2025-01-01T11:00:00Z 600.0"]);
}

#[tokio::test]
async fn report_shapes_are_pushed_down() {
    let cdf = create_fixture("");
    let points = "FROM _cdf.datapoints WHERE externalId IN ('flow', 'plant:level')";
    for (sql, max_points) in [
        (format!("SELECT DISTINCT ON (id) id, value {points} ORDER BY id, timestamp DESC"), 2),
        (
            format!(
                "SELECT id, to_date(timestamp), last(value, timestamp) - first(value, timestamp) {points} GROUP BY 1, 2"
            ),
            12,
        ),
        (
            format!(
                "SELECT to_date(timestamp - INTERVAL 6 HOURS), avg(value * 2) FILTER (WHERE id = 1) {points} GROUP BY 1"
            ),
            0,
        ),
        (format!("SELECT value {points} AND date_format(timestamp, 'yyyy-MM-dd HH') = '2025-01-02 03'"), 120),
        (
            format!(
                "SELECT value {points} AND value > 6310 AND timestamp >= '2025-01-01' AND timestamp < '2025-02-01'"
            ),
            60,
        ),
    ] {
        cdf.assert_points_fetched(&sql, max_points).await;
    }
}
