//! The command line's grammar. Help and shell completions are derived from it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use cdfsql_engine::Limits;
use cdfsql_sim::{Behaviour, Options};
use clap::{Args, Parser, Subcommand, value_parser};

use crate::output::Format;

/// SQL over Cognite Data Fusion.
#[derive(Parser)]
#[command(name = "cdfsql", bin_name = "cdfsql", version, max_term_width = 110)]
#[command(after_help = "Start with `cdfsql demo`, which needs no CDF project.")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global_arguments: GlobalArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct GlobalArguments {
    /// A config.toml or .env file [default: CDFSQL_CONFIG, the Toolkit's variables, ./config.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where secrets, users, grants and views are stored [default: CDFSQL_HOME, the data directory]
    #[arg(long, global = true, value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// The name of the connection's catalog
    #[arg(long, global = true, value_name = "NAME", default_value = "main")]
    pub catalog: String,
    /// The schema in which names are looked up first
    #[arg(long, global = true, value_name = "NAME")]
    pub schema: Option<String>,
    /// Log each CDF request, with its duration and request id, to standard error
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run SQL on a built-in CDF simulator; with no SQL, a tour and then the shell
    Demo(DemoArguments),
    /// Run statements from the argument, a file or standard input
    Query(QueryArguments),
    /// Interactive SQL
    Shell(SessionArguments),
    /// Open the workbench in a browser: catalog, SQL editor, charts, trends and plans
    Ui(UiArguments),
    /// Try the login, the project and access, and say what to fix
    Check {
        /// Also test what cdfsql assumes of CDF, with reads only, and print a report that has no data values
        #[arg(long)]
        assumptions: bool,
    },
    /// Serve the PostgreSQL protocol, for Power BI, Grafana, psql and JDBC
    Serve {
        #[command(flatten)]
        server: ServerArguments,
        #[command(flatten)]
        limits: LimitArguments,
    },
    /// Serve the Model Context Protocol on standard input and output, for assistants
    Mcp(McpArguments),
    /// Manage secret scopes
    #[command(subcommand)]
    Secret(SecretCommand),
    /// Run the CDF simulator alone
    Sim(SimArguments),
    /// Print a completion script for your shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct QueryArguments {
    /// One or more statements, separated by semicolons
    pub sql: Option<String>,
    /// Read the statements from a file, or from standard input for `-`
    #[arg(short, long, value_name = "FILE", conflicts_with = "sql")]
    pub file: Option<PathBuf>,
    /// Write the rows to a file, which is replaced only if every statement succeeds
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub session: SessionArguments,
}

impl From<SessionArguments> for QueryArguments {
    fn from(session: SessionArguments) -> Self {
        Self { sql: None, file: None, output: None, session }
    }
}

#[derive(Args)]
pub struct SessionArguments {
    /// How to write rows [default: by the file extension of --output, else table]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    /// Run with the rights of a stored user instead of the administrator's
    #[arg(long = "as", value_name = "USER")]
    pub user: Option<String>,
    /// Print the CDF requests, the rows fetched and the time of each query
    #[arg(long)]
    pub stats: bool,
    /// databricks or postgres [default: databricks]
    #[arg(long, value_name = "NAME")]
    pub dialect: Option<String>,
    /// Bind :NAME to the string VALUE. A repeated NAME binds a list, for IN (:NAME)
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_parameter)]
    pub parameters: Vec<(String, String)>,
    /// In a CSV file, do not prefix ' to strings that a spreadsheet would evaluate as formulas
    #[arg(long)]
    pub no_escape_formulas: bool,
    /// The session's time zone, such as Europe/Oslo [default: UTC]
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<String>,
    #[command(flatten)]
    pub limits: LimitArguments,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Limits")]
