//! `/search`. A term matches the words that begin with it, in any letter case.

use std::cmp::Reverse;

use super::aggregate::{count_indexed_tables, select_indexed_rows};
use super::filter_evaluation::Row;
use super::instances::{Page, build_items_response};
use super::property_reference::PropertyReference;
use super::render::Source;
use super::request_body::{self, RequestObject};
use super::{ApiError, ApiRequest, ApiResult};

const MAX_LIMIT: usize = 1000;

pub fn search_instances(api_request: &ApiRequest) -> ApiResult {
    let unsupported = ["sort", "targetUnits"];
    let known_fields =
        ["view", "query", "instanceType", "properties", "filter", "operator", "limit", "includeTyping"];
    let request = RequestObject::new(api_request.body, "", &[&known_fields[..], &unsupported].concat())?
        .reject_unsupported(&unsupported)?;
    let project = &api_request.service.project;
    let view = request_body::resolve_view(&project.schema, request.require_field("view")?)?;
    let terms = split_words(request.get_string("query")?.unwrap_or_default());
    let requires_all_terms = request.get_choice("operator", &["OR", "AND"])? == "AND";
    let limit = request.get_integer("limit", 1..=MAX_LIMIT)?.unwrap_or(MAX_LIMIT);
    let names = request.get_strings("properties", 0..=usize::MAX)?;
    for name in &names {
        if !PropertyReference::from_view_property(name, view)?.is_text() {
            return Err(ApiError::bad_request(format!(
                "Cannot search the property '{name}': it is not text"
            )));
        }
    }
    let properties: Vec<PropertyReference> = (view.properties.iter())
        .filter(|property| names.is_empty() || names.contains(&property.name.as_str()))
        .filter_map(|property| PropertyReference::from_view_property(&property.name, view).ok())
        .filter(PropertyReference::is_text)
        .collect();

    // More matching terms rank first, then more whole words, then the shorter text.
    let compute_score = |row: Row| {
        let columns = properties.iter().filter_map(|property| property.get_column(row.get_table(project)));
        let texts = columns.flat_map(|column| column.get_value(row.row_index()).as_items());
        let words: Vec<String> = texts.flat_map(|text| split_words(text.as_text())).collect();
        let match_count =
            terms.iter().filter(|term| words.iter().any(|word| word.starts_with(*term))).count();
        let exact_count = terms.iter().filter(|term| words.contains(term)).count();
        (match_count == terms.len() || !requires_all_terms && match_count > 0).then_some((
            Reverse(match_count),
            Reverse(exact_count),
            words.len(),
        ))
    };
    let (kind, table_count) = (request.get_instance_kind()?, count_indexed_tables(api_request.service));
    let rows = select_indexed_rows(api_request, view, kind, request.get_field("filter"), table_count)?;
    let mut matches: Vec<_> = rows.into_iter().filter_map(|row| Some((compute_score(row)?, row))).collect();
    matches.sort_by_key(|(score, _)| *score);
    let page = Page { rows: matches.into_iter().take(limit).map(|(_, row)| row).collect(), cursor: None };
    let sources = [Source { view, properties: view.properties.iter().collect() }];
    build_items_response(api_request, &request, &page, &sources)
}

fn split_words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}
