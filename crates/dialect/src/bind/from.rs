//! The items of FROM: tables, subqueries and table functions.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, Result, TableReference, not_impl_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::functions_table::generate_series::{GenSeriesArgs, GenerateSeriesTable};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned, TableAlias, TableFactor,
};
use itertools::Itertools;

use super::Binder;
use super::correlation::build_subquery;
use super::scope::{ProjectionItem, Relation, Scope, ScopeColumn};
use crate::error::locate_error;
use crate::functions::resolve_generator_name;
use crate::syntax::{SUMMARIZE_FUNCTION, get_name_parts, get_relation_name};
use crate::values::TypedExpr;
use crate::{TableFunctionArgument, secret};

/// A table function call in FROM, in any of its syntactic forms.
pub(super) struct TableFunctionCall<'a> {
    name: Vec<String>,
    arguments: Vec<(Option<String>, &'a ast::Expr)>,
    with_ordinality: bool,
    table: Option<String>,
    column_names: Vec<String>,
}

impl<'a> TableFunctionCall<'a> {
    pub fn from_table_factor(factor: &'a TableFactor) -> Result<Option<Self>> {
        let (name, arguments, with_ordinality, alias) = match factor {
            TableFactor::Table { name, args: Some(list), with_ordinality, alias, .. } => {
                (get_name_parts(name), split_arguments(&list.args)?, *with_ordinality, alias)
            }
            TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                (get_name_parts(name), split_arguments(args)?, *with_ordinality, alias)
            }
            TableFactor::TableFunction { expr, alias } => {
                let (name, arguments) = split_call(expr)?;
                (name, arguments, false, alias)
            }
            TableFactor::UNNEST { array_exprs, with_offset: false, with_ordinality, alias, .. } => (
                vec!["unnest".to_owned()],
                array_exprs.iter().map(|list| (None, list)).collect(),
                *with_ordinality,
                alias,
            ),
            _ => return Ok(None),
        };
        let table = alias.as_ref().map(|alias| alias.name.value.clone());
        let column_names =
            alias.iter().flat_map(|alias| &alias.columns).map(|column| column.name.value.clone()).collect();
        Ok(Some(Self { name, arguments, with_ordinality, table, column_names }))
    }

    pub fn from_lateral_view(view: &'a ast::LateralView) -> Result<Self> {
        let (name, arguments) = split_call(&view.lateral_view)?;
        let column_names = view.lateral_col_alias.iter().map(|name| name.value.clone()).collect();
        Ok(Self {
            name,
            arguments,
            with_ordinality: false,
            table: get_name_parts(&view.lateral_view_name).pop(),
            column_names,
        })
    }

    pub fn is_generator(&self) -> bool {
        resolve_generator_name(&self.name).is_some()
    }
}

type SplitArguments<'a> = Vec<(Option<String>, &'a ast::Expr)>;

pub(super) fn split_call(expr: &ast::Expr) -> Result<(Vec<String>, SplitArguments<'_>)> {
    match expr {
        ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) => {
            Ok((get_name_parts(name), split_arguments(&list.args)?))
        }
        _ => plan_err!("TABLE(...) and LATERAL VIEW take a call of a table function"),
    }
}

pub(super) fn split_arguments(arguments: &[FunctionArg]) -> Result<SplitArguments<'_>> {
    let split = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref value)) => Ok((None, value)),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
        | FunctionArg::ExprNamed {
            name: ast::Expr::Identifier(name),
            arg: FunctionArgExpr::Expr(value),
            ..
        } => Ok((Some(name.value.clone()), value)),
        // PostgreSQL's grammar parses a parameter name as an expression, so `user` becomes a call.
        FunctionArg::ExprNamed {
            name: ast::Expr::Function(name), arg: FunctionArgExpr::Expr(value), ..
        } => Ok((Some(name.to_string()), value)),
        _ => plan_err!("an argument must be a value, or name => value"),
    };
    arguments.iter().map(split).collect()
}

/// Applies the column names of `alias(a, b, ...)`.
pub(super) fn apply_column_aliases(mut relation: Relation, alias: &TableAlias) -> Result<Relation> {
    let names: Vec<String> = alias.columns.iter().map(|column| column.name.value.clone()).collect();
    rename_columns(relation.columns.iter_mut().map(|column| &mut column.name), &names)?;
    Ok(relation)
}

fn rename_columns<'a>(
    columns: impl ExactSizeIterator<Item = &'a mut String>,
    names: &[String],
) -> Result<()> {
    if names.len() > columns.len() {
        return plan_err!(
            "{} column names ({}) are given for {} columns",
            names.len(),
            names.join(", "),
            columns.len()
        );
    }
    columns.zip(names).for_each(|(column, name)| column.clone_from(name));
    Ok(())
}

