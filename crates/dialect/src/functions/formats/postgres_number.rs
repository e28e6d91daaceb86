//! PostgreSQL's number patterns, as in the C locale.

use datafusion::common::{Result, plan_err};

use super::local_time::{consume_postgres_literal, get_ordinal_suffix};

const KEYWORDS: [&str; 18] =
    ["EEEE", "FM", "MI", "PL", "PR", "RN", "SG", "SP", "TH", "9", "0", ".", ",", "D", "G", "L", "S", "V"];

#[derive(PartialEq)]
enum Item {
    Literal(String),
    /// In upper case, with `.` for `D` and `,` for `G`. A lower-case `th` stays as it is.
    Keyword(&'static str),
}

pub(crate) struct PostgresNumberPattern {
    items: Vec<Item>,
    integer_digits: usize,
    fraction_digits: usize,
    /// The positions among the digits of the first and the last `0`.
    zero_range: Option<(usize, usize)>,
    /// Whether `S` puts the sign after the last digit.
    has_trailing_sign: bool,
}

impl PostgresNumberPattern {
    pub fn compile(pattern: &str) -> Result<Self> {
        let (mut rest, mut items) = (pattern, Vec::new());
        while !rest.is_empty() {
            let is_at_start =
                |keyword: &&str| rest.starts_with(keyword) || rest.starts_with(&keyword.to_lowercase());
            let Some(keyword) = KEYWORDS.into_iter().find(is_at_start) else {
                items.push(Item::Literal(consume_postgres_literal(&mut rest)));
                continue;
            };
            items.push(Item::Keyword(match keyword {
                "RN" | "V" | "SP" => {
                    return plan_err!("the field {keyword} of the pattern {pattern} is not supported");
                }
                "D" => ".",
                "G" => ",",
                "TH" if rest.starts_with('t') => "th",
                _ => keyword,
            }));
            rest = &rest[keyword.len()..];
        }
        let find_keyword = |keyword| items.iter().position(|item| *item == Item::Keyword(keyword));
        let list_digits =
            |end: usize| items[..end].iter().filter(|item| matches!(item, Item::Keyword("9" | "0")));
        let digits: Vec<_> = list_digits(items.len()).map(|digit| *digit == Item::Keyword("0")).collect();
        let integer_digits = list_digits(find_keyword(".").unwrap_or(items.len())).count();
        let has_trailing_sign =
            find_keyword("S").is_some_and(|sign| list_digits(sign).count() >= integer_digits.max(1));
        let zero_range =
            digits.iter().position(|is_zero| *is_zero).zip(digits.iter().rposition(|is_zero| *is_zero));
        let count_keywords = |keywords: &[&'static str]| {
            items
                .iter()
                .filter(|item| keywords.iter().any(|keyword| **item == Item::Keyword(keyword)))
                .count()
        };
        let has_exclusive_sign = count_keywords(&["S", "PR"]) > 0;
        if count_keywords(&["."]) > 1
            || (has_exclusive_sign && count_keywords(&["S", "PR", "MI", "PL", "SG"]) > 1)
        {
            return plan_err!("the pattern {pattern} has several decimal points or conflicting signs");
        }
        Ok(Self {
            integer_digits,
            fraction_digits: digits.len() - integer_digits,
            zero_range,
            has_trailing_sign,
            items,
        })
    }

    pub fn fraction_digits(&self) -> usize {
        self.fraction_digits
    }

    fn has_keyword(&self, keyword: &'static str) -> bool {
        self.items.contains(&Item::Keyword(keyword))
    }

    pub fn is_scientific(&self) -> bool {
        self.has_keyword("EEEE")
    }

    /// Formats `number` for a pattern with `EEEE`.
    pub fn format_scientific(&self, number: f64) -> String {
        let text = format!("{:.1$e}", number.abs(), self.fraction_digits.min(usize::from(u8::MAX)));
        match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
            Some((digits, Ok(exponent))) => {
                format!("{}{digits}e{exponent:+03}", if number < 0.0 { '-' } else { ' ' })
            }
            _ => format!(" {}.{}", "#".repeat(self.integer_digits), "#".repeat(self.fraction_digits + 4)),
        }
    }

