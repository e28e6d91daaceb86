use cdfsql_sim::{Instances, Model, Options, Project, View};

use super::{count_requests, create_large_fixture, create_large_fixture_with};
use crate::support::Fixture;

#[tokio::test]
async fn a_filtered_count_is_one_request() {
    let cdf = create_large_fixture();
    for sql in [
        "SELECT count(*) FROM Pump WHERE kind = 'gear'",
        "SELECT CAST(n AS STRING) FROM (SELECT count(1) AS n FROM (SELECT * FROM Pump) WHERE kind = 'gear') WHERE n > 0",
        "SELECT count(*) FROM pump_udtf(kind => 'gear')",
        "SELECT (SELECT count(external_id) FROM Pump WHERE kind = 'gear')",
    ] {
        let (rows, counters) = cdf.query_with_counters(sql).await;
        assert_eq!(
            (rows[0].as_str(), counters.aggregate_requests, count_requests(&counters)),
            ("50000", 1, 1),
            "{sql}"
        );
    }
}

#[tokio::test]
async fn a_grouped_count_has_its_null_group_in_at_most_three_requests() {
    for behaviour in ["", "null_groups_kept"] {
        let (rows, counters) = create_large_fixture_with(behaviour)
            .query_with_counters(
                "SELECT kind, count(*) FROM Pump GROUP BY kind HAVING count(*) > 1 ORDER BY kind",
            )
            .await;
        assert_eq!(rows, ["NULL 50000", "gear 50000", "piston 50000", "screw 50000"]);
        assert!(counters.aggregate_requests <= 3 && counters.instance_requests == 0, "{counters:?}");
    }
}

#[tokio::test]
async fn grouping_returns_more_than_1000_groups() {
    let (rows, counters) = create_large_fixture()
        .query_with_counters(
            "SELECT count(*), min(n), max(n) FROM (SELECT batch, count(*) AS n FROM Pump GROUP BY batch)",
        )
        .await;
    assert_eq!(rows, ["2500 80 80"]);
    assert_eq!(counters.instance_requests, 0);
}

#[tokio::test]
async fn text_keys_beyond_the_first_response_take_one_round_of_requests() {
    let model = Model::new("m", "M", "1").with_view(View::new("Part", &[("batch", "text")]));
    for (width, settings) in [(4, ""), (4, "groups_survive_by_key"), (0, "prefix_ignores_case")] {
        let parts = Instances::new_nodes("Part", 2500).with_field("batch", move |i| format!("b-{i:0width$}"));
        let project = Project::new().with_model(model.clone()).with_instances(parts);
        let cdf = Fixture::new(project, settings.parse().unwrap());
        let (rows, counters) = cdf.query_with_counters("SELECT batch, count(*) FROM Part GROUP BY 1").await;
        // The first groups, the total and the probe of letter case; then four partitions.
        assert_eq!((rows.len(), counters.aggregate_requests, counters.rows), (2500, 7, 0), "{settings}");
    }
}

#[tokio::test]
async fn more_than_five_metrics_and_distinct_counts_read_no_rows() {
    let cdf = create_large_fixture();
    let (rows, counters) = cdf.query_with_counters("SELECT count(*), count(flow), min(rank), max(rank), sum(rank), avg(rank), min(flow), max(flow) FROM Pump").await;
    assert_eq!(rows, ["200000 180000 0 199999 19999900000 99999.5 0.5 99999.5"]);
    assert_eq!(counters.instance_requests, 0);
    let (rows, counters) = cdf
        .query_with_counters(
            "SELECT count(DISTINCT kind) + max(CASE WHEN kind IS NULL THEN 1 ELSE 0 END) FROM Pump",
        )
        .await;
    assert_eq!((rows[0].as_str(), counters.instance_requests), ("4", 0));
    let (rows, counters) = cdf
        .query_with_counters("SELECT DISTINCT upper(kind) FROM Pump WHERE kind IS NOT NULL ORDER BY 1")
        .await;
    assert_eq!((rows.join(" ").as_str(), counters.instance_requests), ("GEAR PISTON SCREW", 0));
}

#[tokio::test]
async fn aggregates_of_no_rows_are_null_and_counts_zero() {
    let rows = create_large_fixture()
        .query_rows(
            "SELECT count(*), sum(rank), avg(flow), max(rank), min(kind) FROM Pump WHERE kind = 'none'",
        )
        .await;
    assert_eq!(rows, ["0 NULL NULL NULL NULL"]);
}

#[tokio::test]
async fn string_min_and_max_use_sorted_reads() {
    let (rows, counters) =
        create_large_fixture().query_with_counters("SELECT min(kind), count(*), max(kind) FROM Pump").await;
    assert_eq!(rows, ["gear 200000 screw"]);
    assert_eq!((counters.instance_requests, counters.aggregate_requests), (2, 1));
}

