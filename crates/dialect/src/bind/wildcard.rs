//! `*` and `t.*`: in a select list, as function arguments, and as PostgreSQL's whole-row value.

use std::borrow::Cow;
use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use cdfsql_common::equals_ignore_case;
use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{
    self, Expr as Sql, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
};
use datafusion::sql::sqlparser::parser::Parser;
use itertools::Itertools;

use super::Binder;
use super::correlation::build_outer_reference;
use super::nodes::append_columns;
use super::resolve::filter_by_qualifier;
use super::scope::{ProjectionItem, Relation, Scope, ScopeColumn};
use crate::syntax::get_name_parts;
use crate::values::TypedExpr;

/// Returns, in lower case, the names in `query` that may refer to a whole row.
pub(super) fn collect_row_names(query: &ast::Query) -> HashSet<String> {
    let mut names = HashSet::new();
    let ControlFlow::Continue(()) = ast::visit_expressions(query, |expr| {
        match expr {
            Sql::Identifier(name) => names.extend([name.value.to_lowercase()]),
            Sql::QualifiedWildcard(name, _) => {
                names.extend(get_name_parts(name).pop().map(|name| name.to_lowercase()))
            }
            Sql::Function(ast::Function { args: FunctionArguments::List(list), .. }) => {
                let tables = list.args.iter().filter_map(get_wildcard_qualifier);
                names.extend(tables.filter_map(|mut table| table.pop()).map(|name| name.to_lowercase()));
            }
            _ => {}
        }
        ControlFlow::<Infallible>::Continue(())
    });
    names
}

/// Returns the qualifier, which may be empty, if `argument` is a wildcard.
fn get_wildcard_qualifier(argument: &FunctionArg) -> Option<Vec<String>> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => Some(Vec::new()),
        FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => Some(get_name_parts(name)),
        _ => None,
    }
}

/// Returns the columns of `table` in the innermost scope that has it, and whether that is an outer scope.
fn find_table<'a>(table: &[String], scope: &'a Scope) -> Option<(Vec<&'a ScopeColumn>, bool)> {
    let level_count = if table.is_empty() { 1 } else { usize::MAX };
    let levels = scope.iter_levels().take(level_count).enumerate();
    levels
        .map(|(level, scope)| (filter_by_qualifier(scope.columns, table), level > 0))
        .find(|(columns, _)| !columns.is_empty())
}

