//! Test threads have the 2 MB stack of a server's workers, so these also show that nothing overflows it.

use cdfsql_dialect::Dialect::{Databricks, Postgres};
use cdfsql_dialect::collect_references;
use itertools::Itertools;

use crate::fixture::{Fixture, parse_sql};

fn join_terms(count: usize, separator: &str, term: impl Fn(usize) -> String) -> String {
    (0..count).map(term).join(separator)
}

fn nest_sql(depth: usize, prefix: &str, core: &str, suffix: &str) -> String {
    format!("{}{core}{}", prefix.repeat(depth), suffix.repeat(depth))
}

/// Statements that grow deeper with their argument.
const STATEMENT_GENERATORS: [fn(usize) -> String; 12] = [
    |n| format!("SELECT {} FROM owners", nest_sql(n, "(", "owner", ")")),
    |n| format!("SELECT {} FROM owners", nest_sql(n, "", "owner", " + owner")),
    |n| format!("SELECT {} FROM owners", nest_sql(n, "", "owner", " div owner")),
    |n| format!("SELECT {} FROM owners", nest_sql(n, "", "owner", "::string::int")),
    |n| format!("SELECT {} FROM owners", nest_sql(n, "upper(", "name", ")")),
    |n| format!("SELECT {} FROM owners", nest_sql(n, "CASE WHEN owner > 1 THEN ", "name", " END")),
    |n| format!("SELECT CAST(NULL AS {})", nest_sql(n, "ARRAY<", "INT", " >")),
    |n| nest_sql(n, "SELECT * FROM (", "SELECT 1", ") t"),
    |n| nest_sql(n, "", "SELECT 1", " EXCEPT SELECT 2"),
    |n| {
        format!(
            "SELECT 1 FROM owners o {}",
            join_terms(n, " ", |i| format!("JOIN owners o{i} ON o{i}.owner = o.owner"))
        )
    },
    |n| {
        format!(
            "WITH t0 AS (SELECT 1), {} SELECT * FROM t{n}",
            join_terms(n, ", ", |i| format!("t{} AS (SELECT * FROM t{i} LIMIT 5)", i + 1))
        )
    },
    |n| {
        format!("SELECT 1 FROM owners WHERE {}", join_terms(n, " AND ", |i| format!("name NOT LIKE '%{i}%'")))
    },
];

#[test]
fn deepest_accepted_statement_executes() {
    let fixture = Fixture::with_boats(Databricks);
    for generate in STATEMENT_GENERATORS {
        let sizes: Vec<usize> = (1..300).collect();
        let deepest = sizes.partition_point(|&size| fixture.plan_sql(&generate(size)).is_ok());
        assert!(deepest >= 20, "{}", generate(1));
        let query = parse_sql(&generate(deepest), Databricks).unwrap();
        assert_eq!(query.clone().to_string(), query.to_string());
        assert!(collect_references(&query).len() <= 1);
        assert!(!fixture.query_rows(&generate(deepest)).unwrap().is_empty());
    }
}

#[test]
fn excessively_deep_statements_are_rejected() {
    let fixture = Fixture::with_boats(Databricks);
    for generate in STATEMENT_GENERATORS {
        assert!(fixture.get_error_message(&generate(10_000)).contains("more than"), "{}", generate(1));
    }
    for sql in [
        nest_sql(10_000, "INTERVAL ", "'1'", ""),
        nest_sql(10_000, "", "NULL::int", "[]"),
        nest_sql(10_000, "ARRAY[", "1", "]"),
        nest_sql(10_000, "NOT ", "true", ""),
        nest_sql(60, "position(", "'a'", ", 'b')"),
    ] {
        assert!(parse_sql(&format!("SELECT {sql}"), Postgres).unwrap_err().to_string().contains("more than"));
    }
    assert!(
        fixture
            .get_error_message(&format!("SELECT {}", nest_sql(60, "CAST(", "1 +", " AS int)")))
            .contains("Expected")
    );
    assert!(
        fixture
            .get_error_message(&format!("SELECT {} +", nest_sql(100_000, "", "1", " + 1")))
            .contains("Expected")
    );
}

#[test]
fn exponentially_growing_statements_are_rejected() {
    let fixture = Fixture::with_boats(Databricks);
    let ctes =
        join_terms(60, ", ", |i| format!("t{} AS (SELECT * FROM t{i} UNION ALL SELECT * FROM t{i})", i + 1));
    assert!(
        fixture
            .get_error_message(&format!("WITH t0 AS (SELECT 1), {ctes} SELECT * FROM t60"))
            .contains("tables and subqueries")
    );
    let aliases = join_terms(60, ", ", |i| format!("a{i} || a{i} AS a{}", i + 1));
    assert!(
        fixture.get_error_message(&format!("SELECT name AS a0, {aliases} FROM owners")).contains("nodes")
    );
}

#[test]
fn long_flat_statements_work() {
    let fixture = Fixture::with_boats(Postgres);
    let count =
        |condition: String| fixture.query_values(&format!("SELECT count(*) FROM boats WHERE {condition}"));
    assert_eq!(count(format!("id IN ({})", join_terms(50_000, ",", |i| (i + 2).to_string()))), "3");
    assert_eq!(count(join_terms(10_000, " OR ", |i| format!("id = {}", i + 3))), "2");
    assert_eq!(count(join_terms(10_000, " AND ", |i| format!("id <> {}", i + 2))), "1");
    assert_eq!(count(join_terms(1000, " OR ", |i| format!("(id = {i} AND crew = {})", i + 3))), "1");
    assert_eq!(
        fixture.query_values(&format!(
            "SELECT count(*) FROM ({}) t",
            join_terms(500, " UNION ALL ", |i| format!("SELECT {i}"))
        )),
        "500"
    );
}

