//! The commands that keep running, and the small ones.

use serde_json::Value;

use crate::harness::{Sandbox, query_integer};

#[test]
fn server_runs_queries_writes_audit_log_and_stops_on_sigterm() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    let mut server = sandbox.spawn_cli(&["serve", "--listen", "127.0.0.1:0"]);
    let address = server.read_address();
    let user = "CREATE USER reader PASSWORD 'sesame'; GRANT USAGE, SELECT ON CATALOG main TO reader";
    sandbox.run_cli(&["query", user]).assert_success();
    let sql = "SELECT count(*) FROM plant_plant_v1.pump";
    assert_eq!(query_integer(&format!("postgresql://reader:sesame@{address}/main"), sql).unwrap(), 3);

    let output = server.stop_with_signal("TERM");
    output.assert_success();
    let (log, messages): (Vec<_>, Vec<_>) = output.stderr.lines().partition(|line| line.starts_with('{'));
    let log: Vec<Value> = log.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(log.iter().any(|line| line["user"] == "reader" && line["rows"] == 1), "{output:?}");
    assert!(messages.concat().contains("CREATE USER") && !output.stderr.contains("sesame"), "{output:?}");
}

#[test]
fn the_demo_prints_a_connection_string_that_works() {
    let sandbox = Sandbox::new();
    let mut server =
        sandbox.spawn_cli(&["demo", "--serve", "--listen", "127.0.0.1:0", "--catalog", "the fleet"]);
    assert!(server.read_address().starts_with("127.0.0.1:"));
    let connection = server.read_line();
    assert!(query_integer(&connection, "SELECT count(*) FROM vessel").unwrap() > 0);
    assert!(query_integer(&connection.replace("demo:", "demo:x"), "SELECT count(*) FROM vessel").is_err());
    server.stop_with_signal("INT").assert_success();
}

#[test]
fn the_simulator_writes_a_config_that_passes_the_check() {
    let sandbox = Sandbox::new();
    // The second run replaces the first one's file.
    for settings in ["behaviour=opposite", "page_cap=7"] {
        let mut simulator = sandbox.spawn_cli(&["sim", "--write-config", "config.toml", "--set", settings]);
        let address = simulator.read_address();
        let check = sandbox.run_cli(&["check"]);
        check.assert_success();
        assert!(check.stderr.contains(&address) && check.stderr.contains("ok  access"), "{check:?}");
        let rows = sandbox.run_cli(&[
            "query",
            "--format",
            "json",
            "SELECT name FROM sailboat_sailboat_1.vessel LIMIT 10",
        ]);
        assert_eq!(rows.parse_results()[0].len(), 10);
        simulator.stop_with_signal("TERM").assert_success();
    }
}

#[test]
fn tour_prints_request_counts_and_removes_temporary_files() {
    let sandbox = Sandbox::new();
    let output = sandbox.run_shell("TMPDIR=. cdfsql demo");
    assert!(output.assert_success().contains("─┼─") && output.stderr.contains("\n1 request, "), "{output:?}");
    assert!(sandbox.list_files().is_empty());
}

#[test]
fn completions_cover_the_commands() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(sandbox.run_cli(&["completions", shell]).assert_success().contains("write-config"));
    }
}
