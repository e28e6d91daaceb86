//! The clauses of a SELECT after binding and before planning.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::{Expr, Operator, SortExpr};
use datafusion::sql::sqlparser::ast;

use super::nodes::is_aggregate;
use super::scope::ProjectionItem;
use crate::values::contains_node;

/// The clauses after WHERE, with aggregates, windows and generators still inside their expressions.
#[derive(Default)]
pub(super) struct BoundSelect {
    pub items: Vec<ProjectionItem>,
    pub grouping: Grouping,
    pub having: Option<Expr>,
    pub qualify: Option<Expr>,
    pub order: Vec<SortExpr>,
    pub distinct: bool,
    pub distinct_on: Vec<Expr>,
    /// Whether the clauses can reference an enclosing query.
    pub is_subquery: bool,
}

impl BoundSelect {
    pub fn from_items(items: Vec<ProjectionItem>) -> Self {
        Self { items, ..Self::default() }
    }

    pub fn collect_exprs_mut(&mut self) -> Vec<&mut Expr> {
        let items = self.items.iter_mut().map(|item| &mut item.value.expr);
        let order = self.order.iter_mut().map(|sort| &mut sort.expr);
        items
            .chain(&mut self.having)
            .chain(&mut self.qualify)
            .chain(order)
            .chain(&mut self.distinct_on)
            .collect()
    }

    /// Returns the select item that an ordinal in GROUP BY or ORDER BY refers to.
    pub fn resolve_ordinal(&self, expr: &ast::Expr) -> Result<Option<&ProjectionItem>> {
        let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(number, false), .. }) = expr
        else {
            return Ok(None);
        };
        let Ok(position) = number.parse::<usize>() else { return Ok(None) };
        match position.checked_sub(1).and_then(|index| self.items.get(index)) {
            None => plan_err!(
                "position {position} is not in the select list, which has {} columns",
                self.items.len()
            ),
            item => Ok(item),
        }
    }

    /// Returns whether HAVING, QUALIFY or ORDER BY may contain `expr`.
    pub fn is_valid_after_grouping(&self, expr: &Expr) -> bool {
        let is_grouped = !self.grouping.sets.is_empty()
            || self.items.iter().any(|item| contains_node(&item.value.expr, is_aggregate));
        !is_grouped || self.grouping.find_ungrouped_column(expr).is_none()
    }
}

/// Grouping sets, as indexes into a list of keys.
pub(super) type GroupingSets = Vec<Vec<usize>>;

#[derive(Default)]
pub(super) struct Grouping {
    pub keys: Vec<Expr>,
    /// Empty without GROUP BY; a single set for a plain key list.
    pub sets: GroupingSets,
    /// Whether `b + a` matches the key `a + b`, as in Spark.
    pub ignores_operand_order: bool,
}

impl Grouping {
    /// Groups by `keys`, as a single set.
    pub fn from_keys(keys: Vec<Expr>) -> Self {
        Self { sets: vec![(0..keys.len()).collect()], keys, ignores_operand_order: false }
    }

    pub fn find_key(&self, expr: &Expr) -> Option<usize> {
        self.keys.iter().position(|key| key == expr || (self.ignores_operand_order && is_commuted(key, expr)))
    }

    /// Returns the index of `key`, which is added if it is new.
    pub fn intern_key(&mut self, key: Expr) -> usize {
        self.find_key(&key).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }

    /// Returns the number of sets that contain the key at `index`.
    pub fn count_sets_with(&self, index: usize) -> usize {
        self.sets.iter().filter(|set| set.contains(&index)).count()
    }

    /// Returns a column that `expr` references outside all grouping keys and aggregates.
    pub fn find_ungrouped_column(&self, expr: &Expr) -> Option<Column> {
        let mut found = None;
        let visit = expr.apply(|expr| {
            Ok(match expr {
                _ if is_aggregate(expr) || self.find_key(expr).is_some() => TreeNodeRecursion::Jump,
                Expr::Column(column) => {
                    found = Some(column.clone());
                    TreeNodeRecursion::Stop
                }
                _ => TreeNodeRecursion::Continue,
            })
        });
        visit.ok().and(found)
    }
}

/// Returns whether `a` and `b` are equal up to the operand order of additions and multiplications.
fn is_commuted(a: &Expr, b: &Expr) -> bool {
    match (split_commutative(a), split_commutative(b)) {
        (Some((a_operator, a_left, a_right)), Some((b_operator, b_left, b_right))) => {
            a_operator == b_operator
                && ((is_commuted(a_left, b_left) && is_commuted(a_right, b_right))
                    || (is_commuted(a_left, b_right) && is_commuted(a_right, b_left)))
        }
        _ => a == b,
    }
}

fn split_commutative(expr: &Expr) -> Option<(Operator, &Expr, &Expr)> {
    match expr {
        Expr::BinaryExpr(binary) if matches!(binary.op, Operator::Plus | Operator::Multiply) => {
            Some((binary.op, &binary.left, &binary.right))
        }
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("checked_add", [left, right]) => Some((Operator::Plus, left, right)),
            ("checked_multiply", [left, right]) => Some((Operator::Multiply, left, right)),
            _ => None,
        },
        _ => None,
    }
}
