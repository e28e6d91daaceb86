//! Views and edges: their columns, their functions, and what of a query CDF can do for them.

mod aggregate;
mod cached_scan;
mod changes;
mod column_filter;
mod columns;
mod estimate;
mod function;
mod lookup;
mod notices;
mod predicate;
mod relations;
mod scan;
mod search;
mod top_k;
mod transformation_columns;

pub(crate) use columns::ViewTable;
pub(crate) use predicate::{FilterTranslator, extract_literal_prefix};
pub use relations::{JoinSyntax, ViewRelation};
pub use search::plan_search;
pub use transformation_columns::plan_transformation_scan;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use cdfsql_cdf::{Client, InstanceSource};
use cdfsql_planner::QueryProperties;
use cdfsql_planner::connector::{
    AggregateRequest, Pushdown, RemoteScan, RemoteTable, ScanRequest, TopKRequest, build_table_scan,
};
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::{Expr, LogicalPlan};

use self::cached_scan::CachedScanExec;
use crate::arguments::{BoundTableFunction, ParameterInfo};
use crate::schema::ColumnInfo;
use crate::table::{Table, report_missing_change_feed};

impl Table for InstanceSource {
    fn list_columns(&self, time_zone: &str) -> Vec<ColumnInfo> {
        columns::build_view_columns(self, time_zone).into_iter().map(|column| column.info).collect()
    }

    fn build_scan(
        &self,
        name: TableReference,
        client: Client,
        query_properties: &QueryProperties,
    ) -> Result<LogicalPlan> {
        build_table_scan(name, Arc::new(ViewTable::new(self.clone(), client, query_properties)))
    }

    fn list_parameters(&self) -> Vec<ParameterInfo> {
        function::build_signature(self).into_parameters()
    }

    fn bind_arguments(
        &self,
        function_name: &str,
        arguments: Vec<(Option<String>, Expr)>,
    ) -> Result<BoundTableFunction> {
        let source = self.clone();
        function::build_signature(self).bind_arguments(
            function_name,
            arguments,
            move |name, arguments, client, properties| {
                function::plan_call(name, source, arguments, client, properties)
            },
        )
    }

    fn build_changes_scan(
        &self,
        name: TableReference,
        since: &Expr,
        client: Client,
        query_properties: &QueryProperties,
    ) -> Result<LogicalPlan> {
        if self.view.is_none() {
            return report_missing_change_feed(&name);
        }
        let view = ViewTable::new(self.clone(), client, query_properties);
        build_table_scan(name, Arc::new(changes::ChangesTable::new(view, since, query_properties)?))
    }

    fn get_column_hint(&self, name: &str) -> Option<String> {
        relations::format_connection_hint(self, name)
    }
}

impl RemoteTable for ViewTable {
    fn get_name(&self) -> &str {
        ViewTable::get_name(self)
    }

    fn get_schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn find_concatenated_column(&self, left: usize, separator: &str, right: usize) -> Option<usize> {
        self.find_instance_id_column(left, right).filter(|_| separator == ":")
    }

    fn plan_scan(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn RemoteScan>> {
        if let Some(scan) = CachedScanExec::try_new(&self, request)? {
            return Ok(Arc::new(scan));
        }
        Ok(Arc::new(scan::InstanceScanExec::new(self, request)?))
    }

    fn push_aggregate(self: Arc<Self>, request: &AggregateRequest) -> Result<Pushdown<LogicalPlan>> {
        if CachedScanExec::try_new(&self, &request.input)?.is_some() {
            return Ok(Pushdown::Unsupported);
        }
        aggregate::push_aggregate(self, request)
    }

    fn push_top_k(self: Arc<Self>, request: &TopKRequest) -> Result<Pushdown<Arc<dyn RemoteScan>>> {
        if CachedScanExec::try_new(&self, &request.input)?.is_some() {
            return Ok(Pushdown::Unsupported);
        }
        top_k::push_top_k(self, request)
    }
}
