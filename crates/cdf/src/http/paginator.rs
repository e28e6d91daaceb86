//! Cursor pagination, with a check that it terminates.

use crate::{Error, ErrorKind, Result};

/// The maximum number of consecutive empty pages with an unchanged cursor.
const MAX_IDLE_PAGES: usize = 50;

/// One page of a paginated response.
pub(crate) trait CursorPage {
    /// `None` on the last page.
    fn next_cursor(&self) -> Option<&str>;
    fn row_count(&self) -> usize;
}

/// The position in a paginated response. The default is before the first page.
#[derive(Clone, Debug, Default)]
pub(crate) struct Paginator {
    cursor: Option<String>,
    is_finished: bool,
    idle_page_count: usize,
}

impl Paginator {
    pub fn from_cursor(cursor: Option<String>) -> Self {
        Self { cursor, ..Self::default() }
    }

    /// Calls `fetch_page` with the current cursor and advances. Returns `None` after the last page.
    pub async fn fetch_next_page<P: CursorPage, F: Future<Output = Result<P>>>(
        &mut self,
        fetch_page: impl FnOnce(Option<&str>) -> F,
    ) -> Result<Option<P>> {
        if self.is_finished {
            return Ok(None);
        }
        let page = fetch_page(self.cursor.as_deref()).await?;
        self.advance_cursor(page.next_cursor(), page.row_count())?;
        Ok(Some(page))
    }

    /// Moves past a page of `row_count` rows. Fails if CDF repeats a cursor, which would never terminate.
    pub fn advance_cursor(&mut self, next_cursor: Option<&str>, row_count: usize) -> Result<()> {
        if next_cursor.is_none() || next_cursor != self.cursor.as_deref() {
            let cursor = next_cursor.map(str::to_owned);
            *self = Self { is_finished: cursor.is_none(), cursor, idle_page_count: 0 };
            return Ok(());
        }
        self.idle_page_count += 1;
        if row_count == 0 && self.idle_page_count < MAX_IDLE_PAGES {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Unavailable, "CDF keeps returning the same page")
            .with_hint("try again later"))
    }
}
