//! Finds where a query compares a column with literals.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, JoinConstraint, JoinOperator,
    Query, Select, TableFactor, TableWithJoins, UnaryOperator, Value, VisitMut, VisitorMut,
};

pub(super) struct Comparison {
    pub column: Expr,
    /// The last part of the column's name.
    pub name: String,
    pub kind: ComparisonKind,
    pub literals: Vec<Expr>,
}

/// The column is on the left.
#[derive(Clone, PartialEq)]
pub(super) enum ComparisonKind {
    Operator(BinaryOperator),
    In { negated: bool },
    Between { negated: bool },
    Like { negated: bool },
    Contains,
}

impl Comparison {
    pub fn from_expr(expr: &Expr) -> Option<Self> {
        let (column, kind, literals) = match expr {
            Expr::BinaryOp { left, op, right } if parse_literal(right).is_some() => {
                swap_operator(op)?;
                (&**left, ComparisonKind::Operator(op.clone()), vec![&**right])
            }
            Expr::BinaryOp { left, op, right } => {
                (&**right, ComparisonKind::Operator(swap_operator(op)?), vec![&**left])
            }
            Expr::InList { expr, list, negated } => {
                (&**expr, ComparisonKind::In { negated: *negated }, list.iter().collect())
            }
            Expr::Between { expr, negated, low, high } => {
                (&**expr, ComparisonKind::Between { negated: *negated }, vec![&**low, high])
            }
            Expr::Like { expr, pattern, negated, any: false, .. }
            | Expr::ILike { expr, pattern, negated, any: false, .. } => {
                (&**expr, ComparisonKind::Like { negated: *negated }, vec![&**pattern])
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => {
                match unwrap_parentheses(right) {
                    Expr::Array(array) => {
                        (&**left, ComparisonKind::In { negated: false }, array.elem.iter().collect())
                    }
                    list => (list, ComparisonKind::Contains, vec![&**left]),
                }
            }
            _ => match parse_function_call(expr)? {
                (name, arguments) if name == "array_contains" || name == "array_has" => {
                    let [list, item] = arguments[..] else { return None };
                    (list, ComparisonKind::Contains, vec![item])
                }
                _ => return None,
            },
        };
        let name = get_column_name(column)?.to_owned();
        let are_literals =
            !literals.is_empty() && literals.iter().all(|value| parse_literal(value).is_some());
        are_literals.then(|| Self {
            column: unwrap_parentheses(column).clone(),
            name,
            kind,
            literals: literals.into_iter().cloned().collect(),
        })
    }
}

fn swap_operator(operator: &BinaryOperator) -> Option<BinaryOperator> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship};
    Some(match operator {
        Eq | NotEq | Spaceship => operator.clone(),
        Gt => Lt,
        GtEq => LtEq,
        Lt => Gt,
        LtEq => GtEq,
        _ => return None,
    })
}

pub(crate) fn unwrap_parentheses(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

pub(crate) fn get_column_name(expr: &Expr) -> Option<&str> {
    match unwrap_parentheses(expr) {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.as_str()),
        _ => None,
    }
}

/// Returns the lower-case name and the arguments of a call without modifiers. `*` is omitted.
pub(crate) fn parse_function_call(expr: &Expr) -> Option<(String, Vec<&Expr>)> {
    let Expr::Function(function) = unwrap_parentheses(expr) else { return None };
    let FunctionArguments::List(list) = &function.args else { return None };
    if function.over.is_some() || function.filter.is_some() || list.duplicate_treatment.is_some() {
        return None;
    }
    let arguments = list.args.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    Some((function.name.to_string().to_lowercase(), arguments.collect()))
}

pub(super) enum Literal {
    String,
    Number(String),
    Boolean,
    /// Such as `DATE '2025-01-01'`.
    Typed,
}

pub(super) fn parse_literal(expr: &Expr) -> Option<Literal> {
    match unwrap_parentheses(expr) {
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) => Some(Literal::Number(digits.clone())),
            Value::Boolean(_) => Some(Literal::Boolean),
            text => text.clone().into_string().map(|_| Literal::String),
        },
        Expr::UnaryOp { op: sign @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
            match parse_literal(expr)? {
                Literal::Number(digits) => Some(Literal::Number(format!("{sign}{digits}"))),
                _ => None,
            }
        }
        Expr::TypedString(_) => Some(Literal::Typed),
        Expr::Cast { expr, .. } => parse_literal(expr).map(|_| Literal::Typed),
        _ => None,
    }
}

/// Replaces each comparison in the query's conditions, in a deterministic order. `replace` receives the
/// original expression, and whether it is a top-level conjunct, which can be disabled independently.
pub(super) fn replace_comparisons(
    query: &mut Query,
    replace: &mut dyn FnMut(Comparison, &Expr, bool) -> Expr,
) {
    let _ = query.visit(&mut ComparisonReplacer { replace, are_conjuncts: true });
}

struct ComparisonReplacer<'a> {
    replace: &'a mut dyn FnMut(Comparison, &Expr, bool) -> Expr,
    /// False inside a subquery that is itself under OR or NOT.
    are_conjuncts: bool,
}

impl ComparisonReplacer<'_> {
    fn visit_condition(&mut self, expr: &mut Expr, is_conjunct: bool) {
        if let Some(comparison) = Comparison::from_expr(expr) {
            *expr = (self.replace)(comparison, expr, is_conjunct);
            return;
        }
        match expr {
            Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
                let is_conjunct = is_conjunct && *op == BinaryOperator::And;
                self.visit_condition(left, is_conjunct);
                self.visit_condition(right, is_conjunct);
            }
            Expr::Nested(inner) => self.visit_condition(inner, is_conjunct),
            Expr::UnaryOp { op: UnaryOperator::Not, expr: inner }
            | Expr::IsTrue(inner)
            | Expr::IsNotTrue(inner)
            | Expr::IsFalse(inner)
            | Expr::IsNotFalse(inner) => self.visit_condition(inner, false),
            Expr::Case { conditions, operand: None, .. } => {
                conditions.iter_mut().for_each(|case| self.visit_condition(&mut case.condition, false));
            }
            _ => {
                let is_negated = matches!(
                    expr,
                    Expr::Exists { negated: true, .. } | Expr::InSubquery { negated: true, .. }
                );
                let _ = expr.visit(&mut ComparisonReplacer {
                    replace: self.replace,
                    are_conjuncts: is_conjunct && !is_negated,
                });
            }
        }
    }

    fn visit_joins(&mut self, table: &mut TableWithJoins) {
        use JoinOperator::{
            Anti, FullOuter, Inner, Join, Left, LeftAnti, LeftOuter, LeftSemi, Right, RightOuter, Semi,
        };
        for join in &mut table.joins {
            if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
            | FullOuter(on) | Semi(on) | LeftSemi(on) | Anti(on) | LeftAnti(on) = &mut join.join_operator
                && let JoinConstraint::On(condition) = on
            {
                self.visit_condition(condition, self.are_conjuncts);
            }
        }
    }
}

impl VisitorMut for ComparisonReplacer<'_> {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        select.from.iter_mut().for_each(|table| self.visit_joins(table));
        for condition in
            [&mut select.selection, &mut select.having, &mut select.qualify].into_iter().flatten()
        {
            self.visit_condition(condition, self.are_conjuncts);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
            self.visit_joins(table_with_joins);
        }
        ControlFlow::Continue(())
    }
}
