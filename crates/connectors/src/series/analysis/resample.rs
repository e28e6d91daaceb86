//! `time_series_resample`: the value at each time of a grid.

use arrow::array::ArrayRef;
use cdfsql_cdf::TimeGrid;

use super::call::CallOptions;
use super::curve::{Evaluator, Segment, Value, build_number_array, build_text_array, build_time_array};
use crate::series::analysis_schema::AnalysisColumn;

pub(super) struct ResampleEvaluator {
    grid: TimeGrid,
    max_gap_ms: i64,
    next_index: u64,
    next_time: i64,
}

impl Evaluator for ResampleEvaluator {
    type Row = (i64, Value);

    fn new(options: &CallOptions) -> Self {
        let (grid, max_gap_ms) = (options.grid.clone(), options.max_gap_ms);
        Self { grid, max_gap_ms, next_index: 0, next_time: options.range.start }
    }

    fn compute_next_row(&mut self, segment: &Segment) -> Option<Self::Row> {
        let time = self.next_time;
        if time >= segment.end || self.next_index == self.grid.time_count() {
            return None;
        }
        self.next_index += 1;
        self.next_time = self.grid.get_time(self.next_index);
        let gap_end = if segment.is_step || time == segment.start { time } else { segment.end };
        let value = match gap_end.saturating_sub(segment.start) <= self.max_gap_ms {
            true => Value { number: segment.get_number(time), text: segment.start_value.text.clone() },
            false => Value::default(),
        };
        Some((time, value))
    }

    fn build_column(rows: &[Self::Row], column: AnalysisColumn) -> ArrayRef {
        match column {
            AnalysisColumn::Timestamp => build_time_array(rows.iter().map(|(time, _)| *time)),
            AnalysisColumn::StringValue => build_text_array(rows.iter().map(|(_, value)| value)),
            _ => build_number_array(rows.iter().map(|(_, value)| value.number)),
        }
    }
}
