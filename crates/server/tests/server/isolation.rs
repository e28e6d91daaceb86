//! The limits that keep one user from affecting the others.

use cdfsql_engine::Limits;

use crate::harness::*;
use crate::wire_client::*;

const READ_GRANT: &str = "USAGE, SELECT ON CATALOG main";
const MEMORY_BYTES: usize = 32 << 20;

async fn start_with_memory_limit() -> Harness {
    let limits = Limits {
        max_memory_bytes: MEMORY_BYTES,
        max_statement_memory_bytes: Some(MEMORY_BYTES / 2),
        ..Limits::default()
    };
    Harness::start_with(default_options(), limits).await
}

#[tokio::test]
async fn open_cursors_stay_within_the_memory_limit() {
    let harness = start_with_memory_limit().await;
    let client = harness.connect_admin().await;
    let mut rejections = Vec::new();
    for index in 0..28 {
        let sql = format!("DECLARE c{index} CURSOR WITH HOLD FOR {ALL_POINTS}; FETCH c{index}");
        rejections.extend(client.batch_execute(&sql).await.err().map(|error| get_sqlstate::<()>(Err(error))));
    }
    assert!(
        !rejections.is_empty() && rejections.iter().all(|sqlstate| sqlstate == "53200"),
        "{rejections:?}"
    );
    // A point takes 16 bytes once it is decoded.
    assert!(harness.wait_for_stable_datapoint_count().await * 16 < MEMORY_BYTES as u64);

    let count =
        format!("SELECT count(*) FROM ({ALL_POINTS} AND timestamp < '2025-01-03' AND sin(value) < 2) points");
    assert_eq!(query_rows(&harness.connect_admin().await, &count).await, ["172800"]);
    let reopen = format!("DECLARE c CURSOR FOR {ALL_POINTS}; FETCH c");
    client.batch_execute("CLOSE ALL").await.unwrap();
    wait_until("the memory is released", async || client.batch_execute(&reopen).await.is_ok()).await;
}

#[tokio::test]
async fn clients_that_stop_reading_stay_within_the_memory_limit() {
    let harness = start_with_memory_limit().await;
    let mut clients = Vec::new();
    for _ in 0..4 {
        let mut client = WireClient::connect_admin(&harness).await;
        client.send_messages(&[encode_query(ALL_POINTS)]).await;
        assert_eq!(client.read_message().await.unwrap().0, b'T');
        clients.push(client);
    }
    assert!(harness.wait_for_stable_datapoint_count().await * 16 < MEMORY_BYTES as u64);
}

#[tokio::test]
async fn prepared_statements_count_against_the_memory_limit() {
    let harness = start_with_memory_limit().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    let sql = format!("SELECT '{}'", "x".repeat(600_000));
    assert_eq!(wire.round_trip(&[encode_parse("a", &sql, &[]), encode_sync()]).await.kinds, "1");
    assert_eq!(wire.round_trip(&[encode_parse("b", &sql, &[]), encode_sync()]).await.sqlstates, ["53200"]);
    wire.run_query("DEALLOCATE a").await;
    assert_eq!(wire.round_trip(&[encode_parse("b", &sql, &[]), encode_sync()]).await.kinds, "1");
}

#[tokio::test]
async fn revoke_stops_a_held_cursor_with_buffered_rows() {
    let harness = Harness::start_default().await;
    let ada = harness.connect_new_user("ada", &[READ_GRANT]).await;
    assert_eq!(
        query_rows(&ada, "DECLARE c CURSOR WITH HOLD FOR SELECT name FROM Pump; FETCH c").await.len(),
        1
    );
    harness.connect_admin().await.batch_execute("REVOKE SELECT ON CATALOG main FROM ada").await.unwrap();
    assert_eq!(get_sqlstate(ada.batch_execute("FETCH c").await), "42501");
}

#[tokio::test]
async fn user_settings_apply_to_new_connections() {
    let harness = Harness::start_default().await;
    let first = harness.connect_new_user("ada", &[READ_GRANT]).await;
    let admin = harness.connect_admin().await;
    let alter = "ALTER USER ada SET max_connections = 2; ALTER USER ada SET timezone = 'Asia/Tokyo'";
    admin.batch_execute(alter).await.unwrap();
    let connect =
        async || connect_client(harness.build_config().user("Ada").password("a good password")).await;
    let second = connect().await.unwrap();
    assert_eq!(query_rows(&second, "SET timezone = 'UTC'; RESET ALL; SHOW timezone").await, ["Asia/Tokyo"]);
    assert_eq!(get_sqlstate(connect().await), "53300");

    let count = "SELECT count(*) FROM pg_stat_activity";
    assert_eq!(query_rows(&first, count).await, ["2"]);
    admin.batch_execute("ALTER USER ada SUPERUSER").await.unwrap();
    assert_eq!(query_rows(&first, count).await, ["3"]);
}
