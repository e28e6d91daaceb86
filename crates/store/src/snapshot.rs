use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::keyring::Keyring;
use crate::{
    Catalog, CatalogId, Definition, DefinitionKind, Error, Grant, Group, Name, Owner, Result, Schema,
    SchemaId, Scope, Securable, User, Verifier,
};

/// Everything in the store at one moment. Lookups by `&str` ignore case.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) revision: i64,
    pub(crate) salt: Vec<u8>,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) users: BTreeMap<Name, User>,
    pub(crate) groups: BTreeMap<Name, Group>,
    pub(crate) catalogs: BTreeMap<Name, Catalog>,
    pub(crate) schemas: BTreeMap<(CatalogId, Name), Schema>,
    pub(crate) definitions: BTreeMap<Securable, Definition>,
    pub(crate) scopes: BTreeMap<Name, Scope>,
    pub(crate) grants: BTreeSet<Grant>,
}

/// One row of the file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    User(User),
    Group(Group),
    Catalog(Catalog),
    Schema(Schema),
    Definition(Definition),
    Scope(Scope),
    Grant(Grant),
}

impl Snapshot {
    /// Changes with every committed change, and is 0 while nothing has been stored.
    pub fn revision(&self) -> i64 {
        self.revision
    }

    /// Returns the user `name`.
    pub fn get_user(&self, name: &str) -> Option<&User> {
        self.users.get(&name.into())
    }

    /// Yields all users in name order.
    pub fn iter_users(&self) -> impl Iterator<Item = &User> {
        self.users.values()
    }

    /// Returns the SCRAM verifier with which the server authenticates `user`.
    pub fn get_verifier(&self, user: &str) -> Option<&Verifier> {
        self.get_user(user)?.verifier.as_ref()
    }

    /// Returns the group `name`.
    pub fn get_group(&self, name: &str) -> Option<&Group> {
        self.groups.get(&name.into())
    }

    /// Yields all groups in name order.
    pub fn iter_groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values()
    }

    /// Returns the name of a user or group in its stored case. The two share one namespace.
    pub fn get_principal_name(&self, name: &str) -> Option<&Name> {
        self.get_user(name).map(|user| &user.name).or_else(|| self.get_group(name).map(|group| &group.name))
    }

    /// Returns the stored catalog `name`.
    pub fn get_catalog(&self, name: &str) -> Option<&Catalog> {
        self.catalogs.get(&name.into())
    }

    /// Yields all stored catalogs in name order.
    pub fn iter_catalogs(&self) -> impl Iterator<Item = &Catalog> {
        self.catalogs.values()
    }

    /// A schema made by `CREATE SCHEMA`.
    pub fn get_schema(&self, catalog: &CatalogId, name: &str) -> Option<&Schema> {
        self.schemas.get(&(catalog.clone(), name.into()))
    }

    /// Yields the stored schemas of `catalog`.
    pub fn iter_schemas(&self, catalog: &CatalogId) -> impl Iterator<Item = &Schema> {
        self.schemas.values().filter(move |schema| schema.id.catalog == *catalog)
    }

    /// Returns the view or function `name` in `schema`.
    pub fn get_definition(&self, kind: DefinitionKind, schema: &SchemaId, name: &str) -> Option<&Definition> {
        self.definitions.get(&kind.to_securable(schema, name))
    }

    /// The views and functions of every catalog and project.
    pub fn iter_definitions(&self) -> impl Iterator<Item = &Definition> {
        self.definitions.values()
    }

    /// Yields the views and functions in `schema`.
    pub fn iter_definitions_in(&self, schema: &SchemaId) -> impl Iterator<Item = &Definition> {
        self.iter_definitions().filter(move |definition| definition.schema == *schema)
    }

    /// Returns the secret scope `name`.
    pub fn get_scope(&self, name: &str) -> Option<&Scope> {
        self.scopes.get(&name.into())
    }

    /// Yields all secret scopes in name order.
    pub fn iter_scopes(&self) -> impl Iterator<Item = &Scope> {
        self.scopes.values()
    }

    /// Decrypts a scope's values. Nothing else in a snapshot needs the master key.
    pub fn decrypt_secrets(&self, scope: &str) -> Result<BTreeMap<String, SecretString>> {
        let scope = self.get_scope(scope).ok_or_else(|| Error::not_found("secret scope", scope))?;
        let decrypt =
            |key: &String, ciphertext| self.keyring.decrypt_secret(&self.salt, &scope.name, key, ciphertext);
        scope.secrets.iter().map(|(key, ciphertext)| Ok((key.clone(), decrypt(key, ciphertext)?))).collect()
    }

    /// The grants of every catalog and project.
    pub fn iter_grants(&self) -> impl Iterator<Item = &Grant> {
        self.grants.iter()
    }

    /// The administrator owns whatever is not stored: CDF's tables and schemas, and the connection's catalog.
    pub fn get_owner(&self, securable: &Securable) -> &Owner {
        self.get_stored_owner(securable).unwrap_or(&Owner::Administrator)
    }

    pub(crate) fn get_stored_owner(&self, securable: &Securable) -> Option<&Owner> {
        match securable {
            Securable::Catalog(id) => Some(&self.catalogs.get(id.name.as_ref()?)?.owner),
            Securable::Schema(id) => {
                self.get_schema(&id.catalog, &id.name).filter(|schema| schema.id == *id).map(|s| &s.owner)
            }
            Securable::Table(..) | Securable::Model(_) | Securable::ModelTable(..) => None,
            Securable::View(..) | Securable::Function(..) => Some(&self.definitions.get(securable)?.owner),
            Securable::Scope(name) => Some(&self.scopes.get(name)?.owner),
        }
    }

    pub(crate) fn new_empty(keyring: Arc<Keyring>) -> Self {
        Self {
            revision: 0,
            salt: Vec::new(),
            keyring,
            users: BTreeMap::new(),
            groups: BTreeMap::new(),
            catalogs: BTreeMap::new(),
            schemas: BTreeMap::new(),
            definitions: BTreeMap::new(),
            scopes: BTreeMap::new(),
            grants: BTreeSet::new(),
        }
    }

    /// Adds `entry`, replacing any entry with the same name.
    pub(crate) fn insert_entry(&mut self, entry: Entry) {
        match entry {
            Entry::User(user) => _ = self.users.insert(user.name.clone(), user),
            Entry::Group(group) => _ = self.groups.insert(group.name.clone(), group),
            Entry::Catalog(catalog) => _ = self.catalogs.insert(catalog.name.clone(), catalog),
            Entry::Schema(schema) => {
                self.schemas.insert((schema.id.catalog.clone(), schema.id.name.as_str().into()), schema);
            }
            Entry::Definition(definition) => {
                _ = self.definitions.insert(definition.to_securable(), definition)
            }
            Entry::Scope(scope) => _ = self.scopes.insert(scope.name.clone(), scope),
            Entry::Grant(grant) => _ = self.grants.insert(grant),
        }
    }

    pub(crate) fn into_entries(self) -> impl Iterator<Item = Entry> {
        (self.users.into_values().map(Entry::User))
            .chain(self.groups.into_values().map(Entry::Group))
            .chain(self.catalogs.into_values().map(Entry::Catalog))
            .chain(self.schemas.into_values().map(Entry::Schema))
            .chain(self.definitions.into_values().map(Entry::Definition))
            .chain(self.scopes.into_values().map(Entry::Scope))
            .chain(self.grants.into_iter().map(Entry::Grant))
    }
}
