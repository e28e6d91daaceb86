//! Translates Java's and PostgreSQL's regular expressions to those of `fancy-regex`.

use std::iter::Peekable;
use std::ops::Range;
use std::str::Chars;

use datafusion::common::{Result, exec_err};

use crate::Dialect;

/// What a `$` of Java becomes. It also matches before a final line terminator.
#[derive(Clone, Copy)]
pub(super) enum EndAnchor {
    /// The input is known not to end in a line terminator.
    Plain,
    LookAhead,
    /// At the end of the pattern, the terminator is consumed. That suffices to test for a match.
    Consuming,
}

struct Translator<'a> {
    characters: Peekable<Chars<'a>>,
    output: String,
    is_java: bool,
    /// Whether `.` excludes line terminators, and whether `^` and `$` match at each line.
    is_line_sensitive: bool,
    is_multiline: bool,
    class_depth: usize,
    /// The whole pattern, then each group that is open.
    open_groups: Vec<OpenGroup>,
    /// The number of the next capturing group.
    next_group_number: usize,
}

struct OpenGroup {
    is_look_around: bool,
    /// The numbers of the capturing groups in its earlier alternatives.
    unreachable_groups: Range<usize>,
}

/// Translates `pattern`. `flags` are PostgreSQL's, without `g`.
pub(super) fn translate_pattern(
    pattern: &str,
    flags: &str,
    dialect: Dialect,
    end_anchor: EndAnchor,
) -> Result<String> {
    let is_java = dialect == Dialect::Databricks;
    let inline = pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
    let inline = inline.filter(|(letters, _)| {
        !letters.is_empty() && letters.bytes().all(|letter| letter.is_ascii_lowercase())
    });
    let (inline_flags, pattern) = inline.unwrap_or(("", pattern));
    let (mut is_line_sensitive, mut is_multiline, mut ignores_case, mut is_extended, mut is_literal) =
        (is_java, false, false, false, false);
    for flag in flags.chars().chain(inline_flags.chars()) {
        match flag {
            'i' | 'c' => ignores_case = flag == 'i',
            'x' | 't' => is_extended = flag == 'x',
            'm' if is_java => is_multiline = true,
            's' if is_java => is_line_sensitive = false,
            'u' if is_java => {}
            'm' | 'n' | 'p' | 'w' | 's' => {
                (is_line_sensitive, is_multiline) = ("mnp".contains(flag), "mnw".contains(flag))
            }
            'q' => is_literal = true,
            _ => return exec_err!("the regular expression flag {flag} is not supported"),
        }
    }
    let enabled = [(ignores_case, "(?i)"), (is_extended && !is_literal, "(?x)"), (is_multiline, "(?m)")];
    let output = enabled.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect::<String>();
    if is_literal {
        return Ok(output + &regex::escape(pattern));
    }
    let characters = pattern.chars().peekable();
    Translator {
        characters,
        output,
        is_java,
        is_line_sensitive,
        is_multiline,
        class_depth: 0,
        open_groups: vec![OpenGroup { is_look_around: false, unreachable_groups: 1..1 }],
        next_group_number: 1,
    }
    .translate_all(end_anchor)
}

