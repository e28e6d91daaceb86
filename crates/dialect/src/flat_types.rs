//! Flat types, for clients such as Power BI that have no lists and shift zoned times.

use arrow::datatypes::DataType;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};

use crate::Dialect;
use crate::values::{ExprBuilder, TypedExpr};

/// Returns the type that [`flatten_types`] gives a column of `data_type`.
pub fn to_flat_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Timestamp(unit, _) => DataType::Timestamp(*unit, None),
        nested if nested.is_nested() => DataType::Utf8,
        other => other.clone(),
    }
}

/// Projects nested columns of `plan` as JSON strings, and timestamps as UTC without a time zone.
pub fn flatten_types(plan: LogicalPlan) -> Result<LogicalPlan> {
    if plan.schema().fields().iter().all(|field| to_flat_type(field.data_type()) == *field.data_type()) {
        return Ok(plan);
    }
    let builder = ExprBuilder::new(Dialect::Postgres, "UTC")?;
    let flatten = |(qualifier, field): (Option<&_>, &arrow::datatypes::FieldRef)| {
        let column = Expr::Column(Column::from((qualifier, field)));
        let flat = match to_flat_type(field.data_type()) {
            same if same == *field.data_type() => return column,
            DataType::Utf8 => builder.build_to_json(&TypedExpr::new(column, field.data_type().clone())).expr,
            // Arrow's cast drops the zone without changing the stored value, which is UTC.
            zoneless => cast(column, zoneless),
        };
        flat.alias_qualified(qualifier.cloned(), field.name())
    };
    let columns: Vec<Expr> = plan.schema().iter().map(flatten).collect();
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}
