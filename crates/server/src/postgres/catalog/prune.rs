//! Removes the parts of a catalog query that cannot return rows.
//!
//! Tools query indexes, policies and triggers with syntax that the engine does not support. No such
//! objects exist here, so a SELECT that requires a row from one of those tables is always empty:
//!
//! ```text
//! before:  SELECT c.relname, (information_schema._pg_expandarray(i.indkey)).n AS position
//!          FROM pg_class c JOIN pg_index i ON i.indrelid = c.oid
//! after:   SELECT NULL AS relname, NULL AS position WHERE false
//! ```
//!
//! It does not apply to an ungrouped aggregate, which still has a row, or to an outer join's optional side.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::sql::sqlparser::ast::*;

use super::names::{get_builtin_name, get_unqualified_name, infer_column_name};
use super::system;

/// Lists of storage options, which no table or column has.
const EMPTY_LISTS: [&str; 2] = ["reloptions", "attoptions"];

/// The values of `pg_type.typtype` that no type has: composite, domain and enum.
const ABSENT_TYPE_KINDS: [&str; 3] = ["c", "d", "e"];

static AGGREGATES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let functions = all_default_aggregate_functions();
    let aliases = functions.iter().flat_map(|function| function.aliases().to_vec());
    aliases
        .chain(functions.iter().map(|function| function.name().to_owned()))
        .chain(["every".into()])
        .collect()
});

pub(super) fn prune_query(query: &mut Query) {
    if is_always_empty(&query.body) {
        query.order_by = None;
    }
    prune_selects(&mut query.body);
}

/// Drops the subquery of a CASE branch that is about a kind of type that does not exist here.
pub(super) fn prune_branch(branch: &mut CaseWhen) {
    if let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = &branch.condition
        && let Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(kind), .. }) = right.as_ref()
        && infer_column_name(left).value == "typtype"
        && ABSENT_TYPE_KINDS.contains(&kind.as_str())
        && matches!(branch.result, Expr::Subquery(_))
    {
        branch.result = Expr::value(Value::Null);
    }
}

fn prune_selects(body: &mut SetExpr) {
    let is_empty = is_always_empty(body);
    match body {
        SetExpr::SetOperation { left, right, .. } => {
            prune_selects(left);
            prune_selects(right);
        }
        SetExpr::Select(select) if is_empty => {
            // A wildcard needs its tables, so that SELECT runs as written.
            let Some(projection) = select.projection.iter().map(to_null_item).collect() else { return };
            select.projection = projection;
            select.from.clear();
            select.selection = Some(Expr::value(Value::Boolean(false)));
            select.distinct = None;
            select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
            select.having = None;
            select.named_window.clear();
        }
        _ => {}
    }
}

fn to_null_item(item: &SelectItem) -> Option<SelectItem> {
    let alias = match item {
        SelectItem::UnnamedExpr(expr) => infer_column_name(expr),
        SelectItem::ExprWithAlias { alias, .. } => alias.clone(),
        _ => return None,
    };
    Some(SelectItem::ExprWithAlias { expr: Expr::value(Value::Null), alias })
}

pub(super) fn is_always_empty(body: &SetExpr) -> bool {
    match body {
        SetExpr::Select(select) => {
            let is_pruned =
                select.from.is_empty() && select.selection == Some(Expr::value(Value::Boolean(false)));
            (is_pruned || select.from.iter().any(is_empty_join)) && !may_have_ungrouped_aggregate(select)
        }
        SetExpr::Query(query) => is_always_empty(&query.body),
        SetExpr::SetOperation { left, right, .. } => is_always_empty(left) && is_always_empty(right),
        _ => false,
    }
}

fn is_empty_join(tables: &TableWithJoins) -> bool {
    tables.joins.iter().fold(is_empty_table(&tables.relation), |left, join| match join.join_operator {
        JoinOperator::Join(_) | JoinOperator::Inner(_) | JoinOperator::CrossJoin(_) => {
            left || is_empty_table(&join.relation)
        }
        JoinOperator::Left(_) | JoinOperator::LeftOuter(_) => left,
        _ => false,
    })
}

fn is_empty_table(table: &TableFactor) -> bool {
    let is_empty_list = |list: &Expr| EMPTY_LISTS.contains(&infer_column_name(list).value.as_str());
    match table {
        TableFactor::Table { name, args: None, .. } => {
            get_builtin_name(name).is_some_and(|name| system::is_empty(&name))
        }
        TableFactor::Table { name, args: Some(arguments), .. } if get_unqualified_name(name) == "unnest" => {
            matches!(&arguments.args[..], [FunctionArg::Unnamed(FunctionArgExpr::Expr(list))] if is_empty_list(list))
        }
        TableFactor::UNNEST { array_exprs, .. } => array_exprs.iter().all(is_empty_list),
        TableFactor::Derived { subquery, .. } => is_always_empty(&subquery.body),
        TableFactor::NestedJoin { table_with_joins, .. } => is_empty_join(table_with_joins),
        _ => false,
    }
}

fn may_have_ungrouped_aggregate(select: &Select) -> bool {
    let is_plain_key =
        |key: &Expr| matches!(key, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_));
    match &select.group_by {
        GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() && !keys.is_empty() => {
            !keys.iter().any(is_plain_key)
        }
        GroupByExpr::Expressions(keys, _) if keys.is_empty() => {
            let mut finder = AggregateFinder { subquery_depth: 0 };
            select.having.is_some() || Visit::visit(&select.projection, &mut finder).is_break()
        }
        _ => true,
    }
}

struct AggregateFinder {
    subquery_depth: usize,
}

impl Visitor for AggregateFinder {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.subquery_depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.subquery_depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let Expr::Function(function) = expr
            && self.subquery_depth == 0
            && let name = get_unqualified_name(&function.name)
            && (AGGREGATES.contains(&name) || name.ends_with("_agg"))
        {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}
