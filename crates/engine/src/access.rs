//! Privilege checks against the store's grants, and their error messages.

use cdfsql_store::{CatalogId, ModelId, Owner, Privilege, Scope, Securable, Snapshot, User};

use crate::access_log::AccessLog;
use crate::statement_context::StatementContext;
use crate::{Error, ErrorKind, Result};

pub(crate) fn get_owner_name(owner: &Owner) -> &str {
    match owner {
        Owner::Administrator => "administrator",
        Owner::Principal(name) => name,
    }
}

pub(crate) fn build_permission_error(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::PermissionDenied, format!("permission denied: {reason}"))
}

/// Returns whether `user` is the built-in administrator, or a `SUPERUSER`.
pub(crate) fn is_administrator(snapshot: &Snapshot, user: &Owner) -> bool {
    match user {
        Owner::Administrator => true,
        Owner::Principal(name) => snapshot.get_user(name).is_some_and(|user| user.is_administrator),
    }
}

/// Returns the stored user of a session, or `None` for the built-in administrator. Fails if it was dropped.
pub(crate) fn require_user<'a>(snapshot: &'a Snapshot, caller: &Owner) -> Result<Option<&'a User>> {
    let Owner::Principal(name) = caller else { return Ok(None) };
    let build_error = || Error::new(ErrorKind::PermissionDenied, format!("user {name} no longer exists"));
    snapshot.get_user(name).ok_or_else(build_error).map(Some)
}

/// The privileges of one user in one snapshot of the store.
#[derive(Clone, Copy)]
pub(crate) struct AccessControl<'a> {
    /// The session's user, or the owner of the stored view or function that is being expanded.
    pub effective_user: &'a Owner,
    snapshot: &'a Snapshot,
    default_catalog: &'a str,
    log: &'a AccessLog,
}

impl<'a> AccessControl<'a> {
    /// Checks the privileges of the session's user.
    pub fn new(context: &'a StatementContext) -> Self {
        Self::for_user(context, &context.caller)
    }

    pub fn for_user(context: &'a StatementContext, effective_user: &'a Owner) -> Self {
        Self::from_snapshot(
            &context.snapshot,
            &context.engine.options().catalog,
            &context.access_log,
            effective_user,
        )
    }

    pub fn from_snapshot(
        snapshot: &'a Snapshot,
        default_catalog: &'a str,
        log: &'a AccessLog,
        effective_user: &'a Owner,
    ) -> Self {
        Self { effective_user, snapshot, default_catalog, log }
    }

    /// Returns the user's name, or `None` for an administrator, whom no privilege check applies to.
    fn get_restricted_name(self) -> Option<&'a str> {
        let Owner::Principal(name) = self.effective_user else { return None };
        (!is_administrator(self.snapshot, self.effective_user)).then_some(name.as_str())
    }

    pub fn is_administrator(self) -> bool {
        self.get_restricted_name().is_none()
    }

    pub fn require_administrator(self, action: &str) -> Result<()> {
        match self.is_administrator() {
            true => Ok(()),
            false => Err(build_permission_error(format!("only the administrator may {action}"))),
        }
    }

    /// Returns the data model that the schema of `securable` is a version of.
    pub fn find_model(self, securable: &Securable) -> Option<ModelId> {
        securable.iter_ancestors().find_map(|level| match level {
            Securable::Schema(schema) => self.log.models.lock().get(&schema).cloned(),
            _ => None,
        })
    }

    fn find_missing_privilege(
        self,
        name: &str,
        privilege: Privilege,
        securable: &Securable,
    ) -> Option<(Privilege, Securable)> {
        self.snapshot.find_missing_privilege(name, privilege, securable, self.find_model(securable).as_ref())
    }

    pub fn has_privilege(self, privilege: Privilege, securable: &Securable) -> bool {
        self.get_restricted_name()
            .is_none_or(|name| self.find_missing_privilege(name, privilege, securable).is_none())
    }

    /// Also logs the privilege, so that revoking it stops the statement.
    pub fn require_privilege(self, privilege: Privilege, securable: &Securable) -> Result<()> {
        if *self.effective_user != Owner::Administrator {
            self.log.required_privileges.lock().insert((
                self.effective_user.clone(),
                privilege,
                securable.clone(),
            ));
        }
        let Some(name) = self.get_restricted_name() else { return Ok(()) };
        match self.find_missing_privilege(name, privilege, securable) {
            None => Ok(()),
            Some((privilege, securable)) => Err(build_permission_error(format!(
                "{name} lacks {privilege} on {}",
                self.format_securable(&securable)
            ))
            .with_hint("its owner or the administrator can GRANT that")),
        }
    }

    /// Returns whether the user owns `securable` or is an administrator, and so may see its body.
    pub fn is_owner(self, securable: &Securable) -> bool {
        self.get_restricted_name().is_none_or(|name| self.snapshot.is_owner(name, securable))
    }

    /// Returns whether the user may drop `securable` and grant privileges on it.
    pub fn can_manage(self, securable: &Securable) -> bool {
        self.get_restricted_name().is_none_or(|name| self.snapshot.can_manage(name, securable))
    }

    /// Fails unless the secret scope exists and the user may read it.
    pub fn require_scope(self, scope: &str) -> Result<()> {
        if self.snapshot.get_scope(scope).is_some() {
            return self.require_privilege(Privilege::Read, &Securable::Scope(scope.into()));
        }
        let scope_names = self.list_readable_scopes().map(|scope| scope.name.as_str());
        let error = Error::from_unknown_name(ErrorKind::UnknownObject, "secret scope", scope, scope_names);
        Err(match error.hint() {
            Some(_) => error,
            None => error.with_hint(format!("`cdfsql secret import {scope} config.toml` stores one")),
        })
    }

    pub fn list_readable_scopes(self) -> impl Iterator<Item = &'a Scope> {
        (self.snapshot.iter_scopes())
            .filter(move |scope| self.has_privilege(Privilege::Read, &Securable::Scope(scope.name.clone())))
    }

    pub fn get_securable_owner_name(self, securable: &Securable) -> String {
        get_owner_name(self.snapshot.get_owner(securable)).to_owned()
    }

    pub fn get_catalog_name(self, catalog: &CatalogId) -> String {
        catalog.name.as_deref().unwrap_or(self.default_catalog).to_owned()
    }

    /// Returns the parts of the qualified name of `securable`, starting with the catalog.
    pub fn get_qualified_name(self, securable: &Securable) -> Vec<String> {
        let get_name_part = |level: Securable| match level {
            Securable::Catalog(catalog) => self.get_catalog_name(&catalog),
            Securable::Schema(schema) => schema.name,
            Securable::Model(model) => model.format_name(),
            Securable::Table(_, name) | Securable::ModelTable(_, name) => name,
            Securable::View(_, name) | Securable::Function(_, name) | Securable::Scope(name) => name.into(),
        };
        let mut parts: Vec<_> = securable.iter_ancestors().map(get_name_part).collect();
        parts.reverse();
        parts
    }

    /// Formats the kind and the qualified name, as in `view main.reports.big_boats`.
    pub fn format_securable(self, securable: &Securable) -> String {
        format!("{} {}", securable.kind_name(), self.get_qualified_name(securable).join("."))
    }
}
