use cdfsql_cdf::{AggregateRead, AggregateResult, Client, Config, Filter, InstanceRead, Metric, Result};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::series::{RAW, build_counting_series, build_unbounded_read, count_points_per_read, read_batches};
use crate::simulator_fixture::{
    SimulatorFixture, build_numbered_pumps, build_plant_project, build_varied_project, collect_range,
};
use crate::support::{build_read, parse_column, to_json_rows};

const FAULTS: &str = "faults=0.2 retry_after_s=0 stall_ms=50";

/// One statement of several requests, which must give exactly the right rows or an error.
async fn run_statement(cdf: &SimulatorFixture, all: &InstanceRead, number: usize) -> Result<()> {
    match number % 3 {
        0 => {
            let mut actual = cdf.try_read_rows(all.clone()).await?;
            actual.sort_by_key(|row| row[0].as_u64());
            assert!(actual.into_iter().eq((0..200).map(|n| json!([n]))));
        }
        1 => assert_eq!(
            count_points_per_read(
                &read_batches(cdf, &["a", "unknown", "b"].map(|name| build_unbounded_read(name, RAW)))
                    .await?,
                3
            ),
            [170, 0, 30]
        ),
        _ => {
            let group_by = vec![parse_column(&all.source, "kind")];
            let read = AggregateRead {
                source: all.source.clone(),
                filter: Filter::All,
                group_by,
                metrics: vec![Metric::CountRows],
            };
            if let AggregateResult::Groups(batch) = cdf.create_reader().read_aggregates(read).await? {
                assert_eq!(json!(to_json_rows(&batch)), json!([[null, 50], ["a", 50], ["b", 50], ["c", 50]]));
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn nearly_all_reads_succeed_at_20_percent_fault_rate() {
    let project = build_varied_project(200)
        .with_series(build_counting_series("a", 1000, 170))
        .with_series(build_counting_series("b", 1, 30));
    let cdf = SimulatorFixture::start(&project, &format!("{FAULTS} page_cap=40 gzip"));
    let all = build_read(&cdf.load_pump_view().await, &["n"]);
    let results: Vec<_> = stream::iter(0..300)
        .map(|number| run_statement(&cdf, &all, number))
        .buffer_unordered(10)
        .collect()
        .await;
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    assert!(errors.len() <= 3, "{errors:?}");
}

#[tokio::test]
async fn split_reads_succeed_under_fault_injection() {
    let project = build_plant_project(build_numbered_pumps(35_000).in_creation_order())
        .with_series(build_counting_series("long", 1000, 450_000));
    for seed in 0..3 {
        let cdf = SimulatorFixture::start(&project, &format!("{FAULTS} seed={seed}"));
        assert_eq!(
            cdf.read_sorted_numbers(build_read(&cdf.load_pump_view().await, &["n"])).await,
            collect_range(35_000)
        );
        assert_eq!(
            count_points_per_read(
                &read_batches(&cdf, &[build_unbounded_read("long", RAW)]).await.unwrap(),
                1
            ),
            [450_000]
        );
    }
}

#[tokio::test]
async fn a_failure_in_mid_scan_is_an_error() {
    let cdf = SimulatorFixture::start(&build_plant_project(build_numbered_pumps(500)), "page_cap=10");
    let client = Client::new(
        Config::from_toml(&format!("{}\nretry_time = 0.01", cdf.simulator.format_config_toml())).unwrap(),
    )
    .unwrap();
    let mut batches = client
        .create_reader(Default::default())
        .read_instances(build_read(&cdf.load_pump_view().await, &["n"]));
    assert!(batches.next().await.unwrap().is_ok());
    drop(cdf);
    assert!(batches.collect::<Vec<_>>().await.last().unwrap().is_err());
}
