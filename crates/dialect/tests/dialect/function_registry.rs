//! The function registry, and the reference page that is generated from it.

use std::fmt::Write;
use std::{env, fs};

use cdfsql_dialect::{Dialect, FunctionKind, find_functions, list_function_names, list_functions};
use itertools::Itertools;

use crate::fixture::Fixture;

const REFERENCE_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/function-reference.md");
const UPDATE_VARIABLE: &str = "UPDATE_FUNCTION_REFERENCE";
const REFERENCE_HEADER: &str = "# Function reference

<!-- Generated from crates/dialect/src/functions. Run the dialect tests with UPDATE_FUNCTION_REFERENCE=1 to update it. -->

A function exists in both dialects unless its row names one. Parameters in brackets are optional, and `...` allows more
arguments. `DESCRIBE FUNCTION name` shows the same information.
";

fn render_reference() -> String {
    let mut page = REFERENCE_HEADER.to_owned();
    for (category, definitions) in &list_functions().chunk_by(|(category, _)| *category) {
        writeln!(page, "\n## {category}\n\n| Function | Dialect | Result |\n|---|---|---|").unwrap();
        for (_, definition) in definitions.sorted_by_key(|(_, definition)| definition.get_name()) {
            let dialect = match definition.dialect() {
                Some(Dialect::Databricks) => "Databricks",
                Some(Dialect::Postgres) => "PostgreSQL",
                None => "",
            };
            let signature = definition.format_signature(definition.get_name());
            let aliases: String = definition.list_names().skip(1).map(|name| format!(", `{name}`")).collect();
            let description = definition.description().replace('|', "\\|");
            writeln!(page, "| `{signature}`{aliases} | {dialect} | {description} |").unwrap();
        }
    }
    page
}

#[test]
fn reference_page_matches_registry() {
    let expected = render_reference();
    if env::var_os(UPDATE_VARIABLE).is_some() {
        fs::write(REFERENCE_PATH, &expected).unwrap();
    }
    assert!(
        fs::read_to_string(REFERENCE_PATH).unwrap() == expected,
        "docs/function-reference.md is out of date: run this test with {UPDATE_VARIABLE}=1"
    );
}

#[test]
fn null_arguments_cause_no_internal_error() {
    let mut failures = Vec::new();
    for dialect in [Dialect::Databricks, Dialect::Postgres] {
        let fixture = Fixture::new(dialect);
        for name in list_function_names(dialect) {
            for definition in find_functions(name, dialect).into_iter().filter(|one| one.get_name() == name) {
                let signature = definition.format_signature("");
                let required =
                    signature.split(['(', ')', ',', ' ']).take_while(|word| !word.starts_with(['[', '.']));
                let arguments = required.filter(|word| !word.is_empty()).map(|_| "NULL").join(", ");
                let over =
                    if definition.get_kind() == FunctionKind::Window { " OVER (ORDER BY 1)" } else { "" };
                let sql = format!("SELECT {name}({arguments}){over}");
                if let Err(error) = fixture.query_rows(&sql)
                    && matches!(error.find_root(), datafusion::error::DataFusionError::Internal(_))
                {
                    failures.push(format!("{dialect}: {sql}: {error}"));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn lookup_depends_on_dialect_and_ignores_case() {
    let list_signatures =
        |dialect| find_functions("LOG", dialect).iter().map(|one| one.format_signature("log")).collect_vec();
    assert!(list_signatures(Dialect::Postgres).contains(&"log(base, number)".to_owned()));
    assert_eq!(find_functions("age", Dialect::Postgres).len(), 2);
    assert!(find_functions("age", Dialect::Databricks).is_empty());
    assert!(!list_function_names(Dialect::Databricks).contains(&"arrow_cast"));
}

#[test]
fn call_errors_show_the_signatures() {
    let fixture = Fixture::new(Dialect::Postgres);
    for (sql, expected) in [
        (
            "SELECT lpad('a')",
            "lpad cannot be called with 1 arguments: expected lpad(string, length, [padding])",
        ),
        ("SELECT min_by(1)", "expected min_by(value, key)"),
        ("SELECT * FROM generate_series(1)", "expected generate_series(start, stop, [step])"),
        ("SELECT make_interval(dayz => 1)", "the named arguments dayz"),
        ("SELECT make_interval(1, years => 1)", "the named arguments years"),
        ("SELECT lpad(length => 1)", "the named arguments length"),
    ] {
        let message = fixture.get_error_message(sql);
        assert!(message.contains(expected), "{sql}: {message}");
    }
    assert_eq!(fixture.query_values("SELECT lpad(padding => '0', string => '7', length => 3)"), "007");
}

#[test]
fn nested_calls_do_not_grow_exponentially() {
    let fixture = Fixture::new(Dialect::Databricks);
    for (template, expected) in
        [("pmod(#, 7)", "4"), ("nullif(#, 0.5D)", "-3.0"), ("decode(#, 1, 1, 2, 2, 9)", "9")]
    {
        let start = if template.starts_with("nullif") { "double(x)" } else { "x" };
        let nested = (0..24).fold(start.to_owned(), |inner, _| template.replace('#', &inner));
        assert_eq!(fixture.query_values(&format!("SELECT {nested} FROM VALUES (-3) t(x)")), expected);
    }
}
