//! CDF's aggregates of the datapoints in one bucket.

use std::cell::LazyCell;
use std::ops::Range;

use super::series_query::SeriesQuery;
use super::{ApiError, ApiResult};
use crate::project::{Quality, Sample, SeriesKind};

/// `interpolation` is missing between points that lie further apart than this.
const MAX_INTERPOLATED_GAP_MS: i64 = 3_600_000;

/// In the order of their protobuf fields, which start at 2.
const NUMERIC_AGGREGATE_NAMES: [&str; 18] = [
    "average",
    "max",
    "min",
    "count",
    "sum",
    "interpolation",
    "stepInterpolation",
    "continuousVariance",
    "discreteVariance",
    "totalVariation",
    "countGood",
    "countUncertain",
    "countBad",
    "durationGood",
    "durationUncertain",
    "durationBad",
    "maxDatapoint",
    "minDatapoint",
];

/// Aggregates of state series, in the order of their protobuf fields.
const STATE_AGGREGATE_NAMES: [&str; 7] =
    ["count", "countGood", "countUncertain", "countBad", "durationGood", "durationUncertain", "durationBad"];

#[derive(Clone, Copy)]
pub struct Aggregate {
    pub name: &'static str,
    pub protobuf_field: u8,
    /// The status that a `count*` or `duration*` aggregate selects.
    pub quality: Option<Quality>,
}

impl Aggregate {
    pub fn parse_name(name: &str, kind: SeriesKind) -> ApiResult<Self> {
        let names: &[&'static str] = match kind {
            SeriesKind::Text => {
                return Err(ApiError::bad_request("Aggregates are not supported for string time series"));
            }
            SeriesKind::State => &STATE_AGGREGATE_NAMES,
            SeriesKind::Numeric => &NUMERIC_AGGREGATE_NAMES,
        };
        let qualities = [("Good", Quality::Good), ("Uncertain", Quality::Uncertain), ("Bad", Quality::Bad)];
        let quality =
            qualities.into_iter().find(|(suffix, _)| name.ends_with(suffix)).map(|(_, quality)| quality);
        match names.iter().position(|candidate| *candidate == name) {
            Some(index) => Ok(Self { name: names[index], protobuf_field: index as u8 + 2, quality }),
            None if NUMERIC_AGGREGATE_NAMES.contains(&name) => Err(ApiError::bad_request(format!(
                "The aggregate '{name}' is not supported for state time series"
            ))),
            None if name.starts_with("state") => Err(ApiError::not_simulated(name)),
            None => Err(ApiError::bad_request(format!("Could not recognize aggregation value: '{name}'."))),
        }
    }

    pub fn is_integer(&self) -> bool {
        self.name == "count" || self.quality.is_some()
    }
}

#[derive(Clone, Copy)]
pub enum AggregateValue {
    Missing,
    Number(f64),
    Point(Sample),
}

pub struct Bucket {
    pub timestamp: i64,
    /// In the order of the requested aggregates.
    pub values: Vec<AggregateValue>,
}

/// The integrals of the curve through the counted points, over the part of a bucket that it covers.
#[derive(Default)]
struct CurveIntegrals {
    duration: f64,
    area: f64,
    area_of_squares: f64,
    variation: f64,
}

/// One bucket of one series.
pub struct BucketWindow<'a> {
    pub series_query: &'a SeriesQuery<'a>,
    pub times: Range<i64>,
    pub indexes: Range<usize>,
}

type Knot = (i64, f64);

