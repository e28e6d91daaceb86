//! Parsing with PostgreSQL's datetime patterns, which is lenient about separators and white space.

use std::collections::BTreeMap;

use arrow::array::timezone::Tz;
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Weekday};

use super::local_time::{DAY_NAMES, MONTH_NAMES, abbreviate_name, consume_name};
use super::postgres_datetime::{Field, Item, PostgresPattern, ROMAN_MONTHS, get_field_width};
use crate::values::{JULIAN_DAY_OF_EPOCH, parse_zone, split_while};

const NAME_KEYWORDS: [&str; 13] =
    ["MONTH", "MON", "DAY", "DY", "RM", "AM", "PM", "A.M.", "P.M.", "AD", "BC", "A.D.", "B.C."];

struct Parser<'a> {
    input: &'a str,
    /// By the canonical keyword of each field.
    values: BTreeMap<&'static str, i64>,
    /// The white space skipped since the last field, less the separators of the pattern that matched nothing.
    extra_skip_count: i32,
    previous_separator: Option<char>,
    /// The digits of the year field, and whether the fields are those of the ISO week calendar.
    year_width: usize,
    is_iso: Option<bool>,
}

fn is_separator(character: char) -> bool {
    character.is_ascii_punctuation() || character.is_whitespace()
}

impl PostgresPattern {
    /// Returns `None` for invalid input, and for a year before 1, which is the default of the pattern's year.
    pub fn parse_time(&self, input: &str) -> Option<(NaiveDateTime, Option<Tz>)> {
        let mut parser = Parser {
            input,
            values: BTreeMap::new(),
            extra_skip_count: 0,
            previous_separator: None,
            year_width: 4,
            is_iso: None,
        };
        let mut is_fixed = false;
        for (index, item) in self.0.iter().enumerate() {
            is_fixed |= matches!(item, Item::Field(Field { keyword: "FX", .. }));
            if !is_fixed && (index == 0 || matches!(item, Item::Field(_))) {
                parser.skip_white_space();
            }
            let Some(next) = parser.input.chars().next() else { break };
            match *item {
                Item::Field(Field { keyword: "FX", .. }) => {}
                Item::Field(ref field) => {
                    parser.consume_field(field, self.0.get(index + 1))?;
                    (parser.extra_skip_count, parser.previous_separator) = (0, None);
                    if !is_fixed {
                        parser.skip_white_space();
                    }
                }
                Item::Literal { character, is_quoted: false } if is_separator(character) && !is_fixed => {
                    match is_separator(next) {
                        true => {
                            (parser.input, parser.previous_separator) =
                                (&parser.input[next.len_utf8()..], Some(next))
                        }
                        false => parser.extra_skip_count -= 1,
                    }
                }
                Item::Literal { .. } if parser.extra_skip_count > 0 && !is_fixed => {
                    parser.extra_skip_count -= 1
                }
                Item::Literal { .. } => parser.input = &parser.input[next.len_utf8()..],
            }
        }
        let local = parser.resolve_date()?.and_time(NaiveTime::MIN) + parser.resolve_time_of_day()?;
        Some((local, parser.resolve_zone()?))
    }
}

