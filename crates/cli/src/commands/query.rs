use std::io::IsTerminal;
use std::path::Path;

use cdfsql_engine::{Engine, Statement};
use tokio::task::spawn_blocking;

use crate::arguments::QueryArguments;
use crate::error::{CliError, Result};
use crate::output::{Destination, Format};
use crate::runner::{Observer, Runner};
use crate::{input, signals};

/// Runs the statements in `arguments`. If `connection_error` is set, a query fails with it, unless the script
/// reads local files.
pub async fn run_query(
    engine: &Engine,
    arguments: &QueryArguments,
    connection_error: Option<CliError>,
) -> Result<()> {
    let format = resolve_format(arguments)?;
    let sql = read_script(arguments, engine.limits().max_statement_bytes)?;
    signals::run_until_cancelled(signals::listen_for_shutdown()?, async {
        let output = arguments.output.clone();
        let destination = spawn_blocking(move || Destination::open_output(output.as_deref())).await??;
        let mut runner = Runner::new(engine, &arguments.session, format, destination)?;
        match runner.run_script(&sql, &mut RejectQueries(connection_error)).await? {
            0 => Err(build_no_statement_error()),
            _ => runner.writer.finish_output().await,
        }
    })
    .await
}

fn resolve_format(arguments: &QueryArguments) -> Result<Format> {
    match (arguments.session.format, &arguments.output) {
        (Some(format), _) => Ok(format),
        (None, Some(path)) => Ok(Format::from_file_extension(path)?.unwrap_or(Format::Table)),
        (None, None) => Ok(Format::Table),
    }
}

fn read_script(arguments: &QueryArguments, max_bytes: usize) -> Result<String> {
    match (&arguments.sql, &arguments.file) {
        (Some(sql), _) if sql.ends_with(".sql") && Path::new(sql).is_file() => {
            Err(CliError::from_usage_error(format!("{sql} is a file, not a statement"))
                .with_hint("put -f before it"))
        }
        (Some(sql), _) => Ok(sql.clone()),
        (None, Some(path)) => input::read_input(path, max_bytes),
        (None, None) if std::io::stdin().is_terminal() => Err(build_no_statement_error()),
        (None, None) => input::read_input(Path::new(input::STANDARD_INPUT), max_bytes),
    }
}

fn build_no_statement_error() -> CliError {
    CliError::from_usage_error("there is no statement to run")
        .with_hint("give SQL as the argument, with -f FILE or on standard input, or start `cdfsql shell`")
}

struct RejectQueries(Option<CliError>);

impl Observer for RejectQueries {
    fn before_statement(&mut self, statement: &Statement) -> Result<()> {
        if self.0.is_some() && statement.reads_local_files() {
            self.0 = None;
        }
        self.0.clone().filter(|_| statement.as_query().is_some()).map_or(Ok(()), Err)
    }
}
