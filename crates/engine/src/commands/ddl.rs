//! DDL statements. Each is one atomic write to the store.

use cdfsql_cdf::{ExposeSecret, SecretString};
use cdfsql_common::equals_ignore_case;
use cdfsql_store::{Catalog, IfExists, Owner, Privilege, Schema, Securable, Transaction, Verifier};

use super::create_definition::{create_definition, create_temporary_view};
use super::grants::apply_grant;
use super::securables::{get_unqualified_name, handle_reserved_name, is_not_found, resolve_stored_securable};
use super::store_write::write_store;
use super::temporary_table::{create_temporary_table, drop_temporary_table};
use super::user_settings::set_user_setting;
use crate::access::{AccessControl, get_owner_name};
use crate::catalog::{CatalogEntry, CatalogResolver, ObjectSource};
use crate::credentials::CredentialResolver;
use crate::names::INFORMATION_SCHEMA;
use crate::statement_context::StatementContext;
use crate::syntax::{DdlStatement, ObjectKind, Target};
use crate::{Error, ErrorKind, Parameters, Result};

/// Returns the statement's command tag.
pub(super) async fn execute_ddl(
    context: &StatementContext,
    statement: &DdlStatement,
    parameters: &Parameters,
) -> Result<String> {
    let access = AccessControl::new(context);
    let tag = match statement {
        DdlStatement::CreateCatalog { name, secret_scope, comment, mode } => {
            create_catalog(context, name, secret_scope, comment.clone(), *mode)?;
            "CREATE CATALOG"
        }
        DdlStatement::CreateSchema { name, comment, mode } => {
            create_schema(context, name, comment.clone(), *mode).await?;
            "CREATE SCHEMA"
        }
        DdlStatement::CreateDefinition(new) => return create_definition(context, new).await,
        DdlStatement::CreateTemporaryView { name, body, mode } => {
            create_temporary_view(context, name, body, *mode).await?;
            "CREATE VIEW"
        }
        DdlStatement::CreateTemporaryTable { name, body, mode } => {
            create_temporary_table(context, name, body, *mode, parameters).await?;
            "CREATE TABLE"
        }
        DdlStatement::CreateUser { name, password, mode } => {
            let (name, verifier, mode) =
                (validate_principal_name(context, name)?, build_verifier(password)?, *mode);
            write_store(context, move |tx, _| Ok(tx.create_user(&name, verifier.clone(), mode)?))?;
            "CREATE USER"
        }
        DdlStatement::CreateGroup { name, mode } => {
            let (name, mode) = (validate_principal_name(context, name)?, *mode);
            write_store(context, move |tx, _| Ok(tx.create_group(&name, mode)?))?;
            "CREATE GROUP"
        }
        DdlStatement::SetPassword { user, password } => {
            if context.caller != Owner::Principal(user.as_str().into()) {
                access.require_administrator("change another user's password")?;
            }
            let (user, verifier) = (user.clone(), build_verifier(password)?);
            write_store(context, move |tx, _| Ok(tx.set_verifier(&user, verifier.clone())?))?;
            "ALTER USER"
        }
        DdlStatement::SetAdministrator { user, is_administrator } => {
            access.require_administrator("change who is an administrator")?;
            let (user, is_administrator) = (user.clone(), *is_administrator);
            write_store(context, move |tx, _| Ok(tx.set_administrator(&user, is_administrator)?))?;
            "ALTER USER"
        }
        DdlStatement::SetUserSetting { user, name, value } => {
            set_user_setting(context, user, name.as_deref(), value.as_deref())?;
            "ALTER USER"
        }
        DdlStatement::Rename { target, new_name } => {
            rename_definition(context, target, new_name).await?;
            return Ok(format!("ALTER {}", target.kind.to_keyword()));
        }
        DdlStatement::SetMembers { group, users, add } => {
            access.require_administrator("change a group")?;
            let (group, users) = (group.clone(), users.clone());
            let apply = if *add { Transaction::add_member } else { Transaction::remove_member };
            write_store(context, move |tx, _| {
                Ok(users.iter().try_for_each(|user| apply(tx, &group, user))?)
            })?;
            "ALTER GROUP"
        }
        DdlStatement::SetOwner { target, owner } => {
            set_owner(context, target, owner).await?;
            return Ok(format!("ALTER {}", target.kind.to_keyword()));
        }
        DdlStatement::Drop { target: Target { kind: ObjectKind::Table, name }, if_exists, .. } => {
            drop_temporary_table(context, name, *if_exists).await?;
            "DROP TABLE"
        }
        DdlStatement::Drop { target, if_exists, cascade } => {
            match drop_object(context, target, *cascade).await {
                Err(error) if *if_exists && is_not_found(&error) => {}
                result => result?,
            }
            return Ok(format!("DROP {}", target.kind.to_keyword()));
        }
        DdlStatement::Grant { privileges, target, principals, revoke } => {
            apply_grant(context, privileges, target, principals, *revoke).await?;
            if *revoke { "REVOKE" } else { "GRANT" }
        }
    };
    Ok(tag.to_owned())
}

fn validate_principal_name(context: &StatementContext, name: &str) -> Result<String> {
    AccessControl::new(context).require_administrator("create users and groups")?;
    if equals_ignore_case(name, get_owner_name(&Owner::Administrator)) {
        let message = format!("principal name \"{name}\" is reserved for the built-in administrator");
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    }
    Ok(name.to_owned())
}

