//! A percentile of doubles over a window frame, in logarithmic time for each row.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;

/// Maps the bits of a double to an integer with the order of [`f64::total_cmp`], and back.
fn flip_negative_bits(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// Returns the value at `fraction` of the way from `low` to `high`.
pub(super) fn interpolate_linearly(low: f64, high: f64, fraction: f64) -> f64 {
    if low == high || fraction == 0.0 { low } else { low + (high - low) * fraction }
}

#[derive(Debug, Default)]
struct Multiset {
    counts: BTreeMap<i64, usize>,
    length: usize,
}

impl Multiset {
    fn insert(&mut self, key: i64) {
        *self.counts.entry(key).or_default() += 1;
        self.length += 1;
    }

    /// Removes one occurrence of `key`, and returns whether there was one.
    fn remove(&mut self, key: i64) -> bool {
        let Entry::Occupied(mut entry) = self.counts.entry(key) else { return false };
        *entry.get_mut() -= 1;
        if *entry.get() == 0 {
            entry.remove();
        }
        self.length -= 1;
        true
    }

    fn first(&self) -> Option<i64> {
        self.counts.keys().next().copied()
    }

    fn last(&self) -> Option<i64> {
        self.counts.keys().next_back().copied()
    }
}

/// The interpolated percentile. No key of `lower` exceeds one of `upper`, and `evaluate` moves the boundary
/// to the percentile.
#[derive(Debug)]
pub(super) struct RunningPercentile {
    fraction: f64,
    lower: Multiset,
    upper: Multiset,
}

impl RunningPercentile {
    pub fn new(fraction: f64) -> Self {
        Self { fraction, lower: Multiset::default(), upper: Multiset::default() }
    }
}

fn list_keys(values: &ArrayRef) -> impl Iterator<Item = i64> {
    values
        .as_primitive::<Float64Type>()
        .iter()
        .flatten()
        .map(|value| flip_negative_bits(value.to_bits() as i64))
}

impl Accumulator for RunningPercentile {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for key in list_keys(&values[0]) {
            if Some(key) < self.lower.last() { &mut self.lower } else { &mut self.upper }.insert(key);
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for key in list_keys(&values[0]) {
            if !self.lower.remove(key) {
                self.upper.remove(key);
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let position = (self.lower.length + self.upper.length).saturating_sub(1) as f64 * self.fraction;
        let lower_length = position as usize + 1;
        while self.lower.length > lower_length
            && let Some(key) = self.lower.last()
        {
            self.lower.remove(key);
            self.upper.insert(key);
        }
        while self.lower.length < lower_length
            && let Some(key) = self.upper.first()
        {
            self.upper.remove(key);
            self.lower.insert(key);
        }
        Ok(ScalarValue::Float64(self.lower.last().map(|low| {
            let [low, high] = [low, self.upper.first().unwrap_or(low)]
                .map(|key| f64::from_bits(flip_negative_bits(key) as u64));
            interpolate_linearly(low, high, position.fract())
        })))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window frame is never merged with another")
    }

    fn size(&self) -> usize {
        size_of::<Self>() + (self.lower.counts.len() + self.upper.counts.len()) * size_of::<(i64, usize)>()
    }
}
