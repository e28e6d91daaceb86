//! The `filter` field of a classic list request.

use std::cmp::Ordering;
use std::collections::HashSet;

use serde_json::Value as Json;

use super::comparison::{
    Predicate, compare_values, has_value, ignores_metadata_case, list_metadata_values, parse_id, parse_text,
};
use crate::Resource;
use crate::api::request_body::RequestObject;
use crate::api::{ApiError, ApiResult, Service};

const MAX_SUBTREE_ASSETS: usize = 100_000;
const RESOURCE_TYPES: [&str; 5] = ["asset", "timeSeries", "file", "event", "sequence"];

fn list_filter_keys(resource: Resource) -> Vec<&'static str> {
    let keys = match resource {
        Resource::Assets => "name source root parentIds parentExternalIds assetSubtreeIds labels",
        Resource::Events => "type subtype source startTime endTime assetIds assetSubtreeIds",
        Resource::TimeSeries => "name unit unitExternalId isString isStep assetIds assetSubtreeIds",
        Resource::Files => {
            "name mimeType source directoryPrefix uploaded uploadedTime sourceCreatedTime sourceModifiedTime \
             assetIds assetSubtreeIds labels"
        }
        Resource::Sequences => "name assetIds assetSubtreeIds",
        Resource::Relationships => {
            "sourceExternalIds targetExternalIds sourceTypes targetTypes startTime endTime confidence labels"
        }
        Resource::Labels => "name",
        Resource::DataSets => "writeProtected",
    };
    let common_keys = match resource {
        Resource::Relationships => "createdTime lastUpdatedTime dataSetIds",
        Resource::Labels => "externalIdPrefix dataSetIds",
        Resource::DataSets => "createdTime lastUpdatedTime externalIdPrefix metadata",
        _ => "createdTime lastUpdatedTime externalIdPrefix metadata dataSetIds",
    };
    keys.split_whitespace().chain(common_keys.split(' ')).collect()
}

/// Returns one predicate for each key of `filter`.
pub fn parse_filter<'a>(
    service: &'a Service,
    resource: Resource,
    filter: &'a Json,
) -> ApiResult<Vec<Predicate<'a>>> {
    let keys = list_filter_keys(resource);
    let parser = FilterParser { service, resource, filter: RequestObject::new(filter, "filter", &keys)? };
    let given = keys.into_iter().filter_map(|key| Some((key, parser.filter.get_field(key)?)));
    given.map(|(key, value)| parser.parse_key(key, value)).collect()
}

struct FilterParser<'a> {
    service: &'a Service,
    resource: Resource,
    filter: RequestObject<'a>,
}

