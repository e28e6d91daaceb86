//! Restricts the remote right input of an ASOF join to the rows that its left input can match.
//!
//! ```text
//!   before:  AsOf l.k = r.k, l.t >= r.t       after:  Join l.k = d.k, l.t = d.t
//!              Left l                                   Left l
//!              Right r                                  AsOf d.k = r.k, d.t >= r.t
//!                                                         OuterValues d (l.k, l.t)
//!                                                         Join b.k = r.k, b.t >= r.t
//!                                                           Aggregate b: k, max(t) of OuterValues
//!                                                           Right r
//! ```
//! DataFusion's ASOF join reads its entire right input. The inner join becomes a lookup join instead.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, JoinType, Result};
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::logical_expr::{Aggregate, AsOfJoin, AsOfMatch, Expr, LogicalPlan, Operator, binary_expr};
use itertools::Itertools;

use super::builders::{build_join, build_null_safe_equality};
use super::domain::Domain;
use crate::connector::get_remote_table;
use crate::expressions::{generate_unique_name, project_to_schema, with_inputs};
use crate::final_aggregate::as_aggregate_call;
use crate::runtime_input::OuterValues;
use crate::table::downcast_source;

const BOUND_PURPOSE: &str = "asof_bound";

pub(super) fn restrict_right_input(join: AsOfJoin) -> Result<LogicalPlan> {
    let is_remote = join.right.exists(|node| {
        Ok(matches!(node, LogicalPlan::TableScan(scan) if get_remote_table(scan).is_some()))
    })?;
    let is_rewritten =
        matches!(&*join.left, LogicalPlan::TableScan(scan) if downcast_source::<OuterValues>(scan).is_some());
    let left_keys = join.on.iter().map(|(left, _)| left).chain([&join.match_condition.left]);
    let left_keys: Option<Vec<Column>> = left_keys.map(|key| key.try_as_col().cloned()).collect();
    let Some(left_keys) = left_keys.filter(|_| is_remote && !is_rewritten) else {
        return Ok(LogicalPlan::AsOfJoin(join));
    };
    let domain = Domain::new(left_keys.iter().cloned().unique().collect(), join.left.schema());
    // Returns a scan of the domain, and its columns for the equality keys and for the inequality.
    let scan_keys = |domain: &Domain| -> Result<(LogicalPlan, Vec<Expr>, Expr)> {
        let scan = domain.build_scan()?;
        let columns = domain.resolve_columns(scan.schema())?;
        let get_column = |key| {
            domain
                .outer
                .iter()
                .zip(&columns)
                .find(|(outer, _)| *outer == key)
                .map(|(_, column)| column.clone())
        };
        let mut keys: Vec<Expr> = left_keys.iter().filter_map(get_column).collect();
        let time = keys.pop().unwrap_or_default();
        Ok((scan, keys, time))
    };
    let AsOfMatch { op, right: right_time, .. } = *join.match_condition.clone();
    let right_keys = || join.on.iter().map(|(_, right)| right.clone());

    let (scan, keys, time) = scan_keys(&domain.clone_with_new_names())?;
    let bound_name = generate_unique_name(BOUND_PURPOSE);
    let bound = if matches!(op, Operator::Gt | Operator::GtEq) { max(time) } else { min(time) };
    let groups = keys.iter().cloned().unique().collect();
    let bounds =
        LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(scan), groups, vec![bound.alias(&bound_name)])?);
    let mut conditions: Vec<Expr> =
        keys.into_iter().zip(right_keys()).map(|(left, right)| left.eq(right)).collect();
    conditions.push(binary_expr(Expr::Column(Column::new_unqualified(bound_name)), op, right_time.clone()));
    let right = project_to_schema(
        build_join(bounds, join.right.as_ref().clone(), JoinType::Inner, conditions)?,
        join.right.schema(),
    )?;

    let (scan, keys, time) = scan_keys(&domain)?;
    let matches = LogicalPlan::AsOfJoin(AsOfJoin::try_new(
        Arc::new(scan),
        Arc::new(right),
        keys.into_iter().zip(right_keys()).collect(),
        AsOfMatch::new(time, op, right_time),
        join.join_constraint,
    )?);
    let pairs = domain.outer.iter().cloned().map(Expr::Column).zip(domain.resolve_columns(matches.schema())?);
    let conditions = pairs.map(|(outer, inner)| build_null_safe_equality(outer, inner)).collect();
    project_to_schema(
        build_join(join.left.as_ref().clone(), matches, JoinType::Left, conditions)?,
        &join.schema,
    )
}

/// Returns the right input of an ASOF join, bounded by each time of the left input instead of by the farthest one.
/// A connector that can look up the row nearest to each bound then reads only those rows.
pub fn bound_by_each_time(right: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    match right {
        LogicalPlan::Aggregate(aggregate) => {
            let [call @ Expr::Alias(alias)] = aggregate.aggr_expr.as_slice() else { return Ok(None) };
            let time = as_aggregate_call(call).and_then(|call| call.params.args.first());
            let Some(time) = time.filter(|_| alias.name.starts_with(&format!("${BOUND_PURPOSE}_"))) else {
                return Ok(None);
            };
            let groups =
                aggregate.group_expr.iter().cloned().chain([time.clone().alias(&alias.name)]).collect();
            Ok(Some(LogicalPlan::Aggregate(Aggregate::try_new(aggregate.input.clone(), groups, Vec::new())?)))
        }
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
            let first = bound_by_each_time(right.inputs()[0])?;
            first.map(|first| with_inputs(right.clone(), vec![first])).transpose()
        }
        _ => Ok(None),
    }
}