impl Translator<'_> {
    fn starts_with(&self, prefix: &str) -> bool {
        self.characters.clone().take(prefix.len()).eq(prefix.chars())
    }

    fn translate_all(mut self, end_anchor: EndAnchor) -> Result<String> {
        while let Some(character) = self.characters.next() {
            let is_in_class = self.class_depth > 0;
            match character {
                '\\' => self.translate_escape()?,
                '[' if is_in_class && !self.is_java => self.translate_nested_bracket(),
                '[' => {
                    self.class_depth += 1;
                    self.output.push('[');
                    self.output.extend(self.characters.next_if_eq(&'^'));
                    if self.output.ends_with('^') && self.is_line_sensitive && !self.is_java {
                        self.output += r"\n";
                    }
                    self.output.extend(
                        self.characters
                            .next_if(|first| "]-".contains(*first))
                            .map(|first| format!("\\{first}")),
                    );
                }
                ']' if is_in_class => {
                    self.class_depth -= 1;
                    self.output.push(']');
                }
                '~' | '&' if is_in_class && (character == '~' || !self.is_java) => {
                    self.output.extend(['\\', character])
                }
                _ if is_in_class => self.output.push(character),
                '.' if !self.is_line_sensitive => self.output += "(?s:.)",
                '.' if self.is_java && !self.output.contains("(?s") => {
                    self.output += r"[^\n\r\x{85}\x{2028}\x{2029}]"
                }
                '$' if self.is_java && !self.is_multiline && !self.output.contains("(?m") => {
                    self.output += match end_anchor {
                        EndAnchor::Plain => "$",
                        EndAnchor::Consuming if self.characters.peek().is_none() => r"(?:\r\n|[\n\r])?$",
                        _ => r"(?=(?:\r\n|[\n\r])?$)",
                    };
                }
                '{' => {
                    self.check_repetition()?;
                    self.output.push('{');
                }
                '(' | ')' | '|' => {
                    self.track_groups(character);
                    self.output.push(character);
                }
                _ => self.output.push(character),
            }
        }
        Ok(self.output)
    }

    fn track_groups(&mut self, character: char) {
        if character == '(' {
            let is_look_around = ["?=", "?!", "?<=", "?<!"].iter().any(|prefix| self.starts_with(prefix));
            self.next_group_number += usize::from(!self.starts_with("?"));
            let unreachable_groups = self.next_group_number..self.next_group_number;
            self.open_groups.push(OpenGroup { is_look_around, unreachable_groups });
        } else if character == ')' {
            self.open_groups.pop();
        } else if let Some(group) = self.open_groups.last_mut() {
            group.unreachable_groups.end = self.next_group_number;
        }
    }

    /// Checks the bounds after a `{`. In PostgreSQL, `{1,1}` after a group overrides its greediness.
    fn check_repetition(&self) -> Result<()> {
        let bounds: String = self
            .characters
            .clone()
            .take_while(|character| character.is_ascii_digit() || *character == ',')
            .collect();
        match bounds.split_once(',').map(|(min, max)| (min.parse::<u32>(), max.parse::<u32>())) {
            Some((Ok(min), Ok(max))) if min > max => {
                exec_err!("the repetition {{{bounds}}} has its bounds reversed")
            }
            Some((Ok(1), Ok(1))) if !self.is_java && self.output.ends_with(')') => {
                exec_err!("setting the greediness of a group with {{1,1}} is not supported")
            }
            _ => Ok(()),
        }
    }

    /// In a PostgreSQL class, `[` is literal unless it starts a name such as `[:alpha:]`.
    fn translate_nested_bracket(&mut self) {
        if self.characters.next_if_eq(&':').is_none() {
            return self.output += r"\[";
        }
        let name: String = self.characters.by_ref().take_while(|character| *character != ']').collect();
        self.output += &match name.as_str() {
            "alpha:" => r"\p{Alphabetic}".to_owned(),
            "alnum:" => r"\p{Alphabetic}0-9".to_owned(),
            "upper:" => r"\p{Uppercase}".to_owned(),
            "lower:" => r"\p{Lowercase}".to_owned(),
            _ => format!("[:{name}]"),
        };
    }

    fn translate_escape(&mut self) -> Result<()> {
        let Some(letter) = self.characters.next() else {
            return exec_err!("the regular expression ends in a backslash");
        };
        let replacement = match (letter, self.is_java) {
            ('d', _) => "[0-9]".to_owned(),
            ('D', _) => "[^0-9]".to_owned(),
            ('w', true) => "[0-9A-Za-z_]".to_owned(),
            ('W', true) => "[^0-9A-Za-z_]".to_owned(),
            ('s', true) => r"[\x20\t-\r]".to_owned(),
            ('S', true) => r"[^\x20\t-\r]".to_owned(),
            ('h', true) => r"[\t\p{Zs}]".to_owned(),
            ('Q', true) => {
                let mut text = String::new();
                while !self.starts_with(r"\E")
                    && let Some(character) = self.characters.next()
                {
                    text.push(character);
                }
                self.characters.nth(1);
                regex::escape(&text)
            }
            ('p' | 'P', true) if self.starts_with("{") => {
                let name: String =
                    self.characters.by_ref().skip(1).take_while(|character| *character != '}').collect();
                // Java's POSIX classes are ASCII.
                match [
                    "Alpha", "Alnum", "Digit", "Lower", "Upper", "Punct", "Space", "Blank", "XDigit",
                    "Print", "Graph", "Cntrl",
                ]
                .contains(&name.as_str())
                {
                    true => format!("[[:{}{}:]]", if letter == 'P' { "^" } else { "" }, name.to_lowercase()),
                    false => format!("\\{letter}{{{}}}", name.trim_start_matches("Is")),
                }
            }
            ('x', false) => {
                let digits: String =
                    std::iter::from_fn(|| self.characters.next_if(char::is_ascii_hexdigit)).collect();
                format!("\\x{{{digits}}}")
            }
            ('m', false) => r"\b{start}".to_owned(),
            ('M', false) => r"\b{end}".to_owned(),
            ('y', false) => r"\b".to_owned(),
            ('Y', false) => r"\B".to_owned(),
            ('Z', false) => r"\z".to_owned(),
            ('b', false) => r"\x08".to_owned(),
            ('B', false) => r"\\".to_owned(),
            ('1'..='9', false) if self.open_groups.iter().any(|group| group.is_look_around) => {
                return exec_err!("a look-around cannot contain a back-reference");
            }
            // Such a reference never matches, and in PostgreSQL it can make the other alternatives fail too.
            ('1'..='9', false)
                if let number = letter as usize - '0' as usize
                    && self.open_groups.iter().any(|group| group.unreachable_groups.contains(&number)) =>
            {
                return exec_err!("the back-reference \\{number} refers to a group in another alternative");
            }
            _ if letter.is_ascii_alphanumeric() || letter == ' ' => format!("\\{letter}"),
            _ => regex::escape(&letter.to_string()),
        };
        self.output += &replacement;
        Ok(())
    }
}

