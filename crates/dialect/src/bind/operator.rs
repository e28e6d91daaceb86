//! Operators and predicates.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DataFusionError, Result, exec_datafusion_err, not_impl_err, plan_err};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator as Op, Expr as Sql, UnaryOperator};
use itertools::Itertools;

use super::Binder;
use super::scope::Scope;
use crate::syntax::collect_chain_operands;
use crate::values::{TypedExpr, build_balanced_chain};

pub(super) fn to_comparison_operator(op: &Op) -> Option<Operator> {
    Some(match op {
        Op::Eq => Operator::Eq,
        Op::NotEq => Operator::NotEq,
        Op::Lt => Operator::Lt,
        Op::LtEq => Operator::LtEq,
        Op::Gt => Operator::Gt,
        Op::GtEq => Operator::GtEq,
        Op::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

impl Binder<'_> {
    pub(super) fn bind_operator(&mut self, expr: &Sql, scope: Scope) -> Result<TypedExpr> {
        match expr {
            Sql::BinaryOp { op: Op::And, .. } => {
                self.bind_logical_chain(expr, &Op::And, Operator::And, scope)
            }
            Sql::BinaryOp { op: Op::Or, .. } => self.bind_logical_chain(expr, &Op::Or, Operator::Or, scope),
            Sql::BinaryOp { left, op, right } if let Some(operator) = to_comparison_operator(op) => {
                self.bind_comparison(left, operator, right, scope)
            }
            Sql::BinaryOp { left, op: Op::Overlaps, right } => match (&**left, &**right) {
                (Sql::Tuple(left), Sql::Tuple(right)) if left.len() == 2 && right.len() == 2 => {
                    let bounds = self.bind_exprs(left.iter().chain(right), scope)?;
                    self.semantics.build_function("overlaps", &bounds)
                }
                _ => plan_err!(
                    "OVERLAPS compares two pairs, as in (start, end) OVERLAPS (start, end), not {expr}"
                ),
            },
            Sql::BinaryOp { left, op, right } => {
                let (left, right) = (self.bind_expr(left, scope)?, self.bind_expr(right, scope)?);
                self.build_binary_operator(left, op, right)
            }
            Sql::UnaryOp { op, expr } => self.bind_unary_operator(*op, expr, scope),
            Sql::IsDistinctFrom(left, right) => {
                self.bind_comparison(left, Operator::IsDistinctFrom, right, scope)
            }
            Sql::IsNotDistinctFrom(left, right) => {
                self.bind_comparison(left, Operator::IsNotDistinctFrom, right, scope)
            }
            // PostgreSQL applies the test to each field of a row.
            Sql::IsNull(row) | Sql::IsNotNull(row)
                if let Some(fields) = self.bind_row_fields(row, scope)? =>
            {
                super::limits::check_conjunct_count(fields.len())?;
                let test = if matches!(expr, Sql::IsNull(_)) { Expr::is_null } else { Expr::is_not_null };
                let fields = fields.into_iter();
                Ok(TypedExpr::new_boolean(build_balanced_chain(
                    fields.map(|field| test(field.expr)),
                    Operator::And,
                )))
            }
            Sql::IsNull(value) | Sql::IsUnknown(value) => Ok(self.bind_expr(value, scope)?.is_null()),
            Sql::IsNotNull(value) | Sql::IsNotUnknown(value) => {
                Ok(self.bind_expr(value, scope)?.is_not_null())
            }
            Sql::IsTrue(value) => self.bind_boolean_test(value, Expr::is_true, scope),
            Sql::IsNotTrue(value) => self.bind_boolean_test(value, Expr::is_not_true, scope),
            Sql::IsFalse(value) => self.bind_boolean_test(value, Expr::is_false, scope),
            Sql::IsNotFalse(value) => self.bind_boolean_test(value, Expr::is_not_false, scope),
            Sql::Between { expr, negated, low, high } => {
                let operands = self.bind_exprs([&**expr, low, high], scope)?;
                let is_between = self.semantics.build_without_duplication(
                    "between",
                    &operands,
                    |semantics, operands| {
                        let lower_bound =
                            semantics.build_comparison(&operands[0], Operator::GtEq, &operands[1])?;
                        let upper_bound =
                            semantics.build_comparison(&operands[0], Operator::LtEq, &operands[2])?;
                        Ok(TypedExpr::new_boolean(lower_bound.expr.and(upper_bound.expr)))
                    },
                )?;
                Ok(is_between.negate_if(*negated))
            }
            Sql::InList { expr, list, negated } if matches!(**expr, Sql::Tuple(_)) => {
                let rows =
                    list.iter().map(|row| Ok(self.bind_comparison(expr, Operator::Eq, row, scope)?.expr));
                Ok(TypedExpr::new_boolean(build_balanced_chain(
                    rows.collect::<Result<Vec<_>>>()?,
                    Operator::Or,
                ))
                .negate_if(*negated))
            }
            Sql::InList { expr, list, negated } => {
                let value = self.bind_expr(expr, scope)?;
                let list = self.bind_in_list_items(&value, list, scope)?;
                self.semantics
                    .build_in_list(&value, &list, *negated)
                    .map_err(|error| suggest_string_column(error, &value, &list, scope))
            }
            Sql::InSubquery { expr, subquery, negated } => {
                self.bind_in_subquery(expr, subquery, *negated, scope)
            }
            Sql::AnyOp { left, compare_op, right, .. } => {
                self.bind_quantified_comparison(left, compare_op, right, SetQuantifier::Any, scope)
            }
            Sql::AllOp { left, compare_op, right } => {
                self.bind_quantified_comparison(left, compare_op, right, SetQuantifier::All, scope)
            }
            Sql::Like { negated, any, expr: text, pattern, escape_char }
            | Sql::ILike { negated, any, expr: text, pattern, escape_char } => {
                let escape = escape_char
                    .as_deref()
                    .map(|escape| {
                        let literal = self.bind_expr(escape, scope)?.as_string().map(str::to_owned);
                        literal.ok_or_else(|| {
                            datafusion::common::plan_datafusion_err!(
                                "ESCAPE must be a string literal, got {escape}"
                            )
                        })
                    })
                    .transpose()?;
                let (patterns, chain) = split_like_patterns(pattern, *any);
                let is_quantified = !matches!(patterns[..], [only] if std::ptr::eq(only, &**pattern)) || *any;
                let (text, mut patterns) = (self.bind_expr(text, scope)?, self.bind_exprs(patterns, scope)?);
                // An array may also be a parameter, or in PostgreSQL the text '{a%,b%}'.
                if let [list] = &patterns[..]
                    && is_quantified
                    && let Ok(list) = self.semantics.coerce_to_list(list, &DataType::Utf8)
                    && let Some(elements) = self.semantics.get_literal_elements(&list)?
                {
                    patterns = elements;
                }
                let matches = patterns.iter().map(|pattern| {
                    self.semantics.build_like(
                        &text,
                        pattern,
                        escape.as_deref(),
                        matches!(expr, Sql::ILike { .. }),
                    )
                });
                // Apply De Morgan's law, since DataFusion handles a long OR more cheaply than a long AND.
                let is_inverted = chain == Operator::And && patterns.len() > super::limits::MAX_CONJUNCTS;
                let terms: Vec<Expr> =
                    matches.map_ok(|like| like.negate_if(*negated != is_inverted).expr).try_collect()?;
                Ok(TypedExpr::new_boolean(build_balanced_chain(
                    terms,
                    if is_inverted { Operator::Or } else { chain },
                ))
                .negate_if(is_inverted))
            }
            Sql::RLike { negated, expr, pattern, .. } => {
                let (text, pattern) = (self.bind_expr(expr, scope)?, self.bind_expr(pattern, scope)?);
                Ok(self.semantics.build_regex_match(&text, &pattern, false)?.negate_if(*negated))
            }
            Sql::SimilarTo { negated, expr, pattern, escape_char } => {
                let text = self.bind_expr(expr, scope)?;
                let pattern_and_escape =
                    self.bind_exprs([&**pattern].into_iter().chain(escape_char.as_deref()), scope)?;
                Ok(self.semantics.build_similar_to(&text, &pattern_and_escape)?.negate_if(*negated))
            }
            Sql::Lambda(_) => {
                plan_err!("a lambda can only be an argument of a function such as transform or filter")
            }
            other => not_impl_err!("the expression {other} is not supported"),
        }
    }

    fn bind_boolean_test(&mut self, value: &Sql, test: fn(Expr) -> Expr, scope: Scope) -> Result<TypedExpr> {
        let value = self.bind_expr(value, scope)?;
        Ok(TypedExpr::new_boolean(test(self.semantics.coerce_to_boolean(&value)?.expr)))
    }

    fn bind_logical_chain(
        &mut self,
        expr: &Sql,
        op: &Op,
        operator: Operator,
        scope: Scope,
    ) -> Result<TypedExpr> {
        let mut ast_terms = Vec::new();
        collect_chain_operands(expr, op, &mut ast_terms);
        let terms: Vec<Expr> = ast_terms
            .into_iter()
            .map(|term| Ok(self.bind_boolean_test(term, |term| term, scope)?.expr))
            .collect::<Result<_>>()?;
        let terms = merge_into_in_lists(terms, operator == Operator::And);
        if operator == Operator::And {
            super::limits::check_conjunct_count(terms.len())?;
        }
        Ok(TypedExpr::new_boolean(build_balanced_chain(terms, operator)))
    }

    /// Compares rows such as `(a, b)` field by field, so that the column comparisons can be pushed down.
    fn bind_comparison(
        &mut self,
        left: &Sql,
        operator: Operator,
        right: &Sql,
        scope: Scope,
    ) -> Result<TypedExpr> {
        let (Sql::Tuple(left), Sql::Tuple(right)) = (left, right) else {
            let (mut left, mut right) = (self.bind_expr(left, scope)?, self.bind_expr(right, scope)?);
            // A table's parameter columns are text, and are set by an equality with a time.
            let is_time_parameter = |column: &TypedExpr, value: &TypedExpr| {
                column.is_string() && matches!(column.expr, Expr::Column(_)) && value.data_type.is_temporal()
            };
            if operator == Operator::Eq && !self.semantics.is_databricks() {
                if is_time_parameter(&left, &right) {
                    left = self.semantics.build_cast(&left, &right.data_type)?;
                } else if is_time_parameter(&right, &left) {
                    right = self.semantics.build_cast(&right, &left.data_type)?;
                }
            }
            return (self.semantics.build_comparison(&left, operator, &right))
                .map_err(|error| suggest_string_column(error, &left, std::slice::from_ref(&right), scope));
        };
        if left.len() != right.len() {
            return plan_err!("rows of {} and {} values cannot be compared", left.len(), right.len());
        }
        super::limits::check_conjunct_count(left.len())?;
        let (left, right) = (self.bind_exprs(left, scope)?, self.bind_exprs(right, scope)?);
        let compare_fields = |operator| -> Result<Vec<Expr>> {
            left.iter()
                .zip(&right)
                .map(|(a, b)| Ok(self.semantics.build_comparison(a, operator, b)?.expr))
                .collect()
        };
        Ok(TypedExpr::new_boolean(match operator {
            Operator::Eq | Operator::IsNotDistinctFrom => {
                build_balanced_chain(compare_fields(operator)?, Operator::And)
            }
            Operator::NotEq | Operator::IsDistinctFrom => {
                build_balanced_chain(compare_fields(operator)?, Operator::Or)
            }
            _ => {
                let strict = if matches!(operator, Operator::Lt | Operator::LtEq) {
                    Operator::Lt
                } else {
                    Operator::Gt
                };
                let last = compare_fields(operator)?.pop().unwrap_or_default();
                let earlier =
                    compare_fields(strict)?.into_iter().zip(compare_fields(Operator::Eq)?).rev().skip(1);
                earlier.fold(last, |rest, (is_strictly_ordered, is_equal)| {
                    is_strictly_ordered.or(is_equal.and(rest))
                })
            }
        }))
    }

    fn bind_unary_operator(&mut self, op: UnaryOperator, operand: &Sql, scope: Scope) -> Result<TypedExpr> {
        // The sign is part of the literal; otherwise `-2147483648` would be a bigint.
        match operand {
            _ if op != UnaryOperator::Minus => {}
            Sql::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, is_long), .. }) => {
                return self.bind_number(&format!("-{digits}"), if *is_long { "L" } else { "" });
            }
            Sql::Identifier(name) if let Some(number) = self.bind_suffixed_number(name, "-") => {
                return number;
            }
            _ => {}
        }
        let value = self.bind_expr(operand, scope)?;
        match op {
            UnaryOperator::Not | UnaryOperator::BangNot => {
                Ok(self.semantics.coerce_to_boolean(&value)?.negate_if(true))
            }
            UnaryOperator::Minus => self.semantics.build_negation(&value),
            UnaryOperator::Plus => self.semantics.build_function("positive", &[value]),
            UnaryOperator::BitwiseNot => {
                self.build_binary_operator(value, &Op::BitwiseXor, TypedExpr::from_literal(-1i8))
            }
            UnaryOperator::PGAbs => self.semantics.build_function("abs", &[value]),
            UnaryOperator::PGCubeRoot => self.semantics.build_function("cbrt", &[value]),
            UnaryOperator::PGSquareRoot => self.semantics.build_function("sqrt", &[value]),
            other => not_impl_err!("the operator {other} is not supported"),
        }
    }

    fn build_binary_operator(&self, left: TypedExpr, op: &Op, right: TypedExpr) -> Result<TypedExpr> {
        let semantics = &self.semantics;
        let bitwise = |operator| {
            let common = semantics.resolve_common_type([&left, &right])?;
            if !common.is_integer() {
                return plan_err!("{op} needs integers, not {}", semantics.format_type(&common));
            }
            let (left, right) =
                (semantics.build_cast(&left, &common)?, semantics.build_cast(&right, &common)?);
            Ok(TypedExpr::new(binary_expr(left.expr, operator, right.expr), common))
        };
        match op {
            Op::Plus => semantics.build_arithmetic(&left, Operator::Plus, &right),
            Op::Minus => semantics.build_arithmetic(&left, Operator::Minus, &right),
            Op::Multiply => semantics.build_arithmetic(&left, Operator::Multiply, &right),
            Op::Divide => semantics.build_arithmetic(&left, Operator::Divide, &right),
            Op::Modulo => semantics.build_arithmetic(&left, Operator::Modulo, &right),
            Op::MyIntegerDivide => semantics.build_function("div", &[left, right]),
            Op::Custom(name) if name == ">>>" => {
                semantics.build_function("shiftrightunsigned", &[left, right])
            }
            Op::PGExp => semantics.build_function("power", &[left, right]),
            Op::StringConcat => semantics.build_concat(&[left, right]),
            Op::BitwiseAnd => bitwise(Operator::BitwiseAnd),
            Op::BitwiseOr => bitwise(Operator::BitwiseOr),
            Op::BitwiseXor | Op::PGBitwiseXor => bitwise(Operator::BitwiseXor),
            Op::PGBitwiseShiftLeft => bitwise(Operator::BitwiseShiftLeft),
            Op::PGBitwiseShiftRight => bitwise(Operator::BitwiseShiftRight),
            Op::PGRegexMatch | Op::PGRegexNotMatch | Op::PGRegexIMatch | Op::PGRegexNotIMatch => {
                let is_match = semantics.build_regex_match(
                    &left,
                    &right,
                    matches!(op, Op::PGRegexIMatch | Op::PGRegexNotIMatch),
                )?;
                Ok(is_match.negate_if(matches!(op, Op::PGRegexNotMatch | Op::PGRegexNotIMatch)))
            }
            Op::PGLikeMatch | Op::PGNotLikeMatch | Op::PGILikeMatch | Op::PGNotILikeMatch => {
                let is_match = semantics.build_like(
                    &left,
                    &right,
                    None,
                    matches!(op, Op::PGILikeMatch | Op::PGNotILikeMatch),
                )?;
                Ok(is_match.negate_if(matches!(op, Op::PGNotLikeMatch | Op::PGNotILikeMatch)))
            }
            Op::PGStartsWith => semantics.build_function("starts_with", &[left, right]),
            Op::PGOverlap => semantics.build_function("array_has_any", &[left, right]),
            Op::AtArrow | Op::ArrowAt => {
                let is_array = left.element_type().or(right.element_type()).is_some();
                let operands = if *op == Op::AtArrow { [left, right] } else { [right, left] };
                semantics.build_function(if is_array { "array_has_all" } else { "jsonb_contains" }, &operands)
            }
            Op::Arrow | Op::LongArrow => {
                semantics.extract_json_member(&left, &right, *op == Op::LongArrow, false)
            }
            Op::HashArrow | Op::HashLongArrow => {
                semantics.extract_json_path(&left, &right, *op == Op::HashLongArrow)
            }
            Op::HashMinus => semantics.build_function("jsonb_delete_path", &[left, right]),
            Op::Question => semantics.build_function("jsonb_exists", &[left, right]),
            Op::QuestionPipe => semantics.build_function("jsonb_exists_any", &[left, right]),
            Op::QuestionAnd => semantics.build_function("jsonb_exists_all", &[left, right]),
            other => not_impl_err!("the operator {other} is not supported"),
        }
    }

    fn bind_quantified_comparison(
        &mut self,
        left: &Sql,
        op: &Op,
        right: &Sql,
        quantifier: SetQuantifier,
        scope: Scope,
    ) -> Result<TypedExpr> {
        let Some(operator) = to_comparison_operator(op) else {
            return not_impl_err!("{op} is not supported with ANY and ALL");
        };
        let membership = match (operator, quantifier) {
            (Operator::Eq, SetQuantifier::Any) => Some(false),
            (Operator::NotEq, SetQuantifier::All) => Some(true),
            _ => None,
        };
        match (right, membership) {
            (Sql::Subquery(query), Some(negated)) => self.bind_in_subquery(left, query, negated, scope),
            (Sql::Subquery(query), None) => {
                self.bind_set_comparison(left, operator, quantifier, query, scope)
            }
            (list, membership) => {
                let (value, list) = (self.bind_expr(left, scope)?, self.bind_expr(list, scope)?);
                match membership {
                    Some(negated) => Ok(self.semantics.array_contains(&list, &value)?.negate_if(negated)),
                    None => self.semantics.compare_with_elements(
                        &value,
                        operator,
                        &list,
                        quantifier == SetQuantifier::All,
                    ),
                }
            }
        }
    }
}