impl Binder<'_> {
    /// Plans one item. Functions, and subqueries marked LATERAL, may read the columns to their `left`.
    pub(super) fn bind_table_factor(
        &mut self,
        factor: &TableFactor,
        left: &[ScopeColumn],
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        self.bind_unlocated_table_factor(factor, left, outer).map_err(|error| {
            match get_relation_name(factor) {
                Some((name, _)) => locate_error(error, name.span()),
                None => error,
            }
        })
    }

    fn bind_unlocated_table_factor(
        &mut self,
        factor: &TableFactor,
        left: &[ScopeColumn],
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        let lateral = Scope::new(left, outer);
        if let Some(call) = TableFunctionCall::from_table_factor(factor)? {
            let mut relation = self.bind_table_function(&call, &lateral)?;
            rename_columns(relation.columns.iter_mut().map(|column| &mut column.name), &call.column_names)?;
            return self.apply_table_alias(relation, call.table.map_or(call.name, |alias| vec![alias]), left);
        }
        let (relation, name, alias) = match factor {
            TableFactor::Table { name, alias, version: None, sample: None, .. } => {
                let name = get_name_parts(name);
                let relation = match self.resolve_cte(&name) {
                    Some(relation) => relation,
                    None => Relation::from_plan(self.relations.plan_table(&name)?),
                };
                (relation, name, alias)
            }
            TableFactor::Derived { lateral: is_lateral, subquery, alias, sample: None } => (
                self.bind_query(subquery, if *is_lateral { Some(&lateral) } else { outer })?,
                Vec::new(),
                alias,
            ),
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let joined = self.bind_from_clause(std::slice::from_ref(table_with_joins), outer)?;
                if alias.is_none() {
                    return Ok(joined);
                }
                let visible = joined
                    .to_projection_items()
                    .into_iter()
                    .zip(&joined.columns)
                    .filter(|(_, scope_column)| !scope_column.needs_qualifier);
                let items = visible.map(|(item, _)| item).collect();
                (Relation::build_projection(joined.plan, items)?, Vec::new(), alias)
            }
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source,
                default_on_null: None,
                alias,
            } => {
                let input = self.bind_table_factor(table, &[], outer)?;
                (self.bind_pivot(input, aggregate_functions, value_column, value_source)?, Vec::new(), alias)
            }
            TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
                let input = self.bind_table_factor(table, &[], outer)?;
                (self.bind_unpivot(input, name, value, columns, null_inclusion.as_ref())?, Vec::new(), alias)
            }
            TableFactor::Table { .. } | TableFactor::Derived { .. } => {
                return not_impl_err!("TABLESAMPLE and time travel are not supported");
            }
            _ => return not_impl_err!("FROM takes tables, subqueries, VALUES and table functions"),
        };
        match alias {
            Some(alias) => self.apply_table_alias(
                apply_column_aliases(relation, alias)?,
                vec![alias.name.value.clone()],
                left,
            ),
            None => self.apply_table_alias(relation, name, left),
        }
    }

    /// Wraps the plan in a unique alias, and in a lateral subquery if it references columns of `left`.
    fn apply_table_alias(
        &mut self,
        relation: Relation,
        table: Vec<String>,
        left: &[ScopeColumn],
    ) -> Result<Relation> {
        self.table_count += 1;
        super::limits::check_table_count(self.table_count)?;
        let (names, mut plan) = (relation.get_column_names(), relation.plan);
        if !left.is_empty() {
            let lateral = build_subquery(plan.clone())?;
            let is_left = |column: &Column| left.iter().any(|scope_column| scope_column.column == *column);
            if lateral.outer_ref_columns.iter().any(
                |reference| matches!(reference, Expr::OuterReferenceColumn(_, column) if is_left(column)),
            ) {
                plan = LogicalPlan::Subquery(lateral);
            }
        }
        let alias =
            TableReference::bare(self.generate_unique_name(table.last().map_or("subquery", String::as_str)));
        let mut relation = Relation::new(LogicalPlanBuilder::from(plan).alias(alias)?.build()?, names);
        let table: Arc<[String]> = table.into();
        relation.columns.iter_mut().for_each(|column| column.table = Arc::clone(&table));
        Ok(relation)
    }

    fn bind_table_function(&mut self, call: &TableFunctionCall, lateral: &Scope) -> Result<Relation> {
        if let ([name], [(None, ast::Expr::Subquery(query))]) = (&call.name[..], &call.arguments[..])
            && name == SUMMARIZE_FUNCTION
        {
            return self.bind_summarize(query);
        }
        if call.is_generator() {
            if let Some(series) = self.bind_integer_series(call, lateral)? {
                return Ok(series);
            }
            let generated = self.apply_generator(
                Relation::from_plan(LogicalPlanBuilder::empty(true).build()?),
                call,
                false,
                Some(lateral),
            )?;
            let items = generated.to_projection_items();
            return Relation::build_projection(generated.plan, items);
        }
        if call.with_ordinality {
            return not_impl_err!("WITH ORDINALITY is supported for unnest and generate_series only");
        }
        let scope = Scope::new(&[], Some(lateral));
        let mut arguments = Vec::new();
        for (name, value) in &call.arguments {
            let value = match split_call(value) {
                Ok((function, parts)) if matches!(&function[..], [name] if name.eq_ignore_ascii_case(secret::FUNCTION_NAME)) =>
                {
                    let parts: Vec<_> =
                        parts.iter().map(|(_, part)| self.bind_expr(part, scope)).try_collect()?;
                    secret::build_secret_call(&parts)?
                }
                _ => self.bind_row_expr(value, scope, "a table function's argument")?.expr,
            };
            arguments.push(TableFunctionArgument { name: name.clone(), value });
        }
        Ok(Relation::from_plan(self.relations.plan_table_function(&call.name, arguments)?))
    }

    /// Plans `range` or `generate_series` over constant integers as a streaming scan instead of an array.
    pub(super) fn bind_integer_series(
        &mut self,
        call: &TableFunctionCall,
        lateral: &Scope,
    ) -> Result<Option<Relation>> {
        let Some(name @ ("range" | "generate_series")) =
            resolve_generator_name(&call.name).filter(|_| !call.with_ordinality)
        else {
            return Ok(None);
        };
        if call.arguments.iter().any(|(_, value)| super::expr::has_subquery(value)) {
            return Ok(None);
        }
        let arguments =
            self.bind_exprs(call.arguments.iter().map(|(_, value)| *value), Scope::new(&[], Some(lateral)))?;
        let include_end = name != "range";
        let (start, end, step) = match arguments.iter().map(TypedExpr::as_integer).collect::<Vec<_>>()[..] {
            [Some(end)] if !include_end => (0, end, 1),
            [Some(start), Some(end)] => (start, end, 1),
            [Some(start), Some(end), Some(step)] if step != 0 => (start, end, step),
            _ => return Ok(None),
        };
        let schema = Arc::new(Schema::new(vec![Field::new("value", DataType::Int64, false)]));
        let table = GenerateSeriesTable::new(
            schema,
            GenSeriesArgs::Int64Args { start, end, step, include_end, name },
        );
        let scan = Relation::from_plan(
            LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None)?.build()?,
        );
        let (name, element) = self.build_generator_columns(name, call, &arguments, false)?.remove(0);
        let value = self.semantics.build_cast(&scan.columns[0].to_typed_expr(), &element.data_type)?;
        Relation::build_projection(scan.plan, vec![ProjectionItem { name, value }]).map(Some)
    }

    fn build_generator_columns(
        &self,
        name: &str,
        call: &TableFunctionCall,
        arguments: &[TypedExpr],
        keep_empty: bool,
    ) -> Result<Vec<(String, TypedExpr)>> {
        let mut generated =
            self.semantics.build_generator(name, arguments, keep_empty, call.with_ordinality)?;
        // PostgreSQL names a function's only column after the table's alias.
        if let Some(alias) = call.table.as_ref().filter(|_| !self.semantics.is_databricks())
            && generated.len() == 1 + usize::from(call.with_ordinality)
        {
            generated[0].0.clone_from(alias);
        }
        rename_columns(generated.iter_mut().map(|(name, _)| name), &call.column_names)?;
        Ok(generated)
    }

    /// Appends the columns of a generator such as `explode` to each row of `input`, without a join.
    /// With `keep_empty`, a row that generates no output is retained with NULLs.
    pub(super) fn apply_generator(
        &mut self,
        input: Relation,
        call: &TableFunctionCall,
        keep_empty: bool,
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        let Some(name) = resolve_generator_name(&call.name) else {
            return plan_err!(
                "LATERAL VIEW requires a generator such as explode, posexplode or inline: use JOIN LATERAL instead"
            );
        };
        let scope = Scope::new(&input.columns, outer);
        let arguments: Vec<_> = call
            .arguments
            .iter()
            .map(|(_, value)| self.bind_row_expr(value, scope, "a generator"))
            .try_collect()?;
        let generated = self.build_generator_columns(name, call, &arguments, keep_empty)?;
        let mut items: Vec<ProjectionItem> =
            generated.into_iter().map(|(name, value)| ProjectionItem { name, value }).collect();

        let Relation { plan, mut columns } = input;
        let mut projection: Vec<Expr> = plan.schema().columns().into_iter().map(Expr::Column).collect();
        let plan = self.build_unnest(plan, items.iter_mut().map(|item| &mut item.value.expr).collect())?;
        let table: Arc<[String]> = Arc::new([call.table.clone().unwrap_or_else(|| name.to_owned())]);
        let alias = TableReference::bare(self.generate_unique_name(&table[0]));
        for ProjectionItem { name, value } in items {
            let column =
                Column::new(Some(alias.clone()), self.generate_unique_name(&format!("{name}_value")));
            projection.push(value.expr.alias_qualified(Some(alias.clone()), column.name()));
            columns.push(ScopeColumn {
                table: Arc::clone(&table),
                name,
                column,
                data_type: value.data_type,
                needs_qualifier: false,
                row_marker: None,
            });
        }
        Ok(Relation {
            plan: LogicalPlan::Projection(Projection::try_new(projection, Arc::new(plan))?),
            columns,
        })
    }
}
