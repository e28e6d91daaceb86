//! Carries the descriptions and units of table columns into the field metadata of a result.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use cdfsql_connectors::ColumnInfo;
use datafusion::common::{Column, DFSchemaRef};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use parking_lot::Mutex;

/// The field metadata key of a result column's description.
pub const DESCRIPTION_KEY: &str = "description";
/// The field metadata key of a result column's unit: its external id in CDF's unit catalog.
pub const UNIT_KEY: &str = "unit";

/// The columns of the relations that a statement references, by the address of each plan's schema.
#[derive(Default)]
pub(crate) struct RelationColumns(Mutex<HashMap<usize, (DFSchemaRef, Vec<ColumnInfo>)>>);

impl RelationColumns {
    pub fn insert(&self, relation: &LogicalPlan, columns: Vec<ColumnInfo>) {
        let schema = relation.schema().clone();
        self.0.lock().insert(Arc::as_ptr(&schema).addr(), (schema, columns));
    }

    /// Returns the metadata of each column of the unoptimised `plan`. A computed column has none.
    pub fn trace_metadata(&self, plan: &LogicalPlan) -> Vec<HashMap<String, String>> {
        let relations = self.0.lock();
        let trace_column = |index| {
            let mut metadata = HashMap::new();
            for (plan, index) in
                std::iter::successors(Some((plan, index)), |(plan, index)| find_input_column(plan, *index))
            {
                let Some((schema, columns)) = relations.get(&Arc::as_ptr(plan.schema()).addr()) else {
                    continue;
                };
                let Some(column) = columns.iter().find(|column| column.name == *schema.field(index).name())
                else {
                    continue;
                };
                for (key, value) in [(DESCRIPTION_KEY, &column.description), (UNIT_KEY, &column.unit)] {
                    if let Some(value) = value.as_ref().filter(|value| !value.is_empty()) {
                        metadata.entry(key.to_owned()).or_insert_with(|| value.clone());
                    }
                }
            }
            metadata
        };
        (0..plan.schema().fields().len()).map(trace_column).collect()
    }
}

/// Finds the input column whose values column `index` of `plan` returns unchanged. A security barrier has
/// none, so that the columns of a masked body stay hidden.
fn find_input_column(plan: &LogicalPlan, index: usize) -> Option<(&LogicalPlan, usize)> {
    let column = match plan {
        LogicalPlan::SubqueryAlias(alias) => return Some((&alias.input, index)),
        LogicalPlan::Projection(projection) => {
            let mut expr = projection.expr.get(index)?;
            while let Expr::Alias(alias) = expr {
                expr = &alias.expr;
            }
            expr.try_as_col()?.clone()
        }
        LogicalPlan::Aggregate(_)
        | LogicalPlan::Distinct(Distinct::All(_))
        | LogicalPlan::Filter(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Subquery(_)
        | LogicalPlan::Window(_) => Column::from(plan.schema().qualified_field(index)),
        _ => return None,
    };
    plan.inputs().into_iter().find_map(|input| Some((input, input.schema().maybe_index_of_column(&column)?)))
}

/// The user-visible names and the metadata of a query's columns.
pub(crate) struct ResultColumns {
    pub names: Vec<String>,
    pub metadata: Vec<HashMap<String, String>>,
}

impl ResultColumns {
    /// Returns the result's schema, with the data types of `schema`.
    pub fn build_schema(self, schema: &Schema) -> SchemaRef {
        let fields =
            itertools::izip!(schema.fields(), self.names, self.metadata).map(|(field, name, metadata)| {
                Field::new(name, field.data_type().clone(), true).with_metadata(metadata)
            });
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}
