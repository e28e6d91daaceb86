//! Executes a [`RawRead`] by key lookups, by one cursor or by parallel cursors.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::concat::concat_batches;
use arrow_select::filter::filter_record_batch;
use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::decode::{RowDecoder, SchemaDecoder};
use super::read::{EMPTY_PROJECTION, RawField, RawRead, RawTableId};
use super::requests::{CURSORS, MAX_RAW_PAGE_ROWS, ROWS, is_path_segment};
use super::schema::RawSchema;
use crate::http::request_error::RequestError;
use crate::http::{RetryPolicy, from_json};
use crate::item_pages::{ItemDecoder, ItemRead, PageRequestBuilder};
use crate::{Reader, Result};

/// Up to this many keys are looked up whatever the size of the table, since they take one round of requests.
const MAX_KEYS_FOR_SMALL_TABLE: usize = 16;
/// Each key takes a request, so more keys than this are found by a scan.
const MAX_KEYS_FOR_LARGE_TABLE: usize = 1000;
/// A longer key could exceed a gateway's limit on the length of a URL once it is percent-encoded.
const MAX_LOOKUP_KEY_BYTES: usize = 1024;
const MAX_CURSOR_COUNT: usize = 10_000;
const LOOKUP_BATCH_ROWS: usize = 256;
/// A column name that no row is expected to have.
const ABSENT_COLUMN: &str = "cdfsql_absent_column";

type BatchStream = BoxStream<'static, Result<RecordBatch>>;

#[derive(Deserialize)]
struct Items<T> {
    items: Vec<T>,
}

impl RawRead {
    /// Returns whether `keys` may be looked up one by one.
    pub fn can_look_up_keys(&self) -> bool {
        let is_valid = |key: &String| is_path_segment(key) && key.len() <= MAX_LOOKUP_KEY_BYTES;
        self.keys
            .as_ref()
            .is_some_and(|keys| keys.len() <= MAX_KEYS_FOR_LARGE_TABLE && keys.iter().all(is_valid))
    }
}

