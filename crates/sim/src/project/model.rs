//! A compact way to write data models.

use serde_json::{Map, Value as Json, json};

/// A data model. Its views take its space and version, and each gets a container of its own name.
#[derive(Clone, Default)]
pub struct Model {
    space: String,
    external_id: String,
    version: String,
    description: Option<String>,
    views: Vec<View>,
    included: Vec<String>,
}

/// A view of a [`Model`]. Other views are named by external id, or as `space/View/version` if in another model.
#[derive(Clone, Default)]
pub struct View {
    external_id: String,
    description: Option<String>,
    used_for: &'static str,
    filter: Option<Json>,
    implements: Vec<String>,
    members: Vec<Member>,
    indexes: Vec<String>,
}

#[derive(Clone)]
struct Member {
    name: String,
    description: String,
    definition: Definition,
}

#[derive(Clone)]
enum Definition {
    Stored(String),
    Reverse { view: String, through: String },
    Edge { view: String, edge_type: String },
}

impl View {
    /// A view of nodes, from pairs of property name and type.
    ///
    /// A type is CDF's name for it, then `[]` for a list, `!` if it is not nullable, and a detail after a colon:
    /// `text:en-US` (collation), `float64:length:m` (unit), `direct[]:Owner` (target), `enum:on,off` (values).
    pub fn new(external_id: &str, properties: &[(&str, &str)]) -> Self {
        let view = Self { external_id: external_id.into(), used_for: "node", ..Self::default() };
        properties.iter().fold(view, |view, (name, kind)| view.with_property(name, kind, ""))
    }

    /// Adds a stored property. `kind` has the syntax that [`View::new`] describes.
    pub fn with_property(self, name: &str, kind: &str, description: &str) -> Self {
        self.push_member(name, description, Definition::Stored(kind.into()))
    }

    /// A connection to the nodes of `view` whose relation `through` points here.
    pub fn with_reverse_relation(self, name: &str, view: &str, through: &str) -> Self {
        self.push_member(name, "", Definition::Reverse { view: view.into(), through: through.into() })
    }

    /// A connection to the nodes of `view`, along outward edges of the type `space:external_id`.
    pub fn with_edge_connection(self, name: &str, view: &str, edge_type: &str) -> Self {
        self.push_member(name, "", Definition::Edge { view: view.into(), edge_type: edge_type.into() })
    }

    /// Sets the view's description.
    pub fn with_description(self, text: &str) -> Self {
        Self { description: Some(text.into()), ..self }
    }

    /// Makes it a view of edges.
    pub fn for_edges(self) -> Self {
        Self { used_for: "edge", ..self }
    }

    /// Makes it a view of both nodes and edges.
    pub fn for_nodes_and_edges(self) -> Self {
        Self { used_for: "all", ..self }
    }

    /// Sets the filter, in the API's syntax, that selects the view's instances.
    pub fn with_filter(self, filter: Json) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// Inherits the properties of `view` (`implements` in the API).
    pub fn with_parent_view(mut self, view: &str) -> Self {
        self.implements.push(view.into());
        self
    }

    /// Adds a cursorable index, so that a sort on `property` can be paginated.
    pub fn with_index(mut self, property: &str) -> Self {
        self.indexes.push(property.into());
        self
    }

    fn push_member(mut self, name: &str, description: &str, definition: Definition) -> Self {
        self.members.push(Member { name: name.into(), description: description.into(), definition });
        self
    }
}

impl Model {
    /// Creates a data model without views.
    pub fn new(space: &str, external_id: &str, version: &str) -> Self {
        Self {
            space: space.into(),
            external_id: external_id.into(),
            version: version.into(),
            ..Self::default()
        }
    }

    /// Sets the data model's description.
    pub fn with_description(self, text: &str) -> Self {
        Self { description: Some(text.into()), ..self }
    }

    /// Adds a view and its container.
    pub fn with_view(mut self, view: View) -> Self {
        self.views.push(view);
        self
    }

    /// Lists a view that another model defines, as `space/View/version`.
    pub fn with_included_view(mut self, view: &str) -> Self {
        self.included.push(view.into());
        self
    }

