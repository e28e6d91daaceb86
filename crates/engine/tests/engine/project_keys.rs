//! Stored objects follow their project when its address changes.

use std::sync::Arc;

use cdfsql_cdf::Config;
use cdfsql_engine::count_foreign_objects;
use cdfsql_sim::{Options, Simulator};

use crate::small_project::{build_project, create_fixture};
use crate::support::Fixture;

const FIXTURE_BASE_URL: &str = "http://127.0.0.1:39975";
const CREATE_OBJECTS: &str =
    "CREATE SCHEMA reports; CREATE VIEW reports.v AS SELECT count(*) AS n FROM SmallBoat;
    CREATE USER ann; GRANT USAGE ON CATALOG main TO ann; GRANT SELECT ON reports.v TO ann";

/// Opens the same store with the project stored under `key`, as format 1 did under its address.
fn open_with_key(cdf: &Fixture, key: &str) -> Fixture {
    Fixture::open(cdf.simulator.clone(), cdf.home_directory.clone(), |options| {
        options.connection = options.connection.take().map(|config| config.with_project_key(key));
    })
}

fn get_config(cdf: &Fixture) -> &Config {
    cdf.engine.options().connection.as_ref().unwrap()
}

fn open_at_other_address(cdf: &Fixture) -> Fixture {
    let simulator = Simulator::start(build_project(), Options::default()).unwrap();
    Fixture::open(Arc::new(simulator), cdf.home_directory.clone(), |_| {})
}

#[tokio::test]
async fn objects_under_an_address_are_migrated_and_survive_a_new_base_url() {
    for is_private_link in [false, true] {
        let cdf = create_fixture();
        let config = get_config(&cdf);
        let legacy_key = match is_private_link {
            true => format!("p001.plink.{}", config.project_key()),
            false => format!("{}/{}", config.base_url().trim_start_matches("http://"), config.project()),
        };
        open_with_key(&cdf, &legacy_key).run_sql(CREATE_OBJECTS).await;
        cdf.run_sql("CREATE SCHEMA reports; CREATE VIEW reports.v AS SELECT -1").await;
        Fixture::open(cdf.simulator.clone(), cdf.home_directory.clone(), |_| {});

        let moved = open_at_other_address(&cdf);
        assert_eq!(moved.as_user("ann").query_rows("SELECT * FROM reports.v").await, ["6"]);
        assert_eq!(moved.query_rows("SELECT * FROM reports.v_superseded").await, ["-1"]);
        assert!(
            count_foreign_objects(&moved.engine.store().read_snapshot().unwrap(), get_config(&moved))
                .is_empty()
        );
    }
}

#[tokio::test]
async fn objects_of_another_cluster_stay_hidden_and_are_counted() {
    let cdf = create_fixture();
    let key = format!("p001.plink.other-cluster.cognitedata.com/{}", get_config(&cdf).project());
    open_with_key(&cdf, &key).run_sql(CREATE_OBJECTS).await;
    let reopened = open_at_other_address(&cdf);
    assert!(reopened.query_rows("SHOW GRANTS").await.is_empty());
    let snapshot = reopened.engine.store().read_snapshot().unwrap();
    assert_eq!(count_foreign_objects(&snapshot, get_config(&reopened)), [(key, 4)].into());
}

/// Version 0.1.0 wrote the fixture, connected to a simulator at [`FIXTURE_BASE_URL`]. It holds the view
/// `reports.answer`, and the user `reader` with the grants to read it. It is never regenerated.
#[tokio::test]
async fn released_store_survives_a_new_base_url() {
    let cdf = create_fixture();
    let home_directory = Arc::new(tempfile::TempDir::new().unwrap());
    let store = include_bytes!("../fixtures/store-format-1-address.db");
    std::fs::write(home_directory.path().join("store.db"), store).unwrap();
    let mut keys = get_config(&cdf).to_keys();
    keys.insert("base_url".into(), FIXTURE_BASE_URL.into());
    // Opening migrates the store, and sends no request.
    let connection = Config::from_keys(keys).unwrap();
    Fixture::open(cdf.simulator.clone(), home_directory.clone(), |options| {
        options.connection = Some(connection)
    });

    let moved = Fixture::open(cdf.simulator.clone(), home_directory, |_| {});
    assert_eq!(moved.as_user("reader").query_rows("SELECT * FROM reports.answer").await, ["42"]);
}
