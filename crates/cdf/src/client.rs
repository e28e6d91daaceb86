//! A connection to one project: its schema, its limits, and the capabilities of the credentials.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use itertools::Itertools;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use crate::feed_state::ChangeFeed;
use crate::http::{
    ApiRequest, CursorPage, Endpoint, EndpointClass, JSON_MEDIA_TYPE, Paginator, RetryPolicy, from_json,
};
use crate::tasks::Task;
use crate::transport::Transport;
use crate::{
    Config, DataModel, Error, ErrorKind, Filter, InstanceKind, InstanceSource, ReadMetrics, Result,
    UnitCatalog, View, ViewId,
};

pub(crate) const DATA_MODELS: Endpoint = Endpoint {
    path: "projects/{project}/models/datamodels",
    class: EndpointClass::Schema,
    required_capabilities: "dataModelsAcl:READ on the data models' spaces and on cdf_cdm",
    accept: JSON_MEDIA_TYPE,
};
pub(crate) const VIEWS_BY_IDS: Endpoint =
    Endpoint { path: "projects/{project}/models/views/byids", ..DATA_MODELS };
const SPACES: Endpoint = Endpoint { path: "projects/{project}/models/spaces", ..DATA_MODELS };
const STATISTICS: Endpoint = Endpoint { path: "projects/{project}/models/statistics", ..DATA_MODELS };
pub(crate) const TOKEN_INSPECT: Endpoint = Endpoint {
    path: "token/inspect",
    required_capabilities: "to belong to a group in the project",
    ..DATA_MODELS
};

const CACHE_TIME_TO_LIVE: Duration = Duration::from_secs(10 * 60);
const MAX_CACHE_ENTRIES: u64 = 1000;
pub(crate) const MAX_IDS_PER_REQUEST: usize = 100;
/// More splits than this gain little, and each buffers pages in memory.
const MAX_INSTANCE_CONCURRENCY: usize = 16;
/// The one global space known to contain instances, in case the credentials may not list it.
pub(crate) const UNITS_SPACE: &str = "cdf_cdm_units";
/// The capability that only datapoint reads need. Projects that use only data modeling lack it.
pub const TIME_SERIES_CAPABILITY: &str = "timeSeriesAcl:READ";
const REQUIRED_CAPABILITIES: [&str; 3] =
    ["dataModelsAcl:READ", "dataModelInstancesAcl:READ", TIME_SERIES_CAPABILITY];

/// A client for one CDF project. Clones share connections, the token and the metadata cache.
#[derive(Clone)]
pub struct Client {
    pub(crate) transport: Arc<Transport>,
    pub(crate) cache: Arc<ProjectCache>,
    pub(crate) change_feed: Arc<ChangeFeed>,
    max_staleness: Duration,
}

pub(crate) struct ProjectCache {
    statistics: Cache<(), Statistics>,
    global_spaces: Cache<(), Arc<[String]>>,
    capabilities: Cache<(), Arc<[Json]>>,
    pub has_global_instances: Cache<InstanceSource, bool>,
    pub accepts_id_ranges: Cache<(), bool>,
    pub folds_key_case: Cache<(), bool>,
    /// Row counts, keyed by the body of the request that computes them.
    pub row_counts: Cache<String, u64>,
    /// The splits of recent parallel scans, keyed by their view and filter.
    pub split_hints: Cache<String, Arc<[Filter]>>,
    pub raw_projection_keeps_rows: Cache<(), ()>,
    pub units: Cache<(), Arc<UnitCatalog>>,
}

impl Default for ProjectCache {
    fn default() -> Self {
        Self {
            statistics: build_cache(),
            global_spaces: build_cache(),
            capabilities: build_cache(),
            has_global_instances: build_cache(),
            accepts_id_ranges: build_cache(),
            folds_key_case: build_cache(),
            row_counts: build_cache(),
            split_hints: build_cache(),
            raw_projection_keeps_rows: build_cache(),
            units: build_cache(),
        }
    }
}

