//! Tests of the `_cdf` and `_cdf_sequences` schemas.

mod catalog;
mod differential;
mod project;
mod resources;
mod sequences;
mod series;

use cdfsql_sim::RequestKind;
use serde_json::Value as Json;

use crate::support::Fixture;

fn create_fixture(settings: &str) -> Fixture {
    Fixture::new(project::get_project(), settings.parse().unwrap())
}

/// Returns the rows in result order, and the path and body of each classic request that the statement made.
async fn query_with_requests(cdf: &Fixture, sql: &str) -> (Vec<String>, Vec<(String, Json)>) {
    cdf.simulator.reset_history();
    let rows = cdf.query_rows(sql).await;
    let requests =
        cdf.simulator.list_requests().into_iter().filter(|request| request.kind == RequestKind::Classic);
    (rows, requests.map(|request| (request.path, request.body)).collect())
}
