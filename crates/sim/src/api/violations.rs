//! Makes the service break one of the assumptions in `docs/assumptions.md`, to test the probe for it.
//!
//! A client cannot be right under these, so unlike the switches they are not part of `behaviour=opposite`.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::{ApiError, ApiRequest, ApiResponse, ApiResult, Endpoint};

/// Serves `request` with `endpoint`, altering the request or the response as the setting `violate` says.
pub fn serve_with_violation(endpoint: Endpoint, request: &ApiRequest) -> ApiResult {
    let Some(violation) = request.service.options.violation else { return endpoint(request) };
    let operation = request.path.rsplit('/').next().unwrap_or_default();
    let (mut body, mut query) = (request.body.clone(), request.query.clone());
    let mut rejection = None;
    visit_objects(&mut body, &mut |object| {
        if alter_request_object(violation, operation, object).is_none() {
            rejection = Some(ApiError::bad_request(format!("The simulator violates {violation}")));
        }
    });
    let lists_newest = operation == "datamodels" && !query.contains_key("allVersions");
    match (violation, operation) {
        ("unreadable_spaces", "query") if !request.service.options.unreadable_spaces.is_empty() => {
            return Err(ApiError::new(403, "Some spaces may not be read"));
        }
        ("newest_version", _) if lists_newest => drop(query.insert("allVersions".into(), "true".into())),
        _ => {}
    }
    let serve = |body: &Json| endpoint(&ApiRequest { body, query: &query, ..*request });
    let mut response = match rejection.map_or_else(|| serve(&body), Err) {
        Err(_) if violation == "unknown_property" && operation == "query" => {
            body["select"]
                .as_object_mut()
                .into_iter()
                .flat_map(|sets| sets.values_mut())
                .for_each(|set| *set = json!({}));
            serve(&body)?
        }
        result => result?,
    };
    if response.is_protobuf {
        if violation == "datapoint_identity" && response.counts.datapoints + response.counts.buckets == 0 {
            response.body.clear();
        }
        return Ok(response);
    }
    let mut json: Json = serde_json::from_slice(&response.body).unwrap_or_default();
    let is_sorted =
        body["with"].as_object().is_some_and(|sets| sets.values().any(|set| set["sort"].is_array()));
    match (violation, operation) {
        ("short_page_is_last", "query") if is_sorted => json["nextCursor"] = json!({}),
        ("missing_cursor_is_end", "query") if body["cursors"].is_object() => json["nextCursor"] = json!({}),
        ("page_size_change", "query") => {
            for (name, cursor) in json["nextCursor"].as_object_mut().into_iter().flatten() {
                *cursor =
                    json!(cursor.as_str().map(|cursor| format!("{cursor} {}", body["with"][name]["limit"])));
            }
        }
        ("newest_version", _) if lists_newest => {
            let mut items = json["items"].as_array().cloned().unwrap_or_default();
            let mut names = BTreeSet::new();
            items.sort_by_key(|item| item["createdTime"].as_i64());
            items.retain(|item| names.insert(format!("{}{}", item["space"], item["externalId"])));
            json["items"] = items.into();
        }
        ("sequence_projection", "list")
            if let Some(rows) = json.get_mut("rows").and_then(Json::as_array_mut) =>
        {
            rows.retain(|row| row["values"] != json!([null]));
        }
        ("time_series_capability", "inspect") => {
            if let Some(capabilities) = json["capabilities"].as_array_mut() {
                capabilities.retain(|capability| capability["timeSeriesAcl"].is_null());
            }
        }
        _ => return Ok(response),
    }
    Ok(ApiResponse { counts: response.counts, ..ApiResponse::from_json(&json) })
}

/// Alters one object of a request body. Returns `None` to reject the request.
fn alter_request_object(violation: &str, operation: &str, object: &mut Json) -> Option<()> {
    let nothing = json!({"not": {"matchAll": {}}});
    match (violation, operation) {
        ("aggregate_not_exists", "aggregate") if object["not"]["exists"].is_object() => *object = nothing,
        ("sync_reports_writes", "sync") if object["filter"].is_object() => object["filter"] = nothing,
        ("datapoint_aggregates", "list") if object["aggregates"].is_array() => {
            object["end"] = json!(object["start"].as_i64()?.saturating_add(1));
        }
        ("filter_semantics", "query") if object["equals"]["property"][2].is_string() => {
            *object =
                json!({"or": [object, {"not": {"exists": {"property": object["equals"]["property"]}}}]});
        }
        ("prefix_superset", "query") if object["prefix"]["property"][2].is_string() => {
            *object = json!({"and": [object, {"not": {"equals": object["prefix"]}}]});
        }
        ("text_sort_order", "query") if object["direction"] == "ascending" => {
            object["direction"] = json!("descending")
        }
        ("short_page_is_last", "query") if object["sort"].is_array() => object["limit"] = json!(1),
        ("id_filter_partition", "query") if object["not"]["and"][1]["prefix"].is_object() => {
            *object = nothing
        }
        ("filter_limits", "query") if object["or"][50].is_object() => return None,
        ("page_size_change", "query") if object["cursors"].is_object() => {
            for (name, cursor) in object["cursors"].as_object()?.clone() {
                let suffix = format!(" {}", object["with"][&name]["limit"]);
                object["cursors"][&name] = json!(cursor.as_str()?.strip_suffix(&suffix)?);
            }
        }
        ("classic_partitions", "list") if object["partition"].is_string() => {
            object["partition"] = json!("1/10")
        }
        ("classic_filter_superset", "list") if object["metadata"].is_object() => {
            object["metadata"] = json!({"no": "match"})
        }
        ("classic_time_sort", "list") if object["order"] == "desc" => object["order"] = json!("asc"),
        ("datapoint_limits", "latest") if object["before"].as_i64().is_some_and(i64::is_negative) => {
            return None;
        }
        _ => {}
    }
    Some(())
}

/// Visits every object in `json`, children first, so that a replacement is not visited again.
fn visit_objects(json: &mut Json, visit: &mut impl FnMut(&mut Json)) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(|item| visit_objects(item, visit)),
        Json::Object(members) => {
            members.values_mut().for_each(|member| visit_objects(member, visit));
            visit(json);
        }
        _ => {}
    }
}
