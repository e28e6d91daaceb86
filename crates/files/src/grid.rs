//! The cells of a CSV file or a sheet as strings, before the header and the types are known.

use std::ops::Range;

use crate::error::{Result, check_cancellation};
use crate::limits::{check_byte_count, check_cell_count, check_column_count};
use crate::table::FileNotice;

/// The non-empty rows of one file. All cells share one buffer.
pub(crate) struct Grid {
    /// The file's path, and the name of the sheet.
    pub source: String,
    /// `None` for a sheet.
    pub delimiter: Option<u8>,
    pub notices: Vec<FileNotice>,
    text: String,
    cells: Vec<StoredCell>,
    rows: Vec<StoredRow>,
}

struct StoredCell {
    /// The offset in `text`, which the byte limit keeps within 32 bits.
    end: u32,
    is_number: bool,
}

struct StoredRow {
    number: usize,
    cells: Range<usize>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Cell<'a> {
    pub text: &'a str,
    /// Whether the file stores it as a number, so that `text` is in Rust's notation.
    pub is_number: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    grid: &'a Grid,
    stored: &'a StoredRow,
}

impl Grid {
    pub fn new(source: String, delimiter: Option<u8>) -> Self {
        Self {
            source,
            delimiter,
            notices: Vec::new(),
            text: String::new(),
            cells: Vec::new(),
            rows: Vec::new(),
        }
    }

    /// Returns the number of cells in the row that is being built.
    pub fn count_pending_cells(&self) -> usize {
        self.cells.len() - self.rows.last().map_or(0, |row| row.cells.end)
    }

    pub fn push_cell(&mut self, cell: Cell) -> Result<()> {
        check_byte_count(&self.source, (self.text.len() + cell.text.len()) as u64)?;
        self.text.push_str(cell.text);
        self.cells.push(StoredCell { end: self.text.len() as u32, is_number: cell.is_number });
        check_column_count(&self.source, self.count_pending_cells())
    }

    /// Ends the row with this line or row number. A row of empty cells is discarded.
    pub fn finish_row(&mut self, number: usize) -> Result<()> {
        let start = self.cells.len() - self.count_pending_cells();
        if self.get_cell_offset(start) == self.text.len() {
            self.cells.truncate(start);
        } else {
            self.rows.push(StoredRow { number, cells: start..self.cells.len() });
        }
        check_cancellation()?;
        check_cell_count(&self.source, self.cells.len())
    }

    pub fn cell_count(&self) -> usize {
        self.cells.len()
    }

    pub fn byte_count(&self) -> u64 {
        self.text.len() as u64
    }

    pub fn iter_rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> + DoubleEndedIterator {
        self.rows.iter().map(|stored| Row { grid: self, stored })
    }

    /// Returns what a row is called in messages.
    pub fn get_row_noun(&self) -> &'static str {
        if self.delimiter.is_some() { "line" } else { "row" }
    }

    pub fn format_location(&self, row_number: usize) -> String {
        format!("{}, {} {row_number}", self.source, self.get_row_noun())
    }

    fn get_cell_offset(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |previous| self.cells[previous].end as usize)
    }
}

impl<'a> Row<'a> {
    /// Returns the line or row number in the file, from 1.
    pub fn number(self) -> usize {
        self.stored.number
    }

    pub fn cell_count(self) -> usize {
        self.stored.cells.len()
    }

    /// Returns an empty cell past the end of the row.
    pub fn get_cell(self, column_index: usize) -> Cell<'a> {
        if column_index >= self.cell_count() {
            return Cell::default();
        }
        let index = self.stored.cells.start + column_index;
        let stored = &self.grid.cells[index];
        Cell {
            text: &self.grid.text[self.grid.get_cell_offset(index)..stored.end as usize],
            is_number: stored.is_number,
        }
    }

    /// Returns the index and the content of each non-empty cell.
    pub fn iter_filled_cells(self) -> impl DoubleEndedIterator<Item = (usize, Cell<'a>)> {
        (0..self.cell_count())
            .map(move |index| (index, self.get_cell(index)))
            .filter(|(_, cell)| !cell.text.is_empty())
    }

    /// Returns the number of cells up to the last non-empty one.
    pub fn get_width(self) -> usize {
        self.iter_filled_cells().next_back().map_or(0, |(index, _)| index + 1)
    }

    pub fn format_location(self) -> String {
        self.grid.format_location(self.number())
    }
}
