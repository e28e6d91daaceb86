//! A row that matches throughout a statement is returned once, although a writer changes it between requests.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cdfsql_sim::{Instances, Model, Project, View, Write};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::Fixture;

const ROW_COUNT: usize = 100;

fn build_rows(value: &Value) -> Vec<Value> {
    (0..ROW_COUNT).map(|index| json!({"space": "s", "externalId": format!("r{index}"), "c": value})).collect()
}

/// Runs `sql` several times while `c` alternates between `values` in every row.
async fn assert_each_row_once(sql: &str, values: [Value; 2]) {
    let project = Project::new()
        .with_model(Model::new("s", "M", "1").with_view(View::new("Item", &[("c", "int64")])))
        .with_instances(Instances::from_rows("Item", build_rows(&values[0])));
    let cdf = Fixture::new(project, "latency_ms=5".parse().unwrap());
    let is_finished = AtomicBool::new(false);
    let write_rows = async {
        for value in values.iter().cycle().take_while(|_| !is_finished.load(Ordering::Relaxed)) {
            cdf.simulator.write_instances(Write::upsert_rows("Item", build_rows(value))).unwrap();
            tokio::time::sleep(Duration::from_millis(3)).await;
        }
    };
    let read_rows = async {
        for _ in 0..8 {
            let rows = cdf.query_rows(sql).await;
            assert_eq!((rows.len(), rows.iter().unique().count()), (ROW_COUNT, ROW_COUNT), "{sql:.80}");
        }
        is_finished.store(true, Ordering::Relaxed);
    };
    tokio::join!(write_rows, read_rows);
}

#[tokio::test]
async fn top_k_returns_each_row_once_while_its_key_changes() {
    for order in ["DESC NULLS LAST", "NULLS FIRST"] {
        let sql = format!("SELECT external_id FROM Item ORDER BY c {order} LIMIT 1000");
        assert_each_row_once(&sql, [json!(1), Value::Null]).await;
    }
}

#[tokio::test]
async fn long_list_on_a_property_is_one_request() {
    let list = (0..1_500).join(", ");
    assert_each_row_once(
        &format!("SELECT external_id FROM Item WHERE c IN ({list})"),
        [json!(1), json!(1_400)],
    )
    .await;
    let (rows, counters) = super::create_large_fixture()
        .query_with_counters(&format!("SELECT rank FROM Pump WHERE rank IN ({list})"))
        .await;
    assert_eq!((rows.len(), counters.rows, super::count_requests(&counters)), (1_500, 1_500, 1));
}

#[tokio::test]
async fn join_keys_on_a_property_are_one_request() {
    for (key_count, limit) in [(1_500, ""), (1_500, "LIMIT 1000"), (10_000, "LIMIT 1000")] {
        let sql = format!("SELECT external_id FROM range({key_count}) k JOIN Item ON c = k.id {limit}");
        assert_each_row_once(&sql, [json!(1), json!(key_count - 1)]).await;
    }
    let (rows, counters) = super::create_large_fixture()
        .query_with_counters("SELECT rank FROM range(1500) k JOIN Pump ON rank = k.id")
        .await;
    assert_eq!((rows.len(), counters.rows, super::count_requests(&counters)), (1_500, 1_500, 1));
}
