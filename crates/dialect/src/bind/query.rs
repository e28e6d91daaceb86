//! Binds a query: WITH, the body, ORDER BY and LIMIT.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use cdfsql_common::equals_ignore_case;
use datafusion::common::{Result, TableReference, not_impl_err, plan_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{self, LimitClause, SetExpr, SetOperator, SetQuantifier};

use super::Binder;
use super::bound_select::BoundSelect;
use super::from::apply_column_aliases;
use super::resolve::filter_by_name;
use super::scope::{Relation, Scope};
use crate::collect_references;

pub(super) struct BoundCte {
    name: String,
    relation: Relation,
    table_count: usize,
}

impl Binder<'_> {
    pub(super) fn bind_query(&mut self, query: &ast::Query, outer: Option<&Scope>) -> Result<Relation> {
        if !query.locks.is_empty() || query.for_clause.is_some() || !query.pipe_operators.is_empty() {
            return not_impl_err!("a query cannot lock rows or have a FOR clause: CDF is read-only here");
        }
        let outer_cte_count = self.ctes.len();
        let result = self
            .bind_with_clause(query.with.as_ref(), outer)
            .and_then(|()| self.bind_ordered_body(query, outer));
        self.ctes.truncate(outer_cte_count);
        self.bind_limit(result?, query, outer)
    }

    fn bind_ordered_body(&mut self, query: &ast::Query, outer: Option<&Scope>) -> Result<Relation> {
        match (&*query.body, &query.order_by) {
            (SetExpr::Select(select), order_by) => self.bind_select(select, order_by.as_ref(), outer),
            (body, None) => self.bind_set_expr(body, outer),
            (body, Some(order_by)) => {
                let input = self.bind_set_expr(body, outer)?;
                let mut bound_select = BoundSelect::from_items(input.to_projection_items());
                bound_select.order =
                    self.bind_order_by(order_by, &bound_select, Scope::new(&input.columns, outer))?;
                self.build_select_plan(input.plan, bound_select)
            }
        }
    }

    fn bind_with_clause(&mut self, with: Option<&ast::With>, outer: Option<&Scope>) -> Result<()> {
        let Some(with) = with else { return Ok(()) };
        let outer_cte_count = self.ctes.len();
        for definition in &with.cte_tables {
            let name = definition.alias.name.value.clone();
            if self.ctes[outer_cte_count..].iter().any(|earlier| earlier.name == name) {
                return plan_err!("WITH defines \"{name}\" twice");
            }
            let is_recursive = with.recursive
                && collect_references(&definition.query).iter().any(|reference| {
                    !reference.is_function
                        && matches!(&reference.name[..], [table] if equals_ignore_case(table, &name))
                });
            let initial_table_count = self.table_count;
            let relation = match is_recursive {
                true => self.bind_recursive_cte(definition, outer)?,
                false => apply_column_aliases(self.bind_query(&definition.query, outer)?, &definition.alias)?,
            };
            let table_count =
                std::mem::replace(&mut self.table_count, initial_table_count) - initial_table_count;
            let column_names = relation.get_column_names();
            let relation = Relation::new(self.relations.mark_cte(relation.plan)?, column_names);
            self.ctes.push(BoundCte { name, relation, table_count });
        }
        Ok(())
    }

    pub(super) fn resolve_cte(&mut self, name: &[String]) -> Option<Relation> {
        let [name] = name else { return None };
        let found = filter_by_name(name, self.ctes.iter(), |query| &query.name).pop()?;
        self.table_count += found.table_count;
        Some(found.relation.clone())
    }

    fn bind_recursive_cte(&mut self, definition: &ast::Cte, outer: Option<&Scope>) -> Result<Relation> {
        let (name, query) = (&definition.alias.name.value, &*definition.query);
        let (SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }, None, None, None) =
            (&*query.body, &query.order_by, &query.limit_clause, &query.fetch)
        else {
            return plan_err!(
                "the recursive query \"{name}\" must have the form: anchor term UNION [ALL] recursive term"
            );
        };
        let outer_cte_count = self.ctes.len();
        self.bind_with_clause(query.with.as_ref(), outer)?;
        let anchor = apply_column_aliases(self.bind_set_expr(left, outer)?, &definition.alias)?;
        let types: Vec<_> = anchor
            .columns
            .iter()
            .map(|column| self.semantics.get_canonical_type(&column.data_type))
            .collect();
        let names = anchor.get_column_names();
        let anchor = self.cast_relation(anchor, &names, &types)?;

        let work_name = self.generate_unique_name(name);
        let nullable =
            anchor.plan.schema().fields().iter().map(|field| Field::clone(field).with_nullable(true));
        let work_table = CteWorkTable::new(&work_name, Arc::new(Schema::new(nullable.collect::<Vec<_>>())));
        let scan = LogicalPlanBuilder::scan(
            TableReference::bare(&*work_name),
            provider_as_source(Arc::new(work_table)),
            None,
        )?;
        let relation = Relation::new(scan.build()?, names.clone());
        // The query's own WITH list may shadow its name.
        self.ctes.insert(outer_cte_count, BoundCte { name: name.clone(), relation, table_count: 0 });
        let recursive_term = self.bind_set_expr(right, outer);
        self.ctes.truncate(outer_cte_count);

        let recursive_term = self.cast_relation(recursive_term?, &names, &types)?;
        let distinct = *set_quantifier != SetQuantifier::All;
        let plan = LogicalPlanBuilder::from(anchor.plan)
            .to_recursive_query(work_name, recursive_term.plan, distinct)?
            .build()?;
        Ok(Relation::new(plan, names))
    }

    fn bind_limit(
        &mut self,
        mut input: Relation,
        query: &ast::Query,
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        let (skip, mut fetch) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                (offset.as_ref().map(|o| &o.value), limit.as_ref())
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
        };
        let one = ast::Expr::value(ast::Value::Number("1".to_owned(), false));
        if let Some(clause) = &query.fetch {
            if clause.percent || fetch.is_some() {
                return not_impl_err!("FETCH does not support PERCENT, and cannot be combined with LIMIT");
            }
            fetch = Some(clause.quantity.as_ref().unwrap_or(&one));
        }
        let (skip, mut fetch) = (self.bind_row_count(skip, outer)?, self.bind_row_count(fetch, outer)?);
        if query.fetch.as_ref().is_some_and(|clause| clause.with_ties) && fetch != Some(lit(0i64)) {
            let (Some(row_count), Some(_)) = (fetch.take(), &query.order_by) else {
                return plan_err!("FETCH ... WITH TIES requires ORDER BY and a row count that is not NULL");
            };
            input.plan = self.build_limit_with_ties(
                &input.plan,
                skip.clone().into_iter().fold(row_count, |sum, skip| sum + skip),
            )?;
        }
        if skip.is_none() && fetch.is_none() {
            return Ok(input);
        }
        Ok(Relation {
            plan: LogicalPlanBuilder::from(input.plan).limit_by_expr(skip, fetch)?.build()?,
            ..input
        })
    }

    /// Binds a LIMIT or OFFSET count. NULL is equivalent to omitting the clause.
    fn bind_row_count(&mut self, count: Option<&ast::Expr>, outer: Option<&Scope>) -> Result<Option<Expr>> {
        let Some(count) = count else { return Ok(None) };
        let count = self.bind_row_expr(count, Scope::new(&[], outer), "LIMIT")?;
        let count = self.semantics.coerce_to_integer(&count)?;
        match count.as_integer() {
            Some(negative @ ..0) => plan_err!("LIMIT and OFFSET cannot be negative, got {negative}"),
            None if count.as_literal().is_some() => Ok(None),
            _ => Ok(Some(count.expr)),
        }
    }
}