#[test]
fn many_or_deeply_nested_subqueries_are_rejected() {
    let fixture = Fixture::with_boats(Databricks);
    let build_nested_query = |depth| {
        let condition = nest_sql(depth, "owner IN (SELECT owner FROM owners WHERE ", "true", ")");
        format!("SELECT count(*) FROM owners WHERE {condition}")
    };
    assert_eq!(fixture.query_values(&build_nested_query(5)), "3");
    assert!(fixture.get_error_message(&build_nested_query(15)).contains("nest more than 14 levels"));
    let sibling_subqueries =
        join_terms(100, " AND ", |i| format!("EXISTS (SELECT 1 FROM boats WHERE id + {i} > o.owner)"));
    assert!(
        fixture
            .get_error_message(&format!("SELECT 1 FROM owners o WHERE {sibling_subqueries}"))
            .contains("joins and subqueries")
    );
}

#[test]
fn nested_functions_do_not_double_their_arguments() {
    let fixture = Fixture::with_boats(Databricks);
    for (expr, expected) in [
        (nest_sql(30, "nullif(", "name", ", 'x')"), "North"),
        (nest_sql(20, "(", "owner > 0", " BETWEEN false AND true)"), "true"),
        (nest_sql(25, "CASE ", "owner", " WHEN 2 THEN 3 WHEN 1 THEN 1 WHEN 3 THEN owner div 0 END"), "1"),
        (nest_sql(30, "coalesce(", "name", ", 'x')"), "North"),
        (nest_sql(30, "left(name, length(", "name", "))"), "North"),
        (format!("size({})", nest_sql(30, "concat(", "array(owner)", ", array(1))")), "31"),
        (nest_sql(30, "exists(array(1), x -> ", "x = owner", ")"), "true"),
    ] {
        assert_eq!(fixture.query_values(&format!("SELECT {expr} FROM owners WHERE owner = 1")), expected);
    }
}

#[test]
fn filter_pushdown_does_not_inline_repeatedly_redefined_column() {
    let fixture = Fixture::with_boats(Databricks);
    let ctes = join_terms(20, ", ", |i| format!("t{} AS (SELECT if(n > 1, n, n + 1) AS n FROM t{i})", i + 1));
    let sql =
        format!("WITH t0 AS (SELECT owner AS n FROM owners), {ctes} SELECT count(*) FROM t20 WHERE n = 2");
    let plan = fixture.create_context().state().optimize(&fixture.plan_sql(&sql).unwrap().plan).unwrap();
    assert!(plan.display_indent().to_string().matches("CASE").count() < 200);
}

#[test]
fn long_negated_lists_work() {
    let fixture = Fixture::with_boats(Databricks);
    let count =
        |condition: String| fixture.query_values(&format!("SELECT count(*) FROM boats WHERE {condition}"));
    let rows = join_terms(1000, ",", |i| format!("({i}, 'Aurora')"));
    assert_eq!(count(format!("(id, name) NOT IN ({rows})")), "2");
    let patterns = join_terms(1000, ",", |i| format!("'%{i}%'"));
    assert_eq!(count(format!("name NOT LIKE ALL ('A%', {patterns})")), "2");
}

#[test]
fn oversized_values_are_rejected() {
    let fixture = Fixture::with_boats(Databricks);
    for value in [
        "repeat('xx', 600000000)",
        "repeat('x', 1000000 + id)",
        "space(2000000000)",
        "lpad(string(id), 1000000, '0')",
        "format_string('%99999999999d', id)",
    ] {
        assert!(
            fixture.get_error_message(&format!("SELECT {value} FROM range(5000)")).contains("more than"),
            "{value}"
        );
    }
    assert_eq!(
        fixture.query_values("SELECT format_string('%%12345 %03d', 7) || space(1) || repeat('a', 2)"),
        "%12345 007 aa"
    );
}

#[test]
fn integer_series_is_not_materialized_per_left_row() {
    let sql = "SELECT count(*) FROM range(3) a(x) JOIN range(20000000) b(y) ON x = y";
    let plan = Fixture::with_boats(Databricks).plan_sql(sql).unwrap().plan.display_indent().to_string();
    assert_eq!((plan.matches("TableScan").count(), plan.contains("Unnest")), (2, false), "{plan}");
}

#[test]
fn nested_calls_parse_without_backtracking() {
    let sql = format!("SELECT {}", nest_sql(40, "replace(", "'ab'", ", 'a', 'c')"));
    assert_eq!(Fixture::new(Postgres).query_values(&sql), "cb");
}

#[test]
fn oversized_pivot_is_rejected() {
    let values = join_terms(1500, ", ", |i| i.to_string());
    let sql = format!("SELECT * FROM owners PIVOT (max(name) FOR owner IN ({values}))");
    assert!(Fixture::with_boats(Databricks).get_error_message(&sql).contains("1500 columns, more than"));
}
