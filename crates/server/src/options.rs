use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cdfsql_engine::SessionExtension;

/// The configuration of a server.
#[derive(Clone)]
pub struct ServerOptions {
    /// `HOST:PORT`. Port 0 takes a free one. Any address but loopback needs `tls`.
    pub listen: String,
    /// The certificate for clients that request TLS.
    pub tls: Option<Tls>,
    /// Where to serve `/health` and `/metrics` over HTTP.
    pub status_listen: Option<String>,
    /// The maximum number of authenticated connections.
    pub max_connections: usize,
    /// The user name and password of an administrator who exists only while this server runs.
    pub temporary_login: Option<(String, String)>,
    /// Further tables and functions for every session.
    pub extension: Option<Arc<dyn SessionExtension>>,
    /// How long a client may leave a result unread before its connection is closed.
    pub stall_timeout: Duration,
    /// How long running statements get to finish when the server stops.
    pub stop_timeout: Duration,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:5432".to_owned(),
            tls: None,
            status_listen: None,
            max_connections: 200,
            temporary_login: None,
            extension: None,
            stall_timeout: Duration::from_secs(300),
            stop_timeout: Duration::from_secs(8),
        }
    }
}

impl fmt::Debug for ServerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The temporary password must not reach a log.
        f.debug_struct("ServerOptions").field("listen", &self.listen).finish_non_exhaustive()
    }
}

/// The source of the server's TLS certificate.
#[derive(Debug, Clone)]
pub enum Tls {
    /// PEM files: the certificate chain, and its private key.
    Files { cert: PathBuf, key: PathBuf },
    /// A certificate made at the start for these host names and addresses.
    SelfSigned { hosts: Vec<String> },
}
