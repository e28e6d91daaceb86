//! Reads every item that a classic read selects.
//!
//! A result that fits one page costs one request. A longer one is read again in partitions, without the items of
//! that page. A filter that CDF rejects is dropped, since the caller checks all conditions anyway.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use async_stream::try_stream;
use futures::StreamExt;
use futures::stream::BoxStream;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::condition::ClassicCondition;
use super::decode::ClassicDecoder;
use super::read::{
    ClassicPlan, ClassicRead, ConditionPlacement, MAX_CLASSIC_PAGE_ROWS, MAX_CLASSIC_PARTITIONS,
    format_partition,
};
use super::resource::ClassicResource;
use crate::http::{ApiRequest, RetryPolicy, from_json};
use crate::item_pages::{ItemRead, PageRequestBuilder};
use crate::{ClassicId, Reader, Result};

/// A `limit_hint` above this is treated as a full scan.
const MAX_LIMIT_HINT: usize = 5 * MAX_CLASSIC_PAGE_ROWS;

impl Reader {
    /// Reads each item that satisfies the conditions of `read` once, and possibly other items.
    pub fn read_classic(&self, read: ClassicRead) -> BoxStream<'static, Result<RecordBatch>> {
        let reader = self.clone();
        try_stream! {
            let mut read = read;
            read.limit_hint = read.limit_hint.filter(|row_count| *row_count <= MAX_LIMIT_HINT || read.sort.is_some());
            let mut emitted = EmittedKeys::new(&read);
            'attempts: loop {
                let plan = reader.choose_plan(&mut read).await;
                let can_partition = plan.bodies.len() == 1 && !plan.is_lookup() && read.resource.has_partitions()
                    && read.sort.is_none() && read.partition.is_none();
                // Batches of values can overlap, and a write can move an item within a sorted list.
                let may_repeat = can_partition || plan.batched_condition.is_some() || read.sort.is_some();
                let sequential_row_count = read.limit_hint.unwrap_or(0).max(MAX_CLASSIC_PAGE_ROWS);
                let limit_hint = read.limit_hint.or(can_partition.then_some(sequential_row_count));
                let mut pages = reader.read_pages(&read, &plan, plan.bodies.clone(), limit_hint);
                let mut row_count = 0;
                while let Some(page) = pages.next().await {
                    let can_restart = emitted.is_complete && page.as_ref().is_err_and(crate::Error::is_rejection);
                    if can_restart && drop_rejected_conditions(&mut read, &plan) {
                        continue 'attempts;
                    }
                    let page = page?;
                    row_count += page.num_rows();
                    yield emitted.remove_duplicates(page, may_repeat)?;
                    if can_partition && row_count >= sequential_row_count {
                        let bodies = (0..MAX_CLASSIC_PARTITIONS).map(|index| {
                            let mut body = plan.bodies[0].clone();
                            body["partition"] = format_partition((index, MAX_CLASSIC_PARTITIONS));
                            body
                        });
                        pages = reader.read_pages(&read, &plan, bodies.collect(), None);
                        while let Some(page) = pages.next().await {
                            yield emitted.remove_duplicates(page?, false)?;
                        }
                        break;
                    }
                }
                break;
            }
        }
        .boxed()
    }

    /// Returns the approximate number of items that CDF would return for `read`, if that is cheap to know.
    pub async fn estimate_classic_count(&self, read: &ClassicRead) -> Option<u64> {
        let plan = ClassicRead { sort: None, partition: None, ..read.clone() }.plan_requests();
        if plan.is_lookup() || plan.bodies.is_empty() {
            return Some(
                plan.bodies
                    .iter()
                    .filter_map(|body| body["items"].as_array())
                    .map(|ids| ids.len() as u64)
                    .sum(),
            );
        }
        let has_count = !matches!(read.resource, ClassicResource::Relationships | ClassicResource::Labels);
        let body = plan.bodies.into_iter().exactly_one().ok().filter(|_| has_count)?;
        let cache_key = format!("{} {body}", read.resource.get_name());
        if let Some(count) = self.client.cache.row_counts.get(&cache_key) {
            return Some(count);
        }
        let action = format!("count the {}", read.resource.get_name());
        let request = ApiRequest::new_post(read.resource.get_definition().aggregate, action, body);
        let response =
            self.spawn_request(request.with_retry_policy(RetryPolicy::BestEffort), from_json::<Json>);
        let count = response.await.ok()?["items"][0]["count"].as_u64()?;
        self.client.cache.row_counts.insert(cache_key, count);
        Some(count)
    }

    /// Plans `read`, after removing a long list of values if a read without it takes fewer requests.
    async fn choose_plan(&self, read: &mut ClassicRead) -> ClassicPlan {
        loop {
            let plan = read.plan_requests();
            let Some(index) = plan.batched_condition.filter(|_| plan.bodies.len() > MAX_CLASSIC_PARTITIONS)
            else {
                return plan;
            };
            let mut wider = read.clone();
            wider.conditions.remove(index);
            match self.estimate_classic_count(&wider).await {
                Some(count) if count < (plan.bodies.len() * MAX_CLASSIC_PAGE_ROWS) as u64 => *read = wider,
                _ => return plan,
            }
        }
    }

    fn read_pages(
        &self,
        read: &ClassicRead,
        plan: &ClassicPlan,
        bodies: Vec<Json>,
        limit_hint: Option<usize>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (resource, is_lookup) = (read.resource, plan.is_lookup());
        let endpoint =
            if is_lookup { resource.get_definition().by_ids } else { resource.get_definition().list };
        let to_partition = |body: Json| -> PageRequestBuilder {
            Arc::new(move |cursor: Option<&str>, limit: usize| {
                let mut body = body.clone();
                if !is_lookup {
                    body["limit"] = json!(limit);
                    cursor.into_iter().for_each(|cursor| body["cursor"] = json!(cursor));
                }
                ApiRequest::new_post(endpoint, format!("read the {}", resource.get_name()), body)
            })
        };
        let fields =
            list_decoded_fields(read).into_iter().map(|index| resource.get_fields()[index]).collect();
        self.read_items(ItemRead {
            partitions: bodies.into_iter().map(to_partition).collect(),
            decoder: Arc::new(ClassicDecoder { fields }),
            max_page_rows: MAX_CLASSIC_PAGE_ROWS,
            limit_hint,
        })
    }
}

