//! Decodes RAW rows into a record batch, or into the schema that fits them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::{ArrayBuilder, StringBuilder, TimestampMicrosecondBuilder};
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{Field, Schema, SchemaRef};
use itertools::Itertools;
use jiter::{Jiter, Peek};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::read::{RawField, RawRead, RawTableId};
use super::schema::{Number, RawSchema};
use super::value_builder::{ValueBuilder, read_text};
use crate::error::format_excerpt;
use crate::http::request_error::RequestError;
use crate::item_pages::ItemDecoder;
use crate::{Error, ErrorKind, Result};

pub(super) struct RowDecoder {
    table: RawTableId,
    fields: Vec<RawField>,
    schema: SchemaRef,
    /// For each column of the table's schema, its index in `fields` if it is read.
    field_indexes: HashMap<String, Option<usize>>,
    reads_rescued_columns: bool,
    reads_document: bool,
}

pub(super) struct RowBuilders {
    keys: StringBuilder,
    times: TimestampMicrosecondBuilder,
    /// By index in `fields`. `None` for a field that is not a [`RawField::Column`].
    columns: Vec<Option<ValueBuilder>>,
    /// The values of [`RawField::RescuedColumns`] or [`RawField::Document`].
    objects: StringBuilder,
    /// The current row's value for `objects`.
    object_text: Vec<u8>,
}

impl RowDecoder {
    pub fn new(read: &RawRead) -> Self {
        let mut field_indexes: HashMap<_, _> =
            read.schema.columns.keys().map(|name| (name.clone(), None)).collect();
        let mut arrow_fields = Vec::new();
        for (index, field) in read.fields.iter().enumerate() {
            if let RawField::Column(name) = field {
                field_indexes.insert(name.clone(), Some(index));
            }
            arrow_fields.push(Field::new(index.to_string(), field.get_data_type(&read.schema), true));
        }
        Self {
            table: read.table.clone(),
            fields: read.fields.clone(),
            schema: Arc::new(Schema::new(arrow_fields)),
            field_indexes,
            reads_rescued_columns: read.fields.contains(&RawField::RescuedColumns),
            reads_document: read.fields.contains(&RawField::Document),
        }
    }

    /// Decodes the response to a key lookup.
    pub fn decode_row(&self, body: &[u8]) -> Result<RecordBatch, RequestError> {
        let (mut rows, json) = (self.create_rows(), &mut Jiter::new(body));
        self.append_item(&mut rows, json, body)?;
        json.finish()?;
        Ok(self.finish_rows(rows)?)
    }

    /// `row_json` starts at the row, which is the one at `row_index` in `rows`.
    fn append_columns(
        &self,
        rows: &mut RowBuilders,
        row_index: usize,
        json: &mut Jiter,
        row_json: &[u8],
    ) -> Result<(), RequestError> {
        let mut next = json.next_object()?;
        while let Some(name) = next {
            match self.field_indexes.get(name) {
                Some(&Some(index)) if let Some(builder) = &mut rows.columns[index] => {
                    if builder.length() > row_index {
                        return Err(RequestError::from_malformed_response("a row has the same column twice"));
                    }
                    if !builder.append_next(json)? {
                        return Err(self.build_type_mismatch_error(index, row_json));
                    }
                }
                None if self.reads_rescued_columns => {
                    let text = &mut rows.object_text;
                    text.push(if text.is_empty() { b'{' } else { b',' });
                    serde_json::to_writer(&mut *text, name)?;
                    text.push(b':');
                    text.extend_from_slice(read_text(json)?);
                }
                _ => json.next_skip()?,
            }
            next = json.next_key()?;
        }
        if !rows.object_text.is_empty() {
            rows.object_text.push(b'}');
        }
        Ok(())
    }

    fn build_type_mismatch_error(&self, field_index: usize, row_json: &[u8]) -> RequestError {
        #[derive(Deserialize)]
        struct Row {
            key: String,
            columns: HashMap<String, Box<RawValue>>,
        }

        let row = Row::deserialize(&mut serde_json::Deserializer::from_slice(row_json));
        let (Ok(row), RawField::Column(name)) = (row, &self.fields[field_index]) else {
            return RequestError::from_malformed_response("a row is truncated");
        };
        let message = format!(
            "column {} of the row with key '{}' is {}, which does not fit the type that was inferred from other rows",
            format_excerpt(name, 100),
            format_excerpt(&row.key, 200),
            format_excerpt(row.columns.get(name).map_or("", |value| value.get()), 60),
        );
        let hint = format!(
            "run SET raw_inference = 'all_rows' first, which widens the columns of {} to fit every row",
            self.table
        );
        Error::new(ErrorKind::Decode, message).with_hint(hint).into()
    }
}

impl ItemDecoder for RowDecoder {
    type Rows = RowBuilders;

    fn create_rows(&self) -> RowBuilders {
        let create_builder = |(field, arrow_field): (&RawField, &Arc<Field>)| {
            matches!(field, RawField::Column(_)).then(|| ValueBuilder::new(arrow_field.data_type()))
        };
        RowBuilders {
            keys: StringBuilder::new(),
            times: TimestampMicrosecondBuilder::new().with_timezone("UTC"),
            columns: self.fields.iter().zip(self.schema.fields()).map(create_builder).collect(),
            objects: StringBuilder::new(),
            object_text: Vec::new(),
        }
    }

