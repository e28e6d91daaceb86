//! The open connections and their running statements: to limit, list and cancel them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use cdfsql_engine::{Identity, ReadMetrics, ReadMetricsSnapshot};
use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::auth::Login;
use super::metrics::Metrics;
use super::random::generate_random_bytes;
use crate::error::{SqlError, SqlResult, code};

pub(crate) struct Registry {
    pub started_at: DateTime<Utc>,
    connections: Mutex<BTreeMap<i32, Arc<Connection>>>,
    max_connections: usize,
    metrics: Arc<Metrics>,
}

/// An authenticated client.
pub(crate) struct Connection {
    /// Positive, and unique among the open connections.
    pub id: i32,
    /// Lets an unauthenticated request cancel this connection's statement.
    pub cancel_key: i32,
    pub user: String,
    pub address: SocketAddr,
    pub connected_at: DateTime<Utc>,
    pub cancel_requested: Notify,
    pub terminated: CancellationToken,
    pub activity: Mutex<Activity>,
    identity: Identity,
}

#[derive(Clone, Default)]
pub(crate) struct Activity {
    pub database: String,
    pub application: String,
    pub state: ConnectionState,
    /// The statements whose results are still open, oldest first.
    pub open_statements: Vec<Arc<RunningStatement>>,
    pub last_statement: Option<Arc<RunningStatement>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ConnectionState {
    #[default]
    Idle,
    Active,
    IdleInTransaction,
    IdleInFailedTransaction,
}

pub(crate) struct RunningStatement {
    /// Redacted and truncated.
    pub text: Arc<str>,
    pub database: String,
    pub application: String,
    pub started_at: DateTime<Utc>,
    /// `started_at` on the monotonic clock.
    pub started: Instant,
    /// The rows sent to the client.
    pub row_count: AtomicU64,
    pub read_metrics: OnceLock<ReadMetrics>,
}

/// Removes its connection from the registry when it is dropped.
pub(crate) struct Registration {
    pub connection: Arc<Connection>,
    registry: Arc<Registry>,
}

impl Registry {
    pub(super) fn new(max_connections: usize, metrics: Arc<Metrics>) -> Self {
        Self { started_at: Utc::now(), connections: Mutex::default(), max_connections, metrics }
    }

    pub(super) fn register_connection(
        self: &Arc<Self>,
        login: &Login,
        address: SocketAddr,
    ) -> SqlResult<Registration> {
        let mut connections = self.connections.lock();
        if connections.len() >= self.max_connections {
            self.metrics.refused_connections.increment(1);
            let message = format!("the server has its limit of {} connections", self.max_connections);
            let hint = "close idle connections, or start the server with a larger --max-connections";
            return Err(SqlError::new(code::TOO_MANY_CONNECTIONS, message).with_hint(hint));
        }
        if let Some(limit) = login.max_connections
            && connections.values().filter(|connection| connection.identity == login.identity).count()
                >= limit as usize
        {
            self.metrics.refused_connections.increment(1);
            let message = format!("user \"{}\" has reached max_connections, which is {limit}", login.user);
            return Err(
                SqlError::new(code::TOO_MANY_CONNECTIONS, message).with_hint("close idle connections")
            );
        }
        loop {
            let id = (i32::from_be_bytes(generate_random_bytes()?) & i32::MAX).max(1);
            let Entry::Vacant(entry) = connections.entry(id) else { continue };
            let connection = entry.insert(Arc::new(Connection {
                id,
                cancel_key: i32::from_be_bytes(generate_random_bytes()?),
                user: login.user.clone(),
                address,
                connected_at: Utc::now(),
                cancel_requested: Notify::new(),
                terminated: CancellationToken::new(),
                activity: Mutex::default(),
                identity: login.identity.clone(),
            }));
            self.metrics.connections.increment(1);
            return Ok(Registration { connection: connection.clone(), registry: self.clone() });
        }
    }

    /// Returns the connections that `viewer` may see and stop: its user's, or all for an administrator.
    pub fn list_visible_connections(
        &self,
        viewer: &Connection,
        is_administrator: bool,
    ) -> Vec<Arc<Connection>> {
        let connections = self.connections.lock();
        let is_visible =
            |connection: &&Arc<Connection>| is_administrator || connection.identity == viewer.identity;
        let mut visible: Vec<_> = connections.values().filter(is_visible).cloned().collect();
        visible.sort_by_key(|connection| connection.connected_at);
        visible
    }

    pub fn has_connection(&self, id: i32) -> bool {
        self.connections.lock().contains_key(&id)
    }

    /// Does nothing unless `cancel_key` is that of connection `id`.
    pub fn cancel_with_key(&self, id: i32, cancel_key: i32) {
        if let Some(connection) =
            self.connections.lock().get(&id).filter(|found| found.cancel_key == cancel_key)
        {
            connection.cancel_requested.notify_one();
        }
    }
}

impl RunningStatement {
    pub fn get_row_count(&self) -> u64 {
        self.row_count.load(Ordering::Relaxed)
    }

    /// Returns what the statement has read from CDF so far.
    pub fn get_cdf_usage(&self) -> ReadMetricsSnapshot {
        self.read_metrics.get().map(ReadMetrics::take_snapshot).unwrap_or_default()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.connections.lock().remove(&self.connection.id);
        self.registry.metrics.connections.decrement(1);
    }
}
