//! Turns a join with one constant row, such as a CTE of report dates, into a filter.

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::decorrelate::has_subquery;
use crate::expressions::{add_filter, build_all_columns, project_as, substitute_columns};
use crate::join::{collect_join_conditions, is_lateral_input};

const MAX_VALUE_NODES: usize = 20;

/// Applies only if the join condition has a time or a float, whose comparisons with constants can narrow a read.
/// Other conditions are served as well by a lookup join.
#[derive(Debug)]
pub(crate) struct InlineConstantRow;

impl OptimizerRule for InlineConstantRow {
    fn name(&self) -> &str {
        "inline_constant_row"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::Join(join @ Join { join_type: JoinType::Inner, .. }) = &plan {
            for (row, other) in [(&join.right, &join.left), (&join.left, &join.right)] {
                if let Some(inlined) = inline_row(join, row, other)? {
                    return Ok(Transformed::yes(inlined));
                }
            }
        }
        Ok(Transformed::no(plan))
    }
}

fn inline_row(join: &Join, row: &LogicalPlan, other: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let Some(values) = as_constant_row(row) else { return Ok(None) };
    let conditions = collect_join_conditions(join);
    let has_range_column = conditions.iter().flat_map(Expr::column_refs).any(|column| {
        other
            .schema()
            .qualified_field_from_column(column)
            .is_ok_and(|(_, field)| field.data_type().is_temporal() || field.data_type().is_floating())
    });
    if !has_range_column || is_lateral_input(other, row.schema()) {
        return Ok(None);
    }
    let inline = |exprs: Vec<Expr>| -> Result<Vec<Expr>> {
        exprs
            .iter()
            .map(|expr| substitute_columns(expr, row.schema(), |index| values[index].clone()))
            .collect()
    };
    let filtered = add_filter(other.clone(), inline(conditions)?)?;
    project_as(filtered, inline(build_all_columns(&join.schema))?, &join.schema).map(Some)
}

/// Returns the values of `plan` if it is exactly one row of constants.
fn as_constant_row(plan: &LogicalPlan) -> Option<Vec<Expr>> {
    let values = match plan {
        LogicalPlan::EmptyRelation(empty) if empty.produce_one_row && empty.schema.fields().is_empty() => {
            Vec::new()
        }
        LogicalPlan::Values(values) if values.values.len() == 1 => values.values[0].clone(),
        LogicalPlan::SubqueryAlias(alias) => return as_constant_row(&alias.input),
        LogicalPlan::Projection(projection) => {
            let inputs = as_constant_row(&projection.input)?;
            let inline =
                |expr| substitute_columns(expr, projection.input.schema(), |index| inputs[index].clone());
            projection.expr.iter().map(inline).collect::<Result<_>>().ok()?
        }
        _ => return None,
    };
    // Inlining copies each value to all its uses, so a value must be small.
    let is_inlinable = |(value, field): (&Expr, &FieldRef)| {
        let mut node_count = 0;
        let is_too_large = value.exists(|_| {
            node_count += 1;
            Ok(node_count > MAX_VALUE_NODES)
        });
        is_too_large.is_ok_and(|is_too_large| !is_too_large)
            && !(value.is_volatile() || value.contains_outer() || has_subquery(value))
            && value.get_type(&DFSchema::empty()).is_ok_and(|data_type| data_type == *field.data_type())
    };
    values
        .iter()
        .zip(plan.schema().fields())
        .all(is_inlinable)
        .then(|| values.into_iter().map(|value| value.unalias_nested().data).collect())
}
