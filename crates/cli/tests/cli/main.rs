//! The one test binary of this crate. Every test runs the real `cdfsql`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bad_input;
#[cfg(unix)]
mod doc_examples;
mod formats;
mod harness;
mod legacy_queries;
#[cfg(unix)]
mod output_files;
mod process;
mod reports;
mod secrets;
#[cfg(unix)]
mod services;
#[cfg(unix)]
mod shell;
mod store_compatibility;
