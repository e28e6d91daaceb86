//! Redacts passwords and literal client secrets in SQL text.

use std::ops::Range;

use cdfsql_common::get_name_similarity;
use cdfsql_dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokenizer::{LocatedToken, tokenize};
use crate::settings::USER_SETTING_NAMES;

/// An argument or a setting holds a secret if a part of its name is similar to one of these.
const SECRET_WORDS: [&str; 7] = ["apikey", "credential", "passwd", "password", "pwd", "secret", "token"];
/// Allows one typo in a word of 4 letters, and three in `client_secret`.
const MIN_TYPO_SIMILARITY: f64 = 0.75;

/// Returns `sql` redacted for a log or a history file. `sql` need not be valid.
pub fn redact_sql(sql: &str, dialect: Dialect) -> String {
    let (tokens, tokenizer_error) = tokenize(sql, 0, dialect);
    let tokenized_end = tokens.last().map_or(0, |token| token.bytes.end);
    let tokens: Vec<_> = tokens.into_iter().filter(|token| !token.is_whitespace()).collect();
    let mut secret_ranges: Vec<_> =
        tokens.split(|token| token.token == Token::SemiColon).flat_map(find_secret_ranges).collect();
    // Text after an unclosed quote cannot be tokenized, so all of it is redacted.
    let last = tokens.rsplit(|token| token.token == Token::SemiColon).next().unwrap_or_default();
    let indicates_secret =
        |token| is_password_word(token) || is_secret_name(token) || is_view_function(token);
    if tokenizer_error.is_some()
        && (get_tokens_after_user_name(last).is_some() || last.iter().any(indicates_secret))
    {
        secret_ranges.push(tokenized_end..sql.len());
    }
    let (mut text, mut copied_end) = (String::new(), 0);
    secret_ranges.sort_by_key(|range| range.start);
    for range in secret_ranges {
        if range.start >= copied_end {
            text.push_str(&sql[copied_end..range.start]);
            text.push_str("'***'");
        }
        copied_end = copied_end.max(range.end);
    }
    text + &sql[copied_end..]
}

fn find_secret_ranges(statement: &[LocatedToken]) -> Vec<Range<usize>> {
    if let Some(rest) = get_tokens_after_user_name(statement) {
        if let [set, name, ..] = rest
            && is_word(set, "set")
            && USER_SETTING_NAMES.iter().any(|known| is_word(name, known))
            && !rest.iter().any(is_password_word)
        {
            return Vec::new();
        }
        // Any string may be the password, if its keyword is misspelt.
        let text = rest.iter().position(|token| {
            matches!(token.token.token, Token::SingleQuotedString(_) | Token::DoubleQuotedString(_))
        });
        let start = rest.iter().position(is_password_word).map(|keyword| keyword + 1).or(text);
        return start.and_then(|start| get_byte_range(&rest[start..])).into_iter().collect();
    }
    if let [set, rest @ ..] = statement
        && is_word(set, "set")
    {
        let is_assignment = |token: &LocatedToken| is_arrow(token) || is_word(token, "to");
        let name_end = rest.iter().position(is_assignment).unwrap_or(rest.len());
        let Some(name_index) = rest[..name_end].iter().rposition(is_secret_name) else { return Vec::new() };
        let start = if name_end < rest.len() { name_end } else { name_index } + 1;
        return get_byte_range(&rest[start..]).into_iter().collect();
    }
    let ends = find_argument_ends(statement);
    let argument = |start: usize| &statement[start..ends[start]];
    let value_at = |index: usize| match &statement[index..] {
        [name, arrow, ..] if is_arrow(arrow) && is_secret_name(name) => {
            // With `=`, it may be a comparison of a column such as `token`, or an option such as `secret_scope`.
            (arrow.token != Token::Eq || is_similar_word(name, "client_secret")).then(|| argument(index + 2))
        }
        [function, open, ..] if is_view_function(function) && open.token == Token::LParen => {
            let first_end = ends[index + 2];
            let [comma, rest @ ..] = &statement[first_end..] else { return None };
            let is_positional = comma.token == Token::Comma && !rest.get(1).is_some_and(is_arrow);
            is_positional.then(|| argument(first_end + 1))
        }
        _ => None,
    };
    let is_literal = |value: &&[LocatedToken]| {
        !value.first().is_some_and(|first| is_word(first, "secret") || is_word(first, "null"))
    };
    (0..statement.len()).filter_map(value_at).filter(is_literal).filter_map(get_byte_range).collect()
}

/// Returns the tokens after the name in `CREATE USER name` and `ALTER USER name`.
fn get_tokens_after_user_name(statement: &[LocatedToken]) -> Option<&[LocatedToken]> {
    statement.first().filter(|first| is_word(first, "create") || is_word(first, "alter"))?;
    let keyword = statement
        .iter()
        .position(|token| !["create", "alter", "or", "replace"].iter().any(|word| is_word(token, word)))?;
    statement
        .get(keyword + 2..)
        .filter(|_| is_word(&statement[keyword], "user") || is_word(&statement[keyword], "role"))
}

/// For each index up to and including `tokens.len()`, returns the end of the argument that starts there:
/// a comma, a closing parenthesis or the end. Takes linear time at any nesting depth.
fn find_argument_ends(tokens: &[LocatedToken]) -> Vec<usize> {
    let mut ends = vec![tokens.len(); tokens.len() + 1];
    let mut enclosing_ends = Vec::new();
    for (index, token) in tokens.iter().enumerate().rev() {
        ends[index] = match token.token.token {
            Token::Comma => index,
            Token::RParen => {
                enclosing_ends.push(ends[index + 1]);
                index
            }
            Token::LParen => enclosing_ends.pop().unwrap_or(tokens.len()),
            _ => ends[index + 1],
        };
    }
    ends
}

fn get_byte_range(tokens: &[LocatedToken]) -> Option<Range<usize>> {
    Some(tokens.first()?.bytes.start..tokens.last()?.bytes.end)
}

fn is_word(token: &LocatedToken, expected: &str) -> bool {
    matches!(&token.token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(expected))
}

fn is_password_word(token: &LocatedToken) -> bool {
    is_word(token, "password") || is_word(token, "identified")
}

fn get_lowercase_word(token: &LocatedToken) -> Option<String> {
    match &token.token.token {
        Token::Word(word) => Some(word.value.to_lowercase()),
        _ => None,
    }
}

fn is_similar(name: &str, expected: &str) -> bool {
    get_name_similarity(name, expected) >= MIN_TYPO_SIMILARITY
}

fn is_similar_word(token: &LocatedToken, expected: &str) -> bool {
    get_lowercase_word(token).is_some_and(|word| is_similar(&word, expected))
}

fn is_secret_name(token: &LocatedToken) -> bool {
    let is_secret_part =
        |part: &str| SECRET_WORDS.iter().any(|word| part.contains(word) || is_similar(part, word));
    is_similar_word(token, "client_secret")
        || get_lowercase_word(token).is_some_and(|name| name.split(['_', '-', '.']).any(is_secret_part))
}

fn is_view_function(token: &LocatedToken) -> bool {
    get_lowercase_word(token)
        .is_some_and(|name| name.rsplit_once('_').is_some_and(|(_, suffix)| is_similar(suffix, "udtf")))
}

fn is_arrow(token: &LocatedToken) -> bool {
    matches!(token.token.token, Token::RArrow | Token::Assignment | Token::Eq)
}
