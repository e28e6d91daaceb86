//! `POST /api/v1/query`. The statement is canceled when its response is dropped.

use std::collections::BTreeMap;
use std::future::ready;
use std::net::SocketAddr;

use axum::Json;
use axum::body::Body;
use axum::extract::{ConnectInfo, State};
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use cdfsql_engine::{Parameters, ScalarValue, Session, parse_parameter_value};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::error::{ApiError, ApiResult, JsonBody};
use super::events::{EVENT_STREAM_TYPE, Event, Frame};
use super::execute::{Execution, Output};
use super::file_format::FileFormat;
use super::state::{SharedState, apply_settings};
use crate::error::{SqlError, SqlResult, code};

/// Backpressure applies to the statement once this many frames are queued.
const MAX_QUEUED_FRAMES: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct QueryRequest {
    sql: String,
    /// By placeholder: `:name` or `$1`.
    #[serde(default)]
    parameters: BTreeMap<String, Parameter>,
    /// If present, the statements run in a new session with these settings.
    settings: Option<BTreeMap<String, String>>,
    format: Option<FileFormat>,
    max_rows: Option<usize>,
    max_bytes: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameter {
    #[serde(default, rename = "type")]
    value_type: ParameterType,
    value: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ParameterType {
    #[default]
    String,
    Bigint,
    Double,
    Boolean,
    Date,
    Timestamp,
}

pub(super) async fn run_query(
    State(state): SharedState,
    ConnectInfo(address): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    request: JsonBody<QueryRequest>,
) -> ApiResult<Response> {
    let Json(QueryRequest { sql, parameters, settings, format, max_rows, max_bytes }) = request?;
    let accepts_events = headers.get(ACCEPT).is_some_and(|accept| accept == EVENT_STREAM_TYPE);
    let format = format.or((!accepts_events).then_some(FileFormat::ArrowStream));
    if format.is_some() && max_rows.or(max_bytes).is_some() {
        let message =
            "max_rows and max_bytes do not apply to a file, which cannot report truncation; use LIMIT";
        return Err(ApiError::new(StatusCode::BAD_REQUEST, message));
    }
    let (max_rows, max_bytes) = (max_rows.unwrap_or(usize::MAX), max_bytes.unwrap_or(usize::MAX));
    let output = format.map_or(Output::Batches { max_rows, max_bytes }, Output::File);

    let (new_session, registration) = state.service.open_session(&state.login, address)?;
    let session = match settings {
        Some(settings) => apply_settings(&new_session, &settings).map(|()| new_session)?,
        None => state.session.clone(),
    };
    session.enable_local_files();
    let parameters = parse_parameters(parameters, &session)?;
    let (frames, mut receiver) = mpsc::channel(MAX_QUEUED_FRAMES);
    let service = state.service.clone();
    let execution = Execution { service, registration, session, sql, parameters, output, frames };
    let task = AbortOnDropHandle::new(tokio::spawn(execution.run_request()));
    let frames = stream::poll_fn(move |context| {
        let _abort_on_drop = &task;
        receiver.poll_recv(context)
    });
    match format.filter(|_| !accepts_events) {
        Some(format) => respond_with_file(frames.boxed(), format).await,
        None => {
            let body = Body::from_stream(frames.map(Frame::encode_frame));
            Ok(([(CONTENT_TYPE, EVENT_STREAM_TYPE)], body).into_response())
        }
    }
}

/// An error before the first byte is an error response. A later one aborts the connection.
async fn respond_with_file(frames: BoxStream<'static, Frame>, format: FileFormat) -> ApiResult<Response> {
    // The frames end without `Done` only if the task panicked.
    let panic_error = ApiError::from(SqlError::internal_error("internal error: the statement ended early"));
    let mut chunks = frames
        .chain(stream::once(ready(Frame::Event(Event::Error(panic_error)))))
        .take_while(|frame| ready(!matches!(frame, Frame::Event(Event::Done))))
        .filter_map(|frame| {
            ready(match frame {
                Frame::Data(bytes) => Some(Ok(bytes)),
                Frame::Event(Event::Error(error)) => Some(Err(error)),
                Frame::Event(_) => None,
            })
        })
        .boxed();
    let Some(first) = chunks.try_next().await? else { return Ok(StatusCode::NO_CONTENT.into_response()) };
    let body = Body::from_stream(stream::once(ready(Ok(first))).chain(chunks));
    Ok(([(CONTENT_TYPE, format.get_content_type())], body).into_response())
}

fn parse_parameters(parameters: BTreeMap<String, Parameter>, session: &Session) -> SqlResult<Parameters> {
    let time_zone = session.get_setting("timezone").unwrap_or_default();
    let (mut named, mut positional) = (Vec::new(), BTreeMap::new());
    let reject = |message: String| SqlError::new(code::INVALID_PARAMETER_VALUE, message);
    for (placeholder, parameter) in parameters {
        let value = parameter.parse_value(&time_zone);
        let value = value.map_err(|error| reject(format!("parameter {placeholder}: {error}")))?;
        if let Some(name) = placeholder.strip_prefix(':') {
            named.push((name.to_owned(), value));
        } else if let Some(Ok(number)) = placeholder.strip_prefix('$').map(str::parse::<usize>) {
            positional.insert(number, value);
        } else {
            return Err(reject(format!("parameter {placeholder} must be written as :name or $1")));
        }
    }
    if positional.is_empty() {
        return Ok(Parameters::from_named(named));
    }
    if !named.is_empty() || !positional.keys().copied().eq(1..=positional.len()) {
        return Err(reject(
            "parameters must all have names, or be numbered from $1 without a gap".to_owned(),
        ));
    }
    Ok(Parameters::from_positional(positional.into_values().collect()))
}

impl Parameter {
    fn parse_value(&self, time_zone: &str) -> cdfsql_engine::Result<ScalarValue> {
        let Some(text) = &self.value else { return Ok(ScalarValue::Null) };
        let data_type = match self.value_type {
            ParameterType::String => DataType::Utf8,
            ParameterType::Bigint => DataType::Int64,
            ParameterType::Double => DataType::Float64,
            ParameterType::Boolean => DataType::Boolean,
            ParameterType::Date => DataType::Date32,
            ParameterType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(time_zone.into())),
        };
        parse_parameter_value(text, &data_type, time_zone)
    }
}
