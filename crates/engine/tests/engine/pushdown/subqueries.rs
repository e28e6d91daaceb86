//! Subqueries and LATERAL over literal rows. Turning pushdown off does not change how these are planned, so the
//! expected rows are written out.

use super::create_large_fixture;

const TABLES: &str = "WITH a(id, k) AS (VALUES (1, 10), (2, 20), (3, NULL), (4, 10), (5, 50)),
                           b(k, v) AS (VALUES (10, 1), (10, 2), (10, 3), (20, NULL), (NULL, 9))";

#[tokio::test]
async fn subqueries_follow_sql_semantics() {
    let cdf = create_large_fixture();
    for (query, expected) in [
        ("SELECT id, (SELECT count(*) FROM b WHERE b.k = a.k) FROM a", "1 3|2 1|3 0|4 3|5 0"),
        ("SELECT id, (SELECT sum(v) + a.id FROM b WHERE b.k < a.k) FROM a", "1 NULL|2 8|3 NULL|4 NULL|5 11"),
        (
            "SELECT id, (SELECT v FROM b WHERE b.k = a.k ORDER BY v DESC LIMIT 1 OFFSET 1) FROM a",
            "1 2|2 NULL|3 NULL|4 2|5 NULL",
        ),
        ("SELECT id, (SELECT v FROM b WHERE b.v = a.id) FROM a", "1 1|2 2|3 3|4 NULL|5 NULL"),
        (
            "SELECT id, (SELECT count(*) FROM b WHERE b.k <=> a.k HAVING count(*) < 3) FROM a",
            "1 NULL|2 1|3 1|4 NULL|5 0",
        ),
        ("SELECT id, k IN (SELECT k FROM b) FROM a", "1 true|2 true|3 NULL|4 true|5 NULL"),
        ("SELECT id, EXISTS (SELECT count(*) FROM b WHERE b.k = a.k) FROM a WHERE id > 4", "5 true"),
        ("SELECT id FROM a WHERE id NOT IN (SELECT v FROM b WHERE b.k = a.k)", "3|4|5"),
        ("SELECT id FROM a WHERE k NOT IN (SELECT k FROM b)", ""),
        ("SELECT id FROM a WHERE k NOT IN (SELECT k FROM b WHERE k > 10)", "1|4|5"),
        ("SELECT id FROM a WHERE id = 3 OR NOT (k IN (SELECT k FROM b))", "3"),
        ("SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k LIMIT 1 OFFSET 2)", "1|4"),
        (
            "SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND EXISTS (SELECT 1 FROM b c WHERE c.v = a.id + b.v))",
            "1",
        ),
        (
            "SELECT k, (SELECT max(v) FROM b WHERE b.k = a.k) FROM a GROUP BY k HAVING count(*) > (SELECT min(v) FROM b)",
            "10 3",
        ),
        ("SELECT sum((SELECT count(*) FROM b WHERE b.k = a.k)) FROM a", "7"),
        ("SELECT id, x.w FROM a, LATERAL (SELECT a.id * 2 AS w) x WHERE id < 3", "1 2|2 4"),
        ("SELECT id, x.k FROM a, LATERAL (SELECT v AS k FROM b WHERE b.k = a.k AND v > a.id) x", "1 2|1 3"),
        (
            "SELECT id, x.v FROM a LEFT JOIN LATERAL (SELECT v FROM b WHERE b.k = a.k ORDER BY v LIMIT 2) x ON x.v > 1 WHERE id < 4",
            "1 2|2 NULL|3 NULL",
        ),
        (
            "SELECT id, x.n FROM a, LATERAL (SELECT k, count(*) AS n FROM b WHERE b.k <= a.k GROUP BY k) x WHERE id < 4",
            "1 3|2 1|2 3",
        ),
        (
            "SELECT id, x.k FROM a, LATERAL (SELECT DISTINCT k FROM b WHERE v >= a.id UNION ALL SELECT a.id) x WHERE id > 3",
            "4 4|4 NULL|5 5|5 NULL",
        ),
        (
            "SELECT id, x.r FROM a, LATERAL (SELECT sum(v) OVER () AS r FROM b WHERE v > a.id AND k = 10) x",
            "1 5|1 5|2 3",
        ),
        (
            "SELECT id, y.s FROM a, LATERAL (SELECT z.s FROM b, LATERAL (SELECT a.id + b.v AS s) z WHERE b.v = 9) y WHERE id < 3",
            "1 10|2 11",
        ),
        (
            "SELECT a.id, x.v FROM a, LATERAL (SELECT q.v FROM (SELECT * FROM b WHERE v = a.id) p LEFT JOIN (SELECT * FROM b WHERE v = a.id + 1) q ON p.k = q.k) x",
            "1 2|2 3|3 NULL",
        ),
        // `=` stays null-rejecting beside the null-safe keys of a join.
        ("SELECT id FROM a WHERE k = (SELECT max(k) FROM b WHERE b.v <= a.id AND b.k <=> a.k)", "1|4"),
        ("SELECT id FROM a JOIN (SELECT k, 3 AS n FROM b) c ON a.id <=> c.n WHERE a.k = c.k", ""),
        // An aggregate of outer columns belongs to the outer query.
        ("SELECT (SELECT sum(id)) FROM a", "15"),
        ("SELECT (SELECT count(*) FILTER (WHERE id > 3)) FROM a", "2"),
        ("SELECT k FROM a GROUP BY k HAVING EXISTS (SELECT 1 FROM b WHERE v = max(a.id))", "20|NULL"),
        (
            "SELECT k, (SELECT (SELECT max(v) + min(a.id)) FROM b) FROM a WHERE id < 3 GROUP BY k",
            "10 10|20 11",
        ),
        ("SELECT id, (SELECT grouping(id)) FROM a WHERE id = 1 GROUP BY ROLLUP (id)", "1 0|NULL 1"),
        ("SELECT k FROM a GROUP BY k HAVING (k, count(*)) IN (SELECT k, v FROM b)", "10"),
        (
            "SELECT EXISTS (SELECT 1 FROM b WHERE b.k = a.k), count(*) FROM a GROUP BY EXISTS (SELECT 1 FROM b WHERE b.k = a.k)",
            "false 2|true 3",
        ),
        ("SELECT id FROM a WHERE CAST(id AS BIGINT) IN (SELECT v FROM b WHERE a.k > v OR a.k = b.k)", "1|2"),
        ("SELECT id FROM a WHERE id IN (SELECT v + 1 AS v FROM b WHERE a.k > v)", "2|4"),
        (
            "SELECT * FROM (VALUES ((SELECT max(v) FROM b), 1 IN (SELECT v FROM b)), (0, false))",
            "0 false|9 true",
        ),
        ("SELECT x.* FROM a, LATERAL (SELECT a.*, (SELECT min(v) FROM b)) x WHERE a.id = 1", "1 10 1"),
        (
            "SELECT id, x.v FROM a, LATERAL (SELECT p.v FROM (SELECT * FROM b WHERE v = a.id) p RIGHT JOIN (SELECT 1 AS v) q ON p.v = q.v) x WHERE id < 3",
            "1 1|2 NULL",
        ),
    ] {
        let mut rows = cdf.query_rows(&format!("{TABLES} {query}")).await;
        rows.sort();
        assert_eq!(rows.join("|"), expected, "{query}");
    }
}

