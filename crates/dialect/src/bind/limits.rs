//! Bounds on what binding may build. A short statement can describe a huge plan, since WITH queries and
//! aliases are copied at each use, and DataFusion recurses as deep as a plan is.

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::error::limit_err;

const MAX_TABLES: usize = 2000;
const MAX_PLAN_DEPTH: usize = 256;
/// Stack usage of executing a join, relative to other operators.
const JOIN_DEPTH_COST: usize = 4;
/// Optimization time doubles with each subquery nested in a predicate of another.
const MAX_NESTED_SUBQUERIES: usize = 14;
const MAX_EXPR_DEPTH: usize = 160;
const MAX_EXPR_NODES: usize = 500_000;
/// DataFusion splits conjunctions and rebuilds them as a tree whose depth equals the conjunct count.
pub(super) const MAX_CONJUNCTS: usize = 256;

pub(super) fn check_table_count(count: usize) -> Result<()> {
    if count > MAX_TABLES {
        return limit_err!("the statement reads more than {MAX_TABLES} tables and subqueries: split it up");
    }
    Ok(())
}

pub(super) fn check_conjunct_count(count: usize) -> Result<()> {
    if count > MAX_CONJUNCTS {
        return limit_err!(
            "a condition has more than {MAX_CONJUNCTS} terms joined by AND: use NOT IN or a join"
        );
    }
    Ok(())
}

pub(super) fn check_plan_depth(plan: &LogicalPlan) -> Result<()> {
    fn visit_expr_node(plan: &LogicalPlan, depth: usize, nesting: usize) -> Result<TreeNodeRecursion> {
        if nesting > MAX_NESTED_SUBQUERIES {
            return limit_err!(
                "subqueries in expressions nest more than {MAX_NESTED_SUBQUERIES} levels deep: use joins"
            );
        }
        let mut depth = depth
            + if matches!(plan, LogicalPlan::Join(_) | LogicalPlan::AsOfJoin(_)) {
                JOIN_DEPTH_COST
            } else {
                1
            };
        // The subqueries of one node are rewritten to a chain of joins.
        let cost = if matches!(plan, LogicalPlan::Filter(_)) { JOIN_DEPTH_COST } else { 1 };
        plan.apply_subqueries(|_| {
            depth += cost;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if depth > MAX_PLAN_DEPTH {
            return limit_err!(
                "the plan is deeper than its limit: more than {} joins and subqueries, or {MAX_PLAN_DEPTH} other operators: split it up",
                MAX_PLAN_DEPTH / JOIN_DEPTH_COST
            );
        }
        plan.apply_subqueries(|subquery| visit_expr_node(subquery, depth, nesting + 1))?;
        plan.apply_children(|input| visit_expr_node(input, depth, nesting))
    }
    visit_expr_node(plan, 0, 0).map(drop)
}

pub(super) fn check_expr_size(expr: &Expr) -> Result<()> {
    fn visit_expr_node(
        expr: &Expr,
        depth: usize,
        copy_count: usize,
        node_count: &mut usize,
    ) -> Result<TreeNodeRecursion> {
        *node_count += copy_count;
        if depth > MAX_EXPR_DEPTH {
            return limit_err!(
                "an expression nests more than {MAX_EXPR_DEPTH} levels deep: compute a subexpression in a subquery"
            );
        }
        if *node_count > MAX_EXPR_NODES {
            return limit_err!(
                "an expression has more than {MAX_EXPR_NODES} nodes: use a subquery or a join"
            );
        }
        // DataFusion rewrites coalesce to CASE, which duplicates every argument except the last.
        if let Expr::ScalarFunction(call) = expr
            && call.name() == "coalesce"
            && let Some((last, others)) = call.args.split_last()
        {
            others.iter().try_for_each(|child| {
                visit_expr_node(child, depth + 1, copy_count * 2, node_count).map(drop)
            })?;
            return visit_expr_node(last, depth + 1, copy_count, node_count);
        }
        expr.apply_children(|child| visit_expr_node(child, depth + 1, copy_count, node_count))
    }
    visit_expr_node(expr, 1, 1, &mut 0).map(drop)
}
