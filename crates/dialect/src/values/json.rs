//! Serializes values as JSON.

use std::slice::from_ref;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use datafusion::common::{Result, not_impl_err};
use itertools::Itertools;

use super::json_value::quote_json;
use super::{ExprBuilder, TypedExpr, build_out_of_range_error};
use crate::string_kind::{StringKind, is_json};
use crate::types::INTERVAL;

impl ExprBuilder {
    /// Builds the JSON text of `value`, as a plain string.
    pub fn build_to_json(&self, value: &TypedExpr) -> TypedExpr {
        let builder = self.clone();
        self.create_kernel("to_json", DataType::Utf8).map_arrays(from_ref(value), move |arrays| {
            let rows = (0..arrays[0].len()).map(|row| builder.format_json(&arrays[0], row));
            Ok(Arc::new(rows.collect::<Result<StringArray>>()?))
        })
    }

    /// Returns the JSON text of each of `values`, with `null` for NULL.
    pub fn format_json_elements(&self, values: &ArrayRef) -> Result<Vec<String>> {
        (0..values.len()).map(|row| self.format_json_or_null(values, row)).collect()
    }

    pub fn format_json_or_null(&self, array: &dyn Array, row: usize) -> Result<String> {
        Ok(self.format_json(array, row)?.unwrap_or_else(|| "null".to_owned()))
    }

    /// Returns the value as the quoted key of an object, or `None` if it is NULL.
    pub fn format_json_key(&self, array: &dyn Array, row: usize) -> Result<Option<String>> {
        let text = match array.data_type() {
            // Spark writes a struct key as a list of its fields.
            DataType::Struct(_) if self.is_databricks() => {
                let fields = array.as_struct().columns().iter().map(|field| self.format_value(field, row));
                let fields: Vec<_> =
                    fields.map_ok(|text| text.unwrap_or_else(|| "null".to_owned())).try_collect()?;
                Some(format!("[{}]", fields.join(",")))
            }
            DataType::Timestamp(..) if !self.is_databricks() => return self.format_json(array, row),
            _ => self.format_value(array, row)?,
        };
        Ok(text.as_deref().map(quote_json))
    }

    fn format_json(&self, array: &dyn Array, row: usize) -> Result<Option<String>> {
        if array.is_null(row) || array.data_type().is_null() {
            return Ok(None);
        }
        let mut members = Vec::new();
        match array.data_type() {
            json if is_json(json) => return self.format_value(array, row),
            DataType::List(_) => {
                let elements = self.format_json_elements(&array.as_list::<i32>().value(row))?;
                return Ok(Some(format!("[{}]", elements.join(","))));
            }
            record @ DataType::Struct(fields) if StringKind::from_type(record).is_none() => {
                for (field, values) in fields.iter().zip(array.as_struct().columns()) {
                    let json = self.format_json(values, row)?;
                    // Spark omits the fields that are NULL.
                    if json.is_some() || !self.is_databricks() {
                        members.push(format!(
                            "{}:{}",
                            quote_json(field.name()),
                            json.as_deref().unwrap_or("null")
                        ));
                    }
                }
            }
            DataType::Map(..) => {
                let entries = array.as_map().value(row);
                for entry in 0..entries.len() {
                    let key = self.format_json_key(entries.column(0), entry)?.unwrap_or_default();
                    members.push(format!("{key}:{}", self.format_json_or_null(entries.column(1), entry)?));
                }
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                return self.format_json_timestamp(array, row).map(Some);
            }
            // Spark's text depends on the fields of the interval's type, which Arrow does not store.
            &INTERVAL if self.is_databricks() => {
                return not_impl_err!(
                    "an interval in JSON is not supported: cast it to a number or a string first"
                );
            }
            scalar => {
                let is_unquoted = |text: &str| match scalar {
                    DataType::Boolean => true,
                    _ => scalar.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit()),
                };
                let text = self.format_value(array, row)?;
                return Ok(text.map(|text| if is_unquoted(&text) { text } else { quote_json(&text) }));
            }
        }
        Ok(Some(format!("{{{}}}", members.join(","))))
    }

    /// Spark writes milliseconds and `Z`; PostgreSQL writes the significant digits and `+00:00`.
    fn format_json_timestamp(&self, array: &dyn Array, row: usize) -> Result<String> {
        let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
        let rules = self.get_zone_rules(array.data_type());
        let offset = rules.get_offset_seconds(micros).and_then(chrono::FixedOffset::east_opt);
        let (local, offset) = rules.to_local(micros).zip(offset).ok_or_else(build_out_of_range_error)?;
        let suffix = match rules.zone {
            None => String::new(),
            Some(_) if offset.local_minus_utc() == 0 && self.is_databricks() => "Z".to_owned(),
            Some(_) => offset.to_string(),
        };
        let fraction = local.format(if self.is_databricks() { "%.3f" } else { "%.6f" }).to_string();
        let fraction = if self.is_databricks() {
            &fraction
        } else {
            fraction.trim_end_matches('0').trim_end_matches('.')
        };
        Ok(format!("\"{}{fraction}{suffix}\"", local.format("%Y-%m-%dT%H:%M:%S")))
    }
}
