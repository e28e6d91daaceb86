//! The builder of nodes and edges.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value as Json;

use super::Schema;
use crate::store::{Column, DictionaryIndexFn, InstanceKind, RowOrder, Table, get_base_field_type};

const FIRST_CREATED_MS: usize = 1_735_689_600_000;

/// Bulk loads give many instances one creation time.
const INSTANCES_PER_CREATION_TIME: usize = 100;

const MAX_COUNT: usize = 100_000_000;

/// A batch of nodes or edges, indexed from 0, whose values are computed when first read.
///
/// Fields are named as in the view, or `space`, `externalId`, `createdTime`, `lastUpdatedTime`, `startNode`,
/// `endNode` and `type` (`@type` if the view has a property of that name). Values are JSON: a relation may be
/// `"space:external_id"`, a timestamp epoch milliseconds, a date epoch days. Null leaves the property out.
/// A property that the view does not map is named `space/Container/property`.
/// By default instances are in the view's space, and have ids such as `Pump-7`.
pub struct Instances {
    kind: InstanceKind,
    count: usize,
    views: Vec<String>,
    fields: Vec<(String, Field)>,
    scattered: bool,
}

struct Field {
    /// The size of the dictionary.
    size: usize,
    generate: Box<dyn Fn(usize) -> Json + Send>,
    dictionary_index: Option<DictionaryIndexFn>,
}

impl Instances {
    /// `count` nodes with data in `view`: an external id, `space/View/version`, or `""` for none.
    pub fn new_nodes(view: &str, count: usize) -> Self {
        Self::new(InstanceKind::Node, view, count)
    }

    /// Edges, which must be given `type`, `startNode` and `endNode`.
    pub fn new_edges(view: &str, count: usize) -> Self {
        Self::new(InstanceKind::Edge, view, count)
    }

    /// One instance for each flat JSON object of fields. They are edges if they have a `startNode`.
    pub fn from_rows(view: &str, rows: impl IntoIterator<Item = Json>) -> Self {
        let rows: Arc<[Json]> = rows.into_iter().collect();
        let mut names = BTreeSet::new();
        names.extend(rows.iter().filter_map(Json::as_object).flat_map(|row| row.keys()).map(String::as_str));
        let kind = if names.contains("startNode") { InstanceKind::Edge } else { InstanceKind::Node };
        names.into_iter().fold(Self::new(kind, view, rows.len()), |batch, name| {
            let (rows, field) = (rows.clone(), name.to_owned());
            batch.with_field(name, move |i| rows[i][&field].clone())
        })
    }

    pub(crate) fn new(kind: InstanceKind, view: &str, count: usize) -> Self {
        let views = if view.is_empty() { Vec::new() } else { vec![view.to_owned()] };
        Self { kind, count, views, fields: Vec::new(), scattered: true }
    }

    /// Gives the instances data in a further view.
    pub fn with_additional_view(mut self, view: &str) -> Self {
        self.views.push(view.into());
        self
    }

    /// Puts all instances in `space`.
    pub fn with_space(self, space: &str) -> Self {
        self.with_constant("space", space)
    }

    /// Computes each external id from the instance's index.
    pub fn with_external_id(self, external_id: impl Fn(usize) -> String + Send + 'static) -> Self {
        self.with_field("externalId", external_id)
    }

    /// Computes `field` from the instance's index.
    pub fn with_field<V: Into<Json>>(self, field: &str, value: impl Fn(usize) -> V + Send + 'static) -> Self {
        let size = self.count;
        self.push_field(
            field,
            Field { size, generate: Box::new(move |i| value(i).into()), dictionary_index: None },
        )
    }

    /// Gives `field` the same `value` in all instances.
    pub fn with_constant(self, field: &str, value: impl Into<Json>) -> Self {
        self.with_values(field, [value], |_| 0)
    }

    /// Gives instance `i` the value `values[select_index(i) % values.len()]`.
    /// Much cheaper than [`Self::with_field`] for repeated values.
    pub fn with_values<V: Into<Json>>(
        self,
        field: &str,
        values: impl IntoIterator<Item = V>,
        select_index: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        let values: Vec<Json> = values.into_iter().map(Into::into).collect();
        self.with_dictionary(field, values.len(), move |index| values.get(index).cloned(), select_index)
    }

