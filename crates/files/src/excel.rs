//! Reads one sheet of a workbook into a grid.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use calamine::{Data, ExcelDateTime, Reader, SheetType, SheetVisible, Sheets, open_workbook};
use cdfsql_common::equals_ignore_case;
use chrono::NaiveTime;
use itertools::Itertools;

use crate::error::{Error, ErrorKind, Result, check_cancellation};
use crate::grid::{Cell, Grid};
use crate::limits::{ByteCounter, check_byte_count};
use crate::options::ReadOptions;
use crate::table::FileNotice;

type Workbook = Sheets<BufReader<File>>;

/// Reads the sheet that `options` names, or else the first visible sheet that has a value.
pub(crate) fn read_grid(path: &Path, options: &ReadOptions, counter: &mut ByteCounter) -> Result<Grid> {
    let mut workbook = open_checked_workbook(path, counter)?;
    let names = workbook.sheet_names();
    if let Some(sheet) = &options.sheet {
        let by_number = || names.get(sheet.parse::<usize>().ok()?.checked_sub(1)?);
        let name = names.iter().find(|name| equals_ignore_case(name, sheet)).or_else(by_number).ok_or_else(
            || {
                Error::new(ErrorKind::InvalidOption, format!("{} has no sheet {sheet}", path.display()))
                    .with_hint(format!("its sheets are {}", names.join(", ")))
            },
        )?;
        return read_sheet(&mut workbook, path, name, options);
    }
    let visible_names = (workbook.sheets_metadata().iter())
        .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible)
        .map(|sheet| sheet.name.clone())
        .collect_vec();
    for (index, name) in visible_names.iter().enumerate() {
        let mut grid = read_sheet(&mut workbook, path, name, options)?;
        if grid.cell_count() == 0 {
            continue;
        }
        if let later_names @ [_, ..] = &visible_names[index + 1..] {
            grid.notices.push(FileNotice {
                message: format!(
                    "{}: read the sheet {name}, and not {}",
                    path.display(),
                    later_names.join(", ")
                ),
                hint: "read_files takes sheet => 'name'".to_owned(),
            });
        }
        return Ok(grid);
    }
    Ok(Grid::new(path.display().to_string(), None))
}

fn build_workbook_error(path: &Path, cause: impl Display) -> Error {
    Error::from_data(path.display(), format!("not a readable Excel workbook: {cause}"))
        .with_hint("save it as .xlsx without a password, or name its real format with format => ...")
}

fn open_checked_workbook(path: &Path, counter: &mut ByteCounter) -> Result<Workbook> {
    let file = File::open(path).map_err(|cause| Error::from_io(path, cause))?;
    let Ok(mut archive) = zip::ZipArchive::new(BufReader::new(file)) else {
        return open_workbook(path).map(Sheets::Xls).map_err(|cause| build_workbook_error(path, cause));
    };
    check_byte_count(
        path.display(),
        archive.decompressed_size().unwrap_or(0).try_into().unwrap_or(u64::MAX),
    )?;
    // An archive can understate its size, so measure it too.
    let mut buffer = vec![0; 1 << 16];
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(|cause| build_workbook_error(path, cause))?;
        while let byte_count @ 1.. =
            entry.read(&mut buffer).map_err(|cause| build_workbook_error(path, cause))?
        {
            counter.add_bytes(path.display(), byte_count as u64)?;
            check_cancellation()?;
        }
    }
    open_workbook(path).map(Sheets::Xlsx).map_err(|cause| build_workbook_error(path, cause))
}

fn read_sheet(workbook: &mut Workbook, path: &Path, name: &str, options: &ReadOptions) -> Result<Grid> {
    let grid = Grid::new(format!("{}, sheet {name}", path.display()), None);
    let mut builder = SheetBuilder { grid, row_index: 0, first_row_index: options.skip_rows.unwrap_or(0) };
    if let Sheets::Xlsx(workbook) = workbook {
        // A range is dense, so one distant cell would allocate gigabytes.
        let mut cells =
            workbook.worksheet_cells_reader(name).map_err(|cause| build_workbook_error(path, cause))?;
        while let Some(cell) = cells
            .next_cell()
            .map_err(|cause| Error::from_data(builder.grid.format_location(builder.row_index + 1), cause))?
        {
            let (row_index, column_index) = cell.get_position();
            builder.add_cell(row_index as usize, column_index as usize, &cell.get_value().clone().into())?;
        }
    } else {
        let range = workbook.worksheet_range(name).map_err(|cause| build_workbook_error(path, cause))?;
        let (first_row, first_column) = range.start().unwrap_or_default();
        for (row_index, column_index, value) in range.used_cells() {
            builder.add_cell(first_row as usize + row_index, first_column as usize + column_index, value)?;
        }
    }
    builder.grid.finish_row(builder.row_index + 1)?;
    Ok(builder.grid)
}

struct SheetBuilder {
    grid: Grid,
    row_index: usize,
    first_row_index: usize,
}

impl SheetBuilder {
    fn add_cell(&mut self, row_index: usize, column_index: usize, value: &Data) -> Result<()> {
        let text = match value {
            Data::DateTime(value) => format_datetime(value),
            other => other.to_string(),
        };
        if text.trim().is_empty() || row_index < self.first_row_index {
            return Ok(());
        }
        if (row_index, column_index) < (self.row_index, self.grid.count_pending_cells()) {
            let location =
                format!("{}, column {}", self.grid.format_location(row_index + 1), column_index + 1);
            return Err(Error::from_data(location, "the cell is out of order"));
        }
        if row_index > self.row_index {
            self.grid.finish_row(self.row_index + 1)?;
            self.row_index = row_index;
        }
        while self.grid.count_pending_cells() < column_index {
            self.grid.push_cell(Cell::default())?;
        }
        self.grid
            .push_cell(Cell { text: text.trim(), is_number: matches!(value, Data::Int(_) | Data::Float(_)) })
    }
}

/// Formats a date or timestamp in ISO 8601, and a time of day or a duration as `hh:mm:ss`.
fn format_datetime(value: &ExcelDateTime) -> String {
    let is_duration = value.is_duration() || (0.0..1.0).contains(&value.as_f64());
    match (value.as_duration().filter(|_| is_duration), value.as_datetime()) {
        (Some(duration), _) => {
            let sign = if value.as_f64() < 0.0 { "-" } else { "" };
            let (seconds, milliseconds) = (duration.num_seconds().abs(), duration.subsec_millis().abs());
            let fraction = if milliseconds > 0 { format!(".{milliseconds:03}") } else { String::new() };
            format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        (None, Some(datetime)) if datetime.time() == NaiveTime::MIN => datetime.date().to_string(),
        (None, Some(datetime)) => datetime.to_string(),
        (None, None) => value.as_f64().to_string(),
    }
}
