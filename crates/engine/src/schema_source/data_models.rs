//! The schemas of a CDF project's data models.
//!
//! The list of models contains every name, so the first query waits for that list and then only for the
//! views that it references. Concurrent statements share each request.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use cdfsql_cdf::{Client, DataModel, InstanceKind, InstanceSource, UsedFor, View, ViewId};
use cdfsql_store::DefinitionKind;
use itertools::Itertools;
use parking_lot::Mutex;

use super::source::{ModelVersion, SchemaSource, SourceSchema, SourceTable, TableEntry};
use crate::Result;
use crate::names::{DisambiguatedName, get_function_name, get_schema_name, get_scope_name};
use crate::shared_future::{SharedFuture, has_failed, spawn_shared};

type Views = HashMap<ViewId, Arc<View>>;

/// A snapshot of the data models. The views that it loads expire with it.
pub(crate) struct DataModelSource {
    schemas: Vec<Arc<SourceSchema>>,
    /// By schema name.
    tables: HashMap<String, Vec<ViewEntry>>,
    client: Client,
    views: Mutex<HashMap<ViewId, SharedFuture<Views>>>,
}

/// A table that a view may define. Whether it does is known only after the view is loaded.
struct ViewEntry {
    view: ViewId,
    /// `Some(Edge)` for the `_edges` table of a view that is used for both nodes and edges.
    instance_kind: Option<InstanceKind>,
    table: DisambiguatedName,
    function: DisambiguatedName,
}

#[async_trait]
impl SchemaSource for DataModelSource {
    fn list_schemas(&self) -> Vec<Arc<SourceSchema>> {
        self.schemas.clone()
    }

    async fn list_tables(
        &self,
        schema: &str,
        kind: DefinitionKind,
        requested_name: Option<&str>,
    ) -> Result<Vec<TableEntry>> {
        let to_entry = |entry: &ViewEntry| {
            let name = if kind == DefinitionKind::Function { &entry.function } else { &entry.table };
            requested_name.is_none_or(|requested_name| name.is_match(requested_name)).then(|| TableEntry {
                name: name.name.clone(),
                table_name: entry.table.name.clone(),
                // Few views have an `_edges` table.
                is_suggestible: entry.instance_kind.is_none(),
            })
        };
        Ok(self.tables.get(schema).into_iter().flatten().filter_map(to_entry).collect())
    }

    async fn load_tables(&self, names: &[(&str, &str)]) -> Result<Vec<Option<SourceTable>>> {
        let find_entry = |(schema, table): &(&str, &str)| {
            self.tables.get(*schema)?.iter().find(|entry| entry.table.name == *table)
        };
        let entries = names.iter().map(find_entry).collect_vec();
        let views =
            self.load_views(entries.iter().flatten().map(|entry| entry.view.clone()).collect()).await?;
        let to_table = |entry: &ViewEntry| {
            let view = views.get(&entry.view).filter(|view| view.queryable)?;
            let kind = match (view.used_for, entry.instance_kind) {
                (UsedFor::All, Some(kind)) => kind,
                (UsedFor::All | UsedFor::Node, None) => InstanceKind::Node,
                (UsedFor::Edge, None) => InstanceKind::Edge,
                _ => return None,
            };
            let instances = InstanceSource { view: Some(view.clone()), kind };
            Some(SourceTable::from_instances(instances, view.description.clone()))
        };
        Ok(entries.into_iter().map(|entry| entry.and_then(to_table)).collect())
    }
}

impl DataModelSource {
    pub fn new(models: Vec<DataModel>, client: Client) -> Self {
        let get_model_key = |model: &DataModel| (model.id.space.clone(), model.id.external_id.clone());
        let get_sort_key = |model: &DataModel| (model.created_time, model.id.version.clone());
        let versions =
            models.iter().map(|model| (get_model_key(model), get_sort_key(model))).into_group_map();
        let name_counts = models.iter().counts_by(|model| get_schema_name(&model.id));
        let (mut schemas, mut tables) = (Vec::new(), HashMap::new());
        for model in &models {
            let (id, default_name) = (&model.id, get_schema_name(&model.id));
            let is_ambiguous = name_counts[&default_name] > 1;
            let sort_key = get_sort_key(model);
            let name = DisambiguatedName::new(default_name, is_ambiguous, || {
                format!("{}__{}__{}", id.space, id.external_id, id.version)
            });
            tables.insert(name.name.clone(), build_view_entries(&model.views));
            schemas.push(Arc::new(SourceSchema {
                name,
                description: model.description.clone().or_else(|| model.name.clone()),
                model: Some(ModelVersion {
                    default_scope: get_scope_name(id),
                    id: id.clone(),
                    newer_version_count: versions[&get_model_key(model)]
                        .iter()
                        .filter(|other| **other > sort_key)
                        .count(),
                }),
            }));
        }
        schemas.sort_by(|left, right| left.name.name.cmp(&right.name.name));
        Self { schemas, tables, client, views: Mutex::default() }
    }

    /// Lists the tables of `schema` that `view` may define.
    pub fn list_table_names(&self, schema: &str, view: &ViewId) -> Vec<&str> {
        let entries = self.tables.get(schema).into_iter().flatten();
        entries.filter(|entry| entry.view == *view).map(|entry| entry.table.name.as_str()).collect()
    }

    /// Returns the views among `ids` that exist in CDF. Uncached views are fetched together.
    async fn load_views(&self, ids: Vec<ViewId>) -> Result<Views> {
        let futures = {
            let mut cache = self.views.lock();
            let missing =
                ids.iter().filter(|id| cache.get(*id).is_none_or(has_failed)).unique().cloned().collect_vec();
            if !missing.is_empty() {
                let (client, requested_ids) = (self.client.clone(), missing.clone());
                let views = spawn_shared(async move {
                    Ok(client
                        .retrieve_views(&requested_ids)
                        .await?
                        .into_iter()
                        .map(|view| (view.id.clone(), view))
                        .collect())
                });
                cache.extend(missing.into_iter().map(|id| (id, views.clone())));
            }
            ids.into_iter().map(|id| (cache[&id].clone(), id)).collect_vec()
        };
        let mut views = Views::new();
        for (future, id) in futures {
            views.extend(future.await?.get(&id).map(|view| (id, view.clone())));
        }
        Ok(views)
    }
}

fn build_view_entries(views: &[ViewId]) -> Vec<ViewEntry> {
    let name_counts = views.iter().unique().counts_by(|id| id.external_id.as_str());
    let mut tables = Vec::new();
    for id in views.iter().unique() {
        let is_ambiguous = name_counts[id.external_id.as_str()] > 1;
        let build_unique_name = || format!("{}_{}_{}", id.external_id, id.space, id.version);
        let main = DisambiguatedName::new(id.external_id.clone(), is_ambiguous, build_unique_name);
        let edges = Some(main.map_names(|name| format!("{name}_edges")))
            .filter(|edges| !name_counts.contains_key(edges.name.as_str()));
        for (table, instance_kind) in
            std::iter::once((main, None)).chain(edges.map(|edges| (edges, Some(InstanceKind::Edge))))
        {
            tables.push(ViewEntry {
                view: id.clone(),
                instance_kind,
                function: table.map_names(get_function_name),
                table,
            });
        }
    }
    tables
}
