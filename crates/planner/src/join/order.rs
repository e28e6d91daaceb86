//! Picks the order of a join's inputs that reads the fewest remote rows.
//!
//! Filter selectivity usually determines the first input. Otherwise row counts are requested from the
//! source, at the cost of one round trip. Estimates affect only the cost of a plan, never its result.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::future::join_all;
use itertools::Itertools;

use super::conditions::derive_dynamic_filters;
use super::find_outer_values;
use crate::connector::{LookupSupport, RemoteScan, RowEstimate, get_remote_table};
use crate::dynamic_filter::{DynamicFilter, collect_scans_with_filters};
use crate::execution::RuntimeInputId;
use crate::lower::{InputRequirements, Lowering};

/// The assumed row count of a build side that a parent join supplies.
const PARENT_BUILD_ROWS: f64 = 100.0;
/// The assumed upper bound of the rows that match one build-side row.
const MAX_ROWS_PER_KEY: f64 = 1e3;
/// The cost of reading a table before the relations that set its parameter columns, which would lose rows.
const UNSET_PARAMETER_COST: f64 = 1e25;
/// The cost of reading a table before the relations that bound its range column.
const UNBOUNDED_RANGE_COST: f64 = 1e9;
const LOCAL_TABLE_ROWS: f64 = 10.0;
/// A first input estimated at up to this many rows is chosen without requesting row counts.
const MAX_ROWS_WITHOUT_COUNT: f64 = 1e3;
/// Every start is tried for up to this many inputs; beyond it, the few smallest.
pub(super) const MAX_STARTS: usize = 8;

/// Remote row counts by [`RemoteScan::get_row_count_key`]. Lowering records the missing ones, and runs again
/// once they are fetched.
#[derive(Default)]
pub(crate) struct RowCountEstimates {
    cached: HashMap<String, Option<u64>>,
    missing: RefCell<HashMap<String, Arc<dyn RemoteScan>>>,
}

impl RowCountEstimates {
    /// Returns a future of the missing counts, or `None` if none is missing.
    pub(crate) fn fetch_missing(self) -> Option<impl Future<Output = Self>> {
        let (keys, scans): (Vec<_>, Vec<_>) = self.missing.into_inner().into_iter().unzip();
        (!keys.is_empty()).then_some(async move {
            let requests: Vec<_> = scans.iter().map(|scan| scan.fetch_row_count()).collect();
            Self { cached: keys.into_iter().zip(join_all(requests).await).collect(), ..Self::default() }
        })
    }

    fn get_row_count(&self, scan: &Arc<dyn RemoteScan>) -> Option<f64> {
        let key = scan.get_row_count_key()?;
        let Some(row_count) = self.cached.get(&key) else {
            self.missing.borrow_mut().entry(key).or_insert_with(|| scan.clone());
            return None;
        };
        row_count.map(|row_count| row_count as f64)
    }
}

/// The positions of the relations, in the order in which to join them.
pub(super) fn choose_join_order(
    relations: &[LogicalPlan],
    conditions: &[Expr],
    input_requirements: &[InputRequirements],
    lowering: &Lowering,
) -> Result<Vec<usize>> {
    let count_available_keys = |plan: &LogicalPlan| {
        let is_other = |column: &Column| !plan.schema().has_column(column);
        let keys = derive_dynamic_filters(conditions, is_other, plan.schema(), RuntimeInputId::new());
        count_binding_keys(plan, &keys.into_iter().map(|(_, key)| key).collect_vec())
    };
    let mut enumerator = JoinEnumerator {
        relations,
        conditions,
        input_requirements,
        lowering,
        max_binding_keys: relations.iter().map(count_available_keys).collect(),
        uses_remote_counts: false,
    };
    let mut orders = enumerator.enumerate_orders()?;
    let is_ambiguous = orders.iter().filter(|candidate| candidate.has_optional_lookup).count() > 1
        && orders.first().is_some_and(|best| best.first_rows > MAX_ROWS_WITHOUT_COUNT);
    if is_ambiguous {
        enumerator.uses_remote_counts = true;
        orders = enumerator.enumerate_orders()?;
    }
    Ok(orders.into_iter().next().map_or_else(|| (0..relations.len()).collect(), |candidate| candidate.order))
}