#[tokio::test]
async fn a_scalar_subquery_of_several_rows_is_an_error() {
    let cdf = create_large_fixture();
    for query in [
        "SELECT (SELECT v FROM b WHERE b.k = a.k) FROM a",
        "SELECT id FROM a WHERE id = (SELECT v FROM b)",
        "SELECT (SELECT 5 UNION ALL SELECT 6)",
    ] {
        assert!(
            cdf.expect_error_message(&format!("{TABLES} {query}")).await.contains("more than one row"),
            "{query}"
        );
    }
}

#[tokio::test]
async fn a_long_chain_of_refinements_is_planned_without_copying_them() {
    let step =
        |n: usize| format!("t{} AS (SELECT CASE WHEN x > 0 THEN x + 1 ELSE x END AS x FROM t{n})", n + 1);
    let steps: Vec<_> = (0..30).map(step).collect();
    let sql = format!(
        "WITH t0 AS (SELECT rank AS x FROM Pump WHERE rank < 3), {} SELECT x FROM t30 WHERE x > 31",
        steps.join(", ")
    );
    assert_eq!(create_large_fixture().query_rows(&sql).await, ["32"]);
}

#[tokio::test]
async fn misplaced_outer_references_are_errors() {
    let cdf = create_large_fixture();
    for (query, expected) in [
        ("SELECT id FROM a WHERE id = (SELECT max(a.k))", "allowed only in that query's select list"),
        ("SELECT * FROM a, LATERAL (SELECT max(a.k)) x", "allowed only in that query's select list"),
        ("SELECT (SELECT max(v) FROM b WHERE v = a.id) FROM a GROUP BY k", "must be in GROUP BY"),
    ] {
        let message = cdf.expect_error_message(&format!("{TABLES} {query}")).await;
        assert!(message.contains(expected), "{query}: {message}");
    }
}

