//! Built-in datasets.

mod benchmark;
mod classic;
mod core;
mod fleet;
mod generated;
mod raw;
mod units;
mod wind_farm;

pub use benchmark::{BenchmarkShape, IdStyle};
pub(crate) use units::{Conversion, UNITS};

use crate::{Project, Resource, Result};

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;
/// 2025-01-01 00:00 UTC.
const START_OF_2025_MS: i64 = 1_735_689_600_000;

impl Project {
    /// A project with only CogniteCore and its units, which every CDF project has.
    pub fn new() -> Self {
        core::add_core_model(Self::new_empty())
    }

    /// A fleet of boats and a wind farm. `scale` multiplies the numbers of rows.
    pub fn new_demo(scale: f64) -> Self {
        let project = raw::add_maintenance_export(Self::new());
        let project = wind_farm::add_wind_farm(fleet::add_fleet(project, scale), scale);
        classic::add_classic_resources(project, scale)
    }

    /// Rows for the data models in a JSON document saved from the API.
    pub fn from_model(json: &str, scale: f64) -> Result<Self> {
        Self::new().with_document(json, scale)
    }

    /// Adds a document's data models, with generated rows unless it brings its own or `scale` is 0.
    pub(crate) fn with_document(self, json: &str, scale: f64) -> Result<Self> {
        generated::add_document(self, json, scale)
    }

    /// The project that the benchmark reads.
    pub fn new_benchmark(shape: &BenchmarkShape) -> Self {
        raw::add_benchmark_table(benchmark::build_project(shape), shape.raw_rows)
            .with_items(Resource::Events, (0..shape.events).map(classic::build_event))
    }
}

impl Default for Project {
    fn default() -> Self {
        Self::new()
    }
}

/// Returns at least `min_rows`, because the manual's examples name the first rows.
fn scale_row_count(rows: usize, scale: f64, min_rows: usize) -> usize {
    ((rows as f64 * scale) as usize).max(min_rows)
}

/// A deterministic pseudo-random hash of `number` and `salt`.
fn hash_index(number: usize, salt: usize) -> usize {
    let mixed = (number as u64 ^ (salt as u64) << 40).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ mixed >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 33) as usize
}

/// A deterministic UUID for `number`.
pub(crate) fn generate_uuid(number: usize) -> String {
    let part = |salt| hash_index(number, salt);
    format!(
        "{:08x}-{:04x}-4{:03x}-8{:03x}-{number:012x}",
        part(1),
        part(2) % 65_536,
        part(3) % 4_096,
        part(4) % 4_096
    )
}

/// A number from `low` to `high`, with one decimal.
fn generate_float(low: f64, high: f64, number: usize, salt: usize) -> f64 {
    ((low + (high - low) * (hash_index(number, salt) % 1_000) as f64 / 1_000.0) * 10.0).round() / 10.0
}

/// A value from 0 to 1: a daily sine wave, a slower one, and noise.
fn generate_signal(time: i64, source: usize) -> f64 {
    let days = time as f64 / DAY_MS as f64 + source as f64 * 0.37;
    let noise = (hash_index((time / MINUTE_MS) as usize, source) % 100) as f64 / 1_000.0;
    0.45 + 0.2 * (days * std::f64::consts::TAU).sin() + 0.25 * (days * 1.3).sin() + noise
}

fn round_to_hundredths(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}