    /// Like [`Self::with_values`], with `size` values that are computed when first read.
    pub fn with_dictionary<V: Into<Json>>(
        self,
        field: &str,
        size: usize,
        value: impl Fn(usize) -> V + Send + 'static,
        select_index: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        let size = size.max(1);
        let dictionary_index: DictionaryIndexFn = Arc::new(move |i| select_index(i) % size);
        self.push_field(
            field,
            Field {
                size,
                generate: Box::new(move |index| value(index).into()),
                dictionary_index: Some(dictionary_index),
            },
        )
    }

    /// Serves the instances in index order. The default order is a permutation of it.
    pub fn in_creation_order(self) -> Self {
        Self { scattered: false, ..self }
    }

    fn push_field(mut self, name: &str, field: Field) -> Self {
        self.fields.push((name.into(), field));
        self
    }

    /// Adds default base fields before the explicit fields, so that explicit fields replace them.
    fn with_defaults(mut self, space: &str, id_prefix: String, written_ms: Option<i64>) -> Self {
        let explicit_fields = std::mem::take(&mut self.fields);
        let (kind, bulk_load_count) = (self.kind, self.count.div_ceil(INSTANCES_PER_CREATION_TIME));
        let time = |offset: usize| {
            move |load: usize| written_ms.unwrap_or((FIRST_CREATED_MS + load * 1_001 + offset) as i64)
        };
        let mut batch = self
            .with_space(space)
            .with_external_id(move |i| format!("{id_prefix}-{i}"))
            .with_constant("@instanceType", kind.as_str())
            .with_constant("@version", 1)
            .with_dictionary("@createdTime", bulk_load_count, time(0), |i| i / INSTANCES_PER_CREATION_TIME)
            .with_dictionary("@lastUpdatedTime", bulk_load_count, time(86_400_000), |i| {
                i / INSTANCES_PER_CREATION_TIME
            });
        batch.fields.extend(explicit_fields);
        batch
    }

    pub(super) fn into_table(self, schema: &Schema, written_ms: Option<i64>) -> Result<Table, String> {
        if self.count > MAX_COUNT {
            return Err(format!(
                "{} instances are too many: one batch holds at most {MAX_COUNT}",
                self.count
            ));
        }
        let views = self.views.iter().map(|name| schema.find_view(name)).collect::<Result<Vec<_>, _>>()?;
        let mut id = views.first().map(|view| view.key.split('/')).into_iter().flatten();
        let (space, id_prefix) =
            (id.next().unwrap_or("instances"), id.next().unwrap_or(self.kind.as_str()).to_owned());
        let Self { kind, count, fields, scattered, views: names } =
            self.with_defaults(space, id_prefix, written_ms);
        let order = if scattered { RowOrder::new_permuted(count) } else { RowOrder::new_sequential(count) };

        let mut columns = BTreeMap::new();
        for (name, Field { size, generate, dictionary_index }) in fields {
            let base = name.trim_start_matches('@');
            let property = views.iter().find_map(|view| view.find_property(&name));
            let (key, field_type) = property
                .map(|property| (property.key.clone(), property.kind.clone()))
                .or_else(|| Some((base.to_owned(), get_base_field_type(base, kind)?)))
                .or_else(|| {
                    let (container, property) = name.rsplit_once('/')?;
                    Some((name.clone(), schema.get_container_property_type(container, property)?))
                })
                .ok_or_else(|| format!("the {}s of {names:?} have no field {name}", kind.as_str()))?;
            let stored_type = field_type.clone();
            let dictionary =
                move || (0..size).map(|index| stored_type.parse_value(generate(index))).collect();
            columns.insert(
                key,
                Arc::new(Column::new(field_type, order, dictionary_index, Box::new(dictionary))),
            );
        }
        let has_ends = ["type", "startNode", "endNode"].iter().all(|field| columns.contains_key(*field));
        if kind == InstanceKind::Edge && !has_ends {
            return Err(format!("the edges of {names:?} need a type, a startNode and an endNode"));
        }
        let containers = views.iter().flat_map(|view| view.containers.iter().cloned()).collect();
        let mut table = Table::new(kind, order, containers, columns);
        table.written_ms = written_ms;
        Ok(table)
    }
}
