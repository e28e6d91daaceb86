//! The queries that users of cognite-databricks have saved, run as its documentation prints them.

use serde_json::Value;

use crate::harness::{Sandbox, get_repository_root};

/// The pages cannot be redistributed, so they are stored outside the repository.
fn read_page(name: &str) -> Option<String> {
    let page = std::fs::read_to_string(get_repository_root().join("../shared/spec").join(name)).ok();
    if page.is_none() {
        assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "../shared/spec/{name} is missing");
        eprintln!("skipped: ../shared/spec/{name} is missing");
    }
    page
}

/// Each runs from a line that begins with `word` to a semicolon, a blank line or the end of a Python string.
fn extract_statements(page: &str, word: &str) -> Vec<String> {
    let mut lines = page.lines().filter(|line| line.trim() != "...");
    let mut statements = Vec::new();
    while let Some(first) = lines.find(|line| line.trim_start().starts_with(word)) {
        let mut statement = first.to_owned();
        while !statement.contains(';')
            && let Some(line) =
                lines.next().filter(|line| !line.trim().is_empty() && !line.contains("\"\"\""))
        {
            statement = format!("{statement}\n{line}");
        }
        statements.push(statement + "\n;\n");
    }
    statements
}

fn sort_rows(rows: &[Value]) -> Vec<String> {
    let mut rows: Vec<_> = rows.iter().map(Value::to_string).collect();
    rows.sort();
    rows
}

fn assert_page_runs(name: &str, expected_statements: usize) {
    let Some(page) = read_page(name) else { return };
    let queries = extract_statements(&page, "SELECT");
    assert_eq!(queries.len(), expected_statements);
    // The demo's series extend to the current time, so the comparison needs fixed time ranges.
    let time = |days| (chrono::Utc::now() - chrono::Duration::days(days)).format("'%FT%TZ'").to_string();
    let (start, end) = (time(2), time(1));
    for query in queries {
        // A LIMIT may choose among rows, so the rows are compared without it.
        let without_limit: Vec<_> = query.lines().filter(|line| !line.starts_with("LIMIT")).collect();
        let without_limit = without_limit.join("\n").replace("'1d-ago'", &start).replace("'now'", &end);
        let script = format!("{query} {without_limit} SET pushdown = off; {without_limit}");
        let results = Sandbox::new().run_cli(&["demo", "--format", "json", &script]).parse_results();
        let [as_written, pushed, local] = &results[..] else { panic!("{query}") };
        assert!(!as_written.is_empty() && !pushed.is_empty(), "no rows from {query}");
        assert!(sort_rows(pushed) == sort_rows(local), "pushdown changes the rows of {query}");
        if !query.contains("-ago") {
            let limit = query.split("LIMIT ").nth(1).and_then(|rest| rest.split(';').next()?.parse().ok());
            assert_eq!(as_written.len(), local.len().min(limit.unwrap_or(usize::MAX)), "{query}");
            assert!(as_written.iter().all(|row| local.contains(row)), "{query}");
        }
    }
}

#[test]
fn the_filtering_page_runs() {
    assert_page_runs("filtering.txt", 8);
}

#[test]
fn the_joining_page_runs() {
    assert_page_runs("joining.txt", 8);
}

#[test]
fn the_power_bi_page_runs() {
    let Some(page) = read_page("power-bi-functions.txt") else { return };
    let selects = extract_statements(&page, "SELECT");
    let [slow, named_sample, named_call, _, _, grouped_sample, grouped_call] = &selects[..] else {
        panic!("{selects:#?}")
    };
    let sandbox = Sandbox::new();
    let demo = ["demo", "--home", "home", "--catalog", "f0connectortest", "--format", "json", "--stats"];
    let administrator = |sql: &str| sandbox.run_cli(&[&demo[..], &[sql]].concat());
    let report = |sql: &str| sandbox.run_cli(&[&demo[..], &["--as", "powerbi@company.com", sql]].concat());
    let schema = "f0connectortest.sailboat_sailboat_v1";

    let expected = administrator(&format!(
        "{slow} {grouped_sample}
         CREATE FUNCTION {schema}.boats_named FROM SAMPLE {named_sample}
         CREATE FUNCTION {schema}.boats_by_name FROM SAMPLE {grouped_sample}
         CREATE USER `powerbi@company.com` PASSWORD 'for the report'; {grouped_call}"
    ))
    .parse_results();
    assert!(expected[0][0]["n"].as_i64().unwrap() > 0);
    assert_eq!(sort_rows(&expected[1]), sort_rows(&expected[2]));
    report(named_call).assert_failure(1, "error: ");

    administrator(&extract_statements(&page, "GRANT").concat()).assert_success();
    let called = report(named_call);
    assert_eq!(called.parse_results(), expected[..1]);
    assert!(called.stderr.starts_with("1 request, "), "{called:?}");
    for denied_query in [
        slow,
        grouped_call,
        &format!("SELECT * FROM {schema}.small_boat_udtf()"),
        "SELECT * FROM cdf_models.time_series_datapoints LIMIT 1",
    ] {
        let output = report(denied_query);
        output.assert_failure(1, "error: ");
        assert_eq!(output.stdout, "");
    }
}
