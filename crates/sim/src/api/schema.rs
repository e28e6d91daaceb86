//! Spaces, data models, views, containers, statistics and token inspection.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::capabilities::{ACCESS_CONTROL_LISTS, list_granted_actions};
use super::request_body::RequestObject;
use super::{ApiError, ApiRequest, ApiResponse, ApiResult, Service, cursor};
use crate::Project;
use crate::project::{
    FIRST_CREATED_MS, GLOBAL_SPACES, format_container_key, format_view_key, get_string_field,
};
use crate::store::InstanceKind;

const MAX_IDS: usize = 100;
const MAX_LIMIT: usize = 1000;

const VERSIONED_ID: [&str; 3] = ["space", "externalId", "version"];

pub fn list_spaces(api_request: &ApiRequest) -> ApiResult {
    list_items(api_request, &[], collect_spaces(&api_request.service.project).iter().collect())
}

pub fn list_models(api_request: &ApiRequest) -> ApiResult {
    list_items(api_request, &["space", "allVersions", "inlineViews"], collect_models(api_request))
}

pub fn list_views(api_request: &ApiRequest) -> ApiResult {
    list_items(
        api_request,
        &["space", "allVersions", "includeInheritedProperties"],
        collect_views(api_request)?,
    )
}

pub fn list_containers(api_request: &ApiRequest) -> ApiResult {
    list_items(api_request, &["space", "usedFor"], collect_containers(api_request))
}

pub fn get_spaces_by_ids(api_request: &ApiRequest) -> ApiResult {
    get_items_by_ids(
        api_request,
        &[],
        &["space"],
        collect_spaces(&api_request.service.project).iter().collect(),
    )
}

pub fn get_models_by_ids(api_request: &ApiRequest) -> ApiResult {
    get_items_by_ids(api_request, &["inlineViews"], &VERSIONED_ID, collect_models(api_request))
}

pub fn get_views_by_ids(api_request: &ApiRequest) -> ApiResult {
    get_items_by_ids(api_request, &["includeInheritedProperties"], &VERSIONED_ID, collect_views(api_request)?)
}

pub fn get_containers_by_ids(api_request: &ApiRequest) -> ApiResult {
    get_items_by_ids(api_request, &[], &["space", "externalId"], collect_containers(api_request))
}

fn collect_models<'a>(api_request: &ApiRequest<'a>) -> Vec<&'a Json> {
    api_request.service.project.schema.models.values().map(AsRef::as_ref).collect()
}

fn collect_views<'a>(api_request: &ApiRequest<'a>) -> ApiResult<Vec<&'a Json>> {
    if api_request.query.contains_key("includeInheritedProperties")
        && !parse_bool_parameter(api_request, "includeInheritedProperties")?
    {
        return Err(ApiError::not_simulated("includeInheritedProperties=false"));
    }
    Ok(api_request.service.project.schema.views.values().map(|view| &view.document).collect())
}

fn collect_containers<'a>(api_request: &ApiRequest<'a>) -> Vec<&'a Json> {
    api_request.service.project.schema.containers.values().map(AsRef::as_ref).collect()
}

fn collect_space_names(project: &Project) -> BTreeSet<&str> {
    let schema = &project.schema;
    let keys = schema.models.keys().chain(schema.views.keys()).chain(schema.containers.keys());
    let instance_spaces =
        project.tables.iter().flat_map(|table| table.count_by_space().keys()).map(String::as_str);
    keys.filter_map(|key| key.split('/').next()).chain(instance_spaces).collect()
}

fn collect_spaces(project: &Project) -> Vec<Json> {
    let space = |name| {
        json!({
            "space": name, "createdTime": FIRST_CREATED_MS, "lastUpdatedTime": FIRST_CREATED_MS,
            "isGlobal": GLOBAL_SPACES.contains(&name),
        })
    };
    collect_space_names(project).into_iter().map(space).collect()
}

