//! The description of a classic read, and the requests that it becomes.

use itertools::Itertools;
use serde_json::{Map, Value as Json, json};

use super::condition::{ClassicCondition, MAX_ADVANCED_VALUES, to_classic_id};
use super::resource::{ClassicResource, FilterKey};
use crate::ClassicId;

/// The maximum number of items on a page, and of ids in a request to `/byids`.
pub const MAX_CLASSIC_PAGE_ROWS: usize = 1000;
/// With more partitions CDF fails, or silently returns nothing for some.
pub const MAX_CLASSIC_PARTITIONS: usize = 10;
const MAX_CLAUSES: usize = 100;
const MAX_DEPTH: usize = 10;
/// A list is sent over at most this many requests if each takes fewer than [`MAX_ADVANCED_VALUES`] values.
const MAX_SMALL_BATCHES: usize = 20;

/// A read of the items of one classic resource.
#[derive(Clone, Debug)]
pub struct ClassicRead {
    pub resource: ClassicResource,
    /// The columns of the result, as indexes into [`ClassicResource::get_fields`].
    pub fields: Vec<usize>,
    /// The result has every item that satisfies all of these, and may have others.
    pub conditions: Vec<ClassicCondition>,
    /// Restricts the result to these assets and their descendants. At most 100.
    pub subtree_roots: Option<Vec<ClassicId>>,
    /// The order of the result. It requires [`ClassicResource::has_advanced_list`].
    pub sort: Option<ClassicSort>,
    /// Restricts the result to the partition with this 0-based index, of this many.
    pub partition: Option<(usize, usize)>,
    /// Estimated row count that the caller consumes. It never truncates the result.
    pub limit_hint: Option<usize>,
}

/// An order by a time field.
#[derive(Clone, Copy, Debug)]
pub struct ClassicSort {
    pub field: usize,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

/// Where in a request a condition is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionPlacement {
    Unsent,
    Ids,
    Filter,
    AdvancedFilter,
}

/// The requests of a [`ClassicRead`].
#[derive(Clone, Debug)]
pub struct ClassicPlan {
    /// The bodies of the requests, without the fields for paging. There are none if no item can match.
    pub bodies: Vec<Json>,
    /// One for each condition of the read.
    pub placements: Vec<ConditionPlacement>,
    /// The index of the condition whose values are divided among the bodies of several list requests.
    pub(super) batched_condition: Option<usize>,
}

impl ClassicPlan {
    /// Returns whether the requests go to `/byids`, and not to `/list`.
    pub fn is_lookup(&self) -> bool {
        self.placements.contains(&ConditionPlacement::Ids)
    }
}

impl ClassicRead {
    /// Creates a read of `fields` of all items.
    pub fn new(resource: ClassicResource, fields: Vec<usize>) -> Self {
        Self {
            resource,
            fields,
            conditions: Vec::new(),
            subtree_roots: None,
            sort: None,
            partition: None,
            limit_hint: None,
        }
    }

    /// Fits as many conditions as possible into requests.
    pub fn plan_requests(&self) -> ClassicPlan {
        let mut plan = ClassicPlan {
            bodies: Vec::new(),
            placements: vec![ConditionPlacement::Unsent; self.conditions.len()],
            batched_condition: None,
        };
        let roots = self.subtree_roots.as_ref().map(|roots| build_id_items(roots.iter().unique().cloned()));
        let Some(conditions) =
            self.simplify_conditions().filter(|_| roots.as_ref().is_none_or(|roots| !roots.is_empty()))
        else {
            return plan;
        };
        if let Some((index, values)) = self.find_lookup_values(&conditions) {
            let items = build_id_items(values.iter().filter_map(to_classic_id));
            let batches = items.chunks(MAX_CLASSIC_PAGE_ROWS);
            plan.bodies = batches.map(|items| json!({"items": items, "ignoreUnknownIds": true})).collect();
            plan.placements[index] = ConditionPlacement::Ids;
            return plan;
        }
        let mut builder =
            ListBodyBuilder { read: self, filter: Map::new(), clauses: Vec::new(), clause_count: 1 };
        builder.filter.extend(roots.map(|roots| ("assetSubtreeIds".to_owned(), json!(roots))));
        plan.placements = conditions.iter().map(|condition| builder.add_condition(condition)).collect();
        let unsent = plan.placements.iter().positions(|placement| *placement == ConditionPlacement::Unsent);
        let batched =
            unsent.filter_map(|index| Some((index, builder.build_batched_bodies(&conditions[index])?)));
        match batched.min_by_key(|(_, (_, bodies))| bodies.len()) {
            Some((index, (placement, bodies))) => {
                (plan.placements[index], plan.batched_condition, plan.bodies) =
                    (placement, Some(index), bodies);
            }
            None => plan.bodies.push(builder.build_body()),
        }
        plan
    }

    /// Simplifies each condition, and narrows each range to the intersection of the ranges on its field.
    fn simplify_conditions(&self) -> Option<Vec<ClassicCondition>> {
        let simplify = |condition: &ClassicCondition| {
            let ClassicCondition::Range { field, mut min, mut max } = *condition else {
                return condition.simplify_for(self.resource);
            };
            for other in &self.conditions {
                if let ClassicCondition::Range { field: other_field, min: other_min, max: other_max } = *other
                    && other_field == field
                {
                    (min, max) = (min.max(other_min), max.min(other_max));
                }
            }
            ClassicCondition::Range { field, min, max }.simplify_for(self.resource)
        };
        self.conditions.iter().map(simplify).collect()
    }

