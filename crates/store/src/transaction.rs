use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use secrecy::SecretString;

use crate::keyring::{Ciphertext, generate_revision};
use crate::name::validate_name;
use crate::snapshot::Entry;
use crate::{
    Catalog, CatalogId, Definition, Error, Grant, Group, Name, Owner, Privilege, Result, Schema, Scope,
    Securable, Snapshot, User, UserSettings, Verifier,
};

/// What a `create_` method does if the name exists. Each returns whether it stored anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Skip,
    /// Keeps grants, members, contents and a user's settings. Replaces all other fields, including the owner.
    Replace,
}

impl IfExists {
    fn should_create(self, kind: &'static str, name: &str, exists: bool) -> Result<bool> {
        validate_name(kind, name)?;
        match self {
            Self::Fail if exists => Err(Error::AlreadyExists { kind, name: name.to_owned() }),
            Self::Skip => Ok(!exists),
            _ => Ok(true),
        }
    }
}

/// One atomic change. It reads as a [`Snapshot`] of the current state with its own changes so far.
pub struct Transaction {
    pub(crate) state: Snapshot,
}

impl Deref for Transaction {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.state
    }
}

impl Snapshot {
    /// Returns a copy with `change` applied, under a revision of its own. Nothing is written.
    pub fn preview_change<E: From<Error>>(
        &self,
        change: impl FnOnce(&mut Transaction) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut transaction = Transaction { state: Self { revision: generate_revision()?, ..self.clone() } };
        change(&mut transaction)?;
        Ok(transaction.state)
    }
}

/// Users and groups.
impl Transaction {
    /// Creates a user. Fails if a group has the same name.
    pub fn create_user(&mut self, name: &str, verifier: Option<Verifier>, mode: IfExists) -> Result<bool> {
        let should_create = mode.should_create("user", name, self.get_user(name).is_some())?;
        IfExists::Fail.should_create("group", name, self.get_group(name).is_some())?;
        let user = match self.get_user(name) {
            Some(existing) => User { verifier, ..existing.clone() },
            None => User {
                name: name.into(),
                verifier,
                is_administrator: false,
                settings: UserSettings::default(),
            },
        };
        Ok(self.insert_if(should_create, Entry::User(user)))
    }

    /// Sets or removes the password verifier of `user`.
    pub fn set_verifier(&mut self, user: &str, verifier: Option<Verifier>) -> Result<()> {
        self.get_user_mut(user)?.verifier = verifier;
        Ok(())
    }

    /// Gives `user` the administrator's privileges, or removes them.
    pub fn set_administrator(&mut self, user: &str, is_administrator: bool) -> Result<()> {
        self.get_user_mut(user)?.is_administrator = is_administrator;
        Ok(())
    }

    /// Returns the settings of `user`, to change them.
    pub fn get_user_settings_mut(&mut self, user: &str) -> Result<&mut UserSettings> {
        Ok(&mut self.get_user_mut(user)?.settings)
    }

    fn get_user_mut(&mut self, user: &str) -> Result<&mut User> {
        self.state.users.get_mut(&user.into()).ok_or_else(|| Error::not_found("user", user))
    }

    /// Removes the user with its grants and memberships.
    pub fn drop_user(&mut self, name: &str) -> Result<()> {
        self.get_user(name).ok_or_else(|| Error::not_found("user", name))?;
        self.drop_principal(&name.into())
    }

    /// Creates an empty group. Fails if a user has the same name.
    pub fn create_group(&mut self, name: &str, mode: IfExists) -> Result<bool> {
        let exists = self.get_group(name).is_some();
        let should_create = mode.should_create("group", name, exists)?;
        IfExists::Fail.should_create("user", name, self.get_user(name).is_some())?;
        let group = Group { name: name.into(), members: BTreeSet::new() };
        Ok(self.insert_if(should_create && !exists, Entry::Group(group)))
    }

    /// Removes the group with its grants.
    pub fn drop_group(&mut self, name: &str) -> Result<()> {
        self.get_group(name).ok_or_else(|| Error::not_found("group", name))?;
        self.drop_principal(&name.into())
    }

    /// Adds `user` to `group`.
    pub fn add_member(&mut self, group: &str, user: &str) -> Result<()> {
        let (members, user) = self.get_members_mut(group, user)?;
        members.insert(user);
        Ok(())
    }

