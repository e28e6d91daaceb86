//! The persistent store in the home directory: secrets, users, grants and stored definitions.
//!
//! A [`Store`] returns immutable [`Snapshot`]s and applies [`Transaction`]s atomically, from any number
//! of threads and processes. Calls block. The store enforces referential integrity and evaluates
//! privileges ([`Snapshot::find_missing_privilege`]); the caller must check them before a read or a change.

mod access;
mod database;
mod error;
mod keyring;
mod migration;
mod name;
mod objects;
mod securable;
mod snapshot;
mod store;
mod transaction;
mod verifier;

pub use error::{Error, Result};
pub use name::Name;
pub use objects::{
    Catalog, Definition, DefinitionKind, Grant, Group, Owner, Schema, Scope, User, UserSettings,
};
pub use securable::{CatalogId, ModelId, Privilege, SchemaId, Securable};
pub use snapshot::Snapshot;
pub use store::{Store, get_default_home_directory};
pub use transaction::{IfExists, Transaction};
pub use verifier::Verifier;
