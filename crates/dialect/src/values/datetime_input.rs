//! Parses dates and times that have no explicit pattern.

use arrow::array::timezone::Tz;
use chrono::{Month, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Weekday};

use super::interval_input::split_while;
use super::time_zone::parse_dialect_zone;
use crate::Dialect;

/// The Julian day number of 1970-01-01.
pub(crate) const JULIAN_DAY_OF_EPOCH: i32 = 2_440_588;

/// Returns the local time in `text`, and its zone if it has one.
pub(super) fn parse_date_time(text: &str, dialect: Dialect) -> Option<(NaiveDateTime, Option<Tz>)> {
    let text = text.trim();
    match dialect {
        Dialect::Databricks => parse_iso_date_time(text, dialect),
        Dialect::Postgres if text == "epoch" => parse_iso_date_time("1970-01-01Z", dialect),
        Dialect::Postgres => parse_iso_date_time(text, dialect).or_else(|| parse_postgres_date_time(text)),
    }
}

/// `year[-month[-day]][( |T)hour[:minute[:second[.fraction]]]][zone]`
fn parse_iso_date_time(text: &str, dialect: Dialect) -> Option<(NaiveDateTime, Option<Tz>)> {
    let (date, rest) = split_while(text, |c| c.is_ascii_digit() || c == '-');
    let mut fields = date.split('-');
    let year = fields.next().filter(|year| year.len() == 4)?.parse().ok()?;
    let mut next = || fields.next().map_or(Some(1), |field| field.parse().ok());
    let date = NaiveDate::from_ymd_opt(year, next()?, next()?).filter(|_| fields.next().is_none())?;
    if rest.starts_with('.')
        || (dialect == Dialect::Postgres && text.matches('-').count() < 2 && !rest.is_empty())
    {
        return None;
    }
    let (time, zone) = split_while(rest.trim_start_matches([' ', 'T']), is_time_character);
    let time = if time.is_empty() { TimeDelta::zero() } else { parse_time_of_day(time, dialect)? };
    let zone = if zone.is_empty() { None } else { Some(parse_dialect_zone(zone.trim(), dialect).ok()?) };
    Some((date.and_time(NaiveTime::MIN) + time, zone))
}

fn is_time_character(character: char) -> bool {
    character.is_ascii_digit() || character == ':' || character == '.'
}

/// Returns the time since midnight. Spark truncates to microseconds; PostgreSQL rounds, and accepts
/// `hhmmss`, `24:00` and a leap second.
fn parse_time_of_day(text: &str, dialect: Dialect) -> Option<TimeDelta> {
    let is_postgres = dialect == Dialect::Postgres;
    let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
    let tenths_of_micros: i64 = format!("{fraction:0<7.7}").parse().ok()?;
    let fields: Vec<&str> = match clock.len() {
        4 | 6 if is_postgres && !clock.contains(':') => {
            (0..clock.len()).step_by(2).map(|start| &clock[start..start + 2]).collect()
        }
        _ => clock.split(':').collect(),
    };
    let field =
        |index: usize| fields.get(index).map_or(Some(0), |field| field.parse::<u8>().ok().map(i64::from));
    let (hour, minute, second) = (field(0)?, field(1)?, field(2)?);
    let time = TimeDelta::seconds(hour * 3600 + minute * 60 + second)
        + TimeDelta::microseconds((tenths_of_micros + if is_postgres { 5 } else { 0 }) / 10);
    let is_in_range =
        if is_postgres { second <= 60 && time <= TimeDelta::days(1) } else { second < 60 && hour < 24 };
    (is_in_range && minute < 60 && fields.len() <= 3 && (fraction.is_empty() || fields.len() == 3))
        .then_some(time)
}

/// Parses a time of day, and ignores a zone after it.
pub(super) fn parse_time(text: &str, dialect: Dialect) -> Option<i64> {
    let (time, suffix) = split_while(text.trim().trim_start_matches('T'), is_time_character);
    let mut time = parse_time_of_day(time, dialect).filter(|_| time.len() > 2)?;
    match suffix.trim() {
        "" => {}
        word if is_meridiem(word) => time = apply_meridiem(time, word)?,
        zone if dialect == Dialect::Postgres && parse_dialect_zone(zone, dialect).is_ok() => {}
        _ => return None,
    }
    time.num_microseconds().filter(|_| time < TimeDelta::days(1))
}

fn is_meridiem(word: &str) -> bool {
    word.eq_ignore_ascii_case("am") || word.eq_ignore_ascii_case("pm")
}

fn apply_meridiem(time: TimeDelta, word: &str) -> Option<TimeDelta> {
    let hour = Some(time.num_hours()).filter(|hour| *hour <= 12)?;
    Some(time + TimeDelta::hours(hour % 12 - hour + if word.eq_ignore_ascii_case("pm") { 12 } else { 0 }))
}

