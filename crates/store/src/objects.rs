//! The stored objects. Their serialized form is the file format.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::keyring::Ciphertext;
use crate::{Name, Privilege, SchemaId, Securable, Verifier};

/// The owner of a securable.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    /// The built-in administrator: any process that can open the home directory.
    Administrator,
    /// A user or a group.
    Principal(Name),
}

/// A user of the server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    /// A user without one cannot log in to the server.
    pub verifier: Option<Verifier>,
    /// Whether the user has all of the administrator's privileges.
    #[serde(default)]
    pub is_administrator: bool,
    #[serde(default)]
    pub settings: UserSettings,
}

/// The limits and defaults that an administrator has set for a user.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UserSettings {
    /// Upper bound of the `statement_timeout` of the user's sessions.
    pub statement_timeout: Option<Duration>,
    /// Maximum number of data requests to CDF in one statement.
    pub max_cdf_requests: Option<u64>,
    /// Maximum number of concurrent server connections.
    pub max_connections: Option<u32>,
    /// The initial `timezone` of the user's sessions.
    pub time_zone: Option<String>,
    /// The initial `max_staleness` of the user's sessions.
    pub max_staleness: Option<Duration>,
}

/// A group of users, which can own objects and receive grants.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: Name,
    /// Users; groups do not nest.
    pub members: BTreeSet<Name>,
}

/// An additional CDF project, accessed with the credentials in a secret scope.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub name: Name,
    pub secret_scope: Name,
    pub owner: Owner,
    pub comment: Option<String>,
}

/// A schema created by `CREATE SCHEMA`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub id: SchemaId,
    pub owner: Owner,
    pub comment: Option<String>,
}

/// Whether a [`Definition`] is a view or a table function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefinitionKind {
    View,
    Function,
}

/// A view or a table function. A view and a function may share a name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub kind: DefinitionKind,
    pub schema: SchemaId,
    pub name: Name,
    pub owner: Owner,
    pub comment: Option<String>,
    pub dialect: String,
    pub sql: String,
    /// What the engine resolved at creation: parameters, columns and names.
    pub bindings: serde_json::Value,
}

impl Definition {
    /// Returns the securable that identifies this definition.
    pub fn to_securable(&self) -> Securable {
        self.kind.to_securable(&self.schema, &self.name)
    }
}

impl DefinitionKind {
    /// Returns the securable of this kind for `name` in `schema`.
    pub fn to_securable(self, schema: &SchemaId, name: &str) -> Securable {
        match self {
            Self::View => Securable::View(schema.clone(), name.into()),
            Self::Function => Securable::Function(schema.clone(), name.into()),
        }
    }
}

/// A secret scope. It compares unequal after any change to its values, so it can key a cache of clients.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    pub name: Name,
    pub owner: Owner,
    pub(crate) secrets: BTreeMap<String, Ciphertext>,
}

impl Scope {
    /// Returns the keys, in lower case.
    pub fn iter_keys(&self) -> impl Iterator<Item = &str> {
        self.secrets.keys().map(String::as_str)
    }
}

/// A privilege that a principal has on a securable.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub securable: Securable,
    pub principal: Name,
    pub privilege: Privilege,
    /// Whether this is a grant on a catalog that also covers its classic and RAW schemas. Format 1 predates
    /// those schemas, so its grants do not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub covers_all_schemas: bool,
}
