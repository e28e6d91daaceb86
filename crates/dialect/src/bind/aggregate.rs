//! Builds the aggregate node of a SELECT.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::functions_aggregate::grouping::grouping_udaf;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, GroupingSet, LogicalPlan, Projection, ident, lit, when,
};
use itertools::Itertools;

use super::Binder;
use super::bound_select::{BoundSelect, Grouping};
use super::correlation::{as_subquery, list_outer_columns};
use super::nodes::{
    find_outermost_matches, has_descendant, is_aggregate, is_unnest, is_window, normalize_order,
    replace_nodes, replace_with_columns,
};
use crate::values::{TypedExpr, build_sort_key, contains_node};

/// The result of `grouping` is an `int`.
const MAX_GROUPING_ARGUMENTS: usize = 31;
/// The aggregates whose result depends on the order of their input.
const ORDER_SENSITIVE_AGGREGATES: [&str; 5] =
    ["array_agg", "first_value", "last_value", "nth_value", "string_agg"];

#[derive(Default)]
struct GroupKeys {
    /// The keys of the aggregate node.
    hashed_keys: Vec<Expr>,
    /// The first value of each key that is hashed by its sort key.
    aggregates: Vec<Expr>,
    /// Those values under the names of their keys.
    restored_keys: Vec<Expr>,
}

impl Binder<'_> {
    /// Builds Spark's `grouping_id()`: a call of `grouping` without arguments, which stands for all keys.
    pub(super) fn build_grouping_id(&self) -> Result<TypedExpr> {
        self.semantics.coerce_to_integer(&TypedExpr::new(grouping_udaf().call(Vec::new()), DataType::Int32))
    }

    pub(super) fn build_aggregate(
        &mut self,
        mut input: LogicalPlan,
        bound_select: &mut BoundSelect,
    ) -> Result<LogicalPlan> {
        let mut grouping = std::mem::take(&mut bound_select.grouping);
        let is_grouped = !grouping.sets.is_empty() || bound_select.having.is_some();
        let mut outer_aggregates =
            self.claim_outer_aggregates(&bound_select.collect_exprs_mut(), input.schema())?;
        let mut exprs = bound_select.collect_exprs_mut();
        exprs.extend(&mut outer_aggregates);
        if !is_grouped && !exprs.iter().any(|expr| contains_node(expr, is_aggregate)) {
            return Ok(input);
        }
        for expr in &exprs {
            check_grouped(expr, &grouping, input.schema())?;
        }
        if grouping.keys.iter().any(|key| contains_node(key, is_unnest)) {
            input = self.build_unnest(
                input,
                exprs.iter_mut().map(|expr| &mut **expr).chain(&mut grouping.keys).collect(),
            )?;
        }
        let name_key = |key: &Expr| match key {
            Expr::Column(_) => key.clone(),
            _ => key.clone().alias(self.generate_unique_name("group_key")),
        };
        let named_keys: Vec<Expr> = grouping.keys.iter().map(name_key).collect();
        let GroupKeys { hashed_keys, mut aggregates, restored_keys } =
            self.substitute_sort_keys(&grouping, &named_keys, input.schema())?;
        replace_nodes(&mut exprs, |node| match node {
            Expr::AggregateFunction(call) if call.func.name() == "grouping" => {
                expand_grouping_call(&call.params.args, &grouping, &hashed_keys).map(Some)
            }
            _ => Ok(None),
        })?;
        replace_keys(&mut exprs, &grouping, &named_keys, input.schema())?;

        let calls = find_outermost_matches(&exprs, is_aggregate)?;
        let has_grouping_call = calls
            .iter()
            .any(|call| matches!(call, Expr::AggregateFunction(call) if call.func.name() == "grouping"));
        let mut input_order = Vec::new();
        if calls.iter().any(depends_on_input_order)
            && let Some(ordered) = self.expose_sort_keys(&input)?
        {
            input_order = normalize_order(&ordered.1, ordered.0.schema())?;
            input = ordered.0;
        }
        let (mut computed, mut names) = (Vec::new(), HashSet::new());
        for call in calls {
            if has_descendant(&call, |node| is_aggregate(node) || is_window(node) || is_unnest(node)) {
                return plan_err!(
                    "an aggregate cannot contain an aggregate, a window function or explode: use a subquery"
                );
            }
            let mut planned = call.clone();
            if depends_on_input_order(&call)
                && let Expr::AggregateFunction(function) = &mut planned
            {
                function.params.order_by.clone_from(&input_order);
            }
            // DataFusion's names leave out casts, so different aggregates can get the same one.
            let mut name = planned.schema_name().to_string();
            if !names.insert(name.clone()) {
                name = self.generate_unique_name("aggregate_value");
                planned = planned.alias(&name);
            }
            aggregates.push(planned);
            computed.push((call, Column::new_unqualified(name)));
        }
        replace_with_columns(&mut exprs, &computed)?;

        let get_keys =
            |set: &Vec<usize>| set.iter().unique().map(|&index| hashed_keys[index].clone()).collect_vec();
        let keys = match &grouping.sets[..] {
            [] => Vec::new(),
            [set] => get_keys(set),
            sets => vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.iter().map(get_keys).collect()))],
        };
        if keys.is_empty() && aggregates.is_empty() {
            aggregates.push(count(lit(1i64)));
        }
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), keys, aggregates)?);
        if outer_aggregates.is_empty() && restored_keys.is_empty() && !has_grouping_call {
            return Ok(plan);
        }
        // DataFusion removes its grouping id column when it rewrites `grouping`, so no node may pass it on.
        let columns = plan
            .schema()
            .columns()
            .into_iter()
            .filter(|column| column.name != Aggregate::INTERNAL_GROUPING_ID);
        let exprs = columns.map(Expr::Column).chain(restored_keys).chain(outer_aggregates).collect();
        Projection::try_new(exprs, Arc::new(plan)).map(LogicalPlan::Projection)
    }

    /// Groups by the sort key of each key that has one, and returns the group's first value in its place.
    fn substitute_sort_keys(
        &mut self,
        grouping: &Grouping,
        named_keys: &[Expr],
        input: &DFSchema,
    ) -> Result<GroupKeys> {
        let mut result = GroupKeys { hashed_keys: named_keys.to_vec(), ..GroupKeys::default() };
        for (index, key) in grouping.keys.iter().enumerate() {
            let (value, set_count) =
                (TypedExpr::new(key.clone(), key.get_type(input)?), grouping.count_sets_with(index));
            if !value.has_sort_key() || set_count == 0 {
                continue;
            }
            let [key_name, value_name] =
                ["group_key", "group_value"].map(|name| self.generate_unique_name(name));
            result.hashed_keys[index] = build_sort_key(value).alias(&key_name);
            result.aggregates.push(first_value(key.clone(), Vec::new()).alias(&value_name));
            let mut output = ident(value_name);
            if set_count < grouping.sets.len() {
                output = when(ident(key_name).is_not_null(), output).end()?;
            }
            let (qualifier, name) = named_keys[index].qualified_name();
            result.restored_keys.push(output.alias_qualified(qualifier, name));
        }
        Ok(result)
    }
}

