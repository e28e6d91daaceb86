//! `SHOW CATALOGS`, `SHOW TABLES` and the other lists, restricted to what the session's user may use.

use arrow::array::StringArray;
use arrow::compute::kernels::comparison::ilike;
use cdfsql_common::equals_ignore_case;

use itertools::Itertools;

use super::securables::get_unqualified_name;
use crate::access::{AccessControl, get_owner_name};
use crate::catalog::{CatalogResolver, Namespace, ObjectSource};
use crate::session_data::TemporaryRelation;
use crate::statement_context::StatementContext;
use crate::syntax::ObjectKind;
use crate::{Error, ErrorKind, Result, ResultStream};

pub(super) async fn show_objects(
    context: &StatementContext,
    kind: ObjectKind,
    container: Option<&[String]>,
    pattern: Option<&str>,
) -> Result<ResultStream> {
    let resolver = CatalogResolver::new(context);
    match kind {
        ObjectKind::Catalog => {
            let row = |name: String| {
                let comment = context.snapshot.get_catalog(&name).and_then(|catalog| catalog.comment.clone());
                [Some(name), comment]
            };
            filter_by_pattern(
                ["catalog", "comment"],
                resolver.list_visible_catalogs().into_iter().map(row),
                0,
                pattern,
            )
        }
        ObjectKind::Schema => {
            let catalog = resolver
                .resolve_catalog(container.map_or(Ok(&context.settings.catalog), get_unqualified_name)?)?;
            let namespaces = resolver.list_visible_schemas(&catalog).await?;
            let rows =
                namespaces.into_iter().map(|namespace| [Some(namespace.id.name), namespace.description]);
            filter_by_pattern(["databaseName", "comment"], rows, 0, pattern)
        }
        ObjectKind::Table | ObjectKind::View | ObjectKind::Function => {
            let objects = resolver
                .load_accessible_objects(
                    &resolve_listed_schemas(context, container).await?,
                    kind.to_definition_kind(),
                )
                .await?;
            let mut rows = objects
                .iter()
                .map(|object| {
                    let origin =
                        if matches!(object.origin, ObjectSource::Stored(_)) { "stored" } else { "cdf" };
                    let [_, schema, name] = object.get_qualified_name().map(|part| Some(part.to_owned()));
                    [schema, name, Some(origin.to_owned()), object.get_description()]
                })
                .collect_vec();
            if container.is_none() && kind != ObjectKind::Function {
                rows.extend(context.session.temporary_relations().iter().map(|(name, local)| {
                    let origin =
                        if matches!(local, TemporaryRelation::Table(_)) { "local" } else { "temporary" };
                    [None, Some(name.to_string()), Some(origin.to_owned()), None]
                }));
            }
            let name = match kind {
                ObjectKind::Table => "tableName",
                ObjectKind::View => "viewName",
                _ => "function",
            };
            filter_by_pattern(["database", name, "origin", "comment"], rows, 1, pattern)
        }
        ObjectKind::Scope => {
            let rows = AccessControl::new(context)
                .list_readable_scopes()
                .map(|scope| [Some(scope.name.to_string()), Some(scope.iter_keys().join(", "))]);
            filter_by_pattern(["scope", "keys"], rows, 0, pattern)
        }
        ObjectKind::User | ObjectKind::Group => {
            let (names, rows) = list_principal_rows(context, kind);
            filter_by_pattern(names, rows, 0, pattern)
        }
    }
}

/// Returns the named or current schema; or all schemas if `container` is a catalog or neither is set.
async fn resolve_listed_schemas(
    context: &StatementContext,
    container: Option<&[String]>,
) -> Result<Vec<Namespace>> {
    let resolver = CatalogResolver::new(context);
    let catalog = match (container, &context.settings.schema) {
        (None, None) => resolver.resolve_catalog(&context.settings.catalog)?,
        _ => match (resolver.resolve_schema(container.unwrap_or_default()).await, container) {
            (Ok(namespace), _) => return Ok(vec![namespace]),
            (Err(error), Some([name])) => resolver.resolve_usable_catalog(Some(name)).map_err(|_| error)?,
            (Err(error), None) if error.kind() == ErrorKind::PermissionDenied => {
                resolver.resolve_catalog(&context.settings.catalog)?
            }
            (Err(error), _) => return Err(error),
        },
    };
    resolver.list_visible_schemas(&catalog).await
}

pub(super) fn find_principal_row(
    context: &StatementContext,
    kind: ObjectKind,
    name: &str,
) -> Result<([&'static str; 2], [Option<String>; 2])> {
    let (headers, rows) = list_principal_rows(context, kind);
    let names = rows.iter().filter_map(|[name, _]| name.as_ref());
    let unknown = Error::from_unknown_name(ErrorKind::UnknownObject, headers[0], name, names);
    let row = rows.into_iter().find(|[principal_name, _]| {
        principal_name.as_ref().is_some_and(|principal_name| equals_ignore_case(principal_name, name))
    });
    Ok((headers, row.ok_or(unknown)?))
}

/// Users with their groups, or groups with their members. A user sees only its own.
fn list_principal_rows(
    context: &StatementContext,
    kind: ObjectKind,
) -> ([&'static str; 2], Vec<[Option<String>; 2]>) {
    let access = AccessControl::new(context);
    let own_identities = context.snapshot.list_identities(get_owner_name(&context.caller));
    let is_visible = |name| access.is_administrator() || own_identities.contains(&name);
    if kind == ObjectKind::User {
        let users = context.snapshot.iter_users().map(|user| &user.name).filter(|name| is_visible(name));
        let groups = |user| context.snapshot.list_identities(user).into_iter().skip(1).join(", ");
        return (
            ["user", "groups"],
            users.map(|user| [Some(user.to_string()), Some(groups(user))]).collect(),
        );
    }
    let groups = context.snapshot.iter_groups().filter(|group| is_visible(&group.name)).map(|group| {
        [Some(group.name.to_string()), Some(group.members.iter().filter(|name| is_visible(name)).join(", "))]
    });
    (["group", "members"], groups.collect())
}

/// Keeps the rows whose value at `column_index` matches `pattern`: `LIKE`, plus Databricks' `*` and `|`.
fn filter_by_pattern<const N: usize>(
    names: [&str; N],
    rows: impl IntoIterator<Item = [Option<String>; N]>,
    column_index: usize,
    pattern: Option<&str>,
) -> Result<ResultStream> {
    let rows = rows.into_iter().collect_vec();
    let values: StringArray = rows.iter().map(|row| row[column_index].as_deref()).collect();
    let alternatives = pattern
        .unwrap_or("%")
        .split('|')
        .map(|alternative| StringArray::new_scalar(alternative.trim().replace('*', "%")));
    let matches: Vec<_> = alternatives.map(|alternative| ilike(&values, &alternative)).try_collect()?;
    let matching_rows =
        rows.into_iter().enumerate().filter(|(index, _)| matches.iter().any(|matches| matches.value(*index)));
    ResultStream::from_string_rows(names, matching_rows.map(|(_, row)| row))
}
