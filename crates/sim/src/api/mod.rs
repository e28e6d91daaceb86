//! The endpoints of one project, as functions from a request to a response, independent of the transport.

mod aggregate;
mod bucket_alignment;
mod buckets;
mod capabilities;
mod classic;
mod cursor;
mod datapoints;
mod filter;
mod filter_evaluation;
mod instances;
mod point_json;
mod point_protobuf;
mod point_response;
mod property_reference;
mod raw;
mod render;
mod request_body;
mod schema;
mod search;
mod series_query;
mod sort;
mod sync;
mod units;
mod violations;

use std::collections::HashMap;
use std::sync::OnceLock;

use serde_json::{Value as Json, json};

pub use capabilities::require_capability;
pub use schema::inspect_token;
pub use violations::serve_with_violation;

use crate::store::write_json;
use crate::{Credentials, Fault, Options, Project};

/// A project and its options. A change to either creates a new `Service`, so its caches are never stale.
pub struct Service {
    pub project: Project,
    pub options: Options,
    selection_cache: filter_evaluation::SelectionCache,
    restricted: OnceLock<Box<Service>>,
}

pub struct ApiRequest<'a> {
    pub service: &'a Service,
    /// The percent-encoded path after `/api/v1/projects/{project}`.
    pub path: &'a str,
    pub query: &'a HashMap<String, String>,
    pub body: &'a Json,
    pub accepts_protobuf: bool,
    pub fault: Option<Fault>,
}

#[derive(Default)]
pub struct ApiResponse {
    pub body: Vec<u8>,
    pub is_protobuf: bool,
    pub counts: ResponseCounts,
}

/// The size of a response, for simulated latency and counters.
#[derive(Clone, Copy, Default)]
pub struct ResponseCounts {
    pub rows: u64,
    pub item_rows: u64,
    pub sync_items: u64,
    pub values: u64,
    pub groups: u64,
    pub datapoints: u64,
    pub buckets: u64,
}

/// An error response in CDF's format.
#[derive(Debug)]
pub struct ApiError {
    pub status: u16,
    pub message: String,
    pub missing: Vec<Json>,
}

pub type ApiResult<T = ApiResponse> = Result<T, ApiError>;

pub type Endpoint = fn(&ApiRequest) -> ApiResult;

/// The endpoint for a path under `/api/v1/projects/{project}`.
pub fn route_request(method: &str, path: &str) -> ApiResult<Endpoint> {
    Ok(match (method, path) {
        ("GET", "/models/spaces") => schema::list_spaces,
        ("GET", "/models/datamodels") => schema::list_models,
        ("GET", "/models/views") => schema::list_views,
        ("GET", "/models/containers") => schema::list_containers,
        ("GET", "/models/statistics") => schema::get_project_statistics,
        ("GET", "/models/statistics/spaces") => schema::get_space_statistics,
        ("POST", "/models/spaces/byids") => schema::get_spaces_by_ids,
        ("POST", "/models/datamodels/byids") => schema::get_models_by_ids,
        ("POST", "/models/views/byids") => schema::get_views_by_ids,
        ("POST", "/models/containers/byids") => schema::get_containers_by_ids,
        ("POST", "/models/instances/query") => instances::query_instances,
        ("POST", "/models/instances/list") => instances::list_instances,
        ("POST", "/models/instances/byids") => instances::get_instances_by_ids,
        ("POST", "/models/instances/aggregate") => aggregate::aggregate_instances,
        ("POST", "/timeseries/data/list") => datapoints::list_datapoints,
        ("POST", "/timeseries/data/latest") => datapoints::get_latest_datapoints,
        ("POST", "/models/instances/sync") => sync::sync_instances,
        ("POST", "/models/instances/search") => search::search_instances,
        ("GET", "/units") => units::list_units,
        ("GET", _) if let Some(endpoint) = raw::route_request(path) => endpoint,
        _ if let Some(endpoint) = classic::route_request(method, path) => endpoint,
        _ => return Err(ApiError::new(404, format!("No endpoint {method} {path}"))),
    })
}

impl Service {
    pub fn new(project: Project, options: Options) -> Self {
        Self {
            project,
            options,
            selection_cache: filter_evaluation::SelectionCache::default(),
            restricted: OnceLock::new(),
        }
    }

    /// Returns the service as the restricted client sees it.
    pub fn get_restricted(&self) -> &Self {
        self.restricted.get_or_init(|| {
            let mut options = self.options.clone();
            options.unreadable_spaces.extend(self.options.restricted_spaces.iter().cloned());
            options.credentials.client_id = Credentials::RESTRICTED_CLIENT_ID.into();
            Box::new(Self::new(self.project.clone(), options))
        })
    }
}

impl ApiRequest<'_> {
    /// Returns how many of `available_count` items fit on this page, after `page_cap` and injected faults.
    fn get_page_size(&self, available_count: usize) -> usize {
        let size = available_count.min(self.service.options.page_cap.unwrap_or(usize::MAX));
        match self.fault {
            Some(Fault::ShortPage) => size / 2,
            Some(Fault::EmptyPage) => 0,
            _ => size,
        }
    }

    /// Returns whether a page of `size` items has a cursor, given that `available_count` items remained.
    fn has_cursor(&self, size: usize, available_count: usize, limit: usize) -> bool {
        size < available_count || (size == limit && self.service.options.behaviour.full_last_page_has_cursor)
    }
}

impl ApiResponse {
    pub fn from_json(json: &Json) -> Self {
        let mut response = Self::default();
        write_json(json, &mut response.body);
        response
    }
}

impl ApiError {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), missing: Vec::new() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, message)
    }

    pub fn timed_out() -> Self {
        Self::new(408, "Graph query timed out. Reduce load or contention, or optimise your query.")
    }

    /// HTTP 501 for a CDF feature that the simulator lacks, to distinguish it from an invalid request.
    fn not_simulated(feature: &str) -> Self {
        Self::new(501, format!("The simulator does not implement {feature}"))
    }

    pub fn to_json(&self) -> Json {
        let mut error = json!({"code": self.status, "message": self.message});
        if !self.missing.is_empty() {
            error["missing"] = self.missing.clone().into();
        }
        json!({"error": error})
    }
}

/// Ends an object or array whose members were each written with a trailing comma.
#[inline(always)]
fn close_bracket(out: &mut Vec<u8>, bracket: u8) {
    match out.last_mut() {
        Some(last) if *last == b',' => *last = bracket,
        _ => out.push(bracket),
    }
}

/// Writes `"name":value,`.
fn write_member(name: &str, value: &(impl serde::Serialize + ?Sized), out: &mut Vec<u8>) {
    write_name(name, out);
    write_json(value, out);
    out.push(b',');
}

fn write_name(name: &str, out: &mut Vec<u8>) {
    write_json(name, out);
    out.push(b':');
}
