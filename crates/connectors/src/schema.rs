//! Column metadata for the catalog.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use cdfsql_cdf::ViewId;

/// The catalog metadata of a column.
#[derive(Clone, Debug)]
pub struct ColumnInfo {
    pub name: String,
    pub data_type: DataType,
    pub nullable: bool,
    pub description: Option<String>,
    pub unit: Option<String>,
    /// The view that a relation points at, where the data model says.
    pub target: Option<ViewId>,
}

pub(crate) fn build_timestamp_type(time_zone: &str) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(time_zone.into()))
}

pub(crate) fn build_schema<'a>(columns: impl IntoIterator<Item = &'a ColumnInfo>) -> SchemaRef {
    let fields =
        columns.into_iter().map(|info| Field::new(&info.name, info.data_type.clone(), info.nullable));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
