#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod canonical_expressions;
mod cases;
mod deviations;
mod fixture;
mod function_registry;
mod function_results;
mod limits;
mod names;
mod parameters;
mod relations;
mod time_series;
