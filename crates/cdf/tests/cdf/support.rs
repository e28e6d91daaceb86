//! Helpers shared by the unit tests and the integration tests, each of which uses a subset.
#![allow(dead_code)]

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use cdfsql_cdf::{Column, FieldComponent, InstanceField, InstanceKind, InstanceRead, InstanceSource, View};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value as Json, json};

/// Loads one of Cognite's sample files, or returns `None` if it is missing outside CI.
pub fn load_sample(name: &str) -> Option<Vec<u8>> {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../../shared/cdf-samples").join(name);
    let bytes = std::fs::read(&path).ok();
    if bytes.is_none() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{} is missing", path.display());
        eprintln!("skipped: {} is missing", path.display());
    }
    bytes
}

pub fn build_proptest_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// A view over a project's own container, from types written as `text` or `int64[]`.
pub fn build_source(properties: &[(&str, &str)]) -> InstanceSource {
    let property = |(name, kind): &(&str, &str)| {
        let kind = json!({"type": kind.trim_end_matches("[]"), "list": kind.ends_with("[]")});
        (name.to_string(), json!({"type": kind, "container": {"space": "plant"}}))
    };
    let properties: Json = properties.iter().map(property).collect();
    let view = json!({"space": "plant", "externalId": "Pump", "version": "v1", "properties": properties});
    to_node_source(serde_json::from_value(view).unwrap())
}

pub fn to_node_source(view: Arc<View>) -> InstanceSource {
    InstanceSource { view: Some(view), kind: InstanceKind::Node }
}

pub fn find_field(source: &InstanceSource, name: &str) -> InstanceField {
    InstanceField::Property(source.view.as_ref().unwrap().find_property_index(name).unwrap())
}

/// `flow`, `owner.space`, `owner.id`, `owner.instance`, `@space`, `@id` or `@instance`.
pub fn parse_column(source: &InstanceSource, name: &str) -> Column {
    let (field, part) = match name.strip_prefix('@') {
        Some(part) => (InstanceField::Identity, part),
        None => name
            .split_once('.')
            .map_or_else(|| (find_field(source, name), ""), |(name, part)| (find_field(source, name), part)),
    };
    let part = match part {
        "space" => FieldComponent::Space,
        "id" => FieldComponent::ExternalId,
        "instance" => FieldComponent::InstanceId,
        _ => FieldComponent::Value,
    };
    Column { field, component: part }
}

pub fn build_read(source: &InstanceSource, columns: &[&str]) -> InstanceRead {
    InstanceRead::new(source.clone(), columns.iter().map(|name| parse_column(source, name)).collect())
}

/// Rows as JSON, with times as microseconds and dates as days.
pub fn to_json_rows(batch: &RecordBatch) -> Vec<Json> {
    (0..batch.num_rows())
        .map(|row| batch.columns().iter().map(|array| to_json_value(array, row)).collect())
        .collect()
}

pub fn to_json_value(array: &dyn Array, row: usize) -> Json {
    use arrow_array::types::{Date32Type, Float64Type, Int64Type, TimestampMicrosecondType};
    use arrow_schema::DataType;

    match array.data_type() {
        _ if array.is_null(row) => Json::Null,
        DataType::Utf8 => json!(array.as_string::<i32>().value(row)),
        DataType::Boolean => json!(array.as_boolean().value(row)),
        DataType::Int64 => json!(array.as_primitive::<Int64Type>().value(row)),
        DataType::Float64 => json!(array.as_primitive::<Float64Type>().value(row)),
        DataType::Date32 => json!(array.as_primitive::<Date32Type>().value(row)),
        DataType::Timestamp(..) => json!(array.as_primitive::<TimestampMicrosecondType>().value(row)),
        _ => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|item| to_json_value(&items, item)).collect()
        }
    }
}

pub fn parse_epoch_ms(text: &str) -> i64 {
    chrono::DateTime::parse_from_rfc3339(text).unwrap().timestamp_millis()
}
