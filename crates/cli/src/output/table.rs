//! Human-readable tables.
//!
//! Column widths are computed from the first rows so that the rest can stream; a later, wider value shifts
//! its line and is never truncated. If the table is wider than the terminal, long strings are wrapped or,
//! if that is insufficient, each row is printed as a vertical record.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use cdfsql_format::{Batches, ColumnFormatter, Result};
use comfy_table::{CellAlignment, ContentArrangement, ContentLineStyle, LineStyle, Table, TableStyle};
use nu_ansi_term::Style;
use unicode_width::UnicodeWidthStr;

use super::destination::Sink;
use crate::terminal;

const MEASURED_ROWS: usize = 1000;
/// One very long value should not pad every other row to its length.
const MAX_PADDED_WIDTH: usize = 120;
/// Text that is wrapped more tightly is harder to read than a record.
const MIN_WRAP_WIDTH: usize = 24;
const NULL: &str = "NULL";
const COLUMN_SEPARATOR: &str = " │ ";

type Row = Vec<Option<String>>;

pub fn write_table(schema: &Schema, batches: Batches, sink: &mut Sink) -> Result<()> {
    let mut first = Vec::new();
    while first.len() < MEASURED_ROWS
        && let Some(batch) = batches.next()
    {
        first.extend(format_rows(&batch?)?);
    }
    let mut layout = Layout::from_rows(schema, &first, sink.is_terminal());
    if let Some(terminal_width) = terminal::get_size().map(|(width, _)| width).filter(|_| sink.is_terminal())
        && layout.columns.len() > 1
        && !first.is_empty()
        && layout.compute_line_width(usize::MAX) > terminal_width
    {
        if first.len() < MEASURED_ROWS && layout.compute_line_width(MIN_WRAP_WIDTH) <= terminal_width {
            return Ok(sink.write_all(layout.render_wrapped(&first, terminal_width).as_bytes())?);
        }
        layout.record_count = Some(0);
    }
    sink.write_all((layout.render_header() + &layout.render_rows(&first)).as_bytes())?;
    for batch in batches {
        sink.write_all(layout.render_rows(&format_rows(&batch?)?).as_bytes())?;
    }
    Ok(())
}

fn format_rows(batch: &RecordBatch) -> Result<Vec<Row>> {
    let mut columns = ColumnFormatter::from_batch(batch)?;
    let cell = |formatter: &mut ColumnFormatter, row| {
        Ok(formatter.format_value(row)?.map(|text| terminal::escape_text(text).into_owned()))
    };
    (0..batch.num_rows())
        .map(|row| columns.iter_mut().map(|formatter| cell(formatter, row)).collect())
        .collect()
}

struct Column {
    name: String,
    width: usize,
    is_number: bool,
}

struct Layout {
    columns: Vec<Column>,
    /// In record layout, the number of records printed so far.
    record_count: Option<usize>,
    header_style: Style,
    dimmed_style: Style,
}

impl Layout {
    fn from_rows(schema: &Schema, rows: &[Row], is_terminal: bool) -> Self {
        let columns: Vec<_> = (schema.fields().iter().enumerate())
            .map(|(index, field)| {
                let name = terminal::escape_text(field.name()).into_owned();
                let widths = rows.iter().map(|row| row[index].as_deref().unwrap_or(NULL).width());
                let width = widths.fold(name.width(), usize::max).min(MAX_PADDED_WIDTH);
                Column { name, width, is_number: field.data_type().is_numeric() }
            })
            .collect();
        let has_colour = is_terminal && terminal::has_colour(&std::io::stdout());
        let styled = |style| if has_colour { style } else { Style::new() };
        Self {
            columns,
            record_count: None,
            header_style: styled(Style::new().bold()),
            dimmed_style: styled(Style::new().dimmed()),
        }
    }

    /// Returns the line width with each column limited to `max_width`.
    fn compute_line_width(&self, max_width: usize) -> usize {
        let padded = self.columns.iter().map(|column| column.width.min(max_width) + COLUMN_SEPARATOR.width());
        padded.sum::<usize>().saturating_sub(COLUMN_SEPARATOR.width())
    }

    fn render_wrapped(&self, rows: &[Row], terminal_width: usize) -> String {
        let separators = ContentLineStyle::none().junction('│');
        let style = TableStyle::new()
            .header_lines(separators)
            .content_lines(separators)
            .header_separator(LineStyle::none().fill('─').junction('┼'));
        let mut table = Table::new();
        table
            .load_style(style)
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(terminal_width.try_into().unwrap_or(u16::MAX))
            .set_header(self.columns.iter().map(|column| &column.name))
            .add_rows(rows.iter().map(|row| row.iter().map(|cell| cell.as_deref().unwrap_or(NULL))));
        for (table_column, column) in table.column_iter_mut().zip(&self.columns) {
            table_column.set_padding((u16::from(table_column.index > 0), 1));
            if column.is_number {
                table_column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.trim_fmt() + "\n"
    }

    fn render_header(&self) -> String {
        if self.record_count.is_some() {
            return String::new();
        }
        let mut text = String::new();
        self.push_line(
            &mut text,
            self.columns.iter().map(|column| (column.name.as_str(), self.header_style)),
        );
        let rules: Vec<_> = self.columns.iter().map(|column| "─".repeat(column.width)).collect();
        format!("{text}{}\n", self.dimmed_style.paint(rules.join("─┼─")))
    }

    fn render_rows(&mut self, rows: &[Row]) -> String {
        let mut text = String::new();
        for row in rows {
            self.record_count = self.record_count.map(|count| count + 1);
            let cells = row
                .iter()
                .map(|cell| cell.as_deref().map_or((NULL, self.dimmed_style), |v| (v, Style::new())));
            match self.record_count {
                Some(number) => self.push_record(&mut text, number, cells),
                None => self.push_line(&mut text, cells),
            }
        }
        text
    }

    fn push_line<'a>(&self, text: &mut String, cells: impl Iterator<Item = (&'a str, Style)>) {
        let rule = self.dimmed_style.paint(COLUMN_SEPARATOR).to_string();
        for (index, (column, (value, style))) in self.columns.iter().zip(cells).enumerate() {
            let padding = " ".repeat(column.width.saturating_sub(value.width()));
            let value = style.paint(value).to_string();
            let is_last = index + 1 == self.columns.len();
            match (column.is_number, is_last) {
                (true, _) => text.extend([padding, value]),
                (false, false) => text.extend([value, padding]),
                (false, true) => text.push_str(&value),
            }
            text.push_str(if is_last { "" } else { &rule });
        }
        text.push('\n');
    }

    fn push_record<'a>(
        &self,
        text: &mut String,
        number: usize,
        cells: impl Iterator<Item = (&'a str, Style)>,
    ) {
        let max_width = self.columns.iter().map(|column| column.name.width()).max().unwrap_or(0);
        text.push_str(&format!(
            "{}\n",
            self.dimmed_style.paint(format!("{:─<1$}", format!("─ row {number} "), max_width + 20))
        ));
        for (column, (value, style)) in self.columns.iter().zip(cells) {
            let (name, padding) =
                (self.header_style.paint(&column.name), " ".repeat(max_width - column.name.width()));
            text.push_str(&format!(
                "{name}{padding}{}{}\n",
                self.dimmed_style.paint(COLUMN_SEPARATOR),
                style.paint(value)
            ));
        }
    }
}
