//! A CTE with several references is computed once, unless that would read more or change the result.

use super::create_large_fixture;
use crate::support::Fixture;

const PUMPS: &str = "WITH c AS (SELECT rank, flow, kind, batch FROM Pump WHERE rank < 1000)";

/// Asserts the sorted result of `sql`, and returns the number of instances and datapoints that CDF served.
async fn count_fetched_rows(cdf: &Fixture, sql: &str, expected: &[&str]) -> u64 {
    let (mut rows, counters) = cdf.query_with_counters(sql).await;
    rows.sort();
    assert_eq!(rows, expected, "{sql}");
    counters.rows + counters.datapoints
}

#[tokio::test]
async fn cte_with_three_references_is_read_once() {
    let cdf = create_large_fixture();
    for (query, expected) in [
        (
            "SELECT count(*), max(d.flow) FROM c a JOIN c b ON b.rank = a.batch + 1 JOIN c d ON d.rank = b.batch + 1",
            &["998 499.5"][..],
        ),
        (
            "SELECT count(DISTINCT x) FROM (SELECT rank x FROM c UNION ALL SELECT batch FROM c WHERE kind = 'gear'
             UNION ALL SELECT rank + 1 FROM c)",
            &["1001"],
        ),
        (
            "SELECT count(*) FROM c WHERE rank % 1000 > (SELECT avg(rank) FROM c) AND flow < (SELECT max(flow) FROM c)",
            &["449"],
        ),
        (
            ", d AS (SELECT kind, median(rank) m FROM c GROUP BY 1), e AS (SELECT m FROM d UNION ALL SELECT m FROM d)
             SELECT count(*) FROM e x, e y, c WHERE c.rank % 1000 = 0",
            &["64"],
        ),
    ] {
        assert_eq!(count_fetched_rows(&cdf, &format!("{PUMPS} {query}"), expected).await, 1000, "{query}");
    }
    let points =
        "WITH p AS (SELECT timestamp, value FROM time_series_datapoints WHERE instance_id = 'plant:m0')
        SELECT count(*) FROM p a JOIN p b ON b.value = a.value + 1 JOIN p c ON c.value = b.value + 1";
    assert_eq!(count_fetched_rows(&cdf, points, &["98"]).await, 100);
    for explain in ["EXPLAIN", "EXPLAIN ANALYZE"] {
        let plan = cdf
            .query_rows(&format!("{explain} {PUMPS} SELECT rank FROM c UNION ALL SELECT batch FROM c"))
            .await;
        let count_lines = |text| plan.iter().filter(|line| line.contains(text)).count();
        assert_eq!(["CdfScan: Pump [batch, rank]", "CteScan: $cte_1"].map(count_lines), [1, 2], "{plan:#?}");
    }
}

#[tokio::test]
async fn references_keep_their_pushdown_if_none_reads_the_whole_cte() {
    let cdf = create_large_fixture();
    for (query, expected, max_row_count) in [
        ("SELECT rank FROM c WHERE rank = 1 UNION ALL SELECT rank FROM c WHERE rank = 2", &["1", "2"][..], 2),
        ("SELECT count(*) FROM ((SELECT * FROM c LIMIT 2) UNION ALL (SELECT * FROM c LIMIT 3))", &["5"], 5),
        ("SELECT count(*) FROM (SELECT rank FROM c UNION ALL SELECT rank FROM c LIMIT 4)", &["4"], 8),
        ("SELECT count(*) FROM c UNION ALL SELECT max(rank) FROM c", &["199999", "200000"], 0),
        ("(SELECT rank FROM c ORDER BY rank LIMIT 1) UNION ALL SELECT rank FROM c WHERE rank = 5", &["0", "5"], 3),
        (
            "SELECT b.rank FROM Site s JOIN c a ON a.instance_id = s.lead_instance_id JOIN c b ON b.rank = a.batch
             WHERE s.external_id = 's1'",
            &["7"],
            3,
        ),
    ] {
        let sql = format!("WITH c AS (SELECT * FROM Pump) {query}");
        assert!(count_fetched_rows(&cdf, &sql, expected).await <= max_row_count, "{query}");
    }
}

#[tokio::test]
async fn sharing_does_not_change_results() {
    let cdf = create_large_fixture();
    for (sql, expected) in [
        (
            "WITH c AS (SELECT rank, 10 DIV rank AS ratio FROM Pump WHERE rank < 3)
             SELECT rank FROM c UNION ALL SELECT ratio FROM c WHERE rank = 2",
            &["0", "1", "2", "5"][..],
        ),
        (
            "SELECT (WITH c AS (SELECT rank FROM Pump WHERE rank < 9 AND rank < t.n)
                     SELECT count(*) FROM c a, c b) FROM VALUES (2), (3) t(n)",
            &["4", "9"],
        ),
        (
            "WITH RECURSIVE c AS (SELECT DISTINCT rank FROM Pump WHERE rank < 3),
               r(n) AS (SELECT max(rank % 9) FROM c UNION ALL SELECT c.rank FROM r JOIN c ON c.rank = r.n - 1)
             SELECT n FROM r UNION ALL SELECT count(*) FROM r",
            &["0", "1", "2", "3"],
        ),
        ("WITH c AS (SELECT uuid() AS u) SELECT a.u = b.u FROM c a, c b", &["true"]),
    ] {
        assert_eq!(cdf.query_sorted_rows(sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn shared_cte_stays_behind_its_security_barrier() {
    let cdf = create_large_fixture();
    cdf.run_sql(&format!(
        "CREATE SCHEMA s; CREATE VIEW s.v AS {PUMPS} SELECT a.rank FROM c a JOIN c b ON b.rank = a.batch + 998;
         CREATE USER ann; GRANT USAGE ON CATALOG main TO ann; GRANT USAGE, SELECT ON SCHEMA s TO ann"
    ))
    .await;
    let ann = cdf.as_user("ann");
    assert_eq!(
        count_fetched_rows(&ann, "SELECT rank FROM s.v WHERE 1 / (rank - 5) < 0", &["0", "1"]).await,
        1000
    );
    for explain in ["EXPLAIN", "EXPLAIN ANALYZE"] {
        let plan = ann.query_rows(&format!("{explain} SELECT rank FROM s.v")).await.join("\n");
        assert!(["Pump", "Cte", "rows=1000"].iter().all(|text| !plan.contains(text)), "{plan}");
    }
}
