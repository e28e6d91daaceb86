//! Resolves the names of catalogs and schemas. Names are case-insensitive, an exact match has priority, and
//! more than one match is an error.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use cdfsql_cdf::RAW_LIST_CAPABILITY;
use cdfsql_common::equals_ignore_case;
use cdfsql_store::{CatalogId, Owner, Privilege, Securable};
use itertools::Itertools;

use super::objects::{Catalog, Namespace, select_newest_versions};
use super::raw_schemas::list_raw_schemas;
use crate::access::AccessControl;
use crate::credentials::CredentialResolver;
use crate::names::prefer_exact_matches;
use crate::schema_source::{DataModelSource, SchemaSource, SourceSchema, list_builtin_sources};
use crate::statement_context::StatementContext;
use crate::{Error, ErrorKind, Result};

/// Resolves the names of catalogs, schemas, tables and functions for one user.
#[derive(Clone, Copy)]
pub(crate) struct CatalogResolver<'a> {
    pub(super) context: &'a StatementContext,
    pub(super) access: AccessControl<'a>,
}

impl<'a> CatalogResolver<'a> {
    /// Resolves with the privileges of the session's user.
    pub fn new(context: &'a StatementContext) -> Self {
        Self::for_user(context, &context.caller)
    }

    pub fn for_user(context: &'a StatementContext, effective_user: &'a Owner) -> Self {
        Self { context, access: AccessControl::for_user(context, effective_user) }
    }

    /// Returns the catalog's data models, and the time at which they were requested.
    pub(super) async fn load_models(&self, catalog: &Catalog) -> Result<(Instant, Arc<DataModelSource>)> {
        let StatementContext { guard, engine, requires_model_reload, settings, .. } = self.context;
        let max_age = engine.limits().model_cache_ttl.max(settings.max_staleness);
        let is_usable = |requested_at: Instant| {
            requested_at >= guard.started_at
                || (!requires_model_reload && guard.started_at - requested_at < max_age)
        };
        let (requested_at, models) = catalog.project.load_models(is_usable).await?;
        guard.used_cached_models.fetch_or(requested_at < guard.started_at, Ordering::Relaxed);
        Ok((requested_at, models))
    }

    /// Lists the schemas of data models that satisfy `predicate`.
    pub(super) async fn list_model_schemas(
        &self,
        catalog: &Catalog,
        predicate: impl Fn(&SourceSchema) -> bool,
    ) -> Result<Vec<Namespace>> {
        let models: Arc<dyn SchemaSource> = self.load_models(catalog).await?.1;
        let namespaces = catalog.list_source_schemas(&models, predicate);
        let model_ids =
            namespaces.iter().filter_map(|namespace| Some((namespace.id.clone(), namespace.to_model_id()?)));
        self.context.access_log.models.lock().extend(model_ids);
        Ok(namespaces)
    }

    /// Lists the default scope names that resolve to the catalog's credentials, so that queries written for
    /// `cognite-databricks` run without stored secrets.
    pub async fn list_implicit_scopes(&self, catalog: &Catalog) -> Result<Vec<String>> {
        if !self.access.is_administrator() {
            return Ok(Vec::new());
        }
        let namespaces = self.list_model_schemas(catalog, |_| true).await?;
        let defaults =
            namespaces.iter().filter_map(Namespace::as_model).map(|model| model.default_scope.clone());
        Ok(defaults.filter(|scope| self.context.snapshot.get_scope(scope).is_none()).collect())
    }

    /// Checks no privilege, but suggests only catalogs that the effective user may use.
    pub fn resolve_catalog(&self, name: &str) -> Result<Catalog> {
        self.find_catalog(name)?.ok_or_else(|| {
            Error::from_unknown_name(ErrorKind::UnknownCatalog, "catalog", name, self.list_visible_catalogs())
        })
    }

    fn find_catalog(&self, name: &str) -> Result<Option<Catalog>> {
        let default = &self.context.engine.options().catalog;
        if equals_ignore_case(name, default) {
            let project = self.context.engine.get_default_project()?.clone();
            self.context.guard.register_project(&project);
            let id = CatalogId::for_connection(project.client.config().project_key());
            return Ok(Some(Catalog { name: default.clone(), id, project }));
        }
        let Some(stored) = self.context.snapshot.get_catalog(name) else { return Ok(None) };
        let project = CredentialResolver::new(self.context).connect_with_scope(&stored.secret_scope);
        let project = project.map_err(|error| error.with_context(format!("catalog {}", stored.name)))?;
        let id = CatalogId::for_stored_catalog(project.client.config().project_key(), &stored.name);
        Ok(Some(Catalog { name: stored.name.to_string(), id, project }))
    }

