//! Statement splitting, redaction, and parser fuzzing.

use cdfsql_engine::{
    Dialect, Engine, EngineOptions, ErrorKind, Identity, Session, SettingCommand, is_complete, redact_sql,
};

fn create_session() -> Session {
    let home = tempfile::TempDir::new().unwrap();
    Engine::open(EngineOptions::new(None, home.path()))
        .unwrap()
        .create_session(Identity::Administrator)
        .unwrap()
}

#[test]
fn script_splits_at_semicolons_and_follows_dialect() {
    let sql = "\u{feff}-- first\r\nSELECT 'å;\\'' /* ; */ ;; SET dialect = postgres; SELECT 'a\\'; SELECT \"b;\" -- end";
    let texts: Vec<_> = create_session()
        .parse_statements(sql)
        .unwrap()
        .iter()
        .map(|statement| statement.text().to_owned())
        .collect();
    assert_eq!(texts, ["SELECT 'å;\\''", "SET dialect = postgres", "SELECT 'a\\'", "SELECT \"b;\""]);
    assert!(create_session().parse_statements(" -- nothing\n;").unwrap().is_empty());
    let completeness =
        ["SELECT 1; -- x", "", "SELECT 1", "SELECT ';"].map(|sql| is_complete(sql, Dialect::Databricks));
    assert_eq!(completeness, [true, true, false, false]);
}

#[test]
fn syntax_error_has_position_and_follows_earlier_statements() {
    for (sql, expected_position) in [
        ("SET dialect = postgres;\nSELECT 1;\nSHOW TABLES x", "Line: 3, Column: 13"),
        ("SELECT 1; SELECT 2;\n SELECT 'x", "Line: 2, Column: 9"),
    ] {
        let results: Vec<_> = create_session().parse_script(sql).unwrap().collect();
        assert!(
            matches!(&results[..], [Ok(_), Ok(_), Err(error)] if error.to_string().contains(expected_position)),
            "{results:?}"
        );
    }
}

#[test]
fn settings_parse_in_each_client_syntax() {
    let set = |name: &str, value: &str| SettingCommand::Set {
        name: name.into(),
        value: value.into(),
        is_local: false,
    };
    for (sql, expected) in [
        ("SET TIME ZONE 'Europe/Oslo'", set("timezone", "Europe/Oslo")),
        ("SET spark.sql.session.timeZone = Europe/Oslo", set("spark.sql.session.timezone", "Europe/Oslo")),
        ("SET SESSION search_path TO 'a', b", set("search_path", "a, b")),
        ("SET extra_float_digits = -3", set("extra_float_digits", "-3")),
        (
            "SET pushdown TO DEFAULT",
            SettingCommand::Reset { name: Some("pushdown".into()), is_set: true, is_local: false },
        ),
        ("RESET ALL", SettingCommand::Reset { name: None, is_set: false, is_local: false }),
        (
            "SHOW TRANSACTION ISOLATION LEVEL",
            SettingCommand::Show { name: Some("transaction isolation level".into()) },
        ),
    ] {
        assert_eq!(create_session().parse_statement(sql).unwrap().as_setting(), Some(&expected), "{sql}");
    }
}

#[test]
fn passwords_and_literal_secrets_reach_no_log_and_no_error() {
    for sql in [
        "CREATE USER u PASSWORD 'hunter2'",
        "SELECT * FROM boat_udtf(clinet_secert => 'hunter2')",
        "SELECT * FROM boat_udtf(name => 'x', clientSecret := 'hunter2')",
        "SELECT * FROM f(pasword => 'hunter2', access_token => 'hunter2",
        "SELECT * FROM boat_udft('id', 'hunter2')",
        "SET password = 'hunter2'",
        "SET LOCAL cdf.client_secret TO hunter2",
        "SET passwrd 'hunter2'",
        "ALTER USER u SET pasword = 'hunter2'",
        "/* x */ alter user `a@b` with password \"hunter2\"; SELECT 1",
        "CREATE OR REPLACE USER u PASSWORD hunter2",
        "CREATE USER u PASSWORD 'a' 'hunter2'",
        "CREATE USER u PASWORD 'hunter2'",
        "CREATE USER u PASSWORD 'hunter2",
        "SELECT * FROM boat_udtf(client_secret => 'hunter2', name => 'x')",
        "SELECT * FROM boat_udtf(client_secret => concat('hunter', 'hunter2'))",
        "SELECT * FROM boat_udtf(client_secret => 'a' b 'hunter2')",
        "SELECT * FROM s.boat_udtf('id', 'hunter2', 't', 'c', 'p')",
        "SELECT * FROM boat_udtf(concat('i', ('d')), concat('a', 'hunter2'), 't')",
    ] {
        let output =
            format!("{} {:?}", redact_sql(sql, Dialect::Databricks), create_session().parse_statements(sql));
        assert!(!output.contains("hunter2"), "{output}");
    }
    let harmless =
        "SELECT user, password FROM boat_udtf(client_secret => SECRET('s', 'k'), name => 'x') WHERE a = 'b'";
    for sql in [
        harmless,
        "ALTER USER u SET timezone = 'UTC'",
        "SELECT 1 WHERE token = 'a'",
        "SET schema = 'secrets'",
    ] {
        assert_eq!(redact_sql(sql, Dialect::Databricks), sql);
    }
}

