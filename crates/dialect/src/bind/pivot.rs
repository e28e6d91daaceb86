//! PIVOT, planned as filtered aggregates, and UNPIVOT, planned as a multi-list unnest.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::logical_expr::Operator;
use datafusion::logical_expr::expr::Expr;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, NullInclusion, PivotValueSource};

use itertools::Itertools;

use super::Binder;
use super::bound_select::{BoundSelect, Grouping};
use super::column_names::get_dotted_name;
use super::nodes::{build_filter, is_aggregate};
use super::scope::{ProjectionItem, Relation, Scope};
use crate::error::limit_err;
use crate::values::{TypedExpr, build_balanced_chain, contains_node};

/// DataFusion's planning time grows quadratically with the number of aggregates.
const MAX_PIVOT_COLUMNS: usize = 500;

/// Returns the elements of `(a, b, ...)`, or else `expr` itself.
fn split_tuple(expr: &ast::Expr) -> &[ast::Expr] {
    match expr {
        ast::Expr::Tuple(elements) => elements,
        other => std::slice::from_ref(other),
    }
}

/// Returns the columns of `input` that no expression in `used` references.
fn get_unreferenced_columns(input: &Relation, used: &[&TypedExpr]) -> Vec<ProjectionItem> {
    let is_used = |item: &ProjectionItem| {
        used.iter().any(|value| contains_node(&value.expr, |node| *node == item.value.expr))
    };
    input.to_projection_items().into_iter().filter(|item| !is_used(item)).collect()
}

