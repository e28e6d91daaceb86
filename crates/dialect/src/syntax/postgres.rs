//! PostgreSQL's grammar: sqlparser's, with a backtracking limit.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{Expr, Interval, Value};
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

#[derive(Debug)]
pub(crate) struct PostgresGrammar;

macro_rules! delegate {
    ($($flag:ident),*; $($method:ident($argument:ty) -> $result:ty),*) => {
        $(fn $flag(&self) -> bool { PostgreSqlDialect {}.$flag() })*
        $(fn $method(&self, argument: $argument) -> $result { PostgreSqlDialect {}.$method(argument) })*
    };
}

impl Dialect for PostgresGrammar {
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        super::backtrack_limit::count_attempt()
            .err()
            .map(Err)
            .or_else(|| super::trim::parse_trim_from(parser))
            .or_else(|| parse_interval_with_precision(parser).map(Ok))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            // `:=` ends the name of a named argument.
            Token::Assignment => Some(Ok(self.prec_unknown())),
            _ => PostgreSqlDialect {}.get_next_precedence(parser),
        }
    }

    fn supports_named_fn_args_with_assignment_operator(&self) -> bool {
        true
    }

    delegate!(
        allow_extract_custom,
        allow_extract_single_quotes,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_empty_projections,
        supports_explain_with_utility_options,
        supports_filter_during_aggregation,
        supports_geometric_types,
        supports_group_by_expr,
        supports_interval_options,
        supports_left_associative_joins_without_parens,
        supports_named_fn_args_with_expr_name,
        supports_nested_comments,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_order_by_using_operator,
        supports_set_names,
        supports_string_escape_constant,
        supports_unicode_string_literal;
        identifier_quote_style(&str) -> Option<char>,
        is_custom_operator_part(char) -> bool,
        is_delimited_identifier_start(char) -> bool,
        is_identifier_part(char) -> bool,
        is_identifier_start(char) -> bool,
        is_reserved_for_identifier(Keyword) -> bool,
        prec_value(Precedence) -> u8
    );
}

/// Parses `INTERVAL(precision) 'text'`, whose precision sqlparser discards.
fn parse_interval_with_precision(parser: &mut Parser) -> Option<Expr> {
    if !parser.peek_keyword(Keyword::INTERVAL) {
        return None;
    }
    let [_, Token::LParen, Token::Number(digits, _), Token::RParen, Token::SingleQuotedString(text)] =
        parser.peek_tokens()
    else {
        return None;
    };
    let fractional_seconds_precision = Some(digits.parse().ok()?);
    (0..5).for_each(|_| parser.advance_token());
    Some(Expr::Interval(Interval {
        value: Box::new(Expr::value(Value::SingleQuotedString(text))),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision,
    }))
}
