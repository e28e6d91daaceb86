//! A simulated project, and reads of it with and without the cache.

use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use cdfsql_cache::{Cache, StatementCache};
use cdfsql_cdf::{
    Client, Column, Config, FieldComponent, InstanceField, InstanceKind, InstanceRead, InstanceSource,
    ReadMetrics, Reader, ViewId,
};
use cdfsql_sim::{Instances, Model, Project, Simulator, View, Write};
use futures::TryStreamExt;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

pub const MEMORY_BYTES: usize = 64 << 20;

/// The view `Running` has the pumps whose state is `running_state`. `Pipe` is a view of edges.
pub fn build_model(running_state: &str) -> Model {
    let filter = json!({"equals": {"property": ["plant", "Pump", "state"], "value": running_state}});
    Model::new("plant", "Plant", "v1")
        .with_view(View::new(
            "Pump",
            &[("flow", "int64"), ("state", "text"), ("spares", "direct[]"), ("feeds", "direct")],
        ))
        .with_view(View::new("Running", &[]).with_parent_view("Pump").with_filter(filter))
        .with_view(View::new("Pipe", &[("length", "int64")]).for_edges())
}

pub struct Fixture {
    pub simulator: Simulator,
    pub client: Client,
    pub reader: Reader,
    pub home_directory: TempDir,
}

impl Fixture {
    /// Pump `i` is `s{i % 2}:p{i}`.
    pub fn new(pump_count: usize, settings: &str) -> Self {
        let pumps = Instances::new_nodes("Pump", pump_count)
            .with_values("space", ["s0", "s1"], |i| i)
            .with_external_id(|i| format!("p{i}"))
            .with_field("flow", |i| i)
            .with_values("state", ["on", "off", "off"], |i| i);
        let project = Project::new().with_model(build_model("on")).with_instances(pumps);
        let simulator = Simulator::start(project, settings.parse().unwrap()).unwrap();
        let client = create_client(&simulator.format_config_toml());
        let reader = create_reader(&client, Duration::ZERO);
        Self { simulator, client, reader, home_directory: TempDir::new().unwrap() }
    }

    /// Returns a cache as a new process would have it.
    pub fn open_cache(&self, max_memory_bytes: usize) -> Cache {
        Cache::new(self.home_directory.path().join("cache"), max_memory_bytes)
    }

    pub fn apply_settings(&self, settings: &str) {
        self.simulator.update_options(|options| options.apply_settings(settings).unwrap());
    }

    pub fn set_flows(&self, indexes: std::ops::Range<usize>, flow: i64) {
        let build_row = |i: usize| -> Json {
            json!({"space": format!("s{}", i % 2), "externalId": format!("p{i}"), "flow": flow})
        };
        self.simulator.write_instances(Write::upsert_rows("Pump", indexes.map(build_row))).unwrap();
    }

    /// Lists the files of the only copy on disk.
    pub fn list_copy_files(&self) -> Vec<PathBuf> {
        let list =
            |path: &Path| path.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
        list(&list(&self.home_directory.path().join("cache")).into_iter().find(|path| path.is_dir()).unwrap())
    }
}

pub fn create_client(config_toml: &str) -> Client {
    Client::new(Config::from_toml(config_toml).unwrap()).unwrap()
}

pub fn create_reader(client: &Client, max_staleness: Duration) -> Reader {
    client.with_max_staleness(max_staleness).create_reader(ReadMetrics::default())
}

pub async fn load_source(reader: &Reader, view: &str) -> InstanceSource {
    let client = Client::new(reader.config().clone()).unwrap();
    let kind = if view == "Pipe" { InstanceKind::Edge } else { InstanceKind::Node };
    InstanceSource {
        view: client.retrieve_views(&[ViewId::new("plant", view, "v1")]).await.unwrap().pop(),
        kind,
    }
}

fn list_columns(source: &InstanceSource) -> Vec<Column> {
    let to_column = |(index, property): (usize, &cdfsql_cdf::Property)| {
        let is_relation = matches!(property.kind, cdfsql_cdf::PropertyType::Direct { .. });
        let component = if is_relation { FieldComponent::ExternalId } else { FieldComponent::Value };
        Column { field: InstanceField::Property(index), component }
    };
    let properties = source.view.iter().flat_map(|view| view.properties.iter().enumerate()).map(to_column);
    properties.chain([InstanceField::ExternalId, InstanceField::Space].map(Column::from_field)).collect()
}

fn to_sorted_rows(batches: Vec<RecordBatch>) -> Vec<String> {
    let format_row = |batch: &RecordBatch, row| {
        batch
            .columns()
            .iter()
            .map(|column| array_value_to_string(column, row).unwrap() + "|")
            .collect::<String>()
    };
    let mut rows: Vec<_> =
        batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| format_row(batch, row))).collect();
    rows.sort();
    rows
}

pub async fn read_uncached(reader: &Reader, source: &InstanceSource) -> Vec<String> {
    let read = InstanceRead::new(source.clone(), list_columns(source));
    to_sorted_rows(reader.read_instances(read).try_collect().await.unwrap())
}

/// Reads as a statement does. Returns the rows, and whether they came from a copy.
pub async fn read_cached(cache: &Cache, reader: &Reader, source: &InstanceSource) -> (Vec<String>, bool) {
    let (statement, columns) = (StatementCache::new(cache.clone()), list_columns(source));
    if let Some(batches) = statement.read_copy(reader, source, &columns).await {
        return (to_sorted_rows(batches.try_collect().await.unwrap()), true);
    }
    match statement.scan_and_retain(reader, source, &columns) {
        Some(batches) => (to_sorted_rows(batches.try_collect().await.unwrap()), false),
        None => (read_uncached(reader, source).await, false),
    }
}

/// Asserts that a checked read comes from a copy, and equals a read of CDF.
pub async fn assert_copy_is_current(cache: &Cache, reader: &Reader, source: &InstanceSource) {
    let actual = read_cached(cache, reader, source).await;
    assert!(actual == (read_uncached(reader, source).await, true), "from a copy: {}", actual.1);
}