/// Translates a `SIMILAR TO` pattern to a PostgreSQL regular expression. The part between two
/// `escape` and `"` pairs becomes the first group.
pub(super) fn translate_similar_pattern(pattern: &str, escape: &str) -> Result<String> {
    if escape.chars().count() > 1 {
        return exec_err!("ESCAPE takes a single character, not '{escape}'");
    }
    let (mut regex, mut is_in_class, mut marker_count) = ("^(?:".to_owned(), false, 0);
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if escape.starts_with(character) {
            match characters.next() {
                Some('"') if !is_in_class => {
                    let Some(separator) = [")(", ")(?:"].get(marker_count) else {
                        return exec_err!("the pattern {pattern} has more than two escaped double quotes");
                    };
                    (regex, marker_count) = (regex + separator, marker_count + 1);
                }
                escaped => regex.extend(escaped.into_iter().flat_map(|escaped| ['\\', escaped])),
            }
            continue;
        }
        is_in_class = (is_in_class || character == '[') && character != ']';
        // The part before the first marker matches as little as possible.
        let laziness = if marker_count == 0 && pattern.contains(&format!("{escape}\"")) { "?" } else { "" };
        match character {
            '\\' => regex += r"\\",
            _ if is_in_class => regex.push(character),
            '%' => regex.extend([".*", laziness]),
            '*' | '+' => regex.extend([character].into_iter().chain(laziness.chars())),
            '_' => regex.push('.'),
            '(' => regex += "(?:",
            '.' | '^' | '$' => regex.extend(['\\', character]),
            _ => regex.push(character),
        }
    }
    Ok(regex + ")$")
}
