//! Data models, views and containers: read from any form that the API uses, kept in the form that it returns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value as Json, json};

use crate::store::{DAY_MS, InstanceKind, Scalar, Type};

pub const GLOBAL_SPACES: [&str; 4] = ["cdf_cdm", "cdf_cdm_3d", "cdf_cdm_units", "cdf_idm"];

pub const FIRST_CREATED_MS: i64 = 1_704_067_200_000;

/// Deeper inheritance is reported as a cycle.
const MAX_INHERITANCE_DEPTH: usize = 32;

#[derive(Clone, Default)]
pub struct Schema {
    /// By `space/Model/version`, with view references only.
    pub models: BTreeMap<String, Arc<Json>>,
    /// By `space/View/version`.
    pub views: BTreeMap<String, Arc<StoredView>>,
    /// By `space/Container`.
    pub containers: BTreeMap<String, Arc<Json>>,
    load_count: i64,
}

pub struct StoredView {
    pub key: String,
    pub document: Json,
    /// The stored properties, without connections.
    pub properties: Vec<Property>,
    pub containers: BTreeSet<String>,
}

pub struct Property {
    pub name: String,
    /// `space/Container/property`.
    pub key: String,
    pub kind: Type,
}

impl StoredView {
    pub fn find_property(&self, name: &str) -> Option<&Property> {
        self.properties.iter().find(|property| property.name == name)
    }

    pub fn get_filter(&self) -> Option<&Json> {
        self.document.get("filter").filter(|filter| !filter.is_null())
    }

    pub fn is_used_for(&self, kind: InstanceKind) -> bool {
        ["all", kind.as_str()].contains(&get_string_field(&self.document, "usedFor"))
    }
}

pub fn get_string_field<'a>(object: &'a Json, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}

pub fn format_container_key(id: &Json) -> String {
    format!("{}/{}", get_string_field(id, "space"), get_string_field(id, "externalId"))
}

pub fn format_view_key(id: &Json) -> String {
    format!("{}/{}", format_container_key(id), get_string_field(id, "version"))
}

fn build_view_reference(id: &Json) -> Json {
    json!({"type": "view", "space": id["space"], "externalId": id["externalId"], "version": id["version"]})
}

fn build_container_reference(id: &Json) -> Json {
    json!({"type": "container", "space": id["space"], "externalId": id["externalId"]})
}

fn iter_entries(object: &Json) -> impl Iterator<Item = (&String, &Json)> {
    object.as_object().into_iter().flatten()
}

fn iter_items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

/// Gives `object` the fields of `defaults` that it lacks. Anything but an object becomes one.
fn apply_defaults(object: &mut Json, defaults: &Json) {
    if !object.is_object() {
        *object = json!({});
    }
    for (field, value) in iter_entries(defaults) {
        if object[field].is_null() {
            object[field] = value.clone();
        }
    }
}

/// The parts of a document, however it nests them.
#[derive(Default)]
struct DocumentParts<'a> {
    models: Vec<&'a Json>,
    views: BTreeMap<String, &'a Json>,
    containers: Vec<&'a Json>,
}

impl<'a> DocumentParts<'a> {
    fn collect_definitions(&mut self, json: &'a Json) {
        iter_items(json).for_each(|item| self.collect_definitions(item));
        let named = json["space"].is_string() && json["externalId"].is_string();
        let versioned = named && json["version"].is_string();
        let defines = json["properties"].is_object() || json["implements"].is_array();
        match (versioned, defines) {
            (true, true) => drop(self.views.insert(format_view_key(json), json)),
            (false, true) if named => self.containers.push(json),
            (true, false) if json["views"].is_array() => self.models.push(json),
            _ => {}
        }
        for field in ["items", "dataModel", "dataModels", "views", "containers"] {
            json.get(field).into_iter().for_each(|inner| self.collect_definitions(inner));
        }
    }
}

impl Schema {
    /// Adds what the document defines, and returns its views.
    pub fn load_document(&mut self, document: &Json) -> Result<Vec<Arc<StoredView>>, String> {
        let mut parts = DocumentParts::default();
        parts.collect_definitions(document);
        if parts.views.is_empty() && parts.models.is_empty() {
            return Err("found no data model: save one from /models/datamodels/byids?inlineViews=true".into());
        }
        self.load_count += 1;
        for container in &parts.containers {
            self.add_container(container);
        }
        let views =
            parts.views.values().map(|view| self.add_view(view, &parts)).collect::<Result<Vec<_>, _>>()?;
        for model in &parts.models {
            self.add_model(model, iter_items(&model["views"]).map(build_view_reference).collect());
        }
        if let (true, Some(first)) = (parts.models.is_empty(), views.first()) {
            let space = get_string_field(&first.document, "space");
            let name = if space == "cdf_cdm" { "CogniteCore" } else { "Model" };
            let references = views.iter().map(|view| build_view_reference(&view.document)).collect();
            self.add_model(&json!({"space": space, "externalId": name, "version": "v1"}), references);
        }
        Ok(views)
    }

