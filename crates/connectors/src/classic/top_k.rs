//! Reads a list in the order of a time field, until it has the first rows that pass the scan's predicates.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use async_stream::try_stream;
use cdfsql_cdf::{ClassicRead, Reader};
use futures::StreamExt;
use futures::stream::BoxStream;

/// How much of a sorted list a statement needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct TopK {
    pub(super) row_count: usize,
    /// Further sort keys follow, so every row that ties with the last one is needed.
    pub(super) needs_ties: bool,
    /// The index of the sort field in the read's fields.
    pub(super) column_index: usize,
}

impl TopK {
    /// Returns pages of the sorted `read` that include the first rows. `evaluate_rows` tells which rows count.
    pub(super) fn read_pages(
        self,
        reader: Reader,
        read: ClassicRead,
        evaluate_rows: impl Fn(&RecordBatch) -> Vec<bool> + Send + Sync + 'static,
    ) -> BoxStream<'static, cdfsql_cdf::Result<RecordBatch>> {
        try_stream! {
            let mut pages = reader.read_classic(read.clone());
            let (mut missing_row_count, mut last_time, mut has_started) = (self.row_count, None, false);
            while let Some(page) = pages.next().await {
                if !has_started && page.as_ref().is_err_and(cdfsql_cdf::Error::is_rejection) {
                    for await page in reader.read_classic(ClassicRead { sort: None, limit_hint: None, ..read.clone() }) {
                        yield page?;
                    }
                    break;
                }
                let page = page?;
                let times = page.column(self.column_index).as_primitive::<TimestampMicrosecondType>();
                let mut is_complete = false;
                for (time, is_match) in times.iter().zip(evaluate_rows(&page)) {
                    if missing_row_count > 0 && is_match {
                        (missing_row_count, last_time) = (missing_row_count - 1, time);
                    }
                    is_complete |= missing_row_count == 0 && (!self.needs_ties || time != last_time);
                }
                has_started = true;
                yield page;
                if is_complete {
                    break;
                }
            }
        }
        .boxed()
    }
}
