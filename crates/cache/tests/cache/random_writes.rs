//! Interleaves random writes, expiry, access changes and faults with reads, and compares each read with CDF.
//!
//! `CDFSQL_STEPS` sets the number of steps. A failure prints its seed.

use cdfsql_sim::{Instances, Write};
use fastrand::Rng;
use futures::StreamExt;
use serde_json::json;

use crate::fixture::*;

const DEFAULT_STEP_COUNT: u64 = 400;
const STEPS_PER_SEED: u64 = 50;
const CONCURRENT_SEEDS: usize = 32;
const PUMP_COUNT: usize = 20;
const VIEWS: [&str; 3] = ["Pump", "Running", "Pipe"];
const SWITCHES: [&str; 8] = [
    "sync_newest_first",
    "sync_repeats_old_versions",
    "sync_has_own_concurrency_limit",
    "expired_cursors_fail",
    "tombstones_lack_properties",
    "cascaded_edges_lack_tombstones",
    "deletes_clear_relations",
    "explicit_nulls",
];

fn write_randomly(fixture: &Fixture, random: &mut Rng, step: u64) {
    let index = random.usize(..PUMP_COUNT + 5);
    let (space, external_id) = (format!("s{}", index % 2), format!("p{index}"));
    let [first, second] = [(); 2].map(|()| random.usize(..PUMP_COUNT)).map(|i| format!("s{}:p{i}", i % 2));
    let pump = json!({
        "space": space, "externalId": external_id, "flow": step, "state": random.choice(["on", "off"]),
        "feeds": first, "spares": [second],
    });
    let simulator = &fixture.simulator;
    let write = match random.u32(..24) {
        0..8 => Write::upsert_rows("Pump", [pump]),
        8..11 => Write::delete_nodes([first]),
        11 => Write {
            delete_nodes: vec![format!("{space}:{external_id}")],
            ..Write::upsert_rows("Pump", [pump])
        },
        12..17 => Write::upsert_rows(
            "Pipe",
            [
                json!({"space": space, "externalId": external_id, "type": "plant:pipe", "startNode": first, "endNode": second, "length": step}),
            ],
        ),
        17 => Write::delete_edges([first]),
        18 => {
            let pumps = Instances::new_nodes("Pump", 30)
                .with_space("s1")
                .with_external_id(move |i| format!(" load:{step}-{i} "));
            return simulator
                .update_project(|project| project.with_instances(pumps.with_constant("state", "on")))
                .unwrap();
        }
        19 => return simulator.expire_sync_cursors(),
        20 => {
            return fixture
                .apply_settings(random.choice(["unreadable_spaces=s1", "unreadable_spaces="]).unwrap());
        }
        21 => {
            let model = build_model(random.choice(["on", "off"]).unwrap());
            return simulator.update_project(|project| project.with_model(model)).unwrap();
        }
        _ => Write::upsert_rows("", [json!({"space": space, "externalId": external_id})]),
    };
    simulator.write_instances(write).unwrap();
}

/// Returns the number of reads, and of those that a copy served.
async fn run_seed(seed: u64) -> (usize, usize) {
    let mut random = Rng::with_seed(seed);
    let switches: Vec<_> = SWITCHES.into_iter().filter(|_| random.bool()).collect();
    let fixture =
        Fixture::new(PUMP_COUNT, &format!("seed={seed},retry_after_s=0,stall_ms=1,{}", switches.join(",")));
    let reader = &fixture.reader;
    // Two processes that share a directory.
    let mut caches = [(); 2].map(|()| fixture.open_cache(MEMORY_BYTES));
    let mut sources = Vec::new();
    for view in VIEWS {
        let source = load_source(reader, view).await;
        if random.bool() {
            caches[0].cache_table(reader, &source, view.into()).await.unwrap();
        }
        sources.push(source);
    }
    let (mut read_count, mut hit_count) = (0, 0);
    for step in 0..STEPS_PER_SEED {
        match random.u32(..40) {
            0 => caches[1] = fixture.open_cache(MEMORY_BYTES),
            1..18 => write_randomly(&fixture, &mut random, step),
            _ => {
                let (cache, source) = (&caches[random.usize(..2)], &sources[random.usize(..VIEWS.len())]);
                fixture.apply_settings("faults=0.2");
                let (actual, is_from_copy) = read_cached(cache, reader, source).await;
                fixture.apply_settings("faults=0");
                assert_eq!(actual, read_uncached(reader, source).await, "seed {seed}, step {step}, {source}");
                (read_count, hit_count) = (read_count + 1, hit_count + usize::from(is_from_copy));
            }
        }
    }
    (read_count, hit_count)
}

#[tokio::test]
async fn copies_equal_cdf_under_random_writes_and_faults() {
    let step_count = std::env::var("CDFSQL_STEPS").map_or(DEFAULT_STEP_COUNT, |count| count.parse().unwrap());
    let seeds = futures::stream::iter(0..step_count.div_ceil(STEPS_PER_SEED));
    let counts: Vec<_> = seeds.map(run_seed).buffer_unordered(CONCURRENT_SEEDS).collect().await;
    let (read_count, hit_count) = counts.iter().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
    println!("copies served {hit_count} of {read_count} reads");
    assert!(hit_count * 2 > read_count);
}
