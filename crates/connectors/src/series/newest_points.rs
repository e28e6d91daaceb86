//! Reads the newest few points of a range.
//!
//! CDF has no descending read. The latest endpoint finds one point at a time, and the distance between two of them
//! sizes a range read that is likely to hold the rest.

use async_stream::try_stream;
use cdfsql_cdf::{DatapointBatch, ReadMode, SeriesRead};
use futures::StreamExt;

use super::datapoint_reader::{DatapointReader, PointStream, count_points, get_time_bounds};

const MAX_BUFFERED_POINTS: usize = 4_000_000;

struct NewestPointSearch {
    read_index: usize,
    /// All points from its end on have been returned.
    read: SeriesRead,
    missing_count: usize,
    has_found_point: bool,
    /// The estimated distance between the points before `read.end`.
    spacing_ms: Option<i64>,
}

/// Streams at least the `point_count` newest points of each of `reads`, and no point twice.
pub(super) fn stream_newest_points(
    reader: DatapointReader<'_>,
    reads: Vec<(usize, SeriesRead)>,
    point_count: usize,
) -> PointStream<'_> {
    try_stream! {
        let mut waiting = reads.into_iter().map(|(read_index, read)| NewestPointSearch {
            read_index,
            read,
            missing_count: point_count,
            has_found_point: false,
            spacing_ms: None,
        });
        let max_searches = (MAX_BUFFERED_POINTS / get_max_points(point_count)).max(1);
        let mut searches = Vec::new();
        loop {
            searches.extend(waiting.by_ref().take(max_searches - searches.len()));
            if searches.is_empty() {
                break;
            }
            let reads: Vec<_> = searches.iter().map(NewestPointSearch::plan_next_read).collect();
            let results = reader.collect_points(reads.clone()).await?;
            let mut points = Vec::new();
            for ((search, read), batches) in searches.iter_mut().zip(&reads).zip(results) {
                points.extend(search.record_result(read, batches));
            }
            searches.retain(|search| search.missing_count > 0 && search.read.start < search.read.end);
            yield points;
        }
    }
    .boxed()
}

/// A range that holds this many points was far too long, and is read no further.
fn get_max_points(missing_count: usize) -> usize {
    4 * missing_count + 16
}

impl NewestPointSearch {
    fn plan_next_read(&self) -> SeriesRead {
        let Some(spacing_ms) = self.spacing_ms.filter(|_| self.missing_count > 1) else {
            return SeriesRead { mode: ReadMode::Latest, ..self.read.clone() };
        };
        let length_ms = spacing_ms.saturating_mul((self.missing_count + self.missing_count / 4) as i64);
        SeriesRead {
            start: self.read.end.saturating_sub(length_ms).max(self.read.start),
            mode: ReadMode::Raw { first: Some(get_max_points(self.missing_count)) },
            ..self.read.clone()
        }
    }

    /// Returns those of `batches`, the result of `read`, that are part of the output.
    fn record_result(&mut self, read: &SeriesRead, mut batches: Vec<DatapointBatch>) -> Vec<DatapointBatch> {
        let point_count = count_points(&batches);
        match (get_time_bounds(&batches), &read.mode) {
            (None, ReadMode::Latest) => self.missing_count = 0,
            (None, _) => (self.read.end, self.spacing_ms) = (read.start, None),
            (Some((time, _)), ReadMode::Latest) => {
                self.spacing_ms = self.has_found_point.then_some(self.read.end - time);
                (self.read.end, self.has_found_point) = (time, true);
            }
            (Some((first, last)), _) if point_count >= get_max_points(self.missing_count) => {
                let found_spacing_ms = (last - first) / point_count as i64;
                self.spacing_ms =
                    self.spacing_ms.map(|spacing_ms| found_spacing_ms.min(spacing_ms / 2).max(1));
                return Vec::new();
            }
            (Some(_), _) => {
                self.spacing_ms = Some((read.end - read.start) / point_count as i64);
                self.read.end = read.start;
            }
        }
        self.missing_count = self.missing_count.saturating_sub(point_count);
        batches.iter_mut().for_each(|batch| batch.read_index = self.read_index);
        batches
    }
}
