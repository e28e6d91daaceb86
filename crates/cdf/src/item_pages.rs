//! Reads endpoints that return `{"items": [...], "nextCursor": ...}`, in concurrent partitions.

use std::sync::Arc;

use arrow_array::RecordBatch;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use jiter::{Jiter, Peek};

use crate::http::page_size::{LOW_MEMORY_PAGE_ROWS, PageSize};
use crate::http::request_error::RequestError;
use crate::http::{ApiRequest, Paginator};
use crate::tasks::Task;
use crate::{Error, Reader, Result};

/// The estimated size of an item, used until a page has been received.
const BYTES_PER_ITEM: usize = 400;
/// Once a limit hint has proved too small, each page is this many times larger than the last.
const PAGE_GROWTH_FACTOR: usize = 8;

/// Builds the request for one page of a partition from its cursor, `None` at first, and its `limit`.
pub(crate) type PageRequestBuilder = Arc<dyn Fn(Option<&str>, usize) -> ApiRequest + Send + Sync>;

/// Converts the items of one page to a record batch.
pub(crate) trait ItemDecoder: Send + Sync + 'static {
    /// The rows of a page while it is decoded.
    type Rows;

    fn create_rows(&self) -> Self::Rows;

    /// Consumes the next value of `json`, which parses `body`.
    fn append_item(&self, rows: &mut Self::Rows, json: &mut Jiter, body: &[u8]) -> Result<(), RequestError>;

    fn finish_rows(&self, rows: Self::Rows) -> Result<RecordBatch>;
}

/// A read of all pages of disjoint partitions.
pub(crate) struct ItemRead<D> {
    pub partitions: Vec<PageRequestBuilder>,
    pub decoder: Arc<D>,
    /// The largest `limit` that the endpoint accepts.
    pub max_page_rows: usize,
    /// Estimated row count that the caller consumes. With one, nothing is requested ahead of the caller.
    pub limit_hint: Option<usize>,
}

/// One decoded page.
pub(crate) struct ItemPage {
    pub batch: RecordBatch,
    /// The number of items in the response, which includes those that the decoder dropped.
    pub item_count: usize,
    pub cursor: Option<String>,
}

impl Reader {
    /// Reads every item of every partition once, unordered. A single partition keeps its order.
    pub(crate) fn read_items<D: ItemDecoder>(
        &self,
        read: ItemRead<D>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let ItemRead { partitions, decoder, max_page_rows, limit_hint } = read;
        let concurrency = match partitions.first() {
            Some(build_request) if limit_hint.is_none() => {
                self.get_max_concurrency(build_request(None, 1).endpoint)
            }
            _ => 1,
        };
        let size = PageSize::new(max_page_rows, BYTES_PER_ITEM);
        let pager = Arc::new(ItemPager { reader: self.clone(), decoder, size });
        futures::stream::iter(partitions)
            .map(move |build_request| Arc::clone(&pager).stream_partition(build_request, limit_hint).boxed())
            .map(Ok::<_, Error>)
            .try_flatten_unordered(concurrency)
            .boxed()
    }

    /// Requests the first page of one partition.
    pub(crate) fn fetch_first_items<D: ItemDecoder>(
        &self,
        partition: &PageRequestBuilder,
        decoder: Arc<D>,
        max_page_rows: usize,
    ) -> Task<ItemPage> {
        let size = PageSize::new(max_page_rows, BYTES_PER_ITEM);
        Arc::new(ItemPager { reader: self.clone(), decoder, size }).fetch_page(partition, None, max_page_rows)
    }
}

struct ItemPager<D> {
    reader: Reader,
    decoder: Arc<D>,
    size: PageSize,
}

impl<D: ItemDecoder> ItemPager<D> {
    fn stream_partition(
        self: Arc<Self>,
        build_request: PageRequestBuilder,
        limit_hint: Option<usize>,
    ) -> impl Stream<Item = Result<RecordBatch>> + Send + 'static {
        async_stream::try_stream! {
            let buffers = self.reader.metrics.buffers();
            let mut paginator = Paginator::default();
            let mut row_count = limit_hint.unwrap_or(usize::MAX).max(1);
            let mut pending = self.fetch_page(&build_request, None, row_count);
            loop {
                let ItemPage { batch, item_count, cursor } = pending.await?;
                paginator.advance_cursor(cursor.as_deref(), item_count)?;
                row_count = row_count.saturating_mul(PAGE_GROWTH_FACTOR);
                let prefetched = (cursor.is_some() && limit_hint.is_none() && buffers.can_read_ahead())
                    .then(|| self.fetch_page(&build_request, cursor.clone(), row_count));
                // A prefetched page will be about as large as this one.
                let _reservation = buffers.reserve_bytes(batch.get_array_memory_size());
                if batch.num_rows() > 0 {
                    yield batch;
                }
                if cursor.is_none() {
                    break;
                }
                pending = prefetched.unwrap_or_else(|| self.fetch_page(&build_request, cursor, row_count));
            }
        }
    }

    /// Requests up to `row_count` items, and fewer if CDF times out or memory is low.
    fn fetch_page(
        self: &Arc<Self>,
        build_request: &PageRequestBuilder,
        cursor: Option<String>,
        row_count: usize,
    ) -> Task<ItemPage> {
        let has_memory = self.reader.metrics.buffers().can_read_ahead();
        let row_count = if has_memory { row_count } else { row_count.min(LOW_MEMORY_PAGE_ROWS) };
        let mut get_limit = self.size.create_shrinking_limit(row_count);
        let request = build_request(cursor.as_deref(), get_limit(0));
        let (pager, build_request) = (Arc::clone(self), Arc::clone(build_request));
        let rebuild = move |overload_count| {
            let limit = get_limit(overload_count);
            (build_request(cursor.as_deref(), limit), limit > 1)
        };
        self.reader.spawn_request(ApiRequest { rebuild: Some(Box::new(rebuild)), ..request }, move |body| {
            let page = decode_item_page(pager.decoder.as_ref(), body)?;
            pager.reader.metrics.add_rows(page.item_count);
            pager.size.record_success(page.item_count, body.len());
            Ok(page)
        })
    }
}

/// Decodes the response `body`.
pub(crate) fn decode_item_page<D: ItemDecoder>(decoder: &D, body: &[u8]) -> Result<ItemPage, RequestError> {
    let mut rows = decoder.create_rows();
    let (mut item_count, mut cursor) = (None, None);
    let json = &mut Jiter::new(body);
    let mut next = json.next_object()?;
    while let Some(key) = next {
        match key {
            "items" => {
                let count = item_count.get_or_insert(0);
                let mut has_next = json.next_array()?.is_some();
                while has_next {
                    decoder.append_item(&mut rows, json, body)?;
                    *count += 1;
                    has_next = json.array_step()?.is_some();
                }
            }
            "nextCursor" => match json.peek()? {
                Peek::Null => json.known_null()?,
                _ => cursor = Some(json.next_str()?.to_owned()).filter(|cursor| !cursor.is_empty()),
            },
            _ => json.next_skip()?,
        }
        next = json.next_key()?;
    }
    json.finish()?;
    let item_count = item_count.ok_or_else(|| RequestError::from_malformed_response("it has no items"))?;
    Ok(ItemPage { batch: decoder.finish_rows(rows)?, item_count, cursor })
}
