//! The description of a read of a RAW table.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};
use itertools::Itertools;

use super::schema::RawSchema;

/// A longer `columns` parameter could exceed a gateway's limit on the length of a URL.
const MAX_PROJECTION_BYTES: usize = 1000;
/// The value of `columns` that selects no column.
pub(crate) const EMPTY_PROJECTION: &str = ",";

/// The name of a RAW table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RawTableId {
    /// The name of the database.
    pub database: String,
    /// The name of the table within the database.
    pub table: String,
}

impl fmt::Display for RawTableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// A part of a RAW row, read as one Arrow column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RawField {
    Key,
    LastUpdatedTime,
    /// A column of the read's schema.
    Column(String),
    /// A JSON object of the columns that the read's schema lacks. NULL if there are none.
    RescuedColumns,
    /// A JSON object of all columns. A read with it can have no `Column` or `RescuedColumns`.
    Document,
}

impl RawField {
    /// Returns the field's Arrow type under `schema`.
    pub fn get_data_type(&self, schema: &RawSchema) -> DataType {
        match self {
            Self::LastUpdatedTime => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Column(name) if let Some(column_type) = schema.columns.get(name) => {
                column_type.to_data_type()
            }
            _ => DataType::Utf8,
        }
    }
}

/// A read of a RAW table. It returns at least the rows that match `keys` and `updated_ms`, each once.
#[derive(Clone, Debug, PartialEq)]
pub struct RawRead {
    pub table: RawTableId,
    pub schema: Arc<RawSchema>,
    /// Distinct fields. With none, batches carry only a row count.
    pub fields: Vec<RawField>,
    /// Distinct keys.
    pub keys: Option<Vec<String>>,
    /// The range of `lastUpdatedTime`, in epoch milliseconds.
    pub updated_ms: RangeInclusive<i64>,
    /// Restricts the read to one result of [`crate::Reader::plan_raw_splits`], and overrides `keys`.
    pub split: Option<String>,
    /// Whether to request only the columns in `fields`.
    pub pushes_projection: bool,
    /// Whether the rows are known to need many pages, so that parallel cursors are used from the start.
    pub is_large: bool,
    /// Estimated row count that the caller consumes. Sets the page size; never truncates the result.
    pub limit_hint: Option<usize>,
}

impl RawRead {
    /// A read of every row.
    pub fn new(table: RawTableId, schema: Arc<RawSchema>, fields: Vec<RawField>) -> Self {
        Self {
            table,
            schema,
            fields,
            keys: None,
            updated_ms: i64::MIN..=i64::MAX,
            split: None,
            pushes_projection: true,
            is_large: false,
            limit_hint: None,
        }
    }

    /// Returns whether no row can match.
    pub fn is_empty(&self) -> bool {
        self.updated_ms.is_empty()
            || *self.updated_ms.end() < 0
            || self.keys.as_ref().is_some_and(Vec::is_empty)
    }

    /// Returns the query parameters for `updated_ms`. CDF's lower bound is exclusive, and neither is negative.
    pub fn build_time_parameters(&self) -> Vec<(&'static str, String)> {
        let (start, end) = (*self.updated_ms.start(), *self.updated_ms.end());
        let min = (start > 0).then(|| ("minLastUpdatedTime", (start - 1).to_string()));
        let max = (end < i64::MAX).then(|| ("maxLastUpdatedTime", end.to_string()));
        min.into_iter().chain(max).collect()
    }

    /// Returns the value of the `columns` parameter, or `None` if all columns must be requested.
    pub fn build_projection(&self) -> Option<String> {
        let mut names = Vec::new();
        for field in &self.fields {
            match field {
                RawField::Key | RawField::LastUpdatedTime => {}
                // CDF splits the list at commas, and may trim each name.
                RawField::Column(name) if !name.contains(',') && name.trim() == name => names.push(name),
                _ => return None,
            }
        }
        let projection = if names.is_empty() { EMPTY_PROJECTION.to_owned() } else { names.iter().join(",") };
        (self.pushes_projection && projection.len() <= MAX_PROJECTION_BYTES).then_some(projection)
    }
}
