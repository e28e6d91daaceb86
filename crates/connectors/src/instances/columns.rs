//! The columns of a view, and where in CDF each one comes from.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, SchemaRef};
use cdfsql_cdf::{Client, Column, FieldComponent, InstanceField, InstanceKind, InstanceSource, PropertyType};
use cdfsql_planner::{NoticeSink, QueryProperties};

use crate::schema::{ColumnInfo, build_schema, build_timestamp_type};

pub(crate) struct ViewColumn {
    pub(crate) info: ColumnInfo,
    pub(crate) read: Column,
    /// A list of relations under its own name: the targets' external ids, as JSON text.
    pub(crate) ids_as_json: bool,
}

pub(crate) struct ViewTable {
    pub(crate) source: InstanceSource,
    pub(crate) client: Client,
    pub(crate) columns: Vec<ViewColumn>,
    pub(crate) schema: SchemaRef,
    pub(crate) notices: NoticeSink,
}

impl ViewTable {
    pub(crate) fn new(source: InstanceSource, client: Client, query_properties: &QueryProperties) -> Self {
        let columns = build_view_columns(&source, &query_properties.time_zone);
        let schema = build_schema(columns.iter().map(|column| &column.info));
        Self { source, client, columns, schema, notices: query_properties.notices.clone() }
    }

    pub(crate) fn get_name(&self) -> &str {
        self.source.view.as_ref().map_or("edges", |view| &view.id.external_id)
    }

    /// Returns the index of the instance id whose components are the columns at `space` and `external_id`.
    pub(crate) fn find_instance_id_column(&self, space: usize, external_id: usize) -> Option<usize> {
        let [space, external_id] = [space, external_id].map(|index| &self.columns[index]);
        let field = match (space.read.field, space.read.component, external_id.read.component) {
            (InstanceField::Space, ..) if external_id.read.field == InstanceField::ExternalId => {
                InstanceField::Identity
            }
            (field, FieldComponent::Space, FieldComponent::ExternalId) if external_id.read.field == field => {
                field
            }
            _ => return None,
        };
        self.find_column_index(field, FieldComponent::InstanceId).filter(|_| !external_id.ids_as_json)
    }

    /// Returns the index of the first column that exposes that component of `field`.
    pub(crate) fn find_column_index(&self, field: InstanceField, part: FieldComponent) -> Option<usize> {
        self.columns
            .iter()
            .position(|column| column.read == Column { field, component: part } && !column.ids_as_json)
    }
}

pub(crate) fn build_view_columns(source: &InstanceSource, time_zone: &str) -> Vec<ViewColumn> {
    let column = |name: &str, field, part, description: Option<String>| {
        let read = Column { field, component: part };
        let is_required = match field {
            InstanceField::Property(_) | InstanceField::DeletedTime => false,
            InstanceField::Type => source.kind == InstanceKind::Edge,
            _ => true,
        };
        let info = ColumnInfo {
            name: name.to_owned(),
            data_type: with_time_zone(source.get_data_type(read), time_zone),
            nullable: !is_required,
            description,
            unit: None,
            target: None,
        };
        ViewColumn { info, read, ids_as_json: false }
    };
    let own = |name, field, part, description: &str| column(name, field, part, Some(description.to_owned()));
    let relation = |name: &str, field, subject: &str| {
        [
            (FieldComponent::Space, "space", "Space"),
            (FieldComponent::ExternalId, "external_id", "External id"),
            (FieldComponent::InstanceId, "instance_id", "space:external_id"),
        ]
        .map(|(part, suffix, description_prefix)| {
            column(
                &format!("{name}_{suffix}"),
                field,
                part,
                Some(format!("{description_prefix} of {subject}")),
            )
        })
    };

    let mut all = vec![
        own("space", InstanceField::Space, FieldComponent::Value, "The instance's space"),
        own(
            "external_id",
            InstanceField::ExternalId,
            FieldComponent::Value,
            "The instance's id within its space",
        ),
    ];
    let mut additions = vec![own(
        "instance_id",
        InstanceField::Identity,
        FieldComponent::InstanceId,
        "space:external_id, a one-column key",
    )];
    for (index, property) in source.view.iter().flat_map(|view| view.properties.iter().enumerate()) {
        let field = InstanceField::Property(index);
        let description = property.description.clone();
        let PropertyType::Direct { target } = &property.kind else {
            let mut plain = column(&property.name, field, FieldComponent::Value, description);
            plain.info.unit = property.unit.clone();
            all.push(plain);
            continue;
        };
        let mut named = ViewColumn {
            ids_as_json: property.list,
            ..column(&property.name, field, FieldComponent::ExternalId, description)
        };
        named.info.data_type = DataType::Utf8;
        named.info.target = target.clone();
        all.push(named);
        additions.extend(relation(&property.name, field, &format!("what {} points at", property.name)).map(
            |mut part| {
                part.info.target = target.clone();
                part
            },
        ));
    }
    all.extend([
        own(
            "createdTime",
            InstanceField::CreatedTime,
            FieldComponent::Value,
            "When the instance was created",
        ),
        own(
            "lastUpdatedTime",
            InstanceField::LastUpdatedTime,
            FieldComponent::Value,
            "When the instance last changed",
        ),
        own(
            "deletedTime",
            InstanceField::DeletedTime,
            FieldComponent::Value,
            "NULL, since deleted instances are not read",
        ),
    ]);
    all.extend(additions);
    match source.kind {
        InstanceKind::Node => all.extend(relation("node_type", InstanceField::Type, "the node's type")),
        InstanceKind::Edge => {
            all.extend(relation("edge_type", InstanceField::Type, "the edge's type"));
            all.extend(relation("start_node", InstanceField::StartNode, "the node where the edge starts"));
            all.extend(relation("end_node", InstanceField::EndNode, "the node where the edge ends"));
        }
    }
    // The order above is also the order of precedence: identity, properties, additions.
    let mut used_names = HashSet::new();
    for column in &mut all {
        while !used_names.insert(column.info.name.clone()) {
            column.info.name.push('_');
        }
    }
    all
}

fn with_time_zone(data_type: DataType, time_zone: &str) -> DataType {
    match data_type {
        DataType::Timestamp(..) => build_timestamp_type(time_zone),
        DataType::List(item) => DataType::new_list(with_time_zone(item.data_type().clone(), time_zone), true),
        other => other,
    }
}

pub(crate) fn ids_to_json(lists: &ArrayRef) -> ArrayRef {
    let json = |ids: ArrayRef| serde_json::Value::from_iter(ids.as_string::<i32>().iter()).to_string();
    let lists = lists.as_list::<i32>();
    Arc::new(
        (0..lists.len())
            .map(|row| lists.is_valid(row).then(|| json(lists.value(row))))
            .collect::<StringArray>(),
    )
}
