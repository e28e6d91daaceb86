//! A sample of a project's rows, kept as JSON so that no decoder hides what CDF sent.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::http::{ApiRequest, Endpoint, Paginator, RetryPolicy, from_json};
use crate::instances::pager::QUERY;
use crate::instances::read::RESULT_SET;
use crate::{
    Column, DataModel, Filter, InstanceField, InstanceId, InstanceKind, InstanceRead, InstanceSource,
    Property, PropertyType, Reader, Result, SortKey, UsedFor, Value, View,
};

const MAX_CANDIDATE_VIEWS: usize = 100;
const MAX_VIEWS: usize = 16;
const MAX_PROPERTIES: usize = 40;
const MAX_ROWS: usize = 500;
/// Each space adds three clauses to a filter on ids.
const MAX_SPACES: usize = 5;
const MAX_SERIES: usize = 20;
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(12);

pub(super) struct ProjectSample {
    pub reader: Reader,
    pub models: Vec<DataModel>,
    /// Those that have rows, the largest first.
    pub views: Vec<ViewSample>,
    pub series_ids: Vec<InstanceId>,
}

pub(super) struct ViewSample {
    pub source: InstanceSource,
    fields: Vec<InstanceField>,
    /// Excludes recently written rows, which may change or may not be indexed yet.
    pub rows: Vec<SampleRow>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SampleRow {
    #[serde(flatten)]
    pub id: InstanceId,
    pub last_updated_time: i64,
    #[serde(default)]
    properties: Json,
}

/// One property of a sampled view.
#[derive(Clone, Copy)]
pub(super) struct SampleColumn<'a> {
    pub view: &'a ViewSample,
    pub field: InstanceField,
    pub property: &'a Property,
}

impl ProjectSample {
    pub async fn load_sample(reader: Reader) -> Result<Self> {
        let models = reader.client.list_data_models().await?;
        let preferred_models = models.iter().sorted_by_key(|model| (model.is_global, -model.created_time));
        let ids = preferred_models
            .flat_map(|model| &model.views)
            .unique()
            .take(MAX_CANDIDATE_VIEWS)
            .cloned()
            .collect_vec();
        let is_suitable = |view: &Arc<View>| {
            view.queryable && !view.has_filter && matches!(view.used_for, UsedFor::Node | UsedFor::All)
        };
        let views = reader.client.retrieve_views(&ids).await?.into_iter().filter(is_suitable).take(MAX_VIEWS);
        let (views, series) = tokio::join!(
            join_all(views.map(|view| sample_view(&reader, view))),
            sample_view(&reader, Arc::new(View::from_core_view("CogniteTimeSeries")))
        );
        let views =
            views.into_iter().flatten().sorted_by_key(|view| std::cmp::Reverse(view.rows.len())).collect();
        let series_ids =
            series.into_iter().flat_map(|series| series.rows).take(MAX_SERIES).map(|row| row.id).collect();
        Ok(Self { reader, models, views, series_ids })
    }

    pub fn iter_columns(&self) -> impl Iterator<Item = SampleColumn<'_>> {
        self.views.iter().flat_map(|view| {
            view.fields.iter().filter_map(move |field| {
                Some(SampleColumn { view, field: *field, property: view.source.get_property(*field)? })
            })
        })
    }

    /// Returns the ids, in response order, of those `rows` that CDF finds to match `filter`.
    pub async fn select_ids(
        &self,
        view: &ViewSample,
        rows: &[SampleRow],
        filter: Filter,
        sort: &[SortKey],
    ) -> Result<Vec<InstanceId>> {
        let filter = Filter::and([build_id_filter(rows), filter]);
        self.query_ids(&view.source, filter, sort, &[rows.len() + 1], usize::MAX).await
    }

    /// Reads up to about `max_rows` ids, cycling through `page_sizes`.
    pub async fn query_ids(
        &self,
        source: &InstanceSource,
        filter: Filter,
        sort: &[SortKey],
        page_sizes: &[usize],
        max_rows: usize,
    ) -> Result<Vec<InstanceId>> {
        let read = InstanceRead { filter, ..InstanceRead::new(source.clone(), Vec::new()) };
        Ok(query_rows(&self.reader, &read, sort, page_sizes, max_rows)
            .await?
            .into_iter()
            .map(|row| row.id)
            .collect())
    }
}

