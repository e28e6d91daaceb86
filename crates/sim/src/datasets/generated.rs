//! Rows for a data model that a user has saved from the API.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::{
    DAY_MS, HOUR_MS, START_OF_2025_MS, generate_float, generate_signal, hash_index, round_to_hundredths,
    scale_row_count,
};
use crate::project::{Property, StoredView, format_view_key, get_string_field};
use crate::store::{InstanceKind, Scalar};
use crate::{Error, Instances, Project, Result, Series};

const SPACE: &str = "sample";
const SERIES_CONTAINER: &str = "cdf_cdm/CogniteTimeSeries";
const MAX_SERIES_COUNT: usize = 2_000;
/// Distinct values of a property, so that groups and joins have something to find.
const DISTINCT_VALUE_COUNT: usize = 50;

/// A document may bring its own rows, as `"instances": {"View": [{"externalId": …, "property": …}]}`.
pub(super) fn add_document(mut project: Project, json: &str, scale: f64) -> Result<Project> {
    let document: Json =
        serde_json::from_str(json).map_err(|error| Error::Invalid(format!("it is not JSON: {error}")))?;
    let has_only_rows = document.as_object().is_some_and(|fields| fields.keys().eq(["instances"]));
    let views = if has_only_rows {
        Vec::new()
    } else {
        project.schema.load_document(&document).map_err(Error::Invalid)?
    };
    if document["instances"].is_object() || scale == 0.0 {
        return parse_instances(&document).fold(project, Project::with_instances).finish_building();
    }
    let rows = scale_row_count(100, scale, 1);
    let mut name_counts = HashMap::new();
    let mut id_prefix = |view: &StoredView| {
        let name = get_string_field(&view.document, "externalId");
        let occurrence_count: &mut usize = name_counts.entry(name.to_owned()).or_default();
        *occurrence_count += 1;
        if *occurrence_count == 1 { name.to_owned() } else { format!("{name}.{occurrence_count}") }
    };
    let id_prefixes: HashMap<_, _> = views.iter().map(|view| (view.key.clone(), id_prefix(view))).collect();
    let any_node = views
        .iter()
        .find(|view| view.is_used_for(InstanceKind::Node))
        .map_or("node", |view| &id_prefixes[&view.key]);
    for view in views.iter().filter(|view| !view.containers.is_empty()) {
        for kind in
            [InstanceKind::Node, InstanceKind::Edge].into_iter().filter(|kind| view.is_used_for(*kind))
        {
            project = project.with_instances(satisfy_view_filter(
                view.get_filter(),
                view,
                generate_instances(view, kind, rows, &id_prefixes, any_node),
            ));
        }
        project = generate_edges(view, rows, &id_prefixes).fold(project, Project::with_instances);
        if view.containers.contains(SERIES_CONTAINER) {
            for number in 0..rows.min(MAX_SERIES_COUNT) {
                let id = format!("{SPACE}:{}-{number}", id_prefixes[&view.key]);
                let series = Series::up_to_now(&id, START_OF_2025_MS, HOUR_MS, move |time| {
                    round_to_hundredths(100.0 * generate_signal(time, number))
                });
                project = project.with_series(series.without_node());
            }
        }
    }
    project.finish_building()
}

fn parse_instances(document: &Json) -> impl Iterator<Item = Instances> {
    let batch = |(view, rows): (&String, &Json)| {
        Instances::from_rows(view, rows.as_array().cloned().unwrap_or_default())
    };
    document["instances"].as_object().into_iter().flatten().map(batch)
}

