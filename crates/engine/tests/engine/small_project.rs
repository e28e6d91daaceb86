//! A project that is small enough to derive expected results manually.

use cdfsql_cdf::Config;
use cdfsql_engine::{Error, ErrorKind};
use cdfsql_sim::{Instances, Model, Options, Project, Series, Simulator, View};
use cdfsql_store::{IfExists, Owner};
use serde_json::json;

use crate::support::Fixture;

pub const SCHEMA: &str = "sailboat_sailboat_v1";
pub const SCOPE: &str = "cdf_sailboat_sailboat";
/// 2025-01-01T00:00:00Z.
const START_TIME_MS: i64 = 1_735_689_600_000;

pub fn build_boat_view() -> View {
    let properties = [
        ("name", "text"),
        ("crew", "int64"),
        ("tags", "text[]"),
        ("seen", "timestamp"),
        ("active", "boolean"),
    ];
    View::new("SmallBoat", &properties)
        .with_description("A boat")
        .with_property("aph_tod", "float64:length:m", "Allowance")
        .with_property("owner", "direct:Owner", "Who owns it")
}

pub fn build_owner_view() -> View {
    View::new("Owner", &[("name", "text")]).with_reverse_relation("boats", "SmallBoat", "owner")
}

pub fn build_model(boat: View) -> Model {
    let link = View::new("Link", &[("label", "text")]).for_nodes_and_edges();
    Model::new("sailboat", "Sailboat", "v1").with_view(boat).with_view(build_owner_view()).with_view(link)
}

pub fn build_project() -> Project {
    let boat = |space, id, name, crew, aph_tod, tags: &[&str], hour, owner| {
        json!({"space": space, "externalId": id, "name": name, "crew": crew, "aph_tod": aph_tod, "tags": tags, "active": crew > 2,
               "seen": format!("2025-01-01T{hour:02}:00:00Z"), "owner": {"space": "people", "externalId": owner}})
    };
    let boats = [
        boat("fleet_a", "b1", "XBOX", 1, 5.5, &["red"], 0, "o1"),
        boat("fleet_a", "b2", "XBOX", 2, 10.0, &["red", "fast"], 1, "o1"),
        boat("fleet_a", "b3", "it's", 3, 15.0, &[], 2, "o2"),
        boat("fleet_b", "b4", "XBOX", 4, 20.0, &["fast"], 3, "o2"),
        boat("fleet_b", "b5", "hidden", 5, 25.0, &[], 4, "o2"),
        json!({"space": "fleet_b", "externalId": "b6", "crew": 6}),
    ];
    let owner = |id, name| json!({"space": "people", "externalId": id, "name": name});
    let reference = |id| json!({"space": "fleet_a", "externalId": id});
    let edge = json!({"externalId": "e1", "label": "tows", "type": reference("tows"), "startNode": reference("b1"), "endNode": reference("b2")});
    Project::new()
        .with_model(build_model(build_boat_view()))
        .with_instances(Instances::from_rows("SmallBoat", boats))
        .with_instances(Instances::from_rows("Owner", [owner("o1", "North"), owner("o2", "South")]))
        .with_instances(Instances::from_rows("Link", [json!({"externalId": "n1", "label": "buoy"})]))
        .with_instances(Instances::from_rows("Link", [edge]))
        .with_series(Series::new_regular("fleet_a:speed", START_TIME_MS, 3_600_000, 4, |index| index as f64))
}

/// Creates a fixture whose current schema is `SCHEMA`.
pub fn create_fixture() -> Fixture {
    Fixture::with_engine_options(build_project(), Options::default(), |options| {
        options.schema = Some(SCHEMA.into())
    })
}

impl Fixture {
    /// Stores the credentials of `simulator`, as `cdfsql secret import` does.
    pub fn import_scope(&self, scope: &str, simulator: &Simulator) {
        let keys = Config::from_toml(&simulator.format_config_toml()).unwrap().to_keys();
        let import = |tx: &mut cdfsql_store::Transaction| {
            tx.create_scope(scope, &Owner::Administrator, IfExists::Skip)?;
            tx.set_secrets(scope, &keys)
        };
        self.engine.store().run_transaction(import).unwrap();
    }

    pub fn put_secret(&self, scope: &str, key: &str, value: &str) {
        self.engine.store().run_transaction(|tx| tx.put_secret(scope, key, &value.into())).unwrap();
    }

    /// Asserts that `sql` fails with `kind` and `expected_text`, and does not change the store.
    pub async fn assert_error(&self, sql: &str, kind: ErrorKind, expected_text: &str) -> Error {
        let revision = || self.engine.store().read_snapshot().unwrap().revision();
        let initial_revision = revision();
        let error = self.expect_error(sql).await;
        let text = format!("{error}; {}", error.hint().unwrap_or_default());
        assert!(
            error.kind() == kind && text.contains(expected_text),
            "{sql}\ngave {:?}: {text}",
            error.kind()
        );
        assert_eq!(revision(), initial_revision, "{sql}");
        error
    }

    /// Returns the sorted rows, and the counts of instance requests and of aggregate requests.
    pub async fn query_with_request_counts(&self, sql: &str) -> (Vec<String>, [u64; 2]) {
        self.simulator.reset_history();
        let rows = self.query_sorted_rows(sql).await;
        let counters = self.simulator.get_counters();
        (rows, [counters.instance_requests, counters.aggregate_requests])
    }
}

/// The five credential arguments, as saved queries write them.
pub fn format_secret_arguments(scope: &str) -> String {
    let keys = ["client_id", "client_secret", "tenant_id", "cdf_cluster", "project"];
    keys.map(|key| format!("{key} => SECRET('{scope}', '{key}')")).join(", ")
}
