//! Rewrites a query on one view as a call of the view's function, for engines without pushdown.
//!
//! The planner decides what is equivalent: a conjunct becomes an argument only if a call with that argument
//! is planned with the same filters as the conjunct. The rest stays in the outer query.

use std::collections::{BTreeMap, HashSet};

use cdfsql_cdf::CONNECTION_PARAMETERS;
use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::Dialect;
use cdfsql_planner::expressions::{as_comparison, as_in_list};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, GroupByExpr, Ident, LimitClause, Query, Select, SelectItem, SetExpr, TableAlias,
    TableFactor,
};
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::credentials::get_scope_setting;
use super::plan_filters::{contains_expression, plan_filters, split_condition};
use crate::create_statement::quote_path;
use crate::names::prefer_exact_matches;
use crate::parameterize::comparison::get_column_name;
use crate::parameterize::legacy_columns::{
    COUNT_COLUMN, Metric, get_item_expression, has_groups, has_single_table, parse_metric,
};
use crate::parameterize::unparse::{build_verbatim_expr, format_sql};
use crate::{FunctionMetadata, Result, ResultNames, Session};

/// Rewrites `sql` as a call of its view's function. Returns `None` if nothing can be bound to an argument.
///
/// A connection parameter is a `SECRET()` reference if `scope_keys` has its key, and otherwise NULL.
/// `secret_scope` defaults to that of the view's data model.
pub async fn rewrite_query(
    session: &Session,
    sql: &str,
    secret_scope: Option<&str>,
    scope_keys: &[impl AsRef<str>],
) -> Result<Option<String>> {
    let parameterized = session.analyze_sample(sql, ResultNames::Compatible).await?;
    let (mut query, dialect) = (parameterized.query, session.dialect());
    let [reference] = &parameterized.references[..] else { return Ok(None) };
    let (Some(default_scope), SetExpr::Select(select), None) =
        (&reference.default_scope, query.body.as_mut(), &query.with)
    else {
        return Ok(None);
    };
    let [catalog, schema, view] = &reference.name;
    let metadata = session.load_catalog_metadata().await?;
    let function = (metadata.schemas.iter())
        .filter(|candidate| metadata.catalog == *catalog && candidate.name == *schema)
        .flat_map(|schema| &schema.functions)
        .find(|function| function.table.as_ref() == Some(view));
    let Some(function) = function.filter(|_| has_single_table(select)) else { return Ok(None) };
    let call = ViewCall {
        session,
        dialect,
        function,
        name: quote_path(&[catalog, schema, &function.name], dialect),
        from: format_sql(select.from[0].clone(), dialect),
    };

    let (mut arguments, mut remaining) = (Arguments::default(), Vec::new());
    for conjunct in select.selection.iter().flat_map(split_condition) {
        match call.bind_conjunct(conjunct).await.and_then(|bound| arguments.merge_with(bound)) {
            Some(merged) => arguments = merged,
            None => remaining.push(conjunct.clone()),
        }
    }
    select.selection = remaining.into_iter().reduce(|left, right| ast::Expr::BinaryOp {
        left: Box::new(left),
        op: BinaryOperator::And,
        right: Box::new(right),
    });
    let is_plain = select.selection.is_none()
        && select.distinct.is_none()
        && select.having.is_none()
        && select.qualify.is_none();
    if is_plain && query.order_by.is_none() {
        match call.bind_aggregate(select).await {
            Some(aggregate) => arguments.0.extend(aggregate.0),
            None => arguments.0.extend(take_limit(&mut query).map(|rows| ("_row_limit".into(), rows.into()))),
        }
    }
    if arguments.0.is_empty() {
        return Ok(None);
    }

    // Every parameter is named, since functions in Unity Catalog may have no defaults.
    let scope = dialect.quote_string(secret_scope.unwrap_or(default_scope));
    let format_argument = |name: &str| {
        let key = scope_keys.iter().map(AsRef::as_ref).find(|key| get_scope_setting(key) == Some(name));
        let value = match (key.filter(|_| CONNECTION_PARAMETERS.contains(&name)), arguments.0.get(name)) {
            (Some(key), _) => format!("SECRET({scope}, {})", dialect.quote_string(key)),
            (None, Some(value)) => format_value(value, dialect),
            (None, None) => "NULL".to_owned(),
        };
        format!("{} => {value}", format_parameter_name(name, dialect))
    };
    let list = function.parameters.iter().map(|parameter| format_argument(&parameter.name)).join(",\n    ");
    if let SetExpr::Select(select) = query.body.as_mut()
        && let TableFactor::Table { name, alias, .. } = &mut select.from[0].relation
    {
        *name = Ident::new(format!("{}(\n    {list}\n)", call.name)).into();
        let name = Ident::new(dialect.quote_identifier(view));
        alias.get_or_insert(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
    }
    Ok(Some(format_sql(query, dialect)))
}

/// Argument values by parameter name. Arrays and objects are passed as JSON strings.
#[derive(Clone, Default)]
struct Arguments(BTreeMap<String, Json>);

impl Arguments {
    fn new(name: &str, value: Json) -> Self {
        Self([(name.to_owned(), value)].into())
    }

    /// Returns the arguments that apply both sets of filters, or `None` if they need the same parameter.
    fn merge_with(&self, other: Self) -> Option<Self> {
        let mut merged = self.clone();
        for (name, value) in other.0 {
            match (merged.0.get_mut(&name), value) {
                (None, value) => drop(merged.0.insert(name, value)),
                (Some(Json::Array(columns)), Json::Array(more))
                    if matches!(&*name, "_exists" | "_not_exists") =>
                {
                    columns.extend(more);
                }
                (Some(Json::Object(bounds)), Json::Object(more))
                    if more.keys().all(|column| !bounds.contains_key(column)) =>
                {
                    bounds.extend(more);
                }
                _ => return None,
            }
        }
        Some(merged)
    }
}

struct ViewCall<'a> {
    session: &'a Session,
    dialect: Dialect,
    function: &'a FunctionMetadata,
    /// The function's qualified and quoted name.
    name: String,
    /// The query's `FROM` clause.
    from: String,
}

