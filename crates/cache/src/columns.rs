//! The columns that a copy stores. They are named independently of their position in the view.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use cdfsql_cdf::{Column, FieldComponent, InstanceField, InstanceKind, InstanceSource, PropertyType};
use itertools::Itertools;

/// The first column of every copy.
const ID_COLUMN: Column = Column { field: InstanceField::Identity, component: FieldComponent::InstanceId };

/// The name of `column` in a copy's schema. Part of the file format.
pub(crate) fn format_column_name(source: &InstanceSource, column: Column) -> String {
    let prefix = if matches!(column.field, InstanceField::Property(_)) { "property" } else { "base" };
    let name = source.get_field_name(column.field);
    format!("{prefix}/{name}/{:?}/{}", column.component, source.is_list(column.field))
}

pub(crate) fn build_copy_schema(source: &InstanceSource, columns: &[Column]) -> SchemaRef {
    let to_field = |column: &Column| {
        Field::new(format_column_name(source, *column), source.get_data_type(*column), true)
    };
    Arc::new(Schema::new(columns.iter().map(to_field).collect_vec()))
}

/// Returns the index of each of `columns` in `schema`, or `None` if one is missing or has another type.
pub(crate) fn find_projection(
    schema: &Schema,
    source: &InstanceSource,
    columns: &[Column],
) -> Option<Vec<usize>> {
    let find_index = |column: &Column| {
        let (index, field) = schema.column_with_name(&format_column_name(source, *column))?;
        (*field.data_type() == source.get_data_type(*column)).then_some(index)
    };
    columns.iter().map(find_index).collect()
}

/// Returns the columns that `schema` stores, in its order, or `None` if `source` lacks one.
pub(crate) fn resolve_columns(schema: &Schema, source: &InstanceSource) -> Option<Vec<Column>> {
    let all_columns = list_all_columns(source);
    let names = all_columns.iter().map(|column| format_column_name(source, *column)).collect_vec();
    let find_column = |field: &Arc<Field>| {
        let column = all_columns[names.iter().position(|name| name == field.name())?];
        (*field.data_type() == source.get_data_type(column)).then_some(column)
    };
    schema.fields().iter().map(find_column).collect()
}

/// Returns whether `column` holds the ids of nodes whose deletion can change the row.
pub(crate) fn is_node_reference(source: &InstanceSource, column: Column) -> bool {
    let is_endpoint = matches!(column.field, InstanceField::StartNode | InstanceField::EndNode);
    column.component == FieldComponent::InstanceId && (is_endpoint || is_relation(source, column.field))
}

/// Returns `columns` with those that a refresh needs: the id first, and the node references.
pub(crate) fn add_required_columns(source: &InstanceSource, columns: &[Column]) -> Vec<Column> {
    let endpoints = [InstanceField::StartNode, InstanceField::EndNode]
        .into_iter()
        .filter(|_| source.kind == InstanceKind::Edge);
    let relations = columns.iter().map(|column| column.field).filter(|field| is_relation(source, *field));
    let references =
        endpoints.chain(relations).map(|field| Column { field, component: FieldComponent::InstanceId });
    std::iter::once(ID_COLUMN).chain(columns.iter().copied()).chain(references).unique().collect()
}

/// Returns every column that a table over `source` can read, with the id first.
pub(crate) fn list_all_columns(source: &InstanceSource) -> Vec<Column> {
    use InstanceField::*;
    let property_count = source.view.as_ref().map_or(0, |view| view.properties.len());
    let endpoints = [StartNode, EndNode].into_iter().filter(|_| source.kind == InstanceKind::Edge);
    let fields = [Space, ExternalId, CreatedTime, LastUpdatedTime, DeletedTime, Type, Version]
        .into_iter()
        .chain(endpoints);
    let mut columns = vec![ID_COLUMN];
    for field in fields.chain((0..property_count).map(Property)) {
        if matches!(field, Type | StartNode | EndNode) || is_relation(source, field) {
            let components = [FieldComponent::Space, FieldComponent::ExternalId, FieldComponent::InstanceId];
            columns.extend(components.map(|component| Column { field, component }));
        } else {
            columns.push(Column::from_field(field));
        }
    }
    columns
}

fn is_relation(source: &InstanceSource, field: InstanceField) -> bool {
    source.get_property(field).is_some_and(|property| matches!(property.kind, PropertyType::Direct { .. }))
}
