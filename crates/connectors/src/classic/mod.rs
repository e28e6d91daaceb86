//! The classic resources as tables, all from one connector, and the rows of sequences.

mod descriptions;
mod lookup;
mod predicate;
mod scan;
mod sequence_rows;
mod table;
mod top_k;

pub use sequence_rows::SequenceTable;
pub use table::ClassicTable;

pub(crate) use predicate::ConditionTranslator;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use cdfsql_cdf::Client;
use cdfsql_planner::QueryProperties;
use cdfsql_planner::connector::{
    Pushdown, RemoteScan, RemoteTable, ScanRequest, TopKRequest, build_table_scan,
};
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::LogicalPlan;

use self::scan::ClassicScanExec;
use self::table::ClassicSource;
use crate::schema::{ColumnInfo, build_schema};
use crate::table::Table;

impl Table for ClassicTable {
    fn list_columns(&self, time_zone: &str) -> Vec<ColumnInfo> {
        self.describe_columns(time_zone)
    }

    fn build_scan(
        &self,
        name: TableReference,
        client: Client,
        query_properties: &QueryProperties,
    ) -> Result<LogicalPlan> {
        let schema = build_schema(&self.describe_columns(&query_properties.time_zone));
        build_table_scan(name, Arc::new(ClassicSource { table: self.clone(), client, schema }))
    }
}

impl RemoteTable for ClassicSource {
    fn get_name(&self) -> &str {
        self.table.resource.get_name()
    }

    fn get_schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn plan_scan(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn RemoteScan>> {
        Ok(Arc::new(ClassicScanExec::new(self, request)?))
    }

    fn push_top_k(self: Arc<Self>, request: &TopKRequest) -> Result<Pushdown<Arc<dyn RemoteScan>>> {
        let scan = ClassicScanExec::new(self, &request.input)?;
        scan.with_top_k(request).try_map(|scan| Ok(Arc::new(scan) as Arc<dyn RemoteScan>))
    }
}