    pub fn list_visible_catalogs(&self) -> Vec<String> {
        let default = self
            .context
            .engine
            .get_default_project()
            .ok()
            .map(|_| self.context.engine.options().catalog.clone());
        let is_visible = |name: &String| {
            self.access.is_administrator()
                || matches!(self.find_catalog(name), Ok(Some(catalog)) if self.can_use_catalog(&catalog))
        };
        let stored = self.context.snapshot.iter_catalogs().map(|catalog| catalog.name.to_string());
        default.into_iter().chain(stored).filter(is_visible).collect()
    }

    fn can_use_catalog(&self, catalog: &Catalog) -> bool {
        self.access.has_privilege(Privilege::Usage, &Securable::Catalog(catalog.id.clone()))
    }

    /// Resolves `name`, or the current catalog, and requires `USAGE` on it.
    pub fn resolve_usable_catalog(&self, name: Option<&String>) -> Result<Catalog> {
        let catalog = self.resolve_catalog(name.unwrap_or(&self.context.settings.catalog))?;
        self.access.require_privilege(Privilege::Usage, &Securable::Catalog(catalog.id.clone()))?;
        Ok(catalog)
    }

    /// Lists every schema, without checking privileges.
    async fn list_schemas(&self, catalog: &Catalog) -> Result<Vec<Namespace>> {
        let mut namespaces = self.list_non_raw_schemas(catalog, false).await?;
        namespaces.extend(list_raw_schemas(self.context, catalog, &namespaces, true).await?);
        namespaces.sort_by(|a, b| a.id.name.cmp(&b.id.name));
        Ok(namespaces)
    }

    /// With `are_models_optional`, credentials that may not list data models have none.
    pub(super) async fn list_non_raw_schemas(
        &self,
        catalog: &Catalog,
        are_models_optional: bool,
    ) -> Result<Vec<Namespace>> {
        let model_schemas = match self.list_model_schemas(catalog, |_| true).await {
            Err(error) if are_models_optional && error.kind() == ErrorKind::CdfForbidden => Vec::new(),
            model_schemas => model_schemas?,
        };
        let stored =
            self.context.snapshot.iter_schemas(&catalog.id).map(|schema| catalog.get_stored_schema(schema));
        let all = (list_builtin_schemas(catalog, |_| true).into_iter().chain(model_schemas).chain(stored))
            .unique_by(|namespace| namespace.id.name.clone());
        Ok(all.collect())
    }

    pub async fn list_visible_schemas(&self, catalog: &Catalog) -> Result<Vec<Namespace>> {
        if !self.can_use_catalog(catalog) {
            return Ok(Vec::new());
        }
        let mut namespaces = self.list_schemas(catalog).await?;
        namespaces.retain(|namespace| self.access.has_privilege(Privilege::Usage, &namespace.to_securable()));
        Ok(namespaces)
    }

    /// Finds the schema `name`. RAW is consulted only if no other schema has that name.
    pub async fn find_schema(&self, catalog: &Catalog, name: &str) -> Result<Option<Namespace>> {
        let other_result = match self.find_non_raw_schema(catalog, name).await {
            Err(error) if error.kind() == ErrorKind::CdfForbidden => Err(error),
            Ok(None) => Ok(None),
            result => return result,
        };
        let other_schemas = self.list_non_raw_schemas(catalog, true).await?;
        let mut found = list_raw_schemas(self.context, catalog, &other_schemas, false).await?;
        found.retain(|namespace| equals_ignore_case(&namespace.id.name, name));
        if found.is_empty() { other_result } else { self.choose_schema(found, name) }
    }

