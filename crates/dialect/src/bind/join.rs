//! Combines the items of FROM into joins.

use std::sync::Arc;

use cdfsql_common::equals_ignore_case;
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality, Result, not_impl_err, plan_err};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, Operator, lit};
use datafusion::sql::sqlparser::ast::{
    self, JoinConstraint as Constraint, JoinOperator, TableFactor, TableWithJoins,
};

use super::Binder;
use super::from::TableFunctionCall;
use super::resolve::{filter_by_qualifier, find_column};
use super::scope::{Relation, Scope, ScopeColumn};
use crate::syntax::get_name_parts;
use crate::values::build_balanced_chain;

impl Binder<'_> {
    pub(super) fn bind_from_clause(
        &mut self,
        from: &[TableWithJoins],
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        let mut result: Option<Relation> = None;
        for item in from {
            // A comma has lower precedence than JOIN. That matters only for right, full, USING and NATURAL
            // joins. Otherwise, binding left to right lets each lateral item reference all preceding items.
            let is_separate = item.joins.iter().any(|join| {
                !matches!(
                    classify_join(&join.join_operator),
                    Ok((JoinType::Inner | JoinType::Left, Constraint::On(_) | Constraint::None))
                )
            });
            let is_plain = matches!(
                item.relation,
                TableFactor::Table { args: None, .. } | TableFactor::Derived { lateral: false, .. }
            );
            result = Some(match result {
                None => {
                    let first = self.bind_table_factor(&item.relation, &[], outer)?;
                    self.bind_joins(first, &item.joins, outer)?
                }
                Some(left) if is_separate && is_plain => {
                    let right = self.bind_from_clause(std::slice::from_ref(item), outer)?;
                    build_join(left, right, JoinType::Inner, None)?
                }
                Some(left) => {
                    let first =
                        self.bind_join(left, &item.relation, JoinType::Inner, &Constraint::None, outer)?;
                    self.bind_joins(first, &item.joins, outer)?
                }
            });
        }
        result.map_or_else(|| Ok(Relation::from_plan(LogicalPlanBuilder::empty(true).build()?)), Ok)
    }

    fn bind_joins(
        &mut self,
        first: Relation,
        joins: &[ast::Join],
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        joins.iter().try_fold(first, |left, join| {
            // `syntax::token_rewrites` encodes LEFT as GLOBAL, and a missing MATCH_CONDITION as TRUE.
            if let JoinOperator::AsOf { match_condition, constraint } = &join.join_operator {
                let right = self.bind_table_factor(&join.relation, &[], outer)?;
                let match_condition = Some(match_condition).filter(|condition| !is_true_literal(condition));
                return self.bind_asof_join(left, right, match_condition, constraint, join.global, outer);
            }
            let (join_type, constraint) = classify_join(&join.join_operator)?;
            self.bind_join(left, &join.relation, join_type, constraint, outer)
        })
    }

    fn bind_join(
        &mut self,
        left: Relation,
        right: &TableFactor,
        join_type: JoinType,
        constraint: &Constraint,
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        let is_unconditional = match constraint {
            Constraint::On(condition) => is_true_literal(condition),
            other => *other == Constraint::None,
        };
        // A constant integer series is uncorrelated. Materializing it per left row would exhaust memory.
        if let Some(call) =
            TableFunctionCall::from_table_factor(right)?.filter(TableFunctionCall::is_generator)
            && self.bind_integer_series(&call, &Scope::new(&left.columns, outer))?.is_none()
        {
            match (join_type, constraint) {
                // Spark then drops the rows without elements, unlike a left join.
                (JoinType::Left, Constraint::None) if self.semantics.is_databricks() => {
                    return plan_err!(
                        "LEFT JOIN LATERAL of a generator requires ON: write ON true to keep the rows without \
                         elements, or omit LEFT to drop them"
                    );
                }
                (JoinType::Inner | JoinType::Left, _) if is_unconditional => {
                    return self.apply_generator(left, &call, join_type == JoinType::Left, outer);
                }
                (JoinType::Inner, Constraint::On(condition)) => {
                    let generated = self.apply_generator(left, &call, false, outer)?;
                    return self.bind_filter(generated, condition, "ON", outer);
                }
                _ => {}
            }
        }
        let allows_lateral =
            matches!(join_type, JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti);
        let right = self.bind_table_factor(right, if allows_lateral { &left.columns } else { &[] }, outer)?;
        let left = if matches!(join_type, JoinType::Right | JoinType::Full) {
            self.add_row_marker(left)?
        } else {
            left
        };
        let right = if matches!(join_type, JoinType::Left | JoinType::Full) {
            self.add_row_marker(right)?
        } else {
            right
        };
        match constraint {
            Constraint::None if join_type == JoinType::Inner => build_join(left, right, join_type, None),
            Constraint::None => build_join(left, right, join_type, Some(lit(true))),
            Constraint::On(condition) => {
                let joined_columns = [&left.columns[..], &right.columns].concat();
                let condition = self.bind_row_expr(condition, Scope::new(&joined_columns, outer), "ON")?;
                build_join(left, right, join_type, Some(self.semantics.coerce_to_boolean(&condition)?.expr))
            }
            Constraint::Using(names) => {
                self.bind_join_using(left, right, join_type, names.iter().flat_map(get_name_parts).collect())
            }
            Constraint::Natural => {
                let on_right = |name: &String| {
                    filter_by_qualifier(&right.columns, &[])
                        .iter()
                        .any(|other| equals_ignore_case(&other.name, name))
                };
                let shared = filter_by_qualifier(&left.columns, &[])
                    .iter()
                    .map(|column| column.name.clone())
                    .filter(on_right)
                    .collect();
                self.bind_join_using(left, right, join_type, shared)
            }
        }
    }

    /// Merges each column pair into one leading column. The originals remain accessible by qualified name.
    fn bind_join_using(
        &mut self,
        left: Relation,
        right: Relation,
        join_type: JoinType,
        names: Vec<String>,
    ) -> Result<Relation> {
        let mut pairs = Vec::new();
        for name in names {
            let on = |side: &Relation| match find_column(&side.columns, &[], &name)? {
                Some(column) => Ok(column.clone()),
                None => Err(self.build_unknown_column_error(
                    std::slice::from_ref(&name),
                    Scope::new(&side.columns, None),
                )),
            };
            pairs.push([on(&left)?, on(&right)?]);
        }
        let values = |pair: &[ScopeColumn; 2]| -> Result<_> {
            Ok([
                self.semantics.canonicalize_type(pair[0].to_typed_expr())?,
                self.semantics.canonicalize_type(pair[1].to_typed_expr())?,
            ])
        };
        let sides = pairs.iter().map(values).collect::<Result<Vec<_>>>()?;
        let equalities =
            sides.iter().map(|[a, b]| Ok(self.semantics.build_comparison(a, Operator::Eq, b)?.expr));
        let condition = build_balanced_chain(equalities.collect::<Result<Vec<_>>>()?, Operator::And);
        let Relation { mut plan, mut columns } = build_join(left, right, join_type, Some(condition))?;

        let (mut merged, mut computed) = (Vec::new(), Vec::new());
        for (pair, sides) in pairs.iter().zip(&sides) {
            let is_side = |column: &&mut ScopeColumn| pair.iter().any(|side| side.column == column.column);
            columns.iter_mut().filter(is_side).for_each(|column| column.needs_qualifier = true);
            let from_right = matches!(join_type, JoinType::Right | JoinType::RightSemi | JoinType::RightAnti);
            let mut column = ScopeColumn { table: Arc::new([]), ..pair[usize::from(from_right)].clone() };
            if join_type == JoinType::Full {
                let coalesced = self.semantics.build_coalesce(sides)?;
                column.column =
                    Column::new_unqualified(self.generate_unique_name(&format!("{}_of_either", column.name)));
                column.data_type = coalesced.data_type;
                computed.push(coalesced.expr.alias(column.column.name()));
            }
            merged.push(column);
        }
        if !computed.is_empty() {
            let all =
                plan.schema().columns().into_iter().map(Expr::Column).chain(computed).collect::<Vec<_>>();
            plan = LogicalPlanBuilder::from(plan).project(all)?.build()?;
        }
        merged.extend(columns);
        Ok(Relation { plan, columns: merged })
    }
}

