//! The plan nodes of a SELECT, in SQL's order: aggregate, HAVING, gap filling, windows, QUALIFY, generators, the list.
//!
//! Each stage computes some subexpressions of the bound clauses and replaces them with its output columns.

use std::sync::Arc;

use datafusion::common::{Column, NullHandling, Result, UnnestOptions, plan_err};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::{
    Distinct, DistinctOn, Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Sort,
    SortExpr, Window, lit,
};
use itertools::Itertools;

use super::Binder;
use super::bound_select::{BoundSelect, Grouping};
use super::correlation::find_free_references;
use super::nodes::{
    build_distinct, build_filter, find_outermost_matches, has_descendant, is_unnest, is_window,
    normalize_key, normalize_order, replace_nodes, replace_with_columns,
};
use super::scope::{ProjectionItem, Relation};
use crate::values::{TypedExpr, contains_node};

/// Returns the tag that [`Binder::tag_generator`] gave to `expr`.
fn get_generator_tag(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Unnest(unnest) if let Expr::Alias(alias) = &*unnest.expr => Some(alias.name.clone()),
        _ => None,
    }
}

impl Binder<'_> {
    pub(super) fn build_select_plan(
        &mut self,
        input: LogicalPlan,
        mut bound_select: BoundSelect,
    ) -> Result<Relation> {
        if bound_select.having.as_ref().is_some_and(|having| contains_node(having, is_window)) {
            return plan_err!("HAVING cannot contain a window function: use QUALIFY");
        }
        // The following stages recurse into `input`.
        super::limits::check_plan_depth(&input)?;
        let gap_fill = self.extract_gap_fill(&input, &mut bound_select)?;
        let plan = self.build_aggregate(input, &mut bound_select)?;
        let plan = match gap_fill {
            Some(gap_fill) => self.build_gap_fill(plan, &gap_fill, &mut bound_select)?,
            None => build_filter(plan, bound_select.having.take())?,
        };
        let plan = self.build_windows(plan, bound_select.collect_exprs_mut())?;
        let plan = build_filter(plan, bound_select.qualify.take())?;
        let plan = self.apply_distinct_on_before_generators(plan, &mut bound_select)?;
        let plan = self.build_unnest(plan, bound_select.collect_exprs_mut())?;
        if !bound_select.is_subquery || find_free_references(&plan)?.is_empty() {
            return build_output_projection(plan, bound_select);
        }
        // To decorrelate, DataFusion adds input columns to this projection. No alias may have their names.
        let rename = |item: &mut ProjectionItem| {
            let name = item.name.clone();
            if item.value.expr.try_as_col().is_none_or(|column| column.name != name) {
                item.name = self.generate_unique_name(&format!("{name}_result"));
            }
            name
        };
        let names: Vec<String> = bound_select.items.iter_mut().map(rename).collect();
        Ok(Relation::new(build_output_projection(plan, bound_select)?.plan, names))
    }

    /// With ORDER BY, PostgreSQL applies DISTINCT ON before the generators that no key contains.
    fn apply_distinct_on_before_generators(
        &mut self,
        plan: LogicalPlan,
        bound_select: &mut BoundSelect,
    ) -> Result<LogicalPlan> {
        let BoundSelect { items, order, distinct_on, .. } = bound_select;
        let has_generator = |expr: &Expr| contains_node(expr, is_unnest);
        if distinct_on.is_empty()
            || order.is_empty()
            || !items.iter().any(|item| has_generator(&item.value.expr))
            || distinct_on.iter().chain(order.iter().map(|sort| &sort.expr)).any(has_generator)
        {
            return Ok(plan);
        }
        let keys = distinct_on.drain(..).map(|key| normalize_key(&key, plan.schema())).try_collect()?;
        let mut is_first = row_number()
            .partition_by(keys)
            .order_by(normalize_order(order, plan.schema())?)
            .build()?
            .eq(lit(1u64));
        let plan = self.build_windows(plan, vec![&mut is_first])?;
        build_filter(plan, Some(is_first))
    }

    /// Marks `columns` as the output of one call of `generator`. Spark combines the generators of a select
    /// list as a cross product, and PostgreSQL zips them.
    pub(super) fn tag_generator(
        &mut self,
        generator: &str,
        mut columns: Vec<TypedExpr>,
    ) -> Result<Vec<TypedExpr>> {
        if self.semantics.is_databricks() && !["unnest", "generate_series"].contains(&generator) {
            let tag = self.generate_unique_name("generator");
            replace_nodes(&mut columns.iter_mut().map(|column| &mut column.expr).collect_vec(), |node| {
                match node {
                    Expr::Unnest(unnest) if get_generator_tag(node).is_none() => {
                        Ok(Some(Expr::Unnest(Unnest {
                            expr: Box::new(unnest.expr.clone().alias(&tag)),
                            outer: unnest.outer,
                        })))
                    }
                    _ => Ok(None),
                }
            })?;
        }
        Ok(columns)
    }

    /// Builds one node per distinct partitioning and ordering, innermost window functions first.
    pub(super) fn build_windows(
        &mut self,
        mut plan: LogicalPlan,
        mut exprs: Vec<&mut Expr>,
    ) -> Result<LogicalPlan> {
        let get_window_keys = |expr: &Expr| match expr {
            Expr::WindowFunction(call) => {
                Some((call.params.partition_by.clone(), call.params.order_by.clone()))
            }
            _ => None,
        };
        loop {
            let mut windows =
                find_outermost_matches(&exprs, |node| is_window(node) && !has_descendant(node, is_window))?;
            let Some(first) = windows.first().map(get_window_keys) else { return Ok(plan) };
            windows.retain(|window| get_window_keys(window) == first);
            let computed: Vec<_> = windows
                .into_iter()
                .map(|window| (window, Column::new_unqualified(self.generate_unique_name("window_value"))))
                .collect();
            let named = computed.iter().map(|(window, column)| window.clone().alias(column.name())).collect();
            plan = LogicalPlan::Window(Window::try_new(named, Arc::new(plan))?);
            replace_with_columns(&mut exprs, &computed)?;
        }
    }

    /// Emits one row per list element. Lists with the same tag, or with none, are zipped.
    pub(super) fn build_unnest(
        &mut self,
        mut plan: LogicalPlan,
        mut exprs: Vec<&mut Expr>,
    ) -> Result<LogicalPlan> {
        loop {
            let mut found =
                find_outermost_matches(&exprs, |node| is_unnest(node) && !has_descendant(node, is_unnest))?;
            let Some(tag) = found.first().map(get_generator_tag) else { return Ok(plan) };
            found.retain(|node| get_generator_tag(node) == tag);
            let mut columns: Vec<Expr> = plan.schema().columns().into_iter().map(Expr::Column).collect();
            let (mut computed, mut handling) = (Vec::new(), NullHandling::Drop);
            for node in found {
                let Expr::Unnest(unnest) = &node else { continue };
                if unnest.outer {
                    handling = NullHandling::PreserveAndExpandEmpty;
                }
                let name = self.generate_unique_name("list_element");
                columns.push(unnest.expr.clone().unalias().alias(&name));
                computed.push((node, Column::new_unqualified(name)));
            }
            let lists = computed.iter().map(|(_, column)| column.clone()).collect();
            let options = UnnestOptions::new().with_null_handling(handling);
            plan = LogicalPlanBuilder::from(plan)
                .project(columns)?
                .unnest_columns_with_options(lists, options)?
                .build()?;
            replace_with_columns(&mut exprs, &computed)?;
        }
    }
}

