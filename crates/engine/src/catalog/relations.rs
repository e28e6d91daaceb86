//! The enum values and the relations of CDF views, with the table that each relation references.

use std::collections::HashMap;

use cdfsql_cdf::{InstanceKind, PropertyType, View, ViewId};
use cdfsql_connectors::{JoinSyntax, ViewRelation};
use cdfsql_dialect::Dialect;
use itertools::Itertools;

use super::objects::CatalogObject;
use crate::metadata::{RelationMetadata, RelationTarget};
use crate::names::format_identifier;

fn get_view(table: &CatalogObject) -> Option<&View> {
    table.as_instance_source()?.view.as_deref()
}

pub(super) fn list_enum_values(table: &CatalogObject) -> HashMap<String, Vec<String>> {
    let properties = get_view(table).into_iter().flat_map(|view| &view.properties);
    properties
        .filter_map(|property| match &property.kind {
            PropertyType::Enum { values } => Some((property.name.clone(), values.clone())),
            _ => None,
        })
        .collect()
}

/// The tables of nodes that a user may read, by the space and external id of their view.
pub(super) struct RelationTargets<'a> {
    tables: HashMap<(&'a str, &'a str), Vec<(&'a CatalogObject, &'a View)>>,
    dialect: Dialect,
}

impl<'a> RelationTargets<'a> {
    pub fn new(tables: impl Iterator<Item = &'a CatalogObject>, dialect: Dialect) -> Self {
        let tables = tables
            .filter(|table| {
                table.as_instance_source().is_some_and(|source| source.kind == InstanceKind::Node)
            })
            .filter_map(|table| {
                let view = get_view(table)?;
                Some(((view.id.space.as_str(), view.id.external_id.as_str()), (table, view)))
            });
        Self { tables: tables.into_group_map(), dialect }
    }

    pub fn list_relations(&self, table: &'a CatalogObject) -> Vec<RelationMetadata> {
        let to_metadata = |relation: ViewRelation<'a>| RelationMetadata {
            name: relation.name.to_owned(),
            kind: relation.get_kind_name(),
            is_list: relation.is_list,
            description: relation.description.map(str::to_owned),
            target: relation.target.and_then(|id| self.find_target(table, id)).map(|(target, view)| {
                let [_, schema, name] = target.get_qualified_name();
                let path = [schema, name].map(|part| self.format_identifier(part)).join(".");
                let join_clause = relation.format_join(&path, Some(view), self);
                RelationTarget { schema: schema.to_owned(), table: name.to_owned(), join_clause }
            }),
        };
        get_view(table).into_iter().flat_map(ViewRelation::list_relations).map(to_metadata).collect()
    }

    /// Prefers a table in the schema of `source`, and then the version of the view that `id` names.
    fn find_target(&self, source: &CatalogObject, id: &'a ViewId) -> Option<(&'a CatalogObject, &'a View)> {
        let candidates = self.tables.get(&(id.space.as_str(), id.external_id.as_str()))?;
        candidates.iter().copied().min_by_key(|&(table, view)| {
            (table.namespace.id != source.namespace.id, view.id != *id, table.get_qualified_name())
        })
    }
}

impl JoinSyntax for RelationTargets<'_> {
    fn format_identifier(&self, name: &str) -> String {
        format_identifier(name, self.dialect)
    }

    fn format_string(&self, text: &str) -> String {
        self.dialect.quote_string(text)
    }

    fn format_membership(&self, array: &str, element: &str) -> String {
        match self.dialect {
            Dialect::Databricks => format!("array_contains({array}, {element})"),
            Dialect::Postgres => format!("{element} = ANY({array})"),
        }
    }
}
