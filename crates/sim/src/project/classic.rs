//! The items of the classic resources, and the rows of sequences.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use serde_json::{Value as Json, json};

use super::FIRST_CREATED_MS;

/// The id of the first item of each resource that is given none.
const FIRST_ID: i64 = 1_000_001;

/// A classic resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    Assets,
    Events,
    TimeSeries,
    Files,
    Sequences,
    Relationships,
    Labels,
    DataSets,
}

impl Resource {
    pub(crate) fn from_path_segment(segment: &str) -> Option<Self> {
        Some(match segment {
            "assets" => Self::Assets,
            "events" => Self::Events,
            "timeseries" => Self::TimeSeries,
            "files" => Self::Files,
            "sequences" => Self::Sequences,
            "relationships" => Self::Relationships,
            "labels" => Self::Labels,
            "datasets" => Self::DataSets,
            _ => return None,
        })
    }

    /// Whether the API shows the `id` of an item. The others are identified by `externalId`.
    pub(crate) fn has_id(self) -> bool {
        !matches!(self, Self::Relationships | Self::Labels)
    }
}

/// One asset, event or other item.
pub(crate) struct Item {
    pub id: i64,
    /// The item as it is served. Only a filter or a sort needs it parsed.
    pub text: String,
    pub field_count: usize,
    parsed: OnceLock<Json>,
    pub content: Content,
}

/// The data that belongs to an item.
pub(crate) enum Content {
    None,
    /// The index of a time series in the project.
    Series(usize),
    /// The values of a sequence, by row number.
    Rows(BTreeMap<i64, Vec<Json>>),
}

impl Item {
    pub fn as_json(&self) -> &Json {
        self.parsed.get_or_init(|| serde_json::from_str(&self.text).unwrap_or_default())
    }
}

/// The items of one resource.
#[derive(Clone, Default)]
pub(crate) struct Collection {
    /// By position in an unsorted list.
    pub items: BTreeMap<i64, Arc<Item>>,
    positions: HashMap<i64, i64>,
    ids: HashMap<String, i64>,
}

impl Collection {
    pub fn find_by_id(&self, id: i64) -> Option<&Item> {
        self.items.get(self.positions.get(&id)?).map(Arc::as_ref)
    }

    pub fn find_by_external_id(&self, external_id: &str) -> Option<&Item> {
        self.find_by_id(*self.ids.get(external_id)?)
    }
}

/// The items of all classic resources. A clone shares each collection until it is changed.
#[derive(Clone, Default)]
pub(crate) struct ClassicStore([Arc<Collection>; 8]);

impl ClassicStore {
    pub fn get_collection(&self, resource: Resource) -> &Collection {
        &self.0[resource as usize]
    }

    /// Adds `item`, or replaces the one that has its `id` or `externalId`.
    pub fn upsert_item(&mut self, resource: Resource, item: Json, content: Content) -> Result<(), String> {
        let Json::Object(mut fields) = item else {
            return Err(format!("an item of {resource:?} must be an object, not {item}"));
        };
        fields.retain(|_, value| !value.is_null());
        let collection = Arc::make_mut(&mut self.0[resource as usize]);
        let external_id = fields.get("externalId").and_then(Json::as_str).map(str::to_owned);
        let existing_id =
            external_id.as_ref().and_then(|external_id| collection.ids.get(external_id).copied());
        let id = fields.get("id").and_then(Json::as_i64).or(existing_id);
        let id = id.unwrap_or(FIRST_ID + collection.items.len() as i64);
        if existing_id.is_some_and(|existing_id| existing_id != id) {
            return Err(format!("two items of {resource:?} have the externalId {external_id:?}"));
        }
        if resource.has_id() {
            fields.insert("id".into(), id.into());
        }
        let created_time = fields.entry("createdTime").or_insert(FIRST_CREATED_MS.into()).clone();
        if resource != Resource::Labels {
            fields.entry("lastUpdatedTime").or_insert(created_time);
        }
        if matches!(resource, Resource::Assets | Resource::TimeSeries) {
            fields.entry("metadata").or_insert(json!({}));
        }
        // CDF lists events in no discernible order. Multiplying by an odd number permutes the ids.
        let position = match resource {
            Resource::Events => id.wrapping_mul(0x1E37_79B9_7F4A_7C15) & i64::MAX,
            _ => id,
        };
        let (field_count, text) = (fields.len(), Json::Object(fields).to_string());
        let item = Item { id, text, field_count, parsed: OnceLock::new(), content };
        if let Some(replaced) = collection.items.insert(position, Arc::new(item)) {
            collection.ids.remove(replaced.as_json()["externalId"].as_str().unwrap_or_default());
        }
        collection.positions.insert(id, position);
        collection.ids.extend(external_id.map(|external_id| (external_id, id)));
        Ok(())
    }
}
