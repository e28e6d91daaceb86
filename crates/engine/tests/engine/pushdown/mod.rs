//! Tests of what is pushed down to CDF, and that pushdown never changes a result.

mod aggregates;
mod analysis_functions;
mod analysis_generator;
mod boundary_values;
mod cancellation;
mod concurrent_writes;
mod connector;
mod differential;
mod explain;
mod filters;
mod functions;
mod gap_fill;
mod joins;
mod large_project;
mod memory;
mod notices;
mod parallel;
mod point_lookups;
mod query_generator;
mod range_joins;
mod report_aggregates;
mod report_filters;
mod report_project;
mod series;
mod series_parameters;
mod shared_ctes;
mod signed_zero;
mod subqueries;
mod workarounds;

use cdfsql_sim::{Counters, Options};

use crate::support::Fixture;

fn create_large_fixture() -> Fixture {
    Fixture::new(large_project::get_project(), Options::default())
}

fn create_large_fixture_with(settings: &str) -> Fixture {
    Fixture::new(large_project::get_project(), settings.parse().unwrap())
}

impl Fixture {
    /// The rows, in order, and what the simulator did for them.
    async fn query_with_counters(&self, sql: &str) -> (Vec<String>, Counters) {
        self.simulator.reset_history();
        (self.query_rows(sql).await, self.simulator.get_counters())
    }
}

fn count_requests(counters: &Counters) -> u64 {
    counters.instance_requests
        + counters.aggregate_requests
        + counters.datapoint_requests
        + counters.latest_requests
}
