//! Parses the `.env` dialect of python-dotenv, which the Cognite Toolkit uses.
//!
//! Unlike in a shell, an unquoted value may contain spaces, quotes and backslashes, `$NAME` is literal, and
//! `${NAME}` is expanded inside single quotes too.

use std::collections::BTreeMap;
use std::ops::Range;

/// Returns the variables in file order, and the byte ranges of invalid entries.
/// In `${NAME}`, `environment` takes precedence over earlier variables of the file.
pub(super) fn parse_variables(
    text: &str,
    environment: &BTreeMap<String, String>,
) -> (Vec<(String, String)>, Vec<Range<usize>>) {
    let (mut variables, mut invalid_ranges) = (Vec::<(String, String)>::new(), Vec::new());
    let mut remaining = text.trim_start();
    while !remaining.is_empty() {
        let start = text.len() - remaining.len();
        let entry = if remaining.starts_with('#') { None } else { Some(parse_entry(&mut remaining)) };
        remaining = &remaining[get_first_line(remaining).len()..];
        match entry {
            Some(Some((name, value))) => {
                let value = expand_variables(&value, |name| {
                    let earlier = variables.iter().rfind(|(earlier_name, _)| earlier_name == name);
                    environment.get(name).or(earlier.map(|(_, value)| value)).cloned()
                });
                variables.push((name.to_owned(), value));
            }
            Some(None) => invalid_ranges.push(start..text.len() - remaining.len()),
            None => {}
        }
        remaining = remaining.trim_start();
    }
    (variables, invalid_ranges)
}

/// Parses `NAME=value`, and advances `remaining` to somewhere on the last line of the entry.
fn parse_entry<'a>(remaining: &mut &'a str) -> Option<(&'a str, String)> {
    let (name, _) = get_first_line(remaining).split_once('=')?;
    let after_equals = &remaining[name.len() + 1..];
    let name =
        name.strip_prefix("export").filter(|name| name.starts_with([' ', '\t'])).unwrap_or(name).trim();
    if name.contains(char::is_whitespace) {
        return None;
    }
    let value = after_equals.trim_start_matches([' ', '\t']);
    let Some(quote) = value.chars().next().filter(|first| matches!(first, '"' | '\'')) else {
        let line = get_first_line(after_equals);
        let comment_start = [" #", "\t#"].iter().filter_map(|marker| line.find(marker)).min();
        return Some((name, line[..comment_start.unwrap_or(line.len())].trim().to_owned()));
    };
    let (value, after_quote) = parse_quoted_value(&value[1..], quote)?;
    *remaining = after_quote;
    let trailing = get_first_line(after_quote).trim();
    (trailing.is_empty() || trailing.starts_with('#')).then_some((name, value))
}

/// Returns the unescaped text before the closing `quote`, and the text after it.
fn parse_quoted_value(text: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            character if character == quote => return Some((value, characters.as_str())),
            '\\' => match (quote, characters.next()?) {
                (_, escaped @ ('\\' | '\'')) | ('"', escaped @ '"') => value.push(escaped),
                ('"', 'n') => value.push('\n'),
                ('"', 'r') => value.push('\r'),
                ('"', 't') => value.push('\t'),
                (_, other) => value.extend(['\\', other]),
            },
            character => value.push(character),
        }
    }
}

/// Replaces `${NAME}` and `${NAME:-default}`. An unset variable without a default is empty.
fn expand_variables(mut text: &str, get_variable: impl Fn(&str) -> Option<String>) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${")
        && let Some((reference, rest)) = after.split_once('}')
    {
        let (name, default) = reference.split_once(":-").unwrap_or((reference, ""));
        expanded.push_str(before);
        expanded.push_str(get_variable(name).as_deref().unwrap_or(default));
        text = rest;
    }
    expanded + text
}

fn get_first_line(text: &str) -> &str {
    text.split_once('\n').map_or(text, |(line, _)| line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_parse_as_in_python_dotenv() {
        let environment = BTreeMap::from([("SET".to_owned(), "environment".to_owned())]);
        let cases = [
            ("A=two words  ", "two words"),
            ("export A = a#b # comment", "a#b"),
            ("A= # comment", ""),
            (r"A=C:\new it's", r"C:\new it's"),
            (r#"A="a\"b\n\q" # comment"#, "a\"b\n\\q"),
            (r"A='a\'b\n'", r"a'b\n"),
            ("A='two\nlines'\r\n", "two\nlines"),
            ("A=$SET ${SET} ${UNSET}. ${", "$SET environment . ${"),
            ("A=${UNSET:-a b}/${SET:-unused}", "a b/environment"),
            ("B=1\nB=2\nSET=file\nA='${B} ${SET}'", "2 environment"),
        ];
        for (text, expected) in cases {
            let (variables, invalid_ranges) = parse_variables(text, &environment);
            assert_eq!(variables.last().unwrap(), &("A".to_owned(), expected.to_owned()), "{text}");
            assert!(invalid_ranges.is_empty(), "{text}");
        }
    }

    #[test]
    fn parsing_resumes_after_an_invalid_entry() {
        let text = "[section]\nA='x' y\n# B=\"\nC=\"open\nD=1";
        let (variables, invalid_ranges) = parse_variables(text, &BTreeMap::new());
        assert_eq!(variables, [("D".to_owned(), "1".to_owned())]);
        let invalid: Vec<_> = invalid_ranges.into_iter().map(|range| &text[range]).collect();
        assert_eq!(invalid, ["[section]", "A='x' y", "C=\"open"]);
    }
}
