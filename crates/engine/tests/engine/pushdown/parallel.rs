//! Large inputs run in several partitions, with the same results as in one.

use cdfsql_sim::{Options, Project};

use super::create_large_fixture;
use crate::support::Fixture;

/// Enough rows for parallel execution. `k` has 1,000 values, and `id` is not known to be sorted.
const ROWS: &str = "(SELECT id * 7 % 150000 AS id, id % 1000 AS k FROM range(150000))";

fn create_local_fixture() -> Fixture {
    Fixture::new(Project::new(), Options::default())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn blocking_operators_use_every_worker_for_large_inputs() {
    let cdf = create_local_fixture();
    for (sql, expected) in [
        (
            format!(
                "SELECT count_if(id = n - 1) FROM (SELECT id, row_number() OVER (ORDER BY id) AS n FROM {ROWS})"
            ),
            "150000",
        ),
        (
            format!(
                "SELECT count(*), min(n), sum(s) FROM (SELECT count(*) AS n, sum(id) AS s FROM {ROWS} GROUP BY k)"
            ),
            "1000 150 11249925000",
        ),
        (
            format!("SELECT count(*), max(n) FROM (SELECT count(*) AS n FROM {ROWS} GROUP BY ROLLUP(k))"),
            "1001 150000",
        ),
        (
            format!("SELECT count_if(f = k * 7) FROM (SELECT k, first(id) AS f FROM {ROWS} GROUP BY k)"),
            "1000",
        ),
        (
            format!(
                "SELECT sum(n) FROM (SELECT row_number() OVER (PARTITION BY k ORDER BY id) AS n FROM {ROWS})"
            ),
            "11325000",
        ),
        (
            format!("SELECT min(n), count(*) FROM (SELECT count(id) OVER (PARTITION BY k) AS n FROM {ROWS})"),
            "150 150000",
        ),
        (format!("SELECT count(*) FROM (SELECT DISTINCT if(k % 2 = 0, 0.0D, -1 * 0.0D) FROM {ROWS})"), "1"),
    ] {
        assert_eq!(cdf.query_rows(&sql).await, [expected], "{sql}");
        let plan = cdf.query_rows(&format!("EXPLAIN ANALYZE {sql}")).await.join("\n");
        assert!(plan.contains("partitions: 3"), "{plan}");
    }
    assert_eq!(
        cdf.query_sorted_rows("SELECT count(*) FROM range(3) GROUP BY ROLLUP(id % 2)").await,
        ["1", "2", "3"]
    );
    let plan = cdf
        .query_rows("EXPLAIN ANALYZE SELECT id % 7 FROM range(1000) GROUP BY 1 ORDER BY 1")
        .await
        .join("\n");
    assert!(!plan.contains("partitions:"), "{plan}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn parallel_joins_keep_unmatched_rows() {
    let cdf = create_local_fixture();
    let small = "(SELECT id - 5 AS id FROM range(10))";
    let medium = "(SELECT id FROM range(70000))";
    for (left, right, expected) in [
        (ROWS, "(SELECT id + 10 AS id FROM range(150000))", "150010 150000 150000"),
        (small, ROWS, "150005 10 150000"),
        (ROWS, small, "150005 150000 10"),
        (small, medium, "70005 10 70000"),
    ] {
        let sql = format!(
            "SELECT count(*), count(a.id), count(b.id) FROM {left} a FULL JOIN {right} b ON a.id = b.id"
        );
        assert_eq!(cdf.query_rows(&sql).await, [expected], "{sql}");
    }
    for (negation, expected) in [("", "5"), ("NOT", "149995")] {
        let sql = format!(
            "SELECT count(*) FROM {ROWS} a WHERE {negation} EXISTS (SELECT 1 FROM {small} b WHERE a.id = b.id)"
        );
        assert_eq!(cdf.query_rows(&sql).await, [expected], "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn subquery_order_is_kept() {
    let cdf = create_local_fixture();
    for (filter, row_count) in [("k >= 0", 150_000), ("k IN (SELECT id FROM range(500))", 75_000)] {
        let rows = cdf
            .query_rows(&format!("SELECT id FROM (SELECT * FROM {ROWS} ORDER BY id) WHERE {filter}"))
            .await;
        assert_eq!(rows.len(), row_count);
        assert!(rows.iter().is_sorted_by_key(|id| id.parse::<i64>().unwrap()), "{filter}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn limit_stops_remote_reads_on_a_multi_threaded_runtime() {
    let cdf = create_large_fixture();
    for sql in [
        "SELECT rank FROM Pump WHERE rank % 7 = 0 LIMIT 10",
        "SELECT a.rank FROM Pump a JOIN Pump b ON b.rank = a.batch LIMIT 10",
    ] {
        let (rows, counters) = cdf.query_with_counters(sql).await;
        assert!(rows.len() == 10 && counters.rows <= 1_000, "{sql}: {counters:?}");
    }
}

/// With one worker thread, only DataFusion's serial operators run.
#[test]
fn large_sorts_windows_and_aggregates_equal_serial_ones() {
    let rows = "(SELECT id, k, nullif(id % 97, 3) AS n, double(id % 1001 - 500) / 8 AS x,
                        concat(repeat('p', int(id % 5) * 20), string(id * 31 % 9973)) AS s
                 FROM (SELECT id * 7 % 101000 AS id, id % 300 AS k FROM range(101000)))";
    let window = "PARTITION BY n ORDER BY x DESC, id";
    let statements = [
        format!("SELECT id FROM {rows} ORDER BY n DESC NULLS FIRST, x, id DESC"),
        format!("SELECT id FROM {rows} ORDER BY s DESC, id"),
        format!(
            "SELECT id, lag(x, 2) OVER ({window}), last_value(nullif(k, 1)) IGNORE NULLS OVER ({window}),
                    sum(k) OVER ({window} ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING), rank() OVER (ORDER BY n)
             FROM {rows} ORDER BY id"
        ),
        format!("SELECT count(*), sum(k * 2), max(s) FROM {rows} WHERE x > 0"),
        format!("SELECT count(*), sum(k * 2) FROM {rows} WHERE x > 1000"),
    ];
    let [serial, parallel] = [1, 3].map(|worker_count| {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(worker_count)
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(async {
            let cdf = create_local_fixture();
            futures::future::join_all(statements.iter().map(|sql| cdf.query_rows(sql))).await
        })
    });
    for ((sql, serial), parallel) in statements.iter().zip(serial).zip(parallel) {
        assert!(serial == parallel, "{sql}");
    }
}

#[tokio::test]
async fn local_tables_are_joined_in_the_order_that_keeps_results_small() {
    let cdf = create_local_fixture();
    for (name, row_count) in [("readings", 5000), ("orders", 2000), ("sensors", 50)] {
        let keys = arrow::array::Int64Array::from_iter_values((0..row_count).map(|index| index % 50));
        let batch =
            arrow::array::RecordBatch::try_from_iter([("k", std::sync::Arc::new(keys) as _)]).unwrap();
        cdf.session.register_table(name, batch.schema(), vec![batch]).unwrap();
    }
    let sql =
        "SELECT count(*) FROM readings r, orders o, sensors s WHERE r.k = o.k AND o.k = s.k AND s.k % 50 = 7";
    assert_eq!(cdf.query_rows(sql).await, ["4000"]);
    let plan = cdf.query_rows(&format!("EXPLAIN {sql}")).await.join("\n");
    assert!(
        plan.find("sensors") < plan.find("orders") && plan.find("orders") < plan.find("readings"),
        "{plan}"
    );
}
