//! Tokens with their byte ranges.

use std::ops::Range;

use cdfsql_dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, TokenizerError};

/// A token, and its byte range in the script.
pub(super) struct LocatedToken {
    pub token: TokenWithSpan,
    pub bytes: Range<usize>,
}

impl LocatedToken {
    pub fn is_whitespace(&self) -> bool {
        matches!(self.token.token, Token::Whitespace(_))
    }
}

/// Tokenizes `text` from the byte offset `start`, up to the first tokenizer error.
pub(super) fn tokenize(
    text: &str,
    start: usize,
    dialect: Dialect,
) -> (Vec<LocatedToken>, Option<TokenizerError>) {
    let mut tokens = Vec::new();
    let result = dialect.tokenize(&text[start..], &mut tokens);
    let advance = |location: Location, character| match character {
        '\n' => Location::new(location.line + 1, 1),
        _ => Location::new(location.line, location.column + 1),
    };
    let origin = text[..start].chars().fold(Location::new(1, 1), advance);
    let to_absolute = |location: Location| match location.line {
        1 => Location::new(origin.line, origin.column + location.column - 1),
        line => Location::new(origin.line + line - 1, location.column),
    };
    let (mut characters, mut location, mut byte) = (text[start..].chars(), Location::new(1, 1), start);
    let mut get_byte_offset = |target: Location| {
        while location < target
            && let Some(character) = characters.next()
        {
            (location, byte) = (advance(location, character), byte + character.len_utf8());
        }
        byte
    };
    let locate = |TokenWithSpan { token, span }| LocatedToken {
        token: TokenWithSpan::new(token, Span::new(to_absolute(span.start), to_absolute(span.end))),
        bytes: get_byte_offset(span.start)..get_byte_offset(span.end),
    };
    let located_tokens = tokens.into_iter().map(locate).collect();
    (
        located_tokens,
        result.err().map(|error| TokenizerError { location: to_absolute(error.location), ..error }),
    )
}