    /// Finds a view by `space/View/version`, or by external id alone, which takes the one added last.
    pub fn find_view(&self, name: &str) -> Result<&Arc<StoredView>, String> {
        let named =
            self.views.values().filter(|view| view.key == name || view.key.split('/').nth(1) == Some(name));
        named
            .max_by_key(|view| view.document["createdTime"].as_i64())
            .ok_or_else(|| format!("there is no view {name}"))
    }

    pub fn get_container_property_type(&self, container: &str, name: &str) -> Option<Type> {
        parse_type(&self.containers.get(container)?["properties"][name]["type"])
    }

    /// Whether a cursorable index starts with exactly these properties, given by their keys.
    pub fn has_cursorable_index(&self, keys: &[&str]) -> bool {
        self.containers.iter().any(|(container, document)| {
            iter_entries(&document["indexes"]).any(|(_, index)| {
                let names = iter_items(&index["properties"]).filter_map(Json::as_str).take(keys.len());
                let matches = names.map(|name| format!("{container}/{name}")).eq(keys.iter().copied());
                matches && index["cursorable"] == true && index["state"] == "current"
            })
        })
    }

    /// Adds the timestamps and `isGlobal`. A later load gets later timestamps.
    fn add_system_fields(&self, input: &Json) -> Json {
        let time = FIRST_CREATED_MS + self.load_count * DAY_MS;
        let mut stored = input.clone();
        apply_defaults(&mut stored, &json!({"createdTime": time, "lastUpdatedTime": time}));
        apply_defaults(
            &mut stored,
            &json!({"isGlobal": GLOBAL_SPACES.contains(&get_string_field(input, "space"))}),
        );
        stored
    }

    fn add_model(&mut self, input: &Json, views: Vec<Json>) {
        let model_fields =
            iter_entries(input).filter(|(field, _)| !["views", "containers"].contains(&field.as_str()));
        let mut model = self
            .add_system_fields(&model_fields.map(|(field, value)| (field.clone(), value.clone())).collect());
        model["views"] = views.into();
        self.models.insert(format_view_key(input), Arc::new(model));
    }

    /// Containers have no versions, so a new definition adds to the old one.
    fn add_container(&mut self, input: &Json) {
        let key = format_container_key(input);
        let mut container = self.add_system_fields(input);
        let old = self.containers.remove(&key).unwrap_or_default();
        apply_defaults(&mut container, &json!({"usedFor": old["usedFor"].as_str().unwrap_or("node")}));
        let flags =
            json!({"nullable": true, "immutable": false, "autoIncrement": false, "constraintState": {}});
        let current = json!({"state": "current"});
        for (field, defaults) in [("properties", &flags), ("indexes", &current), ("constraints", &current)] {
            let members = container[field].as_object_mut().into_iter().flat_map(Map::values_mut);
            members.for_each(|member| apply_defaults(member, defaults));
            apply_defaults(&mut container[field], &old[field]);
        }
        self.containers.insert(key, Arc::new(container));
    }

    fn collect_inherited_properties(
        &self,
        view: &Json,
        parts: &DocumentParts,
        depth: usize,
    ) -> Result<Map<String, Json>, String> {
        if depth > MAX_INHERITANCE_DEPTH {
            return Err(format!("the view {} implements itself", format_view_key(view)));
        }
        let mut properties = Map::new();
        for key in iter_items(&view["implements"]).map(format_view_key) {
            // A missing parent can be skipped: views from the API list their inherited properties.
            let stored = self.views.get(&key).map(|parent| &parent.document);
            if let Some(parent) = parts.views.get(&key).copied().or(stored) {
                properties.extend(self.collect_inherited_properties(parent, parts, depth + 1)?);
            }
        }
        properties.extend(
            iter_entries(&view["properties"]).map(|(name, property)| (name.clone(), property.clone())),
        );
        Ok(properties)
    }