fn depends_on_input_order(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(call)
        if ORDER_SENSITIVE_AGGREGATES.contains(&call.func.name()) && call.params.order_by.is_empty() && !call.params.distinct)
}

/// Rejects a column of `input` that `expr`, or a subquery in it, references outside keys and aggregates.
fn check_grouped(expr: &Expr, grouping: &Grouping, input: &DFSchema) -> Result<()> {
    let mut ungrouped = grouping.find_ungrouped_column(expr);
    let is_key = |column: &Column| {
        grouping
            .find_key(&Expr::Column(column.clone()))
            .is_some_and(|index| grouping.count_sets_with(index) > 0)
    };
    expr.apply(|node| {
        if is_aggregate(node) || grouping.find_key(node).is_some() {
            return Ok(TreeNodeRecursion::Jump);
        }
        let mut references = as_subquery(node).into_iter().flat_map(list_outer_columns);
        ungrouped = ungrouped
            .take()
            .or_else(|| references.find(|column| input.has_column(column) && !is_key(column)).cloned());
        Ok(TreeNodeRecursion::Continue)
    })?;
    match ungrouped {
        Some(column) => {
            plan_err!("column \"{}\" must be in GROUP BY or inside an aggregate such as max()", column.name)
        }
        None => Ok(()),
    }
}

/// Replaces the keys in `exprs`, outside aggregates, with the aggregate node's output columns.
fn replace_keys(
    exprs: &mut [&mut Expr],
    grouping: &Grouping,
    named_keys: &[Expr],
    input: &DFSchema,
) -> Result<()> {
    let get_output = |index: usize| match &named_keys[index] {
        key if grouping.count_sets_with(index) == 0 => Ok(lit(ScalarValue::try_from(&key.get_type(input)?)?)),
        Expr::Alias(alias) => Ok(Expr::Column(Column::new_unqualified(&alias.name))),
        column => Ok(column.clone()),
    };
    for expr in exprs {
        // A literal key stays a literal, as functions such as date_trunc require, unless it is an entire
        // output column that is NULL in some sets.
        let is_entire_column = expr.as_literal().is_some();
        replace_nodes(&mut [&mut **expr], |node| match grouping.find_key(node) {
            _ if is_aggregate(node) => Ok(Some(node.clone())),
            Some(index)
                if node.as_literal().is_none()
                    || (is_entire_column && grouping.count_sets_with(index) < grouping.sets.len()) =>
            {
                get_output(index).map(Some)
            }
            _ => Ok(None),
        })?;
    }
    Ok(())
}

/// Builds the bit mask of `grouping(arguments)`. The bit of a key that is in all sets or in none is constant.
fn expand_grouping_call(arguments: &[Expr], grouping: &Grouping, named_keys: &[Expr]) -> Result<Expr> {
    let arguments = if arguments.is_empty() { &grouping.keys } else { arguments };
    if !(1..=MAX_GROUPING_ARGUMENTS).contains(&arguments.len()) {
        return plan_err!(
            "grouping requires 1 to {MAX_GROUPING_ARGUMENTS} GROUP BY keys, got {}",
            arguments.len()
        );
    }
    let (mut constant_bits, mut terms) = (0i32, Vec::new());
    for (position, argument) in arguments.iter().rev().enumerate() {
        let Some(index) = grouping.find_key(argument) else {
            return plan_err!("each argument of grouping must be a GROUP BY key");
        };
        match grouping.count_sets_with(index) {
            0 => constant_bits |= 1 << position,
            set_count if set_count == grouping.sets.len() => {}
            // DataFusion matches the argument against the keys including their aliases.
            _ => terms.push(grouping_udaf().call(vec![named_keys[index].clone()]) * lit(1i32 << position)),
        }
    }
    Ok(terms.into_iter().fold(lit(constant_bits), |sum, term| sum + term))
}
