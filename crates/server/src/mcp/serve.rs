//! Opens the session of an MCP client, and serves it.

use std::net::{Ipv4Addr, SocketAddr};

use cdfsql_engine::{Engine, Identity};
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;

use super::handler::ToolHandler;
use super::query::QueryRunner;
use super::response::ResponseLimits;
use crate::error::{Error, Result};
use crate::options::ServerOptions;
use crate::service::Service;

/// The configuration of [`serve_mcp`]. The engine's [`Limits`](cdfsql_engine::Limits) bound the time, the memory and
/// the CDF requests of each statement.
#[derive(Clone, Debug)]
pub struct McpOptions {
    pub identity: Identity,
    /// The session's `timezone` setting, unless it is the user's default.
    pub time_zone: Option<String>,
    /// The rows that one tool call returns.
    pub max_row_count: usize,
    /// The size of one tool call's response.
    pub max_response_bytes: usize,
}

fn to_setup_error(cause: impl ToString) -> Error {
    Error::Setup(cause.to_string())
}

/// Serves one client on standard input and output, until it closes standard input.
pub async fn serve_mcp(engine: Engine, options: McpOptions) -> Result<()> {
    let service = Service::new(engine, &ServerOptions::default())?;
    let login = service.authenticator.create_local_login(options.identity).map_err(to_setup_error)?;
    let (session, registration) =
        service.open_session(&login, SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).map_err(to_setup_error)?;
    session.disable_literal_credentials();
    if let Some(time_zone) = &options.time_zone {
        session.set_setting("timezone", time_zone).map_err(to_setup_error)?;
    }
    "mcp".clone_into(&mut registration.connection.activity.lock().application);
    registration.connection.activity.lock().database = session.get_setting("catalog").unwrap_or_default();
    let limits =
        ResponseLimits { max_row_count: options.max_row_count, max_bytes: options.max_response_bytes };
    let handler = ToolHandler::new(QueryRunner { service, session, registration, limits });
    match handler.serve(rmcp::transport::stdio()).await {
        Ok(server) => server.waiting().await.map(drop).map_err(to_setup_error),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(to_setup_error(error)),
    }
}
