//! Creates, updates and deletes instances by appending new versions and tombstones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value as Json;

use super::{Instances, Project};
use crate::Behaviour;
use crate::store::{Column, InstanceKind, Origin, RowOrder, Scalar, Supersession, Table, Type, Value};

/// One write request. Deletes are applied first, so it can delete an instance and create it again.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Write {
    /// Rows by view, with fields as in [`Instances`]. An omitted property keeps its value, and `null` clears it.
    pub upsert: BTreeMap<String, Vec<Json>>,
    /// As `space:external_id`. The edges of a deleted node are deleted too. Unknown ids are ignored.
    pub delete_nodes: Vec<String>,
    /// As `space:external_id`.
    pub delete_edges: Vec<String>,
}

impl Write {
    /// Creates or updates `rows` through `view`. A row is an edge if it has a `startNode`.
    pub fn upsert_rows(view: &str, rows: impl IntoIterator<Item = Json>) -> Self {
        Self { upsert: [(view.to_owned(), rows.into_iter().collect())].into(), ..Self::default() }
    }

    /// Deletes the nodes `ids`, given as `space:external_id`.
    pub fn delete_nodes(ids: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { delete_nodes: ids.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Deletes the edges `ids`, given as `space:external_id`.
    pub fn delete_edges(ids: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { delete_edges: ids.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// One version of an instance, outside any table.
struct InstanceVersion {
    kind: InstanceKind,
    containers: BTreeSet<String>,
    fields: BTreeMap<String, (Type, Value)>,
    /// The table index and position of the version that it replaces.
    predecessor: Option<(usize, usize)>,
}

impl InstanceVersion {
    fn from_table(table: &Table, position: usize) -> Self {
        let row_index = table.order.get_row_index(position);
        let fields = (table.columns.iter())
            .map(|(key, column)| (key.clone(), (column.kind.clone(), column.get_value(row_index).clone())));
        Self {
            kind: table.kind,
            containers: table.containers.clone(),
            fields: fields.collect(),
            predecessor: None,
        }
    }

    fn get_id(&self) -> Value {
        Value::new_node(self.fields["space"].1.as_text(), self.fields["externalId"].1.as_text())
    }

    fn set_integer(&mut self, name: &str, value: i64) {
        self.fields.insert(name.into(), (Type { scalar: Scalar::Int64, list: false }, Value::Integer(value)));
    }

    fn increment_version(&mut self, time_ms: i64) {
        let version = if let Value::Integer(version) = self.fields["version"].1 { version } else { 0 };
        self.set_integer("version", version + 1);
        self.set_integer("lastUpdatedTime", time_ms);
    }
}

impl Project {
    pub(crate) fn apply_write(mut self, write: &Write, behaviour: &Behaviour) -> Self {
        let result = (self.delete_instances(InstanceKind::Edge, &write.delete_edges, behaviour))
            .and_then(|()| self.delete_instances(InstanceKind::Node, &write.delete_nodes, behaviour))
            .and_then(|()| write.upsert.iter().try_for_each(|(view, rows)| self.upsert_rows(view, rows)));
        self.record_error(result)
    }

    /// Writes the last `count` rows of each initial batch again, so that an index which lacks them lags
    /// behind a recent write that the change feed reports.
    pub(crate) fn rewrite_newest_rows(&mut self, count: usize) {
        let time_ms = self.get_write_time();
        for table_index in 0..self.tables.len() {
            let table = self.tables[table_index].clone();
            if table.written_ms.is_some() {
                continue;
            }
            let is_new = |position: usize| table.order.get_row_index(position) + count >= table.order.count;
            let mut rewritten = Vec::new();
            table.select_current(|_| true).for_each(|position| rewritten.push(position as u32));
            rewritten.retain(|position| is_new(*position as usize));
            if rewritten.is_empty() {
                continue;
            }
            let others =
                (0..table.order.count as u32).filter(|other| rewritten.binary_search(other).is_err());
            let mut copy = Table::clone(&table);
            copy.written_ms = Some(time_ms);
            copy.supersessions = vec![Supersession { table_index: 0, positions: others.collect() }];
            copy.inherited_ids = Some(
                (0..table.order.count).map(|position| table.get_internal_id(table_index, position)).collect(),
            );
            let (time_type, dictionary) =
                (table.columns["lastUpdatedTime"].kind.clone(), vec![Value::Integer(time_ms)]);
            let times = Column::new(time_type, table.order, Some(Arc::new(|_| 0)), Box::new(|| dictionary));
            copy.columns.insert("lastUpdatedTime".into(), Arc::new(times));
            self.supersede_positions(table_index, rewritten);
            self.tables.push(Arc::new(copy));
        }
    }

    fn get_write_time(&self) -> i64 {
        self.write_time_ms.unwrap_or_else(crate::now_ms)
    }

    fn upsert_rows(&mut self, view: &str, rows: &[Json]) -> Result<(), String> {
        let time_ms = self.get_write_time();
        let mut upserts = BTreeMap::new();
        for row in rows {
            if !row["externalId"].is_string() {
                return Err(format!("an upserted row must be an object with an externalId, got {row}"));
            }
            let table = Instances::from_rows(view, [row.clone()]).into_table(&self.schema, Some(time_ms))?;
            let upsert = InstanceVersion::from_table(&table, 0);
            if upserts.insert((upsert.kind, upsert.get_id()), upsert).is_some() {
                return Err(format!("the externalId {} occurs twice in one upsert", row["externalId"]));
            }
        }
        for kind in [InstanceKind::Node, InstanceKind::Edge] {
            let ids = upserts.keys().filter(|key| key.0 == kind).map(|key| key.1.clone()).collect();
            for mut version in self.find_versions(kind, &ids) {
                let key = (kind, version.get_id());
                let Some(mut upsert) = upserts.remove(&key) else { continue };
                upsert.fields.retain(|name, _| name != "version" && name != "createdTime");
                version.containers.extend(upsert.containers);
                version.fields.extend(upsert.fields);
                version.increment_version(time_ms);
                upserts.insert(key, version);
            }
        }
        self.append_versions(upserts.into_values().collect(), Origin::Upsert);
        Ok(())
    }

    fn delete_instances(
        &mut self,
        kind: InstanceKind,
        ids: &[String],
        behaviour: &Behaviour,
    ) -> Result<(), String> {
        let parse_id = |id: &String| {
            let components =
                id.split_once(':').ok_or_else(|| format!("expected space:external_id, got '{id}'"));
            components.map(|(space, external_id)| Value::new_node(space, external_id))
        };
        let deleted = self.find_versions(kind, &ids.iter().map(parse_id).collect::<Result<_, _>>()?);
        let deleted_ids: BTreeSet<Value> = deleted.iter().map(InstanceVersion::get_id).collect();
        self.append_tombstones(deleted, behaviour);
        if kind == InstanceKind::Edge || deleted_ids.is_empty() {
            return Ok(());
        }
        let edges = self.find_referrers(&deleted_ids, |key| key == "startNode" || key == "endNode");
        if behaviour.cascaded_edges_lack_tombstones {
            // An empty table marks the time of the write, which a lagging index needs.
            self.supersede_versions(&edges);
            let mut marker = build_table(InstanceKind::Edge, BTreeSet::new(), &[]);
            marker.written_ms = Some(self.get_write_time());
            self.tables.push(Arc::new(marker));
        } else {
            self.append_tombstones(edges, behaviour);
        }
        if behaviour.deletes_clear_relations {
            let mut referrers = self.find_referrers(&deleted_ids, |key| key.contains('/'));
            let fields = referrers.iter_mut().flat_map(|referrer| &mut referrer.fields);
            for (_, (_, value)) in fields.filter(|(key, _)| key.contains('/')) {
                match value {
                    Value::List(items) => {
                        *items = items.iter().filter(|item| !deleted_ids.contains(*item)).cloned().collect();
                    }
                    _ if deleted_ids.contains(value) => *value = Value::Null,
                    _ => {}
                }
            }
            self.append_versions(referrers, Origin::Unreported);
        }
        Ok(())
    }

    /// Returns the live instances with `ids`, as successors of their stored versions.
    fn find_versions(&self, kind: InstanceKind, ids: &BTreeSet<Value>) -> Vec<InstanceVersion> {
        let get_external_id =
            |id: &Value| if let Value::Node(id) = id { Value::new_string(&id.1) } else { Value::Null };
        let external_ids: Vec<Value> = ids.iter().map(get_external_id).collect();
        if ids.is_empty() {
            return Vec::new();
        }
        let mut versions = self.collect_versions(|table| {
            if table.kind == kind { table.find_live("externalId", &external_ids) } else { Vec::new() }
        });
        versions.retain(|version| ids.contains(&version.get_id()));
        versions
    }

    /// Returns the live instances that refer to one of `node_ids` in a column whose key satisfies `is_selected`.
    fn find_referrers(
        &self,
        node_ids: &BTreeSet<Value>,
        is_selected: fn(&str) -> bool,
    ) -> Vec<InstanceVersion> {
        self.collect_versions(|table| {
            let relations = table
                .columns
                .iter()
                .filter(|(key, column)| is_selected(key) && column.kind.scalar == Scalar::Direct);
            let positions: BTreeSet<usize> =
                relations.flat_map(|(key, _)| table.find_live(key, node_ids)).collect();
            positions.into_iter().collect()
        })
    }

    fn collect_versions(&self, select_positions: impl Fn(&Table) -> Vec<usize>) -> Vec<InstanceVersion> {
        let mut versions = Vec::new();
        for (table_index, table) in self.tables.iter().enumerate() {
            for position in select_positions(table) {
                let version = InstanceVersion::from_table(table, position);
                versions.push(InstanceVersion { predecessor: Some((table_index, position)), ..version });
            }
        }
        versions
    }

    fn append_tombstones(&mut self, mut versions: Vec<InstanceVersion>, behaviour: &Behaviour) {
        for version in &mut versions {
            version.increment_version(self.get_write_time());
            version.set_integer("deletedTime", self.get_write_time());
            if behaviour.tombstones_lack_properties {
                version.fields.retain(|key, _| !key.contains('/'));
            }
        }
        self.append_versions(versions, Origin::Delete);
    }

    fn append_versions(&mut self, versions: Vec<InstanceVersion>, origin: Origin) {
        let mut groups: BTreeMap<_, Vec<InstanceVersion>> = BTreeMap::new();
        for version in versions {
            groups.entry((version.kind, version.containers.clone())).or_default().push(version);
        }
        for ((kind, containers), versions) in groups {
            let mut table = build_table(kind, containers, &versions);
            let get_internal_id = |(position, version): (usize, &InstanceVersion)| match version.predecessor {
                Some((index, old_position)) => self.tables[index].get_internal_id(index, old_position),
                None => table.get_internal_id(self.tables.len(), position),
            };
            let internal_ids = versions.iter().enumerate().map(get_internal_id).collect();
            (table.origin, table.written_ms) = (origin, Some(self.get_write_time()));
            table.inherited_ids = Some(internal_ids);
            self.supersede_versions(&versions);
            self.tables.push(Arc::new(table));
        }
    }

    fn supersede_versions(&mut self, versions: &[InstanceVersion]) {
        let mut positions_by_table: BTreeMap<usize, Vec<u32>> = BTreeMap::new();
        for (table_index, position) in versions.iter().filter_map(|version| version.predecessor) {
            positions_by_table.entry(table_index).or_default().push(position as u32);
        }
        for (table_index, positions) in positions_by_table {
            self.supersede_positions(table_index, positions);
        }
    }

    /// Marks `positions` as replaced by the table that is appended next.
    fn supersede_positions(&mut self, table_index: usize, positions: Vec<u32>) {
        let supersession = Supersession { table_index: self.tables.len(), positions: positions.into() };
        Arc::make_mut(&mut self.tables[table_index]).supersessions.push(supersession);
    }
}

fn build_table(kind: InstanceKind, containers: BTreeSet<String>, versions: &[InstanceVersion]) -> Table {
    let order = RowOrder::new_sequential(versions.len());
    let space_type = Type { scalar: Scalar::Text { collated: false }, list: false };
    let mut types = BTreeMap::from([("space", &space_type)]);
    types.extend(
        versions.iter().flat_map(|version| &version.fields).map(|(key, field)| (key.as_str(), &field.0)),
    );
    let build_column = |(key, column_type): (&str, &Type)| {
        let get_value =
            |version: &InstanceVersion| version.fields.get(key).map_or(Value::Null, |field| field.1.clone());
        let values: Vec<Value> = versions.iter().map(get_value).collect();
        (key.to_owned(), Arc::new(Column::new(column_type.clone(), order, None, Box::new(|| values))))
    };
    Table::new(kind, order, containers, types.into_iter().map(build_column).collect())
}
