//! The one test binary of this crate.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod aggregates;
mod datapoints;
mod instances;
mod projects;
mod recorded;
mod service;
mod support;
mod sync;