fn generate_instances(
    view: &Arc<StoredView>,
    kind: InstanceKind,
    rows: usize,
    id_prefixes: &HashMap<String, String>,
    any_node: &str,
) -> Instances {
    let id_prefix = id_prefixes[&view.key].clone();
    let node = |id_prefix: &str| {
        let id_prefix = id_prefix.to_owned();
        move |number: usize| format!("{SPACE}:{id_prefix}-{}", number % rows)
    };
    let mut batch = Instances::new(kind, &view.key, rows).with_space(SPACE);
    if kind == InstanceKind::Edge {
        let (start, end) = (node(any_node), node(any_node));
        batch = batch
            .with_constant("@type", format!("{SPACE}:{id_prefix}"))
            .with_field("startNode", start)
            .with_field("endNode", move |i| end(i + 1));
    }
    batch = batch.with_external_id(move |i| format!("{id_prefix}-{i}"));
    for (salt, property) in view.properties.iter().enumerate() {
        let definition = &view.document["properties"][&property.name];
        let target = node(
            id_prefixes.get(&format_view_key(&definition["type"]["source"])).map_or(any_node, String::as_str),
        );
        let Property { name, kind, key } = property;
        if *key == format!("{SERIES_CONTAINER}/type") {
            batch = batch.with_constant(name, "numeric");
            continue;
        }
        let (label, kind, nullable) = (name.clone(), kind.clone(), definition["nullable"] != false);
        let value = move |index: usize| {
            let generate_item = |number| generate_value(&kind.scalar, &label, number, &target);
            match index {
                _ if nullable && index % 10 == 9 => Json::Null,
                _ if kind.list => (0..index % 4).map(|item| generate_item(index + item)).collect(),
                _ => generate_item(index),
            }
        };
        batch = batch.with_dictionary(name, DISTINCT_VALUE_COUNT, value, move |i| hash_index(i, salt));
    }
    batch
}

/// Sets the fields that the view's own `filter` tests, so that the generated instances match it.
fn satisfy_view_filter(filter: Option<&Json>, view: &StoredView, batch: Instances) -> Instances {
    let Some(filter) = filter else { return batch };
    let parts = filter["and"].as_array().into_iter().flatten().chain(filter["or"].get(0));
    let batch = parts.fold(batch, |batch, part| satisfy_view_filter(Some(part), view, batch));
    let (path, value) = match filter.get("in") {
        Some(in_list) => (&in_list["property"], &in_list["values"][0]),
        None => (&filter["equals"]["property"], &filter["equals"]["value"]),
    };
    let path: Vec<_> = path.as_array().into_iter().flatten().filter_map(Json::as_str).collect();
    let field = match path[..] {
        [_, base @ ("type" | "space")] => format!("@{base}"),
        [space, source, name] if format!("{space}/{source}") == view.key => name.to_owned(),
        [_, container, _] if !container.contains('/') => path.join("/"),
        _ => return batch,
    };
    let is_list = view
        .properties
        .iter()
        .any(|property| property.kind.list && [&property.name, &property.key].contains(&&field));
    batch.with_constant(&field, if is_list && !value.is_array() { json!([value]) } else { value.clone() })
}

/// Edges for each of the view's edge connections.
fn generate_edges(
    view: &StoredView,
    rows: usize,
    id_prefixes: &HashMap<String, String>,
) -> impl Iterator<Item = Instances> {
    let definitions = view.document["properties"].as_object().into_iter().flatten();
    definitions.filter_map(move |(name, definition)| {
        let (source_prefix, target_prefix) = (
            id_prefixes[&view.key].clone(),
            id_prefixes.get(&format_view_key(&definition["source"]))?.clone(),
        );
        let id_prefix = format!("{source_prefix}.{name}");
        let (start, end) = if definition["direction"].as_str()? == "inwards" {
            (target_prefix, source_prefix)
        } else {
            (source_prefix, target_prefix)
        };
        let edges = Instances::new_edges("", rows)
            .with_space(SPACE)
            .with_external_id(move |i| format!("{id_prefix}-{i}"));
        let edges = edges.with_field("startNode", move |i| format!("{SPACE}:{start}-{i}"));
        let edges =
            edges.with_field("endNode", move |i| format!("{SPACE}:{end}-{}", hash_index(i, 0) % rows));
        Some(edges.with_constant("type", definition["type"].clone()))
    })
}

fn generate_value(scalar: &Scalar, name: &str, number: usize, target: impl Fn(usize) -> String) -> Json {
    match scalar {
        Scalar::Text { .. } | Scalar::Reference => format!("{name} {number}").into(),
        Scalar::Boolean => number.is_multiple_of(2).into(),
        Scalar::Int32 | Scalar::Int64 => (hash_index(number, 1) % 1_000).into(),
        Scalar::Float32 | Scalar::Float64 => generate_float(0.0, 100.0, number, 2).into(),
        Scalar::Timestamp => (START_OF_2025_MS + number as i64 * 173 * HOUR_MS).into(),
        Scalar::Date => (START_OF_2025_MS / DAY_MS + number as i64 * 7).into(),
        Scalar::Json => json!({"number": number}),
        Scalar::Direct => target(number).into(),
        Scalar::Enum(values) => values.get(number % values.len().max(1)).cloned().into(),
    }
}
