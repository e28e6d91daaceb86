//! Parses dates and timestamps as people and spreadsheets write them.

use chrono::{FixedOffset, NaiveDate, NaiveTime};
use itertools::Itertools;

use crate::options::DateOrder;

const NAMED_MONTH_FORMATS: [&str; 4] = ["%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
const TIME_FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ParsedDateTime {
    pub date: NaiveDate,
    pub time: Option<NaiveTime>,
    pub offset: Option<FixedOffset>,
}

/// How to read a date that begins with its day or its month.
#[derive(Clone, Copy)]
pub(crate) struct DateStyle {
    pub order: DateOrder,
    /// Whether the user chose `order`. Otherwise dots mean that the day is first, and a year has four digits.
    pub is_explicit: bool,
}

pub(crate) fn parse_datetime(text: &str, style: DateStyle) -> Option<ParsedDateTime> {
    let Some(colon_index) = text.find(':') else {
        return Some(ParsedDateTime { date: parse_date(text, style)?, time: None, offset: None });
    };
    let separator_index = text[..colon_index].rfind([' ', 'T'])?;
    let date = parse_date(text[..separator_index].trim_end_matches([' ', ',']), style)?;
    let time_text = &text[separator_index + 1..];
    let (time_text, zone) =
        time_text.split_at(time_text.find(['+', '-', 'Z', 'U']).unwrap_or(time_text.len()));
    let offset = match zone {
        "" => None,
        "Z" | "UTC" => Some(FixedOffset::east_opt(0)?),
        _ if zone.len() == "+01".len() => Some(format!("{zone}:00").parse().ok()?),
        _ if zone.len() <= "+01:00".len() => Some(zone.parse().ok()?),
        _ => return None,
    };
    let time_text = time_text.trim_end().replace(',', ".");
    let time = TIME_FORMATS.iter().find_map(|format| NaiveTime::parse_from_str(&time_text, format).ok())?;
    Some(ParsedDateTime { date, time: Some(time), offset })
}

fn parse_date(text: &str, style: DateStyle) -> Option<NaiveDate> {
    if text.contains(|character: char| character.is_ascii_alphabetic()) {
        let year = text.rsplit([' ', '-']).next().filter(|year| year.len() == 4);
        return year.and_then(|_| {
            NAMED_MONTH_FORMATS.iter().find_map(|format| NaiveDate::parse_from_str(text, format).ok())
        });
    }
    let separator =
        text.chars().find(|character| !character.is_ascii_digit()).filter(|found| "-/.".contains(*found))?;
    let (first, second, third) = text.split(separator).collect_tuple()?;
    let is_day_first = style.order == DateOrder::DayFirst || separator == '.' && !style.is_explicit;
    let (year, month, day) = match first.len() {
        4 => (first, second, third),
        _ if is_day_first => (third, second, first),
        _ => (third, first, second),
    };
    let parse_digits = |digits: &str, max_length| {
        digits.parse::<u32>().ok().filter(|_| digits.len() <= max_length && !digits.starts_with('+'))
    };
    let year = match (year.len(), parse_digits(year, 4)? as i32) {
        // A smaller number is more likely part of a code.
        (4, year @ 1000..) => year,
        (2, year @ ..70) if style.is_explicit => 2000 + year,
        (2, year) if style.is_explicit => 1900 + year,
        _ => return None,
    };
    NaiveDate::from_ymd_opt(year, parse_digits(month, 2)?, parse_digits(day, 2)?)
}
