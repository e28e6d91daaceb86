//! Combines the grids of several files into one typed table.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use itertools::Itertools;

use crate::column::{Column, Segment};
use crate::error::{Error, Result, check_cancellation};
use crate::grid::Grid;
use crate::header::find_layout;
use crate::limits::{ByteCounter, check_cell_count, check_dimensions};
use crate::options::ReadOptions;
use crate::table::{FileTable, ROWS_PER_BATCH};

/// `source` names all `grids` in messages. A column that a grid lacks is NULL in its rows.
pub(crate) fn build_table(
    source: &str,
    grids: impl Iterator<Item = Result<Grid>>,
    options: &ReadOptions,
) -> Result<FileTable> {
    let (mut files, mut notices, mut counter, mut cell_count) =
        (Vec::new(), Vec::new(), ByteCounter::default(), 0);
    for grid in grids {
        let mut grid = grid?;
        cell_count += grid.cell_count();
        check_cell_count(source, cell_count)?;
        counter.add_bytes(source, grid.byte_count())?;
        let mut layout = find_layout(&grid, options)?;
        notices.extend(grid.notices.drain(..).chain(layout.notices.drain(..)));
        files.push((grid, layout));
    }
    let all_names = files.iter().flat_map(|(_, layout)| &layout.columns).map(|(name, _)| name.as_str());
    let names = all_names.unique_by(|name| name.to_lowercase()).collect_vec();
    let row_count = files.iter().map(|(grid, layout)| grid.iter_rows().len() - layout.first_data_index).sum();
    check_dimensions(source, row_count, names.len())?;
    options.check_declared_names(source, &names)?;

    let mut columns =
        names.iter().map(|name| Column { name: (*name).to_owned(), segments: Vec::new() }).collect_vec();
    for (grid, layout) in &files {
        let indexes: HashMap<_, _> =
            layout.columns.iter().map(|(name, index)| (name.to_lowercase(), *index)).collect();
        for column in &mut columns {
            let column_index = indexes.get(&column.name.to_lowercase()).copied();
            column.segments.push(Segment { grid, first_row_index: layout.first_data_index, column_index });
        }
    }
    let list_styles = |column: &Column| check_cancellation().map(|()| column.list_number_styles(options));
    let number_styles = columns.iter().map(list_styles).collect::<Result<Vec<_>>>()?;
    let proven_separators = number_styles.iter().filter_map(|styles| match styles[..] {
        [style] if style.has_separator => Some(style.decimal_separator),
        _ => None,
    });
    let file_separator = proven_separators.dedup().exactly_one().ok();
    let mut arrays = Vec::new();
    for (column, styles) in columns.iter().zip(&number_styles) {
        check_cancellation()?;
        let array = column.build_array(styles, file_separator, options)?;
        if array.data_type().is_string() && options.find_declared_type(&column.name).is_none() {
            notices.extend(column.report_stray_text());
        }
        arrays.push((&column.name, array, true));
    }
    let rows =
        RecordBatch::try_from_iter_with_nullable(arrays).map_err(|cause| Error::from_data(source, cause))?;
    let slice_rows = |start| rows.slice(start, ROWS_PER_BATCH.min(row_count - start));
    Ok(FileTable {
        schema: rows.schema(),
        batches: (0..row_count).step_by(ROWS_PER_BATCH).map(slice_rows).collect(),
        notices,
    })
}
