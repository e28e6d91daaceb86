//! PostgreSQL's datetime patterns, and formatting with them.

use arrow::datatypes::IntervalMonthDayNano;
use chrono::{Datelike, Timelike};
use datafusion::common::{Result, exec_err};

use super::local_time::{
    DAY_NAMES, LocalTime, MONTH_NAMES, abbreviate_name, consume_postgres_literal, get_ordinal_suffix,
    strip_prefix_ignore_case,
};
use crate::values::JULIAN_DAY_OF_EPOCH;

/// A keyword precedes the keywords that are its prefixes.
const KEYWORDS: &str = "\
    A.D. A.M. AD AM B.C. BC CC DAY DDD DD DY D FF1 FF2 FF3 FF4 FF5 FF6 FX HH24 HH12 HH IDDD ID IW IYYY \
    IYY IY I J MI MM MONTH MON MS OF P.M. PM Q RM SSSSS SSSS SS TZH TZM TZ US WW W Y,YYY YYYY YYY YY Y";
pub(super) const ROMAN_MONTHS: [&str; 12] =
    ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

pub(super) struct Field {
    pub keyword: &'static str,
    /// The keyword as the pattern has it, which gives a name its case.
    spelling: String,
    /// `FM`: no padding.
    pub is_fill_mode: bool,
    /// `TH` or `th`.
    pub ordinal_suffix: Option<String>,
}

pub(super) enum Item {
    Literal { character: char, is_quoted: bool },
    Field(Field),
}

pub(crate) struct PostgresPattern(pub(super) Vec<Item>);

fn consume_field(rest: &mut &str) -> Option<Field> {
    let after_prefix = ["FM", "fm", "TM", "tm"].into_iter().find_map(|prefix| rest.strip_prefix(prefix));
    let text = after_prefix.unwrap_or(rest);
    let (keyword, tail) = KEYWORDS.split(' ').find_map(|keyword| {
        let tail = strip_prefix_ignore_case(text, keyword)?;
        let spelling = &text[..keyword.len()];
        let is_name = ["DAY", "DY", "MONTH", "MON"].contains(&keyword);
        let is_lower_case = !spelling[is_name.into()..].contains(|c: char| c.is_ascii_uppercase());
        (spelling == keyword || is_lower_case).then_some((keyword, tail))
    })?;
    let suffix = ["TH", "th"].into_iter().find(|suffix| tail.starts_with(suffix));
    let is_fill_mode =
        after_prefix.is_some() && (rest.starts_with(['F', 'f']) || ["DAY", "MONTH"].contains(&keyword));
    let spelling = text[..keyword.len()].to_owned();
    *rest = &tail[suffix.map_or(0, str::len)..];
    Some(Field { keyword, spelling, is_fill_mode, ordinal_suffix: suffix.map(str::to_owned) })
}

/// Returns the number of digits to which the numeric field `keyword` is padded.
pub(super) fn get_field_width(keyword: &str) -> usize {
    match keyword {
        "D" | "ID" | "Q" | "W" | "J" | "SSSS" | "SSSSS" => 1,
        "HH24" | "HH12" | "TZH" | "TZM" => 2,
        "IDDD" | "MS" => 3,
        "US" => 6,
        _ => keyword.strip_prefix("FF").and_then(|digits| digits.parse().ok()).unwrap_or(keyword.len()),
    }
}

/// The fields that both a timestamp and an interval have.
struct CommonFields {
    year: i64,
    month: i64,
    day: i64,
    day_of_year: i64,
    micros: i64,
}

impl PostgresPattern {
    pub fn compile(mut rest: &str) -> Self {
        let mut items = Vec::new();
        while !rest.is_empty() {
            if let Some(field) = consume_field(&mut rest) {
                items.push(Item::Field(field));
            } else if let Some(tail) = rest.strip_prefix("FM").or_else(|| rest.strip_prefix("fm")) {
                rest = tail;
            } else {
                let is_quoted = rest.starts_with('"');
                items.extend(
                    consume_postgres_literal(&mut rest)
                        .chars()
                        .map(|character| Item::Literal { character, is_quoted }),
                );
            }
        }
        Self(items)
    }

