//! How to read the files.

use std::path::Path;

use arrow::datatypes::DataType;
use cdfsql_common::{equals_ignore_case, find_closest_name};

use crate::error::{Error, ErrorKind, Result};

/// The format of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Excel,
    Parquet,
    /// One object on each line, or an array of objects.
    Json,
}

impl FileFormat {
    /// Returns the format with this name or file extension, ignoring case.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "csv" | "tsv" | "txt" => Some(Self::Csv),
            "excel" | "xlsx" | "xlsm" | "xls" => Some(Self::Excel),
            "parquet" | "pq" => Some(Self::Parquet),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            _ => None,
        }
    }

    pub(crate) fn from_path(path: &Path) -> Result<Self> {
        path.extension().and_then(|extension| Self::from_name(extension.to_str()?)).ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidOption,
                format!("cannot tell the format from the name {}", path.display()),
            )
            .with_hint("use read_files with format => 'csv', 'excel', 'parquet' or 'json'")
        })
    }
}

/// The order of the first two numbers in a date such as `03/04/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// The options of [`read_files`](crate::read_files). What is `None` is inferred from the files.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub format: Option<FileFormat>,
    /// The name of a sheet, or its number from 1.
    pub sheet: Option<String>,
    /// The types of some columns. Without a header, also the names of the first columns.
    pub schema: Vec<(String, DataType)>,
    pub delimiter: Option<u8>,
    /// Whether there is a header. `None` means that there is.
    pub header: Option<bool>,
    /// The number of lines or rows above the header.
    pub skip_rows: Option<usize>,
    pub decimal_separator: Option<char>,
    pub date_order: Option<DateOrder>,
    /// The zone of times without an offset.
    pub time_zone: String,
}

impl ReadOptions {
    pub(crate) fn find_declared_type(&self, column_name: &str) -> Option<&DataType> {
        self.schema
            .iter()
            .find(|(name, _)| equals_ignore_case(name, column_name))
            .map(|(_, data_type)| data_type)
    }

    /// Fails if `schema` declares a column that is not among `column_names`.
    pub(crate) fn check_declared_names(&self, source: &str, column_names: &[&str]) -> Result<()> {
        let is_missing = |name: &&String| !column_names.iter().any(|column| equals_ignore_case(column, name));
        let Some(name) = self.schema.iter().map(|(name, _)| name).find(is_missing) else { return Ok(()) };
        let hint = match find_closest_name(name, column_names.iter().copied()) {
            Some(closest_name) => format!("did you mean {closest_name}?"),
            None => format!("its columns are {}", column_names.join(", ")),
        };
        Err(Error::new(
            ErrorKind::InvalidOption,
            format!("schema declares {name}, but {source} has no such column"),
        )
        .with_hint(hint))
    }

    /// Fails if an option is set that `format` would ignore.
    pub(crate) fn check_format(&self, format: FileFormat) -> Result<()> {
        let is_grid = matches!(format, FileFormat::Csv | FileFormat::Excel);
        let options = [
            ("sheet", self.sheet.is_some(), format == FileFormat::Excel),
            ("delimiter", self.delimiter.is_some(), format == FileFormat::Csv),
            ("header", self.header.is_some(), is_grid),
            ("skip_rows", self.skip_rows.is_some(), is_grid),
            ("decimal_separator", self.decimal_separator.is_some(), is_grid),
            ("date_order", self.date_order.is_some(), is_grid),
        ];
        let Some((name, ..)) = options.into_iter().find(|(_, is_set, applies)| *is_set && !applies) else {
            return Ok(());
        };
        let format_name = format!("{format:?}").to_lowercase();
        Err(Error::new(
            ErrorKind::InvalidOption,
            format!("{name} does not apply to the format {format_name}"),
        ))
    }
}
