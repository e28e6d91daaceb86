//! The one test binary of this crate.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod files;
mod objects;
mod processes;
mod secrets;

use cdfsql_store::{
    CatalogId, Definition, DefinitionKind, Error, IfExists, Owner, SchemaId, Store, Transaction,
};
use tempfile::TempDir;

/// A store that uses a key file, in a home directory that does not exist yet.
fn new_store() -> (TempDir, Store) {
    let directory = TempDir::new().unwrap();
    let store = Store::with_master_key(directory.path().join("home"), None).unwrap();
    (directory, store)
}

fn commit_change<T>(store: &Store, change: impl FnOnce(&mut Transaction) -> Result<T, Error>) -> T {
    store.run_transaction(change).unwrap()
}

fn expect_change_error<T>(
    store: &Store,
    change: impl FnOnce(&mut Transaction) -> Result<T, Error>,
) -> String {
    store.run_transaction(change).err().expect("the change should fail").to_string()
}

fn add_user(store: &Store, name: &str) {
    commit_change(store, |tx| tx.create_user(name, None, IfExists::Fail));
}

fn add_secret(tx: &mut Transaction, scope: &str, key: &str, value: &str) -> Result<(), Error> {
    tx.create_scope(scope, &Owner::Administrator, IfExists::Skip)?;
    tx.put_secret(scope, key, &value.into())
}

fn build_catalog_id() -> CatalogId {
    CatalogId::for_connection("test")
}

fn build_view(schema: &SchemaId, name: &str, owner: Owner) -> Definition {
    Definition {
        kind: DefinitionKind::View,
        schema: schema.clone(),
        name: name.into(),
        owner,
        comment: None,
        dialect: "databricks".into(),
        sql: "SELECT 1".into(),
        bindings: serde_json::json!({ "columns": ["1"] }),
    }
}
