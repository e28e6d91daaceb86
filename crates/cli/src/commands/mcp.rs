//! `cdfsql mcp`.

use std::time::Duration;

use cdfsql_engine::{Engine, Identity, Limits};
use cdfsql_server::{McpOptions, serve_mcp};

use crate::arguments::{LimitArguments, McpArguments};
use crate::error::{CliError, Result};
use crate::signals;

const DEFAULT_STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

pub fn build_limits(arguments: &McpArguments) -> Limits {
    let statement_timeout = arguments.limits.statement_timeout.or(Some(DEFAULT_STATEMENT_TIMEOUT));
    let limits = LimitArguments { statement_timeout, ..arguments.limits }.with_server_defaults().to_limits();
    Limits { max_cdf_requests: Some(arguments.max_cdf_requests), ..limits }
}

pub async fn run_mcp(engine: Engine, arguments: McpArguments) -> Result<()> {
    let options = McpOptions {
        identity: arguments.user.map_or(Identity::Administrator, Identity::User),
        time_zone: arguments.timezone,
        max_row_count: arguments.max_rows as usize,
        max_response_bytes: (arguments.max_response_kb as usize).saturating_mul(1024),
    };
    let shutdown = signals::listen_for_shutdown()?;
    tokio::select! {
        result = serve_mcp(engine, options) => result.map_err(CliError::from_usage_error),
        () = shutdown => Ok(()),
    }
}
