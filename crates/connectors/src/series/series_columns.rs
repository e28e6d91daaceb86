//! Recognizes datapoints in a plan, so that gap filling can read the points next to its range.

use std::any::Any;
use std::sync::Arc;

use cdfsql_planner::lineage::find_source_column;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::tables::{ColumnKind, SeriesSource, SeriesTable};

/// If `time`, which is over the inputs of `node`, is the timestamp of datapoints, returns the columns of `node` that
/// identify their series.
pub fn find_series_columns(node: &LogicalPlan, time: &Expr) -> Option<Vec<Expr>> {
    let trace_column = |expr: &Expr| {
        let column = find_source_column(node, expr)?;
        let table: Arc<dyn Any + Send + Sync> = column.table;
        let source = table.downcast::<SeriesSource>().ok()?;
        Some((source.columns[column.index].kind, source))
    };
    let (_, source) = trace_column(time).filter(|(kind, source)| {
        *kind == ColumnKind::Timestamp
            && !matches!(source.table, SeriesTable::Latest | SeriesTable::Aggregates)
    })?;
    let is_series_column = |column: &Expr| {
        trace_column(column).is_some_and(|(kind, table)| {
            Arc::ptr_eq(&table, &source) && kind.is_per_read() && !matches!(kind, ColumnKind::Parameter(_))
        })
    };
    Some(node.schema().columns().into_iter().map(Expr::Column).filter(is_series_column).collect())
}
