//! Tokenizes incomplete SQL for highlighting, completion and the detection of secrets.

use std::ops::Range;

use cdfsql_dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer, Whitespace};

use crate::syntax::redact_sql;

/// The parser's own list has a thousand, among them `name` and `value`.
pub(super) const KEYWORDS: &str = "ALL ALTER ANALYZE AND AS ASC BETWEEN BY CASE CAST CATALOG CATALOGS COLUMNS CREATE \
    CROSS DESC DESCRIBE DISTINCT DROP ELSE END EXCEPT EXECUTE EXISTS EXPLAIN FALSE FROM FULL FUNCTION FUNCTIONS \
    GRANT GRANTS GROUP HAVING IF ILIKE IN INNER INTERSECT INTERVAL IS JOIN LATERAL LEFT LIKE LIMIT NOT NULL NULLS \
    OFFSET ON OR ORDER OVER PARTITION PASSWORD QUALIFY REPLACE RETURN RETURNS REVOKE RIGHT SAMPLE SCHEMA SCHEMAS \
    SELECT SET SHOW TABLE TABLES THEN TO TRUE UNION USAGE USE USER USING VALUES VIEW WHEN WHERE WITH";

/// The class of a [`HighlightToken`].
#[derive(Clone, Copy, PartialEq)]
pub enum TokenKind {
    Keyword,
    Name,
    String,
    Number,
    Symbol,
    Comment,
    Whitespace,
}

/// A token of SQL text that need not be valid.
pub struct HighlightToken<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    /// Byte offset in the statement.
    pub start: usize,
}

impl HighlightToken<'_> {
    /// Whether it is whitespace or a comment.
    pub fn is_blank(&self) -> bool {
        matches!(self.kind, TokenKind::Whitespace | TokenKind::Comment)
    }

    pub(super) fn is_word(&self) -> bool {
        matches!(self.kind, TokenKind::Keyword | TokenKind::Name)
    }

    /// Compares ignoring case and the quotes of a name.
    pub(super) fn matches_word(&self, word: &str) -> bool {
        self.kind != TokenKind::String && self.strip_quotes().eq_ignore_ascii_case(word)
    }

    pub(super) fn strip_quotes(&self) -> &str {
        self.text.trim_matches(['`', '"'])
    }
}

/// Returns tokens that cover all of `sql`. An unclosed quote or comment makes the rest one string token.
pub fn tokenize_for_highlighting(sql: &str, dialect: Dialect) -> Vec<HighlightToken<'_>> {
    let mut tokens = Vec::new();
    let _ = Tokenizer::new(dialect.get_parser_dialect(), sql).tokenize_with_location_into_buf(&mut tokens);
    let mut highlight_tokens = Vec::new();
    let (mut start, mut end, mut location) = (0, 0, Location::new(1, 1));
    let mut characters = sql.chars();
    for token in tokens {
        while location < token.span.end
            && let Some(character) = characters.next()
        {
            end += character.len_utf8();
            location = match character {
                '\n' => Location::new(location.line + 1, 1),
                _ => Location::new(location.line, location.column + 1),
            };
        }
        let text = &sql[start..end];
        highlight_tokens.push(HighlightToken { kind: classify_token(&token.token, text), text, start });
        start = end;
    }
    if start < sql.len() {
        highlight_tokens.push(HighlightToken { kind: TokenKind::String, text: &sql[start..], start });
    }
    highlight_tokens
}

/// Returns the byte range of each statement in `sql`, without its `;` and its surrounding comments.
pub fn find_statement_ranges(sql: &str, dialect: Dialect) -> Vec<Range<usize>> {
    let mut tokens = tokenize_for_highlighting(sql, dialect);
    tokens.retain(|token| !token.is_blank());
    let get_range = |statement: &[HighlightToken]| {
        let last = statement.last()?;
        Some(statement.first()?.start..last.start + last.text.len())
    };
    tokens.split(|token| token.text == ";").filter_map(get_range).collect()
}

fn classify_token(token: &Token, text: &str) -> TokenKind {
    match token {
        Token::Word(_) if KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(text)) => {
            TokenKind::Keyword
        }
        Token::Word(_) => TokenKind::Name,
        Token::Number(..) => TokenKind::Number,
        Token::Whitespace(Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_)) => {
            TokenKind::Comment
        }
        Token::Whitespace(_) => TokenKind::Whitespace,
        _ if text.ends_with(['\'', '"', '$']) => TokenKind::String,
        _ => TokenKind::Symbol,
    }
}

/// Prefers false positives, since a statement with a syntax error can still contain a password.
pub fn may_contain_secret(sql: &str, dialect: Dialect) -> bool {
    let tokens = tokenize_for_highlighting(sql, dialect);
    let mentions_user = tokens.iter().any(|token| token.matches_word("user"));
    redact_sql(sql, dialect) != sql
        || sql.to_lowercase().contains("password")
        || (mentions_user && tokens.iter().any(|token| token.kind == TokenKind::String))
}