#[tokio::test]
async fn asof_join_looks_up_each_distinct_key_and_time() {
    // `long:quarter` has one point per second, whose value is its index.
    let sql = "SELECT e.id, d.value
        FROM VALUES (1, 'long:quarter', TIMESTAMP '2024-01-01 00:00:09.5'), (2, 'long:quarter', TIMESTAMP '2024-01-01 00:01:39'),
            (3, 'long:quarter', TIMESTAMP '2023-01-01'), (4, NULL, TIMESTAMP '2024-01-02'), (5, 'long:quarter', NULL),
            (6, 'long:quarter', TIMESTAMP '2024-01-01 00:01:39') e(id, series, t)
        ASOF LEFT JOIN time_series_datapoints d ON d.instance_id = e.series AND e.t >= d.timestamp ORDER BY 1";
    let (rows, counters) = create_large_fixture().query_with_counters(sql).await;
    assert_eq!(rows, ["1 9.0", "2 99.0", "3 NULL", "4 NULL", "5 NULL", "6 99.0"]);
    assert_eq!(counters.datapoints, 2, "{counters:?}");
}

#[tokio::test]
async fn correlated_array_subquery_keeps_its_order() {
    let cdf = create_large_fixture();
    cdf.run_sql("SET dialect = postgres").await;
    let query = "SELECT id, ARRAY(SELECT v FROM b WHERE b.k = a.k ORDER BY v DESC)::text FROM a WHERE id > 3";
    assert_eq!(cdf.query_sorted_rows(&format!("{TABLES} {query}")).await, ["4 {3,2,1}", "5 {}"]);
}

#[tokio::test]
async fn correlated_subqueries_group_equal_jsonb_values() {
    let cdf = create_large_fixture();
    cdf.run_sql("SET dialect = postgres").await;
    let rows = "(VALUES (1, '1.0'::jsonb), (2, '1'), (3, '2.50')) t(k, j)";
    let sql = format!("SELECT (SELECT j::text), sum(k) FROM {rows} GROUP BY j HAVING j = '2.5'");
    assert_eq!(cdf.query_rows(&sql).await, ["2.50 3"]);
    let count = format!("SELECT count(*) FROM (SELECT DISTINCT j FROM {rows} WHERE k <= o.k) s");
    let sql = format!("SELECT k, ({count}) FROM (VALUES (2), (3)) o(k) ORDER BY k");
    assert_eq!(cdf.query_rows(&sql).await, ["2 1", "3 2"]);
}

#[tokio::test]
async fn limit_ends_a_recursion_whose_iteration_is_infinite() {
    let inner = "WITH RECURSIVE b(n) AS (SELECT n FROM a UNION ALL SELECT n FROM b) SELECT n FROM b";
    let sql = format!("WITH RECURSIVE a(n) AS (SELECT 1 UNION ALL ({inner})) SELECT n FROM a LIMIT 3");
    assert_eq!(create_large_fixture().query_rows(&sql).await, ["1", "1", "1"]);
}
