//! The simulator's options and their `key=value` syntax.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use crate::settings::{
    build_invalid_value_error, build_unknown_setting_error, parse_count, parse_duration, parse_fraction,
    parse_settings, parse_spaces, parse_switch, parse_value,
};
use crate::{Behaviour, Error, Result};

/// The values of the setting `violate`.
const VIOLATIONS: &[&str] = &[
    "aggregate_not_exists",
    "sync_reports_writes",
    "datapoint_aggregates",
    "filter_semantics",
    "prefix_superset",
    "text_sort_order",
    "short_page_is_last",
    "id_filter_partition",
    "missing_cursor_is_end",
    "unreadable_spaces",
    "filter_limits",
    "page_size_change",
    "datapoint_identity",
    "datapoint_limits",
    "unknown_property",
    "newest_version",
    "time_series_capability",
    "classic_partitions",
    "classic_filter_superset",
    "classic_time_sort",
    "sequence_projection",
    "raw_cursor_partition",
    "raw_time_bounds",
    "raw_key_lookup",
];

/// The behaviour of the simulated service.
#[derive(Clone, Debug)]
pub struct Options {
    /// 0 picks a free port.
    pub port: u16,
    pub credentials: Credentials,
    pub costs: Costs,
    pub faults: Faults,
    /// Seeds the choice of faults.
    pub seed: u64,
    pub behaviour: Behaviour,
    /// The assumption that the service breaks, by its name in `docs/assumptions.md`.
    pub violation: Option<&'static str>,
    /// Concurrency limits by request kind. A request above the limit gets HTTP 429.
    pub instance_concurrency: usize,
    pub aggregate_concurrency: usize,
    pub datapoint_concurrency: usize,
    pub token_lifetime: Duration,
    /// Polls that a device code stays pending before its user signs in.
    pub pending_polls: usize,
    /// The user declines to sign in, in the browser and with a device code.
    pub decline_sign_in: bool,
    /// Compress responses for clients that accept gzip.
    pub gzip: bool,
    /// The maximum number of instances, schema items or datapoints of one series on a page.
    pub page_cap: Option<usize>,
    /// An instance read with a higher `limit` is a 408.
    pub time_out_above: Option<usize>,
    /// How many of the newest instances of each batch are not yet visible to `/aggregate`.
    pub aggregate_lag: usize,
    /// How long writes take to reach `/aggregate`, and datapoints to reach their aggregates.
    pub index_lag: Duration,
    /// How far the clock of writes, cursors and the `Date` header is ahead of the system's.
    pub clock_offset_ms: i64,
    /// Spaces whose instances and time series no client can read.
    pub unreadable_spaces: BTreeSet<String>,
    /// Spaces that [`Credentials::RESTRICTED_CLIENT_ID`] cannot read.
    pub restricted_spaces: BTreeSet<String>,
    /// Capabilities that every client lacks, such as `eventsAcl` or `rawAcl:LIST`.
    pub missing_capabilities: BTreeSet<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            port: 0,
            credentials: Credentials::default(),
            costs: Costs::default(),
            faults: Faults::default(),
            seed: 0,
            behaviour: Behaviour::default(),
            violation: None,
            instance_concurrency: 8,
            aggregate_concurrency: 8,
            datapoint_concurrency: 10,
            token_lifetime: Duration::from_secs(3599),
            pending_polls: 1,
            decline_sign_in: false,
            gzip: false,
            page_cap: None,
            time_out_above: None,
            aggregate_lag: 0,
            index_lag: Duration::ZERO,
            clock_offset_ms: 0,
            unreadable_spaces: BTreeSet::new(),
            restricted_spaces: BTreeSet::new(),
            missing_capabilities: BTreeSet::new(),
        }
    }
}

/// The project and the credentials that the simulator accepts. None of them is a real secret.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub project: String,
    pub cluster: String,
    pub tenant_id: String,
    pub client_id: String,
    pub client_secret: String,
    /// A bearer token that never expires.
    pub token: String,
}