/// The numbers of dynamic filters that decide what a relation reads.
#[derive(Clone, Copy, Default, PartialEq)]
struct BindingKeyCounts {
    parameters: usize,
    range_bounds: usize,
}

fn count_binding_keys(plan: &LogicalPlan, keys: &[DynamicFilter]) -> BindingKeyCounts {
    let mut counts = BindingKeyCounts::default();
    for (scan, keys) in collect_scans_with_filters(plan, keys) {
        let Some(table) = get_remote_table(scan) else { continue };
        for key in keys {
            counts.parameters += usize::from(!key.is_range() && table.is_parameter_column(key.subject));
            counts.range_bounds += usize::from(key.is_range() && table.is_range_column(key.subject));
        }
    }
    counts
}

struct JoinEnumerator<'a> {
    relations: &'a [LogicalPlan],
    conditions: &'a [Expr],
    input_requirements: &'a [InputRequirements],
    lowering: &'a Lowering<'a>,
    /// For each relation, the counts if it is joined last.
    max_binding_keys: Vec<BindingKeyCounts>,
    uses_remote_counts: bool,
}

struct JoinOrder {
    order: Vec<usize>,
    cost: f64,
    first_rows: f64,
    has_optional_lookup: bool,
}

#[derive(Default)]
struct ScanCost {
    rows: f64,
    has_optional_lookup: bool,
}