#[tokio::test]
async fn count_after_a_bulk_load_is_current_by_default() {
    let cdf = create_large_fixture_with("aggregate_lag=1000");
    let statement = cdf.session.parse_statements("SELECT count(*) FROM Site").unwrap().remove(0);
    let result = cdf.session.execute_statement(&statement, cdfsql_engine::Parameters::new()).await.unwrap();
    let cdfsql_engine::StatementResult::Rows(rows) = &result else { panic!("expected rows") };
    let notices = rows.notices();
    assert_eq!(crate::support::format_result(result).await.unwrap(), ["1000"]);
    assert!(notices.take_notices()[0].hint.as_ref().unwrap().contains("max_staleness"));
    for value in ["5", "5M", "soon", "-1s"] {
        assert!(
            cdf.expect_error_message(&format!("SET max_staleness = '{value}'")).await.contains("cannot be")
        );
    }
    cdf.run_sql("SET max_staleness = 0").await;
}

#[tokio::test]
async fn stale_aggregate_index_never_determines_joined_rows() {
    let cdf = create_large_fixture_with("aggregate_lag=1000");
    cdf.run_sql("SET max_staleness = '15m'").await;
    assert_eq!(
        cdf.query_rows("SELECT count(*) FROM Site").await,
        ["0"],
        "the index is meant to have seen no site"
    );
    for sql in [
        "SELECT count(*) FROM Pump WHERE rank < 50 AND site_instance_id IN (SELECT DISTINCT parent_instance_id FROM Site)",
        "SELECT count(*) FROM Pump p JOIN (SELECT parent_instance_id k FROM Site GROUP BY 1) s ON s.k = p.site_instance_id WHERE rank < 50",
        "SELECT count(*) FROM Pump WHERE rank < (SELECT count(*) FROM Site WHERE region = 'r1')",
        "SELECT count(*) FROM Pump WHERE rank < 50 AND EXISTS (SELECT region FROM Site GROUP BY region)",
    ] {
        assert_eq!(cdf.query_rows(sql).await, ["50"], "{sql}");
    }
    cdf.run_sql("RESET max_staleness; SET aggregate_pushdown = off").await;
    let (rows, counters) = cdf.query_with_counters("SELECT count(*) FROM Site WHERE region = 'r1'").await;
    assert_eq!((rows[0].as_str(), counters.aggregate_requests, counters.rows), ("50", 0, 50));
}

#[tokio::test]
async fn large_integers_are_neither_rounded_nor_wrapped_around() {
    let model = Model::new("m", "M", "1").with_view(View::new("Meter", &[("n", "int64")]));
    let meters = Instances::new_nodes("Meter", 2).with_field("n", |i| i64::MAX - i as i64);
    let cdf = Fixture::new(Project::new().with_model(model).with_instances(meters), Options::default());
    let rows =
        cdf.query_rows("SELECT min(n), sum(CAST(n AS DECIMAL(38, 0))), avg(n) > 9e18 FROM Meter").await;
    assert_eq!(rows, ["9223372036854775806 18446744073709551613 true"]);
    for sum in ["sum(n)", "sum(DISTINCT n)"] {
        assert!(
            cdf.expect_error_message(&format!("SELECT {sum} FROM Meter"))
                .await
                .contains("18446744073709551613"),
            "{sum}"
        );
    }
}

#[tokio::test]
async fn group_keys_stay_case_sensitive_when_index_folds_case() {
    let model = Model::new("m", "M", "1").with_view(View::new("Valve", &[("state", "text")]));
    let valves = Instances::new_nodes("Valve", 3).with_values("state", ["Open", "open", "open"], |i| i);
    let project = Project::new().with_model(model).with_instances(valves);
    for (behaviour, rows_read) in [("", 0), ("aggregate_keys_folded", 3)] {
        let cdf = Fixture::new(project.clone(), behaviour.parse().unwrap());
        let (rows, counters) =
            cdf.query_with_counters("SELECT state, count(*) FROM Valve GROUP BY 1 ORDER BY 1").await;
        assert_eq!((rows.join(", ").as_str(), counters.rows), ("Open 1, open 2", rows_read), "{behaviour}");
    }
}

#[tokio::test]
async fn grouping_by_constants_returns_no_row_for_empty_input() {
    let cdf = create_large_fixture();
    for (sql, expected) in [
        ("SELECT DISTINCT 'x' FROM Pump WHERE kind = 'none'", &[][..]),
        ("SELECT 'x', max(rank) FROM Pump WHERE kind = 'none' GROUP BY 1", &[]),
        (
            "SELECT 'x', count(*) FROM time_series_datapoints WHERE instance_id = 'plant:m1' AND timestamp < '2020-01-01' GROUP BY 1",
            &[],
        ),
        ("SELECT 'x', count(*) FROM Pump WHERE kind = 'gear' GROUP BY 1", &["x 50000"]),
    ] {
        assert_eq!(cdf.query_rows(sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn aggregates_of_constants_see_no_row_in_empty_input() {
    let cdf = create_large_fixture();
    let select = "SELECT count(*), count(DISTINCT 1 + 1), max(2), bool_or(true), sum(DISTINCT 3)";
    for source in [
        "Pump WHERE kind = 'none'",
        "time_series_datapoints WHERE instance_id = 'long:quarter' AND timestamp < '2000-01-01'",
    ] {
        assert_eq!(
            cdf.query_rows(&format!("{select} FROM {source}")).await,
            ["0 0 NULL NULL NULL"],
            "{source}"
        );
    }
    assert_eq!(cdf.query_rows(&format!("{select} FROM Pump WHERE rank = 1")).await, ["1 1 2 true 3"]);
}
