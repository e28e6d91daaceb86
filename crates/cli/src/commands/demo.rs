use std::io::IsTerminal;

use cdfsql_engine::{Engine, EngineOptions};
use nu_ansi_term::{Color, Style};

use super::{query, serve, ui};
use crate::arguments::{DemoArguments, GlobalArguments, ServerArguments, SessionArguments, UiArguments};
use crate::error::{CliError, Result};
use crate::output::{Destination, Format};
use crate::runner::Runner;
use crate::terminal::{print_message, print_styled_message};
use crate::{Demo, DemoOptions, input, shell, signals};

/// What each step shows, and its statement.
const TOUR: [(&str, &str); 4] = [
    (
        "Filters go to CDF, so only the matches are fetched",
        "SELECT external_id, name, owner FROM Vessel WHERE name = 'MyBoat'",
    ),
    (
        "CDF does the counting, and no boat is fetched",
        "SELECT space, count(*) AS boats FROM SmallBoat WHERE name = 'XBOX' GROUP BY space ORDER BY space",
    ),
    (
        "A lateral join asks for 100 series in each request, not one",
        "SELECT count(DISTINCT v.instance_id) AS vessels, round(max(p.value), 1) AS top_speed\n\
         FROM Vessel v CROSS JOIN LATERAL time_series_latest_datapoints_udtf(instance_ids => v.speed_ts_instance_id) p",
    ),
    (
        "Time buckets become CDF's aggregates, with SQL's exact values",
        "SELECT to_date(timestamp) AS day, count(*) AS points, round(avg(value), 2) AS speed\n\
         FROM time_series_datapoints\n\
         WHERE instance_id = 'sailboat:my-speed-ts' AND timestamp >= current_date() - INTERVAL 3 DAYS\n\
         GROUP BY day ORDER BY day",
    ),
];

/// The text of the workbench's first tab.
const WORKBENCH_SQL: &str = "\
-- A simulated CDF project with a fleet of boats and a wind farm. Each view is a table.
SELECT date_trunc('hour', d.timestamp) AS hour, round(avg(d.value), 2) AS speed, round(max(d.value), 2) AS top_speed
FROM Vessel v JOIN time_series_datapoints d ON d.instance_id = v.speed_ts_instance_id
WHERE v.name = 'MyBoat' AND d.timestamp >= current_date - INTERVAL '7' DAY
GROUP BY 1 ORDER BY 1;

SELECT rig, count(*) AS boats FROM SmallBoat WHERE name = 'XBOX' GROUP BY rig;
";

pub async fn run_demo(arguments: DemoArguments, global_arguments: GlobalArguments) -> Result<()> {
    let DemoArguments { serve, ui, no_open, scale, query, server } = arguments;
    if global_arguments.config.is_some() {
        return Err(CliError::from_usage_error("the demo has its own connection, and takes no --config")
            .with_hint("use `cdfsql query` or `cdfsql shell` for your own project"));
    }
    if !serve && !ui && server != ServerArguments::default() {
        return Err(CliError::from_usage_error("the server's options need --serve"));
    }
    let demo = Demo::start_simulator(DemoOptions { scale, home: global_arguments.home })?;
    let (defaults, limits) = (demo.build_engine_options(), query.session.limits);
    let has_query_arguments = query.sql.is_some() || query.file.is_some() || query.output.is_some();
    let limits = if has_query_arguments { limits } else { limits.with_default_cache() };
    let engine = Engine::open(EngineOptions {
        catalog: global_arguments.catalog.clone(),
        schema: global_arguments.schema.or(defaults.schema),
        limits: if serve { limits.with_server_defaults() } else { limits }.to_limits(),
        ..defaults
    })?;
    if serve {
        return serve::run_demo_server(engine, server, &global_arguments.catalog).await;
    }
    if ui {
        let SessionArguments { user, dialect, timezone, .. } = query.session;
        let arguments = UiArguments { listen: server.listen, no_open, user, dialect, timezone, limits };
        return ui::run_workbench(engine, arguments, WORKBENCH_SQL).await;
    }
    if has_query_arguments || (!std::io::stdin().is_terminal() && input::has_pending_input()) {
        return query::run_query(&engine, &query, None).await;
    }
    if shell::has_terminal() {
        signals::run_until_cancelled(tokio::signal::ctrl_c(), run_tour(&engine, &query.session)).await?;
        return shell::run_shell(&engine, &query.session).await;
    }
    signals::run_until_cancelled(signals::listen_for_shutdown()?, run_tour(&engine, &query.session)).await?;
    print_message("Try your own with: cdfsql demo \"SHOW TABLES\"");
    Ok(())
}

async fn run_tour(engine: &Engine, arguments: &SessionArguments) -> Result<()> {
    let format = arguments.format.unwrap_or(Format::Table);
    let mut runner = Runner::new(engine, arguments, format, Destination::StandardOutput)?;
    (runner.shows_stats, runner.shows_time) = (true, true);
    print_message(
        "This is a simulated CDF project with a fleet of boats and a wind farm. Each view is a table.\n",
    );
    for (description, sql) in TOUR {
        print_styled_message(Style::new().bold(), format_args!("-- {description}"));
        print_styled_message(Color::Cyan.normal(), format_args!("{sql};"));
        runner.run_script(sql, &mut ()).await?;
        print_message("");
    }
    Ok(())
}
