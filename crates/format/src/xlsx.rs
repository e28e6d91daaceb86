//! Excel workbooks. Text is always a text cell, never a formula.

use std::io::Write;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, Schema, TimeUnit,
};
use chrono::{DateTime, Datelike};
use rust_xlsxwriter::{Format, Workbook, Worksheet};

use crate::{Batches, ColumnFormatter};
use crate::{Error, Result};

const MAX_ROWS: u32 = 1_048_576;
const MAX_COLUMNS: usize = 16_384;
/// In UTF-16 units.
const MAX_STRING_LENGTH: usize = 32_767;
/// Excel shows and edits only this many digits of a number.
const MAX_SIGNIFICANT_DIGITS: usize = 15;

/// Writes a workbook with one sheet.
pub fn write_xlsx(schema: &Schema, batches: Batches, writer: &mut (dyn Write + Send)) -> Result<()> {
    let mut workbook = XlsxWorkbook::default();
    workbook.add_sheet(schema, batches)?;
    workbook.write_to(writer)
}

/// A workbook with one sheet for each result. Rows are buffered in temporary files.
#[derive(Default)]
pub struct XlsxWorkbook(Workbook);

impl XlsxWorkbook {
    /// Appends a sheet with a header row and the rows of `batches`. After an error, the sheet is incomplete.
    pub fn add_sheet(&mut self, schema: &Schema, batches: Batches) -> Result<()> {
        write_sheet(self.0.add_worksheet_with_constant_memory()?, schema, batches)
    }

    /// Writes the file.
    pub fn write_to(&mut self, writer: &mut (dyn Write + Send)) -> Result<()> {
        Ok(self.0.save_to_writer(writer)?)
    }
}

fn write_sheet(sheet: &mut Worksheet, schema: &Schema, batches: Batches) -> Result<()> {
    if schema.fields().len() > MAX_COLUMNS {
        return Err(Error::ExcelLimit(format!("an Excel sheet holds at most {MAX_COLUMNS} columns")));
    }
    write_header(sheet, schema)?;
    let mut sheet_row = 0;
    for batch in batches {
        let batch = batch?;
        let kinds = batch.columns().iter().map(CellType::from_array).collect::<Result<Vec<_>>>()?;
        let mut columns = ColumnFormatter::from_batch(&batch)?;
        for row in 0..batch.num_rows() {
            sheet_row += 1;
            if sheet_row == MAX_ROWS {
                return Err(Error::ExcelLimit(format!("an Excel sheet holds at most {} rows", MAX_ROWS - 1)));
            }
            for (column, (kind, formatter)) in (0..).zip(kinds.iter().zip(&mut columns)) {
                let Some(text) = formatter.format_value(row)? else { continue };
                if text.len() > MAX_STRING_LENGTH && text.encode_utf16().count() > MAX_STRING_LENGTH {
                    let name = schema.field(column.into()).name();
                    return Err(Error::ExcelLimit(format!(
                        "row {sheet_row}, column {name}: an Excel cell holds at most {MAX_STRING_LENGTH} characters"
                    )));
                }
                write_cell(sheet, (sheet_row, column), kind, row, text)?;
            }
        }
    }
    Ok(())
}

fn write_header(sheet: &mut Worksheet, schema: &Schema) -> Result<()> {
    let bold = Format::new().set_bold();
    for (column, field) in (0..).zip(schema.fields()) {
        // A time that is wider than its column shows as ####.
        let min_width = if field.data_type().is_numeric() { 14 } else { 24 };
        sheet.set_column_width(column, (field.name().len() + 2).clamp(min_width, 60) as f64)?;
        sheet.write_string_with_format(0, column, field.name(), &bold)?;
    }
    sheet.set_freeze_panes(1, 0)?;
    Ok(())
}

