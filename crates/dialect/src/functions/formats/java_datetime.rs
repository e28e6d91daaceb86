//! Spark's datetime patterns, which are those of Java's `DateTimeFormatter`.

use std::collections::BTreeMap;

use arrow::array::timezone::Tz;
use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use datafusion::common::{Result, plan_err};

use super::local_time::{
    DAY_NAMES, LocalTime, MONTH_NAMES, abbreviate_name, consume_name, get_ordinal_suffix,
    strip_prefix_ignore_case,
};
use crate::Dialect;
use crate::values::{parse_dialect_zone, split_while};

const MAX_OPTIONAL_DEPTH: usize = 16;

enum Item {
    Literal(String),
    /// A pattern letter, and how often it is repeated.
    Field(char, usize),
    /// `[...]`, which parsing may skip.
    Optional(Vec<Item>),
}

pub(crate) struct JavaPattern(Vec<Item>);

fn is_supported_field(letter: char, count: usize) -> bool {
    match letter {
        'y' => count <= 6,
        'S' => count <= 9,
        'X' | 'x' | 'Z' => count <= 5,
        'G' | 'M' | 'L' | 'Q' | 'q' | 'E' => count <= 4,
        'D' | 'z' => count <= 3,
        'd' | 'H' | 'h' | 'k' | 'K' | 'm' | 's' => count <= 2,
        'a' | 'F' => count == 1,
        'V' => count == 2,
        'O' => count == 1 || count == 4,
        _ => false,
    }
}

fn parse_items(rest: &mut &str, depth: usize) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    while let Some(first) = rest.chars().next() {
        let (run, after_run) = split_while(rest, |character| character == first);
        *rest = &rest[first.len_utf8()..];
        items.push(match first {
            '[' if depth < MAX_OPTIONAL_DEPTH => Item::Optional(parse_items(rest, depth + 1)?),
            ']' if depth > 0 => break,
            '[' | ']' => return plan_err!("the pattern has unbalanced or too deeply nested brackets"),
            '\'' => {
                let mut segments = Vec::new();
                loop {
                    let Some((segment, tail)) = rest.split_once('\'') else {
                        return plan_err!("unterminated quote in the pattern");
                    };
                    segments.push(segment);
                    *rest = tail.strip_prefix('\'').unwrap_or(tail);
                    if rest.len() == tail.len() {
                        break;
                    }
                }
                Item::Literal(if segments == [""] { "'".to_owned() } else { segments.join("'") })
            }
            _ if is_supported_field(first, run.len()) => {
                *rest = after_run;
                Item::Field(first, run.len())
            }
            _ if first.is_ascii_alphabetic() => {
                return plan_err!(
                    "the pattern letters {run} are not supported: use yyyy for years, and enclose \
                     literal text in quotes"
                );
            }
            _ => Item::Literal(first.to_string()),
        });
    }
    Ok(items)
}

fn list_fields(items: &[Item]) -> Vec<char> {
    let list_item_fields = |item: &Item| match item {
        Item::Literal(_) => Vec::new(),
        Item::Field(letter, _) => vec![*letter],
        Item::Optional(items) => list_fields(items),
    };
    items.iter().flat_map(list_item_fields).collect()
}

impl JavaPattern {
    pub fn compile(mut pattern: &str) -> Result<Self> {
        parse_items(&mut pattern, 0).map(Self)
    }

    /// Like [`Self::compile`], but rejects the fields that Spark only formats.
    pub fn compile_for_parsing(pattern: &str) -> Result<Self> {
        let compiled = Self::compile(pattern)?;
        match list_fields(&compiled.0).into_iter().find(|letter| "EFQq".contains(*letter)) {
            Some(letter) => {
                plan_err!("the field {letter} of the pattern {pattern} can be formatted but not parsed")
            }
            None => Ok(compiled),
        }
    }

    /// Returns the longest unit within which the output is constant, or `None` if it has seconds or a zone.
    pub fn find_finest_unit(&self) -> Option<&'static str> {
        const UNITS: [(&str, &str); 4] =
            [("minute", "m"), ("hour", "HhkKa"), ("day", "dDEF"), ("month", "GyMLQq")];
        let find_unit = |letter: char| UNITS.iter().position(|(_, letters)| letters.contains(letter));
        let finest = list_fields(&self.0)
            .into_iter()
            .try_fold(UNITS.len() - 1, |finest, letter| Some(finest.min(find_unit(letter)?)));
        Some(UNITS[finest?].0)
    }

    pub fn format_time(&self, time: &LocalTime) -> String {
        format_items(&self.0, time)
    }

    /// Fields that the pattern omits default to those of 1970-01-01 00:00.
    pub fn parse_time(&self, mut input: &str) -> Option<(NaiveDateTime, Option<Tz>)> {
        let mut fields = ParsedFields::default();
        fields.consume_items(&self.0, &mut input).filter(|()| input.is_empty())?;
        Some((fields.resolve_time()?, fields.zone))
    }
}