pub struct LimitArguments {
    /// Memory for sorts, joins and groupings, past which they spill to disk
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(1..))]
    pub max_memory_mb: Option<u32>,
    /// The part of that memory that one statement may use [default: half in a server, else all]
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(1..))]
    pub max_statement_memory_mb: Option<u32>,
    /// Memory for copies of fully scanned views; 0 for none [default: 512 in a server or shell, else 0]
    #[arg(long, value_name = "MB")]
    pub max_cache_mb: Option<u32>,
    /// The default of SET max_staleness, such as 1m [default: 0]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub max_staleness: Option<Duration>,
    /// The longest SQL text
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(1..))]
    pub max_statement_mb: Option<u32>,
    /// Stop a statement that runs for longer than this; 0 for never [default: 1800 in a server, 60 in mcp, else 0]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub statement_timeout: Option<Duration>,
}

impl LimitArguments {
    /// Adds a default `statement_timeout`, since a server has no interactive user to cancel a statement, and
    /// keeps one statement from taking all memory.
    pub fn with_server_defaults(self) -> Self {
        let max_memory_mb = (self.to_limits().max_memory_bytes >> 20) as u32;
        Self {
            max_statement_memory_mb: self.max_statement_memory_mb.or(Some(max_memory_mb.div_ceil(2))),
            statement_timeout: self.statement_timeout.or(Some(Duration::from_secs(1800))),
            ..self.with_default_cache()
        }
    }

    /// Enables the memory cache, which pays off only in a process that runs many statements.
    pub fn with_default_cache(self) -> Self {
        Self {
            max_cache_mb: self.max_cache_mb.or(Some((Limits::LONG_LIVED_CACHE_BYTES >> 20) as u32)),
            ..self
        }
    }

    pub fn to_limits(self) -> Limits {
        let bytes = |megabytes: u32| (megabytes as usize).saturating_mul(1 << 20);
        let mut limits = Limits::default();
        limits.max_memory_bytes = self.max_memory_mb.map_or(limits.max_memory_bytes, bytes);
        limits.max_statement_memory_bytes = self.max_statement_memory_mb.map(bytes);
        limits.max_cache_bytes = self.max_cache_mb.map_or(limits.max_cache_bytes, bytes);
        limits.max_staleness = self.max_staleness.unwrap_or_default();
        limits.max_statement_bytes = self.max_statement_mb.map_or(limits.max_statement_bytes, bytes);
        limits.statement_timeout = self.statement_timeout.filter(|time| !time.is_zero());
        limits
    }
}

#[derive(Args)]
pub struct UiArguments {
    /// A loopback address. Port 0 takes a free one [default: 127.0.0.1:0]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// Only print the workbench's URL
    #[arg(long)]
    pub no_open: bool,
    /// Run with the rights of a stored user instead of the administrator's
    #[arg(long = "as", value_name = "USER")]
    pub user: Option<String>,
    /// databricks or postgres [default: databricks]
    #[arg(long, value_name = "NAME")]
    pub dialect: Option<String>,
    /// The session's time zone, such as Europe/Oslo [default: UTC]
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<String>,
    #[command(flatten)]
    pub limits: LimitArguments,
}

