//! Follows one cursor of the query endpoint, in pages as large as CDF and memory allow.

use std::sync::Arc;

use futures::Stream;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tokio::sync::oneshot;

use super::decode::{Page, PageDecoder, find_trailing_cursor};
use super::deduplicate::EmittedIds;
use super::read::{MAX_PAGE_ROWS, RESULT_SET};
use crate::aggregate_index::row_count;
use crate::http::page_size::{LOW_MEMORY_PAGE_ROWS, PageSize};
use crate::http::{ApiRequest, Endpoint, EndpointClass, JSON_MEDIA_TYPE, Paginator, RetryPolicy};
use crate::source::INSTANCE_CAPABILITIES;
use crate::tasks::Task;
use crate::{Filter, InstanceRead, Reader, Result, SortKey};

pub(crate) const QUERY: Endpoint = Endpoint {
    path: "projects/{project}/models/instances/query",
    class: EndpointClass::Instances,
    required_capabilities: INSTANCE_CAPABILITIES,
    accept: JSON_MEDIA_TYPE,
};

/// Estimates of the row size, used until a page has been received.
const BYTES_PER_ROW: usize = 200;
const BYTES_PER_VALUE: usize = 24;

pub(super) type PageStream = BoxStream<'static, Result<Page>>;

/// Paginates one query. Clones, including those from `with_filter`, share the adaptive page size.
#[derive(Clone)]
pub(crate) struct Pager {
    pub reader: Reader,
    /// Its filter is complete: it already includes the key batch and the global space terms.
    pub read: Arc<InstanceRead>,
    decoder: Arc<PageDecoder>,
    size: PageSize,
    /// Rows to drop because they have already been emitted.
    emitted_ids: Option<Arc<EmittedIds>>,
}

/// A page request in flight.
pub(crate) struct PendingPage {
    pub page: Task<Page>,
    /// The next cursor, if it could be read ahead of the rows.
    cursor: oneshot::Receiver<String>,
}

impl Pager {
    pub fn new(reader: &Reader, read: InstanceRead) -> Self {
        let estimated_row_bytes = BYTES_PER_ROW + BYTES_PER_VALUE * read.get_property_names().len();
        Self {
            reader: reader.clone(),
            decoder: Arc::new(PageDecoder::new(&read)),
            size: PageSize::new(MAX_PAGE_ROWS, estimated_row_bytes),
            read: Arc::new(read),
            emitted_ids: None,
        }
    }

    pub fn with_filter(&self, filter: Filter) -> Self {
        let read = InstanceRead {
            source: self.read.source.clone(),
            columns: self.read.columns.clone(),
            filter: Filter::and([self.read.filter.clone(), filter]),
            keys: None,
            limit_hint: self.read.limit_hint,
        };
        Self { read: Arc::new(read), ..self.clone() }
    }

    pub fn with_excluded_ids(self, emitted_ids: Arc<EmittedIds>) -> Self {
        Self { emitted_ids: Some(emitted_ids), ..self }
    }

    /// The same rows with no columns: each page still has their ids.
    pub fn with_ids_only(&self) -> Self {
        Self::new(&self.reader, InstanceRead { columns: Vec::new(), ..InstanceRead::clone(&self.read) })
    }

    /// Records how many rows match, to size later reads of the same rows.
    pub fn cache_row_count(&self, count: u64) {
        row_count::cache_row_count(&self.reader, &self.read.source, &self.read.filter, count);
    }

    pub fn get_page_size(&self) -> usize {
        self.size.get_row_limit()
    }

    /// Requests up to `row_count` rows, and fewer if CDF times out.
    pub fn fetch_page(&self, cursor: Option<&str>, row_count: usize) -> PendingPage {
        let mut body = self.build_body(&[], cursor, row_count);
        let mut get_limit = self.size.create_shrinking_limit(row_count);
        let build_shrinking_body = move |overload_count: u32| {
            let limit = get_limit(overload_count);
            body["with"][RESULT_SET]["limit"] = json!(limit);
            (body.clone(), limit > 1)
        };
        self.send_request(ApiRequest {
            body: Some(Box::new(build_shrinking_body)),
            ..ApiRequest::new_get(QUERY, self.describe_action())
        })
    }

