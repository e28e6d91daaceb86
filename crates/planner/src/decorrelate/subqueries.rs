//! Rewrites subqueries in expressions as lateral joins below the node that contains them.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, Result, ScalarValue, exec_err};
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, FetchType, Filter, Join, LogicalPlan, LogicalPlanBuilder, Operator,
    Volatility, create_udf, lit, when,
};
use datafusion::optimizer::rewrite_set_comparison::RewriteSetComparison;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::builders::build_join;
use super::lateral::has_only_correlated_filters;
use super::outer_references::{
    build_subquery, collect_outer_references, has_subquery, rewrite_preserving_names, to_outer_references,
};
use crate::expressions::{build_column, generate_unique_name, project_to_schema, with_inputs};

pub(super) fn to_lateral_joins(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    if !plan.expressions().iter().any(has_subquery) {
        return Ok(plan);
    }
    let schema = plan.schema().clone();
    let plan = match plan {
        LogicalPlan::Join(join @ Join { join_type: JoinType::Inner, .. })
            if join.filter.as_ref().is_some_and(has_subquery) =>
        {
            let predicate = join.filter.clone().unwrap_or(lit(true));
            LogicalPlan::Filter(Filter::try_new(
                predicate,
                Arc::new(LogicalPlan::Join(Join { filter: None, ..join })),
            )?)
        }
        other => other,
    };
    let has_set_comparison =
        |expr: &Expr| expr.exists(|node| Ok(matches!(node, Expr::SetComparison(_)))).unwrap_or(false);
    let plan = match plan.expressions().iter().any(has_set_comparison) {
        true => RewriteSetComparison::new().rewrite(plan, config).data()?,
        false => plan,
    };
    let mut inputs: Vec<_> = plan.inputs().into_iter().cloned().collect();
    if inputs.is_empty() || matches!(plan, LogicalPlan::Limit(_)) {
        return Ok(plan);
    }
    let delegated = match &plan {
        LogicalPlan::Filter(filter) => find_semi_join_subqueries(&filter.predicate, filter.input.schema()),
        _ => Vec::new(),
    };
    let plan = rewrite_preserving_names(plan, |expr| replace_subqueries(expr, &delegated, &mut inputs))?;
    project_to_schema(with_inputs(plan, inputs)?, &schema)
}

/// The subqueries of a filter that become semi, anti and mark joins with SQL's meaning. A mark join gives false
/// where IN gives NULL, which is the same to a filter only beneath nothing but AND and OR.
fn find_semi_join_subqueries(predicate: &Expr, outer: &DFSchema) -> Vec<Expr> {
    fn collect_positive_subqueries(expr: &Expr, outer: &DFSchema, delegated: &mut Vec<Expr>) {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
                [left, right]
                    .into_iter()
                    .for_each(|side| collect_positive_subqueries(side, outer, delegated));
            }
            Expr::Exists(Exists { subquery, .. })
                if has_only_correlated_filters(&subquery.subquery, outer) =>
            {
                delegated.push(expr.clone())
            }
            Expr::InSubquery(InSubquery { expr: value, subquery, negated: false })
                if !has_subquery(value)
                    && !value.column_refs().is_empty()
                    && has_only_correlated_filters(&subquery.subquery, outer) =>
            {
                delegated.push(expr.clone());
            }
            _ => {}
        }
    }
    let is_plain_not_in = |term: &&Expr| {
        matches!(term, Expr::InSubquery(InSubquery { expr, subquery, negated: true })
            if !has_subquery(expr) && !expr.column_refs().is_empty() && collect_outer_references(&subquery.subquery, outer).is_empty())
    };
    let mut delegated = split_conjunction(predicate).into_iter().filter(is_plain_not_in).cloned().collect();
    collect_positive_subqueries(predicate, outer, &mut delegated);
    delegated
}

fn replace_subqueries(expr: Expr, delegated: &[Expr], inputs: &mut [LogicalPlan]) -> Result<Expr> {
    expr.transform_down(|node| {
        if delegated.contains(&node) {
            return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
        }
        let replacement = match node {
            Expr::ScalarSubquery(scalar) => {
                join_subquery(enforce_single_row(Arc::unwrap_or_clone(scalar.subquery))?, inputs)?
            }
            Expr::Exists(Exists { subquery, negated }) => {
                let found = plan_exists(Arc::unwrap_or_clone(subquery.subquery), inputs)?;
                if negated { !found } else { found }
            }
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                let value = replace_subqueries(*expr, &[], inputs)?;
                let found = plan_in_subquery(value, Arc::unwrap_or_clone(subquery.subquery), inputs)?;
                if negated { !found } else { found }
            }
            other => return Ok(Transformed::no(other)),
        };
        Ok(Transformed::new(replacement, true, TreeNodeRecursion::Jump))
    })
    .data()
}