/// Builds the select list, DISTINCT and ORDER BY. Unselected sort keys are dropped after the sort.
fn build_output_projection(input: LogicalPlan, bound_select: BoundSelect) -> Result<Relation> {
    let BoundSelect { mut items, mut order, distinct, mut distinct_on, .. } = bound_select;
    let output_count = items.len();
    order.retain(|sort| sort.expr.as_literal().is_none());
    // DISTINCT ON orders the rows of a group within an aggregate, which tells -0.0 from 0.0.
    let has_distinct_on = !distinct_on.is_empty();
    for key in order.iter_mut().map(|sort| &mut sort.expr).chain(&mut distinct_on) {
        let value = TypedExpr::new(key.clone(), key.get_type(input.schema())?);
        *key = if has_distinct_on { value.into_normalized_key() } else { value.into_sort_key() }.expr;
    }
    let mut get_or_add_item = |key: &Expr| -> Result<usize> {
        if let Some(position) = items.iter().position(|item| item.value.expr == *key) {
            return Ok(position);
        }
        let name = key.try_as_col().map_or("sort_key", Column::name).to_owned();
        items
            .push(ProjectionItem { name, value: TypedExpr::new(key.clone(), key.get_type(input.schema())?) });
        Ok(items.len() - 1)
    };
    let sort_indexes: Vec<usize> = order.iter().map(|sort| get_or_add_item(&sort.expr)).try_collect()?;
    let distinct_on_indexes: Vec<usize> = distinct_on.iter().map(&mut get_or_add_item).try_collect()?;
    if distinct {
        let keys = items[..output_count].iter().map(|item| item.value.expr.clone()).collect();
        let selected = Grouping::from_keys(keys);
        if items[output_count..].iter().any(|key| selected.find_ungrouped_column(&key.value.expr).is_some()) {
            return plan_err!("with SELECT DISTINCT, ORDER BY expressions must appear in the select list");
        }
    }

    let Relation { mut plan, mut columns } = Relation::build_projection(input, items)?;
    let column = |position: usize| Expr::Column(columns[position].column.clone());
    let order: Vec<SortExpr> =
        order.iter().zip(sort_indexes).map(|(sort, key)| sort.with_expr(column(key))).collect();
    if distinct {
        plan = build_distinct(plan)?;
    } else if !distinct_on_indexes.is_empty() {
        let (on, all) =
            (distinct_on_indexes.into_iter().map(column).collect(), (0..columns.len()).map(column).collect());
        let first = Some(order.clone()).filter(|order| !order.is_empty());
        plan = LogicalPlan::Distinct(Distinct::On(DistinctOn::try_new(on, all, first, Arc::new(plan))?));
    }
    if !order.is_empty() {
        plan = LogicalPlan::Sort(Sort { expr: order, input: Arc::new(plan), fetch: None });
    }
    let has_extra_keys = columns.len() > output_count;
    columns.truncate(output_count);
    let result = Relation { plan, columns };
    if has_extra_keys {
        Relation::build_projection(result.plan.clone(), result.to_projection_items())
    } else {
        Ok(result)
    }
}
