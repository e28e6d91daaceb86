//! Orders a join whose inputs are all read in full, so that its intermediate results stay small.
//!
//! There are no column statistics. A join key is assumed to have as many distinct values as the smallest table
//! that is equated with it has rows, which is exact for a foreign key.

use std::collections::HashMap;

use datafusion::common::Result;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, TableScan};
use itertools::Itertools;

use super::conditions::derive_dynamic_filters;
use super::find_outer_values;
use super::order::MAX_STARTS;
use crate::connector::LookupSupport;
use crate::dynamic_filter::collect_scans_with_filters;
use crate::execution::RuntimeInputId;
use crate::lower::{InputRequirements, Lowering};

const EQUALITY_SELECTIVITY: f64 = 0.2;
const DEFAULT_SELECTIVITY: f64 = 0.5;
/// The assumed number of groups for each input row.
const GROUPING_SELECTIVITY: f64 = 0.1;
/// The assumed size of an input that is not a table, such as a generator.
const DEFAULT_ROWS: f64 = 1e3;

#[derive(Clone, Copy)]
struct Cardinality {
    unfiltered_rows: f64,
    rows: f64,
}

/// A join condition, with the indexes of the relations that it references.
struct Predicate {
    relations: Vec<usize>,
    is_equality: bool,
    selectivity: f64,
}

/// Returns the indexes of `relations` in join order, or `None` if the order decides which rows are read.
pub(super) fn choose_local_join_order(
    relations: &[LogicalPlan],
    conditions: &[Expr],
    input_requirements: &[InputRequirements],
    lowering: &Lowering,
) -> Result<Option<Vec<usize>>> {
    // Two inputs need no order: the join hashes whichever proves smaller.
    if relations.len() < 3 {
        return Ok(None);
    }
    for (relation, requirements) in relations.iter().zip(input_requirements) {
        if depends_on_order(relation, conditions, requirements, lowering)? {
            return Ok(None);
        }
    }
    let sizes: Vec<_> = relations.iter().map(|plan| estimate_cardinality(plan, lowering)).try_collect()?;
    let predicates = build_predicates(relations, conditions, &sizes);
    let starts =
        (0..sizes.len()).sorted_by(|a, b| sizes[*a].rows.total_cmp(&sizes[*b].rows)).take(MAX_STARTS);
    let orders = starts.map(|start| build_greedy_order(start, &sizes, &predicates));
    Ok(orders.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(order, _)| order))
}

/// Returns whether `relation` is lateral, or has a scan that the keys of the other relations can restrict.
fn depends_on_order(
    relation: &LogicalPlan,
    conditions: &[Expr],
    requirements: &InputRequirements,
    lowering: &Lowering,
) -> Result<bool> {
    let schema = relation.schema();
    let own_keys = derive_dynamic_filters(
        conditions,
        |column| !schema.has_column(column),
        schema,
        RuntimeInputId::new(),
    );
    let keys =
        own_keys.into_iter().map(|(_, key)| key).chain(requirements.keys.iter().cloned()).collect_vec();
    for (scan, scan_keys) in collect_scans_with_filters(relation, &keys) {
        let scan = lowering.plan_remote_scan(scan, &scan_keys, None)?;
        if scan.is_some_and(|scan| scan.get_lookup_support() != LookupSupport::Unsupported) {
            return Ok(true);
        }
    }
    Ok(!find_outer_values(relation, |_| true).is_empty())
}

fn estimate_cardinality(plan: &LogicalPlan, lowering: &Lowering) -> Result<Cardinality> {
    let inputs: Vec<_> =
        plan.inputs().into_iter().map(|input| estimate_cardinality(input, lowering)).try_collect()?;
    let from_rows = |rows| Cardinality { unfiltered_rows: rows, rows };
    let largest_input = inputs.iter().copied().max_by(|a, b| a.rows.total_cmp(&b.rows));
    let max_rows = plan.max_rows().map(|rows| rows as f64);
    let size = match (plan, largest_input) {
        (LogicalPlan::TableScan(scan), _) => from_rows(estimate_scan_rows(scan, lowering)?),
        (LogicalPlan::Filter(filter), Some(input)) => {
            let selectivity: f64 =
                split_conjunction(&filter.predicate).into_iter().map(estimate_selectivity).product();
            Cardinality { rows: input.rows * selectivity, ..input }
        }
        (LogicalPlan::Aggregate(_), Some(input)) => from_rows(input.rows * GROUPING_SELECTIVITY),
        (LogicalPlan::Union(_), _) => from_rows(inputs.iter().map(|input| input.rows).sum()),
        (_, input) => input.unwrap_or(from_rows(max_rows.unwrap_or(DEFAULT_ROWS))),
    };
    Ok(Cardinality {
        unfiltered_rows: size.unfiltered_rows.max(1.0),
        rows: size.rows.min(max_rows.unwrap_or(f64::MAX)),
    })
}