impl JoinEnumerator<'_> {
    /// Returns the best order for each possible first input, cheapest first. Table names break ties.
    fn enumerate_orders(&self) -> Result<Vec<JoinOrder>> {
        let mut starts = Vec::new();
        for start in (0..self.relations.len()).filter(|start| self.can_follow(*start, &[])) {
            starts.push((start, self.estimate_scan_cost(start, &[], PARENT_BUILD_ROWS)?.rows));
        }
        starts.sort_by(|a, b| {
            a.1.total_cmp(&b.1).then_with(|| self.list_table_names(a.0).cmp(&self.list_table_names(b.0)))
        });
        let mut orders: Vec<_> = starts
            .into_iter()
            .take(MAX_STARTS)
            .map(|(start, rows)| self.build_greedy_order(start, rows))
            .try_collect()?;
        orders.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        Ok(orders)
    }

    fn list_table_names(&self, relation: usize) -> Vec<String> {
        let scans = collect_scans_with_filters(&self.relations[relation], &[]);
        scans.iter().filter_map(|(scan, _)| Some(get_remote_table(scan)?.get_name().to_owned())).collect()
    }

    fn has_column(&self, relations: &[usize], column: &Column) -> bool {
        relations.iter().any(|relation| self.relations[*relation].schema().has_column(column))
    }

    /// A lateral body must follow the relations whose columns it references.
    fn can_follow(&self, next: usize, joined: &[usize]) -> bool {
        let others: Vec<_> = (0..self.relations.len()).filter(|other| *other != next).collect();
        let tables = find_outer_values(&self.relations[next], |column| self.has_column(&others, column));
        tables.iter().flat_map(|table| &table.columns).all(|column| self.has_column(joined, column))
    }

    fn build_greedy_order(&self, start: usize, first_rows: f64) -> Result<JoinOrder> {
        let mut rows =
            self.relations[start].max_rows().map_or(first_rows, |max_rows| first_rows.min(max_rows as f64));
        let mut candidate =
            JoinOrder { order: vec![start], cost: first_rows, first_rows: rows, has_optional_lookup: false };
        loop {
            let mut best: Option<(usize, f64, f64, ScanCost)> = None;
            for next in (0..self.relations.len())
                .filter(|next| !candidate.order.contains(next) && self.can_follow(*next, &candidate.order))
            {
                let schema = self.relations[next].schema();
                let keys = derive_dynamic_filters(
                    self.conditions,
                    |column| self.has_column(&candidate.order, column),
                    schema,
                    RuntimeInputId::new(),
                );
                let links = |condition: &Expr| {
                    let (here, there): (Vec<_>, Vec<_>) =
                        condition.column_refs().into_iter().partition(|column| schema.has_column(column));
                    !here.is_empty()
                        && !there.is_empty()
                        && there.iter().all(|column| self.has_column(&candidate.order, column))
                };
                let scan_cost =
                    self.estimate_scan_cost(next, &keys.into_iter().map(|(_, key)| key).collect_vec(), rows)?;
                let own = self.relations[next]
                    .max_rows()
                    .map_or(scan_cost.rows, |max_rows| scan_cost.rows.min(max_rows as f64))
                    .max(1.0);
                let (cost, result) = match self.conditions.iter().any(links) {
                    true => (
                        scan_cost.rows,
                        own.min(rows * MAX_ROWS_PER_KEY)
                            .max(rows.min(own * RowEstimate::DEFAULT_ROWS_PER_KEY)),
                    ),
                    false => (scan_cost.rows + rows.max(1.0) * (own - 1.0), rows * own),
                };
                if best.as_ref().is_none_or(|(_, best_cost, ..)| cost < *best_cost) {
                    best = Some((next, cost, result, scan_cost));
                }
            }
            let Some((next, cost, result, scan_cost)) = best else { return Ok(candidate) };
            candidate.order.push(next);
            candidate.cost += cost;
            candidate.has_optional_lookup |= scan_cost.has_optional_lookup;
            rows = result;
        }
    }

    /// Returns the cost of reading `relation` with only `keys`, if the other relations could bind more of it.
    fn estimate_unbound_cost(&self, relation: usize, keys: &[DynamicFilter]) -> f64 {
        let available = self.max_binding_keys[relation];
        if available == BindingKeyCounts::default() {
            return 0.0;
        }
        match count_binding_keys(&self.relations[relation], keys) {
            bound if bound.parameters < available.parameters => UNSET_PARAMETER_COST,
            bound if bound.range_bounds < available.range_bounds => UNBOUNDED_RANGE_COST,
            _ => 0.0,
        }
    }

    /// Estimates the rows read from `relation` when `build_rows` rows supply its `keys`.
    fn estimate_scan_cost(
        &self,
        relation: usize,
        keys: &[DynamicFilter],
        build_rows: f64,
    ) -> Result<ScanCost> {
        let plan = &self.relations[relation];
        let all_keys = [&self.input_requirements[relation].keys, keys].concat();
        let mut scan_cost =
            ScanCost { rows: self.estimate_unbound_cost(relation, keys), ..ScanCost::default() };
        for (scan, scan_keys) in collect_scans_with_filters(plan, &all_keys) {
            let Some(scan) = self.lowering.plan_remote_scan(scan, &scan_keys, None)? else {
                scan_cost.rows += LOCAL_TABLE_ROWS;
                continue;
            };
            let RowEstimate { mut row_count, rows_per_key } = scan.estimate_rows();
            if self.uses_remote_counts && row_count > MAX_ROWS_WITHOUT_COUNT {
                row_count = self.lowering.row_counts.get_row_count(&scan).unwrap_or(row_count);
            }
            scan_cost.has_optional_lookup |=
                matches!(scan.get_lookup_support(), LookupSupport::Optional | LookupSupport::Indivisible)
                    && !keys.is_empty();
            scan_cost.rows +=
                rows_per_key.map_or(row_count, |rows_per_key| row_count.min(build_rows * rows_per_key));
        }
        Ok(scan_cost)
    }
}