fn check_parameters(api_request: &ApiRequest, known_parameters: &[&str]) -> ApiResult<()> {
    match api_request.query.keys().find(|name| !known_parameters.contains(&name.as_str())) {
        Some(name) => Err(ApiError::bad_request(format!("Unexpected query parameter - {name}"))),
        None => Ok(()),
    }
}

fn parse_bool_parameter(api_request: &ApiRequest, name: &str) -> ApiResult<bool> {
    let text = api_request.query.get(name).map_or("false".into(), |text| text.to_lowercase());
    text.parse().map_err(|_| ApiError::bad_request(format!("Expected a boolean - {name}")))
}

fn list_items(api_request: &ApiRequest, parameters: &[&str], mut items: Vec<&Json>) -> ApiResult {
    check_parameters(api_request, &[parameters, &["limit", "cursor", "includeGlobal"]].concat())?;
    let limit = api_request.query.get("limit").map_or(Some(10), |limit| limit.parse().ok());
    let limit = limit.filter(|limit| (1..=MAX_LIMIT).contains(limit));
    let limit = limit
        .ok_or_else(|| ApiError::bad_request(format!("Expected an integer from 1 to {MAX_LIMIT} - limit")))?;
    let (global, all_versions, space) = (
        parse_bool_parameter(api_request, "includeGlobal")?,
        parse_bool_parameter(api_request, "allVersions")?,
        api_request.query.get("space"),
    );

    items.retain(|item| {
        (global || item["isGlobal"] != true) && space.is_none_or(|space| item["space"] == **space)
    });
    if !all_versions {
        items.sort_by_key(|item| item["createdTime"].as_i64());
        let newest: BTreeMap<_, _> = items.iter().map(|item| (format_container_key(item), *item)).collect();
        items = newest.into_values().collect();
    }
    let request_key = format!("{parameters:?} {global} {all_versions} {space:?}");
    let start = cursor::decode_cursor(&request_key, api_request.query.get("cursor").map(String::as_str))?
        .unwrap_or(0) as usize;
    let rest = items.get(start..).unwrap_or_default();
    let size = api_request.get_page_size(rest.len().min(limit));
    let mut page = build_items_page(api_request, &rest[..size])?;
    if api_request.has_cursor(size, rest.len(), limit) {
        page["nextCursor"] = cursor::encode_cursor(&request_key, (start + size) as i64).into();
    }
    Ok(ApiResponse::from_json(&page))
}

/// Unknown ids are ignored. An id without a version matches all versions.
fn get_items_by_ids(
    api_request: &ApiRequest,
    parameters: &[&str],
    id_fields: &[&str],
    mut items: Vec<&Json>,
) -> ApiResult {
    check_parameters(api_request, parameters)?;
    let ids = RequestObject::new(api_request.body, "", &["items"])?.get_list("items", 1..=MAX_IDS)?;
    let versioned = ids.iter().any(|id| !id["version"].is_null());
    let compared: Vec<_> = id_fields.iter().filter(|field| versioned || **field != "version").collect();
    let mut requested_ids = BTreeSet::new();
    for id in ids {
        let id = RequestObject::new(id, "items", id_fields)?;
        requested_ids
            .insert(compared.iter().map(|field| id.require_string(field)).collect::<ApiResult<Vec<_>>>()?);
    }
    items.retain(|item| {
        requested_ids
            .contains(&compared.iter().map(|field| get_string_field(item, field)).collect::<Vec<_>>())
    });
    Ok(ApiResponse::from_json(&build_items_page(api_request, &items)?))
}

fn build_items_page(api_request: &ApiRequest, items: &[&Json]) -> ApiResult<Json> {
    let mut items: Vec<Json> = items.iter().copied().cloned().collect();
    if parse_bool_parameter(api_request, "inlineViews")? {
        for view in items.iter_mut().filter_map(|model| model["views"].as_array_mut()).flatten() {
            if let Some(stored) = api_request.service.project.schema.views.get(&format_view_key(view)) {
                *view = stored.document.clone();
            }
        }
    }
    Ok(Json::from_iter([("items", items)]))
}

