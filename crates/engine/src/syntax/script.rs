//! Splits SQL text into statements.

use std::ops::Range;
use std::sync::Arc;

use cdfsql_dialect::Dialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenizerError};

use super::token_parser::TokenParser;
use super::tokenizer::{LocatedToken, tokenize};
use super::{SettingCommand, Statement, redact_sql};
use crate::{ErrorKind, Position, Result};

/// Whether the text is empty or ends with a `;` that is outside any quotes and comments.
pub fn is_complete(sql: &str, dialect: Dialect) -> bool {
    let (tokens, error) = tokenize(sql, 0, dialect);
    let last = tokens.iter().rfind(|token| !token.is_whitespace());
    error.is_none() && last.is_none_or(|token| token.token == Token::SemiColon)
}

/// An iterator over the statements of SQL text. After `SET dialect`, the rest is parsed in that dialect.
pub struct Script {
    text: String,
    dialect: Dialect,
    tokens: std::vec::IntoIter<LocatedToken>,
    /// The error that ended tokenization. It is reported when its statement is reached.
    tokenizer_error: Option<TokenizerError>,
    /// The byte offset after the last returned statement.
    next_offset: usize,
}

impl Script {
    pub(crate) fn new(text: &str, dialect: Dialect) -> Self {
        let text = text.trim_start_matches('\u{feff}').to_owned();
        let (tokens, tokenizer_error) = tokenize(&text, 0, dialect);
        Self { text, dialect, tokens: tokens.into_iter(), tokenizer_error, next_offset: 0 }
    }

    /// Parses the remaining statements in `dialect`, for a caller that changes it without `SET`.
    pub fn set_dialect(&mut self, dialect: Dialect) {
        if dialect != self.dialect {
            let (tokens, tokenizer_error) = tokenize(&self.text, self.next_offset, dialect);
            (self.dialect, self.tokens, self.tokenizer_error) =
                (dialect, tokens.into_iter(), tokenizer_error);
        }
    }

    fn parse_statement(&self, tokens: Vec<LocatedToken>, bytes: Range<usize>) -> Result<Statement> {
        let text = &self.text[bytes];
        let end = tokens.last().and_then(|last| Position::from_location(last.token.span.end));
        let command =
            TokenParser::new(&self.text, tokens, self.dialect).parse_statement().map_err(|error| {
                // The parser reports no location for an unexpected end of the statement.
                let is_at_end =
                    error.kind() == ErrorKind::Syntax && error.to_string().ends_with("found: EOF");
                let error = if is_at_end { error.with_position(end) } else { error };
                if redact_sql(text, self.dialect) == text {
                    error
                } else {
                    error.map_message(remove_found_token)
                }
            })?;
        Ok(Statement { text: text.into(), dialect: self.dialect, command: Arc::new(command) })
    }

    fn apply_dialect_setting(&mut self, statement: &Statement) {
        let dialect = match statement.as_setting() {
            Some(SettingCommand::Set { name, value, .. }) if name == "dialect" => value.trim().parse().ok(),
            Some(SettingCommand::Reset { name, .. })
                if name.as_ref().is_none_or(|name| name == "dialect") =>
            {
                Some(Dialect::default())
            }
            _ => None,
        };
        self.set_dialect(dialect.unwrap_or(self.dialect));
    }
}

impl Iterator for Script {
    type Item = Result<Statement>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut tokens, mut next_offset) = (Vec::<LocatedToken>::new(), None);
        for token in self.tokens.by_ref() {
            let is_end = token.token == Token::SemiColon;
            if is_end && !tokens.is_empty() {
                next_offset = Some(token.bytes.end);
                break;
            }
            if !(is_end || token.is_whitespace() && tokens.is_empty()) {
                tokens.push(token);
            }
        }
        self.next_offset = next_offset.unwrap_or(self.text.len());
        if next_offset.is_none()
            && let Some(tokenizer_error) = self.tokenizer_error.take()
        {
            return Some(Err(ParserError::from(tokenizer_error).into()));
        }
        tokens.truncate(tokens.iter().rposition(|token| !token.is_whitespace())? + 1);
        let bytes = tokens.first()?.bytes.start..tokens.last()?.bytes.end;
        let statement = self.parse_statement(tokens, bytes);
        if let Ok(statement) = &statement {
            self.apply_dialect_setting(statement);
        }
        Some(statement)
    }
}

/// A parser error quotes the offending token, which may be a password.
fn remove_found_token(message: &str) -> String {
    let Some((expected, found)) = message.split_once(", found") else { return message.to_owned() };
    let position = found.rfind(" at Line").map_or("", |start| &found[start..]);
    format!("{expected}{position}")
}
