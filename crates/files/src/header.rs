//! Finds the header of a grid, below any title, and checks that the rows fit it.

use std::collections::HashSet;

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::grid::{Grid, Row};
use crate::number::is_number;
use crate::options::ReadOptions;
use crate::table::FileNotice;

const SAMPLE_ROW_COUNT: usize = 200;
/// Of a title that is no narrower than the rows of its table.
const MAX_TITLE_ROW_COUNT: usize = 5;
const TOTAL_LABELS: [&str; 4] = ["Total", "Totals", "Grand total", "Sum"];

/// Where the columns and the data rows of a grid are.
pub(crate) struct Layout {
    /// The unique name of each column, and its index in a row.
    pub columns: Vec<(String, usize)>,
    pub first_data_index: usize,
    pub notices: Vec<FileNotice>,
}

pub(crate) fn find_layout(grid: &Grid, options: &ReadOptions) -> Result<Layout> {
    let sample = grid.iter_rows().take(SAMPLE_ROW_COUNT).collect_vec();
    if sample.is_empty() {
        return Err(Error::from_data(&grid.source, "there is no header and there are no rows"));
    }
    let has_header = options.header.unwrap_or(true);
    let title_count = if has_header && options.skip_rows.is_none() { count_title_rows(&sample)? } else { 0 };
    let (first_row, first_data_index) = (sample[title_count], title_count + usize::from(has_header));
    let mut used_indexes = Vec::new();
    for row in grid.iter_rows().skip(title_count) {
        if grid.delimiter.is_some() {
            check_field_count(row, first_row)?;
        }
        used_indexes.resize(used_indexes.len().max(row.cell_count()), false);
        row.iter_filled_cells().for_each(|(index, _)| used_indexes[index] = true);
    }
    if !has_header {
        used_indexes.fill(true);
    }
    let mut used_names = HashSet::new();
    let name_column = |index: usize| {
        let written_name = match has_header {
            true => first_row.get_cell(index).text.split_whitespace().join(" "),
            false => options.schema.get(index).map(|(name, _)| name.clone()).unwrap_or_default(),
        };
        let base_name = if written_name.is_empty() { format!("_c{index}") } else { written_name };
        let mut name = base_name.clone();
        let mut suffix = 0;
        while !used_names.insert(name.to_lowercase()) {
            suffix += 1;
            name = format!("{base_name}_{suffix}");
        }
        (name, index)
    };
    let columns = used_indexes.into_iter().positions(|is_used| is_used).map(name_column).collect();
    let title_notice = (title_count > 0).then(|| FileNotice {
        message: format!("{} is the header, and the text above it was skipped", first_row.format_location()),
        hint: format!(
            "read_files takes skip_rows => n, the number of {}s above the header",
            grid.get_row_noun()
        ),
    });
    let is_header_numeric =
        options.header.is_none() && count_numbers(&first_row) * 2 >= count_filled(&first_row);
    let header_notice = is_header_numeric.then(|| FileNotice {
        message: format!("{} has numbers, and was read as the header", first_row.format_location()),
        hint: "read_files takes header => false".to_owned(),
    });
    let total_notice = grid.iter_rows().skip(first_data_index).next_back().and_then(report_total_row);
    Ok(Layout {
        columns,
        first_data_index,
        notices: [title_notice, header_notice, total_notice].into_iter().flatten().collect(),
    })
}

/// A row of totals is kept, since it may be data, but it would double a sum.
fn report_total_row(last_row: Row) -> Option<FileNotice> {
    let label = last_row.iter_filled_cells().next()?.1.text;
    TOTAL_LABELS.iter().any(|known| label.trim_end_matches(':').eq_ignore_ascii_case(known)).then(|| {
        FileNotice {
            message: format!("{} begins with '{label}', and was read as data", last_row.format_location()),
            hint: "if it is a row of totals, exclude it with WHERE".to_owned(),
        }
    })
}

fn count_filled(row: &Row) -> usize {
    row.iter_filled_cells().count()
}

