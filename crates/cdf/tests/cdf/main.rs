//! Tests of the CDF client, against the simulator and against mock servers on loopback.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod aggregates;
mod assumptions;
mod auth;
mod classic;
mod faults;
mod freshness;
mod http;
mod instances;
mod interactive_auth;
mod mock_server;
mod parallel;
mod raw;
mod series;
mod simulator_fixture;
mod support;
mod time;
