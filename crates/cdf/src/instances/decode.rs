//! Decodes a response of the query endpoint into a record batch.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, RecordBatchOptions, StringArray};
use arrow_schema::SchemaRef;
use itertools::Itertools;
use jiter::{Jiter, JiterError, Peek};

use crate::error::format_excerpt;
use crate::http::CursorPage;
use crate::http::request_error::RequestError;
use crate::json::{FieldArrays, FieldBuilder, MemberIndex, RowBuilder, RowError};
use crate::{Column, Error, ErrorKind, FieldComponent, InstanceField, InstanceRead, InstanceSource, Result};

/// Cursors are under a kilobyte, so a trailing one starts within this distance of the end of the body.
const CURSOR_SEARCH_BYTES: usize = 4096;

pub(crate) struct Page {
    pub batch: RecordBatch,
    pub spaces: StringArray,
    pub external_ids: StringArray,
    pub cursor: Option<String>,
}

impl Page {
    pub fn iter_ids(&self) -> impl Iterator<Item = (&str, &str)> {
        (0..self.spaces.len()).map(|row| (self.spaces.value(row), self.external_ids.value(row)))
    }
}

impl CursorPage for Page {
    fn next_cursor(&self) -> Option<&str> {
        self.cursor.as_deref()
    }

    fn row_count(&self) -> usize {
        self.batch.num_rows()
    }
}

pub(crate) struct PageDecoder {
    source: InstanceSource,
    columns: Vec<Column>,
    schema: SchemaRef,
    /// The distinct fields to build; `SPACE` and `EXTERNAL_ID` are indexes into it.
    fields: Vec<InstanceField>,
    properties: MemberIndex,
}

const SPACE: usize = 0;
const EXTERNAL_ID: usize = 1;

impl PageDecoder {
    pub fn new(read: &InstanceRead) -> Self {
        let requested =
            read.columns.iter().map(|column| column.field).filter(|field| *field != InstanceField::Identity);
        let fields: Vec<InstanceField> =
            [InstanceField::Space, InstanceField::ExternalId].into_iter().chain(requested).unique().collect();
        let get_property_name = |field: &InstanceField| Some(read.source.get_property(*field)?.name.clone());
        Self {
            source: read.source.clone(),
            columns: read.columns.clone(),
            schema: read.source.build_schema(&read.columns),
            properties: MemberIndex::new(fields.iter().map(get_property_name).collect()),
            fields,
        }
    }

    pub fn decode_page(&self, body: &[u8]) -> Result<Page, RequestError> {
        let create_builder = |field: &InstanceField| {
            FieldBuilder::new(self.source.get_value_type(*field), self.source.is_list(*field))
        };
        let mut rows = RowBuilder::new(self.fields.iter().map(create_builder).collect());
        let (mut result_set_count, mut cursor) = (0, None);
        let json = &mut Jiter::new(body);
        let mut next = json.next_object()?;
        while let Some(key) = next {
            match key {
                "items" => for_each_member(json, |json| {
                    result_set_count += 1;
                    self.read_rows(json, &mut rows, body)
                })?,
                "nextCursor" => cursor = read_cursor(json)?,
                _ => json.next_skip()?,
            }
            next = json.next_key()?;
        }
        json.finish()?;
        if result_set_count != 1 {
            return Err(RequestError::from_malformed_response("it does not contain exactly one result set"));
        }
        let page = self.assemble_page(rows, cursor)?;
        if page.spaces.null_count() + page.external_ids.null_count() > 0 {
            return Err(RequestError::from_malformed_response("an instance has no id"));
        }
        Ok(page)
    }