fn is_true_literal(expr: &ast::Expr) -> bool {
    *expr == ast::Expr::value(ast::Value::Boolean(true))
}

fn build_join(
    left: Relation,
    right: Relation,
    join_type: JoinType,
    condition: Option<Expr>,
) -> Result<Relation> {
    let columns = match join_type {
        JoinType::LeftSemi | JoinType::LeftAnti => left.columns,
        JoinType::RightSemi | JoinType::RightAnti => right.columns,
        _ => [left.columns, right.columns].concat(),
    };
    let (left, right) = (Arc::new(left.plan), Arc::new(right.plan));
    let join = Join::try_new(
        left,
        right,
        vec![],
        condition,
        join_type,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    )?;
    let plan = LogicalPlan::Join(join);
    super::limits::check_plan_depth(&plan)?;
    Ok(Relation { plan, columns })
}

fn classify_join(operator: &JoinOperator) -> Result<(JoinType, &Constraint)> {
    use JoinOperator::*;
    Ok(match operator {
        Join(on) | Inner(on) | CrossJoin(on) => (JoinType::Inner, on),
        Left(on) | LeftOuter(on) => (JoinType::Left, on),
        Right(on) | RightOuter(on) => (JoinType::Right, on),
        FullOuter(on) => (JoinType::Full, on),
        Semi(on) | LeftSemi(on) => (JoinType::LeftSemi, on),
        Anti(on) | LeftAnti(on) => (JoinType::LeftAnti, on),
        RightSemi(on) => (JoinType::RightSemi, on),
        RightAnti(on) => (JoinType::RightAnti, on),
        CrossApply | OuterApply => {
            return plan_err!("write CROSS JOIN LATERAL or LEFT JOIN LATERAL instead of APPLY");
        }
        _ => return not_impl_err!("this join type is not supported"),
    })
}
