//! The names of result columns that have no alias.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, SelectItem, SetExpr,
};
use itertools::Itertools;

use crate::Dialect;
use crate::syntax::get_name_parts;

/// Returns `base_name`, with a numeric suffix if it is in `used_names`, and records the result there.
pub(super) fn make_unique_name(base_name: &str, used_names: &mut HashMap<String, usize>) -> String {
    let mut name = base_name.to_owned();
    while used_names.contains_key(&name) {
        let number = used_names.entry(base_name.to_owned()).or_default();
        *number += 1;
        name = format!("{base_name}_{number}");
    }
    used_names.insert(name.clone(), 1);
    name
}

/// Returns the parts of `expr` if it is a simple or compound identifier.
pub(super) fn get_dotted_name(expr: &Expr) -> Option<Vec<String>> {
    match expr {
        Expr::Identifier(name) => Some(vec![name.value.clone()]),
        Expr::CompoundIdentifier(parts) => Some(parts.iter().map(|part| part.value.clone()).collect()),
        Expr::Nested(inner) => get_dotted_name(inner),
        _ => None,
    }
}

/// Returns the column inside any casts. Both dialects name the result after that column.
pub(super) fn get_column_under_casts(expr: &Expr) -> Option<Vec<String>> {
    match expr {
        Expr::Cast { expr, .. } | Expr::Nested(expr) => get_column_under_casts(expr),
        other => get_dotted_name(other),
    }
}

pub(super) fn derive_column_name(expr: &Expr, dialect: Dialect) -> String {
    match dialect {
        Dialect::Databricks => derive_databricks_name(expr),
        Dialect::Postgres => derive_postgres_name(expr).unwrap_or_else(|| "?column?".to_owned()),
    }
}

fn get_function_name(call: &ast::Function) -> String {
    get_name_parts(&call.name).pop().unwrap_or_default().to_lowercase()
}

/// Spark prints the expression, without qualifiers and quotes, and with every operator in parentheses.
fn derive_databricks_name(expr: &Expr) -> String {
    let name = derive_databricks_name;
    match expr {
        _ if let Some(last) = get_dotted_name(expr).and_then(|mut parts| parts.pop()) => last,
        Expr::Nested(inner) => name(inner),
        Expr::Value(value) => value.value.clone().into_string().unwrap_or_else(|| value.to_string()),
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => {
            format!("concat({}, {})", name(left), name(right))
        }
        Expr::BinaryOp { left, op, right } => format!("({} {op} {})", name(left), name(right)),
        Expr::IsNull(inner) => format!("({} IS NULL)", name(inner)),
        Expr::IsNotNull(inner) => format!("({} IS NOT NULL)", name(inner)),
        Expr::Cast { expr, data_type, .. } => format!("CAST({} AS {data_type})", name(expr)),
        Expr::JsonAccess { path, .. } if let Some(ast::JsonPathElem::Dot { key, .. }) = path.path.last() => {
            key.clone()
        }
        Expr::Subquery(_) => "scalarsubquery()".to_owned(),
        Expr::Function(
            call @ ast::Function { args: FunctionArguments::List(list), over: None, filter: None, .. },
        ) => {
            let mut arguments = list.args.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => name(expr),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => "1".to_owned(),
                other => other.to_string(),
            });
            let distinct = list.duplicate_treatment.map(|word| format!("{word} ")).unwrap_or_default();
            format!("{}({distinct}{})", get_function_name(call), arguments.join(", "))
        }
        Expr::Function(call) if call.args == FunctionArguments::None => {
            format!("{}()", get_function_name(call))
        }
        other => other.to_string(),
    }
}

fn derive_postgres_name(expr: &Expr) -> Option<String> {
    let fixed = match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => return get_dotted_name(expr)?.pop(),
        Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => return derive_postgres_name(inner),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let last_field = access_chain.iter().rev().find_map(|access| match access {
                ast::AccessExpr::Dot(field) => Some(field),
                ast::AccessExpr::Subscript(_) => None,
            });
            return derive_postgres_name(last_field.unwrap_or(root));
        }
        Expr::Function(call) => return Some(get_function_name(call)),
        Expr::Cast { expr, data_type, .. } => {
            return derive_postgres_name(expr).or_else(|| Some(get_short_type_name(data_type)));
        }
        Expr::TypedString(literal) => return Some(get_short_type_name(&literal.data_type)),
        Expr::Subquery(query) => {
            let SetExpr::Select(select) = &*query.body else { return None };
            return match select.projection.first()? {
                SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
                SelectItem::UnnamedExpr(expr) => derive_postgres_name(expr),
                _ => None,
            };
        }
        Expr::Case { else_result, .. } => {
            return else_result.as_deref().and_then(derive_postgres_name).or(Some("case".into()));
        }
        Expr::Array(_) => "array",
        Expr::AtTimeZone { .. } => "timezone",
        Expr::Ceil { .. } => "ceil",
        Expr::Exists { .. } => "exists",
        Expr::Extract { .. } => "extract",
        Expr::Floor { .. } => "floor",
        Expr::Interval(_) => "interval",
        Expr::Position { .. } => "position",
        Expr::Substring { shorthand: true, .. } => "substr",
        Expr::Substring { .. } => "substring",
        Expr::Trim { .. } => "btrim",
        Expr::Tuple(_) => "row",
        _ => return None,
    };
    Some(fixed.to_owned())
}

fn get_short_type_name(data_type: &ast::DataType) -> String {
    let type_sql = data_type.to_string().to_lowercase();
    match type_sql.split(['(', '[']).next().unwrap_or_default() {
        "smallint" => "int2",
        "int" | "integer" => "int4",
        "bigint" => "int8",
        "real" => "float4",
        "float" | "double precision" => "float8",
        "decimal" => "numeric",
        "boolean" => "bool",
        "timestamp with time zone" => "timestamptz",
        other => other,
    }
    .to_owned()
}
