//! Infers the type of a column of strings from all its values, and converts them.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, Date32Array, StringArray, StringBuilder, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{MappedLocalTime, TimeZone};

use crate::datetime::{DateStyle, ParsedDateTime, parse_datetime};
use crate::error::{Error, ErrorKind, Result};
use crate::grid::{Cell, Grid, Row};
use crate::number::{DECIMAL_SEPARATORS, Number, is_number, parse_number};
use crate::options::{DateOrder, ReadOptions};
use crate::table::FileNotice;

/// These are NULL in a column of any type but strings.
const NULL_MARKERS: [&str; 6] = ["NA", "N/A", "#N/A", "NULL", "None", "-"];
/// A column with more values that are not numbers is taken to be text by design.
const MAX_STRAY_VALUE_COUNT: usize = 3;
const MAX_QUOTED_CHARS: usize = 60;
/// A double holds every integer of this many digits.
const MAX_EXACT_DIGITS: usize = 15;

/// The cells of one column in all files.
pub(crate) struct Column<'a> {
    pub name: String,
    pub segments: Vec<Segment<'a>>,
}

/// The data rows of one file.
pub(crate) struct Segment<'a> {
    pub grid: &'a Grid,
    pub first_row_index: usize,
    /// `None` if the file lacks the column.
    pub column_index: Option<usize>,
}

/// One way to read all values of a column as numbers.
#[derive(Clone, Copy)]
pub(crate) struct NumberStyle {
    pub decimal_separator: char,
    is_integer: bool,
    /// Whether any value has a point or a comma.
    pub has_separator: bool,
}

fn is_null_marker(text: &str) -> bool {
    text.is_empty() || NULL_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(text))
}

fn parse_cell(cell: Cell, decimal_separator: char, buffer: &mut String) -> Option<Number> {
    parse_number(cell.text, if cell.is_number { '.' } else { decimal_separator }, buffer)
}

fn has_written_separator(cell: Cell) -> bool {
    !cell.is_number && cell.text.contains(DECIMAL_SEPARATORS)
}

impl<'a> Column<'a> {
    fn iter_cells(&self) -> impl Iterator<Item = (Row<'a>, Cell<'a>)> {
        self.segments.iter().flat_map(|&Segment { grid, first_row_index, column_index }| {
            let get_cell =
                move |row: Row<'a>| column_index.map(|index| row.get_cell(index)).unwrap_or_default();
            grid.iter_rows().skip(first_row_index).map(move |row| (row, get_cell(row)))
        })
    }

    /// Returns the trimmed cell of each row, or `None` for NULL.
    fn iter_nullable_values(&self) -> impl Iterator<Item = Option<(Row<'a>, Cell<'a>)>> {
        self.iter_cells().map(|(row, cell)| {
            let text = cell.text.trim();
            (!is_null_marker(text)).then_some((row, Cell { text, ..cell }))
        })
    }

    fn iter_values(&self) -> impl Iterator<Item = (Row<'a>, Cell<'a>)> {
        self.iter_nullable_values().flatten()
    }

    fn build_value_error(&self, (row, cell): (Row, Cell), problem: impl Display) -> Error {
        let text: String = cell.text.chars().take(MAX_QUOTED_CHARS).collect();
        Error::from_data(
            format!("{}, column {}", row.format_location(), self.name),
            format!("'{text}' {problem}"),
        )
    }

    /// Returns each decimal separator with which all values are numbers. An undeclared column has none if a
    /// value would lose digits or is a code.
    pub fn list_number_styles(&self, options: &ReadOptions) -> Vec<NumberStyle> {
        let declared_type = options.find_declared_type(&self.name);
        if declared_type.is_some_and(|data_type| !data_type.is_numeric()) {
            return Vec::new();
        }
        let mut buffer = String::new();
        let check_separator = |decimal_separator| {
            let mut style = NumberStyle { decimal_separator, is_integer: true, has_separator: false };
            let (mut has_long_integer, mut has_digit) = (false, false);
            for (_, cell) in self.iter_values() {
                let number = parse_cell(cell, decimal_separator, &mut buffer)?;
                let is_long_integer = number.is_integer && buffer.len() > MAX_EXACT_DIGITS;
                let is_overflow = is_long_integer && buffer.parse::<i64>().is_err();
                if declared_type.is_none() && !cell.is_number && (number.is_code || is_overflow) {
                    return None;
                }
                style.is_integer &= number.is_integer && !is_overflow;
                style.has_separator |= has_written_separator(cell);
                has_long_integer |= is_long_integer && !cell.is_number;
                has_digit |= buffer.ends_with(|last: char| last.is_ascii_digit());
            }
            let is_exact = style.is_integer || !has_long_integer;
            (declared_type.is_some() || has_digit && is_exact).then_some(style)
        };
        let is_allowed =
            |separator: &char| options.decimal_separator.is_none_or(|chosen| chosen == *separator);
        DECIMAL_SEPARATORS.into_iter().filter(is_allowed).filter_map(check_separator).collect()
    }

