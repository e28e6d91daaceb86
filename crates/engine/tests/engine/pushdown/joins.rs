use super::{count_requests, create_large_fixture};

#[tokio::test]
async fn fifty_rows_fetch_only_their_matches_however_the_join_is_written() {
    let cdf = create_large_fixture();
    for from in [
        "Site s JOIN Pump p ON p.instance_id = s.lead_instance_id WHERE s.region = 'r1'",
        "Pump p JOIN Site s ON p.instance_id = s.lead_instance_id WHERE s.region = 'r1'",
        "Pump p, Site s WHERE p.space = s.lead_space AND p.external_id = s.lead AND s.region = 'r1'",
        "Pump p JOIN Site s ON p.external_id = s.lead WHERE s.region = 'r1'",
        "Site s LEFT JOIN Pump p ON p.instance_id = s.lead_instance_id WHERE s.region = 'r1'",
        "Pump p RIGHT JOIN Site s ON p.instance_id = s.lead_instance_id WHERE s.region = 'r1'",
        "Pump p JOIN Site s ON (p.instance_id = s.lead_instance_id OR p.instance_id IS NULL AND s.lead_instance_id IS NULL) WHERE s.region = 'r1'",
        "Pump p WHERE instance_id IN (SELECT lead_instance_id FROM Site WHERE region = 'r1')",
        "Pump p WHERE EXISTS (SELECT 1 FROM Site s WHERE s.lead_instance_id = p.instance_id AND s.region = 'r1')",
        "Site s CROSS JOIN LATERAL pump_udtf(external_id => s.lead) p WHERE s.region = 'r1'",
    ] {
        let (rows, counters) =
            cdf.query_with_counters(&format!("SELECT count(*), sum(p.rank) FROM {from}")).await;
        assert_eq!(
            (rows[0].as_str(), counters.rows, count_requests(&counters)),
            ("50 171850", 100, 2),
            "{from}"
        );
    }
}

#[tokio::test]
async fn smaller_view_is_build_side_without_filters() {
    let cdf = create_large_fixture();
    for from in ["Site s JOIN Pump p", "Pump p JOIN Site s"] {
        let (rows, counters) = cdf
            .query_with_counters(&format!(
                "SELECT count(*) FROM {from} ON p.instance_id = s.lead_instance_id"
            ))
            .await;
        assert_eq!((rows[0].as_str(), counters.instance_requests), ("1000", 2), "{from}");
    }
}

#[tokio::test]
async fn many_keys_for_a_small_view_make_it_a_scan() {
    let (rows, counters) = create_large_fixture().query_with_counters("SELECT count(s.region) FROM Pump p LEFT JOIN Site s ON s.lead_instance_id = p.instance_id WHERE p.rank < 9000").await;
    assert_eq!(rows, ["1000"]);
    assert!(counters.instance_requests < 9, "{counters:?}");
}

#[tokio::test]
async fn dynamic_filters_propagate_through_edge_joins() {
    let sql = "SELECT b.external_id, e.metres FROM Pump b, Pipe e, Pump a, Site s
               WHERE b.instance_id = e.end_node_instance_id AND e.start_node_instance_id = a.instance_id
                 AND a.instance_id = s.lead_instance_id AND s.external_id = 's3'";
    let (rows, counters) = create_large_fixture().query_with_counters(sql).await;
    assert_eq!((rows[0].as_str(), counters.rows, count_requests(&counters)), ("p22 21", 4, 4));
}

#[tokio::test]
async fn dynamic_filters_propagate_through_relation_lists() {
    let cdf = create_large_fixture();
    let exploded = "(SELECT external_id, explode(spares_instance_id) AS spare FROM Site) s JOIN Pump p ON p.instance_id = s.spare";
    for from in [
        "Site s JOIN Pump p ON array_contains(s.spares_instance_id, p.instance_id)",
        exploded,
        "Site s, LATERAL explode(s.spares_instance_id) x(spare) JOIN Pump p ON p.instance_id = x.spare",
    ] {
        let (rows, counters) = cdf
            .query_with_counters(&format!(
                "SELECT p.external_id FROM {from} WHERE s.external_id = 's5' ORDER BY 1"
            ))
            .await;
        assert_eq!((rows.join(" ").as_str(), counters.rows), ("p5 p6", 3), "{from}");
        let (rows, counters) = cdf
            .query_with_counters(&format!(
                "SELECT s.external_id FROM {from} WHERE p.external_id = 'p5' ORDER BY 1"
            ))
            .await;
        assert_eq!((rows.join(" ").as_str(), counters.rows), ("s4 s5", 3), "{from}");
    }
}

#[tokio::test]
async fn a_limit_above_a_join_stops_both_reads() {
    let (rows, counters) = create_large_fixture()
        .query_with_counters("SELECT a.rank FROM Pump a JOIN Pump b ON b.rank = a.batch LIMIT 10")
        .await;
    assert_eq!(rows.len(), 10);
    assert!(counters.rows < 1_000, "{counters:?}");
}

#[tokio::test]
async fn a_recursive_query_looks_up_each_level() {
    let sql = "WITH RECURSIVE below(id) AS (
                 SELECT instance_id FROM Site WHERE external_id = 's7'
                 UNION ALL SELECT s.instance_id FROM below JOIN Site s ON s.parent_instance_id = below.id)
               SELECT count(*) FROM below";
    let (rows, counters) = create_large_fixture().query_with_counters(sql).await;
    assert_eq!((rows[0].as_str(), counters.rows, count_requests(&counters)), ("111", 111, 4));
}

#[tokio::test]
async fn a_scalar_subquery_narrows_the_read_that_it_filters() {
    let (rows, counters) = create_large_fixture()
        .query_with_counters("SELECT external_id FROM Pump WHERE rank = (SELECT max(rank) FROM Pump)")
        .await;
    assert_eq!((rows[0].as_str(), counters.rows), ("p199999", 2));
}
