use cdfsql_dialect::Dialect::{Databricks, Postgres};
use cdfsql_dialect::NameError;
use datafusion::error::DataFusionError;

use crate::fixture::Fixture;

fn get_name_error(fixture: &Fixture, sql: &str) -> NameError {
    match fixture.plan_sql(sql).unwrap_err().find_root() {
        DataFusionError::External(cause) => cause.downcast_ref::<NameError>().unwrap().clone(),
        other => panic!("{other}"),
    }
}

#[test]
fn names_are_case_insensitive_and_results_use_declared_case() {
    let mut fixture = Fixture::with_boats(Databricks);
    for (dialect, sql) in [
        (Databricks, "SELECT SEENAT, `B`.`Name`, type_ FROM Boats b"),
        (Postgres, r#"SELECT "seenat", fleet."BOATS".NAME, boats.type_ FROM fleet.boats"#),
    ] {
        fixture.options.dialect = dialect;
        assert_eq!(fixture.plan_sql(sql).unwrap().column_names, ["seenAt", "name", "type"]);
    }
}

#[test]
fn exact_match_takes_precedence_and_ambiguity_lists_candidates() {
    let fixture = Fixture::new(Databricks);
    let from = "FROM (SELECT 1 AS size, 2 AS Size, 3 AS type, 4 AS type_) t";
    assert_eq!(fixture.query_values(&format!("SELECT Size, size, type_ {from}")), "2 1 4");
    let NameError::AmbiguousName(message) = get_name_error(&fixture, &format!("SELECT SIZE {from}")) else {
        panic!()
    };
    assert_eq!(message, r#""SIZE" is ambiguous: it could be t.size or t.Size"#);
}

#[test]
fn unknown_name_errors_include_suggestions() {
    let fixture = Fixture::with_boats(Databricks);
    for (sql, expected) in [
        ("SELECT lenght FROM boats", r#"column "lenght" does not exist; did you mean "length"?"#),
        ("SELECT zzz FROM boats", r#"column "zzz" does not exist"#),
        ("SELECT sails FROM boats", r#"column "sails" does not exist: join the edges instead"#),
        (
            "SELECT boat.id FROM boats",
            r#"column "boat.id" does not exist: FROM has no table "boat"; did you mean "boats"?"#,
        ),
    ] {
        assert!(
            matches!(get_name_error(&fixture, sql), NameError::UnknownColumn(message) if message == expected),
            "{sql}"
        );
    }
    let NameError::UnknownFunction(message) = get_name_error(&fixture, "SELECT colect_list(id) FROM boats")
    else {
        panic!()
    };
    assert_eq!(message, r#"function colect_list does not exist; did you mean "collect_list"?"#);
}

#[test]
fn default_column_names_follow_dialect() {
    let sql = "SELECT count(*), sum(b.crew), sum(b.crew), 1 + 2, 'x', CAST(id AS bigint), id AS Key FROM boats b GROUP BY id";
    let names = |dialect| Fixture::with_boats(dialect).plan_sql(sql).unwrap().column_names;
    assert_eq!(names(Databricks), ["count(1)", "sum(crew)", "sum(crew)", "(1 + 2)", "x", "id", "Key"]);
    assert_eq!(names(Postgres), ["count", "sum", "sum", "?column?", "?column?", "id", "Key"]);
}

#[test]
fn subquery_preserves_duplicate_column_names() {
    let fixture = Fixture::with_boats(Postgres);
    let inner = "(SELECT a.*, b.* FROM owners a JOIN owners b ON b.owner = a.owner + 2) x";
    assert_eq!(
        fixture.plan_sql(&format!("SELECT * FROM {inner}")).unwrap().column_names,
        ["owner", "name", "owner", "name"]
    );
    assert_eq!(fixture.query_values(&format!("SELECT * FROM {inner}")), "1 North 3 West");
    assert!(matches!(
        get_name_error(&fixture, &format!("SELECT name FROM {inner}")),
        NameError::AmbiguousName(_)
    ));
}

#[test]
fn quoted_strings_and_identifiers_round_trip() {
    let special_characters = "a'b\"c`d\\n\\%\n-- \\u0041 æ😀''\\";
    for dialect in [Databricks, Postgres] {
        let fixture = Fixture::new(dialect);
        let sql = format!(
            "SELECT {} AS {}",
            dialect.quote_string(special_characters),
            dialect.quote_identifier(special_characters)
        );
        assert_eq!(fixture.query_values(&sql), special_characters);
        assert_eq!(fixture.plan_sql(&sql).unwrap().column_names, [special_characters]);
    }
}

#[test]
fn line_comment_never_includes_next_line() {
    let fixture = Fixture::new(Databricks);
    assert_eq!(fixture.query_values("SELECT 1 -- one\r\n+ 1 -- two\r"), "2");
    assert!(fixture.get_error_message("SELECT 1 -- one\r+ 1").contains("carriage return"));
}
