//! Subqueries in expressions: scalar, EXISTS, IN, ANY, ALL and ARRAY.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{Expr, Operator, Subquery, lit};
use datafusion::sql::sqlparser::ast::{self, Expr as Sql};
use itertools::Itertools;

use super::Binder;
use super::bound_select::BoundSelect;
use super::correlation::{build_outer_reference, build_subquery};
use super::nodes::{build_filter, is_aggregate, is_unnest, is_window, replace_nodes};
use super::scope::{ProjectionItem, Relation, Scope};
use crate::Dialect;
use crate::functions::AggregateCall;
use crate::values::{TypedExpr, build_balanced_chain, build_sort_key, contains_node};

impl Binder<'_> {
    /// Binds a subquery of an expression in `scope`. Equal subqueries get equal plans if the scope has a cache.
    fn bind_subquery(&mut self, query: &ast::Query, scope: Scope) -> Result<Relation> {
        let Some(cache) = scope.subquery_cache else { return self.bind_query(query, Some(&scope)) };
        if let Some((_, relation, table_count)) = cache.borrow().iter().find(|(cached, ..)| cached == query) {
            self.table_count += table_count;
            super::limits::check_table_count(self.table_count)?;
            return Ok(relation.clone());
        }
        let initial_table_count = self.table_count;
        let relation = self.bind_query(query, Some(&scope))?;
        cache.borrow_mut().push((query.clone(), relation.clone(), self.table_count - initial_table_count));
        Ok(relation)
    }

    /// Binds a subquery that must have one column, and returns that column too.
    fn bind_column_subquery(
        &mut self,
        query: &ast::Query,
        usage: &str,
        scope: Scope,
    ) -> Result<(Relation, ProjectionItem)> {
        let rows = self.bind_subquery(query, scope)?;
        match rows.to_projection_items().into_iter().exactly_one() {
            Ok(column) => Ok((rows, column)),
            Err(_) => plan_err!("a subquery {usage} must have one column, not {}", rows.columns.len()),
        }
    }

    pub(super) fn bind_scalar_subquery(&mut self, query: &ast::Query, scope: Scope) -> Result<TypedExpr> {
        let (rows, column) = self.bind_column_subquery(query, "used as a value", scope)?;
        self.semantics.canonicalize_type(TypedExpr::new(
            Expr::ScalarSubquery(build_subquery(rows.plan)?),
            column.value.data_type,
        ))
    }

    pub(super) fn bind_exists(
        &mut self,
        query: &ast::Query,
        negated: bool,
        scope: Scope,
    ) -> Result<TypedExpr> {
        let plan = self.bind_subquery(query, scope)?.plan;
        Ok(TypedExpr::new_boolean(Expr::Exists(Exists::new(build_subquery(plan)?, negated))))
    }

    /// Binds `ARRAY(query)`, which keeps the query's order and its NULLs.
    pub(super) fn bind_array_subquery(&mut self, query: &ast::Query, scope: Scope) -> Result<TypedExpr> {
        let (rows, column) = self.bind_column_subquery(query, "in ARRAY(...)", scope)?;
        let call = AggregateCall {
            arguments: vec![self.semantics.canonicalize_type(column.value)?],
            distinct: false,
            filter: None,
            order: Vec::new(),
            ignore_nulls: false,
            over: None,
        };
        let list = self.semantics.with_dialect(Dialect::Postgres).build_aggregate("array_agg", call)?;
        let empty = self.semantics.build_cast(&self.semantics.build_array(&[])?, &list.data_type)?;
        let value = self.semantics.build_coalesce(&[list, empty])?;
        let data_type = value.data_type.clone();
        let items = vec![ProjectionItem { name: "array".to_owned(), value }];
        let plan = self.build_select_plan(rows.plan, BoundSelect::from_items(items))?.plan;
        Ok(TypedExpr::new(Expr::ScalarSubquery(build_subquery(plan)?), data_type))
    }

    /// Returns `value` and the single-column subquery, both as sort keys of their common type.
    fn bind_subquery_operands(
        &mut self,
        value: &Sql,
        query: &ast::Query,
        scope: Scope,
    ) -> Result<(Box<Expr>, Subquery)> {
        let value = self.bind_expr(value, scope)?;
        let (mut rows, column) = self.bind_column_subquery(query, "compared with one value", scope)?;
        let common = self.semantics.resolve_comparison_type([&value, &column.value])?;
        let key = self.semantics.build_cast(&column.value, &common)?.into_sort_key();
        if key != column.value {
            // DataFusion may add the uncast column to this projection, so the name must differ from its name.
            let item = ProjectionItem { name: format!("{}_cast", rows.columns[0].column.name()), value: key };
            rows = Relation::build_projection(rows.plan, vec![item])?;
        }
        Ok((
            Box::new(build_sort_key(self.semantics.build_cast(&value, &common)?)),
            build_subquery(rows.plan)?,
        ))
    }

    pub(super) fn bind_set_comparison(
        &mut self,
        value: &Sql,
        operator: Operator,
        quantifier: SetQuantifier,
        query: &ast::Query,
        scope: Scope,
    ) -> Result<TypedExpr> {
        let (value, rows) = self.bind_subquery_operands(value, query, scope)?;
        Ok(TypedExpr::new_boolean(Expr::SetComparison(SetComparison::new(value, rows, operator, quantifier))))
    }

    pub(super) fn bind_in_subquery(
        &mut self,
        value: &Sql,
        query: &ast::Query,
        negated: bool,
        scope: Scope,
    ) -> Result<TypedExpr> {
        let Sql::Tuple(values) = value else {
            let (value, rows) = self.bind_subquery_operands(value, query, scope)?;
            return Ok(TypedExpr::new_boolean(Expr::InSubquery(InSubquery::new(value, rows, negated))));
        };
        // DataFusion's IN takes one column. The result is true if an equal row exists, and NULL if the
        // comparison with some row is NULL.
        let values: Vec<_> =
            values.iter().map(|value| self.bind_as_outer_value(value, scope)).try_collect()?;
        let rows = self.bind_subquery(query, scope)?;
        if rows.columns.len() != values.len() {
            return plan_err!(
                "IN compares {} values with a subquery of {} columns",
                values.len(),
                rows.columns.len()
            );
        }
        let equalities = rows.columns.iter().zip(&values).map(|(column, value)| {
            Ok(self.semantics.build_comparison(&column.to_typed_expr(), Operator::Eq, value)?.expr)
        });
        let equal = build_balanced_chain(equalities.collect::<Result<Vec<_>>>()?, Operator::And);
        let exists = |condition| -> Result<Expr> {
            Ok(Expr::Exists(Exists::new(
                build_subquery(build_filter(rows.plan.clone(), Some(condition))?)?,
                false,
            )))
        };
        let unknown = lit(ScalarValue::try_from(&DataType::Boolean)?);
        Ok(TypedExpr::new_boolean(exists(equal.clone())?.or(exists(equal.is_null())?.and(unknown)))
            .negate_if(negated))
    }

    /// Binds `expr` in `scope`, for use inside a subquery of that scope.
    fn bind_as_outer_value(&mut self, expr: &Sql, scope: Scope) -> Result<TypedExpr> {
        let mut value = self.bind_expr(expr, Scope { lambda_parameters: &[], ..scope })?;
        if contains_node(&value.expr, |node| is_window(node) || is_unnest(node)) {
            return plan_err!("a row compared with a subquery cannot contain a window function or explode");
        }
        if contains_node(&value.expr, is_aggregate) {
            return Ok(self.register_outer_aggregate(value));
        }
        replace_nodes(&mut [&mut value.expr], |node| {
            let column = scope.columns.iter().find(|column| node.try_as_col() == Some(&column.column));
            Ok(column.map(|column| build_outer_reference(&column.column, column.data_type.clone()).expr))
        })?;
        Ok(value)
    }
}
