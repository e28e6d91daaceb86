//! Resolves the names of tables and functions, along the search path if they are unqualified.
//!
//! Objects that the effective user has no privilege on do not match unqualified names, cause no
//! ambiguity, and are never suggested.

use cdfsql_store::{DefinitionKind, Privilege, Securable};
use itertools::Itertools;

use super::objects::{Catalog, CatalogEntry, CatalogObject, Namespace, select_newest_versions};
use super::resolver::{
    CatalogResolver, build_ambiguous_name_error, build_name_length_error, list_builtin_schemas,
};
use crate::access::{build_permission_error, get_owner_name};
use crate::names::{SERIES_SCHEMA, prefer_exact_matches};
use crate::{Error, ErrorKind, Result};

impl CatalogResolver<'_> {
    /// Resolves `path` to exactly one table (`View`) or function.
    pub async fn resolve_object(&self, kind: DefinitionKind, path: &[String]) -> Result<CatalogObject> {
        let candidates = self.find_candidates(kind, path).await?;
        self.choose_candidate(candidates.iter().collect(), path).cloned()
    }

    /// Returns the objects that `path` matches, at least one, for `choose_candidate` to select from.
    pub async fn find_candidates(&self, kind: DefinitionKind, path: &[String]) -> Result<Vec<CatalogObject>> {
        let Some((name, qualifier)) = path.split_last() else { return Err(build_name_length_error(path)) };
        let mut searched = Vec::new();
        let mut denied_entry = None;
        for search_path_index in 0.. {
            let Some(namespaces) =
                self.get_search_path_entry(kind, qualifier, name, search_path_index).await?
            else {
                break;
            };
            let mut entries = self.list_entries(&namespaces, kind, Some(name)).await?;
            if !qualifier.is_empty() {
                entries = prefer_exact_matches(entries, name, |entry| &entry.name);
            }
            let (usable, inaccessible): (Vec<_>, Vec<_>) =
                entries.into_iter().partition(|entry| self.can_use_entry(entry));
            let found = CatalogEntry::load_objects(usable).await?;
            if !found.is_empty() {
                return Ok(found);
            }
            denied_entry = denied_entry.or(inaccessible.into_iter().find(|entry| entry.is_suggestible));
            searched.extend(namespaces);
        }
        match denied_entry {
            // The message must not name a schema that the effective user cannot list.
            Some(entry) if !self.access.has_privilege(Privilege::Usage, &entry.namespace.to_securable()) => {
                Err(build_permission_error(format!(
                    "{} may not use {}",
                    get_owner_name(self.access.effective_user),
                    path.join(".")
                )))
            }
            Some(entry) => {
                self.access.require_privilege(entry.privilege, &entry.securable).map(|()| Vec::new())
            }
            None => Err(self.build_unknown_object_error(kind, path, &searched).await?),
        }
    }

    /// Returns the schemas at `search_path_index`, or `None` past the end of the search path.
    async fn get_search_path_entry(
        &self,
        kind: DefinitionKind,
        qualifier: &[String],
        name: &str,
        search_path_index: usize,
    ) -> Result<Option<Vec<Namespace>>> {
        if let [.., schema] = qualifier {
            let namespace = self.resolve_schema(qualifier).await.map_err(|error| match error.kind() {
                // Clients recognize a missing table only by this SQLSTATE.
                ErrorKind::UnknownSchema => error.with_kind(ErrorKind::UnknownTable),
                _ => error,
            })?;
            return Ok(match search_path_index {
                0 => Some(vec![namespace]),
                // Saved queries expect the time series functions in each data model's schema too.
                1 if namespace.as_model().is_some() && schema != SERIES_SCHEMA => {
                    Some(list_series_schema(&namespace.catalog))
                }
                _ => None,
            });
        }
        let catalog = self.resolve_usable_catalog(None)?;
        Ok(match (search_path_index, &self.context.settings.schema) {
            (0, None) => Some(Vec::new()),
            (0, Some(current)) => match self.find_schema(&catalog, current).await? {
                Some(namespace) => Some(vec![namespace]),
                None => {
                    return Err(self.build_unknown_schema_error(&catalog, current).await?);
                }
            },
            (1, _) => Some(list_series_schema(&catalog)),
            (2, _) => Some(self.list_newest_readable_versions(&catalog, kind, name).await?),
            _ => None,
        })
    }

    /// For each data model, returns the newest version in which the user may use `name`, or could if it existed.
    async fn list_newest_readable_versions(
        &self,
        catalog: &Catalog,
        kind: DefinitionKind,
        name: &str,
    ) -> Result<Vec<Namespace>> {
        let namespaces = self.list_model_schemas(catalog, |_| true).await?;
        let entries = self.list_entries(&namespaces, kind, Some(name)).await?;
        Ok(select_newest_versions(&namespaces, |namespace| {
            self.access
                .has_privilege(Privilege::Select, &Securable::Table(namespace.id.clone(), String::new()))
                || entries.iter().any(|entry| entry.namespace.id == namespace.id && self.can_use_entry(entry))
        }))
    }

    pub fn choose_candidate<'c>(
        &self,
        candidates: Vec<&'c CatalogObject>,
        path: &[String],
    ) -> Result<&'c CatalogObject> {
        let requested_name = path.last().map_or("", String::as_str);
        // One CDF view in several models is one table.
        let identity = |object: &&CatalogObject| {
            let view = object
                .as_instance_source()
                .and_then(|source| Some((source.view.as_ref()?.id.clone(), source.kind)));
            (view.is_none().then(|| object.securable.clone()), view)
        };
        let found = prefer_exact_matches(candidates, requested_name, |object| &object.name)
            .into_iter()
            .unique_by(identity);
        found.exactly_one().map_err(|found| {
            build_ambiguous_name_error(
                &path.join("."),
                found.map(|object| self.access.format_securable(&object.securable)),
            )
        })
    }

    /// Loads the tables (`View`) or functions that the user may use, sorted by schema and name.
    pub async fn load_accessible_objects(
        &self,
        namespaces: &[Namespace],
        kind: DefinitionKind,
    ) -> Result<Vec<CatalogObject>> {
        let mut entries = self.list_entries(namespaces, kind, None).await?;
        entries.retain(|entry| self.can_use_entry(entry));
        let mut objects = CatalogEntry::load_objects(entries).await?;
        objects.sort_by_cached_key(|object| (object.namespace.id.name.clone(), object.name.to_lowercase()));
        Ok(objects)
    }

    async fn list_entries(
        &self,
        namespaces: &[Namespace],
        kind: DefinitionKind,
        requested_name: Option<&str>,
    ) -> Result<Vec<CatalogEntry>> {
        let mut entries = Vec::new();
        for namespace in namespaces {
            entries.extend(namespace.list_entries(&self.context.snapshot, kind, requested_name).await?);
        }
        Ok(entries)
    }

    /// Lists the qualified names that an error message may suggest.
    async fn list_suggestions(
        &self,
        namespaces: &[Namespace],
        kind: DefinitionKind,
        requested_name: Option<&str>,
    ) -> Result<Vec<String>> {
        let entries = self.list_entries(namespaces, kind, requested_name).await?.into_iter();
        let usable = entries.filter(|entry| entry.is_suggestible && self.can_use_entry(entry));
        Ok(usable.map(|entry| format!("{}.{}", entry.namespace.id.name, entry.name)).collect())
    }

    fn can_use_entry(&self, entry: &CatalogEntry) -> bool {
        self.access.has_privilege(entry.privilege, &entry.securable)
    }

    async fn build_unknown_object_error(
        &self,
        kind: DefinitionKind,
        path: &[String],
        searched: &[Namespace],
    ) -> Result<Error> {
        let (error_kind, kind_name, show_keyword, other_kind, other_kind_hint) = match kind {
            DefinitionKind::View => (
                ErrorKind::UnknownTable,
                "table",
                "TABLES",
                DefinitionKind::Function,
                "a function: call it with ()",
            ),
            DefinitionKind::Function => (
                ErrorKind::UnknownFunction,
                "function",
                "FUNCTIONS",
                DefinitionKind::View,
                "a table: omit the ()",
            ),
        };
        let requested_name = path.last().map(String::as_str);
        let visible_names = self.list_suggestions(searched, kind, None).await?;
        let error = Error::from_unknown_name(error_kind, kind_name, &path.join("."), visible_names);
        Ok(if !self.list_suggestions(searched, kind, requested_name).await?.is_empty() {
            error.with_hint(
                "its data model lists the view, but it maps no property, contains records or is not readable",
            )
        } else if !self.list_suggestions(searched, other_kind, requested_name).await?.is_empty() {
            error.with_hint(format!("that name is {other_kind_hint}"))
        } else if error.hint().is_none() {
            error.with_hint(format!("SHOW {show_keyword} lists them"))
        } else {
            error
        })
    }
}

fn list_series_schema(catalog: &Catalog) -> Vec<Namespace> {
    list_builtin_schemas(catalog, |schema| schema.name.name == SERIES_SCHEMA)
}
