//! A client connected to the simulator.

use std::sync::Arc;

use cdfsql_cdf::{Client, Config, InstanceRead, InstanceSource, ReadMetrics, Reader, Result, ViewId};
use cdfsql_sim::{Counters, Instances, Model, Project, Simulator, View};
use futures::TryStreamExt;
use serde_json::{Value as Json, json};

use crate::support::{to_json_rows, to_node_source};

pub const BEHAVIOURS: [&str; 2] = ["behaviour=default", "behaviour=opposite"];

pub struct SimulatorFixture {
    pub simulator: Simulator,
    pub client: Client,
}

impl SimulatorFixture {
    pub fn start(project: &Project, options: &str) -> SimulatorFixture {
        let simulator = Simulator::start(project.clone(), options.parse().unwrap()).unwrap();
        let client = Client::new(Config::from_toml(&simulator.format_config_toml()).unwrap()).unwrap();
        SimulatorFixture { simulator, client }
    }

    pub fn create_reader(&self) -> Reader {
        self.client.create_reader(ReadMetrics::default())
    }

    pub fn create_stale_reader(&self, max_staleness: std::time::Duration) -> Reader {
        self.client.with_max_staleness(max_staleness).create_reader(ReadMetrics::default())
    }

    pub async fn load_view(&self, space: &str, name: &str) -> InstanceSource {
        to_node_source(Arc::clone(
            &self.client.retrieve_views(&[ViewId::new(space, name, "v1")]).await.unwrap()[0],
        ))
    }

    pub async fn load_pump_view(&self) -> InstanceSource {
        self.load_view("plant", "Pump").await
    }

    pub async fn try_read_rows(&self, read: InstanceRead) -> Result<Vec<Json>> {
        let batches: Vec<_> = self.create_reader().read_instances(read).try_collect().await?;
        Ok(batches.iter().flat_map(to_json_rows).collect())
    }

    /// The first column of a read, which must hold whole numbers, in ascending order.
    pub async fn read_sorted_numbers(&self, read: InstanceRead) -> Vec<usize> {
        let mut numbers: Vec<usize> = self
            .try_read_rows(read)
            .await
            .unwrap()
            .iter()
            .map(|row| row[0].as_u64().unwrap() as usize)
            .collect();
        numbers.sort_unstable();
        numbers
    }

    /// Returns the simulator's counters and resets them.
    pub fn take_counters(&self) -> Counters {
        let counters = self.simulator.get_counters();
        self.simulator.reset_history();
        counters
    }
}

pub fn build_plant_project(pumps: Instances) -> Project {
    let properties = [
        ("n", "int64"),
        ("site", "text"),
        ("kind", "enum:a,b,c"),
        ("on", "boolean"),
        ("flow", "float64"),
        ("small", "float32"),
        ("huge", "int64"),
        ("owner", "direct"),
        ("tags", "text[]"),
        ("seen", "timestamp"),
    ];
    Project::new()
        .with_model(Model::new("plant", "Plant", "v1").with_view(View::new("Pump", &properties)))
        .with_instances(pumps)
}

/// Pumps whose `n` is their number.
pub fn build_numbered_pumps(count: usize) -> Instances {
    Instances::new_nodes("Pump", count).with_field("n", |n| n)
}

/// A property of pump `n`, for the simulator to serve and for tests to work out the right answer from.
pub fn get_property_value(name: &str, n: usize) -> Json {
    match name {
        "space" => json!(["north", "south", "east"][n % 3]),
        "n" => json!(n),
        "site" => json!((!n.is_multiple_of(11)).then(|| format!("site-{}", n % 2500))),
        "kind" => json!([Some("a"), Some("b"), Some("c"), None][n % 4]),
        "on" => json!([Some(true), Some(false), None, Some(true), None][n % 5]),
        "flow" => json!((n % 4 != 1).then_some(n as f64 / 4.0)),
        "small" => json!((n % 9 + 1) as f64 / 10.0),
        "huge" => json!((1i64 << 53) + n as i64),
        "owner" => json!((!n.is_multiple_of(7)).then(|| format!("s{}:o-{}", n % 2, n % 1501))),
        "tags" => json!([format!("t{}", n % 3000), format!("t{}", (n + 1500) % 3000)]),
        "seen" => json!(1_700_000_000_000 + n as i64 * 1000),
        _ => unreachable!(),
    }
}

pub fn build_varied_project(count: usize) -> Project {
    let names = ["space", "site", "kind", "on", "flow", "small", "huge", "owner", "tags", "seen"];
    build_plant_project(names.into_iter().fold(build_numbered_pumps(count), |pumps, name| {
        pumps.with_field(name, move |n| get_property_value(name, n))
    }))
}

pub fn collect_range(count: usize) -> Vec<usize> {
    (0..count).collect()
}
