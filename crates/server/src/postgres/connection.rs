//! The lifecycle of one connection: the handshake, then the message loop.

use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use pgwire::messages::startup::{
    BackendKeyData, NegotiateProtocolVersion, SecretKey, Startup as StartupMessage,
};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::backend::Backend;
use super::endpoint::Endpoint;
use super::scram::authenticate_client;
use super::startup::{Startup, negotiate_startup};
use super::wire::{FrontendMessage, MessageReader, MessageWriter, Target, split_socket};
use crate::error::{SqlError, SqlResult, code};
use crate::service::{Connection, HandshakeLimiter, HandshakePermit, Login};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// The delay after a failure to accept, which usually means that file descriptors have run out.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(200);
/// Detects a dead peer, and keeps firewalls from dropping an idle connection.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(60);
/// Added to the statement size limit, so that the engine's more specific error is reported first.
const MESSAGE_OVERHEAD_BYTES: usize = 1 << 20;

/// Spawns a task on `tasks` for each connection. Never returns.
pub(crate) async fn accept_connections(listener: TcpListener, endpoint: Endpoint, tasks: TaskTracker) {
    let (endpoint, mut handshakes) = (Arc::new(endpoint), HandshakeLimiter::new());
    loop {
        match listener.accept().await {
            Ok((socket, address)) => {
                let permit = handshakes.acquire_permit().await;
                tasks.spawn(serve_connection(endpoint.clone(), socket, address, permit));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

async fn serve_connection(
    endpoint: Arc<Endpoint>,
    tcp: TcpStream,
    address: SocketAddr,
    permit: HandshakePermit,
) {
    tcp.set_nodelay(true).ok();
    SockRef::from(&tcp).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_INTERVAL)).ok();
    let handshake = async {
        let (socket, startup) = negotiate_startup(&endpoint, tcp).await?;
        let (mut reader, mut writer) = split_socket(socket, endpoint.stall_timeout);
        let client = log_in(&endpoint, startup, address, &mut reader, &mut writer).await;
        Some((reader, writer, client))
    };
    let handshake = tokio::select! {
        result = timeout(LOGIN_TIMEOUT, handshake) => result.ok().flatten(),
        () = permit.evicted.cancelled() => None,
        () = endpoint.service.stopping.cancelled() => None,
    };
    drop(permit);
    let Some((mut reader, mut writer, client)) = handshake else { return };
    let result = match client {
        Ok((login, startup)) => {
            run_session(&endpoint, login, startup, address, &mut reader, &mut writer).await
        }
        Err(error) => Err(error),
    };
    writer.close_connection(result.err()).await;
}

async fn log_in(
    endpoint: &Endpoint,
    startup: SqlResult<Startup>,
    address: SocketAddr,
    reader: &mut MessageReader,
    writer: &mut MessageWriter,
) -> SqlResult<(Login, Startup)> {
    let startup = startup?;
    if startup.minor_version > 0 || !startup.extensions.is_empty() {
        let extensions = startup.extensions.clone();
        writer
            .send_message(NegotiateProtocolVersion::new(StartupMessage::PROTOCOL_VERSION_3_0, extensions))?;
    }
    let login =
        authenticate_client(&endpoint.service.authenticator, &startup.user, address, reader, writer).await?;
    Ok((login, startup))
}

async fn run_session(
    endpoint: &Endpoint,
    login: Login,
    startup: Startup,
    address: SocketAddr,
    reader: &mut MessageReader,
    writer: &mut MessageWriter,
) -> SqlResult<()> {
    let service = &endpoint.service;
    let (session, registration) = service.open_session(&login, address)?;
    let connection = &registration.connection;
    writer.send_message(BackendKeyData::new(connection.id, SecretKey::I32(connection.cancel_key)))?;
    let mut backend = Backend::new(endpoint, session, connection.clone(), login, startup, writer)?;
    reader.set_max_message_bytes(
        service.engine.limits().max_statement_bytes.saturating_add(MESSAGE_OVERHEAD_BYTES),
    );

    let messages =
        AssertUnwindSafe(handle_messages(endpoint, connection, &mut backend, reader)).catch_unwind();
    // The other branches drop the running statement, which aborts its requests to CDF.
    tokio::select! {
        biased;
        () = service.stopped.cancelled() => Err(build_shutdown_error()),
        () = connection.terminated.cancelled() => {
            Err(SqlError::new(code::SHUTDOWN, "terminating connection due to administrator command"))
        }
        result = messages => {
            result.unwrap_or_else(|_| Err(SqlError::internal_error("internal error in cdfsql; see the server log")))
        }
    }
}

async fn handle_messages(
    endpoint: &Endpoint,
    connection: &Connection,
    backend: &mut Backend<'_>,
    reader: &mut MessageReader,
) -> SqlResult<()> {
    // Startup gets the same response as Sync: ParameterStatus messages, then ReadyForQuery.
    let mut message = FrontendMessage::Sync;
    while !matches!(message, FrontendMessage::Terminate) {
        let executes_next =
            matches!(&message, FrontendMessage::Describe(Target::Portal(name)) if reader.executes_next(name));
        let expects_ready = message.expects_ready();
        // Sync may be committing, and an interrupted commit would have an unknown outcome.
        let is_cancelable = !matches!(message, FrontendMessage::Sync);
        let result = tokio::select! {
            biased;
            result = backend.handle_message(message, executes_next) => result,
            () = connection.cancel_requested.notified(), if is_cancelable => {
                Err(SqlError::new(code::QUERY_CANCELED, "canceling statement due to user request"))
            }
            error = reader.wait_until_closed(), if is_cancelable => Err(error),
        };
        match result {
            Err(error) if error.is_fatal => return Err(error),
            Err(error) => backend.report_error(&error, expects_ready)?,
            Ok(()) => {}
        }
        backend.flush_if_due().await?;
        message = match reader.take_buffered_message()? {
            Some(message) => message,
            None => wait_for_message(endpoint, connection, backend.has_open_result(), reader).await?,
        };
    }
    Ok(())
}

async fn wait_for_message(
    endpoint: &Endpoint,
    connection: &Connection,
    has_open_result: bool,
    reader: &mut MessageReader,
) -> SqlResult<FrontendMessage> {
    loop {
        tokio::select! {
            biased;
            // A client that is part-way through a result may finish it while the server stops.
            () = endpoint.service.stopping.cancelled(), if !has_open_result => return Err(build_shutdown_error()),
            // A cancel request that arrives while idle must not cancel the next statement.
            () = connection.cancel_requested.notified() => {}
            message = reader.read_message() => return message,
            () = sleep(endpoint.stall_timeout), if has_open_result => {
                let message = format!("a result was left unread for {:?}", endpoint.stall_timeout);
                let hint = "read a result to its end, or close its cursor";
                return Err(SqlError::new(code::IDLE_IN_TRANSACTION, message).with_hint(hint));
            }
        }
    }
}

fn build_shutdown_error() -> SqlError {
    SqlError::new(code::SHUTDOWN, "the server is shutting down")
}
