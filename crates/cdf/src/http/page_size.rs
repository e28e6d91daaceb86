//! Adapts the number of rows in a page to their width, and to CDF's timeouts.

use std::sync::Arc;

use parking_lot::Mutex;

/// Pages of wide rows are kept near this size, which bounds memory whatever the table.
const TARGET_PAGE_BYTES: usize = 8 << 20;
/// The page size while there is no memory to read ahead.
pub(crate) const LOW_MEMORY_PAGE_ROWS: usize = 1_000;
/// After this many successful pages, a page size that timed out is tried again.
const PAGES_BEFORE_GROWTH: usize = 3;

/// The page size of one read. Clones share it.
#[derive(Clone)]
pub(crate) struct PageSize {
    max_rows: usize,
    state: Arc<Mutex<PageSizeState>>,
}

struct PageSizeState {
    /// The row count that yields a page of `TARGET_PAGE_BYTES`.
    rows_within_size_target: usize,
    /// The row count that CDF is estimated to return without a timeout.
    rows_within_timeout: usize,
    success_count: usize,
}

impl PageSize {
    /// `estimated_row_bytes` is used until a page has been received.
    pub fn new(max_rows: usize, estimated_row_bytes: usize) -> Self {
        let state = PageSizeState {
            rows_within_size_target: TARGET_PAGE_BYTES / estimated_row_bytes,
            rows_within_timeout: max_rows,
            success_count: 0,
        };
        Self { max_rows, state: Arc::new(Mutex::new(state)) }
    }

    pub fn get_row_limit(&self) -> usize {
        let state = self.state.lock();
        state.rows_within_size_target.min(state.rows_within_timeout).clamp(1, self.max_rows)
    }

    /// Returns the `limit` of a request for up to `row_count` rows, as a function of its number of overloads.
    pub fn create_shrinking_limit(&self, row_count: usize) -> impl FnMut(u32) -> usize + Send + use<> {
        let state = Arc::clone(&self.state);
        let (mut limit, mut handled_overloads) = (row_count.clamp(1, self.get_row_limit()), 0);
        move |overload_count| {
            if overload_count > handled_overloads {
                // Divide by 2, then by 4 and so on, because each timeout is expensive.
                limit = limit.checked_shr(overload_count).unwrap_or(0).max(1);
                handled_overloads = overload_count;
                let mut state = state.lock();
                (state.rows_within_timeout, state.success_count) = (limit, 0);
            }
            limit
        }
    }

    pub fn record_success(&self, row_count: usize, byte_count: usize) {
        let mut state = self.state.lock();
        // In a short response the cursor dominates the size.
        if row_count > 0 && byte_count > TARGET_PAGE_BYTES / 64 {
            state.rows_within_size_target = TARGET_PAGE_BYTES / byte_count.div_ceil(row_count);
        }
        state.success_count += 1;
        if state.success_count >= PAGES_BEFORE_GROWTH {
            state.rows_within_timeout = (state.rows_within_timeout * 2).min(self.max_rows);
        }
    }
}
