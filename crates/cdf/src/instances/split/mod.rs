//! Reads one view in parallel. CDF has no partitioned instance reads, so splits are filters on ids.

mod histogram;
mod interpolate;
mod split_points;

use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use self::histogram::KeyHistogram;
pub(crate) use self::split_points::get_common_prefix_length;
use self::split_points::{InstanceSplit, SplitStrategy};
use super::deduplicate::EmittedIds;
use super::pager::{PageStream, Pager, QUERY};
use super::read::MAX_PAGE_ROWS;
use crate::error::none_if_rejected;
use crate::filter::{MAX_CLAUSES, MAX_LIST_VALUES};
use crate::http::RetryPolicy;
use crate::tasks::prefetch_stream;
use crate::{Filter, InstanceField, InstanceId, InstanceRead, Reader, Result, Value};

/// Enough ids to balance eight splits to within 10%.
pub(super) const SAMPLE_ROWS: usize = 2500;
/// Up to this many more pages, the first page's cursor is followed.
const MAX_SEQUENTIAL_PAGES: u64 = 2;
/// Beyond this, refetching and dropping a split's emitted rows is cheaper than excluding them by id.
const MAX_EXCLUDED_IDS: usize = 3 * MAX_LIST_VALUES;
/// For the view's own term, the `and` around all terms, and a space added while exploring.
const FIXED_CLAUSES: usize = 3;

/// Starts reading the rows that follow `cursor`; `emitted_ids` are those that precede it.
pub(super) fn scan_remaining(
    pager: Pager,
    emitted_ids: EmittedIds,
    cursor: String,
    concurrent_scan_count: usize,
) -> PageStream {
    let max_concurrency = pager.reader.get_max_concurrency(QUERY);
    let buffers = pager.reader.metrics.buffers().clone();
    let plan = async move {
        let split_count = pager.reader.get_max_concurrency(QUERY) / concurrent_scan_count;
        let split_pages = if split_count > 1 {
            scan_in_splits(&pager, Arc::new(emitted_ids), split_count).await?
        } else {
            None
        };
        Ok::<_, crate::Error>(split_pages.unwrap_or_else(|| {
            pager.clone().stream_pages(pager.fetch_page(Some(&cursor), MAX_PAGE_ROWS)).boxed()
        }))
    };
    prefetch_stream(
        stream::once(plan).try_flatten(),
        max_concurrency / concurrent_scan_count,
        buffers,
        |page| page.batch.get_array_memory_size(),
    )
}

/// Returns `None` if few rows remain, or if CDF rejects every split strategy.
async fn scan_in_splits(
    pager: &Pager,
    emitted_ids: Arc<EmittedIds>,
    mut split_count: usize,
) -> Result<Option<PageStream>> {
    let page = pager.get_page_size() as u64;
    let max_sequential_rows = emitted_ids.len() as u64 + MAX_SEQUENTIAL_PAGES * page;
    if !pager.reader.client.load_statistics().await.may_exceed(pager.read.source.kind, max_sequential_rows) {
        return Ok(None);
    }
    let remaining_clauses = MAX_CLAUSES
        .saturating_sub(pager.read.filter.measure_size(&pager.read.source).clauses + FIXED_CLAUSES);
    let (mut histogram, strategies) = tokio::join!(
        KeyHistogram::from_sample(pager, &emitted_ids, remaining_clauses),
        choose_strategies(pager, &emitted_ids)
    );
    if let Some(rows) = histogram.row_count {
        pager.cache_row_count(rows);
        if rows <= max_sequential_rows {
            return Ok(None);
        }
        split_count = split_count.min((2 * (rows - emitted_ids.len() as u64) / page) as usize);
    }
    histogram.refine_samples(split_count).await;

    for strategy in strategies {
        let splits = histogram.build_splits(split_count, *strategy);
        if splits.len() < 2 {
            continue;
        }
        let pagers = splits.iter().map(|split| {
            pager
                .with_filter(build_split_filter(pager, split, &emitted_ids, remaining_clauses))
                .with_excluded_ids(Arc::clone(&emitted_ids))
        });
        if let Some(pages) = start_splits(pagers.collect()).await? {
            let filters = splits.iter().map(InstanceSplit::to_filter).collect();
            pager.reader.client.cache.split_hints.insert(build_hint_key(&pager.read), filters);
            return Ok(Some(pages));
        }
        if *strategy == SplitStrategy::Ranges {
            pager.reader.client.cache.accepts_id_ranges.insert((), false);
        }
    }
    Ok(None)
}

/// Returns `None` if CDF rejects a split. No row is emitted before it has accepted them all.
async fn start_splits(pagers: Vec<Pager>) -> Result<Option<PageStream>> {
    let started = pagers.into_iter().map(|pager| async move {
        let mut pages = pager.clone().stream_pages(pager.fetch_page(None, MAX_PAGE_ROWS)).boxed();
        let first = pages.try_next().await?;
        Ok(stream::iter(first.map(Ok)).chain(pages))
    });
    Ok(none_if_rejected(try_join_all(started).await)?.map(|started| stream::select_all(started).boxed()))
}

