//! Makes the first argument of `table_changes('name', since)` part of the function's name.
//!
//! Names are resolved, and their grants checked, before any argument is evaluated. So the call becomes a
//! reference to the table itself, under a prefix that only this module writes.

use std::ops::ControlFlow;

use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::RelationReference;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, Query, TableFactor, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use crate::{Error, ErrorKind, Result};

const FUNCTION_NAME: &str = "table_changes";
/// Stored definitions record it in their resolved names.
const NAME_PREFIX: &str = "table_changes()";

/// Returns the name of the table, if `reference` is a call of `table_changes`.
pub(crate) fn get_changed_table_name(reference: &RelationReference) -> Option<&[String]> {
    reference
        .name
        .split_first()
        .filter(|(prefix, _)| reference.is_function && *prefix == NAME_PREFIX)
        .map(|(_, name)| name)
}

pub(crate) fn build_usage_error() -> Error {
    Error::new(
        ErrorKind::InvalidArgument,
        "table_changes takes a view's name as a string literal, and a time",
    )
    .with_hint("as in table_changes('Pump', now() - INTERVAL '1' HOUR)")
}

pub(crate) fn rewrite_calls(query: &mut Query) -> Result<()> {
    query.visit(&mut CallRewriter).break_value().map_or(Ok(()), Err)
}

struct CallRewriter;

impl VisitorMut for CallRewriter {
    type Break = Error;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        let (name, arguments) = match factor {
            TableFactor::Table { name, args: Some(arguments), .. } => (name, &mut arguments.args),
            TableFactor::Function { name, args, .. } => (name, args),
            _ => return ControlFlow::Continue(()),
        };
        let identifiers: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        if !matches!(identifiers[..], [function] if equals_ignore_case(&function.value, FUNCTION_NAME)) {
            return ControlFlow::Continue(());
        }
        let Some((table_name, span)) = arguments.first().and_then(parse_table_name) else {
            return ControlFlow::Break(build_usage_error());
        };
        let parts = std::iter::once(Ident::new(NAME_PREFIX)).chain(table_name);
        *name = ObjectName::from(parts.map(|part| Ident { span, ..part }).collect::<Vec<_>>());
        arguments.remove(0);
        ControlFlow::Continue(())
    }
}

/// Returns the name in a string literal, and the literal's span.
fn parse_table_name(argument: &FunctionArg) -> Option<(Vec<Ident>, Span)> {
    let FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(literal))) = argument else { return None };
    let (Value::SingleQuotedString(text) | Value::DoubleQuotedString(text)) = &literal.value else {
        return None;
    };
    Some((parse_table_path(text)?.into_iter().map(Ident::new).collect(), literal.span))
}

/// Parses the possibly qualified and quoted name of a table.
pub(crate) fn parse_table_path(text: &str) -> Option<Vec<String>> {
    let mut parser = Parser::new(&GenericDialect {}).try_with_sql(text).ok()?;
    let name =
        parser.parse_object_name(false).ok().filter(|_| parser.peek_token_ref().token == Token::EOF)?;
    name.0.iter().map(|part| Some(part.as_ident()?.value.clone())).collect()
}