fn create_catalog(
    context: &StatementContext,
    name: &str,
    scope: &str,
    comment: Option<String>,
    mode: IfExists,
) -> Result<()> {
    let access = AccessControl::new(context);
    access.require_administrator("create a catalog")?;
    if equals_ignore_case(name, &context.engine.options().catalog) {
        return handle_reserved_name(mode, format!("catalog {name}"));
    }
    if mode == IfExists::Skip && context.snapshot.get_catalog(name).is_some() {
        return Ok(());
    }
    access.require_scope(scope)?;
    CredentialResolver::new(context).connect_with_scope(scope)?;
    let catalog =
        Catalog { name: name.into(), secret_scope: scope.into(), owner: context.caller.clone(), comment };
    write_store(context, move |tx, _| Ok(tx.create_catalog(catalog.clone(), mode)?))
}

async fn create_schema(
    context: &StatementContext,
    path: &[String],
    comment: Option<String>,
    mode: IfExists,
) -> Result<()> {
    let resolver = CatalogResolver::new(context);
    let (catalog, name) = match path {
        [catalog, name] => (Some(catalog), name),
        _ => (None, get_unqualified_name(path)?),
    };
    let catalog = resolver.resolve_usable_catalog(catalog)?;
    AccessControl::new(context)
        .require_privilege(Privilege::Create, &Securable::Catalog(catalog.id.clone()))?;
    let existing = resolver.find_non_raw_schema(&catalog, name).await?;
    let is_reserved =
        [INFORMATION_SCHEMA, "pg_catalog"].iter().any(|reserved| equals_ignore_case(reserved, name));
    if is_reserved || existing.as_ref().is_some_and(|namespace| !namespace.is_stored()) {
        return handle_reserved_name(mode, format!("schema {}.{name}", catalog.name));
    }
    let id = existing.map_or_else(|| catalog.id.to_schema_id(name), |namespace| namespace.id);
    let securable = Securable::Schema(id.clone());
    let schema = Schema { id, owner: context.caller.clone(), comment };
    write_store(context, move |tx, check| {
        // Definitions in the schema of a deleted data model must not pass to whoever reuses its name.
        let is_stored = tx.get_schema(&schema.id.catalog, &schema.id.name).is_some();
        if (is_stored && mode == IfExists::Replace)
            || (!is_stored && tx.iter_definitions_in(&schema.id).next().is_some())
        {
            check.require_owner(tx, &securable)?;
        }
        Ok(tx.create_schema(schema.clone(), mode)?)
    })
}

/// Requires the administrator: a body runs with its owner's privileges, so a transfer could escalate.
async fn set_owner(context: &StatementContext, target: &Target, owner: &str) -> Result<()> {
    AccessControl::new(context).require_administrator("change an owner")?;
    let securable = resolve_stored_securable(context, target).await?;
    let owner = match equals_ignore_case(owner, get_owner_name(&Owner::Administrator)) {
        true => Owner::Administrator,
        false => Owner::Principal(owner.into()),
    };
    write_store(context, move |tx, _| Ok(tx.set_owner(&securable, &owner)?))
}

/// The views that reference the old name are not changed, so they read whatever has that name next.
async fn rename_definition(context: &StatementContext, target: &Target, new_name: &str) -> Result<()> {
    let access = AccessControl::new(context);
    let securable = resolve_stored_securable(context, target).await?;
    let path = access.get_qualified_name(&securable);
    let namespace = CatalogResolver::new(context).resolve_schema(&path[..path.len() - 1]).await?;
    access.require_privilege(Privilege::Create, &namespace.to_securable())?;
    let kind = target.kind.to_definition_kind();
    let entries = namespace.list_entries(&context.snapshot, kind, Some(new_name)).await?;
    if CatalogEntry::load_objects(entries)
        .await?
        .iter()
        .any(|object| matches!(object.origin, ObjectSource::Cdf(_)))
    {
        return handle_reserved_name(
            IfExists::Fail,
            access.format_securable(&kind.to_securable(&namespace.id, new_name)),
        );
    }
    let new_name = new_name.to_owned();
    write_store(context, move |tx, check| {
        check.require_owner(tx, &securable)?;
        Ok(tx.rename_definition(&securable, &new_name)?)
    })
}

async fn drop_object(context: &StatementContext, target: &Target, cascade: bool) -> Result<()> {
    match (target.kind, &target.name[..]) {
        (ObjectKind::User | ObjectKind::Group, name) => {
            AccessControl::new(context).require_administrator("drop users and groups")?;
            let name = get_unqualified_name(name)?.clone();
            let apply = if target.kind == ObjectKind::User {
                Transaction::drop_user
            } else {
                Transaction::drop_group
            };
            write_store(context, move |tx, _| Ok(apply(tx, &name)?))
        }
        (ObjectKind::View, [name]) if context.session.remove_temporary_relation(name) => Ok(()),
        _ => {
            let securable = resolve_stored_securable(context, target).await?;
            let apply = if cascade { Transaction::drop_cascade } else { Transaction::drop_securable };
            write_store(context, move |tx, check| {
                check.require_owner(tx, &securable).and_then(|()| Ok(apply(tx, &securable)?))
            })
        }
    }
}

fn build_verifier(password: &Option<SecretString>) -> Result<Option<Verifier>> {
    Ok(password.as_ref().map(|password| Verifier::from_password(password.expose_secret())).transpose()?)
}
