//! Traces a plan's output columns back to the remote tables that they come from.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use crate::connector::{RemoteTable, get_remote_table};
use crate::expressions::{build_column, find_column_index, is_bound_by_schema, rewrite_for_input};
use crate::security_barrier::is_security_barrier;
use crate::table::get_projection;

/// A column of a remote table.
pub struct SourceColumn {
    /// The table that is scanned.
    pub table: Arc<dyn RemoteTable>,
    /// The column's index in the table.
    pub index: usize,
    /// Whether a filter or join condition between the scan and the traced node references the column.
    pub has_predicate: bool,
}

/// Returns the remote column that `expr`, which is over the inputs of `node`, passes on unchanged.
pub fn find_source_column(node: &LogicalPlan, expr: &Expr) -> Option<SourceColumn> {
    let (input, index) = node
        .inputs()
        .into_iter()
        .find_map(|input| Some((input, find_column_index(expr, input.schema())?)))?;
    let column = build_column(input.schema(), index);
    match input {
        LogicalPlan::TableScan(scan) => Some(SourceColumn {
            table: get_remote_table(scan)?,
            index: get_projection(scan)[index],
            has_predicate: false,
        }),
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            find_source_column(input, &rewrite_for_input(&column, input, input.inputs()[0])?)
        }
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
            let is_referenced =
                |predicate: &Expr| predicate.exists(|node| Ok(*node == column)).unwrap_or(true);
            let source = find_source_column(input, &column)?;
            let has_predicate = source.has_predicate || input.expressions().iter().any(is_referenced);
            Some(SourceColumn { has_predicate, ..source })
        }
        LogicalPlan::Sort(_) | LogicalPlan::Subquery(_) => find_source_column(input, &column),
        _ if is_security_barrier(input) => find_source_column(input, &column),
        _ => None,
    }
}

/// Selects columns of remote tables, by table and column index.
pub(crate) type ColumnSelector = fn(&dyn RemoteTable, usize) -> bool;

/// Returns whether `plan` or one of its subqueries scans a table that has a selected column.
pub(crate) fn has_selected_column(plan: &LogicalPlan, is_selected: ColumnSelector) -> bool {
    let mut is_found = false;
    // The closure cannot fail.
    let _ = plan.apply_with_subqueries(|node| {
        is_found |=
            matches!(node, LogicalPlan::TableScan(_)) && trace_columns(node, is_selected).contains(&true);
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    });
    is_found
}

/// Returns, for each output column, whether it may derive from a selected column. In doubt it does.
pub(crate) fn trace_columns(plan: &LogicalPlan, is_selected: ColumnSelector) -> Vec<bool> {
    let column_count = plan.schema().fields().len();
    if let LogicalPlan::TableScan(scan) = plan {
        let source = get_remote_table(scan);
        let is_selected_index =
            |index| source.as_ref().is_some_and(|source| is_selected(source.as_ref(), index));
        return get_projection(scan).into_iter().map(is_selected_index).collect();
    }
    let inputs: Vec<(&DFSchema, Vec<bool>)> = plan
        .inputs()
        .into_iter()
        .map(|input| (input.schema().as_ref(), trace_columns(input, is_selected)))
        .collect();
    let has_selected = inputs.iter().any(|(_, flags)| flags.contains(&true));
    let is_derived = |expr: &Expr| {
        let found = expr.exists(|node| {
            Ok(match node {
                Expr::Column(column) => inputs
                    .iter()
                    .find_map(|(schema, flags)| Some(flags[schema.maybe_index_of_column(column)?]))
                    .unwrap_or(has_selected),
                Expr::ScalarSubquery(query) => {
                    has_selected || trace_columns(&query.subquery, is_selected).contains(&true)
                }
                _ => false,
            })
        });
        found.unwrap_or(true)
    };
    match plan {
        LogicalPlan::Projection(projection) => projection.expr.iter().map(is_derived).collect(),
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            distinct.select_expr.iter().map(is_derived).collect()
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            (0..column_count).map(|index| inputs.iter().any(|(_, flags)| flags[index])).collect()
        }
        LogicalPlan::RecursiveQuery(_) => vec![has_selected; column_count],
        // A lateral input can return the other input's selected column as its own.
        LogicalPlan::Join(join) if inputs[0].1.contains(&true) && has_outer_reference(&join.right) => {
            let is_right = |column: &Expr| !is_bound_by_schema(column, join.left.schema());
            let columns = (0..column_count).map(|index| build_column(plan.schema(), index));
            columns.map(|column| is_right(&column) || is_derived(&column)).collect()
        }
        _ => (0..column_count).map(|index| is_derived(&build_column(plan.schema(), index))).collect(),
    }
}

fn has_outer_reference(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}
