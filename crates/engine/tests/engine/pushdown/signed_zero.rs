//! Sensors do write -0.0, which SQL holds to be 0.0.

use cdfsql_sim::{Instances, Model, Options, Project, View};
use serde_json::json;

use crate::support::Fixture;

fn create_gauge_fixture() -> Fixture {
    let view = View::new("Gauge", &[("x", "float64"), ("xs", "float64[]")]);
    let rows = [0.0, -0.0, 1.0, 2.0].map(|x| json!({"x": x, "xs": [x, 7.0]}));
    let project = Project::new()
        .with_model(Model::new("plant", "Plant", "1").with_view(view))
        .with_instances(Instances::from_rows("Gauge", rows.to_vec()));
    Fixture::new(project, Options::default())
}

#[tokio::test]
async fn negative_zero_equals_positive_zero() {
    let cdf = create_gauge_fixture();
    for pushdown in ["on", "off"] {
        cdf.run_sql(&format!("SET pushdown = {pushdown}")).await;
        assert_eq!(cdf.query_rows("SELECT count_if(string(x) = '-0.0') FROM Gauge").await, ["1"]);
        for predicate in [
            "x = 0",
            "x IN (0, 5, 6, 7, 8)",
            "x IN (-0.0D, 5, 6, 7, 8)",
            "x NOT IN (0, 5, 6, 7, 8)",
            "x = 0 OR (5 = x OR (x = 6 OR (7 = x OR x = 8)))",
            "0 IN (x, x + 5, x + 6, x + 7, x + 8)",
            "x IN (SELECT 0.0D)",
            "(SELECT count(*) FROM Gauge b WHERE b.x <= Gauge.x) = 2",
            "(SELECT count(*) FROM Gauge b WHERE b.x <= array_min(Gauge.xs)) = 2",
            "array_contains(xs, 0)",
            "array_position(xs, 0.0D) = 1",
            "size(array_remove(xs, 0.0D)) = 1",
            "arrays_overlap(xs, array(0.0D, 5.0D))",
        ] {
            let sql = format!("SELECT count(*) FROM Gauge WHERE {predicate}");
            assert_eq!(cdf.query_rows(&sql).await, ["2"], "{sql}");
        }
        for sql in [
            "SELECT count(DISTINCT x) FROM Gauge",
            "SELECT count(DISTINCT x, space) FROM Gauge",
            "SELECT size(collect_set(x)) FROM Gauge",
            "SELECT size(array_agg(DISTINCT x ORDER BY x)) FROM Gauge",
            "SELECT count(*) FROM (SELECT DISTINCT x, xs[1] FROM Gauge)",
            "SELECT max(n) FROM (SELECT dense_rank() OVER (ORDER BY x) AS n FROM Gauge)",
            "SELECT count_if(n = 1) FROM (SELECT row_number() OVER (PARTITION BY x) AS n FROM Gauge)",
            "SELECT count_if(x IN (0, 1, 6, 7, 8)) FROM Gauge",
            "WITH RECURSIVE t(x) AS (SELECT x FROM Gauge UNION SELECT x FROM t) SELECT count(*) FROM t",
        ] {
            assert_eq!(cdf.query_rows(sql).await, ["3"], "{sql}");
        }
        for limit in ["", "LIMIT 2"] {
            for (direction, expected) in [("ASC", ["-0.0", "0.0"]), ("DESC", ["0.0", "-0.0"])] {
                let sql = format!("SELECT string(x) FROM Gauge ORDER BY x, string(x) {direction} {limit}");
                assert_eq!(cdf.query_rows(&sql).await[..2], expected, "{sql}");
            }
        }
        // Two zeros beat the one -1, which would win a tie.
        assert_eq!(cdf.query_rows("SELECT mode(if(x = 1, -1, x)) = 0 FROM Gauge").await, ["true"]);
    }
}

#[tokio::test]
async fn double_lists_are_pushed_down() {
    let cdf = create_gauge_fixture();
    for (predicate, matches) in [("x IN (0, 5, 6, 7, 8)", 2), ("array_contains(xs, 1.0D)", 1)] {
        let (rows, counters) =
            cdf.query_with_counters(&format!("SELECT external_id FROM Gauge WHERE {predicate}")).await;
        assert_eq!((rows.len() as u64, counters.rows), (matches, matches), "{predicate}");
    }
}
