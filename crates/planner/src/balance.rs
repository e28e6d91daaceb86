//! Keeps long `OR` chains shallow.
//!
//! DataFusion's filter pushdown rebuilds each disjunction as deep as it is long, and hashing, cloning and
//! evaluating an expression recurse through it without a stack check.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{split_binary, split_binary_owned};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use itertools::Itertools;

/// A chain of up to this many terms is left as it is.
const MAX_UNBALANCED_TERMS: usize = 64;

/// Rebuilds the long disjunctions in the predicates of `node` as balanced trees. Only their shape changes.
pub(crate) fn balance_disjunctions(node: LogicalPlan) -> Result<LogicalPlan> {
    if !matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::TableScan(_)) {
        return Ok(node);
    }
    Ok(node.map_expressions(|predicate| predicate.transform_down(balance_chain))?.data)
}

fn balance_chain(expr: Expr) -> Result<Transformed<Expr>> {
    if split_binary(&expr, Operator::Or).len() <= MAX_UNBALANCED_TERMS {
        return Ok(Transformed::no(expr));
    }
    let terms = split_binary_owned(expr, Operator::Or).into_iter();
    let terms: Vec<_> =
        terms.map(|term| term.transform_down(balance_chain).map(|term| term.data)).try_collect()?;
    let balanced = terms.into_iter().tree_reduce(Expr::or).unwrap_or_default();
    Ok(Transformed::new(balanced, true, TreeNodeRecursion::Jump))
}