    /// Returns the longest unit within which the output is constant, or `None` if it has seconds or a zone.
    pub fn find_finest_unit(&self) -> Option<&'static str> {
        const UNITS: [&str; 4] = ["minute", "hour", "day", "month"];
        let mut finest = UNITS.len() - 1;
        for item in &self.0 {
            let Item::Field(Field { keyword, .. }) = item else { continue };
            finest = finest.min(match *keyword {
                "MI" => 0,
                "HH" | "HH12" | "HH24" | "AM" | "PM" | "A.M." | "P.M." => 1,
                _ if keyword.starts_with(['D', 'I', 'J', 'W']) => 2,
                _ if keyword.starts_with(['Y', 'Q', 'R', 'C', 'A', 'B'])
                    || ["MM", "MON", "MONTH"].contains(keyword) =>
                {
                    3
                }
                _ => return None,
            });
        }
        Some(UNITS[finest])
    }

    pub fn format_time(&self, time: &LocalTime) -> Result<String> {
        let local = time.local;
        let micros =
            i64::from(local.num_seconds_from_midnight()) * 1_000_000 + i64::from(local.nanosecond() / 1000);
        let [month, day, day_of_year] = [local.month(), local.day(), local.ordinal()].map(i64::from);
        self.format_fields(
            &CommonFields { year: local.year().into(), month, day, day_of_year, micros },
            Some(time),
        )
    }

    pub fn format_interval(&self, interval: IntervalMonthDayNano) -> Result<String> {
        let (months, day) = (i64::from(interval.months), i64::from(interval.days));
        let micros = interval.nanoseconds / 1000;
        self.format_fields(
            &CommonFields {
                year: months / 12,
                month: months % 12,
                day,
                day_of_year: months * 30 + day,
                micros,
            },
            None,
        )
    }

    fn format_fields(&self, fields: &CommonFields, time: Option<&LocalTime>) -> Result<String> {
        let mut output = String::new();
        for item in &self.0 {
            match item {
                Item::Literal { character, .. } => output.push(*character),
                Item::Field(field) if let Some(number) = get_number(field.keyword, fields, time) => {
                    let is_padded = !field.is_fill_mode
                        || ["MS", "US"].contains(&field.keyword)
                        || field.keyword.starts_with('F');
                    let width =
                        if is_padded { get_field_width(field.keyword) + usize::from(number < 0) } else { 0 };
                    let digits = match field.keyword {
                        "Y,YYY" => format!("{},{:03}", number / 1000, number % 1000),
                        _ => format!("{number:0width$}"),
                    };
                    output += &digits;
                    output.extend(
                        field
                            .ordinal_suffix
                            .as_ref()
                            .map(|case| apply_case(get_ordinal_suffix(&digits), case)),
                    );
                }
                Item::Field(field) if let Some((name, width)) = get_name(field.keyword, fields, time) => {
                    output += &format!(
                        "{:1$}",
                        apply_case(&name, &field.spelling),
                        if field.is_fill_mode { 0 } else { width }
                    );
                }
                Item::Field(field) => {
                    return exec_err!("the pattern field {} does not apply to an interval", field.keyword);
                }
            }
        }
        Ok(output)
    }
}

/// Gives `name` the case of `spelling`: upper, lower, or else its own.
fn apply_case(name: &str, spelling: &str) -> String {
    match (spelling.contains(char::is_uppercase), spelling.contains(char::is_lowercase)) {
        (true, false) => name.to_uppercase(),
        (false, true) => name.to_lowercase(),
        _ => name.to_owned(),
    }
}

