//! The time series tables of the `_cdf` schema, which identify a series by `id` and `externalId`.

use std::sync::Arc;

use cdfsql_cdf::Client;
use cdfsql_planner::QueryProperties;
use cdfsql_planner::connector::build_table_scan;
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::LogicalPlan;

use super::tables::{ClassicSeriesTable, ColumnKind, Parameter, SeriesColumn, SeriesSource};
use crate::schema::ColumnInfo;
use crate::table::Table;

impl ClassicSeriesTable {
    /// Every classic time series table.
    pub const ALL: [Self; 5] =
        [Self::Datapoints, Self::StringDatapoints, Self::Detailed, Self::Latest, Self::Aggregates];

    /// Returns the table's comment in the catalog.
    pub fn get_description(self) -> &'static str {
        match self {
            Self::Datapoints => "The datapoints of numeric time series, by id or externalId",
            Self::StringDatapoints => "The datapoints of string time series, by id or externalId",
            _ => self.to_series_table().get_description(),
        }
    }

    fn list_series_columns(self) -> Vec<SeriesColumn> {
        let ids = [("id", ColumnKind::ClassicId), ("externalId", ColumnKind::ClassicExternalId)];
        let timestamp = ("timestamp", ColumnKind::Timestamp);
        let mut columns = Vec::from(ids.map(SeriesColumn::from));
        match self {
            Self::Datapoints => columns.extend(
                [
                    timestamp,
                    ("value", ColumnKind::Value),
                    ("aggregation", ColumnKind::Parameter(Parameter::Aggregate)),
                    ("granularity", ColumnKind::Parameter(Parameter::Granularity)),
                ]
                .map(SeriesColumn::from),
            ),
            Self::StringDatapoints => {
                columns.extend([timestamp, ("value", ColumnKind::StringValue)].map(SeriesColumn::from))
            }
            _ => columns.extend(self.to_series_table().list_table_columns().into_iter().filter(|column| {
                !matches!(
                    column.kind,
                    ColumnKind::Space
                        | ColumnKind::ExternalId
                        | ColumnKind::InstanceId
                        | ColumnKind::Parameter(Parameter::Id | Parameter::Ids)
                )
            })),
        }
        columns
    }
}

impl Table for ClassicSeriesTable {
    fn list_columns(&self, time_zone: &str) -> Vec<ColumnInfo> {
        self.list_series_columns().iter().map(|column| column.build_info(time_zone)).collect()
    }

    fn build_scan(
        &self,
        name: TableReference,
        client: Client,
        query_properties: &QueryProperties,
    ) -> Result<LogicalPlan> {
        let source = SeriesSource {
            classic: Some(*self),
            columns: self.list_series_columns(),
            ..SeriesSource::from_table(self.to_series_table(), client, query_properties)
        };
        build_table_scan(name, Arc::new(source))
    }
}