fn count_numbers(row: &Row) -> usize {
    row.iter_filled_cells().filter(|(_, cell)| is_number(cell.text)).count()
}

fn count_title_rows(sample: &[Row]) -> Result<usize> {
    // One row that is longer than the header is malformed, not a table below a title.
    if matches!(sample, [header, _] if count_filled(header) > 1) {
        return Ok(0);
    }
    let title_count = match find_first_full_row(sample) {
        0 => find_header_below_lone_cells(sample).or_else(|| find_header_after_gap(sample)).unwrap_or(0),
        index => index,
    };
    let header = sample[title_count];
    if title_count > 0 && count_numbers(&header) > 0 {
        let message = "cannot tell whether this is the header: it has a number, and there is text above it";
        return Err(Error::from_data(header.format_location(), message).with_hint(format!(
            "use read_files with skip_rows => {} if it is, and otherwise with skip_rows => 0 or another delimiter",
            header.number() - 1
        )));
    }
    Ok(title_count)
}

/// Finds the first row that has a value in the table's last column and in most others.
fn find_first_full_row(sample: &[Row]) -> usize {
    // The median ignores both a title and an occasional remark beside the table.
    let get_median =
        |measure: fn(&Row) -> usize| sample.iter().map(measure).sorted().nth(sample.len() / 2).unwrap_or(0);
    let (width, filled_count) = (get_median(|row| row.get_width()), get_median(count_filled));
    let is_full = |row: &Row| {
        // Tools such as pandas leave the name of the first column empty.
        let name_count =
            count_filled(row) + usize::from(row.get_cell(0).text.is_empty() && width == filled_count);
        row.get_width() >= width && name_count * 3 > filled_count * 2
    };
    sample.iter().position(is_full).unwrap_or(0)
}

/// Finds the header of a table whose rows are as sparse as its title.
fn find_header_below_lone_cells(sample: &[Row]) -> Option<usize> {
    let index = sample.iter().take(MAX_TITLE_ROW_COUNT + 1).position(|row| count_filled(row) > 1)?;
    let header = &sample[index];
    // Two cells further down are more likely a value with a remark.
    let has_names = (index == 1 || count_filled(header) > 2) && count_numbers(header) == 0;
    (index > 0 && has_names && sample[0].get_width() == header.iter_filled_cells().next()?.0 + 1)
        .then_some(index)
}

/// Finds the header of a table that is as narrow as the text above it, and is set apart by an empty row.
fn find_header_after_gap(sample: &[Row]) -> Option<usize> {
    let is_after_gap = |index: usize| sample[index].number() > sample[index - 1].number() + 1;
    let index = (1..sample.len() - 1).take(MAX_TITLE_ROW_COUNT).find(|index| is_after_gap(*index))?;
    let (title, header, rows) = (&sample[..index], &sample[index], &sample[index + 1..]);
    let is_one_column_title = index == 1 && sample[..3].iter().all(|row| row.get_width() == 1);
    let has_numbers_only_below = |column_index| {
        let has_number = |row: &Row| is_number(row.get_cell(column_index).text);
        rows.iter().all(has_number) && !title.iter().any(has_number)
    };
    let is_header = is_one_column_title || index > 1 && (0..header.get_width()).any(has_numbers_only_below);
    (is_header && !is_after_gap(index + 1) && count_numbers(header) == 0).then_some(index)
}

/// A record may differ from the first only by empty fields at its end.
fn check_field_count(row: Row, first_row: Row) -> Result<()> {
    let (min_count, max_count) = (first_row.get_width(), first_row.cell_count());
    if row.cell_count() >= min_count && (row.cell_count() <= max_count || row.get_width() <= max_count) {
        return Ok(());
    }
    let location = format!("{}, column {}", row.format_location(), row.cell_count().min(max_count) + 1);
    let message = format!(
        "expected {min_count} fields as on line {}, and found {}",
        first_row.number(),
        row.cell_count()
    );
    Err(Error::from_data(location, message)
        .with_hint("quote a value that contains the delimiter, or use read_files with delimiter => ... or skip_rows => n"))
}
