//! Keeps a caller from learning about the rows that a stored view or function hides.
//!
//! ```text
//!   before:  Filter a = 1 AND 1 / b > 0       after:  Filter 1 / b > 0
//!              Barrier                                  Barrier
//!                body                                     Filter a = 1
//!                                                           body
//! ```
//! `1 / b` stays outside: inside, its failure would reveal a hidden row where `b` is 0.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result, internal_datafusion_err};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, LogicalPlan, Operator, UserDefinedLogicalNodeCore,
};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::balance::balance_disjunctions;
use crate::batch::BatchStream;
use crate::execution::{ExplainStyle, OperatorContext, PhysicalOperator, build_operator_plan};
use crate::expressions::{
    add_filter, as_cast, as_function_call, as_literal, build_column, is_bound_by_schema, is_lossless_cast,
    rewrite_for_input,
};
use crate::final_aggregate::has_grouping_sets;

/// Wraps the body of a stored view or function that the caller does not own.
pub fn add_security_barrier(body: LogicalPlan, name: String) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(SecurityBarrier { name, body }) })
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct SecurityBarrier {
    pub(crate) name: String,
    pub(crate) body: LogicalPlan,
}

/// Returns whether `plan` is a security barrier. Its only input has the same rows and columns.
pub fn is_security_barrier(plan: &LogicalPlan) -> bool {
    as_security_barrier(plan).is_some()
}

pub(crate) fn as_security_barrier(plan: &LogicalPlan) -> Option<&SecurityBarrier> {
    match plan {
        LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
        _ => None,
    }
}

impl UserDefinedLogicalNodeCore for SecurityBarrier {
    fn name(&self) -> &str {
        "Barrier"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.body]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.body.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Barrier: {}", self.name)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let body = inputs
            .pop()
            .ok_or_else(|| internal_datafusion_err!("SecurityBarrier requires one input, got none"))?;
        Ok(Self { name: self.name.clone(), body })
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![output_columns.to_vec()])
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }
}

/// DataFusion's filter pushdown, extended through security barriers for leakproof predicates.
#[derive(Debug)]
pub(crate) struct PushDownSafeFilters;

impl OptimizerRule for PushDownSafeFilters {
    fn name(&self) -> &str {
        "push_down_safe_filters"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        plan.transform_down_with_subqueries(|node| {
            if is_filter_on_grand_total(&node) {
                return Ok(Transformed::no(node));
            }
            PushDownFilter::new()
                .rewrite(node, config)?
                .transform_data(push_through_barrier)?
                .map_data(balance_disjunctions)
        })
    }
}

/// A grand total has one row even for empty input, but DataFusion would push a predicate without
/// columns, such as `HAVING 1 = 0`, below it.
fn is_filter_on_grand_total(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Filter(filter) = plan else { return false };
    let mut input = filter.input.as_ref();
    while let LogicalPlan::Filter(inner) = input {
        input = &inner.input;
    }
    matches!(input, LogicalPlan::Aggregate(total) if total.group_expr.is_empty() || has_grouping_sets(total))
}

fn push_through_barrier(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
    let Some(SecurityBarrier { name, body }) = as_security_barrier(&filter.input) else {
        return Ok(Transformed::no(plan));
    };
    let (inside, outside): (Vec<_>, Vec<_>) = split_conjunction_owned(filter.predicate.clone())
        .into_iter()
        .partition(|term| is_leakproof(term, body));
    if inside.is_empty() {
        return Ok(Transformed::no(plan));
    }
    Ok(Transformed::yes(add_filter(
        add_security_barrier(add_filter(body.clone(), inside)?, name.clone()),
        outside,
    )?))
}

/// Returns whether `expr` cannot fail at any depth of `plan`. Pushdown substitutes the body's own
/// expressions for its columns, which would then be evaluated on rows that the body filters out.
pub(crate) fn is_leakproof(expr: &Expr, plan: &LogicalPlan) -> bool {
    let schema = plan.schema();
    let is_column_leakproof = |index: usize| {
        let column = build_column(schema, index);
        match plan {
            LogicalPlan::Aggregate(aggregate) => {
                aggregate.group_expr.get(index).is_none_or(|key| is_leakproof(key, &aggregate.input))
            }
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
                plan.inputs().iter().all(|input| {
                    rewrite_for_input(&column, plan, input)
                        .is_some_and(|input_expr| is_leakproof(&input_expr, input))
                })
            }
            _ => plan
                .inputs()
                .iter()
                .all(|input| !is_bound_by_schema(&column, input.schema()) || is_leakproof(&column, input)),
        }
    };
    expr.exists(|node| Ok(can_fail(node, schema))).is_ok_and(|fails| !fails)
        && expr
            .column_refs()
            .iter()
            .all(|column| schema.maybe_index_of_column(column).is_some_and(is_column_leakproof))
}

fn can_fail(node: &Expr, schema: &DFSchema) -> bool {
    use Operator::{And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq, Or};
    if let Some((inner, to)) = as_cast(node) {
        let widens = |from: &DataType| from.is_integer() && *to == DataType::Float64;
        return !inner.get_type(schema).is_ok_and(|from| is_lossless_cast(&from, to) || widens(&from));
    }
    match node {
        Expr::Column(_)
        | Expr::Literal(..)
        | Expr::Alias(_)
        | Expr::Not(_)
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsNotTrue(_)
        | Expr::IsNotFalse(_)
        | Expr::InList(_)
        | Expr::Between(_) => false,
        Expr::BinaryExpr(binary) => !matches!(
            binary.op,
            And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
        ),
        // A long pattern can exceed the size limit of the compiled regular expression.
        Expr::Like(like) => {
            like.escape_char.is_some_and(|escape| escape != '\\')
                || as_literal(&like.pattern).is_none_or(|pattern| pattern.size() > 1_000)
        }
        _ => as_function_call(node, &["array_has", "array_has_any", "array_has_all"]).is_none(),
    }
}

/// A lowered body that is opaque to DataFusion's physical optimizer and to EXPLAIN.
struct SecurityBarrierExec {
    name: String,
    body: LogicalPlan,
}

pub(crate) fn mask_plan(body: LogicalPlan, name: &str) -> LogicalPlan {
    build_operator_plan(body.schema().clone(), SecurityBarrierExec { name: name.to_owned(), body })
}

impl PhysicalOperator for SecurityBarrierExec {
    fn describe_operator(&self) -> Vec<String> {
        vec![format!("SecurityBarrier: {} (only its owner and administrators see its plan)", self.name)]
    }

    fn list_inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.body]
    }

    fn get_explain_style(&self) -> ExplainStyle {
        ExplainStyle::Opaque
    }

    fn execute_operator(self: Arc<Self>, context: OperatorContext) -> Result<BatchStream> {
        Ok(context.execute_input(0))
    }
}
