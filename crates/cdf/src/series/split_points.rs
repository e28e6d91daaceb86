//! Finds the times that divide a set of series into splits with similar point counts.

use std::ops::Range;

use futures::TryStreamExt;
use futures::future::try_join_all;
use itertools::Itertools;

use super::read_state::MAX_POINTS_PER_REQUEST;
use crate::error::none_if_rejected;
use crate::{Aggregate, Granularity, PointValues, ReadMode, Reader, Result, SeriesRead};

const BUCKETS_PER_REQUEST: i64 = 256;
/// A bucket with more than this fraction of the points may hide a burst, so it is subdivided.
const MAX_BUCKET_FRACTION: f64 = 1.0 / 32.0;
/// Enough to get from decades down to minutes.
const MAX_REFINEMENTS: usize = 2;

/// A time range whose points are assumed to be uniformly distributed.
struct HistogramBucket {
    times: Range<i64>,
    points: f64,
}

pub(crate) async fn find_split_points(
    reader: &Reader,
    reads: &[SeriesRead],
    split_count: usize,
) -> Result<Vec<i64>> {
    let Some(times) = fetch_time_bounds(reader, reads).await? else { return Ok(Vec::new()) };
    let mut histogram = subdivide_bucket(reader, reads, HistogramBucket { times, points: 1.0 }).await?;
    // Points that fit one page do not justify another round trip.
    let refinement_count =
        if count_points(&histogram) > MAX_POINTS_PER_REQUEST as f64 { MAX_REFINEMENTS } else { 0 };
    for _ in 0..refinement_count {
        let max_bucket_points = count_points(&histogram) * MAX_BUCKET_FRACTION;
        let finer = histogram.into_iter().map(|bucket| async move {
            if bucket.points > max_bucket_points {
                subdivide_bucket(reader, reads, bucket).await
            } else {
                Ok(vec![bucket])
            }
        });
        histogram = try_join_all(finer).await?.into_iter().flatten().collect();
    }
    let points_per_split = count_points(&histogram) / split_count as f64;
    Ok((1..split_count)
        .filter_map(|split_index| find_time_at_rank(&histogram, points_per_split * split_index as f64))
        .dedup()
        .collect())
}

async fn fetch_time_bounds(reader: &Reader, reads: &[SeriesRead]) -> Result<Option<Range<i64>>> {
    let ends = |read: &SeriesRead| {
        [ReadMode::Raw { first: Some(1) }, ReadMode::Latest].map(|mode| SeriesRead { mode, ..read.clone() })
    };
    let batches = reader.read_datapoints(reads.iter().flat_map(ends).collect(), None).try_concat().await?;
    let times =
        batches.iter().flat_map(|batch| batch.timestamps.values()).map(|micros| micros.div_euclid(1_000));
    Ok(times.minmax().into_option().map(|(first, last)| first..last + 1))
}

/// Returns the nonempty sub-buckets in order, or `bucket` itself if CDF counts nothing (string series).
async fn subdivide_bucket(
    reader: &Reader,
    reads: &[SeriesRead],
    bucket: HistogramBucket,
) -> Result<Vec<HistogramBucket>> {
    let Range { start, end } = bucket.times;
    let granularity = Granularity::from_min_duration((end - start) / BUCKETS_PER_REQUEST + 1);
    let mode = ReadMode::Aggregates { names: vec![Aggregate::Count], granularity, time_zone: None };
    let count = |read: &SeriesRead| SeriesRead { start, end, mode: mode.clone(), ..read.clone() };
    let counted = reader.read_datapoints(reads.iter().map(count).unique().collect(), None).try_concat().await;
    let batches = none_if_rejected(counted)?.unwrap_or_default();
    let buckets = batches.iter().filter_map(|batch| match &batch.values {
        PointValues::Aggregates(columns) => Some(batch.timestamps.values().iter().zip(columns.first()?)),
        _ => None,
    });
    let counts = buckets.flatten().filter_map(|(micros, count)| Some((micros.div_euclid(1_000), count?)));
    let histogram = (counts.into_grouping_map().sum().into_iter())
        .map(|(time, points)| HistogramBucket {
            times: time.max(start)..end.min(time + granularity.nominal_ms()),
            points,
        })
        .filter(|bucket| bucket.points > 0.0 && !bucket.times.is_empty())
        .sorted_by_key(|bucket| bucket.times.start)
        .collect_vec();
    Ok(if histogram.is_empty() { vec![bucket] } else { histogram })
}

fn count_points(histogram: &[HistogramBucket]) -> f64 {
    histogram.iter().map(|bucket| bucket.points).sum()
}

fn find_time_at_rank(histogram: &[HistogramBucket], mut points: f64) -> Option<i64> {
    for HistogramBucket { times, points: bucket_points } in histogram {
        if points < *bucket_points {
            return Some(times.start + ((times.end - times.start) as f64 * points / bucket_points) as i64);
        }
        points -= bucket_points;
    }
    None
}
