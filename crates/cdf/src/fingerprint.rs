//! Detects the changes to a view's rows that the change feed does not report: to the view's definition,
//! to its containers, and to the caller's access.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::client::{MAX_IDS_PER_REQUEST, TOKEN_INSPECT, VIEWS_BY_IDS};
use crate::http::{ApiRequest, Endpoint, RetryPolicy, from_json};
use crate::schema::is_system_space;
use crate::{Error, ErrorKind, Reader, Result, View};

const CONTAINERS_BY_IDS: Endpoint =
    Endpoint { path: "projects/{project}/models/containers/byids", ..VIEWS_BY_IDS };

/// The state that a copy of a view depends on, apart from the instances.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ViewFingerprint {
    /// Changes with the view, its containers, and the caller's identity and capabilities.
    pub digest: String,
    /// Whether the view's filter may test a direct relation, which deleting its target can clear.
    pub filter_tests_relations: bool,
    /// The spaces whose instances the caller may read, or `None` for all.
    pub readable_spaces: Option<BTreeSet<String>>,
}

impl ViewFingerprint {
    /// Returns whether the change feed shows the caller that a node in `space` was deleted.
    pub fn is_space_tracked(&self, space: &str) -> bool {
        is_system_space(space) || self.readable_spaces.as_ref().is_none_or(|spaces| spaces.contains(space))
    }
}

/// Why a view has no [`ViewFingerprint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FingerprintError {
    #[error("the view has changed since its data model was loaded")]
    OutdatedView,
    #[error(
        "the view's filter depends on other instances, views or containers, whose changes cannot be tracked"
    )]
    UntrackableFilter,
}

impl Reader {
    /// Fetches the fingerprint of `view`, in one round trip.
    pub async fn fetch_fingerprint(&self, view: &View) -> Result<Result<ViewFingerprint, FingerprintError>> {
        let fetch_json =
            |request| self.spawn_request(ApiRequest { is_counted: false, ..request }, from_json::<Json>);
        let action = "check the view for changes";
        let view_request = ApiRequest::new_post(VIEWS_BY_IDS, action, json!({"items": [view.id]}))
            .with_query([("includeInheritedProperties", "true")]);
        let container_ids: Vec<Json> =
            view.containers.iter().map(|(space, id)| json!({"space": space, "externalId": id})).collect();
        let container_pages = container_ids
            .chunks(MAX_IDS_PER_REQUEST)
            .map(|ids| fetch_json(ApiRequest::new_post(CONTAINERS_BY_IDS, action, json!({"items": ids}))));
        let (token, views, container_pages) = tokio::try_join!(
            fetch_json(ApiRequest::new_get(TOKEN_INSPECT, action)),
            fetch_json(view_request),
            try_join_all(container_pages)
        )?;
        if !token["subject"].is_string() || !token["capabilities"].is_array() {
            return Err(Error::new(
                ErrorKind::Decode,
                "the token inspection lacks the subject or the capabilities",
            ));
        }
        let definition = &views["items"][0];
        if View::deserialize(definition).ok().as_ref() != Some(view) {
            return Ok(Err(FingerprintError::OutdatedView));
        }
        let mut dependencies =
            FilterDependencies { view, definition, is_untrackable: false, tests_relations: false };
        dependencies.visit_filter(&definition["filter"]);
        let readable_spaces = find_readable_spaces(&token, self.config().project());
        if dependencies.is_untrackable || (dependencies.tests_relations && readable_spaces.is_some()) {
            return Ok(Err(FingerprintError::UntrackableFilter));
        }
        let containers = container_pages.iter().filter_map(|page| page["items"].as_array()).flatten();
        let container_times = containers.map(|container| {
            ["space", "externalId", "createdTime", "lastUpdatedTime"].map(|field| container[field].clone())
        });
        let container_times: BTreeSet<String> =
            container_times.map(|times| json!(times).to_string()).collect();
        let state = json!([format_access(&token), to_canonical_json(definition, false), container_times]);
        let digest = ring::digest::digest(&ring::digest::SHA256, state.to_string().as_bytes());
        Ok(Ok(ViewFingerprint {
            digest: BASE64_URL_SAFE_NO_PAD.encode(digest),
            filter_tests_relations: dependencies.tests_relations,
            readable_spaces,
        }))
    }

