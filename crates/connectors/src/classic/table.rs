//! The definition of a classic resource's table.

use arrow::datatypes::SchemaRef;
use cdfsql_cdf::{ClassicField, ClassicId, ClassicResource, Client};

use super::descriptions::{describe_field, describe_resource};
use crate::schema::ColumnInfo;

/// The table of one classic resource. Its columns are the resource's fields.
#[derive(Clone, Debug)]
pub struct ClassicTable {
    pub(super) resource: ClassicResource,
    pub(super) subtree_roots: Option<Vec<ClassicId>>,
}

impl ClassicTable {
    /// Creates the table of all items of `resource`.
    pub fn new(resource: ClassicResource) -> Self {
        Self { resource, subtree_roots: None }
    }

    /// Creates the table of the assets `roots`, of which there are at most 100, and of their descendants.
    pub fn for_asset_subtree(roots: Vec<ClassicId>) -> Self {
        Self { resource: ClassicResource::Assets, subtree_roots: Some(roots) }
    }

    /// Returns the table's comment in the catalog.
    pub fn get_description(&self) -> &'static str {
        describe_resource(self.resource)
    }

    pub(super) fn describe_columns(&self, time_zone: &str) -> Vec<ColumnInfo> {
        let describe_column = |(index, field): (usize, &ClassicField)| ColumnInfo {
            name: field.name.to_owned(),
            data_type: field.to_arrow_field(time_zone).data_type().clone(),
            nullable: index != self.resource.get_key_field(),
            description: describe_field(field.name).map(str::to_owned),
            unit: None,
            target: None,
        };
        self.resource.get_fields().iter().enumerate().map(describe_column).collect()
    }
}

/// One use of a [`ClassicTable`] in a plan.
pub(super) struct ClassicSource {
    pub(super) table: ClassicTable,
    pub(super) client: Client,
    pub(super) schema: SchemaRef,
}
