//! Computes a CTE once for all its references, where that reads no more rows than computing it for each.
//!
//! The binder copies a CTE's body to each reference, so a statement is first planned with full pushdown into
//! every copy. If one copy is read in full anyway, the statement is planned again with a scan of one
//! materialized result at each reference. That decision affects only the cost of a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::find_out_reference_exprs;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, Projection, TableScan};
use itertools::Itertools;

use crate::connector::{build_table_scan, downcast_remote_table, get_remote_table};
use crate::cte_marker::{LoweredCte, get_cte_id};
use crate::expressions::build_column;
use crate::lineage::{ColumnSelector, trace_columns};
use crate::lower::{InputRequirements, Lowering};
use crate::materialized_cte::{CteTable, build_materializing_plan};
use crate::optimize::optimize_plan;
use crate::options::QueryProperties;
use crate::security_barrier::{is_leakproof, is_security_barrier};
use crate::table::get_projection;

/// A predicate on such a column can add rows, so it must reach the scan.
const SELECTS_ROWS: ColumnSelector =
    |table, index| table.is_parameter_column(index) || table.can_override_default(index);

#[derive(Clone, Copy)]
struct SharingOptions {
    /// Whether it is defined inside a security barrier.
    is_masked: bool,
    requires_consistent_read: bool,
}

/// Returns the lowered `statement` with shared CTEs, or `None` if none is worth sharing. `lowering` must have
/// lowered the optimized `statement`.
pub(crate) fn lower_with_shared_ctes(
    statement: &LogicalPlan,
    lowering: &Lowering,
    properties: &QueryProperties,
) -> Result<Option<LogicalPlan>> {
    let (copies, options) = (lowering.lowered_ctes.take(), lowering.context.options);
    if copies.is_empty() || !options.pushdown || options.split.is_some() {
        return Ok(None);
    }
    let optimize = |plan| optimize_plan(plan, lowering.context.state, properties);
    let barriers = collect_nodes(statement, is_security_barrier);
    let mut candidates = BTreeMap::new();
    for (id, markers) in collect_nodes(statement, |node| get_cte_id(node).is_some())
        .into_iter()
        .into_group_map_by(|marker| get_cte_id(marker).unwrap_or_default())
    {
        if markers.len() < 2 || !can_share(&markers) {
            continue;
        }
        let copies = copies.iter().filter(|copy| get_cte_id(&copy.marker) == Some(id)).collect_vec();
        let requires_consistent_read = copies.iter().any(|copy| copy.requires_consistent_read);
        // A copy that the aggregate index serves is no reason to scan.
        let needs_scan = requires_consistent_read
            && !collect_nodes(&markers[0], |node| matches!(node, LogicalPlan::Aggregate(_))).is_empty();
        let body_restrictions = list_restrictions(&lowering.apply_rules(optimize(markers[0].clone())?)?);
        let is_read_in_full = |copy: &&LoweredCte| {
            !copy.is_looked_up
                && !copy.has_limit_hint
                && (copy.requires_consistent_read || !needs_scan)
                && list_restrictions(&copy.marker) == body_restrictions
        };
        if copies.iter().any(is_read_in_full) {
            let is_masked = barriers.iter().any(|barrier| !collect_markers(barrier, id).is_empty());
            candidates.insert(id, SharingOptions { is_masked, requires_consistent_read });
        }
    }
    // Whether sharing is safe depends on the columns that the optimized references need.
    'attempts: loop {
        let (mut plans, mut tables) = (vec![statement.clone()], Vec::new());
        // An outer CTE has a higher id, and its body then counts as one reference to those that it reads.
        for id in candidates.keys().rev() {
            let markers = plans.iter().flat_map(|plan| collect_markers(plan, *id)).collect_vec();
            let [marker, _, ..] = &markers[..] else { continue };
            let table = Arc::new(CteTable::new(*id, marker.schema()));
            plans = plans.into_iter().map(|plan| replace_markers(plan, &table)).try_collect()?;
            plans.push(marker.clone());
            tables.push(table);
        }
        if tables.is_empty() {
            return Ok(None);
        }
        let bodies = plans.split_off(1);
        let mut optimized: Vec<_> = plans.into_iter().map(optimize).try_collect()?;
        for (table, body) in tables.iter().zip(bodies) {
            let Some(columns) = select_columns(table, &body, &optimized) else {
                candidates.remove(&table.id);
                continue 'attempts;
            };
            let exprs = columns.iter().map(|index| build_column(body.schema(), *index)).collect();
            optimized.push(optimize(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(body))?))?);
            table.set_stored_columns(columns);
        }
        let mut plan = lowering.lower_statement(&optimized[0])?;
        for (table, body) in tables.into_iter().zip(&optimized[1..]) {
            let SharingOptions { is_masked, requires_consistent_read } = candidates[&table.id];
            let requirements = InputRequirements { requires_consistent_read, ..InputRequirements::default() };
            let body = lowering.lower_with_rules(body, &requirements)?;
            plan = build_materializing_plan(table, body, is_masked, plan);
        }
        return Ok(Some(plan));
    }
}

