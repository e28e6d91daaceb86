//! Parses numbers as people write them, with a decimal point or a decimal comma.

/// Separators between thousands that are never a decimal separator.
const GROUP_SEPARATORS: [char; 5] = ['\u{a0}', '\u{202f}', '\u{2019}', '\'', ' '];

pub(crate) const DECIMAL_SEPARATORS: [char; 2] = ['.', ','];

/// A parsed number. Its text, in Rust's notation, is in the buffer that [`parse_number`] was given.
#[derive(Clone, Copy)]
pub(crate) struct Number {
    pub is_integer: bool,
    /// Whether it is more likely an identifier, such as `007`, `+4712345678`, `12E3` or `192.168.100.200`.
    pub is_code: bool,
}

/// Returns whether `text` is a number with either decimal separator.
pub(crate) fn is_number(text: &str) -> bool {
    DECIMAL_SEPARATORS
        .into_iter()
        .any(|separator| parse_number(text, separator, &mut String::new()).is_some())
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Parses `text`, and replaces the content of `buffer` with it in Rust's notation.
pub(crate) fn parse_number(text: &str, decimal_separator: char, buffer: &mut String) -> Option<Number> {
    buffer.clear();
    let unsigned = text.strip_prefix(['+', '-', '\u{2212}']).unwrap_or(text);
    if text.starts_with(['-', '\u{2212}']) {
        buffer.push('-');
    }
    if ["nan", "inf", "infinity"].iter().any(|name| unsigned.eq_ignore_ascii_case(name)) {
        buffer.push_str(unsigned);
        return Some(Number { is_integer: false, is_code: false });
    }
    let split = |text, separators: &[char]| match str::split_once(text, separators) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    };
    let (mantissa, exponent) = split(unsigned, &['e', 'E']);
    let (whole, fraction) = split(mantissa, &[decimal_separator]);
    let is_valid_part = |digits: &str| !digits.is_empty() && is_digits(digits);
    let exponent_digits = exponent.map(|exponent| exponent.strip_prefix(['+', '-']).unwrap_or(exponent));
    if !fraction.map_or(!whole.is_empty(), is_valid_part) || !exponent_digits.is_none_or(is_valid_part) {
        return None;
    }
    let group_separator = whole.chars().find(|character| !character.is_ascii_digit());
    let group_count = match group_separator {
        None => {
            buffer.push_str(if whole.is_empty() { "0" } else { whole });
            1
        }
        Some(separator) => push_groups(whole, separator, buffer)?,
    };
    for (prefix, digits) in [('.', fraction), ('e', exponent)] {
        if let Some(digits) = digits {
            buffer.push(prefix);
            buffer.push_str(digits);
        }
    }
    let has_code_shape = text.starts_with('+') && exponent.is_none()
        || exponent.is_some_and(is_digits)
        || group_separator == Some(' ')
        || group_separator == Some('.') && group_count > 2;
    let is_code = whole.len() > 1 && whole.starts_with('0') || fraction.is_none() && has_code_shape;
    Some(Number { is_integer: fraction.is_none() && exponent.is_none(), is_code })
}

/// Appends the digits of `whole`, if `separator` groups them in thousands. Returns the number of groups.
fn push_groups(whole: &str, separator: char, buffer: &mut String) -> Option<usize> {
    if whole.starts_with('0')
        || !(DECIMAL_SEPARATORS.contains(&separator) || GROUP_SEPARATORS.contains(&separator))
    {
        return None;
    }
    let mut group_count = 0;
    for group in whole.split(separator) {
        let min_length = if group_count == 0 { 1 } else { 3 };
        if !(min_length..=3).contains(&group.len()) || !is_digits(group) {
            return None;
        }
        buffer.push_str(group);
        group_count += 1;
    }
    Some(group_count)
}
