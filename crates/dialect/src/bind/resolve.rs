//! Name resolution. Matching ignores case, an exact match takes precedence, and ambiguity is an error.

use std::sync::Arc;

use cdfsql_common::equals_ignore_case;
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::LambdaVariable;
use itertools::Itertools;

use super::Binder;
use super::correlation::build_outer_reference;
use super::scope::{ProjectionItem, Scope, ScopeColumn};
use crate::NameError;
use crate::error::format_suggestion;
use crate::values::TypedExpr;

/// Returns the `candidates` that match `name` exactly or, if there are none, case-insensitively.
pub(super) fn filter_by_name<'a, T>(
    name: &str,
    candidates: impl Iterator<Item = &'a T>,
    get_name: impl Fn(&T) -> &str,
) -> Vec<&'a T> {
    let mut found: Vec<&T> =
        candidates.filter(|candidate| equals_ignore_case(get_name(candidate), name)).collect();
    if found.iter().any(|candidate| get_name(candidate) == name) {
        found.retain(|candidate| get_name(candidate) == name);
    }
    found
}

/// The columns that a qualifier selects. It may have more or fewer parts than the name in FROM.
pub(super) fn filter_by_qualifier<'a>(
    columns: &'a [ScopeColumn],
    qualifier: &[String],
) -> Vec<&'a ScopeColumn> {
    let Some(table) = qualifier.last() else {
        return columns.iter().filter(|column| !column.needs_qualifier).collect();
    };
    let matches_qualifier = |column: &&ScopeColumn| {
        !column.table.is_empty()
            && column.table.iter().rev().zip(qualifier.iter().rev()).all(|(a, b)| equals_ignore_case(a, b))
    };
    filter_by_name(table, columns.iter().filter(matches_qualifier), |column| {
        column.table.last().map_or("", String::as_str)
    })
}

pub(super) fn find_column<'a>(
    columns: &'a [ScopeColumn],
    qualifier: &[String],
    name: &str,
) -> Result<Option<&'a ScopeColumn>> {
    match filter_by_name(name, filter_by_qualifier(columns, qualifier).into_iter(), |column| &column.name)[..]
    {
        [] => Ok(None),
        [column] => Ok(Some(column)),
        ref candidates => {
            let format_name =
                |column: &&ScopeColumn| column.table.last().into_iter().chain([&column.name]).join(".");
            Err(build_ambiguous_name_error(name, candidates.iter().map(format_name)))
        }
    }
}

pub(super) fn find_item<'a>(items: &'a [ProjectionItem], name: &str) -> Result<Option<&'a ProjectionItem>> {
    let found = filter_by_name(name, items.iter(), |item| &item.name);
    if !found.iter().map(|item| &item.value).all_equal() {
        return Err(build_ambiguous_name_error(
            name,
            found.iter().map(|item| format!("{} AS {}", item.value.expr, item.name)),
        ));
    }
    Ok(found.first().copied())
}

fn build_ambiguous_name_error(name: &str, mut candidates: impl Iterator<Item = String>) -> DataFusionError {
    NameError::AmbiguousName(format!("\"{name}\" is ambiguous: it could be {}", candidates.join(" or ")))
        .into()
}