    fn add_view(&mut self, input: &Json, parts: &DocumentParts) -> Result<Arc<StoredView>, String> {
        let key = format_view_key(input);
        let mut definitions = self.collect_inherited_properties(input, parts, 0)?;
        let mut properties = Vec::new();
        let mut mapped = BTreeMap::new();
        for (name, definition) in &mut definitions {
            if definition.get("container").is_none_or(|container| !container.is_object()) {
                complete_connection(definition);
                continue;
            }
            let kind = self.complete_property(definition, input).ok_or_else(|| {
                format!(
                    "the property {name} of {key} has no known type: save the model with inlineViews=true, \
                     or add its containers"
                )
            })?;
            let container = format_container_key(&definition["container"]);
            let key = format!("{container}/{}", get_string_field(definition, "containerPropertyIdentifier"));
            properties.push(Property { name: name.clone(), key, kind });
            mapped.insert(container, definition["container"].clone());
        }

        let mut uses =
            mapped.keys().map(|container| get_string_field(&self.containers[container], "usedFor"));
        let used_for = uses.find(|used_for| *used_for != "all").unwrap_or("all");
        let mut document = self.add_system_fields(input);
        let queryable = !mapped.is_empty() || !input["filter"].is_null();
        apply_defaults(
            &mut document,
            &json!({"writable": !mapped.is_empty(), "queryable": queryable, "usedFor": used_for}),
        );
        document["implements"] = iter_items(&input["implements"]).map(build_view_reference).collect();
        document["mappedContainers"] = mapped.values().cloned().collect();
        document["properties"] = definitions.into();
        let containers = mapped.into_keys().collect();
        let view = Arc::new(StoredView { key: key.clone(), document, properties, containers });
        self.views.insert(key, view.clone());
        Ok(view)
    }

    /// Completes a view property from its container, and adds the property to the container if it is missing.
    fn complete_property(&mut self, definition: &mut Json, view: &Json) -> Option<Type> {
        definition["container"] = build_container_reference(&definition["container"]);
        let container = format_container_key(&definition["container"]);
        let name = get_string_field(definition, "containerPropertyIdentifier").to_owned();
        if self.get_container_property_type(&container, &name).is_none() {
            parse_type(&definition["type"])?;
            let id = &definition["container"];
            let existing = self.containers.get(&container);
            let used_for = existing.map_or(&view["usedFor"], |existing| &existing["usedFor"]).clone();
            let mut kind = definition["type"].clone();
            kind.as_object_mut()?.shift_remove("source");
            self.add_container(&json!({
                "space": id["space"], "externalId": id["externalId"], "usedFor": used_for,
                "properties": {&name: {"type": kind, "nullable": definition["nullable"]}},
            }));
        }
        apply_defaults(definition, &self.containers[&container]["properties"][&name]);
        apply_defaults(&mut definition["type"], &json!({"list": false}));
        let target = definition.as_object_mut()?.shift_remove("source");
        if let Some(target) =
            target.or_else(|| definition["type"].get("source").cloned()).filter(Json::is_object)
        {
            definition["type"]["source"] = build_view_reference(&target);
        }
        parse_type(&definition["type"])
    }
}

fn complete_connection(definition: &mut Json) {
    apply_defaults(definition, &json!({"connectionType": "multi_edge_connection"}));
    definition["source"] = build_view_reference(&definition["source"]);
    if definition["through"].is_object() {
        let source = &definition["through"]["source"];
        definition["through"]["source"] = if source["version"].is_null() {
            build_container_reference(source)
        } else {
            build_view_reference(source)
        };
    } else {
        apply_defaults(definition, &json!({"direction": "outwards"}));
    }
}

fn parse_type(kind: &Json) -> Option<Type> {
    let scalar = match kind["type"].as_str()? {
        "text" => {
            Scalar::Text { collated: kind["collation"].as_str().is_some_and(|name| name != "ucs_basic") }
        }
        "boolean" => Scalar::Boolean,
        "int32" => Scalar::Int32,
        "int64" => Scalar::Int64,
        "float32" => Scalar::Float32,
        "float64" => Scalar::Float64,
        "timestamp" => Scalar::Timestamp,
        "date" => Scalar::Date,
        "json" => Scalar::Json,
        "direct" => Scalar::Direct,
        "enum" => Scalar::Enum(iter_entries(&kind["values"]).map(|(id, _)| id.clone()).collect()),
        "timeseries" | "file" | "sequence" => Scalar::Reference,
        _ => return None,
    };
    Some(Type { scalar, list: kind["list"] == true })
}
