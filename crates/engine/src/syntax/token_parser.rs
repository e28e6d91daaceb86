//! Token-level parsing helpers. Many of our keywords are plain identifiers to sqlparser.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use cdfsql_dialect::Dialect;
use datafusion::sql::sqlparser::ast::{Query, Select, SetExpr, Visit, Visitor};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::file_reference::rewrite_file_references;
use super::tokenizer::LocatedToken;
use super::{ObjectKind, ParsedQuery, QualifiedName};
use crate::{Error, ErrorKind, Result};

/// Each kind's keywords, in the singular and the plural.
const KINDS: [(ObjectKind, &str, &str); 10] = [
    (ObjectKind::Catalog, "CATALOG", "CATALOGS"),
    (ObjectKind::Schema, "SCHEMA", "SCHEMAS"),
    (ObjectKind::Schema, "DATABASE", "DATABASES"),
    (ObjectKind::Table, "TABLE", "TABLES"),
    (ObjectKind::View, "VIEW", "VIEWS"),
    (ObjectKind::Function, "FUNCTION", "FUNCTIONS"),
    (ObjectKind::Scope, "SECRET SCOPE", "SECRET SCOPES"),
    (ObjectKind::Scope, "SCOPE", "SCOPES"),
    (ObjectKind::User, "USER", "USERS"),
    (ObjectKind::Group, "GROUP", "GROUPS"),
];

pub(super) struct TokenParser<'a> {
    pub parser: Parser<'static>,
    text: &'a str,
    byte_ranges: Vec<Range<usize>>,
    dialect: Dialect,
}