/// Replaces the `error` of comparing a numeric column with a string literal, if a column `string_<name>` exists.
fn suggest_string_column(
    error: DataFusionError,
    subject: &TypedExpr,
    values: &[TypedExpr],
    scope: Scope,
) -> DataFusionError {
    if let Some(Column { name, .. }) = subject.expr.try_as_col().filter(|_| subject.data_type.is_numeric())
        && let Some(text) =
            values.iter().find_map(|value| value.as_string().filter(|text| text.parse::<f64>().is_err()))
        && let Some(column) =
            scope.columns.iter().find(|column| column.name.strip_prefix("string_") == Some(name))
    {
        return exec_datafusion_err!(
            "{name} is a number, and '{text}' is not: write {} = '{text}'",
            column.name
        );
    }
    error
}

/// The patterns of `LIKE p`, `LIKE ANY (p, q)` or `LIKE ALL (p, q)`, and how their matches combine.
fn split_like_patterns(pattern: &Sql, any: bool) -> (Vec<&Sql>, Operator) {
    let get_elements = |list| match list {
        &Sql::Tuple(ref patterns) | &Sql::Array(ast::Array { elem: ref patterns, .. }) => {
            patterns.iter().collect()
        }
        single => vec![single],
    };
    match pattern {
        Sql::Nested(inner) if any => (get_elements(inner), Operator::Or),
        _ if any => (get_elements(pattern), Operator::Or),
        Sql::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })
            if name.to_string().eq_ignore_ascii_case("all")
                && let Ok(arguments) = super::from::split_arguments(&list.args) =>
        {
            (arguments.into_iter().flat_map(|(_, argument)| get_elements(argument)).collect(), Operator::And)
        }
        _ => (vec![pattern], Operator::And),
    }
}

/// Turns `a = 1 OR a = 2 ...` into IN, or `a <> 1 AND a <> 2 ...` into NOT IN, in linear time.
fn merge_into_in_lists(terms: Vec<Expr>, negated: bool) -> Vec<Expr> {
    let expected_operator = if negated { Operator::NotEq } else { Operator::Eq };
    let get_compared_column = |term: &Expr| match term {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if *op == expected_operator && right.as_literal().is_some() =>
        {
            left.try_as_col().cloned()
        }
        _ => None,
    };
    let mut merged = Vec::new();
    for (column, run) in &terms.into_iter().chunk_by(get_compared_column) {
        let run: Vec<Expr> = run.collect();
        match column {
            Some(column) if run.len() > 1 => {
                let values = run.into_iter().filter_map(|term| match term {
                    Expr::BinaryExpr(equality) => Some(*equality.right),
                    _ => None,
                });
                merged.push(Expr::Column(column).in_list(values.collect(), negated));
            }
            _ => merged.extend(run),
        }
    }
    merged
}
