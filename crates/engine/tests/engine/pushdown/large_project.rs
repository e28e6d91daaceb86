//! Regular data, large enough for request counts to mean something.

use std::sync::LazyLock;

use cdfsql_sim::{Instances, Model, Project, Series, View};

pub const PUMP_COUNT: usize = 200_000;
pub const SITE_COUNT: usize = 1_000;
/// 2024-01-01 00:00 UTC.
pub const YEAR_START_MS: i64 = 1_704_067_200_000;
pub const MINUTE_MS: i64 = 60_000;

/// Pump `i` is `p{i}`, at site `s{i % 1000}`, with `rank` i and `flow` i / 2, which every tenth pump lacks.
/// Site `i` is in region `r{i % 20}`, has `p{i * 7}` as its lead pump and the series `m{i}` of 100 points.
pub fn get_project() -> Project {
    static PROJECT: LazyLock<Project> = LazyLock::new(build_project);
    PROJECT.clone()
}

fn build_project() -> Project {
    let pump = [
        ("rank", "int64"),
        ("flow", "float64"),
        ("kind", "text"),
        ("batch", "int32"),
        ("site", "direct:Site"),
    ];
    let site = [
        ("region", "text"),
        ("lead", "direct:Pump"),
        ("spares", "direct[]:Pump"),
        ("meter", "direct"),
        ("parent", "direct:Site"),
    ];
    let model = Model::new("plant", "Plant", "1")
        .with_view(View::new("Pump", &pump))
        .with_view(View::new("Site", &site).with_reverse_relation("pumps", "Pump", "site"))
        .with_view(View::new("Pipe", &[("metres", "int32")]).for_edges());
    let pumps = Instances::new_nodes("Pump", PUMP_COUNT)
        .with_external_id(|i| format!("p{i}"))
        .with_field("rank", |i| i)
        .with_field("flow", |i| (i % 10 != 0).then_some(i as f64 / 2.0))
        .with_values("kind", [Some("gear"), Some("piston"), Some("screw"), None], |i| i)
        .with_values("batch", 0..2_500, |i| i)
        .with_values("site", (0..SITE_COUNT).map(|site| format!("plant:s{site}")), |i| i);
    let sites = Instances::new_nodes("Site", SITE_COUNT)
        .with_external_id(|i| format!("s{i}"))
        .with_field("region", |i| format!("r{}", i % 20))
        .with_field("lead", |i| format!("plant:p{}", i * 7))
        .with_field("spares", |i| vec![format!("plant:p{i}"), format!("plant:p{}", i + 1)])
        .with_field("meter", |i| format!("plant:m{i}"))
        .with_field("parent", |i| (i > 0).then(|| format!("plant:s{}", i / 10)));
    let pipes = Instances::new_edges("Pipe", 5_000)
        .with_constant("type", "plant:feeds")
        .with_field("startNode", |i| format!("plant:p{i}"))
        .with_field("endNode", |i| format!("plant:p{}", i + 1))
        .with_field("metres", |i| i);
    let meters = (0..SITE_COUNT).map(|site| {
        Series::new_regular(&format!("plant:m{site}"), YEAR_START_MS, MINUTE_MS, 100, move |i| {
            (site + i) as f64
        })
    });
    let project =
        Project::new().with_model(model).with_instances(pumps).with_instances(sites).with_instances(pipes);
    meters
        .fold(project, Project::with_series)
        .with_series(Series::new_regular("long:quarter", YEAR_START_MS, 1_000, 250_000, |i| i as f64))
        .with_series(Series::new_regular("long:year", YEAR_START_MS, MINUTE_MS / 2, 366 * 2_880, |i| {
            (i % 2_880) as f64
        }))
}
