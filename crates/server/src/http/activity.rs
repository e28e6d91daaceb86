//! Lists and cancels the running statements. Each request is one connection of the registry.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Json;
use axum::extract::{ConnectInfo, Path, State};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::error::{ApiError, ApiResult};
use super::state::{SharedState, WorkbenchState};
use crate::error::SqlResult;
use crate::service::Connection;

fn list_connections(state: &WorkbenchState, address: SocketAddr) -> SqlResult<Vec<Arc<Connection>>> {
    let (_, viewer) = state.service.open_session(&state.login, address)?;
    Ok(state.service.registry.list_visible_connections(&viewer.connection, false))
}

pub(super) async fn list_statements(
    State(state): SharedState,
    ConnectInfo(address): ConnectInfo<SocketAddr>,
) -> ApiResult<Json<Vec<Value>>> {
    let describe_statement = |connection: &Arc<Connection>| {
        let statement = connection.activity.lock().open_statements.last()?.clone();
        Some(json!({
            "id": connection.id,
            "sql": &*statement.text,
            "duration_ms": statement.started.elapsed().as_secs_f64() * 1e3,
            "row_count": statement.get_row_count(),
            "request_count": statement.get_cdf_usage().requests,
        }))
    };
    Ok(Json(list_connections(&state, address)?.iter().filter_map(describe_statement).collect()))
}

pub(super) async fn cancel_statement(
    State(state): SharedState,
    ConnectInfo(address): ConnectInfo<SocketAddr>,
    Path(id): Path<i32>,
) -> ApiResult<StatusCode> {
    let connection = list_connections(&state, address)?.into_iter().find(|connection| connection.id == id);
    let connection = connection
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("statement {id} is not running")))?;
    connection.cancel_requested.notify_one();
    Ok(StatusCode::NO_CONTENT)
}
