//! Builds a `pg_catalog` table column by column.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Int16Array, Int32Array, RecordBatch, StringArray, new_null_array,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Result, ScalarValue};

use super::columns::get_table_schema;

/// Builds a catalog table from a subset of its columns.
pub(super) struct TableBuilder<T> {
    rows: Vec<T>,
    pub columns: Vec<(&'static str, ArrayRef)>,
}

impl<T> TableBuilder<T> {
    pub fn from_rows(rows: impl IntoIterator<Item = T>) -> Self {
        Self { rows: rows.into_iter().collect(), columns: Vec::new() }
    }

    fn with_column(mut self, name: &'static str, values: ArrayRef) -> Self {
        self.columns.push((name, values));
        self
    }

    pub fn with_int32(self, name: &'static str, value: impl Fn(&T) -> i32) -> Self {
        let values = Int32Array::from_iter_values(self.rows.iter().map(value));
        self.with_column(name, Arc::new(values))
    }

    pub fn with_int16(self, name: &'static str, value: impl Fn(&T) -> i16) -> Self {
        let values = Int16Array::from_iter_values(self.rows.iter().map(value));
        self.with_column(name, Arc::new(values))
    }

    pub fn with_boolean(self, name: &'static str, value: impl Fn(&T) -> bool) -> Self {
        let values = BooleanArray::from(self.rows.iter().map(value).collect::<Vec<_>>());
        self.with_column(name, Arc::new(values))
    }

    pub fn with_string(self, name: &'static str, value: impl Fn(&T) -> &str) -> Self {
        let values = StringArray::from_iter_values(self.rows.iter().map(value));
        self.with_column(name, Arc::new(values))
    }

    /// Adds a column of any type, in which `value` may be NULL.
    pub fn with_scalar(self, name: &'static str, value: impl Fn(&T) -> ScalarValue) -> Result<Self> {
        if self.rows.is_empty() {
            return Ok(self);
        }
        let values = ScalarValue::iter_to_array(self.rows.iter().map(value))?;
        Ok(self.with_column(name, values))
    }

    pub fn with_constant(self, name: &'static str, value: impl Into<ScalarValue>) -> Result<Self> {
        let values = value.into().to_array_of_size(self.rows.len())?;
        Ok(self.with_column(name, values))
    }

    pub fn with_null_list(self, name: &'static str) -> Self {
        let values = new_null_array(&DataType::new_list(DataType::Utf8, true), self.rows.len());
        self.with_column(name, values)
    }

    /// Gives the table all the columns of PostgreSQL's. Those not set are false, NULL, zero or empty.
    pub fn finish_as(mut self, name: &str) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for field in get_table_schema(name)?.fields() {
            let values = match self.columns.iter().position(|(name, _)| name == field.name()) {
                Some(position) => self.columns.remove(position).1,
                None if field.is_nullable() && *field.data_type() != DataType::Boolean => {
                    new_null_array(field.data_type(), self.rows.len())
                }
                None => ScalarValue::new_default(field.data_type())?.to_array_of_size(self.rows.len())?,
            };
            columns.push((field.name().clone(), values));
        }
        columns.extend(self.columns.into_iter().map(|(name, values)| (name.to_owned(), values)));
        let (fields, columns): (Vec<_>, Vec<_>) = columns
            .into_iter()
            .map(|(name, values)| (Field::new(name, values.data_type().clone(), true), values))
            .unzip();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}
