//! A result is read from CDF only as fast, and only as far, as its client takes it.

use std::time::Duration;

use cdfsql_engine::Limits;
use cdfsql_server::ServerOptions;
use cdfsql_sim::{Fault, RequestKind, ScriptedFault};
use futures::StreamExt;
use tokio_postgres::NoTls;

use crate::harness::*;
use crate::wire_client::*;

const MAX_PREFETCHED_POINTS: u64 = POINTS as u64 / 4;

#[tokio::test]
async fn backpressure_blocks_only_the_stalled_client() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    wire.send_messages(&[encode_query(ALL_POINTS)]).await;
    assert!(harness.wait_for_stable_datapoint_count().await < MAX_PREFETCHED_POINTS);
    let few = format!("{ALL_POINTS} AND timestamp < '2025-01-01 00:00:02'");
    assert_eq!(query_rows(&harness.connect_admin().await, &few).await.len(), 2);

    harness.wait_for_metric("cdfsql_open_statements 1").await;
    drop(wire);
    harness.wait_for_metric("cdfsql_open_statements 0").await;
    assert!(harness.wait_for_stable_datapoint_count().await < MAX_PREFETCHED_POINTS);
}

#[tokio::test]
async fn a_client_that_stops_reading_is_dropped() {
    let stall_timeout = Duration::from_millis(300);
    let harness =
        Harness::start_with(ServerOptions { stall_timeout, ..default_options() }, Limits::default()).await;
    let mut blocked = WireClient::connect_admin(&harness).await;
    blocked.send_messages(&[encode_query(ALL_POINTS)]).await;
    let mut paused = WireClient::connect_admin(&harness).await;
    assert_eq!(
        paused.run_query(&format!("BEGIN; DECLARE c CURSOR FOR {ALL_POINTS}; FETCH 5 IN c")).await.rows.len(),
        5
    );
    let idle = harness.connect_admin().await;

    assert_eq!(paused.read_response().await.sqlstates, ["25P03"]);
    harness.wait_for_metric("cdfsql_connections 1").await;
    harness.wait_for_metric("cdfsql_open_statements 0").await;
    let truncated = blocked.read_response().await;
    assert!(truncated.tags.is_empty() && truncated.status.is_none(), "a short result must not look complete");
    assert_eq!(query_rows(&idle, "SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn disconnect_cancels_statement_before_first_row() {
    let harness = Harness::start_default().await;
    let mut wire = WireClient::connect_admin(&harness).await;
    harness.simulator.update_options(|options| options.costs.request = Duration::from_secs(600));
    wire.send_messages(&[encode_query("SELECT * FROM Pump")]).await;
    harness.wait_for_metric("cdfsql_open_statements 1").await;
    drop(wire);
    harness.wait_for_metric("cdfsql_open_statements 0").await;
}

#[tokio::test]
async fn a_cancel_request_stops_the_reads_and_keeps_the_connection() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let mut stream = Box::pin(client.query_raw(ALL_POINTS, [0; 0]).await.unwrap());
    stream.next().await.unwrap().unwrap();

    let mut other_client = WireClient::connect_unauthenticated(&harness).await;
    other_client.round_trip(&[[16, 80_877_102, 1, 2].map(u32::to_be_bytes).concat()]).await;
    harness.wait_for_metric("cdfsql_open_statements 1").await;

    client.cancel_token().cancel_query(NoTls).await.unwrap();
    let error = stream.filter(|row| std::future::ready(row.is_err())).next().await.unwrap();
    assert_eq!(get_sqlstate(error), "57014");
    assert!(harness.wait_for_stable_datapoint_count().await < MAX_PREFETCHED_POINTS);
    assert_eq!(query_rows(&client, "SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn a_failure_in_mid_result_is_an_error() {
    let harness = Harness::start_default().await;
    harness.simulator.update_options(|options| options.page_cap = Some(100));
    harness.simulator.inject_fault(
        ScriptedFault::new(RequestKind::Datapoints, Fault::Status(403)).after_requests(1).repeat_forever(),
    );
    let mut wire = WireClient::connect_admin(&harness).await;
    let response = wire.run_query(&format!("{ALL_POINTS} AND timestamp < '2025-01-01 01:00'")).await;
    assert!(
        response.kinds.starts_with('T') && response.kinds.ends_with('E') && response.tags.is_empty(),
        "{}",
        response.kinds
    );

    harness.simulator.reset_history();
    harness
        .simulator
        .inject_fault(ScriptedFault::new(RequestKind::Datapoints, Fault::Status(403)).repeat_forever());
    wire.run_query(&format!("DECLARE c CURSOR WITH HOLD FOR {ALL_POINTS}")).await;
    assert_eq!(wire.run_query("FETCH ALL IN c").await.sqlstates.len(), 1);
    assert_eq!(
        wire.run_query("FETCH ALL IN c").await.sqlstates,
        ["34000"],
        "a failed cursor must not look finished"
    );
}
