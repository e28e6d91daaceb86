//! The one test binary of this crate.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod activity;
mod bad_input;
mod catalog;
mod copy;
mod harness;
mod isolation;
mod operations;
mod protocol;
mod pushdown;
mod security;
mod streaming;
mod transactions;
mod wire_client;