impl Binder<'_> {
    fn bind_aliased_exprs(&mut self, list: &[ExprWithAlias], scope: Scope) -> Result<Vec<ProjectionItem>> {
        let item = |entry: &ExprWithAlias| {
            let item = self.bind_named_expr(&entry.expr, scope)?;
            Ok(ProjectionItem {
                name: entry.alias.as_ref().map_or(item.name, |alias| alias.value.clone()),
                value: item.value,
            })
        };
        list.iter().map(item).collect()
    }

    /// Binds the `elements` of one entry of an IN list. Its name is its alias, or `join_names` of theirs.
    fn bind_row_entry(
        &mut self,
        entry: &ExprWithAlias,
        elements: &[ast::Expr],
        expected_count: usize,
        scope: Scope,
        join_names: fn(Vec<String>) -> String,
    ) -> Result<(String, Vec<TypedExpr>)> {
        if elements.len() != expected_count {
            return plan_err!("{} has {} values, expected {expected_count}", entry.expr, elements.len());
        }
        let items: Vec<_> =
            elements.iter().map(|element| self.bind_named_expr(element, scope)).try_collect()?;
        let (names, values) = items.into_iter().map(|item| (item.name, item.value)).unzip();
        Ok((entry.alias.as_ref().map_or_else(|| join_names(names), |alias| alias.value.clone()), values))
    }

    pub(super) fn bind_pivot(
        &mut self,
        input: Relation,
        aggregates: &[ExprWithAlias],
        pivot_columns: &[ast::Expr],
        pivot_values: &PivotValueSource,
    ) -> Result<Relation> {
        let PivotValueSource::List(pivot_values) = pivot_values else {
            return not_impl_err!("PIVOT with ANY or a subquery is not supported: list the values");
        };
        let column_count = pivot_values.len() * aggregates.len();
        if column_count > MAX_PIVOT_COLUMNS {
            return limit_err!(
                "PIVOT produces {column_count} columns, more than {MAX_PIVOT_COLUMNS}: use GROUP BY"
            );
        }
        let scope = Scope::new(&input.columns, None);
        let pivot_columns: Vec<_> =
            pivot_columns.iter().map(|column| self.bind_row_expr(column, scope, "PIVOT")).try_collect()?;
        let aggregates = self.bind_aliased_exprs(aggregates, scope)?;
        if !aggregates.iter().all(|aggregate| contains_node(&aggregate.value.expr, is_aggregate)) {
            return plan_err!("PIVOT needs an aggregate, such as max(value)");
        }
        let used: Vec<&TypedExpr> =
            aggregates.iter().map(|aggregate| &aggregate.value).chain(&pivot_columns).collect();
        let mut bound_select = BoundSelect::from_items(get_unreferenced_columns(&input, &used));
        let keys: Vec<Expr> = bound_select.items.iter().map(|item| item.value.expr.clone()).collect();
        bound_select.grouping = Grouping::from_keys(keys);
        for pivot_value in pivot_values {
            let elements = if pivot_columns.len() > 1 {
                split_tuple(&pivot_value.expr)
            } else {
                std::slice::from_ref(&pivot_value.expr)
            };
            let (value_name, values) = self.bind_row_entry(
                pivot_value,
                elements,
                pivot_columns.len(),
                Scope::new(&[], None),
                |names| {
                    if names.len() > 1 { format!("{{{}}}", names.join(", ")) } else { names.concat() }
                },
            )?;
            let comparisons = pivot_columns.iter().zip(&values).map(|(column, value)| {
                Ok(self.semantics.build_comparison(column, Operator::IsNotDistinctFrom, value)?.expr)
            });
            let is_match = TypedExpr::new_boolean(build_balanced_chain(
                comparisons.collect::<Result<Vec<_>>>()?,
                Operator::And,
            ));
            let has_rows = datafusion::functions_aggregate::expr_fn::bool_or(is_match.expr.clone());
            for aggregate in &aggregates {
                let filtered = aggregate.value.expr.clone().transform_up(|node| match node {
                    Expr::AggregateFunction(mut call) => {
                        let existing_filter =
                            call.params.filter.take().map(|existing_filter| *existing_filter);
                        call.params.filter = existing_filter
                            .into_iter()
                            .chain([is_match.expr.clone()])
                            .reduce(Expr::and)
                            .map(Box::new);
                        Ok(Transformed::yes(Expr::AggregateFunction(call)))
                    }
                    other => Ok(Transformed::no(other)),
                })?;
                // A cell with no rows is NULL, even for a count.
                let value = TypedExpr::new(filtered.data, aggregate.value.data_type.clone());
                let value = self.semantics.build_if(
                    TypedExpr::new_boolean(has_rows.clone()),
                    value,
                    &TypedExpr::new_null(),
                )?;
                let name = if aggregates.len() == 1 {
                    value_name.clone()
                } else {
                    format!("{value_name}_{}", aggregate.name)
                };
                bound_select.items.push(ProjectionItem { name, value });
            }
        }
        self.build_select_plan(input.plan, bound_select)
    }

    pub(super) fn bind_unpivot(
        &mut self,
        input: Relation,
        label_name: &ast::Ident,
        value_names: &ast::Expr,
        entries: &[ExprWithAlias],
        nulls: Option<&NullInclusion>,
    ) -> Result<Relation> {
        let get_name = |name| get_dotted_name(name)?.into_iter().exactly_one().ok();
        let Some(value_names) = split_tuple(value_names).iter().map(get_name).collect::<Option<Vec<_>>>()
        else {
            return plan_err!("UNPIVOT requires column names before FOR, got {value_names}");
        };
        let (scope, value_count) = (Scope::new(&input.columns, None), value_names.len());
        let bind_entry = |entry: &ExprWithAlias| {
            self.bind_row_entry(entry, split_tuple(&entry.expr), value_count, scope, |names| names.join("_"))
        };
        let entries: Vec<_> = entries.iter().map(bind_entry).try_collect()?;
        let mut items =
            get_unreferenced_columns(&input, &entries.iter().flat_map(|(_, values)| values).collect_vec());
        let labels = entries.iter().map(|(label, _)| TypedExpr::from_literal(&**label)).collect_vec();
        let mut lists = vec![self.semantics.build_array(&labels)?];
        for index in 0..value_count {
            lists.push(
                self.semantics
                    .build_array(&entries.iter().map(|(_, values)| values[index].clone()).collect_vec())?,
            );
        }
        let elements = self.semantics.build_generator("unnest", &lists, false, false)?;
        let names = [label_name.value.clone()].into_iter().chain(value_names);
        items.extend(names.zip(elements).map(|(name, (_, value))| ProjectionItem { name, value }));
        let Relation { plan, columns } =
            self.build_select_plan(input.plan, BoundSelect::from_items(items))?;
        let has_value = (nulls != Some(&NullInclusion::IncludeNulls)).then(|| {
            let values = columns.iter().rev().take(value_count);
            build_balanced_chain(values.map(|value| value.to_typed_expr().is_not_null().expr), Operator::Or)
        });
        Ok(Relation { plan: build_filter(plan, has_value)?, columns })
    }
}
