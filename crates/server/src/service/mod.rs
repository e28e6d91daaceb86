//! What all protocols share. Nothing here knows a message format.

mod audit;
mod auth;
mod handshakes;
mod metrics;
mod random;
mod registry;
mod throttle;

use std::net::SocketAddr;
use std::sync::Arc;

use cdfsql_engine::{Engine, Session};
use tokio_util::sync::CancellationToken;

pub(crate) use self::audit::AuditRecord;
pub(crate) use self::auth::{Authenticator, Credential, Login};
pub(crate) use self::handshakes::{HandshakeLimiter, HandshakePermit};
use self::metrics::Metrics;
pub(crate) use self::random::generate_random_bytes;
pub(crate) use self::registry::{Connection, ConnectionState, Registration, Registry, RunningStatement};
use crate::error::{Result, SqlResult};
use crate::options::ServerOptions;

pub(crate) struct Service {
    pub engine: Engine,
    pub authenticator: Authenticator,
    pub registry: Arc<Registry>,
    pub metrics: Arc<Metrics>,
    /// No new work is accepted.
    pub stopping: CancellationToken,
    /// Running statements are canceled too.
    pub stopped: CancellationToken,
    extension: Option<Arc<dyn cdfsql_engine::SessionExtension>>,
}

impl Service {
    pub fn new(engine: Engine, options: &ServerOptions) -> Result<Self> {
        let metrics = Arc::new(Metrics::new()?);
        let stopped = CancellationToken::new();
        Ok(Self {
            authenticator: Authenticator::new(
                engine.clone(),
                options.temporary_login.clone(),
                metrics.clone(),
            )?,
            engine,
            registry: Arc::new(Registry::new(options.max_connections, metrics.clone())),
            metrics,
            stopping: stopped.child_token(),
            stopped,
            extension: options.extension.clone(),
        })
    }

    /// Registers the connection of an authenticated client, within the connection limits, and opens its session.
    pub fn open_session(&self, login: &Login, address: SocketAddr) -> SqlResult<(Session, Registration)> {
        let registration = self.registry.register_connection(login, address)?;
        let session = self.engine.create_session(login.identity.clone())?;
        if let Some(extension) = &self.extension {
            session.add_extension(extension.clone());
        }
        Ok((session, registration))
    }

    /// Lists `statement`, which must already be redacted, as running until the result is dropped.
    pub fn begin_statement(&self, connection: &Arc<Connection>, statement: Arc<str>) -> AuditRecord {
        AuditRecord::new(connection.clone(), self.metrics.clone(), statement)
    }
}
