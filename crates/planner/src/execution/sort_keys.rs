//! A stable sort of rows by several columns that compares one integer for each row.
//!
//! Arrow's row format makes keys comparable as bytes. Most of those bytes are the same in every row, such as
//! the high bytes of a timestamp, so the first few that differ usually decide the whole order.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::SortColumn;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use itertools::Itertools;

/// Only this many leading bytes of a key are candidates for its prefix.
const MAX_SCANNED_BYTES: usize = 64;
/// The key bytes in an entry. Its other four bytes are the row's index.
const PREFIX_BYTES: usize = 12;

/// The encoded keys of at most `u32::MAX` rows.
pub(super) struct SortKeys {
    rows: Rows,
    /// The offsets of the key bytes that make up a prefix.
    prefix_offsets: Vec<usize>,
    /// Whether rows with equal prefixes have equal keys.
    is_prefix_complete: bool,
}

impl SortKeys {
    pub(super) fn try_new(columns: &[SortColumn]) -> Result<Self> {
        let to_field = |column: &SortColumn| {
            SortField::new_with_options(column.values.data_type().clone(), column.options.unwrap_or_default())
        };
        let arrays: Vec<ArrayRef> = columns.iter().map(|column| column.values.clone()).collect();
        let rows = RowConverter::new(columns.iter().map(to_field).collect())?.convert_columns(&arrays)?;
        let (mut any_bits, mut all_bits) = ([0; MAX_SCANNED_BYTES], [u8::MAX; MAX_SCANNED_BYTES]);
        let (mut min_length, mut max_length) = (usize::MAX, 0);
        for row in &rows {
            for ((any, all), byte) in any_bits.iter_mut().zip(&mut all_bits).zip(row.data()) {
                *any |= byte;
                *all &= byte;
            }
            (min_length, max_length) = (min_length.min(row.data().len()), max_length.max(row.data().len()));
        }
        // A key that ends before an offset reads as zero there, so that offset may vary too.
        let mut prefix_offsets = (0..max_length.min(MAX_SCANNED_BYTES))
            .filter(|offset| any_bits[*offset] != if *offset < min_length { all_bits[*offset] } else { 0 })
            .collect_vec();
        let is_prefix_complete = prefix_offsets.len() <= PREFIX_BYTES && max_length <= MAX_SCANNED_BYTES;
        prefix_offsets.truncate(PREFIX_BYTES);
        Ok(Self { rows, prefix_offsets, is_prefix_complete })
    }

    /// Returns an entry for each row, in `run_count` runs. Every entry sorts before those of the next run.
    pub(super) fn build_runs(&self, run_count: usize) -> Vec<Vec<u128>> {
        let build_entry = |(row, index): (arrow::row::Row, u32)| {
            let mut bytes = [0; 16];
            for (byte, offset) in bytes.iter_mut().zip(&self.prefix_offsets) {
                *byte = row.data().get(*offset).copied().unwrap_or(0);
            }
            u128::from_be_bytes(bytes) | u128::from(index)
        };
        let mut entries = self.rows.iter().zip(0..).map(build_entry).collect_vec();
        let sample =
            entries.iter().step_by(entries.len() / (run_count * 256) + 1).copied().sorted().collect_vec();
        let mut runs = Vec::new();
        for boundary in (1..run_count).rev().filter_map(|run| sample.get(run * sample.len() / run_count)) {
            // Entries with equal prefixes stay in one run, where their full keys are compared.
            let split =
                itertools::partition(&mut entries, |entry| get_prefix(*entry) < get_prefix(*boundary));
            runs.push(entries.split_off(split));
        }
        runs.push(entries);
        runs.reverse();
        runs
    }

    /// Returns the indexes of the rows of `run` in sorted order.
    pub(super) fn sort_run(&self, mut run: Vec<u128>) -> UInt32Array {
        run.sort_unstable();
        if !self.is_prefix_complete {
            for ties in run.chunk_by_mut(|a, b| get_prefix(*a) == get_prefix(*b)) {
                ties.sort_by_key(|entry| self.rows.row(get_row_index(*entry) as usize));
            }
        }
        UInt32Array::from_iter_values(run.into_iter().map(get_row_index))
    }
}

fn get_prefix(entry: u128) -> u128 {
    entry >> u32::BITS
}

fn get_row_index(entry: u128) -> u32 {
    entry as u32
}
