//! The columns of a RAW table.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::datatypes::SchemaRef;
use cdfsql_cdf::{Client, RawField, RawRead, RawSchema, RawTableId};
use cdfsql_planner::QueryProperties;
use cdfsql_planner::connector::{RemoteScan, RemoteTable, ScanRequest, build_table_scan};
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::LogicalPlan;

use super::scan::RawScanExec;
use crate::schema::{ColumnInfo, build_schema, build_timestamp_type};
use crate::table::Table;

/// The last column of a RAW table, which holds the columns that inference did not find.
pub const RESCUED_DATA_COLUMN: &str = "_rescued_data";
const KEY_COLUMN: &str = "key";
const TIME_COLUMN: &str = "lastUpdatedTime";

/// A RAW table under one schema. Clones share the record of type mismatches.
#[derive(Clone)]
pub struct RawTable {
    id: RawTableId,
    schema: Arc<RawSchema>,
    fields: Vec<RawField>,
    has_type_mismatch: Arc<AtomicBool>,
}

impl RawTable {
    /// Creates the table with the columns `key`, `lastUpdatedTime`, those of `schema`, and `_rescued_data`.
    pub fn from_schema(id: RawTableId, schema: RawSchema) -> Self {
        let columns = schema.columns.keys().cloned().map(RawField::Column).chain([RawField::RescuedColumns]);
        Self::new(id, columns.collect(), schema)
    }

    /// Creates the table of `cdf_raw`, with the columns `key`, `lastUpdatedTime` and `columns`.
    pub fn from_documents(id: RawTableId) -> Self {
        Self::new(id, vec![RawField::Document], RawSchema::default())
    }

    fn new(id: RawTableId, value_fields: Vec<RawField>, schema: RawSchema) -> Self {
        let fields = [vec![RawField::Key, RawField::LastUpdatedTime], value_fields].concat();
        Self { id, schema: Arc::new(schema), fields, has_type_mismatch: Arc::default() }
    }

    /// The inferred columns.
    pub fn schema(&self) -> &RawSchema {
        &self.schema
    }

    /// Returns whether a scan has failed on a value that does not fit [`Self::schema`].
    pub fn has_type_mismatch(&self) -> bool {
        self.has_type_mismatch.load(Ordering::Relaxed)
    }
}

/// Adds a leading underscore to a stored `name` that could collide with one of the table's own columns.
fn escape_column_name(name: &str) -> String {
    let stem = name.trim_start_matches('_');
    let is_reserved = [KEY_COLUMN, TIME_COLUMN].contains(&stem)
        || (name.starts_with('_') && stem == RESCUED_DATA_COLUMN.trim_start_matches('_'));
    if is_reserved { format!("_{name}") } else { name.to_owned() }
}

impl Table for RawTable {
    fn list_columns(&self, time_zone: &str) -> Vec<ColumnInfo> {
        let build_column = |field: &RawField| {
            let (name, description) = match field {
                RawField::Key => (KEY_COLUMN.to_owned(), Some("The row's unique key")),
                RawField::LastUpdatedTime => (TIME_COLUMN.to_owned(), Some("When the row last changed")),
                RawField::Column(name) => (escape_column_name(name), None),
                RawField::RescuedColumns => {
                    (RESCUED_DATA_COLUMN.to_owned(), Some("The row's other columns, as a JSON object"))
                }
                RawField::Document => ("columns".to_owned(), Some("The row's columns, as a JSON object")),
            };
            ColumnInfo {
                name,
                data_type: match field {
                    RawField::LastUpdatedTime => build_timestamp_type(time_zone),
                    _ => field.get_data_type(&self.schema),
                },
                nullable: !matches!(field, RawField::Key | RawField::LastUpdatedTime),
                description: description.map(str::to_owned),
                unit: None,
                target: None,
            }
        };
        self.fields.iter().map(build_column).collect()
    }

    fn build_scan(
        &self,
        name: TableReference,
        client: Client,
        query_properties: &QueryProperties,
    ) -> Result<LogicalPlan> {
        let schema = build_schema(&self.list_columns(&query_properties.time_zone));
        build_table_scan(
            name,
            Arc::new(BoundRawTable { name: self.id.to_string(), definition: self.clone(), client, schema }),
        )
    }
}

/// A [`RawTable`] with the credentials and the time zone of one statement.
struct BoundRawTable {
    name: String,
    definition: RawTable,
    client: Client,
    schema: SchemaRef,
}

impl RemoteTable for BoundRawTable {
    fn get_name(&self) -> &str {
        &self.name
    }

    fn get_schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn plan_scan(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn RemoteScan>> {
        let RawTable { id, schema, fields, has_type_mismatch } = self.definition.clone();
        let read = RawRead::new(id, schema, fields);
        Ok(Arc::new(RawScanExec::new(read, &self.schema, &self.client, has_type_mismatch, request)?))
    }
}
