//! What BI tools send costs few requests and few rows.

use tokio_postgres::Client;

use crate::harness::*;

async fn connect_as_power_bi(harness: &Harness) -> Client {
    connect_client(harness.build_config().application_name("Mashup Engine")).await.unwrap()
}

/// The sorted rows, the instance, aggregate and datapoint requests, and the rows and raw points that CDF sent.
async fn measure_query(harness: &Harness, client: &Client, sql: &str) -> (Vec<String>, [u64; 3], u64) {
    harness.simulator.reset_history();
    let mut rows = query_rows(client, sql).await;
    rows.sort();
    let counters = harness.simulator.get_counters();
    (rows, harness.take_request_counts(), counters.rows + counters.datapoints)
}

#[tokio::test]
async fn probes_read_nothing() {
    let harness = Harness::start_default().await;
    let client = connect_as_power_bi(&harness).await;
    for (sql, expected) in [
        (r#"select * from (select name, count(*) as n from "Pump" group by name) "_" limit 0"#, &[][..]),
        (
            r#"select * from (select * from time_series_datapoints_udtf(instance_id => 'plant:long')) "_" limit 0"#,
            &[],
        ),
        (r#"SELECT * FROM "plant_plant_1"."Pump" WHERE 1=0"#, &[]),
        (r#"SELECT COUNT(*) FROM "plant_plant_1"."Pump" WHERE 1=0"#, &["0"]),
    ] {
        let (rows, requests, _) = measure_query(&harness, &client, sql).await;
        assert_eq!(rows, expected, "{sql}");
        assert_eq!(requests, [0, 0, 0], "{sql}");
    }
}

#[tokio::test]
async fn direct_query_visuals_are_aggregates_in_cdf() {
    let harness = Harness::start_default().await;
    let client = connect_as_power_bi(&harness).await;
    let card = r#"select count(1) as "a0" from (select "_"."stage" from "plant_plant_1"."Pump" "_"
        where "_"."space" = 'plant' and "_"."serviced" >= timestamp '2025-01-13 00:00:00') "rows""#;
    let measures = r#"select "_"."name", "_"."a0" from (
        select "rows"."name" as "name", sum(cast("rows"."stage" as decimal)) as "a0" from (
            select "_"."space", "_"."name", "_"."stage" from "plant_plant_1"."Pump" "_"
            where "_"."name" in ('kind 1', 'kind 2') and "_"."stage" < 6) "rows"
        group by "name") "_" where not "_"."a0" is null limit 1000001"#;
    let slicer =
        r#"select "rows"."name" as "name" from "plant_plant_1"."Pump" "rows" group by "name" limit 1000001"#;
    let tableau = r#"SELECT CAST("Pump"."name" AS TEXT) AS "name", SUM("Pump"."flow") AS "sum:flow:ok"
        FROM "plant_plant_1"."Pump" "Pump" WHERE "Pump"."stage" = 5 GROUP BY 1"#;
    // A grouping also asks for the NULL group and for the total that proves it complete, and a filter on
    // text for a check of its letter case.
    for (sql, expected, max_requests) in [
        (card, &["12"][..], 1),
        (measures, &["kind 1|5", "kind 2|7"], 4),
        (slicer, &["kind 0", "kind 1", "kind 2"], 3),
        (tableau, &["kind 2|2.5"], 3),
    ] {
        let (rows, [instances, aggregates, _], _) = measure_query(&harness, &client, sql).await;
        assert_eq!(rows, expected, "{sql}");
        assert!(instances == 0 && aggregates <= max_requests, "{instances} and {aggregates} requests: {sql}");
    }
}

#[tokio::test]
async fn a_relationship_pushes_its_keys() {
    let harness = Harness::start_default().await;
    let sql = r#"select "rows"."semijoin1.c30", sum(cast("rows"."basetable0.a0" as decimal)) as "a0" from (
        select "$Outer"."basetable0.a0", "$Inner"."semijoin1.c30"
        from (select "site_instance_id" as "basetable0.c22", "stage" as "basetable0.a0" from "plant_plant_1"."Pump" "$Table") "$Outer"
        inner join (
            select "rows"."name" as "semijoin1.c30", "rows"."instance_id" as "semijoin1.c22"
            from (select "name", "instance_id" from "plant_plant_1"."Site" "$Table" where "name" = 'site 2') "rows"
            group by "name", "instance_id"
        ) "$Inner" on ("$Outer"."basetable0.c22" = "$Inner"."semijoin1.c22"
            or "$Outer"."basetable0.c22" is null and "$Inner"."semijoin1.c22" is null)
        ) "rows" group by "semijoin1.c30" limit 1000001"#;
    let (rows, [instances, ..], read) =
        measure_query(&harness, &connect_as_power_bi(&harness).await, sql).await;
    assert_eq!(rows, ["site 2|1370"]);
    assert!(instances <= 2 && read < 20, "{instances} requests, {read} rows");
}

