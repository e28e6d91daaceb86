//! The log on standard error.

use tracing_subscriber::EnvFilter;

/// Starts the log: JSON lines for a server, and text otherwise. `is_verbose` adds each CDF request.
pub fn init_logging(is_server: bool, is_verbose: bool) {
    // Only our own events: those of libraries can contain statements, with their passwords, and tokens.
    let filter = EnvFilter::new(if is_verbose { "cdfsql=info,cdfsql_cdf=debug" } else { "cdfsql=info" });
    let subscriber = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    // A program that embeds the command may have a subscriber already, and then gets the events.
    let _ = if is_server {
        subscriber.json().flatten_event(true).try_init()
    } else {
        subscriber.with_ansi(false).with_target(false).try_init()
    };
}
