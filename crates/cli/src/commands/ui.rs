use cdfsql_engine::{Engine, Identity};
use cdfsql_server::{Page, WorkbenchOptions, start_workbench};

use crate::arguments::UiArguments;
use crate::error::{CliError, Result, print_line};
use crate::signals;
use crate::terminal::print_message;

/// The output of `build.rs`.
#[cfg(feature = "ui")]
const PAGE: Option<Page> = Some(Page {
    html: include_str!(concat!(env!("OUT_DIR"), "/ui/dist/index.html")),
    script: include_str!(concat!(env!("OUT_DIR"), "/ui/dist/index.js")),
    stylesheet: include_str!(concat!(env!("OUT_DIR"), "/ui/dist/index.css")),
});
#[cfg(not(feature = "ui"))]
const PAGE: Option<Page> = None;

/// Serves the workbench until a signal arrives. `initial_sql` is the text of the first tab if none is saved.
pub async fn run_workbench(engine: Engine, arguments: UiArguments, initial_sql: &str) -> Result<()> {
    let page = PAGE.ok_or_else(|| {
        CliError::from_usage_error("this build of cdfsql has no workbench")
            .with_hint("install Node.js 26, and build without --no-default-features")
    })?;
    let settings = [("dialect", arguments.dialect), ("timezone", arguments.timezone)];
    let options = WorkbenchOptions {
        listen: arguments.listen.unwrap_or_else(|| "127.0.0.1:0".to_owned()),
        identity: arguments.user.map_or(Identity::Administrator, Identity::User),
        settings: settings.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect(),
        page,
        initial_sql: initial_sql.to_owned(),
    };
    let stop = signals::listen_for_shutdown()?;
    let workbench = start_workbench(engine, options).await.map_err(CliError::from_usage_error)?;
    print_line(workbench.url())?;
    print_message("The workbench runs at this URL until you press Ctrl-C.");
    if !arguments.no_open && open::that_detached(workbench.launch_url()).is_err() {
        print_message("No browser could be started. Open the URL yourself.");
    }
    stop.await;
    Ok(())
}
