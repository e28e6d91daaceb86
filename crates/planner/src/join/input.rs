//! Buffers a join's input to learn its size.

use arrow::array::RecordBatch;
use datafusion::common::{DFSchemaRef, Result};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt};

use crate::batch::{BatchStream, cast_batch};
use crate::execution::ExecutionContext;

/// An input larger than the memory limit divided by this is not hashed: its hash table is several
/// times its size.
const MEMORY_LIMIT_DIVISOR: usize = 8;

/// One input of a join: the batches read so far, and the rest.
pub(super) struct BufferedInput {
    pub(super) schema: DFSchemaRef,
    batches: Vec<RecordBatch>,
    row_count: usize,
    stream: Option<BatchStream>,
    memory: MemoryReservation,
    max_buffered_bytes: usize,
    is_full: bool,
}

impl BufferedInput {
    pub(super) fn new(schema: &DFSchemaRef, batches: BatchStream, context: &ExecutionContext) -> Self {
        let arrow_schema = schema.inner().clone();
        Self {
            schema: schema.clone(),
            batches: Vec::new(),
            row_count: 0,
            stream: Some(batches.map(move |batch| cast_batch(batch?, &arrow_schema)).boxed()),
            memory: context.create_reservation("join input"),
            max_buffered_bytes: context.get_memory_limit() / MEMORY_LIMIT_DIVISOR,
            is_full: false,
        }
    }

    /// Returns whether the buffered batches have reached their share of the memory limit.
    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    pub(super) fn batches(&self) -> &[RecordBatch] {
        &self.batches
    }

    pub(super) fn row_count(&self) -> usize {
        self.row_count
    }

    pub(super) fn is_finished(&self) -> bool {
        self.stream.is_none()
    }

    /// Buffers one more batch. Cancel-safe.
    pub(super) async fn read_batch(&mut self) -> Result<()> {
        let Some(stream) = &mut self.stream else { return Ok(()) };
        match stream.try_next().await? {
            Some(batch) => {
                self.is_full = self.memory.try_grow(batch.get_array_memory_size()).is_err()
                    || self.memory.size() > self.max_buffered_bytes;
                self.row_count += batch.num_rows();
                self.batches.push(batch);
            }
            None => self.stream = None,
        }
        Ok(())
    }

    /// Buffers at least `rows` rows. Stops early when the buffer is full, unless `rows` is `usize::MAX`.
    pub(super) async fn read_up_to(&mut self, rows: usize) -> Result<()> {
        while !self.is_finished()
            && self.row_count() < rows
            && (!self.is_full || rows == usize::MAX || self.row_count() == 0)
        {
            self.read_batch().await?;
            if rows == usize::MAX && self.is_full {
                self.memory.try_resize(self.batches.iter().map(RecordBatch::get_array_memory_size).sum())?;
            }
        }
        Ok(())
    }

    /// Returns a finished input of the buffered batches.
    pub(super) fn clone_buffered(&self) -> Self {
        Self {
            schema: self.schema.clone(),
            batches: self.batches.clone(),
            stream: None,
            memory: self.memory.new_empty(),
            ..*self
        }
    }

    /// Drops the buffered batches, for a caller that has copied them.
    pub(super) fn into_reservation(self) -> MemoryReservation {
        self.memory
    }

    pub(super) fn clear_buffered(&mut self) {
        self.batches.clear();
        self.memory.free();
        (self.row_count, self.is_full) = (0, false);
    }

    /// Returns the buffered batches followed by the rest.
    pub(super) fn into_stream(self) -> BatchStream {
        futures::stream::iter(self.batches)
            .map(Ok)
            .chain(futures::stream::iter(self.stream).flatten())
            .boxed()
    }
}