    /// Returns the index and the values of the shortest list of ids, if `/byids` can serve the read.
    fn find_lookup_values<'a>(&self, conditions: &'a [ClassicCondition]) -> Option<(usize, &'a [Json])> {
        let lists = conditions.iter().enumerate().filter_map(|(index, condition)| match condition {
            ClassicCondition::In { field, values } if self.resource.get_fields()[*field].is_unique() => {
                Some((index, values.as_slice()))
            }
            _ => None,
        });
        let needs_list = self.subtree_roots.is_some() || self.sort.is_some() || self.partition.is_some();
        lists.min_by_key(|(_, values)| values.len()).filter(|_| !needs_list)
    }
}

fn build_id_items(ids: impl Iterator<Item = ClassicId>) -> Vec<Json> {
    ids.filter(ClassicId::is_valid).map(|id| Json::from_iter([id.to_request_field()])).collect()
}

#[derive(Clone)]
struct ListBodyBuilder<'a> {
    read: &'a ClassicRead,
    filter: Map<String, Json>,
    /// The conjuncts of `advancedFilter`.
    clauses: Vec<Json>,
    clause_count: usize,
}

impl ListBodyBuilder<'_> {
    fn add_condition(&mut self, condition: &ClassicCondition) -> ConditionPlacement {
        let resource = self.read.resource;
        if let Some((key, value)) = condition.to_filter_entry(resource)
            && self.try_add_entry(key, value)
        {
            return ConditionPlacement::Filter;
        }
        match condition.to_advanced_filter(resource, MAX_DEPTH - 1) {
            Some(clause) if self.clauses.contains(&clause) => {}
            Some(clause) if self.clause_count + condition.count_clauses() <= MAX_CLAUSES => {
                self.clause_count += condition.count_clauses();
                self.clauses.push(clause);
            }
            _ => return ConditionPlacement::Unsent,
        }
        ConditionPlacement::AdvancedFilter
    }

    /// Returns `false` if `key` has another value already.
    fn try_add_entry(&mut self, key: &str, value: Json) -> bool {
        match (self.filter.entry(key).or_insert_with(|| value.clone()), value) {
            (Json::Object(entries), Json::Object(added)) if key == "metadata" => added
                .into_iter()
                .all(|(name, value)| *entries.entry(name).or_insert_with(|| value.clone()) == value),
            (existing, value) => *existing == value,
        }
    }

    /// Returns one body for each batch of the values of `condition`, which are too many for one request.
    fn build_batched_bodies(&self, condition: &ClassicCondition) -> Option<(ConditionPlacement, Vec<Json>)> {
        let resource = self.read.resource;
        let (values, filter_key) = match condition {
            _ if self.read.sort.is_some() => return None,
            ClassicCondition::In { field, values } => (values, resource.get_fields()[*field].filter_key),
            ClassicCondition::MetadataIn { values, .. } => (values, FilterKey::Equals),
            _ => return None,
        };
        let batch_size = if let FilterKey::List(_, max_count) = filter_key { max_count } else { 1 };
        let batch_size = batch_size.max(if resource.has_advanced_list() { MAX_ADVANCED_VALUES } else { 1 });
        if batch_size < MAX_ADVANCED_VALUES && values.len() > batch_size * MAX_SMALL_BATCHES {
            return None;
        }
        let (mut placement, mut bodies) = (ConditionPlacement::Filter, Vec::new());
        for values in values.chunks(batch_size).map(<[Json]>::to_vec) {
            let batch = match condition {
                ClassicCondition::In { field, .. } => ClassicCondition::In { field: *field, values },
                ClassicCondition::MetadataIn { key, .. } => {
                    ClassicCondition::MetadataIn { key: key.clone(), values }
                }
                _ => return None,
            };
            let mut builder = self.clone();
            match builder.add_condition(&batch) {
                ConditionPlacement::Unsent => return None,
                ConditionPlacement::AdvancedFilter => placement = ConditionPlacement::AdvancedFilter,
                _ => {}
            }
            bodies.push(builder.build_body());
        }
        Some((placement, bodies))
    }

    fn build_body(&self) -> Json {
        let advanced_filter = match self.clauses.as_slice() {
            [] => None,
            [clause] => Some(clause.clone()),
            clauses => Some(json!({"and": clauses})),
        };
        let sort = self.read.sort.map(|sort| {
            json!([{
                "property": [self.read.resource.get_fields()[sort.field].name],
                "order": if sort.is_descending { "desc" } else { "asc" },
                "nulls": if sort.has_nulls_first { "first" } else { "last" },
            }])
        });
        let fields = [
            ("filter", (!self.filter.is_empty()).then(|| Json::Object(self.filter.clone()))),
            ("advancedFilter", advanced_filter),
            ("sort", sort),
            ("partition", self.read.partition.map(format_partition)),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

pub(super) fn format_partition((index, count): (usize, usize)) -> Json {
    json!(format!("{}/{count}", index + 1))
}