    fn append_item(&self, rows: &mut RowBuilders, json: &mut Jiter, body: &[u8]) -> Result<(), RequestError> {
        let (row_index, row_json) = (rows.keys.len(), &body[json.current_index()..]);
        let mut next = json.next_object()?;
        while let Some(name) = next {
            match name {
                "key" => rows.keys.append_value(json.next_str()?),
                "lastUpdatedTime" => {
                    let peek = json.peek()?;
                    if let Number::Integer(time_ms) = Number::parse_next(json, peek)? {
                        rows.times.append_value(time_ms.saturating_mul(1000));
                    }
                }
                "columns" => match json.peek()? {
                    Peek::Null => json.known_null()?,
                    _ if self.reads_document => rows.object_text.extend_from_slice(read_text(json)?),
                    _ => self.append_columns(rows, row_index, json, row_json)?,
                },
                _ => json.next_skip()?,
            }
            next = json.next_key()?;
        }
        if rows.keys.len() != row_index + 1 || rows.times.len() != row_index + 1 {
            return Err(RequestError::from_malformed_response("a row lacks its key or its lastUpdatedTime"));
        }
        rows.columns.iter_mut().flatten().for_each(|builder| builder.pad_to_length(row_index + 1));
        let object = str::from_utf8(&rows.object_text).map_err(RequestError::from_malformed_response)?;
        rows.objects.append_option(Some(object).filter(|text| !text.is_empty()));
        rows.object_text.clear();
        Ok(())
    }

    fn finish_rows(&self, rows: RowBuilders) -> Result<RecordBatch> {
        let RowBuilders { mut keys, mut times, columns, mut objects, .. } = rows;
        let options = RecordBatchOptions::new().with_row_count(Some(keys.len()));
        let build_array = |(field, column): (&RawField, Option<ValueBuilder>)| -> Result<ArrayRef> {
            Ok(match (field, column) {
                (_, Some(column)) => column.into_array()?,
                (RawField::Key, _) => Arc::new(keys.finish()),
                (RawField::LastUpdatedTime, _) => Arc::new(times.finish()),
                _ => Arc::new(objects.finish()),
            })
        };
        let arrays = self.fields.iter().zip(columns).map(build_array).try_collect()?;
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }
}

/// Widens a schema to fit each page. Its batches have only a row count.
#[derive(Default)]
pub(super) struct SchemaDecoder {
    pub schema: Mutex<RawSchema>,
}

impl ItemDecoder for SchemaDecoder {
    type Rows = RawSchema;

    fn create_rows(&self) -> RawSchema {
        RawSchema::default()
    }

    fn append_item(&self, rows: &mut RawSchema, json: &mut Jiter, _: &[u8]) -> Result<(), RequestError> {
        let mut next = json.next_object()?;
        while let Some(name) = next {
            if name == "columns" && json.peek()? != Peek::Null {
                rows.include_row(json)?;
            } else {
                json.next_skip()?;
            }
            next = json.next_key()?;
        }
        Ok(())
    }

    fn finish_rows(&self, rows: RawSchema) -> Result<RecordBatch> {
        self.schema.lock().merge_columns(&rows);
        let options = RecordBatchOptions::new().with_row_count(Some(rows.row_count));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)?)
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::cast::AsArray;
    use arrow_array::types::TimestampMicrosecondType;
    use serde_json::Value as Json;

    use super::*;
    use crate::item_pages::decode_item_page;
    use crate::test_support::load_sample;

    #[test]
    fn recorded_rows_decode_to_their_values() {
        let Some(text) = load_sample("recorded/raw-rows-and-cursors.json") else { return };
        let exchanges: Vec<Json> = serde_json::from_slice(&text).unwrap();
        let find_body = |path_suffix: &str| {
            let exchange =
                exchanges.iter().find(|exchange| exchange["path"].as_str().unwrap().ends_with(path_suffix));
            exchange.unwrap()["response"].to_string().into_bytes()
        };
        let page = find_body("rows?filterNullFields=false&limit=10000");
        let inference = SchemaDecoder::default();
        decode_item_page(&inference, &page).unwrap();
        let table = RawTableId { database: "db".into(), table: "table".into() };
        let fields = vec![RawField::Key, RawField::Column("abc".into()), RawField::LastUpdatedTime];
        let decoder = RowDecoder::new(&RawRead::new(table, Arc::new(inference.schema.into_inner()), fields));
        let batch = decode_item_page(&decoder, &page).unwrap().batch;
        let list_strings =
            |index: usize| batch.column(index).as_string::<i32>().iter().flatten().collect_vec();
        assert_eq!(list_strings(0), ["c", "123", "a", "abc"]);
        assert_eq!(list_strings(1), ["foo", "foo", "foo", r#"{"cde":1}"#]);
        assert_eq!(
            batch.column(2).as_primitive::<TimestampMicrosecondType>().value(0),
            1_782_902_209_790_000
        );
        assert_eq!(decoder.decode_row(&find_body("rows/abc")).unwrap(), batch.slice(3, 1));
    }
}