    /// Returns a value that changes with the caller's identity and capabilities, or `None` on an error.
    pub(crate) async fn fetch_access_state(&self) -> Option<String> {
        let request = ApiRequest::new_get(TOKEN_INSPECT, "check the access for changes")
            .with_retry_policy(RetryPolicy::BestEffort);
        let token = self.spawn_request(ApiRequest { is_counted: false, ..request }, from_json::<Json>).await;
        token.ok().map(|token| format_access(&token))
    }
}

fn format_access(token: &Json) -> String {
    to_canonical_json(&json!([token["subject"], token["capabilities"]]), true)
}

/// Returns `None` if a capability of `token` allows reading the instances of all spaces of `project`.
fn find_readable_spaces(token: &Json, project: &str) -> Option<BTreeSet<String>> {
    let contains = |list: &Json, item: &str| list.as_array().map(|items| items.contains(&json!(item)));
    let mut spaces = BTreeSet::new();
    for capability in token["capabilities"].as_array().into_iter().flatten() {
        let acl = &capability["dataModelInstancesAcl"];
        let is_in_project = contains(&capability["projectScope"]["projects"], project) != Some(false);
        if is_in_project && contains(&acl["actions"], "READ") == Some(true) {
            if acl["scope"].get("all").is_some() {
                return None;
            }
            let space_ids = acl["scope"]["spaceIdScope"]["spaceIds"].as_array().into_iter().flatten();
            spaces.extend(space_ids.filter_map(Json::as_str).map(String::from));
        }
    }
    Some(spaces)
}

/// Sorts object keys and lists of objects, whose order CDF does not keep stable; with `sorts_all`, every list.
fn to_canonical_json(json: &Json, sorts_all: bool) -> String {
    let (mut members, is_unordered): (Vec<String>, bool) = match json {
        Json::Object(fields) => (
            fields
                .iter()
                .map(|(key, value)| format!("{key:?}:{}", to_canonical_json(value, sorts_all)))
                .collect(),
            true,
        ),
        Json::Array(items) => (
            items.iter().map(|item| to_canonical_json(item, sorts_all)).collect(),
            sorts_all || items.iter().all(|item| item["type"] == "container"),
        ),
        scalar => return scalar.to_string(),
    };
    if is_unordered {
        members.sort();
    }
    format!("[{}]", members.join(","))
}

struct FilterDependencies<'a> {
    view: &'a View,
    definition: &'a Json,
    is_untrackable: bool,
    tests_relations: bool,
}

impl FilterDependencies<'_> {
    fn visit_filter(&mut self, filter: &Json) {
        filter.as_array().into_iter().flatten().for_each(|item| self.visit_filter(item));
        for (key, value) in filter.as_object().into_iter().flatten() {
            match (key.as_str(), value.as_array().map(Vec::as_slice)) {
                ("nested", _) => self.is_untrackable = true,
                ("hasData", Some(sources)) => {
                    for source in sources {
                        let name = match source["version"].as_str() {
                            Some(version) => json!(format!(
                                "{}/{version}",
                                source["externalId"].as_str().unwrap_or_default()
                            )),
                            None => source["externalId"].clone(),
                        };
                        self.visit_source(&source["space"], &name);
                    }
                }
                ("property" | "startProperty" | "endProperty", Some([space, source, name])) => {
                    self.visit_source(space, source);
                    let is_named = |(key, property): &(&String, &Json)| match source.as_str() {
                        Some(view) if view.contains('/') => *name == **key,
                        _ => {
                            (&property["container"]["space"], &property["container"]["externalId"])
                                == (space, source)
                                && property["containerPropertyIdentifier"] == *name
                        }
                    };
                    let property =
                        self.definition["properties"].as_object().into_iter().flatten().find(is_named);
                    self.tests_relations |=
                        property.is_none_or(|(_, property)| property["type"]["type"] == "direct");
                }
                _ => self.visit_filter(value),
            }
        }
    }

    /// `name` is a container, or `View/version`. Only the view itself and its containers are tracked.
    fn visit_source(&mut self, space: &Json, name: &Json) {
        let is_view = *space == self.view.id.space && *name == self.view.id.to_path_segment();
        let is_container =
            self.view.containers.iter().any(|container| *space == container.0 && *name == container.1);
        self.is_untrackable |= !is_view && !is_container;
    }
}
