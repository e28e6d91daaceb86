//! The shell, typed into through a tmux server of the test's own.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use crate::harness::{ProcessOutput, Sandbox};
use crate::process::run_to_completion;

struct Terminal {
    sandbox: Sandbox,
    _simulator: cdfsql_sim::Simulator,
}

impl Terminal {
    fn open_shell() -> Option<Self> {
        let (sandbox, simulator) = Sandbox::with_pumps(3);
        if sandbox.run_shell("tmux -V").code != Some(0) {
            eprintln!("skipped: tmux is not installed");
            return None;
        }
        let terminal = Self { sandbox, _simulator: simulator };
        terminal.run_tmux(&[
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "50",
            "cdfsql shell; echo left $?; sleep 600",
        ]);
        terminal.wait_for_text("main>");
        Some(terminal)
    }

    fn run_tmux(&self, arguments: &[&str]) -> ProcessOutput {
        let mut command = self.sandbox.build_program_command("tmux");
        run_to_completion(command.args(["-u", "-f", "/dev/null", "-S", "tmux.socket"]).args(arguments)).into()
    }

    /// Text, or the names of keys. To tmux, a bare semicolon at the end of an argument ends its command.
    fn send_keys(&self, keys: &[&str]) {
        for key in keys {
            let key = key.strip_suffix(';').map_or(key.to_string(), |text| format!("{text}\\;"));
            self.run_tmux(&["send-keys", &key]).assert_success();
        }
    }

    /// Runs a line on a cleared screen, and gives the screen once it shows `expected` and a new prompt.
    fn run_line(&self, line: &str, expected: &str) -> String {
        self.send_keys(&["C-l", line, "Enter"]);
        self.wait_until(|screen| screen.contains(expected) && screen.trim_end().ends_with("main>"))
    }

    fn wait_for_text(&self, expected: &str) -> String {
        self.wait_until(|screen| screen.contains(expected))
    }