fn compute_space_statistics(project: &Project) -> Vec<Json> {
    let schema = &project.schema;
    let statistics = |space: &str| {
        let instances = |kind| -> usize {
            let tables = project.tables.iter().filter(|table| table.kind == kind);
            tables.map(|table| table.count_live(space)).sum()
        };
        let is_in_space = |key: &&String| key.split('/').next() == Some(space);
        json!({
            "space": space, "nodes": instances(InstanceKind::Node), "edges": instances(InstanceKind::Edge),
            "softDeletedNodes": 0, "softDeletedEdges": 0,
            "containers": schema.containers.keys().filter(is_in_space).count(),
            "views": schema.views.keys().filter(is_in_space).count(),
            "dataModels": schema.models.keys().filter(is_in_space).count(),
        })
    };
    collect_space_names(project)
        .into_iter()
        .filter(|space| !GLOBAL_SPACES.contains(space))
        .map(statistics)
        .collect()
}

pub fn get_space_statistics(api_request: &ApiRequest) -> ApiResult {
    Ok(ApiResponse::from_json(&json!({"items": compute_space_statistics(&api_request.service.project)})))
}

pub fn get_project_statistics(api_request: &ApiRequest) -> ApiResult {
    let spaces = compute_space_statistics(&api_request.service.project);
    let total = |field: &str| spaces.iter().filter_map(|space| space[field].as_u64()).sum::<u64>();
    let own_containers =
        collect_containers(api_request).into_iter().filter(|container| container["isGlobal"] != true);
    let properties: usize =
        own_containers.filter_map(|container| container["properties"].as_object()).map(|all| all.len()).sum();
    Ok(ApiResponse::from_json(&json!({
        "spaces": {"count": spaces.len(), "limit": 100},
        "containers": {"count": total("containers"), "limit": 1000},
        "views": {"count": total("views"), "limit": 2000},
        "dataModels": {"count": total("dataModels"), "limit": 500},
        "containerProperties": {"count": properties, "limit": 25_000},
        "instances": {
            "nodes": total("nodes"), "edges": total("edges"), "instances": total("nodes") + total("edges"),
            "softDeletedNodes": 0, "softDeletedEdges": 0, "softDeletedInstances": 0,
            "instancesLimit": 5_000_000, "softDeletedInstancesLimit": 10_000_000,
        },
        "concurrentReadLimit": api_request.service.options.instance_concurrency,
        "concurrentWriteLimit": 4,
        "concurrentDeleteLimit": 2,
    })))
}

pub fn inspect_token(api_request: &ApiRequest) -> ApiResult {
    let credentials = &api_request.service.options.credentials;
    let Service { project, options, .. } = api_request.service;
    let mut readable_spaces = collect_space_names(project);
    readable_spaces.retain(|space| !options.unreadable_spaces.contains(*space));
    let capability = |acl: &str| {
        let is_scoped = acl == "dataModelInstancesAcl" && !options.unreadable_spaces.is_empty();
        let scope = if is_scoped {
            json!({"spaceIdScope": {"spaceIds": readable_spaces}})
        } else {
            json!({"all": {}})
        };
        let actions = list_granted_actions(acl, options);
        (!actions.is_empty()).then(|| {
            json!({acl: {"actions": actions, "scope": scope}, "projectScope": {"projects": [credentials.project]}})
        })
    };
    let capabilities: Vec<Json> =
        ACCESS_CONTROL_LISTS.iter().filter_map(|(acl, _)| capability(acl)).collect();
    Ok(ApiResponse::from_json(&json!({
        "subject": credentials.client_id,
        "projects": [{"projectUrlName": credentials.project, "groups": [1]}],
        "capabilities": capabilities,
    })))
}
