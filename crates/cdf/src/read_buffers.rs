//! Accounts for the pages that have been requested from CDF and not yet consumed.
//!
//! A read always gets its next page, so that it makes progress. Pages beyond that are optional, and are
//! requested only while memory is available.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Any statement may read ahead while all of them together buffer less than this fraction of the memory.
const SHARED_MEMORY_DIVISOR: usize = 4;
/// A statement that buffers less than this fraction may read ahead whatever the others buffer.
const GUARANTEED_MEMORY_DIVISOR: usize = 128;

/// The buffered pages of all statements that share a memory limit.
pub struct ReadBufferPool {
    max_memory_bytes: usize,
    buffered_bytes: AtomicUsize,
    on_resize: Box<dyn Fn(isize) + Send + Sync>,
}

impl ReadBufferPool {
    /// `on_resize` receives each change in the number of buffered bytes, to charge it to `max_memory_bytes`.
    pub fn new(max_memory_bytes: usize, on_resize: impl Fn(isize) + Send + Sync + 'static) -> Self {
        Self { max_memory_bytes, buffered_bytes: AtomicUsize::new(0), on_resize: Box::new(on_resize) }
    }

    /// Returns the bytes that all statements buffer.
    pub fn get_buffered_bytes(&self) -> usize {
        self.buffered_bytes.load(Ordering::Relaxed)
    }
}

impl fmt::Debug for ReadBufferPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadBufferPool").field("buffered_bytes", &self.buffered_bytes).finish_non_exhaustive()
    }
}

/// One statement's share of a [`ReadBufferPool`]. Without a pool, reading ahead is always allowed.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReadBuffers {
    pool: Option<Arc<ReadBufferPool>>,
    buffered_bytes: Arc<AtomicUsize>,
}

/// Counts as buffered until it is dropped.
pub(crate) struct BufferReservation {
    buffers: ReadBuffers,
    byte_count: usize,
}

impl ReadBuffers {
    pub fn new(pool: Option<Arc<ReadBufferPool>>) -> Self {
        Self { pool, buffered_bytes: Arc::default() }
    }

    pub fn has_shared_memory(&self) -> bool {
        self.pool
            .as_ref()
            .is_none_or(|pool| pool.get_buffered_bytes() < pool.max_memory_bytes / SHARED_MEMORY_DIVISOR)
    }

    pub fn can_read_ahead(&self) -> bool {
        let guaranteed_bytes =
            self.pool.as_ref().map_or(0, |pool| pool.max_memory_bytes / GUARANTEED_MEMORY_DIVISOR);
        self.has_shared_memory() || self.buffered_bytes.load(Ordering::Relaxed) < guaranteed_bytes
    }

    pub fn reserve_bytes(&self, byte_count: usize) -> BufferReservation {
        if let Some(pool) = &self.pool {
            self.buffered_bytes.fetch_add(byte_count, Ordering::Relaxed);
            pool.buffered_bytes.fetch_add(byte_count, Ordering::Relaxed);
            (pool.on_resize)(byte_count.cast_signed());
        }
        BufferReservation { buffers: self.clone(), byte_count }
    }
}

impl Drop for BufferReservation {
    fn drop(&mut self) {
        if let Some(pool) = &self.buffers.pool {
            self.buffers.buffered_bytes.fetch_sub(self.byte_count, Ordering::Relaxed);
            pool.buffered_bytes.fetch_sub(self.byte_count, Ordering::Relaxed);
            (pool.on_resize)(-self.byte_count.cast_signed());
        }
    }
}
