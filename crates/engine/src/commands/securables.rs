//! Resolves the objects that DDL statements and grants name.

use cdfsql_common::equals_ignore_case;
use cdfsql_store::{CatalogId, Definition, DefinitionKind, IfExists, Securable};

use crate::access::AccessControl;
use crate::catalog::CatalogResolver;
use crate::statement_context::StatementContext;
use crate::syntax::{ObjectKind, Target};
use crate::{Error, ErrorKind, Result};

/// Resolves `TABLE t`, `SCHEMA s` and the like. A `_udtf` function resolves to its table, and a
/// schema name without a version to all versions of the data model.
pub(super) async fn resolve_securable(context: &StatementContext, target: &Target) -> Result<Securable> {
    let resolver = CatalogResolver::new(context);
    let name = &target.name;
    let result = match target.kind {
        ObjectKind::Catalog => {
            return Ok(Securable::Catalog(resolver.resolve_catalog(get_unqualified_name(name)?)?.id));
        }
        ObjectKind::Scope => {
            AccessControl::new(context).require_scope(get_unqualified_name(name)?)?;
            return Ok(Securable::Scope(get_unqualified_name(name)?.as_str().into()));
        }
        ObjectKind::User | ObjectKind::Group => {
            return Err(Error::new(ErrorKind::Invalid, "privileges cannot be granted on a user or group"));
        }
        ObjectKind::Schema => {
            resolver.resolve_schema(name).await.map(|namespace| (namespace.to_securable(), namespace))
        }
        kind => resolver
            .resolve_object(kind.to_definition_kind(), name)
            .await
            .map(|object| (object.securable, object.namespace)),
    };
    let result = result.map(|(securable, namespace)| {
        let model = namespace.to_model_id().filter(|_| namespace.is_versionless);
        model.and_then(|model| securable.to_all_versions(&model)).unwrap_or(securable)
    });
    result.or_else(|error| {
        if is_not_found(&error) { find_orphaned_securable(context, target).ok_or(error) } else { Err(error) }
    })
}

/// Finds a grant or definition whose data model was deleted from CDF, so that it can be removed.
fn find_orphaned_securable(context: &StatementContext, Target { kind, name }: &Target) -> Option<Securable> {
    let part_count = if *kind == ObjectKind::Schema { 2 } else { 3 };
    let mut path = name.clone();
    if path.len() + 1 == part_count {
        path.insert(0, context.settings.catalog.clone());
    }
    let catalog = Securable::Catalog(CatalogResolver::new(context).resolve_catalog(path.first()?).ok()?.id);
    let granted = context.snapshot.iter_grants().map(|grant| grant.securable.clone());
    granted.chain(context.snapshot.iter_definitions().map(Definition::to_securable)).find(|candidate| {
        let candidate_path = AccessControl::new(context).get_qualified_name(candidate);
        candidate.iter_ancestors().any(|level| level == catalog)
            && matches!(candidate, Securable::Function(..)) == (*kind == ObjectKind::Function)
            && (candidate_path.len(), path.len()) == (part_count, part_count)
            && candidate_path
                .iter()
                .zip(&path)
                .all(|(candidate, requested)| equals_ignore_case(candidate, requested))
    })
}

/// Resolves an object in the store. An unqualified name is searched in the current schema only.
pub(super) async fn resolve_stored_securable(
    context: &StatementContext,
    target: &Target,
) -> Result<Securable> {
    let (kind, mut name) = (target.kind, target.name.clone());
    // Its secret scope, which identifies its project, may have been dropped.
    if kind == ObjectKind::Catalog
        && let Some(catalog) = context.snapshot.get_catalog(get_unqualified_name(&name)?)
    {
        return Ok(Securable::Catalog(CatalogId::for_stored_catalog("", &catalog.name)));
    }
    if matches!(kind, ObjectKind::Table | ObjectKind::View | ObjectKind::Function) && name.len() == 1 {
        name.insert(0, CatalogResolver::new(context).resolve_schema(&[]).await?.id.name);
    }
    let securable = resolve_securable(context, &Target { kind, name }).await?;
    let is_from_cdf = match &securable {
        Securable::Schema(id) => context.snapshot.get_schema(&id.catalog, &id.name).is_none(),
        other => !matches!(other, Securable::View(..) | Securable::Function(..) | Securable::Scope(_)),
    };
    if is_from_cdf {
        let message = format!(
            "{} comes from CDF, and cannot be changed here",
            AccessControl::new(context).format_securable(&securable)
        );
        return Err(Error::new(ErrorKind::ReadOnly, message));
    }
    Ok(securable)
}

/// Applies `mode` to a name that CDF or cdfsql defines: `IF NOT EXISTS` succeeds, anything else fails.
pub(super) fn handle_reserved_name(mode: IfExists, label: String) -> Result<()> {
    match mode {
        IfExists::Skip => Ok(()),
        _ => Err(Error::new(
            ErrorKind::AlreadyExists,
            format!("{label} already exists, and is defined by CDF or built in"),
        )
        .with_hint("choose another name")),
    }
}

pub(super) fn is_not_found(error: &Error) -> bool {
    use ErrorKind::{UnknownCatalog, UnknownFunction, UnknownObject, UnknownSchema, UnknownTable};
    matches!(error.kind(), UnknownCatalog | UnknownSchema | UnknownTable | UnknownFunction | UnknownObject)
}

/// Returns the only part of `path`, for objects that are not in a catalog.
pub(super) fn get_unqualified_name(path: &[String]) -> Result<&String> {
    match path {
        [name] => Ok(name),
        _ => Err(Error::new(ErrorKind::Syntax, format!("{} must be an unqualified name", path.join(".")))
            .with_hint("quote a name that contains a dot")),
    }
}

impl ObjectKind {
    pub(super) fn to_definition_kind(self) -> DefinitionKind {
        if self == Self::Function { DefinitionKind::Function } else { DefinitionKind::View }
    }
}
