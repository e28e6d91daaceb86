//! The planner pushes down DataFusion's operators on uncast columns, so common SQL must bind to those.

use cdfsql_dialect::Dialect::{self, Databricks, Postgres};

use crate::fixture::Fixture;

fn assert_optimises_to(dialect: Dialect, cases: &[(&str, &str)]) {
    let fixture = Fixture::with_boats(dialect);
    for (sql, expected) in cases {
        let sql = if sql.starts_with("SELECT") {
            sql.to_string()
        } else {
            format!("SELECT id FROM boats WHERE {sql}")
        };
        let plan = fixture
            .create_context()
            .state()
            .optimize(&fixture.plan_sql(&sql).unwrap().plan)
            .unwrap()
            .to_string();
        assert!(plan.contains(expected), "{sql}\n{plan}");
    }
}

#[test]
fn literals_are_coerced_to_column_type() {
    let cases = [
        ("length > 1.5", "boats.length > Float64(1.5)"),
        ("1.5 < crew", "boats.crew >= Int64(2)"),
        ("id = '7'", "boats.id = Int32(7)"),
        ("id IN (1, 2.0, 3, 4)", "boats.id IN ([Int32(1), Int32(2), Int32(3), Int32(4)])"),
        ("built < TIMESTAMP '2020-01-01 12:00:00'", r#"boats.built <= Date32("2020-01-01")"#),
        ("name LIKE 'A%'", r#"boats.name LIKE Utf8("A%")"#),
        ("name = ANY(array['a'])", r#"boats.name = Utf8("a")"#),
    ];
    assert_optimises_to(Postgres, &cases);
    assert_optimises_to(Databricks, &cases[..6]);
}

#[test]
fn databricks_expressions_are_canonicalized() {
    assert_optimises_to(
        Databricks,
        &[
            (
                "seenAt < '9999-12-31'",
                r#"boats.seenAt < TimestampMicrosecond(253402214400000000, Some("UTC"))"#,
            ),
            ("seenAt > current_date - INTERVAL 52 WEEKS", "boats.seenAt > TimestampMicrosecond("),
            ("year(seenAt) = 2025", "boats.seenAt >= TimestampMicrosecond("),
            ("array_contains(tags, 'x')", r#"array_has(boats.tags, Utf8("x"))"#),
            ("arrays_overlap(tags, array('x'))", "array_has_any(boats.tags, List([x]))"),
            ("SELECT to_date(seenAt) FROM boats", "CAST(boats.seenAt AS Date32)"),
            ("SELECT date_trunc('MM', seenAt) FROM boats", r#"date_trunc(Utf8("month"), boats.seenAt)"#),
            (
                "SELECT floor(unix_timestamp(seenAt) / 60) * 60 FROM boats",
                "/ Float64(60)) AS Int64) * Int64(60)",
            ),
            ("(id, owner) IN (SELECT owner, owner FROM owners)", "LeftSemi Join"),
            ("SELECT sum(id) FROM range(1000000000000)", "TableScan: range"),
            ("SELECT max_by(length, seenAt) FROM boats", "ORDER BY [boats.seenAt DESC NULLS LAST]"),
        ],
    );
}

#[test]
fn postgres_expressions_are_canonicalized() {
    assert_optimises_to(
        Postgres,
        &[
            (
                "seen >= TIMESTAMP '1970-01-02'",
                r#"boats.seen >= TimestampMicrosecond(86400000000, Some("UTC"))"#,
            ),
            ("CAST(name AS text) = 'x'", r#"boats.name = Utf8("x")"#),
            ("'x' = ANY(tags)", r#"array_has(boats.tags, Utf8("x"))"#),
            (
                "SELECT floor(extract(epoch FROM seen) / 300) * 300 FROM boats",
                r#"floor(date_part(Utf8("epoch"), boats.seen) / Float64(300)) * Float64(300)"#,
            ),
            ("SELECT time_bucket('5 min', seen) FROM boats", "date_bin("),
        ],
    );
}
