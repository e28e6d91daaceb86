//! Data models and views, read from the form in which CDF returns them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{DataModelId, InstanceId, ViewId};

/// One version of a data model.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataModel {
    #[serde(flatten)]
    pub id: DataModelId,
    pub name: Option<String>,
    pub description: Option<String>,
    #[serde(default)]
    pub created_time: i64,
    #[serde(default)]
    pub last_updated_time: i64,
    #[serde(default)]
    pub is_global: bool,
    #[serde(default)]
    pub views: Vec<ViewId>,
}

/// One version of a view, including inherited properties.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WireView")]
pub struct View {
    pub id: ViewId,
    pub name: Option<String>,
    pub description: Option<String>,
    pub used_for: UsedFor,
    pub queryable: bool,
    /// Whether a filter of its own decides which instances it holds.
    pub has_filter: bool,
    /// Sorted by name, since CDF's order is not stable.
    pub properties: Vec<Property>,
    pub connections: Vec<Connection>,
    /// Whether it may hold instances in global spaces, which CDF returns only when a filter names the space.
    pub may_hold_global_instances: bool,
    /// The space and external id of each container that its properties map.
    pub containers: BTreeSet<(String, String)>,
}

/// The kind of instance that a view applies to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UsedFor {
    #[default]
    Node,
    Edge,
    All,
    /// Not instances: records, and whatever CDF adds later.
    #[serde(other)]
    Record,
}

/// A view property that stores a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Property {
    pub name: String,
    pub description: Option<String>,
    pub kind: PropertyType,
    pub list: bool,
    pub unit: Option<String>,
}

/// The type of a property, or of its items if it is a list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PropertyType {
    /// With `byte_order`, CDF sorts it as Rust does.
    Text {
        byte_order: bool,
    },
    Boolean,
    Int32,
    Int64,
    Float32,
    Float64,
    Timestamp,
    Date,
    /// Also any type that CDF adds later.
    Json,
    Direct {
        target: Option<ViewId>,
    },
    Enum {
        values: Vec<String>,
    },
    /// The classic external id of a time series, file or sequence.
    Reference,
}

/// A property that holds no value, and names a way to reach other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Connection {
    pub name: String,
    pub description: Option<String>,
    pub target: ViewId,
    pub kind: ConnectionKind,
}

/// How a connection reaches its target nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ConnectionKind {
    Edge {
        edge_type: InstanceId,
        outwards: bool,
    },
    /// The target's relation `through` points here; `list` tells whether that relation is a list, if known.
    ReverseRelation {
        through: String,
        list: Option<bool>,
    },
}

impl View {
    /// Returns the targets of the reverse relations for which CDF did not say whether they go through a list.
    pub(crate) fn list_unresolved_targets(&self) -> impl Iterator<Item = &ViewId> {
        let is_unresolved = |connection: &&Connection| {
            matches!(connection.kind, ConnectionKind::ReverseRelation { list: None, .. })
        };
        self.connections.iter().filter(is_unresolved).map(|connection| &connection.target)
    }

    /// Completes those reverse relations from the properties of `targets`.
    pub(crate) fn resolve_reverse_relations(&mut self, targets: &[Arc<View>]) {
        for connection in &mut self.connections {
            if let ConnectionKind::ReverseRelation { through, list: list @ None } = &mut connection.kind
                && let Some(target) = targets.iter().find(|view| view.id == connection.target)
            {
                *list = target.find_property_index(through).map(|index| target.properties[index].list);
            }
        }
    }

    /// One of CogniteCore's views without its properties: enough to list its ids.
    pub fn from_core_view(external_id: &str) -> View {
        View {
            id: ViewId::new("cdf_cdm", external_id, "v1"),
            name: None,
            description: None,
            used_for: UsedFor::Node,
            queryable: true,
            has_filter: false,
            properties: Vec::new(),
            connections: Vec::new(),
            may_hold_global_instances: false,
            containers: BTreeSet::new(),
        }
    }

