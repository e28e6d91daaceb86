//! A notice about joining an external id with an instance id, which has the form `space:external_id`.

use std::any::Any;

use cdfsql_cdf::{FieldComponent, InstanceField};
use cdfsql_planner::lineage::find_source_column;
use cdfsql_planner::{Notice, NoticeSink};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

use crate::instances::ViewTable;
use crate::series::{ColumnKind, SeriesSource};

enum IdColumn {
    InstanceId,
    ExternalId,
}

/// Reports each join condition in the bound `plan` that equates an external id with an instance id.
pub fn report_mismatched_id_joins(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        let (pairs, filter) = match node {
            LogicalPlan::Join(join) => (join.on.as_slice(), join.filter.as_ref()),
            LogicalPlan::Filter(filter) => (&[][..], Some(&filter.predicate)),
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        let equalities = filter.into_iter().flat_map(split_conjunction).filter_map(|term| match term {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                Some((left.as_ref(), right.as_ref()))
            }
            _ => None,
        });
        let equalities = equalities.chain(pairs.iter().map(|(left, right)| (left, right)));
        for (instance_id, external_id) in equalities.flat_map(|(left, right)| [(left, right), (right, left)])
        {
            if let Some((IdColumn::ExternalId, other_notices)) = classify_id_column(node, external_id)
                && let Some((IdColumn::InstanceId, notices)) = classify_id_column(node, instance_id)
                // A table in a masked body has a sink of its own, and the condition may be part of that body.
                && notices.is_same_sink(&other_notices)
            {
                let message = format!(
                    "{external_id} is an external id, but {instance_id} has the form space:external_id"
                );
                notices.push(
                    Notice::new(message).with_hint("compare two columns whose names end in instance_id"),
                );
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

fn classify_id_column(node: &LogicalPlan, expr: &Expr) -> Option<(IdColumn, NoticeSink)> {
    let source = find_source_column(node, expr)?;
    let table: &dyn Any = source.table.as_ref();
    if let Some(series) = table.downcast_ref::<SeriesSource>() {
        let kind = match series.columns[source.index].kind {
            ColumnKind::InstanceId => IdColumn::InstanceId,
            ColumnKind::ExternalId => IdColumn::ExternalId,
            _ => return None,
        };
        return Some((kind, series.query_properties.notices.clone()));
    }
    let view = table.downcast_ref::<ViewTable>()?;
    let column = view.columns[source.index].read;
    let kind = match (column.field, column.component) {
        (InstanceField::ExternalId, _) | (_, FieldComponent::ExternalId) => IdColumn::ExternalId,
        (_, FieldComponent::InstanceId) => IdColumn::InstanceId,
        _ => return None,
    };
    Some((kind, view.notices.clone()))
}