#[derive(Args)]
pub struct DemoArguments {
    /// Serve the demo over the PostgreSQL protocol, and print a connection string
    #[arg(long, conflicts_with_all = ["sql", "file", "output", "format", "user", "stats", "dialect", "timezone", "parameters", "no_escape_formulas"])]
    pub serve: bool,
    /// Open the workbench on the demo in a browser
    #[arg(long, conflicts_with_all = ["serve", "sql", "file", "output", "format", "stats"])]
    #[arg(conflicts_with_all = ["parameters", "no_escape_formulas", "tls_cert", "status_listen", "max_connections"])]
    pub ui: bool,
    /// With --ui, only print the workbench's URL
    #[arg(long, requires = "ui")]
    pub no_open: bool,
    /// Multiply the demo project's row counts
    #[arg(long, default_value_t = 1.0, value_parser = parse_positive_number)]
    pub scale: f64,
    #[command(flatten)]
    pub query: QueryArguments,
    #[command(flatten)]
    pub server: ServerArguments,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Server")]
pub struct ServerArguments {
    /// Port 0 takes a free one. Any address but loopback needs TLS [default: 127.0.0.1:5432]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// The certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Serve /health and Prometheus /metrics over HTTP here
    #[arg(long, value_name = "HOST:PORT")]
    pub status_listen: Option<String>,
    /// Reject connections beyond this number
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_connections: Option<u32>,
}

#[derive(Args)]
pub struct McpArguments {
    /// Run with the rights of a stored user instead of the administrator's
    #[arg(long = "as", value_name = "USER")]
    pub user: Option<String>,
    /// The session's time zone, such as Europe/Oslo [default: UTC]
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<String>,
    /// Truncate a result after this many rows
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    pub max_rows: u32,
    /// Truncate a response at this size
    #[arg(long, value_name = "KB", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub max_response_kb: u32,
    /// Stop a query that needs more CDF requests than this
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = value_parser!(u64).range(1..))]
    pub max_cdf_requests: u64,
    #[command(flatten)]
    pub limits: LimitArguments,
}

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Make a scope hold exactly the connection in a config.toml or .env file
    Import {
        scope: String,
        file: PathBuf,
        /// Delete the keys of the scope that the file lacks, which is otherwise an error
        #[arg(long)]
        replace: bool,
    },
    /// Store one value, from a prompt, standard input or a file
    Put {
        scope: String,
        key: String,
        /// Read the value from a file
        #[arg(short, long, value_name = "FILE")]
        file: Option<PathBuf>,
        /// Accepted only so that the error message does not echo the value
        #[arg(hide = true, allow_hyphen_values = true)]
        refused: Vec<String>,
    },
    /// List the scopes, or the keys of one. Values are never shown
    List { scope: Option<String> },
    /// Delete a scope, or one of its keys
    Delete { scope: String, key: Option<String> },
}

#[derive(Args)]
pub struct SimArguments {
    /// On 127.0.0.1. 0 takes a free one
    #[arg(long, default_value_t = 0)]
    pub port: u16,
    /// Multiply the project's row counts
    #[arg(long, default_value_t = 1.0, value_parser = parse_positive_number)]
    pub scale: f64,
    /// Generate rows for a data model saved from the API, instead of serving the demo project
    #[arg(long, value_name = "FILE")]
    pub model: Option<PathBuf>,
    /// Serve the benchmark's project instead, at its usual size or as the settings say
    #[arg(long, value_name = "KEY=VALUE,...", num_args = 0..=1, default_missing_value = "")]
    #[arg(conflicts_with_all = ["model", "scale"])]
    pub benchmark: Option<String>,
    /// Write a config.toml for this simulator here
    #[arg(long, value_name = "FILE")]
    pub write_config: Option<PathBuf>,
    /// Delay each response
    #[arg(long, value_name = "MS")]
    pub latency_ms: Option<String>,
    /// Make this fraction of requests fail, from 0 to 1
    #[arg(long, value_name = "SHARE", num_args = 0..=1, default_missing_value = "0.2")]
    pub faults: Option<String>,
    /// Decides which requests fail
    #[arg(long, value_name = "N")]
    pub seed: Option<String>,
    /// Further settings: costs, limits, kinds of fault, and switches for CDF's undocumented behaviour
    #[arg(long, value_name = "KEY=VALUE,...", long_help = format_simulator_settings())]
    pub set: Vec<String>,
}

fn format_simulator_settings() -> String {
    let (keys, switches) = (Options::KEYS.join(", "), Behaviour::NAMES.join(", "));
    format!("Further settings: {keys}\n\nSwitches for CDF's undocumented behaviour: {switches}")
}

/// Prevents SQL that starts with a `--` comment from being parsed as an option. Options contain no newline.
pub fn escape_leading_comment(argument: OsString) -> OsString {
    match argument.to_str() {
        Some(text) if text.starts_with("--") && text.contains('\n') => format!(" {text}").into(),
        _ => argument,
    }
}

fn parse_parameter(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    let name = name.strip_prefix(':').unwrap_or(name);
    let is_identifier = name.starts_with(|first: char| !first.is_numeric())
        && name.chars().all(|character| character.is_alphanumeric() || character == '_');
    is_identifier
        .then(|| (name.to_owned(), value.to_owned()))
        .ok_or("expected a NAME of letters, digits and _, which does not begin with a digit")
}

fn parse_positive_number(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
        .ok_or("expected a number greater than 0")
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|number| Duration::try_from_secs_f64(number).ok())
        .ok_or("expected a non-negative number of seconds")
}
