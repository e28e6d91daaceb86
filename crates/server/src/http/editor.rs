//! What the editor requests: the session's settings, completions, and the statements of a script.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use cdfsql_engine::SETTINGS;
use cdfsql_engine::editing::{complete_sql, find_statement_ranges};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiResult, JsonBody};
use super::offsets::{count_code_units, to_byte_offset};
use super::state::SharedState;

const MAX_CANDIDATE_COUNT: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CompletionRequest {
    sql: String,
    cursor: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AnalysisRequest {
    sql: String,
}

pub(super) async fn describe_session(State(state): SharedState) -> Json<Value> {
    let session = &state.session;
    let settings: BTreeMap<_, _> =
        SETTINGS.iter().filter_map(|(name, _)| Some((*name, session.get_setting(name)?))).collect();
    Json(json!({
        "user": session.get_user_name(),
        "project": session.engine().options().connection.as_ref().map(|config| config.project()),
        "settings": settings,
        "initial_sql": state.initial_sql,
    }))
}

pub(super) async fn complete_word(
    State(state): SharedState,
    request: JsonBody<CompletionRequest>,
) -> ApiResult<Json<Value>> {
    let Json(CompletionRequest { sql, cursor }) = request?;
    let mut completions = complete_sql(&state.session, &sql, to_byte_offset(&sql, cursor)).await;
    completions.candidates.truncate(MAX_CANDIDATE_COUNT);
    let start = count_code_units(&sql[..completions.start]);
    Ok(Json(json!({ "start": start, "candidates": completions.candidates })))
}

/// Lists the range and the placeholders of each statement. Placeholders are null if it does not parse.
pub(super) async fn analyze_script(
    State(state): SharedState,
    request: JsonBody<AnalysisRequest>,
) -> ApiResult<Json<Vec<Value>>> {
    let Json(AnalysisRequest { sql }) = request?;
    let (mut statements, mut byte_offset, mut end) = (Vec::new(), 0, 0);
    for range in find_statement_ranges(&sql, state.session.dialect()) {
        let start = end + count_code_units(&sql[byte_offset..range.start]);
        byte_offset = range.end;
        let text = &sql[range];
        end = start + count_code_units(text);
        let placeholders = state.session.parse_statement(text).ok().map(|parsed| parsed.list_placeholders());
        statements.push(json!({ "start": start, "end": end, "placeholders": placeholders }));
    }
    Ok(Json(statements))
}
