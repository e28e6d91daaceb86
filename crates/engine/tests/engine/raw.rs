//! RAW databases as schemas: inference, pushdown, grants and missing capabilities.

use cdfsql_engine::{ErrorKind, Parameters};
use cdfsql_sim::Project;
use serde_json::{Value as Json, json};

use crate::support::{Fixture, format_result};

const BEHAVIOURS: [&str; 2] = ["behaviour=default", "behaviour=opposite"];
const LARGE_ROW_COUNT: usize = 12_500;

fn number_rows(rows: impl IntoIterator<Item = Json>) -> impl Iterator<Item = (String, Json)> {
    rows.into_iter().enumerate().map(|(n, columns)| (format!("k{n}"), columns))
}

/// `db.small` has 60 rows. In `db.large`, `late` first appears and `n` turns to a string after row 12,000.
fn build_project() -> Project {
    let small = (0..60).map(|n| match n % 4 {
        0 => json!({}),
        1 => json!({"n": n, "a,b": true}),
        _ => json!({"n": n, "site": format!("s{}", n % 3), "next": format!("k{}", n * 7)}),
    });
    let large = (0..LARGE_ROW_COUNT).map(|n| match n {
        12_100 => json!({"m": n, "n": n, "late": 2.5}),
        12_200 => json!({"m": n, "n": "n/a"}),
        _ => json!({"m": n, "n": n}),
    });
    Project::new().with_raw_rows("db", "small", number_rows(small)).with_raw_rows(
        "db",
        "large",
        number_rows(large),
    )
}

fn start(options: &str) -> Fixture {
    Fixture::new(build_project(), options.parse().unwrap())
}

/// Returns the path and query string of each request for rows that `sql` sends once its columns are known.
async fn list_requests(fixture: &Fixture, sql: &str) -> Vec<String> {
    fixture.run_sql(sql).await;
    fixture.simulator.reset_history();
    fixture.run_sql(sql).await;
    let requests = fixture.simulator.list_requests().into_iter();
    let mut requests: Vec<_> = requests
        .filter_map(|request| {
            Some(format!("{}?{}", request.path.strip_prefix("/raw/dbs/db/tables/")?, request.query))
        })
        .collect();
    requests.sort();
    requests
}