fn format_items(items: &[Item], time: &LocalTime) -> String {
    let format_item = |item: &Item| match item {
        Item::Literal(text) => text.clone(),
        Item::Field(letter, count) => format_field(*letter, *count, time),
        Item::Optional(items) => format_items(items, time),
    };
    items.iter().map(format_item).collect()
}

fn format_field(letter: char, count: usize, time: &LocalTime) -> String {
    let local = time.local;
    let name_length = (count < 4).then_some(3);
    let number = match (letter, count) {
        ('G', 4) => return "Anno Domini".to_owned(),
        ('G', _) => return "AD".to_owned(),
        ('M' | 'L', 3..) => {
            return abbreviate_name(MONTH_NAMES[local.month0() as usize], name_length).to_owned();
        }
        ('E', _) => {
            return abbreviate_name(DAY_NAMES[local.weekday().num_days_from_sunday() as usize], name_length)
                .to_owned();
        }
        ('Q' | 'q', 3) => return format!("Q{}", local.quarter()),
        ('Q' | 'q', 4) => {
            return format!(
                "{}{} quarter",
                local.quarter(),
                get_ordinal_suffix(&local.quarter().to_string())
            );
        }
        ('a', _) => return if local.hour() < 12 { "AM" } else { "PM" }.to_owned(),
        ('S', _) => return format!("{:09}", local.nanosecond())[..count].to_owned(),
        ('V', _) => return time.zone.unwrap_or_default().to_owned(),
        ('z', _) => return time.format_zone_abbreviation(),
        ('X' | 'x' | 'Z' | 'O', _) => return format_offset(letter, count, time.offset_seconds),
        ('y', 2) => local.year().unsigned_abs() % 100,
        ('y', _) => local.year().unsigned_abs(),
        ('M' | 'L', _) => local.month(),
        ('Q' | 'q', _) => local.quarter(),
        ('d', _) => local.day(),
        ('D', _) => local.ordinal(),
        ('F', _) => local.day0() % 7 + 1,
        ('H', _) => local.hour(),
        ('h', _) => local.hour12().1,
        ('k', _) => (local.hour() + 23) % 24 + 1,
        ('K', _) => local.hour() % 12,
        ('m', _) => local.minute(),
        _ => local.second(),
    };
    format!("{number:0count$}")
}

fn format_offset(letter: char, count: usize, offset_seconds: i32) -> String {
    let (sign, total) = (if offset_seconds < 0 { '-' } else { '+' }, offset_seconds.abs());
    let (hours, minutes, seconds) = (total / 3600, total / 60 % 60, total % 60);
    let format_nonzero = |separator: &str, value: i32| {
        if value == 0 { String::new() } else { format!("{separator}{value:02}") }
    };
    match (letter, count) {
        ('X', _) | ('Z', 5) if total == 0 => "Z".to_owned(),
        ('O', _) | ('Z', 4) if total == 0 => "GMT".to_owned(),
        ('O', 1) if total % 3600 == 0 => format!("GMT{sign}{hours}"),
        ('O', 1) => format!("GMT{sign}{hours}:{minutes:02}{}", format_nonzero(":", seconds)),
        ('O' | 'Z', 4) => format!("GMT{sign}{hours:02}:{minutes:02}{}", format_nonzero(":", seconds)),
        (_, 5) => format!("{sign}{hours:02}:{minutes:02}{}", format_nonzero(":", seconds)),
        ('Z', _) | (_, 2) => format!("{sign}{hours:02}{minutes:02}"),
        (_, 1) => format!("{sign}{hours:02}{}", format_nonzero("", minutes)),
        (_, 3) => format!("{sign}{hours:02}:{minutes:02}"),
        _ => format!("{sign}{hours:02}{minutes:02}{}", format_nonzero("", seconds)),
    }
}

/// Returns the least and greatest number of digits of a numeric field.
fn get_digit_range(item: &Item) -> Option<(usize, usize)> {
    match *item {
        Item::Field('S', count) => Some((1, count)),
        Item::Field('y', 3) => Some((3, 18)),
        Item::Field('D', 2) => Some((2, 3)),
        Item::Field('M' | 'L', 3..) => None,
        Item::Field(letter, count) if "yMLdDHhkKms".contains(letter) => {
            Some((count, if count == 1 { 18 } else { count }))
        }
        _ => None,
    }
}

