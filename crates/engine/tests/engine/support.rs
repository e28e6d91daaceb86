//! A simulator, an engine connected to it with an empty home directory, and a session.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use cdfsql_cdf::Config;
use cdfsql_engine::{Engine, EngineOptions, Error, Identity, Parameters, Session, StatementResult};
use cdfsql_sim::{Options, Project, Simulator};
use futures::TryStreamExt;
use tempfile::TempDir;

#[derive(Clone)]
pub struct Fixture {
    pub simulator: Arc<Simulator>,
    pub engine: Engine,
    pub session: Session,
    pub home_directory: Arc<TempDir>,
}

impl Fixture {
    /// The session is the administrator's.
    pub fn new(project: Project, options: Options) -> Self {
        Self::with_engine_options(project, options, |_| {})
    }

    pub fn with_engine_options(
        project: Project,
        options: Options,
        configure: impl FnOnce(&mut EngineOptions),
    ) -> Self {
        Self::open(
            Arc::new(Simulator::start(project, options).unwrap()),
            Arc::new(TempDir::new().unwrap()),
            configure,
        )
    }

    pub fn open(
        simulator: Arc<Simulator>,
        home_directory: Arc<TempDir>,
        configure: impl FnOnce(&mut EngineOptions),
    ) -> Self {
        let mut options = EngineOptions::new(
            Some(Config::from_toml(&simulator.format_config_toml()).unwrap()),
            home_directory.path(),
        );
        configure(&mut options);
        let engine = Engine::open(options).unwrap();
        Self {
            simulator,
            session: engine.create_session(Identity::Administrator).unwrap(),
            engine,
            home_directory,
        }
    }

    /// Returns a fixture with the same engine and a new session of `user`.
    pub fn as_user(&self, user: &str) -> Self {
        Self { session: self.engine.create_session(Identity::User(user.into())).unwrap(), ..self.clone() }
    }

    /// Runs every statement, and returns the rows of the last.
    pub async fn try_query_rows(&self, sql: &str) -> Result<Vec<String>, Error> {
        let mut rows = Vec::new();
        for statement in self.session.parse_statements(sql)? {
            rows =
                format_result(self.session.execute_statement(&statement, Parameters::new()).await?).await?;
        }
        Ok(rows)
    }

    /// Returns the rows in result order, each as its space-separated values.
    pub async fn query_rows(&self, sql: &str) -> Vec<String> {
        self.try_query_rows(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}\nfailed: {}", format_error(&error)))
    }

    pub async fn query_sorted_rows(&self, sql: &str) -> Vec<String> {
        let mut rows = self.query_rows(sql).await;
        rows.sort();
        rows
    }

    pub async fn run_sql(&self, sql: &str) {
        self.query_rows(sql).await;
    }

    pub async fn expect_error(&self, sql: &str) -> Error {
        match self.try_query_rows(sql).await {
            Ok(rows) => panic!("{sql}\nshould fail, but gave {rows:?}"),
            Err(error) => error,
        }
    }

    /// Returns the message and the hint of a statement that must fail.
    pub async fn expect_error_message(&self, sql: &str) -> String {
        format_error(&self.expect_error(sql).await)
    }
}

pub fn read_env_number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

fn format_error(error: &Error) -> String {
    error.hint().map_or_else(|| error.to_string(), |hint| format!("{error}; {hint}"))
}

pub async fn format_result(result: StatementResult) -> Result<Vec<String>, Error> {
    let StatementResult::Rows(rows) = result else { return Ok(Vec::new()) };
    let batches: Vec<RecordBatch> = rows.try_collect().await?;
    let options = FormatOptions::new().with_null("NULL");
    let mut text = Vec::new();
    for batch in &batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        let row =
            |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(" ");
        text.extend((0..batch.num_rows()).map(row));
    }
    Ok(text)
}
