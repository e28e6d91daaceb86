//! Parses a query into a tree shallow enough to clone, print and drop on an ordinary stack.
//!
//! The parser limits its own recursion, but builds `a OR b OR c ...` in a loop, as deep as it is long.
//! So it runs on a stack sized for the statement, and such chains are rebuilt as balanced trees.

use std::mem;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, SetExpr, SetOperator, SetQuantifier, TableFactor, UnaryOperator, Value,
    ValueWithSpan, Values, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use itertools::Itertools;

const MAX_DEPTH: usize = 128;
/// Stack usage of a subquery, relative to an operator.
const QUERY_DEPTH_COST: usize = 4;
const MAX_TYPE_DEPTH: usize = 24;
const BASE_STACK_BYTES: usize = 16 << 20;
const STACK_BYTES_PER_TOKEN: usize = 256;

/// Parses one query at the position of `parser`, and rewrites `?` placeholders to `$1`, `$2` and so on.
pub fn parse_query(parser: &mut Parser) -> Result<Box<Query>, ParserError> {
    *parser = mem::replace(parser, Parser::new(&GenericDialect)).with_recursion_limit(MAX_DEPTH);
    let tokens = (parser.index()..).map(|index| parser.token_at(index));
    let tokens: Vec<&TokenWithSpan> = tokens
        .take_while(|next| !matches!(next.token, Token::SemiColon | Token::EOF))
        .filter(|next| !matches!(next.token, Token::Whitespace(_) | Token::Comma))
        .collect();
    let question_marks = tokens
        .iter()
        .filter(|next| matches!(&next.token, Token::Placeholder(placeholder) if placeholder == "?"));
    let mut normalizer = AstNormalizer {
        depth: 0,
        set_depths: Vec::new(),
        question_marks: question_marks.map(|next| next.span.start).collect(),
    };
    if exceeds_nesting_limit(&tokens) {
        return Err(build_nesting_error());
    }
    let token_count = tokens.len();
    stacker::grow(BASE_STACK_BYTES + token_count * STACK_BYTES_PER_TOKEN, || {
        match super::backtrack_limit::run_with_backtrack_limit(token_count, || parser.parse_query()) {
            Some(Ok(mut query)) => {
                if query.visit(&mut normalizer).is_continue() {
                    Ok(query)
                } else {
                    Err(build_nesting_error())
                }
            }
            Some(Err(ParserError::RecursionLimitExceeded)) => Err(build_nesting_error()),
            Some(Err(other)) => Err(other),
            None => Err(ParserError::ParserError(format!(
                "a deeply nested expression has a syntax error, or nests more than {MAX_DEPTH} levels deep"
            ))),
        }
    })
}

fn build_nesting_error() -> ParserError {
    ParserError::ParserError(format!(
        "the statement nests more than {MAX_DEPTH} levels deep: split it up with WITH or views"
    ))
}

/// Checks the nesting that the parser's recursion limit does not cover: types and INTERVAL.
fn exceeds_nesting_limit(tokens: &[&TokenWithSpan]) -> bool {
    let keyword =
        |token: &Token| if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword };
    let (mut parentheses, mut angles, mut case_depth, mut run_length) = (0usize, 0usize, 0usize, 0);
    tokens.iter().map(|next| &next.token).tuple_windows().any(|(previous, token)| {
        match token {
            Token::LParen => parentheses += 1,
            Token::RParen => parentheses = parentheses.saturating_sub(1),
            Token::Lt if matches!(keyword(previous), Keyword::ARRAY | Keyword::MAP | Keyword::STRUCT) => {
                angles += 1
            }
            // The parser reports a CASE past its recursion limit as a syntax error.
            Token::Word(word) if word.keyword == Keyword::WHEN && keyword(previous) == Keyword::CASE => {
                case_depth += 1
            }
            Token::Word(word) if word.keyword == Keyword::END => case_depth = case_depth.saturating_sub(1),
            Token::Gt => angles = angles.saturating_sub(1),
            Token::ShiftRight => angles = angles.saturating_sub(2),
            _ => {}
        }
        run_length = match token {
            _ if *token == Token::LBracket || keyword(token) == Keyword::INTERVAL => run_length + 1,
            Token::RBracket | Token::Number(..)
                if matches!(previous, Token::LBracket | Token::Number(..)) =>
            {
                run_length
            }
            _ => 0,
        };
        parentheses.max(case_depth) > MAX_DEPTH || angles.max(run_length) > MAX_TYPE_DEPTH
    })
}

