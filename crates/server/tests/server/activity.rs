//! Listing and stopping statements, and admitting new connections.

use std::time::Duration;

use crate::harness::*;
use crate::wire_client::*;

#[tokio::test]
async fn users_see_and_stop_only_their_own_statements() {
    let harness = Harness::start_default().await;
    let admin = harness.connect_admin().await;
    let ada = harness.connect_new_user("ada", &["USAGE, SELECT ON CATALOG main"]).await;
    let other_ada =
        connect_client(harness.build_config().user("ADA").password("a good password")).await.unwrap();
    let bob = harness.connect_new_user("bob", &[]).await;
    let pid = query_rows(&ada, "SELECT pg_backend_pid()").await.remove(0);
    harness.simulator.update_options(|options| options.costs.request = Duration::from_secs(600));

    let sql = "SELECT * FROM Pump";
    let activity = format!("SELECT usename, state, query FROM pg_stat_activity WHERE pid = {pid}");
    let stop = async {
        wait_until("the statement runs", async || {
            query_rows(&admin, &activity).await == [format!("ada|active|{sql}")]
        })
        .await;
        for (client, expected_count) in [(&admin, 1), (&other_ada, 1), (&bob, 0)] {
            let queries = query_rows(client, "SHOW QUERIES").await;
            let count = queries
                .iter()
                .filter(|row| row.starts_with(&format!("{pid}|ada|")) && row.ends_with(sql))
                .count();
            assert_eq!((count, query_rows(client, &activity).await.len()), (expected_count, expected_count));
        }
        for function in ["pg_cancel_backend", "pg_terminate_backend"] {
            assert_eq!(get_sqlstate(bob.batch_execute(&format!("SELECT {function}({pid})")).await), "42501");
        }
        assert_eq!(
            query_rows(&other_ada, &format!("SELECT pg_cancel_backend({pid}), pg_cancel_backend(0)")).await,
            ["t|f"]
        );
    };
    let (result, ()) = tokio::join!(ada.batch_execute(sql), stop);
    assert_eq!(get_sqlstate(result), "57014");
    assert_eq!(query_rows(&admin, &activity).await, [format!("ada|idle|{sql}")]);

    let terminate = format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = {pid}");
    assert_eq!(query_rows(&admin, &terminate).await, ["t"]);
    wait_until("the connection is closed", async || ada.is_closed()).await;
    assert_eq!(query_rows(&other_ada, "SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn listed_statements_are_redacted() {
    let harness = Harness::start_default().await;
    let (admin, other) = (harness.connect_admin().await, harness.connect_admin().await);
    other.batch_execute("CREATE USER ada PASSWORD 'a good password'").await.unwrap();
    let sql = "SELECT query FROM pg_stat_activity WHERE pid <> pg_backend_pid()";
    assert_eq!(query_rows(&admin, sql).await, ["CREATE USER ada PASSWORD '***'"]);
}

#[tokio::test]
async fn idle_handshakes_are_evicted_by_new_ones() {
    let harness = Harness::start_default().await;
    let mut idle_sockets = Vec::new();
    for _ in 0..260 {
        idle_sockets.push(WireClient::connect_unauthenticated(&harness).await);
    }
    assert_eq!(query_rows(&harness.connect_admin().await, "SELECT 1").await, ["1"]);
    assert!(idle_sockets[0].read_message().await.is_none());
    // The login did not wait for the handshake timeout, which would have closed this socket too.
    idle_sockets[100].send_messages(&[encode_startup(0x0003_0000, "user\0admin\0")]).await;
    assert_eq!(idle_sockets[100].read_message().await.unwrap().0, b'R');
}
