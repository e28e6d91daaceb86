//! Time series: their tables and functions, and which points a query needs.

mod aggregate_calls;
mod aggregate_pushdown;
mod analysis;
mod analysis_schema;
mod batch_builder;
mod bucket_endpoints;
mod buckets;
mod classic;
mod classic_discovery;
mod constraints;
mod datapoint_reader;
mod defaults;
mod describe;
mod discovery;
mod function;
mod join_bounds;
mod linear;
mod local_buckets;
mod newest_points;
mod read_execution;
mod read_groups;
mod read_modes;
mod read_options;
mod read_ranges;
mod scan;
mod scan_lineage;
mod series_columns;
mod tables;
mod value_pruning;

pub use analysis::ClassicAnalysisFunction;
pub use analysis_schema::AnalysisFunction;
pub use series_columns::find_series_columns;
pub use tables::{ClassicSeriesTable, SeriesTable};
pub(crate) use tables::{ColumnKind, SeriesSource};

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use cdfsql_cdf::Client;
use cdfsql_planner::QueryProperties;
use cdfsql_planner::connector::{
    ColumnUsage, PushdownRule, RemoteScan, RemoteTable, ScanRequest, build_table_scan,
};
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::arguments::{BoundTableFunction, ParameterInfo};
use crate::schema::ColumnInfo;
use crate::table::Table;

impl Table for SeriesTable {
    fn list_columns(&self, time_zone: &str) -> Vec<ColumnInfo> {
        self.list_table_columns().iter().map(|column| column.build_info(time_zone)).collect()
    }

    fn build_scan(
        &self,
        name: TableReference,
        client: Client,
        query_properties: &QueryProperties,
    ) -> Result<LogicalPlan> {
        build_table_scan(name, Arc::new(SeriesSource::from_table(*self, client, query_properties)))
    }

    fn list_function_columns(&self, time_zone: &str) -> Vec<ColumnInfo> {
        self.list_result_columns().iter().map(|column| column.build_info(time_zone)).collect()
    }

    fn list_parameters(&self) -> Vec<ParameterInfo> {
        function::build_signature(*self).into_parameters()
    }

    fn bind_arguments(
        &self,
        function_name: &str,
        arguments: Vec<(Option<String>, Expr)>,
    ) -> Result<BoundTableFunction> {
        let table = *self;
        function::build_signature(table).bind_arguments(
            function_name,
            arguments,
            move |name, arguments, client, properties| {
                function::plan_call(name, table, arguments, client, properties, |source| Ok(Arc::new(source)))
            },
        )
    }
}

impl RemoteTable for SeriesSource {
    fn get_name(&self) -> &str {
        self.get_table_name()
    }

    fn get_schema(&self) -> SchemaRef {
        self.build_schema()
    }

    fn is_parameter_column(&self, index: usize) -> bool {
        matches!(self.columns[index].kind, ColumnKind::Parameter(_))
    }

    fn is_range_column(&self, index: usize) -> bool {
        self.columns[index].kind == ColumnKind::Timestamp && self.table != SeriesTable::Latest
    }

    fn find_concatenated_column(&self, left: usize, separator: &str, right: usize) -> Option<usize> {
        let is_instance_id = (self.columns[left].kind, separator, self.columns[right].kind)
            == (ColumnKind::Space, ":", ColumnKind::ExternalId);
        self.columns.iter().position(|column| is_instance_id && column.kind == ColumnKind::InstanceId)
    }

    fn can_override_default(&self, index: usize) -> bool {
        self.has_pending_default(self.columns[index].kind)
    }

    fn resolve_defaults(&self, usage: &ColumnUsage) -> Option<Arc<dyn RemoteTable>> {
        Some(Arc::new(self.with_resolved_defaults(usage)))
    }

    fn plan_scan(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn RemoteScan>> {
        Ok(Arc::new(scan::DatapointScanExec::new(self, request)?))
    }

    fn is_reduced(&self) -> bool {
        self.pushdown.is_some()
    }

    fn get_pushdown_rule(&self) -> Option<PushdownRule> {
        Some(PushdownRule {
            name: "push_down_datapoint_reads",
            rewrite: aggregate_pushdown::push_down_datapoint_reads,
        })
    }
}
