//! Interactive SQL.

mod chart;
mod commands;
mod completer;
mod editor;
mod history;

use std::io::{IsTerminal, stderr, stdin, stdout};
use std::path::{Path, PathBuf};

use cdfsql_engine::{Engine, StatementResult};
use clap::ValueEnum;
use futures::TryStreamExt;
use reedline::Signal;

use self::chart::Chart;
use self::commands::Command;
use crate::arguments::SessionArguments;
use crate::error::{CliError, Result, print_line};
use crate::output::{Destination, Format, ResultWriter};
use crate::progress::Progress;
use crate::runner::{self, Observer, Runner};
use crate::terminal::{self, print_message};
use crate::{input, signals};

const DEFAULT_ROW_LIMIT: u64 = 100;

pub fn has_terminal() -> bool {
    stdin().is_terminal() && stdout().is_terminal() && stderr().is_terminal()
}

pub async fn run_shell(engine: &Engine, arguments: &SessionArguments) -> Result<()> {
    let format = arguments.format.unwrap_or(Format::Table);
    let mut runner = Runner::new(engine, arguments, format, Destination::StandardOutput)?;
    (runner.shows_stats, runner.shows_time, runner.counts_rows) = (true, true, true);
    let mut editor = editor::build_editor(&runner.session, engine.store().home_directory());
    let mut shell = Shell {
        runner,
        terminal_writer: None,
        escapes_formulas: !arguments.no_escape_formulas,
        row_limit: Some(DEFAULT_ROW_LIMIT),
        chart: Chart::default(),
        max_statement_bytes: engine.limits().max_statement_bytes,
    };
    print_message(
        "End statements with a semicolon. Tab completes, Ctrl-C cancels, .help lists the commands.",
    );
    loop {
        let prompt = editor::Prompt::from_session(&shell.runner.session);
        let text = match tokio::task::block_in_place(|| editor.read_line(&prompt))? {
            Signal::Success(text) => text,
            Signal::CtrlD => return shell.finish_output_file().await,
            _ => continue,
        };
        let _ = editor.sync_history();
        let result = match commands::parse_command(&text) {
            Some(Ok((Command::Quit, _))) => return shell.finish_output_file().await,
            Some(Ok((command, argument))) => {
                signals::run_until_cancelled(tokio::signal::ctrl_c(), shell.run_command(command, argument))
                    .await
            }
            Some(Err(error)) => Err(error),
            None => signals::run_until_cancelled(tokio::signal::ctrl_c(), shell.run_script(&text)).await,
        };
        shell.runner.writer.wait_until_idle().await;
        if let Err(error) = result {
            error.print_to_stderr();
        }
        shell.discard_incomplete_output_file();
    }
}

struct Shell {
    runner: Runner,
    /// The writer to restore, while `.output` directs the runner's results to a file.
    terminal_writer: Option<ResultWriter>,
    escapes_formulas: bool,
    /// Applies only to tables on the terminal.
    row_limit: Option<u64>,
    /// The chart of the last complete result that contained a time series.
    chart: Chart,
    max_statement_bytes: usize,
}

impl Shell {
    async fn run_script(&mut self, sql: &str) -> Result<()> {
        let mut chart = Chart::default();
        let is_limited = self.terminal_writer.is_none() && self.runner.writer.format == Format::Table;
        self.runner.row_limit = self.row_limit.filter(|_| is_limited);
        self.runner.run_script(sql, &mut chart).await?;
        if !chart.is_empty() {
            self.chart = chart;
        }
        Ok(())
    }

    async fn run_command(&mut self, command: Command, argument: &str) -> Result<()> {
        match command {
            Command::Help => print_message(commands::format_help()),
            Command::Tables => {
                self.run_script(&commands::build_tables_query(&self.runner.session, argument).await?).await?
            }
            Command::Schema => {
                self.run_script(&commands::build_schema_statement(&self.runner.session, argument)).await?
            }
            Command::Plot => self.plot_chart(argument).await?,
            Command::Read if matches!(argument, "" | input::STANDARD_INPUT) => {
                return Err(CliError::from_usage_error(".read takes the name of a file"));
            }
            Command::Read => {
                self.run_script(&input::read_input(Path::new(argument), self.max_statement_bytes)?).await?
            }
            Command::Format => {
                let format = Format::from_str(argument, true).ok().filter(|format| !format.is_binary());
                self.terminal_writer.as_mut().unwrap_or(&mut self.runner.writer).format =
                    format.ok_or(CliError::from_usage_error(".format takes table, csv, json or jsonl"))?;
            }
            Command::Output => self.redirect_output(argument).await?,
            Command::Limit => self.row_limit = commands::parse_row_limit(argument)?,
            Command::Stats => self.runner.shows_stats = commands::parse_switch(".stats", argument)?,
            Command::Timer => self.runner.shows_time = commands::parse_switch(".timer", argument)?,
            Command::Quit => {}
        }
        Ok(())
    }

    async fn redirect_output(&mut self, argument: &str) -> Result<()> {
        self.finish_output_file().await?;
        if matches!(argument, "" | "-" | "stdout") {
            return Ok(());
        }
        let path = PathBuf::from(argument.trim_matches(['\'', '"']));
        let format = Format::from_file_extension(&path)?.unwrap_or(self.runner.writer.format);
        let destination =
            tokio::task::spawn_blocking(move || Destination::open_output(Some(&path))).await??;
        let writer = ResultWriter::new(format, destination, self.escapes_formulas)?;
        self.terminal_writer = Some(std::mem::replace(&mut self.runner.writer, writer));
        print_message(format_args!("Results now go to {argument}. Type .output to finish the file."));
        Ok(())
    }

    /// Directs results to the terminal again, and returns the writer of the `.output` file, if there is one.
    fn take_file_writer(&mut self) -> Option<ResultWriter> {
        Some(std::mem::replace(&mut self.runner.writer, self.terminal_writer.take()?))
    }

    async fn finish_output_file(&mut self) -> Result<()> {
        let Some(writer) = self.take_file_writer() else { return Ok(()) };
        writer.finish_output().await
    }

    fn discard_incomplete_output_file(&mut self) {
        if self.runner.writer.is_incomplete() && self.take_file_writer().is_some() {
            print_message(
                "The .output file was not written, since a result is incomplete. Results go to the terminal again.",
            );
        }
    }

    async fn plot_chart(&mut self, sql: &str) -> Result<()> {
        if !sql.is_empty() {
            let dialect = self.runner.session.dialect();
            self.chart = self.build_chart(sql).await.map_err(|error| error.with_excerpt(sql, dialect))?;
        }
        if self.chart.is_empty() {
            return Err(CliError::from_usage_error("there is no time series to draw")
                .with_hint("first select rows that have a time and a number, or write .plot SELECT ..."));
        }
        let (width, height) = terminal::get_size().unwrap_or((80, 24));
        print_line(self.chart.render_chart(width, height, terminal::has_colour(&stdout())))
    }

    async fn build_chart(&self, sql: &str) -> Result<Chart> {
        let (mut chart, mut progress) = (Chart::default(), Progress::start_timer());
        let statement = self.runner.session.parse_statement(sql)?;
        if let StatementResult::Rows(rows) =
            progress.display_during(self.runner.execute_statement(&statement)).await?
        {
            progress.set_metrics(rows.metrics());
            let notices = rows.notices();
            let mut batches = std::pin::pin!(runner::stream_batches(rows));
            while let Some(batch) = progress.display_during(batches.try_next()).await? {
                chart.observe_batch(&batch);
            }
            runner::print_notices(&notices, &progress);
        }
        Ok(chart)
    }
}
