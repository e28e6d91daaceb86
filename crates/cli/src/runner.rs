//! Runs statements and streams their rows to a destination.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use cdfsql_engine::{
    Engine, Identity, NoticeSink, Parameters, ResultStream, ScalarValue, Session, Statement, StatementResult,
};
use futures::{Stream, StreamExt, TryStreamExt};
use nu_ansi_term::{Color, Style};
use tokio_util::task::AbortOnDropHandle;

use crate::arguments::SessionArguments;
use crate::error::{CliError, Result};
use crate::output::{Destination, Format, ResultWriter, RowCounts};
use crate::progress::Progress;
use crate::terminal::{self, format_count};

fn open_session(engine: &Engine, arguments: &SessionArguments) -> Result<Session> {
    let identity = arguments.user.clone().map_or(Identity::Administrator, Identity::User);
    let session = engine.create_session(identity)?;
    session.enable_local_files();
    for (name, value) in [("dialect", &arguments.dialect), ("timezone", &arguments.timezone)] {
        if let Some(value) = value {
            session.set_setting(name, value).map_err(|error| CliError::from(error).into_usage())?;
        }
    }
    Ok(session)
}

/// Binds each name to its string, or to the list of its strings if it is repeated.
fn bind_parameters(arguments: &[(String, String)]) -> Parameters {
    let mut values = BTreeMap::<String, Vec<ScalarValue>>::new();
    for (name, value) in arguments {
        values.entry(name.clone()).or_default().push(value.as_str().into());
    }
    Parameters::from_named(values.into_iter().map(|(name, values)| match &values[..] {
        [value] => (name, value.clone()),
        _ => (name, ScalarValue::List(ScalarValue::new_list_nullable(&values, &DataType::Utf8))),
    }))
}

pub fn stream_batches(rows: ResultStream) -> impl Stream<Item = Result<RecordBatch>> {
    futures::stream::try_unfold(rows, async |rows| {
        let (batch, rest) = spawn_abortable(rows.into_future()).await?;
        Ok(batch.transpose()?.map(|batch| (batch, rest)))
    })
}

/// Prints a finished statement's notices to standard error, after erasing its progress line.
pub fn print_notices(notices: &NoticeSink, progress: &Progress) {
    progress.create_eraser()();
    for notice in notices.take_notices() {
        terminal::print_styled_message(Color::Yellow.normal(), format_args!("notice: {}", notice.message));
        if let Some(hint) = notice.hint {
            terminal::print_styled_message(Style::new().dimmed(), format_args!("hint: {hint}"));
        }
    }
}

/// Runs `future` on another task, so that a long computation blocks neither Ctrl-C nor the progress line.
fn spawn_abortable<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(future))
}

/// Callbacks for each statement and each result batch.
pub trait Observer {
    fn before_statement(&mut self, _statement: &Statement) -> Result<()> {
        Ok(())
    }

    fn observe_batch(&mut self, _batch: &RecordBatch) {}
}

impl Observer for () {}

pub struct Runner {
    pub session: Arc<Session>,
    pub writer: ResultWriter,
    pub shows_stats: bool,
    pub shows_time: bool,
    pub counts_rows: bool,
    /// The number of rows to write of each result. The others are only counted.
    pub row_limit: Option<u64>,
    parameters: Parameters,
}

impl Runner {
    /// Opens a session as `arguments` describe.
    pub fn new(
        engine: &Engine,
        arguments: &SessionArguments,
        format: Format,
        destination: Destination,
    ) -> Result<Self> {
        Ok(Self {
            session: Arc::new(open_session(engine, arguments)?),
            writer: ResultWriter::new(format, destination, !arguments.no_escape_formulas)?,
            shows_stats: arguments.stats,
            shows_time: arguments.stats,
            counts_rows: false,
            row_limit: None,
            parameters: bind_parameters(&arguments.parameters),
        })
    }

    pub async fn execute_statement(&self, statement: &Statement) -> Result<StatementResult> {
        let (session, statement, parameters) =
            (self.session.clone(), statement.clone(), self.parameters.clone());
        Ok(spawn_abortable(async move { session.execute_statement(&statement, parameters).await }).await??)
    }

    /// Runs `sql`, stopping at the first error. Returns the number of statements.
    pub async fn run_script(&mut self, sql: &str, observer: &mut impl Observer) -> Result<usize> {
        let session = self.session.clone();
        let mut statement_count = 0;
        for statement in session.parse_script(sql)? {
            statement_count += 1;
            let run = async {
                let statement = statement?;
                observer.before_statement(&statement)?;
                self.run_statement(&statement, observer).await
            };
            run.await.map_err(|error| error.with_excerpt(sql, session.dialect())).map_err(|error| {
                match statement_count {
                    1 => error,
                    _ => error.with_context(format_args!("statement {statement_count}")),
                }
            })?;
        }
        Ok(statement_count)
    }

    async fn run_statement(&mut self, statement: &Statement, observer: &mut impl Observer) -> Result<()> {
        let mut progress = Progress::start_timer();
        let (summary, stats, counts) =
            match progress.display_during(self.execute_statement(statement)).await? {
                StatementResult::Done { tag } => (Some(tag), None, RowCounts::default()),
                StatementResult::Rows(rows) => {
                    progress.set_metrics(rows.metrics());
                    let notices = rows.notices();
                    let result = self.write_rows(rows, &mut progress, observer).await;
                    print_notices(&notices, &progress);
                    let counts = result?;
                    let row_count =
                        self.counts_rows.then(|| format_count(counts.written + counts.omitted, "row"));
                    (row_count, self.shows_stats.then(|| progress.format_metrics()), counts)
                }
            };
        let details: Vec<_> =
            stats.into_iter().chain(self.shows_time.then(|| progress.format_time())).collect();
        drop(progress);
        let report = match (summary, details.is_empty()) {
            (summary, true) => summary,
            (Some(summary), false) => Some(format!("{summary} ({})", details.join(", "))),
            (None, false) => Some(details.join(", ")),
        };
        if let Some(report) = report {
            terminal::print_styled_message(Style::new().dimmed(), report);
        }
        if counts.omitted > 0 {
            let message = format!(
                "showing the first {}, and omitting {}; `.limit off` shows all",
                format_count(counts.written, "row"),
                counts.omitted
            );
            terminal::print_styled_message(Color::Yellow.normal(), message);
        }
        Ok(())
    }

    /// Writes the rows within the row limit, and then counts the others.
    async fn write_rows(
        &mut self,
        rows: ResultStream,
        progress: &mut Progress,
        observer: &mut impl Observer,
    ) -> Result<RowCounts> {
        let (schema, clear_progress) = (rows.schema(), progress.create_eraser());
        let mut batches =
            std::pin::pin!(stream_batches(rows).inspect_ok(|batch| observer.observe_batch(batch)));
        let write = self.writer.write_result(schema, &mut batches, self.row_limit, clear_progress);
        let mut counts = progress.display_during(write).await?;
        if counts.omitted > 0 {
            progress.reopen_line();
            while let Some(batch) = progress.display_during(batches.try_next()).await? {
                counts.omitted += batch.num_rows() as u64;
            }
        }
        Ok(counts)
    }
}
