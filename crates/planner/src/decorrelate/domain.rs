//! Runs a lateral body once for all outer rows together, against a table of their distinct values.
//!
//! ```text
//!   before:  Pump p, LATERAL                  after:  Join p.id = d.id
//!              Limit 1                                  Pump p
//!                Sort t DESC                            Filter row_number() over d.id by t DESC <= 1
//!                  Filter series = p.id                   Join series = d.id
//!                    Datapoints                             OuterValues d (p.id)
//!                                                           Datapoints
//! ```
//! This is Neumann and Kemper's "Unnesting Arbitrary Queries". The join fills that table from the rows it has
//! already read, so the left side is not read twice.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result, ScalarValue, not_impl_err};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, ExprFunctionExt, FetchType, Join, Limit, LogicalPlan,
    LogicalPlanBuilder, Projection, SkipType, SortExpr, Union, Window, cast, lit, when,
};

use super::builders::{build_join, build_null_safe_equality, project_with_helpers, unwrap_subquery};
use super::outer_references::{
    collect_outer_references, remap_outer_references, resolve_outer_references, rewrite_preserving_names,
};
use crate::execution::RuntimeInputId;
use crate::expressions::{
    add_filter, build_all_columns, build_column, find_helper_column, generate_unique_name, project_as,
    project_to_schema, with_inputs,
};
use crate::final_aggregate::{as_aggregate_call, has_grouping_sets};
use crate::runtime_input::OuterValues;
use crate::security_barrier::as_security_barrier;

/// The distinct values of the outer columns that a body refers to.
pub(super) struct Domain<'a> {
    outer_schema: &'a DFSchema,
    pub(super) outer: Vec<Column>,
    /// The names of the helper columns that replace `outer` inside the body.
    names: Vec<String>,
    input_id: RuntimeInputId,
}

impl<'a> Domain<'a> {
    pub(super) fn new(outer: Vec<Column>, outer_schema: &'a DFSchema) -> Self {
        let names = outer.iter().map(|_| generate_unique_name("outer")).collect();
        Self { outer_schema, outer, names, input_id: RuntimeInputId::new() }
    }

    /// Returns the same domain under new column names, for the second input of a join.
    pub(super) fn clone_with_new_names(&self) -> Self {
        Self {
            outer: self.outer.clone(),
            names: self.outer.iter().map(|_| generate_unique_name("outer")).collect(),
            ..*self
        }
    }

    pub(super) fn build_scan(&self) -> Result<LogicalPlan> {
        let field = |(column, name): (&Column, &String)| {
            Ok(Field::new(
                name,
                self.outer_schema.qualified_field_from_column(column)?.1.data_type().clone(),
                true,
            ))
        };
        let fields: Vec<_> = self.outer.iter().zip(&self.names).map(field).collect::<Result<_>>()?;
        let values = OuterValues {
            input_id: self.input_id,
            columns: self.outer.clone(),
            schema: Arc::new(Schema::new(fields)),
        };
        LogicalPlanBuilder::scan(datafusion::common::TableReference::bare("outer"), Arc::new(values), None)?
            .build()
    }

    pub(super) fn resolve_columns(&self, schema: &DFSchema) -> Result<Vec<Expr>> {
        self.names.iter().map(|name| find_helper_column(schema, name)).collect()
    }

    fn is_used_by(&self, plan: &LogicalPlan) -> bool {
        !collect_outer_references(plan, self.outer_schema).is_empty()
    }

