//! A result that is being sent. Batches are polled from the engine only as the client reads rows.

use cdfsql_engine::ResultStream;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::array::timezone::Tz;
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::copy::CopyEncoder;
use crate::error::{SqlError, SqlResult, code};
use crate::postgres::values::{Column, Formats, RowEncoder, to_result_columns};
use crate::postgres::wire::MessageWriter;
use crate::service::AuditRecord;

pub(super) struct Cursor {
    pub columns: Vec<Column>,
    /// `None` after the last row, so that a finished statement retains no memory.
    source: Option<RowSource>,
}

struct RowSource {
    /// `None` if `remainder` is the whole result. Never locked: the mutex only makes the stream `Sync`.
    stream: Option<Mutex<ResultStream>>,
    /// The unsent rows of the current batch, when the client requested fewer rows than it has.
    remainder: Option<RecordBatch>,
    is_unread: bool,
    audit: AuditRecord,
}

/// How rows are written.
pub(super) enum RowOutput<'a> {
    /// For `MOVE`.
    Discard,
    DataRows(&'a Formats),
    CopyData(&'a mut CopyEncoder),
}

impl Cursor {
    pub fn new(columns: Vec<Column>, stream: ResultStream, audit: AuditRecord) -> Self {
        audit.set_read_metrics(stream.metrics());
        Self {
            columns,
            source: Some(RowSource { stream: Some(stream.into()), remainder: None, is_unread: true, audit }),
        }
    }

    pub fn from_batch(batch: RecordBatch, audit: AuditRecord) -> SqlResult<Self> {
        let columns = to_result_columns(batch.schema_ref())?;
        Ok(Self {
            columns,
            source: Some(RowSource { stream: None, remainder: Some(batch), is_unread: true, audit }),
        })
    }

    /// Whether no row has been requested yet.
    pub fn is_unread(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.is_unread)
    }

    pub fn is_open(&self) -> bool {
        self.source.is_some()
    }

    /// Sends up to `limit` rows, and returns how many.
    ///
    /// After an error, or if this is interrupted, the cursor must be dropped: it may have lost rows.
    pub async fn send_rows(
        &mut self,
        limit: Option<u64>,
        output: RowOutput<'_>,
        zone: Tz,
        writer: &mut MessageWriter,
    ) -> SqlResult<u64> {
        let Some(source) = &mut self.source else { return Ok(0) };
        let limit = limit.unwrap_or(u64::MAX);
        source.is_unread = false;
        source.audit.resume_statement();
        let count = source.send_rows(limit, &self.columns, output, zone, writer).await;
        let count = source.audit.record_result(count)?;
        if count < limit {
            self.source = None;
        }
        Ok(count)
    }
}

impl RowSource {
    async fn send_rows(
        &mut self,
        limit: u64,
        columns: &[Column],
        mut output: RowOutput<'_>,
        zone: Tz,
        writer: &mut MessageWriter,
    ) -> SqlResult<u64> {
        let binary_flags = match &output {
            RowOutput::Discard => Vec::new(),
            RowOutput::DataRows(formats) => formats.to_binary_flags(columns.len())?,
            RowOutput::CopyData(copy) => vec![copy.is_binary(); columns.len()],
        };
        // Polling the stream checks this too, but `remainder` was polled before.
        if let (Some(_), Some(stream)) = (&self.remainder, &mut self.stream) {
            stream.get_mut().check_access()?;
        }
        let mut count = 0;
        while count < limit
            && let Some(batch) =
                self.take_batch(usize::try_from(limit - count).unwrap_or(usize::MAX), writer).await?
        {
            count += batch.num_rows() as u64;
            if matches!(output, RowOutput::Discard) {
                tokio::task::yield_now().await;
                continue;
            }
            let encoder = RowEncoder::new(&batch, columns, &binary_flags, zone)?;
            let mut counted_rows = 0;
            for row in 0..batch.num_rows() {
                let start = writer.buffer().len();
                encoder.encode_row(row, writer.buffer())?;
                if let RowOutput::CopyData(copy) = &mut output {
                    copy.convert_data_row(start, writer.buffer());
                }
                if writer.is_full() {
                    self.audit.add_sent_rows((row + 1 - counted_rows) as u64);
                    counted_rows = row + 1;
                    writer.flush().await?;
                    // Writes to a fast client never block, so yield to the other tasks on this thread.
                    tokio::task::yield_now().await;
                }
            }
            self.audit.add_sent_rows((batch.num_rows() - counted_rows) as u64);
        }
        Ok(count)
    }

    async fn take_batch(
        &mut self,
        max_rows: usize,
        writer: &mut MessageWriter,
    ) -> SqlResult<Option<RecordBatch>> {
        let batch = match (self.remainder.take(), &mut self.stream) {
            (None, Some(stream)) => {
                let batch = stream.get_mut().try_next().await;
                for notice in stream.get_mut().notices().take_notices() {
                    writer.send_notice(&SqlError {
                        hint: notice.hint,
                        ..SqlError::new(code::SUCCESS, notice.message)
                    })?;
                }
                batch?
            }
            (remainder, _) => remainder,
        };
        Ok(batch.map(|batch| {
            if batch.num_rows() <= max_rows {
                return batch;
            }
            self.remainder = Some(batch.slice(max_rows, batch.num_rows() - max_rows));
            batch.slice(0, max_rows)
        }))
    }
}
