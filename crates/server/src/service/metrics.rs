//! Prometheus metrics, and the HTTP port that serves them.

use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

const DURATION_BUCKETS: [f64; 11] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0];
const UPKEEP_PERIOD: Duration = Duration::from_secs(5);

/// One set for each server and not the process's global recorder, since Python can run several.
pub(crate) struct Metrics {
    handle: PrometheusHandle,
    pub connections: Gauge,
    pub refused_connections: Counter,
    pub failed_logins: Counter,
    pub open_statements: Gauge,
    pub succeeded: Counter,
    pub failed: Counter,
    pub rows: Counter,
    pub cdf_requests: Counter,
    pub duration: Histogram,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let recorder = PrometheusBuilder::new()
            .set_buckets(&DURATION_BUCKETS)
            .map_err(|error| Error::Setup(error.to_string()))?
            .build_recorder();
        Ok(metrics::with_local_recorder(&recorder, || Self {
            handle: recorder.handle(),
            connections: gauge!("cdfsql_connections"),
            refused_connections: counter!("cdfsql_refused_connections_total"),
            failed_logins: counter!("cdfsql_failed_logins_total"),
            open_statements: gauge!("cdfsql_open_statements"),
            succeeded: counter!("cdfsql_statements_total", "outcome" => "ok"),
            failed: counter!("cdfsql_statements_total", "outcome" => "error"),
            rows: counter!("cdfsql_rows_total"),
            cdf_requests: counter!("cdfsql_cdf_requests_total"),
            duration: histogram!("cdfsql_statement_duration_seconds"),
        }))
    }

    /// Serves the status port, if there is one, until the server stops.
    pub fn serve_status(
        &self,
        listener: Option<TcpListener>,
        stop: CancellationToken,
    ) -> impl Future<Output = ()> + use<> {
        let handle = self.handle.clone();
        let rendered = handle.clone();
        let routes = Router::new().route("/health", get("ok\n")).route(
            "/metrics",
            get(async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], rendered.render())),
        );
        let serve = async move {
            if let Some(listener) = listener
                && let Err(error) = axum::serve(listener, routes).await
            {
                tracing::error!(%error, "the status port failed");
            }
        };
        // Histogram samples accumulate until upkeep folds them into buckets, even if nobody scrapes.
        let upkeep = async move {
            loop {
                tokio::time::sleep(UPKEEP_PERIOD).await;
                handle.run_upkeep();
            }
        };
        async move {
            stop.run_until_cancelled(futures::future::join(serve, upkeep)).await;
        }
    }
}
