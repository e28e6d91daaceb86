//! ASOF JOIN and `time_weight`, whose expected values are computed here.

use cdfsql_dialect::Dialect::{Databricks, Postgres};
use itertools::Itertools;

use crate::fixture::{Fixture, parse_sql};

const TABLES: &str = "WITH l(k, t) AS (VALUES (1, 10), (1, 20), (2, 20), (NULL, 20), (1, NULL)),
    r(k, t, v) AS (VALUES (1, 5.0, 'a'), (1, 20.0, 'b'), (1, 25.0, 'c'), (2, 30.0, 'd'), (NULL, 1.0, 'e'), (1, NULL, 'f'))";

#[test]
fn asof_join_matches_the_nearest_row_in_every_form() {
    for dialect in [Databricks, Postgres] {
        let fixture = Fixture::new(dialect);
        for (join, expected) in [
            ("ASOF JOIN r ON l.k = r.k AND l.t >= r.t", "a b"),
            ("ASOF JOIN r USING (k, t)", "a b"),
            ("ASOF INNER JOIN r ON r.t < l.t AND r.k = l.k", "a a"),
            ("ASOF JOIN r MATCH_CONDITION (l.t <= r.t) ON l.k = r.k", "b b d"),
            ("ASOF JOIN r MATCH_CONDITION (l.t < r.t) USING (k)", "b c d"),
            ("ASOF JOIN r MATCH_CONDITION (l.t > r.t)", "a a a a"),
            ("ASOF JOIN r ON l.t - 6 >= r.t AND r.v <> 'a'", "e e e e"),
            ("ASOF LEFT JOIN r ON l.k = r.k AND l.t >= r.t", "a b NULL NULL NULL"),
            ("LEFT OUTER ASOF JOIN r MATCH_CONDITION (l.t < r.t) ON l.k = r.k", "b c NULL d NULL"),
        ] {
            let sql = format!("{TABLES} SELECT v FROM l {join} ORDER BY l.k NULLS LAST, l.t NULLS LAST");
            assert_eq!(fixture.query_values(&sql), expected, "{join}");
            let query = parse_sql(&sql, dialect).unwrap();
            assert_eq!(parse_sql(&query.to_string(), dialect).unwrap(), query);
        }
    }
}

#[test]
fn asof_join_rejects_other_conditions() {
    let fixture = Fixture::new(Databricks);
    for (condition, expected) in [
        ("l.k = r.k", "exactly one inequality between the two tables, got 0"),
        ("l.k < r.k AND l.t >= r.t", "exactly one inequality between the two tables, got 2"),
        ("l.t >= r.t AND l.k <> r.k", "got l.k <> r.k"),
        ("l.t >= r.t OR l.k = r.k", "must compare the two tables"),
    ] {
        let message =
            fixture.get_error_message(&format!("{TABLES} SELECT v FROM l ASOF JOIN r ON {condition}"));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn time_weight_integrates_between_the_first_and_last_point() {
    let points = [("01:00", "10"), ("00:00", "20"), ("00:30", "NULL"), ("00:45", "60")];
    let rows =
        points.iter().map(|(time, value)| format!("(TIMESTAMP '2025-01-01 {time}:00', {value})")).join(", ");
    let fixture = Fixture::new(Databricks);
    let query = |condition: &str| {
        fixture.query_values(&format!(
            "SELECT average(time_weight('LOCF', t, x)), average(time_weight('Linear', t, x)),
                integral(time_weight('locf', t, x)), integral(time_weight('locf', t, x), 'hour')
            FROM VALUES {rows} v(t, x) WHERE {condition}"
        ))
    };
    assert_eq!(query("true"), "30.0 38.75 108000.0 30.0");
    assert_eq!(query("x = 20"), "NULL NULL 0.0 0.0");
    assert_eq!(query("x = 0"), "NULL NULL NULL NULL");
    assert!(fixture.get_error_message("SELECT average(1)").contains("must be a time_weight"));
}

#[test]
fn locf_has_the_common_type_of_its_value_and_prev() {
    for (value, expected) in
        [("max(v)", "NULL 10 10"), ("max(v), 1.5", "1.5 10.0 10.0"), ("max('a')", "NULL a a")]
    {
        let sql = format!(
            "SELECT x FROM (SELECT time_bucket_gapfill('1 day', t, '2025-01-01', '2025-01-04') AS b, locf({value}) AS x
                FROM VALUES (TIMESTAMP '2025-01-02', 10) v(t, v) GROUP BY 1) ORDER BY b"
        );
        assert_eq!(Fixture::new(Databricks).query_values(&sql), expected, "{value}");
    }
}
