//! Reads every row that a read selects.
//!
//! ```text
//!   read > project and global spaces > key batches > first page > remainder, by cursor or in splits
//! ```
//! A result that fits the first page costs one request. Otherwise the ids of that page are the sample from
//! which split points are chosen. A later scan of the same rows starts with those splits.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_stream::try_stream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::deduplicate::EmittedIds;
use super::pager::{PageStream, Pager, QUERY};
use super::read::MAX_PAGE_ROWS;
use super::{global_spaces, split};
use crate::aggregate_index::row_count;
use crate::tasks::prefetch_stream;
use crate::{Error, Filter, InstanceField, InstanceRead, Reader, Result};

/// A `limit_hint` above this is treated as a full scan.
const MAX_LIMIT_HINT: usize = 10 * MAX_PAGE_ROWS;
/// A caller that consumes more than `limit_hint` is filtering rows, so pages grow by this factor.
const PAGE_GROWTH_FACTOR: usize = 10;
/// Up to this many rows, a full first page is a small loss.
const LARGE_SCAN_ROWS: u64 = 5 * MAX_PAGE_ROWS as u64;

pub(super) fn scan_instances(
    reader: Reader,
    mut read: InstanceRead,
) -> BoxStream<'static, Result<RecordBatch>> {
    read.limit_hint = read
        .limit_hint
        .filter(|limit_hint| *limit_hint <= MAX_LIMIT_HINT)
        .map(|limit_hint| limit_hint.max(1));
    try_stream! {
        if read.source.view.as_ref().is_some_and(|view| !view.queryable) {
            Err(Error::invalid_input(format!("{} holds no instances: it has no stored property and no filter", read.source))
                .with_hint("query one of the views that it connects to"))?;
        }
        let batches = read.build_key_batches();
        // A row whose list holds keys from two batches comes back for both.
        let batches_overlap = batches.len() > 1 && read.keys.take().is_some_and(|keys| read.source.is_list(keys.field));
        let mut emitted_ids = EmittedIds::default();
        for await page in scan_all_spaces(Pager::new(&reader, read), batches).await? {
            let mut page = page?;
            if batches_overlap {
                page = emitted_ids.remove_duplicates(page)?;
                emitted_ids.insert_page(&page);
            }
            if page.batch.num_rows() > 0 {
                yield page.batch;
            }
        }
    }
    .boxed()
}

async fn scan_all_spaces(pager: Pager, batches: Vec<Filter>) -> Result<PageStream> {
    let (reader, read) = (pager.reader.clone(), Arc::clone(&pager.read));
    let combined_filter = Filter::and([read.filter.clone(), Filter::or(batches.iter().cloned())]);
    if combined_filter == Filter::Nothing {
        return Ok(stream::empty().boxed());
    }
    let Some(spaces) =
        global_spaces::build_global_space_filter(&reader, &read.source, &combined_filter).await?
    else {
        return Ok(scan_key_batches(pager, batches));
    };
    let project_pages = scan_key_batches(pager.with_filter(spaces.clone().negate()), batches.clone());
    let limit_hint = read.limit_hint;
    let global = stream::once(async move {
        let present = global_spaces::has_rows_in_spaces(&reader, &read.source, &spaces).await?;
        Ok::<_, Error>(scan_key_batches(
            pager.with_filter(spaces),
            if present { batches } else { Vec::new() },
        ))
    })
    .try_flatten();
    Ok(if limit_hint.is_some() {
        project_pages.chain(global).boxed()
    } else {
        stream::select(project_pages, global).boxed()
    })
}

fn scan_key_batches(pager: Pager, batches: Vec<Filter>) -> PageStream {
    let max_concurrency = pager.reader.get_max_concurrency(QUERY);
    let buffers = pager.reader.metrics.buffers().clone();
    let concurrent_scan_count = batches.len();
    let sequential_scan_count = usize::from(concurrent_scan_count == 1 || pager.read.limit_hint.is_some());
    let mut scans =
        batches.into_iter().map(move |batch| scan_pages(pager.with_filter(batch), concurrent_scan_count));
    let first: Vec<PageStream> = scans.by_ref().take(sequential_scan_count).collect();
    let remaining = stream::once(async move {
        match scans.len() {
            0 => stream::empty().boxed(),
            _ => prefetch_stream(
                stream::iter(scans).flatten_unordered(max_concurrency),
                max_concurrency,
                buffers,
                |page| page.batch.get_array_memory_size(),
            ),
        }
    });
    stream::iter(first).chain(remaining).flatten().boxed()
}

/// Whether a filter keeps whole spaces, and so is likely to keep many rows.
fn is_broad(filter: &Filter) -> bool {
    filter
        .as_leaf()
        .map_or_else(|| filter.children().iter().all(is_broad), |(field, _)| field == InstanceField::Space)
}

/// `concurrent_scan_count` is the number of scans that share the concurrency limit.
fn scan_pages(pager: Pager, concurrent_scan_count: usize) -> PageStream {
    try_stream! {
        let is_broad = is_broad(&pager.read.filter);
        let limit_hint = pager.read.limit_hint;
        let can_use_hint = limit_hint.is_none() && concurrent_scan_count == 1;
        let hinted_pages = if can_use_hint { split::scan_with_hint(&pager).await? } else { None };
        if let Some(pages) = hinted_pages {
            for await page in pages {
                yield page?;
            }
            return;
        }
        let first = match limit_hint {
            Some(limit_hint) => limit_hint,
            None => choose_first_page_size(&pager, is_broad).await,
        };
        let (mut emitted_ids, mut cursor, mut rows) = (EmittedIds::default(), None, first);
        let remaining = loop {
            let page = pager.fetch_nonempty_page(cursor, rows).await?;
            let Some(next) = page.cursor.clone() else {
                if is_broad {
                    pager.cache_row_count((emitted_ids.len() + page.batch.num_rows()) as u64);
                }
                yield page;
                return;
            };
            emitted_ids.insert_page(&page);
            let count = emitted_ids.len();
            if limit_hint.is_none() && count >= first / 2 {
                let remaining = split::scan_remaining(pager, emitted_ids, next, concurrent_scan_count);
                yield page;
                break remaining;
            }
            yield page;
            if limit_hint.is_some_and(|limit_hint| count >= limit_hint.max(MAX_PAGE_ROWS)) {
                break split::scan_remaining(pager, emitted_ids, next, concurrent_scan_count);
            }
            rows = if count < first { first - count } else { count * PAGE_GROWTH_FACTOR };
            cursor = Some(next);
        };
        for await page in remaining {
            yield page?;
        }
    }
    .boxed()
}

/// Nothing runs in parallel with the first page, so a scan that may be large starts with a small one.
async fn choose_first_page_size(pager: &Pager, is_broad: bool) -> usize {
    let InstanceRead { source, filter, .. } = &*pager.read;
    let may_be_large = match row_count::get_cached_row_count(&pager.reader, source, filter) {
        Some(rows) => rows > LARGE_SCAN_ROWS,
        None if is_broad && source.view.is_some() => {
            pager.reader.client.load_statistics().await.may_exceed(source.kind, LARGE_SCAN_ROWS)
        }
        None => false,
    };
    pager.get_page_size().min(if may_be_large { split::SAMPLE_ROWS } else { MAX_PAGE_ROWS })
}
