//! Decodes classic items into Arrow arrays.

use std::sync::Arc;

use arrow_array::builder::{MapBuilder, MapFieldNames, StringBuilder};
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch, StructArray, new_null_array};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::Field;
use jiter::{Jiter, Peek};

use super::resource::{ClassicField, ClassicType, LABEL_REFERENCE_FIELDS, SEQUENCE_COLUMN_FIELDS};
use crate::http::request_error::RequestError;
use crate::item_pages::ItemDecoder;
use crate::json::FieldBuilder;
use crate::{FieldComponent, PropertyType, Result};

/// Decodes each item to one row of `fields`, which are distinct. There is at least one.
pub(crate) struct ClassicDecoder {
    pub fields: Vec<ClassicField>,
}

impl ItemDecoder for ClassicDecoder {
    type Rows = ObjectBuilder;

    fn create_rows(&self) -> ObjectBuilder {
        ObjectBuilder::new(&self.fields)
    }

    fn append_item(&self, rows: &mut ObjectBuilder, json: &mut Jiter, _: &[u8]) -> Result<(), RequestError> {
        rows.append_object(json)
    }

    fn finish_rows(&self, rows: ObjectBuilder) -> Result<RecordBatch> {
        Ok(rows.into_struct_array()?.into())
    }
}

/// Builds one row from each JSON object.
pub(crate) struct ObjectBuilder {
    columns: Vec<Column>,
    row_count: usize,
}

struct Column {
    field: ClassicField,
    builder: ColumnBuilder,
    row_count: usize,
}

enum ColumnBuilder {
    Plain(FieldBuilder),
    Metadata(MapBuilder<StringBuilder, StringBuilder>),
    ObjectList { elements: ObjectBuilder, lengths: Vec<usize>, nulls: NullBufferBuilder },
    AlwaysNull,
}

impl ObjectBuilder {
    fn new(fields: &[ClassicField]) -> Self {
        let to_column = |field: &ClassicField| Column {
            field: *field,
            builder: create_builder(field.value_type),
            row_count: 0,
        };
        Self { columns: fields.iter().map(to_column).collect(), row_count: 0 }
    }

    fn append_object(&mut self, json: &mut Jiter) -> Result<(), RequestError> {
        let mut next = json.next_object()?;
        while let Some(name) = next {
            match self.columns.iter_mut().find(|column| column.field.name == name) {
                Some(column) if column.row_count > self.row_count => {
                    let reason = format!("an item has the field {} twice", column.field.name);
                    return Err(RequestError::from_malformed_response(reason));
                }
                Some(column) => column.append_value(json)?,
                None => json.next_skip()?,
            }
            next = json.next_key()?;
        }
        self.row_count += 1;
        for column in self.columns.iter_mut().filter(|column| column.row_count < self.row_count) {
            column.append_null()?;
        }
        Ok(())
    }

    fn into_struct_array(self) -> Result<StructArray> {
        let fields = self.columns.iter().map(|column| column.field.to_arrow_field("UTC")).collect();
        let arrays = self.columns.into_iter().map(Column::into_array).collect::<Result<_>>()?;
        Ok(StructArray::try_new(fields, arrays, None)?)
    }
}

fn create_builder(value_type: ClassicType) -> ColumnBuilder {
    let create_plain = |kind: PropertyType| {
        ColumnBuilder::Plain(FieldBuilder::new(&kind, value_type == ClassicType::IdList))
    };
    let create_list = |fields| ColumnBuilder::ObjectList {
        elements: ObjectBuilder::new(fields),
        lengths: Vec::new(),
        nulls: NullBufferBuilder::new(0),
    };
    match value_type {
        ClassicType::Id | ClassicType::IdList => create_plain(PropertyType::Int64),
        ClassicType::Text | ClassicType::ResourceType => create_plain(PropertyType::Reference),
        ClassicType::Boolean => create_plain(PropertyType::Boolean),
        ClassicType::Float => create_plain(PropertyType::Float64),
        ClassicType::Timestamp => create_plain(PropertyType::Timestamp),
        ClassicType::Metadata => {
            let names = MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
            ColumnBuilder::Metadata(MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new()))
        }
        ClassicType::Labels => create_list(LABEL_REFERENCE_FIELDS),
        ClassicType::SequenceColumns => create_list(SEQUENCE_COLUMN_FIELDS),
        ClassicType::Aggregates => ColumnBuilder::AlwaysNull,
    }
}

impl Column {
    fn append_null(&mut self) -> Result<()> {
        self.row_count += 1;
        match &mut self.builder {
            ColumnBuilder::Plain(values) => values.append_null(),
            ColumnBuilder::Metadata(entries) => entries.append(false)?,
            ColumnBuilder::ObjectList { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
            ColumnBuilder::AlwaysNull => {}
        }
        Ok(())
    }

    fn append_value(&mut self, json: &mut Jiter) -> Result<(), RequestError> {
        let peek = json.peek()?;
        if peek == Peek::Null {
            json.known_null()?;
            return Ok(self.append_null()?);
        }
        self.row_count += 1;
        match &mut self.builder {
            ColumnBuilder::Plain(values) => {
                if !values.append_json(json, peek)? {
                    let reason =
                        format!("the field {} is not of type {}", self.field.name, values.describe_type());
                    return Err(RequestError::from_malformed_response(reason));
                }
            }
            ColumnBuilder::Metadata(entries) => {
                let mut next = json.next_object()?;
                while let Some(key) = next {
                    entries.keys().append_value(key);
                    match json.peek()? {
                        Peek::Null => json.known_null().map(|()| entries.values().append_null())?,
                        _ => entries.values().append_value(json.next_str()?),
                    }
                    next = json.next_key()?;
                }
                entries.append(true).map_err(crate::Error::from)?;
            }
            ColumnBuilder::ObjectList { elements, lengths, nulls } => {
                let first_index = elements.row_count;
                let mut next = json.next_array()?;
                while next.is_some() {
                    elements.append_object(json)?;
                    next = json.array_step()?;
                }
                lengths.push(elements.row_count - first_index);
                nulls
                    .append(elements.row_count > first_index || self.field.value_type != ClassicType::Labels);
            }
            ColumnBuilder::AlwaysNull => json.known_skip(peek)?,
        }
        Ok(())
    }

    fn into_array(self) -> Result<ArrayRef> {
        Ok(match self.builder {
            ColumnBuilder::Plain(values) => values.finish().get_component(FieldComponent::Value)?,
            ColumnBuilder::Metadata(mut entries) => Arc::new(entries.finish()),
            ColumnBuilder::ObjectList { elements, lengths, mut nulls } => {
                let elements = elements.into_struct_array()?;
                let values: ArrayRef = match self.field.value_type {
                    ClassicType::Labels => Arc::clone(elements.column(0)),
                    _ => Arc::new(elements),
                };
                let element_field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
                Arc::new(ListArray::try_new(
                    element_field,
                    OffsetBuffer::from_lengths(lengths),
                    values,
                    nulls.finish(),
                )?)
            }
            ColumnBuilder::AlwaysNull => {
                new_null_array(self.field.to_arrow_field("UTC").data_type(), self.row_count)
            }
        })
    }
}
