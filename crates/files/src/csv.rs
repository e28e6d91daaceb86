//! Splits delimited text into a grid.

use std::path::Path;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::grid::{Cell, Grid};
use crate::options::ReadOptions;
use crate::paths::read_text;

/// In ascending priority for a tie: commas are the most likely to be part of values.
const DELIMITERS: [u8; 4] = *b",|;\t";
const SAMPLE_RECORD_COUNT: usize = 200;
const MAX_SAMPLE_BYTES: usize = 1 << 20;
/// Text contains no NUL, so this delimiter gives one column.
const NO_DELIMITER: u8 = 0;

pub(crate) fn read_grid(path: &Path, options: &ReadOptions) -> Result<Grid> {
    let text = read_text(path)?;
    // Excel's declaration of the delimiter, such as `sep=;`.
    let declared_delimiter = match text.as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => Some(*delimiter),
        _ => None,
    };
    let skipped_count = options.skip_rows.unwrap_or(0).max(declared_delimiter.is_some().into());
    let start = skipped_count
        .checked_sub(1)
        .map_or(0, |index| iter_line_ends(&text).nth(index).unwrap_or(text.len()));
    let text = &text[start..];
    let delimiter = options.delimiter.or(declared_delimiter).unwrap_or_else(|| infer_delimiter(text));
    let mut grid = Grid::new(path.display().to_string(), Some(delimiter));
    let mut reader = FieldReader::new(text, delimiter, skipped_count.saturating_add(1));
    while let Some(field) = reader.read_field() {
        if !field.is_well_formed {
            let location =
                format!("{}, column {}", grid.format_location(field.line), grid.count_pending_cells() + 1);
            return Err(Error::from_data(location, "a quoted field does not end with a closing quote")
                .with_hint("write a quote within a quoted field as two quotes"));
        }
        grid.push_cell(Cell { text: &field.text, is_number: false })?;
        if let Some(line) = field.finished_record_line {
            grid.finish_row(line)?;
        }
    }
    Ok(grid)
}

/// Returns the offset after each LF, CRLF or CR.
fn iter_line_ends(text: &str) -> impl Iterator<Item = usize> {
    let bytes = text.as_bytes();
    (1..=bytes.len()).filter(move |end| match bytes[end - 1] {
        b'\r' => bytes.get(*end) != Some(&b'\n'),
        byte => byte == b'\n',
    })
}

/// Returns the delimiter that splits the most records into one same number of fields.
fn infer_delimiter(text: &str) -> u8 {
    let text = &text[..text.floor_char_boundary(MAX_SAMPLE_BYTES)];
    let score_delimiter = |delimiter| {
        let field_counts = count_sample_fields(text, delimiter);
        let frequencies = field_counts.iter().filter(|count| **count > 1).counts();
        let (field_count, frequency) =
            frequencies.into_iter().max_by_key(|(count, frequency)| (*frequency, **count))?;
        let start = field_counts.iter().position(|count| count == field_count)?;
        // Otherwise the character occurs only in some values of a single column.
        let is_delimiter = field_counts[0] > 1 && frequency * 2 >= field_counts.len()
            || frequency >= 2 && frequency * 2 > field_counts.len() - start;
        is_delimiter.then_some((frequency, delimiter))
    };
    let best = DELIMITERS.into_iter().filter_map(score_delimiter).max_by_key(|(frequency, _)| *frequency);
    let find_header_delimiter = || {
        let count_header_fields = |delimiter: &u8| count_sample_fields(text, *delimiter).first().copied();
        DELIMITERS
            .into_iter()
            .max_by_key(count_header_fields)
            .filter(|best| count_header_fields(best) > Some(1))
    };
    best.map(|(_, delimiter)| delimiter).or_else(find_header_delimiter).unwrap_or(NO_DELIMITER)
}

fn count_sample_fields(text: &str, delimiter: u8) -> Vec<usize> {
    let mut reader = FieldReader::new(text, delimiter, 1);
    let (mut field_counts, mut field_count, mut has_value) = (Vec::new(), 0, false);
    while field_counts.len() < SAMPLE_RECORD_COUNT
        && let Some(field) = reader.read_field()
    {
        field_count += 1;
        has_value |= !field.text.is_empty();
        if field.finished_record_line.is_some() {
            field_counts.extend(has_value.then_some(field_count));
            (field_count, has_value) = (0, false);
        }
    }
    field_counts
}

struct Field<'a> {
    /// Trimmed, unless it was quoted.
    text: std::borrow::Cow<'a, str>,
    line: usize,
    /// For the last field of a record, the line on which the record began.
    finished_record_line: Option<usize>,
    is_well_formed: bool,
}

/// Reads field by field, because the record reader of the `csv` crate accepts an unclosed quote, and then
/// returns the rest of the file as one value.
struct FieldReader<'a> {
    reader: Reader,
    delimiter: u8,
    text: &'a str,
    offset: usize,
    line: usize,
    /// `None` between records.
    record_line: Option<usize>,
    buffer: Vec<u8>,
}

impl<'a> FieldReader<'a> {
    fn new(text: &'a str, delimiter: u8, line: usize) -> Self {
        let reader = ReaderBuilder::new().delimiter(delimiter).build();
        Self { reader, delimiter, text, offset: 0, line, record_line: None, buffer: vec![0; 1024] }
    }

    fn advance_to(&mut self, end: usize) {
        // The LF of a CRLF whose CR ended the previous field.
        let is_counted =
            self.text[..self.offset].ends_with('\r') && self.text[self.offset..end].starts_with('\n');
        self.line += iter_line_ends(&self.text[self.offset..end]).count() - usize::from(is_counted);
        self.offset = end;
    }

    fn read_field(&mut self) -> Option<Field<'_>> {
        let is_padding = |byte: &u8| match byte {
            b'\r' | b'\n' => self.record_line.is_none(),
            _ => *byte == b' ' && self.delimiter != b' ',
        };
        let start = self.offset + self.text[self.offset..].bytes().take_while(is_padding).count();
        self.advance_to(start);
        let (line, mut end, mut length) = (self.line, start, 0);
        let is_record_end = loop {
            let (result, read_count, written_count) =
                self.reader.read_field(&self.text.as_bytes()[end..], &mut self.buffer[length..]);
            (end, length) = (end + read_count, length + written_count);
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => self.buffer.resize(self.buffer.len() * 2, 0),
                ReadFieldResult::Field { record_end } => break record_end,
                ReadFieldResult::End => return None,
            }
        };
        self.advance_to(end);
        let record_line = self.record_line.take().unwrap_or(line);
        self.record_line = (!is_record_end).then_some(record_line);
        let raw_text = self.text[start..end - usize::from(!is_record_end)].trim_end();
        let (text, is_well_formed) = match raw_text.strip_prefix('"') {
            None => (raw_text.trim_start().into(), true),
            Some(rest) => {
                let content = rest.strip_suffix('"');
                let is_well_formed =
                    content.is_some_and(|content| !content.split("\"\"").any(|part| part.contains('"')));
                // The reader also copies any spaces after the closing quote.
                let length =
                    content.map_or(0, |content| content.len() - content.matches("\"\"").count()).min(length);
                (String::from_utf8_lossy(&self.buffer[..length]), is_well_formed)
            }
        };
        Some(Field { text, line, finished_record_line: is_record_end.then_some(record_line), is_well_formed })
    }
}
