//! Binds the clauses of one SELECT against FROM. `select_plan` then builds the plan nodes.

use arrow::datatypes::DataType;
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::logical_expr::{Expr, SortExpr};
use datafusion::sql::sqlparser::ast::{
    self, Distinct, OrderByKind, OrderByOptions, SelectItem, SelectItemQualifiedWildcardKind, Spanned,
};
use itertools::Itertools;

use super::Binder;
use super::bound_select::BoundSelect;
use super::column_names::{derive_column_name, get_column_under_casts, get_dotted_name};
use super::from::{TableFunctionCall, split_arguments};
use super::nodes::{build_filter, is_unnest};
use super::resolve::{filter_by_name, find_column, find_item};
use super::scope::{ProjectionItem, Relation, Scope, SubqueryCache};
use crate::error::locate_error;
use crate::functions::resolve_generator_name;
use crate::syntax::get_name_parts;
use crate::values::{TypedExpr, contains_node};

impl Binder<'_> {
    pub(super) fn bind_select(
        &mut self,
        select: &ast::Select,
        order_by: Option<&ast::OrderBy>,
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        if select.into.is_some() {
            return not_impl_err!("SELECT INTO is not supported: CDF is read-only here");
        }
        if select.top.is_some() || !select.connect_by.is_empty() || select.prewhere.is_some() {
            return not_impl_err!(
                "TOP, CONNECT BY and PREWHERE are not supported: use LIMIT, WITH RECURSIVE and WHERE"
            );
        }
        let mut input = self.bind_from_clause(&select.from, outer)?;
        for view in &select.lateral_views {
            input =
                self.apply_generator(input, &TableFunctionCall::from_lateral_view(view)?, view.outer, outer)?;
        }
        if let Some(condition) = &select.selection {
            input = self.bind_filter(input, condition, "WHERE", outer)?;
        }
        let subquery_cache = SubqueryCache::default();
        let has_group_by =
            !matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty());
        let scope = Scope {
            windows: &select.named_window,
            subquery_cache: (has_group_by || select.distinct.is_some()).then_some(&subquery_cache),
            ..Scope::new(&input.columns, outer)
        };
        let mut bound_select = BoundSelect { is_subquery: outer.is_some(), ..BoundSelect::default() };
        if select.flavor == ast::SelectFlavor::FromFirstNoSelect {
            bound_select.items = self.expand_wildcard(&[], scope)?;
        }
        let time_window = self.bind_time_window(&select.group_by, scope)?;
        let scope = Scope { time_window: time_window.as_ref(), ..scope };
        for item in &select.projection {
            // In Databricks an item may use the aliases before it.
            let aliases = if self.semantics.is_databricks() { &bound_select.items[..] } else { &[] };
            let items = self.bind_select_item(item, Scope { aliases, ..scope })?;
            bound_select.items.extend(items);
        }
        bound_select.grouping = self.bind_group_by(&select.group_by, &bound_select, scope)?;
        let mut condition = |clause: &Option<ast::Expr>| -> Result<Option<Expr>> {
            let Some(clause) = clause else { return Ok(None) };
            let value = self.bind_post_projection_expr(clause, &bound_select, scope, false)?;
            // Spark casts a number to boolean here, unlike in WHERE.
            if self.semantics.is_databricks() && value.data_type.is_numeric() {
                return Ok(Some(self.semantics.build_cast(&value, &DataType::Boolean)?.expr));
            }
            Ok(Some(self.semantics.coerce_to_boolean(&value)?.expr))
        };
        (bound_select.having, bound_select.qualify) =
            (condition(&select.having)?, condition(&select.qualify)?);
        // SORT BY and CLUSTER BY order each partition, and a result is a single one.
        bound_select.order = match order_by {
            Some(order_by) => self.bind_order_by(order_by, &bound_select, scope)?,
            None => {
                let default_options = OrderByOptions::default();
                let clustered = select.cluster_by.iter().map(|key| (key, &default_options));
                let keys = select.sort_by.iter().map(|key| (&key.expr, &key.options)).chain(clustered);
                keys.map(|(key, options)| self.bind_sort_key(key, options, &bound_select, scope))
                    .try_collect()?
            }
        };
        match &select.distinct {
            None | Some(Distinct::All) => {}
            Some(Distinct::Distinct) => bound_select.distinct = true,
            Some(Distinct::On(keys)) => {
                bound_select.distinct_on =
                    keys.iter().map(|key| self.bind_output_key(key, &bound_select, scope)).try_collect()?;
            }
        }
        // A row with a NULL timestamp belongs to no time window. Overlapping windows generate no row for it.
        let time_window = time_window.filter(|window| !contains_node(&window.value.expr, is_unnest));
        let has_time =
            time_window.map(|window| self.semantics.access_field(&window.value, "start")).transpose()?;
        self.build_select_plan(
            build_filter(input.plan, has_time.map(|start| start.is_not_null().expr))?,
            bound_select,
        )
    }

    pub(super) fn bind_filter(
        &mut self,
        input: Relation,
        condition: &ast::Expr,
        clause: &str,
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        let condition = self.bind_row_expr(condition, Scope::new(&input.columns, outer), clause)?;
        let plan = build_filter(input.plan, Some(self.semantics.coerce_to_boolean(&condition)?.expr))?;
        Ok(Relation { plan, columns: input.columns })
    }

    fn bind_select_item(&mut self, item: &SelectItem, scope: Scope) -> Result<Vec<ProjectionItem>> {
        let (expr, aliases) = match item {
            SelectItem::Wildcard(options) => return self.bind_wildcard(&[], options, scope),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                return self
                    .bind_wildcard(&get_name_parts(table), options, scope)
                    .map_err(|error| locate_error(error, table.span()));
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::Expr(value), _) => {
                let value = self.bind_expr(value, scope)?;
                return self.expand_struct_fields(&value);
            }
            SelectItem::UnnamedExpr(expr) => (expr, &[][..]),
            SelectItem::ExprWithAlias { expr, alias } => (expr, std::slice::from_ref(alias)),
            SelectItem::ExprWithAliases { expr, aliases } => (expr, &aliases[..]),
        };
        let mut items = match expr {
            ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })
                if let Some(generator) = resolve_generator_name(&get_name_parts(name)) =>
            {
                let arguments: Vec<TypedExpr> = split_arguments(&list.args)?
                    .iter()
                    .map(|(_, value)| self.bind_expr(value, scope))
                    .try_collect()?;
                let (names, values): (Vec<_>, _) =
                    self.semantics.build_generator(generator, &arguments, false, false)?.into_iter().unzip();
                let columns = names.into_iter().zip(self.tag_generator(generator, values)?);
                let columns = columns.map(|(name, value)| ProjectionItem { name, value }).collect();
                // In a select list, PostgreSQL's `json_each` and its variants return one record column.
                if generator.contains("_each") && !self.semantics.is_databricks() {
                    vec![ProjectionItem { name: generator.to_owned(), value: self.build_struct(columns)? }]
                } else {
                    columns
                }
            }
            _ if aliases.is_empty() => vec![self.bind_named_expr(expr, scope)?],
            _ => vec![ProjectionItem { name: String::new(), value: self.bind_expr(expr, scope)? }],
        };
        if !aliases.is_empty() && aliases.len() != items.len() {
            return plan_err!(
                "{expr} returns {} columns but has {} aliases: write AS (a, b, ...)",
                items.len(),
                aliases.len()
            );
        }
        items.iter_mut().zip(aliases).for_each(|(item, alias)| item.name.clone_from(&alias.value));
        Ok(items)
    }

    /// Binds `expr` and derives its default column name.
    pub(super) fn bind_named_expr(&mut self, expr: &ast::Expr, scope: Scope) -> Result<ProjectionItem> {
        let value = self.bind_expr(expr, scope)?;
        let column = get_column_under_casts(expr).and_then(|parts| self.resolve_name(&parts, scope).ok());
        Ok(ProjectionItem {
            name: column
                .map_or_else(|| derive_column_name(expr, self.semantics.dialect), |column| column.name),
            value,
        })
    }

    pub(super) fn bind_order_by(
        &mut self,
        order_by: &ast::OrderBy,
        bound_select: &BoundSelect,
        scope: Scope,
    ) -> Result<Vec<SortExpr>> {
        match &order_by.kind {
            // An output column or a grouping key named `all` takes precedence over the keyword.
            OrderByKind::All(options)
                if let Ok(Some(column)) = find_column(scope.columns, &[], "all")
                    && let key = self.bind_scope_column(column, false)?.value.expr
                    && bound_select.grouping.find_key(&key).is_some()
                    && find_item(&bound_select.items, "all")?.is_none() =>
            {
                Ok(vec![self.build_sort_expr(key, options)?])
            }
            OrderByKind::All(options) if let Some(item) = find_item(&bound_select.items, "all")? => {
                Ok(vec![self.build_sort_expr(item.value.expr.clone(), options)?])
            }
            OrderByKind::All(options) => bound_select
                .items
                .iter()
                .map(|item| self.build_sort_expr(item.value.expr.clone(), options))
                .collect(),
            OrderByKind::Expressions(keys) => keys
                .iter()
                .map(|key| self.bind_sort_key(&key.expr, &key.options, bound_select, scope))
                .collect(),
        }
    }

    fn bind_sort_key(
        &mut self,
        key: &ast::Expr,
        options: &OrderByOptions,
        bound_select: &BoundSelect,
        scope: Scope,
    ) -> Result<SortExpr> {
        let key = self.bind_output_key(key, bound_select, scope)?;
        self.build_sort_expr(key, options)
    }

    /// NULL is the smallest value in Databricks and the largest in PostgreSQL.
    pub(super) fn build_sort_expr(&self, key: Expr, options: &OrderByOptions) -> Result<SortExpr> {
        let ascending = match &options.sort {
            None | Some(ast::OrderBySort::Asc) => true,
            Some(ast::OrderBySort::Desc) => false,
            Some(ast::OrderBySort::Using(operator)) => match operator.to_string().as_str() {
                "<" => true,
                ">" => false,
                _ => {
                    return not_impl_err!(
                        "ORDER BY ... USING {operator} is not supported; write ASC or DESC"
                    );
                }
            },
        };
        Ok(SortExpr::new(
            key,
            ascending,
            options.nulls_first.unwrap_or(ascending == self.semantics.is_databricks()),
        ))
    }

    /// Binds a key of ORDER BY or DISTINCT ON, where an ordinal or unqualified name is an output column.
    fn bind_output_key(&mut self, key: &ast::Expr, bound_select: &BoundSelect, scope: Scope) -> Result<Expr> {
        let item = match get_dotted_name(key).as_deref() {
            // Spark resolves a name that several output columns have to the input column.
            Some([name])
                if self.semantics.is_databricks()
                    && filter_by_name(name, bound_select.items.iter(), |item| &item.name).len() > 1
                    && let Ok(Some(column)) = find_column(scope.columns, &[], name)
                    && bound_select.is_valid_after_grouping(&column.to_typed_expr().expr) =>
            {
                return Ok(self.bind_scope_column(column, false)?.value.expr);
            }
            Some([name]) => find_item(&bound_select.items, name)
                .map_err(|error| super::expr::locate_name_error(error, key))?,
            _ => bound_select.resolve_ordinal(key)?,
        };
        match item {
            Some(item) => Ok(item.value.expr.clone()),
            None => Ok(self
                .bind_post_projection_expr(key, bound_select, scope, self.semantics.is_databricks())?
                .expr),
        }
    }

    /// Binds a clause that can reference both FROM columns and select aliases. If a name matches both,
    /// `aliases_first` sets the precedence, unless only the other interpretation is valid.
    fn bind_post_projection_expr(
        &mut self,
        expr: &ast::Expr,
        bound_select: &BoundSelect,
        scope: Scope,
        aliases_first: bool,
    ) -> Result<TypedExpr> {
        let scope = Scope { aliases: &bound_select.items, aliases_first, ..scope };
        let is_valid = |value: &Result<TypedExpr>| {
            value.as_ref().is_ok_and(|value| bound_select.is_valid_after_grouping(&value.expr))
        };
        let preferred = self.bind_expr(expr, scope);
        // Binding twice would take exponential time with nested subqueries.
        if is_valid(&preferred) || super::expr::has_subquery(expr) {
            return preferred;
        }
        let other = self.bind_expr(expr, Scope { aliases_first: !aliases_first, ..scope });
        if is_valid(&other) { other } else { preferred }
    }
}