    fn assemble_page(&self, rows: RowBuilder, cursor: Option<String>) -> Result<Page> {
        let row_count = rows.row_count();
        let field_arrays = rows.into_arrays();
        let identity = FieldArrays::from_components(&field_arrays[SPACE], &field_arrays[EXTERNAL_ID]);
        let array = |column: &Column| {
            self.find_field_index(column.field)
                .map_or(&identity, |field_index| &field_arrays[field_index])
                .get_component(column.component)
        };
        let arrays = self.columns.iter().map(array).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(row_count));
        Ok(Page {
            batch: RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?,
            spaces: identity.get_component(FieldComponent::Space)?.as_string().clone(),
            external_ids: identity.get_component(FieldComponent::ExternalId)?.as_string().clone(),
            cursor,
        })
    }

    fn read_rows(&self, json: &mut Jiter, rows: &mut RowBuilder, body: &[u8]) -> Result<(), RequestError> {
        let mut has_next = json.next_array()?.is_some();
        while has_next {
            let row_offset = json.current_index();
            self.read_row(json, rows).map_err(|error| match error {
                RowError::Syntax(error) => error.into(),
                RowError::DuplicateField => {
                    RequestError::from_malformed_response("an instance has the same field twice")
                }
                RowError::TypeMismatch { field_index, offset } => {
                    let field_name = self.source.get_field_name(self.fields[field_index]);
                    let expected_type = rows.describe_field_type(field_index);
                    build_type_mismatch_error(
                        field_name,
                        &expected_type,
                        &body[row_offset..],
                        &body[offset..],
                    )
                }
            })?;
            has_next = json.array_step()?.is_some();
        }
        Ok(())
    }

    fn read_row(&self, json: &mut Jiter, rows: &mut RowBuilder) -> Result<(), RowError> {
        let mut next = json.next_object()?;
        while let Some(key) = next {
            match key {
                // Properties nest under the view's space and then its name. Only one view is requested.
                "properties" => for_each_member(json, |json| {
                    for_each_member(json, |json| rows.append_members(json, &self.properties))
                })?,
                "space" => rows.append_value(json, Some(SPACE))?,
                "externalId" => rows.append_value(json, Some(EXTERNAL_ID))?,
                "createdTime" => {
                    rows.append_value(json, self.find_field_index(InstanceField::CreatedTime))?
                }
                "lastUpdatedTime" => {
                    rows.append_value(json, self.find_field_index(InstanceField::LastUpdatedTime))?
                }
                "deletedTime" => {
                    rows.append_value(json, self.find_field_index(InstanceField::DeletedTime))?
                }
                "version" => rows.append_value(json, self.find_field_index(InstanceField::Version))?,
                "type" => rows.append_value(json, self.find_field_index(InstanceField::Type))?,
                "startNode" => rows.append_value(json, self.find_field_index(InstanceField::StartNode))?,
                "endNode" => rows.append_value(json, self.find_field_index(InstanceField::EndNode))?,
                _ => json.next_skip()?,
            }
            next = json.next_key()?;
        }
        rows.finish_row();
        Ok(())
    }

    fn find_field_index(&self, field: InstanceField) -> Option<usize> {
        self.fields.iter().position(|candidate| *candidate == field)
    }
}

/// Finds the cursor if it ends the response, so that the next request can start before rows are decoded.
pub(crate) fn find_trailing_cursor(body: &[u8]) -> Option<String> {
    const KEY: &[u8] = b"\"nextCursor\"";
    let tail = &body[body.len().saturating_sub(CURSOR_SEARCH_BYTES)..];
    let after_key = &tail[tail.windows(KEY.len()).rposition(|window| window == KEY)? + KEY.len()..];
    let value = after_key.trim_ascii().strip_prefix(b":")?.strip_suffix(b"}")?;
    let json = &mut Jiter::new(value);
    read_cursor(json).ok()?.filter(|_| json.finish().is_ok())
}

fn read_cursor(json: &mut Jiter) -> Result<Option<String>, RequestError> {
    let mut cursor = None;
    for_each_member::<JiterError>(json, |json| {
        match json.peek()? {
            Peek::Null => json.known_null()?,
            _ => cursor = Some(json.next_str()?.to_owned()).filter(|cursor| !cursor.is_empty()),
        }
        Ok(())
    })?;
    Ok(cursor)
}

/// Reads each value of an object that may also be null.
fn for_each_member<E: From<JiterError>>(
    json: &mut Jiter,
    mut read: impl FnMut(&mut Jiter) -> Result<(), E>,
) -> Result<(), E> {
    if json.peek()? == Peek::Null {
        return Ok(json.known_null()?);
    }
    let mut more = json.next_object_bytes()?.is_some();
    while more {
        read(json)?;
        more = json.next_key_bytes()?.is_some();
    }
    Ok(())
}

/// `row_json` and `value_json` start at the instance and at its offending value.
fn build_type_mismatch_error(
    field_name: &str,
    expected_type: &str,
    row_json: &[u8],
    value_json: &[u8],
) -> RequestError {
    let parse_first_value =
        |json| serde_json::Deserializer::from_slice(json).into_iter::<serde_json::Value>().next()?.ok();
    let Some((row, value)) = parse_first_value(row_json).zip(parse_first_value(value_json)) else {
        return RequestError::from_malformed_response(
            "an instance is truncated or contains a number out of range",
        );
    };
    let format_component = |name: &str| format_excerpt(row[name].as_str().unwrap_or_default(), 100);
    let message = format!(
        "{field_name} of {}:{} is {}, which does not fit its type, {expected_type}",
        format_component("space"),
        format_component("externalId"),
        format_excerpt(&value.to_string(), 60),
    );
    let hint = "if the view has changed since it was loaded, connect again; otherwise leave that column out";
    Error::new(ErrorKind::Decode, message).with_hint(hint).into()
}
