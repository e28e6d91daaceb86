//! The readable fields of instances, and their Arrow types.

use std::fmt;
use std::sync::Arc;

use arrow_schema::{DataType, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::{Property, PropertyType, View};

pub(crate) const INSTANCE_CAPABILITIES: &str =
    "dataModelInstancesAcl:READ on the instances' spaces and dataModelsAcl:READ on the view's";

/// Whether an instance is a node or an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InstanceKind {
    Node,
    Edge,
}

/// The nodes or the edges of a view; with no view, all of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InstanceSource {
    pub view: Option<Arc<View>>,
    pub kind: InstanceKind,
}

/// A built-in field of an instance, or a property of its view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum InstanceField {
    /// Space and external id together.
    Identity,
    CreatedTime,
    LastUpdatedTime,
    DeletedTime,
    Type,
    StartNode,
    EndNode,
    Space,
    ExternalId,
    /// An index into the view's `properties`.
    Property(usize),
    Version,
}

/// Fields that name an instance are read by `Space`, `ExternalId` or `InstanceId`; all others by `Value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FieldComponent {
    Value,
    Space,
    ExternalId,
    /// The text `space:external_id`.
    InstanceId,
}

/// One component of a field, read as an Arrow column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Column {
    pub field: InstanceField,
    pub component: FieldComponent,
}

impl Column {
    pub const SPACE: Column = Column { field: InstanceField::Identity, component: FieldComponent::Space };
    pub const EXTERNAL_ID: Column =
        Column { field: InstanceField::Identity, component: FieldComponent::ExternalId };

    /// The column that holds the value of `field`.
    pub const fn from_field(field: InstanceField) -> Self {
        Self { field, component: FieldComponent::Value }
    }
}

impl InstanceSource {
    /// Returns the view property that `field` refers to, if it is one.
    pub fn get_property(&self, field: InstanceField) -> Option<&Property> {
        match field {
            InstanceField::Property(index) => self.view.as_ref()?.properties.get(index),
            _ => None,
        }
    }

    /// The field's name in CDF.
    pub fn get_field_name(&self, field: InstanceField) -> &str {
        match field {
            InstanceField::Identity => "instanceId",
            InstanceField::CreatedTime => "createdTime",
            InstanceField::LastUpdatedTime => "lastUpdatedTime",
            InstanceField::DeletedTime => "deletedTime",
            InstanceField::Version => "version",
            InstanceField::Type => "type",
            InstanceField::StartNode => "startNode",
            InstanceField::EndNode => "endNode",
            InstanceField::Space => "space",
            InstanceField::ExternalId => "externalId",
            InstanceField::Property(_) => self.get_property(field).map_or("", |property| &property.name),
        }
    }

    /// Whether `field` is a list property.
    pub fn is_list(&self, field: InstanceField) -> bool {
        self.get_property(field).is_some_and(|property| property.list)
    }

    /// Returns the Arrow type of `column`.
    pub fn get_data_type(&self, column: Column) -> DataType {
        let item = match self.get_value_type(column.field) {
            PropertyType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            PropertyType::Boolean => DataType::Boolean,
            PropertyType::Int32 | PropertyType::Int64 => DataType::Int64,
            PropertyType::Float32 | PropertyType::Float64 => DataType::Float64,
            PropertyType::Date => DataType::Date32,
            _ => DataType::Utf8,
        };
        if self.is_list(column.field) { DataType::new_list(item, true) } else { item }
    }

    /// Returns the type of `field`, or of its items if it is a list.
    pub(crate) fn get_value_type(&self, field: InstanceField) -> &PropertyType {
        use InstanceField::{CreatedTime, DeletedTime, EndNode, LastUpdatedTime, StartNode, Type};
        match (field, self.get_property(field)) {
            (_, Some(property)) => &property.kind,
            (CreatedTime | LastUpdatedTime | DeletedTime, _) => &PropertyType::Timestamp,
            (InstanceField::Version, _) => &PropertyType::Int64,
            (Type | StartNode | EndNode, _) => &PropertyType::Direct { target: None },
            _ => &PropertyType::Text { byte_order: true },
        }
    }

    /// The schema of batches with these columns. Every field is nullable.
    pub fn build_schema(&self, columns: &[Column]) -> SchemaRef {
        let field = |column: &Column| {
            let suffix = match column.component {
                FieldComponent::Value => "",
                FieldComponent::Space => ".space",
                FieldComponent::ExternalId => ".externalId",
                FieldComponent::InstanceId => ".instanceId",
            };
            let name = format!("{}{suffix}", self.get_field_name(column.field));
            arrow_schema::Field::new(name, self.get_data_type(*column), true)
        };
        Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
    }

    /// How filters and sorts name the field.
    pub(crate) fn build_property_path(&self, field: InstanceField) -> Json {
        match (field, &self.view) {
            (InstanceField::Property(_), Some(view)) => {
                json!([view.id.space, view.id.to_path_segment(), self.get_field_name(field)])
            }
            _ => json!([self.kind, self.get_field_name(field)]),
        }
    }
}

impl fmt::Display for InstanceSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.view, self.kind) {
            (Some(view), _) => write!(f, "view {}", view.id),
            (None, InstanceKind::Node) => f.write_str("all nodes"),
            (None, InstanceKind::Edge) => f.write_str("all edges"),
        }
    }
}
