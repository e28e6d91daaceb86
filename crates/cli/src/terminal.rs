//! Terminal output. Names, values and messages are untrusted, so control characters are escaped.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{IsTerminal, Write};

use nu_ansi_term::Style;

/// Control characters, and those that reorder or break the text around them.
fn is_unsafe_character(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns `text` as one line, with control and bidirectional characters escaped.
pub fn escape_text(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe_character) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        match character {
            '\n' | '\r' | '\t' => escaped.extend(character.escape_default()),
            // JSON's notation, so that escaped JSON is still JSON.
            _ if is_unsafe_character(character) => {
                escaped.push_str(&format!("\\u{:04x}", u32::from(character)))
            }
            _ => escaped.push(character),
        }
    }
    escaped.into()
}

/// Like [`escape_text`], but preserves line breaks.
pub fn escape_lines(text: &str) -> String {
    text.split('\n').map(escape_text).collect::<Vec<_>>().join("\n")
}

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    let is_disabled = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    stream.is_terminal() && !is_disabled
}

/// Columns and rows.
pub fn get_size() -> Option<(usize, usize)> {
    terminal_size::terminal_size().map(|(width, height)| (width.0.into(), height.0.into()))
}

/// A line on standard error.
pub fn print_message(text: impl Display) {
    print_styled_message(Style::new(), text);
}

pub fn print_styled_message(style: Style, text: impl Display) {
    let mut stderr = std::io::stderr();
    let style = if has_colour(&stderr) { style } else { Style::new() };
    // If standard error is closed, the write error cannot be reported.
    let _ = stderr.write_all(format!("{}\n", style.paint(escape_lines(&text.to_string()))).as_bytes());
}

/// "1 request", "2 requests".
pub fn format_count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
