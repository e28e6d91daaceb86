//! The state that all PostgreSQL connections of one server share.

use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::TlsAcceptor;

use super::catalog::OidAllocator;
use crate::service::Service;

pub(crate) struct Endpoint {
    pub service: Arc<Service>,
    pub tls: Option<TlsAcceptor>,
    pub tls_required: bool,
    pub stall_timeout: Duration,
    pub oids: Arc<OidAllocator>,
}
