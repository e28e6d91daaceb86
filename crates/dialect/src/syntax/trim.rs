//! The forms of `TRIM` that sqlparser lacks, for both dialects.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

/// Parses `TRIM([BOTH | LEADING | TRAILING] FROM string [, characters])`, if that is next.
pub(super) fn parse_trim_from(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let get_keyword = |offset| match &parser.peek_nth_token_ref(offset).token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    };
    if get_keyword(0) != Keyword::TRIM || parser.peek_nth_token_ref(1).token != Token::LParen {
        return None;
    }
    let has_side = matches!(get_keyword(2), Keyword::BOTH | Keyword::LEADING | Keyword::TRAILING);
    (get_keyword(2 + usize::from(has_side)) == Keyword::FROM).then(|| {
        (0..2).for_each(|_| parser.advance_token());
        let trim_where = has_side.then(|| parser.parse_trim_where()).transpose()?;
        parser.expect_keyword_is(Keyword::FROM)?;
        let expr = Box::new(parser.parse_expr()?);
        let trim_what =
            parser.consume_token(&Token::Comma).then(|| parser.parse_expr().map(Box::new)).transpose()?;
        parser.expect_token(&Token::RParen)?;
        Ok(Expr::Trim { expr, trim_where, trim_what, trim_characters: None })
    })
}