/// Returns the nodes of `plan` and of its subqueries that satisfy `predicate`, parents first.
fn collect_nodes(plan: &LogicalPlan, predicate: impl Fn(&LogicalPlan) -> bool) -> Vec<LogicalPlan> {
    let mut nodes = Vec::new();
    // The closure cannot fail.
    let _ = plan.apply_with_subqueries(|node| {
        nodes.extend(predicate(node).then(|| node.clone()));
        Ok(TreeNodeRecursion::Continue)
    });
    nodes
}

fn collect_markers(plan: &LogicalPlan, id: usize) -> Vec<LogicalPlan> {
    collect_nodes(plan, |node| get_cte_id(node) == Some(id))
}

fn collect_scans(plan: &LogicalPlan) -> Vec<TableScan> {
    let nodes = collect_nodes(plan, |node| matches!(node, LogicalPlan::TableScan(_))).into_iter();
    nodes.filter_map(|node| if let LogicalPlan::TableScan(scan) = node { Some(scan) } else { None }).collect()
}

/// Returns whether the copies of a CTE are identical, independent of the rest of the statement, and costly.
fn can_share(markers: &[LogicalPlan]) -> bool {
    // Scans compare equal whatever their sources, which resolving a table's defaults replaces.
    let list_sources = |marker: &LogicalPlan| {
        collect_scans(marker).iter().map(|scan| Arc::as_ptr(&scan.source).addr()).collect_vec()
    };
    let nodes = collect_nodes(&markers[0], |_| true);
    let has_work = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => get_remote_table(scan).is_some(),
        LogicalPlan::Projection(projection) => projection.expr.iter().any(Expr::is_volatile),
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Values(_)
        | LogicalPlan::EmptyRelation(_) => false,
        _ => true,
    };
    nodes.iter().any(has_work)
        && markers.iter().all_equal()
        && markers.iter().map(list_sources).all_equal()
        && is_self_contained(&nodes)
}

/// Returns whether `nodes` define every outer column and recursive work table that they reference.
fn is_self_contained(nodes: &[LogicalPlan]) -> bool {
    let is_defined = |reference: Expr| {
        matches!(reference, Expr::OuterReferenceColumn(_, column)
            if nodes.iter().any(|node| node.schema().has_column(&column)))
    };
    let has_recursive_query = |table: &CteWorkTable| {
        nodes
            .iter()
            .any(|node| matches!(node, LogicalPlan::RecursiveQuery(query) if query.name == table.name()))
    };
    nodes.iter().all(|node| {
        let provider = match node {
            LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).ok(),
            _ => None,
        };
        provider
            .as_ref()
            .and_then(|table| table.downcast_ref::<CteWorkTable>())
            .is_none_or(has_recursive_query)
            && node.expressions().iter().flat_map(find_out_reference_exprs).all(is_defined)
    })
}

/// Summarizes what restricts the reads of an optimized plan: the filters and pushdowns of its remote scans, and its limits.
fn list_restrictions(plan: &LogicalPlan) -> Vec<usize> {
    let get_restriction = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => get_remote_table(scan)
            .map(|table| if table.is_reduced() { usize::MAX } else { scan.filters.len() }),
        LogicalPlan::Sort(sort) => sort.fetch,
        LogicalPlan::Limit(limit) => match limit.get_fetch_type() {
            Ok(FetchType::Literal(row_count)) => row_count,
            _ => None,
        },
        _ => None,
    };
    collect_nodes(plan, |node| get_restriction(node).is_some()).iter().filter_map(get_restriction).collect()
}

fn replace_markers(plan: LogicalPlan, table: &Arc<CteTable>) -> Result<LogicalPlan> {
    plan.transform_down_with_subqueries(|node| match &node {
        LogicalPlan::SubqueryAlias(marker) if get_cte_id(&node) == Some(table.id) => {
            build_table_scan(marker.alias.clone(), table.clone()).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    })
    .data()
}

/// Returns the indexes of the columns of `body` that the scans of `table` in `plans` need, or `None` if
/// computing them for all rows could change the statement's result.
fn select_columns(table: &CteTable, body: &LogicalPlan, plans: &[LogicalPlan]) -> Option<Vec<usize>> {
    let (mut columns, mut unfiltered_columns) = (BTreeSet::new(), BTreeSet::new());
    let reads_table =
        |scan: &TableScan| downcast_remote_table::<CteTable>(scan).is_some_and(|other| other.id == table.id);
    for scan in plans.iter().flat_map(collect_scans).filter(reads_table) {
        columns.extend(get_projection(&scan));
        for column in scan.filters.iter().flat_map(Expr::column_refs) {
            columns.insert(body.schema().index_of_column_by_name(None, &column.name)?);
        }
        if scan.filters.is_empty() {
            unfiltered_columns.extend(get_projection(&scan));
        }
    }
    let selects_rows = trace_columns(body, SELECTS_ROWS);
    // A reference's filter may be what keeps an expression such as `1 / x` from failing.
    let is_safe = |index: &usize| {
        !selects_rows[*index]
            && (unfiltered_columns.contains(index)
                || is_leakproof(&build_column(body.schema(), *index), body))
    };
    columns.iter().all(is_safe).then(|| columns.into_iter().collect())
}