#[derive(Clone, Default)]
struct ParsedFields {
    /// By pattern letter. Hours are under `H`, or under `K` if they are within half a day.
    values: BTreeMap<char, i64>,
    zone: Option<Tz>,
}

impl ParsedFields {
    fn consume_items(&mut self, items: &[Item], input: &mut &str) -> Option<()> {
        for (index, item) in items.iter().enumerate() {
            let (letter, value) = match *item {
                Item::Literal(ref text) => {
                    *input = strip_prefix_ignore_case(input, text)?;
                    continue;
                }
                Item::Optional(ref items) => {
                    let (mut attempt, mut rest) = (self.clone(), *input);
                    if attempt.consume_items(items, &mut rest).is_some() {
                        (*self, *input) = (attempt, rest);
                    }
                    continue;
                }
                Item::Field(letter, count) if let Some((min_digits, max_digits)) = get_digit_range(item) => {
                    // A field of variable width leaves the digits of the fixed-width fields that follow it.
                    let fixed_widths = items[index + 1..]
                        .iter()
                        .map_while(|item| get_digit_range(item).filter(|(min, max)| min == max));
                    let reserved: usize =
                        if max_digits > 9 { fixed_widths.map(|(width, _)| width).sum() } else { 0 };
                    let available = split_while(input, |c| c.is_ascii_digit()).0.len();
                    let length = Some(available.saturating_sub(reserved).min(max_digits))
                        .filter(|length| *length >= min_digits)?;
                    let number: i64 = input[..length].parse().ok()?;
                    *input = &input[length..];
                    match letter {
                        'y' if count == 2 => ('y', 2000 + number),
                        'S' => ('S', number * 10i64.pow(9 - length as u32)),
                        'L' => ('M', number),
                        'k' => ('H', (1..=24).contains(&number).then_some(number % 24)?),
                        'h' => ('K', (1..=12).contains(&number).then_some(number % 12)?),
                        _ => (letter, number),
                    }
                }
                Item::Field('M' | 'L', count) => (
                    'M',
                    1 + consume_name(
                        input,
                        MONTH_NAMES.map(|name| abbreviate_name(name, (count < 4).then_some(3))),
                    )?,
                ),
                Item::Field('a', _) => ('a', consume_name(input, ["AM", "PM"])?),
                Item::Field('G', count) => {
                    ('G', consume_name(input, [if count < 4 { "AD" } else { "Anno Domini" }])?)
                }
                Item::Field(letter, _) => {
                    self.zone = Some(consume_zone(input, "VzO".contains(letter))?);
                    continue;
                }
            };
            (*self.values.entry(letter).or_insert(value) == value).then_some(())?;
        }
        Some(())
    }

    fn resolve_time(&self) -> Option<NaiveDateTime> {
        let get =
            |letter: char| self.values.get(&letter).map(|value| u32::try_from(*value).unwrap_or(u32::MAX));
        let year = get('y').unwrap_or(1970).try_into().ok()?;
        let date = match get('D') {
            Some(ordinal) => NaiveDate::from_yo_opt(year, ordinal).filter(|date| {
                get('M').is_none_or(|month| month == date.month())
                    && get('d').is_none_or(|day| day == date.day())
            })?,
            None => NaiveDate::from_ymd_opt(year, get('M').unwrap_or(1), get('d').unwrap_or(1))?,
        };
        let hour = match get('H') {
            Some(hour) => get('a').is_none_or(|half| half == hour / 12).then_some(hour)?,
            None => Some(get('K').unwrap_or(0)).filter(|hour| *hour < 12)? + 12 * get('a').unwrap_or(0),
        };
        date.and_hms_micro_opt(
            hour,
            get('m').unwrap_or(0),
            get('s').unwrap_or(0),
            get('S').unwrap_or(0) / 1000,
        )
    }
}

/// Consumes the longest zone at the start of `input`: an offset, `Z`, or with `allows_name` also a name.
fn consume_zone(input: &mut &str, allows_name: bool) -> Option<Tz> {
    const MAX_ZONE_LENGTH: usize = 40;
    let (candidate, _) = split_while(input, |c| {
        c.is_ascii_digit()
            || "+-:Z".contains(c)
            || (allows_name && (c.is_ascii_alphabetic() || "/_".contains(c)))
    });
    let mut lengths = (1..=candidate.len().min(MAX_ZONE_LENGTH))
        .rev()
        .filter(|length| !candidate[..*length].ends_with(':'));
    let (length, zone) = lengths.find_map(|length| {
        Some((length, parse_dialect_zone(&candidate[..length], Dialect::Databricks).ok()?))
    })?;
    *input = &input[length..];
    Some(zone)
}
