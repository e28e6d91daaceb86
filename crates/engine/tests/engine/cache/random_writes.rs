//! Interleaves random writes, cursor expiry, access changes and faults with statements, and compares each
//! result with that of `pushdown = off, cache = off`.
//!
//! `CDFSQL_STEPS` sets the number of steps. A failure prints its seed, which `CDFSQL_FIRST_SEED` selects.

use cdfsql_sim::{Instances, Model, Project, View, Write};
use fastrand::Rng;
use futures::StreamExt;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::enable_memory_cache;
use crate::support::{Fixture, read_env_number};

const DEFAULT_STEP_COUNT: u64 = 300;
const STEPS_PER_SEED: u64 = 50;
/// Retries sleep, so many seeds are needed to keep the CPU busy.
const CONCURRENT_SEEDS: usize = 48;
const PUMP_COUNT: usize = 20;
const VIEWS: [&str; 3] = ["Pump", "Running", "Pipe"];
const SWITCHES: [&str; 12] = [
    "aggregate_not_skips_missing",
    "cascaded_edges_lack_tombstones",
    "deletes_clear_relations",
    "expired_cursors_fail",
    "explicit_nulls",
    "null_groups_kept",
    "sync_has_own_concurrency_limit",
    "sync_newest_first",
    "sync_repeats_old_versions",
    "sync_time_filters_time_out",
    "time_filters_time_out",
    "tombstones_lack_properties",
];
const QUERIES: [&str; 16] = [
    "SELECT * FROM Pump",
    "SELECT * FROM Running",
    "SELECT * FROM Pipe",
    "SELECT count(*) FROM Pump",
    "SELECT count(*), min(flow), max(flow) FROM Pump WHERE state = 'on'",
    "SELECT space, state, count(*), sum(flow) FROM Pump GROUP BY 1, 2",
    "SELECT feeds_instance_id, count(*) FROM Pump GROUP BY 1",
    "SELECT count(*), sum(flow) FROM Running",
    "SELECT count(*), sum(length) FROM Pipe",
    "SELECT flow, instance_id FROM Pump ORDER BY flow DESC, instance_id LIMIT 3",
    "SELECT a.flow, b.flow FROM Running a JOIN Pump b ON a.feeds_instance_id = b.instance_id",
    "SELECT spares, seen FROM Pump WHERE seen < TIMESTAMP '1970-01-01 12:00:00' AND external_id LIKE 'p1%'",
    "SELECT flow FROM pump_udtf(state => 'off')",
    "SELECT flow FROM Running p WHERE NOT EXISTS (SELECT 1 FROM Running q WHERE q.feeds = p.external_id)",
    "SELECT state, count(flow) FROM Pump WHERE space = 's1' GROUP BY 1",
    "WITH c AS (SELECT state, flow FROM Running) SELECT flow FROM c UNION ALL SELECT max(flow) FROM c",
];

/// The view `Running` has the pumps whose state is `running_state`. `Pipe` is a view of edges.
fn build_model(running_state: &str) -> Model {
    let properties = [
        ("flow", "int64"),
        ("state", "text"),
        ("seen", "timestamp"),
        ("spares", "direct[]"),
        ("feeds", "direct"),
    ];
    let filter = json!({"equals": {"property": ["plant", "Pump", "state"], "value": running_state}});
    Model::new("plant", "Plant", "v1")
        .with_view(View::new("Pump", &properties))
        .with_view(View::new("Running", &[]).with_parent_view("Pump").with_filter(filter))
        .with_view(View::new("Pipe", &[("length", "int64")]).for_edges())
}

struct Scenario {
    random: Rng,
    /// Two processes that share a home directory. Only the first has a memory cache.
    processes: [Fixture; 2],
    reference: Fixture,
    clock_offset_s: u64,
}

impl Scenario {
    /// Of four seeds, one has every switch off, one has every switch on, and two have a random mix.
    async fn start_with_seed(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let switches = match seed % 4 {
            0 => String::new(),
            1 => "behaviour=opposite".to_owned(),
            _ => SWITCHES.into_iter().filter(|_| random.bool()).join(","),
        };
        let pumps = Instances::new_nodes("Pump", PUMP_COUNT)
            .with_values("space", ["s0", "s1"], |i| i)
            .with_external_id(|i| format!("p{i}"))
            .with_field("flow", |i| i)
            .with_field("seen", |i| i * 3_600_000)
            .with_field("feeds", |i| format!("s0:p{}", i / 4 * 2))
            .with_values("state", ["on", "off", "off"], |i| i);
        let project = Project::new().with_model(build_model("on")).with_instances(pumps);
        let settings = format!("seed={seed},index_lag_s=600,retry_after_s=0,stall_ms=1,{switches}");
        let first = Fixture::with_engine_options(project, settings.parse().unwrap(), enable_memory_cache);
        let [second, reference] = [(); 2].map(|()| open_process(&first));
        reference.run_sql("SET pushdown = off; SET cache = off").await;
        Self { random, processes: [first, second], reference, clock_offset_s: 0 }
    }

    fn apply_settings(&self, settings: &str) {
        self.reference.simulator.update_options(|options| options.apply_settings(settings).unwrap());
    }

