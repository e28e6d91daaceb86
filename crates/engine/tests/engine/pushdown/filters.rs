use super::{count_requests, create_large_fixture, create_large_fixture_with};

#[tokio::test]
async fn an_equality_fetches_only_the_matches_and_the_needed_property() {
    let cdf = create_large_fixture();
    let (rows, counters) = cdf.query_with_counters("SELECT rank FROM Pump WHERE batch = 7 ORDER BY 1").await;
    assert_eq!((rows.len(), rows[1].as_str()), (80, "2507"));
    assert_eq!((count_requests(&counters), counters.rows), (1, 80));
    let body = cdf.simulator.list_requests().pop().unwrap().body.to_string();
    assert!(body.contains(r#""properties":["rank"]"#), "{body}");
}

#[tokio::test]
async fn each_form_of_filter_fetches_only_its_matches() {
    let cdf = create_large_fixture();
    for (predicate, matches) in [
        ("rank IN (1, 2, 3, 5, 8)", 5),
        ("rank BETWEEN 10 AND 19", 10),
        ("rank < 20 AND kind <> 'gear'", 10),
        ("rank < 20 AND kind NOT IN ('gear', 'screw')", 5),
        ("rank < 20 AND flow IS NULL", 2),
        ("NOT (rank >= 20 OR flow IS NULL)", 18),
        ("rank = 1 OR flow > 99999", 2),
        ("rank < 2.5", 3),
        ("external_id LIKE 'p19999%'", 11),
        ("space = 'plant' AND external_id = 'p7'", 1),
        ("instance_id IN ('plant:p7', 'plant:p8', 'no such space:p9')", 2),
        ("site_instance_id = 'plant:s5'", 200),
        ("site_space = 'plant' AND site = 's5'", 200),
    ] {
        let (rows, counters) =
            cdf.query_with_counters(&format!("SELECT external_id FROM Pump WHERE {predicate}")).await;
        assert_eq!(
            (rows.len(), counters.rows, count_requests(&counters)),
            (matches, matches as u64, 1),
            "{predicate}"
        );
    }
    let (rows, counters) = cdf
        .query_with_counters(
            "SELECT external_id FROM Site WHERE array_contains(spares_instance_id, 'plant:p5') ORDER BY 1",
        )
        .await;
    assert_eq!((rows, counters.rows), (vec!["s4".into(), "s5".into()], 2));
}

#[tokio::test]
async fn local_conjunct_does_not_prevent_pushdown_of_others() {
    let (rows, counters) = create_large_fixture()
        .query_with_counters("SELECT rank FROM Pump WHERE rank < 10 AND reverse(kind) = 'raeg' ORDER BY 1")
        .await;
    assert_eq!(rows, ["0", "4", "8"]);
    assert_eq!(counters.rows, 10);
}

#[tokio::test]
async fn a_filter_that_nothing_can_match_makes_no_request() {
    let cdf = create_large_fixture();
    for predicate in
        ["batch = 3000000000", "flow > double('inf')", "space = 'not a space'", "kind NOT IN ('gear', NULL)"]
    {
        let (rows, counters) =
            cdf.query_with_counters(&format!("SELECT rank FROM Pump WHERE {predicate}")).await;
        assert_eq!((rows.len(), count_requests(&counters)), (0, 0), "{predicate}");
    }
}

#[tokio::test]
async fn a_limit_is_one_small_request() {
    let cdf = create_large_fixture();
    let (rows, counters) = cdf.query_with_counters("SELECT * FROM Pump LIMIT 10").await;
    assert_eq!((rows.len(), count_requests(&counters), counters.rows), (10, 1, 10));
    let (rows, counters) = cdf.query_with_counters("SELECT rank FROM Pump WHERE rank % 7 = 0 LIMIT 10").await;
    assert_eq!((rows.len(), count_requests(&counters)), (10, 1));
}

#[tokio::test]
async fn list_of_50_000_ids_is_batched_into_requests() {
    let ids: Vec<_> = (0..50_000).map(|i| format!("'p{}'", i * 100)).collect();
    let (rows, counters) = create_large_fixture()
        .query_with_counters(&format!(
            "SELECT external_id FROM Pump WHERE external_id IN ({})",
            ids.join(",")
        ))
        .await;
    assert_eq!((rows.len(), counters.rows, count_requests(&counters)), (2_000, 2_000, 50));
}

#[tokio::test]
async fn rejected_filter_falls_back_to_local_evaluation() {
    for behaviour in ["time_filters_refused", "time_filters_time_out"] {
        let (rows, counters) = create_large_fixture_with(behaviour)
            .query_with_counters(
                "SELECT rank FROM Pump WHERE rank < 3 AND lastUpdatedTime > '2000-01-01' ORDER BY 1",
            )
            .await;
        assert_eq!(rows, ["0", "1", "2"]);
        assert_eq!(counters.rows, 3);
    }
}

#[tokio::test]
async fn with_pushdown_off_no_filter_sort_or_aggregate_is_sent() {
    let cdf = create_large_fixture();
    cdf.run_sql("SET pushdown = off").await;
    for (sql, expected) in [
        ("SELECT count(*) FROM Site WHERE region = 'r1'", "50"),
        ("SELECT region FROM Site WHERE external_id LIKE 's1%' ORDER BY region DESC LIMIT 1", "r9"),
    ] {
        let (rows, counters) = cdf.query_with_counters(sql).await;
        assert_eq!((rows[0].as_str(), counters.rows, counters.aggregate_requests), (expected, 1_000, 0));
        for request in
            cdf.simulator.list_requests().iter().filter(|request| request.path.contains("/instances/"))
        {
            let body = request.body.to_string();
            assert!(!["equals", "prefix", "sort"].iter().any(|pushed| body.contains(pushed)), "{body}");
        }
    }
}

#[tokio::test]
async fn the_top_ten_take_at_most_two_requests() {
    let cdf = create_large_fixture();
    for (order, first) in [
        ("flow DESC", "99999.5"),
        ("flow NULLS LAST", "0.5"),
        ("flow", "NULL"),
        ("flow DESC, external_id", "99999.5"),
        ("flow DESC, rank", "99999.5"),
    ] {
        let (rows, counters) =
            cdf.query_with_counters(&format!("SELECT flow FROM Pump ORDER BY {order} LIMIT 10")).await;
        assert_eq!((rows.len(), rows[0].as_str()), (10, first), "{order}");
        assert!(count_requests(&counters) <= 2 && counters.rows < 100, "{order}: {counters:?}");
    }
}

#[tokio::test]
async fn ties_at_the_limit_are_sorted_by_the_next_key() {
    let (rows, counters) = create_large_fixture()
        .query_with_counters("SELECT rank FROM Pump ORDER BY kind DESC, rank DESC LIMIT 2 OFFSET 1")
        .await;
    assert_eq!(rows, ["199994", "199990"]);
    assert!(counters.rows < 100, "{counters:?}");
}

#[tokio::test]
async fn sort_timeout_falls_back_to_local_sort() {
    let (rows, _) = create_large_fixture_with("unindexed_sorts_time_out")
        .query_with_counters("SELECT rank FROM Pump WHERE rank < 6000 ORDER BY rank DESC LIMIT 2")
        .await;
    assert_eq!(rows, ["5999", "5998"]);
}

#[tokio::test]
async fn long_disjunction_does_not_overflow_the_stack() {
    let cdf = create_large_fixture();
    let terms: Vec<_> = (0..1_000).map(|index| format!("(a = {index} AND b = {})", index + 1)).collect();
    let sql = format!("SELECT a FROM (VALUES (1, 2), (3, 3)) t(a, b) WHERE {}", terms.join(" OR "));
    assert_eq!(cdf.query_rows(&sql).await, ["1"]);
}

#[tokio::test]
async fn sort_above_a_limit_sorts_only_those_rows() {
    let cdf = create_large_fixture();
    for (rows, key) in [
        ("pump_udtf(_row_limit => 5)", "rank"),
        (
            "(SELECT * FROM time_series_datapoints WHERE space = 'long' AND external_id = 'quarter' LIMIT 5)",
            "value",
        ),
    ] {
        let mut expected = cdf.query_rows(&format!("SELECT {key} FROM {rows}")).await;
        expected.sort_by_key(|value| -(value.parse::<f64>().unwrap() as i64));
        let (actual, counters) =
            cdf.query_with_counters(&format!("SELECT {key} FROM {rows} ORDER BY {key} DESC")).await;
        assert_eq!((actual, counters.rows + counters.datapoints), (expected, 5), "{rows}");
    }
}
