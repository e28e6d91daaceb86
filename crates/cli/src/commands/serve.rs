use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};

use cdfsql_engine::Engine;
use cdfsql_server::{Server, ServerOptions, Tls};

use crate::arguments::ServerArguments;
use crate::error::{CliError, Result, print_line};
use crate::signals;
use crate::terminal::print_message;

const DEMO_USER: &str = "demo";

pub async fn run_server(engine: Engine, arguments: ServerArguments) -> Result<()> {
    serve_until_stopped(engine, build_server_options(arguments), |server| {
        if let Some(advice) = server.get_setup_hint() {
            print_message(advice);
        }
        Ok(())
    })
    .await
}

/// Serves with temporary credentials that are valid until the process exits.
pub async fn run_demo_server(engine: Engine, arguments: ServerArguments, catalog: &str) -> Result<()> {
    let has_address = arguments.listen.is_some();
    let password = uuid::Uuid::new_v4().simple().to_string();
    let mut options = build_server_options(arguments);
    options.temporary_login = Some((DEMO_USER.to_owned(), password.clone()));
    // Fall back to an ephemeral port if another server is listening on the default one.
    if !has_address && TcpListener::bind(&options.listen).is_err_and(|e| e.kind() == ErrorKind::AddrInUse) {
        options.listen = format!("{}:0", Ipv4Addr::LOCALHOST);
    }
    let database = percent_encoding::utf8_percent_encode(catalog, PATH_ESCAPE_SET);
    serve_until_stopped(engine, options, |server| {
        print_line(format_args!("postgresql://{DEMO_USER}:{password}@{}/{database}", server.address()))
    })
    .await
}

const PATH_ESCAPE_SET: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'_');

fn build_server_options(arguments: ServerArguments) -> ServerOptions {
    let defaults = ServerOptions::default();
    ServerOptions {
        listen: arguments.listen.unwrap_or(defaults.listen),
        tls: arguments.tls_cert.zip(arguments.tls_key).map(|(cert, key)| Tls::Files { cert, key }),
        status_listen: arguments.status_listen,
        max_connections: arguments
            .max_connections
            .map_or(defaults.max_connections, |max_connections| max_connections as usize),
        ..defaults
    }
}

async fn serve_until_stopped(
    engine: Engine,
    options: ServerOptions,
    on_started: impl FnOnce(&Server) -> Result<()>,
) -> Result<()> {
    let stop = signals::listen_for_shutdown()?;
    let server = cdfsql_server::start_server(engine, options).await.map_err(CliError::from_usage_error)?;
    print_line(format_args!("listening on {}", server.address()))?;
    if let Some(address) = server.status_address() {
        print_line(format_args!("status on http://{address}"))?;
    }
    on_started(&server)?;
    stop.await;
    // A second signal exits without waiting for running statements.
    signals::run_until_cancelled(signals::listen_for_shutdown()?, async {
        server.shutdown().await;
        Ok(())
    })
    .await
}
