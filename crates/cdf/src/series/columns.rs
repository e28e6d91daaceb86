//! Gathers points and buckets into Arrow arrays.

use arrow_array::builder::{ArrayBuilder, Int64Builder, StringBuilder};
use arrow_array::{Array, Float64Array, Int64Array, StringArray, TimestampMicrosecondArray};
use arrow_buffer::NullBufferBuilder;

use crate::{Aggregate, DatapointBatch, PointValues};

pub(crate) struct Bucket {
    pub timestamp: i64,
    /// NaN where undefined. Protobuf leaves out a zero, so only those asked for mean anything.
    pub values: [f64; Aggregate::ALL.len()],
}

impl Bucket {
    pub fn get_aggregate(&self, aggregate: Aggregate) -> Option<f64> {
        Some(self.values[aggregate as usize]).filter(|value| !value.is_nan())
    }
}

pub(crate) struct Status<'a> {
    pub code: i64,
    pub symbol: &'a str,
}

/// Most series have only numbers, so the other columns begin with their first value.
pub(crate) struct RawColumns {
    pub timestamps: Vec<i64>,
    pub is_step: bool,
    numbers: Vec<f64>,
    has_number: NullBufferBuilder,
    strings: Option<StringBuilder>,
    statuses: Option<(Int64Builder, StringBuilder)>,
}

impl Default for RawColumns {
    fn default() -> Self {
        Self {
            timestamps: Vec::new(),
            is_step: false,
            numbers: Vec::new(),
            has_number: NullBufferBuilder::new(0),
            strings: None,
            statuses: None,
        }
    }
}

impl RawColumns {
    pub fn reserve_numbers(&mut self, points: usize) {
        self.timestamps.reserve(points);
        self.numbers.reserve(points);
    }

    #[inline(always)]
    pub fn append_point(
        &mut self,
        timestamp: i64,
        number: Option<f64>,
        string: Option<&str>,
        status: Option<Status>,
    ) {
        let row = self.timestamps.len();
        self.timestamps.push(timestamp);
        self.numbers.push(number.unwrap_or(0.0));
        self.has_number.append(number.is_some());
        if let Some(string) = string {
            self.pad_strings(row).append_value(string);
        }
        if let Some(status) = status {
            let (codes, symbols) = self.pad_statuses(row);
            codes.append_value(status.code);
            symbols.append_value(status.symbol);
        }
    }

    fn pad_strings(&mut self, row_count: usize) -> &mut StringBuilder {
        let strings = self.strings.get_or_insert_default();
        strings.append_nulls(row_count - strings.len());
        strings
    }

    /// CDF sends no status for a point that is plainly good.
    fn pad_statuses(&mut self, row_count: usize) -> &mut (Int64Builder, StringBuilder) {
        let statuses = self.statuses.get_or_insert_default();
        let missing = row_count - statuses.0.len();
        statuses.0.append_nulls(missing);
        statuses.1.append_nulls(missing);
        statuses
    }

    fn take_numbers(&mut self) -> Float64Array {
        Float64Array::new(std::mem::take(&mut self.numbers).into(), self.has_number.finish())
    }

    pub fn into_raw(mut self, read_index: usize) -> DatapointBatch {
        let row_count = self.timestamps.len();
        let numbers = Some(self.take_numbers()).filter(|numbers| numbers.null_count() < row_count);
        let strings: Option<StringArray> =
            self.strings.is_some().then(|| self.pad_strings(row_count).finish());
        let (status_codes, status_symbols) = self
            .statuses
            .is_some()
            .then(|| {
                let (codes, symbols) = self.pad_statuses(row_count);
                (codes.finish(), symbols.finish())
            })
            .unzip();
        let values =
            PointValues::Raw { numbers, strings, status_codes, status_symbols, is_step: self.is_step };
        DatapointBatch { read_index, timestamps: to_timestamp_array(self.timestamps), values }
    }

    /// Each point as a summary of itself.
    pub fn into_summary(mut self, read_index: usize) -> DatapointBatch {
        let numbers = self.take_numbers();
        let values = PointValues::Summary {
            points: Int64Array::from_value(1, numbers.len()),
            count: Int64Array::from_iter_values(numbers.iter().map(|number| i64::from(number.is_some()))),
            sum: numbers.clone(),
            min: numbers.clone(),
            max: numbers,
        };
        DatapointBatch { read_index, timestamps: to_timestamp_array(self.timestamps), values }
    }
}

pub(super) fn build_aggregate_batch(
    read_index: usize,
    buckets: &[Bucket],
    names: &[Aggregate],
) -> DatapointBatch {
    let column = |name: &Aggregate| buckets.iter().map(|bucket| bucket.get_aggregate(*name)).collect();
    let timestamps = to_timestamp_array(buckets.iter().map(|bucket| bucket.timestamp).collect());
    DatapointBatch {
        read_index,
        timestamps,
        values: PointValues::Aggregates(names.iter().map(column).collect()),
    }
}

pub(super) const SUMMARY_AGGREGATES: [Aggregate; 4] =
    [Aggregate::Count, Aggregate::Sum, Aggregate::Min, Aggregate::Max];

pub(super) fn build_summary_batch(read_index: usize, buckets: &[Bucket]) -> DatapointBatch {
    let count = |bucket: &Bucket| bucket.get_aggregate(Aggregate::Count).unwrap_or(0.0) as i64;
    let nonempty_buckets = || buckets.iter().filter(|bucket| count(bucket) > 0);
    let column = |name| nonempty_buckets().map(|bucket| bucket.get_aggregate(name)).collect();
    let count = Int64Array::from_iter_values(nonempty_buckets().map(count));
    let values = PointValues::Summary {
        points: count.clone(),
        count,
        sum: column(Aggregate::Sum),
        min: column(Aggregate::Min),
        max: column(Aggregate::Max),
    };
    DatapointBatch {
        read_index,
        timestamps: to_timestamp_array(nonempty_buckets().map(|bucket| bucket.timestamp).collect()),
        values,
    }
}

fn to_timestamp_array(mut times: Vec<i64>) -> TimestampMicrosecondArray {
    times.iter_mut().for_each(|time| *time = time.saturating_mul(1000));
    TimestampMicrosecondArray::from(times).with_timezone("UTC")
}
