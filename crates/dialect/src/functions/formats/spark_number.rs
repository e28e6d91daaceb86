//! Spark's number patterns: `[S|MI] [$] digits [. digits] [$] [S|MI|PR]`.

use datafusion::common::{Result, plan_err};

use crate::values::split_while;

pub(crate) struct SparkNumberPattern {
    /// `S`, `MI`, `PR` or nothing.
    sign: &'static str,
    is_sign_first: bool,
    /// Whether there is a `$` before the digits, and after them.
    currency: [bool; 2],
    /// `9`, `0` and `,`.
    integer: String,
    /// The number of digits after the decimal point, if there is one.
    fraction_digits: Option<usize>,
}

impl SparkNumberPattern {
    pub fn compile(pattern: &str) -> Result<Self> {
        let normalized = pattern.to_uppercase().replace('G', ",").replace('D', ".");
        let leading_sign = ["S", "MI"].into_iter().find(|sign| normalized.starts_with(sign));
        let trailing_sign = ["S", "MI", "PR"]
            .into_iter()
            .find(|sign| normalized.ends_with(sign))
            .filter(|_| leading_sign.is_none());
        let body = &normalized
            [leading_sign.map_or(0, str::len)..normalized.len() - trailing_sign.map_or(0, str::len)];
        let digits = body.strip_prefix('$').or_else(|| body.strip_suffix('$')).unwrap_or(body);
        let (integer, fraction) =
            digits.split_once('.').map_or((digits, None), |(integer, fraction)| (integer, Some(fraction)));
        let is_digits = |text: &str| text.bytes().all(|byte| b"09".contains(&byte));
        let has_valid_groups =
            integer.is_empty() || integer.split(',').all(|group| !group.is_empty() && is_digits(group));
        if !has_valid_groups
            || !fraction.is_none_or(is_digits)
            || !(1..=38).contains(&digits.matches(['0', '9']).count())
        {
            return plan_err!("the number pattern {pattern} is invalid: expected a form like S9,990.00");
        }
        Ok(Self {
            sign: leading_sign.or(trailing_sign).unwrap_or_default(),
            is_sign_first: leading_sign.is_some(),
            currency: [body.starts_with('$'), body.ends_with('$')],
            integer: integer.to_owned(),
            fraction_digits: fraction.map(str::len),
        })
    }

    /// Returns the precision and scale of the numbers that the pattern can show.
    pub fn get_precision_and_scale(&self) -> (u8, i8) {
        let scale = self.fraction_digits.unwrap_or(0);
        ((self.integer.replace(',', "").len() + scale) as u8, scale as i8)
    }

    /// Formats the decimal `number`. One with too many digits is shown as `#`.
    pub fn format_number(&self, number: &str) -> String {
        let (is_negative, unsigned) = (number.starts_with('-'), number.trim_start_matches('-'));
        let (integer, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (integer, fraction) = (integer.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let (width, scale) = (self.integer.replace(',', "").len(), self.fraction_digits.unwrap_or(0));
        let (integer, fraction) = match integer.len() > width || fraction.len() > scale {
            true => ("#".repeat(width), "#".repeat(scale)),
            false => (
                format!(
                    "{:>width$}",
                    if integer.is_empty() && scale > 0 && width > 0 { "0" } else { integer }
                ),
                format!("{fraction:0<scale$}"),
            ),
        };
        let (mut digits, mut text, mut is_zero_padded) = (integer.chars(), String::new(), false);
        for (index, symbol) in self.integer.char_indices() {
            if index == 0 || self.integer[..index].ends_with(',') {
                is_zero_padded = symbol == '0';
            }
            match symbol {
                ',' => text.push(if text.ends_with(|last: char| last.is_ascii_digit()) { ',' } else { ' ' }),
                _ => text.extend(
                    digits.next().map(|digit| if digit == ' ' && is_zero_padded { '0' } else { digit }),
                ),
            }
        }
        text += &self
            .fraction_digits
            .map(|scale| if scale == 0 { " ".to_owned() } else { format!(".{fraction}") })
            .unwrap_or_default();
        let [before, after] = self.currency.map(|is_present| if is_present { "$" } else { "" });
        let text = format!("{before}{text}{after}");
        let sign = if is_negative {
            "-"
        } else if self.sign == "S" {
            "+"
        } else {
            " "
        };
        // A leading sign is adjacent to the first character that is not blank.
        let (padding, text) = split_while(&text, |character| character == ' ');
        match self.sign {
            "" => format!("{padding}{text}"),
            "PR" if is_negative => format!("{padding}<{text}>"),
            "PR" => format!("{padding}{text}  "),
            _ if self.is_sign_first => format!("{padding}{sign}{text}"),
            _ => format!("{padding}{text}{sign}"),
        }
    }

    /// Returns the number in `input` in decimal notation, or `None` if it does not match the pattern.
    pub fn parse_number(&self, input: &str) -> Option<String> {
        let input: String = input.split_whitespace().collect();
        let strip_sign =
            |sign: char| if self.is_sign_first { input.strip_prefix(sign) } else { input.strip_suffix(sign) };
        let (negative, positive) = match self.sign {
            "" => (None, None),
            "PR" => (input.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')), None),
            sign => (strip_sign('-'), strip_sign('+').filter(|_| sign == "S")),
        };
        let mut digits = negative.or(positive).unwrap_or(&input);
        digits = if self.currency[0] { digits.strip_prefix('$')? } else { digits };
        digits = if self.currency[1] { digits.strip_suffix('$')? } else { digits };
        let (integer, fraction) =
            digits.split_once('.').filter(|_| self.fraction_digits.is_some()).unwrap_or((digits, ""));
        let (mut groups, is_digits) =
            (integer.rsplit(','), |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()));
        for expected in self.integer.rsplit(',') {
            let group = groups.next().unwrap_or_default();
            let is_exact = expected.starts_with('0') && expected.len() == self.integer.len();
            let has_valid_length =
                group.len() == expected.len() || (group.len() < expected.len() && !is_exact);
            (has_valid_length && is_digits(group)).then_some(())?;
        }
        let is_valid = groups.next().is_none()
            && is_digits(fraction)
            && fraction.len() <= self.fraction_digits.unwrap_or(0);
        let minus = if negative.is_some() { "-" } else { "" };
        (is_valid && digits.contains(|c: char| c.is_ascii_digit()))
            .then(|| format!("{minus}0{}.{fraction}0", integer.replace(',', "")))
    }
}