impl BucketWindow<'_> {
    pub fn compute_bucket(&self, aggregates: &[Aggregate], sample_variance: bool) -> Bucket {
        let SeriesQuery { series, conversion, .. } = self.series_query;
        let summary = LazyCell::new(|| {
            series.summarize_range(self.indexes.clone(), self.series_query.worst_aggregated_quality)
        });
        let curve = LazyCell::new(|| self.integrate_curve());
        let count = || summary.count as f64;
        let mean = || conversion.convert_value(summary.sum / count());
        let compute_number = |aggregate: &Aggregate| match aggregate.name {
            "interpolation" if !series.is_step => self.interpolate_at_start(),
            "interpolation" | "stepInterpolation" => {
                self.find_knot_at_or_before_start().map(|(_, value)| value)
            }
            _ if aggregate.quality.is_some() => Some(self.compute_status_aggregate(aggregate)),
            _ if summary.count == 0 => None,
            "count" => Some(count()),
            "sum" => Some(conversion.factor * summary.sum + conversion.offset * count()),
            "min" => Some(conversion.convert_value(summary.min)),
            "max" => Some(conversion.convert_value(summary.max)),
            "average" if curve.duration == 0.0 => Some(mean()),
            "average" => Some(curve.area / curve.duration),
            "continuousVariance" if curve.duration == 0.0 => Some(0.0),
            "continuousVariance" => Some(
                (curve.area_of_squares / curve.duration - (curve.area / curve.duration).powi(2)).max(0.0),
            ),
            "totalVariation" => Some(curve.variation),
            _ => {
                let squares: f64 =
                    self.iter_knots(self.indexes.clone()).map(|(_, value)| (value - mean()).powi(2)).sum();
                Some(squares / (count() - f64::from(u8::from(sample_variance))).max(1.0))
            }
        };
        let first_point_at = |extreme: f64| {
            let mut counted = self
                .series_query
                .iter_samples(self.indexes.clone(), self.series_query.worst_aggregated_quality);
            counted
                .find(|sample| sample.value == Some(conversion.convert_value(extreme)))
                .map(AggregateValue::Point)
        };
        let compute_value = |aggregate: &Aggregate| match aggregate.name {
            "maxDatapoint" => first_point_at(summary.max),
            "minDatapoint" => first_point_at(summary.min),
            _ => compute_number(aggregate).map(AggregateValue::Number),
        };
        let values =
            aggregates.iter().map(|aggregate| compute_value(aggregate).unwrap_or(AggregateValue::Missing));
        Bucket { timestamp: self.times.start, values: values.collect() }
    }

    fn iter_knots(&self, indexes: Range<usize>) -> impl DoubleEndedIterator<Item = Knot> {
        self.series_query
            .iter_samples(indexes, self.series_query.worst_aggregated_quality)
            .filter_map(|sample| Some((sample.timestamp, sample.value?)))
    }

    fn find_knot_at_or_before_start(&self) -> Option<Knot> {
        self.iter_knots(0..self.series_query.series.find_first_index(self.times.start + 1)).next_back()
    }

    fn interpolate_at_start(&self) -> Option<f64> {
        let before = self.find_knot_at_or_before_start()?;
        let after = self.iter_knots(self.indexes.start..self.series_query.series.len()).next()?;
        (after.0 - before.0 <= MAX_INTERPOLATED_GAP_MS)
            .then(|| self.interpolate_between(before, after, self.times.start))
    }

    fn interpolate_between(&self, from: Knot, to: Knot, time: i64) -> f64 {
        if self.series_query.series.is_step || from.0 == to.0 {
            return from.1;
        }
        from.1 + (to.1 - from.1) * ((time - from.0) as f64 / (to.0 - from.0) as f64)
    }

    fn integrate_curve(&self) -> CurveIntegrals {
        let before = self.iter_knots(0..self.indexes.start).next_back();
        let after = self.iter_knots(self.indexes.end..self.series_query.series.len()).next();
        let mut knots = before.into_iter().chain(self.iter_knots(self.indexes.clone())).chain(after);
        let mut curve = CurveIntegrals::default();
        let Some(mut from) = knots.next() else { return curve };
        for to in knots {
            let (start, end) = (from.0.max(self.times.start), to.0.min(self.times.end));
            let (first, last) =
                (self.interpolate_between(from, to, start), self.interpolate_between(from, to, end));
            let duration = (end - start) as f64;
            curve.duration += duration;
            curve.area += duration * (first + last) / 2.0;
            curve.area_of_squares += duration * (first * first + first * last + last * last) / 3.0;
            let jumps = self.series_query.series.is_step && to.0 < self.times.end;
            curve.variation += (if jumps { to.1 } else { last } - first).abs();
            from = to;
        }
        curve
    }

    /// Counts the points with `aggregate.quality`, or sums the time from each such point to the next.
    fn compute_status_aggregate(&self, aggregate: &Aggregate) -> f64 {
        let series = self.series_query.series;
        let has_quality = |index: &usize| Some(series.get_sample(*index).get_quality()) == aggregate.quality;
        if aggregate.name.starts_with("count") {
            return self.indexes.clone().filter(has_quality).count() as f64;
        }
        let indexes_with_successor =
            self.indexes.start.saturating_sub(1)..self.indexes.end.min(series.len().saturating_sub(1));
        let time = |index| series.get_sample(index).timestamp.clamp(self.times.start, self.times.end);
        indexes_with_successor.filter(has_quality).map(|index| time(index + 1) - time(index)).sum::<i64>()
            as f64
    }
}