    fn wait_until(&self, is_ready: impl Fn(&str) -> bool) -> String {
        let started = Instant::now();
        loop {
            let screen = self.run_tmux(&["capture-pane", "-p"]).stdout;
            if is_ready(&screen) {
                return screen;
            }
            assert!(
                started.elapsed() < Duration::from_secs(60),
                "timed out after 60 s waiting for the expected screen, which shows:\n{screen}"
            );
            std::thread::sleep(Duration::from_millis(30));
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.run_tmux(&["kill-server"]);
    }
}

#[test]
fn names_complete_and_statements_span_lines() {
    let Some(terminal) = Terminal::open_shell() else { return };
    // Loads the data models, which Tab would wait for only briefly.
    terminal.run_line("SELECT count(*) FROM information_schema.columns;", "1 row");
    terminal.send_keys(&["SELECT p.fl FROM pump p", "Home", "M-f", "M-f", "Tab"]);
    terminal.wait_for_text("SELECT p.flow FROM");
    terminal.send_keys(&["End"]);
    for (typed, completed) in [
        ("USE plant_p", "USE plant_plant_v1"),
        ("SELECT * FROM plant_plant_v1.pump_", "plant_plant_v1.pump_udtf"),
        ("SELECT * FROM pump_udtf(_row", "pump_udtf(_row_limit =>"),
        ("SELECT months_b", "SELECT months_between("),
        ("SELECT * FROM pump p WHERE p.fl", "WHERE p.flow"),
    ] {
        terminal.send_keys(&["C-u", typed, "Tab"]);
        terminal.wait_for_text(completed);
    }
    terminal.send_keys(&["Enter", "> 0 AND ';' <> '';", "Enter"]);
    terminal.wait_for_text("2 rows (1 request, ");
}

#[test]
fn ctrl_c_cancels_the_statement_and_keeps_the_shell() {
    let Some(terminal) = Terminal::open_shell() else { return };
    terminal.send_keys(&[
        "SELECT max(a.id + b.id + c.id) FROM range(9000) a, range(9000) b, range(9000) c;",
        "Enter",
    ]);
    terminal.wait_for_text("0 requests, 0 rows fetched");
    terminal.send_keys(&["C-c"]);
    let screen =
        terminal.wait_until(|screen| screen.contains("cancelled") && screen.trim_end().ends_with("main>"));
    assert!(!screen.contains("rows fetched"), "{screen}");
    terminal.run_line("SELECT 6 * 7;", "42");
    terminal.send_keys(&["C-d"]);
    terminal.wait_for_text("left 0");
}

#[test]
fn history_is_owner_only_and_contains_no_password() {
    let Some(terminal) = Terminal::open_shell() else { return };
    terminal.run_line("CREATE USER reader PASSWORD 'sesame';", "\nCREATE USER");
    terminal.run_line("CREATE USER writer PASWORD 'sesame';", "error");
    terminal.run_line("SELECT * FROM absent_udtf(client_secret => 'sesame');", "error");
    terminal.run_line("SELECT 6 * 7;", "42");
    assert_eq!(terminal.sandbox.read_file("home/history"), "SELECT 6 * 7;\n");
    assert_eq!(
        terminal.sandbox.get_path("home/history").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn a_wide_table_wraps_or_turns_into_records() {
    let Some(terminal) = Terminal::open_shell() else { return };
    let screen = terminal.run_line("SELECT 1 AS n, repeat('word ', 30) AS text;", "1 row");
    assert!(screen.contains("\n1 │ word word") && screen.contains("\n  │ word word"), "{screen}");
    let screen = terminal.run_line("SELECT * FROM Pump WHERE flow = 2;", "─ row 1 ─");
    assert!(screen.lines().any(|line| line.starts_with("flow ") && line.ends_with("│ 2")), "{screen}");
}

#[test]
fn plot_draws_the_last_time_series() {
    let Some(terminal) = Terminal::open_shell() else { return };
    terminal.run_line(".plot", "no time series");
    terminal.run_line("SELECT timestamp_seconds(flow * 60) AS t, flow * 100 AS level FROM Pump;", "3 rows");
    let screen = terminal.run_line(".plot", "── level");
    let line = |mark: &str| screen.lines().find(|line| line.trim_start().starts_with(mark)).unwrap();
    assert!(line("0 ┤").starts_with("  0 ┤⣀") && line("200 ┤").ends_with('⠉'), "{screen}");
    assert!(line("1970-01-01 00:00:00").ends_with("1970-01-01 00:02:00"), "{screen}");
}

#[test]
fn commands_list_tables_and_columns() {
    let Some(terminal) = Terminal::open_shell() else { return };
    terminal.run_line("CREATE TEMP TABLE pump_ids AS SELECT 1 AS id;", "\nCREATE TABLE");
    let screen = terminal.run_line(".tables PUMP", "2 rows");
    assert!(screen.contains("plant_plant_v1 │ Pump") && screen.contains("pump_ids"), "{screen}");
    terminal.run_line(".schema pump", "flow");
    terminal.run_line(".schema pump_ids", "1 row");
}

#[test]
fn the_row_limit_counts_the_omitted_rows() {
    let Some(terminal) = Terminal::open_shell() else { return };
    terminal.run_line("SELECT id FROM range(20000);", "showing the first 100 rows, and omitting 19900");
    for command in [".limit 2", ".stats off", ".timer off"] {
        terminal.run_line(command, command);
    }
    let screen = terminal.run_line("SELECT id + 70 AS n FROM range(3);", "omitting 1;");
    assert!(screen.contains("\n71\n3 rows\n"), "{screen}");
}

#[test]
fn output_replaces_the_file_only_with_complete_results() {
    let Some(terminal) = Terminal::open_shell() else { return };
    terminal.run_line(".output out.csv", "Results now go to out.csv");
    terminal.run_line("SELECT nothing;", "error");
    terminal.run_line("SELECT '=1' AS tag FROM range(150);", "150 rows");
    terminal.run_line(".output", "150 strings");
    let expected = format!("tag\n{}", "'=1\n".repeat(150));
    assert_eq!(terminal.sandbox.read_file("out.csv"), expected);
    terminal.run_line(".output out.csv", "Results now go to out.csv");
    terminal.run_line("SELECT 1 / (flow - 1) FROM Pump;", "was not written");
    terminal.run_line("SELECT 6 * 7;", "42");
    assert_eq!(terminal.sandbox.read_file("out.csv"), expected);
}
