//! `/_sim/`: what [`super::Simulator`]'s methods do, for tests in other languages.

use axum::response::Response;
use serde_json::{Value as Json, json};

use super::message::{HttpRequest, build_error_response, build_json_response};
use super::{ScriptedFault, State};
use crate::api::ApiError;
use crate::project::RawWrite;
use crate::settings::{build_unknown_setting_error, parse_count, parse_settings};
use crate::{Error, Fault, RequestKind, Result};

pub fn handle_request(state: &State, request: &HttpRequest) -> Response {
    match run_command(state, request) {
        Ok(json) => build_json_response(200, &json),
        Err(error) => build_error_response(&ApiError::bad_request(error.to_string())),
    }
}

fn run_command(state: &State, request: &HttpRequest) -> Result<Json> {
    let text = String::from_utf8_lossy(&request.body);
    match (request.method(), request.path()) {
        ("GET", "/_sim/counters") => return Ok(json!(state.request_log.lock().counters)),
        ("GET", "/_sim/requests") => return Ok(json!(state.request_log.lock().list_requests())),
        ("POST", "/_sim/reset") => state.reset_history(),
        ("POST", "/_sim/expire-tokens") => state.token_store.lock().expire_all(),
        ("POST", "/_sim/expire-cursors") => state.expire_sync_cursors(),
        ("POST", "/_sim/write") => {
            let write = serde_json::from_str(&text)
                .map_err(|error| Error::Invalid(format!("invalid write: {error}")));
            state.write_instances(&write?)?
        }
        ("POST", "/_sim/raw") => {
            let RawWrite { database, table, rows } = serde_json::from_str(&text)
                .map_err(|error| Error::Invalid(format!("invalid RAW write: {error}")))?;
            state.update_service(|project, _| Ok(project.with_raw_rows(&database, &table, rows)))?
        }
        ("POST", "/_sim/fail") => state.faults.lock().add_scripted_fault(parse_scripted_fault(&text)?),
        ("POST", "/_sim/options") => {
            state.update_service(|project, options| options.apply_settings(&text).map(|()| project))?
        }
        ("POST", "/_sim/project") => state.update_service(|project, _| project.with_document(&text, 0.0))?,
        (method, path) => return Err(Error::Invalid(format!("there is no {method} {path}"))),
    }
    Ok(json!({}))
}

/// Parses settings such as `kind=instances,fault=503,after=1,times=always`.
fn parse_scripted_fault(text: &str) -> Result<ScriptedFault> {
    let (mut kind, mut fault, mut after, mut times) = (RequestKind::Instances, Fault::ServerError, 0, 1);
    for (key, value) in parse_settings(text) {
        match key.as_str() {
            "kind" => kind = value.parse()?,
            "fault" => fault = value.parse()?,
            "after" => after = parse_count(&key, value)?,
            "times" if value == "always" => times = usize::MAX,
            "times" => times = parse_count(&key, value)?,
            _ => return Err(build_unknown_setting_error(&key, &["kind", "fault", "after", "times"])),
        }
    }
    Ok(ScriptedFault::new(kind, fault).after_requests(after).with_repetitions(times))
}
