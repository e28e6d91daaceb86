//! The definitions and the rows of sequences.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use async_stream::try_stream;
use futures::StreamExt;
use futures::stream::BoxStream;
use itertools::Itertools;
use jiter::Jiter;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::read::MAX_CLASSIC_PAGE_ROWS;
use super::resource::ClassicResource;
use crate::client::ListResponse;
use crate::http::page_size::PageSize;
use crate::http::request_error::RequestError;
use crate::http::{ApiRequest, CursorPage, Endpoint, EndpointClass, JSON_MEDIA_TYPE, Paginator, from_json};
use crate::json::{FieldBuilder, RowBuilder, RowError};
use crate::{ClassicId, Client, ErrorKind, FieldComponent, PropertyType, Reader, Result};

const SEQUENCE_CAPABILITY: &str = "sequencesAcl:READ";
pub(crate) const SEQUENCE_ROWS: Endpoint = Endpoint {
    path: "projects/{project}/sequences/data/list",
    class: EndpointClass::Classic,
    required_capabilities: SEQUENCE_CAPABILITY,
    accept: JSON_MEDIA_TYPE,
};
const MAX_PAGE_ROWS: usize = 10_000;
/// The estimated size of a value, used until a page has been received.
const BYTES_PER_VALUE: usize = 20;

/// The definition of a sequence.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sequence {
    pub id: i64,
    pub external_id: Option<String>,
    pub name: Option<String>,
    pub description: Option<String>,
    pub columns: Vec<SequenceColumn>,
}

/// A column of a [`Sequence`].
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SequenceColumn {
    #[serde(default)]
    pub external_id: String,
    pub name: Option<String>,
    pub description: Option<String>,
    pub value_type: SequenceValueType,
}

/// The type of a [`SequenceColumn`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SequenceValueType {
    String,
    Double,
    Long,
}

/// A read of the rows of one sequence. Its result has the row number, then `columns`.
#[derive(Clone, Debug)]
pub struct SequenceRead {
    pub sequence: Arc<Sequence>,
    /// Distinct indexes into the sequence's columns.
    pub columns: Vec<usize>,
    /// Row numbers are not negative, and an `end` of `i64::MAX` is no bound.
    pub row_numbers: Range<i64>,
    /// Estimated row count that the caller consumes. It never truncates the result.
    pub limit_hint: Option<usize>,
}

impl Client {
    /// Retrieves the sequence that has `external_id`.
    pub async fn retrieve_sequence(&self, external_id: &str) -> Result<Option<Sequence>> {
        if !ClassicId::External(external_id.to_owned()).is_valid() {
            return Ok(None);
        }
        let body = json!({"items": [{"externalId": external_id}], "ignoreUnknownIds": true});
        let endpoint = ClassicResource::Sequences.get_definition().by_ids;
        let request = ApiRequest::new_post(endpoint, "load the sequence's definition", body);
        Ok(self.fetch_metadata::<ListResponse<Sequence>>(request).await?.items.pop())
    }

    /// Lists the first `max_count` sequences, or none if the project or the login does not have their API.
    pub async fn list_sequences(&self, max_count: usize) -> Result<Vec<Sequence>> {
        if let Ok(false) = self.has_capability(SEQUENCE_CAPABILITY).await {
            return Ok(Vec::new());
        }
        let fetch_page = |cursor: Option<&str>| {
            let mut body = json!({"limit": max_count.clamp(1, MAX_CLASSIC_PAGE_ROWS)});
            cursor.into_iter().for_each(|cursor| body["cursor"] = json!(cursor));
            let endpoint = ClassicResource::Sequences.get_definition().list;
            self.fetch_metadata::<ListResponse<Sequence>>(ApiRequest::new_post(
                endpoint,
                "list the sequences",
                body,
            ))
        };
        let (mut sequences, mut paginator) = (Vec::new(), Paginator::default());
        while sequences.len() < max_count {
            match paginator.fetch_next_page(fetch_page).await {
                Ok(Some(page)) => sequences.extend(page.items),
                Ok(None) => break,
                Err(error) => match error.kind() {
                    ErrorKind::Forbidden | ErrorKind::Rejected | ErrorKind::Config
                        if sequences.is_empty() =>
                    {
                        break;
                    }
                    _ => return Err(error),
                },
            }
        }
        sequences.truncate(max_count);
        Ok(sequences)
    }
}

impl SequenceRead {
    /// Returns the body of its requests, without the fields for paging.
    pub fn build_request_body(&self) -> Json {
        let Range { start, end } = self.row_numbers;
        let all_columns = &self.sequence.columns;
        // A request must name at least one column.
        let names = self.columns.iter().chain(self.columns.is_empty().then_some(&0));
        let names =
            names.filter_map(|index| Some(all_columns.get(*index)?.external_id.as_str())).collect_vec();
        let fields = [
            Some(("id", json!(self.sequence.id))),
            (start > 0).then(|| ("start", json!(start))),
            (end < i64::MAX).then(|| ("end", json!(end))),
            (names.len() < all_columns.len()).then(|| ("columns", json!(names))),
        ];
        fields.into_iter().flatten().collect()
    }