/// The parts of a date and time, in the order in which PostgreSQL input may have them.
#[derive(Default)]
struct DateTimeParts<'a> {
    date: Option<NaiveDate>,
    date_numbers: Vec<&'a str>,
    named_month: Option<u32>,
    time: Option<TimeDelta>,
    zone: Option<Tz>,
}

impl<'a> DateTimeParts<'a> {
    fn add_word(&mut self, word: &'a str) -> Option<()> {
        let has_date =
            self.date.is_some() || self.date_numbers.len() + usize::from(self.named_month.is_some()) >= 3;
        let (digits, suffix) = split_while(word, is_time_character);
        if !digits.is_empty() && (digits.contains(':') || has_date) {
            self.time.replace(parse_time_of_day(digits, Dialect::Postgres)?).is_none().then_some(())?;
            return if suffix.is_empty() { Some(()) } else { self.add_word(suffix) };
        }
        if let Some(day) = word.strip_prefix(['J', 'j']).and_then(|day| day.parse::<i32>().ok()) {
            self.date = Some(NaiveDate::from_epoch_days(day.checked_sub(JULIAN_DAY_OF_EPOCH)?)?);
            return Some(());
        }
        if let Some((date, time)) =
            word.split_once('T').filter(|(date, _)| date.ends_with(|c: char| c.is_ascii_digit()))
            && !time.contains('T')
        {
            return self.add_word(date).and_then(|()| self.add_word(time));
        }
        let fields: Vec<&str> = word.split(['-', '/', '.']).collect();
        let is_number = |field: &str| !field.is_empty() && field.bytes().all(|byte| byte.is_ascii_digit());
        match fields[..] {
            [number]
                if is_number(number) && matches!(number.len(), 6 | 8) && self.date_numbers.is_empty() =>
            {
                let (year, rest) = number.split_at(number.len() - 4);
                self.date = Some(NaiveDate::from_ymd_opt(
                    parse_year(year)?,
                    rest[..2].parse().ok()?,
                    rest[2..].parse().ok()?,
                )?);
            }
            [number] if is_number(number) => self.date_numbers.push(number),
            [year, day] if is_number(year) && is_number(day) && (year.len(), day.len()) == (4, 3) => {
                self.date = Some(NaiveDate::from_yo_opt(year.parse().ok()?, day.parse().ok()?)?);
            }
            [_, _, last] if is_number(last) && !has_date => {
                fields.iter().try_for_each(|field| self.add_word(field))?
            }
            _ if let Ok(month) = word.parse::<Month>() => {
                self.named_month.replace(month.number_from_month()).is_none().then_some(())?;
            }
            _ if is_meridiem(word) => self.time = Some(apply_meridiem(self.time?, word)?),
            _ if word.parse::<Weekday>().is_ok() || word.eq_ignore_ascii_case("ad") => {}
            _ => {
                self.zone.replace(parse_dialect_zone(word, Dialect::Postgres).ok()?).is_none().then_some(())?
            }
        }
        Some(())
    }

    /// A number of more than two digits in first position is the year. Otherwise the month precedes the day.
    fn resolve_date(&self) -> Option<NaiveDate> {
        let (year, month, day) = match (self.date, self.named_month, &self.date_numbers[..]) {
            (Some(date), None, []) => return Some(date),
            (None, Some(month), [year, day]) if year.len() > 2 => (year, month, day),
            (None, Some(month), [day, year]) => (year, month, day),
            (None, None, [year, month, day]) if year.len() > 2 => (year, month.parse().ok()?, day),
            (None, None, [month, day, year]) => (year, month.parse().ok()?, day),
            _ => return None,
        };
        NaiveDate::from_ymd_opt(parse_year(year)?, month, day.parse().ok()?)
    }
}

/// A year of one or two digits is from 1970 to 2069.
fn parse_year(digits: &str) -> Option<i32> {
    let year = digits.parse().ok()?;
    Some(if digits.len() > 2 { year } else { 1970 + (year + 30) % 100 })
}

/// Parses the forms of PostgreSQL's default `DateStyle`, such as `Jan 8 2025 4:05 PM` and `1/8/2025`.
fn parse_postgres_date_time(text: &str) -> Option<(NaiveDateTime, Option<Tz>)> {
    let mut parts = DateTimeParts::default();
    text.split([' ', '\t', ',']).filter(|word| !word.is_empty()).try_for_each(|word| parts.add_word(word))?;
    let midnight = parts.resolve_date()?.and_time(NaiveTime::MIN);
    Some((midnight.checked_add_signed(parts.time.unwrap_or_default())?, parts.zone))
}
