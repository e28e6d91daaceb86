use std::path::PathBuf;

use cdfsql_cdf::Config;
use cdfsql_engine::{EngineOptions, Limits};
use cdfsql_sim::{Options, Project, Simulator};
use tempfile::TempDir;

use crate::error::Result;

const DEFAULT_SCHEMA: &str = "sailboat_sailboat_1";
/// A fixed key, because the simulator's port changes per run and stored objects must remain valid.
const PROJECT_KEY: &str = "demo";

/// Options of [`Demo::start_simulator`].
#[derive(Debug, Clone)]
pub struct DemoOptions {
    /// Multiplies the project's row counts.
    pub scale: f64,
    /// `None` for a temporary one.
    pub home: Option<PathBuf>,
}

impl Default for DemoOptions {
    fn default() -> Self {
        Self { scale: 1.0, home: None }
    }
}

/// The demo project on a simulator of its own. Dropping it stops the simulator and removes a temporary home.
pub struct Demo {
    simulator: Simulator,
    connection: Config,
    home: PathBuf,
    _temporary_home: Option<TempDir>,
}

impl Demo {
    /// Generates the demo project and starts a simulator that serves it.
    pub fn start_simulator(options: DemoOptions) -> Result<Self> {
        let simulator = Simulator::start(Project::new_demo(options.scale), Options::default())?;
        let connection = Config::from_toml(&simulator.format_config_toml())?.with_project_key(PROJECT_KEY);
        let (home, temporary_home) = match options.home {
            Some(home) => (home, None),
            None => {
                let directory = TempDir::with_prefix("cdfsql-demo-")?;
                // The store creates this subdirectory with owner-only permissions.
                (directory.path().join("home"), Some(directory))
            }
        };
        Ok(Self { simulator, connection, home, _temporary_home: temporary_home })
    }

    /// Returns the running simulator.
    pub fn simulator(&self) -> &Simulator {
        &self.simulator
    }

    /// Returns options for an engine that is connected to the simulator.
    pub fn build_engine_options(&self) -> EngineOptions {
        EngineOptions {
            connection: Some(self.connection.clone()),
            home_directory: self.home.clone(),
            catalog: "main".to_owned(),
            schema: Some(DEFAULT_SCHEMA.to_owned()),
            limits: Limits::default(),
        }
    }
}