/// Returns the key field, then the other fields of `read`.
fn list_decoded_fields(read: &ClassicRead) -> Vec<usize> {
    [read.resource.get_key_field()].into_iter().chain(read.fields.iter().copied()).unique().collect()
}

/// Removes the conditions that CDF most likely rejected, or else all. Returns `false` if none was sent.
fn drop_rejected_conditions(read: &mut ClassicRead, plan: &ClassicPlan) -> bool {
    let sent = read.conditions.iter().zip(&plan.placements);
    let sent = sent.filter(|(_, placement)| **placement != ConditionPlacement::Unsent).collect_vec();
    // CDF may reject a filter that names an unknown data set or parent.
    let names_items = |condition: &ClassicCondition| {
        matches!(condition, ClassicCondition::In { field, .. }
            if matches!(read.resource.get_fields()[*field].name, "dataSetId" | "parentExternalId"))
    };
    let retained = sent.iter().filter(|(condition, placement)| {
        **placement == ConditionPlacement::Filter && !names_items(condition)
    });
    let retained = retained.map(|(condition, _)| (*condition).clone()).collect_vec();
    let sent_count = sent.len();
    read.conditions = if retained.len() < sent_count { retained } else { Vec::new() };
    sent_count > 0
}

/// The keys of the items that a read has returned and may receive again.
struct EmittedKeys {
    keys: HashSet<ClassicId>,
    /// Whether `keys` has every item that was returned.
    is_complete: bool,
    /// The indexes of the read's fields among the decoded ones.
    output_columns: Vec<usize>,
}

impl EmittedKeys {
    fn new(read: &ClassicRead) -> Self {
        let decoded = list_decoded_fields(read);
        let output_columns =
            read.fields.iter().filter_map(|field| decoded.iter().position(|other| other == field));
        Self { keys: HashSet::new(), is_complete: true, output_columns: output_columns.collect() }
    }

    /// Returns the read's fields of the items in `page` that are new, and records them if they `may_repeat`.
    fn remove_duplicates(&mut self, page: RecordBatch, may_repeat: bool) -> Result<RecordBatch> {
        self.is_complete &= may_repeat;
        let mut is_new =
            |key: Option<ClassicId>| {
                Some(key.is_none_or(|key| {
                    if may_repeat { self.keys.insert(key) } else { !self.keys.contains(&key) }
                }))
            };
        let mask: BooleanArray = match page.column(0).as_primitive_opt::<Int64Type>() {
            Some(ids) => ids.iter().map(|id| is_new(id.map(ClassicId::Internal))).collect(),
            None => {
                let ids = page.column(0).as_string::<i32>().iter();
                ids.map(|id| is_new(id.map(|id| ClassicId::External(id.to_owned())))).collect()
            }
        };
        Ok(filter_record_batch(&page.project(&self.output_columns)?, &mask)?)
    }
}
