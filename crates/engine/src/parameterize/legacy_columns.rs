//! The result columns of `cognite-databricks`, which existing reports are bound to.

use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::Dialect;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, OrderByKind, Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins,
};

use super::comparison::{get_column_name, parse_function_call};

pub(crate) const COUNT_COLUMN: &str = "count_externalId";

pub(crate) enum Metric<'a> {
    Count,
    /// `min` or `max`, and the column as written.
    MinMax(String, &'a str),
}

pub(crate) fn parse_metric(expr: &Expr) -> Option<Metric<'_>> {
    let (name, arguments) = parse_function_call(expr)?;
    match (name.as_str(), &arguments[..]) {
        ("count", []) => Some(Metric::Count),
        ("min" | "max", [column]) => Some(Metric::MinMax(name, get_column_name(column)?)),
        _ => None,
    }
}

pub(crate) fn get_item_expression(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

pub(crate) fn has_groups(select: &Select) -> bool {
    !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
}

pub(crate) fn has_single_table(select: &Select) -> bool {
    select.lateral_views.is_empty()
        && matches!(&select.from[..], [TableWithJoins { relation: TableFactor::Table { args: None, .. }, joins }] if joins.is_empty())
}

/// Names counts, minima and maxima after their argument, and expands a plain projection of one view to
/// all its columns. `columns` provides the canonical case of column names.
pub(super) fn rename_result_columns(
    query: &mut Query,
    columns: &[String],
    is_on_one_view: bool,
    dialect: Dialect,
) {
    let SetExpr::Select(select) = query.body.as_mut() else { return };
    let are_columns = select
        .projection
        .iter()
        .all(|item| get_item_expression(item).is_none_or(|expr| get_column_name(expr).is_some()));
    let is_plain_projection =
        are_columns && !has_groups(select) && select.distinct.is_none() && select.having.is_none();
    let selects_all_columns =
        is_plain_projection && is_on_one_view && has_single_table(select) && query.with.is_none();
    let is_grouped = has_groups(select);
    let positions: Vec<_> = select.projection.iter().map(|item| get_item_expression(item).cloned()).collect();

    let (mut dropped_aliases, mut names) = (Vec::new(), Vec::new());
    for item in &mut select.projection {
        let Some(expr) = get_item_expression(item).cloned() else { continue };
        let get_canonical_name = |name: &str| {
            columns
                .iter()
                .find(|column| equals_ignore_case(column, name))
                .map_or(name.to_owned(), String::clone)
        };
        let (name, is_metric) = match (parse_metric(&expr), get_column_name(&expr)) {
            (Some(Metric::Count), _) => (COUNT_COLUMN.to_owned(), true),
            (Some(Metric::MinMax(function, column)), _) => {
                (format!("{function}_{}", get_canonical_name(column)), true)
            }
            (None, Some(column)) if selects_all_columns || is_grouped => (get_canonical_name(column), false),
            _ => continue,
        };
        if names.contains(&name) && !selects_all_columns {
            continue;
        }
        if let SelectItem::ExprWithAlias { alias, .. } = item {
            dropped_aliases.push((alias.value.clone(), expr.clone()));
        }
        *item = match is_metric {
            true => SelectItem::ExprWithAlias { expr, alias: Ident::new(dialect.quote_identifier(&name)) },
            false => SelectItem::UnnamedExpr(expr),
        };
        names.push(name);
    }

    if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind) {
        for key in keys {
            expand_aliases(&mut key.expr, &dropped_aliases);
            let position = key.expr.to_string().parse::<usize>().ok().filter(|_| selects_all_columns);
            if let Some(Some(column)) = position.and_then(|position| positions.get(position.checked_sub(1)?))
            {
                key.expr = column.clone();
            }
        }
    }
    if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
        let is_alias = |key: &&mut Expr| {
            !columns
                .iter()
                .any(|column| get_column_name(key).is_some_and(|name| equals_ignore_case(column, name)))
        };
        keys.iter_mut().filter(is_alias).for_each(|key| expand_aliases(key, &dropped_aliases));
    }
    select
        .having
        .iter_mut()
        .chain(&mut select.qualify)
        .for_each(|condition| expand_aliases(condition, &dropped_aliases));
    if selects_all_columns {
        select.projection = vec![SelectItem::Wildcard(Default::default())];
    }
}

/// Replaces each use of a dropped alias with its expression. Inside an aggregate, a name is a column.
fn expand_aliases(expr: &mut Expr, dropped_aliases: &[(String, Expr)]) {
    match expr {
        Expr::Identifier(name) => {
            if let Some((_, aliased)) =
                dropped_aliases.iter().find(|(alias, _)| equals_ignore_case(alias, &name.value))
            {
                *expr = aliased.clone();
            }
        }
        Expr::BinaryOp { left, right, .. } => {
            [left, right].into_iter().for_each(|side| expand_aliases(side, dropped_aliases))
        }
        Expr::Nested(inner)
        | Expr::UnaryOp { expr: inner, .. }
        | Expr::Between { expr: inner, .. }
        | Expr::InList { expr: inner, .. }
        | Expr::Cast { expr: inner, .. }
        | Expr::IsNull(inner)
        | Expr::IsNotNull(inner) => expand_aliases(inner, dropped_aliases),
        _ => {}
    }
}
