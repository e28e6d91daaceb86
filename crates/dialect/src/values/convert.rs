//! Array conversions for which Arrow's cast does not have SQL semantics.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Date32Array, Float64Array, IntervalMonthDayNanoArray, ListArray,
    StringArray, StructArray, Time64MicrosecondArray, TimestampMicrosecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimeUnit, TimestampMicrosecondType,
};
use datafusion::common::{Result, ScalarValue, exec_err};

use super::array_input::{parse_bytes, parse_lists};
use super::datetime_input::{parse_date_time, parse_time};
use super::interval_input::parse_interval;
use super::{ExprBuilder, JsonValue, check_year, validate_json};
use crate::string_kind::{StringKind, relabel_array};
use crate::types::{INTERVAL, LOCAL_TIMESTAMP, TIME};

/// Returns the SQL for `now` or a relative time such as `2d-ago`, which only table functions accept.
fn translate_relative_time(text: &str) -> Option<String> {
    const UNITS: [(char, &str); 5] =
        [('s', "second"), ('m', "minute"), ('h', "hour"), ('d', "day"), ('w', "week")];
    let (amount, sign) = match text.split_once('-') {
        Some((amount, "ago")) => (amount, '-'),
        Some((amount, "ahead")) => (amount, '+'),
        _ => return (text == "now").then(|| "now()".to_owned()),
    };
    let (count, unit) = UNITS
        .iter()
        .find_map(|(letter, unit)| Some((amount.strip_suffix(*letter)?.parse::<u64>().ok()?, unit)))?;
    Some(format!("now() {sign} INTERVAL '{count} {unit}{}'", if count == 1 { "" } else { "s" }))
}

