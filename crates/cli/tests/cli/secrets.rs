use std::fs;

use cdfsql_sim::Credentials;

use crate::harness::Sandbox;

#[test]
fn scopes_are_imported_changed_listed_and_deleted() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    let count = || {
        let sql = "CREATE CATALOG IF NOT EXISTS other USING CDF OPTIONS (secret_scope 'plant');
                   SELECT count(*) AS n FROM other.plant_plant_v1.Pump";
        sandbox.run_cli(&["query", "--format", "csv", sql])
    };
    sandbox.run_cli(&["secret", "import", "plant", "config.toml"]).assert_success();
    fs::remove_file(sandbox.get_path("config.toml")).unwrap();
    assert_eq!(count().assert_success(), "n\n3\n");
    assert_eq!(sandbox.run_cli(&["secret", "list"]).assert_success(), "plant\n");
    assert!(sandbox.run_cli(&["secret", "list", "PLANT"]).assert_success().starts_with("base_url\n"));

    let put = |value: &str| sandbox.run_with_stdin(value, &["secret", "put", "plant", "client_secret"]);
    put("\n").assert_failure(2, "empty");
    put("mistaken").assert_success();
    count().assert_failure(1, "error: ");
    put(&format!("{}\r\n", Credentials::default().client_secret)).assert_success();
    assert_eq!(count().assert_success(), "n\n3\n");

    sandbox.run_cli(&["secret", "delete", "plant", "client_secret"]).assert_success();
    assert!(!sandbox.run_cli(&["secret", "list", "plant"]).assert_success().contains("client_secret"));
    sandbox.run_cli(&["secret", "delete", "plant"]).assert_success();
    sandbox.run_cli(&["secret", "delete", "plant"]).assert_failure(1, "secret scope plant does not exist");
}

#[test]
fn import_deletes_other_keys_only_with_replace() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    let has_extra_key = || sandbox.run_cli(&["secret", "list", "plant"]).assert_success().contains("extra");
    sandbox.run_with_stdin("value", &["secret", "put", "plant", "extra"]).assert_success();
    sandbox
        .run_cli(&["secret", "import", "plant", "config.toml"])
        .assert_failure(2, "config.toml lacks: extra");
    assert!(has_extra_key());
    sandbox.run_cli(&["secret", "import", "plant", "config.toml", "--replace"]).assert_success();
    assert!(!has_extra_key());
    sandbox.run_cli(&["secret", "import", "plant", "config.toml"]).assert_success();
}

#[test]
fn master_key_file_can_be_outside_the_home_directory() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    let script = "export CDFSQL_MASTER_KEY_FILE=keys/master.key; cdfsql secret import plant config.toml && cdfsql check";
    sandbox.run_shell(script).assert_success();
    assert!(sandbox.get_path("keys/master.key").exists() && !sandbox.get_path("home/master.key").exists());
    sandbox.run_cli(&["check"]).assert_failure(2, "there is no master key");
}

