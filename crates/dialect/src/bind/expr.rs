//! Binds expressions other than operators, literals and function calls.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, not_impl_err, plan_err};
use datafusion::logical_expr::{Case, Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, CastKind, CeilFloorKind, DateTimeField, Expr as Sql, JsonPathElem, Spanned, Subscript,
    TrimWhereField,
};
use itertools::Itertools;

use super::Binder;
use super::column_names::get_dotted_name;

use super::literal::find_interval_unit;
use super::nodes::{is_aggregate, is_unnest, is_window};
use super::scope::{ProjectionItem, Scope};
use crate::error::locate_error;
use crate::syntax::get_name_parts;
use crate::values::{TypedExpr, contains_node};

pub(super) fn has_subquery(expr: &Sql) -> bool {
    let is_query = |expr: &Sql| {
        matches!(
            expr,
            Sql::Subquery(_)
                | Sql::Exists { .. }
                | Sql::InSubquery { .. }
                | Sql::Function(ast::Function { args: ast::FunctionArguments::Subquery(_), .. })
        )
    };
    ast::visit_expressions(expr, |expr| {
        if is_query(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .is_break()
}

/// Attaches the position of `expr` to `error`, if `expr` is a name or a call.
pub(super) fn locate_name_error(error: DataFusionError, expr: &Sql) -> DataFusionError {
    match expr {
        Sql::Identifier(_) | Sql::CompoundIdentifier(_) => locate_error(error, expr.span()),
        Sql::CompoundFieldAccess { root, .. } => locate_name_error(error, root),
        Sql::Function(call) => locate_error(error, call.name.span()),
        _ => error,
    }
}

impl Binder<'_> {
    /// Binds an expression in a clause that is evaluated per row. Rejects aggregates, window functions and
    /// generators with an error that names `clause_name`.
    pub(super) fn bind_row_expr(&mut self, expr: &Sql, scope: Scope, clause_name: &str) -> Result<TypedExpr> {
        let value = self.bind_expr(expr, scope)?;
        if contains_node(&value.expr, |node| is_aggregate(node) || is_window(node) || is_unnest(node)) {
            return plan_err!(
                "{clause_name} cannot contain an aggregate, a window function or explode: use HAVING, QUALIFY or a subquery"
            );
        }
        Ok(value)
    }

    pub(super) fn bind_exprs<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Sql>,
        scope: Scope,
    ) -> Result<Vec<TypedExpr>> {
        exprs.into_iter().map(|expr| self.bind_expr(expr, scope)).collect()
    }

    pub(super) fn bind_expr(&mut self, expr: &Sql, scope: Scope) -> Result<TypedExpr> {
        let value = self.bind_expr_unchecked(expr, scope).map_err(|error| locate_name_error(error, expr))?;
        super::limits::check_expr_size(&value.expr)?;
        Ok(value)
    }

    fn bind_expr_unchecked(&mut self, expr: &Sql, scope: Scope) -> Result<TypedExpr> {
        match expr {
            Sql::Nested(inner) => self.bind_expr(inner, scope),
            Sql::Value(value) => self.bind_literal(&value.value),
            Sql::Interval(interval) => self.bind_interval(interval, scope),
            Sql::Identifier(name) if let Some(number) = self.bind_suffixed_number(name, "") => number,
            Sql::Identifier(_) | Sql::CompoundIdentifier(_) => {
                self.bind_identifier(&get_dotted_name(expr).unwrap_or_default(), scope)
            }
            Sql::CompoundFieldAccess { root, access_chain } => {
                self.bind_field_access(root, access_chain, scope)
            }
            Sql::JsonAccess { value, path } => self.bind_json_access(value, path, scope),
            Sql::Function(call) => self.bind_function_call(call, scope),
            Sql::TypedString(literal) => {
                let text = self.bind_literal(&literal.value.value)?;
                self.semantics.build_sql_cast(&text, &literal.data_type, false)
            }
            Sql::Cast { kind, expr, data_type, format: None } => self.bind_cast(expr, data_type, kind, scope),
            Sql::Case { operand, conditions, else_result, .. } => {
                self.bind_case(operand.as_deref(), conditions, else_result.as_deref(), scope)
            }
            Sql::Subquery(query) => self.bind_scalar_subquery(query, scope),
            Sql::Exists { subquery, negated } => self.bind_exists(subquery, *negated, scope),
            Sql::QualifiedWildcard(table, _) => match self.bind_whole_row(&get_name_parts(table), scope)? {
                Some(row) => Ok(row),
                None => plan_err!("{expr} is not a value"),
            },
            Sql::Array(array) => {
                let elements = self.bind_exprs(&array.elem, scope)?;
                self.semantics.build_array(&elements)
            }
            Sql::Tuple(values) | Sql::Struct { values, .. } => self.bind_row_constructor(values, scope),
            Sql::Collate { expr, collation } => {
                match collation.to_string().to_lowercase().replace('"', "").as_str() {
                    "c" | "posix" | "default" | "ucs_basic" | "utf8_binary" => self.bind_expr(expr, scope),
                    _ => not_impl_err!(
                        "strings are compared by code point; the collation {collation} is not supported"
                    ),
                }
            }
            _ => match self.bind_keyword_call(expr, scope)? {
                Some(value) => Ok(value),
                None => self.bind_operator(expr, scope),
            },
        }
    }

    /// Binds a column, a function that is called without parentheses, or a whole row.
    fn bind_identifier(&mut self, parts: &[String], scope: Scope) -> Result<TypedExpr> {
        const NILADIC_FUNCTIONS: [&str; 5] =
            ["current_date", "current_timestamp", "current_user", "current_schema", "session_user"];
        self.resolve_name(parts, scope).map(|item| item.value).or_else(|error| match parts {
            [name] if NILADIC_FUNCTIONS.contains(&name.to_lowercase().as_str()) => {
                self.build_scalar_call(&name.to_lowercase(), &[])
            }
            [name] if self.semantics.is_databricks() && name.eq_ignore_ascii_case("grouping__id") => {
                self.build_grouping_id()
            }
            _ if crate::error::is_unknown_column_error(&error) => {
                self.bind_whole_row(parts, scope)?.ok_or(error)
            }
            _ => Err(error),
        })
    }

    fn bind_cast(
        &mut self,
        operand: &Sql,
        ast_type: &ast::DataType,
        kind: &CastKind,
        scope: Scope,
    ) -> Result<TypedExpr> {
        let (value, semantics) = (self.bind_expr(operand, scope)?, &self.semantics);
        let is_try = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
        if semantics.is_databricks()
            && let Some(unit) = find_interval_unit(operand)
            && let Ok(target) = crate::resolve_data_type(ast_type, semantics.dialect, &semantics.zone)
            && target.is_numeric()
        {
            let build =
                |values: &[TypedExpr]| semantics.build_interval_length(&values[0], Some(unit), &target);
            return if is_try {
                semantics.build_try_call("try_cast", &[value], build)
            } else {
                build(&[value])
            };
        }
        semantics.build_sql_cast(&value, ast_type, is_try)
    }

    fn bind_case(
        &mut self,
        operand: Option<&Sql>,
        branches: &[ast::CaseWhen],
        else_value: Option<&Sql>,
        scope: Scope,
    ) -> Result<TypedExpr> {
        let operand = operand.map(|operand| self.bind_expr(operand, scope)).transpose()?;
        let mut conditions = self.bind_exprs(branches.iter().map(|branch| &branch.condition), scope)?;
        let mut results = self.bind_exprs(branches.iter().map(|branch| &branch.result), scope)?;
        let else_value = else_value
            .map_or_else(|| Ok(TypedExpr::new_null()), |else_value| self.bind_expr(else_value, scope))?;
        if let Some(operand) = operand {
            let operands = [vec![operand], conditions].concat();
            let compare = |operands: &[TypedExpr]| -> Result<Vec<_>> {
                operands[1..]
                    .iter()
                    .map(|value| self.semantics.build_comparison(&operands[0], Operator::Eq, value))
                    .collect()
            };
            let branch_index =
                self.semantics.build_without_duplication("case", &operands, |semantics, operands| {
                    let indexes = (0i64..).map(TypedExpr::from_literal);
                    semantics.build_case(
                        &compare(operands)?.into_iter().zip(indexes).collect_vec(),
                        &TypedExpr::from_literal(-1i64),
                    )
                })?;
            // A call means that the operand is large or volatile, and must not be copied into each condition.
            if let Expr::ScalarFunction(_) = branch_index.expr {
                results.push(else_value);
                let mut results = self.semantics.cast_to_common_type(&results)?;
                let else_value = results.remove(branches.len());
                let branches = (0i64..)
                    .zip(results)
                    .map(|(index, result)| (Box::new(lit(index)), Box::new(result.expr)));
                let case = Case::new(
                    Some(Box::new(branch_index.expr)),
                    branches.collect(),
                    Some(Box::new(else_value.expr)),
                );
                return Ok(TypedExpr::new(Expr::Case(case), else_value.data_type));
            }
            conditions = compare(&operands)?;
        }
        self.semantics.build_case(&conditions.into_iter().zip(results).collect_vec(), &else_value)
    }

    /// `struct(a, b AS c)` and `(a, b)`.
    fn bind_row_constructor(&mut self, values: &[Sql], scope: Scope) -> Result<TypedExpr> {
        let mut fields = Vec::new();
        for value in values {
            match value {
                Sql::Wildcard(_) => fields.extend(self.expand_wildcard(&[], scope)?),
                Sql::QualifiedWildcard(table, _) => {
                    fields.extend(self.expand_wildcard(&get_name_parts(table), scope)?)
                }
                Sql::Named { expr, name } => fields
                    .push(ProjectionItem { name: name.value.clone(), value: self.bind_expr(expr, scope)? }),
                _ if self.semantics.is_databricks() && get_dotted_name(value).is_some() => {
                    fields.push(self.bind_named_expr(value, scope)?)
                }
                _ => {
                    let name = format!(
                        "{}{}",
                        if self.semantics.is_databricks() { "col" } else { "f" },
                        fields.len() + 1
                    );
                    fields.push(ProjectionItem { name, value: self.bind_expr(value, scope)? });
                }
            }
        }
        self.build_struct(fields)
    }

    fn bind_field_access(&mut self, root: &Sql, chain: &[AccessExpr], scope: Scope) -> Result<TypedExpr> {
        let field_name = |access: &AccessExpr| match access {
            AccessExpr::Dot(Sql::Identifier(name)) => Some(name.value.clone()),
            _ => None,
        };
        let (mut value, chain) = match get_dotted_name(root) {
            Some(mut parts) => {
                let root_length = parts.len();
                parts.extend(chain.iter().map_while(field_name));
                (self.bind_identifier(&parts, scope)?, &chain[parts.len() - root_length..])
            }
            None => (self.bind_expr(root, scope)?, chain),
        };
        for access in chain {
            value = match access {
                _ if let Some(name) = field_name(access) => self.semantics.access_field(&value, &name)?,
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    let index = self.bind_expr(index, scope)?;
                    self.semantics.build_subscript(&value, &index)?
                }
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }) => {
                    let mut bound = |bound: &Option<Sql>, default: i32| match bound {
                        Some(bound) => self.bind_expr(bound, scope),
                        None => Ok(TypedExpr::from_literal(default)),
                    };
                    let (lower, upper) = (bound(lower_bound, 1)?, bound(upper_bound, i32::MAX)?);
                    // DataFusion counts a negative bound from the end.
                    let (lower, upper) = (
                        self.semantics.clamp_to_minimum(1, &lower)?,
                        self.semantics.clamp_to_minimum(0, &upper)?,
                    );
                    self.semantics.call_builtin("array_slice", &[value, lower, upper])?
                }
                _ => return not_impl_err!("{access} is not a field or an index"),
            };
        }
        Ok(value)
    }

    /// Databricks' `column:field.inner[0]` on JSON text. Only a key in brackets is case-sensitive.
    fn bind_json_access(&mut self, value: &Sql, path: &ast::JsonPath, scope: Scope) -> Result<TypedExpr> {
        let mut json = self.bind_expr(value, scope)?;
        for (index, element) in path.path.iter().enumerate() {
            let (key, ignore_case) = match element {
                JsonPathElem::Dot { key, .. } => (TypedExpr::from_literal(&**key), true),
                JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => {
                    (self.bind_expr(key, scope)?, false)
                }
            };
            json =
                self.semantics.extract_json_member(&json, &key, index + 1 == path.path.len(), ignore_case)?;
        }
        Ok(json)
    }

    /// Binds the functions that have keyword syntax, such as `EXTRACT(year FROM t)`.
    fn bind_keyword_call(&mut self, expr: &Sql, scope: Scope) -> Result<Option<TypedExpr>> {
        let text = |text: String| Sql::value(ast::Value::SingleQuotedString(text));
        let synthetic_argument;
        let (name, arguments): (&str, Vec<&Sql>) = match expr {
            Sql::Extract { field, expr, .. } => {
                synthetic_argument = text(field.to_string().replace('\'', ""));
                ("extract", vec![&synthetic_argument, expr])
            }
            Sql::Floor { expr: number, field } | Sql::Ceil { expr: number, field } => {
                let name = if matches!(expr, Sql::Floor { .. }) { "floor" } else { "ceil" };
                match field {
                    CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => (name, vec![number]),
                    CeilFloorKind::Scale(scale) => {
                        synthetic_argument = Sql::Value(scale.clone());
                        (name, vec![number, &synthetic_argument])
                    }
                    CeilFloorKind::DateTimeField(_) => {
                        return plan_err!("{name}(... TO unit) is not supported: use date_trunc");
                    }
                }
            }
            Sql::Position { expr, r#in } => ("strpos", vec![r#in, expr]),
            Sql::Substring { expr, substring_from, substring_for, .. } => {
                synthetic_argument = Sql::value(ast::Value::Number("1".to_owned(), false));
                let from = substring_from.as_deref().unwrap_or(&synthetic_argument);
                ("substring", [&**expr, from].into_iter().chain(substring_for.as_deref()).collect())
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                let mut arguments = self.bind_exprs([&**expr].into_iter().chain(characters), scope)?;
                // Spark's `trim(characters, string)` takes its arguments in the reverse of PostgreSQL's order.
                if trim_characters.is_some() && self.semantics.is_databricks() {
                    arguments.reverse();
                }
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                return self.semantics.build_trim(name, &arguments).map(Some);
            }
            Sql::Overlay { expr, overlay_what, overlay_from, overlay_for } => (
                "overlay",
                [expr, overlay_what, overlay_from]
                    .into_iter()
                    .chain(overlay_for)
                    .map(|node| &**node)
                    .collect(),
            ),
            Sql::AtTimeZone { timestamp, time_zone } => ("timezone", vec![time_zone, timestamp]),
            _ => return Ok(None),
        };
        let arguments = self.bind_exprs(arguments, scope)?;
        self.semantics.build_function(name, &arguments).map(Some)
    }
}