    /// The next page that has rows or is the last, with nothing read ahead.
    pub async fn fetch_nonempty_page(&self, mut cursor: Option<String>, row_count: usize) -> Result<Page> {
        let mut paginator = Paginator::from_cursor(cursor.clone());
        loop {
            let page = self.fetch_page(cursor.as_deref(), row_count).page.await?;
            paginator.advance_cursor(page.cursor.as_deref(), page.batch.num_rows())?;
            if page.batch.num_rows() > 0 || page.cursor.is_none() {
                return Ok(page);
            }
            cursor = page.cursor;
        }
    }

    /// Requests exactly `row_count` rows; the page size does not shrink on a timeout.
    pub fn fetch_fixed_size_page(
        &self,
        sort: &[SortKey],
        cursor: Option<&str>,
        row_count: usize,
        retry_policy: RetryPolicy,
    ) -> Task<Page> {
        let request =
            ApiRequest::new_post(QUERY, self.describe_action(), self.build_body(sort, cursor, row_count));
        self.send_request(request.with_retry_policy(retry_policy)).page
    }

    /// Streams the pages from `pending` on. Each is requested before its predecessor is decoded.
    pub fn stream_pages(self, mut pending: PendingPage) -> impl Stream<Item = Result<Page>> + Send + 'static {
        async_stream::try_stream! {
            let mut paginator = Paginator::default();
            let buffers = self.reader.metrics.buffers();
            loop {
                let row_count = if buffers.can_read_ahead() { MAX_PAGE_ROWS } else { LOW_MEMORY_PAGE_ROWS };
                let prefetched = pending.cursor.await.ok().map(|cursor| (self.fetch_page(Some(&cursor), row_count), cursor));
                let page = pending.page.await?;
                let Some(cursor) = &page.cursor else {
                    yield page;
                    break;
                };
                paginator.advance_cursor(Some(cursor), page.batch.num_rows())?;
                // The cursors differ if the response was corrupt and was fetched again.
                pending = match prefetched {
                    Some((next, prefetched)) if prefetched == *cursor => next,
                    _ => self.fetch_page(Some(cursor), row_count),
                };
                // The pending page will be about as large as this one.
                let _reservation = buffers.reserve_bytes(page.batch.get_array_memory_size());
                yield page;
            }
        }
    }

    fn describe_action(&self) -> String {
        format!("read {}", self.read.source)
    }

    fn build_body(&self, sort: &[SortKey], cursor: Option<&str>, row_count: usize) -> Json {
        let mut body = self.read.build_query_body(&self.read.filter, sort, row_count);
        if let Some(cursor) = cursor {
            body["cursors"] = json!({RESULT_SET: cursor});
        }
        body
    }

    fn send_request(&self, request: ApiRequest) -> PendingPage {
        let (sender, cursor) = oneshot::channel();
        let sender = Mutex::new(Some(sender));
        let Pager { reader, decoder, size, emitted_ids, .. } = self.clone();
        let decode = move |body: &[u8]| {
            if let Some((sender, cursor)) = sender.lock().take().zip(find_trailing_cursor(body)) {
                drop(sender.send(cursor));
            }
            let page = decoder.decode_page(body)?;
            reader.metrics.add_rows(page.batch.num_rows());
            size.record_success(page.batch.num_rows(), body.len());
            Ok(match &emitted_ids {
                Some(emitted_ids) => emitted_ids.remove_duplicates(page)?,
                None => page,
            })
        };
        let page = self.reader.spawn_request(request, decode);
        PendingPage { page, cursor }
    }
}