    /// Finds the schema `name`, or else the newest version of the data model `name`.
    pub async fn find_non_raw_schema(&self, catalog: &Catalog, name: &str) -> Result<Option<Namespace>> {
        let is_match = |schema: &SourceSchema| schema.name.is_match(name);
        if let Some(builtin) = list_builtin_schemas(catalog, is_match).pop() {
            return Ok(Some(builtin));
        }
        let model_schemas = self.list_model_schemas(catalog, is_match).await?;
        let stored = self
            .context
            .snapshot
            .get_schema(&catalog.id, name)
            .map(|schema| catalog.get_stored_schema(schema));
        let found = model_schemas.into_iter().chain(stored);
        let mut found = found.unique_by(|namespace| namespace.id.name.clone()).collect_vec();
        if found.is_empty() {
            found = select_newest_versions(&self.list_model_schemas(catalog, |_| true).await?, |_| true);
            found.retain(|namespace| {
                namespace.to_model_id().is_some_and(|model| equals_ignore_case(&model.format_name(), name))
            });
            found.iter_mut().for_each(|namespace| namespace.is_versionless = true);
        }
        self.choose_schema(found, name)
    }

    /// The privileges of the effective user only disambiguate between matches.
    fn choose_schema(&self, found: Vec<Namespace>, name: &str) -> Result<Option<Namespace>> {
        let (usable, inaccessible): (Vec<_>, Vec<_>) =
            prefer_exact_matches(found, name, |namespace| &namespace.id.name).into_iter().partition(
                |namespace| self.access.has_privilege(Privilege::Usage, &namespace.to_securable()),
            );
        if usable.len() > 1 {
            return Err(build_ambiguous_name_error(
                name,
                usable.iter().map(|namespace| self.access.format_securable(&namespace.to_securable())),
            ));
        }
        Ok(usable.into_iter().chain(inaccessible).next())
    }

    /// Resolves `schema` or `catalog.schema`, or the current schema if `path` is empty. Requires `USAGE`.
    pub async fn resolve_schema(&self, path: &[String]) -> Result<Namespace> {
        let (catalog, name) = match (path, &self.context.settings.schema) {
            ([], Some(name)) | ([name], _) => (None, name),
            ([catalog, name], _) => (Some(catalog), name),
            ([], None) => {
                return Err(Error::new(
                    ErrorKind::UnknownSchema,
                    "the name has no schema, and no current schema is set",
                )
                .with_hint("write schema.name, or choose a schema with USE"));
            }
            _ => return Err(build_name_length_error(path)),
        };
        let catalog = self.resolve_usable_catalog(catalog)?;
        let Some(namespace) = self.find_schema(&catalog, name).await? else {
            return Err(self.build_unknown_schema_error(&catalog, name).await?);
        };
        self.access.require_privilege(Privilege::Usage, &namespace.to_securable())?;
        Ok(namespace)
    }

    pub(super) async fn build_unknown_schema_error(&self, catalog: &Catalog, name: &str) -> Result<Error> {
        let visible_names = self.list_visible_schemas(catalog).await?;
        let error = Error::from_unknown_name(
            ErrorKind::UnknownSchema,
            "schema",
            name,
            visible_names.iter().map(|namespace| &namespace.id.name),
        );
        Ok(if error.hint().is_some() {
            error
        } else if catalog.project.client.has_capability(RAW_LIST_CAPABILITY).await? {
            error.with_hint("SHOW SCHEMAS lists them")
        } else {
            error.with_hint(format!(
                "SHOW SCHEMAS lists them; for RAW databases, the login needs {RAW_LIST_CAPABILITY}"
            ))
        })
    }
}

pub(super) fn list_builtin_schemas(
    catalog: &Catalog,
    predicate: impl Fn(&SourceSchema) -> bool,
) -> Vec<Namespace> {
    list_builtin_sources(&catalog.project.client)
        .iter()
        .flat_map(|source| catalog.list_source_schemas(source, &predicate))
        .collect()
}

pub(super) fn build_ambiguous_name_error(
    requested_name: &str,
    mut candidates: impl Iterator<Item = String>,
) -> Error {
    Error::new(
        ErrorKind::AmbiguousName,
        format!("{requested_name} is ambiguous: it could be {}", candidates.join(" or ")),
    )
    .with_hint("write the full name, with each letter in its exact case")
}

pub(super) fn build_name_length_error(path: &[String]) -> Error {
    Error::new(ErrorKind::Invalid, format!("{} has too many parts", path.join(".")))
        .with_hint("a full name is catalog.schema.table; quote a part that contains a dot")
}
