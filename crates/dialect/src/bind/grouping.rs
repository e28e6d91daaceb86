//! Binds GROUP BY to keys and grouping sets.

use cdfsql_common::equals_ignore_case;
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier};
use itertools::Itertools;

use super::Binder;
use super::bound_select::{BoundSelect, Grouping, GroupingSets};
use super::column_names::get_dotted_name;
use super::correlation::collect_subquery_references;
use super::from::split_call;
use super::nodes::{is_aggregate, is_window};
use super::resolve::{find_column, find_item};
use super::scope::{ProjectionItem, Scope};
use crate::error::limit_err;
use crate::values::contains_node;

const MAX_GROUPING_SETS: usize = 4096;

fn expand_rollup(elements: GroupingSets) -> GroupingSets {
    (0..=elements.len()).rev().map(|length| elements[..length].concat()).collect()
}

fn expand_cube(elements: GroupingSets) -> GroupingSets {
    elements.into_iter().powerset().take(MAX_GROUPING_SETS + 1).map(|subset| subset.concat()).collect()
}

/// The state of binding one GROUP BY clause.
struct GroupingBinder<'a, 'b> {
    binder: &'a mut Binder<'b>,
    bound_select: &'a BoundSelect,
    scope: Scope<'a>,
    grouping: Grouping,
    /// The select items that keys name by alias or ordinal.
    named_items: Vec<&'a ProjectionItem>,
}

impl Binder<'_> {
    pub(super) fn bind_group_by(
        &mut self,
        group_by: &GroupByExpr,
        bound_select: &BoundSelect,
        scope: Scope,
    ) -> Result<Grouping> {
        let grouping =
            Grouping { ignores_operand_order: self.semantics.is_databricks(), ..Grouping::default() };
        GroupingBinder { binder: self, bound_select, scope, grouping, named_items: Vec::new() }
            .bind_clause(group_by)
    }

    pub(super) fn bind_time_window(
        &mut self,
        group_by: &GroupByExpr,
        scope: Scope,
    ) -> Result<Option<ProjectionItem>> {
        let GroupByExpr::Expressions(keys, _) = group_by else { return Ok(None) };
        let is_window = |key: &&ast::Expr| matches!(key, ast::Expr::Function(call) if equals_ignore_case(&call.name.to_string(), "window"));
        keys.iter()
            .find(is_window)
            .map(|key| Ok(ProjectionItem { name: "window".to_owned(), value: self.bind_expr(key, scope)? }))
            .transpose()
    }
}

impl GroupingBinder<'_, '_> {
    fn bind_clause(mut self, group_by: &GroupByExpr) -> Result<Grouping> {
        let mut sets: GroupingSets = vec![Vec::new()];
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = group_by;
        match group_by {
            GroupByExpr::All(_) => sets[0] = self.bind_all()?,
            GroupByExpr::Expressions(elements, _) if elements.is_empty() && modifiers.is_empty() => {
                return Ok(self.grouping);
            }
            GroupByExpr::Expressions(elements, _) => {
                for element in elements {
                    let element_sets = self.bind_element(element)?;
                    let product = sets.iter().cartesian_product(&element_sets).take(MAX_GROUPING_SETS + 1);
                    sets = product.map(|(set, extra_keys)| [&set[..], extra_keys].concat()).collect();
                }
            }
        }
        let each_key = (0..self.grouping.keys.len()).map(|key| vec![key]).collect();
        let sets = match &modifiers[..] {
            [] => sets,
            [GroupByWithModifier::Rollup] => expand_rollup(each_key),
            [GroupByWithModifier::Cube] => expand_cube(each_key),
            [GroupByWithModifier::GroupingSets(explicit_sets)] => self.bind_element(explicit_sets)?,
            _ => return not_impl_err!("GROUP BY takes one of WITH ROLLUP, WITH CUBE and GROUPING SETS"),
        };
        if sets.len() > MAX_GROUPING_SETS {
            return limit_err!("GROUP BY produces more than {MAX_GROUPING_SETS} grouping sets");
        }
        // PostgreSQL would treat such items as different keys, which are NULL in different sets.
        if sets.len() > 1
            && !self.binder.semantics.is_databricks()
            && let Some([a, b]) = (self.named_items.iter().array_combinations())
                .find(|[a, b]| !std::ptr::eq(**a, **b) && a.value.expr == b.value.expr)
        {
            return not_impl_err!(
                "grouping sets over \"{}\" and \"{}\", which are the same expression, are not supported: select both in a subquery",
                a.name,
                b.name
            );
        }
        Ok(Grouping { sets, ..self.grouping })
    }