fn get_number(keyword: &str, fields: &CommonFields, time: Option<&LocalTime>) -> Option<i64> {
    let seconds = fields.micros / 1_000_000;
    let date = time.map(|time| time.local);
    Some(match keyword {
        "HH24" => seconds / 3600,
        "HH" | "HH12" => Some(seconds / 3600 % 12).filter(|hour| *hour != 0).unwrap_or(12),
        "MI" => seconds / 60 % 60,
        "SS" => seconds % 60,
        "SSSS" | "SSSSS" => seconds,
        "YYYY" | "Y,YYY" => fields.year,
        "YYY" | "YY" | "Y" => fields.year % 10i64.pow(keyword.len() as u32),
        "CC" if time.is_some() => (fields.year + 99) / 100,
        "MM" => fields.month,
        "Q" if fields.month > 0 => (fields.month + 2) / 3,
        "DD" => fields.day,
        "DDD" => fields.day_of_year,
        "W" => (fields.day - 1) / 7 + 1,
        "WW" => (fields.day_of_year - 1) / 7 + 1,
        "D" => date?.weekday().number_from_sunday().into(),
        "ID" => date?.weekday().number_from_monday().into(),
        "IW" => date?.iso_week().week().into(),
        "IDDD" => (date?.iso_week().week0() * 7 + date?.weekday().number_from_monday()).into(),
        "IYYY" | "IYY" | "IY" | "I" => i64::from(date?.iso_week().year()) % 10i64.pow(keyword.len() as u32),
        "J" => (date?.date().to_epoch_days() + JULIAN_DAY_OF_EPOCH).into(),
        "TZM" => (time?.offset_seconds.abs() / 60 % 60).into(),
        _ if ["MS", "US"].contains(&keyword) || keyword.starts_with("FF") => {
            fields.micros % 1_000_000 / 10i64.pow(6 - get_field_width(keyword) as u32)
        }
        _ => return None,
    })
}

/// Returns the text of a field that is not a plain number, and the width to which it is padded.
fn get_name(keyword: &str, fields: &CommonFields, time: Option<&LocalTime>) -> Option<(String, usize)> {
    let is_pm = fields.micros / 3_600_000_000 % 24 >= 12;
    let month_name = || time.map(|time| MONTH_NAMES[time.local.month0() as usize]);
    let day_name = || time.map(|time| DAY_NAMES[time.local.weekday().num_days_from_sunday() as usize]);
    let (name, width) = match keyword {
        "FX" => ("", 0),
        "AM" | "PM" => (if is_pm { "PM" } else { "AM" }, 0),
        "A.M." | "P.M." => (if is_pm { "P.M." } else { "A.M." }, 0),
        "AD" | "BC" => (time.map(|_| "AD")?, 0),
        "A.D." | "B.C." => (time.map(|_| "A.D.")?, 0),
        "MONTH" => (month_name()?, 9),
        "MON" => (abbreviate_name(month_name()?, Some(3)), 0),
        "DAY" => (day_name()?, 9),
        "DY" => (abbreviate_name(day_name()?, Some(3)), 0),
        // The months of a negative interval count back from December.
        "RM" => match fields.month {
            0 if fields.year == 0 => ("", 0),
            0 => (if fields.year > 0 { "XII" } else { "I" }, 4),
            month => (ROMAN_MONTHS[if month > 0 { month - 1 } else { 12 + month } as usize], 4),
        },
        "TZ" => return Some((time?.format_zone_abbreviation(), 0)),
        "TZH" | "OF" => {
            let (offset, minutes) = (time?.offset_seconds, get_number("TZM", fields, time)?);
            let suffix =
                if keyword == "OF" && minutes != 0 { format!(":{minutes:02}") } else { String::new() };
            return Some((
                format!("{}{:02}{suffix}", if offset < 0 { '-' } else { '+' }, offset.abs() / 3600),
                0,
            ));
        }
        _ => return None,
    };
    Some((name.to_owned(), width))
}
