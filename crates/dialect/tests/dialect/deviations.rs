//! What cannot be recorded from Spark or PostgreSQL: extensions, and errors in place of another value.

use cdfsql_dialect::Dialect::{Databricks, Postgres};

use crate::fixture::Fixture;

#[test]
fn statements_whose_value_would_differ_are_rejected() {
    for (dialect, sql, expected) in [
        (Postgres, r"SELECT 'b' ~ '(b)|c\1'", "another alternative"),
        (Postgres, r"SELECT substring('a12' FROM '(?=a).*?\d+')", "lazy quantifier"),
        (Databricks, "SELECT to_json(array(INTERVAL '1' DAY))", "interval in JSON"),
        (Databricks, "SELECT CAST(1.5 AS INTERVAL DAY)", "multiply an interval"),
        (Databricks, "SELECT from_json('{}', 'a INTERVAL DAY')", "interval in the schema"),
        (Databricks, "SELECT * FROM VALUES (array(1)) t(a) LEFT JOIN LATERAL explode(a)", "ON true"),
        (Postgres, "SELECT nth_value(k, k + 1) OVER () FROM (VALUES (1)) t(k)", "positive constant"),
    ] {
        let message = Fixture::new(dialect).get_error_message(sql);
        assert!(message.contains(expected), "{sql}: {message}");
    }
}

#[test]
fn difference_of_timestamps_casts_to_seconds_in_postgres() {
    let sql = "SELECT (b - a)::float8, (b - a)::bigint \
               FROM (VALUES (timestamp '2025-01-01', timestamp '2025-01-02 01:00')) t(a, b)";
    assert_eq!(Fixture::new(Postgres).query_rows(sql).unwrap(), [["90000", "90000"]]);
}

/// For a filter above a join, the optimizer evaluates the predicate on a column of type `Null`.
#[test]
fn functions_of_a_join_key_can_be_filtered_on() {
    let fixture = Fixture::new(Postgres);
    let tables = "(VALUES ('A', 1.5, interval '1 day'), ('b', 2.5, interval '1 hour')) l(s, d, i) \
                  LEFT JOIN (VALUES ('A', 1.5, interval '1 day')) r(s, d, i) ON l.s = r.s AND l.d = r.d";
    for predicate in
        ["quote_ident(l.s) = 'b'", "quote_ident(lower(l.s)) = l.s", "l.d * l.d > 3", "r.s IS NULL"]
    {
        let sql = format!("SELECT l.s FROM {tables} WHERE {predicate}");
        assert_eq!(fixture.query_rows(&sql).unwrap(), [["b"]], "{predicate}");
    }
}