impl Reader {
    /// Reads the rows of a RAW table, unordered. A value that does not fit the read's schema is an error.
    pub fn read_raw_rows(&self, read: RawRead) -> BoxStream<'static, Result<RecordBatch>> {
        let (reader, table) = (self.clone(), read.table.clone());
        futures::stream::once(async move { reader.start_raw_read(read).await })
            .try_flatten()
            .map_err(move |error| table.explain_error(error))
            .boxed()
    }

    /// Infers the columns of `table` from its first `sample_row_count` rows, or from all rows if that is `None`.
    pub async fn infer_raw_schema(
        &self,
        table: &RawTableId,
        sample_row_count: Option<usize>,
    ) -> Result<RawSchema> {
        let infer_schema = async {
            table.validate_names()?;
            let partitions = match sample_row_count {
                Some(_) => vec![table.create_partition(Vec::new(), None)],
                None => self.create_parallel_partitions(table, Vec::new(), Vec::new()).await?,
            };
            let decoder = Arc::new(SchemaDecoder::default());
            let mut pages = self.read_partitions(partitions, decoder.clone(), sample_row_count);
            let (mut row_count, mut is_complete) = (0, false);
            while !is_complete && sample_row_count.is_none_or(|max_row_count| row_count < max_row_count) {
                match pages.try_next().await? {
                    Some(page) => row_count += page.num_rows(),
                    None => is_complete = true,
                }
            }
            let columns = std::mem::take(&mut decoder.schema.lock().columns);
            Ok(RawSchema { columns, row_count, is_complete })
        };
        infer_schema.await.map_err(|error| table.explain_error(error))
    }

    /// Returns values for [`RawRead::split`] that divide the rows of `read` into about `split_count` parts.
    pub async fn plan_raw_splits(&self, read: &RawRead, split_count: usize) -> Result<Vec<String>> {
        read.table.validate_names()?;
        let cursors = self.fetch_cursors(&read.table, read.build_time_parameters(), split_count).await;
        cursors.map_err(|error| read.table.explain_error(error))
    }

    async fn start_raw_read(&self, read: RawRead) -> Result<BatchStream> {
        read.table.validate_names()?;
        if read.is_empty() {
            return Ok(futures::stream::empty().boxed());
        }
        let lookup_keys = read.keys.as_ref().filter(|_| read.split.is_none() && read.can_look_up_keys());
        if let Some(keys) = lookup_keys.filter(|keys| read.is_large || keys.len() <= MAX_KEYS_FOR_SMALL_TABLE)
        {
            return Ok(self.look_up_keys(&read, keys.clone()));
        }
        let projection = match read.build_projection() {
            Some(names) if names == EMPTY_PROJECTION || self.projection_keeps_rows(&read.table).await => {
                vec![("columns", names)]
            }
            _ => Vec::new(),
        };
        let query = [projection.clone(), read.build_time_parameters()].concat();
        let partitions = if read.split.is_some() {
            vec![read.table.create_partition(projection, read.split.clone())]
        } else if read.limit_hint.is_some() && read.keys.is_none() {
            vec![read.table.create_partition(query, None)]
        } else if read.is_large {
            self.create_parallel_partitions(&read.table, read.build_time_parameters(), projection).await?
        } else {
            return Ok(self.clone().read_table_of_unknown_size(read, projection));
        };
        let limit_hint = read.limit_hint.filter(|_| read.keys.is_none());
        Ok(self.read_partitions(partitions, Arc::new(RowDecoder::new(&read)), limit_hint))
    }

    /// Reads one page, which most tables fit in. For a larger table, reads the remaining keys as a large one.
    fn read_table_of_unknown_size(
        self,
        mut read: RawRead,
        projection: Vec<(&'static str, String)>,
    ) -> BatchStream {
        try_stream! {
            let output_indexes = (0..read.fields.len()).collect_vec();
            let key_index = read.fields.iter().position(|field| *field == RawField::Key).unwrap_or(output_indexes.len());
            if key_index == read.fields.len() {
                read.fields.push(RawField::Key);
            }
            let partition = read.table.create_partition([projection, read.build_time_parameters()].concat(), None);
            let first = self.fetch_first_items(&partition, Arc::new(RowDecoder::new(&read)), MAX_RAW_PAGE_ROWS).await?;
            yield first.batch.project(&output_indexes)?;
            if first.cursor.is_some() {
                let emitted_keys: HashSet<&str> = first.batch.column(key_index).as_string::<i32>().iter().flatten().collect();
                if let Some(keys) = &mut read.keys {
                    keys.retain(|key| !emitted_keys.contains(key.as_str()));
                }
                let mut batches = self.read_raw_rows(RawRead { is_large: true, ..read });
                while let Some(batch) = batches.try_next().await? {
                    let keys = batch.column(key_index).as_string::<i32>();
                    let is_new = BooleanArray::from_unary(keys, |key| !emitted_keys.contains(key));
                    yield filter_record_batch(&batch, &is_new)?.project(&output_indexes)?;
                }
            }
        }
        .boxed()
    }

    fn look_up_keys(&self, read: &RawRead, keys: Vec<String>) -> BatchStream {
        let (reader, table, decoder) = (self.clone(), read.table.clone(), Arc::new(RowDecoder::new(read)));
        try_stream! {
            let fetch_row = |key: String| {
                let (decoder, metrics) = (decoder.clone(), reader.metrics.clone());
                let decode = move |body: &[u8]| decoder.decode_row(body).inspect(|_| metrics.add_rows(1));
                let row = reader.spawn_request(table.build_key_request(&key), decode);
                async move {
                    match row.await {
                        Err(error) if error.is_missing_resource() => Ok(None),
                        row => row.map(Some),
                    }
                }
            };
            let mut lookups = futures::stream::iter(keys).map(fetch_row).buffer_unordered(reader.get_max_concurrency(ROWS));
            let (mut rows, mut has_found_row, mut is_finished) = (Vec::new(), false, false);
            while !is_finished {
                let row = lookups.try_next().await?;
                is_finished = row.is_none();
                rows.extend(row.flatten());
                if rows.len() == LOOKUP_BATCH_ROWS || is_finished && !rows.is_empty() {
                    has_found_row = true;
                    yield concat_batches(rows[0].schema_ref(), &rows)?;
                    rows.clear();
                }
            }
            // CDF responds to a missing table as it does to a missing key, so this fails if the table is missing.
            if !has_found_row {
                reader.has_any_row(&table, EMPTY_PROJECTION, RetryPolicy::Required).await?;
            }
        }
        .boxed()
    }

    /// Returns whether CDF has been seen to return the rows that have none of the columns in `columns`.
    async fn projection_keeps_rows(&self, table: &RawTableId) -> bool {
        let cache = &self.client.cache.raw_projection_keeps_rows;
        if !cache.contains_key(&())
            && matches!(self.has_any_row(table, ABSENT_COLUMN, RetryPolicy::BestEffort).await, Ok(true))
        {
            cache.insert((), ());
        }
        cache.contains_key(&())
    }

    async fn has_any_row(
        &self,
        table: &RawTableId,
        columns: &str,
        retry_policy: RetryPolicy,
    ) -> Result<bool> {
        let request = table.build_request(ROWS).with_query([("columns", columns), ("limit", "1")]);
        let page =
            self.spawn_request(request.with_retry_policy(retry_policy), from_json::<Items<IgnoredAny>>);
        Ok(!page.await?.items.is_empty())
    }

    async fn create_parallel_partitions(
        &self,
        table: &RawTableId,
        time_parameters: Vec<(&'static str, String)>,
        projection: Vec<(&'static str, String)>,
    ) -> Result<Vec<PageRequestBuilder>> {
        let cursors = self.fetch_cursors(table, time_parameters, self.get_max_concurrency(ROWS)).await?;
        Ok(cursors
            .into_iter()
            .map(|cursor| table.create_partition(projection.clone(), Some(cursor)))
            .collect())
    }

    /// The time bounds are part of each cursor, since `/rows` ignores its own when it is given one.
    async fn fetch_cursors(
        &self,
        table: &RawTableId,
        time_parameters: Vec<(&'static str, String)>,
        cursor_count: usize,
    ) -> Result<Vec<String>> {
        let request = (table.build_request(CURSORS).with_query(time_parameters))
            .with_query([("numberOfCursors", cursor_count.clamp(1, MAX_CURSOR_COUNT).to_string())]);
        let decode = |body: &[u8]| match from_json::<Items<String>>(body)?.items {
            cursors if cursors.is_empty() => Err(RequestError::from_malformed_response("it has no cursor")),
            cursors => Ok(cursors),
        };
        self.spawn_request(request, decode).await
    }

    fn read_partitions<D: ItemDecoder>(
        &self,
        partitions: Vec<PageRequestBuilder>,
        decoder: Arc<D>,
        limit_hint: Option<usize>,
    ) -> BatchStream {
        self.read_items(ItemRead { partitions, decoder, max_page_rows: MAX_RAW_PAGE_ROWS, limit_hint })
    }
}
