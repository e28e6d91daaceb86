//! A server on a simulated project, both on loopback.

use std::time::Duration;

use cdfsql_engine::{Config, Engine, EngineOptions, Limits};
use cdfsql_server::{Server, ServerOptions};
use cdfsql_sim::{Instances, Model, Options, Project, Series, Simulator, View};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

pub const PUMPS: usize = 300;
/// Far more than the sockets' buffers and the read-ahead hold.
pub const POINTS: usize = 50_000_000;
pub const ALL_POINTS: &str =
    "SELECT timestamp, value FROM time_series_datapoints WHERE space = 'plant' AND external_id = 'long'";
/// 2025-01-01T00:00:00Z.
pub const NEW_YEAR_MS: i64 = 1_735_689_600_000;

pub fn build_model() -> Model {
    let properties = [
        ("name", "text"),
        ("stage", "int64"),
        ("active", "boolean"),
        ("serviced", "timestamp"),
        ("tags", "text[]"),
        ("site", "direct:Site"),
    ];
    let pump = View::new("Pump", &properties)
        .with_property("flow", "float64", "Rated flow")
        .with_description("Moves water");
    Model::new("plant", "plant", "1").with_view(pump).with_view(View::new("Site", &[("name", "text")]))
}

fn build_project() -> Project {
    let pumps = Instances::new_nodes("Pump", PUMPS)
        .with_external_id(|i| format!("p{i}"))
        .with_field("name", |i| format!("kind {}", i % 3))
        .with_field("stage", |i| i)
        .with_field("flow", |i| i as f64 / 2.0)
        .with_field("active", |i| i % 2 == 0)
        .with_field("serviced", |i| NEW_YEAR_MS + i as i64 * 3_600_000)
        .with_constant("tags", json!(["x", "y z"]))
        .with_field("site", |i| format!("plant:s{}", i % 30));
    let sites = Instances::new_nodes("Site", 30)
        .with_external_id(|i| format!("s{i}"))
        .with_field("name", |i| format!("site {i}"));
    let series = Series::new_regular("plant:long", NEW_YEAR_MS, 1000, POINTS, |i| (i % 60) as f64);
    Project::new().with_model(build_model()).with_instances(pumps).with_instances(sites).with_series(series)
}

pub fn default_options() -> ServerOptions {
    ServerOptions {
        listen: "127.0.0.1:0".into(),
        status_listen: Some("127.0.0.1:0".into()),
        temporary_login: Some(("admin".into(), "let me in".into())),
        ..ServerOptions::default()
    }
}

pub struct Harness {
    pub server: Server,
    pub engine: Engine,
    pub simulator: Simulator,
    pub home_directory: TempDir,
}

impl Harness {
    pub async fn start_default() -> Self {
        Self::start_with(default_options(), Limits::default()).await
    }

    pub async fn start_with(options: ServerOptions, limits: Limits) -> Self {
        let simulator = Simulator::start(build_project(), Options::default()).unwrap();
        let home_directory = TempDir::new().unwrap();
        let connection = Config::from_toml(&simulator.format_config_toml()).unwrap();
        let engine = EngineOptions { limits, ..EngineOptions::new(Some(connection), home_directory.path()) };
        let engine = Engine::open(engine).unwrap();
        Self {
            server: cdfsql_server::start_server(engine.clone(), options).await.unwrap(),
            engine,
            simulator,
            home_directory,
        }
    }

    pub fn build_config(&self) -> tokio_postgres::Config {
        let mut config = tokio_postgres::Config::new();
        config.host("127.0.0.1").port(self.server.address().port()).dbname("main");
        config.user("admin").password("let me in");
        config
    }

    pub async fn connect_admin(&self) -> Client {
        connect_client(&self.build_config()).await.unwrap()
    }

    /// Makes a user with these grants, and logs in.
    pub async fn connect_new_user(&self, name: &str, grants: &[&str]) -> Client {
        let admin = self.connect_admin().await;
        admin.batch_execute(&format!("CREATE USER {name} PASSWORD 'a good password'")).await.unwrap();
        for grant in grants {
            admin.batch_execute(&format!("GRANT {grant} TO {name}")).await.unwrap();
        }
        connect_client(self.build_config().user(name).password("a good password")).await.unwrap()
    }

    /// Instance, aggregate and datapoint requests since the last call.
    pub fn take_request_counts(&self) -> [u64; 3] {
        let counters = self.simulator.get_counters();
        self.simulator.reset_history();
        [
            counters.instance_requests,
            counters.aggregate_requests,
            counters.datapoint_requests + counters.latest_requests,
        ]
    }

    pub async fn http_get(&self, path: &str) -> String {
        let mut socket = TcpStream::connect(self.server.status_address().unwrap()).await.unwrap();
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        response
    }

    /// Waits until the metrics have this line.
    pub async fn wait_for_metric(&self, line: &str) {
        wait_until(line, async || self.http_get("/metrics").await.lines().any(|metric| metric == line)).await;
    }

    /// Waits until CDF gets no more requests, and returns how many datapoints it has served.
    pub async fn wait_for_stable_datapoint_count(&self) -> u64 {
        loop {
            let before = self.simulator.get_counters().datapoints;
            tokio::time::sleep(Duration::from_millis(300)).await;
            if before > 0 && before == self.simulator.get_counters().datapoints {
                return before;
            }
        }
    }
}

pub async fn connect_client(config: &tokio_postgres::Config) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = config.connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

pub async fn wait_until(description: &str, condition: impl AsyncFn() -> bool) {
    for _ in 0..6000 {
        if condition().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("timed out waiting until {description}");
}

/// Each row as its values joined by `|`, over the simple protocol.
pub async fn query_rows(client: &Client, sql: &str) -> Vec<String> {
    let messages = client.simple_query(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    let rows = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        }
        _ => None,
    });
    rows.collect()
}

pub fn get_sqlstate<T>(result: Result<T, tokio_postgres::Error>) -> String {
    let error = result.err().expect("an error");
    error.code().unwrap_or_else(|| panic!("no SQLSTATE: {error:?}")).code().to_owned()
}