impl<'a> SampleColumn<'a> {
    pub fn get_value(&self, row: &'a SampleRow) -> &'a Json {
        let Some(view) = &self.view.source.view else { return &Json::Null };
        &row.properties[&view.id.space][view.id.to_path_segment()][&self.property.name]
    }

    pub fn iter_values(self) -> impl Iterator<Item = &'a Json> {
        self.view.rows.iter().map(move |row| self.get_value(row))
    }

    pub fn is_scalar_text(&self) -> bool {
        !self.property.list && matches!(self.property.kind, PropertyType::Text { .. })
    }

    /// Returns the ids of the rows whose value satisfies `predicate`.
    pub fn collect_ids(&self, predicate: impl Fn(&Json) -> bool) -> BTreeSet<InstanceId> {
        self.view.rows.iter().filter(|row| predicate(self.get_value(row))).map(|row| row.id.clone()).collect()
    }
}

pub(super) fn build_id_filter<'a>(rows: impl IntoIterator<Item = &'a SampleRow>) -> Filter {
    Filter::In(InstanceField::Identity, rows.into_iter().map(|row| Value::Instance(row.id.clone())).collect())
}

pub(super) async fn post_json(reader: &Reader, endpoint: Endpoint, body: Json) -> Result<Json> {
    let request = ApiRequest::new_post(endpoint, "probe an assumption", body);
    reader.spawn_request(request.with_retry_policy(RetryPolicy::HasFallback), from_json::<Json>).await
}

/// Returns `None` if the view has no usable row or cannot be read.
async fn sample_view(reader: &Reader, view: Arc<View>) -> Option<ViewSample> {
    let indexes = view.properties.iter().positions(|property| property.kind != PropertyType::Json);
    let fields = indexes.take(MAX_PROPERTIES).map(InstanceField::Property).collect_vec();
    let source = InstanceSource { view: Some(view), kind: InstanceKind::Node };
    let read = InstanceRead::new(source.clone(), fields.iter().copied().map(Column::from_field).collect());
    let rows = query_rows(reader, &read, &[], &[MAX_ROWS], MAX_ROWS);
    let mut rows = tokio::time::timeout(SAMPLE_TIMEOUT, rows).await.ok()?.ok()?;
    let spaces = rows.iter().map(|row| row.id.space.clone()).unique().take(MAX_SPACES).collect_vec();
    let indexed_until_ms = reader.get_indexed_until_ms();
    rows.retain(|row| row.last_updated_time < indexed_until_ms && spaces.contains(&row.id.space));
    rows.truncate(MAX_ROWS);
    (!rows.is_empty()).then_some(ViewSample { source, fields, rows })
}

async fn query_rows(
    reader: &Reader,
    read: &InstanceRead,
    sort: &[SortKey],
    page_sizes: &[usize],
    max_rows: usize,
) -> Result<Vec<SampleRow>> {
    let (mut rows, mut paginator, mut cursor) = (Vec::new(), Paginator::default(), None::<String>);
    for page_size in page_sizes.iter().cycle() {
        let mut body = read.build_query_body(&read.filter, sort, *page_size);
        if let Some(cursor) = cursor {
            body["cursors"] = json!({RESULT_SET: cursor});
        }
        let response = post_json(reader, QUERY, body).await?;
        let page = Vec::<SampleRow>::deserialize(&response["items"][RESULT_SET])
            .map_err(|error| crate::Error::new(crate::ErrorKind::Decode, error))?;
        cursor = response["nextCursor"][RESULT_SET]
            .as_str()
            .filter(|cursor| !cursor.is_empty())
            .map(str::to_owned);
        paginator.advance_cursor(cursor.as_deref(), page.len())?;
        rows.extend(page);
        if cursor.is_none() || rows.len() >= max_rows {
            break;
        }
    }
    Ok(rows)
}