impl ViewCall<'_> {
    async fn bind_conjunct(&self, conjunct: &ast::Expr) -> Option<Arguments> {
        // The optimizer would fold a function such as `now()` into a literal, which a saved query would keep.
        if contains_expression(conjunct, |expr| {
            matches!(expr, ast::Expr::Function(_) | ast::Expr::Subquery(_))
        }) {
            return None;
        }
        let sql = format!("SELECT * FROM {} WHERE {}", self.from, format_sql(conjunct.clone(), self.dialect));
        let filters = plan_filters(self.session, &sql).await.ok().filter(|filters| !filters.is_empty())?;
        let arguments = filters.iter().try_fold(Arguments::default(), |merged, filter| {
            merged.merge_with(self.propose_argument(filter)?)
        })?;
        (self.plan_call(&arguments).await.ok()? == filters).then_some(arguments)
    }

    async fn plan_call(&self, arguments: &Arguments) -> Result<HashSet<Expr>> {
        let list = (arguments.0.iter())
            .map(|(name, value)| {
                format!("{} => {}", self.dialect.quote_identifier(name), format_value(value, self.dialect))
            })
            .join(", ");
        plan_filters(self.session, &format!("SELECT * FROM {}({list})", self.name)).await
    }

    /// Returns the argument that has the form of `filter`. The caller verifies that it has the same meaning.
    fn propose_argument(&self, filter: &Expr) -> Option<Arguments> {
        let get_name = |expr: &Expr| expr.try_as_col().map(|column| column.name.clone());
        let (column, values) = match filter {
            Expr::IsNull(column) => return Some(Arguments::new("_not_exists", json!([get_name(column)?]))),
            Expr::IsNotNull(column) => return Some(Arguments::new("_exists", json!([get_name(column)?]))),
            Expr::Column(_) => (filter, vec![Json::Bool(true)]),
            Expr::Not(column) => (column.as_ref(), vec![Json::Bool(false)]),
            _ if let Some((column, values)) = as_in_list(filter) => {
                (column, values.into_iter().map(to_json_value).collect::<Option<_>>()?)
            }
            _ => {
                let (column, operator, bound) = as_comparison(filter)?;
                let parameter = match operator {
                    Operator::Gt => "_gt",
                    Operator::GtEq => "_gte",
                    Operator::Lt => "_lt",
                    Operator::LtEq => "_lte",
                    _ => return None,
                };
                let (column, bound) = (get_name(column)?, to_json_value(bound).filter(Json::is_number)?);
                return Some(Arguments::new(parameter, json!({ column: bound })));
            }
        };
        let column = get_name(column).filter(|name| !CONNECTION_PARAMETERS.contains(&name.as_str()))?;
        let name = if column == "space" { "instance_space" } else { &column };
        let parameter = self.function.parameters.iter().find(|parameter| parameter.name == name)?;
        let value = match &values[..] {
            // The function parses a string that starts with `[` as a JSON array of values.
            [value] if !value.as_str().is_some_and(|text| text.trim_start().starts_with('[')) => {
                value.clone()
            }
            _ if parameter.data_type.is_string() => values.into(),
            _ => return None,
        };
        Some(Arguments::new(name, value))
    }

    /// Returns the name that identifies the column `name` in JSON arguments.
    async fn resolve_column(&self, name: &str) -> Option<String> {
        let columns = self.function.columns.iter().filter(|column| equals_ignore_case(&column.name, name));
        let matches = prefer_exact_matches(columns.collect(), name, |column| &column.name);
        let name = &matches.into_iter().exactly_one().ok()?.name;
        // `space` cannot be probed, since it is never NULL. CDF allows no property of that name.
        if name != "space" {
            let column = build_verbatim_expr(self.dialect.quote_identifier(name));
            self.bind_conjunct(&ast::Expr::IsNull(Box::new(column))).await?;
        }
        Some(name.clone())
    }

    /// Replaces the aggregates of `select` with the columns in which aggregate mode returns them.
    async fn bind_aggregate(&self, select: &mut Select) -> Option<Arguments> {
        let GroupByExpr::Expressions(keys, modifiers) = &select.group_by else { return None };
        let (mut groups, mut metrics, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for key in keys {
            groups.push(self.resolve_column(get_column_name(key)?).await?);
        }
        let quote = |name: &str| self.dialect.quote_identifier(name);
        for item in &select.projection {
            let expr = get_item_expression(item)?;
            results.push(match parse_metric(expr) {
                None => {
                    let name = self.resolve_column(get_column_name(expr)?).await?;
                    groups.contains(&name).then(|| quote(&name))?
                }
                Some(Metric::Count) => {
                    metrics.push(json!({"fn": "count", "property": "externalId"}));
                    format!("CAST(external_id AS BIGINT) AS {}", quote(COUNT_COLUMN))
                }
                Some(Metric::MinMax(function, column)) => {
                    let name = self.resolve_column(column).await?;
                    metrics.push(json!({"fn": function, "property": name}));
                    format!("{} AS {}", quote(&name), quote(&format!("{function}_{name}")))
                }
            });
        }
        if metrics.is_empty() || !modifiers.is_empty() {
            return None;
        }
        let mut arguments = Arguments::new("_query_mode", "aggregate".into());
        arguments.0.insert("_aggregates".to_owned(), metrics.into());
        arguments.0.extend((!groups.is_empty()).then(|| ("_group_by".to_owned(), groups.into())));
        // The function rejects metrics that it cannot return, such as two on one column.
        self.plan_call(&arguments).await.ok()?;
        select.projection =
            results.into_iter().map(build_verbatim_expr).map(SelectItem::UnnamedExpr).collect();
        select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
        Some(arguments)
    }
}

