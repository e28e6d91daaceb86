//! Every later version must open the stores in `fixtures`, and all their objects must still work.

use serde_json::json;

use crate::harness::{Sandbox, query_integer};

fn restore_store(sandbox: &Sandbox) {
    std::fs::create_dir(sandbox.get_path("home")).unwrap();
    sandbox.write_file("home/store.db", include_bytes!("../fixtures/store-format-1.db"));
}

#[test]
fn the_definitions_grants_and_password_of_format_1_work() {
    let sandbox = Sandbox::new();
    restore_store(&sandbox);
    let run = |options: &[&str]| {
        sandbox.run_cli(&[&["demo", "--home", "home", "--format", "json"], options].concat())
    };
    let granted = "SELECT * FROM reports.my_boat; SELECT * FROM reports.vessels(array('MyBoat'));
                   SELECT * FROM named(name => 'MyBoat'); SELECT count(*) > 0 AS any FROM Owner";
    assert_eq!(
        json!(run(&["--as", "reader", granted]).parse_results()),
        json!([[{"name": "MyBoat", "half": 2.5}], [{"name": "MyBoat", "doubled": 5.0}], [{"n": 1}], [{"any": true}]])
    );
    assert_eq!(run(&["SELECT * FROM reports.hidden"]).parse_results(), [[json!({"half": 2})]]);
    run(&["--as", "reader", "SELECT * FROM reports.hidden"]).assert_failure(1, "hidden");

    let mut server = sandbox.spawn_cli(&["demo", "--home", "home", "--serve", "--listen", "127.0.0.1:0"]);
    let connection_url = format!("postgresql://reader:sesame@{}/main", server.read_address());
    assert_eq!(query_integer(&connection_url, "SELECT count(*) FROM reports.my_boat").unwrap(), 1);
}

#[test]
fn the_secrets_and_catalog_of_format_1_work() {
    let (sandbox, simulator) = Sandbox::with_pumps(3);
    restore_store(&sandbox);
    // Only the URLs change: the stored credentials are used.
    let output = sandbox.run_shell(&format!(
        "set -e; export CDFSQL_MASTER_KEY=fixture; rm config.toml
         echo {} | cdfsql secret put plant base_url
         echo {} | cdfsql secret put plant token_url
         cdfsql query --format csv 'SELECT count(*) AS n FROM plant.plant_plant_v1.Pump'",
        simulator.base_url(),
        simulator.token_url()
    ));
    assert_eq!(output.assert_success(), "n\n3\n");
}

#[test]
fn check_warns_of_objects_that_belong_to_another_project() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    restore_store(&sandbox);
    let output = sandbox.run_shell("CDFSQL_MASTER_KEY=fixture cdfsql check");
    output.assert_success();
    assert!(output.stderr.contains("warning: 10 stored objects"), "{}", output.stderr);
}
