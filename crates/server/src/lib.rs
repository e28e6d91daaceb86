//! Network protocols in front of the engine.
//!
//! `service` has what every protocol shares: authentication, throttling, the audit log, metrics, and the
//! registry of connections and running statements. `postgres` implements PostgreSQL's protocol over it.
//! SQL semantics and authorization belong to the engine.

mod error;
mod http;
mod mcp;
mod options;
mod postgres;
mod server;
mod service;
mod tls;

pub use error::{Error, Result};
pub use http::{Page, Workbench, WorkbenchOptions, start_workbench};
pub use mcp::{McpOptions, serve_mcp};
pub use options::{ServerOptions, Tls};
pub use server::{Server, start_server};
