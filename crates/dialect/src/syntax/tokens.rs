//! Extensions to sqlparser's tokenizer, mainly for Databricks' string escapes and raw strings.

use datafusion::sql::sqlparser::dialect::Dialect as Grammar;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError, Whitespace};

use super::databricks::DatabricksGrammar;
use super::postgres::PostgresGrammar;
use super::token_rewrites::rewrite_tokens;
use crate::Dialect;

impl Dialect {
    /// Returns the grammar to pass to sqlparser.
    pub fn get_parser_dialect(self) -> &'static dyn Grammar {
        match self {
            Self::Databricks => &DatabricksGrammar,
            Self::Postgres => &PostgresGrammar,
        }
    }

    /// Tokenizes `sql` into the empty vector `tokens`. On error, it contains the tokens before the error.
    pub fn tokenize(self, sql: &str, tokens: &mut Vec<TokenWithSpan>) -> Result<(), TokenizerError> {
        let tokenizer = Tokenizer::new(self.get_parser_dialect(), sql);
        if self == Self::Postgres {
            let result = { tokenizer }.tokenize_with_location_into_buf(tokens);
            expand_isnull(tokens);
            rewrite_tokens(tokens, self);
            return result;
        }
        let mut raw = Vec::new();
        let result = tokenizer.with_unescape(false).tokenize_with_location_into_buf(&mut raw);
        for mut next in raw {
            let quote = if matches!(next.token, Token::DoubleQuotedString(_)) { '"' } else { '\'' };
            match &mut next.token {
                Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => {
                    match tokens.pop_if(|last| is_word(last, "r")) {
                        Some(prefix) => next.span.start = prefix.span.start,
                        None => *text = unescape_string(text, quote),
                    }
                }
                Token::Word(word) if word.quote_style.is_some() => word.value = word.value.replace("``", "`"),
                // The tokenizer does not end a comment at a lone CR, so it would swallow the following lines.
                Token::Whitespace(Whitespace::SingleLineComment { comment, .. })
                    if comment.trim_end().contains('\r') =>
                {
                    let message = "a -- comment ends in a lone carriage return: save the text with LF or CRLF line ends".to_owned();
                    return Err(TokenizerError { message, location: next.span.start });
                }
                // Accept a trailing comma, which is common in argument lists with one argument per line.
                Token::RParen => {
                    let last = tokens.iter().rposition(|last| !matches!(last.token, Token::Whitespace(_)));
                    if let Some(comma) = last.filter(|&last| tokens[last].token == Token::Comma) {
                        tokens.remove(comma);
                    }
                }
                _ => {}
            }
            tokens.push(next);
        }
        rewrite_tokens(tokens, self);
        result
    }
}

/// sqlparser would take the operator of PostgreSQL's `x ISNULL` for an alias.
fn expand_isnull(tokens: &mut Vec<TokenWithSpan>) {
    let mut expects_name = false;
    for next in std::mem::take(tokens) {
        if is_word(&next, "isnull") && !expects_name {
            tokens
                .extend(["IS", "NULL"].map(|word| TokenWithSpan::new(Token::make_keyword(word), next.span)));
            continue;
        }
        if !matches!(next.token, Token::Whitespace(_)) {
            expects_name = next.token == Token::Period || is_word(&next, "as");
        }
        tokens.push(next);
    }
}

fn is_word(token: &TokenWithSpan, expected: &str) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
}

fn unescape_string(raw: &str, quote: char) -> String {
    // UTF-16, since `\u` encodes a character outside the BMP as a surrogate pair.
    let (mut units, mut rest) = (Vec::new(), raw);
    while let Some(index) = rest.find(['\\', quote]) {
        units.extend(rest[..index].encode_utf16());
        let escaped = &rest[index + 1..];
        let Some(letter) = escaped.chars().next() else { return raw.to_owned() };
        let number = |from: usize, to: usize, radix| {
            let digits =
                escaped.get(from..to).filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
            u32::from_str_radix(digits, radix).ok()
        };
        let mut length = letter.len_utf8();
        match letter {
            'u' if let Some(unit) = number(1, 5, 16) => {
                units.push(unit as u16);
                length = 5;
            }
            'U' if let Some(character) = number(1, 9, 16).and_then(char::from_u32) => {
                units.extend(character.to_string().encode_utf16());
                length = 9;
            }
            '0' | '1' if let Some(unit) = number(0, 3, 8) => {
                units.push(unit as u16);
                length = 3;
            }
            '0' => units.push(0),
            'b' => units.push(8),
            't' => units.push(9),
            'n' => units.push(10),
            'r' => units.push(13),
            'Z' => units.push(26),
            // These stay escaped, for LIKE.
            '%' | '_' => units.extend(format!("\\{letter}").encode_utf16()),
            other => units.extend(other.to_string().encode_utf16()),
        }
        rest = &escaped[length..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16_lossy(&units)
}
