//! Uses of a subquery's ORDER BY by the query around it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, Result, plan_err};
use datafusion::functions_window::expr_fn::rank;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, Filter, Limit, LogicalPlan, LogicalPlanBuilder, Projection, SortExpr,
    SubqueryAlias, cast,
};

use super::Binder;
use super::nodes::normalize_order;

impl Binder<'_> {
    /// If `plan` is sorted, returns it with the sort keys as additional columns, and the order over those.
    pub(super) fn expose_sort_keys(
        &mut self,
        plan: &LogicalPlan,
    ) -> Result<Option<(LogicalPlan, Vec<SortExpr>)>> {
        let input = match plan {
            LogicalPlan::Sort(sort) => return Ok(Some((plan.clone(), sort.expr.clone()))),
            LogicalPlan::Filter(Filter { input, .. })
            | LogicalPlan::Limit(Limit { input, .. })
            | LogicalPlan::Projection(Projection { input, .. })
            | LogicalPlan::SubqueryAlias(SubqueryAlias { input, .. }) => input,
            _ => return Ok(None),
        };
        let Some((input, mut order)) = self.expose_sort_keys(input)? else { return Ok(None) };
        let input = Arc::new(input);
        let plan = match plan {
            LogicalPlan::Filter(filter) => {
                LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), input)?)
            }
            LogicalPlan::Limit(limit) => LogicalPlan::Limit(Limit { input, ..limit.clone() }),
            LogicalPlan::Projection(projection) => {
                let mut exprs = projection.expr.clone();
                for sort in &mut order {
                    let name = self.generate_unique_name("input_order");
                    exprs.push(
                        std::mem::replace(&mut sort.expr, Expr::Column(Column::new_unqualified(&name)))
                            .alias(name),
                    );
                }
                LogicalPlan::Projection(Projection::try_new(exprs, input)?)
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let alias = SubqueryAlias::try_new(Arc::clone(&input), alias.alias.clone())?;
                for sort in &mut order {
                    let Some(column) = sort.expr.try_as_col() else { return Ok(None) };
                    sort.expr =
                        Expr::from(alias.schema.qualified_field(input.schema().index_of_column(column)?));
                }
                LogicalPlan::SubqueryAlias(alias)
            }
            _ => return Ok(None),
        };
        Ok(Some((plan, order)))
    }

    /// Keeps the first `row_count` rows of the sorted `plan`, and the rows that tie with the last of them.
    pub(super) fn build_limit_with_ties(
        &mut self,
        plan: &LogicalPlan,
        row_count: Expr,
    ) -> Result<LogicalPlan> {
        let Some((input, order)) = self.expose_sort_keys(plan)? else {
            return plan_err!("FETCH ... WITH TIES requires ORDER BY");
        };
        let name = self.generate_unique_name("tie_rank");
        let rank = rank().order_by(normalize_order(&order, input.schema())?).build()?;
        LogicalPlanBuilder::from(input)
            .window([rank.alias(&name)])?
            .filter(cast(Expr::Column(Column::new_unqualified(name)), DataType::Int64).lt_eq(row_count))?
            .sort(order)?
            .project(plan.schema().columns().into_iter().map(Expr::Column))?
            .build()
    }
}
