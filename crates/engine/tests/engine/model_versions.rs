//! Names and grants across the versions of a data model.

use std::time::Duration;

use cdfsql_engine::ErrorKind::*;
use cdfsql_sim::{Model, Options, Project, View};

use crate::support::Fixture;

/// Adds a version in which each of `views` has the one property `property_{version}`.
fn add_version(project: Project, version: usize, views: &[&str]) -> Project {
    let property = format!("property_{version}");
    let model = Model::new("wind", "Farm", &version.to_string());
    project.with_model(
        views.iter().map(|name| View::new(name, &[(&property, "text")])).fold(model, Model::with_view),
    )
}

/// Runs `grant` for `ann` while version 1 is the newest, and then adds version 2, which lacks `Mast`.
async fn create_fixture_with_grant(grant: &str) -> (Fixture, Fixture) {
    let project = add_version(Project::new(), 1, &["Turbine", "Blade", "Mast"]);
    let cdf = Fixture::with_engine_options(project, Options::default(), |options| {
        options.limits.model_cache_ttl = Duration::ZERO
    });
    cdf.run_sql(&format!("CREATE USER ann; GRANT USAGE ON CATALOG main TO ann; GRANT {grant} TO ann")).await;
    cdf.simulator.update_project(|project| add_version(project, 2, &["Turbine", "Blade"])).unwrap();
    (cdf.as_user("ann"), cdf)
}

/// Returns the version that `from` resolves to.
async fn get_version(cdf: &Fixture, from: &str) -> String {
    let columns = cdf.query_rows(&format!("SELECT * FROM {from}; DESCRIBE SELECT * FROM {from}")).await;
    columns.iter().filter_map(|row| row.strip_prefix("property_")?.split(' ').next()).collect()
}

#[tokio::test]
async fn unqualified_name_resolves_to_newest_readable_version() {
    let (ann, cdf) = create_fixture_with_grant("SELECT ON SCHEMA wind_farm_1").await;
    for from in ["Turbine", "turbine_udtf()", "Mast"] {
        assert_eq!(get_version(&ann, from).await, "1", "{from}");
    }
    assert_eq!(get_version(&cdf, "Turbine").await, "2");
    cdf.assert_error("SELECT * FROM Mast", UnknownTable, "Mast").await;
    ann.assert_error("SELECT * FROM wind_farm.Turbine", PermissionDenied, "wind_farm_2.Turbine").await;
    cdf.run_sql("GRANT SELECT ON wind_farm_2.Turbine TO ann").await;
    assert_eq!([get_version(&ann, "Turbine").await, get_version(&ann, "Blade").await], ["2", "1"]);
}

#[tokio::test]
async fn grant_without_version_covers_every_version() {
    for (grant, expected_grant, covers_blade) in [
        ("SELECT ON SCHEMA wind_farm", "ann SELECT DATA MODEL main.wind_farm", true),
        ("SELECT ON main.WIND_FARM.turbine", "ann SELECT TABLE main.wind_farm.Turbine", false),
    ] {
        let (ann, cdf) = create_fixture_with_grant(grant).await;
        for (from, expected) in [("Turbine", "2"), ("wind_farm.Turbine", "2"), ("wind_farm_1.Turbine", "1")] {
            assert_eq!(get_version(&ann, from).await, expected, "{grant}: {from}");
        }
        assert_eq!(ann.try_query_rows("SELECT * FROM Blade").await.is_ok(), covers_blade);
        assert_eq!(ann.query_rows("SHOW TABLES LIKE 'Turbine'").await.len(), 2);
        assert_eq!(
            cdf.query_sorted_rows("SHOW GRANTS ON wind_farm_1.Turbine").await,
            [expected_grant, "ann USAGE CATALOG main"]
        );
        cdf.assert_error("CREATE SCHEMA wind_farm", AlreadyExists, "defined by CDF").await;
        cdf.assert_error("DROP SCHEMA wind_farm", ReadOnly, "comes from CDF").await;
        cdf.run_sql(&format!("REVOKE {grant} FROM ann")).await;
        ann.assert_error("SELECT * FROM Turbine", PermissionDenied, "lacks SELECT").await;
    }
}