    fn write_randomly(&mut self, step: u64) {
        let (random, simulator) = (&mut self.random, &self.reference.simulator);
        let index = random.usize(..PUMP_COUNT + 5);
        let (space, external_id) = (format!("s{}", index % 2), format!("p{index}"));
        let [first, second] =
            [(); 2].map(|()| random.usize(..PUMP_COUNT)).map(|i| format!("s{}:p{i}", i % 2));
        // A change of `state` moves the pump into or out of `Running`.
        let pump = json!({
            "space": space, "externalId": external_id, "flow": random.bool().then_some(step),
            "state": random.choice(["on", "off"]), "feeds": first, "spares": [second],
        });
        let build_load = |space: &str, row_count: usize| -> Vec<Json> {
            (0..row_count)
                .map(|i| json!({"space": space, "externalId": format!("load-{step}-{i}")}))
                .collect()
        };
        let write = match random.u32(..60) {
            0..28 => Write::upsert_rows("Pump", [pump]),
            28..36 => Write::delete_nodes([first]),
            36..40 => Write {
                delete_nodes: vec![format!("{space}:{external_id}")],
                ..Write::upsert_rows("Pump", [pump])
            },
            40..51 => Write::upsert_rows(
                "Pipe",
                [json!({
                    "space": space, "externalId": external_id, "type": "plant:pipe",
                    "startNode": first, "endNode": second, "length": step,
                })],
            ),
            51..55 => Write::delete_edges([first]),
            load => {
                // More than 1,000 rows overflow the list of recent writes, and start a compaction.
                let (view, mut rows) = match load {
                    55 => ("", build_load("other", 1100)),
                    56 => ("Pump", build_load(&space, 1100)),
                    _ => ("Pump", build_load(&space, 30)),
                };
                rows.iter_mut().filter(|_| !view.is_empty()).for_each(|row| row["flow"] = json!(step));
                Write::upsert_rows(view, rows)
            }
        };
        simulator.write_instances(write).unwrap();
    }

    fn change_environment(&mut self) {
        let simulator = &self.reference.simulator;
        match self.random.u32(..8) {
            0..2 => simulator.expire_sync_cursors(),
            2 => self.apply_settings("unreadable_spaces=s1"),
            3..5 => self.apply_settings("unreadable_spaces="),
            5 => {
                let model = build_model(self.random.choice(["on", "off"]).unwrap());
                simulator.update_project(|project| project.with_model(model)).unwrap();
            }
            6 => {
                self.clock_offset_s += self.random.u64(60..1500);
                self.apply_settings(&format!("clock_offset_s={}", self.clock_offset_s));
            }
            _ => self.processes[1] = open_process(&self.reference),
        }
    }

    async fn run_with_faults(&mut self, sql: &str) -> Result<Vec<String>, String> {
        let process = &self.processes[self.random.usize(..2)];
        // Until a client has had one response, it takes repeated errors for wrong settings.
        process.run_sql("SHOW SCHEMAS").await;
        self.apply_settings("faults=0.2");
        let result = process.try_query_rows(sql).await;
        self.apply_settings("faults=0");
        result.map(|rows| rows.into_iter().sorted().collect()).map_err(|error| error.to_string())
    }
}

fn open_process(other: &Fixture) -> Fixture {
    Fixture::open(other.simulator.clone(), other.home_directory.clone(), |_| {})
}

/// Returns the number of queries that were compared.
async fn run_seed(seed: u64) -> usize {
    let mut scenario = Scenario::start_with_seed(seed).await;
    let mut query_count = 0;
    for step in 0..STEPS_PER_SEED {
        let view = scenario.random.choice(VIEWS).unwrap();
        let (sql, expected) = match scenario.random.u32(..50) {
            0..18 => {
                scenario.write_randomly(step);
                continue;
            }
            18..24 => {
                scenario.change_environment();
                continue;
            }
            24..26 => (format!("CACHE TABLE {view}"), Vec::new()),
            26 => (format!("UNCACHE TABLE {view}"), Vec::new()),
            27 => (format!("CACHE TABLE {view}; REFRESH TABLE {view} FULL"), vec!["0".to_owned()]),
            _ => {
                let sql = scenario.random.choice(QUERIES).unwrap();
                query_count += 1;
                (sql.to_owned(), scenario.reference.query_sorted_rows(sql).await)
            }
        };
        assert_eq!(scenario.run_with_faults(&sql).await, Ok(expected), "seed {seed}, step {step}: {sql}");
    }
    query_count
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_equal_uncached_ones_under_random_writes_and_faults() {
    let step_count = read_env_number("CDFSQL_STEPS", DEFAULT_STEP_COUNT);
    let seeds =
        (read_env_number("CDFSQL_FIRST_SEED", 0)..).take(step_count.div_ceil(STEPS_PER_SEED) as usize);
    let runs = futures::stream::iter(seeds).map(run_seed).buffer_unordered(CONCURRENT_SEEDS);
    let query_count: usize = runs.collect::<Vec<_>>().await.into_iter().sum();
    println!("{step_count} steps, of which {query_count} compared a query");
}
