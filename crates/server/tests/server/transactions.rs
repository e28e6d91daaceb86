//! Implicit transactions, rollbacks, and SQL's prepared statements.

use crate::harness::*;
use crate::wire_client::*;

fn encode_statement(sql: &str) -> Vec<u8> {
    [encode_parse("", sql, &[]), encode_bind("", "", &[], 0), encode_execute("", 0)].concat()
}

#[tokio::test]
async fn set_local_lasts_for_one_query_message_or_pipeline() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let sql = "SET LOCAL timezone = 'Asia/Tokyo'; SHOW timezone; \
               SELECT date_trunc('day', timestamptz '2025-01-01 20:00:00+00')";
    assert_eq!(query_rows(&client, sql).await, ["Asia/Tokyo", "2025-01-02 00:00:00+09"]);
    assert_eq!(query_rows(&client, "SHOW timezone").await, ["UTC"]);

    let mut wire = WireClient::connect_admin(&harness).await;
    let set = encode_statement("SELECT set_config('timezone', 'Asia/Tokyo', true)");
    let response = wire.round_trip(&[set, encode_statement("SHOW timezone"), encode_sync()]).await;
    assert_eq!(response.rows[1], [Some(b"Asia/Tokyo".to_vec())]);
    assert_eq!(wire.run_query("SHOW timezone").await.rows, [[Some(b"UTC".to_vec())]]);
    assert_eq!(wire.run_query("SET LOCAL timezone = 'Asia/Tokyo'").await.kinds, "NC");
}

#[tokio::test]
async fn an_error_rolls_back_the_implicit_transaction() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    for (sql, expected) in [
        ("SET timezone = 'Asia/Tokyo'; SELECT 1 / 0", "UTC"),
        ("SET timezone = 'Asia/Tokyo'; COMMIT; SET timezone = 'Europe/Oslo'; SELECT 1 / 0", "Asia/Tokyo"),
    ] {
        assert_eq!(get_sqlstate(client.batch_execute(sql).await), "22012");
        assert_eq!(query_rows(&client, "SHOW timezone").await, [expected], "{sql}");
    }
}

#[tokio::test]
async fn a_script_with_a_syntax_error_runs_nothing_and_reports_the_position() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    let response = wire.run_query("SELECT 'å';\nCOMMIT; SELEC 1").await;
    assert_eq!((response.kinds.as_str(), &response.positions[..]), ("E", &[21][..]));
    assert_eq!(wire.run_query("SELECT 1; SELECT nothing FROM Pump").await.positions, [18]);
    let response = wire.round_trip(&[encode_statement("SELECT * FROM nothing"), encode_sync()]).await;
    assert_eq!(response.positions, [15]);
}

#[tokio::test]
async fn rollback_undoes_use_reset_all_and_held_cursors() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let show = "SHOW search_path; SHOW timezone";
    client
        .batch_execute("SET timezone = 'Asia/Tokyo'; DECLARE old CURSOR WITH HOLD FOR SELECT 1")
        .await
        .unwrap();
    let changes = "RESET ALL; USE plant_plant_1; DECLARE new CURSOR WITH HOLD FOR SELECT 2";
    for (begin, rollback) in [("BEGIN", "ROLLBACK"), ("BEGIN; SAVEPOINT s", "ROLLBACK TO s; COMMIT")] {
        assert_eq!(
            query_rows(&client, &format!("{begin}; {changes}; {show}")).await,
            ["plant_plant_1, cdf_models", "UTC"]
        );
        assert_eq!(query_rows(&client, &format!("{rollback}; {show}")).await, ["cdf_models", "Asia/Tokyo"]);
        assert_eq!(get_sqlstate(client.batch_execute("FETCH new").await), "34000");
    }
    assert_eq!(query_rows(&client, "FETCH old").await, ["1"]);
}

#[tokio::test]
async fn a_named_parse_and_stray_copy_messages_leave_the_unnamed_statement() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    let response = wire
        .round_trip(&[
            encode_parse("", "SELECT 1", &[]),
            encode_parse("named", "SELECT 2", &[]),
            encode_message(b'd', b"stray"),
            encode_message(b'c', b""),
            encode_bind("", "", &[], 0),
            encode_execute("", 0),
            encode_sync(),
        ])
        .await;
    assert_eq!((response.kinds.as_str(), response.rows), ("112DC", vec![vec![Some(b"1".to_vec())]]));
}

#[tokio::test]
async fn execute_pushes_its_arguments_down() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let prepare = "PREPARE Find (bigint) AS SELECT external_id FROM Pump WHERE stage = $1 AND serviced >= $2";
    client.batch_execute(prepare).await.unwrap();
    assert_eq!(query_rows(&client, "EXECUTE find(3 + 4, '2025-01-01')").await, ["p7"]);
    assert_eq!(harness.simulator.get_counters().rows, 1);
    assert_eq!(
        client.query_one("EXECUTE find(8, date '2025-01-01')", &[]).await.unwrap().get::<_, &str>(0),
        "p8"
    );
    assert!(query_rows(&client, "EXECUTE find(NULL, NULL)").await.is_empty());
    for (sql, expected) in [
        (prepare, "42P05"),
        ("EXECUTE find(1)", "42601"),
        ("EXECUTE find('one', now())", "22P02"),
        ("PREPARE other AS SELECT * FROM nothing", "42P01"),
        ("PREPARE other (nothing) AS SELECT $1", "42704"),
        ("PREPARE other AS DROP USER admin", "42601"),
        ("DEALLOCATE find; EXECUTE find(1, now())", "26000"),
    ] {
        assert_eq!(get_sqlstate(client.batch_execute(sql).await), expected, "{sql}");
    }
}

#[tokio::test]
async fn ddl_is_private_until_it_commits() {
    let harness = Harness::start_default().await;
    let (client, other) = (harness.connect_admin().await, harness.connect_admin().await);
    let list_views = "SELECT viewname FROM pg_views ORDER BY 1";
    let create = "BEGIN; CREATE SCHEMA s; CREATE VIEW s.a AS SELECT 1 AS n; SAVEPOINT p; CREATE VIEW s.b AS SELECT 2 AS n";
    assert_eq!(query_rows(&client, &format!("{create}; {list_views}")).await, ["a", "b"]);
    assert!(query_rows(&other, list_views).await.is_empty());
    client.batch_execute("ROLLBACK TO p; COMMIT").await.unwrap();
    assert_eq!(query_rows(&other, list_views).await, ["a"]);
    assert_eq!(get_sqlstate(client.batch_execute("DROP VIEW s.a; SELECT 1 / 0").await), "22012");
    assert_eq!(query_rows(&client, "SELECT n FROM s.a").await, ["1"]);
    client.execute("DROP VIEW s.a", &[]).await.unwrap();
    wait_until("the pipeline has committed", async || query_rows(&other, list_views).await.is_empty()).await;
}
