//! Snapshots of EXPLAIN, which include each request body. `INSTA_UPDATE=always` rewrites them.

use super::{count_requests, create_large_fixture};

#[tokio::test]
async fn explain_shows_requests_and_local_reasons_without_reading() {
    let cdf = create_large_fixture();
    let mut plans = Vec::new();
    for sql in [
        "SELECT rank FROM Pump WHERE kind = 'gear'",
        "SELECT rank FROM Pump WHERE site = 's1'",
        "SELECT rank FROM Pump WHERE kind LIKE 'ge%'",
        "SELECT count(*) FROM Pump",
        "SELECT count(*) FROM Pump WHERE upper(kind) = 'GEAR'",
        "SELECT rank FROM Pump ORDER BY external_id LIMIT 3",
        "SELECT rank FROM Pump ORDER BY rank DESC LIMIT 3",
        "SELECT rank FROM Site s JOIN Pump p ON p.site_instance_id = s.instance_id WHERE region = 'r1'",
        "SELECT rank FROM Site s LEFT JOIN Pump p ON p.site = s.external_id",
        "SELECT avg(value) FROM time_series_datapoints WHERE instance_id = 'a:b'",
        "SELECT avg(value) FROM time_series_datapoints WHERE instance_id = 'a:b' AND value > 1",
    ] {
        let (lines, counters) = cdf.query_with_counters(&format!("EXPLAIN {sql}")).await;
        assert_eq!(count_requests(&counters), 0, "{sql}");
        plans.push(format!("-- {sql}\n{}", lines.join("\n")));
    }
    insta::assert_snapshot!("plans", plans.join("\n\n"));
}

/// Replaces the values of the metrics that vary between runs.
fn mask_measurements(line: &str) -> String {
    let mask = |field: &str| match field.split_once('=') {
        Some((name @ ("time" | "waiting" | "bytes"), _)) => format!("{name}=_"),
        _ => field.to_owned(),
    };
    line.split(", ").map(mask).collect::<Vec<_>>().join(", ")
}

#[tokio::test]
async fn explain_analyze_shows_metrics_of_every_operator() {
    let cdf = create_large_fixture();
    let mut plans = Vec::new();
    for sql in [
        "SELECT rank FROM Pump WHERE batch = 7",
        "SELECT upper(kind), count(*) FROM Site s JOIN Pump p ON p.instance_id = s.lead_instance_id WHERE region = 'r1' GROUP BY 1 ORDER BY 2",
        "WITH RECURSIVE t(n) AS (SELECT 1L UNION ALL SELECT n + 1 FROM t WHERE n < 5) SELECT n FROM t",
    ] {
        let lines = cdf.query_rows(&format!("EXPLAIN ANALYZE {sql}")).await;
        let lines: Vec<_> = lines.iter().map(|line| mask_measurements(line)).collect();
        plans.push(format!("-- {sql}\n{}", lines.join("\n")));
    }
    insta::assert_snapshot!("analyzed_plans", plans.join("\n\n"));
}