impl Parser<'_> {
    fn skip_white_space(&mut self) {
        let (spaces, rest) = split_while(self.input, char::is_whitespace);
        (self.input, self.extra_skip_count) =
            (rest, self.extra_skip_count.saturating_add(spaces.len() as i32));
    }

    fn set_value(&mut self, keyword: &'static str, value: i64) -> Option<()> {
        (*self.values.entry(keyword).or_insert(value) == value).then_some(())
    }

    /// Consumes an integer of `width` characters, or else of any length. Returns it with its length.
    fn consume_integer(&mut self, width: Option<usize>) -> Option<(i64, usize)> {
        let sign_length = usize::from(self.input.starts_with(['+', '-']));
        let length = width
            .unwrap_or(sign_length + split_while(&self.input[sign_length..], |c| c.is_ascii_digit()).0.len());
        let (digits, rest) = self.input.split_at_checked(length)?;
        self.input = rest;
        Some((digits.parse::<i32>().ok()?.into(), length))
    }

    fn consume_field(&mut self, field: &Field, next: Option<&Item>) -> Option<()> {
        let keyword = field.keyword;
        if keyword.starts_with(['I', 'Y', 'W', 'D']) || ["MM", "MON", "MONTH", "RM"].contains(&keyword) {
            let is_iso = keyword.starts_with('I');
            let is_neutral = ["DAY", "DY"].contains(&keyword);
            (is_neutral || *self.is_iso.get_or_insert(is_iso) == is_iso).then_some(())?;
        }
        let name_length = ["MON", "DY"].contains(&keyword).then_some(3);
        let input = &mut self.input;
        let (name, value) = match keyword {
            "MONTH" | "MON" => {
                ("MM", 1 + consume_name(input, MONTH_NAMES.map(|name| abbreviate_name(name, name_length)))?)
            }
            "DAY" | "DY" => {
                ("D", 1 + consume_name(input, DAY_NAMES.map(|name| abbreviate_name(name, name_length)))?)
            }
            "RM" => ("MM", 12 - consume_name(input, ROMAN_MONTHS.into_iter().rev())?),
            "AM" | "PM" => ("PM", consume_name(input, ["AM", "PM"])?),
            "A.M." | "P.M." => ("PM", consume_name(input, ["A.M.", "P.M."])?),
            "AD" | "BC" => ("BC", consume_name(input, ["AD", "BC"])?),
            "A.D." | "B.C." => ("BC", consume_name(input, ["A.D.", "B.C."])?),
            "TZ" | "OF" => return None,
            "Y,YYY" => {
                let (thousands, _) = self.consume_integer(None)?;
                self.input = self.input.strip_prefix(',')?;
                ("YYYY", thousands * 1000 + self.consume_integer(Some(3))?.0)
            }
            _ => self.consume_number(field, next)?,
        };
        if field.ordinal_suffix.is_some() {
            self.input = self.input.get(2..).unwrap_or_default();
        }
        self.set_value(name, value)
    }

    fn consume_number(&mut self, field: &Field, next: Option<&Item>) -> Option<(&'static str, i64)> {
        let keyword = field.keyword;
        if keyword == "TZH" {
            // A separator of the pattern may have consumed the sign.
            let is_negative = self.input.starts_with('-')
                || (self.extra_skip_count > 0
                    && self.previous_separator == Some('-')
                    && !self.input.starts_with('+'));
            self.input = self.input.strip_prefix(['+', '-']).unwrap_or(self.input);
            self.set_value("TZ", is_negative.into())?;
        }
        let precedes_digit = match next {
            Some(Item::Field(next)) => !NAME_KEYWORDS.contains(&next.keyword),
            Some(Item::Literal { character, .. }) => character.is_ascii_digit(),
            None => false,
        };
        let has_fixed_width = precedes_digit && !field.is_fill_mode && field.ordinal_suffix.is_none();
        let (value, length) = self.consume_integer(has_fixed_width.then(|| get_field_width(keyword)))?;
        let to_micros = |digits: usize| {
            value * 10i64.pow(digits.saturating_sub(length) as u32) * 10i64.pow(6 - digits as u32)
        };
        Some(match keyword {
            "HH" | "HH12" => ("HH12", value),
            "SSSSS" => ("SSSS", value),
            "ID" => ("D", value % 7 + 1),
            "MS" => ("US", to_micros(3)),
            "US" => ("US", to_micros(6)),
            _ if keyword.starts_with("FF") => {
                let step = 10i64.pow(6 - get_field_width(keyword) as u32);
                self.set_value("FF", step)?;
                ("US", to_micros(6))
            }
            "YYYY" | "IYYY" => ("YYYY", value),
            "YYY" | "YY" | "Y" | "IYY" | "IY" | "I" => {
                self.year_width = keyword.len();
                // A short year is the one nearest to 2020.
                let century = match value {
                    _ if length >= 4 => 0,
                    70..100 => 1900,
                    520..1000 => 1000,
                    _ => 2000,
                };
                ("YYYY", century + value)
            }
            _ => (keyword, value),
        })
    }

    fn resolve_date(&self) -> Option<NaiveDate> {
        let get = |keyword: &str| self.values.get(keyword).copied().filter(|value| *value != 0);
        if let Some(day) = get("J") {
            return NaiveDate::from_epoch_days((day as i32).checked_sub(JULIAN_DAY_OF_EPOCH)?);
        }
        let year = match (get("YYYY"), get("CC")) {
            (Some(year), Some(century)) if self.year_width <= 2 => {
                (century - 1) * 100 + (year + 99) % 100 + 1
            }
            (None, Some(century)) => (century - 1) * 100 + 1,
            (year, _) => year?,
        };
        let year =
            i32::try_from(if get("BC").is_some() { -year } else { year }).ok().filter(|year| *year > 0)?;
        if self.is_iso == Some(true) {
            let weekday_offset = get("D").map_or(0, |day| (day + 5) % 7);
            let offset =
                get("IW").map(|week| (week - 1) * 7 + weekday_offset).or(get("IDDD").map(|day| day - 1));
            if let Some(offset) = offset {
                return NaiveDate::from_isoywd_opt(year, 1, Weekday::Mon)?
                    .checked_add_signed(TimeDelta::try_days(offset)?);
            }
        }
        let first_day_of = |week: i64| (week - 1) * 7 + 1;
        let (month, day) = (get("MM").unwrap_or(1), get("W").map(first_day_of).or(get("DD")).unwrap_or(1));
        let (month, day) = match get("WW").map(first_day_of).or(get("DDD")) {
            Some(ordinal) if month <= 1 || day <= 1 => {
                let date = NaiveDate::from_yo_opt(year, ordinal.try_into().ok()?)?;
                (
                    if month > 1 { month } else { date.month().into() },
                    if day > 1 { day } else { date.day().into() },
                )
            }
            _ => (month, day),
        };
        NaiveDate::from_ymd_opt(year, month.try_into().ok()?, day.try_into().ok()?)
    }

    fn resolve_time_of_day(&self) -> Option<TimeDelta> {
        let get = |keyword: &str| self.values.get(keyword).copied();
        let seconds = get("SSSS").unwrap_or(0);
        let mut hour = get("HH12").or(get("HH24")).unwrap_or(seconds / 3600);
        if get("HH12").or(get("PM")).is_some() {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * get("PM").unwrap_or(0))?;
        }
        let (minute, second) = (get("MI").unwrap_or(seconds / 60 % 60), get("SS").unwrap_or(seconds % 60));
        let (micros, step) = (get("US").unwrap_or(0), get("FF").unwrap_or(1));
        let is_valid = [(hour, 24), (minute, 60), (second, 60), (micros, 1_000_000)]
            .iter()
            .all(|(value, end)| (0..*end).contains(value));
        is_valid.then(|| {
            TimeDelta::seconds(hour * 3600 + minute * 60 + second)
                + TimeDelta::microseconds((micros + step / 2) / step * step)
        })
    }

    fn resolve_zone(&self) -> Option<Option<Tz>> {
        let [is_negative, hours, minutes] =
            ["TZ", "TZH", "TZM"].map(|keyword| self.values.get(keyword).copied());
        if hours.or(minutes).is_none() {
            return Some(None);
        }
        let sign = if is_negative == Some(1) { '-' } else { '+' };
        parse_zone(&format!("{sign}{:02}:{:02}", hours.unwrap_or(0), minutes.unwrap_or(0))).ok().map(Some)
    }
}
