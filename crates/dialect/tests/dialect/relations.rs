use cdfsql_dialect::Dialect::{Databricks, Postgres};
use cdfsql_dialect::{as_secret, collect_references, flatten_types};
use datafusion::logical_expr::{Expr, lit};

use crate::fixture::{Fixture, parse_sql};

#[test]
fn references_exclude_ctes_and_built_in_functions() {
    let sql = "WITH a AS (SELECT * FROM a), b AS (SELECT * FROM A, (SELECT * FROM c) x) \
               SELECT (SELECT 1 FROM B), (SELECT 1 FROM s.b) FROM b, range(3), TABLE(f(1)), LATERAL m.s.G(1), c";
    let found = collect_references(&parse_sql(sql, Databricks).unwrap());
    let found: Vec<_> = found
        .iter()
        .map(|reference| reference.name.join(".") + if reference.is_function { "()" } else { "" })
        .collect();
    assert_eq!(found, ["a", "c", "s.b", "f()", "m.s.G()"]);
}

#[test]
fn a_table_function_gets_its_arguments_and_secrets() {
    for dialect in [Databricks, Postgres] {
        let fixture = Fixture::new(dialect);
        assert_eq!(
            fixture.query_values(
                "SELECT echo FROM main.s.F_udtf(1 + 1, end => 'now', key => SECRET('scope', 'k'))"
            ),
            "2"
        );
        let (name, arguments) = fixture.calls.take().remove(0);
        assert_eq!(name, ["main", "s", "F_udtf"]);
        assert_eq!(
            arguments.iter().map(|argument| argument.name.as_deref()).collect::<Vec<_>>(),
            [None, Some("end"), Some("key")]
        );
        assert_eq!(arguments[1].value, lit("now"));
        assert_eq!(as_secret(&arguments[2].value), Some(("scope".into(), "k".into())));
    }
}

#[test]
fn arguments_may_end_in_a_comma() {
    assert_eq!(Fixture::new(Databricks).query_values("SELECT * FROM f(a => 1,\n)"), "1");
}

#[test]
fn secret_is_valid_only_as_an_entire_argument() {
    let fixture = Fixture::new(Databricks);
    for sql in [
        "SELECT secret('s', 'k')",
        "SELECT * FROM f(upper(secret('s', 'k')))",
        "SELECT * FROM explode(secret('s', 'k'))",
    ] {
        assert!(
            fixture.plan_sql(sql).unwrap_err().to_string().contains("whole credential argument"),
            "{sql}"
        );
    }
}

#[test]
fn every_lateral_syntax_passes_outer_references() {
    let fixture = Fixture::with_boats(Postgres);
    for item in [
        ", LATERAL f(b.id)",
        ", f(id)",
        "CROSS JOIN LATERAL (SELECT * FROM f(x => b.id)) t",
        "LEFT JOIN TABLE(f(b.id)) t ON true",
    ] {
        let plan = fixture.plan_sql(&format!("SELECT echo FROM boats b {item}")).unwrap().plan.to_string();
        assert!(plan.contains("Subquery:"), "{plan}");
        let argument = fixture.calls.take().remove(0).1.remove(0).value;
        assert!(matches!(argument, Expr::OuterReferenceColumn(_, column) if column.flat_name() == "b.id"));
    }
    assert!(fixture.get_error_message("SELECT * FROM boats b, (SELECT b.id) t").contains("does not exist"));
}

#[test]
fn flat_types_are_json_text_and_zoneless_utc() {
    let mut fixture = Fixture::with_boats(Postgres);
    fixture.options.time_zone = "Europe/Oslo".into();
    let plan = flatten_types(fixture.plan_sql("SELECT tags, seen, id FROM boats WHERE id = 1").unwrap().plan)
        .unwrap();
    assert_eq!(fixture.collect_rows(plan).unwrap(), [[r#"["red","fast"]"#, "2025-01-15 08:30:00", "1"]]);
}

#[test]
fn time_bucket_follows_timescaledb() {
    let fixture = Fixture::with_boats(Postgres);
    let buckets = "time_bucket('300.000s', seen), time_bucket('1 week', seen), time_bucket('3 months', built), \
                   time_bucket('1 day', seen, 'Europe/Oslo'), time_bucket('1 day', TIMESTAMP '9999-12-31 10:00')";
    assert_eq!(
        fixture.query_rows(&format!("SELECT {buckets} FROM boats WHERE id = 2")).unwrap(),
        [[
            "2025-03-30 23:45:00+00",
            "2025-03-24 00:00:00+00",
            "2020-01-01",
            "2025-03-30 22:00:00+00",
            "9999-12-31 00:00:00"
        ]]
    );
}

#[test]
fn summarize_returns_statistics_for_each_column() {
    let fixture = Fixture::with_boats(Databricks);
    let rows = fixture.query_rows("SUMMARIZE SELECT crew, type, tags FROM boats").unwrap();
    assert_eq!(
        rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>(),
        [
            "crew bigint 2 6 3 4.0 2.0 3.0 4.0 5.0 4 25.0",
            "type string ketch sloop 2 NULL NULL NULL NULL NULL 4 25.0",
            "tags array<string> NULL NULL NULL NULL NULL NULL NULL NULL 4 25.0",
        ]
    );
    assert_eq!(fixture.query_values("SELECT column_name, max FROM (SUMMARIZE owners)"), "owner 3 name West");
    assert_eq!(collect_references(&parse_sql("SUMMARIZE s.t", Postgres).unwrap())[0].name, ["s", "t"]);
}
