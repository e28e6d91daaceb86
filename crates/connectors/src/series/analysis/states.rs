//! `time_series_states`: the runs of equal values.

use std::ops::Range;

use arrow::array::ArrayRef;

use super::call::CallOptions;
use super::curve::{
    Evaluator, MS_PER_SECOND, Segment, Value, build_number_array, build_text_array, build_time_array,
};
use crate::series::analysis_schema::AnalysisColumn;

pub(super) struct StateRun {
    times: Range<i64>,
    value: Value,
}

pub(super) struct StatesEvaluator {
    /// The part of the range that no segment has covered yet.
    remaining_range: Range<i64>,
    open_run: Option<StateRun>,
}

impl Evaluator for StatesEvaluator {
    type Row = StateRun;

    fn new(options: &CallOptions) -> Self {
        Self { remaining_range: options.range.clone(), open_run: None }
    }

    fn compute_next_row(&mut self, segment: &Segment) -> Option<StateRun> {
        let times = self.remaining_range.start..segment.end.min(self.remaining_range.end);
        if times.is_empty() {
            return self.open_run.take_if(|_| segment.is_last());
        }
        self.remaining_range.start = times.end;
        // A linear series holds a state until its next point, and has none after its last.
        let is_defined = segment.start_value.is_defined() && (segment.is_step || !segment.is_last());
        let finished_run = match &mut self.open_run {
            Some(run) if is_defined && run.value == segment.start_value => {
                run.times.end = times.end;
                None
            }
            open_run => {
                let next_run = is_defined.then(|| StateRun { times, value: segment.start_value.clone() });
                std::mem::replace(open_run, next_run)
            }
        };
        finished_run.or_else(|| self.open_run.take_if(|_| segment.is_last()))
    }

    fn build_column(rows: &[StateRun], column: AnalysisColumn) -> ArrayRef {
        let get_seconds = |run: &StateRun| Some((run.times.end - run.times.start) as f64 / MS_PER_SECOND);
        match column {
            AnalysisColumn::StartTime => build_time_array(rows.iter().map(|run| run.times.start)),
            AnalysisColumn::EndTime => build_time_array(rows.iter().map(|run| run.times.end)),
            AnalysisColumn::DurationSeconds => build_number_array(rows.iter().map(get_seconds)),
            AnalysisColumn::StringValue => build_text_array(rows.iter().map(|run| &run.value)),
            _ => build_number_array(rows.iter().map(|run| run.value.number)),
        }
    }
}