    /// Converts the column. `file_separator` is the decimal separator that the other columns prove.
    pub fn build_array(
        &self,
        number_styles: &[NumberStyle],
        file_separator: Option<char>,
        options: &ReadOptions,
    ) -> Result<ArrayRef> {
        let declared_type = options.find_declared_type(&self.name);
        let number_style = self.select_number_style(number_styles, file_separator)?;
        match (declared_type, number_style) {
            (None, Some(style)) => {
                let data_type = if style.is_integer { DataType::Int64 } else { DataType::Float64 };
                self.convert_numbers(style.decimal_separator, &data_type)
            }
            (None, None) => self.convert_non_numbers(options),
            (Some(data_type), _) if data_type.is_numeric() => {
                let fallback = options.decimal_separator.or(file_separator);
                let separator = number_style.map(|style| style.decimal_separator).or(fallback);
                self.convert_numbers(separator.unwrap_or_else(|| self.find_best_separator()), data_type)
            }
            (Some(data_type @ (DataType::Date32 | DataType::Timestamp(..))), _) => {
                self.convert_datetimes(self.select_date_style(options)?.0, data_type, options)
            }
            (Some(DataType::Utf8), _) => Ok(self.convert_strings()),
            (Some(data_type), _) => self.cast_values(data_type),
        }
    }

    /// Reports the value that makes a column of numbers a string, which would compare and sort as text.
    pub fn report_stray_text(&self) -> Option<FileNotice> {
        let stray_values = self.iter_values().filter(|(_, cell)| !is_number(cell.text));
        let stray_values: Vec<_> = stray_values.take(MAX_STRAY_VALUE_COUNT + 1).collect();
        let is_minority = stray_values.len() <= MAX_STRAY_VALUE_COUNT
            && self.iter_values().nth(stray_values.len() * 2).is_some();
        let value = stray_values.first().filter(|_| is_minority)?;
        Some(FileNotice {
            message: self
                .build_value_error(*value, "is not a number, so the column was read as strings")
                .message,
            hint: "convert it with try_cast, or declare it as a string in the schema of read_files"
                .to_owned(),
        })
    }

    /// Returns the separator that parses the most values before an invalid one, which the error then names.
    fn find_best_separator(&self) -> char {
        let count_valid = |separator| {
            self.iter_values()
                .take_while(|(_, cell)| parse_cell(*cell, separator, &mut String::new()).is_some())
                .count()
        };
        if count_valid(',') > count_valid('.') { ',' } else { '.' }
    }

    fn select_number_style(
        &self,
        styles: &[NumberStyle],
        file_separator: Option<char>,
    ) -> Result<Option<NumberStyle>> {
        let ambiguous_value = || self.iter_values().find(|(_, cell)| has_written_separator(*cell));
        let Some((row, cell)) = (styles.len() > 1).then(ambiguous_value).flatten() else {
            return Ok(styles.first().copied());
        };
        // Semicolons are the delimiter where the comma is the decimal separator.
        let has_semicolons = self.segments.iter().any(|segment| segment.grid.delimiter == Some(b';'));
        let conventional_separator = if has_semicolons { ',' } else { '.' };
        let separator =
            file_separator.or(cell.text.contains(conventional_separator).then_some(conventional_separator));
        match styles.iter().find(|style| Some(style.decimal_separator) == separator) {
            Some(style) => Ok(Some(*style)),
            None => Err(self
                .build_value_error((row, cell), "is ambiguous: it has either decimals or thousands")
                .with_hint("use read_files with decimal_separator => '.' or ','")),
        }
    }

    fn convert_numbers(&self, decimal_separator: char, data_type: &DataType) -> Result<ArrayRef> {
        let (mut strings, mut buffer) = (StringBuilder::new(), String::new());
        for value in self.iter_nullable_values() {
            let Some(value) = value else {
                strings.append_null();
                continue;
            };
            parse_cell(value.1, decimal_separator, &mut buffer)
                .ok_or_else(|| self.build_value_error(value, "is not a number"))?;
            let integer =
                buffer.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
            strings.append_value(integer.map_or(&*buffer, |(whole, _)| whole));
        }
        self.cast_strings(&strings.finish(), data_type)
    }

    fn cast_values(&self, data_type: &DataType) -> Result<ArrayRef> {
        self.cast_strings(&self.iter_nullable_values().map(|value| Some(value?.1.text)).collect(), data_type)
    }

