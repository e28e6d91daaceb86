//! Settings, `SHOW`, `DESCRIBE`, `EXPLAIN`, parameters, local tables and limits.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use cdfsql_engine::ErrorKind::*;
use cdfsql_engine::{
    Engine, EngineOptions, Identity, LogicalPlan, Parameters, QuerySplit, Result, ScalarValue, Session,
    SessionExtension, StatementResult,
};
use cdfsql_sim::{Instances, Model, Options, Project, View};
use datafusion::logical_expr::{ScalarUDF, Volatility, create_udf};

use crate::small_project::{self, create_fixture};
use crate::support::{Fixture, format_result};

#[tokio::test]
async fn settings_change_only_their_own_session() {
    let cdf = create_fixture();
    let sql = "SELECT seen, tags, 5 / 2 FROM SmallBoat WHERE external_id = 'b2'";
    assert_eq!(cdf.query_rows(sql).await, ["2025-01-01T01:00:00Z [red, fast] 2.5"]);
    cdf.run_sql("SET TIME ZONE 'europe/oslo'; SET dialect = postgres").await;
    assert_eq!(cdf.query_rows(sql).await, ["2025-01-01T02:00:00+01:00 [red, fast] 2"]);
    assert_eq!(cdf.query_rows("SHOW timezone").await, ["Europe/Oslo"]);
    assert_eq!(
        cdf.engine.create_session(Identity::Administrator).unwrap().get_setting("timezone").unwrap(),
        "UTC"
    );
    cdf.run_sql("SET flat_types = on").await;
    assert_eq!(cdf.query_rows(sql).await, [r#"2025-01-01T01:00:00 ["red","fast"] 2"#]);
    cdf.run_sql("RESET ALL").await;
    assert_eq!(cdf.query_rows(sql).await, ["2025-01-01T01:00:00Z [red, fast] 2.5"]);

    cdf.assert_error("SET pushdwon = off", UnknownObject, "did you mean pushdown?").await;
    cdf.assert_error("SET pushdown = maybe", InvalidArgument, "on or off").await;
    cdf.assert_error("SET timezone = 'Mars/Base'", InvalidArgument, "Europe/Oslo").await;
    cdf.assert_error("USE nowhere", UnknownSchema, "SHOW SCHEMAS").await;
    assert_eq!(
        cdf.query_rows("USE main.CDF_MODELS; SELECT current_catalog(), current_schema(), current_user()")
            .await,
        ["main cdf_models administrator"]
    );
}

#[tokio::test]
async fn the_pushdown_switches_reach_the_planner() {
    let cdf = create_fixture();
    let count = "SELECT count(*) FROM SmallBoat WHERE name = 'XBOX'";
    assert_eq!(cdf.query_with_request_counts(count).await, (vec!["3".into()], [0, 1]));
    cdf.run_sql("SET aggregate_pushdown = off").await;
    assert_eq!(
        (cdf.query_with_request_counts(count).await.1, cdf.simulator.get_counters().rows),
        ([1, 0], 3)
    );
    cdf.run_sql("SET pushdown = off").await;
    assert_eq!(
        (cdf.query_with_request_counts(count).await.0, cdf.simulator.get_counters().rows),
        (vec!["3".into()], 6)
    );
}

#[tokio::test]
async fn show_and_describe_return_metadata() {
    let cdf = create_fixture();
    let first_words = async |sql| {
        cdf.query_rows(sql)
            .await
            .iter()
            .map(|row| row.split(' ').take(2).collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
    };
    assert_eq!(cdf.query_rows("SHOW CATALOGS").await, ["main NULL"]);
    assert_eq!(cdf.query_rows("SHOW SCHEMAS LIKE '*models|SAIL%'").await.len(), 2);
    assert_eq!(
        first_words("SHOW TABLES").await,
        ["Link", "Link_edges", "Owner", "SmallBoat"].map(|name| format!("{} {name}", small_project::SCHEMA))
    );
    assert_eq!(first_words("SHOW FUNCTIONS IN main.cdf_models").await.len(), 8);
    let columns = cdf.query_rows("DESCRIBE smallboat").await;
    assert!(columns.contains(&"aph_tod double Allowance length:m NULL".to_owned()), "{columns:?}");
    assert!(
        columns.iter().any(|row| row.starts_with("owner string Who owns it NULL") && row.contains("Owner")),
        "{columns:?}"
    );
    assert_eq!(cdf.query_rows("SHOW COLUMNS IN SmallBoat").await, columns);
    assert!(cdf.query_rows("DESCRIBE EXTENDED Owner").await.last().unwrap().starts_with("boats NULL"));
    assert_eq!(
        cdf.query_rows("DESCRIBE FUNCTION Count_If").await,
        ["aggregate count_if(condition) NULL NULL The number of rows in which `condition` is true."]
    );
    assert!(
        cdf.query_rows("DESCRIBE FUNCTION small_boat_udtf")
            .await
            .contains(&"parameter _row_limit bigint NULL NULL".to_owned())
    );
    assert_eq!(
        first_words("DESCRIBE SELECT count(*) AS n, max(seen) AS last FROM SmallBoat").await,
        ["n bigint", "last timestamp"]
    );
    assert_eq!(
        cdf.simulator.get_counters().instance_requests + cdf.simulator.get_counters().aggregate_requests,
        0
    );
}

#[tokio::test]
async fn information_schema_matches_postgresql() {
    let cdf = create_fixture();
    cdf.run_sql("SET dialect = postgres").await;
    let columns = "select COLUMN_NAME, ORDINAL_POSITION, IS_NULLABLE, DATA_TYPE, udt_name from INFORMATION_SCHEMA.columns \
        where TABLE_NAME = 'SmallBoat' and column_name in ('space', 'aph_tod', 'seen', 'tags') order by 2";
    let expected = [
        "space 1 NO text text",
        "aph_tod 4 YES double precision float8",
        "seen 8 YES timestamp with time zone timestamptz",
        "tags 9 YES ARRAY _text",
    ];
    assert_eq!(cdf.query_rows(columns).await, expected);
    cdf.run_sql("SET flat_types = on").await;
    assert_eq!(
        cdf.query_rows(columns).await[2..],
        ["seen 8 YES timestamp without time zone timestamp", "tags 9 YES text text"]
    );
    assert_eq!(
        cdf.query_rows("select character_set_name from main.information_schema.character_sets").await,
        ["UTF8"]
    );
    assert_eq!(cdf.query_rows("select table_catalog, table_type, comment from information_schema.tables where table_name = 'SmallBoat'").await, ["main BASE TABLE A boat"]);
    let keys = "select count(ordinal_position) from information_schema.table_constraints natural join information_schema.key_column_usage \
        join information_schema.referential_constraints using (constraint_name)";
    assert_eq!(cdf.query_rows(keys).await, ["0"]);
}

#[tokio::test]
async fn explain_reads_nothing_unless_it_analyzes() {
    let cdf = create_fixture();
    let (plan, requests) = cdf
        .query_with_request_counts("EXPLAIN FORMATTED SELECT crew FROM SmallBoat WHERE name = 'XBOX'")
        .await;
    assert!(
        plan.len() > 1 && plan.iter().all(|line| !line.contains('\n')) && plan.concat().contains("XBOX"),
        "{plan:?}"
    );
    assert_eq!(requests, [0, 0]);
    assert_eq!(
        cdf.query_with_request_counts("EXPLAIN (ANALYZE) SELECT crew FROM SmallBoat WHERE name = 'XBOX'")
            .await
            .1,
        [1, 0]
    );
}

#[tokio::test]
async fn writes_and_file_access_are_rejected() {
    let cdf = create_fixture();
    for sql in [
        "INSERT INTO SmallBoat VALUES (1)",
        "DELETE FROM SmallBoat",
        "COPY (SELECT 1) TO 'out.csv'",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'in.csv'",
        "CREATE LOCAL TEMPORARY TABLE t (a INT)",
        "SELECT * INTO TEMPORARY TABLE t FROM SmallBoat",
        "DROP TABLE SmallBoat",
    ] {
        cdf.assert_error(sql, ReadOnly, "only reads").await;
    }
    cdf.assert_error("DROP VIEW SmallBoat", ReadOnly, "comes from CDF").await;
    cdf.assert_error("SELECT * FROM `in.csv`", UnknownTable, "in.csv").await;
    cdf.assert_error("BEGIN", Unsupported, "BEGIN").await;
}

#[tokio::test]
async fn parameters_are_described_and_pushed_like_literals() {
    let cdf = create_fixture();
    let statement = cdf
        .session
        .parse_statement(
            "SELECT crew, crew, ? AS note FROM small_boat_udtf(name => ?) WHERE aph_tod > ? LIMIT ?",
        )
        .unwrap();
    let description = cdf.session.describe_statement(&statement, &[]).await.unwrap();
    assert_eq!(description.parameters, [DataType::Utf8, DataType::Utf8, DataType::Float64, DataType::Int64]);
    let values = vec!["x' --".into(), "XBOX".into(), ScalarValue::from(15.0), ScalarValue::from(9_i64)];
    let result =
        cdf.session.execute_statement(&statement, Parameters::from_positional(values)).await.unwrap();
    assert!(matches!(&result, StatementResult::Rows(rows) if Some(rows.schema()) == description.columns));
    assert_eq!(format_result(result).await.unwrap(), ["4 4 x' --"]);
    assert_eq!(cdf.simulator.get_counters().rows, 1);
    cdf.assert_error("SELECT :missing", Invalid, ":missing has no value").await;
}

#[tokio::test]
async fn local_tables_and_temporary_views_join_with_cdf() {
    let cdf = create_fixture();
    let rows =
        RecordBatch::try_from_iter([("Id", Arc::new(StringArray::from(vec!["b2", "b4"])) as ArrayRef)])
            .unwrap();
    cdf.session.register_table("Wanted", rows.schema(), vec![rows]).unwrap();
    cdf.run_sql(
        "CREATE TEMP VIEW crews AS SELECT b.crew FROM wanted w JOIN SmallBoat b ON b.external_id = w.id",
    )
    .await;
    assert_eq!(cdf.query_sorted_rows("SELECT crew FROM crews").await, ["2", "4"]);
    assert_eq!(cdf.query_rows("DESCRIBE crews").await, ["crew bigint NULL NULL NULL"]);
    cdf.assert_error("CREATE OR REPLACE TEMP VIEW crews AS SELECT * FROM crews", Invalid, "cycle").await;
    cdf.assert_error("CREATE VIEW kept AS SELECT * FROM wanted", Invalid, "differs by session").await;
    cdf.assert_error("DROP VIEW crews; SELECT * FROM crews", UnknownTable, "crews").await;
}

#[tokio::test]
async fn splits_return_each_row_exactly_once() {
    let project = Project::new()
        .with_model(Model::new("plant", "Plant", "1").with_view(View::new("Pump", &[("rank", "int64")])))
        .with_instances(Instances::new_nodes("Pump", 30_000).with_field("rank", |index| index).with_values(
            "space",
            ["a", "b", "c"],
            |index| index,
        ));
    let cdf = Fixture::new(project, Options::default());
    let query = cdf.session.parse_statement("SELECT rank, now() FROM Pump").unwrap();
    let splits = cdf.session.plan_splits(&query, Parameters::new(), 3).await.unwrap();
    let splits: Vec<QuerySplit> = serde_json::from_str(&serde_json::to_string(&splits).unwrap()).unwrap();
    assert!(splits.len() > 1);
    let mut rows = Vec::new();
    for split in &splits {
        rows.extend(
            format_result(StatementResult::Rows(
                cdf.session.execute_split(&query, Parameters::new(), split).await.unwrap(),
            ))
            .await
            .unwrap(),
        );
    }
    let (ranks, times): (std::collections::HashSet<_>, std::collections::HashSet<_>) =
        rows.iter().filter_map(|row| row.split_once(' ')).unzip();
    assert_eq!((rows.len(), ranks.len(), times.len()), (30_000, 30_000, 1));
}

#[tokio::test]
async fn exceeded_limits_fail_and_large_sorts_spill() {
    let cdf = Fixture::with_engine_options(Project::new(), Options::default(), |options| {
        options.limits.max_statement_bytes = 1000;
        options.limits.max_memory_bytes = 16 << 20;
        options.limits.statement_timeout = Some(Duration::from_secs(600));
    });
    cdf.assert_error(&format!("SELECT '{}'", "x".repeat(1000)), TooLarge, "the limit is 1000").await;
    let wide = "(SELECT id, repeat('x', 100) || id AS text FROM range(300000))";
    assert_eq!(cdf.query_rows(&format!("SELECT max(n), max(length(text)) FROM (SELECT text, row_number() OVER (ORDER BY -id) AS n FROM {wide})")).await, ["300000 106"]);
    cdf.assert_error(&format!("SELECT collect_list(text) FROM {wide}"), OutOfMemory, "memory limit").await;
    cdf.assert_error(
        "SET statement_timeout = '50ms'; SELECT max(a.id % 7 + b.id) FROM range(1000000) a, range(1000000) b",
        TimedOut,
        "50ms",
    )
    .await;
}

struct PanickingExtension;

#[async_trait::async_trait]
impl SessionExtension for PanickingExtension {
    async fn resolve_table(&self, _: &Session, name: &[String]) -> Result<Option<LogicalPlan>> {
        assert_ne!(name, ["faulty"], "while planning");
        Ok(None)
    }

    async fn resolve_scalar_function(&self, _: &Session, name: &str) -> Result<Option<Arc<ScalarUDF>>> {
        let function = create_udf(
            name,
            vec![DataType::Int64],
            DataType::Int64,
            Volatility::Volatile,
            Arc::new(|_| panic!("while running")),
        );
        Ok((name == "faulty").then(|| Arc::new(function)))
    }
}

#[tokio::test]
async fn a_panic_fails_one_statement() {
    let cdf = create_fixture();
    cdf.session.add_extension(Arc::new(PanickingExtension));
    cdf.assert_error("SELECT * FROM faulty", Internal, "while planning").await;
    cdf.assert_error("SELECT faulty(crew) FROM SmallBoat", Internal, "while running").await;
    assert_eq!(cdf.query_rows("SELECT count(*) FROM SmallBoat").await, ["6"]);
}

#[tokio::test]
async fn only_cdf_tables_require_a_connection() {
    let cdf = create_fixture();
    let session = Engine::open(EngineOptions::new(None, cdf.home_directory.path()))
        .unwrap()
        .create_session(Identity::Administrator)
        .unwrap();
    let unconnected = Fixture { session, ..cdf };
    assert_eq!(unconnected.query_rows("CREATE USER ann; SELECT 1 + 1").await, ["2"]);
    assert!(
        unconnected
            .assert_error("SELECT * FROM SmallBoat", Configuration, "--config")
            .await
            .is_configuration()
    );
}

#[tokio::test]
async fn result_fields_carry_descriptions_and_units() {
    let cdf = create_fixture();
    cdf.run_sql(
        "CREATE VIEW v (allowance COMMENT 'Renamed', other) AS SELECT aph_tod, aph_tod FROM SmallBoat;
         CREATE USER ann; GRANT USAGE ON CATALOG main TO ann; GRANT SELECT ON v TO ann",
    )
    .await;
    let format_metadata = async |cdf: &Fixture, sql: &str| {
        let statement = cdf.session.parse_statement(sql).unwrap();
        let described = cdf.session.describe_statement(&statement, &[]).await.unwrap().columns.unwrap();
        let result = cdf.session.execute_statement(&statement, Parameters::new()).await.unwrap();
        assert!(matches!(result, StatementResult::Rows(rows) if rows.schema() == described), "{sql}");
        let format_field = |field: &arrow::datatypes::FieldRef| {
            let keys = [cdfsql_engine::DESCRIPTION_KEY, cdfsql_engine::UNIT_KEY];
            keys.map(|key| field.metadata().get(key).map_or("-", |value| value)).join(" ")
        };
        described.fields().iter().map(format_field).collect::<Vec<_>>()
    };
    for sql in [
        "SELECT aph_tod AS a, aph_tod * 2 FROM SmallBoat WHERE crew > 1 ORDER BY crew LIMIT 2",
        "SELECT aph_tod, count(*) FROM small_boat_udtf(name => 'XBOX') GROUP BY 1",
        "WITH b AS (SELECT * FROM SmallBoat) SELECT b.aph_tod, 1 FROM Owner o JOIN b ON b.name = o.name",
    ] {
        assert_eq!(format_metadata(&cdf, sql).await, ["Allowance length:m", "- -"], "{sql}");
    }
    assert_eq!(format_metadata(&cdf, "SELECT * FROM v").await, ["Renamed length:m", "Allowance length:m"]);
    assert_eq!(format_metadata(&cdf.as_user("ann"), "SELECT * FROM v").await, ["Renamed -", "- -"]);
}

#[tokio::test]
async fn dialect_limits_and_division_by_zero_have_their_sqlstates() {
    let cdf = Fixture::new(cdfsql_sim::Project::new(), cdfsql_sim::Options::default());
    let values = (0..501).map(|value| value.to_string()).collect::<Vec<_>>().join(", ");
    for (sql, sqlstate) in [
        (format!("SELECT * FROM range(3) PIVOT (count(*) FOR id IN ({values}))").as_str(), "54000"),
        ("SELECT size(sequence(0, id + 20000000)) FROM range(1)", "54000"),
        ("SELECT repeat('ab', 1000000000 + id) FROM range(1)", "54000"),
        ("SELECT corr(id, 1) FROM range(3)", "22012"),
        ("SELECT 1.5 % id FROM range(3)", "22012"),
        ("SELECT raise_error('division by zero')", "22000"),
    ] {
        assert_eq!(cdf.expect_error(sql).await.get_sqlstate(), sqlstate, "{sql:.60}");
    }
}