/// Joins a one-column subquery of at most one row to the input that it refers to, and gives its column.
fn join_subquery(body: LogicalPlan, inputs: &mut [LogicalPlan]) -> Result<Expr> {
    let name = generate_unique_name("subquery");
    let join_type = if has_exactly_one_row(&body) { JoinType::Inner } else { JoinType::Left };
    let body = LogicalPlanBuilder::from(body.clone())
        .project([build_column(body.schema(), 0).alias(&name)])?
        .build()?;
    let mut referred = inputs
        .iter()
        .enumerate()
        .filter(|(_, input)| !collect_outer_references(&body, input.schema()).is_empty());
    let side = referred.next().map_or(0, |(side, _)| side);
    if referred.next().is_some() {
        return datafusion::common::not_impl_err!(
            "a subquery in the ON clause of an outer join can refer to only one of its sides"
        );
    }
    inputs[side] =
        build_join(inputs[side].clone(), LogicalPlan::Subquery(build_subquery(body)), join_type, Vec::new())?;
    Ok(Expr::Column(Column::new_unqualified(name)))
}

fn has_exactly_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            plan.inputs().into_iter().all(has_exactly_one_row)
        }
        _ => false,
    }
}

/// `LogicalPlan::max_rows` is no substitute: it underestimates a union.
fn has_at_most_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Limit(limit)
            if matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(0 | 1)))) =>
        {
            true
        }
        LogicalPlan::Values(values) => values.values.len() <= 1,
        LogicalPlan::Distinct(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::SubqueryAlias(_) => plan.inputs().into_iter().all(has_at_most_one_row),
        other => has_exactly_one_row(other),
    }
}

/// Wraps `body` so that it fails if it returns more than one row.
fn enforce_single_row(body: LogicalPlan) -> Result<LogicalPlan> {
    if has_at_most_one_row(&body) {
        return Ok(body);
    }
    let value = build_column(body.schema(), 0);
    let data_type = body.schema().field(0).data_type().clone();
    let only_row = create_udf(
        "only_row",
        vec![DataType::Int64, data_type.clone()],
        data_type,
        Volatility::Immutable,
        Arc::new(|arguments: &[ColumnarValue]| {
            if arguments[0].to_array(1)?.as_primitive::<Int64Type>().iter().flatten().any(|rows| rows > 1) {
                return exec_err!("a subquery used as a value gave more than one row");
            }
            Ok(arguments[1].clone())
        }),
    );
    let calls = [
        count(lit(1_i64)).alias(generate_unique_name("rows")),
        first_value(value, Vec::new()).alias(generate_unique_name("value")),
    ];
    let counted = LogicalPlanBuilder::from(body).aggregate(Vec::<Expr>::new(), calls)?;
    let checked = only_row.call(vec![build_column(counted.schema(), 0), build_column(counted.schema(), 1)]);
    counted.project([checked])?.build()
}

fn plan_exists(body: LogicalPlan, inputs: &mut [LogicalPlan]) -> Result<Expr> {
    let first_row = LogicalPlanBuilder::from(body)
        .project([lit(true).alias(generate_unique_name("found"))])?
        .limit(0, Some(1))?;
    Ok(join_subquery(first_row.build()?, inputs)?.is_not_null())
}

/// Plans `value IN (body)`: true on a match, else NULL if either side has a NULL, else false.
fn plan_in_subquery(value: Expr, body: LogicalPlan, inputs: &mut [LogicalPlan]) -> Result<Expr> {
    let outer = datafusion::logical_expr::utils::merge_schema(&inputs.iter().collect::<Vec<_>>());
    let member = build_column(body.schema(), 0);
    let mut plan_exists_where =
        |predicate| plan_exists(LogicalPlanBuilder::from(body.clone()).filter(predicate)?.build()?, inputs);
    let matched = plan_exists_where(member.clone().eq(to_outer_references(value.clone(), &outer)?))?;
    let is_unknown =
        plan_exists_where(member.is_null())?.or(value.is_null().and(plan_exists_where(lit(true))?));
    when(matched, lit(true)).when(is_unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(false))
}
