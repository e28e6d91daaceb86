//! Starts and stops a server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use cdfsql_engine::Engine;
use tokio::net::{TcpListener, lookup_host};
use tokio_util::task::TaskTracker;

use crate::error::{Error, Result};
use crate::options::ServerOptions;
use crate::postgres::{Endpoint, accept_connections};
use crate::service::Service;
use crate::tls;

/// A running server. Dropping it closes every connection at once; [`Server::shutdown`] is graceful.
pub struct Server {
    address: SocketAddr,
    status_address: Option<SocketAddr>,
    certificate_pem: Option<String>,
    stop_timeout: Duration,
    service: Arc<Service>,
    tasks: TaskTracker,
}

/// Listens, and serves on the current runtime until the server is stopped. Makes no request to CDF.
pub async fn start_server(engine: Engine, options: ServerOptions) -> Result<Server> {
    let (tls, certificate_pem) = options.tls.as_ref().map(tls::build_acceptor).transpose()?.unzip();
    let addresses = resolve_address(&options.listen).await?;
    let tls_required = addresses.iter().any(|address| !address.ip().to_canonical().is_loopback());
    if tls_required && tls.is_none() {
        return Err(Error::TlsRequired(options.listen));
    }
    let (listener, address) = bind_listener(&options.listen, &addresses).await?;
    let (status_listener, status_address) = match &options.status_listen {
        Some(status) => Some(bind_listener(status, &resolve_address(status).await?).await?).unzip(),
        None => (None, None),
    };

    let service = Arc::new(Service::new(engine, &options)?);
    let (stall_timeout, oids) = (options.stall_timeout, Arc::default());
    let endpoint = Endpoint { service: service.clone(), tls, tls_required, stall_timeout, oids };
    let tasks = TaskTracker::new();
    tasks.spawn(service.metrics.serve_status(status_listener, service.stopping.clone()));
    let accept = accept_connections(listener, endpoint, tasks.clone());
    tasks.spawn(service.stopping.clone().run_until_cancelled_owned(accept));
    let (certificate_pem, stop_timeout) = (certificate_pem.flatten(), options.stop_timeout);
    Ok(Server { address, status_address, certificate_pem, stop_timeout, service, tasks })
}

impl Server {
    /// The address that the PostgreSQL port is bound to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address that the status port is bound to, if there is one.
    pub fn status_address(&self) -> Option<SocketAddr> {
        self.status_address
    }

    /// The generated certificate, for clients to trust.
    pub fn certificate_pem(&self) -> Option<&str> {
        self.certificate_pem.as_deref()
    }

    /// What the operator must do before anyone can log in, if anything.
    pub fn get_setup_hint(&self) -> Option<&'static str> {
        self.service.authenticator.get_setup_hint()
    }

    /// Stops accepting, closes idle connections and waits up to `stop_timeout` for running statements.
    pub async fn shutdown(self) {
        self.service.stopping.cancel();
        self.tasks.close();
        if tokio::time::timeout(self.stop_timeout, self.tasks.wait()).await.is_err() {
            self.service.stopped.cancel();
            self.tasks.wait().await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.service.stopped.cancel();
    }
}

pub(crate) async fn resolve_address(address: &str) -> Result<Vec<SocketAddr>> {
    Ok(lookup_host(address).await.map_err(map_listen_error(address))?.collect())
}

pub(crate) async fn bind_listener(name: &str, addresses: &[SocketAddr]) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(addresses).await.map_err(map_listen_error(name))?;
    let address = listener.local_addr().map_err(map_listen_error(name))?;
    Ok((listener, address))
}

fn map_listen_error(address: &str) -> impl FnOnce(std::io::Error) -> Error {
    move |cause| Error::Listen { address: address.to_owned(), cause }
}