#[test]
fn email_address_must_be_quoted_as_identifier() {
    let error = create_session().parse_statements("CREATE USER powerbi@company.com").unwrap_err();
    assert!(error.hint().unwrap_or_default().contains("`name@company.com`"), "{error:?}");
}

const STATEMENTS: [&str; 14] = [
    "CREATE CATALOG IF NOT EXISTS p USING CDF OPTIONS ( secret_scope 's' ) COMMENT 'c'",
    "CREATE OR REPLACE VIEW a . b ( x COMMENT 'é' , y ) USING SECRET SCOPE s AS SELECT 1 , 2",
    "CREATE FUNCTION f ( a ARRAY < STRING > DEFAULT array ( 'x' ) , b DOUBLE ) RETURNS TABLE ( n BIGINT ) SQL SECURITY DEFINER RETURN SELECT 1",
    "CREATE FUNCTION f USING SECRET SCOPE s FROM SAMPLE SELECT * FROM t WHERE a IN ( 1 , 2 )",
    "CREATE USER `a@b` PASSWORD 'p'",
    "ALTER GROUP g ADD USER a , b",
    "ALTER SECRET SCOPE s OWNER TO a",
    "GRANT USE CATALOG , SELECT ON CATALOG main TO GROUP g , u",
    "REVOKE ALL PRIVILEGES ON FUNCTION a . f FROM u",
    "DROP SCHEMA IF EXISTS a . b CASCADE",
    "SHOW GRANTS u ON VIEW v",
    "DESCRIBE TABLE EXTENDED t",
    "EXPLAIN ( ANALYZE true , FORMAT text ) SELECT * FROM f_udtf ( 'a' , client_secret => 'b' )",
    "SET dialect = postgres ; SET TIME ZONE 'UTC' ; SHOW TABLES IN s LIKE 'a*'",
];

#[test]
fn mutated_statements_parse_or_fail_without_panic() {
    let session = create_session();
    STATEMENTS.iter().for_each(|sql| _ = session.parse_statements(sql).unwrap());
    let noise = [
        "'", "`", "\"", "/*", "--", "\n", "\\", "$$", "💥", "\0", ";", "((((", "]", "@", "$1", "?", ":", "1e",
    ];
    let words: Vec<_> = STATEMENTS.iter().flat_map(|sql| sql.split(' ')).chain(noise).collect();
    let mut random = fastrand::Rng::with_seed(4);
    let (mut parsed, mut rejected) = (0, 0);
    for iteration in 0..20_000 {
        let mut statement: Vec<_> = STATEMENTS[iteration % STATEMENTS.len()].split(' ').collect();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=statement.len());
            let end = if random.u8(..8) == 0 {
                statement.len()
            } else {
                statement.len().min(start + random.usize(..2))
            };
            statement.splice(start..end, random.bool().then(|| words[random.usize(..words.len())]));
        }
        let sql = statement.join(if random.u8(..16) == 0 { "" } else { " " });
        redact_sql(&sql, Dialect::Postgres);
        match session.parse_statements(&sql) {
            Ok(statements) => {
                parsed += statements.iter().filter(|one| !one.to_redacted_sql().is_empty()).count()
            }
            Err(error) => {
                assert!(
                    matches!(error.kind(), ErrorKind::Syntax | ErrorKind::Unsupported),
                    "{sql}: {error:?}"
                );
                rejected += 1;
            }
        }
    }
    assert!(parsed > 1000 && rejected > 1000, "{parsed} {rejected}");
}

#[test]
fn deep_nesting_is_rejected_in_every_position() {
    let nest = |open: &str, close: &str| format!("{}INT{}", open.repeat(100_000), close.repeat(100_000));
    for sql in [
        format!("SELECT {}", nest("(", ")")),
        format!("SELECT {}", nest("boat_udtf(", ")")),
        format!("SELECT {}", nest("client_secret => ", "")),
        format!("CREATE VIEW v AS SELECT {}", nest("1 + ", "")),
        format!("CREATE FUNCTION f(a {}) RETURN SELECT 1", nest("ARRAY<", " >")),
        format!("CREATE FUNCTION f(a {}) RETURN SELECT 1", nest("", "[]")),
    ] {
        assert!(create_session().parse_statements(&sql).is_err(), "{}", &sql[..40]);
    }
}
