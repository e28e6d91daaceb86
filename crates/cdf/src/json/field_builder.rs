//! Builds one field's Arrow arrays from its JSON values, with no tree in between.

use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, BooleanBuilder, Date32Builder, Float64Builder, Int64Builder, StringBuilder,
    TimestampMicrosecondBuilder,
};
use arrow_array::{Array, ArrayRef, ListArray, StringArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use chrono::{DateTime, NaiveDate};
use jiter::{Jiter, JiterResult, Peek};

use crate::time::parse_iso;
use crate::{FieldComponent, PropertyType, Result};

/// Decimals of up to this many characters round-trip through an f32.
const MAX_EXACT_F32_CHARS: usize = 7;

pub(crate) struct FieldBuilder {
    items: ValueBuilder,
    list: Option<(Vec<usize>, NullBufferBuilder)>,
    row_count: usize,
}

enum ValueBuilder {
    Text(StringBuilder),
    Json(StringBuilder),
    Boolean(BooleanBuilder),
    Int32(Int64Builder),
    Int64(Int64Builder),
    Float32(Float64Builder),
    Float64(Float64Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Date(Date32Builder),
    Relation { spaces: StringBuilder, ids: StringBuilder },
}

/// A finished field. A relation has a second array, of external ids.
pub(crate) struct FieldArrays {
    values: ArrayRef,
    ids: Option<ArrayRef>,
    list: Option<(OffsetBuffer<i32>, Option<arrow_buffer::NullBuffer>)>,
}

impl FieldBuilder {
    /// Creates a builder for values of `value_type`, or for lists of them.
    pub fn new(value_type: &PropertyType, is_list: bool) -> Self {
        let items = match value_type {
            PropertyType::Text { .. } | PropertyType::Enum { .. } | PropertyType::Reference => {
                ValueBuilder::Text(StringBuilder::new())
            }
            PropertyType::Json => ValueBuilder::Json(StringBuilder::new()),
            PropertyType::Boolean => ValueBuilder::Boolean(BooleanBuilder::new()),
            PropertyType::Int32 => ValueBuilder::Int32(Int64Builder::new()),
            PropertyType::Int64 => ValueBuilder::Int64(Int64Builder::new()),
            PropertyType::Float32 => ValueBuilder::Float32(Float64Builder::new()),
            PropertyType::Float64 => ValueBuilder::Float64(Float64Builder::new()),
            PropertyType::Timestamp => {
                ValueBuilder::Timestamp(TimestampMicrosecondBuilder::new().with_timezone("UTC"))
            }
            PropertyType::Date => ValueBuilder::Date(Date32Builder::new()),
            PropertyType::Direct { .. } => {
                ValueBuilder::Relation { spaces: StringBuilder::new(), ids: StringBuilder::new() }
            }
        };
        Self { items, list: is_list.then(|| (Vec::new(), NullBufferBuilder::new(0))), row_count: 0 }
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// Describes the expected type, for an error message.
    pub fn describe_type(&self) -> String {
        let item = match self.items {
            ValueBuilder::Text(_) => "text",
            ValueBuilder::Json(_) => "json",
            ValueBuilder::Boolean(_) => "boolean",
            ValueBuilder::Int32(_) => "int32",
            ValueBuilder::Int64(_) => "int64",
            ValueBuilder::Float32(_) => "float32",
            ValueBuilder::Float64(_) => "float64",
            ValueBuilder::Timestamp(_) => "timestamp",
            ValueBuilder::Date(_) => "date",
            ValueBuilder::Relation { .. } => "direct relation",
        };
        if self.list.is_some() { format!("list of {item}") } else { item.to_owned() }
    }

    pub fn append_null(&mut self) {
        self.row_count += 1;
        match &mut self.list {
            Some((lengths, nulls)) => {
                lengths.push(0);
                nulls.append_null();
            }
            None => self.items.append_null(),
        }
    }

    /// Appends the next value. Returns `false` on a type mismatch, which leaves the builder unusable.
    pub fn append_json(&mut self, json: &mut Jiter, peek: Peek) -> JiterResult<bool> {
        if peek == Peek::Null {
            self.append_null();
            return json.known_null().map(|()| true);
        }
        self.row_count += 1;
        let Some((lengths, nulls)) = &mut self.list else { return self.items.append_json(json, peek) };
        if peek != Peek::Array {
            return Ok(false);
        }
        let mut length = 0;
        let mut next = json.known_array()?;
        while let Some(peek) = next {
            if peek == Peek::Null {
                json.known_null()?;
                self.items.append_null();
            } else if !self.items.append_json(json, peek)? {
                return Ok(false);
            }
            length += 1;
            next = json.array_step()?;
        }
        lengths.push(length);
        nulls.append_non_null();
        Ok(true)
    }

    pub fn finish(self) -> FieldArrays {
        let (values, ids): (ArrayRef, Option<ArrayRef>) = match self.items {
            ValueBuilder::Text(mut items) | ValueBuilder::Json(mut items) => (Arc::new(items.finish()), None),
            ValueBuilder::Boolean(mut items) => (Arc::new(items.finish()), None),
            ValueBuilder::Int32(mut items) | ValueBuilder::Int64(mut items) => {
                (Arc::new(items.finish()), None)
            }
            ValueBuilder::Float32(mut items) | ValueBuilder::Float64(mut items) => {
                (Arc::new(items.finish()), None)
            }
            ValueBuilder::Timestamp(mut items) => (Arc::new(items.finish()), None),
            ValueBuilder::Date(mut items) => (Arc::new(items.finish()), None),
            ValueBuilder::Relation { mut spaces, mut ids } => {
                (Arc::new(spaces.finish()), Some(Arc::new(ids.finish())))
            }
        };
        let list =
            self.list.map(|(lengths, mut nulls)| (OffsetBuffer::from_lengths(lengths), nulls.finish()));
        FieldArrays { values, ids, list }
    }
}

impl ValueBuilder {
    fn append_null(&mut self) {
        match self {
            ValueBuilder::Text(items) | ValueBuilder::Json(items) => items.append_null(),
            ValueBuilder::Boolean(items) => items.append_null(),
            ValueBuilder::Int32(items) | ValueBuilder::Int64(items) => items.append_null(),
            ValueBuilder::Float32(items) | ValueBuilder::Float64(items) => items.append_null(),
            ValueBuilder::Timestamp(items) => items.append_null(),
            ValueBuilder::Date(items) => items.append_null(),
            ValueBuilder::Relation { spaces, ids } => {
                spaces.append_null();
                ids.append_null();
            }
        }
    }

    fn append_json(&mut self, json: &mut Jiter, peek: Peek) -> JiterResult<bool> {
        let appended = match (self, peek) {
            (ValueBuilder::Text(items), Peek::String) => {
                items.append_value(json.known_str()?);
                Some(())
            }
            (ValueBuilder::Json(items), _) => {
                let start = json.current_index();
                json.known_skip(peek)?;
                str::from_utf8(json.slice_to_current(start)).ok().map(|text| items.append_value(text))
            }
            (ValueBuilder::Boolean(items), Peek::True | Peek::False) => {
                items.append_value(json.known_bool(peek)?);
                Some(())
            }
            (ValueBuilder::Int32(items), _) if peek.is_num() => parse_integer(json, peek)?
                .filter(|number| i32::try_from(*number).is_ok())
                .map(|number| items.append_value(number)),
            (ValueBuilder::Int64(items), _) if peek.is_num() => {
                parse_integer(json, peek)?.map(|number| items.append_value(number))
            }
            (ValueBuilder::Float32(items), _) if peek.is_num() => {
                let start = json.current_index();
                let number = json.known_float(peek)?;
                let is_short = json.current_index() - start <= MAX_EXACT_F32_CHARS;
                let number = if is_short { Some(number) } else { widen_float32(number as f32) };
                number.map(|number| items.append_value(number))
            }
            (ValueBuilder::Float64(items), _) if peek.is_num() => Some(json.known_float(peek)?)
                .filter(|number| number.is_finite())
                .map(|number| items.append_value(number)),
            (ValueBuilder::Timestamp(items), Peek::String) => {
                parse_timestamp_micros(json.known_str()?).map(|time| items.append_value(time))
            }
            (ValueBuilder::Timestamp(items), _) if peek.is_num() => parse_integer(json, peek)?
                .and_then(|ms| ms.checked_mul(1000))
                .map(|time| items.append_value(time)),
            (ValueBuilder::Date(items), Peek::String) => json
                .known_str()?
                .parse::<NaiveDate>()
                .ok()
                .map(|date| items.append_value(date.to_epoch_days())),
            (ValueBuilder::Relation { spaces, ids }, Peek::Object) => {
                return append_relation(json, spaces, ids);
            }
            _ => None,
        };
        Ok(appended.is_some())
    }
}

fn append_relation(
    json: &mut Jiter,
    spaces: &mut StringBuilder,
    ids: &mut StringBuilder,
) -> JiterResult<bool> {
    let expected = spaces.len() + 1;
    let mut next = json.known_object()?;
    while let Some(key) = next {
        let component = match key {
            "space" => Some(&mut *spaces),
            "externalId" => Some(&mut *ids),
            _ => None,
        };
        match (component, json.peek()?) {
            (Some(component), Peek::String) => component.append_value(json.known_str()?),
            (_, peek) => json.known_skip(peek)?,
        }
        next = json.next_key()?;
    }
    Ok(spaces.len() == expected && ids.len() == expected)
}

/// Read from the digits, since the whole 64-bit range occurs and a double cannot hold it.
fn parse_integer(json: &mut Jiter, peek: Peek) -> JiterResult<Option<i64>> {
    let digits = str::from_utf8(json.known_number_bytes(peek)?).unwrap_or_default();
    Ok(digits.strip_suffix(".0").unwrap_or(digits).parse().ok())
}

/// The double nearest to the shortest decimal of `number`, so that a stored 0.1 equals the literal 0.1.
pub(crate) fn widen_float32(number: f32) -> Option<f64> {
    number.is_finite().then(|| ryu::Buffer::new().format_finite(number).parse().ok())?
}

fn parse_timestamp_micros(text: &str) -> Option<i64> {
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Some(time.timestamp_micros());
    }
    let (local, offset) = parse_iso(text)?;
    Some(
        local.and_utc().timestamp_micros()
            - i64::from(offset.map_or(0, |offset| offset.local_minus_utc())) * 1_000_000,
    )
}

impl FieldArrays {
    /// Combines two string fields into the components of one instance id.
    pub fn from_components(spaces: &FieldArrays, ids: &FieldArrays) -> FieldArrays {
        FieldArrays { values: Arc::clone(&spaces.values), ids: Some(Arc::clone(&ids.values)), list: None }
    }

    pub fn get_component(&self, component: FieldComponent) -> Result<ArrayRef> {
        use arrow_array::cast::AsArray;

        let items = match (&self.ids, component) {
            (None, _) | (_, FieldComponent::Space) => Arc::clone(&self.values),
            (Some(ids), FieldComponent::ExternalId | FieldComponent::Value) => Arc::clone(ids),
            (Some(ids), FieldComponent::InstanceId) => {
                Arc::new(join_instance_ids(self.values.as_string(), ids.as_string()))
            }
        };
        let Some((offsets, nulls)) = self.list.clone() else { return Ok(items) };
        let item = arrow_schema::Field::new_list_field(items.data_type().clone(), true);
        Ok(Arc::new(ListArray::try_new(Arc::new(item), offsets, items, nulls)?))
    }
}

fn join_instance_ids(spaces: &StringArray, ids: &StringArray) -> StringArray {
    let bytes = spaces.value_data().len() + ids.value_data().len() + ids.len();
    let mut joined = StringBuilder::with_capacity(ids.len(), bytes);
    let mut text = String::new();
    for components in spaces.iter().zip(ids) {
        let (Some(space), Some(id)) = components else {
            joined.append_null();
            continue;
        };
        text.clear();
        text.extend([space, ":", id]);
        joined.append_value(&text);
    }
    joined.finish()
}
