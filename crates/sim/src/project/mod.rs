//! The contents of a simulated project, and their builders.

mod classic;
mod instances;
mod model;
mod raw;
mod schema;
mod series;
mod writes;

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value as Json, json};

pub use classic::Resource;
pub(crate) use classic::{Content, Item};
pub use instances::Instances;
pub use model::{Model, View};
pub(crate) use raw::{RawRow, RawTable, RawWrite};
pub(crate) use schema::{
    FIRST_CREATED_MS, GLOBAL_SPACES, Property, Schema, StoredView, format_container_key, format_view_key,
    get_string_field,
};
pub use series::{Point, Series};
pub(crate) use series::{Quality, Sample, SeriesKind};
pub use writes::Write;

use crate::store::Table;
use crate::{Error, Result};

/// The internal id of a series is this value plus the series index.
const FIRST_SERIES_ID: i64 = 4_503_599_627_370;

/// Data models, instances and time series. Cloning is cheap, and clones share what has been generated.
///
/// The builder methods do not fail: they record the first error, and [`crate::Simulator::start`] returns it.
#[derive(Clone)]
pub struct Project {
    pub(crate) schema: Schema,
    pub(crate) tables: Vec<Arc<Table>>,
    pub(crate) all_series: Vec<Arc<Series>>,
    series_by_id: HashMap<String, usize>,
    pub(crate) classic: classic::ClassicStore,
    pub(crate) raw: raw::RawDatabases,
    /// Series whose nodes are yet to be added, all in one table.
    series_without_nodes: Vec<Arc<Series>>,
    first_error: Option<String>,
    /// The time of the change in progress, once the project is being served.
    pub(crate) write_time_ms: Option<i64>,
    /// `/sync` cursors of an earlier generation have expired.
    pub(crate) cursor_generation: i64,
}

impl Project {
    pub(crate) fn new_empty() -> Self {
        Self {
            schema: Schema::default(),
            tables: Vec::new(),
            all_series: Vec::new(),
            series_by_id: HashMap::new(),
            classic: classic::ClassicStore::default(),
            raw: raw::RawDatabases::new(),
            series_without_nodes: Vec::new(),
            first_error: None,
            write_time_ms: None,
            cursor_generation: 0,
        }
    }

    /// Adds a data model. It replaces any model and views that have the same ids.
    pub fn with_model(self, model: Model) -> Self {
        self.with_model_json(&model.to_json())
    }

    /// Adds data models as the API gives them: with inline views, or beside `views` and `containers`.
    pub fn with_model_json(mut self, document: &Json) -> Self {
        let result = self.schema.load_document(document);
        self.record_error(result.map(drop))
    }

    /// Adds nodes or edges. Their ids must differ from those of all live instances.
    /// In a project that is being served this is a bulk load, which the change feed reports.
    pub fn with_instances(mut self, instances: Instances) -> Self {
        let result = instances
            .into_table(&self.schema, self.write_time_ms)
            .map(|table| self.tables.push(Arc::new(table)));
        self.record_error(result)
    }

    /// Adds a time series, its CogniteTimeSeries node, and its classic twin, which has no external id.
    pub fn with_series(mut self, series: Series) -> Self {
        if self.series_by_id.insert(series.id.clone(), self.all_series.len()).is_some() {
            return self.record_error(Err(format!("the time series {} was added twice", series.id)));
        }
        let (space, external_id) = series.split_id();
        let twin = json!({"instanceId": {"space": space, "externalId": external_id}, "name": external_id});
        self.add_series(series, twin)
    }

    /// Adds a classic time series, whose external id is the name of `series`. `fields` are further fields of
    /// its item, such as `id` or `assetId`. `"externalId": null` leaves it without an external id.
    pub fn with_classic_series(self, mut series: Series, fields: Json) -> Self {
        let mut item = json!({"externalId": series.id});
        fields.as_object().into_iter().flatten().for_each(|(name, value)| item[name] = value.clone());
        (series.is_classic, series.has_node) = (true, false);
        series.classic_external_id = item["externalId"].as_str().map(str::to_owned);
        self.add_series(series, item)
    }

    fn add_series(mut self, mut series: Series, mut item: Json) -> Self {
        let index = self.all_series.len();
        series.internal_id = item["id"].as_i64().unwrap_or(FIRST_SERIES_ID + index as i64);
        item["id"] = series.internal_id.into();
        item["type"] = series.kind.as_str().into();
        item["isString"] = (series.kind == SeriesKind::Text).into();
        item["isStep"] = series.is_step.into();
        item["unitExternalId"] = series.unit.clone().into();
        item["securityCategories"] = json!([]);
        let result = self.classic.upsert_item(Resource::TimeSeries, item, Content::Series(index));
        let result = result.and(series.validate_definition());
        let series = Arc::new(series);
        if series.has_node {
            self.series_without_nodes.push(series.clone());
        }
        self.all_series.push(series);
        self.record_error(result)
    }

    /// Adds items of a classic resource, in the API's format. An item replaces the one that has its `id` or
    /// `externalId`. `id`, `createdTime` and `lastUpdatedTime` have defaults, and null fields are omitted.
    pub fn with_items(mut self, resource: Resource, items: impl IntoIterator<Item = Json>) -> Self {
        let result =
            items.into_iter().try_for_each(|item| self.classic.upsert_item(resource, item, Content::None));
        self.record_error(result)
    }

    /// Adds the sequence `item`, with `columns` as pairs of external id and value type, and `rows` by row number.
    pub fn with_sequence(
        mut self,
        mut item: Json,
        columns: &[(&str, &str)],
        rows: impl IntoIterator<Item = (i64, Vec<Json>)>,
    ) -> Self {
        let describe_column = |(external_id, value_type): &(&str, &str)| {
            json!({
                "externalId": external_id, "valueType": value_type, "metadata": {},
                "createdTime": FIRST_CREATED_MS, "lastUpdatedTime": FIRST_CREATED_MS,
            })
        };
        if item.is_object() {
            item["columns"] = columns.iter().map(describe_column).collect();
        }
        let result =
            self.classic.upsert_item(Resource::Sequences, item, Content::Rows(rows.into_iter().collect()));
        self.record_error(result)
    }

    pub(crate) fn find_series_index(&self, space: &str, external_id: &str) -> Option<usize> {
        // A space cannot contain a colon, so the joined key is unambiguous.
        self.series_by_id.get(&format!("{space}:{external_id}")).copied()
    }

    pub(crate) fn finish_building(mut self) -> Result<Self> {
        if !self.series_without_nodes.is_empty() {
            let nodes = series::build_nodes(std::mem::take(&mut self.series_without_nodes));
            self = self.with_instances(nodes);
        }
        self.first_error.take().map_or(Ok(self), |first_error| Err(Error::Invalid(first_error)))
    }

    pub(crate) fn record_error(mut self, result: Result<(), String>) -> Self {
        self.first_error = self.first_error.or(result.err());
        self
    }
}