    /// Returns a function that maps an outer column to its helper column in `schema`.
    fn build_column_mapping(
        &self,
        schema: &DFSchema,
    ) -> Result<impl Fn(&Column) -> Option<Column> + use<'_>> {
        let inner = self.resolve_columns(schema)?;
        Ok(move |outer: &Column| {
            inner[self.outer.iter().position(|column| column == outer)?].try_as_col().cloned()
        })
    }

    /// Resolves the outer references of `node` and of its subqueries to columns of `schema`.
    fn resolve_node_references(&self, node: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
        let inner = self.build_column_mapping(schema)?;
        // `map_subqueries` derives the node's schema from its old input, which lacks the resolved columns.
        let node = node
            .map_subqueries(|nested| remap_outer_references(nested, &inner).map(Transformed::yes))
            .data()?;
        rewrite_preserving_names(node, |expr| resolve_outer_references(expr, &inner))
    }

    /// Rewrites `plan` to produce its rows for every outer value, with that value in the helper columns.
    pub(super) fn push_into(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let plan = unwrap_subquery(plan)?;
        if !self.is_used_by(&plan) {
            return match plan {
                LogicalPlan::EmptyRelation(empty)
                    if empty.produce_one_row && empty.schema.fields().is_empty() =>
                {
                    self.build_scan()
                }
                other => build_join(self.build_scan()?, other, JoinType::Inner, Vec::new()),
            };
        }
        match plan {
            LogicalPlan::Join(join) => return self.push_into_join(join),
            LogicalPlan::Union(union) => return self.push_into_union(&union),
            LogicalPlan::Limit(limit) => return self.push_into_limit(limit),
            LogicalPlan::Values(values) => {
                let row = |row: Vec<Expr>| {
                    project_as(LogicalPlanBuilder::empty(true).build()?, row, &values.schema).map(Arc::new)
                };
                let inputs = values.values.iter().cloned().map(row).collect::<Result<_>>()?;
                return self.push_into_union(&Union { inputs, schema: values.schema.clone() });
            }
            _ => {}
        }
        if let LogicalPlan::AsOfJoin(_) = plan {
            return not_impl_err!("ASOF JOIN is not supported in a subquery that refers to the outer row");
        }
        let [input] = plan.inputs()[..] else {
            return not_impl_err!("a subquery cannot refer to the outer row from within {}", plan.display());
        };
        let input = self.push_into(input.clone())?;
        let domain_columns = self.resolve_columns(input.schema())?;
        match self.resolve_node_references(plan, input.schema())? {
            LogicalPlan::Projection(projection) => project_with_helpers(projection.expr, input, &self.names),
            LogicalPlan::Aggregate(aggregate) => {
                self.aggregate_per_outer_value(aggregate, input, domain_columns)
            }
            LogicalPlan::Window(window) => {
                let partitioned = window
                    .window_expr
                    .into_iter()
                    .map(|function| extend_partition_by(function, &domain_columns));
                Window::try_new(partitioned.collect::<Result<_>>()?, Arc::new(input)).map(LogicalPlan::Window)
            }
            LogicalPlan::Sort(sort) => match sort.fetch {
                Some(rows) => self.limit_per_outer_value(input, sort.expr, 0, Some(rows)),
                None => Ok(input),
            },
            LogicalPlan::Distinct(Distinct::On(on)) => {
                let order = on.sort_expr.map(|keys| {
                    domain_columns
                        .iter()
                        .map(|domain_column| domain_column.clone().sort(true, true))
                        .chain(keys)
                        .collect()
                });
                let (keys, selected) = (
                    [domain_columns.clone(), on.on_expr].concat(),
                    [on.select_expr, domain_columns].concat(),
                );
                DistinctOn::try_new(keys, selected, order, Arc::new(input))
                    .map(|on| LogicalPlan::Distinct(Distinct::On(on)))
            }
            node @ (LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Distinct(_)
            | LogicalPlan::Unnest(_)) => with_inputs(node, vec![input]),
            node if as_security_barrier(&node).is_some() => with_inputs(node, vec![input]),
            other => {
                not_impl_err!("a subquery cannot refer to the outer row from within {}", other.display())
            }
        }
    }

    fn push_into_join(&self, join: Join) -> Result<LogicalPlan> {
        // The final projection restores the column order of a swapped join.
        let join = match join.join_type {
            JoinType::Right => Join { left: join.right, right: join.left, join_type: JoinType::Left, ..join },
            _ => join,
        };
        let (left, right) = (join.left.as_ref().clone(), join.right.as_ref().clone());
        let is_lateral = !collect_outer_references(&right, left.schema()).is_empty();
        let (uses_left, uses_right) = (self.is_used_by(&left), self.is_used_by(&right));
        let mut conditions = Vec::new();
        let (left, right) = match join.join_type {
            JoinType::Inner if uses_right && !uses_left && !is_lateral => (left, self.push_into(right)?),
            JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => {
                let left = self.push_into(left)?;
                if is_lateral || !uses_right {
                    let right = remap_outer_references(right, &self.build_column_mapping(left.schema())?)?;
                    (left, right)
                } else {
                    let right_domain = self.clone_with_new_names();
                    let right = right_domain.push_into(right)?;
                    conditions.extend(
                        self.resolve_columns(left.schema())?
                            .into_iter()
                            .zip(right_domain.resolve_columns(right.schema())?)
                            .map(|(a, b)| build_null_safe_equality(a, b)),
                    );
                    (left, right)
                }
            }
            other => {
                return not_impl_err!("a subquery cannot refer to the outer row from within a {other} join");
            }
        };
        let joined_schema = left.schema().join(right.schema())?;
        let equal = if join.null_equality == NullEquality::NullEqualsNull {
            build_null_safe_equality
        } else {
            Expr::eq
        };
        conditions.extend(join.on.into_iter().map(|(a, b)| equal(a, b)).chain(join.filter));
        let joined = self
            .resolve_node_references(build_join(left, right, join.join_type, conditions)?, &joined_schema)?;
        project_with_helpers(build_all_columns(&join.schema), joined, &self.names)
    }

    fn push_into_union(&self, union: &Union) -> Result<LogicalPlan> {
        let branch = |input: &Arc<LogicalPlan>| {
            project_with_helpers(
                build_all_columns(input.schema()),
                self.push_into(input.as_ref().clone())?,
                &self.names,
            )
            .map(Arc::new)
        };
        let mut inputs: Vec<_> = union.inputs.iter().map(branch).collect::<Result<_>>()?;
        let all = match inputs.len() {
            1 => Arc::unwrap_or_clone(inputs.remove(0)),
            _ => LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?),
        };
        let named = union.schema.iter().enumerate().map(|(index, (qualifier, field))| {
            build_column(all.schema(), index).alias_qualified(qualifier.cloned(), field.name())
        });
        project_with_helpers(named.collect(), all, &self.names)
    }

    fn push_into_limit(&self, limit: Limit) -> Result<LogicalPlan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return not_impl_err!(
                "LIMIT and OFFSET in a subquery that refers to the outer row must be plain numbers"
            );
        };
        let lowered =
            |input: &Arc<LogicalPlan>| LogicalPlan::Limit(Limit { input: input.clone(), ..limit.clone() });
        match limit.input.as_ref() {
            LogicalPlan::Projection(Projection { input, .. })
            | LogicalPlan::SubqueryAlias(datafusion::logical_expr::SubqueryAlias { input, .. }) => {
                self.push_into(with_inputs(limit.input.as_ref().clone(), vec![lowered(input)])?)
            }
            LogicalPlan::Sort(sort) => {
                let input = self.push_into(sort.input.as_ref().clone())?;
                let inner = self.build_column_mapping(input.schema())?;
                let keys = sort
                    .expr
                    .iter()
                    .map(|key| Ok(key.with_expr(resolve_outer_references(key.expr.clone(), &inner)?)))
                    .collect::<Result<_>>()?;
                self.limit_per_outer_value(input, keys, skip, fetch)
            }
            other => self.limit_per_outer_value(self.push_into(other.clone())?, Vec::new(), skip, fetch),
        }
    }

    fn limit_per_outer_value(
        &self,
        input: LogicalPlan,
        order: Vec<SortExpr>,
        skip: usize,
        fetch: Option<usize>,
    ) -> Result<LogicalPlan> {
        let (schema, name) = (input.schema().clone(), generate_unique_name("row"));
        let window_function = row_number().partition_by(self.resolve_columns(&schema)?);
        let numbered = if order.is_empty() { window_function } else { window_function.order_by(order) }
            .build()?
            .alias(&name);
        let numbered = LogicalPlan::Window(Window::try_new(vec![numbered], Arc::new(input))?);
        let number = find_helper_column(numbered.schema(), &name)?;
        let after = (skip > 0).then(|| number.clone().gt(lit(skip as u64)));
        let until = fetch.map(|rows| number.lt_eq(lit(skip.saturating_add(rows) as u64)));
        project_to_schema(add_filter(numbered, after.into_iter().chain(until).collect())?, &schema)
    }

    fn aggregate_per_outer_value(
        &self,
        aggregate: Aggregate,
        input: LogicalPlan,
        domain_columns: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        if has_grouping_sets(&aggregate) {
            return not_impl_err!(
                "a subquery with ROLLUP, CUBE or GROUPING SETS cannot refer to the outer row"
            );
        }
        let groups = [aggregate.group_expr.clone(), domain_columns].concat();
        let grouped =
            LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), groups, aggregate.aggr_expr.clone())?);
        if !aggregate.group_expr.is_empty() {
            return Ok(grouped);
        }
        // Without GROUP BY an aggregate has a row even for an outer value that matches nothing.
        let left_domain = self.clone_with_new_names();
        let domain_scan = left_domain.build_scan()?;
        let conditions = left_domain
            .resolve_columns(domain_scan.schema())?
            .into_iter()
            .zip(self.resolve_columns(grouped.schema())?)
            .map(|(a, b)| build_null_safe_equality(a, b))
            .collect();
        let joined = build_join(domain_scan, grouped, JoinType::Left, conditions)?;
        let mut exprs = Vec::new();
        for (call, column) in aggregate.aggr_expr.iter().zip(aggregate.schema.columns()) {
            let data_type: &DataType = aggregate.schema.qualified_field_from_column(&column)?.1.data_type();
            let empty_input_value = as_aggregate_call(call)
                .map_or(Ok(ScalarValue::Null), |call| call.func.default_value(data_type))?;
            let result = Expr::Column(column.clone());
            exprs.push(match empty_input_value.is_null() {
                true => result,
                false => when(result.clone().is_null(), cast(lit(empty_input_value), data_type.clone()))
                    .otherwise(result)?
                    .alias_qualified(column.relation, column.name),
            });
        }
        exprs.extend(
            left_domain
                .resolve_columns(joined.schema())?
                .into_iter()
                .zip(&self.names)
                .map(|(domain_column, name)| domain_column.alias(name)),
        );
        Projection::try_new(exprs, Arc::new(joined)).map(LogicalPlan::Projection)
    }
}

fn extend_partition_by(function: Expr, domain_columns: &[Expr]) -> Result<Expr> {
    let name = datafusion::logical_expr::expr_rewriter::NamePreserver::new_for_projection().save(&function);
    let partitioned = function.transform_down(|node| match node {
        Expr::WindowFunction(mut function) => {
            function.params.partition_by.extend_from_slice(domain_columns);
            Ok(Transformed::yes(Expr::WindowFunction(function)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(name.restore(partitioned.data()?))
}
