use cdfsql_sim::{Point, Project, Series};
use serde_json::{Value as Json, json};

use crate::support::*;

const HOUR_MS: i64 = 3_600_000;
/// 2025-03-29 00:00 UTC, the day before Europe's clocks go forward.
const DAY_BEFORE_DST_MS: i64 = 1_743_206_400_000;

fn start_simulator() -> TestServer {
    let mixed = [
        Point::new_numeric(-5, 9.0),
        Point::new_numeric(1, 1.0),
        Point::new_numeric(2, 2.0).with_status(Point::UNCERTAIN),
        Point::new_missing(3),
        Point::new_numeric(4, f64::INFINITY).with_status(Point::BAD),
    ];
    let all = [
        Series::from_points("s:mixed", mixed),
        Series::from_numbers("s:ramp", [(0, 0.0), (1000, 10.0), (4000, 10.0), (6000, 30.0)])
            .with_unit("temperature:deg_c"),
        Series::new_regular("s:hourly", DAY_BEFORE_DST_MS, HOUR_MS, 5000, |i| i as f64),
        Series::from_points("s:text", [Point::new_string(1, "on")]),
        Series::new_regular("s:state", 1, 1, 2, |i| i as f64).with_state_labels(&["idle"]),
    ];
    TestServer::start_simulator(all.into_iter().fold(Project::new(), Project::with_series), "")
}

fn build_item(id: &str, mut fields: Json) -> Json {
    fields["instanceId"] = json!({"space": "s", "externalId": id});
    fields
}

async fn read_datapoints(cdf: &TestServer, path: &str, id: &str, fields: Json) -> Json {
    cdf.fetch_json(path, json!({"items": [build_item(id, fields)]})).await["items"][0]["datapoints"].take()
}

#[tokio::test]
async fn raw_points_follow_the_range_and_the_status_flags() {
    let cdf = start_simulator();
    let good = json!({"timestamp": 1, "value": 1.0});
    assert_eq!(read_datapoints(&cdf, POINTS, "mixed", json!({})).await, json!([good]));
    assert_eq!(
        read_datapoints(&cdf, POINTS, "mixed", json!({"start": -5, "end": 1})).await,
        json!([{"timestamp": -5, "value": 9.0}])
    );
    let uncertain = read_datapoints(&cdf, POINTS, "mixed", json!({"treatUncertainAsBad": false})).await;
    assert_eq!(uncertain, json!([good, {"timestamp": 2, "value": 2.0}]));
    let bad = json!({"code": Point::BAD, "symbol": "Bad"});
    assert_eq!(
        read_datapoints(
            &cdf,
            POINTS,
            "mixed",
            json!({"start": 3, "ignoreBadDataPoints": false, "includeStatus": true})
        )
        .await,
        json!([{"timestamp": 3, "status": bad}, {"timestamp": 4, "value": "Infinity", "status": bad}])
    );
    assert_eq!(
        read_datapoints(&cdf, POINTS, "text", json!({})).await,
        json!([{"timestamp": 1, "value": "on"}])
    );
    assert_eq!(
        read_datapoints(&cdf, POINTS, "state", json!({})).await,
        json!([{"timestamp": 1, "numericValue": 0, "stringValue": "idle"}, {"timestamp": 2, "numericValue": 1}])
    );
    let converted = read_datapoints(&cdf, POINTS, "ramp", json!({"targetUnit": "temperature:deg_f"})).await;
    assert!((converted[1]["value"].as_f64().unwrap() - 50.0).abs() < 1e-9);
}

#[tokio::test]
async fn pagination_returns_all_points_and_buckets() {
    let cdf = start_simulator();
    cdf.apply_settings("faults=0.4,fault_kinds=short+empty");
    for (mut fields, name) in
        [(json!({}), "value"), (json!({"aggregates": ["sum"], "granularity": "1h"}), "sum")]
    {
        fields["limit"] = 700.into();
        let mut values = Vec::new();
        while values.is_empty() || !fields["cursor"].is_null() {
            let page = &cdf
                .fetch_json(POINTS, json!({"items": [build_item("hourly", fields.clone())]}))
                .await["items"][0];
            values.extend(
                page["datapoints"].as_array().unwrap().iter().map(|point| point[name].as_f64().unwrap()),
            );
            fields["cursor"] = page["nextCursor"].clone();
        }
        assert_eq!(values, (0..5000).map(f64::from).collect::<Vec<_>>());
    }
    assert_eq!((cdf.simulator.get_counters().datapoints, cdf.simulator.get_counters().buckets), (5000, 5000));
}

#[tokio::test]
async fn average_is_weighted_by_time() {
    let names =
        ["count", "sum", "min", "max", "average", "interpolation", "stepInterpolation", "totalVariation"];
    let buckets = read_datapoints(
        &start_simulator(),
        POINTS,
        "ramp",
        json!({"end": 6000, "granularity": "5s", "aggregates": names}),
    )
    .await;
    // The areas are 5 + 30 + 15 over five seconds, then 25 over the one second that the curve still covers.
    let expected = json!([
        {"timestamp": 0, "count": 3, "sum": 20.0, "min": 0.0, "max": 10.0, "average": 10.0,
         "interpolation": 0.0, "stepInterpolation": 0.0, "totalVariation": 20.0},
        {"timestamp": 5000, "count": 1, "sum": 30.0, "min": 30.0, "max": 30.0, "average": 25.0,
         "interpolation": 20.0, "stepInterpolation": 10.0, "totalVariation": 10.0},
    ]);
    assert_eq!(buckets, expected);
}

