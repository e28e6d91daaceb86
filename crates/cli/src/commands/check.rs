//! Verifies the prerequisites of a query in order, and stops at the first that fails.

use cdfsql_cdf::{Client, Config, TIME_SERIES_CAPABILITY};
use cdfsql_engine::{count_foreign_objects, enable_token_cache};
use cdfsql_store::Store;

use crate::arguments::GlobalArguments;
use crate::error::{CliError, Result, print_line};
use crate::terminal::{format_count, print_message};

pub async fn run_check(global_arguments: &GlobalArguments, checks_assumptions: bool) -> Result<()> {
    let config = Config::discover_required(global_arguments.config.as_deref())?;
    print_passed_check("settings", format!("project {} at {}", config.project(), config.base_url()));

    let store = Store::open(super::resolve_home_directory(global_arguments)?)?;
    let snapshot = store.read_snapshot()?;
    for scope in snapshot.iter_scopes() {
        snapshot.decrypt_secrets(&scope.name)?;
    }
    let scopes = format_count(snapshot.iter_scopes().count() as u64, "secret scope");
    print_passed_check("home", format!("{}, with {scopes}", store.home_directory().display()));
    for (project_key, object_count) in count_foreign_objects(&snapshot, &config) {
        let objects = format_count(object_count as u64, "stored object");
        print_message(format_args!(
            "warning: {objects} (schemas, views, functions or grants) of another project, {project_key}, will not apply"
        ));
    }

    let client = Client::new(enable_token_cache(config, &store))?;
    let inspection = client.inspect_token().await?;
    print_passed_check("login", format!("{} ({})", inspection.subject, client.config().login_flow()));
    print_passed_check("project", client.config().project().to_owned());
    if inspection.missing_capabilities == [TIME_SERIES_CAPABILITY] {
        print_message(format_args!(
            "warning: the login lacks {TIME_SERIES_CAPABILITY}, so reading datapoints may fail"
        ));
    } else if !inspection.missing_capabilities.is_empty() {
        return Err(CliError::from_execution_error(format!(
            "the login lacks {}",
            inspection.missing_capabilities.join(", ")
        ))
        .with_hint("ask an administrator of the project to add that to one of the login's groups"));
    }

    let models = client.list_data_models().await?;
    let project_model_count = models.iter().filter(|model| !model.is_global).count();
    print_passed_check(
        "access",
        format!(
            "{}, {project_model_count} of them the project's own",
            format_count(models.len() as u64, "data model")
        ),
    );
    if project_model_count == 0 {
        print_message("if you expected more, check which spaces the login's dataModelsAcl:READ covers");
    }
    if checks_assumptions { report_assumptions(&client).await } else { Ok(()) }
}

/// Prints the report alone on standard output, so that it can be shared without the project's name.
async fn report_assumptions(client: &Client) -> Result<()> {
    let reports = client.check_assumptions().await?;
    print_line(concat!("assumptions of cdfsql ", env!("CARGO_PKG_VERSION")))?;
    for report in &reports {
        print_line(format_args!("{:<12}  {:<22}  {}", report.verdict, report.name, report.detail))?;
    }
    let harmful_names: Vec<&str> =
        reports.iter().filter(|report| report.changes_answers).map(|report| report.name).collect();
    if harmful_names.is_empty() {
        return Ok(());
    }
    let message =
        format!("results can be wrong on this project, which contradicts {}", harmful_names.join(", "));
    Err(CliError::from_execution_error(message)
        .with_hint("docs/assumptions.md has the workarounds; please put the report in a bug report"))
}

fn print_passed_check(check_name: &str, detail: String) {
    print_message(format_args!("ok  {check_name:<9} {detail}"));
}
