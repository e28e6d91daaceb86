//! Parsing and quoting of identifiers, by PostgreSQL's rules.

use datafusion::sql::sqlparser::ast::{AccessExpr, Expr, Ident, ObjectName};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;

fn get_lowercase_parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| part.as_ident()).map(|part| part.value.to_lowercase()).collect()
}

/// The last part, in lower case.
pub(super) fn get_unqualified_name(name: &ObjectName) -> String {
    get_lowercase_parts(name).pop().unwrap_or_default()
}

/// Whether the name is qualified with one of PostgreSQL's own schemas.
pub(super) fn is_builtin(name: &ObjectName) -> bool {
    matches!(&get_lowercase_parts(name)[..], [.., schema, _] if schema == "pg_catalog" || schema == "information_schema")
}

/// The unqualified name, unless `name` is qualified with a schema other than `pg_catalog`.
pub(super) fn get_builtin_name(name: &ObjectName) -> Option<String> {
    strip_pg_catalog(&get_lowercase_parts(name))
}

pub(super) fn strip_pg_catalog(name: &[String]) -> Option<String> {
    match name {
        [name] => Some(name.to_lowercase()),
        [.., schema, name] if schema.eq_ignore_ascii_case("pg_catalog") => Some(name.to_lowercase()),
        _ => None,
    }
}

/// The name of a result column that has no alias.
pub(super) fn infer_column_name(expr: &Expr) -> Ident {
    let name = match expr {
        Expr::Identifier(name) => Some(name.clone()),
        Expr::CompoundIdentifier(parts) => parts.last().cloned(),
        Expr::Function(function) => Some(Ident::new(get_unqualified_name(&function.name))),
        Expr::Cast { expr, .. } | Expr::Nested(expr) => Some(infer_column_name(expr)),
        Expr::CompoundFieldAccess { root, access_chain } => match access_chain.last() {
            Some(AccessExpr::Dot(field)) => Some(infer_column_name(field)),
            _ => Some(infer_column_name(root)),
        },
        _ => None,
    };
    name.unwrap_or_else(|| Ident::with_quote('"', "?column?"))
}

/// Splits `fleet."SmallBoat"`. Parts without quotes are folded to lower case.
pub(super) fn parse_name(text: &str) -> Option<Vec<String>> {
    let parts =
        Parser::new(&PostgreSqlDialect {}).try_with_sql(text).ok()?.parse_multipart_identifier().ok()?;
    let fold = |part: Ident| if part.quote_style.is_some() { part.value } else { part.value.to_lowercase() };
    Some(parts.into_iter().map(fold).collect())
}