/// Balances chains, numbers `?` placeholders, and breaks if the tree still exceeds `MAX_DEPTH`.
struct AstNormalizer {
    depth: usize,
    set_depths: Vec<usize>,
    question_marks: Vec<Location>,
}

impl AstNormalizer {
    fn increase_depth(&mut self, levels: usize) -> ControlFlow<()> {
        self.depth += levels;
        if self.depth > MAX_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn decrease_depth(&mut self, levels: usize) -> ControlFlow<()> {
        self.depth -= levels;
        ControlFlow::Continue(())
    }
}

impl VisitorMut for AstNormalizer {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let levels = QUERY_DEPTH_COST + balance_unions(&mut query.body, 0)?;
        self.set_depths.push(levels);
        self.increase_depth(levels)
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        let levels = self.set_depths.pop().unwrap_or_default();
        self.decrease_depth(levels)
    }

    fn pre_visit_table_factor(&mut self, _: &mut TableFactor) -> ControlFlow<()> {
        self.increase_depth(1)
    }

    fn post_visit_table_factor(&mut self, _: &mut TableFactor) -> ControlFlow<()> {
        self.decrease_depth(1)
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        hoist_interval_sign(expr);
        fix_distinct_from_precedence(expr);
        balance_logical_chain(expr);
        self.increase_depth(1)
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<()> {
        self.decrease_depth(1)
    }

    fn pre_visit_value(&mut self, value: &mut ValueWithSpan) -> ControlFlow<()> {
        if let Value::Placeholder(placeholder) = &mut value.value
            && let Ok(index) = self.question_marks.binary_search(&value.span.start)
        {
            *placeholder = format!("${}", index + 1);
        }
        ControlFlow::Continue(())
    }
}

/// Joins neighbours pairwise until one is left, which keeps their order.
fn build_balanced_tree<T>(mut items: Vec<T>, join: impl Fn(T, T) -> T) -> Option<T> {
    while items.len() > 1 {
        let mut rest = items.into_iter();
        items = Vec::new();
        while let Some(left) = rest.next() {
            items.push(match rest.next() {
                Some(right) => join(left, right),
                None => left,
            });
        }
    }
    items.pop()
}

/// Rewrites `INTERVAL -'1 2' DAY TO HOUR` to `-INTERVAL '1 2' DAY TO HOUR`.
fn hoist_interval_sign(expr: &mut Expr) {
    if let Expr::Interval(interval) = expr
        && let Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr: operand } =
            &*interval.value
        && matches!(&**operand, Expr::Value(literal) if literal.value.clone().into_string().is_some())
    {
        let op = *op;
        interval.value = operand.clone();
        if op == UnaryOperator::Minus {
            *expr = Expr::UnaryOp { op, expr: Box::new(expr.clone()) };
        }
    }
}

/// sqlparser parses `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`. Rotates the logical
/// operators above the comparison. Returns whether `expr` changed.
fn fix_distinct_from_precedence(expr: &mut Expr) -> bool {
    use BinaryOperator::{And, Or};
    let takes_and = matches!(expr, Expr::BinaryOp { op: Or, .. });
    let is_source = matches!(expr, Expr::IsDistinctFrom(..) | Expr::IsNotDistinctFrom(..));
    let Some(operand) = get_last_operand_mut(expr) else { return false };
    let needs_rotation = fix_distinct_from_precedence(operand)
        || (is_source && matches!(operand, Expr::BinaryOp { op: And | Or, .. }));
    if !needs_rotation {
        return false;
    }
    let mut rest = mem::replace(operand, Expr::value(Value::Null));
    let mut first = &mut rest;
    while matches!(first, Expr::BinaryOp { op, .. } if *op == Or || (*op == And && !takes_and)) {
        let Expr::BinaryOp { left, .. } = first else { return false };
        first = left;
    }
    mem::swap(operand, first);
    mem::swap(expr, first);
    *expr = rest;
    true
}