/// Adds one row to each classic table that would otherwise be empty.
fn add_classic_items(project: cdfsql_sim::Project) -> cdfsql_sim::Project {
    use cdfsql_sim::Resource::{Assets, DataSets, Events, Files, Labels, Relationships};
    use cdfsql_sim::{Point, Series};
    use serde_json::json;

    let item = json!({"externalId": "item"});
    [Assets, DataSets, Events, Files, Labels, Relationships]
        .into_iter()
        .fold(project, |project, resource| project.with_items(resource, [item.clone()]))
        .with_sequence(item, &[("depth", "LONG")], [(0, vec![json!(1)])])
        .with_classic_series(Series::from_points("state", [Point::new_string(0, "on")]), json!({}))
}

#[tokio::test]
async fn every_table_has_a_cheap_preview() {
    let harness = Harness::start_default().await;
    harness.simulator.update_project(add_classic_items).unwrap();
    let client = connect_as_power_bi(&harness).await;
    for table in
        query_rows(&client, "SELECT oid::regclass FROM pg_class WHERE relname NOT LIKE 'Cognite%'").await
    {
        let (rows, requests, read) =
            measure_query(&harness, &client, &format!(r#"select * from {table} "$Table" limit 200"#)).await;
        assert_eq!(rows.is_empty(), table.ends_with("edges"), "{table}");
        assert!(requests.iter().sum::<u64>() <= 6 && read <= 2000, "{table}: {requests:?}, {read} rows");
    }
}

#[tokio::test]
async fn time_buckets_come_from_cdf() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let from = "FROM time_series_datapoints WHERE instance_id = 'plant:long' \
                AND timestamp BETWEEN '2025-01-01T00:00:00Z' AND '2025-01-01T05:59:59.123Z' GROUP BY 1 ORDER BY 1";
    for (bucket, first) in [
        ("floor(extract(epoch from timestamp)/300)*300", "1735689600|29.5"),
        ("time_bucket('300.000s',timestamp)", "2025-01-01 00:00:00+00|29.5"),
    ] {
        let sql = format!("SELECT {bucket} AS \"time\", avg(value) {from}");
        let (rows, [.., datapoints], read) = measure_query(&harness, &client, &sql).await;
        assert_eq!((rows.len(), rows[0].as_str()), (72, first));
        assert!(datapoints <= 3 && read <= 300, "{datapoints} requests, {read} raw points");
    }
}

#[tokio::test]
async fn slicer_sets_granularity_and_function_runs_as_native_query() {
    let harness = Harness::start_default().await;
    let client = connect_as_power_bi(&harness).await;
    let sql = r#"select "rows"."timestamp" as "c1", max("rows"."max") as "a0" from (
        select "_"."timestamp", "_"."max" from "cdf_models"."time_series_aggregates" "_"
        where "_"."granularity" = '1h' and "_"."instance_id" = 'plant:long'
        and "_"."timestamp" >= timestamp '2025-01-02 00:00:00' and "_"."timestamp" < timestamp '2025-01-02 02:00:00'
        ) "rows" group by "timestamp" limit 1000001"#;
    let expected = ["2025-01-02 00:00:00|59".to_owned(), "2025-01-02 01:00:00|59".to_owned()];
    assert_eq!(measure_query(&harness, &client, sql).await, (expected.to_vec(), [0, 0, 1], 0));

    let create = "CREATE FUNCTION plant_plant_1.pumps(kind text) RETURNS TABLE (n bigint) SQL SECURITY DEFINER \
                  RETURN SELECT count(*) FROM Pump WHERE name = kind";
    client.batch_execute(create).await.unwrap();
    let grants =
        ["USAGE ON CATALOG main", "USAGE ON SCHEMA plant_plant_1", "EXECUTE ON FUNCTION plant_plant_1.pumps"];
    let viewer = harness.connect_new_user("viewer", &grants).await;
    let native = r#"select * from (select * from plant_plant_1.pumps('kind 1')) "$Table" limit 1000"#;
    let (rows, requests, _) = measure_query(&harness, &viewer, native).await;
    assert_eq!((rows, requests), (vec!["100".to_owned()], [0, 1, 0]));
}