impl Binder<'_> {
    /// Resolves a dotted name to its value and its name as declared by the table.
    pub(super) fn resolve_name(&mut self, parts: &[String], scope: Scope) -> Result<ProjectionItem> {
        let mut found = self.find_name(parts, scope)?;
        if let Some(parameter) = self.resolve_function_parameter(parts)? {
            let Some(column) = found else { return Ok(parameter) };
            let (name, function) =
                (column.name, self.options.parameters.function.as_deref().unwrap_or_default());
            return Err(NameError::AmbiguousName(format!(
                "\"{}\" is both a parameter and a column: write {function}.{name} for the parameter, \
                 and put its table's alias before the column",
                parts.join(".")
            ))
            .into());
        }
        // Older tools wrote `type_` for a property whose name is a reserved word.
        if found.is_none()
            && let Some((last, qualifier)) = parts.split_last()
            && let Some(stem) = last.strip_suffix('_')
        {
            found = self.find_name(&[qualifier, &[stem.to_owned()]].concat(), scope)?;
        }
        found.ok_or_else(|| self.build_unknown_column_error(parts, scope))
    }

    fn resolve_function_parameter(&mut self, parts: &[String]) -> Result<Option<ProjectionItem>> {
        let options = self.options;
        let name = match (&options.parameters.function, parts) {
            (Some(_), [name]) => name,
            (Some(function), [qualifier, name]) if equals_ignore_case(function, qualifier) => name,
            _ => return Ok(None),
        };
        let Some((name, _)) = filter_by_name(name, options.parameters.named.iter(), |(name, _)| name).pop()
        else {
            return Ok(None);
        };
        Ok(Some(ProjectionItem { name: name.clone(), value: self.bind_placeholder(&format!(":{name}"))? }))
    }

    fn find_name(&self, parts: &[String], scope: Scope) -> Result<Option<ProjectionItem>> {
        let innermost_scope = &scope;
        for (level, scope) in scope.iter_levels().enumerate() {
            // The longest qualifier wins; the parts after the column are fields of a struct.
            for (index, name) in parts.iter().enumerate().rev() {
                let Some(mut item) = self.find_name_in_scope(scope, level > 0, &parts[..index], name)? else {
                    continue;
                };
                // An outer column must not capture a name that an inner table may have.
                let mut inner_columns =
                    innermost_scope.iter_levels().take(level).flat_map(|scope| scope.columns);
                if index == 0 && inner_columns.any(|column| self.relations.may_hide_columns(&column.name)) {
                    return Ok(None);
                }
                for field in &parts[index + 1..] {
                    item = ProjectionItem {
                        name: field.clone(),
                        value: self.semantics.access_field(&item.value, field)?,
                    };
                }
                return Ok(Some(item));
            }
        }
        Ok(None)
    }

    fn find_name_in_scope(
        &self,
        scope: &Scope,
        is_outer: bool,
        qualifier: &[String],
        name: &str,
    ) -> Result<Option<ProjectionItem>> {
        let is_local = qualifier.is_empty() && !is_outer;
        if is_local
            && let Some(field) =
                filter_by_name(name, scope.lambda_parameters.iter(), |field| field.name()).pop()
        {
            let variable =
                Expr::LambdaVariable(LambdaVariable::new(field.name().clone(), Some(Arc::clone(field))));
            return Ok(Some(ProjectionItem {
                name: name.to_owned(),
                value: TypedExpr::new(variable, field.data_type().clone()),
            }));
        }
        if is_local
            && let Some(window) = scope.time_window.filter(|window| equals_ignore_case(&window.name, name))
        {
            return Ok(Some(window.clone()));
        }
        let alias = || if is_local { find_item(scope.aliases, name) } else { Ok(None) };
        if scope.aliases_first
            && let Some(item) = alias()?
        {
            return Ok(Some(item.clone()));
        }
        let Some(scope_column) = find_column(scope.columns, qualifier, name)? else {
            return Ok(alias()?.cloned());
        };
        self.bind_scope_column(scope_column, is_outer).map(Some)
    }

    pub(super) fn bind_scope_column(&self, column: &ScopeColumn, is_outer: bool) -> Result<ProjectionItem> {
        let value = if is_outer {
            build_outer_reference(&column.column, column.data_type.clone())
        } else {
            column.to_typed_expr()
        };
        // A rank stays unsigned until the final projection, so that `rank = 1` compares the uncast column.
        let value = if value.data_type.is_unsigned_integer() {
            value
        } else {
            self.semantics.canonicalize_type(value)?
        };
        Ok(ProjectionItem { name: column.name.clone(), value })
    }

    pub(super) fn build_unknown_column_error(&self, parts: &[String], scope: Scope) -> DataFusionError {
        let (name, qualifier) = parts.split_last().map_or(("", parts), |(name, qualifier)| (name, qualifier));
        let visible_columns: Vec<&ScopeColumn> =
            scope.iter_levels().flat_map(|scope| filter_by_qualifier(scope.columns, qualifier)).collect();
        let hint_suffix = match (qualifier.last(), self.relations.get_column_hint(name)) {
            (Some(table), _) if visible_columns.is_empty() => {
                let tables = scope
                    .iter_levels()
                    .flat_map(|scope| scope.columns)
                    .filter_map(|column| column.table.last());
                format!(
                    ": FROM has no table \"{table}\"{}",
                    format_suggestion(table, tables.map(String::as_str).dedup())
                )
            }
            (_, Some(hint)) => format!(": {hint}"),
            _ => {
                let aliases = scope.aliases.iter().map(|item| item.name.as_str());
                format_suggestion(
                    name,
                    visible_columns.iter().map(|column| column.name.as_str()).chain(aliases),
                )
            }
        };
        NameError::UnknownColumn(format!("column \"{}\" does not exist{hint_suffix}", parts.join("."))).into()
    }
}