fn get_last_operand_mut(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::IsDistinctFrom(_, operand)
        | Expr::IsNotDistinctFrom(_, operand)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: operand }
        | Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, right: operand, .. } => {
            Some(operand)
        }
        _ => None,
    }
}

fn balance_logical_chain(expr: &mut Expr) {
    let Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), right, .. } = expr else {
        return;
    };
    let chain = op.clone();
    // The parser builds left-deep chains, so this one is already balanced.
    if matches!(&**right, Expr::BinaryOp { op, .. } if *op == chain) {
        return;
    }
    let mut rest = mem::replace(expr, Expr::value(Value::Null));
    let mut terms = Vec::new();
    loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == chain => {
                terms.push(*right);
                rest = *left;
            }
            first => break terms.push(first),
        }
    }
    terms.reverse();
    let join =
        |left, right| Expr::BinaryOp { left: Box::new(left), op: chain.clone(), right: Box::new(right) };
    if let Some(tree) = build_balanced_tree(terms, join) {
        *expr = tree;
    }
}

/// Balances chains of UNION with the same quantifier, and returns the resulting height.
fn balance_unions(body: &mut SetExpr, depth: usize) -> ControlFlow<(), usize> {
    if depth > MAX_DEPTH {
        return ControlFlow::Break(());
    }
    let chain = match body {
        SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, .. } => *set_quantifier,
        SetExpr::SetOperation { left, right, .. } => {
            let height = balance_unions(left, depth + 1)?.max(balance_unions(right, depth + 1)?);
            return ControlFlow::Continue(height + 1);
        }
        _ => return ControlFlow::Continue(0),
    };
    let empty = SetExpr::Values(Values { explicit_row: false, value_keyword: false, rows: Vec::new() });
    let mut rest = Box::new(mem::replace(body, empty));
    let mut inputs = Vec::new();
    loop {
        match *rest {
            SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }
                if set_quantifier == chain =>
            {
                inputs.push(right);
                rest = left;
            }
            _ => break inputs.push(rest),
        }
    }
    inputs.reverse();
    let mut height = 0;
    for input in &mut inputs {
        height = height.max(balance_unions(input, depth + 1)?);
    }
    height += inputs.len().next_power_of_two().ilog2() as usize;
    let join = |left, right| {
        Box::new(SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier: chain, right })
    };
    if let Some(tree) = build_balanced_tree(inputs, join) {
        *body = *tree;
    }
    ControlFlow::Continue(height)
}

/// The terms of a chain of one operator, in order, through parentheses.
pub(crate) fn collect_chain_operands<'a>(expr: &'a Expr, chain: &BinaryOperator, terms: &mut Vec<&'a Expr>) {
    match expr {
        Expr::Nested(inner) => collect_chain_operands(inner, chain, terms),
        Expr::BinaryOp { left, op, right } if op == chain => {
            collect_chain_operands(left, chain, terms);
            collect_chain_operands(right, chain, terms);
        }
        term => terms.push(term),
    }
}

/// Collects the operands of a chain of UNION with the quantifier `chain`, in order.
pub(crate) fn collect_union_operands<'a>(
    body: &'a SetExpr,
    chain: SetQuantifier,
    inputs: &mut Vec<&'a SetExpr>,
) {
    match body {
        SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }
            if *set_quantifier == chain =>
        {
            collect_union_operands(left, chain, inputs);
            collect_union_operands(right, chain, inputs);
        }
        input => inputs.push(input),
    }
}
