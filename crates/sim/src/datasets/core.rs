//! The part of CogniteCore that analysts use most.

use serde_json::json;

use super::units::UNITS;
use crate::{Instances, Model, Project, View};

pub(super) fn add_core_model(project: Project) -> Project {
    let described = |name, properties: &[(&str, &str)]| {
        View::new(name, properties).with_parent_view("CogniteDescribable")
    };
    let sourced =
        |name, properties: &[(&str, &str)]| described(name, properties).with_parent_view("CogniteSourceable");
    let (assets, equipment) =
        (("assets", "direct[]:CogniteAsset"), ("equipment", "direct[]:CogniteEquipment"));
    let describable = [("name", "text"), ("description", "text"), ("tags", "text[]"), ("aliases", "text[]")];
    let sourceable = [
        ("sourceId", "text"),
        ("sourceContext", "text"),
        ("sourceCreatedTime", "timestamp"),
        ("sourceUpdatedTime", "timestamp"),
    ];
    let asset = [
        ("parent", "direct:CogniteAsset"),
        ("root", "direct:CogniteAsset"),
        ("path", "direct[]:CogniteAsset"),
    ];
    let series = [
        ("type", "enum!:numeric,string,state"),
        ("isStep", "boolean!"),
        ("sourceUnit", "text"),
        ("unit", "direct:CogniteUnit"),
        assets,
        equipment,
    ];
    let activity = [
        ("startTime", "timestamp"),
        ("endTime", "timestamp"),
        assets,
        equipment,
        ("timeSeries", "direct[]:CogniteTimeSeries"),
    ];
    let model = Model::new("cdf_cdm", "CogniteCore", "v1")
        .with_description("Concepts that all industrial data models share")
        .with_view(View::new("CogniteDescribable", &describable).for_nodes_and_edges())
        .with_view(View::new("CogniteSourceable", &sourceable).for_nodes_and_edges().with_index("sourceId"))
        .with_view(
            sourced("CogniteAsset", &asset)
                .with_description("A system or place in a plant's hierarchy")
                .with_reverse_relation("children", "CogniteAsset", "parent")
                .with_reverse_relation("timeSeries", "CogniteTimeSeries", "assets"),
        )
        .with_view(sourced(
            "CogniteEquipment",
            &[("asset", "direct:CogniteAsset"), ("serialNumber", "text"), ("manufacturer", "text")],
        ))
        .with_view(sourced("CogniteTimeSeries", &series).with_description("A series of datapoints"))
        .with_view(
            sourced("CogniteActivity", &activity)
                .with_description("Work that takes a span of time")
                .with_index("startTime"),
        )
        .with_view(described("CogniteUnit", &[("symbol", "text"), ("quantity", "text")]));
    let units = UNITS.iter().map(|unit| json!({"externalId": unit.id, "name": unit.name, "symbol": unit.symbol, "quantity": unit.get_quantity()}));
    project
        .with_model(model)
        .with_instances(Instances::from_rows("CogniteUnit", units).with_space("cdf_cdm_units"))
}
