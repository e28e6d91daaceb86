//! Rows that an operator computes at run time and passes to its inputs.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::float_semantics::normalize_floats;
use datafusion::common::{Column, Result, internal_err};
use datafusion::logical_expr::{LogicalPlan, TableScan, TableSource};
use futures::StreamExt;

use crate::batch::BatchStream;
use crate::execution::{OperatorContext, PhysicalOperator, RuntimeInputId, build_operator_plan};
use crate::table::get_projection;

/// A table of the distinct values that some columns of an outer query take.
/// The join that has those columns on its left fills it; see [`crate::decorrelate`].
pub(crate) struct OuterValues {
    pub(crate) input_id: RuntimeInputId,
    pub(crate) columns: Vec<Column>,
    pub(crate) schema: SchemaRef,
}

impl TableSource for OuterValues {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

pub(crate) struct RuntimeInputExec {
    input_id: RuntimeInputId,
    output: Vec<usize>,
    title: String,
}

impl RuntimeInputExec {
    pub(crate) fn lower_scan(scan: &TableScan, input_id: RuntimeInputId, title: String) -> LogicalPlan {
        build_operator_plan(
            scan.projected_schema.clone(),
            Self { input_id, output: get_projection(scan), title },
        )
    }
}

impl PhysicalOperator for RuntimeInputExec {
    fn describe_operator(&self) -> Vec<String> {
        vec![self.title.clone()]
    }

    fn execute_operator(self: Arc<Self>, context: OperatorContext) -> Result<BatchStream> {
        let rows = match context.execution.get_runtime_input(self.input_id) {
            Some(rows) => rows.project(&self.output).map_err(Into::into),
            None => internal_err!("no runtime input for {}", self.title),
        };
        Ok(futures::stream::iter([rows]).boxed())
    }
}

/// Passes only the first occurrence of each row.
pub(crate) struct DistinctRowFilter {
    converter: RowConverter,
    distinct_rows: HashSet<Box<[u8]>>,
}

impl DistinctRowFilter {
    /// The memory overhead of one stored row, excluding its values.
    pub(crate) const BYTES_PER_ROW: usize = 48;

    pub(crate) fn new(schema: &Schema) -> Result<Self> {
        let fields = schema.fields().iter().map(|field| SortField::new(field.data_type().clone()));
        Ok(Self { converter: RowConverter::new(fields.collect())?, distinct_rows: HashSet::new() })
    }

    pub(crate) fn filter_new_rows(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        // A join matches -0.0 with 0.0, so letting both through would repeat its rows.
        let columns: Vec<_> = batch.columns().iter().map(normalize_floats).collect();
        let rows = self.converter.convert_columns(&columns)?;
        let new = rows.iter().map(|row| {
            !self.distinct_rows.contains(row.data()) && self.distinct_rows.insert(row.data().into())
        });
        Ok(filter_record_batch(batch, &BooleanArray::from(new.collect::<Vec<_>>()))?)
    }
}