fn estimate_scan_rows(scan: &TableScan, lowering: &Lowering) -> Result<f64> {
    if let Some(remote_scan) = lowering.plan_remote_scan(scan, &[], None)? {
        return Ok(remote_scan.estimate_rows().row_count);
    }
    let provider = source_as_provider(&scan.source).ok();
    let Some(table) = provider.as_ref().and_then(|provider| provider.downcast_ref::<MemTable>()) else {
        return Ok(DEFAULT_ROWS);
    };
    let partitions = table.batches.iter().filter_map(|partition| partition.try_read().ok());
    Ok(partitions.map(|batches| batches.iter().map(|batch| batch.num_rows() as f64).sum::<f64>()).sum())
}

fn as_equality(condition: &Expr) -> Option<[&Expr; 2]> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) => {
            Some([left, right])
        }
        _ => None,
    }
}

fn estimate_selectivity(condition: &Expr) -> f64 {
    if as_equality(condition).is_some() { EQUALITY_SELECTIVITY } else { DEFAULT_SELECTIVITY }
}

fn build_predicates(relations: &[LogicalPlan], conditions: &[Expr], sizes: &[Cardinality]) -> Vec<Predicate> {
    let list_relations = |expr: &Expr| {
        let find_relation = |column| relations.iter().position(|plan| plan.schema().has_column(column));
        expr.column_refs().into_iter().filter_map(find_relation).sorted().dedup().collect_vec()
    };
    let mut key_classes = HashMap::<&Expr, usize>::new();
    for (class, keys) in conditions.iter().filter_map(as_equality).enumerate() {
        let merged = keys.map(|key| key_classes.insert(key, class));
        key_classes
            .values_mut()
            .filter(|other| merged.contains(&Some(**other)))
            .for_each(|other| *other = class);
    }
    let distinct_counts = (key_classes.iter())
        .flat_map(|(key, class)| {
            list_relations(key).into_iter().map(|index| (*class, sizes[index].unfiltered_rows))
        })
        .into_grouping_map()
        .min_by(|_, a, b| a.total_cmp(b));
    let build_predicate = |condition| {
        let key_class = as_equality(condition).and_then(|[key, _]| key_classes.get(key).copied());
        let distinct_count = key_class.and_then(|class| distinct_counts.get(&class));
        let selectivity = distinct_count.map_or(DEFAULT_SELECTIVITY, |count| count.recip());
        Predicate { relations: list_relations(condition), is_equality: key_class.is_some(), selectivity }
    };
    conditions.iter().map(build_predicate).collect()
}

/// Returns the order that always adds the relation with the smallest result, and the sum of the results' rows.
fn build_greedy_order(start: usize, sizes: &[Cardinality], predicates: &[Predicate]) -> (Vec<usize>, f64) {
    let mut is_joined = vec![false; sizes.len()];
    is_joined[start] = true;
    let (mut order, mut rows, mut cost) = (vec![start], sizes[start].rows, 0.0);
    loop {
        let estimate_join = |next: usize| {
            let is_applicable = |predicate: &&Predicate| {
                predicate.relations.contains(&next)
                    && predicate.relations.iter().all(|index| *index == next || is_joined[*index])
            };
            let (equalities, others): (Vec<_>, Vec<_>) =
                predicates.iter().filter(is_applicable).partition(|predicate| predicate.is_equality);
            // The keys of one join are rarely independent, so only the most selective counts.
            let key_selectivity =
                equalities.iter().map(|predicate| predicate.selectivity).fold(1.0, f64::min);
            let selectivity: f64 = others.iter().map(|predicate| predicate.selectivity).product();
            (next, rows.max(1.0) * sizes[next].rows * key_selectivity * selectivity)
        };
        let candidates = (0..sizes.len()).filter(|next| !is_joined[*next]).map(estimate_join);
        let Some((next, result_rows)) = candidates.min_by(|a, b| a.1.total_cmp(&b.1)) else {
            return (order, cost);
        };
        order.push(next);
        is_joined[next] = true;
        rows = result_rows;
        cost += result_rows;
    }
}
