//! `time_series_summary`: statistics of the points and of the curve in each bucket.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use cdfsql_cdf::TimeGrid;

use super::call::CallOptions;
use super::curve::{Evaluator, MS_PER_SECOND, Segment, build_number_array, build_time_array};
use crate::series::analysis_schema::AnalysisColumn;

#[derive(Default)]
pub(super) struct BucketSummary {
    times: Range<i64>,
    point_count: i64,
    min: Option<f64>,
    max: Option<f64>,
    start_value: Option<f64>,
    end_value: Option<f64>,
    /// The time in which the series has any value, and in which it has a number.
    defined_ms: i64,
    numeric_ms: i64,
    /// In values times milliseconds.
    integral: f64,
    increase: f64,
}

impl BucketSummary {
    fn add_segment(&mut self, segment: &Segment) {
        if self.times.contains(&segment.start) {
            self.point_count += 1;
            if let Some(number) = segment.start_value.number {
                self.min = Some(self.min.map_or(number, |min| min.min(number)));
                self.max = Some(self.max.map_or(number, |max| max.max(number)));
            }
        }
        let (start, end) = (segment.start.max(self.times.start), segment.end.min(self.times.end));
        if start >= end || !segment.is_defined() {
            return;
        }
        self.defined_ms += end - start;
        let Some((first, last)) = segment.get_number(start).zip(segment.get_number(end)) else { return };
        self.numeric_ms += end - start;
        self.integral += first.midpoint(last) * (end - start) as f64;
        if let Some((previous, next)) = segment.start_value.number.zip(segment.end_value.number) {
            // After a reset, the counter has counted up from zero.
            let increase = if next < previous { next } else { next - previous };
            let share = match segment.is_step {
                true => f64::from(end == segment.end),
                false => (end - start) as f64 / (segment.end - segment.start) as f64,
            };
            self.increase += increase * share;
        }
    }

    fn get_number(&self, column: AnalysisColumn) -> Option<f64> {
        let (has_numbers, duration_ms) = (self.numeric_ms > 0, self.times.end - self.times.start);
        match column {
            AnalysisColumn::Min => self.min,
            AnalysisColumn::Max => self.max,
            AnalysisColumn::StartValue => self.start_value,
            AnalysisColumn::EndValue => self.end_value,
            AnalysisColumn::Integral => has_numbers.then(|| self.integral / MS_PER_SECOND),
            AnalysisColumn::Average => has_numbers.then(|| self.integral / self.numeric_ms as f64),
            AnalysisColumn::Increase => has_numbers.then_some(self.increase),
            _ => (duration_ms > 0).then(|| self.defined_ms as f64 / duration_ms as f64),
        }
    }
}

pub(super) struct SummaryEvaluator {
    grid: TimeGrid,
    bucket_index: u64,
    bucket: BucketSummary,
}

impl Evaluator for SummaryEvaluator {
    type Row = BucketSummary;

    fn new(options: &CallOptions) -> Self {
        let bucket =
            BucketSummary { times: options.range.start..options.grid.get_time(1), ..Default::default() };
        Self { grid: options.grid.clone(), bucket_index: 0, bucket }
    }

    fn compute_next_row(&mut self, segment: &Segment) -> Option<BucketSummary> {
        if self.bucket_index == self.grid.time_count() {
            return None;
        }
        let Range { start, end } = self.bucket.times;
        if (segment.start..segment.end).contains(&start) {
            self.bucket.start_value = segment.get_number(start);
        }
        self.bucket.add_segment(segment);
        // The bucket is complete at the segment that contains its end, where `end_value` is known.
        if end >= segment.end {
            return None;
        }
        self.bucket.end_value = segment.get_number(end);
        self.bucket_index += 1;
        let next_bucket =
            BucketSummary { times: end..self.grid.get_time(self.bucket_index + 1), ..Default::default() };
        Some(std::mem::replace(&mut self.bucket, next_bucket))
    }

    fn build_column(rows: &[BucketSummary], column: AnalysisColumn) -> ArrayRef {
        match column {
            AnalysisColumn::StartTime => build_time_array(rows.iter().map(|row| row.times.start)),
            AnalysisColumn::EndTime => build_time_array(rows.iter().map(|row| row.times.end)),
            AnalysisColumn::Count => {
                Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.point_count)))
            }
            _ => build_number_array(rows.iter().map(|row| row.get_number(column))),
        }
    }
}