    /// Removes `user` from `group`.
    pub fn remove_member(&mut self, group: &str, user: &str) -> Result<()> {
        let (members, user) = self.get_members_mut(group, user)?;
        members.remove(&user);
        Ok(())
    }

    fn get_members_mut(&mut self, group: &str, user: &str) -> Result<(&mut BTreeSet<Name>, Name)> {
        let user = self.get_user(user).ok_or_else(|| Error::not_found("user", user))?.name.clone();
        let found = self.state.groups.get_mut(&group.into());
        Ok((&mut found.ok_or_else(|| Error::not_found("group", group))?.members, user))
    }

    /// Fails if `name` owns an object: objects run with their owner's privileges, so ownership must not
    /// change implicitly.
    fn drop_principal(&mut self, name: &Name) -> Result<()> {
        let owner = Owner::Principal(name.clone());
        let catalogs = self
            .iter_catalogs()
            .map(|catalog| Securable::Catalog(CatalogId::for_stored_catalog("", &catalog.name)));
        let scopes = self.iter_scopes().map(|scope| Securable::Scope(scope.name.clone()));
        let owned = self
            .iter_stored_objects()
            .chain(catalogs)
            .chain(scopes)
            .find(|object| *self.get_owner(object) == owner);
        if let Some(owned) = owned {
            return Err(Error::OwnsObjects { principal: name.to_string(), example: owned.to_string() });
        }
        self.state.users.remove(name);
        self.state.groups.remove(name);
        for group in self.state.groups.values_mut() {
            group.members.remove(name);
        }
        self.state.grants.retain(|grant| grant.principal != *name);
        Ok(())
    }

    fn resolve_principal(&self, name: &str) -> Result<Name> {
        self.get_principal_name(name).cloned().ok_or_else(|| Error::not_found("user or group", name))
    }

    fn resolve_owner(&self, owner: &Owner) -> Result<Owner> {
        match owner {
            Owner::Administrator => Ok(Owner::Administrator),
            Owner::Principal(name) => self.resolve_principal(name).map(Owner::Principal),
        }
    }
}

/// Catalogs, schemas, views and functions.
impl Transaction {
    /// Creates a catalog. Its secret scope must exist.
    pub fn create_catalog(&mut self, mut catalog: Catalog, mode: IfExists) -> Result<bool> {
        let should_create =
            mode.should_create("catalog", &catalog.name, self.get_catalog(&catalog.name).is_some())?;
        catalog.owner = self.resolve_owner(&catalog.owner)?;
        if should_create {
            self.check_exists(&Securable::Scope(catalog.secret_scope.clone()))?;
        }
        Ok(self.insert_if(should_create, Entry::Catalog(catalog)))
    }

    /// Creates a schema. Its catalog must exist.
    pub fn create_schema(&mut self, mut schema: Schema, mode: IfExists) -> Result<bool> {
        self.check_exists(&Securable::Catalog(schema.id.catalog.clone()))?;
        let existing = self.get_schema(&schema.id.catalog, &schema.id.name);
        let should_create = mode.should_create("schema", &schema.id.name, existing.is_some())?;
        if let Some(existing) = existing {
            // Its contents and grants are keyed by the existing id, which may differ in case.
            schema.id = existing.id.clone();
        }
        schema.owner = self.resolve_owner(&schema.owner)?;
        Ok(self.insert_if(should_create, Entry::Schema(schema)))
    }

    /// Its schema need not be stored: it may be a data model's.
    pub fn create_definition(&mut self, mut definition: Definition, mode: IfExists) -> Result<bool> {
        self.check_exists(&Securable::Schema(definition.schema.clone()))?;
        let securable = definition.to_securable();
        let exists = self.definitions.contains_key(&securable);
        let should_create = mode.should_create(securable.kind_name(), &definition.name, exists)?;
        definition.owner = self.resolve_owner(&definition.owner)?;
        Ok(self.insert_if(should_create, Entry::Definition(definition)))
    }

