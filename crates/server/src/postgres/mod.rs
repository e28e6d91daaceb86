//! PostgreSQL's protocol.
//!
//! A connection negotiates encryption (`startup`) and authenticates (`scram`), then passes each message
//! (`wire`) to its `backend`, which owns the session, the prepared statements, the portals and the transaction.

mod activity;
mod backend;
mod catalog;
mod connection;
mod endpoint;
mod scram;
mod settings;
mod startup;
mod values;
mod wire;

pub(crate) use connection::accept_connections;
pub(crate) use endpoint::Endpoint;