impl Binder<'_> {
    /// Returns the columns of `table.*`, where `table` is empty, a table or a struct.
    pub(super) fn expand_wildcard(&mut self, table: &[String], scope: Scope) -> Result<Vec<ProjectionItem>> {
        if let Some((columns, is_outer)) = find_table(table, &scope) {
            return columns.into_iter().map(|column| self.bind_scope_column(column, is_outer)).collect();
        }
        if table.is_empty() {
            return plan_err!("SELECT * needs a FROM clause");
        }
        let unknown_error = self.build_unknown_column_error(&[table, &["*".to_owned()]].concat(), scope);
        let value = self.resolve_name(table, scope).map_err(|_| unknown_error)?.value;
        self.expand_struct_fields(&value)
    }

    /// Binds `table.* EXCEPT (...)`.
    pub(super) fn bind_wildcard(
        &mut self,
        table: &[String],
        options: &ast::WildcardAdditionalOptions,
        scope: Scope,
    ) -> Result<Vec<ProjectionItem>> {
        let items = self.expand_wildcard(table, scope)?;
        let names = options
            .opt_except
            .iter()
            .flat_map(|list| [&list.first_element].into_iter().chain(&list.additional_elements));
        let mut exclusions = Vec::new();
        for name in names {
            let path = self.split_excluded_name(name)?;
            let scope = Scope::new(scope.columns, scope.outer);
            // The path is an optional table name, a column, and then struct fields.
            let prefix_length = (1..path.len())
                .find(|&length| self.resolve_name(&[table, &path[..length]].concat(), scope).is_ok())
                .unwrap_or(path.len());
            let column = self.resolve_name(&[table, &path[..prefix_length]].concat(), scope)?.value.expr;
            if items.iter().all(|item| item.value.expr != column) {
                return plan_err!("EXCEPT names {name}, which * does not select");
            }
            exclusions.push((column, path[prefix_length..].to_vec()));
        }
        let remove = |item: ProjectionItem| {
            let paths = exclusions.iter().filter(|(column, _)| *column == item.value.expr);
            let paths: Vec<_> = paths.map(|(_, path)| &path[..]).collect();
            self.remove_fields(item, &paths).transpose()
        };
        items.into_iter().filter_map(remove).collect()
    }

    /// The tokenizer merges a dotted name in EXCEPT into one unquoted word.
    fn split_excluded_name(&self, name: &Ident) -> Result<Vec<String>> {
        if name.quote_style.is_some() {
            return Ok(vec![name.value.clone()]);
        }
        let mut parser =
            Parser::new(self.semantics.dialect.get_parser_dialect()).try_with_sql(&name.value)?;
        Ok(get_name_parts(&parser.parse_object_name(false)?))
    }

    /// Removes the struct fields at `paths` from `item`. An empty path removes the item itself.
    fn remove_fields(&self, item: ProjectionItem, paths: &[&[String]]) -> Result<Option<ProjectionItem>> {
        if paths.is_empty() || paths.iter().any(|path| path.is_empty()) {
            return Ok(paths.is_empty().then_some(item));
        }
        let excluded_fields = paths.iter().map(|path| self.semantics.access_field(&item.value, &path[0]));
        let excluded_fields = excluded_fields.collect::<Result<Vec<_>>>()?;
        let mut fields = Vec::new();
        for field in self.expand_struct_fields(&item.value)? {
            let nested =
                paths.iter().zip(&excluded_fields).filter(|(_, excluded)| excluded.expr == field.value.expr);
            let nested_paths: Vec<_> = nested.map(|(path, _)| &path[1..]).collect();
            fields.extend(self.remove_fields(field, &nested_paths)?);
        }
        let value = self.semantics.build_if(
            item.value.is_not_null(),
            self.build_struct(fields)?,
            &TypedExpr::new_null(),
        )?;
        Ok(Some(ProjectionItem { value, ..item }))
    }

    pub(super) fn expand_struct_fields(&self, value: &TypedExpr) -> Result<Vec<ProjectionItem>> {
        let DataType::Struct(fields) = &value.data_type else {
            return plan_err!(
                ".* needs a table or a struct, not {}",
                self.semantics.format_type(&value.data_type)
            );
        };
        let item = |name: &String| {
            Ok(ProjectionItem { name: name.clone(), value: self.semantics.access_field(value, name)? })
        };
        fields.iter().map(|field| item(field.name())).collect()
    }

    pub(super) fn build_struct(&self, fields: Vec<ProjectionItem>) -> Result<TypedExpr> {
        let arguments =
            fields.into_iter().flat_map(|field| [TypedExpr::from_literal(field.name), field.value]);
        self.semantics.call_builtin("named_struct", &arguments.collect::<Vec<_>>())
    }

    /// Replaces the wildcards among the arguments of `call`. They stand for their columns, except that
    /// PostgreSQL's `t.*` is one whole-row value. `count(*)` is returned unchanged.
    pub(super) fn expand_wildcard_arguments<'c>(
        &mut self,
        name: &str,
        call: &'c ast::Function,
        scope: Scope,
    ) -> Result<Cow<'c, ast::Function>> {
        let FunctionArguments::List(list) = &call.args else { return Ok(Cow::Borrowed(call)) };
        let is_databricks = self.semantics.is_databricks();
        let is_plain_count =
            name == "count" && list.duplicate_treatment != Some(ast::DuplicateTreatment::Distinct);
        match &list.args[..] {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if is_plain_count => {
                return Ok(Cow::Borrowed(call));
            }
            [FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table))]
                if name == "count" && is_databricks =>
            {
                return plan_err!("count({table}.*) is ambiguous: write count(*), or list the columns");
            }
            arguments if arguments.iter().all(|argument| get_wildcard_qualifier(argument).is_none()) => {
                return Ok(Cow::Borrowed(call));
            }
            _ => {}
        }
        let to_argument = |expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr));
        let mut arguments = Vec::new();
        for argument in &list.args {
            match (argument, get_wildcard_qualifier(argument)) {
                (_, None) => arguments.push(argument.clone()),
                (FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)), _)
                    if !is_databricks && name != "row" =>
                {
                    arguments.push(to_argument(Sql::QualifiedWildcard(
                        table.clone(),
                        ast::helpers::attached_token::AttachedToken::empty(),
                    )));
                }
                (_, Some(table)) if is_databricks || ["count", "row"].contains(&name) => {
                    let to_name = |parts: &[String]| {
                        Sql::CompoundIdentifier(
                            parts.iter().map(|part| Ident::with_quote('`', part)).collect(),
                        )
                    };
                    let names: Vec<Vec<String>> = match find_table(&table, &scope) {
                        Some((columns, _)) => columns
                            .iter()
                            .map(|column| [&column.table[..], std::slice::from_ref(&column.name)].concat())
                            .collect(),
                        None => (self.expand_wildcard(&table, scope)?.into_iter())
                            .map(|field| [&table[..], &[field.name]].concat())
                            .collect(),
                    };
                    arguments.extend(names.iter().map(|parts| to_argument(to_name(parts))));
                }
                _ => return plan_err!("* is not a valid argument of {name}"),
            }
        }
        let args = FunctionArguments::List(ast::FunctionArgumentList { args: arguments, ..list.clone() });
        Ok(Cow::Owned(ast::Function { args, ..call.clone() }))
    }

    /// Returns the columns of `table` as a struct, which is NULL where an outer join found no row.
    pub(super) fn bind_whole_row(&mut self, table: &[String], scope: Scope) -> Result<Option<TypedExpr>> {
        let Some((columns, is_outer)) = find_table(table, &scope).filter(|_| !self.semantics.is_databricks())
        else {
            return Ok(None);
        };
        let fields = self.expand_wildcard(table, scope)?;
        if let Some(name) = fields.iter().map(|field| &field.name).duplicates().next() {
            return plan_err!(
                "the row {} has several columns named \"{name}\": give them aliases",
                table.join(".")
            );
        }
        let row = self.build_struct(fields)?;
        let marker = match &columns[0].row_marker {
            None => return Ok(Some(row)),
            Some(column) if is_outer => build_outer_reference(column, DataType::Boolean),
            Some(column) => TypedExpr::new_boolean(Expr::Column(column.clone())),
        };
        self.semantics.build_if(marker.is_not_null(), row, &TypedExpr::new_null()).map(Some)
    }

    /// Returns the fields of a PostgreSQL row constructor or whole-row reference.
    pub(super) fn bind_row_fields(&mut self, expr: &Sql, scope: Scope) -> Result<Option<Vec<TypedExpr>>> {
        let table = match expr {
            _ if self.semantics.is_databricks() => return Ok(None),
            Sql::Nested(inner) => return self.bind_row_fields(inner, scope),
            Sql::Tuple(fields) => return self.bind_exprs(fields, scope).map(Some),
            Sql::QualifiedWildcard(table, _) => get_name_parts(table),
            Sql::Identifier(name) => vec![name.value.clone()],
            _ => return Ok(None),
        };
        if find_table(&table, &scope).is_none()
            || (matches!(expr, Sql::Identifier(_)) && self.resolve_name(&table, scope).is_ok())
        {
            return Ok(None);
        }
        Ok(Some(self.expand_wildcard(&table, scope)?.into_iter().map(|item| item.value).collect()))
    }

    /// Adds a row marker to an input that an outer join extends with NULLs, if the statement may reference
    /// one of its tables as a whole row.
    pub(super) fn add_row_marker(&mut self, mut relation: Relation) -> Result<Relation> {
        let is_column =
            |name: &str| relation.columns.iter().any(|column| equals_ignore_case(&column.name, name));
        let needs_marker = |column: &ScopeColumn| {
            column.row_marker.is_none()
                && column
                    .table
                    .last()
                    .is_some_and(|table| self.row_names.contains(&table.to_lowercase()) && !is_column(table))
        };
        if relation.columns.iter().any(needs_marker) {
            let name = self.generate_unique_name("row_marker");
            relation.plan = append_columns(relation.plan, [lit(true).alias(&name)])?;
            for column in &mut relation.columns {
                column.row_marker.get_or_insert_with(|| Column::new_unqualified(&name));
            }
        }
        Ok(relation)
    }
}