    pub(super) fn to_json(&self) -> Json {
        let (mut views, containers): (Vec<_>, Vec<_>) =
            self.views.iter().map(|view| self.build_definitions(view)).unzip();
        views.extend(self.included.iter().map(|view| self.build_view_reference(view)));
        let mut model = json!({
            "space": self.space, "externalId": self.external_id, "version": self.version, "name": self.external_id,
        });
        if let Some(description) = &self.description {
            model["description"] = description.as_str().into();
        }
        model["views"] = views.into();
        model["containers"] = containers.into();
        model
    }

    fn build_view_reference(&self, view: &str) -> Json {
        let (space, external_id, version) = match view.split('/').collect::<Vec<_>>()[..] {
            [space, external_id, version] => (space, external_id, version),
            _ => (self.space.as_str(), view, self.version.as_str()),
        };
        json!({"type": "view", "space": space, "externalId": external_id, "version": version})
    }

    /// The view and its container (null if it stores nothing), as a client would create them.
    fn build_definitions(&self, view: &View) -> (Json, Json) {
        let mut container = json!({"space": self.space, "externalId": view.external_id});
        let (mut properties, mut stored) = (Map::new(), Map::new());
        for Member { name, description, definition } in &view.members {
            let mut property = match definition {
                Definition::Stored(kind) => {
                    stored.insert(name.clone(), build_container_property(kind));
                    let mut property = json!({"container": container, "containerPropertyIdentifier": name});
                    if let Some((_, target)) = kind.split_once(':').filter(|_| kind.starts_with("direct")) {
                        property["source"] = self.build_view_reference(target);
                    }
                    property
                }
                Definition::Reverse { view, through } => json!({
                    "connectionType": "multi_reverse_direct_relation", "source": self.build_view_reference(view),
                    "through": {"source": self.build_view_reference(view), "identifier": through},
                    "targetsList": self.is_list(view, through),
                }),
                Definition::Edge { view, edge_type } => {
                    let (space, external_id) = edge_type.split_once(':').unwrap_or((&self.space, edge_type));
                    json!({"source": self.build_view_reference(view), "type": {"space": space, "externalId": external_id}})
                }
            };
            if !description.is_empty() {
                property["description"] = description.as_str().into();
            }
            properties.insert(name.clone(), property);
        }

        let mut document = json!({
            "space": self.space, "externalId": view.external_id, "version": self.version, "usedFor": view.used_for,
            "implements": view.implements.iter().map(|parent| self.build_view_reference(parent)).collect::<Json>(),
        });
        document["properties"] = properties.into();
        if let Some(description) = &view.description {
            document["description"] = description.as_str().into();
        }
        if let Some(filter) = &view.filter {
            document["filter"] = filter.clone();
        }
        if stored.is_empty() {
            return (document, Json::Null);
        }
        let index = |name: &String| json!({"indexType": "btree", "properties": [name], "cursorable": true, "bySpace": false});
        container["indexes"] = view.indexes.iter().map(|name| (name.clone(), index(name))).collect();
        container["usedFor"] = view.used_for.into();
        container["properties"] = stored.into();
        (document, container)
    }

    fn is_list(&self, view: &str, property: &str) -> bool {
        let members = self
            .views
            .iter()
            .filter(|candidate| candidate.external_id == view)
            .flat_map(|candidate| &candidate.members);
        let mut named = members.filter(|member| member.name == property);
        named.any(|member| matches!(&member.definition, Definition::Stored(kind) if kind.contains("[]")))
    }
}

fn build_container_property(type_spec: &str) -> Json {
    let (head, detail) = type_spec.split_once(':').unwrap_or((type_spec, ""));
    let name = head.trim_end_matches(['[', ']', '!']);
    let mut kind = json!({"type": name, "list": head.contains("[]")});
    match (name, detail) {
        ("text", "") => kind["collation"] = "ucs_basic".into(),
        ("text", collation) => kind["collation"] = collation.into(),
        ("enum", values) => kind["values"] = values.split(',').map(|id| (id, json!({}))).collect(),
        ("direct", _) | (_, "") => {}
        (_, unit) => kind["unit"] = json!({"externalId": unit}),
    }
    json!({"type": kind, "nullable": !head.contains('!')})
}
