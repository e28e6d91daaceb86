//! A strict simulator of the read API of Cognite Data Fusion (CDF).
//!
//! It shares no code with the client that it tests. A [`Project`] holds the data, [`Options`] say how
//! the service behaves, and a [`Simulator`] serves both over HTTP on the loopback interface.
//!
//! ```text
//!     .with_model(Model::new("plant", "Plant", "v1").with_view(View::new("Pump", &[("flow", "float64")])))
//!     .with_instances(Instances::new_nodes("Pump", 100_000).with_field("flow", |i| i as f64))
//!     .with_series(Series::new_regular("site:flow", 0, 1_000, 250_000, |i| i as f64));
//!     .series(Series::regular("site:flow", 0, 1_000, 250_000, |i| i as f64));
//! let simulator = Simulator::start(project, Options::default())?;
//! ```
//!
//! Modules depend on those to their right: `server`, `api`, `datasets`, `project`, `store`.

mod api;
mod behaviour;
mod datasets;
mod options;
mod project;
mod server;
mod settings;
mod store;

pub use behaviour::Behaviour;
pub use datasets::{BenchmarkShape, IdStyle};
pub use options::{Costs, Credentials, Fault, Faults, Options};
pub use project::{Instances, Model, Point, Project, Resource, Series, View, Write};
pub use server::{Counters, LoggedRequest, RequestKind, ScriptedFault, Simulator};

/// An error in the simulator's configuration or startup.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An invalid setting, data model or instance.
    #[error("{0}")]
    Invalid(String),
    #[error("the simulator cannot listen on port {port}: {cause}")]
    Listen { port: u16, cause: std::io::Error },
}

/// A `Result` whose default error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}
