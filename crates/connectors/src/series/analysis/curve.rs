//! A series as a sequence of segments between consecutive points.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, StringArray, TimestampMicrosecondArray};
use cdfsql_cdf::{DatapointBatch, PointValues};

use super::call::CallOptions;
use crate::series::analysis_schema::AnalysisColumn;

pub(super) const MS_PER_SECOND: f64 = 1e3;

/// The value of a series at one time. It has neither part where the series is undefined.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Value {
    pub(super) number: Option<f64>,
    pub(super) text: Option<Arc<str>>,
}

impl Value {
    pub(super) fn is_defined(&self) -> bool {
        self.number.is_some() || self.text.is_some()
    }
}

/// The time from one point up to, and excluding, the next. Points without a value at `i64::MIN` and `i64::MAX`
/// bound the first and the last segment.
pub(super) struct Segment {
    pub(super) start: i64,
    pub(super) end: i64,
    pub(super) start_value: Value,
    pub(super) end_value: Value,
    /// Whether `start_value` holds throughout.
    pub(super) is_step: bool,
}

impl Segment {
    pub(super) fn is_last(&self) -> bool {
        self.end == i64::MAX
    }

    /// Returns whether the series has a value between the two points.
    pub(super) fn is_defined(&self) -> bool {
        self.start_value.is_defined() && (self.is_step || self.end_value.is_defined())
    }

    /// Returns the number at `time`, from `start` to `end`. A step at `end` is not applied.
    pub(super) fn get_number(&self, time: i64) -> Option<f64> {
        let first = self.start_value.number?;
        if self.is_step || time == self.start {
            return Some(first);
        }
        let last = self.end_value.number?;
        let share = (time - self.start) as f64 / (self.end - self.start) as f64;
        Some(if time == self.end { last } else { first + (last - first) * share })
    }
}

/// Turns the segments of one call into rows.
pub(super) trait Evaluator: Send + 'static {
    type Row: Send;

    fn new(options: &CallOptions) -> Self;

    /// Returns the next row that `segment` completes. After `None`, the next call has the following segment.
    fn compute_next_row(&mut self, segment: &Segment) -> Option<Self::Row>;

    /// Returns the values of `column`, which is one of the function's own. Timestamps are in UTC.
    fn build_column(rows: &[Self::Row], column: AnalysisColumn) -> ArrayRef;
}

/// The progress of one call.
pub(super) struct Curve<E> {
    evaluator: E,
    segment: Segment,
    is_step_override: Option<bool>,
    is_step_series: bool,
}

impl<E: Evaluator> Curve<E> {
    pub(super) fn new(options: &CallOptions) -> Self {
        let segment = Segment {
            start: i64::MIN,
            end: i64::MIN,
            start_value: Value::default(),
            end_value: Value::default(),
            is_step: false,
        };
        Self { evaluator: E::new(options), segment, is_step_override: options.is_step, is_step_series: false }
    }

    /// Advances to the segment that ends at point `index` of `points`, or to the last one if `points` is `None`.
    /// Returns false for a point that is not later than the previous one, which overlapping reads repeat.
    pub(super) fn advance_segment(&mut self, points: Option<&DatapointBatch>, index: usize) -> bool {
        let time = points.map_or(i64::MAX, |points| points.timestamps.value(index) / 1_000);
        if time <= self.segment.end {
            return false;
        }
        let mut value = Value::default();
        if let Some(PointValues::Raw { numbers, strings, is_step, .. }) = points.map(|points| &points.values)
        {
            self.is_step_series = *is_step;
            // Only a Bad point can lack a value, or be NaN or infinite.
            let numbers = numbers.as_ref().filter(|numbers| numbers.is_valid(index));
            value.number = numbers.map(|numbers| numbers.value(index)).filter(|number| number.is_finite());
            let strings = strings.as_ref().filter(|strings| strings.is_valid(index));
            value.text = strings.map(|strings| strings.value(index).into());
        }
        let segment = &mut self.segment;
        segment.start = std::mem::replace(&mut segment.end, time);
        segment.start_value = std::mem::replace(&mut segment.end_value, value);
        segment.is_step =
            segment.start_value.text.is_some() || self.is_step_override.unwrap_or(self.is_step_series);
        true
    }

    /// Returns the next row that the current segment completes.
    pub(super) fn compute_next_row(&mut self) -> Option<E::Row> {
        self.evaluator.compute_next_row(&self.segment)
    }
}

pub(super) fn build_time_array(times_ms: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(
        TimestampMicrosecondArray::from_iter_values(times_ms.map(|time| time * 1_000)).with_timezone_utc(),
    )
}

pub(super) fn build_number_array(numbers: impl Iterator<Item = Option<f64>>) -> ArrayRef {
    Arc::new(numbers.collect::<Float64Array>())
}

pub(super) fn build_text_array<'a>(values: impl Iterator<Item = &'a Value>) -> ArrayRef {
    Arc::new(values.map(|value| value.text.as_deref()).collect::<StringArray>())
}
