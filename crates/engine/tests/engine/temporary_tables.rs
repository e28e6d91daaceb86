//! `CREATE TEMPORARY TABLE`, and a list as the parameter of `IN`.

use arrow::datatypes::DataType;
use cdfsql_engine::ErrorKind::{AlreadyExists, AmbiguousName, Invalid, OutOfMemory, ReadOnly, UnknownTable};
use cdfsql_engine::{Parameters, ScalarValue, StatementResult};
use cdfsql_sim::Options;

use crate::small_project::{build_project, create_fixture};
use crate::support::{Fixture, format_result};

#[tokio::test]
async fn a_temporary_table_reads_cdf_once() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE TEMPORARY TABLE big AS SELECT external_id, crew FROM SmallBoat WHERE crew > 4").await;
    assert_eq!(
        cdf.query_with_request_counts("SELECT * FROM BIG").await,
        (vec!["b5 5".into(), "b6 6".into()], [0, 0])
    );
    cdf.assert_error("CREATE TEMP TABLE big AS SELECT 1", AlreadyExists, "big").await;
    cdf.run_sql("CREATE TEMP TABLE IF NOT EXISTS big AS SELECT 1").await;
    cdf.run_sql("CREATE OR REPLACE TEMP TABLE big AS SELECT sum(crew) AS total FROM big").await;
    cdf.expect_error("CREATE OR REPLACE TEMP TABLE big AS SELECT 1 / (crew - 3) FROM SmallBoat").await;
    assert_eq!(cdf.query_rows("SELECT total FROM big").await, ["11"]);
    cdf.assert_error("CREATE VIEW v AS SELECT * FROM big", Invalid, "differs by session").await;
    cdf.assert_error("CREATE TEMP TABLE t AS SELECT 1 AS a, 2 AS a", AmbiguousName, "two columns named a")
        .await;
    cdf.run_sql("DROP TABLE big; DROP TABLE IF EXISTS big").await;
    cdf.assert_error("SELECT * FROM big", UnknownTable, "big").await;
    cdf.assert_error("DROP TABLE IF EXISTS SmallBoat", ReadOnly, "not a temporary table").await;
    cdf.run_sql("CREATE TEMP TABLE t AS SELECT 1").await;
    cdf.session.reset_state();
    cdf.assert_error("SELECT * FROM t", UnknownTable, "t").await;
}

#[tokio::test]
async fn temporary_tables_share_a_memory_limit() {
    let cdf = Fixture::with_engine_options(build_project(), Options::default(), |options| {
        options.limits.max_statement_memory_bytes = Some(1 << 20)
    });
    let create = |name| format!("CREATE TEMP TABLE {name} AS SELECT id FROM range(80000)");
    cdf.run_sql(&create("first_ids")).await;
    cdf.assert_error(&create("second_ids"), OutOfMemory, "temporary tables").await;
    cdf.run_sql(&format!("DROP TABLE first_ids; {}", create("second_ids"))).await;
    assert_eq!(cdf.query_rows("SELECT count(*) FROM second_ids").await, ["80000"]);
}

#[tokio::test]
async fn a_reader_gets_the_notices_of_the_query_that_filled_the_table() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE TEMP TABLE t AS SELECT value FROM time_series_datapoints WHERE instance_id = 'fleet_a:absent'")
        .await;
    let statement = cdf.session.parse_statement("SELECT * FROM t").unwrap();
    let StatementResult::Rows(rows) =
        cdf.session.execute_statement(&statement, Parameters::new()).await.unwrap()
    else {
        panic!("expected rows");
    };
    assert!(rows.notices().take_notices()[0].message.contains("fleet_a:absent"));
}

#[tokio::test]
async fn a_list_parameter_expands_in_an_in_list() {
    let cdf = create_fixture();
    let query_rows = async |predicate: &str, names: &[Option<&str>]| {
        let names: Vec<_> = names.iter().map(|name| ScalarValue::from(*name)).collect();
        let list = ScalarValue::List(ScalarValue::new_list_nullable(&names, &DataType::Utf8));
        let sql = format!("SELECT external_id FROM SmallBoat WHERE {predicate} ORDER BY 1");
        let statement = cdf.session.parse_statement(&sql).unwrap();
        let result =
            cdf.session.execute_statement(&statement, Parameters::from_positional(vec![list])).await.unwrap();
        let StatementResult::Rows(rows) = &result else { panic!("expected rows") };
        let metrics = rows.metrics();
        (format_result(result).await.unwrap().join(" "), metrics.take_snapshot().rows)
    };
    assert_eq!(query_rows("name IN (?)", &[Some("it's"), Some("hidden")]).await, ("b3 b5".into(), 2));
    assert_eq!(query_rows("name IN ('hidden', ?)", &[Some("it's"), None]).await.0, "b3 b5");
    assert_eq!(query_rows("name IN (?)", &[]).await, (String::new(), 0));
    assert_eq!(query_rows("name NOT IN (?)", &[]).await.0, "b1 b2 b3 b4 b5 b6");
    assert_eq!(query_rows("name NOT IN (?)", &[Some("XBOX"), None]).await.0, "");
    assert_eq!(query_rows("tags IN (?)", &[Some("red"), Some("fast")]).await.0, "b2");
}
