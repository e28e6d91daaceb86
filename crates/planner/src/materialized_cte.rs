//! Executes a shared CTE: its first scan fills a buffer that can spill, and all scans replay that.

use std::sync::{Arc, OnceLock, Weak};

use arrow::datatypes::{Schema, SchemaRef};
use async_stream::try_stream;
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::materialized_cte::{
    MaterializedCteBuffer, MaterializedCteExec, MaterializedCteScanExec,
};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use crate::batch::{BatchStream, cast_batch};
use crate::connector::{RemoteScan, RemoteTable, RowEstimate, ScanRequest};
use crate::execution::{
    ExecutionContext, ExplainStyle, OperatorContext, PhysicalOperator, StreamExec, build_operator_plan,
    execute_logical_plan,
};
use crate::explain::{format_list, format_sql};
use crate::expressions::RowFilter;

/// A scan sends no request, so a join should read it before any remote table.
const ESTIMATED_ROW_COUNT: f64 = 10.0;

/// The result of a CTE, as a table.
pub(crate) struct CteTable {
    pub id: usize,
    name: String,
    schema: SchemaRef,
    /// The indexes of the columns that any scan needs, in ascending order. Set before the scans are lowered.
    stored_columns: OnceLock<Vec<usize>>,
    /// Owned by the statement's stream, so that cancelling the statement stops the body.
    buffer: Mutex<Weak<MaterializedCteBuffer>>,
}

impl CteTable {
    pub(crate) fn new(id: usize, schema: &DFSchema) -> Self {
        let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        Self {
            id,
            // EXPLAIN renumbers names of this form.
            name: format!("$cte_{id}"),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            stored_columns: OnceLock::new(),
            buffer: Mutex::default(),
        }
    }

    pub(crate) fn set_stored_columns(&self, indexes: Vec<usize>) {
        self.stored_columns.get_or_init(|| indexes);
    }

    fn build_stored_schema(&self) -> Result<SchemaRef> {
        Ok(Arc::new(self.schema.project(self.stored_columns.get().map_or(&[][..], Vec::as_slice))?))
    }
}

impl RemoteTable for CteTable {
    fn get_name(&self) -> &str {
        &self.name
    }

    fn get_schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn plan_scan(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn RemoteScan>> {
        let (stored_schema, filters) = (self.build_stored_schema()?, request.get_filters());
        let names = request.get_projection().into_iter().map(|index| self.schema.field(index).name());
        let output = names.map(|name| stored_schema.index_of(name)).collect::<Result<_, _>>()?;
        Ok(Arc::new(CteScanExec { table: self, stored_schema, output, filters }))
    }
}

struct CteScanExec {
    table: Arc<CteTable>,
    stored_schema: SchemaRef,
    /// Indexes in `stored_schema`.
    output: Vec<usize>,
    filters: Vec<Expr>,
}

impl RemoteScan for CteScanExec {
    fn describe_scan(&self) -> Vec<String> {
        let columns = self.output.iter().map(|index| self.stored_schema.field(*index).name());
        let filters = self.filters.iter().map(|filter| format!("local: {}", format_sql(filter)));
        [format!("CteScan: {} [{}]", self.table.name, format_list(columns))]
            .into_iter()
            .chain(filters)
            .collect()
    }

    fn estimate_rows(&self) -> RowEstimate {
        RowEstimate { row_count: ESTIMATED_ROW_COUNT, rows_per_key: None }
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        try_stream! {
            let CteTable { id, name, buffer, .. } = self.table.as_ref();
            let buffer = buffer.lock().upgrade();
            let buffer = buffer.ok_or_else(|| internal_datafusion_err!("{name} is scanned outside its statement"))?;
            let scan = MaterializedCteScanExec::new(*id as u64, name, self.stored_schema.clone(), 1).bind(buffer);
            let filter = RowFilter::new(self.filters.clone(), &self.stored_schema, &context.state)?;
            let mut batches = context.execute_plan(Arc::new(scan));
            while let Some(batch) = batches.try_next().await? {
                let rows = filter.filter_batch(batch)?.project(&self.output)?;
                if rows.num_rows() > 0 {
                    yield rows;
                }
            }
        }
        .boxed()
    }
}

/// Returns the lowered `consumer`, whose scans of `table` read the rows of the lowered `body`.
/// With `is_masked`, EXPLAIN shows nothing of `body`.
pub(crate) fn build_materializing_plan(
    table: Arc<CteTable>,
    body: LogicalPlan,
    is_masked: bool,
    consumer: LogicalPlan,
) -> LogicalPlan {
    build_operator_plan(consumer.schema().clone(), MaterializeExec { table, body, is_masked, consumer })
}

struct MaterializeExec {
    table: Arc<CteTable>,
    body: LogicalPlan,
    is_masked: bool,
    consumer: LogicalPlan,
}

impl PhysicalOperator for MaterializeExec {
    fn describe_operator(&self) -> Vec<String> {
        let title = format!("MaterializedCte: {} is the first input, computed once", self.table.name);
        if self.is_masked { Vec::new() } else { vec![title] }
    }

    fn list_inputs(&self) -> Vec<&LogicalPlan> {
        if self.is_masked { vec![&self.consumer] } else { vec![&self.body, &self.consumer] }
    }

    fn get_explain_style(&self) -> ExplainStyle {
        if self.is_masked { ExplainStyle::Annotation } else { ExplainStyle::Node }
    }

    fn execute_operator(self: Arc<Self>, context: OperatorContext) -> Result<BatchStream> {
        let (body, mut consumer) = match self.is_masked {
            true => {
                (execute_logical_plan(self.body.clone(), context.execution.clone()), context.execute_input(0))
            }
            false => (context.execute_input(0), context.execute_input(1)),
        };
        let schema = self.table.build_stored_schema()?;
        let empty = Arc::new(EmptyExec::new(schema.clone()));
        let body = body.map({
            let schema = schema.clone();
            move |batch| cast_batch(batch?, &schema)
        });
        let buffer = Arc::new(MaterializedCteBuffer::new(self.table.id as u64, &self.table.name));
        *self.table.buffer.lock() = Arc::downgrade(&buffer);
        // Constructing this operator is the only way to give the buffer its body.
        let owner =
            MaterializedCteExec::new(StreamExec::from_schema(schema, vec![body.boxed()]), empty, buffer);
        Ok(try_stream! {
            while let Some(batch) = consumer.try_next().await? {
                yield batch;
            }
            drop(owner);
        }
        .boxed())
    }
}