    fn cast_strings(&self, strings: &StringArray, data_type: &DataType) -> Result<ArrayRef> {
        let values =
            Some(data_type).filter(|data_type| !data_type.is_nested()).and_then(|to| cast(strings, to).ok());
        let values = values.ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidOption,
                format!("schema gives {} a type that a cell cannot have", self.name),
            )
            .with_hint("read it as a string, and convert it in the query")
        })?;
        if values.null_count() > strings.null_count()
            && let Some(value) = self
                .iter_nullable_values()
                .enumerate()
                .find_map(|(index, value)| value.filter(|_| values.is_null(index)))
        {
            return Err(self.build_value_error(value, "is not a value of the declared type"));
        }
        Ok(values)
    }

    fn convert_strings(&self) -> ArrayRef {
        Arc::new(
            self.iter_cells()
                .map(|(_, cell)| Some(cell.text).filter(|text| !text.is_empty()))
                .collect::<StringArray>(),
        )
    }

    fn convert_non_numbers(&self, options: &ReadOptions) -> Result<ArrayRef> {
        if self.iter_values().next().is_none() {
            return Ok(self.convert_strings());
        }
        if self
            .iter_values()
            .all(|(_, cell)| ["true", "false"].iter().any(|name| name.eq_ignore_ascii_case(cell.text)))
        {
            return self.cast_values(&DataType::Boolean);
        }
        let (style, true) = self.select_date_style(options)? else { return Ok(self.convert_strings()) };
        let data_type = match self.iter_values().any(|(_, cell)| cell.text.contains(':')) {
            true => DataType::Timestamp(TimeUnit::Microsecond, Some(options.time_zone.as_str().into())),
            false => DataType::Date32,
        };
        self.convert_datetimes(style, &data_type, options)
    }

    /// Returns the style that parses the most values before an invalid one, and whether it parses all.
    fn select_date_style(&self, options: &ReadOptions) -> Result<(DateStyle, bool)> {
        let find_invalid =
            |style| self.iter_values().position(|(_, cell)| parse_datetime(cell.text, style).is_none());
        if let Some(order) = options.date_order {
            let style = DateStyle { order, is_explicit: true };
            return Ok((style, find_invalid(style).is_none()));
        }
        let [day_first, month_first] =
            [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| DateStyle { order, is_explicit: false });
        let day_first_error = find_invalid(day_first);
        let begins_with_year = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count() == 4;
        if self.iter_values().all(|(_, cell)| begins_with_year(cell.text)) {
            return Ok((day_first, day_first_error.is_none()));
        }
        let differs = |(_, cell): &(Row, Cell)| {
            parse_datetime(cell.text, day_first) != parse_datetime(cell.text, month_first)
        };
        match (day_first_error, find_invalid(month_first)) {
            (None, None) if let Some(value) = self.iter_values().find(differs) => Err(self
                .build_value_error(value, "is ambiguous: either the day or the month is first")
                .with_hint("use read_files with date_order => 'dmy' or 'mdy'")),
            (None, _) => Ok((day_first, true)),
            (Some(_), None) => Ok((month_first, true)),
            (Some(day_index), Some(month_index)) => {
                Ok((if month_index > day_index { month_first } else { day_first }, false))
            }
        }
    }

    fn convert_datetimes(
        &self,
        style: DateStyle,
        data_type: &DataType,
        options: &ReadOptions,
    ) -> Result<ArrayRef> {
        let time_zone: Tz =
            options.time_zone.parse().map_err(|cause| Error::new(ErrorKind::InvalidOption, cause))?;
        let parse_value = |value: (Row, Cell)| {
            parse_datetime(value.1.text, style)
                .ok_or_else(|| self.build_value_error(value, "is not a date or timestamp"))
        };
        let DataType::Timestamp(_, column_zone) = data_type else {
            let days = self
                .iter_nullable_values()
                .map(|value| value.map(|value| Ok(parse_value(value)?.date.to_epoch_days())).transpose());
            return Ok(Arc::new(days.collect::<Result<Date32Array>>()?));
        };
        let to_microseconds = |value: (Row, Cell)| -> Result<i64> {
            let ParsedDateTime { date, time, offset } = parse_value(value)?;
            let local_time = date.and_time(time.unwrap_or_default());
            let instant = match offset {
                _ if column_zone.is_none() => return Ok(local_time.and_utc().timestamp_micros()),
                Some(offset) => {
                    offset.from_local_datetime(&local_time).map(|instant| instant.timestamp_micros())
                }
                None => time_zone.from_local_datetime(&local_time).map(|instant| instant.timestamp_micros()),
            };
            let MappedLocalTime::Single(microseconds) = instant else {
                let problem = format!("occurs twice or never in {}, as the clocks change", options.time_zone);
                return Err(self
                    .build_value_error(value, problem)
                    .with_hint("use read_files with time_zone => an offset, such as '+01:00'"));
            };
            Ok(microseconds)
        };
        let values: TimestampMicrosecondArray = self
            .iter_nullable_values()
            .map(|value| value.map(to_microseconds).transpose())
            .collect::<Result<_>>()?;
        Ok(Arc::new(values.with_timezone_opt(column_zone.clone())))
    }
}
