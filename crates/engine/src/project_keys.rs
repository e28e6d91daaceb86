//! Which CDF project the stored objects belong to.

use std::collections::BTreeMap;

use cdfsql_cdf::Config;
use cdfsql_store::{CatalogId, Snapshot, Store};

use crate::Result;
use crate::project::read_scope_settings;

/// Returns the connection that the catalog of `id` has now, if its credentials are readable and complete.
fn find_config(snapshot: &Snapshot, connection: Option<&Config>, id: &CatalogId) -> Option<Config> {
    let Some(name) = &id.name else { return connection.cloned() };
    Config::from_keys(read_scope_settings(snapshot, &snapshot.get_catalog(name)?.secret_scope).ok()?).ok()
}

/// Moves objects that format 1 stored under an address of their project to the project's key. It writes
/// only if there are such objects.
pub(crate) fn migrate_project_keys(store: &Store, connection: Option<&Config>) -> Result<()> {
    let snapshot = store.read_snapshot()?;
    for id in snapshot.count_objects_by_catalog().into_keys() {
        // The first test spares most processes the key derivation that decrypting a scope needs.
        if !Config::is_cluster_project_key(&id.project)
            && let Some(config) = find_config(&snapshot, connection, &id)
            && config.is_legacy_project_key(&id.project)
        {
            store.run_transaction(|tx| tx.move_catalog(&id, &config.project_key()))?;
        }
    }
    Ok(())
}

/// Counts the stored schemas, views, functions and grants that are hidden because their catalog now
/// connects to another project, by the key of the project that they were created on.
pub fn count_foreign_objects(snapshot: &Snapshot, connection: &Config) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for (id, count) in snapshot.count_objects_by_catalog() {
        let is_own =
            |config: Config| config.project_key() == id.project || config.is_legacy_project_key(&id.project);
        if !find_config(snapshot, Some(connection), &id).is_some_and(is_own) {
            *counts.entry(id.project).or_default() += count;
        }
    }
    counts
}