    /// Renames a view or function within its schema. The grants on it follow.
    pub fn rename_definition(&mut self, securable: &Securable, new_name: &str) -> Result<()> {
        let definition = self.definitions.get(securable).ok_or_else(|| build_not_found_error(securable))?;
        let definition = Definition { name: new_name.into(), ..definition.clone() };
        let renamed = definition.to_securable();
        let exists = renamed != *securable && self.definitions.contains_key(&renamed);
        IfExists::Fail.should_create(renamed.kind_name(), new_name, exists)?;
        self.state.definitions.remove(securable);
        self.state.insert_entry(Entry::Definition(definition));
        let grants: Vec<_> =
            self.state.grants.extract_if(.., |grant| grant.securable == *securable).collect();
        self.state
            .grants
            .extend(grants.into_iter().map(|grant| Grant { securable: renamed.clone(), ..grant }));
        Ok(())
    }

    /// Removes a stored catalog, schema, view, function or scope and the grants on it. It must be empty.
    pub fn drop_securable(&mut self, securable: &Securable) -> Result<()> {
        let child =
            self.iter_stored_objects().find(|object| object != securable && is_within(object, securable));
        match child {
            Some(child) => Err(Error::NotEmpty {
                kind: securable.kind_name(),
                name: securable.format_name(),
                example: child.to_string(),
            }),
            None => self.drop_cascade(securable),
        }
    }

    /// Removes a stored object, its contents, and the grants on them.
    ///
    /// A catalog is removed with its contents on every project, so the `project` of its id may be empty.
    pub fn drop_cascade(&mut self, securable: &Securable) -> Result<()> {
        self.get_stored_owner(securable).ok_or_else(|| build_not_found_error(securable))?;
        let state = &mut self.state;
        match securable {
            Securable::Catalog(CatalogId { name: Some(name), .. }) => _ = state.catalogs.remove(name),
            Securable::Scope(name) => _ = state.scopes.remove(name),
            _ => {}
        }
        state.schemas.retain(|_, schema| !is_within(&Securable::Schema(schema.id.clone()), securable));
        state.definitions.retain(|definition, _| !is_within(definition, securable));
        state.grants.retain(|grant| !is_within(&grant.securable, securable));
        Ok(())
    }

    /// Changes the owner of a stored object.
    pub fn set_owner(&mut self, securable: &Securable, owner: &Owner) -> Result<()> {
        let owner = self.resolve_owner(owner)?;
        let state = &mut self.state;
        let owner_field = match securable {
            Securable::Catalog(id) => {
                id.name.as_ref().and_then(|name| state.catalogs.get_mut(name)).map(|c| &mut c.owner)
            }
            Securable::Schema(id) => state.schemas.values_mut().find(|s| s.id == *id).map(|s| &mut s.owner),
            Securable::Scope(name) => state.scopes.get_mut(name).map(|scope| &mut scope.owner),
            _ => state.definitions.get_mut(securable).map(|definition| &mut definition.owner),
        };
        *owner_field.ok_or_else(|| build_not_found_error(securable))? = owner;
        Ok(())
    }

    /// All stored schemas, views and functions.
    fn iter_stored_objects(&self) -> impl Iterator<Item = Securable> {
        let schemas = self.schemas.values().map(|schema| Securable::Schema(schema.id.clone()));
        schemas.chain(self.iter_definitions().map(Definition::to_securable))
    }

    /// Fails if `securable` or its catalog is of a stored kind and does not exist.
    fn check_exists(&self, securable: &Securable) -> Result<()> {
        let comes_from_cdf = |level: &Securable| {
            matches!(
                level,
                Securable::Catalog(CatalogId { name: None, .. })
                    | Securable::Schema(_)
                    | Securable::Table(..)
                    | Securable::Model(_)
                    | Securable::ModelTable(..)
            )
        };
        match securable
            .iter_ancestors()
            .find(|level| !comes_from_cdf(level) && self.get_stored_owner(level).is_none())
        {
            Some(absent) => Err(build_not_found_error(&absent)),
            None => Ok(()),
        }
    }

    fn insert_if(&mut self, should_create: bool, entry: Entry) -> bool {
        if should_create {
            self.state.insert_entry(entry);
        }
        should_create
    }
}

/// Secret scopes. [`Transaction::drop_securable`] removes one.
impl Transaction {
    /// Makes an empty scope. Replacing one discards its values.
    pub fn create_scope(&mut self, name: &str, owner: &Owner, mode: IfExists) -> Result<bool> {
        let should_create = mode.should_create("secret scope", name, self.get_scope(name).is_some())?;
        let scope = Scope { name: name.into(), owner: self.resolve_owner(owner)?, secrets: BTreeMap::new() };
        Ok(self.insert_if(should_create, Entry::Scope(scope)))
    }

