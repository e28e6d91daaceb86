//! The classic tables in listings, grants and splits.

use cdfsql_engine::{Parameters, StatementResult};

use super::{create_fixture, query_with_requests};
use crate::support::format_result;

#[tokio::test]
async fn information_schema_lists_the_tables_and_sequences() {
    let cdf = create_fixture("");
    let sql = "SELECT table_schema, count(*) FROM information_schema.tables WHERE startswith(table_schema, '_cdf') GROUP BY 1 ORDER BY 1";
    let (rows, requests) = query_with_requests(&cdf, sql).await;
    assert_eq!((rows.join(","), requests.len()), ("_cdf 13,_cdf_sequences 1".to_owned(), 1));
    let sql = "SELECT column_name FROM information_schema.columns WHERE table_name = 'Well-1' ORDER BY ordinal_position";
    assert_eq!(cdf.query_rows(sql).await, ["rowNumber", "depth", "rock", "_rowNumber"]);
}

#[tokio::test]
async fn a_login_without_classic_capabilities_makes_no_classic_request() {
    let cdf = create_fixture(
        "missing_capabilities=assetsAcl+eventsAcl+filesAcl+sequencesAcl+relationshipsAcl+labelsAcl+datasetsAcl",
    );
    let sql =
        "SHOW TABLES; SHOW SCHEMAS; SELECT * FROM information_schema.columns; SELECT count(*) FROM Pump";
    assert_eq!(query_with_requests(&cdf, sql).await, (vec!["4".to_owned()], Vec::new()));
}

#[tokio::test]
async fn each_table_needs_a_grant() {
    let cdf = create_fixture("");
    cdf.run_sql(
        "CREATE USER reader; GRANT USAGE ON CATALOG main TO reader; GRANT SELECT ON SCHEMA cdf_models TO reader;
         GRANT SELECT ON TABLE _cdf.labels TO reader",
    )
    .await;
    let reader = cdf.as_user("reader");
    assert_eq!(reader.query_rows("SELECT count(*) FROM _cdf.labels").await, ["2"]);
    for table in ["_cdf.events", "_cdf.datapoints", "_cdf_sequences.`Well-1`"] {
        let message = reader.expect_error_message(&format!("SELECT * FROM {table}")).await;
        assert!(message.contains("reader lacks SELECT"), "{message}");
    }
    cdf.run_sql("GRANT SELECT ON TABLE _cdf_sequences.`Well-1` TO reader").await;
    assert_eq!(reader.query_rows("SELECT count(*) FROM _cdf_sequences.`Well-1`").await, ["25"]);
    cdf.run_sql("GRANT SELECT ON CATALOG main TO reader").await;
    assert_eq!(reader.query_rows("SELECT count(*) FROM _cdf.assets").await, ["300"]);
}

#[tokio::test]
async fn splits_return_each_row_exactly_once() {
    let cdf = create_fixture("");
    let cases = [
        ("SELECT id FROM _cdf.events WHERE id > 10", 3..=3),
        ("SELECT id FROM _cdf.events WHERE id IN (1, 2)", 1..=1),
        ("SELECT externalId FROM _cdf.relationships", 4..=4),
        ("SELECT rowNumber FROM _cdf_sequences.`Well-1`", 1..=1),
        ("SELECT id, value FROM _cdf.datapoints WHERE id = 1 OR externalId = 'flow'", 1..=4),
        ("SELECT id, value FROM _cdf.datapoints WHERE timestamp < '2025-01-01 00:10'", 4..=4),
    ];
    for (sql, split_counts) in cases {
        let query = cdf.session.parse_statement(sql).unwrap();
        let splits = cdf.session.plan_splits(&query, Parameters::new(), 4).await.unwrap();
        assert!(split_counts.contains(&splits.len()), "{sql} has {} splits", splits.len());
        let mut rows = Vec::new();
        for split in &splits {
            let result = cdf.session.execute_split(&query, Parameters::new(), split).await.unwrap();
            rows.extend(format_result(StatementResult::Rows(result)).await.unwrap());
        }
        rows.sort();
        assert!(rows == cdf.query_sorted_rows(sql).await, "{sql}");
    }
}
