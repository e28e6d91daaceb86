//! Moves stored objects to another key of the same project.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::snapshot::Entry;
use crate::{CatalogId, Definition, Result, Securable, Snapshot, Transaction};

impl Snapshot {
    /// Returns the number of schemas, views, functions and grants under each catalog id.
    pub fn count_objects_by_catalog(&self) -> BTreeMap<CatalogId, usize> {
        let schemas = self.schemas.values().map(|schema| schema.id.catalog.clone());
        let securables = self.definitions.keys().chain(self.grants.iter().map(|grant| &grant.securable));
        let mut counts = BTreeMap::new();
        for catalog in schemas.chain(securables.filter_map(Securable::get_catalog_id)) {
            *counts.entry(catalog).or_default() += 1;
        }
        counts
    }
}

impl Transaction {
    /// Moves everything in `old` to the project key `project`, and updates the references to it. A view or
    /// function whose name a moved one takes is kept, with its grants, under a name that ends in `_superseded`.
    pub fn move_catalog(&mut self, old: &CatalogId, project: &str) -> Result<()> {
        let new = CatalogId { project: project.to_owned(), name: old.name.clone() };
        let moved: Vec<_> =
            self.iter_definitions().filter(|definition| definition.schema.catalog == *old).cloned().collect();
        for Definition { kind, schema, name, .. } in moved {
            let new_schema = new.to_schema_id(&schema.name);
            let mut unused_name = name.to_string();
            if self.get_definition(kind, &new_schema, &name).is_none() {
                continue;
            }
            while [&schema, &new_schema]
                .iter()
                .any(|schema| self.get_definition(kind, schema, &unused_name).is_some())
            {
                unused_name += "_superseded";
            }
            self.rename_definition(&kind.to_securable(&new_schema, &name), &unused_name)?;
        }
        let state = &mut self.state;
        let move_id = |id: &mut CatalogId| {
            if id == old {
                *id = new.clone();
            }
        };
        let schemas: Vec<_> = state.schemas.extract_if(.., |(catalog, _), _| catalog == old).collect();
        for (_, mut schema) in schemas {
            move_id(&mut schema.id.catalog);
            state.insert_entry(Entry::Schema(schema));
        }
        for mut definition in std::mem::take(&mut state.definitions).into_values() {
            move_id(&mut definition.schema.catalog);
            replace_project(&mut definition.bindings, old, project);
            state.insert_entry(Entry::Definition(definition));
        }
        for mut grant in std::mem::take(&mut state.grants) {
            grant.securable.catalog_id_mut().into_iter().for_each(move_id);
            state.insert_entry(Entry::Grant(grant));
        }
        Ok(())
    }
}

/// Sets the project of each serialized `old` within `value`.
fn replace_project(value: &mut Value, old: &CatalogId, project: &str) {
    let is_match = value.is_object() && CatalogId::deserialize(&*value).is_ok_and(|id| id == *old);
    match value {
        Value::Object(fields) if is_match => _ = fields.insert("project".to_owned(), project.into()),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_project(field, old, project)),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_project(item, old, project)),
        _ => {}
    }
}
