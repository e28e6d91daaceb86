//! The description of a datapoint read, and its result batches.

use std::str::FromStr;

use arrow_array::{Float64Array, Int64Array, StringArray, TimestampMicrosecondArray};
use itertools::Itertools;

use crate::error::format_excerpt;
use crate::{Error, Granularity, SeriesId};

/// The points of one series from `start` up to but excluding `end`, both in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SeriesRead {
    pub id: SeriesId,
    pub start: i64,
    pub end: i64,
    pub mode: ReadMode,
    pub options: PointOptions,
}

/// Status and unit options of a datapoint read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PointOptions {
    pub include_status: bool,
    pub include_uncertain: bool,
    /// CDF cannot give Bad points without the Uncertain ones, so this includes both.
    pub include_bad: bool,
    pub target_unit: Option<String>,
    pub target_unit_system: Option<String>,
}

/// What a datapoint read returns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ReadMode {
    /// The stored points; with `first`, only that many.
    Raw { first: Option<usize> },
    /// The newest point in the range.
    Latest,
    /// CDF's own aggregates, over the range widened to whole buckets. A text series gives no rows.
    Aggregates { names: Vec<Aggregate>, granularity: Granularity, time_zone: Option<String> },
    /// Partial aggregates of exactly the points in the range. Each row lies within one bucket, and a bucket
    /// may have several rows.
    Summary(Bucketing),
}

/// How a summary divides time into buckets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Bucketing {
    /// One bucket for the entire range.
    SingleBucket,
    Fixed {
        step_ms: i64,
        origin_ms: i64,
    },
    /// Calendar days in the named time zone.
    Days(String),
    Months(String),
}

/// Points in ascending time that follow the earlier batches of the same read.
#[derive(Clone, Debug, PartialEq)]
pub struct DatapointBatch {
    /// The index of the read in the list passed to [`crate::Reader::read_datapoints`].
    pub read_index: usize,
    pub timestamps: TimestampMicrosecondArray,
    pub values: PointValues,
}

impl DatapointBatch {
    /// Returns the points at `rows`, which share this batch's buffers.
    pub fn slice_rows(&self, rows: std::ops::Range<usize>) -> Self {
        let (offset, length) = (rows.start, rows.len());
        let values = match &self.values {
            PointValues::Raw { numbers, strings, status_codes, status_symbols, is_step } => {
                PointValues::Raw {
                    is_step: *is_step,
                    numbers: numbers.as_ref().map(|array| array.slice(offset, length)),
                    strings: strings.as_ref().map(|array| array.slice(offset, length)),
                    status_codes: status_codes.as_ref().map(|array| array.slice(offset, length)),
                    status_symbols: status_symbols.as_ref().map(|array| array.slice(offset, length)),
                }
            }
            PointValues::Aggregates(columns) => {
                PointValues::Aggregates(columns.iter().map(|array| array.slice(offset, length)).collect())
            }
            PointValues::Summary { points, count, sum, min, max } => PointValues::Summary {
                points: points.slice(offset, length),
                count: count.slice(offset, length),
                sum: sum.slice(offset, length),
                min: min.slice(offset, length),
                max: max.slice(offset, length),
            },
        };
        Self { timestamps: self.timestamps.slice(offset, length), values, read_index: self.read_index }
    }

    /// Returns the bytes that its arrays occupy.
    pub fn get_memory_size(&self) -> usize {
        use arrow_array::Array;
        fn measure_bytes(array: &Option<impl Array>) -> usize {
            array.as_ref().map_or(0, Array::get_array_memory_size)
        }
        let value_bytes = match &self.values {
            PointValues::Raw { numbers, strings, status_codes, status_symbols, .. } => {
                measure_bytes(numbers)
                    + measure_bytes(strings)
                    + measure_bytes(status_codes)
                    + measure_bytes(status_symbols)
            }
            PointValues::Aggregates(columns) => columns.iter().map(Array::get_array_memory_size).sum(),
            PointValues::Summary { sum, .. } => 5 * sum.get_array_memory_size(),
        };
        self.timestamps.get_array_memory_size() + value_bytes
    }
}

/// The value columns of a [`DatapointBatch`].
#[derive(Clone, Debug, PartialEq)]
pub enum PointValues {
    /// For `Raw` and `Latest`. `None` stands for a column of NULLs.
    Raw {
        numbers: Option<Float64Array>,
        strings: Option<StringArray>,
        status_codes: Option<Int64Array>,
        status_symbols: Option<StringArray>,
        /// Whether the series holds each value until its next point, as step, string and state series do.
        is_step: bool,
    },
    /// In the order of `names`.
    Aggregates(Vec<Float64Array>),
    /// `points` counts all points and is never 0; `count` counts those with a number.
    Summary { points: Int64Array, count: Int64Array, sum: Float64Array, min: Float64Array, max: Float64Array },
}

/// A datapoint aggregate. Variants are in the order of their fields in CDF's protobuf message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Aggregate {
    /// Weighted by time, unlike SQL's AVG.
    Average,
    Max,
    Min,
    Count,
    Sum,
    Interpolation,
    StepInterpolation,
    ContinuousVariance,
    DiscreteVariance,
    TotalVariation,
    CountGood,
    CountUncertain,
    CountBad,
    DurationGood,
    DurationUncertain,
    DurationBad,
}

impl Aggregate {
    /// Every aggregate, in declaration order.
    pub const ALL: [Aggregate; 16] = [
        Self::Average,
        Self::Max,
        Self::Min,
        Self::Count,
        Self::Sum,
        Self::Interpolation,
        Self::StepInterpolation,
        Self::ContinuousVariance,
        Self::DiscreteVariance,
        Self::TotalVariation,
        Self::CountGood,
        Self::CountUncertain,
        Self::CountBad,
        Self::DurationGood,
        Self::DurationUncertain,
        Self::DurationBad,
    ];

    /// The name in CDF's API.
    pub fn name(self) -> &'static str {
        match self {
            Self::Average => "average",
            Self::Max => "max",
            Self::Min => "min",
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Interpolation => "interpolation",
            Self::StepInterpolation => "stepInterpolation",
            Self::ContinuousVariance => "continuousVariance",
            Self::DiscreteVariance => "discreteVariance",
            Self::TotalVariation => "totalVariation",
            Self::CountGood => "countGood",
            Self::CountUncertain => "countUncertain",
            Self::CountBad => "countBad",
            Self::DurationGood => "durationGood",
            Self::DurationUncertain => "durationUncertain",
            Self::DurationBad => "durationBad",
        }
    }
}

impl FromStr for Aggregate {
    type Err = Error;

    /// Ignores case and underscores, since Cognite's Python SDK writes `step_interpolation`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let requested = text.trim().replace('_', "");
        Self::ALL.into_iter().find(|aggregate| aggregate.name().eq_ignore_ascii_case(&requested)).ok_or_else(
            || {
                Error::invalid_input(format!("'{}' is not one of CDF's aggregates", format_excerpt(text, 60)))
                    .with_hint(format!("name one of {}", Self::ALL.into_iter().map(Self::name).join(", ")))
            },
        )
    }
}