impl Credentials {
    /// A second client, with the same secret, that cannot read [`Options::restricted_spaces`].
    pub const RESTRICTED_CLIENT_ID: &str = "simulated-restricted-client";
    /// A bearer token of the restricted client that never expires.
    pub const RESTRICTED_TOKEN: &str = "simulated-restricted-token";
}

impl Default for Credentials {
    fn default() -> Self {
        Self {
            project: "demo".into(),
            cluster: "simulator".into(),
            tenant_id: "simulated-tenant".into(),
            client_id: "simulated-client".into(),
            client_secret: "simulated-secret".into(),
            token: "simulated-token".into(),
        }
    }
}

/// Simulated latency, measured from the request's arrival so that it includes the simulator's CPU time.
#[derive(Clone, Debug, Default)]
pub struct Costs {
    pub request: Duration,
    /// For each instance or group.
    pub row: Duration,
    /// For each selected property of each instance.
    pub value: Duration,
    /// For each raw point or bucket.
    pub datapoint: Duration,
}

impl Costs {
    /// The costs that the benchmark assumes, with the given latency for each request.
    pub fn for_benchmark(request: Duration) -> Self {
        Self {
            request,
            row: Duration::from_micros(20),
            value: Duration::from_micros(2),
            datapoint: Duration::from_nanos(500),
        }
    }
}

/// Settings for random fault injection.
#[derive(Clone, Debug)]
pub struct Faults {
    /// The fraction of requests that get a fault, from 0 to 1.
    pub rate: f64,
    pub kinds: Vec<Fault>,
    /// The `Retry-After` of an injected 429, in seconds.
    pub retry_after: u64,
    /// How long a stalled response hangs before its connection is closed.
    pub stall: Duration,
}

impl Default for Faults {
    fn default() -> Self {
        Self { rate: 0.0, kinds: Fault::ALL.to_vec(), retry_after: 1, stall: Duration::from_secs(5) }
    }
}

/// A fault that the simulator can inject into a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An error with this status.
    Status(u16),
    /// A 500, 502, 503 or 504.
    ServerError,
    /// The connection closes without a response.
    Drop,
    /// The connection closes halfway through the body.
    Cut,
    /// Half the body arrives, and then nothing.
    Stall,
    /// The token expires early.
    ExpiredToken,
    /// Half a page, with a cursor.
    ShortPage,
    /// An empty page, with a cursor.
    EmptyPage,
}

impl Fault {
    /// The faults that are injected by default.
    pub const ALL: [Fault; 9] = [
        Fault::Status(429),
        Fault::Status(408),
        Fault::ServerError,
        Fault::Drop,
        Fault::Cut,
        Fault::Stall,
        Fault::ExpiredToken,
        Fault::ShortPage,
        Fault::EmptyPage,
    ];
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let status = text.parse().ok().filter(|status| (400..600).contains(status));
        Ok(match (text, status) {
            (_, Some(status)) => Fault::Status(status),
            ("5xx", _) => Fault::ServerError,
            ("drop", _) => Fault::Drop,
            ("cut", _) => Fault::Cut,
            ("stall", _) => Fault::Stall,
            ("expired", _) => Fault::ExpiredToken,
            ("short", _) => Fault::ShortPage,
            ("empty", _) => Fault::EmptyPage,
            _ => {
                return Err(build_invalid_value_error(
                    "a fault",
                    text,
                    "a status, 5xx, drop, cut, stall, expired, short or empty",
                ));
            }
        })
    }
}

impl Options {
    /// The keys that [`Options::set_option`] accepts, besides [`Behaviour::NAMES`].
    pub const KEYS: &[&str] = &[
        "port",
        "project",
        "seed",
        "latency_ms",
        "row_us",
        "value_us",
        "datapoint_us",
        "faults",
        "fault_kinds",
        "retry_after_s",
        "stall_ms",
        "instance_concurrency",
        "aggregate_concurrency",
        "datapoint_concurrency",
        "token_lifetime_s",
        "pending_polls",
        "decline_sign_in",
        "gzip",
        "page_cap",
        "time_out_above",
        "aggregate_lag",
        "index_lag_s",
        "clock_offset_s",
        "unreadable_spaces",
        "restricted_spaces",
        "missing_capabilities",
        "behaviour",
        "violate",
    ];

