//! Parses intervals: with units (`1 day 2 hours ago`), in SQL's form (`1 02:03`) and in ISO 8601's (`PT15M`).

use arrow::datatypes::IntervalMonthDayNano;

use super::interval::from_fields;
use crate::Dialect;

/// Numbers are fixed-point with this denominator, which keeps every microsecond of a fractional day.
const ONE: i128 = 1_000_000_000_000_000;
const MICROS_PER_DAY: i128 = 86_400_000_000;

/// The units of an interval, longest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum IntervalUnit {
    Millennium,
    Century,
    Decade,
    Year,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
}

use IntervalUnit::*;

impl IntervalUnit {
    pub fn parse(word: &str) -> Option<Self> {
        Some(match word.to_ascii_lowercase().as_str() {
            "millennium" | "millenniums" | "millennia" | "mil" | "mils" => Millennium,
            "century" | "centuries" | "cent" | "c" => Century,
            "decade" | "decades" | "dec" | "decs" => Decade,
            "year" | "years" | "yr" | "yrs" | "y" => Year,
            "month" | "months" | "mon" | "mons" => Month,
            "week" | "weeks" | "w" => Week,
            "day" | "days" | "d" => Day,
            "hour" | "hours" | "hr" | "hrs" | "h" => Hour,
            "minute" | "minutes" | "min" | "mins" | "m" => Minute,
            "second" | "seconds" | "sec" | "secs" | "s" => Second,
            "millisecond" | "milliseconds" | "msecond" | "mseconds" | "msec" | "msecs" | "ms" => Millisecond,
            "microsecond" | "microseconds" | "usecond" | "useconds" | "usec" | "usecs" | "us" => Microsecond,
            _ => return None,
        })
    }

    /// Returns the unit's length as months, days and microseconds, of which one is not zero.
    pub fn get_length(self) -> (i64, i64, i64) {
        match self {
            Millennium => (12_000, 0, 0),
            Century => (1200, 0, 0),
            Decade => (120, 0, 0),
            Year => (12, 0, 0),
            Month => (1, 0, 0),
            Week => (0, 7, 0),
            Day => (0, 1, 0),
            Hour => (0, 0, 3_600_000_000),
            Minute => (0, 0, 60_000_000),
            Second => (0, 0, 1_000_000),
            Millisecond => (0, 0, 1000),
            Microsecond => (0, 0, 1),
        }
    }
}

/// The fields of an interval type, as in `INTERVAL DAY TO MINUTE`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IntervalQualifier {
    pub first: IntervalUnit,
    pub last: IntervalUnit,
}

pub(crate) fn is_interval_unit(word: &str) -> bool {
    IntervalUnit::parse(word).is_some()
}

struct IntervalSum {
    dialect: Dialect,
    months: i128,
    days: i128,
    micros: i128,
    /// A bit for each unit that was added. PostgreSQL rejects a repeated unit.
    used_units: u16,
}

impl IntervalSum {
    /// Adds `count / ONE` of `unit`. Fractions of a year become months; others become shorter units.
    fn add_units(&mut self, count: i128, unit: IntervalUnit) -> Option<()> {
        let (months, days, micros) = unit.get_length();
        let months = count.checked_mul(months.into())?;
        let month_fraction = if unit == Month { months % ONE } else { 0 };
        let days = count.checked_mul(days.into())?.checked_add(month_fraction * 30)?;
        let micros = count.checked_mul(micros.into())?.checked_add(days % ONE * MICROS_PER_DAY)?;
        let round = |value: i128| value / ONE + (value % ONE) * 2 / ONE;
        self.months += if unit == Month { months / ONE } else { round(months) };
        self.days += days / ONE;
        self.micros += if self.dialect == Dialect::Databricks { micros / ONE } else { round(micros) };
        Some(())
    }

    fn claim_units(&mut self, units: &[IntervalUnit]) -> Option<()> {
        let mask = units.iter().fold(0, |mask, unit| mask | 1 << *unit as u16);
        let is_repeated = self.used_units & mask != 0 && self.dialect == Dialect::Postgres;
        self.used_units |= mask;
        (!is_repeated).then_some(())
    }