/// Starts reading all rows in the splits of a recent scan of them, which saves the first page and the counts.
/// Any splits are disjoint and complete, so old ones can only be unbalanced.
pub(super) async fn scan_with_hint(pager: &Pager) -> Result<Option<PageStream>> {
    let (hints, key) = (&pager.reader.client.cache.split_hints, build_hint_key(&pager.read));
    let max_concurrency = pager.reader.get_max_concurrency(QUERY);
    let Some(filters) = hints.get(&key).filter(|filters| filters.len() <= max_concurrency) else {
        return Ok(None);
    };
    let pagers = filters.iter().map(|filter| pager.with_filter(filter.clone())).collect();
    let Some(pages) = start_splits(pagers).await? else {
        hints.invalidate(&key);
        return Ok(None);
    };
    let buffers = pager.reader.metrics.buffers().clone();
    Ok(Some(prefetch_stream(pages, max_concurrency, buffers, |page| page.batch.get_array_memory_size())))
}

fn build_hint_key(InstanceRead { source, filter, .. }: &InstanceRead) -> String {
    format!("{:?} {:?} {filter:?}", source.kind, source.view.as_ref().map(|view| &view.id))
}

/// Builds the filter of `split`, excluding its emitted rows if that fits in `remaining_clauses`.
fn build_split_filter(
    pager: &Pager,
    split: &InstanceSplit,
    emitted_ids: &EmittedIds,
    remaining_clauses: usize,
) -> Filter {
    let excluded_ids =
        emitted_ids.iter().filter(|(space, id)| split.probably_contains(space, id)).sorted_unstable();
    let excluded_ids =
        excluded_ids.map(|(space, id)| Value::Instance(InstanceId::new(space, id))).collect_vec();
    let exclusions = excluded_ids
        .chunks(MAX_LIST_VALUES)
        .map(|ids| Filter::In(InstanceField::Identity, ids.to_vec()).negate());
    let exact = Filter::and([split.to_filter()].into_iter().chain(exclusions));
    let fits = excluded_ids.len() <= MAX_EXCLUDED_IDS
        && exact.measure_size(&pager.read.source).clauses <= remaining_clauses;
    if fits { exact } else { split.to_filter() }
}

/// Returns the strategies to try, best first. Range filters on ids are undocumented, so they are probed.
async fn choose_strategies(pager: &Pager, emitted_ids: &EmittedIds) -> &'static [SplitStrategy] {
    let cache = &pager.reader.client.cache.accepts_id_ranges;
    let accepted = match (cache.get(&()), emitted_ids.iter().next()) {
        (Some(accepted), _) => accepted,
        (None, None) => false,
        (None, Some((space, _))) => {
            // Almost no id sorts before a space character, so this fetches no row.
            let filter = Filter::and([
                Filter::from_strings(InstanceField::Space, [space]),
                split_points::build_upper_bound_filter(" "),
            ]);
            let read = InstanceRead { filter, ..InstanceRead::new(pager.read.source.clone(), Vec::new()) };
            let response = Pager::new(&pager.reader, read)
                .fetch_fixed_size_page(&[], None, 1, RetryPolicy::BestEffort)
                .await;
            let is_accepted = none_if_rejected(response).map(|response| response.is_some());
            is_accepted.inspect(|is_accepted| cache.insert((), *is_accepted)).unwrap_or(false)
        }
    };
    if accepted { &[SplitStrategy::Ranges, SplitStrategy::Prefixes] } else { &[SplitStrategy::Prefixes] }
}

/// Plans splits for other processes to read.
pub(crate) async fn plan_split_filters(
    reader: &Reader,
    read: &InstanceRead,
    split_count: usize,
) -> Result<Vec<Filter>> {
    let single_split = vec![Filter::All];
    if split_count < 2 || read.filter == Filter::Nothing {
        return Ok(single_split);
    }
    let pager = Pager::new(
        reader,
        InstanceRead { filter: read.filter.clone(), ..InstanceRead::new(read.source.clone(), Vec::new()) },
    );
    let Some(page) = none_if_rejected(pager.fetch_nonempty_page(None, SAMPLE_ROWS).await)?
        .filter(|page| page.cursor.is_some())
    else {
        return Ok(single_split);
    };
    let mut emitted_ids = EmittedIds::default();
    emitted_ids.insert_page(&page);
    let (mut histogram, strategies) = tokio::join!(
        KeyHistogram::from_sample(&pager, &emitted_ids, read.filter.count_remaining_clauses(&read.source)),
        choose_strategies(&pager, &emitted_ids)
    );
    histogram.refine_samples(split_count).await;
    Ok(histogram.build_splits(split_count, strategies[0]).iter().map(InstanceSplit::to_filter).collect())
}