    /// Binds `GROUP BY ALL`. In Databricks, a column named `all` takes precedence over the keyword.
    fn bind_all(&mut self) -> Result<Vec<usize>> {
        if self.binder.semantics.is_databricks() && find_column(self.scope.columns, &[], "all")?.is_some() {
            return self.bind_keys([&ast::Expr::Identifier("all".into())]);
        }
        let mut indexes = Vec::new();
        for expr in self.bound_select.items.iter().map(|item| &item.value.expr) {
            let is_correlated =
                collect_subquery_references(expr).iter().any(|column| self.scope.has_column(column));
            if (expr.any_column_refs() || is_correlated)
                && !contains_node(expr, |node| is_aggregate(node) || is_window(node))
            {
                indexes.push(self.grouping.intern_key(expr.clone()));
            }
        }
        Ok(indexes)
    }

    fn bind_element(&mut self, element: &ast::Expr) -> Result<GroupingSets> {
        match element {
            ast::Expr::Rollup(lists) => {
                lists.iter().map(|list| self.bind_keys(list)).try_collect().map(expand_rollup)
            }
            ast::Expr::Cube(lists) => {
                lists.iter().map(|list| self.bind_keys(list)).try_collect().map(expand_cube)
            }
            ast::Expr::GroupingSets(lists) => {
                let bind_sets = |list: &Vec<ast::Expr>| match &list[..] {
                    [element] => self.bind_element(element),
                    keys => Ok(vec![self.bind_keys(keys)?]),
                };
                lists.iter().map(bind_sets).flatten_ok().take(MAX_GROUPING_SETS + 1).collect()
            }
            // Inside GROUPING SETS, the parser returns ROLLUP and CUBE as calls.
            ast::Expr::Function(call)
                if let name @ ("rollup" | "cube") = call.name.to_string().to_lowercase().as_str() =>
            {
                let expand = if name == "rollup" { expand_rollup } else { expand_cube };
                split_call(element)?
                    .1
                    .into_iter()
                    .map(|(_, key)| self.bind_keys([key]))
                    .try_collect()
                    .map(expand)
            }
            key => Ok(vec![self.bind_keys([key])?]),
        }
    }

    /// Returns the indexes of `keys`, with parenthesized lists flattened.
    fn bind_keys<'e>(&mut self, keys: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<usize>> {
        let mut indexes = Vec::new();
        let mut pending: Vec<_> = keys.into_iter().collect();
        pending.reverse();
        while let Some(key) = pending.pop() {
            match key {
                ast::Expr::Tuple(keys) => pending.extend(keys.iter().rev()),
                ast::Expr::Nested(inner) if matches!(**inner, ast::Expr::Tuple(_)) => pending.push(inner),
                key => indexes.push(self.bind_key(key)?),
            }
        }
        Ok(indexes)
    }

    fn bind_key(&mut self, key: &ast::Expr) -> Result<usize> {
        let items = &self.bound_select.items;
        let (expr, item) = match self.bound_select.resolve_ordinal(key)? {
            Some(item) => (item.value.expr.clone(), Some(item)),
            None => {
                let expr = self.binder.bind_expr(key, Scope { aliases: items, ..self.scope })?.expr;
                let item = match get_dotted_name(key).as_deref() {
                    Some([name]) if !matches!(find_column(self.scope.columns, &[], name), Ok(Some(_))) => {
                        find_item(items, name)?
                    }
                    _ => None,
                };
                (expr, item)
            }
        };
        if contains_node(&expr, |node| is_aggregate(node) || is_window(node)) {
            return plan_err!("GROUP BY cannot contain an aggregate or a window function");
        }
        self.named_items
            .extend(item.filter(|item| !self.named_items.iter().any(|other| std::ptr::eq(*other, *item))));
        Ok(self.grouping.intern_key(expr))
    }
}
