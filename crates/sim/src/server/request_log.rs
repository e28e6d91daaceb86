//! The request log, the counters and the number of requests in flight.

use std::collections::VecDeque;
use std::str::FromStr;

use bytes::Bytes;
use serde::Serialize;
use serde_json::Value as Json;

use crate::api::ResponseCounts;
use crate::settings::build_invalid_value_error;
use crate::{Error, Options};

const MAX_LOG_BYTES: usize = 32 << 20;
const CLASSIC_CONCURRENCY: usize = 10;
const RAW_CONCURRENCY: usize = 48;
const CLASSIC_RESOURCES: [&str; 8] =
    ["assets", "events", "timeseries", "files", "sequences", "relationships", "labels", "datasets"];

/// A class of endpoints, for counters, concurrency limits and scripted faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RequestKind {
    /// `/query`, `/list` and `/byids`.
    Instances,
    /// The change feed.
    Sync,
    Aggregate,
    Datapoints,
    Latest,
    /// The classic resources, and the rows of sequences.
    Classic,
    /// The rows and cursors of RAW tables.
    Raw,
    /// Spaces, data models, views, containers, RAW's databases and tables, units, statistics and token inspection.
    Schema,
    /// The identity provider.
    Token,
}

impl FromStr for RequestKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let kinds = [
            Self::Instances,
            Self::Sync,
            Self::Aggregate,
            Self::Datapoints,
            Self::Latest,
            Self::Classic,
            Self::Raw,
            Self::Schema,
            Self::Token,
        ];
        let kind = kinds.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(text));
        kind.ok_or_else(|| {
            build_invalid_value_error(
                "kind",
                text,
                "instances, sync, aggregate, datapoints, latest, classic, raw, schema or token",
            )
        })
    }
}

impl RequestKind {
    pub(super) fn from_path(path: &str) -> Self {
        // The segments after `/api/v1/projects/{project}`.
        let segments: Vec<&str> = path.split('/').skip(5).collect();
        match segments[..] {
            _ if !path.starts_with("/api/") => Self::Token,
            ["raw", "dbs", _, "tables", _, _, ..] => Self::Raw,
            _ if path.ends_with("/instances/aggregate") => Self::Aggregate,
            _ if path.ends_with("/instances/sync") => Self::Sync,
            _ if path.contains("/models/instances/") => Self::Instances,
            ["timeseries", "data", "list"] => Self::Datapoints,
            ["timeseries", "data", "latest"] => Self::Latest,
            [resource, ..] if CLASSIC_RESOURCES.contains(&resource) => Self::Classic,
            _ => Self::Schema,
        }
    }

    /// Returns the index into `RequestLog::in_flight` and the concurrency limit for this kind.
    fn get_concurrency_limit(self, options: &Options) -> Option<(usize, usize)> {
        match self {
            Self::Sync if options.behaviour.sync_has_own_concurrency_limit => {
                Some((3, options.instance_concurrency))
            }
            Self::Instances | Self::Sync => Some((0, options.instance_concurrency)),
            Self::Aggregate => Some((1, options.aggregate_concurrency)),
            Self::Datapoints | Self::Latest => Some((2, options.datapoint_concurrency)),
            Self::Classic => Some((4, CLASSIC_CONCURRENCY)),
            Self::Raw => Some((5, RAW_CONCURRENCY)),
            Self::Schema | Self::Token => None,
        }
    }
}

/// Requests are counted as they arrive, failed ones too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counters {
    pub instance_requests: u64,
    pub sync_requests: u64,
    pub aggregate_requests: u64,
    pub datapoint_requests: u64,
    pub latest_requests: u64,
    pub classic_requests: u64,
    pub raw_requests: u64,
    pub schema_requests: u64,
    pub token_requests: u64,
    /// Instances, RAW rows and classic resources served, and their selected properties.
    pub rows: u64,
    pub values: u64,
    /// The part of `rows` that is RAW rows and classic resources.
    pub item_rows: u64,
    /// Instances and tombstones from `/sync`, which `rows` does not include.
    pub sync_items: u64,
    pub groups: u64,
    /// Raw points, the latest ones included.
    pub datapoints: u64,
    pub buckets: u64,
    /// Response bytes, before compression.
    pub bytes: u64,
    /// Requests past a concurrency limit. An injected 429 counts under `faults`.
    pub throttled: u64,
    pub faults: u64,
    /// Invalid requests, which got HTTP 400. An injected 400 counts under `faults`.
    pub rejected: u64,
    pub connections: u64,
    /// The maximum number of concurrent requests.
    pub peak_instance_requests: u64,
    pub peak_aggregate_requests: u64,
    pub peak_datapoint_requests: u64,
}