impl<'a> TokenParser<'a> {
    pub fn new(text: &'a str, located_tokens: Vec<LocatedToken>, dialect: Dialect) -> Self {
        let (tokens, byte_ranges) =
            located_tokens.into_iter().map(|located| (located.token, located.bytes)).unzip();
        Self {
            parser: Parser::new(dialect.get_parser_dialect()).with_tokens_with_locations(tokens),
            text,
            byte_ranges,
            dialect,
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.parser.peek_token_ref().token == Token::EOF
    }

    /// Returns whether the space-separated `keywords` are the next tokens.
    pub fn peek_keywords(&self, keywords: &str) -> bool {
        keywords.split(' ').enumerate().all(|(offset, keyword)| {
            matches!(&self.parser.peek_nth_token_ref(offset).token,
                Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
        })
    }

    pub fn consume_keywords(&mut self, keywords: &str) -> bool {
        let is_match = self.peek_keywords(keywords);
        if is_match {
            keywords.split(' ').for_each(|_| self.parser.advance_token());
        }
        is_match
    }

    pub fn consume_any_keywords(&mut self, alternatives: &[&str]) -> bool {
        alternatives.iter().any(|keywords| self.consume_keywords(keywords))
    }

    pub fn consume_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub fn expect_keywords(&mut self, keywords: &str) -> Result<()> {
        if self.consume_keywords(keywords) { Ok(()) } else { self.report_expected(keywords) }
    }

    pub fn report_expected<T>(&self, description: &str) -> Result<T> {
        Ok(self.parser.expected_ref(description, self.parser.peek_token_ref())?)
    }

    /// Consumes an object kind's keyword, unless it is the object's name, as in `DESCRIBE user`.
    pub fn parse_object_kind(&mut self) -> Option<ObjectKind> {
        let is_name = matches!(self.parser.peek_nth_token_ref(1).token, Token::EOF | Token::Period);
        KINDS
            .into_iter()
            .find(|(_, singular, _)| !is_name && self.consume_keywords(singular))
            .map(|(kind, ..)| kind)
    }

    pub fn parse_plural_object_kind(&mut self) -> Option<ObjectKind> {
        KINDS.into_iter().find(|(.., plural)| self.consume_keywords(plural)).map(|(kind, ..)| kind)
    }

    pub fn parse_identifier(&mut self) -> Result<String> {
        let name = self.parser.parse_identifier()?.value;
        let is_truncated = match &self.parser.peek_token_no_skip().token {
            Token::Word(word) => word.value.starts_with('@'),
            other => matches!(other, Token::AtSign | Token::Minus),
        };
        if is_truncated {
            let example = self.dialect.quote_identifier("name@company.com");
            let hint = format!(
                "quote a name that contains characters other than letters, digits and _, as in {example}"
            );
            return self.report_expected("the end of the name").map_err(|error| error.with_hint(hint));
        }
        Ok(name)
    }

    pub fn parse_qualified_name(&mut self) -> Result<QualifiedName> {
        self.parse_separated(Token::Period, Self::parse_identifier)
    }

    pub fn parse_comma_separated<T>(
        &mut self,
        parse_item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.parse_separated(Token::Comma, parse_item)
    }

    fn parse_separated<T>(
        &mut self,
        separator: Token,
        mut parse_item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![parse_item(self)?];
        while self.parser.consume_token(&separator) {
            items.push(parse_item(self)?);
        }
        Ok(items)
    }

    /// Parses a list in parentheses. Returns an empty list if no parenthesis follows.
    pub fn parse_parenthesized_list<T>(
        &mut self,
        parse_item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        if !self.consume_token(Token::LParen) || self.consume_token(Token::RParen) {
            return Ok(Vec::new());
        }
        let items = self.parse_comma_separated(parse_item)?;
        self.parser.expect_token(&Token::RParen)?;
        Ok(items)
    }

    pub fn parse_optional_string(&mut self) -> Option<String> {
        let text = match &self.parser.peek_token_ref().token {
            Token::SingleQuotedString(text)
            | Token::DoubleQuotedString(text)
            | Token::EscapedStringLiteral(text) => text.clone(),
            _ => return None,
        };
        self.parser.advance_token();
        Some(text)
    }

    pub fn parse_string(&mut self) -> Result<String> {
        self.parse_optional_string().map_or_else(|| self.report_expected("a string in single quotes"), Ok)
    }

    pub fn parse_comment(&mut self) -> Result<Option<String>> {
        self.consume_keywords("COMMENT").then(|| self.parse_string()).transpose()
    }

    /// Returns the result of `parse`, and the source text that it consumed.
    pub fn parse_with_source<T>(
        &mut self,
        parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<(T, &'a str)> {
        let start = self.parser.index();
        let value = parse(&mut self.parser)?;
        let is_significant =
            |index: &usize| !matches!(self.parser.token_at(*index).token, Token::Whitespace(_));
        let mut indexes = (start..self.parser.index().min(self.byte_ranges.len())).filter(is_significant);
        let Some(first) = indexes.next() else { return Ok((value, "")) };
        let last = indexes.next_back().unwrap_or(first);
        Ok((value, &self.text[self.byte_ranges[first].start..self.byte_ranges[last].end]))
    }

    /// Consumes the source text up to the next comma, or to the end.
    pub fn parse_raw_value(&mut self) -> Result<&'a str> {
        let skip = |parser: &mut Parser| {
            while !matches!(parser.peek_token_ref().token, Token::EOF | Token::Comma) {
                parser.advance_token();
            }
            Ok(())
        };
        Ok(self.parse_with_source(skip)?.1)
    }

    pub fn peek_query(&self) -> bool {
        self.parser.peek_token_ref().token == Token::LParen
            || ["SELECT", "WITH", "VALUES", "TABLE", "FROM"].iter().any(|keyword| self.peek_keywords(keyword))
    }

    pub fn parse_query_body(&mut self) -> Result<ParsedQuery> {
        let (query, text) = self.parse_with_source(cdfsql_dialect::parse_query)?;
        self.to_parsed_query(query, text)
    }

    /// Returns the tokens that `parse` consumes.
    pub fn take_tokens(&mut self, parse: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<TokenWithSpan>> {
        let start = self.parser.index();
        parse(self)?;
        let end = self.parser.index().min(self.byte_ranges.len());
        Ok((start..end).map(|index| self.parser.token_at(index).clone()).collect())
    }

    /// Returns the tokens of a list of expressions in parentheses, or `None` if no parenthesis follows.
    pub fn take_parenthesized_tokens(&mut self) -> Result<Option<Vec<TokenWithSpan>>> {
        if !self.consume_token(Token::LParen) {
            return Ok(None);
        }
        let tokens =
            self.take_tokens(|list| Ok(list.parser.parse_comma_separated(Parser::parse_expr).map(drop)?))?;
        self.parser.expect_token(&Token::RParen)?;
        Ok(Some(tokens))
    }

    /// Parses a query from `clauses`, each a keyword and tokens that keep their positions in the statement.
    pub fn assemble_query<const N: usize>(
        &self,
        clauses: [(&str, Vec<TokenWithSpan>); N],
    ) -> Result<ParsedQuery> {
        let tokens = clauses.into_iter().flat_map(|(keyword, tokens)| {
            std::iter::once(TokenWithSpan::wrap(Token::make_keyword(keyword))).chain(tokens)
        });
        let mut parser =
            Parser::new(self.dialect.get_parser_dialect()).with_tokens_with_locations(tokens.collect());
        let query = cdfsql_dialect::parse_query(&mut parser)?;
        let text = query.to_string();
        self.to_parsed_query(query, &text)
    }

    fn to_parsed_query(&self, mut query: Box<Query>, text: &str) -> Result<ParsedQuery> {
        crate::table_changes::rewrite_calls(&mut query)?;
        rewrite_file_references(&mut query);
        if query.visit(&mut WriteFinder).is_break() {
            return Err(build_read_only_error("a query that writes"));
        }
        Ok(ParsedQuery {
            query: Arc::from(query),
            text: text.into(),
            dialect: self.dialect,
            is_in_script: true,
        })
    }
}

pub(crate) fn build_read_only_error(description: &str) -> Error {
    Error::new(ErrorKind::ReadOnly, format!("cdfsql only reads, so it cannot run {description}"))
        .with_hint("CREATE VIEW keeps a query, CREATE TEMPORARY TABLE name AS query keeps its rows for the session, and `cdfsql query --output FILE` saves a result")
}

/// Breaks at `SELECT INTO`, and at DML inside `WITH`.
struct WriteFinder;

impl Visitor for WriteFinder {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        match *query.body {
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        if select.into.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}
