//! Probes of the classic resources.

use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::sample::{ProjectSample, post_json};
use super::verdict::Finding;
use crate::classic::sequence::SEQUENCE_ROWS;
use crate::{
    ClassicCondition, ClassicRead, ClassicResource, ClassicSort, ClassicType, ErrorKind,
    MAX_CLASSIC_PAGE_ROWS, MAX_CLASSIC_PARTITIONS, Result,
};

const MAX_SAMPLED_SEQUENCES: usize = 5;

/// The first page of a list.
struct ItemPage {
    items: Vec<Json>,
    is_last: bool,
}

/// The items that the probes of lists use.
pub(super) struct ClassicSample {
    resource: ClassicResource,
    page: ItemPage,
}

async fn fetch_page(sample: &ProjectSample, read: ClassicRead) -> Result<ItemPage> {
    let mut body = read.plan_requests().bodies.pop().unwrap_or_default();
    body["limit"] = json!(MAX_CLASSIC_PAGE_ROWS);
    let response = post_json(&sample.reader, read.resource.get_definition().list, body).await?;
    Ok(ItemPage {
        items: response["items"].as_array().cloned().unwrap_or_default(),
        is_last: response["nextCursor"].is_null(),
    })
}

/// Samples the first resource that has several items and that the login may read.
pub(super) async fn load_classic_sample(sample: &ProjectSample) -> Result<Option<ClassicSample>> {
    for resource in [ClassicResource::Events, ClassicResource::Assets, ClassicResource::TimeSeries] {
        match fetch_page(sample, ClassicRead::new(resource, Vec::new())).await {
            Ok(page) if page.items.len() > 1 => return Ok(Some(ClassicSample { resource, page })),
            Err(error) if error.kind() != ErrorKind::Forbidden => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}

fn report_missing_sample() -> Result<Finding> {
    Ok(Finding::new_untested("no classic items were sampled"))
}

impl ClassicSample {
    /// Builds a read of the items that were created in the same millisecond as `item`.
    fn build_narrow_read(&self, item: &Json) -> ClassicRead {
        let range = self.resource.find_field("createdTime").zip(item["createdTime"].as_f64());
        let conditions = Vec::from_iter(range.map(|(field, time)| ClassicCondition::Range {
            field,
            min: time,
            max: time,
        }));
        ClassicRead { conditions, ..ClassicRead::new(self.resource, Vec::new()) }
    }
}

fn list_sorted_ids<'a>(items: impl IntoIterator<Item = &'a Json>) -> Vec<Option<i64>> {
    items.into_iter().map(|item| item["id"].as_i64()).sorted().collect()
}

pub(super) async fn probe_partitions(
    sample: &ProjectSample,
    classic: Option<&ClassicSample>,
) -> Result<Finding> {
    let Some(classic) = classic else { return report_missing_sample() };
    let read = match classic.page.is_last {
        true => ClassicRead::new(classic.resource, Vec::new()),
        false => classic.build_narrow_read(&classic.page.items[0]),
    };
    let partitions = (0..MAX_CLASSIC_PARTITIONS).map(|index| Some((index, MAX_CLASSIC_PARTITIONS)));
    let reads =
        [None].into_iter().chain(partitions).map(|partition| ClassicRead { partition, ..read.clone() });
    let pages = try_join_all(reads.map(|read| fetch_page(sample, read))).await?;
    if !pages.iter().all(|page| page.is_last) {
        return Ok(Finding::new_untested("the sampled items do not fit one page"));
    }
    let expected = list_sorted_ids(&pages[0].items);
    let actual = list_sorted_ids(pages[1..].iter().flat_map(|page| &page.items));
    Ok(Finding::new(actual == expected, format!("{} rows, of {} expected", actual.len(), expected.len())))
}

pub(super) async fn probe_filter_superset(
    sample: &ProjectSample,
    classic: Option<&ClassicSample>,
) -> Result<Finding> {
    let Some(classic) = classic else { return report_missing_sample() };
    let get_metadata = |item: &Json| item["metadata"].as_object().cloned().unwrap_or_default();
    let Some(item) = classic.page.items.iter().max_by_key(|item| get_metadata(item).len()) else {
        return report_missing_sample();
    };
    // One value is sent in `filter` where that has a key for it, and two are sent in `advancedFilter`.
    for other_value in [None, Some(json!("cdfsql"))] {
        let list_values = |value: &Json| [value.clone()].into_iter().chain(other_value.clone()).collect_vec();
        let mut read = classic.build_narrow_read(item);
        for (field, definition) in classic.resource.get_fields().iter().enumerate() {
            match &item[definition.name] {
                Json::String(prefix) if definition.is_unique() => {
                    read.conditions.push(ClassicCondition::Prefix { field, prefix: prefix.clone() })
                }
                value @ Json::String(_) if definition.value_type == ClassicType::Text => {
                    read.conditions.push(ClassicCondition::In { field, values: list_values(value) });
                }
                _ => {}
            }
        }
        let entries = get_metadata(item).into_iter().take(10);
        read.conditions.extend(
            entries.map(|(key, value)| ClassicCondition::MetadataIn { key, values: list_values(&value) }),
        );
        let page = fetch_page(sample, read).await?;
        if !page.items.iter().any(|other| other["id"] == item["id"]) {
            return Ok(match page.is_last {
                true => Finding::new(false, "a filter on an item's own values did not match it"),
                false => Finding::new_untested("the matching items do not fit one page"),
            });
        }
    }
    Ok(Finding::new(true, "both kinds of filter matched an item by its own values"))
}

pub(super) async fn probe_time_sort(
    sample: &ProjectSample,
    classic: Option<&ClassicSample>,
) -> Result<Finding> {
    let Some(ClassicSample { resource, page }) = classic else { return report_missing_sample() };
    let name = if *resource == ClassicResource::Events { "startTime" } else { "createdTime" };
    let sort = resource.find_field(name).map(|field| ClassicSort {
        field,
        is_descending: true,
        has_nulls_first: false,
    });
    let sorted = fetch_page(sample, ClassicRead { sort, ..ClassicRead::new(*resource, Vec::new()) }).await?;
    let list_times = |items: &[Json]| items.iter().map(|item| item[name].as_i64()).collect_vec();
    let (times, sampled_times) = (list_times(&sorted.items), list_times(&page.items));
    if sampled_times.iter().all_equal() || times.is_empty() {
        return Ok(Finding::new_untested("the sampled items have the same time"));
    }
    let is_ordered = times.iter().rev().is_sorted() && times.first() >= sampled_times.iter().max();
    Ok(Finding::new(is_ordered, format!("the order of {} items was compared", times.len())))
}

pub(super) async fn probe_sequence_projection(sample: &ProjectSample) -> Result<Finding> {
    for sequence in sample.reader.client.list_sequences(MAX_SAMPLED_SEQUENCES).await? {
        let page = post_json(&sample.reader, SEQUENCE_ROWS, json!({"id": sequence.id, "limit": 500})).await?;
        let null_value = page["rows"].as_array().into_iter().flatten().find_map(|row| {
            Some((row["rowNumber"].as_i64()?, row["values"].as_array()?.iter().position(Json::is_null)?))
        });
        if let Some((start, index)) = null_value {
            let body = json!({"id": sequence.id, "start": start, "limit": 1, "columns": [page["columns"][index]["externalId"]]});
            let response = post_json(&sample.reader, SEQUENCE_ROWS, body).await?;
            return Ok(Finding::new(
                response["rows"][0]["rowNumber"] == start,
                "a row was read by a column that it has no value in",
            ));
        }
    }
    Ok(Finding::new_untested("no sampled sequence has a missing value"))
}
