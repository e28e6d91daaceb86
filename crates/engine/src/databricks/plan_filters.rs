//! Reads the predicates of a query from its optimized plan.

use std::collections::HashSet;
use std::ops::ControlFlow;

use cdfsql_planner::{QueryProperties, optimize_plan};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, visit_expressions};

use crate::parameterize::comparison::unwrap_parentheses;
use crate::{Parameters, Result, Session};

/// Returns the session's time zone.
pub(super) fn get_time_zone(session: &Session) -> String {
    session.get_setting("timezone").unwrap_or_else(|| "UTC".to_owned())
}

/// Returns the unqualified conjuncts that filter the only table of `sql`. The set is empty if the plan has
/// any operator but projections and filters.
pub(super) async fn plan_filters(session: &Session, sql: &str) -> Result<HashSet<Expr>> {
    let (plan, _) = session.plan_query(&session.parse_statement(sql)?, Parameters::new()).await?;
    let properties = QueryProperties {
        time_zone: get_time_zone(session),
        now_ms: chrono::Utc::now().timestamp_millis(),
        notices: Default::default(),
    };
    let plan = optimize_plan(plan, &session.engine().get_session_state(&properties.time_zone), &properties)?;
    let (mut node, mut predicates) = (&plan, Vec::new());
    loop {
        match node {
            LogicalPlan::TableScan(scan) => break predicates.extend(&scan.filters),
            LogicalPlan::Filter(filter) => predicates.push(&filter.predicate),
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {}
            _ => return Ok(HashSet::new()),
        }
        node = node.inputs()[0];
    }
    Ok(predicates.into_iter().flat_map(split_conjunction).cloned().map(unnormalize_col).collect())
}

/// Returns the operands of the top-level `AND` operators of `condition`.
pub(super) fn split_condition(condition: &ast::Expr) -> Vec<&ast::Expr> {
    match unwrap_parentheses(condition) {
        ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            [split_condition(left), split_condition(right)].concat()
        }
        _ => vec![condition],
    }
}

/// Returns whether any subexpression of `expr` satisfies `predicate`.
pub(super) fn contains_expression(expr: &ast::Expr, predicate: impl Fn(&ast::Expr) -> bool) -> bool {
    visit_expressions(
        expr,
        |node| if predicate(node) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
    )
    .is_break()
}
