//! Builds the Arrow array of one RAW column from its JSON values.

use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, ListArray, StructArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, FieldRef, Fields};
use itertools::Itertools;
use jiter::{Jiter, JiterResult, Peek};

use super::schema::Number;
use crate::Result;

pub(super) struct ValueBuilder {
    values: Values,
    length: usize,
}

enum Values {
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Double(Float64Builder),
    String(StringBuilder),
    List { field: FieldRef, items: Box<ValueBuilder>, lengths: Vec<usize>, nulls: NullBufferBuilder },
    Struct { fields: Fields, children: Vec<ValueBuilder>, nulls: NullBufferBuilder },
}

impl ValueBuilder {
    /// `data_type` is a result of [`super::schema::RawType::to_data_type`].
    pub fn new(data_type: &DataType) -> Self {
        let nulls = NullBufferBuilder::new(0);
        let values = match data_type {
            DataType::Boolean => Values::Boolean(BooleanBuilder::new()),
            DataType::Int64 => Values::Integer(Int64Builder::new()),
            DataType::Float64 => Values::Double(Float64Builder::new()),
            DataType::List(field) => {
                let items = Box::new(Self::new(field.data_type()));
                Values::List { field: field.clone(), items, lengths: Vec::new(), nulls }
            }
            DataType::Struct(fields) => {
                let children = fields.iter().map(|field| Self::new(field.data_type())).collect();
                Values::Struct { fields: fields.clone(), children, nulls }
            }
            _ => Values::String(StringBuilder::new()),
        };
        Self { values, length: 0 }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Appends a NULL unless the builder already has `length` values.
    pub fn pad_to_length(&mut self, length: usize) {
        if self.length >= length {
            return;
        }
        self.length += 1;
        match &mut self.values {
            Values::Boolean(values) => values.append_null(),
            Values::Integer(values) => values.append_null(),
            Values::Double(values) => values.append_null(),
            Values::String(values) => values.append_null(),
            Values::List { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
            Values::Struct { children, nulls, .. } => {
                children.iter_mut().for_each(|child| child.pad_to_length(length));
                nulls.append_null();
            }
        }
    }

    /// Appends the next value. Returns `false` if it does not fit the type, which leaves the builder unusable.
    pub fn append_next(&mut self, json: &mut Jiter) -> JiterResult<bool> {
        let peek = json.peek()?;
        if peek == Peek::Null {
            self.pad_to_length(self.length + 1);
            return json.known_null().map(|()| true);
        }
        self.length += 1;
        match (&mut self.values, peek) {
            (Values::String(values), Peek::String) => values.append_value(json.known_str()?),
            (Values::String(values), _) => values.append_value(String::from_utf8_lossy(read_text(json)?)),
            (Values::Boolean(values), Peek::True | Peek::False) => {
                values.append_value(json.known_bool(peek)?)
            }
            (Values::Integer(values), _) if peek.is_num() => match Number::parse_next(json, peek)? {
                Number::Integer(number) => values.append_value(number),
                _ => return Ok(false),
            },
            (Values::Double(values), _) if peek.is_num() => match Number::parse_next(json, peek)?.to_double()
            {
                Some(number) => values.append_value(number),
                None => return Ok(false),
            },
            (Values::List { items, lengths, nulls, .. }, Peek::Array) => {
                let start = items.length;
                let mut has_next = json.known_array()?.is_some();
                while has_next {
                    if !items.append_next(json)? {
                        return Ok(false);
                    }
                    has_next = json.array_step()?.is_some();
                }
                lengths.push(items.length - start);
                nulls.append_non_null();
            }
            (Values::Struct { fields, children, nulls }, Peek::Object) => {
                let mut next = json.known_object()?;
                while let Some(name) = next {
                    let Some((index, _)) = fields.find(name) else { return Ok(false) };
                    if children[index].length == self.length || !children[index].append_next(json)? {
                        return Ok(false);
                    }
                    next = json.next_key()?;
                }
                children.iter_mut().for_each(|child| child.pad_to_length(self.length));
                nulls.append_non_null();
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn into_array(self) -> Result<ArrayRef> {
        Ok(match self.values {
            Values::Boolean(mut values) => Arc::new(values.finish()),
            Values::Integer(mut values) => Arc::new(values.finish()),
            Values::Double(mut values) => Arc::new(values.finish()),
            Values::String(mut values) => Arc::new(values.finish()),
            Values::List { field, items, lengths, mut nulls } => {
                let offsets = OffsetBuffer::from_lengths(lengths);
                Arc::new(ListArray::try_new(field, offsets, items.into_array()?, nulls.finish())?)
            }
            Values::Struct { fields, children, mut nulls } => {
                let children = children.into_iter().map(Self::into_array).try_collect()?;
                Arc::new(StructArray::try_new(fields, children, nulls.finish())?)
            }
        })
    }
}

/// Consumes the next value and returns its JSON text.
pub(super) fn read_text<'a>(json: &'a mut Jiter) -> JiterResult<&'a [u8]> {
    let peek = json.peek()?;
    let start = json.current_index();
    json.known_skip(peek)?;
    Ok(json.slice_to_current(start))
}