fn build_cache<K: Eq + Hash + Send + Sync + 'static, V: Clone + Send + Sync + 'static>() -> Cache<K, V> {
    Cache::builder()
        .max_capacity(MAX_CACHE_ENTRIES)
        .eviction_policy(EvictionPolicy::lru())
        .time_to_live(CACHE_TIME_TO_LIVE)
        .build()
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Statistics {
    concurrent_read_limit: Option<usize>,
    instances: InstanceCounts,
}

impl Statistics {
    /// Whether the project may hold more than `row_count` instances of this kind.
    pub fn may_exceed(&self, kind: InstanceKind, row_count: u64) -> bool {
        let count = if kind == InstanceKind::Node { self.instances.nodes } else { self.instances.edges };
        count.is_none_or(|count| count > row_count)
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
struct InstanceCounts {
    nodes: Option<u64>,
    edges: Option<u64>,
}

/// What the access token is authorized to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenInspection {
    /// The authenticated subject.
    pub subject: String,
    /// The projects that the token can access.
    pub projects: Vec<String>,
    /// Required read capabilities that the token lacks, such as `timeSeriesAcl:READ`.
    pub missing_capabilities: Vec<String>,
    /// Whether it may read the instances of every space.
    pub can_read_all_spaces: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListResponse<T> {
    pub items: Vec<T>,
    next_cursor: Option<String>,
}

impl<T> CursorPage for ListResponse<T> {
    fn next_cursor(&self) -> Option<&str> {
        self.next_cursor.as_deref().filter(|cursor| !cursor.is_empty())
    }

    fn row_count(&self) -> usize {
        self.items.len()
    }
}

impl Client {
    /// Creates a client without sending a request.
    pub fn new(config: Config) -> Result<Client> {
        Ok(Client {
            transport: Arc::new(Transport::new(config)),
            cache: Arc::default(),
            change_feed: Arc::default(),
            max_staleness: Duration::ZERO,
        })
    }

    /// Returns a clone whose readers accept data that was current up to `max_staleness` before their
    /// statement began.
    pub fn with_max_staleness(&self, max_staleness: Duration) -> Self {
        Self { max_staleness, ..self.clone() }
    }

    /// How old the data of this client's readers may be. The default is zero.
    pub fn max_staleness(&self) -> Duration {
        self.max_staleness
    }

    /// The connection settings.
    pub fn config(&self) -> &Config {
        &self.transport.config
    }

    /// Lists every version of every data model, including global ones.
    pub async fn list_data_models(&self) -> Result<Vec<DataModel>> {
        let models = self.list_all(|| {
            ApiRequest::new_get(DATA_MODELS, "list the data models")
                .with_query([("allVersions", "true"), ("includeGlobal", "true")])
        });
        // Prefetch what scans need, in the same round trip. A scan retries whatever fails here.
        let prefetch = async {
            let _ = tokio::join!(self.load_statistics(), self.load_global_spaces());
            Ok(())
        };
        Ok(tokio::try_join!(models, prefetch)?.0)
    }

    /// Retrieves views in the order of `ids`, omitting those that do not exist.
    pub async fn retrieve_views(&self, ids: &[ViewId]) -> Result<Vec<Arc<View>>> {
        let mut views = self.fetch_views(ids).await?;
        let target_ids = views.iter().flat_map(|view| view.list_unresolved_targets()).cloned().collect_vec();
        let targets = self.fetch_views(&target_ids).await?;
        for view in views.iter_mut().filter(|view| view.list_unresolved_targets().next().is_some()) {
            Arc::make_mut(view).resolve_reverse_relations(&targets);
        }
        Ok(views)
    }

    async fn fetch_views(&self, ids: &[ViewId]) -> Result<Vec<Arc<View>>> {
        let distinct: Vec<&ViewId> = ids.iter().unique().collect();
        let responses = try_join_all(distinct.chunks(MAX_IDS_PER_REQUEST).map(|ids| {
            let request =
                ApiRequest::new_post(VIEWS_BY_IDS, "load the views' definitions", json!({"items": ids}));
            self.fetch_metadata::<ListResponse<Arc<View>>>(
                request.with_query([("includeInheritedProperties", "true")]),
            )
        }))
        .await?;
        let views: HashMap<_, _> =
            responses.iter().flat_map(|response| &response.items).map(|view| (&view.id, view)).collect();
        Ok(ids.iter().filter_map(|id| views.get(id).copied().cloned()).collect())
    }

    /// Authenticates and inspects the token. Fails if the token cannot access the project.
    pub async fn inspect_token(&self) -> Result<TokenInspection> {
        let token: Json = self.fetch_metadata(ApiRequest::new_get(TOKEN_INSPECT, "log in")).await?;
        let items = |list: &Json| list.as_array().cloned().unwrap_or_default();
        let project = self.config().project();
        let projects: Vec<String> = items(&token["projects"])
            .iter()
            .filter_map(|p| Some(p["projectUrlName"].as_str()?.to_owned()))
            .collect();
        if !projects.iter().any(|name| name == project) {
            let hint = match projects.as_slice() {
                [] => "check cdf_cluster, and that the login belongs to a group in the project".to_owned(),
                names => format!("on this cluster it can reach: {}", names.join(", ")),
            };
            let message = format!("the login works, but cannot reach the project '{project}'");
            return Err(Error::new(ErrorKind::Authentication, message).with_hint(hint));
        }
        let grants = |capability: &Json, required: &str| grants_capability(capability, required, project);
        let capabilities = items(&token["capabilities"]);
        let missing = REQUIRED_CAPABILITIES
            .iter()
            .filter(|name| !capabilities.iter().any(|capability| grants(capability, name)));
        let grants_all_spaces = |capability: &Json| {
            grants(capability, "dataModelInstancesAcl:READ")
                && capability["dataModelInstancesAcl"]["scope"]["all"].is_object()
        };
        Ok(TokenInspection {
            can_read_all_spaces: capabilities.iter().any(grants_all_spaces),
            subject: token["subject"].as_str().unwrap_or_default().to_owned(),
            projects,
            missing_capabilities: missing.map(|name| name.to_string()).collect(),
        })
    }

    /// Returns whether the token has `required`, such as `rawAcl:LIST`, in any scope. The result is cached.
    pub async fn has_capability(&self, required: &str) -> Result<bool> {
        let capabilities = match self.cache.capabilities.get(&()) {
            Some(capabilities) => capabilities,
            None => {
                let token: Json = self.fetch_metadata(ApiRequest::new_get(TOKEN_INSPECT, "log in")).await?;
                let capabilities: Arc<[Json]> =
                    token["capabilities"].as_array().cloned().unwrap_or_default().into();
                self.cache.capabilities.insert((), Arc::clone(&capabilities));
                capabilities
            }
        };
        Ok(capabilities
            .iter()
            .any(|capability| grants_capability(capability, required, self.config().project())))
    }

    /// Returns empty statistics on error, because they are used only to size work.
    pub(crate) async fn load_statistics(&self) -> Statistics {
        if let Some(statistics) = self.cache.statistics.get(&()) {
            return statistics;
        }
        let request = ApiRequest::new_get(STATISTICS, "read the project's statistics");
        let statistics: Statistics =
            self.fetch_metadata(request.with_retry_policy(RetryPolicy::BestEffort)).await.unwrap_or_default();
        if let Some(limit) = statistics.concurrent_read_limit {
            let limiter = self.transport.limiters.get_limiter(EndpointClass::Instances);
            limiter.set_max_concurrency(limit.min(MAX_INSTANCE_CONCURRENCY));
        }
        self.cache.statistics.insert((), statistics);
        statistics
    }

    pub(crate) async fn load_global_spaces(&self) -> Result<Arc<[String]>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Space {
            space: String,
            is_global: Option<bool>,
        }

        if let Some(spaces) = self.cache.global_spaces.get(&()) {
            return Ok(spaces);
        }
        let build_request =
            || ApiRequest::new_get(SPACES, "list the spaces").with_query([("includeGlobal", "true")]);
        let listed: Vec<Space> = match self.list_all(build_request).await {
            Err(error) if error.kind() == ErrorKind::Forbidden => Vec::new(),
            listed => listed?,
        };
        let global =
            listed.into_iter().filter(|space| space.is_global == Some(true)).map(|space| space.space);
        let spaces: Arc<[String]> = global.chain([UNITS_SPACE.to_owned()]).sorted().dedup().collect();
        self.cache.global_spaces.insert((), Arc::clone(&spaces));
        Ok(spaces)
    }

    pub(crate) async fn list_all<T: DeserializeOwned + Send + 'static>(
        &self,
        build_request: impl Fn() -> ApiRequest + Sync,
    ) -> Result<Vec<T>> {
        let fetch_page = |cursor: Option<&str>| {
            let request = build_request()
                .with_query([("limit", "1000")])
                .with_query(cursor.map(|cursor| ("cursor", cursor)));
            self.fetch_metadata::<ListResponse<T>>(request)
        };
        let (mut items, mut paginator) = (Vec::new(), Paginator::default());
        while let Some(page) = paginator.fetch_next_page(fetch_page).await? {
            items.extend(page.items);
        }
        Ok(items)
    }

    /// Sends a request that counts towards no statement's metrics.
    pub(crate) fn fetch_metadata<T: DeserializeOwned + Send + 'static>(
        &self,
        request: ApiRequest,
    ) -> Task<T> {
        self.transport.spawn_request(request, ReadMetrics::default(), from_json::<T>)
    }
}

/// Returns whether `capability`, an item of a token inspection, grants `required` in `project`.
fn grants_capability(capability: &Json, required: &str, project: &str) -> bool {
    let (name, action) = required.split_once(':').unwrap_or_default();
    capability[name]["actions"].as_array().is_some_and(|actions| actions.contains(&json!(action)))
        && capability["projectScope"]["projects"]
            .as_array()
            .is_none_or(|projects| projects.contains(&json!(project)))
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(self.config()).finish()
    }
}
