//! Rewrites the catalog queries of client tools into SQL that the engine supports.
//!
//! A statement that does not reference the catalog is never changed.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::mem;
use std::ops::ControlFlow::{self, Continue};

use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use super::names::{get_builtin_name, infer_column_name, is_builtin};
use super::prune::{is_always_empty, prune_branch, prune_query};
use super::{system, types};

/// Types whose values are oids that are read and printed as names.
const OID_ALIAS_TYPES: [&str; 5] = ["regclass", "regnamespace", "regproc", "regrole", "regtype"];
/// The catalog columns of type `regproc`. They hold oids, for joins, and are printed as names.
const REGPROC_COLUMNS: [&str; 4] = ["typinput", "typoutput", "typreceive", "typsend"];
/// Scalar functions that tools call in FROM.
const LIST_FUNCTIONS: [&str; 3] = ["current_schemas", "parse_ident", "string_to_array"];

/// What a cast to `regtype[]` becomes: it returns the names of the types.
pub(super) const REGTYPE_ARRAY_FUNCTION: &str = "regtype_array_out";
/// The function behind `pg_settings`.
const ALL_SETTINGS_FUNCTION: &str = "pg_show_all_settings";

/// The result of traversing a query's AST.
#[derive(Default)]
pub(crate) struct QueryAnalysis {
    pub uses_catalog: bool,
    /// The highest `$n`.
    pub parameter_count: usize,
    /// The oid of the type that each `$n` is first cast to.
    pub parameter_casts: BTreeMap<usize, u32>,
    /// A common table expression has the name of a catalog table.
    shadows_catalog: bool,
}

impl QueryAnalysis {
    pub fn from_query(query: &Query) -> Self {
        let mut analysis = Self::default();
        let Continue(()) = Visit::visit(query, &mut analysis);
        analysis
    }
}

impl Visitor for QueryAnalysis {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        let mut names = query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| &cte.alias.name.value);
        self.shadows_catalog |= names.any(|name| system::is_table(&name.to_lowercase()));
        Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<Infallible> {
        self.uses_catalog |= is_builtin(name)
            || get_builtin_name(name)
                .is_some_and(|name| system::is_table(&name) || name == ALL_SETTINGS_FUNCTION);
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Infallible> {
        self.uses_catalog |= get_oid_alias_cast(expr).is_some();
        self.parameter_count = self.parameter_count.max(get_parameter_number(expr).unwrap_or(0));
        if let Expr::Cast { expr, data_type, .. } = expr
            && let Some(number) = get_parameter_number(expr)
            && let Some(oid) = types::get_type_oid(&data_type.to_string())
        {
            self.parameter_casts.entry(number).or_insert(oid.unsigned_abs());
        }
        Continue(())
    }
}

fn get_parameter_number(expr: &Expr) -> Option<usize> {
    let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) = expr else { return None };
    name.strip_prefix('$')?.parse().ok()
}

pub(crate) fn rewrite_catalog_query(
    mut query: Query,
    analysis: &QueryAnalysis,
) -> Result<Query, ParserError> {
    if let SetExpr::Select(select) = query.body.as_mut() {
        select.projection.iter_mut().for_each(print_oid_as_name);
    }
    let mut rewriter = Rewriter { may_prune: !analysis.shadows_catalog };
    match VisitMut::visit(&mut query, &mut rewriter) {
        ControlFlow::Break(error) => Err(error),
        Continue(()) => Ok(query),
    }
}

fn print_oid_as_name(item: &mut SelectItem) {
    let (expr, alias) = match item {
        SelectItem::UnnamedExpr(expr) => (&*expr, infer_column_name(expr)),
        SelectItem::ExprWithAlias { expr, alias } => (&*expr, alias.clone()),
        _ => return,
    };
    if let Some(kind) = get_oid_alias_type(expr) {
        *item =
            SelectItem::ExprWithAlias { expr: build_unary_call(&format!("{kind}out"), expr.clone()), alias };
    }
}

struct Rewriter {
    may_prune: bool,
}