#[test]
fn token_cache_is_encrypted_and_a_plaintext_cache_is_migrated() {
    let (sandbox, simulator) = Sandbox::with_pumps(3);
    simulator.update_options(|options| options.pending_polls = 0);
    sandbox.write_file("config.toml", sandbox.read_file("config.toml") + "login_flow = 'device_code'\n");
    let count_prompts = |prefix: &str| {
        let output = sandbox.run_shell(&format!("{prefix} cdfsql check"));
        output.assert_success();
        output.stderr.matches("To log in").count()
    };
    assert_eq!((count_prompts(""), count_prompts("")), (1, 0));
    let path = fs::read_dir(sandbox.get_path("home/logins")).unwrap().next().unwrap().unwrap().path();
    let is_encrypted = || !fs::read_to_string(&path).unwrap().contains("simulated-");
    assert!(is_encrypted());

    let renew_at = r#"{"secs_since_epoch":9000000000,"nanos_since_epoch":0}"#;
    let token = Credentials::default().token;
    fs::write(&path, format!(r#"{{"access_token":"{token}","refresh_token":null,"renew_at":{renew_at}}}"#))
        .unwrap();
    assert_eq!((count_prompts(""), is_encrypted(), count_prompts("")), (0, true, 0));
    assert_eq!(count_prompts("CDFSQL_MASTER_KEY=other"), 1);
}

#[test]
fn verbose_log_has_each_request_and_no_token() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    let output = sandbox.run_cli(&["query", "-v", "SELECT * FROM Pump"]);
    output.assert_success();
    let lines: Vec<&str> = output.stderr.lines().filter(|line| line.contains("/instances/query")).collect();
    let has_fields =
        |line: &str| ["status=200", "duration_ms=", "request_id="].iter().all(|field| line.contains(field));
    assert!(lines.len() == 1 && has_fields(lines[0]), "{output:#?}");
    assert!(!output.stderr.contains("simulated-access") && !output.stderr.contains("simulated-secret"));
    assert!(!sandbox.run_cli(&["query", "SELECT * FROM Pump"]).stderr.contains("CDF request"));
}

#[test]
fn check_only_warns_without_the_time_series_capability() {
    let (sandbox, simulator) = Sandbox::with_pumps(3);
    simulator.update_options(|options| options.violation = Some("time_series_capability"));
    let output = sandbox.run_cli(&["check"]);
    output.assert_success();
    assert!(
        output.stderr.contains("warning: the login lacks timeSeriesAcl:READ")
            && output.stderr.contains("ok  access")
    );
}

#[test]
fn assumption_check_fails_only_if_a_contradiction_changes_answers() {
    let (sandbox, simulator) = Sandbox::with_pumps(8);
    for (violation, code) in [("filter_limits", 0), ("missing_cursor_is_end", 1)] {
        simulator.update_options(|options| options.violation = Some(violation));
        let output = sandbox.run_cli(&["check", "--assumptions"]);
        assert!(
            output.code == Some(code) && output.stdout.contains(&format!("contradicted  {violation}")),
            "{output:#?}"
        );
    }
}

#[test]
fn no_secret_reaches_any_output_or_file() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    let secret = Credentials::default().client_secret;
    let config = sandbox.read_file("config.toml");
    sandbox.write_file("wrong.toml", config.replace(&secret, &format!("{secret}-mistyped")));
    sandbox.write_file("broken.toml", config.replace(&format!("\"{secret}\""), &secret));
    let keys = ["client_id", "client_secret", "tenant_id", "cdf_cluster", "project"];
    let call =
        format!("pump_udtf({})", keys.map(|key| format!("{key} => SECRET('plant', '{key}')")).join(", "));
    let query = |sql: String| sandbox.run_cli(&["query", "--stats", &sql]);
    let runs = [
        (0, sandbox.run_cli(&["secret", "import", "plant", "config.toml"])),
        (0, sandbox.run_cli(&["secret", "list", "plant"])),
        (0, sandbox.run_cli(&["check"])),
        (0, query(format!("SELECT * FROM {call}; EXPLAIN ANALYZE SELECT * FROM {call}"))),
        (
            0,
            query(format!(
                "CREATE VIEW plant_plant_v1.v AS SELECT * FROM {call}; SHOW CREATE VIEW plant_plant_v1.v"
            )),
        ),
        (0, query(format!("CREATE USER reader PASSWORD '{secret}'; SHOW USERS"))),
        (1, query(format!("CREATE USER reader PASSWORD '{secret}'"))),
        (1, query(format!("CREATE USER writer '{secret}'"))),
        (1, query("SELECT SECRET('plant', 'client_secret')".into())),
        (1, sandbox.run_cli(&["check", "--config", "wrong.toml"])),
        (1, sandbox.run_cli(&["query", "--config", "wrong.toml", "SELECT * FROM Pump"])),
        (2, sandbox.run_cli(&["check", "--config", "broken.toml"])),
        (2, sandbox.run_cli(&["secret", "import", "plant", "broken.toml"])),
        (2, sandbox.run_cli(&["secret", "put", "plant", "client_secret", &secret])),
    ];
    for (code, output) in runs {
        assert!(output.code == Some(code) && !format!("{output:?}").contains(&secret), "{output:#?}");
    }
    for file in fs::read_dir(sandbox.get_path("home")).unwrap() {
        assert!(!String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).contains(&secret));
    }
}

#[test]
fn a_wrong_master_key_or_a_damaged_store_is_exit_code_2() {
    let (sandbox, _simulator) = Sandbox::with_pumps(3);
    sandbox.run_cli(&["secret", "import", "plant", "config.toml"]).assert_success();
    let catalog = "CREATE CATALOG other USING CDF OPTIONS (secret_scope 'plant'); SHOW SCHEMAS IN other";
    for arguments in ["check", "secret import plant config.toml", &format!("query \"{catalog}\"")] {
        sandbox
            .run_shell(&format!("CDFSQL_MASTER_KEY=wrong cdfsql {arguments}"))
            .assert_failure(2, "master key");
    }
    sandbox.write_file("home/store.db", "not a database");
    sandbox.run_cli(&["query", "CREATE USER reader"]).assert_failure(2, "is damaged");
    assert_eq!(sandbox.read_file("home/store.db"), "not a database");
}
