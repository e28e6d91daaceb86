//! Computes the final aggregate from partial results that a source returned.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions_aggregate::expr_fn::{max, min, sum};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, lit, when};

use crate::expressions::{as_literal, build_column, generate_unique_name, project_as};

/// What an aggregate call needs of its input rows.
#[derive(Clone, Copy)]
pub enum AggregateInput<'a> {
    RowCount,
    Count(&'a Expr),
    Sum(&'a Expr),
    Average(&'a Expr),
    Min(&'a Expr),
    Max(&'a Expr),
    /// Only which values occur, not how often.
    DistinctValues,
}

/// Returns the aggregate call that `expr` is, apart from aliases.
pub fn as_aggregate_call(expr: &Expr) -> Option<&AggregateFunction> {
    match expr {
        Expr::Alias(alias) => as_aggregate_call(&alias.expr),
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    }
}

/// Returns what the aggregate call `expr` needs, or `None` if partial results cannot supply it.
pub fn classify_aggregate(expr: &Expr) -> Option<AggregateInput<'_>> {
    let AggregateFunction { func, params } = as_aggregate_call(expr)?;
    let plain = !params.distinct && params.filter.is_none();
    Some(match (func.name(), params.args.as_slice()) {
        ("count", []) if plain => AggregateInput::RowCount,
        ("count", [argument]) if plain && as_literal(argument).is_some_and(|value| !value.is_null()) => {
            AggregateInput::RowCount
        }
        ("count", [argument]) if plain => AggregateInput::Count(argument),
        ("sum", [argument]) if plain => AggregateInput::Sum(argument),
        ("avg", [argument]) if plain => AggregateInput::Average(argument),
        ("min", [argument]) if plain => AggregateInput::Min(argument),
        ("max", [argument]) if plain => AggregateInput::Max(argument),
        (name, _)
            if params.distinct
                || ["min", "max", "bool_and", "bool_or", "approx_distinct"].contains(&name) =>
        {
            AggregateInput::DistinctValues
        }
        _ => return None,
    })
}

/// How one aggregate follows from columns of partial results.
pub enum FinalAggregate {
    Count(Expr),
    Sum(Expr),
    Average {
        sum: Expr,
        count: Expr,
    },
    Min(Expr),
    Max(Expr),
    /// The call itself, which repeats do not affect.
    Unchanged(Expr),
}

/// A plan with the schema of `original` that groups `partials` by `groups`.
pub fn build_final_aggregate(
    original: &Aggregate,
    partials: LogicalPlan,
    groups: Vec<Expr>,
    final_aggregates: Vec<FinalAggregate>,
) -> Result<LogicalPlan> {
    let mut calls = Vec::new();
    let mut add_call = |call: Expr| {
        let name = generate_unique_name("total");
        calls.push(call.unalias().alias(&name));
        Expr::Column(datafusion::common::Column::new_unqualified(name))
    };
    let to_float = |expr| datafusion::logical_expr::cast(expr, DataType::Float64);
    let mut results = Vec::new();
    for final_aggregate in final_aggregates {
        results.push(match final_aggregate {
            FinalAggregate::Count(counts) => {
                let total = add_call(sum(counts));
                when(total.clone().is_not_null(), total).otherwise(lit(0_i64))?
            }
            // Without values the sum is NULL, and so is the quotient.
            FinalAggregate::Average { sum: sums, count } => {
                to_float(add_call(sum(sums))) / to_float(add_call(sum(count)))
            }
            FinalAggregate::Sum(sums) => add_call(sum(sums)),
            FinalAggregate::Min(values) => add_call(min(values)),
            FinalAggregate::Max(values) => add_call(max(values)),
            FinalAggregate::Unchanged(call) => add_call(call),
        });
    }
    let group_count = groups.len();
    let groups =
        groups.into_iter().map(|group| group.unalias().alias(generate_unique_name("group"))).collect();
    let grouped = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(partials), groups, calls)?);
    let outputs = (0..group_count).map(|index| build_column(grouped.schema(), index)).chain(results);
    let typed = outputs
        .zip(original.schema.fields())
        .map(|(expr, field)| expr.cast_to(field.data_type(), grouped.schema()));
    let typed = typed.collect::<Result<_>>()?;
    project_as(grouped, typed, &original.schema)
}

/// Returns whether `aggregate` has ROLLUP, CUBE or GROUPING SETS.
pub fn has_grouping_sets(aggregate: &Aggregate) -> bool {
    aggregate.group_expr.iter().any(|group| matches!(group, Expr::GroupingSet(_)))
}