#[tokio::test]
async fn each_column_gets_the_narrowest_lossless_type() {
    let rows = [
        json!({"int": 1, "real": 1, "mixed": "007", "huge": 9007199254740993_i64, "list": [1, null], "key": "x",
               "nested": {"a": 1}, "flag": true, "none": null, "_rescued_data": 1}),
        json!({"int": i64::MIN, "real": 0.5, "mixed": {"a": [1]}, "huge": 0.5, "list": [], "nested": {"b": ["x"]}, "": 1}),
    ];
    let fixture =
        Fixture::new(Project::new().with_raw_rows("db", "t", number_rows(rows)), Default::default());
    for (column, type_name, expected) in [
        ("int", "bigint", ["1", "-9223372036854775808"]),
        ("real", "double", ["1.0", "0.5"]),
        ("mixed", "string", ["007", r#"{"a":[1]}"#]),
        ("huge", "string", ["9007199254740993", "0.5"]),
        ("list", "array<bigint>", ["[1, NULL]", "[]"]),
        ("nested.b", "array<string>", ["NULL", "[x]"]),
        ("flag", "boolean", ["true", "NULL"]),
        ("none", "string", ["NULL", "NULL"]),
        ("_key", "string", ["x", "NULL"]),
        ("__rescued_data", "bigint", ["1", "NULL"]),
        ("_rescued_data", "string", ["NULL", r#"{"":1}"#]),
    ] {
        let rows =
            fixture.query_rows(&format!("SELECT typeof({column}), {column} FROM db.t ORDER BY key")).await;
        assert_eq!(rows, expected.map(|value| format!("{type_name} {value}")), "{column}");
    }
}

#[tokio::test]
async fn column_outside_the_sample_is_rescued_and_found_by_name() {
    let fixture = start("");
    let rescued = "SELECT key, _rescued_data FROM db.large WHERE _rescued_data IS NOT NULL";
    assert_eq!(fixture.query_rows(rescued).await, [r#"k12100 {"late":2.5}"#]);
    assert_eq!(fixture.query_rows("SELECT key, LATE + 1 FROM db.large WHERE late > 0").await, ["k12100 3.5"]);
    let message = fixture.expect_error_message("SELECT latte FROM db.large").await;
    assert!(message.contains("did you mean") && message.contains("late"), "{message}");

    let captured = "SELECT late FROM VALUES (2.5D), (3.5D) t(late) WHERE late IN (SELECT late FROM db.large)";
    assert_eq!(start("").query_rows(captured).await, ["2.5"]);
}

#[tokio::test]
async fn late_value_of_another_type_is_an_error_and_then_widens() {
    let sql = "SELECT count(n), max(n) FROM db.large";
    let fixture = start("");
    let message = fixture.expect_error_message(sql).await;
    assert!(message.contains(r#"column n of the row with key 'k12200' is "n/a""#), "{message}");
    assert_eq!(fixture.query_rows(sql).await, ["12500 n/a"]);
    assert_eq!(start("").query_rows(&format!("SET raw_inference = 'all_rows'; {sql}")).await, ["12500 n/a"]);
}

#[tokio::test]
async fn new_tables_and_columns_are_found_despite_the_cache() {
    let fixture = start("");
    fixture.run_sql("SELECT * FROM db.small").await;
    let write_row = |database: &str, table: &str| {
        let row = ("new".to_owned(), json!({"added": 1}));
        fixture.simulator.update_project(|project| project.with_raw_rows(database, table, [row])).unwrap()
    };
    for (database, table) in [("db", "small"), ("db", "other"), ("second", "t")] {
        write_row(database, table);
        assert_eq!(fixture.query_rows(&format!("SELECT sum(added) FROM {database}.{table}")).await, ["1"]);
    }
}

#[tokio::test]
async fn keys_times_columns_and_limits_are_pushed() {
    let fixture = start("");
    let join = "SELECT m FROM db.small s JOIN db.large l ON l.key = s.next WHERE s.n < 4";
    let time = "SELECT key FROM db.large WHERE lastUpdatedTime >= timestamp_millis(1001) AND lastUpdatedTime < timestamp_millis(2000)";
    for (sql, expected) in [
        ("SELECT * FROM db.large WHERE key IN ('k1', 'x')", vec!["large/rows/k1?", "large/rows/x?"]),
        ("SELECT * FROM db.large WHERE key = 'k1' AND key = 'k2'", vec![]),
        ("SELECT m FROM db.large LIMIT 3", vec!["large/rows?columns=m&limit=3"]),
        ("SELECT count(*) FROM db.small", vec!["small/rows?columns=%2C&limit=10000"]),
        (time, vec!["large/rows?columns=%2C&minLastUpdatedTime=1000&maxLastUpdatedTime=1999&limit=10000"]),
        (join, vec!["large/rows/k14?", "large/rows/k21?", "small/rows?columns=next%2Cn&limit=10000"]),
    ] {
        assert_eq!(list_requests(&fixture, sql).await, expected, "{sql}");
    }
    let requests = list_requests(&fixture, "SELECT sum(m) FROM db.large").await;
    assert_eq!((requests.len(), &*requests[0]), (17, "large/cursors?numberOfCursors=16"));
    assert_eq!(fixture.simulator.get_counters().rows, LARGE_ROW_COUNT as u64);
    let plan = fixture.query_rows("EXPLAIN SELECT m FROM db.large WHERE m > 1").await.join("\n");
    assert!(plan.contains("GET /raw/dbs/db/tables/large/rows?columns=m, with parallel cursors"), "{plan}");

    fixture.run_sql("SET max_staleness = '1h'").await;
    assert!(list_requests(&fixture, "SELECT sum(n) FROM db.small").await.is_empty());
}

#[tokio::test]
async fn pushdown_and_faults_change_no_result() {
    let reference = start("");
    reference.run_sql("SET pushdown = off").await;
    let middle =
        &reference.query_rows("SELECT unix_millis(lastUpdatedTime) FROM db.small WHERE key = 'k30'").await[0];
    let mut predicates = [
        "true",
        "key = 'k5'",
        "key IN ('k2', '..', NULL)",
        "key = 'k2' OR n = 3",
        "key <> 'k2'",
        "site IS NULL",
    ]
    .map(str::to_owned)
    .to_vec();
    predicates.push(format!("key IN ({}'')", (20..50).map(|n| format!("'k{n}', ")).collect::<String>()));
    for operator in ["<", "<=", "=", ">=", ">"] {
        let times = [format!("{middle}000"), format!("{middle}001"), "0".into(), "-5000".into()];
        predicates
            .extend(times.map(|micros| format!("lastUpdatedTime {operator} timestamp_micros({micros})")));
    }
    let selections = ["*", "site", "`a,b`, n", "count(*)"].into_iter().cycle();
    let mut statements: Vec<_> = predicates
        .iter()
        .zip(selections)
        .map(|(predicate, columns)| format!("SELECT {columns} FROM db.small WHERE {predicate}"))
        .collect();
    statements.extend(
        [
            "SELECT count(*) FROM (SELECT site FROM db.small LIMIT 45)",
            "SELECT a.key, b.site FROM db.small a LEFT JOIN db.small b ON b.key = a.next",
            "SELECT key FROM db.small WHERE key NOT IN (SELECT next FROM db.small WHERE n < 9 AND next IS NOT NULL)",
            "SELECT r.columns FROM VALUES ('k2'), ('k0'), (NULL) v(k) JOIN cdf_raw('db', 'small') r ON r.key = v.k",
        ]
        .map(str::to_owned),
    );
    let faults = "page_cap=25 faults=0.05 fault_kinds=429+408+5xx+cut+short+empty retry_after_s=0";
    let fixtures = [
        start(BEHAVIOURS[0]),
        start(BEHAVIOURS[1]),
        start(faults),
        start(&format!("{} {faults}", BEHAVIOURS[1])),
    ];
    for sql in &statements {
        let expected = reference.query_sorted_rows(sql).await;
        for fixture in &fixtures {
            assert_eq!(fixture.query_sorted_rows(sql).await, expected, "{sql}");
        }
    }
}

#[tokio::test]
async fn splits_cover_a_large_table() {
    let fixture = start("");
    let statement = &fixture.session.parse_statements("SELECT m FROM db.large WHERE m % 500 = 0").unwrap()[0];
    let splits = fixture.session.plan_splits(statement, Parameters::new(), 3).await.unwrap();
    assert_eq!(splits.len(), 3);
    let mut rows = Vec::new();
    for split in splits {
        let stream = fixture.session.execute_split(statement, Parameters::new(), &split).await.unwrap();
        rows.extend(format_result(cdfsql_engine::StatementResult::Rows(stream)).await.unwrap());
    }
    assert_eq!(rows, (0..25).map(|n| (n * 500).to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn missing_table_is_told_from_missing_key() {
    for behaviour in BEHAVIOURS {
        let fixture = start(behaviour);
        let statements = ["db.small", "cdf_raw('db', 'small')"]
            .map(|table| format!("SELECT * FROM {table} WHERE key = 'x'"));
        for sql in &statements {
            assert!(fixture.query_rows(sql).await.is_empty());
        }
        fixture.simulator.update_project(|project| project.without_raw_table("db", "small")).unwrap();
        for sql in &statements {
            let error = fixture.expect_error(sql).await;
            assert_eq!(
                (error.kind(), &*error.to_string()),
                (ErrorKind::UnknownTable, "the RAW table db.small does not exist")
            );
        }
    }
}

#[tokio::test]
async fn missing_capability_names_itself_and_costs_nothing_else() {
    let fixture = start("missing_capabilities=rawAcl");
    fixture
        .run_sql("SHOW SCHEMAS; SELECT * FROM information_schema.columns; SELECT * FROM CogniteUnit")
        .await;
    assert!(fixture.expect_error_message("SELECT * FROM db.small").await.contains("rawAcl:LIST"));
    assert!(!fixture.simulator.list_requests().iter().any(|request| request.path.starts_with("/raw")));
    assert!(
        fixture.expect_error_message("SELECT * FROM cdf_raw('db', 'small')").await.contains("rawAcl:READ")
    );

    let fixture = start("missing_capabilities=rawAcl:READ");
    fixture.run_sql("SELECT * FROM information_schema.columns").await;
    assert!(fixture.expect_error_message("SELECT * FROM db.small").await.contains("rawAcl:READ"));
    for (capability, table) in [("rawAcl:LIST", "cdf_raw('db', 'small')"), ("dataModelsAcl", "db.small")] {
        let fixture = start(&format!("missing_capabilities={capability}"));
        assert_eq!(fixture.query_rows(&format!("SELECT count(*) FROM {table}")).await, ["60"]);
    }
}

#[tokio::test]
async fn grants_cover_tables_listings_and_cdf_raw() {
    let admin = start("");
    admin.run_sql("CREATE USER reader; GRANT USAGE ON CATALOG main TO reader").await;
    let reader = admin.as_user("reader");
    let list_columns =
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'db'";
    let expect_denial = async |table: &str| {
        assert_eq!(
            reader.expect_error(&format!("SELECT * FROM {table}")).await.kind(),
            ErrorKind::PermissionDenied
        );
    };
    expect_denial("db.small").await;
    expect_denial("cdf_raw('db', 'small')").await;
    assert!(reader.query_rows(list_columns).await.is_empty());
    assert_eq!(admin.simulator.get_counters().raw_requests, 0);

    admin.run_sql("GRANT USAGE ON SCHEMA db TO reader; GRANT SELECT ON TABLE db.small TO reader").await;
    assert_eq!(
        reader.query_rows("SELECT count(*) FROM db.small JOIN cdf_raw('db', 'small') USING (key)").await,
        ["60"]
    );
    let names = ["key", "lastUpdatedTime", "a,b", "n", "next", "site", "_rescued_data"];
    assert_eq!(reader.query_rows(list_columns).await, names.map(|name| format!("small {name}")));
    expect_denial("cdf_raw('db', 'large')").await;

    // A schema of the same name wins, and its grants do not reach the database.
    admin
        .run_sql(
            "CREATE SCHEMA db; CREATE VIEW db.small AS SELECT 1 AS one; GRANT SELECT ON SCHEMA db TO reader",
        )
        .await;
    assert_eq!(reader.query_rows("SELECT * FROM db.small").await, ["1"]);
    expect_denial("cdf_raw('db', 'large')").await;
    admin.run_sql("CREATE VIEW db.total AS SELECT count(*) AS n FROM cdf_raw('db', 'small')").await;
    assert_eq!(reader.query_rows("SELECT * FROM db.total").await, ["60"]);
    assert_eq!(admin.query_rows("SELECT count(*) FROM db__raw.small").await, ["60"]);
}

#[tokio::test]
async fn type_mismatch_reveals_no_row_that_a_view_hides() {
    let admin = start("");
    admin
        .run_sql(
            "CREATE USER reader; CREATE SCHEMA s; CREATE VIEW s.first AS SELECT n FROM db.large WHERE m < 2; \
             GRANT USAGE ON CATALOG main TO reader; GRANT USAGE, SELECT ON SCHEMA s TO reader",
        )
        .await;
    let reader = admin.as_user("reader");
    let message = reader.expect_error_message("SELECT * FROM s.first").await;
    assert!(
        message.contains("does not fit") && !message.contains("k12200") && !message.contains("n/a"),
        "{message}"
    );
    assert_eq!(reader.query_sorted_rows("SELECT * FROM s.first").await, ["0", "1"]);
}