impl ExprBuilder {
    pub fn convert_value(&self, value: &ScalarValue, to: &DataType) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.convert_array(&value.to_array()?, to)?, 0)
    }

    /// Returns an error that names the first value that cannot be converted.
    pub fn convert_array(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let converted = self.convert_with(array, to, Self::convert_array)?;
        if converted.logical_null_count() > array.logical_null_count()
            && let Some(row) = (0..array.len()).find(|&row| converted.is_null(row) && array.is_valid(row))
        {
            let value = self.format_value(array, row)?.unwrap_or_default();
            let remedy = match translate_relative_time(&value).filter(|_| to.is_temporal()) {
                Some(expression) => format!("write {expression}"),
                None => "try_cast gives NULL for such values".to_owned(),
            };
            return exec_err!("cannot cast '{value}' to {}; {remedy}", self.format_type(to));
        }
        Ok(converted)
    }

    /// Gives NULL for a value that does not convert.
    pub fn try_convert_array(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        self.convert_with(array, to, Self::try_convert_array)
    }

    fn convert_with(
        &self,
        array: &ArrayRef,
        to: &DataType,
        convert_member: fn(&Self, &ArrayRef, &DataType) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        use DataType::*;
        const MICROS: TimeUnit = TimeUnit::Microsecond;
        let from = array.data_type();
        let floats = || {
            Ok::<_, arrow::error::ArrowError>(cast(array, &Float64)?.as_primitive::<Float64Type>().clone())
        };
        let intermediate: ArrayRef = match (from, to) {
            _ if from == to || from.is_null() => Arc::clone(array),
            _ if StringKind::from_type(from).or(StringKind::from_type(to)).is_some() => {
                return self.convert_string_kind(array, to);
            }
            (&TIME, &INTERVAL) => {
                let times = array.as_primitive::<Time64MicrosecondType>();
                Arc::new(times.unary::<_, IntervalMonthDayNanoType>(|micros| {
                    IntervalMonthDayNano::new(0, 0, micros * 1000)
                }))
            }
            (&INTERVAL, &TIME) => {
                let to_time =
                    |interval: IntervalMonthDayNano| (interval.nanoseconds / 1000).rem_euclid(86_400_000_000);
                Arc::new(
                    array
                        .as_primitive::<IntervalMonthDayNanoType>()
                        .unary::<_, Time64MicrosecondType>(to_time),
                )
            }
            (&TIME, _) if to.is_numeric() => {
                let micros = array
                    .as_primitive::<Time64MicrosecondType>()
                    .unary::<_, arrow::datatypes::Decimal128Type>(i128::from);
                return self
                    .try_convert_array(&(Arc::new(micros.with_precision_and_scale(11, 6)?) as ArrayRef), to);
            }
            (Utf8, List(_)) => return convert_member(self, &parse_lists(array.as_string()), to),
            (Utf8, _) => self.parse_strings(array.as_string(), to),
            (_, Utf8) => Arc::new(
                (0..array.len()).map(|row| self.format_value(array, row)).collect::<Result<StringArray>>()?,
            ),
            (List(_), List(element)) => {
                let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
                let values = convert_member(self, &values, element.data_type())?;
                Arc::new(ListArray::try_new(Arc::clone(element), offsets, values, nulls)?)
            }
            (Struct(_), Struct(fields)) => {
                let pairs = array.as_struct().columns().iter().zip(fields);
                let columns = pairs.map(|(column, field)| convert_member(self, column, field.data_type()));
                Arc::new(StructArray::try_new(
                    fields.clone(),
                    columns.collect::<Result<_>>()?,
                    array.nulls().cloned(),
                )?)
            }
            (Float32 | Float64, _) if to.is_integer() && !self.is_databricks() => {
                Arc::new(floats()?.unary::<_, Float64Type>(f64::round_ties_even))
            }
            (Decimal128(..), _) if to.is_integer() && !self.is_databricks() => {
                cast(array, &Decimal128(38, 0))?
            }
            // Converts through the shortest decimal representation, so that 0.1 stays 0.1.
            (Float32 | Float64, Decimal128(..)) => Arc::new(
                floats()?.iter().map(|number| number.map(|n| n.to_string())).collect::<StringArray>(),
            ),
            (Decimal128(..), Float32 | Float64) => cast(array, &Utf8)?,
            (Decimal128(..), Boolean) | (Boolean, Decimal128(..)) => Arc::new(floats()?),
            (Date32, Timestamp(MICROS, Some(_))) => {
                return self.try_convert_array(&cast(array, &LOCAL_TIMESTAMP)?, to);
            }
            (Timestamp(MICROS, source_zone), Timestamp(MICROS, target_zone))
                if source_zone.is_some() != target_zone.is_some() =>
            {
                let (source, target) = (self.get_zone_rules(from), self.get_zone_rules(to));
                let times = array.as_primitive::<TimestampMicrosecondType>();
                let shifted: TimestampMicrosecondArray =
                    times.unary_opt(|micros| target.to_instant(source.to_local(micros)?));
                Arc::new(shifted.with_timezone_opt(target_zone.clone()))
            }
            (Timestamp(MICROS, _), _) if to.is_numeric() => {
                let seconds = |micros: i64| {
                    if to.is_integer() { (micros as f64 / 1e6).floor() } else { micros as f64 / 1e6 }
                };
                let seconds: Float64Array = array.as_primitive::<TimestampMicrosecondType>().unary(seconds);
                Arc::new(seconds)
            }
            (_, Timestamp(MICROS, zone)) if from.is_numeric() => {
                // Spark truncates the product of a floating-point number; PostgreSQL rounds.
                let is_truncated = self.is_databricks() && from.is_floating();
                let rules = self.get_zone_rules(to);
                let micros = |seconds: f64| {
                    let whole_seconds = (seconds.abs() < 9e12).then_some(seconds.trunc() as i64)?;
                    let rounded = whole_seconds * 1_000_000 + (seconds.fract() * 1e6).round() as i64;
                    let micros = if is_truncated { (seconds * 1e6) as i64 } else { rounded };
                    rules.to_local(micros).and_then(check_year).map(|_| micros)
                };
                let times: TimestampMicrosecondArray = floats()?.unary_opt(micros);
                Arc::new(times.with_timezone_opt(zone.clone()))
            }
            _ => Arc::clone(array),
        };
        Ok(cast(&intermediate, to)?)
    }

    /// Converts from or to a [`StringKind`]. The result is NULL for invalid JSON.
    fn convert_string_kind(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let mut strings = relabel_array(array, &DataType::Utf8)?;
        let map_strings = |strings: &ArrayRef, convert: fn(&str) -> Option<String>| -> ArrayRef {
            Arc::new(strings.as_string::<i32>().iter().map(|text| convert(text?)).collect::<StringArray>())
        };
        let source = StringKind::from_type(array.data_type());
        if source == Some(StringKind::Padded) {
            strings = map_strings(&strings, |text| Some(text.trim_end_matches(' ').to_owned()));
        }
        strings = match StringKind::from_type(to) {
            Some(StringKind::Json) => {
                map_strings(&strings, |text| validate_json(text).map(|_| text.to_owned()))
            }
            Some(StringKind::Jsonb) => {
                map_strings(&strings, |text| Some(JsonValue::parse(text)?.to_string()))
            }
            Some(StringKind::Padded) => strings,
            None if source == Some(StringKind::Padded) || to.is_string() => {
                return self.try_convert_array(&strings, to);
            }
            None if *to == DataType::Boolean => {
                map_strings(&strings, |text| text.trim().parse::<bool>().ok().map(|value| value.to_string()))
            }
            // A JSON number is a `numeric`, which is rounded to an integer.
            None if to.is_integer() => self.try_convert_array(&strings, &DataType::Decimal128(38, 0))?,
            None => return self.try_convert_array(&strings, to),
        };
        relabel_array(&strings, to)
    }

    /// Returns values of type `to`, or trimmed strings where Arrow's cast parses them correctly.
    fn parse_strings(&self, texts: &StringArray, to: &DataType) -> ArrayRef {
        match to {
            DataType::Timestamp(_, zone) => {
                let rules = self.get_zone_rules(to);
                let parse = |text: &str| {
                    parse_date_time(text, self.dialect)
                        .and_then(|(local, zone)| rules.to_instant_in(local, zone))
                };
                let times: TimestampMicrosecondArray = texts.iter().map(|text| parse(text?)).collect();
                Arc::new(times.with_timezone_opt(zone.clone()))
            }
            DataType::Date32 => {
                let parse = |text: &str| check_year(parse_date_time(text, self.dialect)?.0.date());
                Arc::new(
                    texts
                        .iter()
                        .map(|text| parse(text?).map(Date32Type::from_naive_date))
                        .collect::<Date32Array>(),
                )
            }
            &TIME => Arc::new(
                texts.iter().map(|text| parse_time(text?, self.dialect)).collect::<Time64MicrosecondArray>(),
            ),
            &INTERVAL => {
                let intervals = texts.iter().map(|text| parse_interval(text?, None, self.dialect));
                Arc::new(intervals.collect::<IntervalMonthDayNanoArray>())
            }
            DataType::Binary if !self.is_databricks() => {
                Arc::new(texts.iter().map(|text| parse_bytes(text?)).collect::<BinaryArray>())
            }
            // Arrow's decimal parser does not accept an exponent.
            DataType::Decimal128(..) => {
                let expand_exponent = |text: &str| {
                    if text.contains(['e', 'E']) {
                        text.parse::<f64>().ok().map(|number| number.to_string())
                    } else {
                        Some(text.to_owned())
                    }
                };
                Arc::new(texts.iter().map(|text| expand_exponent(text?.trim())).collect::<StringArray>())
            }
            _ if to.is_numeric() => {
                Arc::new(texts.iter().map(|text| text.map(str::trim)).collect::<StringArray>())
            }
            _ => Arc::new(texts.clone()),
        }
    }
}