impl Counters {
    /// Requests for data, which leaves out tokens, schemas, statistics and `/sync`.
    pub fn count_data_requests(&self) -> u64 {
        self.instance_requests
            + self.aggregate_requests
            + self.datapoint_requests
            + self.latest_requests
            + self.classic_requests
            + self.raw_requests
    }
}

/// A request that the simulator received.
#[derive(Clone, Debug, Serialize)]
pub struct LoggedRequest {
    pub kind: RequestKind,
    pub method: String,
    /// For an endpoint of the project, the part after `/api/v1/projects/{project}`.
    pub path: String,
    pub query: String,
    /// An object of all headers but `authorization`.
    pub headers: Json,
    /// Null if there is none. A form is an object, without its secrets.
    pub body: Json,
}

#[derive(Default)]
pub(super) struct RequestLog {
    pub counters: Counters,
    /// Bodies are kept as text, which is many times smaller.
    log: VecDeque<(LoggedRequest, Bytes)>,
    log_bytes: usize,
    in_flight: [usize; 6],
}

fn estimate_entry_bytes(body: &Bytes) -> usize {
    body.len() + 2000
}

impl RequestLog {
    pub fn record_request(&mut self, request: LoggedRequest, body: Bytes) {
        let counters = &mut self.counters;
        *match request.kind {
            RequestKind::Instances => &mut counters.instance_requests,
            RequestKind::Sync => &mut counters.sync_requests,
            RequestKind::Aggregate => &mut counters.aggregate_requests,
            RequestKind::Datapoints => &mut counters.datapoint_requests,
            RequestKind::Latest => &mut counters.latest_requests,
            RequestKind::Classic => &mut counters.classic_requests,
            RequestKind::Raw => &mut counters.raw_requests,
            RequestKind::Schema => &mut counters.schema_requests,
            RequestKind::Token => &mut counters.token_requests,
        } += 1;
        self.log_bytes += estimate_entry_bytes(&body);
        self.log.push_back((request, body));
        while self.log_bytes > MAX_LOG_BYTES
            && let Some((_, oldest)) = self.log.pop_front()
        {
            self.log_bytes -= estimate_entry_bytes(&oldest);
        }
    }

    /// Takes a permit for `kind`. Returns `false` if its concurrency limit is reached.
    pub fn try_acquire_permit(&mut self, kind: RequestKind, options: &Options) -> bool {
        let Some((limiter_index, limit)) = kind.get_concurrency_limit(options) else { return true };
        let counters = &mut self.counters;
        if self.in_flight[limiter_index] >= limit {
            counters.throttled += 1;
            return false;
        }
        self.in_flight[limiter_index] += 1;
        let peak = match limiter_index {
            0 => &mut counters.peak_instance_requests,
            1 => &mut counters.peak_aggregate_requests,
            2 => &mut counters.peak_datapoint_requests,
            _ => return true,
        };
        *peak = (*peak).max(self.in_flight[limiter_index] as u64);
        true
    }

    pub fn release_permit(&mut self, kind: RequestKind, options: &Options) {
        if let Some((limiter_index, _)) = kind.get_concurrency_limit(options) {
            self.in_flight[limiter_index] -= 1;
        }
    }

    pub fn record_response(&mut self, counts: ResponseCounts, bytes: usize) {
        let counters = &mut self.counters;
        counters.rows += counts.rows;
        counters.item_rows += counts.item_rows;
        counters.sync_items += counts.sync_items;
        counters.values += counts.values;
        counters.groups += counts.groups;
        counters.datapoints += counts.datapoints;
        counters.buckets += counts.buckets;
        counters.bytes += bytes as u64;
    }

    pub fn list_requests(&self) -> Vec<LoggedRequest> {
        let parsed = |(request, body): &(LoggedRequest, Bytes)| LoggedRequest {
            body: serde_json::from_slice(body).unwrap_or_default(),
            ..request.clone()
        };
        self.log.iter().map(parsed).collect()
    }

    pub fn clear_history(&mut self) {
        *self = Self { in_flight: self.in_flight, ..Self::default() };
    }
}
