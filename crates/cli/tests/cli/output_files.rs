use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::Sandbox;

const UNBOUNDED_QUERY: &str = "SELECT a.id FROM range(3000) a, range(3000) b, range(3000) c";

const FORMATS: [&str; 7] = ["table", "csv", "json", "jsonl", "parquet", "arrow", "xlsx"];

fn with_old_file() -> (Sandbox, cdfsql_sim::Simulator) {
    let (sandbox, simulator) = Sandbox::with_pumps(3);
    sandbox.write_file("out.csv", "old");
    (sandbox, simulator)
}

fn assert_untouched(sandbox: &Sandbox) {
    assert_eq!(sandbox.list_files(), ["config.toml", "out.csv"]);
    assert_eq!(sandbox.read_file("out.csv"), "old");
}

#[test]
fn a_later_statement_that_fails_keeps_the_old_file() {
    let (sandbox, _simulator) = with_old_file();
    sandbox
        .run_cli(&["query", "-o", "out.csv", "SELECT 1; SELECT * FROM absent"])
        .assert_failure(1, "statement 2: ");
    sandbox
        .run_cli(&["query", "-o", "out.csv", "--format", "parquet", "SELECT 1; SELECT 2"])
        .assert_failure(2, "one result");
    assert_untouched(&sandbox);
}

#[test]
fn a_full_disk_keeps_the_old_file() {
    let (sandbox, _simulator) = with_old_file();
    for format in FORMATS {
        let query = format!("cdfsql query -o out.csv --format {format} 'SELECT id FROM range(20000)'");
        sandbox.run_shell(&format!("ulimit -f 16; {query}")).assert_failure(1, "too large");
        assert_untouched(&sandbox);
    }
    let output = sandbox.run_shell("TMPDIR=absent cdfsql query -o out.csv --format xlsx 'SELECT 1'");
    output.assert_failure(1, "the temporary directory absent");
    assert_untouched(&sandbox);
}

#[test]
fn a_signal_keeps_the_old_file() {
    let (sandbox, _simulator) = with_old_file();
    for signal in ["INT", "TERM", "HUP"] {
        let running = sandbox.spawn_cli(&["query", "-o", "out.csv", UNBOUNDED_QUERY]);
        let has_rows =
            |name: &String| fs::metadata(sandbox.get_path(name)).is_ok_and(|file| file.len() > 10_000);
        let started = std::time::Instant::now();
        while !sandbox.list_files().iter().any(has_rows) {
            assert!(started.elapsed().as_secs() < 60, "no rows were written");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        running.stop_with_signal(signal).assert_failure(130, "cancelled");
        assert_untouched(&sandbox);
    }
}

#[test]
fn query_under_nohup_ignores_sighup() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    // The header shows that the query is running, and the full pipe blocks it until the signal is sent.
    let output = sandbox.run_shell(
        "mkfifo rows; nohup cdfsql query --format csv 'SELECT id FROM range(200000)' > rows & \
         { read header; kill -HUP $!; wc -l; } < rows; wait $!",
    );
    assert_eq!(output.assert_success().trim(), "200000");
}

#[test]
fn a_closed_pipe_ends_the_query_quietly() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    for format in FORMATS {
        // A workbook is written only when it is complete.
        let sql = if format == "xlsx" { "SELECT random() FROM range(20000)" } else { UNBOUNDED_QUERY };
        let output =
            sandbox.run_shell(&format!("(cdfsql query --format {format} '{sql}'; echo $? >&2) | head -c 9"));
        assert_eq!(output.stderr, "0\n", "{format}");
    }
}

#[test]
fn a_replaced_file_keeps_its_mode_and_its_links() {
    let (sandbox, _simulator) = with_old_file();
    fs::set_permissions(sandbox.get_path("out.csv"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink("out.csv", sandbox.get_path("link.csv")).unwrap();
    sandbox.run_cli(&["query", "-o", "link.csv", "SELECT 1 AS n"]).assert_success();
    assert_eq!(sandbox.read_file("out.csv"), "n\n1\n");
    assert_eq!(fs::metadata(sandbox.get_path("out.csv")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(sandbox.get_path("link.csv").is_symlink());
}

#[test]
fn standard_output_and_named_pipes_are_written_in_place() {
    let (sandbox, _simulator) = with_old_file();
    sandbox.run_shell("cdfsql query --format csv -o /dev/stdout 'SELECT 1 AS n' >> out.csv").assert_success();
    assert_eq!(sandbox.read_file("out.csv"), "oldn\n1\n");
    let output = sandbox.run_shell(
        "mkfifo pipe.csv; cat pipe.csv & cdfsql query -o pipe.csv 'SELECT 1 AS n'; test -p pipe.csv",
    );
    assert_eq!(output.assert_success(), "n\n1\n");
}
