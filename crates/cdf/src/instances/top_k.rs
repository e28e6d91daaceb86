//! The first rows in an order, sorted by CDF.

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;

use super::global_spaces;
use super::pager::Pager;
use super::read::MAX_PAGE_ROWS;
use crate::error::none_if_rejected;
use crate::http::{Paginator, RetryPolicy};
use crate::{Filter, InstanceField, InstanceRead, Reader, Result, SortKey};

const MAX_SORT_KEYS: usize = 5;

pub(crate) async fn read_top_k(
    reader: &Reader,
    read: InstanceRead,
    sort: Vec<SortKey>,
    row_count: usize,
) -> Result<Option<RecordBatch>> {
    let mut batches = read.build_key_batches();
    let sort_key_count: usize =
        sort.iter().map(|key| if key.field == InstanceField::Identity { 2 } else { 1 }).sum();
    if batches.len() > 1 || row_count > MAX_PAGE_ROWS || sort_key_count > MAX_SORT_KEYS {
        return Ok(None);
    }
    let pager = Pager::new(reader, read).with_filter(batches.pop().unwrap_or(Filter::Nothing));
    let InstanceRead { source, filter, .. } = &*pager.read;
    let result = tokio::try_join!(
        fetch_sorted_rows(&pager, &sort, row_count),
        global_spaces::may_miss_global_rows(reader, source, filter)
    );
    Ok(none_if_rejected(result)?.and_then(|(batch, incomplete)| (!incomplete).then_some(batch)))
}

/// With an unindexed sort, a full page may lack a cursor although more rows exist. Each request therefore
/// asks for all remaining rows, so a page without a cursor either satisfies the limit or is the last.
async fn fetch_sorted_rows(pager: &Pager, sort: &[SortKey], row_count: usize) -> Result<RecordBatch> {
    let mut batches = Vec::new();
    let (mut remaining, mut paginator) = (row_count, Paginator::default());
    while remaining > 0 && pager.read.filter != Filter::Nothing {
        let fetch_page = |cursor: Option<&str>| {
            pager.fetch_fixed_size_page(sort, cursor, remaining, RetryPolicy::HasFallback)
        };
        let Some(page) = paginator.fetch_next_page(fetch_page).await? else { break };
        let taken = page.batch.num_rows().min(remaining);
        batches.push(page.batch.slice(0, taken));
        remaining -= taken;
    }
    Ok(concat_batches(&pager.read.source.build_schema(&pager.read.columns), &batches)?)
}
