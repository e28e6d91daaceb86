//! The audit line, the status port and stopping.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cdfsql_engine::Limits;
use cdfsql_server::ServerOptions;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::*;
use crate::wire_client::*;

struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

static LOG: LazyLock<Arc<Mutex<Vec<u8>>>> = LazyLock::new(|| {
    let bytes = Arc::<Mutex<Vec<u8>>>::default();
    let shared = bytes.clone();
    tracing_subscriber::fmt().json().flatten_event(true).with_writer(move || Log(shared.clone())).init();
    bytes
});

#[tokio::test]
async fn each_statement_has_an_audit_line_without_secrets() {
    LazyLock::force(&LOG);
    let harness = Harness::start_default().await;
    let client = connect_client(harness.build_config().application_name("audited")).await.unwrap();
    client.batch_execute("CREATE USER ada PASSWORD 'hunter2 one'").await.unwrap();
    client.batch_execute("CREATE USER bob PASWORD 'hunter2 two'").await.unwrap_err();
    client.query("SELECT stage FROM Pump WHERE stage < 4 AND name <> $1", &[&"hunter2 three"]).await.unwrap();
    client.query("SELECT * FROM nothing", &[]).await.unwrap_err();

    let log = String::from_utf8(LOG.lock().clone()).unwrap();
    assert!(!log.contains("hunter2"));
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let lines: Vec<_> = lines.filter(|line| line["application"] == "audited").collect();
    let fields: Vec<_> = lines
        .iter()
        .map(|line| json!([line["user"], line["sqlstate"], line["rows"], line["cdf_requests"]]))
        .collect();
    let expected = [("00000", 0, 0), ("42601", 0, 0), ("00000", 4, 1), ("42P01", 0, 0)];
    assert_eq!(fields, expected.map(|(sqlstate, rows, requests)| json!(["admin", sqlstate, rows, requests])));
    assert!(lines[0]["statement"].as_str().unwrap().starts_with("CREATE USER ada"));
    assert!(lines[2]["duration_ms"].as_f64().unwrap() > 0.0);
}

#[tokio::test]
async fn the_status_port_shows_health_and_counts() {
    let harness = Harness::start_default().await;
    assert!(harness.http_get("/health").await.starts_with("HTTP/1.0 200"));
    let client = harness.connect_admin().await;
    query_rows(&client, "SELECT name FROM Site").await;
    client.batch_execute("SELECT nothing").await.unwrap_err();
    for line in [
        "cdfsql_connections 1",
        "cdfsql_statements_total{outcome=\"ok\"} 1",
        "cdfsql_statements_total{outcome=\"error\"} 1",
        "cdfsql_rows_total 30",
        "cdfsql_cdf_requests_total 1",
        "cdfsql_statement_duration_seconds_count 2",
    ] {
        harness.wait_for_metric(line).await;
    }
}

#[tokio::test]
async fn shutdown_drains_open_results_and_notifies_idle_clients() {
    let stop_timeout = Duration::from_secs(600);
    let harness =
        Harness::start_with(ServerOptions { stop_timeout, ..default_options() }, Limits::default()).await;
    let (mut idle, mut reading) =
        (WireClient::connect_admin(&harness).await, WireClient::connect_admin(&harness).await);
    reading.run_query("BEGIN; DECLARE c CURSOR FOR SELECT name FROM Pump; FETCH 10 IN c").await;
    let config = harness.build_config();

    let stopping = tokio::spawn(harness.server.shutdown());
    assert_eq!(idle.read_response().await.sqlstates, ["57P01"]);
    assert_eq!(reading.run_query("FETCH ALL IN c").await.rows.len(), PUMPS - 10);
    stopping.await.unwrap();
    assert!(connect_client(&config).await.is_err());
}

#[tokio::test]
async fn shutdown_cancels_statement_after_stop_timeout() {
    let harness = Harness::start_with(
        ServerOptions { stop_timeout: Duration::ZERO, ..default_options() },
        Limits::default(),
    )
    .await;
    let mut wire = WireClient::connect_admin(&harness).await;
    harness.simulator.update_options(|options| options.costs.request = Duration::from_secs(600));
    wire.send_messages(&[encode_query("SELECT * FROM Pump")]).await;
    harness.wait_for_metric("cdfsql_open_statements 1").await;
    harness.server.shutdown().await;
    assert_eq!(wire.read_response().await.sqlstates, ["57P01"]);
}
