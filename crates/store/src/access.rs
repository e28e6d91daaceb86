//! Access control. The default is no access; the administrator is exempt.
//!
//! A principal has a privilege on a securable if the principal, or one of its groups, owns the securable
//! or was granted the privilege on it or on its schema, data model or catalog. Using a privilege also
//! requires USAGE on that schema and catalog.
//!
//! A catalog grant of format 1 covers only the kinds of schema that existed when it was made.

use crate::{Grant, ModelId, Name, Owner, Privilege, SchemaId, Securable, Snapshot};

/// The only built-in schema that existed in format 1.
const FORMAT_1_BUILTIN_SCHEMA: &str = "cdf_models";

impl Snapshot {
    /// Returns the outermost grant that `principal` lacks to use `privilege` on `securable`.
    /// `model` is the data model that the schema of `securable` is a version of.
    pub fn find_missing_privilege(
        &self,
        principal: &str,
        privilege: Privilege,
        securable: &Securable,
        model: Option<&ModelId>,
    ) -> Option<(Privilege, Securable)> {
        let identities = self.list_identities(principal);
        let containers = securable.iter_ancestors().skip(1).map(|container| (Privilege::Usage, container));
        std::iter::once((privilege, securable.clone()))
            .chain(containers)
            .filter(|(privilege, securable)| !self.has_privilege(&identities, *privilege, securable, model))
            .last()
    }

    /// Returns whether `principal` owns `securable` itself, directly or through a group.
    pub fn is_owner(&self, principal: &str, securable: &Securable) -> bool {
        self.is_owned_by(&self.list_identities(principal), securable)
    }

    /// Returns whether `principal` may drop `securable` and grant on it: it owns it or one of its ancestors.
    pub fn can_manage(&self, principal: &str, securable: &Securable) -> bool {
        let identities = self.list_identities(principal);
        securable.iter_ancestors().any(|level| self.is_owned_by(&identities, &level))
    }

    /// Returns `principal` and its groups, or an empty list if it does not exist.
    pub fn list_identities(&self, principal: &str) -> Vec<&Name> {
        let Some(name) = self.get_principal_name(principal) else { return Vec::new() };
        let groups = self.iter_groups().filter(|group| group.members.contains(name));
        std::iter::once(name).chain(groups.map(|group| &group.name)).collect()
    }

    fn has_privilege(
        &self,
        identities: &[&Name],
        privilege: Privilege,
        securable: &Securable,
        model: Option<&ModelId>,
    ) -> bool {
        securable.iter_grant_sources(model).any(|level| {
            let has_grant = |covers_all_schemas| {
                identities.iter().any(|name| {
                    let (securable, principal) = (level.clone(), (*name).clone());
                    self.grants.contains(&Grant { securable, principal, privilege, covers_all_schemas })
                })
            };
            let is_in_scope = || match self.find_newer_schema(securable, model) {
                Some(schema) if matches!(level, Securable::Catalog(_)) => {
                    // USAGE allows nothing by itself, so it follows any privilege that was granted since.
                    privilege == Privilege::Usage && self.has_any_grant_in(identities, schema)
                }
                _ => true,
            };
            self.is_owned_by(identities, &level) || has_grant(true) || (has_grant(false) && is_in_scope())
        })
    }

    /// Returns whether `grant` applies to `securable`. `model` is the data model of its schema.
    pub fn is_covered_by(&self, securable: &Securable, model: Option<&ModelId>, grant: &Grant) -> bool {
        let is_format_1_catalog_grant =
            matches!(grant.securable, Securable::Catalog(_)) && !grant.covers_all_schemas;
        securable.iter_grant_sources(model).any(|level| level == grant.securable)
            && !(is_format_1_catalog_grant && self.find_newer_schema(securable, model).is_some())
    }

    /// Returns the schema of `securable` if format 1 had no schema of its kind.
    fn find_newer_schema<'a>(
        &self,
        securable: &'a Securable,
        model: Option<&ModelId>,
    ) -> Option<&'a SchemaId> {
        let (schema, can_be_stored) = match securable {
            Securable::Table(schema, _) => (schema, false),
            Securable::Schema(schema) | Securable::View(schema, _) | Securable::Function(schema, _) => {
                (schema, true)
            }
            _ => return None,
        };
        let is_stored = can_be_stored && self.get_schema(&schema.catalog, &schema.name).is_some();
        (model.is_none() && !is_stored && schema.name != FORMAT_1_BUILTIN_SCHEMA).then_some(schema)
    }

    /// Returns whether a grant to one of `identities` covers `schema` or an object in it.
    fn has_any_grant_in(&self, identities: &[&Name], schema: &SchemaId) -> bool {
        let schema = Securable::Schema(schema.clone());
        self.grants.iter().filter(|grant| identities.contains(&&grant.principal)).any(|grant| {
            self.is_covered_by(&schema, None, grant) || grant.securable.get_parent().as_ref() == Some(&schema)
        })
    }

    fn is_owned_by(&self, identities: &[&Name], securable: &Securable) -> bool {
        matches!(self.get_owner(securable), Owner::Principal(owner) if identities.contains(&owner))
    }
}