    /// Returns the index in `properties` of the property named exactly `name`.
    pub fn find_property_index(&self, name: &str) -> Option<usize> {
        self.properties.iter().position(|property| property.name == name)
    }
}

/// CDF keeps the prefix `cdf_` for its own spaces.
pub(crate) fn is_system_space(space: &str) -> bool {
    space.starts_with("cdf_")
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireView {
    #[serde(flatten)]
    id: ViewId,
    name: Option<String>,
    description: Option<String>,
    used_for: Option<UsedFor>,
    queryable: Option<bool>,
    filter: Option<IgnoredAny>,
    #[serde(default)]
    properties: BTreeMap<String, WireProperty>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireProperty {
    description: Option<String>,
    /// A property's type, or the type of an edge connection's edges.
    #[serde(rename = "type")]
    kind: Option<WireType>,
    container: Option<WireContainer>,
    source: Option<ViewId>,
    direction: Option<String>,
    through: Option<WireThrough>,
    targets_list: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum WireType {
    Value(WireValueType),
    Edge(InstanceId),
}

#[derive(Deserialize)]
struct WireValueType {
    #[serde(rename = "type")]
    name: String,
    list: Option<bool>,
    collation: Option<String>,
    unit: Option<WireUnit>,
    source: Option<ViewId>,
    values: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireUnit {
    external_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireContainer {
    space: String,
    #[serde(default)]
    external_id: String,
}

#[derive(Deserialize)]
struct WireThrough {
    identifier: String,
}

impl WireValueType {
    fn into_property(self, name: String, description: Option<String>) -> Property {
        let kind = match self.name.as_str() {
            "text" => PropertyType::Text { byte_order: self.collation.is_none_or(|tag| tag == "ucs_basic") },
            "boolean" => PropertyType::Boolean,
            "int32" => PropertyType::Int32,
            "int64" => PropertyType::Int64,
            "float32" => PropertyType::Float32,
            "float64" => PropertyType::Float64,
            "timestamp" => PropertyType::Timestamp,
            "date" => PropertyType::Date,
            "direct" => PropertyType::Direct { target: self.source },
            "enum" => PropertyType::Enum { values: self.values.unwrap_or_default().into_keys().collect() },
            "timeseries" | "file" | "sequence" => PropertyType::Reference,
            _ => PropertyType::Json,
        };
        let unit = self.unit.map(|unit| unit.external_id);
        Property { name, description, kind, list: self.list.unwrap_or(false), unit }
    }
}

impl From<WireView> for View {
    fn from(wire: WireView) -> Self {
        // A global instance has no data in a project's own containers, and a view without a filter
        // holds only instances that have data in all of its containers.
        let may_hold_global_instances = wire.filter.is_some()
            || wire
                .properties
                .values()
                .filter_map(|property| property.container.as_ref())
                .all(|container| is_system_space(&container.space));
        let containers = wire.properties.values().filter_map(|property| property.container.as_ref());
        let containers =
            containers.map(|container| (container.space.clone(), container.external_id.clone())).collect();
        let mut properties = Vec::new();
        let mut connections = Vec::new();
        for (name, property) in wire.properties {
            let description = property.description;
            let kind = match (property.kind, property.through) {
                (Some(WireType::Value(kind)), _) => {
                    properties.push(kind.into_property(name, description));
                    continue;
                }
                (Some(WireType::Edge(edge_type)), _) => ConnectionKind::Edge {
                    edge_type,
                    outwards: property.direction.as_deref() != Some("inwards"),
                },
                (None, Some(through)) => ConnectionKind::ReverseRelation {
                    through: through.identifier,
                    list: property.targets_list,
                },
                (None, None) => continue,
            };
            connections.extend(property.source.map(|target| Connection { name, description, target, kind }));
        }
        View {
            id: wire.id,
            name: wire.name,
            description: wire.description,
            used_for: wire.used_for.unwrap_or_default(),
            queryable: wire.queryable.unwrap_or(true),
            has_filter: wire.filter.is_some(),
            properties,
            connections,
            may_hold_global_instances,
            containers,
        }
    }
}
