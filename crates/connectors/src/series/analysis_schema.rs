//! The names and columns of the functions that treat a series as a curve.

use arrow::datatypes::DataType;

use crate::schema::build_timestamp_type;

/// A table function that evaluates one series over a range of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AnalysisFunction {
    Resample,
    Summary,
    States,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AnalysisColumn {
    Timestamp,
    Value,
    StringValue,
    StartTime,
    EndTime,
    DurationSeconds,
    Count,
    Min,
    Max,
    StartValue,
    EndValue,
    Integral,
    Average,
    Increase,
    Coverage,
}

impl AnalysisFunction {
    /// Every such function.
    pub const ALL: [Self; 3] = [Self::Resample, Self::Summary, Self::States];

    /// Returns the function's SQL name.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Resample => "time_series_resample",
            Self::Summary => "time_series_summary",
            Self::States => "time_series_states",
        }
    }

    /// Returns the function's comment in the catalog.
    pub fn get_description(self) -> &'static str {
        match self {
            Self::Resample => "The value of a series at equally spaced times",
            Self::Summary => "Time-weighted statistics of a series, for a range or for each bucket",
            Self::States => "The runs of equal values of a series, with their durations",
        }
    }

    pub(super) fn list_columns(self) -> &'static [(&'static str, AnalysisColumn)] {
        use AnalysisColumn::*;
        match self {
            Self::Resample => &[("timestamp", Timestamp), ("value", Value), ("string_value", StringValue)],
            Self::Summary => &[
                ("start_time", StartTime),
                ("end_time", EndTime),
                ("count", Count),
                ("min", Min),
                ("max", Max),
                ("start_value", StartValue),
                ("end_value", EndValue),
                ("integral", Integral),
                ("average", Average),
                ("increase", Increase),
                ("coverage", Coverage),
            ],
            Self::States => &[
                ("start_time", StartTime),
                ("end_time", EndTime),
                ("duration_seconds", DurationSeconds),
                ("value", Value),
                ("string_value", StringValue),
            ],
        }
    }
}

impl AnalysisColumn {
    pub(super) fn get_data_type(self, time_zone: &str) -> DataType {
        match self {
            Self::Timestamp | Self::StartTime | Self::EndTime => build_timestamp_type(time_zone),
            Self::StringValue => DataType::Utf8,
            Self::Count => DataType::Int64,
            _ => DataType::Float64,
        }
    }

    pub(super) fn get_description(self) -> &'static str {
        match self {
            Self::Timestamp => "The time on the grid",
            Self::Value => "The value of a numeric series, or the number of a state",
            Self::StringValue => "The value of a text or state series",
            Self::StartTime => "The start of the interval, which is included",
            Self::EndTime => "The end of the interval, which is excluded",
            Self::DurationSeconds => "The length of the interval",
            Self::Count => "The number of points in the interval",
            Self::Min => "The smallest point in the interval",
            Self::Max => "The largest point in the interval",
            Self::StartValue => "The value of the series at start_time",
            Self::EndValue => "The value of the series at end_time",
            Self::Integral => "The area under the series, in values times seconds",
            Self::Average => "The time-weighted average",
            Self::Increase => "The increase of a counter, allowing for resets",
            Self::Coverage => "The share of the interval in which the series is defined, from 0 to 1",
        }
    }
}