    fn add_fields<'a>(
        &mut self,
        fields: impl Iterator<Item = &'a str>,
        units: &[IntervalUnit],
        sign: i128,
    ) -> Option<()> {
        for (index, field) in fields.enumerate() {
            self.add_units(sign * parse_number(field)?, *units.get(index)?)?;
        }
        Some(())
    }

    /// Adds `h:m`, `h:m:s` or `m:s`. A fraction or `is_minute_to_second` selects the last.
    fn add_time(&mut self, text: &str, sign: i128, is_minute_to_second: bool) -> Option<()> {
        let fields: Vec<&str> = text.split(':').collect();
        let starts_with_minutes = fields.len() == 2 && (is_minute_to_second || text.contains('.'));
        let is_in_range = fields[1..]
            .iter()
            .all(|field| parse_number(field).is_some_and(|count| (0..60 * ONE).contains(&count)));
        if !is_in_range || fields[..fields.len() - 1].iter().any(|field| field.contains('.')) {
            return None;
        }
        self.claim_units(&[Hour, Minute, Second, Millisecond, Microsecond])?;
        self.add_fields(fields.into_iter(), &[Hour, Minute, Second][starts_with_minutes.into()..], sign)
    }

    /// Adds the text after the `P` of ISO 8601: `1Y2M3DT4H5M6S` or `0001-02-03T04:05:06`.
    fn add_iso(&mut self, text: &str) -> Option<()> {
        let (date, time) = text.split_once('t').unwrap_or((text, ""));
        for (mut rest, is_time) in [(date, false), (time, true)] {
            let (units, separator, basic_width) =
                if is_time { ([Hour, Minute, Second], ':', 6) } else { ([Year, Month, Day], '-', 8) };
            if rest.len() == basic_width && rest.bytes().all(|byte| byte.is_ascii_digit()) {
                let (first, others) = rest.split_at(basic_width - 4);
                self.add_fields([first, &others[..2], &others[2..]].into_iter(), &units, 1)?;
            } else if !rest.is_empty() && !rest.contains(char::is_alphabetic) {
                self.add_fields(rest.split(separator), &units, 1)?;
            } else {
                while !rest.is_empty() {
                    let (count, tail) =
                        rest.split_at(rest.find(|letter: char| letter.is_ascii_alphabetic())?);
                    let unit = match &tail[..1] {
                        "m" if !is_time => Month,
                        letter => IntervalUnit::parse(letter)
                            .filter(|unit| *unit >= Year && (*unit >= Hour) == is_time)?,
                    };
                    self.add_units(parse_number(count)?, unit)?;
                    rest = &tail[1..];
                }
            }
        }
        (!text.is_empty()).then_some(())
    }

    fn add_terms(&mut self, terms: &[Term], qualifier: Option<IntervalQualifier>) -> Option<()> {
        // The terms are read backwards, because a number without a unit is in days before a time of day.
        let mut implied_unit = qualifier.map_or(Second, |qualifier| qualifier.last);
        for term in terms.iter().rev() {
            // In Spark's `-1 02:03:04`, the sign applies to the time as well.
            let inherits_sign = self.dialect == Dialect::Databricks && term.unit.is_none();
            let sign = term.sign.or(terms[0].sign.filter(|_| inherits_sign)).unwrap_or(1);
            if term.number.contains(':') && term.unit.is_none() {
                let is_minute_to_second =
                    qualifier.is_some_and(|fields| (fields.first, fields.last) == (Minute, Second));
                self.add_time(term.number, sign, is_minute_to_second)?;
                implied_unit = Day;
            } else if let Some((years, months)) = term.number.split_once('-') {
                parse_number(months).filter(|count| (0..12 * ONE).contains(count) && term.unit.is_none())?;
                self.claim_units(&[Month])?;
                self.add_fields([years, months].into_iter(), &[Year, Month], sign)?;
            } else {
                let (count, unit) = (parse_number(term.number)?, term.unit.unwrap_or(implied_unit));
                let has_subseconds = unit == Second && count % ONE != 0;
                self.claim_units(&[unit, Millisecond, Microsecond][..if has_subseconds { 3 } else { 1 }])?;
                self.add_units(sign * count, unit)?;
                implied_unit = if unit == Hour { Day } else { unit };
            }
        }
        (!terms.is_empty()).then_some(())
    }
}

/// A number, a time of day or `years-months`.
struct Term<'a> {
    sign: Option<i128>,
    number: &'a str,
    unit: Option<IntervalUnit>,
}

fn split_terms(mut rest: &str) -> Option<Vec<Term<'_>>> {
    let mut terms = Vec::new();
    while !rest.is_empty() {
        let sign = rest.starts_with(['+', '-']).then(|| if rest.starts_with('-') { -1 } else { 1 });
        rest = rest[sign.is_some().into()..].trim_start();
        let (number, tail) = split_while(rest, |c| c.is_ascii_digit() || ".:-".contains(c));
        let (word, tail) = split_while(tail.trim_start(), char::is_alphabetic);
        if number.is_empty() || number.starts_with('-') {
            return None;
        }
        let unit = if word.is_empty() { None } else { Some(IntervalUnit::parse(word)?) };
        terms.push(Term { sign, number, unit });
        rest = tail.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
    }
    Some(terms)
}

/// Splits `text` after the longest prefix whose characters satisfy `predicate`.
pub(crate) fn split_while(text: &str, predicate: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !predicate(character)).unwrap_or(text.len()))
}

/// Parses a decimal number, and returns it multiplied by `ONE`.
fn parse_number(text: &str) -> Option<i128> {
    let (integer, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !text.contains(|c: char| c.is_ascii_digit()) || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    format!("{integer}{fraction:0<15.15}").parse().ok().filter(|count: &i128| count.unsigned_abs() < 1 << 115)
}

/// Parses `text`. A number without a unit is in the last field of `qualifier`, or else in seconds.
pub(crate) fn parse_interval(
    text: &str,
    qualifier: Option<IntervalQualifier>,
    dialect: Dialect,
) -> Option<IntervalMonthDayNano> {
    let text = text.trim().to_ascii_lowercase();
    let prefix = if dialect == Dialect::Databricks { "interval" } else { "@" };
    let text = text.strip_prefix(prefix).unwrap_or(&text).trim_start();
    let (text, sign) = text.strip_suffix("ago").map_or((text, 1), |text| (text, -1));
    let mut sum = IntervalSum { dialect, months: 0, days: 0, micros: 0, used_units: 0 };
    match text.strip_prefix('p') {
        Some(iso) => sum.add_iso(iso)?,
        None => sum.add_terms(&split_terms(text)?, qualifier)?,
    }
    let (months, days) = ((sign * sum.months).try_into().ok()?, (sign * sum.days).try_into().ok()?);
    from_fields(months, days, sum.micros.checked_mul(sign * 1000)?, dialect)
}
