//! ASOF JOIN: each left row with the nearest right row that satisfies one inequality and any equalities.

use std::sync::Arc;

use datafusion::common::{Column, JoinConstraint, Result, plan_err};
use datafusion::logical_expr::{AsOfJoin, AsOfMatch, Expr, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr as Sql};

use super::Binder;
use super::expr::has_subquery;
use super::nodes::{append_columns, build_filter};
use super::operator::to_comparison_operator;
use super::resolve::find_column;
use super::scope::{Relation, Scope, ScopeColumn};
use crate::syntax::{collect_chain_operands, get_name_parts};
use crate::values::{TypedExpr, build_sort_key};

/// A comparison of a value of the left input with one of the right input.
struct Comparison {
    left: TypedExpr,
    operator: Operator,
    right: TypedExpr,
}

fn references_only(value: &TypedExpr, input: &Relation) -> bool {
    value.expr.any_column_refs()
        && value.expr.column_refs().iter().all(|column| input.plan.schema().has_column(column))
}

impl Binder<'_> {
    /// Without `match_condition`, the inequality is in ON, or is `>=` on the last column of USING.
    pub(super) fn bind_asof_join(
        &mut self,
        mut left: Relation,
        mut right: Relation,
        match_condition: Option<&Sql>,
        constraint: &ast::JoinConstraint,
        is_left_join: bool,
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        if is_left_join {
            right = self.add_row_marker(right)?;
        }
        let mut columns = [&left.columns[..], &right.columns].concat();
        let mut terms = Vec::from_iter(match_condition);
        let mut comparisons = Vec::new();
        match constraint {
            ast::JoinConstraint::On(condition) => {
                collect_chain_operands(condition, &BinaryOperator::And, &mut terms)
            }
            ast::JoinConstraint::Using(names) => {
                let names: Vec<String> = names.iter().flat_map(get_name_parts).collect();
                comparisons =
                    self.bind_asof_using(&names, [&left, &right], match_condition.is_some(), &mut columns)?;
            }
            _ => {}
        }
        let scope = Scope::new(&columns, outer);
        for term in terms {
            if has_subquery(term) {
                return plan_err!("a condition of ASOF JOIN cannot contain a subquery");
            }
            match self.bind_asof_comparison(term, [&left, &right], scope)? {
                Some(comparison) => comparisons.push(comparison),
                None => {
                    let condition = self.bind_row_expr(term, scope, "ASOF JOIN")?;
                    if !references_only(&condition, &right) {
                        return plan_err!(
                            "a condition of ASOF JOIN must compare the two tables with =, <, <=, > or >=, or filter the right table, got {term}"
                        );
                    }
                    right.plan =
                        build_filter(right.plan, Some(self.semantics.coerce_to_boolean(&condition)?.expr))?;
                }
            }
        }
        let (mut keys, mut inequalities) = (Vec::new(), Vec::new());
        for comparison in comparisons {
            let data_type = self.semantics.resolve_comparison_type([&comparison.left, &comparison.right])?;
            let mut to_column = |value: &TypedExpr, input: &mut Relation| -> Result<Expr> {
                let key = build_sort_key(self.semantics.build_cast(value, &data_type)?);
                if matches!(key, Expr::Column(_)) {
                    return Ok(key);
                }
                let name = self.generate_unique_name("asof_key");
                input.plan = append_columns(std::mem::take(&mut input.plan), [key.alias(&name)])?;
                Ok(Expr::Column(Column::new_unqualified(name)))
            };
            let (left_key, right_key) =
                (to_column(&comparison.left, &mut left)?, to_column(&comparison.right, &mut right)?);
            match comparison.operator {
                Operator::Eq => keys.push((left_key, right_key)),
                operator => inequalities.push(AsOfMatch::new(left_key, operator, right_key)),
            }
        }
        let [inequality] = &inequalities[..] else {
            return plan_err!(
                "ASOF JOIN requires exactly one inequality between the two tables, got {}",
                inequalities.len()
            );
        };
        let join = AsOfJoin::try_new(
            Arc::new(left.plan),
            Arc::new(right.plan),
            keys,
            inequality.clone(),
            JoinConstraint::On,
        )?;
        // DataFusion's join keeps unmatched rows. A matched row's key is never NULL.
        let plan = build_filter(
            LogicalPlan::AsOfJoin(join),
            (!is_left_join).then(|| inequality.right.clone().is_not_null()),
        )?;
        super::limits::check_plan_depth(&plan)?;
        Ok(Relation { plan, columns })
    }

    /// Returns `None` unless `term` compares the left input with the right input.
    fn bind_asof_comparison(
        &mut self,
        term: &Sql,
        inputs: [&Relation; 2],
        scope: Scope,
    ) -> Result<Option<Comparison>> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq};
        let (left, op, right) = match term {
            Sql::Nested(inner) => return self.bind_asof_comparison(inner, inputs, scope),
            Sql::BinaryOp { left, op, right } => (left, op, right),
            _ => return Ok(None),
        };
        let Some(operator @ (Eq | Gt | GtEq | Lt | LtEq)) = to_comparison_operator(op) else {
            return Ok(None);
        };
        let (left, right) =
            (self.bind_row_expr(left, scope, "ASOF JOIN")?, self.bind_row_expr(right, scope, "ASOF JOIN")?);
        Ok(if references_only(&left, inputs[0]) && references_only(&right, inputs[1]) {
            Some(Comparison { left, operator, right })
        } else if references_only(&right, inputs[0]) && references_only(&left, inputs[1]) {
            operator.swap().map(|operator| Comparison { left: right, operator, right: left })
        } else {
            None
        })
    }

    /// Returns the comparisons of `USING (names)`, and hides the right input's copies in `columns`.
    fn bind_asof_using(
        &self,
        names: &[String],
        inputs: [&Relation; 2],
        has_match_condition: bool,
        columns: &mut [ScopeColumn],
    ) -> Result<Vec<Comparison>> {
        let mut comparisons = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let [left, right] = inputs.map(|input| {
                let build_error = || {
                    self.build_unknown_column_error(
                        std::slice::from_ref(name),
                        Scope::new(&input.columns, None),
                    )
                };
                find_column(&input.columns, &[], name)?.ok_or_else(build_error)
            });
            let (left, right) = (left?, right?);
            columns
                .iter_mut()
                .filter(|column| column.column == right.column)
                .for_each(|column| column.needs_qualifier = true);
            // Spark, whose form has MATCH_CONDITION, lists the keys first.
            if has_match_condition
                && let Some(end) = columns.iter().position(|column| column.column == left.column)
            {
                columns[index.min(end)..=end].rotate_right(1);
            }
            comparisons.push(Comparison {
                left: self.bind_scope_column(left, false)?.value,
                operator: if has_match_condition || index + 1 < names.len() {
                    Operator::Eq
                } else {
                    Operator::GtEq
                },
                right: self.bind_scope_column(right, false)?.value,
            });
        }
        Ok(comparisons)
    }
}
