use cdfsql_cdf::ReadMetrics;
use cdfsql_sim::Instances;
use futures::TryStreamExt;

use crate::simulator_fixture::{
    BEHAVIOURS, SimulatorFixture, build_numbered_pumps, build_plant_project, collect_range,
};
use crate::support::build_read;

const ROWS: usize = 48_000;

fn hash_index(n: usize) -> u64 {
    fastrand::Rng::with_seed(n as u64).u64(..)
}

/// Builds named id distributions.
fn build_id_distributions(rows: usize) -> Vec<(&'static str, Instances)> {
    let pumps = || build_numbered_pumps(rows);
    let padded = || pumps().with_external_id(|n| format!("pump-{n:07}"));
    let mostly_one = |n| if n % 10 < 7 { 0 } else { n % 10 - 6 };
    vec![
        ("scattered", padded().with_values("space", ["a", "b", "c", "d"], mostly_one)),
        ("in order", padded().with_values("space", ["a", "b", "c", "d"], mostly_one).in_creation_order()),
        ("unpadded, in order", pumps().in_creation_order()),
        (
            "fifty spaces in turn",
            padded()
                .with_values("space", (0..50).map(|n| format!("s{n}")), move |n| n * 50 / rows)
                .in_creation_order(),
        ),
        (
            "hashes, two spaces in turn",
            pumps()
                .with_external_id(|n| format!("{:016x}", hash_index(n)))
                .with_values("space", ["a", "b"], move |n| n * 2 / rows)
                .in_creation_order(),
        ),
        (
            "sites in turn",
            pumps()
                .with_external_id(move |n| {
                    format!("site{}/tag-{:06}", ["A", "B", "C", "D", "E"][n * 5 / rows], n % (rows / 5))
                })
                .in_creation_order(),
        ),
        (
            "skewed and not ASCII",
            pumps().with_external_id(|n| {
                format!(
                    "{}{n}",
                    ["å_%", "Å_%", "泵:", "a\\", "plant.area.unit."][(hash_index(n) % 16).min(4) as usize]
                )
            }),
        ),
    ]
}

#[tokio::test]
async fn large_view_is_split_without_duplicates() {
    for behaviour in BEHAVIOURS {
        let cdf = SimulatorFixture::start(
            &build_plant_project(build_id_distributions(60_000).remove(0).1),
            behaviour,
        );
        assert_eq!(
            cdf.read_sorted_numbers(build_read(&cdf.load_pump_view().await, &["n"])).await,
            collect_range(60_000)
        );
        let counters = cdf.take_counters();
        assert_eq!((counters.rows, counters.throttled), (60_000, 0));
        // The first page, the range filter probe (twice if it times out) and one page for each of eight splits.
        assert!(
            (10..=11).contains(&counters.instance_requests) && counters.aggregate_requests == 8,
            "{counters:?}"
        );

        let row = serde_json::json!({"space": "new", "externalId": "new", "n": 60_000});
        cdf.simulator.write_instances(cdfsql_sim::Write::upsert_rows("Pump", [row])).unwrap();
        let read = build_read(&cdf.load_pump_view().await, &["n"]);
        assert_eq!(cdf.read_sorted_numbers(read).await, collect_range(60_001));
        let counters = cdf.take_counters();
        // The second scan starts with the splits of the first.
        assert_eq!((counters.instance_requests, counters.aggregate_requests, counters.rows), (8, 0, 60_001));
    }
}

#[tokio::test]
async fn splits_are_disjoint_complete_and_balanced_for_any_id_distribution() {
    for (name, pumps) in build_id_distributions(ROWS) {
        let project = build_plant_project(pumps);
        for behaviour in BEHAVIOURS {
            let cdf = SimulatorFixture::start(&project, behaviour);
            let all = build_read(&cdf.load_pump_view().await, &[]);
            let mut sizes = Vec::new();
            for filter in cdf.create_reader().plan_instance_splits(&all, 8).await.unwrap() {
                assert!(filter.is_within_limits(&all.source));
                sizes.push(
                    cdf.create_reader().estimate_row_count(&all.source, &filter).await.unwrap() as usize
                );
            }
            assert_eq!(sizes.iter().sum::<usize>(), ROWS, "{name}");
            assert!(
                sizes.len() <= 8 && sizes.iter().all(|size| *size <= ROWS / 5),
                "{name}, {behaviour}: {sizes:?}"
            );
        }
    }
}

#[tokio::test]
async fn special_ids_and_stale_index_lose_no_rows() {
    let project = build_plant_project(build_id_distributions(36_000).remove(6).1);
    for options in
        ["ids_in_dictionary_order", "behaviour=opposite", "id_ranges_time_out", "aggregate_lag=36000"]
    {
        let cdf = SimulatorFixture::start(&project, options);
        assert_eq!(
            cdf.read_sorted_numbers(build_read(&cdf.load_pump_view().await, &["n"])).await,
            collect_range(36_000),
            "{options}"
        );
    }
}

#[tokio::test]
async fn concurrency_stays_within_the_project_limit() {
    let cdf = SimulatorFixture::start(
        &build_plant_project(build_numbered_pumps(100)),
        "instance_concurrency=3 latency_ms=20",
    );
    cdf.client.list_data_models().await.unwrap();
    let all = build_read(&cdf.load_pump_view().await, &["n"]);
    futures::future::join_all((0..30).map(|_| cdf.read_sorted_numbers(all.clone()))).await;
    let counters = cdf.take_counters();
    assert_eq!((counters.instance_requests, counters.throttled), (30, 0));
}

#[tokio::test]
async fn a_small_statement_does_not_queue_behind_a_large_one() {
    let cdf = SimulatorFixture::start(
        &build_plant_project(build_numbered_pumps(10)),
        "instance_concurrency=2 latency_ms=100",
    );
    cdf.client.list_data_models().await.unwrap();
    let all = build_read(&cdf.load_pump_view().await, &["n"]);
    let large = cdf.client.create_reader(ReadMetrics::default());
    let reads = (0..40).map(|_| large.read_instances(all.clone()).try_collect::<Vec<_>>());
    let queued = tokio::spawn(futures::future::try_join_all(reads));
    while large.metrics().take_snapshot().requests < 40 {
        tokio::task::yield_now().await;
    }
    assert_eq!(cdf.read_sorted_numbers(all).await, collect_range(10));
    assert!(large.metrics().take_snapshot().rows <= 200);
    queued.abort();
}

#[tokio::test]
async fn paused_stream_has_bounded_prefetch_and_blocks_no_other() {
    let cdf = SimulatorFixture::start(
        &build_plant_project(build_numbered_pumps(12_000)),
        "page_cap=100 instance_concurrency=1",
    );
    cdf.client.list_data_models().await.unwrap();
    let all = build_read(&cdf.load_pump_view().await, &["n"]);
    let paused = cdf.create_reader();
    let mut batches = paused.read_instances(all.clone());
    let mut rows = 0;
    while rows < 6000 {
        rows += batches.try_next().await.unwrap().unwrap().num_rows();
    }
    assert_eq!(cdf.read_sorted_numbers(all).await, collect_range(12_000));
    assert!(
        (6100..=6400).contains(&paused.metrics().take_snapshot().rows),
        "{:?}",
        paused.metrics().take_snapshot()
    );
}