    fn decode_page(&self, body: &[u8]) -> Result<RowPage, RequestError> {
        // The columns may follow the rows, so they are read in a pass of their own.
        let header: PageHeader = from_json(body)?;
        let columns = self.columns.iter().map(|index| &self.sequence.columns[*index]).collect_vec();
        if let Some(missing) = columns
            .iter()
            .find(|column| !header.columns.iter().any(|sent| sent.external_id == column.external_id))
        {
            return Err(RequestError::from_malformed_response(format_args!(
                "it lacks the column {}",
                missing.external_id
            )));
        }
        let find_field = |sent: &ColumnHeader| {
            Some(1 + columns.iter().position(|column| column.external_id == sent.external_id)?)
        };
        let field_indexes = header.columns.iter().map(find_field).collect_vec();
        let types =
            [SequenceValueType::Long].into_iter().chain(columns.iter().map(|column| column.value_type));
        let mut rows = RowBuilder::new(types.map(create_field_builder).collect());
        append_rows(&mut rows, &mut Jiter::new(body), &field_indexes).map_err(|error| match error {
            RowError::Syntax(error) => error.into(),
            RowError::DuplicateField => RequestError::from_malformed_response("a row has a field twice"),
            RowError::TypeMismatch { field_index, .. } => {
                let name =
                    field_index.checked_sub(1).map_or("rowNumber", |index| &columns[index].external_id);
                RequestError::from_malformed_response(format_args!(
                    "a value of {name} does not have the column's type"
                ))
            }
        })?;
        let arrays = rows.into_arrays().into_iter().map(|arrays| arrays.get_component(FieldComponent::Value));
        let arrays: Vec<_> = arrays.try_collect()?;
        let named = arrays.into_iter().enumerate().map(|(index, array)| (index.to_string(), array, true));
        let batch = RecordBatch::try_from_iter_with_nullable(named).map_err(crate::Error::from)?;
        Ok(RowPage { batch, cursor: header.next_cursor.filter(|cursor| !cursor.is_empty()) })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageHeader {
    columns: Vec<ColumnHeader>,
    #[serde(rename = "rows")]
    _rows: serde::de::IgnoredAny,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ColumnHeader {
    #[serde(default)]
    external_id: String,
}

struct RowPage {
    batch: RecordBatch,
    cursor: Option<String>,
}

impl CursorPage for RowPage {
    fn next_cursor(&self) -> Option<&str> {
        self.cursor.as_deref()
    }

    fn row_count(&self) -> usize {
        self.batch.num_rows()
    }
}

fn create_field_builder(value_type: SequenceValueType) -> FieldBuilder {
    let kind = match value_type {
        SequenceValueType::String => PropertyType::Reference,
        SequenceValueType::Double => PropertyType::Float64,
        SequenceValueType::Long => PropertyType::Int64,
    };
    FieldBuilder::new(&kind, false)
}

/// Appends the `rows` of a response. `field_indexes` has the field, if any, of each element of `values`.
fn append_rows(
    rows: &mut RowBuilder,
    json: &mut Jiter,
    field_indexes: &[Option<usize>],
) -> Result<(), RowError> {
    let mut next_key = json.next_object()?;
    while next_key.is_some_and(|key| key != "rows") {
        json.next_skip()?;
        next_key = json.next_key()?;
    }
    let mut next_row = json.next_array()?;
    while next_row.is_some() {
        let mut next_key = json.next_object()?;
        while let Some(key) = next_key {
            match key {
                "rowNumber" => rows.append_value(json, Some(0))?,
                "values" => {
                    let (mut next_value, mut field_indexes) = (json.next_array()?, field_indexes.iter());
                    while next_value.is_some() {
                        rows.append_value(json, field_indexes.next().copied().flatten())?;
                        next_value = json.array_step()?;
                    }
                }
                _ => json.next_skip()?,
            }
            next_key = json.next_key()?;
        }
        rows.finish_row();
        next_row = json.array_step()?;
    }
    Ok(())
}

impl Reader {
    /// Reads the rows of a sequence, by ascending row number.
    pub fn read_sequence_rows(&self, read: SequenceRead) -> BoxStream<'static, Result<RecordBatch>> {
        let (reader, read) = (self.clone(), Arc::new(read));
        try_stream! {
            let page_size = PageSize::new(MAX_PAGE_ROWS, BYTES_PER_VALUE * (read.columns.len() + 2));
            let (mut paginator, mut limit_hint) = (Paginator::default(), read.limit_hint);
            while read.row_numbers.start.max(0) < read.row_numbers.end {
                let mut body = read.build_request_body();
                body["limit"] = json!(limit_hint.take().unwrap_or(usize::MAX).clamp(1, page_size.get_row_limit()));
                let (read, page_size) = (Arc::clone(&read), page_size.clone());
                let fetch_page = |cursor: Option<&str>| {
                    cursor.into_iter().for_each(|cursor| body["cursor"] = json!(cursor));
                    let request = ApiRequest::new_post(SEQUENCE_ROWS, "read the sequence's rows", body);
                    reader.spawn_request(request, move |response| {
                        read.decode_page(response).inspect(|page| page_size.record_success(page.row_count(), response.len()))
                    })
                };
                let Some(page) = paginator.fetch_next_page(fetch_page).await? else { break };
                reader.metrics.add_rows(page.row_count());
                yield page.batch;
            }
        }
        .boxed()
    }
}
