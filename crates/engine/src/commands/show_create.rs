//! `SHOW CREATE`.

use std::sync::Arc;

use cdfsql_store::Definition;
use itertools::Itertools;

use super::securables::get_unqualified_name;
use super::show::find_principal_row;
use super::user_settings::format_user_statements;
use crate::access::{AccessControl, build_permission_error};
use crate::catalog::{CatalogResolver, ObjectSource};
use crate::create_statement::{format_comment_clause, format_create_statement, quote_path};
use crate::plan::list_body_columns;
use crate::resolved_definition::ResolvedDefinition;
use crate::statement_context::StatementContext;
use crate::syntax::{ObjectKind, ParsedQuery, Target};
use crate::table_changes::get_changed_table_name;
use crate::{Error, ErrorKind, Position, Result, ResultStream};

pub(super) async fn show_create(
    context: &StatementContext,
    Target { kind, name }: &Target,
) -> Result<ResultStream> {
    let resolver = CatalogResolver::new(context);
    let access = AccessControl::new(context);
    let dialect = context.settings.dialect;
    let build_not_stored_error = || {
        Error::new(ErrorKind::Invalid, format!("{} comes from CDF, and was not created here", name.join(".")))
    };
    let statement = match kind {
        ObjectKind::Table | ObjectKind::View | ObjectKind::Function => {
            let object = resolver.resolve_object(kind.to_definition_kind(), name).await?;
            let ObjectSource::Stored(definition) = &object.origin else {
                return Err(build_not_stored_error().with_hint("DESCRIBE shows it"));
            };
            if !access.is_owner(&object.securable) {
                return Err(build_permission_error(format!(
                    "only its owner may see the body of {}",
                    access.format_securable(&object.securable)
                )));
            }
            format_definition(context, &object.get_qualified_name(), definition).await?
        }
        ObjectKind::Catalog => {
            access.require_administrator("see how a catalog was created")?;
            let catalog = context
                .snapshot
                .get_catalog(&resolver.resolve_catalog(get_unqualified_name(name)?)?.name)
                .ok_or_else(build_not_stored_error)?;
            let (name, scope) =
                (dialect.quote_identifier(&catalog.name), dialect.quote_string(&catalog.secret_scope));
            let comment = format_comment_clause(catalog.comment.as_deref(), dialect);
            format!("CREATE CATALOG {name} USING CDF OPTIONS (secret_scope {scope}){comment}")
        }
        ObjectKind::Schema => {
            let namespace = resolver.resolve_schema(name).await?;
            let schema = context
                .snapshot
                .get_schema(&namespace.catalog.id, &namespace.id.name)
                .ok_or_else(build_not_stored_error)?;
            let name = quote_path(&access.get_qualified_name(&namespace.to_securable()), dialect);
            format!("CREATE SCHEMA {name}{}", format_comment_clause(schema.comment.as_deref(), dialect))
        }
        ObjectKind::User | ObjectKind::Group => {
            let (_, [name, _]) = find_principal_row(context, *kind, get_unqualified_name(name)?)?;
            let name = name.unwrap_or_default();
            match context.snapshot.get_user(&name) {
                Some(user) => format_user_statements(user, dialect),
                None => format!("CREATE GROUP {}", dialect.quote_identifier(&name)),
            }
        }
        ObjectKind::Scope => {
            return Err(build_permission_error("the values of a secret scope are never shown"));
        }
    };
    ResultStream::from_string_rows(["statement"], [[Some(statement)]])
}

/// Formats SQL that recreates `definition` with the same meaning, whatever the session's schema and time zone.
async fn format_definition(
    context: &StatementContext,
    path: &[&str],
    definition: &Arc<Definition>,
) -> Result<String> {
    let resolved = ResolvedDefinition::from_definition(definition)?;
    let dialect = resolved.dialect;
    let mut body = qualify_references(AccessControl::new(context), &definition.sql, &resolved)?;
    let sources = resolved.columns.iter().map(|column| &column.source).collect_vec();
    // `*` expands to other columns after a view has changed. A body that no longer plans is shown as it is.
    if list_body_columns(context, definition).await.is_ok_and(|names| names.iter().collect_vec() != sources) {
        let columns =
            sources.iter().map(|name| format!("_body.{}", dialect.quote_identifier(name))).join(", ");
        body = format!("SELECT {columns} FROM ({body}) AS _body");
    }
    let statement = format_create_statement(
        definition.kind,
        path,
        &resolved,
        definition.comment.as_deref(),
        &body,
        false,
    );
    Ok(match context.settings.dialect {
        session_dialect if session_dialect == dialect => statement,
        session_dialect => format!("SET dialect = {dialect};\n{statement};\nSET dialect = {session_dialect}"),
    })
}

/// Replaces each table and function name in `sql` by the full name that it was bound to at creation.
fn qualify_references(access: AccessControl, sql: &str, resolved: &ResolvedDefinition) -> Result<String> {
    let body = ParsedQuery::parse(sql, resolved.dialect)?;
    let offsets = sql.char_indices().map(|(offset, _)| offset).chain([sql.len()]).collect_vec();
    let to_offset =
        |location| offsets.get(Position::from_location(location)?.to_character_number(sql) - 1).copied();
    let replacements = cdfsql_dialect::collect_located_references(&body.query).into_iter().filter_map(
        |(reference, span)| {
            let bindings = resolved.names.iter().filter(|binding| binding.matches_reference(&reference));
            let paths = bindings.map(|binding| {
                [access.get_catalog_name(&binding.catalog), binding.schema.clone(), binding.name.clone()]
            });
            // Calls that differ only in their secret scope keep their name, so that the scope still selects the model.
            let path = paths.dedup().exactly_one().ok()?;
            let mut name = quote_path(&path, resolved.dialect);
            if get_changed_table_name(&reference).is_some() {
                name = resolved.dialect.quote_string(&name);
            }
            Some((to_offset(span.start)?, to_offset(span.end)?, name))
        },
    );
    let mut qualified = sql.to_owned();
    for (start, end, name) in replacements.sorted().dedup().collect_vec().into_iter().rev() {
        qualified.replace_range(start..end, &name);
    }
    Ok(qualified)
}
