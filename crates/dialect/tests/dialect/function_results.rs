//! Results that cannot be recorded from Spark or PostgreSQL: TimescaleDB's functions, and size limits.

use cdfsql_dialect::Dialect::{Databricks, Postgres};
use datafusion::error::DataFusionError;

use crate::fixture::Fixture;

#[test]
fn time_bucket_in_a_zone_separates_a_repeated_hour() {
    let fixture = Fixture::new(Postgres);
    for (arguments, expected) in [
        ("'1 hour', timestamptz '2025-10-26 00:30Z', 'Europe/Oslo'", "2025-10-26 00:00:00+00"),
        ("'1 hour', timestamptz '2025-10-26 01:30Z', 'europe/oslo'", "2025-10-26 01:00:00+00"),
        ("'1 day', timestamptz '2025-10-26 12:00Z', 'Europe/Oslo'", "2025-10-25 22:00:00+00"),
        ("'1 day', timestamptz '2025-05-02 03:00Z', \"offset\" => '6 hours'", "2025-05-01 06:00:00+00"),
        ("'1 day', timestamptz '2025-05-02 03:00Z', interval '6 hours'", "2025-05-01 06:00:00+00"),
        ("'2 days', timestamptz '2025-05-02 03:00Z', origin => '2025-05-01'", "2025-05-01 00:00:00+00"),
    ] {
        assert_eq!(
            fixture.query_values(&format!("SELECT time_bucket({arguments})")),
            expected,
            "{arguments}"
        );
    }
}

#[test]
fn first_and_last_order_by_their_second_argument() {
    let sql = "SELECT first(v, t), last(v, t), arg_max(v, t) FROM (VALUES (20, 2), (30, 3), (10, 1)) s(v, t)";
    for dialect in [Databricks, Postgres] {
        assert_eq!(Fixture::new(dialect).query_values(sql), "10 30 30");
    }
}

#[test]
fn json_path_ignores_case_outside_brackets() {
    let sql = r#"SELECT j:KEY.x, j:['KEY'] FROM VALUES ('{"key": {"X": 1}}') t(j)"#;
    assert_eq!(Fixture::new(Databricks).query_values(sql), "1 NULL");
}

#[test]
fn interval_of_unknown_unit_does_not_cast_to_a_number() {
    let message = Fixture::new(Databricks)
        .get_error_message("SELECT CAST(i AS INT) FROM VALUES (INTERVAL '2' DAY) t(i)");
    assert!(message.contains("its unit is unknown"), "{message}");
}

#[test]
fn large_values_fail_before_they_are_built() {
    let fixture = Fixture::new(Postgres);
    let large = "(SELECT repeat('x', 1000000 + id::int) AS s FROM range(2)) t";
    for sql in [
        "SELECT array_agg(id) OVER () FROM range(20000)".to_owned(),
        "SELECT string_agg(id::text, ',') OVER () FROM range(20000)".to_owned(),
        format!("SELECT concat(s, s, s) || s FROM (SELECT repeat(s, 100) AS s FROM {large}) u"),
        format!("SELECT replace(left(s, 1000), 'x', s) FROM {large}"),
        format!("SELECT regexp_replace(left(s, 1000), 'x', s, 'g') FROM {large}"),
        "SELECT format('%2000000000s', id) FROM range(2)".to_owned(),
    ] {
        let error = fixture.query_rows(&sql).unwrap_err();
        assert!(
            matches!(error.find_root(), DataFusionError::External(cause) if cause.is::<cdfsql_dialect::LimitError>()),
            "{sql}: {error}"
        );
    }
    let sql = "SELECT string_agg(id::text, '') OVER (ORDER BY id ROWS 1 PRECEDING) FROM range(3)";
    assert_eq!(fixture.query_values(sql), "0 01 12");
}