    /// Returns the simulated service's current time, in epoch milliseconds.
    pub fn get_clock_ms(&self) -> i64 {
        crate::now_ms() + self.clock_offset_ms
    }

    /// Applies `key=value` settings, separated by commas or white space. A key alone turns a switch on.
    pub fn apply_settings(&mut self, text: &str) -> Result<()> {
        parse_settings(text).try_for_each(|(key, value)| self.set_option(&key, value))
    }

    /// Sets the option or behaviour switch `key` from its string `value`.
    pub fn set_option(&mut self, key: &str, value: &str) -> Result<()> {
        let optional = || parse_count(key, value).map(|count| (count > 0).then_some(count));
        match key {
            "port" => self.port = parse_value(key, value, "a port number")?,
            "project" => self.credentials.project = value.into(),
            "seed" => self.seed = parse_value(key, value, "a whole number")?,
            "latency_ms" => self.costs.request = parse_duration(key, value, 1e-3)?,
            "row_us" => self.costs.row = parse_duration(key, value, 1e-6)?,
            "value_us" => self.costs.value = parse_duration(key, value, 1e-6)?,
            "datapoint_us" => self.costs.datapoint = parse_duration(key, value, 1e-6)?,
            "faults" => self.faults.rate = parse_fraction(key, value)?,
            "fault_kinds" => self.faults.kinds = value.split('+').map(str::parse).collect::<Result<_>>()?,
            "retry_after_s" => self.faults.retry_after = parse_value(key, value, "a whole number")?,
            "stall_ms" => self.faults.stall = parse_duration(key, value, 1e-3)?,
            "instance_concurrency" => self.instance_concurrency = parse_count(key, value)?,
            "aggregate_concurrency" => self.aggregate_concurrency = parse_count(key, value)?,
            "datapoint_concurrency" => self.datapoint_concurrency = parse_count(key, value)?,
            "token_lifetime_s" => self.token_lifetime = parse_duration(key, value, 1.0)?,
            "pending_polls" => self.pending_polls = parse_count(key, value)?,
            "decline_sign_in" => self.decline_sign_in = parse_switch(key, value)?,
            "gzip" => self.gzip = parse_switch(key, value)?,
            "page_cap" => self.page_cap = optional()?,
            "time_out_above" => self.time_out_above = optional()?,
            "aggregate_lag" => self.aggregate_lag = parse_count(key, value)?,
            "index_lag_s" => self.index_lag = parse_duration(key, value, 1.0)?,
            "clock_offset_s" => {
                self.clock_offset_ms = i64::from(parse_value::<i32>(key, value, "an integer")?) * 1000
            }
            "unreadable_spaces" => self.unreadable_spaces = parse_spaces(value),
            "restricted_spaces" => self.restricted_spaces = parse_spaces(value),
            "missing_capabilities" => self.missing_capabilities = parse_spaces(value),
            "violate" => {
                self.violation = VIOLATIONS.iter().copied().find(|name| *name == value);
                if self.violation.is_none() && value != "none" {
                    return Err(build_invalid_value_error(
                        key,
                        value,
                        &format!("none or one of {}", VIOLATIONS.join(", ")),
                    ));
                }
            }
            "behaviour" => {
                self.behaviour = match value {
                    "default" => Behaviour::default(),
                    "opposite" => Behaviour::with_opposite_defaults(),
                    _ => return Err(build_invalid_value_error(key, value, "default or opposite")),
                }
            }
            _ if Behaviour::NAMES.contains(&key) => self.behaviour.set_switch(key, value)?,
            _ => return Err(build_unknown_setting_error(key, &[Self::KEYS, Behaviour::NAMES].concat())),
        }
        Ok(())
    }
}

impl FromStr for Options {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut options = Self::default();
        options.apply_settings(text)?;
        Ok(options)
    }
}
