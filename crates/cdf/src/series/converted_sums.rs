//! Sums of buckets in a target unit.
//!
//! CDF does not document how it converts a sum to a unit with an offset, such as Fahrenheit. A conversion is linear,
//! so a bucket's minimum and maximum in both units determine it, and the converted sum follows from the stored one.

use std::sync::Arc;

use arrow_array::Float64Array;
use futures::future::try_join;
use itertools::Itertools;

use super::fetch::{PageRequest, PageResult, fetch_pages};
use crate::{DatapointBatch, PointOptions, PointValues, ReadMode, Reader, Result, SeriesRead};

/// Like [`fetch_pages`]. The summaries that have a target unit are also requested in their stored unit.
pub(super) async fn fetch_converted_pages(
    reader: &Reader,
    reads: &Arc<[SeriesRead]>,
    page_requests: &[PageRequest],
) -> Result<Vec<PageResult>> {
    let has_converted_sums = |page_request: &PageRequest| {
        let SeriesRead { mode, options, .. } = &reads[page_request.read_index];
        page_request.range.buckets.is_some()
            && matches!(mode, ReadMode::Summary(_))
            && (options.target_unit.is_some() || options.target_unit_system.is_some())
    };
    let indexes = page_requests.iter().positions(has_converted_sums).collect_vec();
    if indexes.is_empty() {
        return fetch_pages(reader, reads, page_requests).await;
    }
    let (mut stored_reads, mut stored_requests) = (Vec::new(), Vec::new());
    for (read_index, index) in indexes.iter().enumerate() {
        let read = reads[page_requests[*index].read_index].clone();
        let options = PointOptions { target_unit: None, target_unit_system: None, ..read.options.clone() };
        stored_reads.push(SeriesRead { options, ..read });
        stored_requests.push(PageRequest { read_index, cursor: None, ..page_requests[*index].clone() });
    }
    let stored_reads = stored_reads.into();
    let (mut results, stored_results) = try_join(
        fetch_pages(reader, reads, page_requests),
        fetch_pages(reader, &stored_reads, &stored_requests),
    )
    .await?;
    for (index, stored) in indexes.into_iter().zip(stored_results) {
        if let PageResult::Page(page) = &mut results[index]
            && replace_sums(&mut page.points, &stored).is_none()
        {
            results[index] = PageResult::NoAggregates;
        }
    }
    Ok(results)
}

/// Returns `None` if `stored` lacks a bucket of `converted`, or has other points in it.
fn replace_sums(converted: &mut DatapointBatch, stored: &PageResult) -> Option<()> {
    let PageResult::Page(stored) = stored else { return None };
    let (
        PointValues::Summary { count, sum, min, max, .. },
        PointValues::Summary {
            count: stored_count, sum: stored_sum, min: stored_min, max: stored_max, ..
        },
    ) = (&mut converted.values, &stored.points.values)
    else {
        return None;
    };
    let has_same_buckets = stored.points.timestamps.values().starts_with(converted.timestamps.values())
        && stored_count.values().starts_with(count.values());
    has_same_buckets.then_some(())?;
    *sum = Float64Array::from_iter_values((0..count.len()).map(|row| {
        let point_count = count.value(row) as f64;
        let stored_spread = stored_max.value(row) - stored_min.value(row);
        let slope = if stored_spread > 0.0 { (max.value(row) - min.value(row)) / stored_spread } else { 0.0 };
        point_count * min.value(row) + slope * (stored_sum.value(row) - point_count * stored_min.value(row))
    }));
    Some(())
}
