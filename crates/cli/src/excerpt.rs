//! The line of SQL that an error refers to, with a caret under the error's position.

use cdfsql_engine::editing::may_contain_secret;
use cdfsql_engine::{Dialect, Position};
use unicode_width::UnicodeWidthStr;

use crate::terminal::escape_text;

/// A long line is truncated to this many characters on each side of the position.
const MAX_CONTEXT_LENGTH: usize = 40;

/// Formats the line of `sql` at `position`. Names only the position if `sql` may contain a secret.
pub fn format_excerpt(sql: &str, position: Position, dialect: Dialect) -> String {
    let Position { line: line_number, column } = position;
    let line = sql.trim_start_matches('\u{feff}').lines().nth(line_number.saturating_sub(1));
    let Some(line) = line.filter(|_| !may_contain_secret(sql, dialect)) else {
        return format!("at line {line_number}, column {column}");
    };
    let characters: Vec<char> = line.replace('\t', " ").chars().collect();
    let index = column.saturating_sub(1).min(characters.len());
    let (start, end) =
        (index.saturating_sub(MAX_CONTEXT_LENGTH), (index + MAX_CONTEXT_LENGTH).min(characters.len()));
    let escape = |characters: &[char]| escape_text(&String::from_iter(characters)).into_owned();
    let get_ellipsis = |is_truncated| if is_truncated { "..." } else { "" };
    let prefix =
        format!("line {line_number}: {}{}", get_ellipsis(start > 0), escape(&characters[start..index]));
    let suffix = escape(&characters[index..end]) + get_ellipsis(end < characters.len());
    format!("{prefix}{suffix}\n{}^", " ".repeat(prefix.width()))
}
