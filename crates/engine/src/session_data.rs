//! The state of a session that its statements change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cdfsql_store::{Name, Snapshot};
use datafusion::datasource::MemTable;
use parking_lot::{Mutex, MutexGuard};

use crate::settings::Settings;
use crate::syntax::ParsedQuery;
use crate::temporary_table::TemporaryTable;
use crate::transaction::{PendingChanges, StoreChange};
use crate::{Engine, Error, Result};

/// A table or view that exists until the session ends.
#[derive(Clone)]
pub(crate) enum TemporaryRelation {
    /// Registered through the API.
    Table(Arc<MemTable>),
    Result(Arc<TemporaryTable>),
    View(ParsedQuery),
}

/// The state of a session's DDL and temporary relations at one point of a transaction.
#[derive(Clone)]
pub struct Savepoint {
    change_count: usize,
    temporary_relations: BTreeMap<Name, TemporaryRelation>,
}

struct OpenTransaction {
    start: Savepoint,
    changes: PendingChanges,
}

pub(crate) struct SessionData {
    pub engine: Engine,
    pub allows_local_files: AtomicBool,
    /// Whether the administrator's statements may pass connection arguments that are not secrets.
    pub allows_literal_credentials: AtomicBool,
    /// What `RESET` restores.
    default_settings: Settings,
    settings: Mutex<Settings>,
    temporary_relations: Mutex<BTreeMap<Name, TemporaryRelation>>,
    transaction: Mutex<Option<OpenTransaction>>,
}

impl SessionData {
    pub fn new(engine: Engine, default_settings: Settings) -> Self {
        let settings = Mutex::new(default_settings.clone());
        Self {
            engine,
            allows_local_files: AtomicBool::new(false),
            allows_literal_credentials: AtomicBool::new(true),
            default_settings,
            settings,
            temporary_relations: Mutex::default(),
            transaction: Mutex::default(),
        }
    }

    /// Returns the store as this session sees it, with its uncommitted changes. It blocks.
    pub fn read_snapshot(&self) -> Result<Arc<Snapshot>> {
        let committed = self.engine.store().read_snapshot()?;
        match &mut *self.transaction.lock() {
            Some(transaction) => transaction.changes.get_snapshot(committed),
            None => Ok(committed),
        }
    }

    /// Adds `change` to the open transaction, or else commits it. It blocks.
    pub fn apply_change(&self, change: StoreChange) -> Result<()> {
        let store = self.engine.store();
        let committed = store.read_snapshot()?;
        if let Some(transaction) = &mut *self.transaction.lock() {
            return transaction.changes.add_change(committed, change);
        }
        store.run_transaction(|tx| change(tx))
    }

    pub fn begin_transaction(&self) {
        let start = self.create_savepoint();
        self.transaction
            .lock()
            .get_or_insert_with(|| OpenTransaction { start, changes: PendingChanges::default() });
    }

    pub async fn commit_transaction(&self) -> Result<()> {
        let transaction = self.transaction.lock().take();
        let Some(OpenTransaction { start, changes }) = transaction else { return Ok(()) };
        if changes.change_count() == 0 {
            return Ok(());
        }
        let store = self.engine.store().clone();
        let result = tokio::task::spawn_blocking(move || changes.commit_changes(&store)).await;
        result.map_err(Error::from_internal_cause)?.inspect_err(|_| self.roll_back_to(&start))
    }

    pub fn roll_back_transaction(&self) {
        let transaction = self.transaction.lock().take();
        if let Some(transaction) = transaction {
            self.roll_back_to(&transaction.start);
        }
    }

    pub fn create_savepoint(&self) -> Savepoint {
        let change_count = self.transaction.lock().as_ref().map_or(0, |open| open.changes.change_count());
        Savepoint { change_count, temporary_relations: self.temporary_relations().clone() }
    }

    pub fn roll_back_to(&self, savepoint: &Savepoint) {
        if let Some(transaction) = &mut *self.transaction.lock() {
            transaction.changes.truncate_changes(savepoint.change_count);
        }
        *self.temporary_relations() = savepoint.temporary_relations.clone();
    }

    pub fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock()
    }

    pub fn set_setting(&self, name: &str, value: &str) -> Result<()> {
        self.settings().set_value(name, value, || self.engine.list_catalog_names())
    }

    pub fn reset_setting(&self, name: &str) -> Result<()> {
        self.set_setting(name, &self.default_settings.get_value(name)?)
    }

    pub fn reset_settings(&self) {
        *self.settings() = self.default_settings.clone();
    }

    pub fn temporary_relations(&self) -> MutexGuard<'_, BTreeMap<Name, TemporaryRelation>> {
        self.temporary_relations.lock()
    }

    /// Returns whether there was a table or temporary view named `name`.
    pub fn remove_temporary_relation(&self, name: &str) -> bool {
        self.temporary_relations().remove(&name.into()).is_some()
    }
}
