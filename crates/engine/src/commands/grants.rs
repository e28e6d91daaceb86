//! `GRANT`, `REVOKE` and `SHOW GRANTS`.

use cdfsql_store::{Grant, Owner, Privilege, Securable};
use itertools::Itertools;

use super::securables::resolve_securable;
use super::store_write::write_store;
use crate::access::AccessControl;
use crate::catalog::CatalogResolver;
use crate::statement_context::StatementContext;
use crate::syntax::{ObjectKind, Target};
use crate::{Error, ErrorKind, Result, ResultStream};

pub(super) async fn apply_grant(
    context: &StatementContext,
    privileges: &[Privilege],
    target: &Target,
    principals: &[String],
    revoke: bool,
) -> Result<()> {
    let securable = resolve_securable(context, target).await?;
    let is_table_function = target.kind == ObjectKind::Function
        && matches!(securable, Securable::Table(..) | Securable::ModelTable(..));
    let map_privilege = |privilege: &Privilege| match privilege {
        Privilege::Execute if is_table_function => Privilege::Select,
        other => *other,
    };
    let privileges = if privileges.is_empty() { securable.get_grantable_privileges() } else { privileges };
    let grants = privileges.iter().map(map_privilege).cartesian_product(principals.to_vec()).collect_vec();
    write_store(context, move |tx, check| {
        check.require_owner(tx, &securable)?;
        for (privilege, principal) in &grants {
            match revoke {
                true => _ = tx.revoke_privilege(*privilege, &securable, principal)?,
                false => tx.grant_privilege(*privilege, &securable, principal)?,
            }
        }
        Ok(())
    })
}

/// Lists direct and inherited grants on `on`, to `principal` and to its groups.
/// A user sees its own grants, and those on objects that it owns.
pub(super) async fn show_grants(
    context: &StatementContext,
    principal: Option<&str>,
    on: Option<&Target>,
) -> Result<ResultStream> {
    let access = AccessControl::new(context);
    let object = match on {
        Some(target) => Some(resolve_securable(context, target).await?),
        None => None,
    };
    let grantees = principal.map(|name| context.snapshot.list_identities(name));
    if let (Some(name), Some([]), true) = (principal, grantees.as_deref(), access.is_administrator()) {
        return Err(Error::new(ErrorKind::UnknownObject, format!("user or group {name} does not exist")));
    }
    let own_identities = match &context.caller {
        Owner::Administrator => Vec::new(),
        Owner::Principal(user) => context.snapshot.list_identities(user),
    };
    let catalogs = context.engine.list_catalog_names()?;
    let catalogs = catalogs
        .iter()
        .filter_map(|name| CatalogResolver::new(context).resolve_catalog(name).ok())
        .collect_vec();
    // Grants made on another CDF project do not apply here.
    let applies = |securable: &Securable| {
        securable.get_catalog_id().is_none_or(|id| catalogs.iter().any(|catalog| catalog.id == id))
    };
    let is_shown = |grant: &&Grant| {
        let Grant { securable, principal, .. } = *grant;
        applies(securable)
            && object.as_ref().is_none_or(|object| {
                context.snapshot.is_covered_by(object, access.find_model(object).as_ref(), grant)
            })
            && grantees.as_ref().is_none_or(|grantees| grantees.contains(&principal))
            && (own_identities.contains(&principal) || access.can_manage(securable))
    };
    let row = |Grant { securable, principal, privilege, .. }: &Grant| {
        [
            principal.to_string(),
            privilege.to_string(),
            securable.kind_name().to_uppercase(),
            access.get_qualified_name(securable).join("."),
        ]
        .map(Some)
    };
    ResultStream::from_string_rows(
        ["principal", "privilege", "object_type", "object"],
        context.snapshot.iter_grants().filter(is_shown).map(row),
    )
}