/// Removes and returns the `LIMIT` of a `SELECT *` query.
fn take_limit(query: &mut Query) -> Option<u64> {
    let select = query.body.as_select()?;
    let Some(LimitClause::LimitOffset { limit: Some(limit), offset: None, .. }) = &query.limit_clause else {
        return None;
    };
    let is_plain = matches!(select.projection[..], [SelectItem::Wildcard(_)]) && !has_groups(select);
    let row_count = limit.to_string().parse().ok().filter(|_| is_plain)?;
    query.limit_clause = None;
    Some(row_count)
}

fn to_json_value(value: &ScalarValue) -> Option<Json> {
    match *value {
        ScalarValue::Boolean(value) => value.map(Json::from),
        ScalarValue::Int64(value) => value.map(Json::from),
        ScalarValue::Float64(Some(value)) if value == f64::from(value as i32) => Some((value as i32).into()),
        ScalarValue::Float64(value) => serde_json::Number::from_f64(value?).map(Json::from),
        _ => value.try_as_str()?.map(Json::from),
    }
}

fn format_value(value: &Json, dialect: Dialect) -> String {
    match value {
        Json::String(text) => dialect.quote_string(text),
        Json::Array(_) | Json::Object(_) => dialect.quote_string(&value.to_string()),
        _ => value.to_string(),
    }
}

fn format_parameter_name(name: &str, dialect: Dialect) -> String {
    let is_simple = name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        && !name.starts_with(char::is_numeric);
    if is_simple { name.to_owned() } else { dialect.quote_identifier(name) }
}
