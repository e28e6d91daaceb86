//! The `advancedFilter` field of a classic list request.

use std::cmp::Ordering;

use serde_json::Value as Json;

use super::comparison::{
    Predicate, compare_values, has_value, ignores_metadata_case, list_metadata_values, parse_text,
};
use crate::api::request_body::RequestObject;
use crate::api::{ApiError, ApiResult};
use crate::{Behaviour, Resource};

const MAX_DEPTH: usize = 10;
const MAX_CLAUSES: usize = 100;
const MAX_VALUES: usize = 100;
const COMMON_PROPERTIES: [&str; 6] =
    ["id", "externalId", "description", "dataSetId", "createdTime", "lastUpdatedTime"];

/// Returns the properties that `resource` adds to the common ones, or `None` if it has no advanced filter.
pub fn list_own_properties(resource: Resource) -> Option<&'static [&'static str]> {
    match resource {
        Resource::Assets => Some(&["name", "source", "parentId", "rootId", "labels"]),
        Resource::Events => Some(&["type", "subtype", "source", "startTime", "endTime", "assetIds"]),
        Resource::TimeSeries => {
            Some(&["name", "unit", "unitExternalId", "assetId", "isStep", "isString", "securityCategories"])
        }
        Resource::Sequences => Some(&["name", "assetId"]),
        _ => None,
    }
}

pub fn parse_advanced_filter<'a>(
    resource: Resource,
    behaviour: &Behaviour,
    json: &'a Json,
) -> ApiResult<Predicate<'a>> {
    AdvancedFilterParser { resource, behaviour, clause_count: 0 }.parse_clause(json, 1)
}

struct AdvancedFilterParser<'b> {
    resource: Resource,
    behaviour: &'b Behaviour,
    clause_count: usize,
}

impl AdvancedFilterParser<'_> {
    fn parse_clause<'a>(&mut self, json: &'a Json, depth: usize) -> ApiResult<Predicate<'a>> {
        self.clause_count += 1;
        if depth > MAX_DEPTH || self.clause_count > MAX_CLAUSES {
            let message = format!("advancedFilter exceeds {MAX_DEPTH} levels or {MAX_CLAUSES} clauses");
            return Err(ApiError::bad_request(message));
        }
        let operators = [
            "and",
            "or",
            "not",
            "equals",
            "in",
            "range",
            "prefix",
            "exists",
            "containsAny",
            "containsAll",
            "search",
        ];
        let clause =
            RequestObject::new(json, "advancedFilter", &operators)?.reject_unsupported(&["search"])?;
        let Some((operator, operand)) =
            json.as_object().filter(|object| object.len() == 1).and_then(|object| object.iter().next())
        else {
            return Err(ApiError::bad_request("A clause of advancedFilter must have one operator"));
        };
        Ok(match operator.as_str() {
            "and" | "or" => {
                let terms = clause.get_list(operator, 1..=MAX_CLAUSES)?.iter();
                let terms: Vec<_> =
                    terms.map(|term| self.parse_clause(term, depth + 1)).collect::<ApiResult<_>>()?;
                match operator.as_str() {
                    "and" => Box::new(move |item| terms.iter().all(|term| term(item))),
                    _ => Box::new(move |item| terms.iter().any(|term| term(item))),
                }
            }
            "not" => {
                let term = self.parse_clause(operand, depth + 1)?;
                Box::new(move |item| !term(item))
            }
            _ => self.parse_leaf(operator, operand)?,
        })
    }

    fn parse_leaf<'a>(&self, operator: &'a str, json: &'a Json) -> ApiResult<Predicate<'a>> {
        let known_fields: &[&str] = match operator {
            "equals" | "prefix" => &["property", "value"],
            "range" => &["property", "gt", "gte", "lt", "lte"],
            "exists" => &["property"],
            _ => &["property", "values"],
        };
        let leaf = RequestObject::new(json, operator, known_fields)?;
        let own_properties = list_own_properties(self.resource).unwrap_or_default();
        let (name, metadata_key) = match leaf.get_strings("property", 1..=2)?[..] {
            ["metadata", key] if !key.trim().is_empty() && key.chars().count() <= 128 => {
                ("metadata", Some(key))
            }
            [name] if COMMON_PROPERTIES.contains(&name) || own_properties.contains(&name) => (name, None),
            _ => return Err(leaf.build_field_error("Unknown property", "property")),
        };
        let is_list = matches!(name, "labels" | "assetIds" | "securityCategories");
        if operator != "exists" && is_list != operator.starts_with("contains") {
            return Err(leaf.build_field_error("The operator does not apply to the property", "property"));
        }
        let ignores_case = match metadata_key {
            Some(_) => ignores_metadata_case(self.resource, self.behaviour),
            None => self.behaviour.classic_filters_ignore_case,
        };
        let literals: Vec<(&str, &Json)> = match operator {
            "equals" | "prefix" => vec![("value", leaf.require_field("value")?)],
            "range" | "exists" => {
                known_fields[1..].iter().filter_map(|key| Some((*key, leaf.get_field(key)?))).collect()
            }
            _ => leaf.get_list("values", 1..=MAX_VALUES)?.iter().map(|value| ("values", value)).collect(),
        };
        for (key, literal) in &literals {
            match name {
                "isStep" | "isString" if literal.is_boolean() && operator == "equals" => {}
                "id" | "dataSetId" | "parentId" | "rootId" | "assetId" | "assetIds"
                | "securityCategories" | "createdTime" | "lastUpdatedTime" | "startTime" | "endTime" => {
                    literal.as_i64().ok_or_else(|| leaf.build_field_error("Expected an integer", key))?;
                }
                _ => drop(parse_text(literal, name)?),
            }
        }
        if operator == "range" && literals.len() < 1 + usize::from(metadata_key.is_some()) {
            return Err(leaf.build_field_error("A bound is missing", "gte"));
        }
        Ok(Box::new(move |item| match metadata_key {
            Some(key) => {
                let values = list_metadata_values(item, key, ignores_case);
                values
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|value| evaluate_leaf(operator, value, &literals, ignores_case))
            }
            None => evaluate_leaf(operator, &item[name], &literals, ignores_case),
        }))
    }
}

/// `literals` are the operands, each with the name of its field.
fn evaluate_leaf(operator: &str, stored: &Json, literals: &[(&str, &Json)], ignores_case: bool) -> bool {
    let is_match = |(key, literal): &(&str, &Json)| match (operator, *key) {
        ("prefix", _) => stored.as_str().zip(literal.as_str()).is_some_and(|(text, prefix)| {
            text.starts_with(prefix)
                || ignores_case && text.to_lowercase().starts_with(&prefix.to_lowercase())
        }),
        (_, "gt") => compare_values(stored, literal).is_some_and(Ordering::is_gt),
        (_, "gte") => compare_values(stored, literal).is_some_and(Ordering::is_ge),
        (_, "lt") => compare_values(stored, literal).is_some_and(Ordering::is_lt),
        (_, "lte") => compare_values(stored, literal).is_some_and(Ordering::is_le),
        _ => has_value(stored, literal, ignores_case),
    };
    match operator {
        "exists" => !stored.is_null(),
        "range" | "containsAll" => literals.iter().all(is_match),
        _ => literals.iter().any(is_match),
    }
}