    /// Formats `number`, which is in decimal notation with exactly [`Self::fraction_digits`].
    pub fn format_number(&self, number: &str) -> String {
        let is_fill_mode = self.has_keyword("FM");
        let blank = if is_fill_mode { "" } else { " " };
        let is_negative = number.starts_with('-') && !number.bytes().all(|byte| b"-0.".contains(&byte));
        let (integer, fraction) =
            number.trim_start_matches('-').split_once('.').unwrap_or((number.trim_start_matches('-'), ""));
        let is_overflow =
            integer.len() > self.integer_digits && !(integer == "0" && self.fraction_digits > 0);
        let digits = self.lay_out_digits(integer, fraction, is_overflow);
        let (minus, plus) = (if is_negative { "-" } else { blank }, if is_negative { blank } else { "+" });
        let sign = if is_negative { "-" } else { "+" };
        let (prefix, suffix) = match () {
            () if self.has_trailing_sign => ("", sign),
            () if self.has_keyword("S") => (sign, ""),
            () if self.has_keyword("PR") => {
                if is_negative {
                    ("<", ">")
                } else {
                    (blank, blank)
                }
            }
            () if self.has_keyword("MI") || self.has_keyword("SG") => ("", ""),
            () => (minus, ""),
        };
        let last_written =
            digits.iter().rposition(Option::is_some).unwrap_or(0).max(self.integer_digits.saturating_sub(1));
        let (mut output, mut position, mut has_digit, mut prefix) = (String::new(), 0, false, Some(prefix));
        for item in &self.items {
            match item {
                Item::Literal(text) => output += text,
                Item::Keyword("9" | "0") => {
                    match digits[position] {
                        Some(digit) => {
                            output.extend(prefix.take());
                            output.push(digit);
                            has_digit = true;
                        }
                        None => output += blank,
                    }
                    if position == last_written
                        && (position >= self.integer_digits || self.fraction_digits == 0)
                    {
                        output += suffix;
                    }
                    position += 1;
                }
                Item::Keyword(".") if self.fraction_digits > 0 => {
                    output.extend(
                        prefix
                            .take()
                            .into_iter()
                            .chain(["."])
                            .chain((last_written < self.integer_digits).then_some(suffix)),
                    );
                }
                Item::Keyword(",") => output += if has_digit { "," } else { blank },
                Item::Keyword("L") => output.push(' '),
                Item::Keyword("MI") => output += minus,
                Item::Keyword("PL") => output += plus,
                Item::Keyword("SG") => output += sign,
                Item::Keyword(case @ ("TH" | "th"))
                    if !is_negative && !is_overflow && self.fraction_digits == 0 =>
                {
                    let suffix = get_ordinal_suffix(integer);
                    output += &if *case == "TH" { suffix.to_uppercase() } else { suffix.to_owned() };
                }
                Item::Keyword(_) => {}
            }
        }
        output
    }

    /// Returns the character at each digit of the pattern, or `None` where it is blank.
    fn lay_out_digits(&self, integer: &str, fraction: &str, is_overflow: bool) -> Vec<Option<char>> {
        let digit_count = self.integer_digits + self.fraction_digits;
        if is_overflow {
            return vec![Some('#'); digit_count];
        }
        let (first_zero, zeros_end) =
            self.zero_range.map_or((digit_count, 0), |(first, last)| (first, last + 1));
        let fraction = match self.has_keyword("FM") {
            true => {
                &fraction[..fraction
                    .trim_end_matches('0')
                    .len()
                    .max(zeros_end.saturating_sub(self.integer_digits))
                    .min(fraction.len())]
            }
            false => fraction,
        };
        let integer =
            if integer == "0" && (!fraction.is_empty() || self.integer_digits == 0) { "" } else { integer };
        let padding =
            (0..self.integer_digits - integer.len()).map(|position| (position >= first_zero).then_some('0'));
        let digits = padding.chain(integer.chars().chain(fraction.chars()).map(Some));
        digits.chain(std::iter::repeat(None)).take(digit_count).collect()
    }

    /// Returns the number in `input` in decimal notation, or `None` if it has no digit.
    pub fn parse_number(&self, input: &str) -> Option<String> {
        let mut input = input.chars().peekable();
        let (mut number, mut sign) = (String::new(), None);
        let is_data = |character: &char| character.is_ascii_digit() || "+-.,".contains(*character);
        for item in &self.items {
            match item {
                Item::Keyword("9" | "0" | ".") => {
                    input.next_if_eq(&' ');
                    if number.len() <= usize::from(number.starts_with('.')) {
                        sign = sign.or_else(|| {
                            input.next_if(|character| {
                                "+-".contains(*character) || (*character == '<' && self.has_keyword("PR"))
                            })
                        });
                    }
                    let has_room = number
                        .split_once('.')
                        .is_none_or(|(_, fraction)| fraction.len() < self.fraction_digits);
                    match input.next() {
                        Some(digit @ '0'..='9') if has_room => number.push(digit),
                        Some('.') if self.has_keyword(".") && !number.contains('.') => number.push('.'),
                        Some(other @ ('+' | '-')) if self.has_keyword("MI") || self.has_keyword("PL") => {
                            sign = sign.or(Some(other))
                        }
                        _ => {}
                    }
                    if self.has_trailing_sign {
                        sign = sign.or_else(|| input.next_if(|character| "+-".contains(*character)));
                    }
                }
                Item::Keyword(",") => _ = input.next_if_eq(&','),
                Item::Keyword("MI" | "PL" | "SG") => {
                    sign = input
                        .next_if(|character| "+-".contains(*character) || !is_data(character))
                        .filter(is_data)
                        .or(sign);
                }
                Item::Keyword(keyword @ ("L" | "TH" | "th")) => {
                    keyword.chars().for_each(|_| _ = input.next_if(|character| !is_data(character)));
                }
                Item::Keyword(_) => {}
                Item::Literal(text) => text.chars().for_each(|_| _ = input.next()),
            }
        }
        let minus = if matches!(sign, Some('-' | '<')) { "-" } else { "" };
        number
            .contains(|character: char| character.is_ascii_digit())
            .then(|| format!("{minus}0{}", number.trim_end_matches('.')))
    }
}
