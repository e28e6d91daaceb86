//! Work that is larger than the memory limit.

use cdfsql_sim::Options;

use super::large_project;
use crate::support::Fixture;

/// About 130 MB of rows.
const ROWS: &str = "(SELECT value AS n, repeat('x', 500) || value AS text FROM time_series_datapoints WHERE instance_id = 'long:quarter')";

#[tokio::test]
async fn sorts_groupings_and_joins_spill_to_disk() {
    let cdf = Fixture::with_engine_options(
        large_project::get_project(),
        Options { page_cap: Some(4_000), ..Options::default() },
        |options| options.limits.max_memory_bytes = 96 << 20,
    );
    for sql in [
        format!(
            "SELECT count(text) FROM (SELECT text, row_number() OVER (ORDER BY n DESC) AS r FROM {ROWS}) WHERE r > 0"
        ),
        format!("SELECT count(*) FROM (SELECT text FROM {ROWS} GROUP BY text)"),
        format!("SELECT count(text) FROM (SELECT text FROM {ROWS} ORDER BY n DESC LIMIT 1000001)"),
        format!("SELECT count(*) FROM {ROWS} a JOIN {ROWS} b ON a.n = b.n AND a.text >= b.text"),
    ] {
        assert_eq!(cdf.query_rows(&sql).await, ["250000"], "{sql}");
    }
    let plan = cdf.query_rows(&format!("EXPLAIN ANALYZE SELECT text FROM {ROWS} ORDER BY n DESC")).await;
    assert!(plan.iter().any(|line| line.contains("spills=") && !line.contains("spills=0")), "{plan:#?}");
}

#[tokio::test]
async fn operators_that_cannot_spill_fail_at_the_memory_limit() {
    let cdf = Fixture::with_engine_options(large_project::get_project(), Options::default(), |options| {
        options.limits.max_memory_bytes = 4 << 20
    });
    let doubling = |union| {
        format!(
            "WITH RECURSIVE t(n) AS (SELECT 1L {union} SELECT 2 * n + b FROM t, VALUES (0), (1) v(b) WHERE n < 1e6) SELECT max(n) FROM t"
        )
    };
    let window = |function| format!("SELECT max(w) FROM (SELECT {function} AS w FROM range(1000000))");
    for sql in [doubling("UNION ALL"), doubling("UNION"), window("sum(id) OVER ()")] {
        assert!(cdf.expect_error_message(&sql).await.contains("more memory than the limit"), "{sql}");
    }
    assert_eq!(cdf.query_rows(&window("row_number() OVER ()")).await, ["1000000"], "this one streams");
}