#[tokio::test]
async fn buckets_start_at_a_whole_unit_and_follow_the_time_zone() {
    let cdf = start_simulator();
    let minutes = |minutes: i64| DAY_BEFORE_DST_MS + minutes * 60_000;
    for (granularity, zone, start, end, expected) in [
        ("5h", "UTC", 223, 500, vec![(180, 5), (480, 5)]),
        ("60m", "UTC", 223, 230, vec![(223, 1)]),
        ("1h", "UTC+05:30", 100, 101, vec![(90, 1)]),
        ("1d", "Europe/Oslo", 1440, 2800, vec![(1380, 23), (2760, 24)]),
        ("1mo", "UTC", 0, 5000, vec![(-28 * 1440, 72), (3 * 1440, 720)]),
    ] {
        let fields = json!({"start": minutes(start), "end": minutes(end), "granularity": granularity,
                            "timeZone": zone, "aggregates": ["count"]});
        let expected = expected.iter().map(|(at, count)| json!({"timestamp": minutes(*at), "count": count}));
        assert_eq!(
            read_datapoints(&cdf, POINTS, "hourly", fields).await,
            expected.collect::<Json>(),
            "{granularity}"
        );
    }
    let fields = json!({"start": DAY_BEFORE_DST_MS + 7 * HOUR_MS, "granularity": "100000h", "aggregates": ["sum", "min"]});
    let bucket = &read_datapoints(&cdf, POINTS, "hourly", fields).await[0];
    assert_eq!(
        (&bucket["sum"], &bucket["min"]),
        (&json!((7..5000).map(f64::from).sum::<f64>()), &json!(7.0))
    );
}

#[tokio::test]
async fn switch_makes_latest_bound_inclusive() {
    let cdf = start_simulator();
    let time = async || {
        read_datapoints(&cdf, "/timeseries/data/latest", "ramp", json!({"before": 4000})).await[0]["timestamp"].take()
    };
    assert_eq!(time().await, 1000);
    cdf.apply_settings("latest_includes_before");
    assert_eq!(time().await, 4000);
}

#[tokio::test]
async fn invalid_requests_are_rejected() {
    let cdf = start_simulator();
    let counted =
        |granularity, limit| json!({"aggregates": ["count"], "granularity": granularity, "limit": limit});
    for (items, status) in [
        (vec![build_item("ramp", json!({"limit": 1000})); 100], 200),
        (vec![build_item("ramp", json!({"limit": 1})); 101], 400),
        (vec![build_item("ramp", json!({"limit": 50_001})); 2], 400),
        (vec![build_item("ramp", json!({"limit": 100_000})), build_item("ramp", counted("1d", 10_000))], 200),
        (vec![build_item("ramp", counted("1d", 5001)); 2], 400),
        (vec![build_item("ramp", counted("1w", 1))], 400),
        (vec![build_item("ramp", counted("121s", 1))], 400),
        (vec![build_item("ramp", counted("1d", 1)), build_item("text", counted("1d", 1))], 400),
        (vec![build_item("ramp", json!({"aggregates": ["count"]}))], 400),
        (vec![build_item("ramp", json!({"aggregates": ["avg"], "granularity": "1d"}))], 400),
        (vec![build_item("ramp", json!({"start": 5, "end": 5}))], 400),
        (vec![build_item("ramp", json!({"start": "2025-01-01T00:00:00Z"}))], 400),
        (vec![build_item("ramp", json!({"end": 4_102_444_800_001_i64}))], 400),
        (vec![build_item("ramp", json!({"targetUnit": "length:m"}))], 400),
    ] {
        assert_eq!(cdf.fetch_status(POINTS, json!({"items": items})).await, status, "{}", items[0]);
    }
    let items = json!([build_item("unknown", json!({})), build_item("ramp", json!({}))]);
    let (status, response) = send_request(cdf.build_request(POINTS, &json!({"items": items}))).await;
    assert_eq!((status, &response["error"]["missing"]), (400, &json!([items[0]])));
    let response = cdf.fetch_json(POINTS, json!({"items": items, "ignoreUnknownIds": true})).await;
    assert_eq!(response["items"][0]["instanceId"], items[1]["instanceId"]);
}

#[tokio::test]
async fn variances_and_status_aggregates_are_per_bucket() {
    let cdf = start_simulator();
    let first = async |id, granularity, names: &[&str]| {
        read_datapoints(&cdf, POINTS, id, json!({"granularity": granularity, "aggregates": names})).await[0]
            .take()
    };
    assert_eq!(first("ramp", "2s", &["discreteVariance"]).await["discreteVariance"], 25.0);
    cdf.apply_settings("sample_variance");
    assert_eq!(first("ramp", "2s", &["discreteVariance"]).await["discreteVariance"], 50.0);
    let slope_variance =
        first("ramp", "1s", &["continuousVariance"]).await["continuousVariance"].as_f64().unwrap();
    assert!((slope_variance - 100.0 / 12.0).abs() < 1e-9);
    assert_eq!(
        first("mixed", "1s", &["count", "countBad", "durationGood", "maxDatapoint"]).await,
        json!({"timestamp": 0, "count": 1, "countBad": 2, "durationGood": 2, "maxDatapoint": {"timestamp": 1, "value": 1.0}})
    );
}
