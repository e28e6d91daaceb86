//! Each probe of `check --assumptions`, on a service that keeps its assumption and on one that breaks it.

use cdfsql_cdf::{AssumptionReport, Verdict};
use cdfsql_sim::{Instances, Model, Project, Resource};
use serde_json::json;

use crate::series::build_counting_series;
use crate::simulator_fixture::{SimulatorFixture, build_numbered_pumps, build_plant_project};

/// Every value and name in it contains `private`.
fn build_pumps() -> Instances {
    let long_text = "private".repeat(40);
    let sites = [None, Some("Private-b"), Some("private-a"), Some("Private-c"), Some(long_text.as_str())];
    let sites = sites.map(|site| json!(site));
    build_numbered_pumps(20)
        .with_space("private")
        .with_external_id(|n| format!("private-{n}"))
        .with_field("site", move |n| sites[n % 5].clone())
        .with_field("huge", |n| json!((n % 3 > 0).then_some(n)))
        .with_field("tags", |n| json!((n % 4 > 0).then(|| [format!("private{}", n % 3)])))
        .with_constant("seen", "2025-01-01T00:00:00.125Z")
}

fn build_project(pumps: Instances) -> Project {
    let events =
        (0..30).map(|n| json!({"type": "private", "startTime": n, "metadata": {"private": "private"}}));
    let columns = [("private", "LONG"), ("private2", "LONG")];
    build_plant_project(pumps)
        .with_items(Resource::Events, events)
        .with_sequence(json!({"externalId": "private"}), &columns, [(0, vec![json!(1), json!(null)])])
        .with_model(Model::new("plant", "Plant", "v0").with_included_view("plant/Pump/v1"))
        .with_series(build_counting_series("private", 7000, 300))
        .with_raw_rows("private", "private", (0..9).map(|n| (format!("private/{n}"), json!({"n": n}))))
}

async fn check_assumptions(project: &Project, options: &str) -> Vec<AssumptionReport> {
    SimulatorFixture::start(project, options).client.check_assumptions().await.unwrap()
}

fn filter_names(reports: &[AssumptionReport], verdict: Verdict) -> Vec<&'static str> {
    reports.iter().filter(|report| report.verdict == verdict).map(|report| report.name).collect()
}

#[tokio::test]
async fn default_simulator_confirms_every_testable_assumption() {
    let cdf = SimulatorFixture::start(&build_project(build_pumps()), "unreadable_spaces=other");
    let reports = cdf.client.check_assumptions().await.unwrap();
    assert!(filter_names(&reports, Verdict::Contradicted).is_empty(), "{reports:#?}");
    assert_eq!(
        filter_names(&reports, Verdict::Untested),
        ["truncation_is_detected", "interactive_login"],
        "{reports:#?}"
    );
    assert!(!format!("{reports:?}").to_lowercase().contains("private"));
    assert!(cdf.simulator.list_requests().len() < 120);

    let manual = include_str!("../../../../docs/assumptions.md");
    let documented_names =
        manual.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0));
    assert!(documented_names.eq(reports.iter().map(|report| report.name)));
}

#[tokio::test]
async fn each_violation_is_contradicted_by_its_probe() {
    let project = build_project(build_pumps());
    let switches = [
        ("aggregate_long_text", "aggregate_skips_long_text", true),
        ("aggregate_key_case", "aggregate_keys_folded", false),
        ("sync_time_filter", "sync_time_filters_time_out", false),
        ("id_filter_speed", "id_ranges_refused", false),
        ("concurrency_limits", "instance_concurrency=3", false),
        ("unreadable_spaces", "unreadable_spaces=other violate=unreadable_spaces", false),
    ];
    let harmful = [
        "aggregate_not_exists",
        "sync_reports_writes",
        "datapoint_aggregates",
        "filter_semantics",
        "prefix_superset",
        "text_sort_order",
        "short_page_is_last",
        "id_filter_partition",
        "missing_cursor_is_end",
        "classic_partitions",
        "classic_filter_superset",
        "classic_time_sort",
        "sequence_projection",
        "raw_cursor_partition",
        "raw_time_bounds",
        "raw_key_lookup",
    ];
    let harmless = [
        "filter_limits",
        "page_size_change",
        "datapoint_identity",
        "datapoint_limits",
        "unknown_property",
        "newest_version",
    ];
    let violations = harmful
        .iter()
        .chain(&harmless)
        .map(|name| (*name, format!("violate={name}"), harmful.contains(name)));
    for (name, options, changes_answers) in
        violations.chain(switches.map(|(name, options, flag)| (name, options.to_owned(), flag)))
    {
        let reports = check_assumptions(&project, &options).await;
        assert_eq!(filter_names(&reports, Verdict::Contradicted), [name], "{options}: {reports:#?}");
        assert_eq!(reports.iter().any(|report| report.changes_answers), changes_answers, "{options}");
    }
}

#[tokio::test]
async fn unexpected_data_is_contradicted() {
    let edge = json!({"space": "cdf_cdm_units", "externalId": "e", "type": "t:x", "startNode": "a:x", "endNode": "a:y"});
    let project = build_project(build_pumps().with_constant("flow", "NaN"))
        .with_instances(Instances::from_rows("", [edge]));
    let reports = check_assumptions(&project, "").await;
    assert_eq!(filter_names(&reports, Verdict::Contradicted), ["global_spaces", "stored_precision"]);
}

#[tokio::test]
async fn index_lag_beyond_the_bound_is_contradicted() {
    let cdf = SimulatorFixture::start(&build_project(build_pumps()), "index_lag_s=7200");
    let row = json!({"space": "private", "externalId": "new", "n": 0});
    cdf.simulator.write_instances(cdfsql_sim::Write::upsert_rows("Pump", [row])).unwrap();
    for (clock_offset, expected) in [("0", Vec::new()), ("3600", vec!["aggregate_index_lag"])] {
        cdf.simulator.update_options(|options| options.set_option("clock_offset_s", clock_offset).unwrap());
        assert_eq!(
            filter_names(&cdf.client.check_assumptions().await.unwrap(), Verdict::Contradicted),
            expected
        );
    }
}

#[tokio::test]
async fn empty_project_and_tolerated_behaviour_change_no_answer() {
    let tolerated = "behaviour=opposite aggregate_skips_long_text=off";
    for (project, options) in [(Project::new(), ""), (build_project(build_pumps()), tolerated)] {
        let reports = check_assumptions(&project, options).await;
        assert!(!reports.iter().any(|report| report.changes_answers), "{reports:#?}");
    }
}