    /// Encrypts `value` and stores it under `key` in `scope`.
    pub fn put_secret(&mut self, scope: &str, key: &str, value: &SecretString) -> Result<()> {
        let encrypted = self.encrypt_secrets(scope, &BTreeMap::from([(key.to_owned(), value.clone())]))?;
        self.get_scope_mut(scope)?.secrets.extend(encrypted);
        Ok(())
    }

    /// Makes these the scope's only values.
    pub fn set_secrets(&mut self, scope: &str, values: &BTreeMap<String, SecretString>) -> Result<()> {
        self.get_scope_mut(scope)?.secrets = self.encrypt_secrets(scope, values)?;
        Ok(())
    }

    /// Removes `key` from `scope`.
    pub fn delete_secret(&mut self, scope: &str, key: &str) -> Result<()> {
        match self.get_scope_mut(scope)?.secrets.remove(&key.to_lowercase()) {
            Some(_) => Ok(()),
            None => Err(Error::not_found("secret", format!("{key} of scope {scope}"))),
        }
    }

    fn encrypt_secrets(
        &self,
        scope: &str,
        values: &BTreeMap<String, SecretString>,
    ) -> Result<BTreeMap<String, Ciphertext>> {
        let scope = Name::from(scope);
        self.check_exists(&Securable::Scope(scope.clone()))?;
        // All values share one master key, so a wrong key must not add to them or write over them.
        match self.iter_scopes().find(|scope| !scope.secrets.is_empty()) {
            Some(non_empty_scope) => _ = self.decrypt_secrets(&non_empty_scope.name)?,
            None => self.keyring.ensure_key()?,
        }
        let mut encrypted = BTreeMap::new();
        for (key, value) in values {
            validate_name("secret", key)?;
            let key = key.to_lowercase();
            encrypted.insert(key.clone(), self.keyring.encrypt_secret(&self.salt, &scope, &key, value)?);
        }
        Ok(encrypted)
    }

    fn get_scope_mut(&mut self, name: &str) -> Result<&mut Scope> {
        self.state.scopes.get_mut(&name.into()).ok_or_else(|| Error::not_found("secret scope", name))
    }
}

/// Grants.
impl Transaction {
    /// Grants `privilege` on `securable` to `principal`.
    pub fn grant_privilege(
        &mut self,
        privilege: Privilege,
        securable: &Securable,
        principal: &str,
    ) -> Result<()> {
        let grant = self.build_grant(privilege, securable, principal)?;
        self.state.grants.remove(&Grant { covers_all_schemas: false, ..grant.clone() });
        self.state.grants.insert(grant);
        Ok(())
    }

    /// Returns whether there was such a grant.
    pub fn revoke_privilege(
        &mut self,
        privilege: Privilege,
        securable: &Securable,
        principal: &str,
    ) -> Result<bool> {
        let grant = self.build_grant(privilege, securable, principal)?;
        let had_grant = self.state.grants.remove(&grant);
        Ok(self.state.grants.remove(&Grant { covers_all_schemas: false, ..grant }) || had_grant)
    }

    fn build_grant(&self, privilege: Privilege, securable: &Securable, principal: &str) -> Result<Grant> {
        if !securable.get_grantable_privileges().contains(&privilege) {
            let grantable: Vec<_> =
                securable.get_grantable_privileges().iter().map(Privilege::to_string).collect();
            let (kind, grantable) = (securable.kind_name(), grantable.join(", "));
            return Err(Error::Invalid(format!(
                "{privilege} does not apply to a {kind}, which takes {grantable}"
            )));
        }
        self.check_exists(securable)?;
        Ok(Grant {
            securable: securable.clone(),
            principal: self.resolve_principal(principal)?,
            privilege,
            covers_all_schemas: matches!(securable, Securable::Catalog(_)),
        })
    }
}

fn build_not_found_error(securable: &Securable) -> Error {
    Error::not_found(securable.kind_name(), securable.format_name())
}

/// Returns whether `object` is `container` or is in it. A stored catalog matches on every project.
fn is_within(object: &Securable, container: &Securable) -> bool {
    object.iter_ancestors().any(|level| match (&level, container) {
        (Securable::Catalog(this), Securable::Catalog(that)) if that.name.is_some() => this.name == that.name,
        _ => level == *container,
    })
}
