//! Formats values as `CAST(x AS STRING)` does.

use std::fmt::{Display, LowerExp};

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimeUnit,
    TimestampMicrosecondType,
};
use arrow::util::display::array_value_to_string;
use cdfsql_format::postgres::text;
use chrono::Timelike;
use datafusion::common::Result;
use itertools::Itertools;

use super::interval::format_interval;
use super::{ExprBuilder, build_out_of_range_error};
use crate::string_kind::{StringKind, erase_string_kinds};
use crate::types::{INTERVAL, TIME};

fn format_fraction(micros: u64) -> String {
    format!(".{micros:06}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

impl ExprBuilder {
    pub fn format_value(&self, array: &dyn Array, row: usize) -> Result<Option<String>> {
        if array.is_null(row) || array.data_type().is_null() {
            return Ok(None);
        }
        if !self.is_databricks()
            && let Some(text) = self.format_postgres_scalar(array, row)?
        {
            return Ok(Some(text));
        }
        Ok(Some(match array.data_type() {
            tagged if StringKind::from_type(tagged).is_some() => {
                array.as_struct().column(0).as_string::<i32>().value(row).to_owned()
            }
            DataType::Float32 => format_java_float(array.as_primitive::<Float32Type>().value(row)),
            DataType::Float64 => format_java_float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
                let zone_rules = self.get_zone_rules(array.data_type());
                let local = zone_rules.to_local(micros).ok_or_else(build_out_of_range_error)?;
                let fraction = format_fraction((local.nanosecond() / 1000).into());
                format!("{}{fraction}", local.format("%Y-%m-%d %H:%M:%S"))
            }
            &TIME => {
                let micros = array.as_primitive::<Time64MicrosecondType>().value(row);
                text::format_with(|out| text::write_time(micros.unsigned_abs(), out))
            }
            &INTERVAL => format_interval(array.as_primitive::<IntervalMonthDayNanoType>().value(row)),
            DataType::Binary => String::from_utf8_lossy(array.as_binary::<i32>().value(row)).into_owned(),
            DataType::List(_) => {
                let items = array.as_list::<i32>().value(row);
                let items = (0..items.len()).map(|item| self.format_member(&items, item));
                self.join_members(items.try_collect()?, ["[]", "{}"])
            }
            DataType::Struct(_) => {
                let fields = array.as_struct().columns().iter().map(|field| self.format_member(field, row));
                self.join_members(fields.try_collect()?, ["{}", "()"])
            }
            DataType::Map(..) => {
                let entries = array.as_map().value(row);
                let side = |side, entry| self.format_member(entries.column(side), entry);
                let entries =
                    (0..entries.len()).map(|entry| Ok(format!("{} -> {}", side(0, entry)?, side(1, entry)?)));
                self.join_members(entries.collect::<Result<_>>()?, ["{}", "{}"])
            }
            _ => array_value_to_string(array, row)?,
        }))
    }

    /// Formats the scalar types on which the dialects differ, as the server sends them. Else `None`.
    fn format_postgres_scalar(&self, array: &dyn Array, row: usize) -> Result<Option<String>> {
        let mut is_in_range = true;
        let formatted = text::format_with(|out| match array.data_type() {
            DataType::Float32 => text::write_float4(array.as_primitive::<Float32Type>().value(row), out),
            DataType::Float64 => text::write_float8(array.as_primitive::<Float64Type>().value(row), out),
            DataType::Binary => text::write_bytea(array.as_binary::<i32>().value(row), out),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
                let offset = self.get_zone_rules(array.data_type()).get_offset_seconds(micros);
                is_in_range = text::write_timestamp(micros, offset.filter(|_| zone.is_some()), out).is_some();
            }
            _ => {}
        });
        if is_in_range {
            Ok(Some(formatted).filter(|text| !text.is_empty()))
        } else {
            Err(build_out_of_range_error())
        }
    }

    fn join_members(&self, members: Vec<String>, [databricks, postgres]: [&str; 2]) -> String {
        let (brackets, separator) = if self.is_databricks() { (databricks, ", ") } else { (postgres, ",") };
        format!("{}{}{}", &brackets[..1], members.join(separator), &brackets[1..])
    }

    fn format_member(&self, array: &dyn Array, row: usize) -> Result<String> {
        Ok(match self.format_value(array, row)? {
            text if self.is_databricks() => text.unwrap_or_else(|| "null".to_owned()),
            None => "NULL".to_owned(),
            Some(text) if *array.data_type() == DataType::Boolean => text[..1].to_owned(),
            Some(element) if !erase_string_kinds(array.data_type()).is_nested() => text::format_with(|out| {
                out.extend_from_slice(element.as_bytes());
                text::quote_element(0, out);
            }),
            Some(text) => text,
        })
    }
}

/// Formats the shortest round-trip digits of `number` in Java's notation.
fn format_java_float(number: impl Display + LowerExp) -> String {
    let scientific = format!("{number:e}");
    let Some((digits, Ok(exponent))) = scientific.split_once('e').map(|(d, e)| (d, e.parse::<i32>())) else {
        return scientific.replace("inf", "Infinity");
    };
    let with_point = |text: String| if text.contains('.') { text } else { text + ".0" };
    if (-3..7).contains(&exponent) {
        with_point(number.to_string())
    } else {
        format!("{}E{exponent}", with_point(digits.to_owned()))
    }
}
