//! Runs the sqllogictest files, whose expected values `scripts/record_dialect_cases.py` took from real
//! Spark and real PostgreSQL.

use std::fs;
use std::path::Path;

use cdfsql_dialect::Dialect;
use datafusion::error::DataFusionError;
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner, parse_file};

use crate::fixture::Fixture;

impl DB for Fixture {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DataFusionError> {
        if sql.starts_with("SET") || sql.starts_with("CREATE") {
            return Fixture::run_statement(self, sql).map(|()| DBOutput::StatementComplete(0));
        }
        // An internal error fails the test even where an error is expected.
        let rows = self.query_rows(sql).or_else(|error| match error.find_root() {
            DataFusionError::Internal(_) | DataFusionError::NotImplemented(_) => {
                Ok(vec![vec![error.to_string()]])
            }
            _ => Err(error),
        })?;
        let quoted = |value: String| {
            if value.is_empty()
                || value.contains(['\n', '\t'])
                || value.contains("  ")
                || value.trim() != value
            {
                format!("{value:?}").replace(' ', "_")
            } else {
                value
            }
        };
        let rows =
            rows.into_iter().map(|row| vec![row.into_iter().map(quoted).collect::<Vec<_>>().join(" | ")]);
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Text], rows: rows.collect() })
    }
}

fn run_directory(directory: &str, dialect: Dialect) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(directory);
    let mut failures = Vec::new();
    let files: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        let mut runner = Runner::new(|| async move { Ok(Fixture::new(dialect)) });
        for record in parse_file(file).unwrap() {
            failures.extend(runner.run(record).err().map(|error| error.to_string()));
        }
    }
    assert!(failures.is_empty(), "{} cases differ:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn databricks_results_match_spark() {
    run_directory("databricks", Dialect::Databricks);
}

#[test]
fn postgres_results_match_postgresql() {
    run_directory("postgres", Dialect::Postgres);
}
