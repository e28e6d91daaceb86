//! One module for each command.

mod check;
mod demo;
mod mcp;
mod query;
mod secret;
mod serve;
mod sim;
mod ui;

use std::path::PathBuf;

use cdfsql_cdf::Config;
use cdfsql_engine::{Engine, EngineOptions, Limits};
use clap::CommandFactory;

use crate::arguments::{Arguments, Command, GlobalArguments};
use crate::error::{CliError, Result, print_line};
use crate::{logging, shell};

pub async fn run_command(Arguments { command, global_arguments }: Arguments) -> Result<()> {
    let is_server = matches!(&command, Command::Serve { .. } | Command::Mcp(_))
        || matches!(&command, Command::Demo(demo) if demo.serve);
    if is_server || global_arguments.verbose {
        logging::init_logging(is_server, global_arguments.verbose);
    }
    match command {
        Command::Demo(arguments) => demo::run_demo(arguments, global_arguments).await,
        Command::Query(arguments) => {
            let (engine, connection_error) =
                open_engine(&global_arguments, arguments.session.limits.to_limits())?;
            query::run_query(&engine, &arguments, connection_error).await
        }
        Command::Shell(arguments) => {
            let engine =
                open_connected_engine(&global_arguments, arguments.limits.with_default_cache().to_limits())?;
            if shell::has_terminal() {
                shell::run_shell(&engine, &arguments).await
            } else {
                query::run_query(&engine, &arguments.into(), None).await
            }
        }
        Command::Ui(arguments) => {
            let engine =
                open_connected_engine(&global_arguments, arguments.limits.with_default_cache().to_limits())?;
            ui::run_workbench(engine, arguments, "").await
        }
        Command::Check { assumptions } => check::run_check(&global_arguments, assumptions).await,
        Command::Serve { server, limits } => {
            serve::run_server(
                open_connected_engine(&global_arguments, limits.with_server_defaults().to_limits())?,
                server,
            )
            .await
        }
        Command::Mcp(arguments) => {
            mcp::run_mcp(open_connected_engine(&global_arguments, mcp::build_limits(&arguments))?, arguments)
                .await
        }
        Command::Secret(command) => {
            secret::run_secret_command(command, &resolve_home_directory(&global_arguments)?)
        }
        Command::Sim(arguments) => sim::run_simulator(arguments).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "cdfsql", &mut script);
            print_line(String::from_utf8_lossy(&script).trim_end())
        }
    }
}

fn resolve_home_directory(global_arguments: &GlobalArguments) -> Result<PathBuf> {
    Ok(global_arguments.home.clone().map_or_else(cdfsql_engine::get_default_home_directory, Ok)?)
}

/// Opens the engine, which can manage users and secrets without a connection. The second value is the
/// error to report for queries if there is neither a connection nor a secret scope.
fn open_engine(global_arguments: &GlobalArguments, limits: Limits) -> Result<(Engine, Option<CliError>)> {
    let connection = Config::discover_optional(global_arguments.config.as_deref())?;
    let is_connected = connection.is_some();
    let engine = Engine::open(EngineOptions {
        connection,
        home_directory: resolve_home_directory(global_arguments)?,
        catalog: global_arguments.catalog.clone(),
        schema: global_arguments.schema.clone(),
        limits,
    })?;
    if is_connected || engine.store().read_snapshot()?.iter_scopes().next().is_some() {
        return Ok((engine, None));
    }
    Ok((engine, Config::discover_required(None).err().map(CliError::from)))
}

fn open_connected_engine(global_arguments: &GlobalArguments, limits: Limits) -> Result<Engine> {
    let (engine, connection_error) = open_engine(global_arguments, limits)?;
    connection_error.map_or(Ok(engine), Err)
}