impl<'a> FilterParser<'a> {
    fn parse_key(&self, key: &'static str, value: &'a Json) -> ApiResult<Predicate<'a>> {
        let behaviour = &self.service.options.behaviour;
        Ok(match key {
            "root" => {
                let is_root = self.filter.get_bool(key)? == Some(true);
                Box::new(move |item| !is_root || item["parentId"].is_null())
            }
            "isString" | "isStep" | "uploaded" | "writeProtected" => {
                let expected = self.filter.get_bool(key)?;
                Box::new(move |item| item[key].as_bool() == expected)
            }
            "externalIdPrefix" | "directoryPrefix" => {
                let (field, prefix) = (key.trim_end_matches("Prefix"), parse_text(value, key)?);
                Box::new(move |item| item[field].as_str().is_some_and(|text| text.starts_with(prefix)))
            }
            "endTime" if self.resource == Resource::Events && value.get("isNull").is_some() => {
                let is_null = RequestObject::new(value, key, &["isNull"])?.get_bool("isNull")?;
                Box::new(move |item| Some(item[key].is_null()) == is_null)
            }
            _ if key.ends_with("Time") || key == "confidence" => self.parse_range(key, value)?,
            "metadata" => {
                let entries = self.filter.get_entries(key, 0..=256)?;
                let ignores_case = ignores_metadata_case(self.resource, behaviour);
                Box::new(move |item| {
                    entries.iter().all(|(name, expected)| {
                        has_value(&list_metadata_values(item, name, ignores_case), expected, ignores_case)
                    })
                })
            }
            "labels" => parse_label_filter(value)?,
            "dataSetIds" => {
                let ids = self.resolve_references(key, Resource::DataSets)?;
                Box::new(move |item| item["dataSetId"].as_i64().is_some_and(|id| ids.contains(&id)))
            }
            "assetSubtreeIds" => {
                self.match_assets(self.collect_subtree(&self.resolve_references(key, Resource::Assets)?)?)
            }
            "assetIds" | "parentIds" => {
                let max_count = if self.resource == Resource::Events { 5000 } else { 100 };
                let ids = self.filter.get_list(key, 1..=max_count)?.iter().map(|id| parse_id(id, key));
                let ids: HashSet<i64> = ids.collect::<ApiResult<_>>()?;
                match key {
                    "assetIds" => self.match_assets(ids),
                    _ => Box::new(move |item| item["parentId"].as_i64().is_some_and(|id| ids.contains(&id))),
                }
            }
            _ if let Some(field) = key.strip_suffix('s') => {
                let values = self.parse_text_list(key)?;
                Box::new(move |item| item[field].as_str().is_some_and(|text| values.contains(text)))
            }
            _ => {
                let char_count = parse_text(value, key)?.chars().count();
                let has_short_name = matches!(self.resource, Resource::Assets | Resource::Labels);
                if key == "name" && has_short_name && !(1..=140).contains(&char_count) {
                    return Err(self.filter.build_field_error("Size must be between 1 and 140", key));
                }
                Box::new(move |item| has_value(&item[key], value, behaviour.classic_filters_ignore_case))
            }
        })
    }

    fn parse_range(&self, key: &'static str, value: &'a Json) -> ApiResult<Predicate<'a>> {
        let range = RequestObject::new(value, key, &["min", "max"])?;
        let (min, max) = (range.get_field("min"), range.get_field("max"));
        let is_valid = |bound: &Json| if key == "confidence" { bound.is_number() } else { bound.is_u64() };
        if !min.into_iter().chain(max).all(is_valid) {
            return Err(self
                .filter
                .build_field_error("A bound must be a number, and a time at least 0", key));
        }
        let matches_missing = self.service.options.behaviour.classic_ranges_match_missing;
        Ok(Box::new(move |item| match &item[key] {
            Json::Null => matches_missing,
            stored => [(min, Ordering::Less), (max, Ordering::Greater)].iter().all(|(bound, outside)| {
                bound.is_none_or(|bound| compare_values(stored, bound) != Some(*outside))
            }),
        }))
    }

    fn parse_text_list(&self, key: &str) -> ApiResult<HashSet<&'a str>> {
        let max_count = if self.resource == Resource::Relationships { 1000 } else { 100 };
        let values = self.filter.get_list(key, 1..=max_count)?.iter().map(|value| parse_text(value, key));
        let values: HashSet<&str> = values.collect::<ApiResult<_>>()?;
        let assets = self.service.project.classic.get_collection(Resource::Assets);
        let is_invalid = |value: &&str| match key {
            "sourceTypes" | "targetTypes" => !RESOURCE_TYPES.contains(value),
            "parentExternalIds" => {
                self.service.options.behaviour.classic_unknown_ids_refused
                    && assets.find_by_external_id(value).is_none()
            }
            _ => value.is_empty(),
        };
        match values.iter().copied().find(is_invalid) {
            Some(value) => Err(self.filter.build_field_error(&format!("Unknown value '{value}'"), key)),
            None => Ok(values),
        }
    }

    /// Returns the ids of the items of `target` that the list `key` names by `id` or `externalId`.
    fn resolve_references(&self, key: &'static str, target: Resource) -> ApiResult<HashSet<i64>> {
        let collection = self.service.project.classic.get_collection(target);
        let mut ids = HashSet::new();
        for json in self.filter.get_list(key, 1..=100)? {
            let reference = RequestObject::new(json, key, &["id", "externalId"])?;
            let item = match reference.get_field("id") {
                Some(id) => {
                    let id = parse_id(id, key)?;
                    ids.insert(id);
                    collection.find_by_id(id)
                }
                None => {
                    collection.find_by_external_id(parse_text(reference.require_field("externalId")?, key)?)
                }
            };
            if item.is_none() && self.service.options.behaviour.classic_unknown_ids_refused {
                let error = self.filter.build_field_error("Ids not found", key);
                return Err(ApiError { missing: vec![json.clone()], ..error });
            }
            ids.extend(item.map(|item| item.id));
        }
        Ok(ids)
    }

    fn collect_subtree(&self, root_ids: &HashSet<i64>) -> ApiResult<HashSet<i64>> {
        let assets = self.service.project.classic.get_collection(Resource::Assets);
        let is_in_subtree = |id: &i64| {
            let get_parent_id = |id: &i64| assets.find_by_id(*id)?.as_json()["parentId"].as_i64();
            let ancestors = std::iter::successors(Some(*id), get_parent_id);
            ancestors.take(assets.items.len()).any(|id| root_ids.contains(&id))
        };
        let ids: HashSet<i64> = assets.items.values().map(|asset| asset.id).filter(is_in_subtree).collect();
        if ids.len() > MAX_SUBTREE_ASSETS {
            return Err(ApiError::bad_request(format!(
                "The subtree has more than {MAX_SUBTREE_ASSETS} assets"
            )));
        }
        Ok(ids)
    }

    /// Matches the items that are, or belong to, one of the assets `ids`.
    fn match_assets(&self, ids: HashSet<i64>) -> Predicate<'a> {
        let field = if self.resource == Resource::Assets { "id" } else { "assetId" };
        Box::new(move |item| {
            let mut asset_ids = item["assetIds"].as_array().into_iter().flatten().chain([&item[field]]);
            asset_ids.any(|id| id.as_i64().is_some_and(|id| ids.contains(&id)))
        })
    }
}

fn parse_label_filter(json: &Json) -> ApiResult<Predicate<'_>> {
    let filter = RequestObject::new(json, "labels", &["containsAny", "containsAll"])?;
    let requires_all = filter.get_field("containsAll").is_some();
    let mut labels = Vec::new();
    for label in filter.get_list(if requires_all { "containsAll" } else { "containsAny" }, 1..=10)? {
        let external_id =
            RequestObject::new(label, "labels", &["externalId"])?.require_field("externalId")?;
        parse_text(external_id, "labels")?;
        labels.push(external_id);
    }
    Ok(Box::new(move |item| {
        let match_count = labels.iter().filter(|label| has_value(&item["labels"], label, false)).count();
        if requires_all { match_count == labels.len() } else { match_count > 0 }
    }))
}