impl VisitorMut for Rewriter {
    type Break = ParserError;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<ParserError> {
        if self.may_prune {
            prune_query(query);
        }
        Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<ParserError> {
        to_control_flow(rewrite_function_in_from(table))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<ParserError> {
        // This has to see the inner cast before that is rewritten.
        if let Expr::Cast { expr: inner, data_type, .. } = expr
            && matches!(get_type_name(data_type).as_deref(), Some("text" | "varchar" | "name"))
            && let Some(kind) = get_oid_alias_type(inner)
        {
            *expr = build_unary_call(&format!("{kind}out"), take_expr(inner));
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<ParserError> {
        to_control_flow(self.rewrite_expression(expr))
    }
}

impl Rewriter {
    fn rewrite_expression(&self, expr: &mut Expr) -> Result<(), ParserError> {
        let named_oid = get_oid_alias_cast(expr);
        let is_empty = |query: &Query| self.may_prune && is_always_empty(&query.body);
        match expr {
            // Text is always compared byte by byte.
            Expr::Collate { expr: inner, .. } => *expr = take_expr(inner),
            Expr::Cast { expr: inner, .. } if let Some(kind) = named_oid => {
                *expr = build_unary_call(&format!("{kind}in"), take_expr(inner));
            }
            Expr::Cast {
                expr: inner,
                data_type: DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)),
                ..
            } if get_type_name(item).as_deref() == Some("regtype") => {
                *expr = build_unary_call(REGTYPE_ARRAY_FUNCTION, take_expr(inner));
            }
            Expr::BinaryOp { op, .. } => unqualify_operator(op),
            Expr::Function(Function { args: FunctionArguments::Subquery(query), .. }) if is_empty(query) => {
                *expr = create_parser("ARRAY[]::text[]")?.parse_expr()?;
            }
            Expr::Subquery(query) if is_empty(query) => *expr = Expr::value(Value::Null),
            Expr::InSubquery { subquery, negated, .. } | Expr::Exists { subquery, negated }
                if is_empty(subquery) =>
            {
                *expr = Expr::value(Value::Boolean(*negated));
            }
            Expr::Case { operand: None, conditions, .. } if self.may_prune => {
                conditions.iter_mut().for_each(prune_branch);
            }
            _ => {}
        }
        Ok(())
    }
}

/// PostgreSQL takes any function in FROM, and names its one column after the alias.
fn rewrite_function_in_from(table: &mut TableFactor) -> Result<(), ParserError> {
    if let TableFactor::Table { name, args, .. } = table
        && get_builtin_name(name).as_deref() == Some(ALL_SETTINGS_FUNCTION)
    {
        (*name, *args) = (vec![Ident::new("pg_catalog"), Ident::new("pg_settings")].into(), None);
    }
    let TableFactor::Table { name, alias, args: Some(arguments), with_ordinality: false, .. } = table else {
        return Ok(());
    };
    let Some(function) = get_builtin_name(name).filter(|name| LIST_FUNCTIONS.contains(&name.as_str())) else {
        return Ok(());
    };
    let mut alias = alias.take().unwrap_or_else(|| TableAlias {
        explicit: true,
        name: Ident::new(&function),
        columns: Vec::new(),
        at: None,
    });
    if alias.columns.is_empty() {
        alias.columns.push(TableAliasColumnDef { name: alias.name.clone(), data_type: None });
    }
    let mut subquery = create_parser("SELECT NULL")?.parse_query()?;
    if let SetExpr::Select(select) = subquery.body.as_mut() {
        select.projection =
            vec![SelectItem::UnnamedExpr(build_call(&function, mem::take(&mut arguments.args)))];
    }
    *table = TableFactor::Derived { lateral: false, subquery, alias: Some(alias), sample: None };
    Ok(())
}

fn get_type_name(data_type: &DataType) -> Option<String> {
    match data_type {
        DataType::Custom(name, modifiers) if modifiers.is_empty() => get_builtin_name(name),
        DataType::Regclass => Some("regclass".to_owned()),
        DataType::Text | DataType::Varchar(None) => Some("text".to_owned()),
        _ => None,
    }
}

/// Returns the type of `expr`, if it is one of `OID_ALIAS_TYPES`.
fn get_oid_alias_type(expr: &Expr) -> Option<&'static str> {
    let is_column = matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    let is_regproc =
        is_column && REGPROC_COLUMNS.contains(&infer_column_name(expr).value.to_lowercase().as_str());
    is_regproc.then_some("regproc").or_else(|| get_oid_alias_cast(expr))
}

fn get_oid_alias_cast(expr: &Expr) -> Option<&'static str> {
    match expr {
        Expr::Nested(inner) => get_oid_alias_cast(inner),
        Expr::Cast { data_type, .. } => {
            let name = get_type_name(data_type)?;
            OID_ALIAS_TYPES.into_iter().find(|kind| *kind == name)
        }
        _ => None,
    }
}

/// `OPERATOR(pg_catalog.~)` is `~`.
fn unqualify_operator(operator: &mut BinaryOperator) {
    let BinaryOperator::PGCustomBinaryOperator(parts) = operator else { return };
    *operator = match parts.last().map(String::as_str) {
        Some("~") => BinaryOperator::PGRegexMatch,
        Some("~*") => BinaryOperator::PGRegexIMatch,
        Some("!~") => BinaryOperator::PGRegexNotMatch,
        Some("!~*") => BinaryOperator::PGRegexNotIMatch,
        Some("=") => BinaryOperator::Eq,
        Some("<>") => BinaryOperator::NotEq,
        _ => return,
    };
}

fn build_unary_call(name: &str, argument: Expr) -> Expr {
    build_call(name, vec![FunctionArg::Unnamed(argument.into())])
}

fn build_call(name: &str, args: Vec<FunctionArg>) -> Expr {
    Expr::Function(Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn create_parser(sql: &str) -> Result<Parser<'static>, ParserError> {
    Parser::new(&PostgreSqlDialect {}).try_with_sql(sql)
}

fn take_expr(expr: &mut Expr) -> Expr {
    mem::replace(expr, Expr::value(Value::Null))
}

fn to_control_flow(result: Result<(), ParserError>) -> ControlFlow<ParserError> {
    result.map_or_else(ControlFlow::Break, Continue)
}
