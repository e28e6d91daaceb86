//! UNION, INTERSECT, EXCEPT and VALUES, with their inputs coerced to common types.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, JoinType, NullEquality, Result, TableReference, not_impl_err, plan_err};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Union};
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use itertools::Itertools;

use super::Binder;
use super::correlation::as_subquery;
use super::nodes::{append_columns, build_column_keys, build_distinct, normalize_key};
use super::scope::{ProjectionItem, Relation, Scope};
use crate::syntax::collect_union_operands;
use crate::values::{TypedExpr, contains_node};

impl Binder<'_> {
    pub(super) fn bind_set_expr(&mut self, body: &SetExpr, outer: Option<&Scope>) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.bind_select(select, None, outer),
            SetExpr::Query(query) => self.bind_query(query, outer),
            SetExpr::Values(values) => self.bind_values(values, outer),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let is_all = match set_quantifier {
                    SetQuantifier::All => true,
                    SetQuantifier::Distinct | SetQuantifier::None => false,
                    by_name => {
                        return not_impl_err!(
                            "{op} {by_name} is not supported: list the columns in one order"
                        );
                    }
                };
                let mut operands = Vec::new();
                match op {
                    SetOperator::Union => collect_union_operands(body, *set_quantifier, &mut operands),
                    _ => operands.extend([&**left, &**right]),
                }
                let operands =
                    operands.into_iter().map(|operand| self.bind_set_expr(operand, outer)).try_collect()?;
                let (names, plans) = self.unify_operands(operands)?;
                let plan = match op {
                    SetOperator::Union => {
                        let union =
                            LogicalPlan::Union(Union::try_new(plans.into_iter().map(Arc::new).collect())?);
                        if is_all { union } else { build_distinct(union)? }
                    }
                    SetOperator::Intersect => {
                        self.build_semi_or_anti_join(&plans[0], &plans[1], JoinType::LeftSemi, is_all)?
                    }
                    _ => self.build_semi_or_anti_join(&plans[0], &plans[1], JoinType::LeftAnti, is_all)?,
                };
                Ok(Relation::new(plan, names))
            }
            _ => not_impl_err!("only SELECT and VALUES are allowed in a query: CDF is read-only here"),
        }
    }

    /// Gives every operand the column names of the first, and the common type of each column.
    fn unify_operands(&self, operands: Vec<Relation>) -> Result<(Vec<String>, Vec<LogicalPlan>)> {
        let names = operands[0].get_column_names();
        check_column_counts(
            operands.iter().map(|operand| operand.columns.len()),
            "the queries of a UNION, INTERSECT or EXCEPT",
        )?;
        let common = |index: usize| {
            let column: Vec<TypedExpr> =
                operands.iter().map(|operand| get_literal_or_column(operand, index)).collect();
            self.semantics.resolve_common_type(&column)
        };
        let types: Vec<DataType> = (0..names.len()).map(common).try_collect()?;
        let plans = operands
            .into_iter()
            .map(|operand| Ok(self.cast_relation(operand, &names, &types)?.plan))
            .collect::<Result<_>>()?;
        Ok((names, plans))
    }

    pub(super) fn cast_relation(
        &self,
        relation: Relation,
        names: &[String],
        types: &[DataType],
    ) -> Result<Relation> {
        check_column_counts([names.len(), relation.columns.len()].into_iter(), "the queries of a UNION")?;
        let item = |((column, name), target_type): ((&super::scope::ScopeColumn, &String), _)| {
            Ok(ProjectionItem {
                name: name.clone(),
                value: self.semantics.build_cast(&column.to_typed_expr(), target_type)?,
            })
        };
        let items = relation.columns.iter().zip(names).zip(types).map(item).collect::<Result<_>>()?;
        Relation::build_projection(relation.plan, items)
    }

    /// With `is_all`, duplicates are numbered on both sides, so that each row matches at most one other.
    fn build_semi_or_anti_join(
        &mut self,
        left: &LogicalPlan,
        right: &LogicalPlan,
        join_type: JoinType,
        is_all: bool,
    ) -> Result<LogicalPlan> {
        let (row_number_name, key_name) =
            (self.generate_unique_name("copy"), self.generate_unique_name("row_key"));
        let column_count = left.schema().fields().len();
        // Returns the input with its join keys, which are columns.
        let mut build_side = |plan: &LogicalPlan, alias: &str| -> Result<(LogicalPlan, Vec<Column>)> {
            let (mut key_indexes, mut computed_keys) = (Vec::new(), Vec::new());
            for (index, key) in build_column_keys(plan).into_iter().enumerate() {
                if key.try_as_col().is_some() {
                    key_indexes.push(index);
                } else {
                    key_indexes.push(column_count + computed_keys.len());
                    computed_keys.push(key.alias(format!("{key_name}_{index}")));
                }
            }
            let mut plan = if computed_keys.is_empty() {
                plan.clone()
            } else {
                append_columns(plan.clone(), computed_keys)?
            };
            if is_all {
                let columns = plan.schema().columns();
                let keys = key_indexes
                    .iter()
                    .map(|&index| normalize_key(&Expr::Column(columns[index].clone()), plan.schema()));
                let copy_number =
                    row_number().partition_by(keys.try_collect()?).build()?.alias(&row_number_name);
                key_indexes.push(columns.len());
                plan = LogicalPlanBuilder::from(plan).window([copy_number])?.build()?;
            }
            let plan = LogicalPlanBuilder::from(plan)
                .alias(TableReference::bare(self.generate_unique_name(alias)))?
                .build()?;
            let columns = plan.schema().columns();
            Ok((plan, key_indexes.into_iter().map(|index| columns[index].clone()).collect()))
        };
        let ((left, left_keys), (right, right_keys)) =
            (build_side(left, "left")?, build_side(right, "right")?);
        let output_columns =
            left.schema().columns().into_iter().take(column_count).map(Expr::Column).collect_vec();
        let matched = LogicalPlanBuilder::from(left)
            .join_detailed(right, join_type, (left_keys, right_keys), None, NullEquality::NullEqualsNull)?
            .project(output_columns)?
            .build()?;
        if is_all { Ok(matched) } else { build_distinct(matched) }
    }

    /// DataFusion's VALUES node cannot evaluate subqueries.
    fn build_union_of_rows(&mut self, rows: Vec<Vec<Expr>>) -> Result<LogicalPlan> {
        self.table_count += rows.len();
        super::limits::check_table_count(self.table_count)?;
        let project_row = |row: Vec<Expr>| {
            let exprs =
                row.into_iter().zip(1..).map(|(value, number)| value.alias(format!("column{number}")));
            LogicalPlanBuilder::empty(true).project(exprs)?.build().map(Arc::new)
        };
        let mut inputs: Vec<_> = rows.into_iter().map(project_row).try_collect()?;
        Ok(if inputs.len() == 1 {
            Arc::unwrap_or_clone(inputs.remove(0))
        } else {
            LogicalPlan::Union(Union::try_new(inputs)?)
        })
    }

    fn bind_values(&mut self, values: &ast::Values, outer: Option<&Scope>) -> Result<Relation> {
        let mut rows: Vec<Vec<TypedExpr>> = Vec::new();
        for row in &values.rows {
            rows.push(
                row.content
                    .iter()
                    .map(|value| self.bind_row_expr(value, Scope::new(&[], outer), "VALUES"))
                    .try_collect()?,
            );
        }
        check_column_counts(rows.iter().map(Vec::len), "the rows of VALUES")?;
        let column_count = rows.first().map_or(0, Vec::len);
        let types: Vec<DataType> = (0..column_count)
            .map(|index| self.semantics.resolve_common_type(rows.iter().map(|row| &row[index])))
            .try_collect()?;
        let cast = |row: &Vec<TypedExpr>| {
            row.iter()
                .zip(&types)
                .map(|(value, target_type)| Ok(self.semantics.build_cast(value, target_type)?.expr))
                .collect()
        };
        let rows: Vec<Vec<Expr>> = rows.iter().map(cast).collect::<Result<_>>()?;
        let has_subquery =
            rows.iter().flatten().any(|value| contains_node(value, |node| as_subquery(node).is_some()));
        let plan = if has_subquery {
            self.build_union_of_rows(rows)?
        } else {
            LogicalPlanBuilder::values(rows)?.build()?
        };
        let prefix = if self.semantics.is_databricks() { "col" } else { "column" };
        Ok(Relation::new(plan, (1..=column_count).map(|number| format!("{prefix}{number}"))))
    }
}

fn check_column_counts(mut column_counts: impl Iterator<Item = usize>, description: &str) -> Result<()> {
    match column_counts.all_equal_value() {
        Err(itertools::AllEqualValueError(Some([a, b]))) => {
            plan_err!("{description} must have the same number of columns, but have {a} and {b}")
        }
        _ => Ok(()),
    }
}

/// Returns the literal at `index` of the operand's select list, which is coercible, or else the column.
fn get_literal_or_column(operand: &Relation, index: usize) -> TypedExpr {
    match &operand.plan {
        LogicalPlan::Projection(list)
            if let Expr::Alias(item) = &list.expr[index]
                && item.expr.as_literal().is_some() =>
        {
            TypedExpr::new(*item.expr.clone(), operand.columns[index].data_type.clone())
        }
        _ => operand.columns[index].to_typed_expr(),
    }
}
