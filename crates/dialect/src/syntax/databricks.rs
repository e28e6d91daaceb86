//! Databricks SQL's grammar: sqlparser's, with the parts that it lacks.

use std::any::TypeId;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, Interval, TimezoneInfo, TypedString, Value, visit_expressions,
};
use datafusion::sql::sqlparser::dialect::{DatabricksDialect, Dialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

const MAX_LEFT_OPERAND_NODES: usize = 500;

#[derive(Debug)]
pub(crate) struct DatabricksGrammar;

macro_rules! enable {
    ($($feature:ident),* $(,)?) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for DatabricksGrammar {
    fn dialect(&self) -> TypeId {
        TypeId::of::<DatabricksDialect>()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`'
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    enable!(
        allow_extract_custom,
        allow_extract_single_quotes,
        ignores_wildcard_escapes,
        supports_bang_not_operator,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_cross_join_constraint,
        supports_cte_without_as,
        supports_filter_during_aggregation,
        supports_from_first_select,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_interval_options,
        supports_lambda_functions,
        supports_long_type_as_bigint,
        supports_map_literal_with_angle_brackets,
        supports_nested_comments,
        supports_numeric_prefix,
        supports_order_by_all,
        supports_select_item_multi_column_alias,
        supports_select_wildcard_except,
        supports_string_literal_backslash_escape,
        supports_string_literal_concatenation,
        supports_struct_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::PlusMinus))),
            // Shifts bind more loosely than addition, and more tightly than `&`.
            Token::ShiftLeft | Token::ShiftRight => Some(Ok(self.prec_value(Precedence::PlusMinus) - 1)),
            _ => None,
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        (super::backtrack_limit::count_attempt().err().map(Err))
            .or_else(|| parse_multi_unit_interval(parser).map(Ok))
            .or_else(|| parse_timestamp_ltz(parser))
            .or_else(|| parse_struct(parser))
            .or_else(|| super::trim::parse_trim_from(parser))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        let op = if parser.parse_keyword(Keyword::DIV) {
            Some(BinaryOperator::MyIntegerDivide)
        } else {
            parser
                .consume_tokens(&[Token::ShiftRight, Token::Gt])
                .then(|| BinaryOperator::Custom(">>>".to_owned()))
        };
        op.map(|op| {
            // `left` is borrowed, and cloning an expression of unbounded depth could overflow the stack.
            let mut remaining_nodes = 0..MAX_LEFT_OPERAND_NODES;
            if visit_expressions(left, |_| {
                remaining_nodes.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()))
            })
            .is_break()
            {
                return Err(ParserError::RecursionLimitExceeded);
            }
            let right = Box::new(parser.parse_subexpr(precedence)?);
            Ok(Expr::BinaryOp { left: Box::new(left.clone()), op, right })
        })
    }
}

/// Reads `INTERVAL 1 DAY -2 HOURS`, which has several units, as `INTERVAL '1 DAY -2 HOURS'`.
fn parse_multi_unit_interval(parser: &mut Parser) -> Option<Expr> {
    if !parser.peek_keyword(Keyword::INTERVAL) {
        return None;
    }
    let mut terms = Vec::new();
    let (mut length, mut has_string) = (1, false);
    loop {
        let sign = &parser.peek_nth_token_ref(length).token;
        let (negative, start) =
            (*sign == Token::Minus, length + usize::from(matches!(sign, Token::Minus | Token::Plus)));
        let (amount, unit) =
            match (&parser.peek_nth_token_ref(start).token, &parser.peek_nth_token_ref(start + 1).token) {
                (Token::Number(amount, _), Token::Word(unit)) => (amount, unit),
                (Token::SingleQuotedString(amount), Token::Word(unit))
                    if amount.parse::<f64>().is_ok() && !negative =>
                {
                    has_string = true;
                    (amount, unit)
                }
                _ => break,
            };
        if !crate::values::is_interval_unit(&unit.value) {
            break;
        }
        terms.push(format!("{}{amount} {}", if negative { "-" } else { "" }, unit.value));
        length = start + 2;
    }
    // sqlparser parses `INTERVAL '1' DAY` itself, with any `TO` qualifier.
    if terms.len() <= usize::from(has_string) {
        return None;
    }
    (0..length).for_each(|_| parser.advance_token());
    Some(Expr::Interval(Interval {
        value: Box::new(Expr::value(Value::SingleQuotedString(terms.join(" ")))),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}

/// Parses `TIMESTAMP_LTZ '...'`, if that is next.
fn parse_timestamp_ltz(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let is_literal = matches!(&parser.peek_token_ref().token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("timestamp_ltz"))
        && matches!(
            parser.peek_nth_token_ref(1).token,
            Token::SingleQuotedString(_) | Token::DoubleQuotedString(_)
        );
    is_literal.then(|| {
        parser.advance_token();
        let data_type = DataType::Timestamp(None, TimezoneInfo::None);
        Ok(Expr::TypedString(TypedString {
            data_type,
            value: parser.parse_value()?,
            uses_odbc_syntax: false,
        }))
    })
}

/// Parses `struct(...)`, if that is next. Unlike in sqlparser, a field may be a wildcard.
fn parse_struct(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let parse_field = |parser: &mut Parser| {
        let expr = parser.parse_wildcard_expr()?;
        if parser.parse_keyword(Keyword::AS) {
            Ok(Expr::Named { expr: Box::new(expr), name: parser.parse_identifier()? })
        } else {
            Ok(expr)
        }
    };
    parser.parse_keyword_with_tokens(Keyword::STRUCT, &[Token::LParen]).then(|| {
        let values = parser.parse_comma_separated(parse_field)?;
        parser.expect_token(&Token::RParen)?;
        Ok(Expr::Struct { values, fields: Vec::new() })
    })
}