/// How a column's values become cells. A value that Excel's own type would alter is written as text.
enum CellType {
    Boolean(BooleanArray),
    Float,
    /// Integers and decimals.
    Exact,
    Time {
        microseconds: Int64Array,
        zone: Option<Tz>,
        format: Box<Format>,
    },
    /// Durations and intervals. `None` where Excel has no equivalent.
    Elapsed {
        days: Vec<Option<f64>>,
        format: Box<Format>,
    },
    Text,
}

impl CellType {
    fn from_array(array: &ArrayRef) -> Result<Self> {
        let time = |zone: Option<&std::sync::Arc<str>>, pattern: &str| -> Result<Self> {
            let times = cast(array, &DataType::Timestamp(TimeUnit::Microsecond, zone.cloned()))?;
            Ok(Self::Time {
                microseconds: cast(&times, &DataType::Int64)?.as_primitive().clone(),
                zone: zone.map(|name| name.parse()).transpose()?,
                format: Box::new(Format::new().set_num_format(pattern)),
            })
        };
        match array.data_type() {
            DataType::Boolean => Ok(Self::Boolean(array.as_boolean().clone())),
            DataType::Date32 | DataType::Date64 => time(None, "yyyy-mm-dd"),
            DataType::Timestamp(_, zone) => time(zone.as_ref(), "yyyy-mm-dd hh:mm:ss.000"),
            DataType::Duration(_) | DataType::Interval(_) => Ok(Self::Elapsed {
                days: to_elapsed_days(array)?,
                format: Box::new(Format::new().set_num_format("[h]:mm:ss.000")),
            }),
            other if other.is_floating() => Ok(Self::Float),
            other if other.is_numeric() => Ok(Self::Exact),
            _ => Ok(Self::Text),
        }
    }
}

fn write_cell(
    sheet: &mut Worksheet,
    (sheet_row, column): (u32, u16),
    kind: &CellType,
    row: usize,
    text: &str,
) -> Result<()> {
    let number = || text.parse().ok().filter(|number: &f64| number.is_finite());
    let digits = || text.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    match kind {
        CellType::Boolean(values) => sheet.write_boolean(sheet_row, column, values.value(row))?,
        CellType::Float if let Some(number) = number() => sheet.write_number(sheet_row, column, number)?,
        CellType::Exact if let Some(number) = number().filter(|_| digits() <= MAX_SIGNIFICANT_DIGITS) => {
            sheet.write_number(sheet_row, column, number)?
        }
        CellType::Time { microseconds, zone, format }
            if let Some(days) = to_serial_days(microseconds.value(row), *zone) =>
        {
            sheet.write_number_with_format(sheet_row, column, days, format)?
        }
        CellType::Elapsed { days, format } if let Some(days) = days[row] => {
            sheet.write_number_with_format(sheet_row, column, days, format)?
        }
        _ => sheet.write_string(sheet_row, column, text)?,
    };
    Ok(())
}

/// Excel's times have no zone, and count days from 1899-12-30. Its calendar is wrong early in 1900 and ends in 9999.
fn to_serial_days(microseconds: i64, zone: Option<Tz>) -> Option<f64> {
    const EPOCH_DAY: f64 = 25_569.0;
    let instant = DateTime::from_timestamp_micros(microseconds)?;
    let local_time = zone.map_or(instant.naive_utc(), |zone| instant.with_timezone(&zone).naive_local());
    (1901..=9999)
        .contains(&local_time.year())
        .then(|| EPOCH_DAY + local_time.and_utc().timestamp_micros() as f64 / 86_400e6)
}

/// Excel counts elapsed time in days. It displays a negative time as `####`, and a month has no fixed length.
fn to_elapsed_days(array: &ArrayRef) -> Result<Vec<Option<f64>>> {
    let intervals = cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let to_days = |interval: IntervalMonthDayNano| {
        let days = f64::from(interval.days) + interval.nanoseconds as f64 / 86_400e9;
        (interval.months == 0 && days >= 0.0).then_some(days)
    };
    Ok(intervals.as_primitive::<IntervalMonthDayNanoType>().iter().map(|value| to_days(value?)).collect())
}
