use cdfsql_sim::{Fault, RequestKind, ScriptedFault};

use crate::harness::Sandbox;

#[test]
fn wrong_usage_is_exit_code_2() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    sandbox.write_file("latin.sql", b"SELECT 'bl\xe5'");
    for (arguments, expected_message) in [
        (&["query", "--fromat", "csv", "SELECT 1"][..], "similar argument exists: '--format'"),
        (&["query", "--format", "xml", "SELECT 1"], "possible values"),
        (&["query", "--dialect", "oracle", "SELECT 1"], "oracle"),
        (&["query", "--timezone", "Mars/Olympus", "SELECT 1"], "Mars/Olympus"),
        (&["query", "--as", "nobody", "SELECT 1"], "nobody"),
        (&["query", "--config", "absent.toml", "SELECT 1"], "absent.toml"),
        (&["query", "-f", "absent.sql"], "cannot read absent.sql"),
        (&["query", "-f", "latin.sql"], "save the file as UTF-8"),
        (&["query", "latin.sql"], "put -f before it"),
        (&["query", "-o", "out.xls", "SELECT 1"], "cannot tell the format"),
        (&["query", "-o", "absent/out.csv", "SELECT 1"], "cannot write to absent/out.csv"),
        (&["query", "-- only a comment\n"], "no statement"),
        (&["query"], "no statement"),
        (&["demo", "--listen", "127.0.0.1:0"], "need --serve"),
        (&["sim", "--faults", "2"], "from 0 to 1"),
        (&["sim", "--set", "colour=red"], "unknown setting"),
        (&["sim", "--model", "config.toml"], "config.toml"),
        (&["sim", "--write-config", "latin.sql"], "not a simulator's config"),
        (&["serve", "--listen", "127.0.0.1:0", "--tls-cert", "absent.pem", "--tls-key", "k"], "absent.pem"),
    ] {
        let output = sandbox.run_cli(arguments);
        output.assert_failure(2, expected_message);
        assert_eq!(output.stdout, "");
    }
}

#[test]
fn without_connection_only_store_commands_succeed() {
    let sandbox = Sandbox::new();
    for arguments in
        [&["query", "SELECT 1"][..], &["check"], &["shell"], &["serve", "--listen", "127.0.0.1:0"]]
    {
        sandbox.run_cli(arguments).assert_failure(2, "no connection to CDF");
    }
    sandbox.run_cli(&["query", "CREATE USER reader"]).assert_success();
}

#[test]
fn a_statement_that_fails_is_exit_code_1_and_writes_no_rows() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    for (sql, expected_message) in [
        ("SELECT * FROM Pumps", "Pump"),
        ("SELECT flwo FROM Pump", "flow"),
        ("SELECT 'open", "error: "),
        ("SELECT * FROM `\u{1b}[2J`", "\\u001b[2J"),
        ("SELECT * FROM time_series_datapoints_udtf(instance_id => 'a:b', start => 'soon')", "soon"),
    ] {
        let output = sandbox.run_cli(&["query", "--format", "csv", sql]);
        output.assert_failure(1, expected_message);
        assert!(output.stdout.is_empty() && !output.stderr.contains('\u{1b}'), "{output:?}");
    }
}

#[test]
fn a_failure_in_mid_scan_is_exit_code_1() {
    let (sandbox, simulator) = Sandbox::with_pumps(30_000);
    for output_path in ["-", "out.json"] {
        simulator.reset_history();
        simulator.inject_fault(
            ScriptedFault::new(RequestKind::Instances, Fault::Status(403)).after_requests(2).repeat_forever(),
        );
        let output =
            sandbox.run_cli(&["query", "--format", "json", "-o", output_path, "SELECT flow FROM Pump"]);
        output.assert_failure(1, "403");
        assert!(simulator.get_counters().rows > 0 && !output.stdout.contains(']'));
    }
    assert_eq!(sandbox.list_files(), ["config.toml"]);
}

#[test]
fn input_source_and_encoding_do_not_change_results() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    let sql = "-- a=b; c\r\nSELECT 'blå;' AS a;\r\n\r\nSET dialect = postgres; SELECT 5/2 AS \"b\"; -- end";
    let with_bom = format!("\u{feff}{sql}");
    let utf16: Vec<u8> = with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut runs = vec![sandbox.run_cli(&["query", sql, "--format", "csv"])];
    for bytes in [sql.as_bytes(), with_bom.as_bytes(), &utf16] {
        sandbox.write_file("saved.sql", bytes);
        runs.push(sandbox.run_cli(&["query", "--format", "csv", "-f", "saved.sql"]));
        runs.push(sandbox.run_with_stdin(bytes, &["query", "--format", "csv"]));
    }
    runs.push(sandbox.run_with_stdin(sql, &["shell", "--format", "csv"]));
    runs.push(sandbox.run_with_stdin(sql, &["demo", "--format", "csv", "-f", "-"]));
    for output in runs {
        assert_eq!(output.assert_success(), "a\nblå;\nb\n2\n");
    }
}

#[test]
fn oversized_script_is_rejected() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    sandbox.write_file("large.sql", " ".repeat(3 << 20));
    sandbox
        .run_cli(&["query", "--max-statement-mb", "1", "-f", "large.sql"])
        .assert_failure(2, "limit of 1048576 bytes");
}

#[test]
fn syntax_and_name_errors_show_a_caret() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    let long_query = format!("SELECT {} flwo, {} 1 FROM Pump", "1,".repeat(50), "2,".repeat(50));
    let long_line = format!("line 1: ...,{} flwo, {}...", "1,".repeat(19), "2,".repeat(17));
    for (sql, expected_line, caret_indent) in [
        ("SELECT '船',\tflwo FROM Pump", "line 1: SELECT '船', flwo FROM Pump", 21),
        ("SELECT 1;\r\nSELECT *\r\nFROM Pumps", "line 3: FROM Pumps", 13),
        ("SELECT abs(rond(flow)) FROM Pump", "line 1: SELECT abs(rond(flow)) FROM Pump", 19),
        ("SELECT q.* FROM Pump p", "line 1: SELECT q.* FROM Pump p", 15),
        ("SELECT (1 2)", "line 1: SELECT (1 2)", 18),
        ("SELECT 1 +;", "line 1: SELECT 1 +;", 18),
        ("SELECT 'open", "line 1: SELECT 'open", 15),
        (&long_query, &long_line, 51),
    ] {
        let excerpt = format!("\n{expected_line}\n{}^\n", " ".repeat(caret_indent));
        sandbox.run_cli(&["query", sql]).assert_failure(1, &excerpt);
    }
}

#[test]
fn error_excerpt_omits_sql_that_may_contain_a_secret() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    let output = sandbox.run_cli(&["query", "SELECT * FROM absent_udtf(client_secret => 'sesame')"]);
    output.assert_failure(1, "\nat line 1, column 15\n");
    assert!(!output.stderr.contains("sesame"), "{output:?}");
}
