use std::io::Write;
use std::path::Path;

use cdfsql_cdf::Config;
use cdfsql_sim::{Options, Project, Simulator};

use crate::arguments::SimArguments;
use crate::error::{CliError, Result, print_line};
use crate::input::read_input;
use crate::output::Destination;
use crate::signals;
use crate::terminal::print_message;

pub async fn run_simulator(arguments: SimArguments) -> Result<()> {
    let options = build_simulator_options(&arguments)?;
    if let Some(path) = &arguments.write_config {
        check_config_overwrite(path)?;
    }
    let simulator = Simulator::start(build_project(&arguments)?, options)?;
    let stop = signals::listen_for_shutdown()?;
    match &arguments.write_config {
        Some(path) => {
            let destination = Destination::open_output(Some(path))?;
            destination.create_sink(|| ())?.write_all(simulator.format_config_toml().as_bytes())?;
            destination.commit_output()?;
        }
        None => print_message(format_args!(
            "A config.toml for this simulator:\n\n{}",
            simulator.format_config_toml()
        )),
    }
    print_line(format_args!("listening on {}", simulator.base_url().trim_start_matches("http://")))?;
    stop.await;
    Ok(())
}

fn build_simulator_options(arguments: &SimArguments) -> Result<Options> {
    let mut options = Options { port: arguments.port, ..Options::default() };
    let flags =
        [("latency_ms", &arguments.latency_ms), ("faults", &arguments.faults), ("seed", &arguments.seed)];
    for (key, value) in flags {
        value.iter().try_for_each(|value| options.set_option(key, value))?;
    }
    arguments.set.iter().try_for_each(|settings| options.apply_settings(settings))?;
    Ok(options)
}

fn build_project(arguments: &SimArguments) -> Result<Project> {
    match (&arguments.model, &arguments.benchmark) {
        (Some(path), _) => Project::from_model(&read_input(path, usize::MAX)?, arguments.scale)
            .map_err(|error| CliError::from(error).with_context(path.display())),
        (None, Some(shape)) => Ok(Project::new_benchmark(&shape.parse()?)),
        (None, None) => Ok(Project::new_demo(arguments.scale)),
    }
}

/// Rejects overwriting a real config, which may be the only copy of a secret. A simulator's uses HTTP.
fn check_config_overwrite(path: &Path) -> Result<()> {
    let has_contents = path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);
    if has_contents && !Config::from_file(path).is_ok_and(|config| config.base_url().starts_with("http://")) {
        return Err(CliError::from_usage_error(format!(
            "{} exists, and is not a simulator's config",
            path.display()
        ))
        .with_hint("choose another name for --write-config"));
    }
    Ok(())
}
