//! Restates the filters of remote scans as comparisons of plain columns, which sources can evaluate.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

use crate::concatenation::find_concatenated_column;
use crate::connector::get_remote_table;
use crate::expressions::build_column;
use crate::time_ranges::convert_to_time_ranges;

pub(crate) fn normalize_scan_filters(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::TableScan(scan) => {
            let filters = normalize_filters(&scan, state)?;
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { filters, ..scan })))
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}

fn normalize_filters(scan: &TableScan, state: &SessionState) -> Result<Vec<Expr>> {
    let Some(table) = get_remote_table(scan).filter(|_| !scan.filters.is_empty()) else {
        return Ok(scan.filters.clone());
    };
    let schema = DFSchema::try_from_qualified_schema(scan.table_name.clone(), &table.get_schema())?;
    let replace_concatenation = |node: Expr| {
        Ok(match find_concatenated_column(&node, table.as_ref(), &schema, |index| index) {
            Some(index) => Transformed::yes(build_column(&schema, index)),
            None => Transformed::no(node),
        })
    };
    let filters =
        scan.filters.iter().map(|filter| filter.clone().transform_down(replace_concatenation).data());
    let filters: Vec<Expr> = filters.collect::<Result<_>>()?;
    // A connector derives a superset of a filter on several columns by itself.
    let (single, mixed): (Vec<_>, Vec<_>) =
        filters.iter().cloned().partition(|filter| filter.column_refs().len() == 1);
    let converted = convert_to_time_ranges(&single, &schema, state);
    Ok(converted.map_or(filters, |converted| [converted, mixed].concat()))
}
